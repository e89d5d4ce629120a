"""The question decides which mechanism answers it. Another setting, or the size of the data, never does."""

import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_models.zie.regressions import margins
from ppl_models.zie.training.layouts.encoder import Encoder
from simulated_surveys import occupied_sites, survey

DATA = survey(0, rows=120, species=4)[0]
REGRESSION = ppl.ZIE(0, ppl.Poisson("log"), ppl.PerItem(), terms=[ppl.Effects(["height", "wet"])])
BRIEF = ppl.MAP(max_steps=40, validation=0)
pytestmark = pytest.mark.filterwarnings("ignore:This fit is worse", "ignore:The non-zero counts vary")


def with_gaps(data):
    mask = np.random.default_rng(0).random(data.shape) < 0.2
    return ppl.Interactions(data.matrix.toarray() * ~mask, covariates=data.covariates, mask=mask)


def assert_same_params(first, second):
    assert first.params.keys() == second.params.keys()
    for site, values in first.params.items():
        np.testing.assert_array_equal(values, second.params[site])


@pytest.fixture(scope="module")
def regression():
    return REGRESSION.fit(DATA)


@pytest.mark.parametrize("method", [ppl.MAP(max_steps=20_001), ppl.EM(max_steps=500), ppl.MAP(validation=0)], ids=repr)
def test_a_limit_that_is_not_reached_changes_nothing(regression, method, recwarn):
    assert_same_params(REGRESSION.fit(DATA, method), regression)
    assert not [x for x in recwarn if "no effect" in str(x.message)]


@pytest.mark.parametrize(
    "setting",
    [{"learning_rate": 0.1}, {"optimizer": optax.sgd(0.1)}, {"batch_size": 9}, {"validation": 0.3}, {"max_steps": 2}],
    ids=lambda setting: next(iter(setting)),
)
def test_settings_of_gradient_steps_do_not_move_the_mode_and_are_named(regression, setting):
    with pytest.warns(ppl.DataWarning, match=f"'{next(iter(setting))}' had no effect"):
        assert_same_params(REGRESSION.fit(DATA, ppl.MAP(**setting)), regression)


def test_neither_does_a_start(regression):
    with pytest.warns(ppl.DataWarning, match="'init' had no effect"):
        assert_same_params(REGRESSION.fit(DATA, init=regression), regression)


def test_the_2001st_item_is_one_more_item():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 1))
    counts = rng.poisson(np.exp(rng.normal(0.5, 0.3, 2001) + x * rng.normal(0, 0.5, 2001)))
    data = ppl.Interactions(counts, covariates={"x": x[:, 0]})
    model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects()])
    wide = model.fit(data)
    narrow = model.fit(data.select(items=data.items[:2000]))
    pd.testing.assert_frame_equal(wide.expected(data), wide.expected(covariates=data.covariates), rtol=1e-4)
    for site in ("intercept", "effect_deviations"):  # whose standard errors are about 0.15
        np.testing.assert_allclose(wide.params[site][:2000], narrow.params[site], atol=0.02)


def test_a_prior_function_fills_masked_cells_as_its_distribution_does(tmp_path):
    priors = dist.Normal(1.0, 2.0), lambda site, shape: dist.Normal(1.0, 2.0)
    models = (ppl.ZIE(1, ppl.Poisson("log"), ppl.Covariates(), {"intercept": prior}) for prior in priors)
    plain, written = (model.fit(DATA, BRIEF) for model in models)
    gappy = with_gaps(DATA)
    pd.testing.assert_frame_equal(written.row_vectors(gappy), plain.row_vectors(gappy), atol=1e-3)
    written.save(tmp_path / "fit.npz")  # which does not hold the function
    pd.testing.assert_frame_equal(ppl.load(tmp_path / "fit.npz").row_vectors(gappy), written.row_vectors(gappy))


def test_margins_that_would_take_too_long_are_refused_and_the_advice_works(monkeypatch):
    monkeypatch.setattr(margins, "MOST_WORK", 1)
    gappy = with_gaps(DATA)
    for model, data in ((REGRESSION, DATA), (ppl.ZIE(1, terms=[ppl.Effects()]), DATA), (ppl.ZIE(1), gappy)):
        with pytest.raises(ppl.DataError, match="margins_first=False"):
            model.fit(data)
    settings = 1, ppl.Poisson("log"), ppl.Covariates()
    with pytest.raises(ppl.DataError, match="margins_first=False"):
        ppl.ZIE(*settings).fit(DATA, BRIEF).predict(gappy)
    assert np.isfinite(ppl.ZIE(*settings, margins_first=False).fit(DATA, BRIEF).score(gappy).all)
    with pytest.raises(ValueError, match="Leave `margins_first` out"):
        ppl.ZIE(exposure=ppl.Occupancy(), margins_first=False)


def test_only_centres_and_masked_cells_are_refused_for_their_number_of_cells(monkeypatch):
    monkeypatch.setattr(margins, "MOST_KEPT_CELLS", 1)
    with pytest.raises(ppl.DataError, match="margins_first=False"):
        ppl.ZIE(1, terms=[ppl.Effects()]).fit(DATA)
    visits = occupied_sites(0, sites=30, species=4)[0]
    model = ppl.ZIE(1, ppl.Poisson("log"), ppl.Occupancy([]), terms=[ppl.Effects(["effort"])])
    assert np.isfinite(model.fit(visits, BRIEF).score(visits).all)


def test_the_intercepts_default_prior_can_be_passed_back():
    counts = np.random.default_rng(0).poisson([3, 1, 0], (3000, 3))
    counts[0, 2] = 1  # so rare that its intercept starts beyond the prior's bulk
    models = (ppl.ZIE(1, ppl.Poisson(), ppl.Always(), priors) for priors in ({}, {"intercept": dist.Normal(0.0, 3.0)}))
    assert_same_params(*(model.fit(ppl.Interactions(counts), BRIEF) for model in models))


def test_new_items_alone_need_no_margins(monkeypatch):
    monkeypatch.setattr(margins, "MOST_WORK", 1)
    monkeypatch.setattr(margins.Margins, "is_quick", False)
    data = ppl.Interactions(DATA.matrix, item_features={"size": [1.0, 2.0, 3.0, 5.0]})
    fit = ppl.ZIE(1, ppl.Poisson(), structure=ppl.ItemFeatures()).fit(data, BRIEF)
    extended = fit.with_items(pd.DataFrame({"size": [4.0]}, [4]))
    pd.testing.assert_frame_equal(extended.row_vectors(), fit.row_vectors(), atol=1e-6)


def test_a_fit_reads_its_data_once(monkeypatch):
    calls, read = [], Encoder.read
    monkeypatch.setattr(Encoder, "read", lambda self, data: calls.append(data) or read(self, data))
    REGRESSION.fit(DATA)
    assert len(calls) == 1


def test_svi_draws_agree_with_the_table_of_effects(zie_svi):
    table = zie_svi.exposure_effects()
    draws = zie_svi.to_arviz()["posterior"]["exposure_weights"]
    lower, median, upper = (draws.quantile(q, ["chain", "draw"]).to_series()[table.index] for q in (0.05, 0.5, 0.95))
    assert median.between(table["lower"], table["upper"]).mean() > 0.95
    widths = (upper - lower) / (table["upper"] - table["lower"])
    assert 0.7 < widths.median() < 1.1  # independent normals understate the spread


@pytest.mark.slow
def test_svi_has_the_posterior_of_the_table_where_a_model_is_its_own_margins():
    """Independent normals are right where the covariates are uncorrelated, and the items share no slope."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    data = ppl.Interactions(rng.random((2000, 10)) < 1 / (1 + np.exp(-x @ rng.normal(0, 0.5, (2, 10)))), covariates=x)
    priors = {"shared_effects": dist.Normal(0, 1e-3)}
    method = ppl.SVI(draws=1000, validation=0)  # early stopping would add the validation rows' luck
    fit = ppl.ZIE(0, ppl.Bernoulli(), ppl.Always(), priors, terms=[ppl.Effects()]).fit(data, method)
    own = fit.to_arviz()["posterior"]
    draws = (own["shared_effects"] + own["effect_deviations"]).transpose("chain", "draw", "item", ...)
    lower, median, upper = np.quantile(draws.values[0].reshape(1000, -1), [0.05, 0.5, 0.95], axis=0)
    table = fit.effects()
    width = table["upper"] - table["lower"]
    assert (np.abs(median - table["effect"]) / width).max() < 0.25
    assert np.median((upper - lower) / width) == pytest.approx(1, abs=0.2)
