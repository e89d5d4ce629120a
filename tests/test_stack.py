"""A brief run through the library, beside settings and libraries that users have on.

It has 64-bit JAX, which no other test does. `.ci/run` also runs it at 32 bits on the lowest versions that the project
allows, and in part beside the newest Bambi.
"""

import io
import os
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn

import ppl_models as ppl
from ppl_inference.runtime import progress

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")


@pytest.fixture
def bits():
    """As `numpyro.enable_x64()` or PyMC sets it: for the whole process, after other work has been compiled."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", os.environ.get("PPL_MODELS_BITS") != "32")
    yield
    jax.config.update("jax_enable_x64", before)


def through_netcdf(exported, folder):
    import arviz

    exported.to_netcdf(folder / "draws.nc")
    return arviz.from_netcdf(folder / "draws.nc")


@pytest.fixture
def visits(tmp_path):
    rng, site = np.random.default_rng(0), np.arange(240) // 3
    table = pd.DataFrame({"site": site, "x": rng.normal(size=240), "burnt": site % 2 == 0})
    table["day"] = pd.Timestamp("2020-03-01") + pd.to_timedelta(rng.integers(90, size=240), "D")
    counts = rng.poisson(np.exp(1 + 0.5 * table[["x"]].to_numpy()), (240, 4)) * (rng.random((80, 4)) < 0.7)[site]
    table.join(pd.DataFrame(counts, columns=list("abcd"))).to_csv(tmp_path / "visits.csv")
    return ppl.read_interactions(tmp_path / "visits.csv", items=list("abcd"), unit="site")


@pytest.mark.usefixtures("bits")
def test_a_survey_from_its_file_to_its_map(visits, tmp_path):
    effects = ppl.Effects("~ x + s(day, k=4) + C(burnt, ref=True)")
    ppl.ZIE(2, ppl.NegativeBinomial("log"), ppl.Occupancy("~ 1"), terms=[effects]).fit(visits).save(
        tmp_path / "fit.npz"
    )
    fit = ppl.load(tmp_path / "fit.npz")
    np.testing.assert_allclose(fit.effects(per_unit=True).xs("x", level=1)["effect"], 0.5, atol=0.12)
    np.testing.assert_allclose(fit.occupancy()["occupancy"], 0.7, atol=0.15)
    assert fit.richness(visits.covariates)["richness"].between(1, 4).all()
    assert fit.simulate(visits.covariates).shape == visits.shape
    assert fit.associations()["q_value"].min() > 0.01
    assert ppl.plots.response_curve(fit, "a", "day").figure.savefig(io.BytesIO()) is None
    assert through_netcdf(fit.to_arviz(draws=10), tmp_path).posterior["effect"].shape == (2, 5, 4, 3)


@pytest.mark.usefixtures("bits")
@pytest.mark.parametrize("method", [ppl.MAP(), ppl.SVI(), ppl.NUTS(40, 20, 1, max_tree_depth=4)], ids=repr)
def test_each_method_beats_popularity(visits, method):
    fit = ppl.ZIE(1, ppl.Poisson("log"), ppl.PerItem(), terms=[ppl.Effects(["x"])]).fit(visits, method)
    assert list(ppl.compare({"ZIE": fit}, visits).index) == ["ZIE", "popularity"]
    masked = ppl.Interactions(visits.matrix, covariates=visits.covariates, items=visits.items, mask=np.eye(240, 4))
    assert fit.predict(masked).notna().all(axis=None)
    assert fit.predictive_check(replicates=2).to_frame().notna().all(axis=None)
    assert (fit.effects()["lower"] > 0).all()


@pytest.mark.usefixtures("bits")
def test_a_corpus_from_its_texts_to_its_page(tmp_path):
    simulated = ppl.simulate_corpus(120, 80, topics=3, words_per_topic=8, shift=0.6).corpus
    corpus = ppl.Corpus.from_texts(map(" ".join, simulated), simulated.metadata, stop_words="english")
    with sklearn.config_context(transform_output="pandas"):
        ppl.MMSG(4, 4, 3, keywords={"first": ["t0w*"]}).fit(corpus).save(tmp_path / "fit.npz")
        fit = ppl.load(tmp_path / "fit.npz")
        assert "<html" in fit.explore(senses=1).html
    assert fit.topic_effects("~ group").loc[0, "q_value"].item() < 0.01
    assert {word[:2] for word in fit.vectors.most_similar("t2w0", 3).index} == {"t2"}
    assert through_netcdf(fit.topic_fit.to_arviz(), tmp_path).posterior["log_joint"].notnull().all()
    for model, method in ((ppl.SkipGram(4, 3), None), (ppl.MMSGTopicModel(3, 3), ppl.SVI())):
        assert ppl.compare({"fit": model.fit(corpus, method)}, corpus).index[0] == "fit"
    assert ppl.ZIE(4).fit(corpus).vectors.most_similar("t2w0", 1).index[0][:2] == "t2"


def test_a_notebook_shows_its_bars_on_one_line_and_none_within_another(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None)))
    monkeypatch.setattr(progress, "DELAY", 0)
    for description in ("First", "Second"):
        for _ in progress.tracked(range(3), description, "steps"):
            list(progress.tracked(range(3), "Inner", "steps"))
    shown = capsys.readouterr().out
    assert 0 < shown.index("First") < shown.index("Second")
    assert "\n" not in shown
    assert "Inner" not in shown


WITH_BAMBI = """
import {first}, {second}
import numpy as np, pandas as pd, bambi, ppl_models as ppl

rng = np.random.default_rng(0)
table = pd.DataFrame({{"x": rng.normal(size=300)}})
counts = rng.poisson(np.exp(0.5 * table[["x"]].to_numpy()), (300, 3))
model = bambi.Model("y ~ x", table.assign(y=counts[:, 0]), family="poisson")
theirs = model.fit(200, 200, chains=1, inference_method="numpyro", random_seed=0, progressbar=False)
model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects("~ x")])
ours = model.fit(ppl.Interactions(counts, covariates=table), ppl.NUTS(100, 100, 1))
print(float(theirs["posterior"]["x"].mean()), ours.effects(per_unit=True)["effect"].iloc[0])
"""


@pytest.mark.skipif(find_spec("bambi") is None, reason="Bambi is not installed")
@pytest.mark.parametrize(("first", "second"), [("bambi", "ppl_models"), ("ppl_models", "bambi")])
def test_bambi_and_this_library_find_one_slope_in_one_process(first, second):
    script = WITH_BAMBI.format(first=first, second=second)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose([float(x) for x in result.stdout.split()[-2:]], 0.5, atol=0.15)  # an error is 0.05
