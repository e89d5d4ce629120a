"""The passages of the text that show a topic best."""

import numpy as np
import pandas as pd

from ppl_inference.windows import Windows
from ppl_models.core.labels import largest
from ppl_models.data.corpus import Corpus, passage
from ppl_models.mmsg.answers.topics import distinctiveness

_PASSAGE_RADIUS = 15  # kept words on each side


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
