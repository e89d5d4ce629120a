"""Topics as a reader sees them: their words, their coherence, and their tokens in each document."""

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_choice, check_count
from ppl_inference.windows import Windows
from ppl_models.core.errors import check_dense
from ppl_models.core.labels import largest

_MOST_PAIRS = 100_000_000  # of words, over all topics


def rank_words(probabilities: np.ndarray, counts: pd.Series, n: int, by: str) -> pd.Series:
    """A topic's top words, by probability or by p log(p / frequency), their part of its divergence."""
    check_count("n", n)
    check_choice("by", by, ("probability", "distinctiveness"))
    scores = probabilities.astype(float)
    if by == "distinctiveness":
        scores = distinctiveness(scores, counts.to_numpy())
    best = largest(scores, n)
    return pd.Series(scores[best], counts.index[best], name=by)


def distinctiveness(probabilities: np.ndarray, counts: np.ndarray) -> np.ndarray:
    lift = np.maximum(probabilities, 1e-300) * counts.sum() / np.maximum(counts, 1)
    return probabilities * np.log(lift)


def coherence(text: Windows, log_topics: np.ndarray, n: int) -> np.ndarray:
    """For each column of (words, topics), the mean normalised PMI over pairs of its `n` most probable words."""
    check_count("n", n, least=2)
    if n > text.n_words:
        raise ValueError(f"`n` must be from 2 to the vocabulary's size, {text.n_words}, not {n}.")
    check_dense((n * (n - 1) // 2, log_topics.shape[1]), "Lower `n`.", cell_bytes=50, most=_MOST_PAIRS)
    together = text.context_counts(text.tokens, text.n_words).astype(float)
    together.sort_indices()
    together /= together.sum()
    alone = together.sum(axis=1)

    top = np.column_stack([largest(column, n) for column in log_topics.T])
    a, b = (top[side].ravel() for side in np.triu_indices(n, 1))
    joint = together[a, b]
    with np.errstate(divide="ignore", invalid="ignore"):
        npmi = np.where(joint > 0, np.log(alone[a] * alone[b]) / np.log(joint) - 1, -1)
    return npmi.reshape(-1, log_topics.shape[1]).mean(axis=0)


def topic_words(log_topics: np.ndarray, word_counts: pd.Series, n: int) -> list[list]:
    """The `n` most distinctive words of each column of (words, topics)."""
    return [list(rank_words(np.exp(column), word_counts, n, "distinctiveness").index) for column in log_topics.T]


def document_counts(text: Windows, token_shares: sparse.csr_array) -> sparse.csr_array:
    """(documents, topics): how many of each document's tokens each topic has."""
    n_tokens = len(text.tokens)
    tokens = sparse.csr_array((np.ones(n_tokens), np.arange(n_tokens), text.offsets), (len(text.offsets) - 1, n_tokens))
    return (tokens @ token_shares).sorted_indices()
