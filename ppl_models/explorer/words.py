"""What the page says of every word that it can find: its neighbours and its topics."""

import numpy as np

from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError
from ppl_models.core.labels import largest
from ppl_models.core.vectors import unit_length
from ppl_models.explorer.plain import Record, numbers
from ppl_models.explorer.source import FitResults

_MOST_WORDS = 20_000
_FEWEST_WORDS = 500
_WORK = 1e11  # multiplications, in the search for all the neighbours
_COSINES_AT_ONCE = 4_000_000
_NEIGHBOURS = 12
_TOPICS = 5
_LEAST_MEMBERSHIP = 0.02


def word_records(source: FitResults, spellings: list[str], needed: list[int]) -> tuple[list[Record], list[str]]:
    """The `needed` words and then the most frequent, as many as can be done in a few seconds. And notes for the page.

    Args:
        spellings: each word of the vocabulary as it is shown.
        needed: positions in the vocabulary.
    """
    counts = source.space.word_counts
    try:
        directions = unit_length(source.vectors().values)
        notes = []
    except DataError as error:
        directions = None
        notes = [f"No word has neighbours, because the fit cannot make its vectors. {error}"]
    affordable = _MOST_WORDS if directions is None else int(_WORK / directions.size)
    frequent = largest(np.where(counts > 0, counts, -np.inf), int(np.clip(affordable, _FEWEST_WORDS, _MOST_WORDS)))
    words = list(dict.fromkeys([*needed, *frequent.tolist()]))

    records = []
    at_once = max(_COSINES_AT_ONCE // len(counts), 1)
    for start in tracked(range(0, len(words), at_once), "Neighbours", "blocks"):
        block = words[start : start + at_once]
        cosines = np.empty((len(block), 0)) if directions is None else directions[block] @ directions.T
        for word, nearest, own in zip(block, *_nearest(cosines, block), strict=True):
            record = {"word": spellings[word], "tokens": int(counts[word])}
            record |= {"neighbours": [spellings[other] for other in nearest], "cosines": numbers(own)}
            records.append(record | _main_topics(source, word))
    return records, notes


def _nearest(cosines: np.ndarray, words: list[int]) -> tuple[list[list[int]], list[list[float]]]:
    """For each row, the other words with the largest cosines, and those. There may be no columns."""
    n = min(_NEIGHBOURS, cosines.shape[1] - 1)
    if n < 1:
        return [[]] * len(words), [[]] * len(words)
    cosines[np.arange(len(words)), words] = -np.inf
    nearest = np.sort(np.argpartition(cosines, -n)[:, -n:])
    nearest = np.take_along_axis(nearest, np.argsort(-np.take_along_axis(cosines, nearest, 1), kind="stable"), 1)
    return nearest.tolist(), np.take_along_axis(cosines, nearest, 1).tolist()


def _main_topics(source: FitResults, word: int) -> Record:
    """As `topics_of` gives them, among the topics that some token of the word has."""
    table = source.word_topics
    prior = source.membership_prior
    row = slice(*table.indptr[word : word + 2])
    topics = table.indices[row]
    tokens = table.data[row]
    membership = (tokens + prior[topics]) / (tokens.sum() + prior.sum())
    best = largest(membership, _TOPICS)
    best = best[membership[best] >= min(_LEAST_MEMBERSHIP, membership.max() / 4)]
    return {"topics": topics[best].tolist(), "membership": numbers(membership[best])}
