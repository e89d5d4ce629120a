"""Which pairs of items go together, or avoid each other, more than the covariates explain.

A pair is tested by the product of its residuals under the margins. They are Li and Shepherd's probability-scale
residuals, P(less) - P(more), which for presence and absence are x - P(x = 1). Being bounded, they let no few large
counts decide a test. They are partial: what the row's size and curves in the covariates explain is taken out.

Zeros from a lack of exposure would drown an association between amounts. So a value above 0 gets a second such
residual added, from its place among the values above 0.
"""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, stdtr, stdtrit

from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import largest
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.layouts.rows import Rows, sum_by_unit

_SIGNAL_ITEMS = 100
_SIGNAL_ROWS = 5000
_MOST_CELL_PAIRS = 4e9  # rows x items x items
_MOST_PAIRS = 10**7
_MOST_PRODUCTS = 36  # of two covariates. Beyond these, only their squares are added.
_CURVE_PRECISION = 4.0  # of the prior on those terms, which a rare item then hardly uses
_EFFECT_PRECISION = 0.25  # keeps the effect finite for items that never meet
_AMOUNT_WEIGHT = 0.5  # of the second score. More finds more associations of amounts, and fewer of presence alone
_LARGEST_EFFECT = 5.0
_NEWTON_STEPS = 10
_TREND_DEGREE = 3
_TREND_P_VALUE = 1e-3
_TREND_ITEMS = 200


class _Scores(NamedTuple):
    """Tables of items by rows."""

    weight: np.ndarray  # f(x)
    is_known: np.ndarray
    score: np.ndarray  # its mean is 0 under the margins
    variance: np.ndarray  # likewise
    slope: np.ndarray  # of the score on the weight


class _Items(NamedTuple):
    """Tables of items by rows. `residual` has two: for a row that lacks a pair's other item, and one that holds it."""

    weight: np.ndarray
    is_known: np.ndarray
    residual: np.ndarray
    variance: np.ndarray
    slope: np.ndarray
    may_be_pair: np.ndarray  # whether the row counts for the item's pairs with the items that it holds
    clustering: np.ndarray  # (items,): the correlation of residuals within a unit


class _Pairs(NamedTuple):
    """Tables of items by others."""

    effect: np.ndarray
    slope: np.ndarray  # the effect that one unit of z stands for, near 0
    z: np.ndarray


def check_pairs(n_items: int, n_rows: int) -> None:
    if n_items < 2:
        raise DataError("An association is between two items. Name at least two in `items`.")
    if n_rows * n_items**2 > _MOST_CELL_PAIRS or n_items**2 > _MOST_PAIRS:
        raise DataError(f"The pairs of {n_items:,} items in {n_rows:,} rows are too many. Name some in `items=`.")


def associations(
    margins: Margins, encoder: Encoder, rows: Rows, chosen: np.ndarray, prob: float, row_size: bool
) -> pd.DataFrame:
    """See `ZIEFit.associations`. `encoder` is the whole model's, which has read the training `rows`."""
    from scipy.stats import false_discovery_control  # slow to import

    scores = _scores(margins, rows, chosen)
    _report_trends(scores, encoder, rows)
    pairs = _test_pairs(_partial_out(scores, encoder, rows, row_size), rows.unit_codes)

    varies = rows.varies[chosen]
    if not varies.all():
        report(f"The items {preview(rows.items[chosen][~varies])} never vary in the data, so their pairs are NaN.")
    is_tested = np.outer(varies, varies)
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


def any_association(margins: Margins, encoder: Encoder) -> bool:
    """Whether the frequent items show any in a sample of the units, in one clear pair or in many weak ones."""
    data = margins.training.source
    chosen = np.sort(largest(encoder.counts.frequency, _SIGNAL_ITEMS))
    units = margins.rows.unit_codes
    sample = np.argsort(np.random.default_rng(0).permutation(units.max() + 1)[units], kind="stable")[:_SIGNAL_ROWS]
    data = data.select(data.rows[np.sort(sample)])
    if margins.stored is None and (len(chosen) < len(encoder.items) or len(data) < len(units)):
        margins = margins.narrowed(chosen, data)
    rows = encoder.read(data)
    items = _partial_out(_scores(margins, rows, chosen), encoder, rows, row_size=False)
    z = _test_pairs(items, rows.unit_codes, with_effects=False).z[np.triu_indices(len(chosen), 1)]
    one_is_clear = 2 * stdtr(len(rows), -np.abs(z).max()) * len(z) < 0.05
    return bool(one_is_clear or np.sum(z**2) > len(z) + 3 * np.sqrt(2 * len(z)))


def _scores(margins: Margins, rows: Rows, chosen: np.ndarray) -> _Scores:
    weigh = margins.bound.program.pooling.weigh
    values = rows.values[:, chosen]
    chunks = []
    for part, cells in margins.cells(rows, np.arange(len(rows)), columns=np.searchsorted(margins.items, chosen)):
        presence = cells.presence
        of_amount = 2 * np.cumsum(cells.shares, axis=0) - cells.shares - 1
        scores = np.concatenate([-presence[None], 1 - presence + (presence + _AMOUNT_WEIGHT) * of_amount])
        chances = np.concatenate([1 - presence[None], presence * cells.shares])
        weights = weigh(np.insert(cells.nodes, 0, 0, axis=0).astype(np.float32))
        weights = weights - np.sum(chances * weights, axis=0)
        seen = values[part].toarray()
        node = (seen > 0) + np.sum(cells.edges[1:-1] < seen, axis=0)
        variance, covariance, of_weight = (
            np.sum(chances * a * b, axis=0) for a, b in combinations_with_replacement((scores, weights), 2)
        )
        chunks.append(
            [np.take_along_axis(scores, node[None], 0)[0], variance, (covariance + 1e-9) / (of_weight + 1e-9)]
        )
    weight = weigh(values.toarray().T).astype(np.float32)
    is_known = rows.mask[:, chosen].toarray().T == 0
    return _Scores(weight, is_known, *np.ascontiguousarray(np.concatenate(chunks, axis=1).mT))


def _report_trends(scores: _Scores, encoder: Encoder, rows: Rows) -> None:
    """A score test for each covariate: do the residuals follow a polynomial in its ranks?

    The statistic adds up the items' squared z-scores. They are correlated, so its null is Satterthwaite's chi-square.
    """
    commonest = np.argsort(-np.count_nonzero(scores.weight, axis=1), kind="stable")[:_TREND_ITEMS]
    residuals = (scores.score * scores.is_known)[commonest].T
    variance = (scores.variance * scores.is_known)[commonest].T
    columns = {name: x for name, x in encoder.slope_covariates(rows).items() if len(np.unique(x)) > 2}
    found = []
    for name, column in columns.items():
        basis = np.polynomial.legendre.legvander(2 * pd.Series(column).rank(pct=True) - 1, _TREND_DEGREE)[:, None, 1:]
        basis = basis - np.sum(variance[..., None] * basis, axis=0) / (variance.sum(axis=0)[:, None] + 1e-9)
        z = sum_by_unit((residuals[..., None] * basis).reshape(len(rows), -1), rows.unit_codes)
        modelled = np.sum(variance[..., None] * basis**2, axis=0).ravel()
        z /= np.sqrt(np.maximum(np.sum(z**2, axis=0), modelled) + 1e-9)
        mean = np.sum(z**2)
        half_variance = np.sum((z.T @ z) ** 2) - np.sum(np.sum(z**2, axis=1) ** 2)
        statistic = np.sum(z.sum(axis=0) ** 2)
        scale = max(half_variance, 1e-9) / max(mean, 1e-9)
        if chdtrc(mean / scale, statistic / scale) * len(columns) < _TREND_P_VALUE:
            found.append(name)
    if found:
        report(
            f"The residuals still depend on {preview(found, 20)}, so items that respond alike to that can seem to go "
            "together. Look for a miscoded value, such as -9999. Or transform the column, as by a logarithm, or give "
            "`Effects` a smooth of it, `s(x)`."
        )


def _partial_out(scores: _Scores, encoder: Encoder, rows: Rows, row_size: bool) -> _Items:
    """With `row_size`, each item's residuals are regressed on the number of other items in the row too."""
    design, precision = _curved_design(encoder.slope_covariates(rows).to_numpy(float))
    weight = scores.weight
    is_known = scores.is_known
    size = rows.sizes + rows.mask @ encoder.counts.frequency
    may_be_pair = np.ones_like(is_known)
    if size.min() > 0:
        # An empty basket is never recorded. So in a row that holds nothing else, a lack of one item of a pair would
        # give the other away, and the two would seem to avoid each other. Such rows are left out.
        is_known = is_known & (size - (weight > 0) > 0)
        may_be_pair = size - (weight > 0) > 1

    residual = np.zeros((2, *weight.shape), np.float32)
    for k, (score, variance) in enumerate(zip(scores.score, scores.variance * is_known, strict=True)):
        others = size - (weight[k] > 0)
        designs = np.array([np.column_stack([design, *_size_columns(n, size, row_size)]) for n in (others, others - 1)])
        penalty = np.diag(np.pad(precision, (0, designs.shape[-1] - len(precision)), constant_values=0.25))
        # A step of Fisher scoring, for a tilt of each cell's distribution along its score.
        tilt = np.linalg.solve((designs[0].T * variance) @ designs[0] + penalty, (score * is_known[k]) @ designs[0])
        residual[:, k] = score - variance * (designs @ tilt)

    known = residual[0] * is_known
    variance = scores.variance * is_known
    squares = np.maximum(np.sum(known**2, axis=1), 1e-30)
    variance *= (squares / np.maximum(variance.sum(axis=1), 1e-30))[:, None]
    excess = np.sum(sum_by_unit(known.T, rows.unit_codes) ** 2, axis=0) / squares - 1
    clustering = np.clip(excess / max(_mates(rows.unit_codes), 1e-9), 0, 1)
    return _Items(weight, is_known, residual, variance, scores.slope, may_be_pair, clustering)


def _curved_design(covariates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With squares and products of the numeric covariates, so that a curved response passes for no association."""
    covariates = np.unique(covariates, axis=1)  # two parts may take the same one
    covariates = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0).clip(0.5)  # an indicator stays short
    design = np.column_stack([np.ones(len(covariates)), covariates])
    numeric = [column for column in covariates.T if len(np.unique(column)) > 2]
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
        own = _centred(np.where(is_present, items.residual[1, j], items.residual[0, j]), both_known)
        other = _centred(np.where(is_present[j], items.residual[1], items.residual[0]), both_known)
        products = own * other
        total = products.sum(axis=1, dtype=float)
        spread = np.sqrt(items.variance * items.variance[j]) * both_known
        products -= spread * (total / np.maximum(spread.sum(axis=1), 1e-30))[:, None]  # less their fitted means
        # Each variance is too small on one side: the observed one where items never meet, and the model's where
        # rare ones do.
        observed = np.sum((sum_by_unit(products.T, units).T if mates else products) ** 2, axis=1, dtype=float)
        modelled = items.variance @ items.variance[j] * (1 + mates * items.clustering[j] * items.clustering)
        error = np.sqrt(np.maximum(observed, modelled)) + 1e-6
        pairs.z[j] = total / error
        if with_effects:
            holds_item = is_present[j]
            moments = (items.weight[j] * items.slope[j])[holds_item] * other[:, holds_item]
            pairs.effect[j], information = _effects(moments, other[:, holds_item] / items.slope[:, holds_item], total)
            pairs.slope[j] = np.sqrt(error**2 + _EFFECT_PRECISION) / information
    return pairs._replace(z=(pairs.z + pairs.z.T) / 2)  # they differ only by rounding


def _centred(residuals: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    residuals = residuals * is_known
    n_known = np.maximum(is_known.sum(axis=1, keepdims=True), 1).astype(np.float32)
    return (residuals - residuals.sum(axis=1, keepdims=True) / n_known) * is_known


def _effects(moments: np.ndarray, other: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, Any]:
    """G-estimation: the e at which the item's weight * exp(-e * other) no longer covaries with the other's residual.

    In the rows that hold the item, `other` is that residual in units of weight, and `moments` is its product with the
    item's weight in units of score. `total` is the covariance's sum at e = 0. The sum's slope there comes back too.
    """
    effect = np.zeros(len(total))
    first_slope = np.sum(moments * other, axis=1) + _EFFECT_PRECISION
    for _ in range(_NEWTON_STEPS):
        change = np.expm1(np.minimum(-effect[:, None].astype(np.float32) * other, 30))
        left = total + np.sum(moments * change, axis=1) - _EFFECT_PRECISION * effect
        slope = np.sum(moments * other * (1 + change), axis=1) + _EFFECT_PRECISION
        effect += np.clip(left / slope, -1, 1)
    return effect.clip(-_LARGEST_EFFECT, _LARGEST_EFFECT), first_slope
