"""Each cell's distribution as shares of a few values, for any likelihood that has a `log_prob`.

All the cells begin with one grid, which is even on the log scale. That is too coarse for a narrow distribution, such as
that of a Poisson count near 10,000, so such a cell's grid is drawn in around its mass until it shows its shape.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_REACH = 4  # the first grid goes this many times beyond the training values
_CROWDED = 10  # a node that has this many times an even share is too wide
_NEGLIGIBLE = 1e-7  # of the mass
_MOST_ROUNDS = 5


class Grid(NamedTuple):
    """Node k stands for the values from edge k to edge k + 1. The axes of rows and items may have length 1."""

    nodes: np.ndarray
    edges: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.edges, axis=0)


class Discretised(NamedTuple):
    """The distribution of each cell in some rows: P(x > 0), and how that is shared among the nodes of a `Grid`."""

    presence: np.ndarray  # (rows, items)
    shares: np.ndarray  # (nodes, rows, items)
    nodes: np.ndarray
    edges: np.ndarray

    def mean(self, of_nodes: np.ndarray) -> np.ndarray:
        """That of a function of the value, given that the value is above 0."""
        return np.einsum("n...,n...", of_nodes.astype(np.float32), self.shares)


def wide_grid(least: float, most: float, n_nodes: int, is_continuous: bool) -> Grid:
    """For values that lie within these bounds. It takes the small counts one by one."""
    if is_continuous:
        return _between(np.full((1, 1), least / _REACH), np.full((1, 1), most * _REACH), n_nodes, is_continuous)
    counts = np.unique(np.geomspace(1, most * _REACH, n_nodes).round())
    edges = np.r_[0, (counts[1:] + counts[:-1]) // 2, counts[-1]] + 0.5
    return Grid(counts[:, None, None], edges[:, None, None])


def resolved(evaluate: Callable[[np.ndarray, np.ndarray], Any], grid: Grid, is_continuous: bool) -> Discretised:
    """`evaluate` gives the presence and the shares, from the nodes and their widths."""
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        presence, shares = map(np.asarray, evaluate(grid.nodes.astype(np.float32), grid.widths.astype(np.float32)))
        is_coarse = np.any((shares > _CROWDED / len(shares)) & (is_continuous | (grid.widths > 1)), axis=0)
        if not rounds_left or not is_coarse.any():
            break
        closer = _drawn_in(grid, shares, is_continuous)
        grid = Grid(*(np.where(is_coarse, new, old) for new, old in zip(closer, grid, strict=True)))
    return Discretised(presence, shares, *grid)


def _drawn_in(grid: Grid, shares: np.ndarray, is_continuous: bool) -> Grid:
    """To the nodes that have mass, and one more on each side."""
    n_nodes = len(shares)
    has_mass = shares > _NEGLIGIBLE
    first = np.maximum(np.argmax(has_mass, axis=0) - 1, 0)
    stop = np.minimum(n_nodes - np.argmax(has_mass[::-1], axis=0) + 1, n_nodes)
    low, high = np.take_along_axis(grid.edges, np.array([first, stop]), axis=0)
    return _between(low, high, n_nodes, is_continuous)


def _between(low: np.ndarray, high: np.ndarray, n_nodes: int, is_continuous: bool) -> Grid:
    """For counts, each node gets one whole number, and the rest of the range is shared out on the log scale."""
    if is_continuous:
        edges = np.geomspace(low, high, n_nodes + 1)
        return Grid((edges[1:] + edges[:-1]) / 2, edges)
    rest = np.geomspace(low, np.maximum(high - n_nodes, low), n_nodes + 1) - low
    edges = low + np.arange(n_nodes + 1)[:, None, None] + rest.round()
    return Grid(((edges[1:] + edges[:-1]) / 2).round(), edges)
