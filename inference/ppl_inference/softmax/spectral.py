"""A first guess at the vectors, from the table's singular vectors."""

import numpy as np
from scipy import sparse

from ppl_inference.svd import randomized_svd

_JITTER = 0.01  # keeps dimensions beyond the table's rank from being exactly 0


def spectral_start(table: sparse.csr_array, dim: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The sites "input", "output" and "bias", from a randomised SVD of log(1 + count / (expected count + 1))."""
    n_rows, n_words = table.shape
    cells = table.tocoo()
    row_totals = table.sum(axis=1, dtype=float)
    word_totals = table.sum(axis=0, dtype=float) + 0.5
    expected = row_totals[cells.row] * word_totals[cells.col] / word_totals.sum()
    lift = np.log1p(cells.data / (expected + 1))
    matrix = sparse.csr_array((lift.astype(np.float32), (cells.row, cells.col)), shape=table.shape)

    left, singular_values, right = randomized_svd(matrix, dim, rng)
    lengths = np.sqrt(singular_values)

    inputs = rng.normal(0, _JITTER, (n_rows, dim))
    outputs = rng.normal(0, _JITTER, (n_words, dim))
    inputs[:, : len(lengths)] += left * lengths
    outputs[:, : len(lengths)] += right * lengths
    bias = np.log(word_totals / word_totals.sum())
    start = {"input": inputs - inputs.mean(axis=0), "output": outputs, "bias": bias}
    return {site: values.astype(np.float32) for site, values in start.items()}
