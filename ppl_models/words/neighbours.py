"""A word's mean context vector: its nearest neighbours in each group, and its projection on an axis.

The intervals are from Rubin's Bayesian bootstrap over the units, with the context words' own vectors taken as given.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError, preview, report, show
from ppl_models.core.labels import largest
from ppl_models.core.scores import interval_around, interval_of_chosen
from ppl_models.core.vectors import unit_length
from ppl_models.data.corpus import Corpus
from ppl_models.words.change import MIN_COUNT
from ppl_models.words.groups import Grouping, independent_parts, unit_codes
from ppl_models.words.space import WordSpace, sum_uses

_REPLICATES = 200
_MOST_WEIGHTS = 20_000  # beyond so many units, distant ones share a weight
_RUNNERS_UP = 40  # candidates beyond the listed neighbours, which may outrank them in a replicate
_REMEMBERED_WORDS = 1000


class MeanUse(NamedTuple):
    """A word's mean use, less that of all words."""

    direction: np.ndarray  # (dim,)
    replicates: np.ndarray  # (replicates, dim)
    n_units: int


class Bootstrap:
    """Mean uses of words, with replicates in which all words share each unit's weight."""

    def __init__(self, space: WordSpace, token_units: np.ndarray, seed: int) -> None:
        self.space = space
        self.token_units = token_units  # -1 leaves a token out
        shape = _REPLICATES, min(token_units.max() + 1, _MOST_WEIGHTS)
        self._weights = np.random.default_rng(seed).standard_exponential(shape, np.float32)

    def of_word(self, word: int) -> MeanUse:
        return self.of(self.space.positions(word))

    def of(self, positions: np.ndarray) -> MeanUse:
        """From these tokens of one word. A unit's weight is the square root of its tokens, so none dominates."""
        positions = positions[self.token_units[positions] >= 0]
        units, unit_of_token, sizes = np.unique(self.token_units[positions], return_inverse=True, return_counts=True)
        sums = sum_uses(self.space.text, self.space.vectors, positions, unit_of_token, len(units))
        weighted = (sums / sizes[:, None] - self.space.typical_use) * np.sqrt(sizes)[:, None]
        replicates = self._weights[:, units % _MOST_WEIGHTS] @ weighted.astype(np.float32)
        return MeanUse(unit_length(weighted.sum(axis=0)), unit_length(replicates), len(units))


def neighbours_by_group(
    space: WordSpace,
    grouping: Grouping,
    vocabulary: pd.Index,
    word: int,
    n: int,
    min_count: int,
    prob: float,
    seed: int,
) -> pd.DataFrame:
    """By (group, neighbour). The candidates keep their corpus-wide means, so that the groups can be compared."""
    if not len(grouping.cells(space.text, space.positions(word)).sizes):
        raise DataError(f"No document that has {show(vocabulary[word])} has a group. Give those documents one.")
    if np.delete(space.word_counts, word).max(initial=0) < min_count:
        raise DataError(f"No other word has {min_count} uses. Lower `min_count`.")
    bootstrap = Bootstrap(space, np.repeat(grouping.unit, np.diff(space.text.offsets)), seed)
    mean_of = lru_cache(_REMEMBERED_WORDS)(bootstrap.of_word)
    tables = {}
    by_group = grouping.positions_by_group(space.text)
    for group, positions in enumerate(tracked(by_group, "Neighbours", "groups")):
        tokens = space.text.tokens[positions]
        own = positions[tokens == word]
        if not len(own):
            continue
        candidates = np.unique(tokens[(tokens != word) & (space.word_counts[tokens] >= min_count)])
        mean = bootstrap.of(own)
        shortlist = candidates[largest(space.mean_uses[candidates] @ mean.direction, n + _RUNNERS_UP)]
        table = _nearest(mean, [mean_of(candidate) for candidate in shortlist], n, prob).assign(tokens=len(own))
        tables[grouping.labels[group]] = table.set_axis(vocabulary[shortlist[table.index]])
    return pd.concat(tables, names=[grouping.labels.name, "neighbour"])


def _nearest(mean: MeanUse, candidates: list[MeanUse], n: int, prob: float) -> pd.DataFrame:
    cosines = np.array([candidate.direction @ mean.direction for candidate in candidates])
    replicates = np.array([np.sum(candidate.replicates * mean.replicates, axis=1) for candidate in candidates])
    replicates = replicates.reshape(len(candidates), _REPLICATES).T
    best = largest(cosines, n)
    lower, upper = interval_of_chosen(cosines[best], replicates[:, best], prob, mean.n_units)
    last_place = np.sort(replicates, axis=1)[:, len(cosines) - len(best) :][:, :1]
    p_top = np.mean(replicates[:, best] >= last_place, axis=0) if mean.n_units > 1 else np.nan
    return pd.DataFrame({"cosine": cosines[best], "lower": lower, "upper": upper, "p_top": p_top}, best, dtype=float)


def axis_table(
    space: WordSpace,
    corpus: Corpus,
    poles: list[np.ndarray],
    words: np.ndarray | None,
    unit: Any,
    prob: float,
    seed: int,
) -> pd.DataFrame:
    """The table of `axis`, for these words or for all that are frequent enough. `poles` are its two ends."""
    positive, negative = poles
    if len(at_both_ends := np.intersect1d(positive, negative)):
        raise ValueError(f"{preview(corpus.vocabulary[at_both_ends])} is at both ends of the axis. Keep it at one.")
    chosen = np.flatnonzero(space.word_counts >= MIN_COUNT) if words is None else words
    if not len(chosen):
        raise DataError(f"No word has {MIN_COUNT} uses. Name the `words` to place.")

    if unit is False or (unit is None and corpus.unit is None):
        token_units = independent_parts(space.text, np.arange(corpus.n_tokens))
    else:
        units = unit_codes(corpus, unit)
        if (units < 0).any():
            report(f"Documents without a unit are left out: {preview(corpus.ids[units < 0])}.")
        token_units = np.repeat(units, np.diff(space.text.offsets))
    scores = _axis_scores(Bootstrap(space, token_units, seed), positive, negative, chosen, prob)
    table = pd.DataFrame(scores, corpus.vocabulary[chosen].rename("word"), ["score", "lower", "upper"], dtype=float)
    return table.sort_values("score", ascending=False, kind="stable") if words is None else table


def _axis_scores(
    bootstrap: Bootstrap, positive: np.ndarray, negative: np.ndarray, words: np.ndarray, prob: float
) -> Iterator[tuple[float, float, float]]:
    """For each word: its cosine with the line from the negative words to the positive ones, and the interval."""
    poles = [[bootstrap.of_word(word) for word in pole] for pole in (positive, negative)]
    directions = [np.mean([mean.direction for mean in pole], axis=0) for pole in poles]
    replicates = [np.mean([mean.replicates for mean in pole], axis=0) for pole in poles]
    axis = unit_length(directions[0] - directions[1])
    replicated_axes = unit_length(replicates[0] - replicates[1])
    fewest_units = min(sum(mean.n_units for mean in pole) for pole in poles)
    for word in tracked(words, "Axis", "words"):
        mean = bootstrap.of_word(word)
        score = mean.direction @ axis
        # Correct for attenuation: a replicate has the noise twice over, which shrinks its cosines and their spread.
        shrinkage = max(np.mean(mean.replicates @ mean.direction) * np.mean(replicated_axes @ axis), 0.1)
        replicated = np.sum(mean.replicates * replicated_axes, axis=1)
        replicated = score + (replicated - replicated.mean()) / shrinkage
        yield (score, *interval_around(score, replicated, prob, min(mean.n_units, fewest_units)))
