"""A first guess at the vectors, from the table's singular vectors."""

import numpy as np
from scipy import sparse

_OVERSAMPLING = 8  # extra random directions, which make a randomised SVD accurate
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

    directions = rng.standard_normal((n_rows, dim + _OVERSAMPLING), np.float32)
    basis, _ = np.linalg.qr(matrix @ (matrix.T @ directions))
    left, singular_values, right = np.linalg.svd((matrix.T @ basis).T, full_matrices=False)
    lengths = np.sqrt(singular_values[:dim])

    inputs = rng.normal(0, _JITTER, (n_rows, dim))
    outputs = rng.normal(0, _JITTER, (n_words, dim))
    inputs[:, : len(lengths)] += basis @ left[:, :dim] * lengths
    outputs[:, : len(lengths)] += right[:dim].T * lengths
    bias = np.log(word_totals / word_totals.sum())
    start = {"input": inputs - inputs.mean(axis=0), "output": outputs, "bias": bias}
    return {site: values.astype(np.float32) for site, values in start.items()}
