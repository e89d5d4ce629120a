"""The score to beat: every item at its training frequency, whatever else the row holds."""

import numpy as np
import pandas as pd

from ppl_models.zie.batches import Rows
from ppl_models.zie.schema import Schema


def popularity(schema: Schema, rows: Rows, zero_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's sum for `Score.all`, and for `Score.nonzero`.

    A non-zero value follows the training data's pooled histogram, with one more observation spread over all
    values as 1 / (x (x + 1)). Where zeros are down-weighted, the frequencies are those that then score best.
    """
    floor = 0.5 * schema.frequency[schema.frequency > 0].min()
    share = schema.frequency.clip(floor, 1 - min(floor, 1e-3))
    share = share / (share + zero_weight * (1 - share))
    log_zero, cells = zero_weight * np.log1p(-share), rows.values.tocoo()

    histogram = pd.Series(schema.value_counts).reindex(cells.data, fill_value=0).to_numpy()
    value = np.log((histogram + 1 / (cells.data * (cells.data + 1))) / (sum(schema.value_counts.values()) + 1))
    positive = np.log(share[cells.col]) + value
    total = np.bincount(cells.row, positive - log_zero[cells.col], len(rows)) + log_zero.sum() - rows.mask @ log_zero
    nonzero = np.bincount(cells.row, value if rows.windows is None else positive, len(rows))
    return total, nonzero
