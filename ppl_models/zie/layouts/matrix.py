"""A matrix of counts: a cell's context is the rest of its row."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.covariates import Gather
from ppl_models.data.interactions import Interactions
from ppl_models.storage.records import saved_as
from ppl_models.zie.layouts.batches import Batch
from ppl_models.zie.layouts.rows import Entries, ItemCounts, Layout, Rows
from ppl_models.zie.parts.likelihoods import Poisson

_LARGEST_BATCH = 512
_WIDE = 2000  # items beyond which zeros are sampled
_ZERO_SAMPLES = 512
_MOST_VALIDATION_ROWS = 10_240


@saved_as("matrix layout")
@dataclass(frozen=True)
class MatrixLayout(Layout):
    default_likelihood = Poisson
    zeros_are_data = True

    def count_items(self, data: Interactions, gather: Gather) -> ItemCounts:
        n_items = len(data.items)
        n_rows = sum(gather(len(data)))
        nonzeros = sum(gather(np.bincount(data.matrix.indices, minlength=n_items)))
        masked = sum(gather(np.bincount(data.mask.indices, minlength=n_items)))
        own_value_counts = pd.Series(data.matrix.data).value_counts().to_dict()
        value_counts: dict[float, int] = dict(sum(map(Counter, gather(own_value_counts)), Counter()))
        frequency = nonzeros / np.maximum(n_rows - masked, 1)
        return ItemCounts(data.items, frequency, value_counts, float(np.sum(nonzeros) / max(n_rows, 1)))

    def default_zero_weight(self, n_items: int) -> float:
        return 1.0

    def size_centre(self, counts: ItemCounts) -> float:
        """To the nearest half, because it is compiled in: the folds of one data set should not each compile anew."""
        return round(2 * float(np.log1p(counts.mean_size))) / 2

    def covariate_table(self, data: Interactions, named: Iterable[Hashable]) -> pd.DataFrame:
        return data.covariates

    def read(self, data: Interactions, items: pd.Index, named: Iterable[Hashable]) -> tuple[Rows, pd.DataFrame]:
        if not isinstance(data, Interactions):
            raise DataError(f"This model was fitted to Interactions, and cannot read {type(data).__name__}.")
        positions = items.get_indexer(data.items)
        known = np.flatnonzero(positions >= 0)
        if len(data.items) and not len(known):
            raise DataError(f"None of the items {preview(data.items)} is among the fit's: {preview(items)}.")
        if len(known) < len(positions):
            report(f"Items that the fit has not seen are left out: {preview(data.items[positions < 0])}.")
        reorder = sparse.csr_array((np.ones(len(known)), (known, positions[known])), (len(positions), len(items)))
        values, mask = data.matrix @ reorder, data.mask @ reorder
        n_unknown = data.matrix.nnz - values.nnz
        return MatrixRows(values=values, mask=mask, items=items, labels=data.rows, n_unknown=n_unknown), data.covariates

    def keep_columns(self, data: Interactions, columns: Iterable[Hashable]) -> Interactions:
        kept = copy(data)
        kept.covariates = data.covariates[list(columns)].copy()
        return kept


@dataclass(frozen=True, kw_only=True)
class MatrixRows(Rows):
    @property
    def largest_batch(self) -> int:
        return _LARGEST_BATCH

    @property
    def default_zero_samples(self) -> int:
        return self.n_items if self.n_items <= _WIDE else _ZERO_SAMPLES

    def validation_plan(self, wanted: int) -> tuple[int, int]:
        return min(wanted, _MOST_VALIDATION_ROWS), 1

    def capacity(self, height: int, most_nonzeros: int) -> int:
        return max(most_nonzeros, 1)

    def dealing_order(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Largest first, and at random among rows of one size."""
        shuffled = rng.permutation(chosen)
        return shuffled[np.argsort(-self.sizes[shuffled], kind="stable")]

    def context(self, chosen: np.ndarray, nonzero: Entries, height: int, is_dense: bool) -> Any:
        if not is_dense:
            return SparseContext()
        values = np.zeros((height, self.n_items), np.float32)
        values[nonzero.row, nonzero.item] = nonzero.value
        return DenseContext(values)

    def index(self) -> pd.Index:
        return self.labels

    def tabulate(self, total: np.ndarray, nonzero: np.ndarray) -> pd.DataFrame:
        n_recorded = self.n_items - np.diff(self.mask.indptr)
        columns = {"all": total, "n_all": n_recorded, "nonzero": nonzero, "n_nonzero": self.sizes}
        return pd.DataFrame(columns, self.labels)


class SparseContext(NamedTuple):
    """The context is the batch's own list of non-zero cells."""

    def includes_the_cell(self) -> bool:
        return True

    def pool(self, batch: Batch, vectors: Array, weigh: Callable[[Array], Array]) -> tuple[Array, Array]:
        row, item, value = batch.nonzero
        total = jax.ops.segment_sum(weigh(value)[:, None] * vectors[item], row, batch.height)
        size = jax.ops.segment_sum(jnp.asarray(value > 0, float), row, batch.height)
        return total, size

    def nonzero_products(self, batch: Batch, pooled: Array, embedding: Array, of_blocks: list[Array]) -> Array:
        return jnp.sum(pooled[batch.nonzero.row] * embedding[batch.nonzero.item], axis=-1)


class DenseContext(NamedTuple):
    """The rows as an array. It comes with one block of zeros, which has every item."""

    values: Any

    def includes_the_cell(self) -> bool:
        return True

    def pool(self, batch: Batch, vectors: Array, weigh: Callable[[Array], Array]) -> tuple[Array, Array]:
        return weigh(self.values) @ vectors, jnp.sum(self.values > 0, axis=1, dtype=float)

    def nonzero_products(self, batch: Batch, pooled: Array, embedding: Array, of_blocks: list[Array]) -> Array:
        return of_blocks[0][batch.nonzero.row, batch.nonzero.item]
