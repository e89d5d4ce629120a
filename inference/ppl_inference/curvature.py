"""Intervals from curvature, for a small block of parameters: Newton's method to the mode, and a sandwich around it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

_MOST_STEPS = 50
_LONGEST_STEP = 1.5  # in any one parameter
_NEGLIGIBLE_GAIN = 2e-3  # in the log-density. The mode is then within a tenth of a standard error.
_LEAST_CURVATURE = 0.05


class Derivatives(NamedTuple):
    """Of a log-posterior, at one value of the parameters."""

    log_density: float
    gradient: np.ndarray
    curvature: np.ndarray  # minus the Hessian
    details: Any  # whatever else the caller computes with them


def newton(derivatives_at: Callable[[np.ndarray], Derivatives], start: np.ndarray) -> tuple[np.ndarray, Derivatives]:
    """The mode near `start`, and the derivatives there. A step that does not climb is halved."""
    position, here = start, derivatives_at(start)
    length = 1.0
    for _ in range(_MOST_STEPS):
        step = inverse(here.curvature) @ here.gradient
        if length * (step @ here.gradient) / 2 < _NEGLIGIBLE_GAIN:
            break
        step *= length / max(np.abs(step).max() / _LONGEST_STEP, 1)
        there = derivatives_at(position + step)
        if there.log_density > here.log_density and np.isfinite(there.curvature).all():
            position, here, length = position + step, there, 1.0
        else:
            length /= 2
    return position, here


def inverse(curvature: np.ndarray) -> np.ndarray:
    """A mixture's density is not concave everywhere, so each eigenvalue is made positive first."""
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return (vectors / np.maximum(np.abs(values), _LEAST_CURVATURE)) @ vectors.T


def sandwich(curvature: np.ndarray, prior_curvature: np.ndarray, scores: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The covariance of the mode, where only whole units are taken to be independent.

    Args:
        scores: (rows, parameters), the gradient of each row's log-likelihood.
        units: each row's, numbered from 0.
    """
    bread = inverse(curvature)
    by_unit = unit_sums(scores, units)
    n_units = len(by_unit)
    n_fitted = np.trace(bread @ (curvature - prior_curvature))  # fitted parameters make the scores too small
    inflation = n_units / max(n_units - n_fitted, n_units / 2)
    return bread @ (inflation * by_unit.T @ by_unit + prior_curvature) @ bread


def within_prior(covariance: np.ndarray, prior_curvature: np.ndarray) -> np.ndarray:
    """The covariance, but no wider than the prior in any direction.

    Where a mixture's likelihood is flat or bends the wrong way, curvature says that the data took knowledge away.
    """
    root = np.linalg.cholesky(inverse(prior_curvature))
    whitened = np.linalg.solve(root, np.linalg.solve(root, covariance).T)
    values, vectors = np.linalg.eigh(whitened)
    directions = root @ vectors
    return (directions * values.clip(0, 1)) @ directions.T


def unit_sums(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Add up the rows of each unit."""
    n_rows = len(units)
    return sparse.csr_array((np.ones(n_rows, values.dtype), (units, np.arange(n_rows)))) @ values
