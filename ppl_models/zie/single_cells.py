"""The program one cell at a time, for work that goes item by item: Gibbs sweeps, and each item's own regression.

`PooledBatch` sums contexts for whole batches. Here they are summed once, in NumPy. A test holds the two equal.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_inference.runtime.progress import progress_bar
from ppl_models.zie.distribution import ZeroInflated
from ppl_models.zie.layouts.cells import Cells, Pooling
from ppl_models.zie.layouts.means import PRESENCE, WEIGHT
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.program import Program

_CELLS_AT_ONCE = 2**22


class Shares(NamedTuple):
    """What each cell puts into its row's context, as tables of rows by items."""

    weight: np.ndarray  # f(x), or its expectation where the cell is unknown
    presence: np.ndarray  # likewise
    centre: np.ndarray  # taken off the weight. It is 0 where the context is not centred.


class Contexts(NamedTuple):
    """Rows with their contexts summed. The first axis of every array is the row."""

    pooled: Any
    size: Any
    expected_size: Any
    covariates: dict[str, Any]
    groups: Any

    def plus(self, weight: Any, presence: Any, vector: Any) -> "Contexts":
        """With one more cell in each row. Negative shares take a cell out."""
        return self._replace(pooled=self.pooled + weight[:, None] * vector, size=self.size + presence)


def shares(pooling: Pooling, rows: Rows, chosen: np.ndarray, items: Any = slice(None)) -> Shares:
    values = rows.values[chosen][:, items].toarray().astype(np.float32)
    is_unknown = rows.mask[chosen][:, items].toarray() != 0
    expected = rows.expected.table(WEIGHT, chosen, items)
    weight = np.where(is_unknown, expected, pooling.weigh(values))
    presence = np.where(is_unknown, rows.expected.table(PRESENCE, chosen, items), values > 0)
    return Shares(weight, presence, np.zeros_like(weight) + rows.expected.centres(chosen, items))


def pool(
    pooling: Pooling, rows: Rows, chosen: np.ndarray, context_vectors: np.ndarray, progress: bool | None = False
) -> Contexts:
    """The contexts of the chosen rows, with all their cells in them."""
    groups = None if rows.groups is None else rows.groups[chosen]
    pooled = np.zeros((len(chosen), context_vectors.shape[-1]), np.float32)
    size = np.zeros(len(chosen), np.float32)
    is_sparse = not rows.is_centred and not rows.mask.nnz and context_vectors.ndim == 2
    n_parts = 1 if is_sparse else 1 + len(chosen) * rows.n_items // _CELLS_AT_ONCE
    sum_up = _sparse_sums if is_sparse else _dense_sums
    with progress_bar("Contexts", "rows", len(chosen), progress, delay=2) as bar:
        for part in np.array_split(np.arange(len(chosen)), n_parts):
            sums, size[part] = sum_up(pooling, rows, chosen[part], context_vectors)
            pooled[part] = sums if groups is None or sums.ndim == 2 else sums[groups[part], np.arange(len(part))]
            bar.update(len(part))
    expected_size = rows.expected.sizes[chosen] if rows.is_centred else None
    return Contexts(pooled, size, expected_size, {role: x[chosen] for role, x in rows.covariates.items()}, groups)


def _dense_sums(pooling: Pooling, rows: Rows, chosen: np.ndarray, vectors: np.ndarray) -> tuple[Any, Any]:
    """The sums, as (rows, dim) or (groups, rows, dim), and the sizes."""
    weight, presence, centre = shares(pooling, rows, chosen)
    return (weight - centre) @ vectors, presence.sum(axis=1)


def _sparse_sums(pooling: Pooling, rows: Rows, chosen: np.ndarray, vectors: np.ndarray) -> tuple[Any, Any]:
    """Likewise, where only the non-zero cells have a share."""
    weights = rows.values[chosen].astype(np.float32)
    weights.data = pooling.weigh(weights.data)
    return weights @ vectors, rows.sizes[chosen]


def vectors_of(table: Any, item: Any, groups: Any) -> Array:
    """Each row's vector for the item, from a table that may differ by group."""
    return table[item] if table.ndim == 2 else table[groups, item]


def cells_of(program: Program, p: Params, others: Contexts, item: Array, cell_covariates: dict[str, Any]) -> Cells:
    """One cell in each row. `others` are the rows' contexts without it."""
    embedding = jnp.asarray(program.parts.bound_structure.vectors(p)[0])
    products = jnp.sum(others.pooled * vectors_of(embedding, item, others.groups), axis=-1)
    size = jnp.maximum(others.size, 0)  # rounding can take a sum of expectations below it
    covariates = program.pooling.covariates(others.covariates, cell_covariates, size, others.expected_size)
    return Cells(
        "single", program.pooling.divide(products, size), item, covariates, None, jnp.ones(len(size), bool), None
    )


def distribution_of(
    program: Program, p: Params, others: Contexts, item: Array, cell_covariates: dict[str, Any]
) -> ZeroInflated:
    return program.distribution(p, cells_of(program, p, others, item, cell_covariates))
