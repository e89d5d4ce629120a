"""The baseline: every item at its training frequency, whatever the rest of its row."""

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.layouts.rows import ItemCounts


def popularity(
    encoder: Encoder, values: sparse.csr_array, mask: sparse.csr_array, zero_weight: float, is_training: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's sums for `Score.all` and `Score.nonzero`, with every item at its training frequency.

    A training cell is scored by the histogram of the others, or a large count, which is seen once, would be a
    sure guess.
    """
    share = _nonzero_shares(encoder.counts.frequency, zero_weight)
    log_zero = zero_weight * np.log1p(-share)
    cells = values.tocoo()
    if encoder.support.is_continuous:
        log_value = _log_amount_density(encoder.counts, cells.col, cells.data)
    else:
        log_value = _log_value_shares(encoder.counts.value_counts, cells.data, int(is_training))
    log_nonzero = np.log(share[cells.col]) + log_value

    if_all_zero = log_zero.sum() - mask @ log_zero
    total = if_all_zero + np.bincount(cells.row, log_nonzero - log_zero[cells.col], values.shape[0])
    nonzero = np.bincount(cells.row, log_value if encoder.layout.zeros_are_data else log_nonzero, values.shape[0])
    return total, nonzero


def _nonzero_shares(frequency: np.ndarray, zero_weight: float) -> np.ndarray:
    """Each item's P(x > 0), kept off 0 and 1. Where zeros are down-weighted, it is the one that then scores best."""
    floor = 0.5 * frequency[frequency > 0].min()
    share = frequency.clip(floor, 1 - min(floor, 1e-3))
    return share / (share + zero_weight * (1 - share))


def _log_value_shares(value_counts: dict[float, int], values: np.ndarray, n_own: int) -> np.ndarray:
    """The training data's histogram of non-zero values, with one more observation spread as 1 / (x (x + 1))."""
    seen = pd.Series(value_counts).reindex(values, fill_value=0).to_numpy() - n_own
    return np.log((seen + 1 / (values * (values + 1))) / (sum(value_counts.values()) - n_own + 1))


def _log_amount_density(counts: ItemCounts, item: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """A log-normal for each item, with one spread for all."""
    assert counts.log_mean is not None
    spread = max(counts.log_sd or 0, 1e-3)
    z = (np.log(amounts) - counts.log_mean[item]) / spread
    return -0.5 * z**2 - np.log(amounts * spread * np.sqrt(2 * np.pi))
