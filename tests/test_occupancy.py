"""An exposure indicator that the rows of a unit share, against brute force and against simulated truth."""

from dataclasses import replace
from itertools import product

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.contrib import funsor
from numpyro.infer import Predictive
from scipy import stats
from scipy.special import expit, logsumexp

import ppl_models as ppl
from ppl_inference.arrowhead import Vector
from ppl_inference.posterior import Posterior
from ppl_models.cli.commands import main
from simulated_surveys import occupied_sites

PARTS = {"exposure": ppl.Occupancy("~ forest"), "terms": [ppl.Effects("~ effort")]}
MODEL = ppl.ZIE(0, ppl.Poisson("log"), **PARTS)
pytestmark = pytest.mark.filterwarnings("ignore:This fit is worse")


@pytest.fixture(scope="module")
def data():
    """Some visits were never made, and some cells were not recorded."""
    whole = occupied_sites(0, missed=0.15)[0]
    mask = np.random.default_rng(0).random(whole.shape) < 0.05
    return ppl.Interactions(whole.to_frame() * ~mask, covariates=whole.covariates, unit="site", mask=mask)


@pytest.fixture(scope="module")
def fit(data):
    return MODEL.fit(data)


def brute_force(p, data):
    """By site, its rows and the (absent, present) log joint of each species. Also every cell's rate."""
    forest, effort = (stats.zscore(data.covariates[name].to_numpy())[:, None] for name in ("forest", "effort"))
    p = {site: np.asarray(values, float) for site, values in p.items()}
    psi = expit(p["exposure_intercept"] + forest * p["exposure_weights"].T)
    rate = np.exp(p["intercept"] + effort * (p["shared_effects"] + p["effect_deviations"]).T)
    counts, is_known, joints = data.matrix.toarray(), data.mask.toarray() == 0, {}
    for site, rows in data.unit.groupby(data.unit, sort=False).indices.items():
        by_state = [np.where(is_known, stats.poisson(rate * z).logpmf(counts), 0)[rows].sum(axis=0) for z in (0, 1)]
        joints[site] = rows, np.log([1 - psi[rows[0]], psi[rows[0]]]) + by_state
    return joints, rate, psi


def log_likelihood(p, data):
    return pd.Series({site: logsumexp(x, axis=0).sum() for site, (_, x) in brute_force(p, data)[0].items()})


def test_the_program_enumerates_one_indicator_for_each_unit_and_item(fit, data):
    program, args = MODEL.program(data)
    p = {site: np.asarray(values) for site, values in fit.params.items()}
    indicator = handlers.trace(handlers.seed(program, 0)).get_trace(*args)["unit_exposed"]
    assert indicator["value"].shape == (data.unit.nunique(), 12)
    joint, prior = (funsor.log_density(funsor.enum(program, -3), x, {}, p)[0] for x in (args, ()))
    assert joint - prior == pytest.approx(log_likelihood(p, data).sum(), rel=1e-5)

    drawn = Predictive(program, {x: v[None] for x, v in p.items()})(jax.random.key(0), *args)
    is_occupied = np.asarray(drawn["unit_exposed"][0])[args[0].units.unit] == 1
    assert not drawn["replicate"][0][~is_occupied].any()
    assert drawn["replicate"][0][is_occupied].mean() == pytest.approx(brute_force(p, data)[1].mean(), rel=0.15)


def test_the_mode_and_its_curvature_are_those_of_the_summed_out_likelihood():
    data = occupied_sites(1, sites=40, species=2, missed=0.2)[0]
    sites = ["intercept", "exposure_intercept", "exposure_weights", "shared_effects", "effect_deviations"]
    fit = ppl.ZIE(0, ppl.Poisson("log"), priors=dict.fromkeys(sites, dist.Normal(0, 1)), **PARTS).fit(data)
    shapes = {site: np.shape(fit.params[site]) for site in sites}
    mode = np.concatenate([np.ravel(fit.params[site]) for site in sites])

    def density(x):
        values = np.split(x, np.cumsum([np.prod(shape) for shape in shapes.values()])[:-1])
        return (
            log_likelihood({s: v.reshape(shapes[s]) for s, v in zip(sites, values, strict=True)}, data).sum()
            - x @ x / 2
        )

    steps = 1e-3 * np.eye(len(mode))
    gradient = np.array([density(mode + a) - density(mode - a) for a in steps]) / 2e-3
    values = np.array([density(mode + a + b) for a, b in product(np.vstack([0 * mode, steps]), repeat=2)]).reshape(
        10, 10
    )
    covariance = np.linalg.inv(-(values[1:, 1:] - values[:1, 1:] - values[1:, :1] + values[0, 0]) / 1e-6)
    assert gradient @ covariance @ gradient < 0.01
    approximation = fit.learnt.margins.approximation
    local, shared = approximation.spread.variances
    local = local + np.sum((approximation.curvature.slopes @ approximation.curvature.shared_root) ** 2, axis=-1)
    variances = approximation.layout.unpack(Vector(local, shared), approximation.hyper)
    np.testing.assert_allclose(np.hstack([variances[site].ravel() for site in sites]), np.diag(covariance), rtol=0.06)


def test_exposure_and_predictions_are_the_exact_conditionals(fit, data):
    mode = fit.learnt.margins.mode
    fit = replace(fit, learnt=replace(fit.learnt, margins=replace(fit.learnt.margins, draws=Posterior(mode))))
    joints, rate, psi = brute_force(fit.params, data)
    exposure, presence, is_known = np.zeros(data.shape), np.zeros(data.shape), data.mask.toarray() == 0
    for rows, joint in joints.values():
        exposure[rows] = np.exp(joint[1] - logsumexp(joint, axis=0))
        is_zero = (data.matrix[rows].toarray() == 0) & is_known[rows]
        is_seen = data.matrix[rows].toarray() > 0
        for k, row in enumerate(rows):
            missed = psi[row] * np.exp(-np.delete(rate[rows] * is_zero, k, axis=0).sum(axis=0))
            occupied = np.where(np.delete(is_seen, k, axis=0).any(axis=0), 1, missed / (missed + 1 - psi[row]))
            presence[row] = occupied * -np.expm1(-rate[row])
    np.testing.assert_allclose(fit.exposure(data), np.where(is_known, exposure, np.nan), atol=1e-4)
    np.testing.assert_allclose(fit.predict(data), presence, atol=1e-4)
    np.testing.assert_allclose(fit.predict(covariates=data.covariates), psi * -np.expm1(-rate), atol=1e-4)
    zeros = fit.why_zero(data, 5)
    np.testing.assert_allclose(zeros["never_exposed"], 1 - exposure[5, zeros.index], atol=1e-4)
    np.testing.assert_allclose(zeros["nonzero_if_exposed"], -np.expm1(-rate[5, zeros.index]), atol=1e-4)
    assert "the unit's other rows" in repr(fit.score(data))
    assert "covariates alone" in repr(fit.score(data, given="covariates"))


def test_loo_is_by_unit(fit, data):
    exported = fit.to_arviz(draws=8, log_likelihood=True)
    draw = {site: exported.posterior[site].to_numpy()[0, 1] for site in fit.params if fit.params[site].size}
    found = exported.log_likelihood["row_values"][0, 1].to_series()
    np.testing.assert_allclose(found, log_likelihood(draw, data)[found.index], rtol=1e-4)
    assert len(found) == data.unit.nunique()


def test_a_known_unit_brings_its_training_rows(fit, data, tmp_path):
    first = data.rows[:20]
    np.testing.assert_allclose(fit.predict(data.select(first)), fit.predict(data).loc[first], atol=1e-5)

    site = data.unit.iloc[0]
    was_seen = data.to_frame()[data.unit == site].sum() > 0
    visit = data.covariates.iloc[:1].set_axis(["next"])
    planned = ppl.Interactions(np.zeros((1, 12)), ["next"], covariates=visit, mask=np.ones((1, 12)))
    known, unknown = fit.predict(planned).iloc[0], fit.predict(covariates=visit).iloc[0]
    assert ((known > unknown) == was_seen).all()
    offered = fit.recommend([], 12, {"site": site, "effort": visit["effort"].iloc[0]})
    np.testing.assert_allclose(offered, known[offered.index], atol=1e-5)

    with pytest.raises(ppl.DataError, match="'elsewhere' are new"):
        fit.recommend([[0], [1]], covariates={"site": [site, "elsewhere"]})
    with pytest.raises(ppl.DataError, match="labels of their own"):
        fit.predict(ppl.Interactions(np.zeros((1, 12)), ["next"], covariates=visit.assign(forest=9), unit="site"))
    fit.save(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(ppl.load(tmp_path / "fit.npz").occupancy(), fit.occupancy())


def test_without_its_data_a_fit_gives_the_same_answer_or_refuses(fit, data, tmp_path):
    fit.save(path := tmp_path / "bare.npz", data=False)
    bare, visits = ppl.load(path), data.select(data.rows[:20])
    by_column = ppl.Interactions(visits.to_frame(), covariates=visits.covariates, mask=visits.mask)
    for ask in (bare.predict, bare.expected, bare.score, bare.exposure, bare.log_prob, bare.recommend):
        for rows in (visits, by_column):
            with pytest.raises(ppl.DataError, match=r"saved with `data=False`.*new_units=True"):
                ask(rows)
    with pytest.raises(ppl.DataError, match="new_units=True"):
        bare.recommend([], covariates={"site": data.unit.iloc[0]})

    for ask in (lambda x: x.predict(covariates=visits.covariates), lambda x: x.recommend([0])):
        np.testing.assert_allclose(ask(bare), ask(fit), atol=1e-5)
    elsewhere = visits.covariates.assign(site="new " + visits.covariates["site"])
    new = ppl.Interactions(visits.to_frame(), covariates=elsewhere, mask=visits.mask)
    np.testing.assert_allclose(ppl.load(path, new_units=True).predict(new), fit.predict(new), atol=1e-5)
    fit.save(path)
    with pytest.raises(ValueError, match="Leave `new_units=` out"):
        ppl.load(path, new_units=True)


def test_simulated_visits_share_their_site(fit, data):
    def repeats(d):
        return ((d.to_frame() > 0).groupby(d.unit).sum() >= 2).to_numpy().mean()

    whole = occupied_sites(0, missed=0.15)[0]
    assert repeats(fit.simulate(data)) == pytest.approx(repeats(whole), abs=0.03)  # one error is 0.011
    assert fit.simulate(data).matrix.nnz == pytest.approx(whole.matrix.nnz, rel=0.1)


@pytest.mark.slow
def test_intervals_hold_the_truth():
    covered = {name: [] for name in ("occupancy", "detection", "forest", "effort")}
    for seed in range(20):
        data, truth, _ = occupied_sites(seed, species=20, missed=0.1)
        fit = MODEL.fit(data)
        table = fit.occupancy()
        bounds = {
            "occupancy": table[["lower", "upper"]],
            "detection": table[["detection_lower", "detection_upper"]],
            "forest": fit.exposure_effects(per_unit=True)[["lower", "upper"]],
            "effort": fit.effects(per_unit=True)[["lower", "upper"]],
        }
        for name, interval in bounds.items():
            covered[name].extend(truth[name].between(*interval.to_numpy().T))
    shares = {name: np.mean(x) for name, x in covered.items()}
    assert 0.82 < shares.pop("forest") < 0.94  # 0.86 in the long run, as docs/occupancy.md says, and one error is 0.018
    assert shares == dict.fromkeys(shares, pytest.approx(0.9, abs=0.04))


def test_where_every_site_is_occupied_no_zero_is_put_down_to_absence():
    rng = np.random.default_rng(0)
    data = ppl.Interactions(rng.random((450, 12)) < 0.4, unit=np.arange(450) // 3)
    table = ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy()).fit(data).occupancy()
    assert table["occupancy"].min() > 0.93
    np.testing.assert_allclose(table["detection"], 0.4, atol=0.06)


@pytest.mark.filterwarnings("error::ppl_models.DataWarning")
def test_elusive_items_get_intervals_that_hold_the_truth():
    rng = np.random.default_rng(0)
    is_seen = (rng.random((300, 12)) < 0.7).repeat(3, axis=0) & (rng.random((900, 12)) < 0.09)
    table = (
        ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy())
        .fit(ppl.Interactions(is_seen, unit=np.arange(900) // 3))
        .occupancy()
    )
    assert table["lower"].mean() < 0.7 < table["upper"].mean()
    assert table["detection_lower"].mean() < 0.09 < table["detection_upper"].mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dim", "likelihood", "method"),
    [
        (2, ppl.NegativeBinomial("log"), ppl.MAP()),
        (2, ppl.Bernoulli(), ppl.SVI()),
        (0, ppl.Binomial(3), ppl.EM(max_steps=400)),
        (0, ppl.Ordinal(3), ppl.MAP()),
        pytest.param(0, ppl.Poisson("log"), ppl.NUTS(150, 150, chains=2), marks=pytest.mark.optimised),
        pytest.param(1, ppl.Bernoulli(), ppl.NUTS(40, 40, chains=2, max_tree_depth=5), marks=pytest.mark.optimised),
    ],
)
def test_every_likelihood_and_method_finds_the_occupied_sites(dim, likelihood, method):
    data, truth, is_occupied = occupied_sites(2, missed=0.1, trials=getattr(likelihood, "trials", None))
    data = data.cap({ppl.Bernoulli: 1, ppl.Ordinal: 3}.get(type(likelihood), 100))
    fit = ppl.ZIE(dim, likelihood, **PARTS).fit(data, method)
    assert np.abs(fit.occupancy()["occupancy"] - truth["occupancy"]).mean() < 0.06  # 150 sites give an error of 0.045
    exposure = fit.exposure(data).to_numpy()
    is_open = exposure < 1
    assert is_occupied[~is_open].all()
    assert exposure[is_open].mean() == pytest.approx(is_occupied[is_open].mean(), abs=0.04)
    assert exposure[is_open & is_occupied].mean() > 1.5 * exposure[~is_occupied].mean()


def test_what_cannot_be_an_occupancy_model_is_refused(data, fit):
    with pytest.raises(ppl.DataError, match="'effort' varies within the unit 's"):
        ppl.ZIE(0, exposure=ppl.Occupancy("~ forest + s(effort)")).fit(data)
    for unit in (None, data.rows):
        with pytest.raises(ppl.DataError, match="needs repeat visits"):
            MODEL.fit(ppl.Interactions(data.matrix, covariates=data.covariates, unit=unit))
    with pytest.raises(ppl.DataError, match="needs repeat visits"):
        ppl.ZIE(2, exposure=ppl.Occupancy()).fit(ppl.simulate_corpus(20).corpus)
    with pytest.raises(ValueError, match="never gives 0"):
        ppl.ZIE(0, ppl.HurdleGamma(), ppl.Occupancy()).fit(data)
    with pytest.raises(ValueError, match="zero_weight"):
        ppl.ZIE(2, exposure=ppl.Occupancy(), zero_weight=0.5)
    with pytest.raises(ValueError, match="no occupancy"):
        ppl.ZIE(0, exposure=ppl.Always()).fit(data).occupancy()
    by_default = ppl.ZIE(0, ppl.Poisson("log"), ppl.Occupancy(), terms=PARTS["terms"]).fit(data)
    pd.testing.assert_frame_equal(by_default.occupancy(), fit.occupancy())


def test_the_command_line_takes_formulas_and_a_unit(tmp_path, capsys):
    data = occupied_sites(0)[0]
    data.to_frame().add_prefix("bird ").to_csv(tmp_path / "counts.csv", index_label="visit")
    data.covariates.to_csv(tmp_path / "visits.csv", index_label="visit")
    files = [tmp_path / "counts.csv", "--covariates", tmp_path / "visits.csv", "--out", tmp_path / "fit.npz"]
    options = [
        "--likelihood",
        "poisson",
        "--unit",
        "site",
        "--dim",
        "0",
        "--exposure",
        "occupancy",
        "--use",
        "~ forest",
        "--effects",
        "~",
        "effort",
    ]
    assert main(["zie", *map(str, files), *options]) == 0
    assert "detection" in capsys.readouterr().out
    np.testing.assert_allclose(ppl.load(tmp_path / "fit.npz").occupancy(), MODEL.fit(data).occupancy(), atol=1e-3)
