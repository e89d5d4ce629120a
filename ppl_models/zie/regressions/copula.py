"""A Gaussian copula, which joins the margins into whole rows.

Each cell has a latent normal, and takes the quantile of its margin at which that falls. The latent normals of a row
share a few factors, so items go together as they do in the data, and no margin moves.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr, ndtri

from ppl_models.zie.parts.distribution import IMPOSSIBLE
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.regressions.occupancy import with_evidence
from ppl_models.zie.training.evaluate import log_unexposed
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


def richness_bounds(presence: np.ndarray, loadings: np.ndarray, prob: float) -> np.ndarray:
    """(lower, upper). Every row is surveyed with the same latent normals, so the other rows do not matter."""
    latent = jax.device_put(_latent(loadings, _SURVEYS, np.random.default_rng(0)).T.astype(np.float32))
    thresholds = -ndtri(presence.astype(np.float32).clip(0, 1))
    height = max(2**24 // latent.size, 1)
    bounds = [np.empty((2, 0))]
    for start in range(0, len(thresholds), height):
        chunk = thresholds[start : start + height]
        found = np.asarray(_count_above(latent, np.resize(chunk, (height, chunk.shape[1]))))[: len(chunk)]
        bounds.append(np.quantile(found, [(1 - prob) / 2, (1 + prob) / 2], axis=1, method="inverted_cdf"))
    return np.hstack(bounds)


def simulate(margins: Margins, loadings: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """A value for each cell, by the inverse of its distribution function."""
    point = margins.predictive_draws[rng.integers(len(margins.predictive_draws))]
    values = np.zeros(rows.values.shape)
    if margins.bound.parts.has_occupancy:  # first draw which units are occupied, and make that certain
        ((log_absent,),) = margins.evaluator.by_draw([point], with_evidence(rows, 0), log_unexposed)
        is_absent = ndtr(_latent(loadings, len(rows.first_rows), rng)) < np.exp(log_absent[rows.first_rows])
        rows = with_evidence(rows, np.where(is_absent, IMPOSSIBLE, -IMPOSSIBLE)[rows.unit_codes])
    for chosen, cells in margins.cells(rows, np.arange(len(rows)), _SIMULATION_NODES, point):
        above = ndtr(-_latent(loadings, len(chosen), rng))
        row, item = np.nonzero(above < cells.presence)
        quantile = 1 - above[row, item] / cells.presence[row, item]
        shares = cells.shares[:, row, item]
        below = np.cumsum(shares, axis=0, dtype=float)
        node = np.sum(below < quantile * below[-1], axis=0)
        edges = np.broadcast_to(cells.edges, (len(cells.edges), *above.shape))
        values[chosen[row], item] = rng.uniform(edges[node, row, item], edges[node + 1, row, item])
    return values if margins.bound.program.support.is_continuous else values.round()


def _latent(loadings: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    own = np.sqrt(1 - np.sum(loadings**2, axis=1)) * rng.standard_normal((n_rows, len(loadings)))
    return own + rng.standard_normal((n_rows, loadings.shape[1])) @ loadings.T


@jax.jit
def _count_above(latent: Array, thresholds: Array) -> Array:
    """(rows, surveys), from (items, surveys) and (rows, items)."""

    def add_item(counts: Array, of_item: tuple[Array, Array]) -> tuple[Array, None]:
        return counts + (of_item[0] > of_item[1][:, None]), None

    return jax.lax.scan(add_item, jnp.zeros((len(thresholds), latent.shape[1]), int), (latent, thresholds.T))[0]
