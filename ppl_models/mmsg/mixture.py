"""One draw of a mixed membership model, and what it predicts."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ppl_inference.gibbs.counts import MIN_PRIOR
from ppl_inference.runtime.elementary import exp
from ppl_inference.runtime.executors import usable_cores
from ppl_inference.runtime.native import arithmetic
from ppl_inference.windows import Windows
from ppl_models.mmsg.queries import Queries

_DRAWS_AT_ONCE = 8
_PARTS = 16  # of the documents, for the threads
_LEAST_LOGIT = np.float32(-60)


@dataclass(frozen=True)
class TopicCounts:
    """The counts that one set of topic assignments gives."""

    inputs: sparse.csr_array  # (n_words, n_topics)
    contexts: sparse.csr_array  # (n_topics, n_words)

    @classmethod
    def of(cls, text: Windows, assignments: np.ndarray, n_topics: int) -> Self:
        topics = assignments.astype(np.int32)
        ones = np.ones(len(topics), np.float32)
        inputs = sparse.csr_array((ones, (text.tokens, topics)), shape=(text.n_words, n_topics))
        return cls(inputs, text.context_counts(topics, n_topics))

    @classmethod
    def of_draws(cls, text: Windows, draws: np.ndarray, n_topics: int) -> Self:
        """The mean counts of a few (draws, tokens)."""
        total = cls.of(text, draws[0], n_topics)
        for assignments in draws[1:]:
            counts = cls.of(text, assignments, n_topics)
            total = cls(total.inputs + counts.inputs, total.contexts + counts.contexts)
        return cls(total.inputs / np.float32(len(draws)), total.contexts / np.float32(len(draws)))

    @classmethod
    def of_shares(cls, text: Windows, shares: sparse.csr_array) -> Self:
        """The mean counts, from each token's (tokens, topics) shares."""
        shares = shares.astype(np.float32)  # as one draw's counts are, which halves every table that is made from them
        documents = np.repeat(np.arange(len(text.offsets) - 1), np.diff(text.offsets))

        def by_word(words: np.ndarray, positions: np.ndarray) -> sparse.csr_array:
            ones = np.ones(len(words), np.float32)
            return sparse.csr_array((ones, (words, positions)), shape=(text.n_words, len(documents))) @ shares

        contexts = sparse.csr_array((text.n_words, shares.shape[1]), dtype=np.float32)
        for distance in range(1, text.radius + 1):
            left = np.flatnonzero(documents[:-distance] == documents[distance:])
            contexts += by_word(text.tokens[np.r_[left, left + distance]], np.r_[left + distance, left])
        return cls(by_word(text.tokens, np.arange(len(documents))).sorted_indices(), contexts.T.tocsr())

    def log_topics(self, beta: np.ndarray) -> np.ndarray:
        """(n_words, n_topics): the log of each topic's posterior mean."""
        table = self.contexts.T.toarray(order="C")
        table += beta.astype(np.float32)[:, None]
        table /= (self.contexts.sum(axis=1, dtype=float) + beta.sum()).astype(np.float32)
        return np.log(table, out=table)


def token_shares(assignments: np.ndarray, n_topics: int) -> sparse.csr_array:
    """(tokens, topics): the share of some (..., tokens) draws in which each token has each topic."""
    draws = assignments.reshape(-1, assignments.shape[-1])
    shares = sparse.csr_array((draws.shape[1], n_topics), dtype=np.float32)
    for start in range(0, len(draws), _DRAWS_AT_ONCE):
        topics = draws[start : start + _DRAWS_AT_ONCE].T.astype(np.int32)
        parts = np.ones(topics.size, np.float32), topics.ravel(), np.arange(0, topics.size + 1, topics.shape[1])
        counts = sparse.csr_array(parts, shape=shares.shape)
        counts.sum_duplicates()
        shares += counts
    return shares / np.float32(len(draws))


@dataclass(frozen=True)
class Mixture:
    """Each word's membership, which is its `inputs` plus `alpha`, and the topics that it mixes."""

    inputs: sparse.csr_array  # (n_words, n_topics)
    alpha: np.ndarray
    log_topics: np.ndarray  # (n_words, n_topics)

    def posterior(self, queries: Queries, context_weight: float) -> np.ndarray:
        """(queries, n_topics): p(topic | word, context), the context's likelihood raised to its weight."""
        log_prior = self._log_prior(queries.words)
        return softmax_in_place(log_prior + np.float32(context_weight) * (queries.contexts @ self.log_topics))

    def probabilities_of(self, targets: np.ndarray, queries: Queries, context_weights: Iterable[float]) -> np.ndarray:
        """(weights, queries): the probability of each query's target, at each context weight."""
        log_prior = self._log_prior(queries.words)
        log_context = queries.contexts @ self.log_topics
        by_topic = np.exp(self.log_topics[targets])
        posteriors = (softmax_in_place(log_prior + np.float32(weight) * log_context) for weight in context_weights)
        return np.array([np.einsum("qk,qk->q", posterior, by_topic) for posterior in posteriors])

    def expected_counts(self, text: Windows, context_weight: float, offsets: np.ndarray) -> np.ndarray:
        """(stretches, n_topics): the sums of the tokens' `posterior` between offsets that include the documents'."""
        counts = np.zeros((len(offsets) - 1, len(self.alpha)), np.float32)
        log_prior = self._log_prior(np.arange(text.n_words))
        log_topics = np.ascontiguousarray(np.float32(context_weight) * self.log_topics, np.float32)

        def add(documents: np.ndarray) -> None:
            starts, stops = text.offsets[documents], text.offsets[documents + 1]
            _add_posteriors(text.tokens, starts, stops, text.radius, log_prior, log_topics, offsets, counts)

        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(add, np.array_split(np.arange(len(text.offsets) - 1), _PARTS)))
        return counts

    def predict(self, queries: Queries, context_weight: float) -> np.ndarray:
        return self.posterior(queries, context_weight) @ np.exp(self.log_topics).T

    def _log_prior(self, words: np.ndarray) -> np.ndarray:
        """`inputs` takes away the `alpha` of a word that is kept out of a topic."""
        table = self.inputs[words].toarray() + self.alpha.astype(np.float32)
        return np.log(np.maximum(table, np.minimum(self.alpha, MIN_PRIOR), dtype=np.float32))


def mean_prediction(mixtures: Iterable[Mixture], queries: Queries, context_weight: float) -> np.ndarray:
    """(queries, n_words). Predictions are averaged, and never topics, whose numbers differ between chains."""
    total = np.zeros(queries.contexts.shape, np.float32)
    n_mixtures = 0
    for mixture in mixtures:
        total += mixture.predict(queries, context_weight)
        n_mixtures += 1
    total /= n_mixtures
    return total


def softmax_in_place(logits: np.ndarray) -> np.ndarray:
    """Over each row. It stops short of subnormal numbers, which slow products down."""
    logits -= logits.max(axis=1, keepdims=True)
    weights = np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


@arithmetic
def _add_posteriors(
    tokens: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    radius: int,
    log_prior: np.ndarray,
    log_topics: np.ndarray,
    offsets: np.ndarray,
    counts: np.ndarray,
) -> None:
    """The window's sum slides along each document, so a token costs the same at any radius."""
    n_topics = counts.shape[1]
    window = np.zeros(n_topics)
    weights = np.zeros(n_topics, np.float32)
    stretch = 0
    for document in range(len(starts)):
        start, stop = starts[document], stops[document]
        window[:] = 0
        for i in range(start - radius, stop):
            if i + radius < stop:
                for k in range(n_topics):
                    window[k] += log_topics[tokens[i + radius], k]
            if i - radius > start:
                for k in range(n_topics):
                    window[k] -= log_topics[tokens[i - radius - 1], k]
            if i < start:
                continue
            for k in range(n_topics):
                weights[k] = window[k] + (log_prior[tokens[i], k] - log_topics[tokens[i], k])
            most = weights.max()
            for k in range(n_topics):
                weights[k] = exp(max(weights[k] - most, _LEAST_LOGIT))
            scale = np.float32(1) / weights.sum()
            while offsets[stretch + 1] <= i:
                stretch += 1
            for k in range(n_topics):
                counts[stretch, k] += scale * weights[k]
