"""What a fit says about exposure: of each cell, and of each item."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.posterior import Sites
from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.interactions import Interactions, is_unrecorded
from ppl_models.zie.answers.fitted_models import FittedModels
from ppl_models.zie.answers.summaries import summarise
from ppl_models.zie.parts.exposure import Always
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.regressions.occupancy import log_detected, log_occupied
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

_MOST_DRAWS = 1000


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
    encoder = models.learnt.encoder
    data = encoder.layout.recorded(data)
    if not len(data):
        raise DataError("`data` has no row with a recorded cell. Pass some that were surveyed.")
    is_sampled = encoder.layout.zeros_are_data and not isinstance(models.settings.exposure, Always)
    source = models.of_exposure if is_sampled else models
    rows = source.evaluator.read(data)
    report_unseen(rows.items[encoder.counts.frequency == 0])
    table = pd.DataFrame({"frequency": rows.n_seen / np.maximum(rows.n_recorded, 1)}, rows.items)
    if isinstance(source, FittedModels):
        tables = source.evaluator.tables(source.conditional_draws, rows, log_unexposed)
        exposure = sum(-np.expm1(unexposed).sum(axis=0, dtype=float) for _, (unexposed,) in tables) / len(rows)
        found = [exposure] * (3 if encoder.layout.zeros_are_data else 1)
    else:
        draws = source.draws.evenly(_MOST_DRAWS)
        unexposed = source.evaluator.sums(list(draws.thinned()), rows, log_unexposed, by="item")
        found = list(
            summarise(source.sampled, 1 - unexposed.reshape(*draws.shape, -1) / len(rows), prob or 0.9).clip(0, 1)
        )
    return table.assign(**dict(zip(["exposure", "lower", "upper"][: 3 if prob else 1], found, strict=False)))


def occupancy(margins: Margins, prob: float) -> pd.DataFrame:
    """See `ZIEFit.occupancy`."""
    rows = margins.rows
    draws = margins.draws.evenly(_MOST_DRAWS)
    stacked = draws.in_one_chain()
    is_first = np.isin(np.arange(len(rows)), rows.first_rows)
    occupied, detected = np.zeros((2, draws.n_draws, rows.n_items))
    for chosen, chances in margins.over_draws(log_occupied, stacked, rows):
        occupied += chances[:, is_first[chosen]].sum(axis=1)
    for chosen, chances in margins.over_draws(log_detected, stacked, rows):
        detected += np.einsum("dri,ri->di", chances, np.float32(rows.mask[chosen].toarray() == 0))
    means = np.stack([occupied / len(rows.first_rows), detected / np.maximum(rows.n_recorded, 1)], axis=1)
    found = summarise(margins.sampled, means.reshape(*draws.shape, 2, -1), prob)
    names = ["occupancy", "lower", "upper", "detection", "detection_lower", "detection_upper"]
    table = pd.DataFrame(found.T.reshape(rows.n_items, 6), rows.items, names)
    table[rows.n_recorded == 0] = np.nan
    report_unseen(rows.items[rows.n_seen == 0])
    return table


def report_unseen(items: pd.Index) -> None:
    if len(items):
        report(
            f"The items {preview(items)} were never seen in training, so absence cannot be told from a miss. "
            "Their figures are NaN, or come from the priors and the other items."
        )


def _conditional(log_joint: np.ndarray, log_given: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log_joint - log_given, 0))
