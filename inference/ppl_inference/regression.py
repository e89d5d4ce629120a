"""Many small regressions on one design, in NumPy. They take milliseconds, where a compilation would take seconds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

Total = Callable[[np.ndarray], np.ndarray]  # adds up a statistic over the hosts that share the rows
_MOST_STEPS = 25
_LONGEST_STEP = 2.0  # on the logit scale
_FILLING_ROUNDS = 10


def logistic(
    design: np.ndarray, shares: np.ndarray, is_known: np.ndarray, precision: Any, total: Total = np.asarray
) -> np.ndarray:
    """The (outcomes, columns) weights at which expit(design @ weights.T) predicts the shares, by Newton's method.

    Args:
        design: (rows, columns), with ones in its first column.
        shares, is_known: (rows, outcomes). A share lies from 0 to 1, and counts only where it is known.
        precision: that of each column's normal prior.
    """
    n_outcomes, width = shares.shape[1], design.shape[1]
    precision = np.broadcast_to(precision, width)
    weights = np.zeros((n_outcomes, width))
    weights[:, 0] = logit((total(np.sum(shares * is_known, axis=0)) + 0.5) / (total(is_known.sum(axis=0)) + 1))
    for _ in range(_MOST_STEPS):
        fitted = expit(design @ weights.T)
        gradient = total(((shares - fitted) * is_known).T @ design) - precision * weights
        variances = (fitted * (1 - fitted) * is_known).T
        curvature = total(np.array([(design.T * variance) @ design for variance in variances])) + np.diag(precision)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        length = np.abs(step).max(axis=1, keepdims=True)
        weights += step / np.maximum(length / _LONGEST_STEP, 1)
        if length.max() < 1e-3:
            break
    return weights


def linear(
    design: np.ndarray, values: sparse.csr_array, unknown: sparse.csr_array, precision: Any, total: Total = np.asarray
) -> np.ndarray:
    """Likewise for least squares on sparse values, which stay sparse. Unknown ones are filled in, by EM."""
    gram = total(design.T @ design) + np.diag(np.broadcast_to(precision, design.shape[1]))
    moments = total(values.T @ design)
    row, outcome = unknown.nonzero()
    n_unknown = total(np.bincount(outcome, minlength=values.shape[1]))
    if not n_unknown.any():
        return np.linalg.solve(gram, moments.T).T
    weights = np.zeros_like(moments)
    weights[:, 0] = moments[:, 0] / np.maximum(gram[0, 0] - n_unknown, 1)
    for _ in range(_FILLING_ROUNDS):
        filled = sparse.csr_array((np.sum(design[row] * weights[outcome], axis=1), (row, outcome)), values.shape)
        weights = np.linalg.solve(gram, (moments + total(filled.T @ design)).T).T
    return weights
