import datetime
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_models as ppl
from make_saved_fits import NAMES, answers
from own_parts import Geometric, SharedEffort, shrinking
from ppl_models import storage
from ppl_models.labels import as_index

LABELS = st.one_of(
    st.text(), st.integers(), st.floats(allow_nan=False), st.dates(), st.tuples(st.integers(), st.text())
)


def round_trip(value, folder):
    storage.write(value, folder / "value")
    return storage.read(folder / "value")


def copies(fit, tmp_path):
    fit.save(tmp_path / "fit.npz")
    return ppl.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit))


@pytest.mark.parametrize("name", ["zie", "zie_svi"])
def test_a_zie_fit_comes_back_whole(name, request, survey_split, tmp_path):
    fit, test = request.getfixturevalue(name), survey_split[1]
    expected = fit.log_prob(test)
    for copy in copies(fit, tmp_path):
        pd.testing.assert_frame_equal(copy.log_prob(test), expected, check_exact=True)
        pd.testing.assert_frame_equal(copy.exposure_effects(), fit.exposure_effects(), check_exact=True)
        pd.testing.assert_frame_equal(copy.history, fit.history)
        assert (copy.model, copy.method, copy.seed, repr(copy)) == (fit.model, fit.method, fit.seed, repr(fit))


def test_skip_gram_fits_come_back_whole(grid, text_split, tmp_path):
    for fit in (*grid.values(), ppl.Blend(list(grid.values()))):
        for copy in copies(fit, tmp_path):
            assert copy.score(text_split[1], n_queries=200) == fit.score(text_split[1], n_queries=200)
            assert repr(copy) == repr(fit)
            if hasattr(fit, "senses"):
                pd.testing.assert_frame_equal(copy.senses("bank"), fit.senses("bank"))
                assert copy.senses("bank", by="group").p_value == fit.senses("bank", by="group").p_value


def test_own_parts_are_handed_back(survey_split, tmp_path):
    train, test = survey_split
    priors = {"embedding": shrinking, "context": dist.StudentT(4, 0, 0.5)}
    method = ppl.MAP(optimizer=optax.sgd(1e-5), max_steps=20)
    fit = ppl.ZIE(2, Geometric(), SharedEffort(), priors).fit(train, method)
    fit.save(path := tmp_path / "fit.npz")

    bare = ppl.load(path)
    np.testing.assert_array_equal(bare.vectors.values, fit.vectors.values)
    assert bare.model.priors["context"].df == 4
    with pytest.raises(ValueError, match=r"likelihood=Geometric\("):
        bare.score(test)
    parts = {"likelihood": Geometric(), "exposure": SharedEffort()}
    assert ppl.load(path, **parts).score(test) == fit.score(test)
    with pytest.raises(ValueError, match="Pass the ones it used"):
        ppl.load(path, likelihood=ppl.Poisson(), exposure=SharedEffort())
    with pytest.raises(ValueError, match="priors="):
        ppl.load(path, **parts).model.fit(train)
    assert "method=" in ppl.load(path, **parts, priors=priors).diagnose().findings["restarts"].message
    whole = ppl.load(path, **parts, priors=priors, method=method)
    np.testing.assert_array_equal(whole.model.fit(train, whole.method).vectors.values, fit.vectors.values)


@given(st.lists(LABELS, unique=True, max_size=5))
def test_labels_are_exact(tmp_path_factory, labels):
    index = as_index(labels)
    pd.testing.assert_index_equal(round_trip(index, tmp_path_factory.mktemp("labels")), index)


def test_metadata_of_every_type_is_exact(tmp_path):
    table = pd.DataFrame(
        {
            "text": ["NA", None],
            "count": pd.array([1, None], "Int64"),
            "when": pd.to_datetime(["2020-01-01", None]),
            "zoned": pd.to_datetime(["2020-01-01", None]).tz_localize("Europe/Paris"),
            "day": [datetime.date(2020, 1, 1), None],
            "month": pd.period_range("2020-01", periods=2, freq="M"),
            "bin": pd.cut([1, 5], 2),
            "tags": [["a"], []],
            7: [True, False],
        },
        ["p", "q"],
    )
    pd.testing.assert_frame_equal(round_trip(table, tmp_path), table)
    with pytest.raises(ppl.DataError, match="Cannot save the label"):
        round_trip(pd.Index([object()]), tmp_path)


@pytest.mark.parametrize("family", storage.FAMILIES.values())
def test_prior_families(family, tmp_path):
    prior = family(*(np.array([1.0, 2.0]) + i for i, _ in enumerate(family.arg_constraints)))
    value = (
        prior.mean if family is dist.Dirichlet else np.array([0.5, 0.6]) + (family is dist.Uniform) * np.array([1, 2])
    )
    np.testing.assert_allclose(round_trip(prior, tmp_path).log_prob(value), prior.log_prob(value), equal_nan=False)


def declare_a_huge_array(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("header.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": (10**14,)})


def rewrite_header(path, change):
    arrays = dict(np.load(path))
    header = change(arrays["header"].tobytes().decode())
    np.savez(path, **arrays | {"header": np.frombuffer(header.encode(), np.uint8)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-200]), "not a whole"),
        (lambda path: path.write_bytes(b""), "not a whole"),
        (declare_a_huge_array, "declares the shape"),
        (lambda path: np.savez(path, x=np.ones(3)), "not a whole"),
        (
            lambda path: rewrite_header(path, lambda h: h.replace("SkipGramTopicModelFit", "collections.Counter")),
            "not a whole",
        ),
        (lambda path: rewrite_header(path, lambda h: json.dumps(json.loads(h) | {"version": 99})), "Upgrade"),
    ],
)
def test_a_bad_file_is_named(grid, tmp_path, damage, message):
    grid["SkipGramTopicModel"].save(path := tmp_path / "bad.npz")
    damage(path)
    with pytest.raises(ppl.DataError, match=f"bad.npz.*{message}"):
        ppl.load(path)


def test_a_failed_write_leaves_the_earlier_file(grid, tmp_path, monkeypatch):
    grid["SkipGram"].save(path := tmp_path / "fit.npz")
    before = path.read_bytes()

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(storage.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        grid["MMSG"].save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
def test_fits_saved_by_earlier_releases_open_whole(version, name):
    folder = Path(__file__).parent / "saved" / f"format-{version}"
    expected = json.loads((folder / "answers.json").read_text(encoding="utf-8"))[name]
    found = answers(ppl.load(folder / f"{name}.npz"))
    assert found.pop("exact") == expected.pop("exact")
    for question, values in expected.items():
        np.testing.assert_allclose(found[question], values, rtol=1e-3, atol=1e-5)
