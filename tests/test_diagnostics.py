"""Diagnostics must pass a healthy fit, and flag a sick one."""

from dataclasses import replace

import arviz as az
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import ppl_models as ppl
from ppl_models.zie.answers import findings
from ppl_models.zie.answers.replicates import PredictiveCheck

FIRM = dict.fromkeys(["embedding", "context"], dist.Normal(0, 0.3))


def with_posterior(fit, **changes):
    return replace(fit, learnt=replace(fit.learnt, posterior=replace(fit.learnt.posterior, **changes)))


@pytest.fixture(scope="module")
def chains():
    """A problem small enough for the chains to mix."""
    corpus = ppl.simulate_corpus(12, 25, topics=2, words_per_topic=4).corpus
    return ppl.MMSGTopicModel(2, 1, 5.0, 1.0, 1.0).fit(corpus, ppl.Gibbs(30, 400, 4))


@pytest.fixture(scope="module")
def nuts():
    """On counts that the model could have made, so that there is nothing to flag."""
    rng = np.random.default_rng(0)
    effort = rng.normal(size=(80, 1))
    counts = rng.poisson([2, 3, 4, 5], (80, 4)) * (rng.random((80, 4)) < stats.logistic.cdf(0.5 + effort))
    data = ppl.Interactions(counts, covariates={"x0": effort[:, 0]})
    model = ppl.ZIE(2, exposure=ppl.Covariates(row_size=False), priors=FIRM | {"exposure_intercept": dist.Normal()})
    return model.fit(data, ppl.NUTS(150, 300, 2, target_accept_prob=0.9, max_tree_depth=5))


@pytest.mark.parametrize("name", ["zie", pytest.param("zie_svi", marks=pytest.mark.slow)])
def test_a_healthy_optimiser_passes_and_shows_r_hat_only_for_its_tables(name, request):
    diagnosis = request.getfixturevalue(name).diagnose()
    assert {name: finding.ok for name, finding in diagnosis.findings.items()} == dict.fromkeys(
        [
            "convergence",
            "overfitting",
            "restarts",
            "embedding",
            "likelihood",
            "row totals",
            "choices",
            "priors",
            "draws",
        ],
        True,
    )
    assert [name for name, finding in diagnosis.findings.items() if "R-hat" in finding.message] == ["draws"]


def test_a_run_cut_short_is_flagged(survey_split):
    diagnosis = ppl.ZIE(4).fit(survey_split[0], ppl.MAP(max_steps=3)).diagnose()
    assert {"convergence", "restarts"} <= set(diagnosis.flagged)
    assert "raise `max_steps`" in repr(diagnosis)


@pytest.mark.filterwarnings("ignore:This fit is worse")
@pytest.mark.slow
def test_a_wrong_likelihood_is_flagged_and_the_right_one_is_not():
    rng = np.random.default_rng(0)
    data = ppl.Interactions(rng.negative_binomial(0.5, 0.1, (400, 8)) * (rng.random((400, 8)) < 0.6))
    wrong, right = (
        ppl.ZIE(1, likelihood, ppl.PerItem(), FIRM).fit(data).diagnose(restarts=0)
        for likelihood in (ppl.Poisson(), ppl.NegativeBinomial())
    )
    assert (wrong.flagged, right.flagged) == (["convergence", "likelihood", "row totals"], [])
    assert "below the baseline" in wrong.findings["convergence"].message
    assert "NegativeBinomial" in wrong.findings["likelihood"].message


@pytest.mark.parametrize(
    ("replicates", "verdict"),
    [
        (np.linspace(170, 230, 20), True),
        (np.linspace(240, 260, 20), False),
        (np.geomspace(150, 3000, 20), False),  # a few wild replicates must not excuse the rest
        (np.linspace(150, 350, 20), None),
    ],
)
def test_a_spread_that_is_missed_by_a_fifth_is_never_ok(replicates, verdict):
    observed = {"nonzero_sd": np.array(195.0), "zero_share": np.array(0.7), "row_total": np.array([-195.0, 195])}
    drawn = {"nonzero_sd": replicates, "zero_share": np.full(20, 0.7), "row_total": np.c_[-replicates, replicates]}
    check = PredictiveCheck("posterior", observed, drawn, pd.RangeIndex(2), pd.RangeIndex(2))
    assert findings.likelihood(check, is_continuous=False).ok is verdict
    assert findings.row_totals(check).ok is verdict


@pytest.mark.filterwarnings("ignore:This fit is worse")
def test_misjudged_zeros_are_flagged():
    data = ppl.Interactions(np.random.default_rng(0).random((300, 6)) < 0.2)
    finding = ppl.ZIE(0, ppl.Bernoulli(), ppl.Always(), zero_weight=0.3).fit(data).diagnose(0).findings["likelihood"]
    assert finding.ok is False
    assert "zeros are misjudged" in finding.message


@pytest.mark.slow
def test_divergences_are_flagged(nuts):
    stats = nuts.learnt.posterior.stats
    diverged = with_posterior(nuts, stats=stats | {"diverging": stats["lp"] == stats["lp"].min()})
    assert "divergences" in diverged.diagnose().flagged


@pytest.mark.slow
def test_overfitting_is_flagged():
    noise = ppl.Interactions(np.random.default_rng(0).poisson(0.5, (60, 20)))
    model = ppl.ZIE(20, exposure=ppl.Always(), priors=dict.fromkeys(FIRM, dist.Normal(0, 3)))
    assert "overfitting" in model.fit(noise, ppl.MAP(validation=0)).diagnose(restarts=1).flagged


@pytest.mark.slow
def test_healthy_chains_pass(chains, nuts):
    assert chains.diagnose().flagged == []
    assert nuts.diagnose().flagged == []
    assert "R-hat" in repr(nuts.diagnose())


@pytest.mark.slow
def test_a_stuck_chain_is_flagged(nuts):
    frozen = {
        site: np.stack([x[0], np.broadcast_to(x[1, 0], x[1].shape)]) for site, x in nuts.learnt.posterior.draws.items()
    }
    assert "mixing" in with_posterior(nuts, draws=frozen).diagnose().flagged


def largest_r_hat(data):
    return max(float(values.max()) for values in az.rhat(data).data_vars.values() if np.isfinite(values).any())


@pytest.mark.slow
def test_renumbering_and_rotation_do_not_move_r_hat(chains, nuts):
    z = chains._assignments[0]
    at_random = replace(chains.method, start="random")  # chains that share a start share their numbers too
    renumbered = replace(chains, method=at_random, _assignments=np.stack([z, 1 - z, z, 1 - z]))
    assert largest_r_hat(renumbered.to_arviz(raw=True)) < 1.05
    rotation = stats.special_ortho_group.rvs(2, random_state=0)
    draws = {
        site: np.stack([x[0], x[0] @ rotation if site in FIRM else x[0]])
        for site, x in nuts.learnt.posterior.draws.items()
    }
    data = with_posterior(nuts, draws=draws).to_arviz(raw=True)
    np.testing.assert_allclose(*data["posterior"]["embedding"].values, atol=1e-3)
    assert largest_r_hat(data) < 1.05


def test_exported_probabilities_are_the_fits_predictions(chains):
    words = ["bank", "t0w0"]
    exported = chains.to_arviz(words)["posterior"]["probability"].mean(["chain", "draw"])
    np.testing.assert_allclose(exported, chains.predict(words)[words], rtol=1e-3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["chains", *(pytest.param(x, marks=pytest.mark.slow) for x in ("nuts", "zie_svi"))])
def test_arviz_works_on_the_export(name, request, tmp_path):
    fit = request.getfixturevalue(name)
    if name == "chains":
        fit = fit.model.fit(fit.corpus, ppl.Gibbs(30, 50, 2))
    data = fit.to_arviz(log_likelihood=name != "chains", predictive=True)
    shown, checked = ("log_joint", "context_count") if name == "chains" else ("similarity", "item_frequency")
    assert np.isfinite(az.summary(data, var_names=[shown])["mean"].astype(float)).all()
    az.plot_trace(data, var_names=[shown])
    (az.plot_ppc if az.__version__.startswith("0.") else az.plot_ppc_dist)(data, var_names=[checked])
    data.to_netcdf(str(tmp_path / "fit.nc"))
    if name != "chains":
        worse = data.copy()
        (variable,) = data["log_likelihood"].data_vars
        worse["log_likelihood"][variable] = data["log_likelihood"][variable] - 1
        assert list(az.compare({"worse": worse, "fit": data}).index) == ["fit", "worse"]
        # LOO falls short of the in-sample score, by about the number of parameters
        loo, inside = az.loo(data), fit.log_prob(fit.data).sum(axis=None)
        assert inside * 1.1 < (loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd) < inside


def test_an_export_too_large_is_refused_before_it_is_built(zie_svi):
    huge = with_posterior(zie_svi, shape=(1, 10**6))
    with pytest.raises(ppl.DataError, match="GB"):
        huge.to_arviz(log_likelihood=True)


def test_replicates_follow_the_predicted_probabilities(zie, survey_split):
    test = survey_split[1]
    check, p = zie.predictive_check(test, replicates=100), zie.predict(test).to_numpy()
    error = np.sqrt((p * (1 - p)).sum(axis=0) / 100) / len(p)
    assert (abs(check.replicated["item_frequency"].mean(axis=0) - p.mean(axis=0)) < 4.5 * error).all()
    np.testing.assert_array_equal(check.observed["row_total"], test.matrix.sum(axis=1))
    assert "conditional" in repr(check)


@pytest.mark.slow
def test_the_prior_check_follows_the_prior(survey_split):
    priors = {"intercept": dist.Normal(0, 1e-3), "embedding": dist.Normal(0, 1e-3)}
    check = ppl.ZIE(2, exposure=ppl.Always(), priors=priors).predictive_check(survey_split[1], replicates=10)
    assert check.replicated["zero_share"].mean() == pytest.approx(0.5, abs=0.01)  # exp(-softplus(0))


@pytest.mark.slow
def test_neighbours_come_with_their_uncertainty(zie, zie_svi, grid, survey_split):
    cases = [(zie_svi, True, "posterior"), (zie, True, "bootstrap"), (zie, "restarts", "restarts")]
    tables = [fit.vectors.most_similar("item0", 7, uncertainty=asked, refits=8) for fit, asked, _ in cases]
    for table, (fit, _, source) in zip(tables, cases, strict=True):
        pd.testing.assert_series_equal(table["cosine"], fit.vectors.most_similar("item0", 7))
        assert set(table["source"]) == {source}
        assert table["lower"].median() > 0.3  # the nearest item of another group has a cosine of about 0
        assert table["p_top"].mean() > 0.8  # item0's group has seven other members

    for item, row in tables[0].head(3).iterrows():  # a quantile of 200 draws has a standard error of about 0.01
        draws = zie_svi.to_arviz(items=["item0", item])["posterior"]["similarity"]
        np.testing.assert_allclose(row[["lower", "upper"]].astype(float), draws.quantile([0.05, 0.95]), atol=0.04)
    others = [ppl.ZIE(4).fit(survey_split[0], seed=seed).vectors for seed in (1, 2, 3)]
    for table in tables[1:]:  # nominally 90%, but the cosines of one fit all share item0's error
        cosines = [
            pd.Series([other.similarity("item0", item) for item in table.index], table.index) for other in others
        ]
        assert np.mean([of_fit.between(table["lower"], table["upper"]) for of_fit in cosines]) > 0.6

    with pytest.raises(ValueError, match="point estimate"):
        zie.vectors.most_similar("item0", uncertainty="posterior")
    for fit in grid.values():
        table = fit.vectors.most_similar("t2w0", 3, uncertainty=True, refits=8)
        assert table["p_top"].mean() < 1  # its topic has eleven equally good neighbours
        assert table["lower"].min() > 0.5


def test_cross_validation_scores_each_document_once(text):
    models = {"topics": ppl.MMSGTopicModel(4, 2, 0.1, 0.1, 1), "counts": ppl.SkipGramTopicModel(2, 0.1)}
    table = ppl.cross_validate(models, text.corpus, 2, method={"topics": ppl.Gibbs(5, 1, 1)})
    fold, ids = np.random.default_rng(0).permutation(200) % 2, text.corpus.ids
    halves = [text.corpus.select(ids[fold == k]) for k in (0, 1)]
    by_hand = np.mean([models["counts"].fit(a).score(b).log_likelihood for a, b in (halves, halves[::-1])])
    assert table.loc["counts", "log_likelihood"] == pytest.approx(by_hand)
    assert table.index[-1] == "frequency"


def test_unlike_fits_are_not_compared(zie, topic_fit, survey_split):
    with pytest.raises(ppl.DataError, match="same events"):
        ppl.compare({"a": zie, "b": topic_fit}, survey_split[1])


def test_html_views_keep_labels_as_text(zie, grid):
    data = ppl.Interactions(np.eye(2), items=["<b>x", "=1+1"], covariates={"<i>": [1, 2]})
    for thing in (data, ppl.Corpus([["<b>x"]]), ppl.ZIE(exposure=ppl.Covariates(["<b>x"]))):
        assert "&lt;b&gt;x" in thing._repr_html_()
        assert "<b>" not in thing._repr_html_()
    for thing in (zie, zie.model, *grid.values(), *(fit.model for fit in grid.values())):
        assert type(thing).__name__ in thing._repr_html_()
        assert len(repr(thing)) < 400
    assert (
        repr(ppl.ZIE(8, priors={"context": dist.Laplace(0, 0.5)})) == "ZIE(dim=8, priors={'context': Laplace(0, 0.5)})"
    )
