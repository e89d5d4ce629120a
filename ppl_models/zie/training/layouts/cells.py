"""From a batch and the vectors to each cell's inner product,

    embedding[j] . (sum over k != j of f(x[i, k]) context[k]) / n ** power,

where n counts the row's other non-zero items. Nothing that describes a cell depends on the cell's own value.

An unknown cell counts at its expectation, in the sum and in n. A centred context takes each cell's expectation off its
f(x), and has a constant for n.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from ppl_models.zie.training.layouts.batches import Batch, ZeroBlock

POOLING_POWERS = {"sum": 0.0, "sqrt": 0.5, "mean": 1.0}
EVIDENCE = "evidence"  # the role of a cell covariate that is added to the log-odds of exposure. See `occupancy.py`.


class BatchContext(Protocol):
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
    log_recording: Any = None  # where empty rows are lost: log P(its row is recorded | it is zero, the rest of the row)


@dataclass(frozen=True)
class Pooling:
    """How a row's context is summed, and what the parts are told of a cell.

    Attributes:
        log_counts: f(x) = log2(1 + x / `amount`) in place of x / `amount`.
        amount: 1 for counts. For amounts it is a typical one, so that their unit of measurement does not matter.
        fixed_size: the n of a centred context, or None.
        size_centres: (role, centre) for each part that takes log(1 + n) - centre as its last covariate.
        cell_positions: (role, positions) for each part that has cell covariates among its others.
        knows_size: false for the margins, whose parts are told that every row has the usual size.
    """

    power: float
    log_counts: bool
    amount: float
    fixed_size: float | None
    size_centres: tuple[tuple[str, float], ...]
    cell_positions: tuple[tuple[str, tuple[int, ...]], ...]
    knows_size: bool = True

    def weigh(self, value: Any) -> Any:
        """f(x), of NumPy's arrays or JAX's."""
        scaled = value / self.amount
        return scaled.__array_namespace__().log2(1 + scaled) if self.log_counts else scaled

    def divide(self, products: Any, size: Any) -> Any:
        if self.fixed_size is not None:
            return products / self.fixed_size**self.power
        return products * jax.lax.rsqrt(jnp.maximum(size, 1)) ** round(2 * self.power)  # an integer power is cheap

    def covariates(
        self, of_rows: Mapping[str, Array], of_cells: Mapping[str, Array], size: Array, expected_size: Array | None
    ) -> dict[str, Array]:
        """By role, all that a part is given. In a centred context, a row's size is set against its expected one."""
        covariates = {**of_cells, **of_rows}
        for role, centre in self.size_centres:
            log_size = jnp.log1p(size) - (centre if expected_size is None else jnp.log1p(expected_size))
            others = jnp.broadcast_to(covariates[role], (*log_size.shape, covariates[role].shape[-1]))
            covariates[role] = jnp.concatenate([others, self.knows_size * log_size[..., None]], axis=-1)
        for role, positions in self.cell_positions:
            covariates[role] = with_cell_covariates(covariates[role], of_cells[role], positions)
        return covariates


def with_cell_covariates(of_rows: Any, of_cells: Any, positions: tuple[int, ...]) -> Array:
    """Put the cells' covariates among the rows', at these ascending positions of the last axis."""
    covariates = jnp.broadcast_to(of_rows, (*of_cells.shape[:-1], of_rows.shape[-1]))
    for k, position in enumerate(positions):
        before, after = covariates[..., :position], covariates[..., position:]
        covariates = jnp.concatenate([before, of_cells[..., k : k + 1], after], axis=-1)
    return covariates


def pool(batch: Batch, context: Array, pooling: Pooling) -> tuple[Array, Array]:
    """Each row's weighted sum of context vectors, and its number of non-zeros. A row takes its own group's vectors."""
    vectors = _side_by_side(context)
    total, size = batch.context.pool(batch, vectors, pooling.weigh)
    if batch.unknown is not None:
        row, item, weight, presence = batch.unknown
        total += jax.ops.segment_sum(weight[:, None] * vectors[item], row, batch.height)
        size += jax.ops.segment_sum(presence, row, batch.height)
    if batch.centres is not None:
        total -= batch.centres.pool(vectors)
    if context.ndim == 3:
        total = total.reshape(batch.height, len(context), -1)[jnp.arange(batch.height), batch.groups]
    return total, size


class PooledBatch:
    """A batch whose contexts have been summed. It gives the batch's cells.

    Vectors that differ by group are laid side by side, and a row's sum is placed under its own group's embedding.
    The products below are then the same with groups as without.
    """

    def __init__(self, batch: Batch, embedding: Array, context: Array, pooling: Pooling) -> None:
        self.batch = batch
        self.pooling = pooling
        self._with_itself = jnp.sum(embedding * context, axis=-1)  # (items,) or (groups, items)
        self.embedding = _side_by_side(embedding)
        self.pooled, self.size = pool(batch, context, pooling)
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

    def _block_products(self, block: ZeroBlock) -> Array:
        return _in_chunks(self.pooled, block) @ self.embedding[block.items].mT

    def _nonzero(self, block_products: list[Array]) -> Cells:
        batch = self.batch
        row, item, value = batch.nonzero
        products = batch.context.nonzero_products(batch, self.pooled, self.embedding, block_products)
        size = self.size[row]
        if batch.context.includes_the_cell():
            products = self._without_itself(products, row, item, self.pooling.weigh(value))
            size -= value > 0
        of_rows = {role: values[row] for role, values in batch.covariates.items()}
        covariates = self._covariates(of_rows, row, item, size)
        inner_product = self.pooling.divide(products, size)
        log_recording = self._log_recording(row, n_own=1)
        return Cells("nonzero", inner_product, item, covariates, value, value > 0, batch.weight, log_recording)

    def _zeros(self, name: str, block: ZeroBlock, products: Array) -> Cells:
        row = _in_chunks(jnp.arange(self.batch.height)[:, None], block)
        item = block.items[..., None, :]
        size = _in_chunks(self.size[:, None], block)
        if self.batch.centres is not None:  # then even a zero has a weight in the context
            products = self._without_itself(products, row, item, 0.0)
        of_rows = {role: _in_chunks(values, block)[..., None, :] for role, values in self.batch.covariates.items()}
        covariates = self._covariates(of_rows, row, item, size)
        inner_product = self.pooling.divide(products, size)
        log_recording = self._log_recording(row, n_own=0)
        return Cells(name, inner_product, item, covariates, 0, block.is_zero, block.weight, log_recording)

    def _log_recording(self, row: Array, n_own: int) -> Array | None:
        """For cells of these rows, which are non-zero if `n_own` is 1. Any other non-zero gets a row recorded."""
        if self.batch.recording is None:
            return None
        nonzero = self.batch.nonzero
        sizes = jax.ops.segment_sum(jnp.asarray(nonzero.value > 0, int), nonzero.row, self.batch.height)
        return jnp.where(sizes == n_own, self.batch.recording.log_chance, 0)[row]

    def _without_itself(self, products: Array, row: Array, item: Array, weight: Any) -> Array:
        """Take each cell, which has this weight f(x), out of its own context."""
        if self.batch.centres is not None:
            weight = weight - self.batch.centres.at(row, item)
        if self._with_itself.ndim == 1:
            return products - weight * self._with_itself[item]
        return products - weight * self._with_itself[jnp.asarray(self.batch.groups)[row], item]

    def _covariates(self, of_rows: dict[str, Array], row: Array, item: Array, size: Array) -> dict[str, Array]:
        batch = self.batch
        of_cells = {role: jnp.asarray(values)[row, item] for role, values in batch.cell_covariates.items()}
        expected_size = None if batch.expected_size is None else jnp.asarray(batch.expected_size)[row]
        return self.pooling.covariates(of_rows, of_cells, size, expected_size)


def as_table(batch: Batch, nonzero: Any, zeros: Any) -> Array:
    """(rows, items), from values for the non-zero cells and for a block that has every item."""
    row, item, value = batch.nonzero
    row = jnp.where(value > 0, row, batch.height)  # the padding falls off the end
    table = jnp.broadcast_to(zeros, batch.zeros[0].is_zero.shape)
    return table.at[row, item].set(nonzero, mode="drop")


def _side_by_side(vectors: Array) -> Array:
    """From (groups, items, dim) to (items, groups * dim). Vectors without groups stay as they are."""
    return vectors if vectors.ndim == 2 else jnp.swapaxes(vectors, 0, 1).reshape(vectors.shape[1], -1)


def _in_chunks(by_row: Array, block: ZeroBlock) -> Array:
    """From (rows, n) to the block's (chunks, rows in a chunk, n), if it has chunks."""
    return by_row if block.items.ndim == 1 else by_row.reshape(*block.is_zero.shape[:2], by_row.shape[1])
