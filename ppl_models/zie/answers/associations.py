"""Which pairs of items go together, or avoid each other, more than the covariates explain.

The fit's vectors were learnt from the same rows that would test them, so they are not used. Each item's weight f(x) is
regressed on the covariates, and a pair is tested by the product of its residuals. A false finding takes a mistake in
both items' regressions.

Zeros from a lack of exposure would drown an association between amounts. So where both items are present, the product
of a second pair of residuals is added, from regressions on each item's non-zero cells alone.
"""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, stdtr, stdtrit

from ppl_inference import regression
from ppl_inference.curvature import unit_sums
from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError
from ppl_models.core.labels import largest
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie.assembly import Settings, pooling_for, schema_with_means
from ppl_models.zie.layouts.cells import Pooling
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.posterior import Estimate

_MOST_CELL_PAIRS = 4e9  # rows x items x items
_MOST_PAIRS = 10**7
_MOST_PRODUCTS = 36  # of two covariates. Beyond these, only their squares are added.
_CURVE_PRECISION = 4.0  # of the prior on those terms, which a rare item then hardly uses
_EFFECT_PRECISION = 0.25  # keeps the effect finite for items that never meet
_AMOUNT_WEIGHT = 2.0  # more finds more associations of amounts, and fewer of presence alone
_LARGEST_EFFECT = 5.0
_NEWTON_STEPS = 10
_SIGNAL_ITEMS, _SIGNAL_ROWS = 100, 5000
_LEAST_PRODUCT = 0.005  # vectors whose inner products are smaller change no prediction


class _Items(NamedTuple):
    """Tables of items by rows. `fitted` has two: for a row that lacks a pair's other item, and one that holds it."""

    weight: np.ndarray
    is_known: np.ndarray
    may_be_pair: np.ndarray  # whether the row counts for the item's pairs with the items that it holds
    fitted: np.ndarray
    variance: np.ndarray  # of a residual, as the regression has it
    amount_residual: np.ndarray  # in a row that holds both items. It is 0 for presence and absence.
    amount_share: np.ndarray  # (items,): its share of the residual variance
    clustering: np.ndarray  # (items,): the correlation of residuals within a unit


class _Pairs(NamedTuple):
    """Tables of items by others."""

    effect: np.ndarray
    slope: np.ndarray  # the effect that one unit of z stands for, near 0
    z: np.ndarray


def associations(pooling: Pooling, rows: Rows, chosen: np.ndarray, prob: float, row_size: bool) -> pd.DataFrame:
    """See `ZIEFit.associations`."""
    from scipy.stats import false_discovery_control  # slow to import

    if len(chosen) < 2:
        raise DataError("An association is between two items. Name at least two in `items`.")
    if len(rows) * len(chosen) ** 2 > _MOST_CELL_PAIRS or len(chosen) ** 2 > _MOST_PAIRS:
        raise DataError(
            f"The pairs of {len(chosen):,} items in {len(rows):,} rows are too many. Name some in `items=`."
        )
    every_row = np.arange(len(rows))
    pairs = _test_pairs(_regress(pooling, rows, every_row, chosen, row_size), rows.unit_codes)

    is_ever_known = np.bincount(rows.mask.indices, minlength=rows.n_items)[chosen] < len(rows)
    is_tested = np.outer(is_ever_known, is_ever_known)
    freedom = max(rows.unit_codes.max(), 1)
    p_value = 2 * stdtr(freedom, -np.abs(pairs.z))
    above = np.triu(is_tested, 1)
    q_value = np.zeros_like(p_value)
    q_value[above] = false_discovery_control(p_value[above])  # the two orders of a pair are one test
    # The interval is the one that agrees with the test: it leaves out 0 just where the p-value is below 1 - prob.
    is_clear = np.abs(pairs.z) > 0.1
    error = np.where(is_clear, np.abs(pairs.effect / np.where(is_clear, pairs.z, 1)), pairs.slope)
    reach = stdtrit(freedom, (1 + prob) / 2) * error

    columns = {"effect": pairs.effect, "lower": pairs.effect - reach, "upper": pairs.effect + reach}
    columns |= {"p_value": p_value, "q_value": q_value + q_value.T}
    index = pd.MultiIndex.from_product([rows.items[chosen]] * 2, names=["item", "other"])
    table = pd.DataFrame({name: np.where(is_tested, values, np.nan).ravel() for name, values in columns.items()}, index)
    return table[~np.eye(len(chosen), dtype=bool).ravel()]


def has_signal(settings: Settings, estimate: Estimate, trained_on: Any) -> bool:
    """Whether a fit's vectors can mean anything: they are not all near 0, and some items go together."""
    lengths = [np.linalg.norm(estimate.vector_tables[name], axis=-1).max() for name in ("embedding", "context")]
    if np.prod(lengths) < _LEAST_PRODUCT:
        return False
    if not estimate.schema.layout.zeros_are_data:
        return True
    if isinstance(trained_on, MatrixSummary):
        return trained_on.has_signal
    schema = schema_with_means(settings, estimate.schema, trained_on)
    return _any_association(pooling_for(settings, schema), schema.read(trained_on), schema.counts.frequency)


def _any_association(pooling: Pooling, rows: Rows, frequency: np.ndarray) -> bool:
    """Whether the frequent items show any, in one clear pair or in many weak ones."""
    units = np.random.default_rng(0).permutation(rows.unit_codes.max() + 1)[rows.unit_codes]
    sample = np.argsort(units, kind="stable")[:_SIGNAL_ROWS]
    items = _regress(pooling, rows, sample, largest(frequency, _SIGNAL_ITEMS), row_size=False)
    z = _test_pairs(items, units[sample], with_effects=False).z
    z = z[np.triu_indices(len(z), 1)]
    one_is_clear = 2 * stdtr(len(sample), -np.abs(z).max()) * len(z) < 0.05
    return bool(one_is_clear or np.sum(z**2) > len(z) + 3 * np.sqrt(2 * len(z)))


def _regress(pooling: Pooling, rows: Rows, sample: np.ndarray, chosen: np.ndarray, row_size: bool) -> _Items:
    """With `row_size`, each item is regressed on the number of other items in the row too."""
    design, precision = _curved_design(rows.expected.design[sample].astype(float))
    weight = pooling.weigh(rows.values[sample][:, chosen].toarray().T)
    is_known = rows.mask[sample][:, chosen].toarray().T == 0
    frequency = np.bincount(rows.values.indices, minlength=rows.n_items) / np.maximum(
        len(rows) - (rows.mask != 0).sum(axis=0), 1
    )
    size = (rows.sizes + rows.mask @ frequency)[sample]
    may_be_pair = np.ones_like(is_known)
    if size.min() > 0:
        # An empty basket is never recorded. So in a row that holds nothing else, a lack of one item of a pair would
        # give the other away, and the two would seem to avoid each other. Such rows are left out.
        is_known &= size - (weight > 0) > 0
        may_be_pair = size - (weight > 0) > 1

    fitted = np.zeros((2, *weight.shape), np.float32)
    variance, amount_residual = np.zeros((2, *weight.shape), np.float32)
    for k, item in enumerate(chosen):
        is_present = (weight[k] > 0) & is_known[k]
        own = [values[sample, item] for values in rows.cell_covariates.values()]
        others = size - (weight[k] > 0)
        designs = np.array(
            [np.column_stack([design, *own, *_size_columns(n, size, row_size)]) for n in (others, others - 1)]
        )
        fitted[:, k] = _fitted(designs, weight[k], is_known[k], precision)
        shape = fitted[0, k] * (weight[k].max() - fitted[0, k]).clip(0) * is_known[k]
        variance[k] = shape * np.sum(is_known[k] * (weight[k] - fitted[0, k]) ** 2) / max(shape.sum(), 1e-30)
        if len(np.unique(weight[k, is_present])) > 1:
            amounts = weight[k, is_present]
            amount_residual[k, is_present] = (
                amounts - _fitted(designs[:, is_present], amounts, amounts > 0, precision)[1]
            )

    residuals = (weight - fitted[0]) * is_known
    squares = np.maximum(np.sum(residuals**2, axis=1), 1e-30)
    amount_share = np.minimum(np.sum(amount_residual**2, axis=1) / squares, 1)
    units = np.unique(rows.unit_codes[sample], return_inverse=True)[1]
    excess = np.sum(unit_sums(residuals.T, units) ** 2, axis=0) / squares - 1
    clustering = np.clip(excess / max(_mates(units), 1e-9), 0, 1)
    return _Items(
        weight.astype(np.float32), is_known, may_be_pair, fitted, variance, amount_residual, amount_share, clustering
    )


def _fitted(designs: np.ndarray, weight: np.ndarray, is_known: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Regress on the first design, and predict at each."""
    ceiling = max(weight.max(), 1e-30)
    precision = np.pad(precision, (0, designs.shape[-1] - len(precision)), constant_values=0.25)
    (coefficients,) = regression.logistic(designs[0], weight[:, None] / ceiling, is_known[:, None], precision)
    return ceiling * expit(designs @ coefficients)


def _curved_design(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With squares and products of the numeric covariates, so that a curved response passes for no association."""
    numeric = [column for column in design.T[1:] if len(np.unique(column)) > 2]
    pairs = list(combinations_with_replacement(numeric, 2))
    if len(pairs) > _MOST_PRODUCTS:
        pairs = [(column, column) for column in numeric]
    curves = [(a * b - np.mean(a * b)) / max(np.std(a * b), 1e-9) for a, b in pairs]
    precision = np.r_[0.01, np.full(design.shape[1] - 1, 0.25), np.full(len(curves), _CURVE_PRECISION)]
    return np.column_stack([design, *curves]), precision


def _size_columns(others: np.ndarray, size: np.ndarray, row_size: bool) -> list[np.ndarray]:
    if not row_size:
        return []
    log_size = np.log1p(np.maximum(others, 0)) - np.log1p(size.mean())
    return [log_size, log_size**2]


def _mates(units: np.ndarray) -> float:
    """How many other rows a row shares its unit with, on average."""
    return float(np.bincount(units)[units].mean() - 1)


def _test_pairs(items: _Items, units: np.ndarray, with_effects: bool = True) -> _Pairs:
    n_items = len(items.weight)
    pairs = _Pairs(*np.zeros((3, n_items, n_items)))
    is_present = items.weight > 0
    mates = _mates(units)
    for j in tracked(range(n_items), "Associations", "items"):
        # Both regressions of a pair are read at the size that the row has without either item.
        both_known = items.is_known[j] & items.is_known & (items.may_be_pair[j] | ~is_present)
        own_fitted = np.where(is_present, items.fitted[1, j], items.fitted[0, j])
        own = _centred(items.weight[j] - own_fitted, both_known)
        other = _centred(items.weight - np.where(is_present[j], items.fitted[1], items.fitted[0]), both_known)

        held = is_present[j]
        both_held = is_present[:, held] & both_known[:, held]
        own_amount = _centred(items.amount_residual[j, held], both_held)
        other_amount = _centred(items.amount_residual[:, held], both_held)

        products = own * other
        products[:, held] += _AMOUNT_WEIGHT * own_amount * other_amount
        total = products.sum(axis=1, dtype=float)
        # Each variance is too small on one side: the observed one where items never meet, and the model's where
        # rare ones do.
        observed = np.sum((unit_sums(products.T, units).T if mates else products) ** 2, axis=1, dtype=float)
        modelled = items.variance @ items.variance[j] * (1 + mates * items.clustering[j] * items.clustering)
        modelled *= 1 + _AMOUNT_WEIGHT * (2 + _AMOUNT_WEIGHT) * items.amount_share[j] * items.amount_share
        error = np.sqrt(np.maximum(observed, modelled)) + 1e-6
        pairs.z[j] = total / error
        if with_effects:
            weight = np.outer([1, _AMOUNT_WEIGHT], items.weight[j, held]).ravel()
            pairs.effect[j], information = _effects(weight, np.hstack([other[:, held], other_amount]), total)
            pairs.slope[j] = np.sqrt(error**2 + _EFFECT_PRECISION) / information
    return pairs._replace(z=(pairs.z + pairs.z.T) / 2)  # they differ only by rounding


def _centred(residuals: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    residuals = residuals * is_known
    n_known = np.maximum(is_known.sum(axis=1, keepdims=True), 1).astype(np.float32)
    return (residuals - residuals.sum(axis=1, keepdims=True) / n_known) * is_known


def _effects(weight: np.ndarray, other: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, Any]:
    """The e at which weight * exp(-e * other) no longer covaries with `other`, from the rows that hold the item.

    `total` is that covariance's sum at e = 0. The slope of the sum there comes back too.
    """
    moments = weight * other
    effect = np.zeros(len(total))
    first_slope = np.sum(moments * other, axis=1) + _EFFECT_PRECISION
    for _ in range(_NEWTON_STEPS):
        change = np.expm1(-effect[:, None].astype(np.float32) * other)
        left = total + np.sum(moments * change, axis=1) - _EFFECT_PRECISION * effect
        slope = np.sum(moments * other * (1 + change), axis=1) + _EFFECT_PRECISION
        effect += np.clip(left / slope, -1, 1)
    return effect.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT), first_slope
