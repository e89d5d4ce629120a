"""The bases of polynomials and smooths. They are learnt from every row of every host, whatever the rows' order."""

import math
from itertools import product

import numpy as np
import pandas as pd
import scipy

from ppl_models.data.all_hosts import gather, total

_FEWEST_KNOTS = {1: 100, 2: 20}  # along each axis, by the number of axes
_GRID_ENDS = 0.5  # standard deviations, to a multiple of which the grid is widened
_POINTS_AT_ONCE = 10_000


def orthonormal_polynomials(x: np.ndarray, degree: int) -> np.ndarray:
    """The (powers, degree) coefficients of polynomials that are uncorrelated on `x`, each with variance 1."""
    powers = np.polynomial.polynomial.polyvander(x, degree) / np.sqrt(total(len(x)))
    triangle = np.linalg.qr(np.vstack(gather(np.linalg.qr(powers, mode="r"))), mode="r")
    return (np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[:, 1:]


def thin_plate_basis(points: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Wood's thin plate regression spline, as knots and each basis function's values there.

    The bending energy of a sum of these functions is the sum of its squared coefficients, so an independent normal
    prior is the usual penalty. On `points` they are uncorrelated with any plane, and their variances add up to 1.
    """
    n_axes = points.shape[1]
    knots = _even_grid(points, max(_FEWEST_KNOTS[n_axes], math.ceil(2 * size ** (1 / n_axes))))
    distances = scipy.spatial.distance.cdist(knots, knots)
    kernel = distances**3 if n_axes == 1 else scipy.special.xlogy(distances**2, distances)
    plane = np.column_stack([np.ones(len(knots)), knots])
    bends = scipy.linalg.null_space(plane.T)
    energies, directions = np.linalg.eigh(bends.T @ kernel @ bends)
    curved = bends @ directions * np.sqrt(energies.clip(0))

    products, n_flat = _mean_products(knots, np.hstack([plane, curved]), points), 1 + n_axes
    on_plane = np.linalg.lstsq(products[:n_flat, :n_flat], products[:n_flat, n_flat:])[0]
    variances, components = np.linalg.eigh(products[n_flat:, n_flat:] - products[n_flat:, :n_flat] @ on_plane)
    largest = np.flatnonzero(variances > 1e-10 * variances[-1])[::-1][: size - n_flat]
    return knots, (curved - plane @ on_plane) @ components[:, largest] / np.sqrt(variances[largest].sum())


def spline(knots: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The functions that bend least among all that have these values at the knots."""
    return _interpolator(knots, values)(points)


def is_even(knots: np.ndarray) -> bool:
    """Whether they are evenly spaced along each axis, and so say nothing of any row's place."""
    return all(np.allclose(np.diff(np.unique(axis), 2), 0) for axis in knots.T)


def _even_grid(points: np.ndarray, side: int) -> np.ndarray:
    """Over all the standardised points. Its ends are round numbers."""
    lows = np.floor(np.min(gather(points.min(axis=0)), axis=0) / _GRID_ENDS) * _GRID_ENDS
    highs = np.ceil(np.max(gather(points.max(axis=0)), axis=0) / _GRID_ENDS) * _GRID_ENDS
    return np.array(list(product(*np.linspace(lows, highs, side).T)))


def _mean_products(knots: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each pair of splines, the mean over the points of their product."""
    distinct = pd.DataFrame(points).value_counts(sort=False).sort_index()
    places, counts = distinct.index.to_frame().to_numpy(), distinct.to_numpy()
    interpolate, products = _interpolator(knots, values), np.zeros((values.shape[1],) * 2)
    for start in range(0, len(places), _POINTS_AT_ONCE):
        part = slice(start, start + _POINTS_AT_ONCE)
        splines = interpolate(places[part])
        products += splines.T * counts[part] @ splines
    return total(products) / total(len(points))


def _interpolator(knots: np.ndarray, values: np.ndarray) -> "scipy.interpolate.RBFInterpolator":
    kernel = "cubic" if knots.shape[1] == 1 else "thin_plate_spline"
    return scipy.interpolate.RBFInterpolator(knots, values, kernel=kernel)
