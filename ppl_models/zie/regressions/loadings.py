"""The loadings of the Gaussian copula, from the products of the items' residuals under the margins' draws.

A residual r is a function of its cell's latent normal z. If two such normals correlate at rho, Mehler's formula gives

    E[r[j] r[k]] = sum over n >= 1 of rho**n c[n, j] c[n, k],    where c[n] = E[r He[n](z)] / sqrt(n!)

for Hermite's polynomials He. The loadings are fitted to those moments by variational Bayes. Each factor has a learnt
scale, so one that the data does not support shrinks to nothing.
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import ndtri

from ppl_models.core.labels import largest
from ppl_models.zie.parts.distribution import IMPOSSIBLE
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.regressions.occupancy import log_occupied, with_evidence
from ppl_models.zie.regressions.quadrature import Discretised
from ppl_models.zie.training.evaluate import Quantity, log_nonzero
from ppl_models.zie.training.layouts.rows import Rows, sum_by_unit

_FACTORS = 8
_TERMS = 5  # of Mehler's series
_PARTNERS = 256  # the items that vary most, with which every item is paired
_DRAWS = 25
_CELLS_WORTH_READING = 2**17  # a smaller table is read several times, at other draws
_FARTHEST = 4.0  # that a residual goes
_ROUNDS = 150
_LONGEST_LOADINGS = 0.97
_FREEDOM = 3  # of the loadings' prior, Student's t, under which a factor can belong to a few items


def of_rows(margins: Margins) -> np.ndarray:
    """(items, factors). Under `Occupancy` they join a visit's cells, given that the items are present."""
    rows = margins.rows
    is_read = rows.mask.astype(bool).toarray() == 0
    if margins.bound.parts.has_occupancy:  # another visit must have shown that the item is present
        is_seen = (rows.values.toarray() > 0).astype(np.float32)
        is_read &= sum_by_unit(is_seen, rows.survey_codes)[rows.survey_codes] > is_seen
        rows = with_evidence(rows, -IMPOSSIBLE)
    partners = _partners(rows)
    draws = margins.predictive_draws
    n_passes = np.clip(_CELLS_WORTH_READING // (len(rows) * rows.n_items), 1, _DRAWS)
    order = np.tile(np.random.default_rng(0).permutation(len(rows)), n_passes)
    moments = np.zeros((1 + _TERMS, rows.n_items, len(partners)))
    residuals = np.zeros(is_read.shape, np.float32)
    for number, part in enumerate(np.array_split(order, _DRAWS)):
        for chosen, cells in margins.cells(rows, part, p=draws[number * len(draws) // _DRAWS]):
            terms = _residuals(cells, rows.values[chosen].toarray()) * is_read[chosen]
            moments += terms.mT @ terms[..., partners] / n_passes
            residuals[chosen] = terms[0]
    return _factorised(moments / _dispersion(residuals, rows.unit_codes, len(partners)), partners)


def of_occupancy(margins: Margins) -> np.ndarray:
    """(items, factors). Only different visits of a survey are paired, which share nothing else but occupancy."""
    rows = with_evidence(margins.rows, 0)
    survey = rows.survey_codes
    is_known = rows.mask.toarray() == 0
    occupancy = _mean_over_draws(margins, log_occupied, rows).clip(1e-6, 1 - 1e-6)
    detection = is_known * _mean_over_draws(margins, log_nonzero, rows) / occupancy
    errors = (rows.values.toarray() > 0) - occupancy * detection

    # With these weights, a survey's errors add up to the best linear estimate of its latent normal.
    threshold = -ndtri(occupancy)
    expected = sum_by_unit(detection, survey)[survey]
    usual = expected / np.maximum(sum_by_unit(is_known.astype(np.float32), survey), 1)[survey]
    weights = _density(threshold) / (occupancy * (1 - usual + (1 - occupancy) * expected) + 1e-9)
    coefficients = (weights * detection * x for x in _hermite_coefficients(threshold))

    partners = _partners(rows)
    moments = []
    for of_visits in chain([weights * errors], coefficients):
        of_surveys = sum_by_unit(of_visits, survey)
        moments.append(of_surveys.T @ of_surveys[:, partners] - of_visits.T @ of_visits[:, partners])
    dispersion = _dispersion(sum_by_unit(weights * errors, survey), rows.unit_codes[rows.first_rows], len(partners))
    return _factorised(np.array(moments, float) / dispersion, partners)


def _partners(rows: Rows) -> np.ndarray:
    return largest(rows.n_seen * rows.varies, _PARTNERS)


def _mean_over_draws(margins: Margins, quantity: Quantity, rows: Rows) -> np.ndarray:
    parts = margins.over_draws(quantity, margins.stacked_predictive_draws, rows)
    return np.concatenate([of_draws.mean(axis=0) for _, of_draws in parts])


def _residuals(cells: Discretised, values: np.ndarray) -> np.ndarray:
    """(1 + terms, rows, items): each cell's residual, the mean of its latent normal given its value, and then its c."""
    at_least = (cells.presence * np.cumsum(cells.shares[::-1], axis=0)[::-1]).clip(1e-7, 1 - 1e-7)
    thresholds = -ndtri(at_least)

    def with_ends(inner: np.ndarray, first: float, last: float) -> np.ndarray:
        return np.pad(inner, [(1, 1), (0, 0), (0, 0)], constant_values=(first, last))

    masses = -np.diff(with_ends(at_least, 1, 0), axis=0)
    means = -np.diff(with_ends(_density(thresholds), 0, 0), axis=0) / np.maximum(masses, 1e-12)
    bounds = with_ends(thresholds.clip(-_FARTHEST, _FARTHEST), -_FARTHEST, _FARTHEST)
    means = means.clip(bounds[:-1], bounds[1:])  # which also gives one to a value that has no mass
    node = (values > 0) + np.sum(values > cells.edges[1:-1], axis=0)
    steps = np.diff(means, axis=0)
    coefficients = [np.sum(steps * x, axis=0) for x in _hermite_coefficients(thresholds)]
    return np.array([np.take_along_axis(means, node[None], axis=0)[0], *coefficients])


def _hermite_coefficients(threshold: np.ndarray) -> Iterator[np.ndarray]:
    """The c of a step from 0 to 1 there."""
    before = np.zeros_like(threshold)
    now = _density(threshold)
    for n in range(1, _TERMS + 1):
        yield now / math.sqrt(math.factorial(n))
        before, now = now, threshold * now - (n - 1) * before


def _density(z: np.ndarray) -> np.ndarray:
    return np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def _dispersion(residuals: np.ndarray, unit: np.ndarray, n_partners: int) -> float:
    """How many times the variance of a pair's sum of products is to be raised, for two reasons.

    The rows of a unit are alike, which is Kish's design effect. And all the pairs' errors come from the same rows, so
    by Marchenko and Pastur's law they make a larger false factor than independent errors would.
    """
    n_mates = np.mean(np.bincount(unit)[unit]) - 1
    excess = np.sum(sum_by_unit(residuals, unit) ** 2) / max(np.sum(residuals**2), 1e-9) - 1
    design_effect = 1 + max(excess, 0) ** 2 / max(n_mates, 1e-3)
    return design_effect * (1 + math.sqrt(n_partners * design_effect / len(unit)) / 2) ** 2


def _factorised(moments: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """From (1 + terms, items, partners) sums: of the residuals' products, and of the coefficients of their series.

    The first coefficient is also the variance of the sum of products.
    """
    moments[:, partners, np.arange(len(partners))] = 0  # no item pairs with itself
    products, information = moments[:2]
    loadings = _first_loadings(products / (information + _FACTORS), partners)
    n_items, n_factors = loadings.shape
    covariances = np.zeros((n_items, n_factors, n_factors))
    scales = np.mean(loadings**2, axis=0) + 1e-6  # squared
    for _ in range(_ROUNDS):
        squares = (loadings[:, :, None] * loadings[:, None, :] + covariances).reshape(n_items, -1)
        correlations = loadings @ loadings[partners].T
        slopes = np.maximum(polyval(correlations, moments[1:], tensor=False), information / 4)

        of_loadings = squares[:, :: n_factors + 1]
        prior = (_FREEDOM + 1) / (_FREEDOM * scales + of_loadings)
        scales = scales * np.mean(prior * of_loadings, axis=0) + 1e-12
        precisions = (slopes @ squares[partners]).reshape(covariances.shape)
        covariances = np.linalg.inv(precisions + prior[:, None] * np.eye(n_factors))
        best = np.einsum("jab,jb->ja", covariances, products @ loadings[partners])
        loadings = _shortened((loadings + best) / 2)  # all the items move at once, so each goes half the way
    return loadings.astype(np.float32)


def _first_loadings(correlations: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """From the leading eigenvectors of rough (items, partners) correlations."""
    values, vectors = np.linalg.eigh(correlations[partners])
    values = values[-_FACTORS:]
    scales = (values > 0) / np.sqrt(np.maximum(values, 0.1))
    return _shortened(correlations @ vectors[:, -_FACTORS:] * scales)


def _shortened(loadings: np.ndarray) -> np.ndarray:
    return loadings / np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True) / _LONGEST_LOADINGS, 1)
