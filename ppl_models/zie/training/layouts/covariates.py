"""The covariates that a model's parts take, as they were learnt from the training data."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import as_index, report_alike
from ppl_models.data.all_hosts import total
from ppl_models.data.covariates import CellColumn
from ppl_models.data.design import Design
from ppl_models.data.formulas import Factor, Term, Variable, is_formula, parse, pointing_at, require_formula_columns
from ppl_models.data.identification import Identification, by_item
from ppl_models.data.labelled import require_columns
from ppl_models.data.levels import MAX_LEVELS, level_codes, ordered_levels
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.contracts import CovariateRequest

ROW_SIZE = "log row size"


@saved_as("part covariates")
@dataclass(frozen=True, eq=False)
class PartCovariates:
    """The covariates that one part takes."""

    encoding: Design  # of those that belong to rows
    typical: np.ndarray  # their training means, once encoded
    size_centre: float | None  # a typical log(1 + row size), where that is a covariate
    cells: tuple[CellColumn, ...] = ()
    identification: Identification = field(default_factory=Identification)
    item_identifications: dict[int, Identification] = field(default_factory=dict)  # where its own cells tell less

    @classmethod
    def learn(
        cls,
        table: pd.DataFrame,
        cell_tables: Mapping[Hashable, pd.DataFrame],
        request: CovariateRequest,
        not_by_default: Collection[Hashable],
        size_centre: float | None,
        unit: np.ndarray,
        mask: sparse.csr_array | None,
    ) -> Self:
        fill_gaps = request.missing == "indicator"
        columns = request.columns
        if is_formula(columns):
            require_formula_columns(columns, [*table, *cell_tables], "the covariates")
            encoding = Design.learn(_row_terms(columns, cell_tables), table, fill_gaps, request.standardize)
            positions = dict(enumerate(name for name in request.named if name in cell_tables))
        else:
            columns = tuple(name for name in table if name not in not_by_default) if columns is None else columns
            _require_names(columns, [*table, *cell_tables])
            of_rows = table[[name for name in columns if name not in cell_tables]]
            encoding = Design.of_columns(of_rows, fill_gaps, request.standardize)
            positions = _cell_positions(columns, cell_tables, encoding)

        encoded = encoding.encode(table)
        typical = total(encoded.sum(axis=0, dtype=float)) / total(len(table))
        identification = Identification.of(encoding, table, encoded, unit)
        identification.report_aliased()
        cells = tuple(CellColumn.learn(x, at, cell_tables[x], request.standardize) for at, x in positions.items())
        of_cells = {str(name): cell_tables[name].to_numpy() for name in positions.values()}
        of_items = {} if mask is None else by_item(encoding, encoded, of_cells, mask, unit)
        return cls(encoding, typical, size_centre if request.row_size else None, cells, identification, of_items)

    @property
    def names(self) -> list[str]:
        return self._side_by_side(self.encoding.names, [str(column.name) for column in self.cells], ROW_SIZE)

    @property
    def blocks(self) -> list[str | None]:
        """See `Design.blocks`."""
        return self._side_by_side(self.encoding.blocks, [None] * len(self.cells), None)

    @property
    def group_columns(self) -> list[range]:
        """Those of each term in which a row has only one level, as in `(1|site)` or `(year|site)`."""
        blocks = np.array(self.blocks, object)
        by_term = (np.flatnonzero(blocks == name) for name in self.encoding.group_terms)
        return [range(columns[0], columns[-1] + 1) for columns in by_term if np.ptp(columns) < len(columns)]

    @property
    def unit_scales(self) -> pd.Series:
        """See `Design.unit_scales`."""
        of_cells = [column.scale or 1.0 for column in self.cells]
        return pd.Series(self._side_by_side(self.encoding.unit_scales, of_cells, 1.0), self.names, float)

    def slope_names(self, with_size: bool = True) -> list[str]:
        """Those of the columns that are not part of a smooth or a group."""
        names = [name for name, block in zip(self.names, self.blocks, strict=True) if block is None]
        return names if with_size or self.size_centre is None else names[:-1]

    @property
    def straight_parts(self) -> list[str]:
        """The slopes that are only a part of a smooth."""
        design = self.encoding
        columns = zip(design.names, design.blocks, design.written_terms, strict=True)
        return [name for name, block, term in columns if block is None and term in design.blocks]

    @property
    def group_sources(self) -> list[Hashable]:
        """The covariates that enter only as groups."""
        return [name for name in self.encoding.sources if name not in self.encoding.required]

    def contrasts(self, with_size: bool = True) -> np.ndarray:
        """(slopes, columns): from a part's coefficients to the effects that are reported."""
        own = self.row_positions
        contrasts = np.eye(len(self.names), dtype=np.float32)
        contrasts[np.ix_(own, own)] = self.encoding.contrasts(self.typical)
        return contrasts[[block is None for block in self.blocks]][: len(self.slope_names(with_size))]

    @property
    def idle_names(self) -> list[str]:
        """The slopes of which the data says nothing."""
        return [*self.constant_names, *self.identification.aliased]

    @property
    def constant_names(self) -> list[str]:
        """The slopes of what is constant."""
        is_idle = ~self.contrasts().any(axis=1) | np.isinf(self.unit_scales.to_numpy())[pd.isna(self.blocks)]
        return [name for name, idle in zip(self.slope_names(), is_idle, strict=True) if idle]

    def left_open_for(self, items: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """By item and slope: whether that item's own cells leave it aliased, and whether one unit decides it."""
        own = [self.item_identifications.get(item, Identification()) for item in items.tolist()]
        is_aliased = [[name in found.aliased for name in names] for found in own]
        is_of_one_unit = [[name in found.of_one_unit for name in names] for found in own]
        return np.array(is_aliased, bool), np.array(is_of_one_unit, bool)

    @property
    def row_positions(self) -> np.ndarray:
        """Where the columns of `encoding` lie among all."""
        return np.flatnonzero(self._side_by_side([True] * len(self.typical), [False] * len(self.cells), False))

    @property
    def cell_positions(self) -> tuple[int, ...]:
        return tuple(column.position for column in self.cells)

    def _side_by_side(self, of_rows: Iterable[Any], of_cells: list[Any], of_size: Any) -> list[Any]:
        values = list(of_rows)
        for position, value in zip(self.cell_positions, of_cells, strict=True):
            values.insert(position, value)
        return values + ([] if self.size_centre is None else [of_size])


def _row_terms(formula: str, of_cells: Collection[Hashable]) -> list[Term]:
    """The terms but those of cell covariates, each of which can only stand alone."""
    terms = []
    for term in parse(formula):
        name = next((x.column for factor in term for x in factor.variables if x.column in of_cells), None)
        if name is None:
            terms.append(term)
        elif term != (Factor("plain", (Variable(name),)),):
            advice = "Give any function or product of it as another table in `cell_covariates=`."
            raise DataError(
                pointing_at(formula, name, f"{name!r} is a covariate of cells, so it stands alone. {advice}")
            )
    return terms


def _cell_positions(columns: Sequence[Hashable], of_cells: Collection[Hashable], design: Design) -> dict[int, Hashable]:
    """The cell covariates by their places, so that a part gets its columns in the order of its list."""
    positions: dict[int, Hashable] = {}
    for i, name in enumerate(columns):
        if name in of_cells:
            positions[len(positions) + sum(map(design.width_of, columns[:i]))] = name
    return positions


def _require_names(columns: Sequence[Hashable], known: list[Hashable]) -> None:
    for name in columns:
        if name not in known and isinstance(name, str) and ("~" in name or "+" in name):
            raise DataError(f"No column {name!r} in the covariates. A formula is one string that starts with ~.")
    require_columns(pd.DataFrame(columns=known), columns, "the covariates")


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
        levels = ordered_levels(values)
        if len(levels) > MAX_LEVELS:
            raise DataError(f"{column!r} has {len(levels):,} values, and each gets vectors of its own. Bin them first.")
        report_alike(levels, f"Covariate {column!r}")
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
