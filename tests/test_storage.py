import dataclasses
import datetime
import enum
import json
import pickle
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from typing import ClassVar

import dateutil.tz
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ppl_models as ppl
from make_saved_fits import answers, load_saved, tables
from own_parts import ByGroup, Geometric, SharedEffort, Trend, shrinking
from ppl_models.core.labels import as_index
from ppl_models.core.priors import FAMILIES
from ppl_models.storage import files, writing
from ppl_models.storage.records import BINDINGS
from ppl_models.storage.version3 import RECORDS, REQUIRED, VERSION, Field

pytestmark = pytest.mark.brief_chains

SAVED = Path(__file__).parent / "saved"
ZONES = st.sampled_from(["UTC", "Europe/Paris", "dateutil/Asia/Tokyo", datetime.timezone(datetime.timedelta(hours=-3))])
TIMES = st.datetimes(datetime.datetime(1950, 1, 1), datetime.datetime(2030, 1, 1))
SCALARS = st.one_of(
    *(st.text(), st.integers(), st.floats(allow_nan=False), st.booleans(), st.binary(), st.uuids(), st.fractions()),
    *(st.dates(), st.times(), TIMES, st.decimals(allow_nan=False), st.integers(0, 9).map(np.int16)),
    st.integers(-9, 9).map(datetime.timedelta),
    st.builds(lambda time, zone: pd.Timestamp(time, tz="UTC").tz_convert(zone), TIMES, ZONES),
    st.builds(pd.Period, TIMES, st.sampled_from(["D", "M"])),
    st.integers(0, 9).map(lambda x: pd.Interval(x, x + 1)),
)
LABELS = st.recursive(SCALARS, lambda inner: st.tuples(inner, inner), max_leaves=3)
CELLS = LABELS | st.sampled_from([None, pd.NA, pd.NaT, np.nan]) | st.lists(LABELS, max_size=2)
CELLS |= st.dictionaries(st.text(), LABELS, max_size=2) | st.frozensets(st.integers())


def columns(n):
    """A Series of length n, of any of pandas's dtypes."""

    def of(elements, dtype, gaps=True):
        values = st.lists(elements | st.none() if gaps else elements, min_size=n, max_size=n)
        return values.map(lambda x: pd.Series(x, dtype=dtype))

    small, times = st.integers(0, 99), of(TIMES, "datetime64[us]")
    zoned = st.builds(lambda x, zone: x.dt.tz_localize("UTC").dt.tz_convert(zone), times, ZONES)
    numpy_dtypes = st.sampled_from(["bool", "int8", "uint64", "float16", "float32", "float64", "complex128"])
    plain = st.one_of(
        numpy_dtypes.flatmap(lambda dtype: hnp.arrays(dtype, n)).map(pd.Series),
        st.sampled_from(["Int8", "UInt64", "Float32", "Float64"]).flatmap(lambda dtype: of(small, dtype)),
        st.sampled_from(["str", "string[python]", "string[pyarrow]"]).flatmap(lambda dtype: of(st.text(), dtype)),
        of(st.booleans(), "boolean"),
        st.builds(lambda x, unit: x.dt.as_unit(unit), times | zoned, st.sampled_from(["s", "ms", "ns"])),
        times.map(lambda x: x - pd.Timestamp(0)),
        times.map(lambda x: x.dt.to_period("Q")),
        (of(small, "int64", gaps=False) | of(small, "float64")).map(lambda x: intervals(x, 1)),
        zoned.map(lambda x: intervals(x, pd.Timedelta(days=1))),
        of(CELLS, object),
    )
    arrow = st.one_of(
        of(small, pd.ArrowDtype(pa.int16())),
        of(st.text(), pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
        of(st.lists(small, max_size=2), pd.ArrowDtype(pa.list_(pa.int8()))),
        of(st.decimals(0, 9, places=2), pd.ArrowDtype(pa.decimal128(5, 2))),
    )
    sparse = st.one_of(
        of(small, "int64", gaps=False).map(lambda x: x.astype(pd.SparseDtype(int, 1))),
        of(small, "float64").map(lambda x: x.astype("Sparse[float]")),
        of(st.text(), object).map(lambda x: x.fillna("").astype(pd.SparseDtype(object, ""))),
    )
    levels = st.one_of(of(st.text(), "str"), of(small, "Int8"), zoned, of(small | st.text(), object))
    categorical = st.builds(
        lambda x, ordered: x.astype(pd.CategoricalDtype(x.dropna().unique(), ordered)), levels, st.booleans()
    )
    return plain | arrow | sparse | categorical


def intervals(left, length):
    return pd.Series(pd.arrays.IntervalArray.from_arrays(left, left + length, closed="left"))


@st.composite
def frames(draw):
    n = draw(st.integers(0, 4))
    names = draw(st.lists(LABELS, max_size=3))
    frame = pd.DataFrame({i: draw(columns(n)) for i in range(len(names))}, pd.RangeIndex(n))
    index = st.one_of(
        st.lists(LABELS, min_size=n, max_size=n).map(as_index),
        st.just(pd.RangeIndex(5, 5 + 2 * n, 2)),
        st.just(pd.date_range("2020", periods=n, freq="W", name=("a", 1))),
        st.just(pd.MultiIndex.from_arrays([range(n), ["a"] * n], names=["i", None])),
    )
    return frame.set_axis(draw(index)).set_axis(as_index(names), axis=1)


def round_trip(value, folder):
    files.write(value, folder / "value")
    return files.read(folder / "value")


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


def test_a_built_in_part_or_a_changed_one_is_not_taken_for_the_users(survey_split, tmp_path):
    class LogLink:
        params: ClassVar = {}

        def __init__(self, factor=1.0):
            self.factor = factor

        def distribution(self, eta, item, p):
            return dist.Poisson(jnp.exp(self.factor * eta))

    class Renamed(LogLink):
        pass

    train, test = survey_split
    fit = ppl.ZIE(2, LogLink(), ppl.Always(), {"context": dist.Normal()}).fit(train, ppl.MAP(max_steps=20))
    fit.save(path := tmp_path / "fit.npz")
    ppl.load(path).save(path)  # without its part, it still remembers what that computed
    for wrong in (ppl.Poisson(), LogLink(1.1), ppl.NegativeBinomial(), ppl.Multinomial()):
        with pytest.raises(ValueError, match="used your own likelihood, LogLink"):
            ppl.load(path, likelihood=wrong)
    assert ppl.load(path, likelihood=Renamed(), priors={"context": dist.Normal()}).score(test) == fit.score(test)
    with pytest.raises(ValueError, match="holds another prior for 'context'"):
        ppl.load(path, priors={"context": dist.Normal(0, 2)})
    with pytest.raises(ValueError, match="needs no exposure"):
        ppl.load(path, exposure=ppl.Always())


def test_terms_and_structures_are_handed_back():
    path = SAVED / "format-2" / "zie-own-parts.npz"
    bare, whole = ppl.load(path), ppl.load(path, terms=[Trend()], structure=ByGroup())
    np.testing.assert_array_equal(bare.group_vectors("a").values, whole.group_vectors("a").values)
    assert list(bare.params["local"].index) == list(bare.items)
    with pytest.raises(ValueError, match=r"terms=\[Trend\("):
        ppl.load(path, structure=ByGroup()).score(bare.data)
    other_column = type("Trend", (Trend,), {"columns": ["x0"]})()
    for parts in ({"terms": []}, {"terms": [other_column]}, {"structure": ByGroup("embedding")}):
        with pytest.raises(ValueError, match="Pass"):
            ppl.load(path, **parts)


def test_a_part_is_told_apart_within_the_range_of_its_covariates(tmp_path):
    class Step(Trend):
        standardize = False

        def __init__(self, year):
            self.year = year

        def eta(self, item, covariates, p):
            return p["trend"][item] * (covariates[..., 0] > self.year)

    data = ppl.Interactions(np.ones((100, 2)), covariates={"year": np.arange(1900, 2000)})
    ppl.ZIE(1, exposure=ppl.Always(), terms=[Step(1950)]).fit(data, ppl.MAP(max_steps=20)).save(tmp_path / "fit.npz")
    assert ppl.load(tmp_path / "fit.npz", terms=[Step(1950)]).score(data).all < 0
    with pytest.raises(ValueError, match="gives other values"):
        ppl.load(tmp_path / "fit.npz", terms=[Step(1951)])


def test_subclasses_of_plain_types_come_back_as_those(tmp_path):
    values = [enum.StrEnum("Side", "left").left, enum.IntEnum("Rank", "first").first, Counter("aa")]
    again = round_trip(pd.DataFrame({"x": values}), tmp_path)["x"].tolist()
    assert (again, list(map(type, again))) == (["left", 1, {"a": 2}], [str, int, dict])


def test_format_1_knows_a_part_by_its_name():
    path = SAVED / "format-1" / "zie-own-parts.npz"
    with pytest.raises(ValueError, match="has another name"):
        ppl.load(path, likelihood=type("Other", (Geometric,), {})())


def test_the_fit_of_a_subclass_opens_as_its_base(text, tmp_path):
    class Counts(ppl.Interactions):
        pass

    class Small(ppl.ZIE):
        def __init__(self, note):
            super().__init__(dim=1, exposure=ppl.Always())
            vars(self)["note"] = note

    class Brief(ppl.MAP):
        pass

    data = Counts(np.eye(3) + 1)
    fit = Small("mine").fit(data, Brief(max_steps=5))
    with pytest.warns(ppl.DataWarning) as caught:
        fit.save(tmp_path / "fit.npz")
    assert "Small is saved as a plain ZIE, without its own methods and its attributes 'note'" in str(caught[0].message)
    again = ppl.load(tmp_path / "fit.npz")
    assert (type(again.model), again.method, again.score(data)) == (ppl.ZIE, ppl.MAP(max_steps=5), fit.score(data))


def test_every_field_of_every_class_is_in_the_format_and_the_manual():
    assert set(BINDINGS) == set(RECORDS)
    manual = (SAVED.parents[1] / "docs" / "storage.md").read_text(encoding="utf-8")
    assert "`ppl_models/storage/version3.py`" in manual
    for cls, _, attributes in BINDINGS.values():
        is_dataclass = dataclasses.is_dataclass(cls)
        names = [field.name for field in dataclasses.fields(cls)] if is_dataclass else cls.__annotations__
        assert set(names) == set(attributes.values())


def test_a_record_can_grow(monkeypatch):
    monkeypatch.setitem(RECORDS, "skip-gram", RECORDS["skip-gram"] | {"link": Field(default="softmax")})
    monkeypatch.setitem(BINDINGS["skip-gram"].attributes, "link", "link")
    for version in range(1, VERSION + 1):
        assert ppl.load(SAVED / f"format-{version}" / "skip-gram.npz").model.link == "softmax"
    monkeypatch.setitem(RECORDS["skip-gram"], "link", Field(default=REQUIRED))
    with pytest.raises(ppl.DataError, match="lacks the field 'link'"):
        ppl.load(SAVED / "format-2" / "skip-gram.npz")


@settings(max_examples=300)
@given(frames())
def test_any_table_comes_back_whole(frame):
    again = files.from_bytes(files.to_bytes(frame))
    pd.testing.assert_frame_equal(again, frame, check_exact=True)
    assert [type(x) for x in (*again.index, *again.columns)] == [type(x) for x in (*frame.index, *frame.columns)]
    for i in np.flatnonzero(frame.dtypes == np.dtype(object)):
        assert list(map(type, again.iloc[:, i])) == list(map(type, frame.iloc[:, i]))


@given(st.lists(LABELS, unique=True, min_size=2, max_size=4).flatmap(lambda x: st.tuples(st.just(x), columns(len(x)))))
def test_a_fit_keeps_any_ids_and_metadata(tmp_path_factory, ids_and_column):
    ids, column = ids_and_column
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ppl.DataWarning)
        corpus = ppl.Corpus({name: ["a", "b"] for name in ids})
    corpus.metadata["column"] = column.set_axis(corpus.ids)
    ppl.SkipGramTopicModel().fit(corpus).save(path := tmp_path_factory.mktemp("fits") / "fit.npz")
    pd.testing.assert_frame_equal(ppl.load(path).corpus.metadata, corpus.metadata, check_exact=True)


@pytest.mark.parametrize(
    "value",
    [object(), (object(), 1), datetime.time(1, tzinfo=datetime.UTC), datetime.timedelta.max, np.array([object()])],
    ids=lambda value: type(value).__name__,
)
def test_what_would_not_come_back_is_refused_and_no_file_is_left(value, tmp_path):
    with pytest.raises(ppl.DataError, match="Cannot save the label"):
        files.write(pd.DataFrame({"x": pd.Series([value, None], dtype=object)}), tmp_path / "fit.npz")
    assert list(tmp_path.iterdir()) == []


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
            "days": pd.cut(pd.to_datetime(["2020-01-01", "2020-03-01"]), 2),
            "half an emoji": pd.Series(["\ud83d", "a"], ["p", "q"], object),
            "tags": [["a"], []],
            "from Parquet": [np.array(["a", "b"], object), np.array([], object)],
            7: [True, False],
        },
        ["p", "q"],
    )
    pd.testing.assert_frame_equal(round_trip(table, tmp_path), table)
    offset = pd.DataFrame({"when": pd.to_datetime(["2020-01-01"]).tz_localize(dateutil.tz.tzoffset(None, 3600))})
    assert str(round_trip(offset, tmp_path)["when"][0]) == "2020-01-01 00:00:00+01:00"


@pytest.mark.parametrize("family", FAMILIES.values())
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
        (lambda path: rewrite_header(path, lambda h: h.replace('"corpus", {', '"collections.Counter", {')), "Upgrade"),
        (
            lambda path: rewrite_header(path, lambda h: h.replace('"window"', '"later": 1, "window"')),
            "'later'.*Upgrade",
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

    monkeypatch.setattr(writing.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        grid["MMSG"].save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}")
@pytest.mark.long_chains
def test_fits_saved_by_earlier_releases_open_whole(path, tmp_path):
    expected = {}
    for file in path.parent.glob("answers*.json"):
        expected |= json.loads(file.read_text(encoding="utf-8"))
    expected = expected[path.stem]
    fit = load_saved(path)
    assert fit.has_data != path.stem.endswith("-without-data")
    fit.save(tmp_path / path.name, data=fit.has_data)  # so it also holds once it is migrated for good
    again = load_saved(tmp_path / path.name)
    found = answers(again) | (tables(again, path.stem) if expected.keys() & {"map", "memberships"} else {})
    labels = found.pop("exact")
    assert labels == expected["exact"][: len(labels)]  # format 1 went on with senses, which are computed anew
    for question, values in found.items():
        if is_by_draws(again, question):  # the file's answers were those of the mode
            assert np.nanmean(np.abs(np.subtract(values, expected[question]))) < 0.1
            np.testing.assert_array_equal(np.isnan(values), np.isnan(expected[question]))
        else:
            np.testing.assert_allclose(values, expected[question], rtol=1e-3, atol=1e-5)


def is_by_draws(fit, question):
    return question in ("map", "effects") or (question in ("score", "recommended") and fit.models.is_own_margins)


def test_saving_keeps_a_link_and_permissions_and_clears_leftovers(grid, tmp_path):
    (target := tmp_path / "private.npz").touch(0o600)
    (link := tmp_path / "latest.npz").symlink_to(target)
    (tmp_path / ".private.npz.0123abcd.partial").touch()
    grid["SkipGram"].save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert sorted(tmp_path.iterdir()) == [link, target]
    assert ppl.load(target).window == grid["SkipGram"].window


def test_a_writer_that_still_runs_keeps_its_partial_file(grid, tmp_path):
    with writing.replacing(path := tmp_path / "fit.npz") as file:
        grid["SkipGram"].save(path)
        file.write(b"the later one")
    assert path.read_bytes() == b"the later one"


def test_paths_are_labels(tmp_path):
    ids = pd.Index([Path("a/b.txt"), Path("c.txt")])
    assert files.from_bytes(files.to_bytes(ids)).equals(ids)
