"""Permutation tests of "no difference between the groups", for one word or for thousands.

Units that are in one group trade their groups with one another. A unit that is in several, such as a speaker who
returns each year, trades only among its own cells.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ppl_inference.runtime.executors import usable_cores
from ppl_inference.runtime.native import inner, jit
from ppl_inference.runtime.progress import tracked
from ppl_models.words.groups import UnitUses

_ENOUGH_EXCEEDANCES = 50  # after which a p-value is known to about a seventh of itself
_FIRST_ROUND = 1000
_SHUFFLES_PER_WORD = 100  # the most for one word is this times the number of words, which is ample for Bonferroni
_FEWEST_AT_THE_LIMIT = 10_000
_WORK = 3e8  # cells to shuffle in a round, unless the words' q-values need more
_SMALLEST_Q = 0.002


class Sample(NamedTuple):
    """What a test takes. Cells that may trade groups are consecutive, and `strata` has their boundaries."""

    deviations: np.ndarray  # (cells, dim) float32, which sum to 0
    groups: np.ndarray
    strata: np.ndarray


def sample_of(cells: UnitUses, sums: np.ndarray) -> Sample:
    """From each cell's sum of some vectors. Its weight is the square root of its tokens, which are correlated."""
    is_in_one_group = np.bincount(cells.unit)[cells.unit] == 1
    stratum = np.where(is_in_one_group, -1, cells.unit)
    order = np.argsort(stratum, kind="stable")
    boundaries = np.r_[0, 1 + np.flatnonzero(np.diff(stratum[order])), len(order)]

    # Each stratum is centred on its own mean. That removes a unit's fixed effect.
    sizes = cells.sizes[order, None]
    weights = np.sqrt(sizes)
    means = sums[order] / sizes
    centres = np.add.reduceat(weights * means, boundaries[:-1]) / np.add.reduceat(weights, boundaries[:-1])
    deviations = weights * (means - np.repeat(centres, np.diff(boundaries), axis=0))
    groups = np.unique(cells.group, return_inverse=True)[1]
    return Sample(deviations.astype(np.float32), groups[order], boundaries)


def p_values(
    sample_for: Callable[[int], Sample], words: Sequence[int], seed: int, at_least: np.ndarray | float = 0.0
) -> np.ndarray:
    """A p-value for each word, by Besag and Clifford's sequential test.

    A word stops once enough shuffles have exceeded it. The work goes to the words that are left, in rounds, until their
    p-values are fine enough for Benjamini and Hochberg's correction.

    `at_least` has the p-values of another test that the words must pass too. The larger of the two is returned, so a
    word also stops once no more shuffles could raise it above that.
    """
    exceeded, shuffles, n_cells = np.zeros((3, len(words)), np.int64)
    most = max(_SHUFFLES_PER_WORD * len(words), _FEWEST_AT_THE_LIMIT)

    def extend(i: int, limit: int) -> None:
        sample = sample_for(words[i])
        rng = np.random.default_rng([seed, words[i], limit])
        more_exceeded, more = _shuffle(*sample, limit - shuffles[i], _ENOUGH_EXCEEDANCES - exceeded[i], rng)
        exceeded[i] += more_exceeded
        shuffles[i] += more
        n_cells[i] = len(sample.groups)

    left = np.arange(len(words))
    limit = _FIRST_ROUND
    with ThreadPoolExecutor(usable_cores()) as pool:
        while len(left):
            done = pool.map(extend, left, [limit] * len(left))
            for _ in tracked(left, f"Up to {limit:,} shuffles", "words"):
                next(done)
            left = np.flatnonzero((exceeded < _ENOUGH_EXCEEDANCES) & (at_least * shuffles < _ENOUGH_EXCEEDANCES))
            needed = len(words) / (max(len(left), 1) * _SMALLEST_Q)
            affordable = _WORK / max(n_cells[left].sum(), 1)
            next_limit = int(min(max(needed, affordable), most, 10 * limit))
            if next_limit < 1.5 * limit:
                break
            limit = next_limit
    own = np.where(exceeded >= _ENOUGH_EXCEEDANCES, exceeded / shuffles, (exceeded + 1) / (shuffles + 1))
    return np.maximum(own, at_least)


@jit
def _shuffle(
    deviations: np.ndarray, groups: np.ndarray, strata: np.ndarray, most: int, enough: int, rng: np.random.Generator
) -> tuple[int, int]:
    """How many shuffles had a statistic at least as large as the observed one, and how many were made."""
    groups = groups.copy()
    sizes = np.bincount(groups)
    squares = (deviations * deviations).sum(axis=1)
    sums = np.empty((len(sizes), deviations.shape[1]), np.float32)
    by_dim = np.empty((2, deviations.shape[1]))
    observed = _statistic(deviations, squares, groups, sizes, sums, by_dim)
    threshold = observed - 1e-4 * squares.mean()  # a tie counts, whatever the rounding
    exceeded = 0
    for done in range(1, most + 1):
        for stratum in range(len(strata) - 1):
            first = strata[stratum]
            for i in range(strata[stratum + 1] - 1, first, -1):
                j = first + int(rng.random() * (i - first + 1))
                groups[i], groups[j] = groups[j], groups[i]
        exceeded += _statistic(deviations, squares, groups, sizes, sums, by_dim) >= threshold
        if exceeded >= enough:
            return exceeded, done
    return exceeded, most


@inner
def _statistic(
    deviations: np.ndarray,
    squares: np.ndarray,
    groups: np.ndarray,
    sizes: np.ndarray,
    sums: np.ndarray,
    by_dim: np.ndarray,
) -> float:
    """The products of distinct cells in the same group, summed, and divided by that group's size.

    `sums` and `by_dim` are room to work in.
    """
    dim = deviations.shape[1]
    biggest = np.argmax(sizes)  # its sum need not be added up, as all the sums add up to 0
    sums[:] = 0
    total = 0.0
    for cell in range(len(groups)):
        group = groups[cell]
        total -= squares[cell] / sizes[group]
        if group != biggest:
            own_sum = sums[group]
            deviation = deviations[cell]
            for d in range(dim):
                own_sum[d] += deviation[d]
    by_dim[:] = 0
    weighted_squares = by_dim[0]
    of_the_others = by_dim[1]
    for group in range(len(sizes)):
        own_sum = sums[group]
        weight = 1 / sizes[group]
        for d in range(dim):
            value = np.float64(own_sum[d])
            weighted_squares[d] += weight * value * value
            of_the_others[d] += value
    for d in range(dim):
        total += weighted_squares[d] + of_the_others[d] ** 2 / sizes[biggest]
    return total
