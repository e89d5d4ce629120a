"""Which items go together, and whether the vectors and the fit are worth reading."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl_models as ppl
from simulated_surveys import MODEL, survey

UNFITTED = ppl.MAP(max_steps=1, validation=0)  # associations read only the margins
pytestmark = pytest.mark.filterwarnings("ignore:This fit is worse")


def pairs(data, model=MODEL):
    return model.fit(data, UNFITTED).associations()


@pytest.mark.filterwarnings("ignore:The residuals still depend on 'height'")
@pytest.mark.optimised
@pytest.mark.parametrize("design", [{}, {"visits": 4}, {"curved": 0.3}], ids=str)
def test_independent_species_have_no_associations(design):
    tables = [pairs(survey(seed, **design)[0]) for seed in range(20)]
    assert sum(table["q_value"].min() < 0.05 for table in tables) <= 3
    share = (pd.concat(tables)["p_value"] < 0.1).mean()
    assert 0.06 < share < 0.1 + 3 * np.sqrt(0.09 / (20 * 66))


@pytest.mark.slow
def test_a_shared_factor_is_found_whatever_the_seed():
    data, _ = survey(0, rows=1000, species=20, sharing=3)
    table, again = (MODEL.fit(data, UNFITTED, seed).associations() for seed in (0, 1))
    pd.testing.assert_frame_equal(table, again)
    found = table[table["q_value"] < 0.01]
    assert sorted(found.index) == [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]
    assert (found["lower"] > 0).all()
    assert ((table["lower"] > 0) | (table["upper"] < 0)).equals(table["p_value"] < 0.1)


def test_for_presence_the_effect_is_the_log_of_the_ratio_of_probabilities():
    rng = np.random.default_rng(0)
    table = rng.random((20_000, 6)) < 0.2
    table[:, 1] = rng.random(20_000) < np.where(table[:, 0], 0.3, 0.1)
    table[:, 2] = rng.random(20_000) < np.where(table[:, 3], 0.1, 0.2)
    table[:, 4] &= ~table[:, 5]
    effects = pairs(ppl.Interactions(table), ppl.ZIE(0))["effect"]
    np.testing.assert_allclose([effects[1, 0], effects[2, 3]], np.log([3, 0.5]), atol=0.15)
    assert effects[4, 5] < -3


def test_baskets_of_many_sizes_that_are_never_empty_make_no_substitutes():
    """They do make weak complements, and truly: the rest of a basket tells only part of the shopper's appetite."""
    rng, rates = np.random.default_rng(0), np.linspace(0.01, 0.1, 25)
    table = rng.random((8000, 25)) < 1 - np.exp(-np.outer(rng.gamma(2, 1, 8000), rates))
    found = pairs(ppl.Interactions(table[table.any(axis=1)]), ppl.ZIE(0))
    assert found.query("effect < 0")["q_value"].min() > 0.05
    assert 0 < found["effect"].mean() < 0.2

    # The exact log ratio for two items, given how many others a basket holds, by quadrature over the appetite.
    appetite, sizes = np.linspace(0.005, 30, 3000), np.arange(1, 13)
    bought = 1 - np.exp(-np.outer(rates, appetite))
    item, other, rest = bought[12], bought[13], np.delete(bought, [12, 13], axis=0)
    joint = stats.gamma(2).pdf(appetite) * stats.poisson_binom(rest.T).pmf(sizes[:, None])
    beside, without = ((joint @ (x * item)) / (joint @ x) for x in (other, 1 - other))
    truth = np.average(np.log(beside / without), weights=joint @ (item * other))
    assert truth > 0.1  # so a test with any power must find some pairs
    assert found["effect"].mean() == pytest.approx(truth, abs=0.03)


@pytest.mark.slow
@pytest.mark.brief_chains
def test_vectors_without_signal_are_flagged_and_those_with_it_are_not():
    empty, real = (MODEL.fit(survey(0, sharing=sharing)[0]) for sharing in (0, 6))
    with pytest.warns(ppl.DataWarning, match="carry no signal"):
        empty.vectors.most_similar(0)
    with warnings.catch_warnings(action="error"):
        real.vectors.most_similar(0)
    assert [fit.diagnose(restarts=1).findings["embedding"].ok for fit in (empty, real)] == [False, True]


@pytest.mark.slow
def test_choices_and_a_missed_spread_of_totals_are_flagged():
    rng = np.random.default_rng(0)
    model = ppl.ZIE(0, ppl.Bernoulli(), ppl.Always())
    tables = {
        "choices": np.eye(8)[rng.integers(8, size=500)],
        "row totals": rng.random((500, 8)) < rng.random((500, 1)),
        "none": rng.random((500, 8)) < 0.3,
    }
    found = {name: model.fit(ppl.Interactions(table)).diagnose(restarts=1) for name, table in tables.items()}
    assert "choices" in found["choices"].flagged
    assert "row totals" in found["row totals"].flagged
    assert found["none"].flagged == ["overfitting"]  # popularity matches it
