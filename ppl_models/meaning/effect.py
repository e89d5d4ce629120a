"""The size of one word's change, and its interval.

With a and b the word's mean uses in two groups, the change is |a - b|^2 / |a + b|^2. That is 0 where they agree, and 1
where they are at right angles. More groups are averaged in pairs.

Noise would make the means of a rare word look far apart. So the squares are made only of products between different
units, in which the noise cancels.
"""

import numpy as np
from scipy.special import stdtrit

_MOST_BLOCKS = 50  # more units than this are gathered into blocks, which keeps the jackknife quick


def effect(
    uses: np.ndarray, units: np.ndarray, groups: np.ndarray, sizes: np.ndarray, prob: float
) -> tuple[float, float, float]:
    """The change, and its interval from a jackknife over the units. Each argument has an entry for each cell.

    A cell counts by the root of its `sizes`, so that one long speech cannot speak for its group.
    """
    _, groups, n_cells = np.unique(groups, return_inverse=True, return_counts=True)
    blocks = _blocks(units, groups)
    weights = np.sqrt(sizes, dtype=np.float32)[:, None]
    sums = np.zeros((blocks.max() + 1, len(n_cells), uses.shape[1] + 1))
    order = np.lexsort((groups, blocks))
    starts = np.flatnonzero(np.diff(blocks[order] * len(n_cells) + groups[order], prepend=-1))
    sums[blocks[order][starts], groups[order][starts]] = np.add.reduceat(
        np.hstack([weights * uses, weights])[order], starts
    )

    pairs = _products_between_blocks(sums[..., -1:])
    mean_products = _products_between_blocks(sums[..., :-1]) / np.where(pairs > 1e-6, pairs, np.nan)
    is_same_group = np.eye(len(n_cells), dtype=bool)
    within = mean_products[:, is_same_group].mean(axis=1)
    across = mean_products[:, ~is_same_group].mean(axis=1)
    # Where a word's contexts are hardly distinct, |a + b| is near 0. Its noise is then the least that is divided by.
    noise = uses.var(axis=0).sum() * np.mean(1 / n_cells)
    change, *jackknifed = (within - across) / np.maximum(within + across, max(noise, 1e-9))

    error = np.sqrt((len(jackknifed) - 1) * np.var(jackknifed))
    reach = error * stdtrit(min(n_cells.min(), _MOST_BLOCKS) - 1, (1 + prob) / 2)
    return change, change - reach, change + reach


def _blocks(units: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each cell's block. Units are dealt out group by group, so that every group is spread over the blocks."""
    _, first_cell, unit = np.unique(units, return_index=True, return_inverse=True)
    turn = np.argsort(np.argsort(groups[first_cell], kind="stable"))
    return turn[unit] % _MOST_BLOCKS


def _products_between_blocks(sums: np.ndarray) -> np.ndarray:
    """From (blocks, groups, dim), each pair of groups' products, summed over all pairs of distinct blocks.

    The result is (1 + blocks, groups, groups): with all the blocks, and then with each left out in turn.
    """
    total = sums.sum(axis=0)
    within = sums @ sums.mT
    between = total @ total.T - within.sum(axis=0)
    with_the_rest = sums @ total.T - within
    return np.concatenate([between[None], between - with_the_rest - with_the_rest.mT])
