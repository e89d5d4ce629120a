"""Where a word stands, by the mean of its uses: its neighbours in each group, and its place on an axis.

Their uncertainty comes from weighing the units at random, as a bootstrap does, while the words of the contexts keep
their vectors. An interval is centred on the estimate, because a resampled mean is noisier than the real one, and all
its cosines are smaller.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_models.core.labels import largest
from ppl_models.core.scores import interval_around
from ppl_models.core.vectors import unit_length
from ppl_models.meaning.groups import Grouping
from ppl_models.meaning.space import WordSpace, sum_uses

_REPLICATES = 200
_MOST_WEIGHTS = 20_000  # beyond so many units, distant ones share a weight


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
    token_groups = grouping.token_groups(space.text)
    positions = space.positions(word)
    tables = {}
    for group in np.unique(token_groups[positions][token_groups[positions] >= 0]):
        in_group = np.bincount(space.text.tokens[token_groups == group], minlength=len(vocabulary))
        in_group[word] = 0
        candidates = np.flatnonzero((space.word_counts >= min_count) & (in_group > 0))
        own = positions[token_groups[positions] == group]
        table = _nearest(places.of(own), space.mean_uses[candidates], n, prob).assign(tokens=len(own))
        tables[grouping.labels[group]] = table.set_axis(vocabulary[candidates[table.index]])
    return pd.concat(tables, names=[grouping.labels.name, "neighbour"])


def _nearest(placed: Placed, candidates: np.ndarray, n: int, prob: float) -> pd.DataFrame:
    cosines = candidates @ placed.direction
    replicates = placed.replicates @ candidates.T
    best = largest(cosines, n)
    lower, upper = interval_around(cosines[best], replicates[:, best], prob, placed.n_units)
    last_place = np.sort(replicates, axis=1)[:, len(cosines) - len(best) :][:, :1]
    p_top = np.mean(replicates[:, best] >= last_place, axis=0) if placed.n_units > 1 else np.nan
    return pd.DataFrame({"cosine": cosines[best], "lower": lower, "upper": upper, "p_top": p_top}, best, dtype=float)


def axis_scores(
    places: Places, positive: np.ndarray, negative: np.ndarray, words: np.ndarray, prob: float
) -> Iterator[tuple[float, float, float]]:
    """For each word: its cosine with the line from the negative words to the positive ones, and the interval."""
    poles = [[places.of(places.space.positions(word)) for word in pole] for pole in (positive, negative)]
    directions = [np.mean([placed.direction for placed in pole], axis=0) for pole in poles]
    replicates = [np.mean([placed.replicates for placed in pole], axis=0) for pole in poles]
    axis, replicated_axes = unit_length(directions[0] - directions[1]), unit_length(replicates[0] - replicates[1])
    fewest_units = min(sum(placed.n_units for placed in pole) for pole in poles)
    for word in words:
        placed = places.of(places.space.positions(word))
        score = placed.direction @ axis
        replicated = np.sum(placed.replicates * replicated_axes, axis=1)
        yield (score, *interval_around(score, replicated, prob, min(placed.n_units, fewest_units)))
