"""The size of one word's change, with a jackknife interval.

With a and b the word's mean context vectors in two groups,

    change = |a - b|^2 / |a + b|^2 = (within - across) / (within + across),

where within is the mean of a . a and b . b, and across is a . b. That is 0 where they agree, and 1 where they are at
right angles. With more groups, both are means over all of them.

Sampling noise inflates a . a, most of all for a rare word. So each inner product is a U-statistic: a mean over pairs
of distinct units, which is unbiased. The interval is from a delete-a-group jackknife, whose groups of units are
called blocks here.
"""

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

_MOST_BLOCKS = 50  # more units than this are gathered into blocks, which keeps the jackknife quick
_CELLS_AT_ONCE = 1_000_000


def effect(
    uses: np.ndarray, units: np.ndarray, groups: np.ndarray, sizes: np.ndarray, prob: float | None
) -> tuple[float, float, float, float]:
    """The change, and with `prob` its interval and its standard error, from a jackknife over the units.

    Each array has an entry for each cell, which is one unit in one group. Its weight is the square root of its
    `sizes`, so that no long unit dominates.
    """
    _, groups, n_cells = np.unique(groups, return_inverse=True, return_counts=True)
    weights = np.sqrt(sizes, dtype=np.float32)[:, None]
    sums, members = _sum_by_block(np.hstack([weights * uses, weights]), _blocks(units, groups), groups)
    products = _Products(sums[..., :-1], members, len(n_cells))
    pairs = _Products(sums[..., -1:], members, len(n_cells))

    means = _mean_products(products.between, pairs.between)
    totals = np.array([[means.trace(), means.sum()]])
    if prob is not None:
        totals = np.vstack([totals, totals + _shifts_by_block(products, pairs, means, members)])
    within = totals[:, 0] / len(n_cells)
    across = (totals[:, 1] - totals[:, 0]) / (len(n_cells) * (len(n_cells) - 1))
    # Where a word's contexts are hardly distinct, |a + b| is near 0. The sampling variance is a floor for it.
    noise = uses.var(axis=0).sum() * np.mean(1 / n_cells)
    change, *jackknifed = (within - across) / np.maximum(within + across, max(noise, 1e-9))
    if prob is None:
        return change, np.nan, np.nan, np.nan

    error = np.sqrt((len(jackknifed) - 1) * np.var(jackknifed))
    half_width = error * stdtrit(min(n_cells.min(), _MOST_BLOCKS) - 1, (1 + prob) / 2)
    return change, change - half_width, change + half_width, error


def _blocks(units: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each cell's block. The assignment is systematic and stratified, so every group is spread over the blocks."""
    _, first_cell, unit = np.unique(units, return_index=True, return_inverse=True)
    turn = np.argsort(np.argsort(groups[first_cell], kind="stable"))
    return turn[unit] % _MOST_BLOCKS


def _sum_by_block(values: np.ndarray, blocks: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each block's sum for each of its groups, as (blocks, slots, dim), and the group in each slot.

    Of many groups, a block has only a few, so the table is ragged. It is padded with absent groups, whose sums are 0.
    """
    is_absent = np.ones((blocks.max() + 1, groups.max() + 1), bool)
    is_absent[blocks, groups] = False
    n_slots = np.sum(~is_absent, axis=1).max()
    members = np.argsort(is_absent, axis=1, kind="stable")[:, :n_slots]
    slots = np.cumsum(~is_absent, axis=1)[blocks, groups] - 1
    sums = _add_rows(values, blocks * n_slots + slots, members.size)
    return sums.reshape(*members.shape, -1), members


def _add_rows(values: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
    one_hot = sparse.csc_array((np.ones(len(bins)), bins, np.arange(len(bins) + 1)), (n_bins, len(bins)))
    return one_hot @ values


class _Products:
    """The groups' Gram matrix without the same-block terms: between[g, h] = sum over i != j of s[i, g] . s[j, h]."""

    def __init__(self, sums: np.ndarray, members: np.ndarray, n_groups: int) -> None:
        self._sums = sums
        self._members = members
        self._totals = _add_rows(sums.reshape(members.size, -1), members.ravel(), n_groups)
        self._within = sums @ sums.mT
        pair = members[:, :, None] * n_groups + members[:, None, :]
        within_blocks = np.bincount(pair.ravel(), self._within.ravel(), n_groups**2)
        self.between = self._totals @ self._totals.T - within_blocks.reshape(n_groups, n_groups)

    def without_each(self, blocks: slice) -> np.ndarray:
        """(blocks, slots, groups): the rows of `between` that change when a block is left out."""
        members = self._members[blocks]
        with_all = self._sums[blocks] @ self._totals.T
        rows = self.between[members] - with_all
        own = _own_columns(members)
        rows[own] += 2 * self._within[blocks] - with_all[own].mT
        return rows


def _own_columns(members: np.ndarray) -> tuple[np.ndarray, ...]:
    """The index that takes each block's own groups, as (blocks, slots, slots), from (blocks, slots, groups)."""
    n_blocks, n_slots = members.shape
    return np.arange(n_blocks)[:, None, None], np.arange(n_slots)[:, None], members[:, None, :]


def _mean_products(products: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return products / np.where(pairs > 1e-6, pairs, np.nan)


def _shifts_by_block(products: _Products, pairs: _Products, means: np.ndarray, members: np.ndarray) -> np.ndarray:
    """(blocks, 2): what leaving each block out adds to the trace of `means`, and to its sum."""
    shifts = np.empty((len(members), 2))
    step = max(_CELLS_AT_ONCE // (members.shape[1] * len(means)), 1)
    for start in range(0, len(members), step):
        blocks = slice(start, start + step)
        rows = _mean_products(products.without_each(blocks), pairs.without_each(blocks)) - means[members[blocks]]
        own = rows[_own_columns(members[blocks])]
        shifts[blocks, 0] = own.trace(axis1=1, axis2=2)
        shifts[blocks, 1] = 2 * rows.sum(axis=(1, 2)) - own.sum(axis=(1, 2))  # the columns change as the rows do
    return shifts
