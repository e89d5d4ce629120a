"""The covariates that a model's parts take, as they were learnt from the training data."""

from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import as_index, stable_order
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.covariates import MAX_LEVELS, CellColumn, Encoding, distinct_values, level_codes
from ppl_models.data.labelled import require_columns
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.contracts import CovariateRequest

ROW_SIZE = "log row size"


@saved_as("part covariates")
@dataclass(frozen=True, eq=False)
class PartCovariates:
    """The covariates that one part takes."""

    encoding: Encoding  # of those that belong to rows
    typical: np.ndarray  # their training means, once encoded
    size_centre: float | None  # a typical log(1 + row size), where that is a covariate
    cells: tuple[CellColumn, ...] = ()

    @classmethod
    def learn(
        cls,
        table: pd.DataFrame,
        cell_tables: Mapping[Hashable, pd.DataFrame],
        request: CovariateRequest,
        not_by_default: Collection[Hashable],
        size_centre: float | None,
    ) -> Self:
        columns = [name for name in table if name not in not_by_default] if request.columns is None else request.columns
        require_columns(pd.DataFrame(columns=[*table, *cell_tables]), columns, "the covariates")
        table = table[[name for name in columns if name not in cell_tables]]
        encoding = Encoding.learn(table, request.missing == "indicator", request.standardize)
        totals = total(encoding.encode(table).sum(axis=0, dtype=float))

        widths = {column.name: len(column.names) for column in encoding.columns}
        positions = np.cumsum([0, *(widths.get(name, 1) for name in columns)])
        cells = tuple(
            CellColumn.learn(name, int(position), cell_tables[name], request.standardize)
            for name, position in zip(columns, positions, strict=False)
            if name in cell_tables
        )
        return cls(encoding, totals / total(len(table)), size_centre if request.row_size else None, cells)

    @property
    def names(self) -> list[str]:
        names = self.encoding.names
        for column in self.cells:
            names.insert(column.position, str(column.name))
        return names + ([] if self.size_centre is None else [ROW_SIZE])

    @property
    def cell_positions(self) -> tuple[int, ...]:
        return tuple(column.position for column in self.cells)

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
    def learn(cls, table: pd.DataFrame, column: Hashable) -> Self:
        require_columns(table, [column], "the covariates")
        values = table[column]
        levels = stable_order(distinct_values(values))
        with suppress(TypeError):  # labels of mixed types keep the order above
            levels = sorted(levels)  # type: ignore[type-var]
        if isinstance(values.dtype, pd.CategoricalDtype):
            categories = gather(values.cat.categories)[0]
            levels = [levels[i] for i in np.argsort(categories.get_indexer(as_index(levels)), kind="stable")]
        if len(levels) > MAX_LEVELS:
            raise DataError(f"{column!r} has {len(levels):,} values, and each gets vectors of its own. Bin them first.")
        groups = cls(column, pd.Index(as_index(levels), name=column), np.empty(0))
        sizes = total(np.bincount(groups.encode(table), minlength=len(levels)))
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
