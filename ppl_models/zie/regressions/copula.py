"""A Gaussian copula, which joins the margins into whole rows.

Each cell has a latent normal, and takes the quantile of its margin at which that falls. The latent normals of a row
share a few factors, so items go together as they do in the data, and no margin moves.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from ppl_inference.runtime.native import jit
from ppl_models.zie.parts.distribution import IMPOSSIBLE
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.regressions.occupancy import with_evidence
from ppl_models.zie.regressions.quadrature import Discretised
from ppl_models.zie.training.evaluate import log_nonzero, log_unexposed
from ppl_models.zie.training.layouts.rows import Rows

_FACTORS = 8
_ROUNDS = 60
_MOST_FITTED_CELLS = 2**20
_LONGEST_LOADINGS = 0.95
_SURVEYS = 1000  # that are simulated for an interval of richness
_SIMULATION_NODES = 256


def fit_loadings(margins: Margins) -> np.ndarray:
    """The copula's (items, factors) loadings, from the training rows' residuals r, by alternating least squares.

    To first order, E[r[j] r[k]] = b[j] b[k] loadings[j] . loadings[k], where b is the covariance of a cell's weight
    with its latent normal. For presence and absence, b is the normal density at the cell's threshold.
    """
    rows = margins.rows
    rng = np.random.default_rng(0)
    weigh = margins.bound.program.pooling.weigh
    chunks = []
    for chosen, cells in margins.cells(rows, rng.permutation(len(rows))[: _MOST_FITTED_CELLS // rows.n_items + 1]):
        weights = weigh(cells.nodes)
        is_known = rows.mask[chosen].toarray() == 0
        mean = cells.presence * cells.mean(weights)
        spread = np.sqrt(cells.presence * cells.mean((weights - mean) ** 2) + (1 - cells.presence) * mean**2)
        at_least = (cells.presence * np.cumsum(cells.shares[::-1], axis=0)[::-1]).clip(0, 1)
        density = np.exp(-(ndtri(at_least) ** 2) / 2) / np.sqrt(2 * np.pi)
        covariance = np.sum(np.diff(weights, axis=0, prepend=0) * density, axis=0)
        residuals = weigh(rows.values[chosen].toarray()) - mean
        chunks.append([residuals * is_known, covariance * is_known, spread])
    residuals, covariance, spread = np.concatenate(chunks, axis=1)
    size = np.sqrt(np.mean(spread**2, axis=0)) + 1e-9  # so that every item counts alike
    products = residuals * covariance / size**2
    squares = (covariance / size) ** 2

    loadings = rng.normal(0, 0.1, (rows.n_items, _FACTORS))
    for _ in range(_ROUNDS):
        outer = (loadings[:, :, None] * loadings[:, None, :]).reshape(rows.n_items, -1)
        gram = squares.T @ (squares @ outer) - np.sum(squares**2, axis=0)[:, None] * outer  # no item pairs with itself
        moments = products.T @ (products @ loadings) - np.sum(products**2, axis=0)[:, None] * loadings
        best = np.linalg.solve(gram.reshape(-1, _FACTORS, _FACTORS) + _FACTORS * np.eye(_FACTORS), moments[..., None])
        loadings = (loadings + best[..., 0]) / 2  # all the items move at once, so each goes half the way
        loadings /= np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True) / _LONGEST_LOADINGS, 1)
    return loadings.astype(np.float32)


def richness(margins: Margins, loadings: np.ndarray, rows: Rows, prob: float) -> np.ndarray:
    """(mean, lower, upper). Each draw has some surveys, which are the same for every row."""
    n_draws = len(margins.predictive_draws)
    latent = _latent(loadings, n_draws * -(-_SURVEYS // n_draws), np.random.default_rng(0))
    thresholds = ndtr(-latent).reshape(n_draws, -1, len(loadings)).astype(np.float32)
    found = np.empty((3, len(rows)))
    for chosen, presence in margins.over_draws(log_nonzero, margins.stacked_predictive_draws, rows):
        n_found = np.concatenate(_count_below(thresholds, presence.copy()))
        found[0, chosen] = presence.mean(axis=0, dtype=float).sum(axis=1)
        found[1:, chosen] = np.quantile(n_found, [(1 - prob) / 2, (1 + prob) / 2], axis=0, method="inverted_cdf")
    return found


def simulate(margins: Margins, loadings: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """A value for each cell, by the inverse of its distribution function. Each unit takes one of the draws."""
    draws = margins.predictive_draws
    has_occupancy = margins.bound.parts.has_occupancy
    unit = rows.unit_codes if has_occupancy else np.arange(len(rows))
    n_units = unit.max(initial=-1) + 1
    draw_of_row = np.resize(rng.permutation(len(draws)), n_units)[rng.permutation(n_units)][unit]
    if has_occupancy:  # first draw which units are occupied, and make that certain
        absent = np.empty(rows.values.shape)
        for chosen, chances in margins.over_draws(
            log_unexposed, margins.stacked_predictive_draws, with_evidence(rows, 0)
        ):
            absent[chosen] = chances[draw_of_row[chosen], np.arange(len(chosen))]
        is_absent = ndtr(_latent(loadings, n_units, rng)) < absent[rows.first_rows]
        rows = with_evidence(rows, np.where(is_absent, IMPOSSIBLE, -IMPOSSIBLE)[unit])

    values = np.zeros(rows.values.shape)
    for number in np.unique(draw_of_row):
        for chosen, cells in margins.cells(
            rows, np.flatnonzero(draw_of_row == number), _SIMULATION_NODES, draws[number]
        ):
            values[chosen] = _values(cells, ndtr(-_latent(loadings, len(chosen), rng)), rng)
    return values if margins.bound.program.support.is_continuous else values.round()


def _values(cells: Discretised, above: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Those that have this share of each cell's distribution above them."""
    row, item = np.nonzero(above < cells.presence)
    quantile = 1 - above[row, item] / cells.presence[row, item]
    below = np.cumsum(cells.shares[:, row, item], axis=0, dtype=float)
    node = np.sum(below < quantile * below[-1], axis=0)
    edges = np.broadcast_to(cells.edges, (len(cells.edges), *above.shape))
    values = np.zeros(above.shape)
    values[row, item] = rng.uniform(edges[node, row, item], edges[node + 1, row, item])
    return values


def _latent(loadings: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    own = np.sqrt(1 - np.sum(loadings**2, axis=1)) * rng.standard_normal((n_rows, len(loadings)))
    return own + rng.standard_normal((n_rows, loadings.shape[1])) @ loadings.T


@jit
def _count_below(thresholds: np.ndarray, presence: np.ndarray) -> np.ndarray:
    """(draws, surveys, rows), from (draws, surveys, items) and (draws, rows, items)."""
    counts = np.zeros((*thresholds.shape[:2], presence.shape[1]), np.int32)
    for draw in range(len(thresholds)):
        for survey in range(thresholds.shape[1]):
            for row in range(presence.shape[1]):
                n_found = 0
                for item in range(presence.shape[2]):
                    n_found += thresholds[draw, survey, item] < presence[draw, row, item]
                counts[draw, survey, row] = n_found
    return counts
