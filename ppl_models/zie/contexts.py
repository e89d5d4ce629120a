"""From a batch to each cell's inner product,

    eta[i, j] = intercept[j] + embedding[j] . (sum over k != j of f(x[i, k]) context[k]) / n ** power,

where n counts the row's other non-zero items. Nothing that describes a cell depends on the cell's own value.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ppl_models.zie.batches import Batch, Block, Entries, Neighbours

POOLING = {"sum": 0.0, "sqrt": 0.5, "mean": 1.0}


class Cells(NamedTuple):
    """A flat list or a block of cells, as the likelihood and the exposure model see them."""

    eta: Array
    item: Array
    covariates: Array
    value: Any
    counts: Array  # false for padding and masked cells
    weight: Any


@dataclass(frozen=True)
class Context:
    power: float
    log_counts: bool  # f(x) = log2(1 + x) in place of x
    is_text: bool  # a window, unlike a matrix's row, does not hold the cell that it predicts
    row_size: bool  # add log(1 + n), less `size_centre`, as the last covariate
    size_centre: float

    def cells(self, p: Mapping[str, Array], batch: Batch) -> list[Cells]:
        """The non-zero cells, then each block of zeros."""
        embedding, context = p["embedding"], p["context"]
        total, size = self._sum(context, batch)
        row, item, value = batch.cells

        def describe(dots: Array, item: Array, size: Array, covariates: Array) -> tuple[Array, Array, Array]:
            eta = dots * self._share(size)
            if self.row_size:
                extra = jnp.log1p(size)[..., None] - self.size_centre
                covariates = jnp.concatenate([covariates, extra], axis=-1)
            return (eta + p["intercept"][item] if "intercept" in p else eta), item, covariates

        products = [_grouped(total, block) @ embedding[block.items].mT for block in batch.zeros]
        if isinstance(batch.context, Neighbours):  # cell i is row i's word
            dots = jnp.sum(total * embedding[item], axis=-1)
        elif isinstance(batch.context, Entries):
            dots = jnp.sum(total[row] * embedding[item], axis=-1)
        else:  # a dense context comes with one block that has every item
            dots = products[0][row, item]
        others = size[row]
        if not self.is_text:
            dots -= self._weigh(value) * jnp.sum(embedding * context, axis=-1)[item]
            others -= value > 0

        groups = [Cells(*describe(dots, item, others, batch.covariates[row]), value, value > 0, batch.weight)]
        for block, dots in zip(batch.zeros, products, strict=True):
            sizes, covariates = _grouped(size[:, None], block), _grouped(batch.covariates, block)[..., None, :]
            described = describe(dots, block.items[..., None, :], sizes, covariates)
            groups.append(Cells(*described, 0, block.is_zero, block.weight))
        return groups

    def candidates(self, p: Mapping[str, Array], batch: Batch) -> Cells:
        """For the multinomial, (positions, r): the true word, then its rivals."""
        total, size = self._sum(p["context"], batch)
        words = jnp.column_stack([batch.cells.item, batch.rivals])
        eta = jnp.einsum("id,ird->ir", total, p["embedding"][words]) * self._share(size[:, None])
        eta = eta + p["intercept"][words] if "intercept" in p else eta
        return Cells(eta, words, batch.covariates[:, None], 1, batch.cells.value > 0, batch.weight)

    def _sum(self, context: Array, batch: Batch) -> tuple[Array, Array]:
        """Each row's weighted sum of context vectors, and how many there are."""
        if isinstance(batch.context, Neighbours):
            return _window_sum(context, batch.context.words), jnp.sum(batch.context.words >= 0, axis=0, dtype=float)
        if not isinstance(batch.context, Entries):
            return self._weigh(batch.context) @ context, jnp.sum(batch.context > 0, axis=1, dtype=float)
        (row, item, value), height = batch.context, len(batch.covariates)
        total = jax.ops.segment_sum(self._weigh(value)[:, None] * context[item], row, height)
        return total, jax.ops.segment_sum(jnp.asarray(value > 0, float), row, height)

    def _share(self, size: Array) -> Array:
        return jax.lax.rsqrt(jnp.maximum(size, 1)) ** round(2 * self.power)  # an integer power is far cheaper

    def _weigh(self, value: Array) -> Array:
        return jnp.log2(1 + value) if self.log_counts else value


@jax.custom_vjp
def _window_sum(vectors: Array, words: Array) -> Array:
    """Left to itself, JAX would build a (slots, rows, dim) array on the way there, and another on the way back."""
    return reduce(jnp.add, (jnp.where(slot[:, None] >= 0, vectors.at[slot].get(mode="clip"), 0) for slot in words))


def _window_sum_back(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, None]:
    total, words = jnp.zeros_like(saved[0]), saved[1]
    for slot in words:
        total = total.at[slot].add(gradient, mode="drop", wrap_negative_indices=False)
    return total, None


_window_sum.defvjp(lambda vectors, words: (_window_sum(vectors, words), (vectors, words)), _window_sum_back)


def _grouped(by_row: Array, block: Block) -> Array:
    """From (rows, n) to the block's (groups, rows in a group, n), if it has groups."""
    return by_row if block.items.ndim == 1 else by_row.reshape(*block.is_zero.shape[:2], by_row.shape[1])
