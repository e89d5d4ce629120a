"""What a fit says about exposure: of each cell, and of each item."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.posterior import Sites
from ppl_models.core.errors import report
from ppl_models.core.scores import central_interval
from ppl_models.data.interactions import Interactions
from ppl_models.zie.answers.posteriors import NO_REGRESSIONS, Posteriors
from ppl_models.zie.evaluate import (
    Evaluator,
    as_frame,
    log_nonzero,
    log_observed,
    log_unexposed,
    log_unexposed_and_observed,
)
from ppl_models.zie.layouts.matrix import require_interactions

_MOST_CELLS, _INTERVAL_DRAWS = 2**28, (100, 1000)


def by_cell(evaluator: Evaluator, draws: list[Sites], data: Any) -> pd.DataFrame:
    rows = evaluator.read(data)
    table = evaluator.whole_table(draws, rows, (log_unexposed_and_observed, log_observed), _conditional)
    np.subtract(1, table, out=table)
    return as_frame(rows, table)


def why_zero(evaluator: Evaluator, draws: list[Sites], data: Interactions, row: Hashable) -> pd.DataFrame:
    evaluator.schema.require_matrix("`why_zero`")
    require_interactions(data)
    rows = evaluator.read(data.select([row]))
    ((_, tables),) = evaluator.tables(draws, rows, log_unexposed, log_observed, log_nonzero)
    unexposed, observed, nonzero = (table[0] for table in tables)
    exposed = np.maximum(-np.expm1(unexposed), 1e-37)
    columns = {
        "never_exposed": _conditional(unexposed, observed),
        "nonzero_if_exposed": (np.exp(nonzero) / exposed).clip(0, 1),
    }
    is_zero = (rows.values + rows.mask).toarray()[0] == 0
    table = pd.DataFrame(columns, rows.items)[is_zero]
    return table.sort_values("nonzero_if_exposed", ascending=False, kind="stable")


def by_item(posteriors: Posteriors, data: Any, prob: float | None) -> pd.DataFrame:
    """See `ZIEFit.exposure_by_item`."""
    source = posteriors.margins if posteriors.has_marginal_effects and posteriors.estimate.margins else posteriors
    rows = source.evaluator.read(data)
    recorded = len(rows) - np.bincount(rows.mask.indices, minlength=rows.n_items)
    frequency = np.bincount(rows.values.indices, minlength=rows.n_items) / np.maximum(recorded, 1)
    tables = source.evaluator.tables(source.predictive_draws, rows, log_unexposed)
    exposure = sum(-np.expm1(unexposed).sum(axis=0, dtype=float) for _, (unexposed,) in tables) / len(rows)
    table = pd.DataFrame({"frequency": frequency, "exposure": exposure}, rows.items)
    if prob is None or not source.evaluator.schema.layout.zeros_are_data:
        return table

    try:
        evaluator, draws = posteriors.regressions.evaluator, posteriors.regressions.widened
    except NO_REGRESSIONS as reason:
        report(f"The exposures have no intervals. {reason}")
        return table
    n_draws = int(np.clip(_MOST_CELLS // (len(rows) * rows.n_items), *_INTERVAL_DRAWS))
    unexposed = evaluator.sums(list(draws.thinned(n_draws)), evaluator.read(data), log_unexposed, by="item")
    lower, upper = central_interval(1 - unexposed / len(rows), prob)
    return table.assign(lower=np.minimum(lower, exposure), upper=np.maximum(upper, exposure))


def _conditional(log_joint: np.ndarray, log_given: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(log_joint - log_given, 0))
