"""Effects and their intervals."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize

import ppl_models as ppl
from simulated_surveys import MODEL, assert_same_table, survey


@pytest.fixture(scope="module")
def visited():
    data, truth = survey(0, species=40, visits=4, sharing=20)
    return MODEL.fit(data), truth


def both_tables(fit, **options):
    return pd.concat([fit.effects(**options), fit.exposure_effects(**options)])


def covered(table, truth):
    table = table.loc[truth.index]
    return truth.between(table["lower"], table["upper"])


@pytest.mark.slow
def test_intervals_hold_the_truth_with_repeat_visits_and_a_shared_factor(visited):
    fit, truth = visited
    hits = [covered(both_tables(fit, per_unit=True), truth)]
    for seed in (1, 2):
        data, truth = survey(seed, species=40, visits=4, sharing=20)
        hits.append(covered(both_tables(MODEL.fit(data), per_unit=True), truth))
    hits = pd.concat(hits)
    assert abs(hits.mean() - 0.9) < 3.5 * np.sqrt(0.09 / len(hits))


def test_two_seeds_agree_and_ignoring_the_unit_narrows_the_intervals(visited):
    fit, _ = visited
    table, again = fit.effects(), MODEL.fit(fit.data, seed=1).effects()
    width = table["upper"] - table["lower"]
    assert ((again["effect"] - table["effect"]).abs() / width).quantile(0.95) < 0.15
    naive = MODEL.fit(ppl.Interactions(fit.data.matrix, covariates=fit.data.covariates)).effects()
    assert ((naive["upper"] - naive["lower"]) / width).median() < 0.85


def test_a_response_curve_follows_the_effects_and_named_items_match(visited):
    fit, _ = visited
    curve = fit.response(3, {"height": [0.0, 1.0]})
    effects = fit.effects(items=[3], per_unit=True)
    assert np.log(curve["expected"]).diff()[1] == pytest.approx(effects.loc[(3, "height"), "effect"], abs=0.03)
    assert ((curve["lower"] < curve["expected"]) & (curve["expected"] < curve["upper"])).all()
    pd.testing.assert_frame_equal(effects, fit.effects(per_unit=True).loc[[3]], check_index_type=False)
    with pytest.raises(ppl.DataError, match="No column 'hight'"):
        fit.response(3, {"hight": [0.0]})


@pytest.mark.long_chains
def test_without_an_embedding_it_is_a_poisson_regression_with_an_offset(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(50, 10, 800), "log_area": rng.normal(6, 0.5, 800)})
    table["soil"] = rng.choice(["clay", "sand"], 800)
    design = np.column_stack([np.ones(800), table["x"] - 50, table["soil"] == "sand"])
    counts = rng.poisson(np.exp(design @ [[-5, -5.5], [0.04, 0], [0, 0.6]] + table[["log_area"]].to_numpy()))
    model = ppl.ZIE(
        0, exposure=ppl.Always(), terms=[ppl.Effects(), ppl.Offset("log_area")], likelihood=ppl.Poisson("log")
    )
    model.fit(ppl.Interactions(counts, covariates=table)).save(tmp_path / "fit.npz")
    fit = ppl.load(tmp_path / "fit.npz")
    effects = fit.effects(per_unit=True)
    assert list(effects.loc[0].index) == ["x", "soil=clay", "soil=sand"]

    def rate(weights):
        return np.exp(design @ weights + table["log_area"].to_numpy())

    for item, y in enumerate(counts.T):
        weights = optimize.root(lambda w, y=y: design.T @ (y - rate(w)), [-5, 0, 0]).x
        errors = np.sqrt(np.diag(np.linalg.inv(design.T * rate(weights) @ design)))
        found = effects.loc[item].loc[["x", "soil=sand"]].mul([1, 2], axis=0)  # a level is set against the mean of two
        assert np.all(abs(found["effect"] - weights[1:]) < 0.15 * errors[1:])
        np.testing.assert_allclose((found["upper"] - found["lower"]) / 3.29, errors[1:], rtol=0.12)
    with pytest.raises(ValueError, match="`dim=0` has no vectors"):
        _ = fit.vectors
    assert "restarts" not in fit.diagnose(restarts=0).findings


def test_price_slopes_are_found_and_a_users_prior_is_honoured():
    rng = np.random.default_rng(0)
    slopes, discounts = np.linspace(-1.5, -0.2, 12), rng.normal(0, 0.4, (2000, 12))
    prices = pd.DataFrame(discounts + rng.normal(0, 2, 12))
    counts = rng.poisson(np.exp(-0.5 + slopes * discounts))
    data = ppl.Interactions(counts, cell_covariates={"price": prices.iloc[::-1, ::-1]})
    settings = {"likelihood": ppl.Poisson("log"), "exposure": ppl.Always(), "terms": [ppl.Effects(["price"])]}
    fit = ppl.ZIE(0, **settings).fit(data)
    found = fit.effects(per_unit=True)["effect"].to_numpy()
    assert np.corrcoef(found, slopes)[0, 1] > 0.95
    assert abs(np.mean(found - slopes)) < 0.07
    pooled = ppl.ZIE(0, priors={"effect_deviations": dist.Normal(0, 1e-3)}, **settings).fit(data)
    assert pooled.effects(per_unit=True)["effect"].std() < 0.01
    assert fit.score_ranking(data.select(items=range(6))).loc["ZIE", "n_rows"] > 0
    cheap, dear = (fit.response(0, {"price": prices[0].mean() + change})["expected"][0] for change in (-0.5, 0.5))
    assert np.log(dear / cheap) == pytest.approx(slopes[0], abs=0.2)
    with pytest.raises(ppl.DataError, match="Pass it in `cell_covariates=`"):
        fit.predict(ppl.Interactions(counts))
    with pytest.raises(ppl.DataError, match="'price' is missing for 12 cells, first in row 5"):
        fit.predict(ppl.Interactions(counts, cell_covariates={"price": prices.drop(5)}))


def test_the_intervals_of_svi_are_those_of_map(zie, zie_svi):
    first, second = (fit.exposure_effects().drop("log row size", level="covariate") for fit in (zie, zie_svi))
    assert_same_table(first, second)
    assert ((second["upper"] - second["lower"]) / (first["upper"] - first["lower"])).mean() == pytest.approx(
        1, abs=0.05
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": [ppl.Effects(["x"]), ppl.Effects(["soil"])]}, "takes one `Effects`"),
        ({"terms": [ppl.Offset("soil")]}, "'soil' is a category"),
        ({"terms": [ppl.Offset("minutes")], "likelihood": ppl.Poisson("log")}, "Take its logarithm"),
        ({"terms": [ppl.Effects([])]}, "no covariate to take"),
        ({"dim": 0, "structure": ppl.ItemFeatures()}, "no vectors"),
        ({"structure": ppl.ItemFeatures()}, "Pass `item_features=`"),
    ],
)
def test_slips_are_named(settings, message):
    data = ppl.Interactions(np.eye(2), covariates={"x": [0, 1], "minutes": [30, 240], "soil": ["clay", "sand"]})
    with pytest.raises(ValueError, match=message):
        ppl.ZIE(**settings).program(data)
