"""A masked cell is not a zero, and a centred context leaks nothing."""

from dataclasses import replace
from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ppl_models as ppl
from ppl_models.zie.training import single_cells
from ppl_models.zie.training.layouts.batches import Batcher
from ppl_models.zie.training.layouts.cells import as_table
from simulated_surveys import MODEL, survey, unknown


@pytest.fixture(scope="module")
def fit_and_test():
    train, test = survey(0, rows=1200, sharing=8)[0].split(0.25)
    return MODEL.fit(train), test


@pytest.mark.slow
@pytest.mark.optimised
def test_a_wholly_unknown_row_gets_the_richness_and_totals_that_are_seen(fit_and_test):
    fit, _ = fit_and_test
    seen, simulated = fit.data.to_frame(), fit.simulate(fit.data.covariates).to_frame()
    blank = unknown(fit.data)
    expected = fit.expected(blank)
    assert fit.predict(blank).sum(axis=None) == pytest.approx((seen > 0).sum(axis=None), rel=0.03)
    assert expected.sum(axis=None) == pytest.approx(seen.sum(axis=None), rel=0.15)
    assert (simulated > 0).sum(axis=None) == pytest.approx((seen > 0).sum(axis=None), rel=0.04)
    residuals = [np.log1p(table).rsub(np.log1p(expected)) for table in (seen, simulated)]
    assert residuals[1][0].corr(residuals[1][1]) == pytest.approx(residuals[0][0].corr(residuals[0][1]), abs=0.12)
    np.testing.assert_allclose(fit.row_vectors(blank), 0, atol=1e-6)


@pytest.mark.slow
@pytest.mark.optimised
def test_known_cells_help_and_other_rows_do_not_matter(fit_and_test):
    fit, test = fit_and_test
    mask = np.resize([True, False], test.shape)
    half = ppl.Interactions(test.matrix.toarray() * ~mask, test.rows, test.items, test.covariates, mask=mask)
    given_half, given_none = fit.expected(half), fit.expected(unknown(test))
    errors = [(np.log1p(x) - np.log1p(test.to_frame()))[[0, 2, 4]] ** 2 for x in (given_half, given_none)]
    assert errors[0].mean(axis=None) < 0.95 * errors[1].mean(axis=None)
    some = test.rows[::-7][:40]
    pd.testing.assert_frame_equal(fit.expected(half.select(some)), given_half.loc[some], rtol=1e-3)
    offered = fit.recommend(half, n=12).index.get_level_values("item")
    assert set(offered) == {1, 3, 5, 7, 9, 11}


@pytest.mark.slow
@pytest.mark.optimised
def test_a_cells_probabilities_sum_to_one_and_give_its_expected_value(fit_and_test):
    fit, test = fit_and_test
    counts, mask = np.tile(test.matrix.toarray()[0], (600, 1)), np.zeros((600, 12), bool)
    counts[:, 0], counts[:, 5], mask[:, 5] = np.arange(600), 0, True
    data = ppl.Interactions(counts, covariates=test.covariates.iloc[[0] * 600].reset_index(drop=True), mask=mask)
    probabilities = np.exp(fit.log_prob(data)[0])
    assert probabilities.sum() == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(fit.expected(data)[0], probabilities @ np.arange(600), rtol=2e-3)


def test_unknown_cells_are_averaged_over_as_the_true_joint_has_it():
    states = np.array(list(product([0, 1], repeat=3)))
    joint = np.exp(states @ [-1, -1, -0.5] + 1.2 * states[:, 0] * states[:, 1] + states[:, 1] * states[:, 2])
    joint /= joint.sum()
    data = ppl.Interactions(states[np.random.default_rng(0).choice(8, 20_000, p=joint)])
    fit = ppl.ZIE(3, ppl.Bernoulli(), ppl.Always(), pooling="sum").fit(data)
    new = ppl.Interactions([[0, 0, 1], [0, 0, 0], [0, 0, 0]], mask=[[1, 1, 0], [1, 1, 0], [1, 1, 1]])
    given_last = [np.average(states[:, :2], axis=0, weights=joint * (states[:, 2] == x)) for x in (1, 0)]
    np.testing.assert_allclose(fit.predict(new).iloc[:, :2], [*given_last, joint @ states[:, :2]], atol=0.045)


class ByHalf:
    by = "half"
    params = {name: ppl.Param(dims=("half", "item", "dim")) for name in ("embedding", "context")}  # noqa: RUF012

    def vectors(self, p):
        return p["embedding"], p["context"]


def small_problem(centre, structure=None):
    rng = np.random.default_rng(0)
    mask = rng.random((24, 9)) < 0.2
    covariates = {"x": rng.normal(size=24), "half": np.arange(24) % 2}
    prices = {"price": rng.normal(size=mask.shape)}
    data = ppl.Interactions(
        rng.poisson(1, mask.shape) * ~mask, covariates=covariates, mask=mask, cell_covariates=prices
    )
    model = ppl.ZIE(2, ppl.Poisson(), terms=[ppl.Effects(["price", "x"])], centre=centre, structure=structure)
    _, bound, rows, _ = model._bind(data)
    rows = bound.evaluator.complete(rows)
    p = {site: rng.normal(0, 0.5, shape).astype(np.float32) for site, shape in bound.shapes.items()}
    return bound, rows, p


@pytest.mark.parametrize(("centre", "structure"), [(True, None), (False, None), (True, ByHalf())])
def test_single_cells_equal_the_program(centre, structure):
    bound, rows, p = small_problem(centre, structure)
    program, batch, everything = bound.program, bound.evaluator.whole_batch(rows), np.arange(len(rows))
    assert bound.encoder.covariates["term 0"].names == ["price", "x"]
    table = jax.jit(lambda p, batch: as_table(batch, *(d.log_mean() for _, d in program.conditionals(p, batch))))(
        p, batch
    )

    contexts = single_cells.contexts_of(program.pooling, rows, p["context"], p)
    weight, presence, centres = single_cells.shares(program.pooling, rows, everything, p)
    log_mean = jax.jit(lambda *arguments: single_cells.distribution_of(program, *arguments).log_mean())
    for j in range(rows.n_items):
        vector = single_cells.vectors_of(p["context"], j, rows.groups)
        others = contexts.plus(centres[:, j] - weight[:, j], -presence[:, j], vector)
        found = log_mean(p, others, np.array([j]), {role: x[:, j] for role, x in rows.cell_covariates.items()})
        is_known = rows.mask.toarray()[:, j] == 0
        np.testing.assert_allclose(found[is_known], table[is_known, j], atol=2e-4)


def test_sampled_zeros_are_unbiased_with_centres_masks_and_prices():
    bound, rows, p = small_problem(centre=True)
    program, everything = replace(bound.program, zero_weight=1.0), np.arange(len(rows))
    exact = jax.jit(program.log_likelihood)(p, bound.evaluator.whole_batch(rows))
    batcher = Batcher.for_training(rows, program.zero_sampler, [(everything, len(rows))], len(rows), 4)
    rng, log_likelihood = np.random.default_rng(0), jax.jit(program.log_likelihood)
    values = np.array([log_likelihood(p, batcher.build(everything, rng, 1.0)) for _ in range(400)])
    assert abs(values.mean() - exact) < 4 * values.std() / 20


@given(st.integers(0, 1000), st.floats(0, 0.6))
def test_the_expectation_of_a_cell_ignores_masked_cells(seed, share):
    rng = np.random.default_rng(seed)
    mask = rng.random((40, 3)) < share
    data = ppl.Interactions(3 * ~mask, mask=mask)
    _, bound, rows, _ = ppl.ZIE(1, ppl.Poisson("log"), ppl.Always())._bind(data)
    rows = bound.evaluator.complete(rows)
    expected = stats.poisson(3).expect(lambda x: np.log2(1 + x))
    np.testing.assert_allclose(rows.expected.table(np.arange(40))[0], expected, rtol=0.01)
    _, _, rows, _ = ppl.ZIE(1, ppl.Poisson("log"), ppl.Always(), margins_first=False)._bind(data)
    np.testing.assert_allclose(rows.expected.table(np.arange(40))[0], np.log2(1 + 3), rtol=0.01)
