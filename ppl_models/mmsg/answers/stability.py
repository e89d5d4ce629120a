"""Whether a topic is in the documents, and not only in one sample of them: its split-half reliability.

Chains that share a start agree by construction, and on a small corpus even others agree on noise. So the model is
fitted to two disjoint halves of the documents, each from its own start, and a topic's two partners are compared.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ppl_inference.gibbs.chain import Target
from ppl_inference.gibbs.run import run_chains
from ppl_inference.methods import Gibbs
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.windows import Windows
from ppl_models.mmsg.mixture import TopicCounts, token_shares
from ppl_models.mmsg.training.splits import hold_out

# Stability is 1 - (1 - r n / (n + _FEW_CONTEXTS)) ** _EXPONENT, for a similarity r between halves with n context words.
# _FEW_CONTEXTS is a round number, five contexts at the default window, and there is no record of a fit for it.
# _EXPONENT changes no topic's rank. It was set so that real topics of 0.75 or more, which is r = 0.45, are found in
# independent documents over four times in five. `benchmarks/topics.py replication` counts that on the news, the bills,
# the Irish debates and the State of the Union, where it is 25 of 29. No corpus was kept apart to check it.
_FEW_CONTEXTS = 50
_EXPONENT = 2.3


def fit_halves(
    text: Windows, target_for: Callable[[Windows], Target], method: Gibbs, seed: int
) -> list[sparse.csr_array]:
    """Each half's (topics, words) counts of contexts. There are none if the text cannot be halved."""
    *halves, _ = hold_out(text, 0.5, np.random.default_rng(seed))
    if not all(half.context_sizes().any() for half in halves):
        return []
    method = replace(method, chains=2 if method.start == "shared" else 1)  # only a shared start can be pooled
    tables = []
    for half, stream in zip(halves, np.random.SeedSequence([seed, 1]).spawn(2), strict=True):
        target = target_for(half)
        samples = run_chains(target, method, stream, Checkpoint(), label="Stability")
        if samples.stop_reason == INTERRUPTED:
            raise KeyboardInterrupt
        shares = token_shares(samples.assignments, target.n_topics)
        tables.append(TopicCounts.of_shares(half, shares).contexts)
    return tables


def between_halves(own: sparse.csr_array, halves: Sequence[sparse.csr_array], is_keyword: np.ndarray) -> np.ndarray:
    """For each of the (topics, words) counts, from r: the least similarity among it and its nearest in each half.

    A topic of a few tokens could agree by chance, so r is shrunk by their number. Keywords force some agreement,
    so they do not count.
    """
    if not halves:
        return np.full(own.shape[0], np.nan)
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
