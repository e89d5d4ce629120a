"""`RowBatch.objective` with its gradient written out, on counts that stay sparse."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl_inference.posterior import Sites
from ppl_inference.runtime.elementary import ZERO, exp
from ppl_inference.runtime.native import arithmetic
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
    counts = batch.counts[rows]
    by_bias = np.zeros_like(params["bias"]) if gradient is None else gradient["bias"]

    table = inputs @ outputs.T
    table += params["bias"]
    total = _to_residuals(table, table.max(axis=1), counts.indptr, counts.indices, counts.data, by_bias)
    if gradient is not None:
        gradient["output"] += table.T @ inputs
        np.add.at(gradient["input"], batch.inputs[rows], table @ outputs)
    return total


@arithmetic
def _to_residuals(
    table: np.ndarray, tops: np.ndarray, starts: np.ndarray, words: np.ndarray, counts: np.ndarray, by_bias: np.ndarray
) -> float:
    """Overwrite the logits with the counts less their expectations, and return the log-likelihood.

    `tops` has each row's largest. A row stays in the processor's cache for all its passes, and is added to `by_bias`.
    """
    total = 0.0
    for i in range(len(table)):
        row = table[i]
        top = tops[i]
        n_words = 0.0
        for c in range(starts[i], starts[i + 1]):
            total += counts[c] * (row[words[c]] - top)
            n_words += counts[c]

        normaliser = ZERO
        for w in range(len(row)):
            row[w] = exp(max(row[w] - top, _LOWEST_LOGIT))
            normaliser += row[w]
        total -= n_words * math.log(normaliser)

        factor = np.float32(-n_words / normaliser)
        for w in range(len(row)):
            row[w] *= factor
        for c in range(starts[i], starts[i + 1]):
            row[words[c]] += counts[c]
        for w in range(len(row)):
            by_bias[w] += row[w]
    return total
