"""`RowBatch.objective` with its gradient written out, on counts that stay sparse."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl_inference.posterior import Sites
from ppl_inference.softmax.exact import RowBatch

_FEWEST_SHARED_CELLS = 2**16  # with fewer, a second thread costs more than it saves
_LOWEST_LOGIT = np.float32(-60)  # keeps clear of slow subnormal numbers


@dataclass
class SoftmaxKernel:
    """A likelihood for `svi.native`."""

    shapes: dict[str, tuple[int, ...]]
    settings: str = "exact softmax"

    def pieces(self, batch: RowBatch) -> list[Callable[[Sites, Sites | None], float]]:
        n_rows, n_words = batch.counts.shape
        is_shared = n_rows > 1 and n_rows * n_words >= _FEWEST_SHARED_CELLS
        parts = [slice(n_rows // 2), slice(n_rows // 2, None)] if is_shared else [slice(None)]
        return [partial(_add_gradient, batch, rows) for rows in parts]


def _add_gradient(batch: RowBatch, rows: slice, params: Sites, gradient: Sites | None) -> float:
    """Returns the log-likelihood of those rows."""
    inputs = params["input"][batch.inputs[rows]]
    outputs = params["output"]
    counts = batch.counts[rows].tocoo()
    totals = counts.sum(axis=1, dtype=float)
    cells = np.ravel_multi_index(counts.coords, counts.shape)

    logits = inputs @ outputs.T
    logits += params["bias"]
    logits -= logits.max(axis=1, keepdims=True)
    log_weights = np.sum(counts.data * logits.take(cells), dtype=float)
    weights = np.exp(np.maximum(logits, _LOWEST_LOGIT, out=logits), out=logits)
    normalisers = weights.sum(axis=1)

    if gradient is not None:
        residuals = np.multiply(weights, (-totals / normalisers).astype(np.float32)[:, None], out=weights)
        residuals.reshape(-1)[cells] += counts.data  # the counts less their expectations
        gradient["output"] += residuals.T @ inputs
        gradient["bias"] += residuals.sum(axis=0)
        np.add.at(gradient["input"], batch.inputs[rows], residuals @ outputs)
    return float(log_weights - totals @ np.log(normalisers))
