"""A matrix of counts: a cell's context is the rest of its row."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse
from scipy.special import chdtrc, lambertw

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.interactions import Interactions, recorded_part
from ppl_models.data.resampling import unit_codes
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.likelihoods import Bernoulli, NegativeBinomial, Poisson
from ppl_models.zie.training.layouts.batches import Batch
from ppl_models.zie.training.layouts.rows import Entries, ItemCounts, Layout, Rows

_LARGEST_BATCH = 512
_WIDE = 2000  # items beyond which zeros are sampled
_ZERO_SAMPLES = 256
_MOST_VALIDATION_ROWS = 10_240
_LEAST_RATIO = 2.0  # the rest of the row can explain nearly this much
_P_VALUE = 1e-3
_LARGE_COUNT = 20  # on average. Larger counts differ by factors, which a softplus can only reach with huge vectors.


def require_interactions(data: object) -> None:
    if not isinstance(data, Interactions):
        raise DataError(
            f"This model was fitted to Interactions, and cannot read {type(data).__name__} as its `data`. "
            "Wrap a table in `ppl.Interactions(...)`, open a file with `ppl.read_interactions`, "
            "or call a corpus's `to_interactions()`."
        )


@saved_as("matrix layout")
@dataclass(frozen=True)
class MatrixLayout(Layout):
    zeros_are_data = True

    def default_likelihood(self, data: Interactions, link: str) -> Bernoulli | Poisson | NegativeBinomial:
        values = data.matrix.data
        if all(gather(bool((values == 1).all()))):
            return Bernoulli()
        if total(values.sum()) > _LARGE_COUNT * total(len(values)):
            link = "log"
        ratio = overdispersion(data.matrix)
        if ratio is None:
            return Poisson(link)
        report(
            f"The non-zero counts vary {ratio:.3g} times as much as Poisson counts would, so the likelihood is "
            f"`{NegativeBinomial(link)!r}`. Pass `likelihood=` to choose for yourself."
        )
        return NegativeBinomial(link)

    def count_items(self, data: Interactions) -> ItemCounts:
        n_items = len(data.items)
        item = data.matrix.indices
        values = data.matrix.data
        n_rows = total(len(data))
        nonzeros = total(np.bincount(item, minlength=n_items))
        masked = total(np.bincount(data.mask.indices, minlength=n_items))
        own_value_counts = pd.Series(values[values % 1 == 0]).value_counts().to_dict()
        value_counts: dict[float, int] = dict(sum(map(Counter, gather(own_value_counts)), Counter()))
        frequency = nonzeros / np.maximum(n_rows - masked, 1)
        mean_size = float(np.sum(nonzeros) / max(n_rows, 1))

        log_sums = total(np.bincount(item, np.log(values), n_items))
        n_values = max(int(np.sum(nonzeros)), 1)
        log_mean = np.where(nonzeros, log_sums / np.maximum(nonzeros, 1), log_sums.sum() / n_values)
        squares = total(float(np.sum((np.log(values) - log_mean[item]) ** 2)))
        return ItemCounts(data.items, frequency, value_counts, mean_size, n_rows, log_mean, (squares / n_values) ** 0.5)

    def default_zero_weight(self, n_items: int) -> float:
        return 1.0

    def size_centre(self, counts: ItemCounts) -> float:
        """To the nearest half, because it is compiled in: the folds of one data set should not each compile anew."""
        return round(2 * float(np.log1p(counts.mean_size))) / 2

    def covariate_table(self, data: Interactions, named: Iterable[Hashable]) -> pd.DataFrame:
        return data.covariates

    def cell_tables(self, data: Interactions) -> dict[Hashable, pd.DataFrame]:
        return data.cell_covariates

    def item_table(self, data: Interactions) -> pd.DataFrame | None:
        return data.item_features

    def unit_name(self, data: Interactions) -> Hashable | None:
        return None if data.unit is None else data.unit.name

    def recorded(self, data: Interactions) -> Interactions:
        require_interactions(data)
        return recorded_part(data)

    def unit_codes(self, data: Interactions, table: pd.DataFrame) -> np.ndarray:
        return unit_codes(data)

    def read(self, data: Interactions, items: pd.Index, named: Iterable[Hashable]) -> tuple[Rows, pd.DataFrame]:
        require_interactions(data)
        positions = items.get_indexer(data.items)
        known = np.flatnonzero(positions >= 0)
        if len(data.items) and not len(known):
            raise DataError(f"None of the items {preview(data.items)} is among the fit's: {preview(items)}.")
        if len(known) < len(positions):
            report(f"Items that the fit has not seen are left out: {preview(data.items[positions < 0])}.")
        reorder = sparse.csr_array((np.ones(len(known)), (known, positions[known])), (len(positions), len(items)))
        values = data.matrix @ reorder
        mask = data.mask @ reorder
        n_unknown = data.matrix.nnz - values.nnz
        holds_unseen = np.diff(data.matrix.indptr) > np.diff(values.indptr)
        rows = MatrixRows(
            values=values,
            mask=mask,
            items=items,
            labels=data.rows,
            n_unknown=n_unknown,
            unit=data.unit,
            holds_unseen=holds_unseen,
        )
        return rows, data.covariates

    def keep_columns(
        self, data: Interactions, columns: Iterable[Hashable], features: Sequence[Hashable]
    ) -> Interactions:
        kept = copy(data)
        kept.covariates = data.covariates[[name for name in columns if name in data.covariates]].copy()
        kept.cell_covariates = {name: table for name, table in data.cell_covariates.items() if name in columns}
        kept.item_features = (
            data.item_features[features].copy() if data.item_features is not None and features else None
        )
        return kept


@dataclass(frozen=True, kw_only=True)
class MatrixRows(Rows):
    @property
    def largest_batch(self) -> int:
        """Every step updates every item, so a wide matrix does better with fewer, larger steps."""
        return _LARGEST_BATCH * (2 if self.n_items > _WIDE else 1)

    @property
    def default_zero_samples(self) -> int:
        return self.n_items if self.n_items <= _WIDE else _ZERO_SAMPLES

    @property
    def has_pairs(self) -> bool:
        return bool((self.sizes > 1).any())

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
        table = pd.DataFrame(columns, self.labels)
        return table if self.unit is None else table.assign(unit=self.unit)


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


def overdispersion(counts: sparse.csr_array) -> float | None:
    """Pearson's ratio against a zero-truncated Poisson for each item, if it is large beyond doubt.

    Zeros are left out, as exposure explains those.
    """
    own = np.array([np.bincount(counts.indices, counts.data**power, counts.shape[1]) for power in range(3)])
    sums = total(own)
    n, summed, squares = sums[:, (sums[0] > 1) & (sums[1] > sums[0])]  # an item that is always 1 tells nothing
    if not len(n):
        return None
    mean = summed / n
    rate = mean + lambertw(-mean * np.exp(-mean)).real  # solves mean = rate / (1 - exp(-rate))
    variance = mean * (1 + rate - mean)
    pearson = np.sum((squares - n * mean**2) / variance)
    freedom = np.sum(n - 1)
    is_large = pearson / freedom > _LEAST_RATIO and chdtrc(freedom, pearson) < _P_VALUE
    return float(pearson / freedom) if is_large else None
