"""The log-probability of a flat list of cells, and its derivatives.

Every likelihood here has P(0) = exp(-hazard). A zero needs only that, and a count adds one more term.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.runtime.native import arithmetic
from ppl_models.zie.kernel.elementary import ONE, ZERO, digamma, exp, log1p, softplus_and_sigmoid

BINOMIAL, POISSON, NEGATIVE_BINOMIAL = range(3)
_LINEAR_BELOW = -20.0  # there, log(softplus(x)) is x


class Family(NamedTuple):
    kind: int
    trials: float  # 1 for all but a binomial
    has_log_link: bool
    has_exposure: bool


class Cells(NamedTuple):
    """Flat float32 arrays of one length. `zeros` and `counts` overwrite the first three with derivatives.

    That by the concentration is with respect to its logarithm.
    """

    eta: np.ndarray
    logit: np.ndarray  # of exposure
    concentration: np.ndarray
    weight: np.ndarray  # how many cells of the data each stands for


@arithmetic
def empty_cells(n: int) -> Cells:
    return Cells(np.empty(n, np.float32), np.empty(n, np.float32), np.empty(n, np.float32), np.empty(n, np.float32))


@arithmetic
def zeros(family: Family, cells: Cells) -> float:
    """Eq. 13 for zeros. Returns the weighted sum of the log-probabilities."""
    eta, logit, concentration, weight = cells
    mean, slope = _means(family, eta)
    hazard = _hazards(family, mean, slope, concentration)
    total = ZERO
    if family.has_exposure:
        for c in range(len(eta)):
            log_odds = logit[c] - hazard[c]  # of exposure, given the zero
            after, exposed_after = softplus_and_sigmoid(log_odds)
            before, exposed_before = softplus_and_sigmoid(logit[c])
            total += weight[c] * (after - before)
            logit[c] = weight[c] * (exposed_after - exposed_before)
            weight[c] *= exposed_after
    else:
        for c in range(len(eta)):
            total -= weight[c] * hazard[c]
    for c in range(len(eta)):
        eta[c] = -weight[c] * slope[c]
    if family.kind == NEGATIVE_BINOMIAL:
        for c in range(len(eta)):
            concentration[c] *= -weight[c]
    return float(total)


@arithmetic
def counts(family: Family, cells: Cells, value: np.ndarray) -> float:
    """Eq. 13 for values above 0. Returns the weighted sum of the log-probabilities."""
    eta, logit, concentration, weight = cells
    mean, slope = _means(family, eta)
    log_prob, by_eta, by_concentration = _count_terms(family, eta, mean, slope, concentration, value)
    hazard = _hazards(family, mean, slope, concentration)
    total = 0.0
    for c in range(len(eta)):
        total += weight[c] * (log_prob[c] - hazard[c])
        eta[c] = weight[c] * (by_eta[c] - slope[c])
    if family.kind == NEGATIVE_BINOMIAL:
        for c in range(len(eta)):
            concentration[c] = weight[c] * (by_concentration[c] - concentration[c])
    if family.has_exposure:
        for c in range(len(eta)):
            surprise, unexposed = softplus_and_sigmoid(-logit[c])
            total -= weight[c] * surprise
            logit[c] = weight[c] * unexposed
    return total


@arithmetic
def _means(family: Family, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse link, and its derivative. For a binomial, it is the hazard of one trial."""
    mean, slope = np.empty_like(eta), np.empty_like(eta)
    if family.has_log_link:
        for c in range(len(eta)):
            mean[c] = slope[c] = exp(eta[c])
    else:
        for c in range(len(eta)):
            mean[c], slope[c] = softplus_and_sigmoid(eta[c])
    return mean, slope


@arithmetic
def _hazards(family: Family, mean: np.ndarray, slope: np.ndarray, concentration: np.ndarray) -> np.ndarray:
    """`slope` and `concentration` are overwritten with the hazard's derivatives."""
    hazard = np.empty_like(mean)
    if family.kind == NEGATIVE_BINOMIAL:
        for c in range(len(mean)):
            ratio = mean[c] / concentration[c]
            hazard[c] = concentration[c] * log1p(ratio)
            slope[c] /= ONE + ratio
            concentration[c] = hazard[c] - mean[c] / (ONE + ratio)
    else:
        trials = np.float32(family.trials)
        for c in range(len(mean)):
            hazard[c] = trials * mean[c]
            slope[c] *= trials
    return hazard


@arithmetic
def _count_terms(
    family: Family, eta: np.ndarray, mean: np.ndarray, slope: np.ndarray, concentration: np.ndarray, value: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """log P(x) - log P(0), and its derivatives by eta and by the log concentration."""
    log_prob, by_eta, by_concentration = np.empty(len(eta)), np.empty(len(eta)), np.empty(len(eta))
    for c in range(len(eta)):
        x = np.float64(value[c])
        if family.kind == BINOMIAL:
            log_prob[c] = x * eta[c] + _log_rising(family.trials - x + 1, x) - _log_rising(1.0, x)
            by_eta[c] = x
            continue
        is_linear = family.has_log_link or eta[c] < _LINEAR_BELOW
        log_prob[c] = x * (eta[c] if is_linear else math.log(mean[c])) - _log_rising(1.0, x)
        by_eta[c] = x if is_linear else x * slope[c] / mean[c]
        if family.kind == NEGATIVE_BINOMIAL:
            r = np.float64(concentration[c])
            log_prob[c] += _log_rising(r, x) - x * math.log(r + mean[c])
            by_eta[c] *= r / (r + mean[c])
            by_concentration[c] = r * (digamma(r + x) - digamma(r) - x / (r + mean[c]))
    return log_prob, by_eta, by_concentration


@arithmetic
def _log_rising(a: float, n: float) -> float:
    """log(a (a + 1) ... (a + n - 1)). Most counts are 1."""
    if n == 1:
        return 0.0 if a == 1 else math.log(a)
    return math.lgamma(a + n) - math.lgamma(a)


@arithmetic
def exponentiate(values: np.ndarray) -> None:
    for c in range(len(values)):
        values[c] = exp(values[c])
