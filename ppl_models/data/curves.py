"""The bases of polynomials and smooths. They are learnt from every row of every host, whatever the rows' order."""

import math
from itertools import pairwise, product

import numpy as np
import pandas as pd
import scipy

from ppl_models.data.all_hosts import gather, total

_FEWEST_KNOTS = {1: 100, 2: 20}  # along each axis, by the number of axes
_QUANTILES = 40
_GRID_ENDS = 0.5  # standard deviations, to a multiple of which the grid's ends are rounded out
_CROWDED = 0.05  # the share of the points in one cell of the grid
_FINEST = 0.005  # standard deviations between knots
_POINTS_AT_ONCE = 10_000


def orthonormal_polynomials(x: np.ndarray, degree: int) -> np.ndarray:
    """The (powers, degree) coefficients of polynomials that are uncorrelated on `x`, each with variance 1."""
    powers = np.polynomial.polynomial.polyvander(x, degree) / np.sqrt(total(len(x)))
    triangle = np.linalg.qr(np.vstack(gather(np.linalg.qr(powers, mode="r"))), mode="r")
    return (np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[:, 1:]


def thin_plate_basis(points: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Wood's thin plate regression spline, as a grid of knots and each basis function's values there.

    The bending energy of a sum of these functions is the sum of its squared coefficients, so an independent normal
    prior is the usual penalty. On `points` they are uncorrelated with any plane, and their variances add up to 1.
    """
    n_axes = points.shape[1]
    side = max(_FEWEST_KNOTS[n_axes], math.ceil(2 * size ** (1 / n_axes)))
    if n_axes == 2:
        grid = _grid_on_a_plane(points, side)
        return grid, _basis_at(grid, points, size)
    grid = _grid_on_a_line(points, side)
    knots = _near_quantiles(grid, points, max(_QUANTILES, 2 * size))  # or a long tail would take most of the functions
    return grid, spline(knots, _basis_at(knots, points, size), grid)


def _basis_at(knots: np.ndarray, points: np.ndarray, size: int) -> np.ndarray:
    """The smoothest functions that bend only at the knots, by their values there."""
    n_axes = points.shape[1]
    distances = scipy.spatial.distance.cdist(knots, knots)
    kernel = distances**3 if n_axes == 1 else scipy.special.xlogy(distances**2, distances)
    plane = np.column_stack([np.ones(len(knots)), knots])
    bends = scipy.linalg.null_space(plane.T)
    energies, directions = np.linalg.eigh(bends.T @ kernel @ bends)
    curved = bends @ directions * np.sqrt(energies.clip(0))

    products = _mean_products(knots, np.hstack([plane, curved]), points)
    n_flat = 1 + n_axes
    on_plane = np.linalg.lstsq(products[:n_flat, :n_flat], products[:n_flat, n_flat:])[0]
    variances, components = np.linalg.eigh(products[n_flat:, n_flat:] - products[n_flat:, :n_flat] @ on_plane)
    largest = np.flatnonzero(variances > 1e-10 * variances[-1])[::-1][: size - n_flat]
    return (curved - plane @ on_plane) @ components[:, largest] / np.sqrt(variances[largest].sum())


def spline(knots: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The functions that bend least among all that have these values at the knots."""
    return _interpolator(knots, values)(points)


def gives_places_away(knots: np.ndarray) -> bool:
    """Whether these are a surface's knots, and are not evenly spaced along each axis."""
    return knots.shape[1] == 2 and not all(np.allclose(np.diff(np.unique(axis), 2), 0) for axis in knots.T)


def _grid_on_a_line(points: np.ndarray, side: int) -> np.ndarray:
    """Even ones, and more between two that have many of the rows between them, as where a covariate is skewed."""
    (even,) = _even_axes(points, side)
    shares = total(np.histogram(points, even)[0]) / total(len(points))
    n_parts = np.where(shares > _CROWDED, shares * side, 1).clip(1, max((even[1] - even[0]) / _FINEST, 1)).astype(int)
    parts = [np.linspace(*ends, n, endpoint=False) for ends, n in zip(pairwise(even), n_parts, strict=True)]
    return np.concatenate([*parts, even[-1:]])[:, None]


def _grid_on_a_plane(points: np.ndarray, side: int) -> np.ndarray:
    """An even grid, which says nothing of any site. It is twice as fine if the sites crowd into a few of its cells."""
    sizes = total(np.histogramdd(np.unique(points, axis=0), _even_axes(points, side))[0])
    is_crowded = sizes.max() > max(_CROWDED * sizes.sum(), side)
    return np.array(list(product(*_even_axes(points, 2 * side if is_crowded else side))))


def _near_quantiles(grid: np.ndarray, points: np.ndarray, n_quantiles: int) -> np.ndarray:
    """The knots of the grid just below so many evenly spaced quantiles, and that just above the largest point."""
    rows_up_to = np.cumsum(total(np.histogram(points, grid[:, 0])[0]))
    cells = np.searchsorted(rows_up_to, np.linspace(1, rows_up_to[-1], n_quantiles))
    return grid[np.union1d(cells[:-1], cells[-1] + 1)]


def _even_axes(points: np.ndarray, side: int) -> list[np.ndarray]:
    """Over all the standardised points. Their ends are round numbers."""
    lows = np.floor(np.min(gather(points.min(axis=0)), axis=0) / _GRID_ENDS) * _GRID_ENDS
    highs = np.ceil(np.max(gather(points.max(axis=0)), axis=0) / _GRID_ENDS) * _GRID_ENDS
    return list(np.linspace(lows, highs, side).T)


def _mean_products(knots: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each pair of splines, the mean over the points of their product."""
    distinct = pd.DataFrame(points).value_counts(sort=False).sort_index()
    places = distinct.index.to_frame().to_numpy()
    counts = distinct.to_numpy()
    interpolate = _interpolator(knots, values)
    products = np.zeros((values.shape[1],) * 2)
    for start in range(0, len(places), _POINTS_AT_ONCE):
        part = slice(start, start + _POINTS_AT_ONCE)
        splines = interpolate(places[part])
        products += splines.T * counts[part] @ splines
    return total(products) / total(len(points))


def _interpolator(knots: np.ndarray, values: np.ndarray) -> "scipy.interpolate.RBFInterpolator":
    kernel = "cubic" if knots.shape[1] == 1 else "thin_plate_spline"
    return scipy.interpolate.RBFInterpolator(knots, values, kernel=kernel)
