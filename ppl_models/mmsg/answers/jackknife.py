"""What leaving out one unit does to a weighted least-squares fit, without fitting again."""

from typing import Any

import numpy as np
import scipy

from ppl_inference.runtime.progress import tracked

_TOLERANCE = 1e-9  # of an eigenvalue, against the largest


def information_matrix(design: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return design.T @ (design * lengths[:, None])


def pseudo_inverse(information: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, since the indicators of a category are collinear."""
    return scipy.linalg.pinvh(information, atol=_TOLERANCE * information.max(), rtol=0)


def jackknife_influence(
    design: np.ndarray, lengths: np.ndarray, unit: np.ndarray, contrasts: np.ndarray, penalty: Any = 0
) -> np.ndarray:
    """(documents, contrasts): leaving a unit out moves an estimate by these times its documents' residual counts."""
    sizes, directions = np.linalg.eigh(information_matrix(design, lengths) + penalty)
    is_kept = sizes > _TOLERANCE * sizes.max()
    inverse_root = directions[:, is_kept] / np.sqrt(sizes[is_kept])
    weights = np.sqrt(lengths)[:, None]
    whitened = design @ inverse_root * weights
    influence = whitened @ (inverse_root.T @ contrasts)

    is_alone = np.bincount(unit)[unit] == 1
    leverage = np.sum(whitened[is_alone] ** 2, axis=1)
    influence[is_alone] *= _inflation(leverage)[:, None]
    by_unit = np.split(np.argsort(unit, kind="stable"), np.cumsum(np.bincount(unit))[:-1])
    for rows in tracked([rows for rows in by_unit if len(rows) > 1], "Leaving out", "units"):
        patterns, roots, _ = np.linalg.svd(whitened[rows], full_matrices=False)  # of the unit's block of leverages
        influence[rows] += patterns * (_inflation(roots**2) - 1) @ (patterns.T @ influence[rows])
    return influence / weights


def _inflation(leverage: np.ndarray) -> np.ndarray:
    """1 / (1 - leverage), or 0 for what one unit alone decides."""
    return 1 / np.where(1 - leverage > _TOLERANCE, 1 - leverage, np.inf)
