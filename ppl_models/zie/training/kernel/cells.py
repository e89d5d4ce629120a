"""The log-probability of a flat list of cells, and its derivatives.

Every likelihood here has P(0) = exp(-hazard). A zero needs only that.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.runtime.elementary import (
    ONE,
    ZERO,
    digamma,
    exp,
    log1p,
    log1p_difference,
    softplus_and_sigmoid,
    tail_and_sigmoid,
)
from ppl_inference.runtime.native import in_place, section

BINOMIAL, POISSON, NEGATIVE_BINOMIAL = range(3)
_EXACT_ABOVE = 100  # a larger count would multiply the float32 mean's rounding into the log-probability
_LINEAR_BELOW = -20.0  # there, log(softplus(x)) is x


class Family(NamedTuple):
    kind: int
    trials: float  # 1 for all but a binomial
    has_log_link: bool
    has_exposure: bool


class CellArrays(NamedTuple):
    """Flat float32 arrays of one length.

    `zeros` and `counts` overwrite the first three with derivatives. That by the concentration is by its logarithm.
    """

    eta: np.ndarray
    logit: np.ndarray  # of exposure
    concentration: np.ndarray
    weight: np.ndarray  # how many cells of the data each stands for
    mean: np.ndarray  # this and the rest are room to work in
    slope: np.ndarray
    hazard: np.ndarray


@section
def empty_cells(n: int) -> CellArrays:
    table = np.empty((7, n), np.float32)
    return CellArrays(table[0], table[1], table[2], table[3], table[4], table[5], table[6])


@in_place
def zeros(family: Family, cells: CellArrays) -> float:
    """Eq. 13 for zeros. Returns the weighted sum of the log-probabilities."""
    eta, logit, concentration, weight, _, slope, hazard = cells
    _means(family, cells)
    _hazards(family, cells)
    total = ZERO
    if family.has_exposure:
        for c in range(len(eta)):
            log_odds = logit[c] - hazard[c]  # of exposure, given the zero
            tail_after, exposed_after = tail_and_sigmoid(log_odds)
            tail_before, exposed_before = tail_and_sigmoid(logit[c])
            linear = max(log_odds, ZERO) - max(logit[c], ZERO)  # of softplus(log_odds) - softplus(logit)
            total += weight[c] * (linear + log1p_difference(tail_after, tail_before))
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


@in_place
def counts(family: Family, cells: CellArrays, value: np.ndarray) -> float:
    """Eq. 13 for values above 0. Returns the weighted sum of the log-probabilities."""
    eta, logit, concentration, weight, mean, slope, _ = cells
    _means(family, cells)
    total = 0.0
    for c in range(len(eta)):
        log_prob, by_eta, by_concentration = _count(family, value[c], eta[c], mean[c], slope[c], concentration[c])
        total += weight[c] * log_prob
        eta[c] = weight[c] * by_eta
        concentration[c] = weight[c] * by_concentration
    if family.has_exposure:
        for c in range(len(eta)):
            surprise, unexposed = softplus_and_sigmoid(-logit[c])
            total -= weight[c] * surprise
            logit[c] = weight[c] * unexposed
    return total


@section
def _means(family: Family, cells: CellArrays) -> None:
    """The inverse link, and its slope. For a binomial, it is the hazard of one trial."""
    eta = cells.eta
    mean = cells.mean
    slope = cells.slope
    if family.has_log_link:
        for c in range(len(eta)):
            mean[c] = slope[c] = exp(eta[c])
    else:
        for c in range(len(eta)):
            mean[c], slope[c] = softplus_and_sigmoid(eta[c])


@section
def _hazards(family: Family, cells: CellArrays) -> None:
    """The slope and the concentration are overwritten with the hazard's derivatives."""
    _, _, concentration, _, mean, slope, hazard = cells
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


@section
def _count(
    family: Family, value: float, eta: float, mean: float, slope: float, concentration: float
) -> tuple[float, float, float]:
    """log P(value) if exposed, and its derivatives by eta and by the log concentration. Its sums are in float64."""
    x = np.float64(value)
    r = np.float64(concentration)
    n = family.trials
    log_factorial = _log_rising(1.0, x)
    if family.kind == BINOMIAL:
        return _log_rising(n - x + 1, x) - log_factorial + x * eta - n * mean, x - n * slope, 0.0

    is_linear = family.has_log_link or eta < _LINEAR_BELOW
    log_mean, log_slope = (eta, ONE) if is_linear else (math.log(np.float64(mean)), slope / mean)
    if family.has_log_link and x > _EXACT_ABOVE:
        mean = slope = math.exp(np.float64(eta))
    if family.kind == POISSON:
        return x * log_mean - mean - log_factorial, x * log_slope - slope, 0.0

    hazard = r * math.log1p(mean / r)
    share = r / (r + mean)
    log_prob = _log_rising(r, x) - log_factorial + x * (log_mean - math.log(r + mean)) - hazard
    by_concentration = r * (digamma(r + x) - digamma(r)) + (mean - x) * share - hazard
    return log_prob, (x - mean) * share * log_slope, by_concentration


@in_place
def _log_rising(a: float, n: float) -> float:
    """log(a (a + 1) ... (a + n - 1)). Most counts are 1."""
    if n == 1:
        return 0.0 if a == 1 else math.log(a)
    return math.lgamma(a + n) - math.lgamma(a)


@in_place
def exponentiate(values: np.ndarray) -> None:
    for c in range(len(values)):
        values[c] = exp(values[c])
