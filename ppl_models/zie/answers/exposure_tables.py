"""What a fit says about exposure: of each cell, and of each item."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ppl_inference.posterior import Sites
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.scores import central_interval
from ppl_models.data.interactions import Interactions, is_unrecorded
from ppl_models.zie.answers.effects import report_few_units
from ppl_models.zie.answers.fitted_models import NO_REGRESSIONS, FittedModels
from ppl_models.zie.parts.distribution import ZeroInflated
from ppl_models.zie.regressions.blocks import RowBlock
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.evaluate import (
    Evaluator,
    as_frame,
    log_nonzero,
    log_observed,
    log_unexposed,
    log_unexposed_and_observed,
    with_every_row,
)
from ppl_models.zie.training.layouts.matrix import require_interactions

_MOST_CELLS = 2**26
_INTERVAL_DRAWS = (100, 1000)
_MANY_ITEMS = 2000
_LEAST_DETECTION = 0.1
_NEGLIGIBLE = 0.01


def by_cell(evaluator: Evaluator, draws: list[Sites], data: Any) -> pd.DataFrame:
    rows = evaluator.read_recorded(data)
    table = evaluator.whole_table(draws, rows, (log_unexposed_and_observed, log_observed), _conditional)
    np.subtract(1, table, out=table)
    return with_every_row(as_frame(rows, table), data)


def why_zero(evaluator: Evaluator, draws: list[Sites], data: Interactions, row: Hashable) -> pd.DataFrame:
    evaluator.encoder.require_matrix("`why_zero`")
    require_interactions(data)
    own = data.select([row])
    if is_unrecorded(own)[0]:
        return pd.DataFrame(
            index=evaluator.encoder.items[:0], columns=["never_exposed", "nonzero_if_exposed"], dtype=float
        )
    if evaluator.program.parts.has_occupancy and data.unit is not None:
        own = data.select([row, *data.rows[data.unit.isin(own.unit)].drop(row)])
    rows = evaluator.read_recorded(own)
    _, tables = next(evaluator.tables(draws, rows, log_unexposed, log_observed, log_nonzero))
    unexposed, observed, nonzero = (table[0] for table in tables)
    exposed = np.maximum(-np.expm1(unexposed), 1e-37)
    columns = {
        "never_exposed": _conditional(unexposed, observed),
        "nonzero_if_exposed": (np.exp(nonzero) / exposed).clip(0, 1),
    }
    is_zero = (rows.values + rows.mask).toarray()[0] == 0
    table = pd.DataFrame(columns, rows.items)[is_zero]
    return table.sort_values("nonzero_if_exposed", ascending=False, kind="stable")


def by_item(models: FittedModels, data: Any, prob: float | None) -> pd.DataFrame:
    """See `ZIEFit.exposure_by_item`."""
    source: Margins | FittedModels = models
    if models.has_marginal_effects and models.has_margins:
        source = models.margins
    data = source.evaluator.encoder.layout.recorded(data)
    if not len(data):
        raise DataError("`data` has no row with a recorded cell. Pass some that were surveyed.")
    rows = source.evaluator.read(data)
    frequency = rows.n_seen / np.maximum(rows.n_recorded, 1)
    _report_unseen(rows.items[source.evaluator.encoder.counts.frequency == 0])
    tables = source.evaluator.tables(source.predictive_draws, rows, log_unexposed)
    exposure = sum(-np.expm1(unexposed).sum(axis=0, dtype=float) for _, (unexposed,) in tables) / len(rows)
    table = pd.DataFrame({"frequency": frequency, "exposure": exposure}, rows.items)
    if prob is None or not source.evaluator.encoder.layout.zeros_are_data:
        return table

    if rows.n_items > _MANY_ITEMS and not models.regressions.is_quick:
        report("The exposures have no intervals, which would take long for so many items. Pass `prob=None`.")
        return table
    try:
        evaluator = models.regressions.evaluator
        draws = models.regressions.robust_draws
    except NO_REGRESSIONS as reason:
        report(f"The exposures have no intervals. {reason}")
        return table
    n_draws = int(np.clip(_MOST_CELLS // (len(rows) * rows.n_items), *_INTERVAL_DRAWS))
    n_rows = min(max(_MOST_CELLS // (n_draws * rows.n_items), 1), len(rows))
    sample = data.select(data.rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:n_rows])])
    means = 1 - evaluator.sums(list(draws.thinned(n_draws)), evaluator.read(sample), log_unexposed, by="item") / n_rows
    if n_rows < len(rows):  # a sample of the rows gives only the spread
        means += exposure - means.mean(axis=0)
    lower, upper = central_interval(means, prob).clip(0, 1)
    if len(apart := rows.items[(exposure < lower - _NEGLIGIBLE) | (exposure > upper + _NEGLIGIBLE)]):
        report(
            f"The exposures of {preview(apart)} are shrunk for prediction, and lie outside what their regressions "
            "give. Their intervals are widened to hold both. With `centre=True`, the margins give all three columns."
        )
    return table.assign(lower=np.minimum(lower, exposure), upper=np.maximum(upper, exposure))


def occupancy(margins: Margins, prob: float) -> pd.DataFrame:
    """See `ZIEFit.occupancy`."""
    rows = margins.rows
    _, points, draws = zip(*margins.over_draws(_occupancy_sums, rows, margins.by_unit), strict=True)
    counts = np.where(rows.n_recorded > 0, [np.full(rows.n_items, len(rows.first_rows)), rows.n_recorded], np.nan)
    mean = sum(points) / counts
    lower, upper = central_interval(sum(draws) / counts, prob)
    columns = np.stack([mean, np.minimum(lower, mean), np.maximum(upper, mean)], axis=1).reshape(6, -1).T
    names = ["occupancy", "lower", "upper", "detection", "detection_lower", "detection_upper"]
    table = pd.DataFrame(columns, rows.items, names)
    report_few_units(margins, [])
    _report_unseen(rows.items[rows.n_seen == 0])
    if margins.chains is None and len(elusive := table.index[table["detection"] < _LEAST_DETECTION]):
        report(
            f"The chance of detection is below {_LEAST_DETECTION} for {preview(elusive)}. The data can then hardly "
            "tell a rare item from an elusive one, and its occupancy may be far higher. Fit with `NUTS()`."
        )
    return table


def _report_unseen(items: pd.Index) -> None:
    if len(items):
        report(
            f"The items {preview(items)} were never seen in training, so absence cannot be told from a miss. "
            "Their figures are NaN, or come from the priors and the other items."
        )


def _occupancy_sums(cell: ZeroInflated, block: RowBlock) -> Array:
    """The chances of occupancy, summed over the units, and those of detection over the rows that were recorded."""
    assert cell.logits is not None
    occupied = jax.nn.sigmoid(cell.logits)
    detected = jnp.exp(cell.log_prob_nonzero_if_exposed())
    return jnp.stack([jnp.sum(occupied * block.is_first, axis=0), jnp.sum(detected * block.weight, axis=0)])


def _conditional(log_joint: np.ndarray, log_given: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log_joint - log_given, 0))
