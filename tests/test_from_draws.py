"""Fits that are made from the draws of somebody else's sampler."""

from dataclasses import replace

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam

import ppl_models as ppl
from simulated_surveys import survey

MODEL = ppl.ZIE(0, ppl.Poisson("log"), ppl.PerItem(), terms=[ppl.Effects(["height"])])
TOPICS = ppl.MMSGTopicModel(4, 3, 0.1, 0.1, 1.0)
pytestmark = pytest.mark.brief_chains


@pytest.fixture(scope="module")
def data():
    found = survey(0, rows=120, species=4)[0]
    return ppl.Interactions(found.matrix, items=list("abcd"), covariates=found.covariates[["height"]])


@pytest.fixture(scope="module")
def mcmc(data):
    """Of another parametrisation."""
    program, args = MODEL.program(data, enumerate=False)
    kernel = NUTS(handlers.reparam(program, {"effect_deviations": LocScaleReparam(0)}), max_tree_depth=5)
    run = MCMC(kernel, num_warmup=100, num_samples=60, num_chains=2, chain_method="vectorized", progress_bar=False)
    run.run(jax.random.key(0), *args)
    return run


@pytest.fixture(scope="module")
def fit(data, mcmc):
    return MODEL.from_draws(data, mcmc)


@pytest.fixture
def draws(mcmc):
    return jax.tree.map(np.array, mcmc.get_samples(group_by_chain=True))


def test_the_tables_summarise_the_draws_in_whatever_form_they_come(data, mcmc, fit, draws):
    slopes = (draws["shared_effects"][..., None, :] + draws["effect_deviations"]).reshape(120, 4)
    table = fit.effects()
    np.testing.assert_allclose(table["effect"], slopes.mean(axis=0), atol=1e-5)
    assert np.all(table["upper"] - table["lower"] > 0.95 * np.ptp(np.quantile(slopes, [0.05, 0.95], axis=0), axis=0))

    exported = az.from_numpyro(mcmc, log_likelihood=True)
    assert exported["log_likelihood"]["counts"].shape == (2, 60, 120, 4)
    labelled = xr.DataArray(draws["intercept"], {"item": list("abcd")}, ["chain", "draw", "item"])
    shuffled = draws | {"intercept": labelled.sel(item=list("cadb")).transpose("item", ...)}
    for same in (draws, exported, shuffled):
        again = MODEL.from_draws(data, same)
        pd.testing.assert_frame_equal(again.effects(), table)
        pd.testing.assert_series_equal(again.params["intercept"], fit.params["intercept"])


def test_a_much_narrower_prior_of_the_users_reaches_every_answer(data, draws):
    sites = {site: draws[site] for site in ("intercept", "exposure_intercept")}
    noise = np.random.default_rng(0).normal(0, 0.001, (2, 60, 4, 1))
    own = MODEL.from_draws(data, sites | {"shared_effects": np.full((2, 60, 1), 0.7), "effect_deviations": noise})
    np.testing.assert_allclose(own.effects(per_unit=False), 0.7, atol=0.005)
    curve = own.response("a", {"height": data.covariates["height"].mean() + np.r_[0, data.covariates["height"].std()]})
    assert np.log(curve["expected"]).diff()[1] == pytest.approx(0.7, abs=0.02)
    with pytest.warns(ppl.DataWarning, match="no `log_prior`: the draws lack 'intercept_scale'"):
        own.to_arviz(draws=20, log_likelihood=True)


@pytest.mark.filterwarnings("ignore:Your own sites")
def test_every_check_plot_and_file_works_and_further_sites_are_kept(fit, draws, tmp_path):
    assert {"mixing", "divergences", "likelihood", "priors", "draws"} <= set(fit.diagnose().findings)
    assert len(ppl.plots.trace(fit).lines) == 2
    plt.close("all")
    assert fit.richness(fit.data.covariates[:3]).notna().all(axis=None)
    assert fit.margins is fit
    fit.save(tmp_path / "whole.npz")
    with pytest.warns(ppl.DataWarning, match="'effect_deviations_decentered', could describe single rows"):
        fit.save(tmp_path / "shared.npz", data=False)
    whole, shared = (ppl.load(tmp_path / name) for name in ("whole.npz", "shared.npz"))
    for other in (whole, shared):
        pd.testing.assert_frame_equal(other.effects(), fit.effects())
    further = draws["effect_deviations_decentered"]
    np.testing.assert_array_equal(whole.to_arviz()["posterior"]["effect_deviations_decentered"], further)
    with pytest.warns(ppl.DataWarning, match="priors in this export are the model's"):
        exported = whole.to_arviz(draws=4, log_likelihood=True)
    assert whole.to_arviz(prior=True)["prior"]["intercept"].shape == (2, 60, 4)
    np.testing.assert_array_equal(exported["posterior"]["effect_deviations_decentered"], further[:, [0, -1]])
    assert "intercept_scale" in exported["log_prior"]
    assert "effect_deviations_decentered" not in shared.to_arviz()["posterior"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {site: x[site] for site in x if site != "intercept"}, "lack the site 'intercept'"),
        (lambda x: x | {"intercept": x["intercept"][..., :3]}, r"'intercept' have the shape \(2, 60, 3\).*4 of 'item'"),
        (lambda x: {site: np.concatenate(x[site]) for site in x}, "group_by_chain=True"),
        (lambda x: x | {"shared_effects": x["shared_effects"][:, :9]}, "'shared_effects'.*the same chains and draws"),
        (lambda x: x | {"mine": np.zeros(3)}, "'mine'.*the same chains and draws"),
        (lambda x: x | {"intercept": x["intercept"] * np.nan}, "'intercept' are NaN"),
        (
            lambda x: x | {"intercept": xr.DataArray(x["intercept"], {"i": list("abce")}, ["chain", "draw", "i"])},
            "'d', 'e' are in only one",
        ),
    ],
)
def test_draws_that_do_not_suit_the_model_are_refused_by_name(data, draws, change, message):
    with pytest.raises(ppl.DataError, match=message):
        MODEL.from_draws(data, change(draws))


def test_what_could_mislead_is_named(data, draws):
    astray = MODEL.from_draws(data, draws | {"tau": draws["intercept_scale"] + [[0], [100]]})
    assert "'tau'" in astray.diagnose().findings["mixing"].message.partition("They do agree")[0]
    with pytest.warns(ppl.DataWarning, match="a single draw"):
        assert MODEL.from_draws(data, {site: x[:1, :1] for site, x in draws.items()}).effects()["lower"].isna().all()
    with pytest.warns(ppl.DataWarning, match="tables of effects have a posterior of their own"):
        replace(MODEL, margins_first=False).from_draws(data, draws)
    numbered = ppl.Interactions(data.matrix, items=[2, 0, 1, 3], covariates=data.covariates)
    counting_up = xr.DataArray(draws["intercept"], {"item": range(4)}, ["chain", "draw", "item"])
    with pytest.raises(ppl.DataError, match="labels or positions"):
        MODEL.from_draws(numbered, draws | {"intercept": counting_up})


def test_values_out_of_range_and_other_objects_are_refused(data, draws):
    with pytest.raises(ppl.DataError, match="'concentration' lie outside its range"):
        ppl.ZIE(0, ppl.NegativeBinomial(), ppl.Always()).from_draws(
            data, draws | {"concentration": -np.ones((2, 60, 4))}
        )
    bounded = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), {"intercept": dist.Uniform(-9, -8)})
    with pytest.raises(ppl.DataError, match="'intercept' lie where"):
        bounded.from_draws(data, draws)
    with pytest.raises(TypeError, match="a dict of arrays by site"):
        MODEL.from_draws(data, [draws])
    with pytest.raises(ValueError, match="Call its `run` first"):
        MODEL.from_draws(data, MCMC(NUTS(lambda: None), num_warmup=1, num_samples=1))


def test_vectors_that_turn_between_the_draws_give_the_fit_back(zie, tmp_path):
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 5, 4, 4)))[0]
    draws = {site: np.broadcast_to(x, (2, 5, *np.shape(x))) for site, x in zie.params.items()}
    draws |= {site: draws[site] @ turns for site in ("embedding", "context")}
    own = zie.model.from_draws(zie.data, draws)
    own.save(tmp_path / "own.npz")
    own = ppl.load(tmp_path / "own.npz")
    pd.testing.assert_frame_equal(own.predict(zie.data), zie.predict(zie.data), atol=1e-5)
    pd.testing.assert_series_equal(
        own.vectors.most_similar("item0", 3), zie.vectors.most_similar("item0", 3), atol=1e-4
    )
    assert own.exposure_effects().notna().all(axis=None)
    assert own.stability("item0", keep=[0.5])["nonzeros"].item() > 0
    np.testing.assert_allclose(ppl.plots.trace(own).lines[0].get_ydata(), zie.score(zie.data).all, atol=1e-4)
    plt.close("all")


@pytest.fixture(scope="module")
def corpus(text):
    return text.corpus.select(range(40))


def planted_topics(fit):
    """That of each topic's top words, if they agree."""
    return sorted({word[:2] for word in fit.top_words(topic, 5).index if word != "bank"}.pop() for topic in range(4))


def test_collapsed_gibbs_comes_back_to_every_table_and_plot(corpus, tmp_path):
    program, args = TOPICS.program(corpus)
    start = TOPICS.fit(corpus, ppl.Gibbs(10, 1, 2)).chains.assignments[:, 0].astype(int)
    run = MCMC(ppl.CollapsedGibbs(program), num_warmup=5, num_samples=8, num_chains=2, chain_method="vectorized")
    run.progress_bar = False
    run.run(jax.random.key(0), *args, init_params={"assignment": start})
    own = TOPICS.from_draws(corpus, run)
    logged = run.get_extra_fields(group_by_chain=True)["log_joint"]
    np.testing.assert_allclose(own.to_arviz()["posterior"]["log_joint"], logged, rtol=1e-5)
    assert planted_topics(own) == ["t0", "t1", "t2", "t3"]
    assert {"movement", "topics", "neighbours"} <= set(own.diagnose().findings)
    assert len(ppl.plots.trace(own).lines) == 2
    plt.close("all")
    assert len(own.vectors.most_similar("bank", 2, uncertainty="bootstrap", refits=4)) == 2
    assert ppl.MMSG(dim=2).fit(corpus, topic_fit=own).to_arviz()["sample_stats"].sizes["draw"] == 8
    for has_data in (True, False):
        own.save(tmp_path / "own.npz", data=has_data)
        pd.testing.assert_frame_equal(ppl.load(tmp_path / "own.npz").predict(["bank"]), own.predict(["bank"]))


def test_memberships_and_topics_give_each_token_a_topic(corpus):
    words = corpus.vocabulary
    is_in_topic = np.array([words.str.startswith(f"t{k}") | (words == "bank") for k in range(4)]) + 1e-4
    draws = {
        "membership": np.full((1, 6, len(words), 4), 0.25),
        "topic_words": np.tile(is_in_topic / is_in_topic.sum(axis=1, keepdims=True), (1, 6, 1, 1)),
        "mine": np.arange(6.0)[None],
    }
    own = TOPICS.from_draws(corpus, draws)
    assert [own.top_words(topic, 1, by="distinctiveness").index[0][:2] for topic in range(4)] == [
        "t0",
        "t1",
        "t2",
        "t3",
    ]
    np.testing.assert_array_equal(own.to_arviz()["posterior"]["mine"], draws["mine"])

    for wrong, message in (
        ({"mine": draws["mine"]}, "lack the site 'assignment'"),
        ({"membership": draws["membership"]}, "lack the site 'topic_words'"),
        (draws | {"membership": np.log(draws["membership"])}, "'membership' must hold probabilities"),
        ({"assignment": np.full((1, 2, corpus.n_tokens), 4)}, "a topic from 0 to 3"),
        ({"assignment": np.zeros((1, 2, 7))}, "4000 of 'token'"),
    ):
        with pytest.raises(ppl.DataError, match=message):
            TOPICS.from_draws(corpus, wrong)
