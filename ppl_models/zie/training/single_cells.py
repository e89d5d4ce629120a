"""The program one cell at a time, for work that goes item by item: Gibbs sweeps, and the items' regressions.

Each row's context is pooled once, and a cell is then taken out of it or put back.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_inference.runtime.compilation import QUICK_COMPILE
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.parts.distribution import ZeroInflated
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.evaluate import batches_in_order
from ppl_models.zie.training.layouts.batches import no_zeros
from ppl_models.zie.training.layouts.cells import Cells, Pooling, pool
from ppl_models.zie.training.layouts.rows import Rows

_pool = jax.jit(pool, static_argnames="pooling", compiler_options=QUICK_COMPILE)


class Shares(NamedTuple):
    """What each cell puts into its row's context, as tables of rows by items."""

    weight: np.ndarray  # f(x), or its expectation where the cell is unknown
    presence: np.ndarray  # likewise
    centre: np.ndarray  # taken off the weight. It is 0 where the context is not centred.


class PooledRows(NamedTuple):
    """Rows with their contexts summed. The first axis of every array is the row."""

    pooled: Any
    size: Any
    expected_size: Any
    covariates: dict[str, Any]
    groups: Any

    def plus(self, weight: Any, presence: Any, vector: Any) -> "PooledRows":
        """With one more cell in each row. Negative shares take a cell out."""
        return self._replace(pooled=self.pooled + weight[:, None] * vector, size=self.size + presence)


def shares(pooling: Pooling, rows: Rows, chosen: np.ndarray, p: Params) -> Shares:
    values = rows.values[chosen].toarray().astype(np.float32)
    weight, presence = pooling.weigh(values), (values > 0).astype(np.float32)
    row, item, _ = rows.masked(chosen)
    unknown, centres, _ = rows.expected.of_batch(chosen, row, item)
    weight[row, item] = unknown.weight
    presence[row, item] = unknown.presence
    return Shares(weight, presence, centres.shrunk(p).table() if rows.is_centred else np.zeros_like(weight))


def contexts_of(pooling: Pooling, rows: Rows, context_vectors: Any, p: Params) -> PooledRows:
    """With all their cells in them. Of the parameters `p`, only the centring is read."""
    pooled = np.zeros((len(rows), context_vectors.shape[-1]), np.float32)
    size, expected_size = np.zeros((2, len(rows)), np.float32)
    vectors = jax.device_put(context_vectors)
    for part, batch in batches_in_order(rows, no_zeros):
        pooled[part], size[part] = (
            np.asarray(x)[: part.stop - part.start] for x in _pool(batch.centred_by(p), vectors, pooling)
        )
        if rows.is_centred:
            expected_size[part] = np.asarray(batch.expected_size)[: part.stop - part.start]
    return PooledRows(pooled, size, expected_size if rows.is_centred else None, rows.covariates, rows.groups)


def vectors_of(table: Any, item: Any, groups: Any) -> Array:
    """Each row's vector for the item, from a table that may differ by group."""
    return table[item] if table.ndim == 2 else table[groups, item]


def distribution_of(
    program: BatchedProgram, p: Params, others: PooledRows, item: Array, cell_covariates: dict[str, Any]
) -> ZeroInflated:
    """That of one cell in each row. `others` are the rows' contexts without it."""
    embedding = jnp.asarray(program.parts.bound_structure.vectors(p)[0])
    products = jnp.sum(others.pooled * vectors_of(embedding, item, others.groups), axis=-1)
    size = jnp.maximum(others.size, 0)  # rounding can take a sum of expectations below it
    covariates = program.pooling.covariates(others.covariates, cell_covariates, size, others.expected_size)
    inner_product = program.pooling.divide(products, size)
    return program.distribution(p, Cells("single", inner_product, item, covariates, None, jnp.ones_like(size), None))
