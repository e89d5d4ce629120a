"""A wide, sparse matrix, and how well a fit finds an item that was hidden from a new row."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

import ppl_models as ppl

N_ITEMS = 8000


def wide_matrix(n_rows: int, seed: int = 0) -> sparse.csr_array:
    """A row is a uniform start plus eight Zipf(1.5) draws, modulo the number of items."""
    rng = np.random.default_rng(seed)
    items = (rng.integers(N_ITEMS, size=(n_rows, 1)) + rng.zipf(1.5, (n_rows, 8))) % N_ITEMS
    return sparse.csr_array((np.ones(items.size), (np.arange(items.size) // 8, items.ravel())), (n_rows, N_ITEMS))


def hit_rate(scores_of: Callable[[ppl.Interactions], np.ndarray], n_rows: int = 4000) -> float:
    """Hit@10 on new rows, each with one item hidden."""
    rows, rng = (wide_matrix(n_rows, seed=1) > 0).astype(float), np.random.default_rng(2)
    rows = rows[np.diff(rows.indptr) > 1]
    hidden = rows.indptr[:-1] + rng.integers(np.diff(rows.indptr))
    items = rows.indices[hidden]
    rows.data[hidden] = 0
    rows.eliminate_zeros()
    scores = np.array(scores_of(ppl.Interactions(rows)))
    scores[rows.nonzero()] = -np.inf
    return float(np.mean(np.sum(scores > scores[np.arange(len(items)), items][:, None], axis=1) < 10))
