"""One posterior is behind the tables, the export, and the answers for rows that nobody surveyed."""

from pathlib import Path
from typing import ClassVar

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import ppl_models as ppl
from simulated_surveys import MODEL, assert_same_table, survey, unknown

PRESENCE = ppl.ZIE(2, ppl.Bernoulli(), ppl.Always(), terms=[ppl.Effects()])
BRIEF = ppl.MAP(max_steps=20, validation=0)  # the margins do not depend on the conditional model's steps
pytestmark = pytest.mark.filterwarnings("ignore:This fit is worse")


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(survey(0, sharing=6)[0])


def probit_sites(seed, loading, rows=600):
    """Twenty species, a covariate that matters, one that does not, and a factor that all share."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["real", "idle"])
    latent = loading * rng.normal(size=(rows, 1)) + np.sqrt(1 - loading**2) * rng.normal(size=(rows, 20))
    return ppl.Interactions(latent < np.linspace(-1, 0.5, 20) + np.outer(x["real"], np.cos(range(20))), covariates=x)


@pytest.mark.parametrize(
    "method",
    [
        BRIEF,
        ppl.SVI(max_steps=20),
        pytest.param(ppl.NUTS(100, 200, max_tree_depth=4), marks=pytest.mark.slow),
    ],
    ids=lambda method: type(method).__name__,
)
@pytest.mark.parametrize("centre", [True, False])
def test_the_tables_and_the_export_summarise_the_same_draws(method, centre):
    model = ppl.ZIE(1, ppl.Poisson("log"), ppl.Covariates(["effort"]), terms=MODEL.terms, centre=centre)
    fit = model.fit(survey(0, rows=120, species=4)[0], method)
    for name, table in {"exposure_effect": fit.exposure_effects(0.8), "effect": fit.effects(0.8)}.items():
        source = fit.models.of_effects if name == "effect" else fit.models.of_exposure
        posterior = fit.to_arviz(draws=source.draws.n_draws)["posterior"]
        assert posterior.sizes["chain"] == 4
        means = posterior[name].mean(["chain", "draw"]).to_series()
        np.testing.assert_allclose(means.loc[table.index], table["effect"], atol=1e-5)
        assert posterior[name].dims == ("chain", "draw", "item", "covariate")
        bounds = posterior[name].quantile([0.1, 0.9], ["chain", "draw"]).to_series().unstack("quantile")
        np.testing.assert_allclose(bounds.loc[table.index], table[["lower", "upper"]], atol=1e-5)
    assert "log row size" in posterior["covariate"]
    assert ("context" in posterior.attrs["held_fixed"].split(", ")) != centre
    if centre:  # at the mean of every covariate
        means = np.exp(posterior["intercept"].sel(item=2)) * expit(posterior["exposure_intercept"].sel(item=2))
        band = fit.response(2, fit.data.covariates.mean(), 0.8)
        np.testing.assert_allclose(band[["lower", "upper"]].iloc[0], means.quantile([0.1, 0.9]), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.optimised
def test_nuts_and_our_own_chains_agree_and_a_model_that_is_its_own_margins_has_one_fit():
    data, model = probit_sites(0, 0, rows=300), ppl.ZIE(0, ppl.Bernoulli(), ppl.Always(), terms=[ppl.Effects()])
    mode, sampled = model.fit(data), model.fit(data, ppl.NUTS(200, 500))
    for one in (mode, sampled):
        pd.testing.assert_frame_equal(one.predict(data), one.predict(covariates=data.covariates), atol=1e-5)
    first, second = mode.effects(), sampled.effects()
    width = first["upper"] - first["lower"]
    assert ((second["effect"] - first["effect"]).abs() / width).max() < 0.15
    assert ((second["upper"] - second["lower"]) / width).mean() == pytest.approx(1, abs=0.04)
    own = sampled.to_arviz(draws=1000, log_likelihood=True)["posterior"]["intercept"]
    np.testing.assert_array_equal(own, sampled.to_arviz()["posterior"]["intercept"])
    assert sampled.diagnose().findings["mixing"].ok
    with pytest.warns(ppl.DataWarning, match="that this fit holds is 1,000"):
        sampled.to_arviz(draws=5000)


def test_prior_scales_are_learnt_from_87_rows_whatever_the_seed():
    fits = [PRESENCE.fit(probit_sites(0, 0, rows=87), BRIEF, seed) for seed in (0, 1)]
    real, idle = fits[0].margins.params["effect_deviations_scale"]
    assert real == pytest.approx(1.7 * np.sqrt(0.5), rel=0.3)  # a logit is about 1.7 probits
    assert idle < 0.3
    assert fits[0].prior_scales["effect_deviations"] == pytest.approx(np.sqrt(real * idle), rel=1e-3)
    assert fits[0].prior_scales["effect_deviations"] == fits[1].prior_scales["effect_deviations"]
    assert_same_table(*(fit.effects() for fit in fits))


def sensitivity(data):
    if hasattr(az, "psens"):
        return float(az.psens(data, var_names=["shared_effects", "intercept"])["shared_effects"].max())
    return az.psense_summary(data, var_names=["shared_effects"])["prior"].max()


@pytest.mark.parametrize(("prior", "conflicts"), [(dist.Normal(0, 2), False), (dist.Normal(2, 0.1), True)])
def test_a_prior_in_conflict_is_flagged_and_arviz_sees_it(prior, conflicts):
    model = ppl.ZIE(2, ppl.Bernoulli(), ppl.Always(), {"shared_effects": prior}, terms=[ppl.Effects()])
    fit = model.fit(probit_sites(0, 0, rows=87), BRIEF)
    finding, data = fit.diagnose(restarts=0).findings["priors"], fit.to_arviz(draws=1000, log_likelihood=True)
    assert finding.ok != conflicts
    assert ("'shared_effects'" in finding.message) == conflicts
    assert (sensitivity(data) > 0.05) == conflicts
    assert set(data["log_prior"].data_vars) == {
        "shared_effects",
        "intercept_mean",
        "intercept_scale",
        "effect_deviations_scale",
    }
    draws, x = data["posterior"].isel(chain=0, draw=7), fit.data.covariates
    assert data["log_prior"]["shared_effects"][0, 7] == pytest.approx(
        prior.log_prob(draws["shared_effects"].values).sum()
    )
    chance = expit(draws["intercept"].values + stats.zscore(x.to_numpy()) @ draws["effect"].values.T)
    expected = stats.bernoulli(chance).logpmf(fit.data.matrix.toarray()).sum(axis=1)
    np.testing.assert_allclose(data["log_likelihood"]["row_values"][0, 7], expected, rtol=1e-4)


@pytest.mark.parametrize("scale", [1.0, 0.01])
def test_a_prior_with_a_kink_gives_its_exact_posterior(scale):
    """One item's intercept, by quadrature."""
    data = probit_sites(0, 0, rows=87)
    fit = ppl.ZIE(0, ppl.Bernoulli(), ppl.Always(), {"intercept": dist.Laplace(0, scale)}).fit(data)
    assert fit.learnt.margins.approximation.has_converged
    grid = np.linspace(-3, 3, 6001)[:, None]
    density = stats.binom(87, expit(grid)).pmf(data.matrix.sum(axis=0)) * stats.laplace(0, scale).pdf(grid)
    mean = np.sum(grid * density, axis=0) / density.sum(axis=0)
    sd = np.sqrt(np.sum((grid - mean) ** 2 * density, axis=0) / density.sum(axis=0))
    draws = fit.to_arviz(draws=2000, log_likelihood=True)["posterior"]["intercept"].values.reshape(2000, -1)
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 0.2 * sd)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.2)


@pytest.mark.parametrize(("treated", "warns"), [(2, True), (3, True), (20, False)])
def test_a_covariate_that_varies_in_few_units_has_no_interval(treated, warns, recwarn):
    site = np.arange(160) // 4
    counts = np.random.default_rng(0).poisson(2, (160, 5))
    data = ppl.Interactions(counts, covariates={"treated": site < treated, "even": site % 2}, unit=site)
    fit = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects()]).fit(data)
    table = fit.effects()
    assert table["effect"].notna().all()
    assert (table["lower"].isna() == (warns & table.index.get_level_values(1).str.startswith("treated"))).all()
    assert fit.response(0, {"treated": [False, True]})["upper"].isna().tolist() == [False, warns]
    assert any("variation in 'treated=False', 'treated=True'." in str(warning.message) for warning in recwarn) == warns


def test_mean_exposures_have_intervals_that_hold_the_truth():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.3, 0.9, 200)
    data = ppl.Interactions((rng.random((200, 200)) < truth) * rng.poisson(2, (200, 200)))
    table = ppl.ZIE(0, ppl.Poisson("log"), ppl.PerItem()).fit(data).exposure_by_item()
    assert ((table["lower"] < truth) & (truth < table["upper"])).mean() == pytest.approx(
        0.9, abs=3 * 0.3 / np.sqrt(200)
    )


@pytest.mark.longest_chains
def test_a_released_files_exposures_are_those_of_a_new_fit():
    fit = ppl.load(Path(__file__).parent / "saved" / "format-2" / "zie-effects.npz")
    assert_same_table(fit.exposure_by_item(), fit.model.fit(fit.data, fit.method).exposure_by_item())


def test_every_way_to_ask_about_an_unsurveyed_row_agrees(fit):
    data = fit.data.select(range(30))
    presence, expected = fit.predict(covariates=data.covariates), fit.expected(covariates=data.covariates)
    pd.testing.assert_frame_equal(fit.predict(unknown(data)), presence)
    np.testing.assert_allclose(fit.response(3, data.covariates)["expected"], expected[3], rtol=1e-4)
    np.testing.assert_allclose(fit.richness(data.covariates)["richness"], presence.sum(axis=1))
    mask = np.resize([True, False], (12, 30)).T
    mixed = fit.expected(ppl.Interactions(data.to_frame() * ~mask, covariates=data.covariates, mask=mask))
    np.testing.assert_allclose(mixed, np.where(mask, expected, fit.expected(data)), rtol=1e-4)
    with pytest.raises(TypeError, match="either `data`, or `covariates=`"):
        fit.predict(data, covariates=data.covariates)
    with pytest.raises(ppl.DataError, match="No column 'wet'"):
        fit.richness(data.covariates.drop(columns="wet"))
    with pytest.raises(ValueError, match="have no vectors"):
        fit.to_arviz(raw=True, draws=10)


def test_simulated_counts_follow_the_margins(fit):
    row = fit.data.covariates.iloc[[0] * 20_000].reset_index(drop=True)
    drawn = fit.simulate(row).to_frame()
    for table, expected in ((drawn, fit.expected(covariates=row[:1])), (drawn > 0, fit.predict(covariates=row[:1]))):
        assert ((table.mean() - expected.iloc[0]).abs() < 4 * table.sem()).all()


@pytest.mark.parametrize("loading", [0, 0.6])
def test_richness_and_simulations_keep_the_dependence_that_there_is(loading):
    train, test = probit_sites(0, loading), probit_sites(1, loading, rows=3000)
    fit = PRESENCE.fit(train, BRIEF)
    assert fit.richness(train.covariates)["richness"].mean() == pytest.approx(train.matrix.nnz / 600, rel=0.01)
    table, seen = fit.richness(test.covariates), test.to_frame().sum(axis=1)
    assert seen.between(table["lower"], table["upper"], "neither").mean() < 0.9
    assert seen.between(table["lower"], table["upper"]).mean() > 0.88
    drawn = fit.simulate(test.covariates).to_frame().sum(axis=1)
    assert (drawn - table["richness"]).std() == pytest.approx((seen - table["richness"]).std(), rel=0.12)


def test_compare_can_score_the_map():
    train, test = probit_sites(0, 0.6), probit_sites(1, 0.6)
    fit = PRESENCE.fit(train)
    by_covariates, by_others = (ppl.compare({"fit": fit}, test, given=x) for x in ("covariates", "others"))
    expected = stats.bernoulli(fit.predict(covariates=test.covariates)).logpmf(test.to_frame()).mean()
    assert by_covariates.loc["fit", "all"] == pytest.approx(expected, rel=1e-5)
    assert by_covariates.loc["popularity", "all"] < expected < by_others.loc["fit", "all"]
    folds = ppl.cross_validate({"fit": PRESENCE}, train, 2, method=BRIEF, given="covariates")
    assert folds.loc["fit", "all"] == pytest.approx(expected, rel=0.06)
    with pytest.raises(ValueError, match="`given`"):
        fit.score(test, given="nothing")


class Daily:
    params: ClassVar = {"wave": ppl.Param(dims=("item",))}
    columns, standardize = ("hour",), False

    def eta(self, item, covariates, p):
        return p["wave"][item] * jnp.sin(covariates[..., 0])


@pytest.mark.filterwarnings("error:The residuals")
def test_a_users_own_term_reaches_the_predictions_and_the_associations():
    rng = np.random.default_rng(0)
    hour = rng.uniform(0, 24, 800)
    mean = np.exp(0.5 + np.outer(np.sin(hour), np.linspace(0.8, 1.4, 10)))
    data = ppl.Interactions(rng.poisson(mean), covariates={"hour": hour})
    fit = ppl.ZIE(2, ppl.Poisson("log"), ppl.Always(), terms=[Daily()]).fit(data, BRIEF)
    np.testing.assert_allclose(fit.expected(covariates=data.covariates), mean, rtol=0.25)
    assert fit.associations()["q_value"].min() > 0.05


@pytest.mark.parametrize("column", ["log area", "area", "miscoded"])
def test_a_covariate_on_which_the_residuals_still_depend_is_named(column, recwarn):
    rng = np.random.default_rng(0)
    size = rng.normal(0, 1, 300)
    columns = {"log area": size, "area": np.exp(size), "miscoded": np.r_[-9999, size[1:]]}
    covariates = {column: columns[column], "idle": rng.normal(size=300)}
    data = ppl.Interactions(rng.random((300, 20)) < expit(size[:, None]), covariates=covariates)
    PRESENCE.fit(data, BRIEF).associations()
    found = [str(x.message).partition(", so")[0] for x in recwarn if "residuals" in str(x.message)]
    assert found == ([] if column == "log area" else [f"The residuals still depend on {column!r}"])


def test_a_file_without_the_data_keeps_the_answers(fit, tmp_path):
    fit.save(tmp_path / "fit.npz", data=False)
    shared, rows = ppl.load(tmp_path / "fit.npz"), fit.data.covariates[:5]
    for ask in (lambda x: x.effects(), lambda x: x.richness(rows), lambda x: x.expected(fit.data.select(range(5)))):
        pd.testing.assert_frame_equal(ask(shared), ask(fit))
