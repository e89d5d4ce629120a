"""Whether a topic is in the documents, and not only in one sample of them: its split-half reliability.

In each pair of refits, a topic's two partners are compared.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

# Stability is 1 - (1 - r n / (n + _FEW_CONTEXTS)) ** _EXPONENT, for a similarity r between halves with n context words.
# _FEW_CONTEXTS is a round number, five contexts at the default window, and there is no record of a fit for it.
# _EXPONENT changes no topic's rank. It was set so that real topics of 0.75 or more, which is r = 0.45, are found in
# independent documents over four times in five. `benchmarks/topics.py replication` counts that on the news, the bills,
# the Irish debates and the State of the Union, where it is 16 of 17. No corpus was kept apart to check it.
_FEW_CONTEXTS = 50
_EXPONENT = 2.3


def between_halves(own: sparse.csr_array, halves: Sequence[sparse.csr_array], is_keyword: np.ndarray) -> np.ndarray:
    """For each of the (topics, words) counts, from r: the least similarity among it and its nearest in each half.

    A topic of a few tokens could agree by chance, so r is shrunk by their number. Keywords force some agreement,
    so they do not count.
    """
    own, *halves = (table[:, ~is_keyword] for table in (own, *halves))
    totals = own.sum(axis=0, dtype=float)
    to_halves = [similarities(own, half, totals) for half in halves]
    first, second = (half[x.argmax(axis=1)] for half, x in zip(halves, to_halves, strict=True))
    to_nearest = [table.max(axis=1) for table in to_halves]
    between_nearest = similarities(first, second, totals).diagonal()
    r = np.min([between_nearest, *to_nearest], axis=0).clip(0, 1)
    size = np.minimum(first.sum(axis=1), second.sum(axis=1))
    shrunk = r * size / (size + _FEW_CONTEXTS)
    return np.where(own.sum(axis=1) > 0, 1 - (1 - shrunk) ** _EXPONENT, np.nan)


def similarities(first: sparse.csr_array, second: sparse.csr_array, totals: np.ndarray) -> np.ndarray:
    """Cosines between topics' Pearson residuals, (p - f) / sqrt(f), where f is the words' shares of `totals`.

    Topics that are only noise all resemble f, and so each other. Their residuals do not.
    """
    root_frequency = np.sqrt(np.maximum(totals, 1) / max(totals.sum(), 1))
    a = _shares(first) / root_frequency
    b = _shares(second) / root_frequency
    # The sum of (p - f)(q - f) / f is that of pq / f, less 1. This keeps the tables sparse.
    products = (a @ b.T).toarray() - 1
    lengths = [np.sqrt(np.maximum(side.power(2).sum(axis=1) - 1, 0)) for side in (a, b)]
    scale = np.outer(*lengths)
    return np.divide(products, scale, out=np.zeros_like(products), where=scale > 1e-6)


def _shares(counts: sparse.csr_array) -> sparse.csr_array:
    return counts.astype(float) / np.maximum(counts.sum(axis=1, dtype=float), 1e-9)[:, None]
