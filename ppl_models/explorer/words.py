"""What the page says of every word that it can find: its neighbours and its topics."""

import numpy as np

from ppl_inference.runtime.progress import tracked
from ppl_models.core.labels import largest
from ppl_models.explorer.plain import Record, numbers
from ppl_models.explorer.source import FitResults
from ppl_models.words.change import MIN_COUNT

_MOST_WORDS = 20_000
_FEWEST_CANDIDATES = 100
_COSINES_AT_ONCE = 4_000_000
_NEIGHBOURS = 12
_TOPICS = 5
_LEAST_SHARE = 0.02


def word_records(source: FitResults, spellings: list[str], needed: list[int]) -> list[Record]:
    """The `needed` words and then the most frequent.

    As in `fit.neighbours`, a neighbour has a like mean use, and enough uses to show that.

    Args:
        spellings: each word of the vocabulary as it is shown.
        needed: positions in the vocabulary.
    """
    counts = source.space.word_counts
    directions = source.space.mean_uses
    frequent = largest(np.where(counts > 0, counts, -np.inf), _MOST_WORDS)
    candidates = np.sort(frequent[: max(np.sum(counts >= MIN_COUNT), _FEWEST_CANDIDATES)])
    of_candidates = directions[candidates]
    words = list(dict.fromkeys([*needed, *frequent.tolist()]))

    records = []
    at_once = _COSINES_AT_ONCE // len(candidates)
    for start in tracked(range(0, len(words), at_once), "Neighbours", "blocks"):
        block = words[start : start + at_once]
        table = np.where(np.equal.outer(block, candidates), -np.inf, directions[block] @ of_candidates.T)
        for word, cosines in zip(block, table, strict=True):
            nearest = largest(cosines, _NEIGHBOURS)
            record = {"word": spellings[word], "tokens": int(counts[word]), "cosines": numbers(cosines[nearest])}
            record["neighbours"] = [spellings[other] for other in candidates[nearest]]
            records.append(record | _main_topics(source, word))
    return records


def _main_topics(source: FitResults, word: int) -> Record:
    """With their shares of the word's uses."""
    table = source.word_topics
    row = slice(*table.indptr[word : word + 2])
    shares = table.data[row] / table.data[row].sum()
    best = largest(shares, _TOPICS)
    best = best[shares[best] >= min(_LEAST_SHARE, shares.max() / 4)]
    return {"topics": table.indices[row][best].tolist(), "shares": numbers(shares[best])}
