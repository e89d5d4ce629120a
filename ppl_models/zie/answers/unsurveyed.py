"""Rows of which only the covariates are known. The margins predict their cells, and a Gaussian copula joins those.

Each cell has a latent normal, and takes the quantile of its margin at which that falls. The latent normals of a row
share a few factors, so items go together as they do in the data, and no margin moves.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from pandas.api.types import is_list_like
from scipy import sparse
from scipy.special import ndtr, ndtri

from ppl_models.core.errors import MAX_WORKING_CELLS, DataError, check_dense
from ppl_models.data.interactions import Interactions, with_items, with_matrix
from ppl_models.data.labelled import as_pandas, as_table
from ppl_models.zie.evaluate import Quantity
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.margins import Margins
from ppl_models.zie.schema import Schema

_FACTORS, _ROUNDS = 8, 60
_MOST_FITTED_CELLS = 2**20
_LONGEST_LOADINGS = 0.95
_SURVEYS = 1000  # that are simulated for an interval of richness
_SIMULATION_NODES = 256


def covariate_table(schema: Schema, covariates: Any, name: str) -> pd.DataFrame:
    """A line for each row. One row may be given as a dict or a Series of covariate -> value."""
    if isinstance(covariates, pd.Series) and len(covariates) and covariates.index.isin(schema.columns).all():
        covariates = covariates.to_dict()
    if not isinstance(covariates, Mapping):
        table, _ = as_table(covariates, name)
    elif any(map(is_list_like, covariates.values())):
        table, _ = as_table(_on_one_index(covariates, name), name)
    else:
        table = pd.DataFrame([dict(covariates)])
    if not len(table):
        raise DataError(f"`{name}` is empty. Give it a line for each row.")
    return table


def blank_rows(schema: Schema, source: Any, name: str) -> Interactions:
    """Wholly masked rows over the fit's items, from Interactions, a table of covariates, or a number of rows."""
    if isinstance(source, Interactions):
        _check_size(schema, len(source))
        return _wholly_masked(with_items(source, schema.items))
    if isinstance(source, Integral) and not isinstance(source, bool) and int(source) > 0:
        return unknown_rows(schema, pd.DataFrame(index=range(int(source))))
    if not is_list_like(as_pandas(source)):
        raise DataError(
            f"`{name}` must be a table of covariates, Interactions, or a number of rows, not {source!r:.40}."
        )
    return unknown_rows(schema, covariate_table(schema, source, name))


def unknown_rows(schema: Schema, table: pd.DataFrame) -> Interactions:
    """Wholly masked rows. A cell covariate takes the table's column for every item, or else each item's mean."""
    _check_size(schema, len(table))
    shape = len(table), len(schema.items)
    cells = {
        column.name: np.broadcast_to(table[[column.name]] if column.name in table else column.means, shape)
        for column in schema.cell_columns
    }
    of_rows = table.drop(columns=list(cells), errors="ignore")
    empty = Interactions(sparse.csr_array(shape), table.index, schema.items, of_rows, cell_covariates=cells)
    return _wholly_masked(empty)


def _on_one_index(columns: Mapping[Any, Any], name: str) -> Mapping[Any, Any]:
    """Beside a Series, a list or a single value takes that Series's index."""
    index = next((column.index for column in columns.values() if isinstance(column, pd.Series)), None)
    if index is None:
        return columns
    try:
        return {
            label: column if isinstance(column, pd.Series | Mapping) else pd.Series(column, index)
            for label, column in columns.items()
        }
    except (TypeError, ValueError) as error:
        raise DataError(f"`{name}` is not a table ({error}). Give its columns one length.") from None


def _wholly_masked(data: Interactions) -> Interactions:
    return with_matrix(data, sparse.csr_array(data.shape), mask=np.ones(data.shape, bool))


def _check_size(schema: Schema, n_rows: int) -> None:
    check_dense((n_rows, len(schema.items)), "Take fewer rows at a time.", cell_bytes=40, most=MAX_WORKING_CELLS)


def predictions(margins: Margins, rows: Rows, quantity: Quantity) -> np.ndarray:
    """The mean of exp(quantity) for every cell, whatever its row holds."""
    nothing = sparse.csr_array(rows.values.shape)
    rows = replace(rows, values=nothing, mask=nothing, groups=None, expectations=None)
    return margins.evaluator.whole_table(margins.predictive_draws, rows, (quantity,), np.exp)


def fit_loadings(margins: Margins) -> np.ndarray:
    """The copula's (items, factors) loadings, from the training rows' residuals r, by alternating least squares.

    To first order, E[r[j] r[k]] = b[j] b[k] loadings[j] . loadings[k], where b is the covariance of a cell's weight
    with its latent normal. For presence and absence, b is the normal density at the cell's threshold.
    """
    rows, rng, weigh = margins.rows, np.random.default_rng(0), margins.assembly.program.pooling.weigh
    chunks = []
    for chosen, cells in margins.cells(rows, rng.permutation(len(rows))[: _MOST_FITTED_CELLS // rows.n_items + 1]):
        weights, is_known = weigh(cells.nodes), rows.mask[chosen].toarray() == 0
        mean = cells.presence * cells.mean(weights)
        spread = np.sqrt(np.maximum(cells.presence * cells.mean(weights**2) - mean**2, 0))
        at_least = (cells.presence * np.cumsum(cells.shares[::-1], axis=0)[::-1]).clip(0, 1)
        covariance = np.tensordot(np.diff(weights, prepend=0), np.exp(-(ndtri(at_least) ** 2) / 2), 1) / np.sqrt(
            2 * np.pi
        )
        residuals = weigh(rows.values[chosen].toarray()) - mean
        chunks.append([residuals * is_known, covariance * is_known, spread])
    residuals, covariance, spread = np.concatenate(chunks, axis=1)
    size = np.sqrt(np.mean(spread**2, axis=0)) + 1e-9  # so that every item counts alike
    products, squares = residuals * covariance / size**2, (covariance / size) ** 2

    loadings = rng.normal(0, 0.1, (rows.n_items, _FACTORS))
    for _ in range(_ROUNDS):
        outer = (loadings[:, :, None] * loadings[:, None, :]).reshape(rows.n_items, -1)
        gram = squares.T @ (squares @ outer) - np.sum(squares**2, axis=0)[:, None] * outer  # no item pairs with itself
        moments = products.T @ (products @ loadings) - np.sum(products**2, axis=0)[:, None] * loadings
        best = np.linalg.solve(gram.reshape(-1, _FACTORS, _FACTORS) + _FACTORS * np.eye(_FACTORS), moments[..., None])
        loadings = (loadings + best[..., 0]) / 2  # all the items move at once, so each goes half the way
        loadings /= np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True) / _LONGEST_LOADINGS, 1)
    return loadings.astype(np.float32)


def richness(presence: pd.DataFrame, loadings: np.ndarray, prob: float) -> pd.DataFrame:
    """Every row is surveyed with the same latent normals, so its interval does not depend on the other rows."""
    latent = jax.device_put(_latent(loadings, _SURVEYS, np.random.default_rng(0)).T.astype(np.float32))
    thresholds = -ndtri(presence.to_numpy(np.float32).clip(0, 1))
    height = max(2**24 // latent.size, 1)
    bounds = []
    for start in range(0, len(thresholds), height):
        chunk = thresholds[start : start + height]
        found = np.asarray(_count_above(latent, np.resize(chunk, (height, chunk.shape[1]))))[: len(chunk)]
        bounds.append(np.quantile(found, [(1 - prob) / 2, (1 + prob) / 2], axis=1, method="inverted_cdf"))
    lower, upper = np.hstack(bounds)
    return pd.DataFrame({"richness": presence.sum(axis=1), "lower": lower, "upper": upper}, dtype=float)


def simulate(margins: Margins, loadings: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
    """A value for each cell, by the inverse of its distribution function."""
    point = margins.predictive_draws[rng.integers(len(margins.predictive_draws))]
    values = np.zeros(rows.values.shape)
    for chosen, cells in margins.cells(rows, np.arange(len(rows)), _SIMULATION_NODES, point):
        above = ndtr(-_latent(loadings, len(chosen), rng))
        row, item = np.nonzero(above < cells.presence)
        quantile, shares = 1 - above[row, item] / cells.presence[row, item], cells.shares[:, row, item]
        below = np.cumsum(shares, axis=0, dtype=float)
        node = np.sum(below < quantile * below[-1], axis=0)
        values[chosen[row], item] = rng.uniform(cells.edges[node], cells.edges[node + 1])
    return values if margins.assembly.program.support.is_continuous else values.round()


def _latent(loadings: np.ndarray, n_rows: int, rng: np.random.Generator) -> np.ndarray:
    own = np.sqrt(1 - np.sum(loadings**2, axis=1)) * rng.standard_normal((n_rows, len(loadings)))
    return own + rng.standard_normal((n_rows, loadings.shape[1])) @ loadings.T


@jax.jit
def _count_above(latent: Array, thresholds: Array) -> Array:
    """(rows, surveys), from (items, surveys) and (rows, items)."""

    def add_item(counts: Array, of_item: tuple[Array, Array]) -> tuple[Array, None]:
        return counts + (of_item[0] > of_item[1][:, None]), None

    return jax.lax.scan(add_item, jnp.zeros((len(thresholds), latent.shape[1]), int), (latent, thresholds.T))[0]
