"""One item's log-likelihood and its gradient, in a few passes along its column of the table."""

import math
from typing import Any, NamedTuple

import numpy as np

from ppl_inference.runtime.elementary import (
    ONE,
    ZERO,
    digamma,
    exp,
    log1p,
    log1p_of_fraction,
    softplus_and_sigmoid,
)
from ppl_inference.runtime.native import arithmetic, formula, in_place
from ppl_models.zie.training.kernel.cells import BINOMIAL, NEGATIVE_BINOMIAL, POISSON, Family

_LINEAR_BELOW = np.float32(-15)  # there, log(softplus(x)) is x
_ROOM = 7  # lines of it


class Columns(NamedTuple):
    """What a linear predictor is made of. Its coefficients begin at `first`, and are in the order of these fields.

    Attributes:
        dense: (columns, rows).
        starts, rows, values: the columns that are mostly 0, such as a group's, in compressed form.
        of_cells: (items, columns, rows).
    """

    first: int
    dense: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    of_cells: np.ndarray


class Table(NamedTuple):
    """The training data. An item's coefficients begin with its log concentration, and each cell's eta is

        offset + `of_eta` . coefficients + factor * (pooled - own_weight * vector) . embedding

    Attributes:
        value, weight, offset, factor, own_weight: (items, rows). An offset that all the items share has one line.
        vectors: (items, dim), the context vectors.
        survey: each row's, in ascending order, under `Occupancy`. `of_exposure` then has a row for each survey.
        count_starts, counts, n_cells: each item's different non-zero values, and how many cells hold each.
    """

    family: Family
    value: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    of_eta: Columns
    pooled: Columns
    factor: np.ndarray
    own_weight: np.ndarray
    vectors: np.ndarray
    of_exposure: Columns
    survey: np.ndarray
    count_starts: np.ndarray
    counts: np.ndarray
    n_cells: np.ndarray


@arithmetic
def log_likelihoods(
    table: Table,
    coefficients: np.ndarray,
    is_wanted: np.ndarray,
    wants_values: bool,
    totals: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Fill in the wanted (chains, items) of `totals` and `gradients`."""
    room = room_for(table)
    for item in range(is_wanted.shape[1]):
        for chain in range(is_wanted.shape[0]):
            at = chain, item
            if is_wanted[at]:
                totals[at] = log_likelihood(table, item, coefficients[at], gradients[at], room, wants_values)


@arithmetic
def room_for(table: Table) -> np.ndarray:
    return np.zeros((_ROOM, table.value.shape[1]), np.float32)


@in_place
def log_likelihood(
    table: Table, item: int, coefficients: np.ndarray, gradient: np.ndarray, room: np.ndarray, wants_value: bool
) -> float:
    """Without the terms that no parameter changes. It fills in `gradient`, which is quicker if no value is wanted."""
    family = table.family
    value = table.value[item]
    eta, log_prob, by_concentration, weight = room[0], room[1], room[2], room[3]
    eta[:] = ZERO
    if len(table.factor):
        _predict(table.pooled, item, coefficients, eta)
        add_times(table.own_weight[item], -dot(table.vectors[item], coefficients[table.pooled.first :]), eta)
        _multiply(table.factor[item], eta)
    add_times(table.offset[item % len(table.offset)], ONE, eta)
    _predict(table.of_eta, item, coefficients, eta)
    _if_exposed(family, value, coefficients[0], eta, log_prob, by_concentration)

    copy(table.weight[item], weight)
    if family.has_exposure:
        logit = room[4, : table.of_exposure.dense.shape[1]]
        logit[:] = ZERO
        _predict(table.of_exposure, item, coefficients, logit)
        if len(table.survey):
            total = _sum_out_surveys(table.survey, value, log_prob, logit, weight, room[5], room[6])
        else:
            total = _sum_out(value, log_prob, logit, weight) if wants_value else 0.0
            _slopes_of_sum(value, log_prob, logit, weight)
        _pull_back(table.of_exposure, item, logit, gradient)
    else:
        total = _weighted_sum(weight, log_prob)

    _multiply(weight, eta)
    _pull_back(table.of_eta, item, eta, gradient)
    if len(table.factor):
        _multiply(table.factor[item], eta)
        _pull_back(table.pooled, item, eta, gradient)
        add_times(table.vectors[item], -dot(table.own_weight[item], eta), gradient[table.pooled.first :])
    if family.kind == NEGATIVE_BINOMIAL:
        of_counts, slope = _rising_factorials(table, item, np.float64(exp(coefficients[0])))
        total += of_counts
        gradient[0] = slope + dot(weight, by_concentration)
    return total


@in_place
def _if_exposed(
    family: Family, value: np.ndarray, log_r: Any, eta: np.ndarray, log_prob: np.ndarray, by_log_r: np.ndarray
) -> None:
    """Each cell's log-probability, and its derivative by the log concentration. That by eta overwrites eta."""
    if family.kind == BINOMIAL:
        trials = np.float32(family.trials)
        for i in range(len(eta)):
            log_prob[i], eta[i], _ = _successes_and_failures(value[i], trials - value[i], eta[i])
        return

    link_slope = by_log_r  # each is read before it is overwritten
    if family.has_log_link:
        link_slope[:] = ONE
    else:
        for i in range(len(eta)):
            eta[i], link_slope[i] = _log_softplus(eta[i])
    if family.kind == POISSON:
        for i in range(len(eta)):
            mean = exp(eta[i])
            log_prob[i] = value[i] * eta[i] - mean
            eta[i] = (value[i] - mean) * link_slope[i]
        return
    r = exp(log_r)
    for i in range(len(eta)):
        log_prob[i], slope, of_a_failure = _successes_and_failures(value[i], r, eta[i] - log_r)
        eta[i] = slope * link_slope[i]
        by_log_r[i] = -r * of_a_failure - slope


@formula
def _successes_and_failures(successes: Any, failures: Any, logit: Any) -> tuple[Any, Any, Any]:
    """The log-probability of one such sequence of trials, its derivative by the logit, and minus that of a failure."""
    t = exp(-abs(logit))
    rest = log1p_of_fraction(t)
    of_a_failure = max(logit, ZERO) + rest
    of_a_success = max(-logit, ZERO) + rest
    slope = (successes * t - failures if logit >= ZERO else successes - failures * t) / (ONE + t)
    return -successes * of_a_success - failures * of_a_failure, slope, of_a_failure


@formula
def _log_softplus(x: Any) -> tuple[Any, Any]:
    """With its derivative."""
    mean, slope = softplus_and_sigmoid(max(x, _LINEAR_BELOW))
    inverse = ONE / mean
    size = log1p(max(mean, inverse) - ONE)
    return (size if mean >= ONE else -size) + min(x - _LINEAR_BELOW, ZERO), slope * inverse


@in_place
def _sum_out(seen: np.ndarray, if_exposed: np.ndarray, logit: np.ndarray, weight: np.ndarray) -> float:
    """Eq. 13, summed."""
    total = 0.0
    for i in range(len(logit)):
        joint = logit[i] + if_exposed[i]
        log_odds = joint if seen[i] > ZERO else _softplus(joint)
        total += np.float64(weight[i] * (log_odds - _softplus(logit[i])))
    return total


@in_place
def _slopes_of_sum(seen: np.ndarray, if_exposed: np.ndarray, logit: np.ndarray, weight: np.ndarray) -> None:
    """`logit` becomes the derivative of Eq. 13 by it, and `weight` is multiplied by the chance of exposure."""
    for i in range(len(logit)):
        exposed = ONE if seen[i] > ZERO else _sigmoid(logit[i] + if_exposed[i])
        logit[i] = weight[i] * (exposed - _sigmoid(logit[i]))
        weight[i] *= exposed


@formula
def _sigmoid(x: Any) -> Any:
    return ONE / (ONE + exp(-x))


@formula
def _softplus(x: Any) -> Any:
    return max(x, ZERO) + log1p_of_fraction(exp(-abs(x)))


@in_place
def _sum_out_surveys(
    survey: np.ndarray,
    value: np.ndarray,
    log_prob: np.ndarray,
    logit: np.ndarray,
    weight: np.ndarray,
    sightings: np.ndarray,
    if_occupied: np.ndarray,
) -> float:
    """Likewise where a survey's rows share their indicator. The last two arguments are room, as `log_prob` then is."""
    n_seen = ZERO
    log_joint = ZERO
    last = survey[0]
    for i in range(len(survey)):
        goes_on = ONE if survey[i] == last else ZERO
        last = survey[i]
        sightings[last] = n_seen = goes_on * n_seen + weight[i] * value[i]
        if_occupied[last] = log_joint = goes_on * log_joint + weight[i] * log_prob[i]
    occupied = log_prob
    occupied[:] = ONE
    total = _sum_out(sightings, if_occupied, logit, occupied)
    _slopes_of_sum(sightings, if_occupied, logit, occupied)
    for i in range(len(survey)):
        weight[i] *= occupied[survey[i]]
    return total


@in_place
def _rising_factorials(table: Table, item: int, r: float) -> tuple[float, float]:
    """The sum over an item's cells of log(r (r + 1) ... (r + count - 1)), and its derivative by log(r)."""
    total = 0.0
    slope = 0.0
    of_count = 0.0
    slope_of_count = 0.0
    last = 0.0
    for k in range(table.count_starts[item], table.count_starts[item + 1]):
        count = table.counts[k]
        if count == last + 1:
            of_count += math.log(r + last)
            slope_of_count += 1 / (r + last)
        else:
            of_count = math.lgamma(r + count) - math.lgamma(r)
            slope_of_count = digamma(r + count) - digamma(r)
        total += table.n_cells[k] * of_count
        slope += table.n_cells[k] * slope_of_count
        last = count
    return total, r * slope


@in_place
def _predict(columns: Columns, item: int, coefficients: np.ndarray, predictor: np.ndarray) -> None:
    """Add to `predictor`."""
    at = columns.first
    for c in range(len(columns.dense)):
        add_times(columns.dense[c], coefficients[at + c], predictor)
    at += len(columns.dense)
    for c in range(len(columns.starts) - 1):
        for k in range(columns.starts[c], columns.starts[c + 1]):
            predictor[columns.rows[k]] += coefficients[at + c] * columns.values[k]
    at += len(columns.starts) - 1
    for c in range(columns.of_cells.shape[1]):
        add_times(columns.of_cells[item, c], coefficients[at + c], predictor)


@in_place
def _pull_back(columns: Columns, item: int, by_predictor: np.ndarray, gradient: np.ndarray) -> None:
    at = columns.first
    for c in range(len(columns.dense)):
        gradient[at + c] = dot(columns.dense[c], by_predictor)
    at += len(columns.dense)
    for c in range(len(columns.starts) - 1):
        gradient[at + c] = ZERO
        for k in range(columns.starts[c], columns.starts[c + 1]):
            gradient[at + c] += by_predictor[columns.rows[k]] * columns.values[k]
    at += len(columns.starts) - 1
    for c in range(columns.of_cells.shape[1]):
        gradient[at + c] = dot(columns.of_cells[item, c], by_predictor)


@formula
def add_times(column: np.ndarray, coefficient: Any, total: np.ndarray) -> None:
    """Over the length of the column."""
    for i in range(len(column)):
        total[i] += coefficient * column[i]


@formula
def _multiply(factor: np.ndarray, product: np.ndarray) -> None:
    for i in range(len(product)):
        product[i] *= factor[i]


@formula
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@formula
def dot(first: np.ndarray, second: np.ndarray) -> Any:
    """Over the length of the first."""
    total = ZERO
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@formula
def _weighted_sum(weight: np.ndarray, log_prob: np.ndarray) -> float:
    """In float64."""
    total = 0.0
    for i in range(len(weight)):
        total += np.float64(weight[i] * log_prob[i])
    return total
