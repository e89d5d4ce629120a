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
from ppl_inference.gibbs.start import most_shared_topics
from ppl_inference.methods import Gibbs
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.windows import Windows
from ppl_models.mmsg.mixture import TopicCounts, token_shares
from ppl_models.mmsg.queries import hold_out

_FEW_CONTEXTS = 50  # words
_SCALE = 2.3  # on real text, it puts 0.75 where independent documents find a topic more than four times in five


def fit_halves(
    text: Windows, target_for: Callable[[Windows], Target], method: Gibbs, seed: int
) -> list[sparse.csr_array]:
    """Each half's (topics, words) counts of contexts. There are none if the text cannot be halved."""
    halves = hold_out(text, 0.5, np.random.default_rng(seed))[:2]
    tables = []
    if not all(half.context_sizes().any() for half in halves):
        return []
    for half, stream in zip(halves, np.random.SeedSequence([seed, 1]).spawn(2), strict=True):
        target = target_for(half)
        start = method.start if target.n_topics <= most_shared_topics(half) else "random"
        settings = replace(method, start=start, chains=2 if start == "shared" else 1)
        samples = run_chains(target, settings, stream, Checkpoint(), label="Stability")
        if samples.stop_reason == INTERRUPTED:
            raise KeyboardInterrupt
        tables.append(TopicCounts.of_shares(half, token_shares(samples.assignments, target.n_topics)).contexts)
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
    r = np.min([similarities(first, second, totals).diagonal(), *(x.max(axis=1) for x in to_halves)], axis=0).clip(0, 1)
    size = np.minimum(first.sum(axis=1), second.sum(axis=1))
    return np.where(own.sum(axis=1) > 0, 1 - (1 - r * size / (size + _FEW_CONTEXTS)) ** _SCALE, np.nan)


def between_chains(own: sparse.csr_array, others: Sequence[sparse.csr_array]) -> np.ndarray:
    """The mean similarity to the nearest topic of each other chain, for an older file that has no text to halve."""
    if not others:
        return np.full(own.shape[0], np.nan)
    best = [similarities(own, other, own.sum(axis=0, dtype=float)).max(axis=1) for other in others]
    return np.where(own.sum(axis=1) > 0, np.clip(np.mean(best, axis=0), 0, 1), np.nan)


def similarities(first: sparse.csr_array, second: sparse.csr_array, totals: np.ndarray) -> np.ndarray:
    """Cosines between topics' Pearson residuals, (p - f) / sqrt(f), where f is the words' shares of `totals`.

    Topics that are only noise all resemble f, and so each other. Their residuals do not.
    """
    root_frequency = np.sqrt(np.maximum(totals, 1) / max(totals.sum(), 1))
    a, b = _shares(first) / root_frequency, _shares(second) / root_frequency
    # The sum of (p - f)(q - f) / f is that of pq / f, less 1. This keeps the tables sparse.
    products = (a @ b.T).toarray() - 1
    lengths = [np.sqrt(np.maximum(side.power(2).sum(axis=1) - 1, 0)) for side in (a, b)]
    scale = np.outer(*lengths)
    return np.divide(products, scale, out=np.zeros_like(products), where=scale > 1e-6)


def _shares(counts: sparse.csr_array) -> sparse.csr_array:
    return counts.astype(float) / np.maximum(counts.sum(axis=1, dtype=float), 1e-9)[:, None]
