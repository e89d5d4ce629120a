"""`RowBatch.objective` with its gradient written out, on counts that stay sparse."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl_inference.posterior import Sites
from ppl_inference.runtime.native import arithmetic
from ppl_inference.softmax.exact import RowBatch
from ppl_inference.softmax.product import add_product

_FEWEST_SHARED_CELLS = 2**16  # with fewer, a second thread costs more than it saves
_BLOCK = 192  # words, whose logits stay in the cache from one use to the next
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
    """Returns the log-likelihood of those rows. Dense tables here are (words, rows)."""
    inputs, outputs = params["input"][batch.inputs[rows]], params["output"]
    counts = batch.counts[rows]
    totals = counts.sum(axis=1, dtype=float)

    logits, highest = _logits(np.ascontiguousarray(inputs.T), outputs, params["bias"])
    by_word = counts.tocsc()
    log_weights = _shift(logits, highest, by_word.indptr, by_word.indices, by_word.data)
    weights = np.exp(logits, out=logits)
    normalisers = weights.sum(axis=0)

    if gradient is not None:
        factors = (totals / normalisers).astype(np.float32)
        _to_residuals(weights, factors, by_word.indptr, by_word.indices, by_word.data)
        by_row = _backwards(weights, inputs, outputs, gradient["output"], gradient["bias"])
        np.add.at(gradient["input"], batch.inputs[rows], by_row)
    return float(log_weights - np.sum(totals * np.log(normalisers)))


@arithmetic
def _logits(transposed_inputs: np.ndarray, outputs: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logits, and each row's highest."""
    n_words, n_rows = len(outputs), transposed_inputs.shape[1]
    logits = np.empty((n_words, n_rows), np.float32)
    highest = np.full(n_rows, -np.inf, np.float32)
    for first in range(0, n_words, _BLOCK):
        last = min(first + _BLOCK, n_words)
        for word in range(first, last):
            logits[word] = bias[word]
        add_product(logits[first:last], outputs[first:last], transposed_inputs)
        for line in logits[first:last]:
            for row in range(n_rows):
                highest[row] = max(highest[row], line[row])
    return logits, highest


@arithmetic
def _shift(logits: np.ndarray, highest: np.ndarray, starts: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> float:
    """Make the logits safe to exponentiate. Returns the sum of the counts times their logits, less `highest`."""
    total = 0.0
    for word, line in enumerate(logits):
        for cell in range(starts[word], starts[word + 1]):
            total += counts[cell] * (line[rows[cell]] - highest[rows[cell]])
        for row in range(len(line)):
            line[row] = max(line[row] - highest[row], _LOWEST_LOGIT)
    return total


@arithmetic
def _to_residuals(
    weights: np.ndarray, factors: np.ndarray, starts: np.ndarray, rows: np.ndarray, counts: np.ndarray
) -> None:
    """Replace the weights by the counts less their expectations, which are the weights times each row's factor."""
    for word, line in enumerate(weights):
        for row in range(len(line)):
            line[row] *= -factors[row]
        for cell in range(starts[word], starts[word + 1]):
            line[rows[cell]] += counts[cell]


@arithmetic
def _backwards(
    residuals: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, by_output: np.ndarray, by_bias: np.ndarray
) -> np.ndarray:
    """Add to the gradients of the outputs and the bias, and return that of the inputs."""
    by_input = np.zeros_like(inputs)
    for first in range(0, len(outputs), _BLOCK):
        words = slice(first, first + _BLOCK)
        for word, line in enumerate(residuals[words], first):
            by_bias[word] += line.sum()
        add_product(by_output[words], residuals[words], inputs)
        add_product(by_input, residuals[words].T, outputs[words])
    return by_input
