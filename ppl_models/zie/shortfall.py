"""Notice a fit that ends clearly below the popularity baseline, on the very rows that it was trained on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl_inference.posterior import Sites
from ppl_inference.runtime.shards import Shards
from ppl_models.zie.assembly import Assembly
from ppl_models.zie.baseline import popularity
from ppl_models.zie.layouts.batches import Batch
from ppl_models.zie.layouts.loader import DataLoader
from ppl_models.zie.layouts.rows import Rows

BELOW_BASELINE = "below baseline"
_MARGIN = 0.1  # of the baseline's score. It has a free parameter for each item and value, and a fit has priors.
_STANDARD_ERRORS = 2


def shortfall(
    assembly: Assembly,
    rows: Rows,
    loader: DataLoader,
    log_likelihood: Callable[[Sites, Batch], Any],
    point: Sites,
    shards: Shards,
) -> str | None:
    """The two scores and what to do, or None if nothing is wrong. Zeros are weighted as in training."""
    chosen, total = loader.score_sample(log_likelihood, point)
    by_row, _ = popularity(assembly.schema, rows.values[chosen], rows.mask[chosen], assembly.program.zero_weight)
    sums = np.array([len(chosen), total, by_row.sum(), np.sum(by_row**2)])
    n_rows, *totals = shards.gather(sums).sum(axis=0)
    score, baseline, mean_square = np.array(totals) / n_rows
    error = np.sqrt(max(mean_square - baseline**2, 0) / n_rows)
    if score >= baseline - _MARGIN * abs(baseline) - _STANDARD_ERRORS * error:
        return None
    return (
        f"the fit scores {score:.3g} for each training row, where the popularity baseline scores {baseline:.3g}; "
        "lower `learning_rate` if you raised it, or else choose a likelihood and priors that suit the values"
    )
