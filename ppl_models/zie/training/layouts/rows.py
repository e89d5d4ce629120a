"""What the matrix layout and the text layout both provide. The code that uses them never asks which it has."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.storage.records import saved_as
from ppl_models.zie.training.layouts.expectations import Expectations


class Entries(NamedTuple):
    """Cells of a batch. The padding has value 0."""

    row: Any
    item: Any
    value: Any


@saved_as("item counts")
@dataclass(frozen=True, eq=False)
class ItemCounts:
    """The items of the training data, over all hosts."""

    items: pd.Index
    frequency: np.ndarray  # the share of rows in which each item is non-zero
    value_counts: dict[float, int]  # how often each non-zero whole number occurs
    mean_size: float  # items in a context, on average
    n_rows: int
    log_mean: np.ndarray | None = None  # for a matrix: by item, the mean logarithm of its non-zero values
    log_sd: float | None = None  # and their standard deviation around those means


@dataclass(frozen=True, kw_only=True)
class Rows(ABC):
    """What is to be predicted, with its items numbered as the fit's are.

    Attributes:
        labels: those that the user knows: of the rows of a matrix, or documents.
        n_unknown: non-zero cells that were left out, as the fit has no item for them.
        covariates: (rows, covariates), by the role of the part that takes them.
        cell_covariates: (rows, items, covariates), likewise.
        groups: each row's group, where the vectors differ by group.
        unit: each row's, where rows belong together.
        season: each row's, where `Occupancy` has seasons and the rows have units.
        expectations: for a matrix, what the covariates lead one to expect of each cell.
        holds_unseen: whether each row had a cell among the `n_unknown`.
        recording: where empty rows are lost, each row's chance of being recorded if it were empty. See `empty_rows.py`.
    """

    values: sparse.csr_array
    mask: sparse.csr_array
    items: pd.Index
    labels: pd.Index
    n_unknown: int
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    cell_covariates: dict[str, np.ndarray] = field(default_factory=dict)
    groups: np.ndarray | None = None
    unit: pd.Series | None = None
    season: pd.Series | None = None
    expectations: Expectations | None = None
    holds_unseen: np.ndarray | bool = False
    recording: np.ndarray | None = None

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def n_items(self) -> int:
        return len(self.items)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each row's number of non-zeros."""
        return np.diff(self.values.indptr)

    @cached_property
    def is_thinned(self) -> np.ndarray:
        """The rows with a lone non-zero that training leaves out. Of each item's, it keeps the share `recording`."""
        is_thinned = np.zeros(len(self), bool)
        if self.recording is not None:
            alone = np.flatnonzero(self.sizes == 1)
            alone = alone[np.argsort(self.values.indices[self.values.indptr[alone]], kind="stable")]
            n_kept = np.cumsum(self.recording[alone]).astype(int)
            is_thinned[alone] = np.diff(n_kept, prepend=0) == 0
        return is_thinned

    @cached_property
    def n_recorded(self) -> np.ndarray:
        """Each item's number of known cells."""
        return len(self) - np.bincount(self.mask.indices, minlength=self.n_items)

    @cached_property
    def n_seen(self) -> np.ndarray:
        """Each item's number of non-zeros."""
        return np.bincount(self.values.indices, minlength=self.n_items)

    @cached_property
    def varies(self) -> np.ndarray:
        """For each item, whether its known cells differ at all."""
        lowest, highest = np.full(self.n_items, np.inf), np.zeros(self.n_items)
        np.minimum.at(lowest, self.values.indices, self.values.data)
        np.maximum.at(highest, self.values.indices, self.values.data)
        return np.where(self.n_seen < self.n_recorded, 0, lowest) < highest

    @cached_property
    def unit_codes(self) -> np.ndarray:
        """Each row's unit as a number. Without units, each row is its own."""
        return np.arange(len(self)) if self.unit is None else pd.factorize(self.unit)[0]

    @cached_property
    def survey_codes(self) -> np.ndarray:
        """Each row's survey as a number: its unit in one season. They count up through one unit after another."""
        if self.season is None:
            return self.unit_codes
        season, seasons = pd.factorize(self.season)
        return np.unique(self.unit_codes * len(seasons) + season, return_inverse=True)[1]

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each survey's."""
        return np.unique(self.survey_codes, return_index=True)[1]

    @property
    def originals(self) -> np.ndarray:
        """For each row, the first of which it is a copy. Only text has copies."""
        return np.arange(len(self))

    @property
    def expected(self) -> Expectations:
        assert self.expectations is not None, "only a matrix has unknown cells or a centred context"
        return self.expectations

    @property
    def is_centred(self) -> bool:
        return self.expectations is not None and self.expectations.is_centred

    def nonzero(self, chosen: np.ndarray) -> Entries:
        return _entries(self.values, chosen)

    def masked(self, chosen: np.ndarray) -> Entries:
        return _entries(self.mask, chosen)

    @property
    @abstractmethod
    def largest_batch(self) -> int:
        """The most rows in a batch, by default."""

    @property
    @abstractmethod
    def default_zero_samples(self) -> int:
        """How many items' zeros a row uses in training."""

    @property
    @abstractmethod
    def has_pairs(self) -> bool:
        """Whether any non-zero cell has another in its context."""

    @abstractmethod
    def validation_plan(self, wanted: int) -> tuple[int, int]:
        """How many rows to hold out, and how many consecutive ones at a time."""

    @abstractmethod
    def capacity(self, height: int, most_nonzeros: int) -> int:
        """The length of a batch's list of non-zero cells."""

    @abstractmethod
    def dealing_order(self, chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The order in which rows are dealt out to batches."""

    @abstractmethod
    def context(self, chosen: np.ndarray, nonzero: Entries, height: int, is_dense: bool) -> Any:
        """The `cells.BatchContext` of a batch of these rows, which have these non-zero cells."""

    @abstractmethod
    def index(self) -> pd.Index:
        """A label for each row."""

    @abstractmethod
    def tabulate(self, total: np.ndarray, nonzero: np.ndarray) -> pd.DataFrame:
        """`Score.by_row`, from each row's sums for `Score.all` and `Score.nonzero`."""


class Layout(ABC):
    """How one kind of data is read, and what a score on it means.

    Attributes:
        zeros_are_data: true of a matrix. Text's zeros are only a contrast to its words. They are down-weighted in
            the score too, and `Score.nonzero` is a word's whole log-probability, not that given a non-zero.
    """

    zeros_are_data: ClassVar[bool]

    @abstractmethod
    def default_likelihood(self, data: Any, link: str) -> Any:
        """The one for this data, with this link if it has a choice of links."""

    @abstractmethod
    def count_items(self, data: Any) -> ItemCounts: ...

    @abstractmethod
    def default_zero_weight(self, n_items: int) -> float: ...

    @abstractmethod
    def size_centre(self, counts: ItemCounts) -> float | None:
        """A typical log(1 + row size), or None where rows have no size to speak of."""

    @abstractmethod
    def covariate_table(self, data: Any, named: Iterable[Hashable]) -> pd.DataFrame:
        """A line for each row, with the default covariates and any of the `named` ones that the data has."""

    def cell_tables(self, data: Any) -> dict[Hashable, pd.DataFrame]:
        """The covariates of single cells."""
        return {}

    def item_table(self, data: Any) -> pd.DataFrame | None:
        """The items' features."""
        return None

    def unit_name(self, data: Any) -> Hashable | None:
        """The covariate that only says which rows belong together."""
        return None

    def recorded(self, data: Any) -> Any:
        """The data without what only masked cells would read."""
        return data

    def unit_codes(self, data: Any, table: pd.DataFrame) -> np.ndarray:
        """For each line of the `covariate_table`, the number of its independent unit."""
        return pd.factorize(table.index)[0]

    @abstractmethod
    def read(self, data: Any, items: pd.Index, named: Iterable[Hashable]) -> tuple[Rows, pd.DataFrame]:
        """The rows, still without covariates, and their `covariate_table`. Unknown items are reported."""

    @abstractmethod
    def keep_columns(self, data: Any, columns: Iterable[Hashable], features: Sequence[Hashable]) -> Any:
        """A copy of the data with no other covariates or metadata, and no other features of its items."""


def sum_by_unit(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Over the first axis."""
    return sparse.csr_array((np.ones(len(units), values.dtype), (units, np.arange(len(units))))) @ values


def pad(values: np.ndarray, length: int, fill: int = 0) -> np.ndarray:
    """Lengthen the first axis."""
    padded = np.full((length, *values.shape[1:]), fill, values.dtype)
    padded[: len(values)] = values
    return padded


def _entries(matrix: sparse.csr_array, chosen: np.ndarray) -> Entries:
    """The stored cells of the chosen rows. It is `matrix[chosen].tocoo()`, several times as fast."""
    if not matrix.nnz:
        chosen = chosen[:0]
    starts = matrix.indptr[chosen]
    sizes = matrix.indptr[chosen + 1] - starts
    row = np.repeat(np.arange(len(chosen), dtype=np.int32), sizes)
    new_starts = np.cumsum(sizes) - sizes
    positions = np.arange(len(row)) + (starts - new_starts)[row]
    return Entries(row, matrix.indices[positions].astype(np.int32), matrix.data[positions].astype(np.float32))
