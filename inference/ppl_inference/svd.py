"""The leading singular vectors of a large sparse matrix."""

import numpy as np
from scipy import sparse

_OVERSAMPLING = 8  # extra random directions, which make the result accurate


def randomized_svd(
    matrix: sparse.csr_array, rank: int, rng: np.random.Generator, iterations: int = 1
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Left vectors (rows, r), singular values (r,) and right vectors (columns, r), where r is at most `rank`."""
    basis = rng.standard_normal((matrix.shape[0], rank + _OVERSAMPLING), np.float32)
    for _ in range(iterations):
        basis, _ = np.linalg.qr(matrix @ (matrix.T @ basis))
    left, values, right = np.linalg.svd((matrix.T @ basis).T, full_matrices=False)
    return basis @ left[:, :rank], values[:rank], right[:rank].T
