"""The chains behind the tables, against quadrature, NumPyro's NUTS and their own prior."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import ppl_models as ppl
from ppl_inference import item_hmc, mixing
from ppl_inference.mixing import r_hat_and_ess
from ppl_models.zie.regressions import by_item, sampled
from ppl_models.zie.regressions.density import ItemLikelihood
from simulated_surveys import MODEL, assert_same_table, occupied_sites, survey, with_everything
from test_long_runs import fail_after

BRIEF = ppl.MAP(max_steps=20, validation=0)
REGRESSION = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects()])
pytestmark = [pytest.mark.filterwarnings("ignore:This fit is worse"), pytest.mark.long_chains]


def own_draws(fit, n_draws=2000):
    """Without the sandwich."""
    return fit.models.margins.exported(n_draws, is_robust=False).draws


def assert_same_distribution(draws, mean, sd, n_other=np.inf):
    error = np.sqrt(1 / r_hat_and_ess(draws)[1] + 1 / n_other)
    assert np.all(np.abs(draws.mean(axis=(0, 1)) - mean) < 4.5 * error * sd)
    assert np.all(np.abs(draws.std(axis=(0, 1)) / sd - 1) < 0.05 + 4.5 * error)


def moments(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.sum(grid * weights) / weights.sum()
    return mean, np.sqrt(np.sum((grid - mean) ** 2 * weights) / weights.sum())


def test_a_ridge_between_exposure_and_rate_has_the_posterior_of_quadrature():
    rng = np.random.default_rng(0)
    counts = rng.poisson([0.3, 1, 3], (60, 3)) * (rng.random((60, 3)) < 0.7)
    priors = {"intercept": dist.Normal(0, 2), "exposure_intercept": dist.Normal(0, 3)}
    draws = own_draws(ppl.ZIE(0, ppl.Poisson("log"), ppl.PerItem(), priors).fit(ppl.Interactions(counts)))
    eta, logit = np.meshgrid(np.linspace(-4, 3, 200), np.linspace(-5, 14, 200))
    for item, column in enumerate(counts.T[..., None, None]):
        chances = expit(logit) * stats.poisson(np.exp(eta)).pmf(column) + expit(-logit) * (column == 0)
        log_density = np.log(chances).sum(axis=0) - eta**2 / 8 - logit**2 / 18
        for site, grid in (("intercept", eta), ("exposure_intercept", logit)):
            assert_same_distribution(draws[site][..., item], *moments(grid, log_density))


def test_a_bounded_prior_against_the_data_has_the_bounds_of_quadrature():
    rng = np.random.default_rng(0)
    x = stats.zscore(rng.normal(size=200))
    counts = rng.poisson(np.exp(-0.1 * x))[:, None] * [1, 1]
    priors = {"shared_effects": dist.HalfNormal(1), "effect_deviations": dist.Normal(0, 1e-4)}
    model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), priors, terms=[ppl.Effects()], intercept=False)
    fit = model.fit(ppl.Interactions(counts, covariates={"x": x}))
    grid = np.linspace(0, 0.2, 2001)
    log_density = 2 * stats.poisson(np.exp(np.outer(x, grid))).logpmf(counts[:, :1]).sum(axis=0) - grid**2 / 2
    assert_same_distribution(own_draws(fit)["shared_effects"][..., 0], *moments(grid, log_density))
    assert fit.effects()["upper"].max() < 0.2


def nuts_draws(program):
    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(program, target_accept_prob=0.9), num_warmup=400, num_samples=3000)
    mcmc.progress_bar = False
    mcmc.run(jax.random.key(0))
    return jax.tree.map(np.asarray, mcmc.get_samples(group_by_chain=True))


def zero_sum(shape):
    return dist.ZeroSumNormal(numpyro.sample("spread", dist.HalfNormal(1.0)), shape)


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("is_joint", [False, True])
def test_the_population_and_its_scales_are_those_of_numpyros_nuts(is_joint):
    rng = np.random.default_rng(0)
    x = stats.zscore(rng.normal(size=50))
    counts = rng.poisson(np.exp(rng.normal(0, 0.7, 6) + 0.3 * x[:, None]))  # the slopes' scale is near 0

    def program():
        def population(name, mean):
            scale = numpyro.sample(f"{name}_scale", dist.HalfNormal(2.0))
            return numpyro.deterministic(name, mean + scale * numpyro.sample(f"{name} z", dist.Normal().expand([6])))

        if is_joint:
            intercept = numpyro.sample("intercept", zero_sum((6,)))
        else:
            intercept = population("intercept", numpyro.sample("intercept_mean", dist.Normal(0, 3)))
        slopes = numpyro.sample("shared_effects", dist.Normal(0, 2)) + population("effect_deviations", 0)
        numpyro.sample("counts", dist.Poisson(jax.numpy.exp(intercept + x[:, None] * slopes)), obs=counts)

    priors = {"intercept": zero_sum} if is_joint else {}
    model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), priors, terms=[ppl.Effects()])
    theirs = nuts_draws(program)
    for site, draws in own_draws(model.fit(ppl.Interactions(counts, covariates={"x": x}))).items():
        other = theirs[site].reshape(1, -1, *draws.shape[2:])
        assert_same_distribution(draws, other.mean(axis=(0, 1)), other.std(axis=(0, 1)), r_hat_and_ess(other)[1])


@pytest.mark.slow
def test_a_draw_from_the_prior_has_a_uniform_rank():
    """Simulation-based calibration. Each data set gives a few ranks, which are nearly independent."""
    ranks = []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        scale = abs(rng.normal(0, 2))
        intercept = rng.normal(rng.normal(0, 3), scale, 8)
        logits = rng.normal(0, 1.5, 8)
        counts = rng.binomial(3, expit(intercept), (30, 8)) * (rng.random((30, 8)) < expit(logits))
        if counts.any(axis=0).sum() > 1:
            model = ppl.ZIE(0, ppl.Binomial(3), ppl.PerItem(), {"exposure_intercept": dist.Normal(0, 1.5)})
            draws = own_draws(model.fit(ppl.Interactions(counts), seed=seed), 400)
            truth = {"intercept": intercept[0], "intercept_scale": scale, "exposure_intercept": logits}
            draws["intercept"] = draws["intercept"][..., 0]
            ranks += [np.mean(draws[site] < value, axis=(0, 1)) for site, value in truth.items()]
    assert stats.kstest(np.hstack(ranks), "uniform").pvalue > 0.005
    assert np.var(np.hstack(ranks)) == pytest.approx(1 / 12, abs=0.02)


TERMS = [ppl.Effects(["x", "price", "kind"], traits=["size"]), ppl.Offset("area")]


@pytest.mark.parametrize(
    "model",
    [
        ppl.ZIE(2, ppl.NegativeBinomial("log"), ppl.Covariates(["price", "x"]), terms=TERMS),
        ppl.ZIE(2, ppl.NegativeBinomial(), ppl.Covariates(["x"]), zero_weight=0.5),
        ppl.ZIE(0, ppl.Poisson(), ppl.Occupancy([])),
        ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=TERMS),
        ppl.ZIE(1, ppl.Binomial(4), ppl.PerItem(), structure=ppl.ItemFeatures()),
    ],
    ids=["centred", "weighted", "occupancy", "always", "binomial"],
)
def test_the_kernel_has_the_programs_values_and_gradients_and_makes_its_moves(model):
    regressions = model.fit(with_everything(), BRIEF).models.of_exposure
    target = regressions._target()
    rng = np.random.default_rng(0)
    mode = regressions.fitted.mode
    p = {site: np.float32(mode[site] * rng.lognormal(0, 0.3, (2, *mode[site].shape))) for site in target.read}
    likelihoods = target.likelihood, ItemLikelihood(regressions.program, regressions._blocks)
    (ours, gradient), (theirs, expected) = (function(p, np.ones((2, 5), bool), True) for function in likelihoods)
    np.testing.assert_allclose(np.diff(ours, axis=0), np.diff(theirs, axis=0), atol=2e-3)
    for site in p:
        np.testing.assert_allclose(gradient[site], expected[site], rtol=2e-3, atol=2e-3)
    assert_same_move(regressions)


def assert_same_move(regressions):
    chains = regressions._chains
    quick = chains._sweeper_in(chains.frame)
    assert quick._target.mover is not None
    plain = item_hmc.Sweeper(quick._target._replace(mover=None), chains._standardised, chains.frame, chains._threads)
    n_items = len(regressions.items)
    pace = item_hmc.Pace(np.full(n_items, 0.3), np.resize([1.0, 4.0], n_items))
    (first, chances), (second, expected) = (
        sweeper.move_items(chains._run.state, pace, np.random.default_rng(0)) for sweeper in (quick, plain)
    )
    assert chances.mean() > 0.3
    np.testing.assert_allclose(chances, expected, atol=0.01)
    np.testing.assert_allclose(first.scores.items, second.scores.items, atol=0.02)


@pytest.mark.slow
@pytest.mark.longest_chains
@pytest.mark.parametrize("role", ["eta", "exposure", "detection"])
def test_a_large_group_taken_level_by_level_gives_what_dense_columns_do(role, monkeypatch):
    data = occupied_sites(0, sites=45, species=4, visits=5)[0]
    formula = "~ effort + forest + (1|site)"
    model = {
        "eta": ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects(formula)]),
        "exposure": ppl.ZIE(0, ppl.Poisson("log"), ppl.Covariates(formula, row_size=False)),
        "detection": ppl.ZIE(0, ppl.Poisson("log"), ppl.Occupancy([]), terms=[ppl.Effects(formula)]),
    }[role]
    fit = model.fit(data)
    assert_same_move(fit.models.margins)
    table = fit.exposure_effects() if role == "exposure" else fit.effects()
    monkeypatch.setattr(by_item, "_MANY_LEVELS", 100)
    dense = model.fit(data)
    first, second = (x.learnt.margins.approximation for x in (fit, dense))
    assert (first.spread.span.n_levels, second.spread.span.n_levels) == (45, 0)
    np.testing.assert_allclose(first.local, second.local, atol=0.15)
    np.testing.assert_allclose(*(x.spread.variances.local**0.5 for x in (first, second)), rtol=0.3)
    assert_same_table(table, dense.exposure_effects() if role == "exposure" else dense.effects())


@pytest.mark.slow
@pytest.mark.parametrize(("exposure", "bounds"), [(1.0, (0.9, 1.0)), (0.7, (0.55, 0.85))])
def test_overdispersion_is_not_taken_for_a_lack_of_exposure(real_data, exposure, bounds):
    """The mode gives 0.63 and 0.48. One such data set tells the mean exposure to about 0.07."""
    counts, sites = (pd.read_csv(real_data / "beetles" / name, index_col=0) for name in ("counts.csv", "sites.csv"))
    habitat = sites[["pH", "Moist", "Management"]]
    settings = {"likelihood": ppl.NegativeBinomial("log"), "terms": [ppl.Effects()]}
    p = ppl.ZIE(0, exposure=ppl.Always(), **settings).fit(ppl.Interactions(counts, covariates=habitat)).params
    mean = np.exp(
        p["intercept"].to_numpy()
        + stats.zscore(habitat.to_numpy()) @ (p["effect_deviations"] + p["shared_effects"]).T.to_numpy()
    )
    rng = np.random.default_rng(0)
    r = p["concentration"].to_numpy()
    drawn = rng.negative_binomial(r, r / (r + mean)) * (rng.random(mean.shape) < exposure)
    fit = ppl.ZIE(0, exposure=ppl.PerItem(), **settings).fit(
        ppl.Interactions(drawn, covariates=habitat.reset_index(drop=True))
    )
    table = fit.exposure_by_item()
    assert bounds[0] < table["exposure"].mean() < bounds[1]


@pytest.fixture(scope="module")
def data():
    return survey(0, rows=150, species=5)[0]


def test_the_seed_decides_the_tables_before_and_after_saving(data, tmp_path):
    fit = REGRESSION.fit(data)
    assert fit.learnt.margins.draws is None  # they are made when first needed
    fit.save(tmp_path / "before.npz")
    table = fit.effects()
    assert fit.to_arviz(draws=3000)["posterior"].sizes["draw"] == 750
    fit.save(tmp_path / "after.npz")
    fit.save(tmp_path / "shared.npz", data=False)
    for other in (fit, *(ppl.load(tmp_path / f"{name}.npz") for name in ("before", "after", "shared"))):
        pd.testing.assert_frame_equal(other.effects(), table, check_exact=True)
    pd.testing.assert_frame_equal(
        *(fit.to_arviz(draws=2400)["posterior"]["effect"][0, -1].to_pandas() for _ in range(2))
    )
    with pytest.warns(ppl.DataWarning, match="The nearest that this fit holds"):
        ppl.load(tmp_path / "shared.npz").to_arviz(draws=3000)
    again = REGRESSION.fit(data, seed=1).effects()
    assert not again.equals(table)
    assert_same_table(again, table)


@pytest.mark.parametrize("n_sweeps", [20, 150])
def test_ctrl_c_keeps_the_sweeps_so_far(data, monkeypatch, n_sweeps):
    with monkeypatch.context() as patch:
        every_sweep = fail_after(patch, item_hmc.Sweeper, "move_population", np.inf, None)
        expected = REGRESSION.fit(data).effects()
    fit = REGRESSION.fit(data)
    with monkeypatch.context() as patch:
        fail_after(patch, item_hmc.Sweeper, "move_population", n_sweeps, KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            fit.effects()
    fail_after(monkeypatch, item_hmc.Sweeper, "move_population", len(every_sweep) - n_sweeps, AssertionError)
    pd.testing.assert_frame_equal(fit.effects(), expected, check_exact=True)


def test_chains_that_disagree_give_nan_and_are_flagged(data, monkeypatch):
    until_precise = sampled.Chains.until_precise

    def with_one_astray(chains):
        draws, _ = until_precise(chains)
        draws.position.local[0, :, 2] += 1
        return draws, False

    monkeypatch.setattr(sampled.Chains, "until_precise", with_one_astray)
    fit = REGRESSION.fit(data)
    with pytest.warns(ppl.DataWarning, match="still disagreed on 3 of these"):
        table = fit.effects()
    assert table.index[table.isna().all(axis=1)].unique("item").tolist() == [2]
    assert "draws" in fit.diagnose(restarts=0).flagged


def test_the_sandwich_does_not_hide_a_likelihood_that_is_too_narrow():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 2))
    counts = rng.poisson(np.exp(1 + x @ rng.normal(0, 0.5, (2, 6))) * rng.gamma(0.5, 2, (150, 6)))
    fit = REGRESSION.fit(ppl.Interactions(counts, covariates=x))
    totals = fit.to_arviz(draws=200, predictive=True)["posterior_predictive"]["counts"].sum(["row", "item"])
    assert totals.var().item() == pytest.approx(2 * counts.sum(), rel=0.4)  # the Poisson's own, and its rate's
    assert fit.predictive_check(replicates=200).replicated["row_total"].sum(axis=1).var() < 3 * counts.sum()


def test_only_a_few_of_many_items_may_lag():
    rng = np.random.default_rng(0)
    for n_items, n_slow, is_precise in ((10, 0, True), (10, 1, False), (100, 3, True), (100, 30, False)):
        draws = rng.normal(size=(4, 200, n_items, 2))
        draws[0, :, :n_slow] += 4
        assert mixing.judge(draws) == (is_precise, n_slow == 0)


def test_many_items_that_are_all_alike_keep_a_scale_that_float32_can_resolve():
    """Below that, every item would be rounded to the peak of its prior, and a chain that got there would stay."""
    counts = np.random.default_rng(0).poisson(8, (40, 300))
    fit = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always()).fit(ppl.Interactions(counts))
    chains = fit.models.margins._chains
    frame = chains.frame
    log_scales = np.array([-5, -8, -16, -20])
    population = np.column_stack([np.zeros(4), (log_scales - frame.centre.hyper) / frame.widths]).astype(np.float32)
    items = np.random.default_rng(0).standard_normal((1, 300, 1), np.float32).repeat(4, axis=0)
    log_density = chains._sweeper_in(frame).state(item_hmc.StandardScores(items, population)).log_density
    assert log_density[1] - log_density[0] == pytest.approx(-3, abs=1)  # the half-normal's, on the log scale
    assert np.all(log_density[2:] < log_density[1])
    assert r_hat_and_ess(np.log(fit.models.margins.draws.stack("intercept_scale")))[0] < 1.2


def test_the_margins_are_an_ordinary_fit(data, tmp_path):
    fit = MODEL.fit(data, BRIEF)
    margins = fit.margins
    assert (margins.model.dim, margins.covariates) == (0, ["effort"])
    assert {"intercept_mean", "exposure_weights_scale", "concentration"} <= set(margins.params)
    pd.testing.assert_frame_equal(margins.effects(), fit.effects())
    pd.testing.assert_frame_equal(margins.predict(data), fit.predict(covariates=data.covariates), atol=1e-5)
    assert margins.diagnose(restarts=0).findings["priors"].ok
    assert "exposure_effect" in margins.to_arviz(draws=8, log_likelihood=True)["posterior"]
    margins.save(tmp_path / "margins.npz")
    loaded = ppl.load(tmp_path / "margins.npz")
    pd.testing.assert_frame_equal(loaded.exposure_effects(), margins.exposure_effects())
    assert_same_table(loaded.model.fit(data).effects(), fit.effects())


def test_exposure_is_given_the_context_whether_or_not_that_is_centred(data):
    fit = MODEL.fit(data, BRIEF)
    assert fit.exposure_effects().index.unique("covariate").tolist() == ["effort", "log row size"]
    pd.testing.assert_series_equal(fit.exposure_by_item(prob=None)["exposure"], fit.exposure_by_item()["exposure"])


@pytest.mark.parametrize("name", ["effects", "interactions", "given-others", "occupancy"])
def test_an_older_file_without_data_has_draws_from_its_normal(name, request):
    fit = ppl.load(request.path.parent / "saved" / "format-2" / f"zie-{name}-without-data.npz")
    if fit.learnt.margins is None:
        with pytest.raises(ppl.DataError, match="saved with `data=False`"):
            fit.effects()
        return
    source = fit.models.of_exposure
    for site, values in source.draws.draws.items():
        if site in ("intercept", "exposure_intercept"):
            np.testing.assert_allclose(values.mean(axis=(0, 1)), source.fitted.mode[site], atol=1e-3)
    table = fit.exposure_effects().dropna()
    assert table["effect"].between(table["lower"], table["upper"], "neither").all()
