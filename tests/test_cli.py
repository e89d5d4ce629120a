import errno
import os
import re
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import ppl_models as ppl
from ppl_models.cli import commands
from ppl_models.cli.commands import main

pytestmark = pytest.mark.brief_chains


def test_zie(survey, tmp_path, capsys):
    survey.data.to_frame().to_csv(tmp_path / "counts.csv")
    survey.data.covariates.to_csv(tmp_path / "rows.csv")
    arguments = [
        "zie",
        tmp_path / "counts.csv",
        "--covariates",
        tmp_path / "rows.csv",
        "--dim",
        3,
        "--out",
        tmp_path / "f",
    ]
    assert main(list(map(str, arguments))) == 0
    assert "3,000 rows x 24 items" in capsys.readouterr().out
    assert ppl.load(tmp_path / "f").covariates == ["x0", "x1", "log row size"]


@pytest.mark.parametrize(
    ("options", "likelihood"),
    [
        ("--likelihood poisson", ppl.Poisson()),
        ("--likelihood poisson --effects hour", ppl.Poisson("log")),
        ("--likelihood negative-binomial", ppl.NegativeBinomial()),
        ("--likelihood binomial --trials 3", ppl.Binomial(3)),
    ],
)
def test_a_named_likelihood_has_the_link_that_the_library_would_choose(tmp_path, monkeypatch, options, likelihood):
    models = []
    monkeypatch.setattr(commands, "_fit", lambda model, *_: models.append(model))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("site,wren,crow\na,1,2\nb,2,1\n")
    assert main(["zie", "a.csv", *options.split()]) == 0
    assert models[0].likelihood == likelihood


def test_the_margins_can_be_put_off(tmp_path, monkeypatch):
    models = []
    monkeypatch.setattr(commands, "_fit", lambda model, *_: models.append(model))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("site,wren,crow\na,1,2\nb,2,1\n")
    assert main(["zie", "a.csv"]) == main(["zie", "a.csv", "--no-margins-first"]) == 0
    assert [model.margins_first for model in models] == [True, False]


def test_keywords_name_topics(text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs.txt").write_text("\n".join(map(" ".join, text.corpus)))
    assert main(["mmsg", "docs.txt", "--topics", "4", "--dim", "4", "--keywords", "third=t2w0, t2w1"]) == 0
    assert "third: t2w" in capsys.readouterr().out
    assert main(["mmsg", "docs.txt", "--keywords", "t2w0"]) != 0
    assert "NAME=WORD,WORD" in capsys.readouterr().err


def test_mmsg(text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs.txt").write_text("\n".join(map(" ".join, text.corpus)))
    assert main(["mmsg", "docs.txt", "--topics", "4", "--dim", "4"]) == 0
    assert "sweeps" in capsys.readouterr().err
    assert ppl.load("docs-fit.npz").vectors.most_similar("t3w0", 1).index[0].startswith("t3")
    assert ppl.load("docs-fit.npz").has_data


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_no_data_holds_for_an_interrupted_fit_too(grid, tmp_path, monkeypatch, is_interrupted):
    def fit(*args, **kwargs):
        if is_interrupted:
            raise ppl.Interrupted(grid["MMSGTopicModel"])
        return grid["MMSG"]

    monkeypatch.setattr(ppl.MMSG, "fit", fit)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs.txt").write_text("river bank\n" * 5)
    assert main(["mmsg", "docs.txt", "--no-data"]) == (130 if is_interrupted else 0)
    (saved,) = tmp_path.glob("*.npz")
    assert not ppl.load(saved).has_data


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("zie absent.csv", "absent.csv"),
        ("zie a.csv --row r --item species", "no column 'species'"),
        ("zie a.csv --likelihood binomial", "--trials"),
        ("zie a.csv --exposure always --use hour", "takes no covariates"),
        ("mmsg a.csv --out ./a.csv", "overwrite the input"),
        ("mmsg . --out a.csv", "overwrite the input"),
        ("zie b.csv --covariates a.csv --checkpoint a.csv", "overwrite the input"),
        ("mmsg a.csv --out nowhere/fit.npz", "folder that exists"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("r,i\n1,2\n")
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_fit_that_meets_a_full_disk_is_kept_elsewhere(grid, tmp_path, monkeypatch):
    def fsync(descriptor):
        if list(full.iterdir()):
            raise OSError(errno.ENOSPC, "No space left on device")

    (full := tmp_path / "full").mkdir()
    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(OSError, match=r"Cannot save to .*full.fit\.npz: No space.*kept in"):
        commands._save(grid["SkipGram"], full / "fit.npz", data=False)
    (rescued,) = tmp_path.glob("fit-rescued-*.npz")
    assert ppl.load(rescued).window == grid["SkipGram"].window
    assert not ppl.load(rescued).has_data


@pytest.mark.slow
def test_sets_give_one_fit_whatever_the_hash_seed(tmp_path):
    code = (
        "import sys, ppl_models as ppl; data = ppl.Interactions.from_baskets([set('abc'), set('cde'), set('ae')]);"
        "ppl.ZIE(2).fit(data, ppl.SVI(max_steps=40)).save(sys.argv[1])"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", code, tmp_path / seed], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert [run.wait() for run in runs] == [0, 0]
    first, second = (ppl.load(tmp_path / seed).vectors for seed in "12")
    assert list(first) == list(second)
    np.testing.assert_array_equal(first.values, second.values)


def test_a_file_that_would_single_out_a_row_is_refused_before_the_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("site,wren,crow,owl\na,1,2,0\nb,2,1,0\nc,1,1,1\n")
    command = ["zie", "a.csv", "--dim", "0", "--exposure", "always", "--no-data"]
    with monkeypatch.context() as patched:
        patched.delattr(ppl.ZIE, "fit")
        assert main(command) == 1
    assert re.search("'owl'.*`--keep-identifying`", capsys.readouterr().err)
    assert main([*command, "--keep-identifying"]) == 0
    assert not ppl.load("a-fit.npz").has_data
