"""Topics as a reader sees them: their words, coherence and passages."""

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_choice, check_count
from ppl_inference.windows import Windows
from ppl_models.core.errors import check_dense
from ppl_models.core.labels import largest
from ppl_models.data.corpus import Corpus, passage

_MOST_PAIRS = 100_000_000  # of words, over all topics
STABLE = 0.75  # of a topic or sense: it is reliable from the first, and seldom recurs below the second
UNSTABLE = 0.5
_PASSAGE_RADIUS = 15  # kept words on each side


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


def best_passages(
    corpus: Corpus, text: Windows, positions: np.ndarray, word_counts: np.ndarray, n: int
) -> pd.DataFrame:
    """The passages in which a topic is densest. They do not overlap, and no document gives two before all give one.

    `positions` are those of the topic's tokens, ascending. A token counts for more if its word is distinctive.
    """
    documents = text.documents(positions)
    starts = np.maximum(positions - _PASSAGE_RADIUS, text.offsets[documents])
    ends = np.minimum(positions + _PASSAGE_RADIUS + 1, text.offsets[documents + 1])
    first, last = np.searchsorted(positions, starts), np.searchsorted(positions, ends)
    words = text.tokens[positions]
    probabilities = np.bincount(words, minlength=text.n_words) / max(len(words), 1)
    token_weights = np.sqrt(np.maximum(distinctiveness(probabilities, word_counts), 0))[words]
    running = np.append(0, np.cumsum(token_weights))
    scores = running[last] - running[first] + token_weights  # the marked word counts twice

    distinct: dict[str, tuple[int, str]] = {}
    for token in _spread_out(scores, positions, documents, 3 * n).tolist():  # some may be one formula, repeated
        if len(distinct) < n:
            marked = passage(corpus, int(positions[token]), _PASSAGE_RADIUS)[1]
            distinct.setdefault(marked.replace("**", ""), (token, marked))
    chosen = np.array([token for token, _ in distinct.values()], int)
    return pd.DataFrame(
        {
            "document": corpus.ids[documents[chosen]],
            "position": positions[chosen] - text.offsets[documents[chosen]],
            "share": (last - first)[chosen] / (ends - starts)[chosen],
            "passage": [marked for _, marked in distinct.values()],
        }
    )


def _spread_out(scores: np.ndarray, positions: np.ndarray, documents: np.ndarray, n: int) -> np.ndarray:
    """Up to `n` of the best, in rounds that take one from each document."""
    is_free = np.ones(len(scores), bool)
    chosen: list[int] = []
    while len(chosen) < n and is_free.any():
        ranked = largest(np.where(is_free, scores, -np.inf), len(scores))
        _, best_of_document = np.unique(documents[ranked], return_index=True)
        for best in ranked[np.sort(best_of_document)][: n - len(chosen)]:
            chosen.append(best)
            reach = 2 * _PASSAGE_RADIUS
            near = slice(*np.searchsorted(positions, [positions[best] - reach, positions[best] + reach + 1]))
            is_free[near] &= documents[near] != documents[best]
    return np.array(chosen, int)
