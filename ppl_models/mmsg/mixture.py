"""One draw of a mixed membership model, and what it predicts."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ppl_inference.windows import Windows
from ppl_models.mmsg.queries import Queries


@dataclass(frozen=True)
class TopicCounts:
    """The counts that one set of topic assignments gives."""

    inputs: sparse.csr_array  # (n_words, n_topics)
    contexts: sparse.csr_array  # (n_topics, n_words)

    @classmethod
    def of(cls, text: Windows, assignments: np.ndarray, n_topics: int) -> Self:
        ones, topics = np.ones(len(assignments), np.float32), assignments.astype(np.int32)
        inputs = sparse.csr_array((ones, (text.tokens, topics)), shape=(text.n_words, n_topics))
        return cls(inputs, text.context_counts(topics, n_topics))

    def log_topics(self, beta: np.ndarray) -> np.ndarray:
        """(n_words, n_topics): the log of each topic's posterior mean."""
        table = np.ascontiguousarray(self.contexts.T.toarray())
        table += beta.astype(np.float32)[:, None]
        table /= (self.contexts.sum(axis=1, dtype=float) + beta.sum()).astype(np.float32)
        return np.log(table, out=table)


@dataclass(frozen=True)
class Mixture:
    inputs: sparse.csr_array  # (n_words, n_topics)
    alpha: np.ndarray
    log_topics: np.ndarray  # (n_words, n_topics)

    def posterior(self, queries: Queries, context_weight: float) -> np.ndarray:
        """(queries, n_topics): p(topic | word, context), the context's likelihood raised to its weight."""
        prior = np.log(self.inputs[queries.words].toarray() + self.alpha.astype(np.float32))
        return normalise(prior + np.float32(context_weight) * (queries.contexts @ self.log_topics))

    def predict(self, queries: Queries, context_weight: float) -> np.ndarray:
        return self.posterior(queries, context_weight) @ np.exp(self.log_topics).T


def normalise(logits: np.ndarray) -> np.ndarray:
    """A softmax of the rows, in place. It stops short of subnormal numbers, which slow products down."""
    logits -= logits.max(axis=1, keepdims=True)
    weights = np.exp(np.maximum(logits, -60, out=logits), out=logits)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights
