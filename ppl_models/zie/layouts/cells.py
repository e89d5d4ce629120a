"""From a batch and the vectors to each cell's inner product,

    embedding[j] . (sum over k != j of f(x[i, k]) context[k]) / n ** power,

where n counts the row's other non-zero items. Nothing that describes a cell depends on the cell's own value.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from ppl_models.zie.layouts.batches import Batch
from ppl_models.zie.layouts.zeros import Block

POOLING_POWERS = {"sum": 0.0, "sqrt": 0.5, "mean": 1.0}


class Context(Protocol):
    """The contexts of a batch's rows, in the form that suits their layout."""

    def includes_the_cell(self) -> bool:
        """Whether a non-zero cell is in its own row's context, and has to be taken out of it."""

    def pool(self, batch: Batch, vectors: Array, weigh: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Each row's weighted sum of context vectors, and how many there are."""

    def nonzero_products(self, batch: Batch, pooled: Array, embedding: Array, of_blocks: list[Array]) -> Array:
        """`pooled` . `embedding` for each non-zero cell. The same products for the blocks of zeros are at hand."""


class Cells(NamedTuple):
    """A flat list or a block of cells, as the parts see them. The arrays broadcast against `inner_product`."""

    name: str
    inner_product: Array
    item: Array
    covariates: Mapping[str, Array]  # by the part's role, with one more axis
    value: Any
    is_counted: Array  # false for padding and masked cells
    weight: Any  # how many cells of the data each one stands for


@dataclass(frozen=True)
class Pooling:
    """How a row's context is summed.

    Attributes:
        log_counts: f(x) = log2(1 + x) in place of x.
        size_centres: (role, centre) for each part that takes log(1 + n) - centre as its last covariate.
    """

    power: float
    log_counts: bool
    size_centres: tuple[tuple[str, float], ...]

    def weigh(self, value: Array) -> Array:
        return jnp.log2(1 + value) if self.log_counts else value

    def divide(self, products: Array, size: Array) -> Array:
        return products * jax.lax.rsqrt(jnp.maximum(size, 1)) ** round(2 * self.power)  # an integer power is cheap

    def add_row_size(self, covariates: Mapping[str, Array], size: Array) -> dict[str, Array]:
        extended = dict(covariates)
        for role, centre in self.size_centres:
            extended[role] = jnp.concatenate([covariates[role], jnp.log1p(size)[..., None] - centre], axis=-1)
        return extended


class PooledBatch:
    """A batch whose contexts have been summed. It gives the batch's cells.

    Vectors that differ by group are laid side by side, and a row's sum is placed under its own group's embedding.
    The products below are then the same with groups as without.
    """

    def __init__(self, batch: Batch, embedding: Array, context: Array, pooling: Pooling) -> None:
        self.batch = batch
        self.pooling = pooling
        self._tables = embedding, context
        self.embedding = _side_by_side(embedding)
        self.pooled, self.size = batch.context.pool(batch, _side_by_side(context), pooling.weigh)
        if context.ndim == 3:
            by_group = self.pooled.reshape(batch.height, len(context), -1)
            self.pooled = by_group[jnp.arange(batch.height), batch.groups]
        if embedding.ndim == 3:
            is_own_group = jax.nn.one_hot(batch.groups, len(embedding))
            self.pooled = (is_own_group[:, :, None] * self.pooled[:, None, :]).reshape(batch.height, -1)

    def cells(self) -> list[Cells]:
        """The non-zero cells, then each block of zeros."""
        blocks = self.batch.zeros
        products = [self._block_products(block) for block in blocks]
        zeros = map(self._zeros, ("zero", "sampled_zero"), blocks, products)
        return [self._nonzero(products), *zeros]

    def candidates(self, items: Array) -> Cells:
        """The cells of some (rows, n) items, where no item is in its own context."""
        products = jnp.einsum("id,ind->in", self.pooled, self.embedding[items])
        return self._by_row("candidate", products, items)

    def every_item(self) -> Cells:
        """Likewise for all items."""
        return self._by_row("candidate", self.pooled @ self.embedding.T, jnp.arange(len(self.embedding))[None])

    def _by_row(self, name: str, products: Array, item: Array) -> Cells:
        batch = self.batch
        covariates = {role: values[:, None] for role, values in batch.covariates.items()}
        inner_product = self.pooling.divide(products, self.size[:, None])
        return Cells(name, inner_product, item, covariates, None, batch.nonzero.value > 0, batch.weight)

    def _block_products(self, block: Block) -> Array:
        return _in_chunks(self.pooled, block) @ self.embedding[block.items].mT

    def _nonzero(self, block_products: list[Array]) -> Cells:
        batch = self.batch
        row, item, value = batch.nonzero
        products = batch.context.nonzero_products(batch, self.pooled, self.embedding, block_products)
        size = self.size[row]
        if batch.context.includes_the_cell():
            embedding, context = self._tables
            with_itself = jnp.sum(embedding * context, axis=-1)
            with_itself = with_itself[item] if with_itself.ndim == 1 else with_itself[batch.groups[row], item]
            products -= self.pooling.weigh(value) * with_itself
            size -= value > 0
        covariates = {role: values[row] for role, values in batch.covariates.items()}
        covariates = self.pooling.add_row_size(covariates, size)
        count = value.astype(int)  # some distributions index by it
        return Cells("nonzero", self.pooling.divide(products, size), item, covariates, count, value > 0, batch.weight)

    def _zeros(self, name: str, block: Block, products: Array) -> Cells:
        size = _in_chunks(self.size[:, None], block)
        covariates = {role: _in_chunks(values, block)[..., None, :] for role, values in self.batch.covariates.items()}
        covariates = self.pooling.add_row_size(covariates, size)
        item = block.items[..., None, :]
        return Cells(name, self.pooling.divide(products, size), item, covariates, 0, block.is_zero, block.weight)


def as_table(batch: Batch, nonzero: Any, zeros: Any) -> Array:
    """(rows, items), from values for the non-zero cells and for a block that has every item."""
    row, item, value = batch.nonzero
    row = jnp.where(value > 0, row, batch.height)  # the padding falls off the end
    table = jnp.broadcast_to(zeros, batch.zeros[0].is_zero.shape)
    return table.at[row, item].set(nonzero, mode="drop")


def _side_by_side(vectors: Array) -> Array:
    """From (groups, items, dim) to (items, groups * dim). Vectors without groups stay as they are."""
    return vectors if vectors.ndim == 2 else jnp.swapaxes(vectors, 0, 1).reshape(vectors.shape[1], -1)


def _in_chunks(by_row: Array, block: Block) -> Array:
    """From (rows, n) to the block's (chunks, rows in a chunk, n), if it has chunks."""
    return by_row if block.items.ndim == 1 else by_row.reshape(*block.is_zero.shape[:2], by_row.shape[1])
