"""A randomised SVD of a large sparse matrix, and the first guess at a softmax's vectors that it gives.

It is Halko, Martinsson and Tropp's. scikit-learn has it too, but importing that would add over a second to a fit.
"""

import numpy as np
from scipy import sparse

_OVERSAMPLING = 8  # extra random directions, which make the result accurate
_JITTER = 0.01  # keeps dimensions beyond the table's rank from being exactly 0


def randomized_svd(
    matrix: sparse.csr_array, rank: int, rng: np.random.Generator, iterations: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Left vectors (rows, r), singular values (r,) and right vectors (columns, r), where r is at most `rank`."""
    basis = rng.standard_normal((matrix.shape[0], rank + _OVERSAMPLING), np.float32)
    for _ in range(iterations):
        basis, _ = np.linalg.qr(matrix @ (matrix.T @ basis))
    left, values, right = np.linalg.svd((matrix.T @ basis).T, full_matrices=False)
    return basis @ left[:, :rank], values[:rank], right[:rank].T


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
