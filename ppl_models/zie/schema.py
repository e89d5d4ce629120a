"""What a fit remembers of its training data, so that new data is read in the same way."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import as_index, stable_order
from ppl_models.data.corpus import Corpus
from ppl_models.data.covariates import MAX_LEVELS, Encoding, Gather, distinct_values, level_codes
from ppl_models.data.interactions import Interactions
from ppl_models.data.tables import require_columns
from ppl_models.storage.records import saved_as
from ppl_models.zie.layouts.matrix import MatrixLayout
from ppl_models.zie.layouts.rows import ItemCounts, Layout, Rows
from ppl_models.zie.layouts.text import TextLayout
from ppl_models.zie.parts.contracts import CovariateRequest, Parts

ROW_SIZE = "log row size"


def layout_for(data: object, window: int) -> Layout:
    """The one place that asks whether the data is a matrix or text."""
    if isinstance(data, Interactions):
        return MatrixLayout()
    if isinstance(data, Corpus):
        return TextLayout(window)
    raise DataError(
        f"Expected Interactions or a Corpus, not {type(data).__name__}. "
        "Wrap a matrix or a wide table in `ppl.Interactions(...)`."
    )


@saved_as("part covariates")
@dataclass(frozen=True, eq=False)
class PartCovariates:
    """The covariates that one part takes."""

    encoding: Encoding
    typical: np.ndarray  # their training means, once encoded
    size_centre: float | None  # a typical log(1 + row size), where that is a covariate

    @classmethod
    def learn(cls, table: pd.DataFrame, request: CovariateRequest, size_centre: float | None, gather: Gather) -> Self:
        if request.columns is not None:
            require_columns(table, request.columns, "the covariates")
            table = table[list(request.columns)]
        encoding = Encoding.learn(table, request.missing == "indicator", gather, request.standardize)
        totals = np.sum(gather(encoding.encode(table).sum(axis=0, dtype=float)), axis=0)
        return cls(encoding, totals / sum(gather(len(table))), size_centre if request.row_size else None)

    @property
    def names(self) -> list[str]:
        return self.encoding.names + ([] if self.size_centre is None else [ROW_SIZE])

    def encode_partly(self, table: pd.DataFrame) -> np.ndarray:
        """Encode the covariates that `table` has. The others take their training means."""
        given = replace(self.encoding, columns=tuple(x for x in self.encoding.columns if x.name in table))
        encoded = np.tile(self.typical, (len(table), 1)).astype(np.float32)
        encoded[:, np.isin(self.encoding.names, given.names)] = given.encode(table)
        return encoded


@saved_as("groups")
@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of rows whose vectors differ."""

    column: Hashable
    levels: pd.Index  # a category's in its own order, and any others sorted
    shares: np.ndarray  # of the training rows

    @classmethod
    def learn(cls, table: pd.DataFrame, column: Hashable, gather: Gather) -> Self:
        require_columns(table, [column], "the covariates")
        values = table[column]
        levels = stable_order(distinct_values(values, gather))
        with suppress(TypeError):  # labels of mixed types keep the order above
            levels = sorted(levels)  # type: ignore[type-var]
        if isinstance(values.dtype, pd.CategoricalDtype):
            categories = gather(values.cat.categories)[0]
            levels = [levels[i] for i in np.argsort(categories.get_indexer(as_index(levels)), kind="stable")]
        if len(levels) > MAX_LEVELS:
            raise DataError(f"{column!r} has {len(levels):,} values, and each gets vectors of its own. Bin them first.")
        groups = cls(column, pd.Index(as_index(levels), name=column), np.empty(0))
        sizes = np.sum(gather(np.bincount(groups.encode(table), minlength=len(levels))), axis=0)
        return replace(groups, shares=sizes / sizes.sum())

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """Each row's position among the levels."""
        if self.column not in table:
            raise DataError(
                f"The vectors differ by {self.column!r}, so every row needs that covariate. "
                f"It is one of {preview(self.levels, 10)}."
            )
        codes = level_codes(table[self.column], self.levels)
        if (codes < 0).any():
            without = preview(table.index[codes < 0].unique())
            raise DataError(
                f"{self.column!r} is missing for row {without}. Give those rows a group, or leave them out."
            )
        return codes.astype(np.int32)


@saved_as("schema")
@dataclass(frozen=True, eq=False)
class Schema:
    layout: Layout
    counts: ItemCounts
    covariates: dict[str, PartCovariates]  # by the part's role
    groups: Groups | None

    @classmethod
    def learn(cls, data: Interactions | Corpus, layout: Layout, parts: Parts, gather: Gather) -> Self:
        """From the rows of all hosts, which have the same items."""
        counts = layout.count_items(data, gather)
        if np.count_nonzero(counts.frequency) < 2:
            raise DataError("There is nothing to train on: at least two items need a non-zero value.")
        covariates = {}
        for role, request in parts.requests.items():
            table = layout.covariate_table(data, request.columns or ())
            covariates[role] = PartCovariates.learn(table, request, layout.size_centre(counts), gather)
        groups = None
        if parts.group_column is not None:
            groups = Groups.learn(layout.covariate_table(data, [parts.group_column]), parts.group_column, gather)
        return cls(layout, counts, covariates, groups)

    @property
    def items(self) -> pd.Index:
        return self.counts.items

    @property
    def columns(self) -> list[Hashable]:
        """Those of the user's table that any part takes."""
        names = [name for covariates in self.covariates.values() for name in covariates.encoding.sources]
        if self.groups is not None:
            names.append(self.groups.column)
        return list(dict.fromkeys(names))

    def read(self, data: Any) -> Rows:
        """Number the data's items as the training data's were, and encode its covariates likewise."""
        rows, table = self.layout.read(data, self.items, self.columns)
        covariates = {role: part.encoding.encode(table) for role, part in self.covariates.items()}
        return replace(rows, covariates=covariates, groups=self._encode_groups(table))

    def read_baskets(self, baskets: Interactions) -> Rows:
        """Like `read`, for a fit of either layout. A covariate that the baskets lack takes its training mean."""
        rows, table = MatrixLayout().read(baskets, self.items, self.columns)
        covariates = {role: part.encode_partly(table) for role, part in self.covariates.items()}
        return replace(rows, covariates=covariates, groups=self._encode_groups(table))

    def require_matrix(self, what: str) -> None:
        if not self.layout.zeros_are_data:
            raise DataError(f"{what} is for a fit to a matrix. A model of text does not weigh its zeros as data.")

    def _encode_groups(self, table: pd.DataFrame) -> np.ndarray | None:
        return None if self.groups is None else self.groups.encode(table)
