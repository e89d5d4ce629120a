"""Where a word stands, by the mean of its uses: its neighbours in each group, and its place on an axis.

Their uncertainty comes from weighing the units at random, as a bootstrap does, while the words of the contexts keep
their vectors.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_models.core.labels import largest
from ppl_models.core.scores import interval_around, interval_of_chosen
from ppl_models.core.tracking import tracked
from ppl_models.core.vectors import unit_length
from ppl_models.meaning.groups import Grouping
from ppl_models.meaning.space import WordSpace, sum_uses

_REPLICATES = 200
_MOST_WEIGHTS = 20_000  # beyond so many units, distant ones share a weight
_RUNNERS_UP = 40  # beyond the listed neighbours, which may take their places in a replicate
_REMEMBERED_WORDS = 1000


class Placed(NamedTuple):
    """A word's mean use, less that of all words."""

    direction: np.ndarray  # (dim,)
    replicates: np.ndarray  # (replicates, dim)
    n_units: int


class Places:
    """Mean uses of words, with replicates in which all words share each unit's weight."""

    def __init__(self, space: WordSpace, token_units: np.ndarray, seed: int) -> None:
        self.space = space
        self.token_units = token_units  # -1 leaves a token out
        shape = _REPLICATES, min(token_units.max() + 1, _MOST_WEIGHTS)
        self._weights = np.random.default_rng(seed).standard_exponential(shape, np.float32)

    def of_word(self, word: int) -> Placed:
        return self.of(self.space.positions(word))

    def of(self, positions: np.ndarray) -> Placed:
        """From these tokens of one word. A unit counts by the root of its tokens, so no single one dominates."""
        positions = positions[self.token_units[positions] >= 0]
        units, unit_of_token, sizes = np.unique(self.token_units[positions], return_inverse=True, return_counts=True)
        sums = sum_uses(self.space.text, self.space.vectors, positions, unit_of_token, len(units))
        weighted = (sums / sizes[:, None] - self.space.typical_use) * np.sqrt(sizes)[:, None]
        replicates = self._weights[:, units % _MOST_WEIGHTS] @ weighted.astype(np.float32)
        return Placed(unit_length(weighted.sum(axis=0)), unit_length(replicates), len(units))


def neighbours_by_group(
    places: Places, grouping: Grouping, vocabulary: pd.Index, word: int, n: int, min_count: int, prob: float
) -> pd.DataFrame:
    """By (group, neighbour). The candidates keep their corpus-wide places, so that the groups can be compared."""
    space = places.space
    place_of = lru_cache(_REMEMBERED_WORDS)(places.of_word)
    tables = {}
    by_group = grouping.positions_by_group(space.text)
    for group, positions in enumerate(tracked(by_group, "Neighbours", "groups", space.progress)):
        tokens = space.text.tokens[positions]
        own = positions[tokens == word]
        if not len(own):
            continue
        candidates = np.unique(tokens[(tokens != word) & (space.word_counts[tokens] >= min_count)])
        placed = places.of(own)
        shortlist = candidates[largest(space.mean_uses[candidates] @ placed.direction, n + _RUNNERS_UP)]
        table = _nearest(placed, [place_of(candidate) for candidate in shortlist], n, prob).assign(tokens=len(own))
        tables[grouping.labels[group]] = table.set_axis(vocabulary[shortlist[table.index]])
    return pd.concat(tables, names=[grouping.labels.name, "neighbour"])


def _nearest(placed: Placed, candidates: list[Placed], n: int, prob: float) -> pd.DataFrame:
    cosines = np.array([candidate.direction @ placed.direction for candidate in candidates])
    replicates = np.array([np.sum(candidate.replicates * placed.replicates, axis=1) for candidate in candidates])
    replicates = replicates.reshape(len(candidates), _REPLICATES).T
    best = largest(cosines, n)
    lower, upper = interval_of_chosen(cosines[best], replicates[:, best], prob, placed.n_units)
    last_place = np.sort(replicates, axis=1)[:, len(cosines) - len(best) :][:, :1]
    p_top = np.mean(replicates[:, best] >= last_place, axis=0) if placed.n_units > 1 else np.nan
    return pd.DataFrame({"cosine": cosines[best], "lower": lower, "upper": upper, "p_top": p_top}, best, dtype=float)


def axis_scores(
    places: Places, positive: np.ndarray, negative: np.ndarray, words: np.ndarray, prob: float
) -> Iterator[tuple[float, float, float]]:
    """For each word: its cosine with the line from the negative words to the positive ones, and the interval."""
    poles = [[places.of_word(word) for word in pole] for pole in (positive, negative)]
    directions = [np.mean([placed.direction for placed in pole], axis=0) for pole in poles]
    replicates = [np.mean([placed.replicates for placed in pole], axis=0) for pole in poles]
    axis, replicated_axes = unit_length(directions[0] - directions[1]), unit_length(replicates[0] - replicates[1])
    fewest_units = min(sum(placed.n_units for placed in pole) for pole in poles)
    for word in tracked(words, "Axis", "words", places.space.progress):
        placed = places.of_word(word)
        score = placed.direction @ axis
        # A replicate has the noise twice over, which shrinks all its cosines, and with them their spread.
        shrinkage = max(np.mean(placed.replicates @ placed.direction) * np.mean(replicated_axes @ axis), 0.1)
        replicated = np.sum(placed.replicates * replicated_axes, axis=1)
        replicated = score + (replicated - replicated.mean()) / shrinkage
        yield (score, *interval_around(score, replicated, prob, min(placed.n_units, fewest_units)))
