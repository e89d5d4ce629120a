"""A sparse, labelled matrix of counts."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import copy
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_least, check_positive
from ppl_models.core.errors import DataError, check_dense, preview, report
from ppl_models.core.labels import locate, report_alike, unique_labels
from ppl_models.core.views import Facts, Viewable
from ppl_models.data.baskets import count_baskets, holds_baskets
from ppl_models.data.labelled import as_pandas, check_order, chosen_positions, is_labelled, join_table
from ppl_models.data.long_tables import as_long_table, pivoted
from ppl_models.data.matrices import (
    as_sparse,
    cell_numbers,
    is_sparse_frame,
    outliers,
    refuse_cells,
    text_columns,
)
from ppl_models.data.quantities import how_read
from ppl_models.data.side_tables import join_cell_covariates, join_to_rows, join_unit
from ppl_models.data.splits import held_out
from ppl_models.data.totals import without_long_totals, without_totals
from ppl_models.storage.records import saved_as

D = TypeVar("D", bound="Interactions")


@saved_as("interactions", notes="_notes", units="_units")
class Interactions(Viewable):
    """Rows (baskets, users, checklists) by items, kept sparse, with a table of covariates for the rows.

    Args:
        matrix: an array, a SciPy sparse matrix or a wide pandas or Polars frame of finite values of at least 0.
            Baskets of text labels are passed on to `from_baskets`. A frame's row or column of totals is left out,
            unless `rows` or `items` is given.
        rows, items: labels. They default to a DataFrame's own, and otherwise to 0, 1, 2, ...
        covariates: a DataFrame indexed by row label, or an array with one line for each row. Or a table with a line for
            each `unit`, which has the units as its index or in a column of that name.
        mask: true where a cell was unavailable or unrecorded, in any form that `matrix` can take.
            Such a cell is not a zero: it is left out of fitting and scoring, and may hold NaN.
        unit: for each row, the site, customer or other unit that it belongs to. It is a Series by row label, a list
            in the rows' order, or the name of a covariate or of a level of the rows' index. Splits, standard errors and
            intervals then keep a unit's rows together.
        item_features: traits or categories of the items, for `ItemFeatures`: a DataFrame indexed by item label.
        cell_covariates: a dict of name -> table of rows by items, such as prices, for `Effects` or a part of your
            own. A DataFrame, or a Series by (row, item), is joined by its labels.

    Example:
        >>> ppl.Interactions([[2, 0], [1, 1], [0, 3]], items=["wren", "crow"], covariates={"hour": [6, 9, 7]})
        Interactions(3 rows x 2 items, 4 non-zeros, 1 covariates)
    """

    matrix: sparse.csr_array
    mask: sparse.csr_array
    rows: pd.Index
    items: pd.Index
    covariates: pd.DataFrame
    item_features: pd.DataFrame | None
    cell_covariates: dict[Hashable, pd.DataFrame]
    _units: pd.Index | None
    _notes: tuple[str, ...]  # what was dropped or merged on the way here

    def __init__(
        self,
        matrix: Any,
        rows: Iterable[Hashable] | None = None,
        items: Iterable[Hashable] | None = None,
        covariates: Any = None,
        *,
        mask: Any = None,
        unit: Any = None,
        item_features: Any = None,
        cell_covariates: Mapping[Hashable, Any] | None = None,
    ) -> None:
        self._notes = ()
        is_unlabelled = rows is None and not is_labelled(matrix) and not isinstance(matrix, Mapping)
        matrix = as_pandas(matrix)
        mask = as_pandas(mask)
        if isinstance(matrix, Iterator):
            matrix = list(matrix)
        if isinstance(matrix, pd.Series) and matrix.index.nlevels == 2 and not holds_baskets(matrix):
            matrix = matrix.unstack(fill_value=0)  # counts by (row, item)
        if items is None and holds_baskets(matrix):
            matrix, ids, items = count_baskets(matrix)
            rows = ids if rows is None else rows
        elif isinstance(matrix, pd.Series):  # of lists of numbers
            rows = matrix.index if rows is None else rows
            matrix = matrix.tolist()
        labelled_by = matrix.index if rows is None and isinstance(matrix, pd.DataFrame) else rows
        if isinstance(matrix, pd.DataFrame) and rows is None and items is None:
            matrix, mask = self._without_totals(matrix, mask)
        for name, labels in {"rows": rows, "items": items}.items():
            if isinstance(labels, str | pd.DataFrame) or not isinstance(labels, Iterable | None):
                raise DataError(f"`{name}` must be a list of labels, not {labels!r:.60}.")
        if isinstance(matrix, pd.DataFrame):
            rows = matrix.index if rows is None else rows
            items = matrix.columns if items is None else items
        cells = as_sparse(matrix)
        self.rows = unique_labels(pd.RangeIndex(cells.shape[0]) if rows is None else rows, "rows")
        self.items = unique_labels(pd.RangeIndex(cells.shape[1]) if items is None else items, "items")
        if cells.shape != self.shape:
            raise DataError(
                f"The matrix has shape {cells.shape}, but the row and item labels call for {self.shape}. "
                "Items go in the columns: does it need a transpose?"
            )
        if is_unlabelled:
            check_order(len(self), covariates=covariates, unit=unit, mask=mask, cell_covariates=cell_covariates)
        if items is None:
            check_order(len(self.items), item_features=item_features)
        self.mask = self._read_mask(mask)
        keep = cells.data != 0
        if self.mask.nnz:
            hidden = np.isin(cell_numbers(cells), cell_numbers(self.mask.tocoo()))
            if lost := np.count_nonzero(hidden & (cells.data > 0)):
                self._report(f"The mask covers {lost:,} non-zero cells, whose values are left out.")
            keep &= ~hidden
        cells = sparse.coo_array((cells.data[keep], (cells.row[keep], cells.col[keep])), shape=self.shape)
        self._refuse(
            cells,
            ~np.isfinite(cells.data) | (cells.data < 0),
            "values must be finite and at least 0. Correct it, or mark an unrecorded cell with `mask=`",
        )
        self.matrix = cells.tocsr()
        if repeats := cells.nnz - self.matrix.nnz:
            self._report(f"{repeats:,} entries repeat an earlier (row, item) pair, and were summed.")
        self.covariates, self._units = join_to_rows(covariates, unit, self.rows, labelled_by)
        self.item_features = None if item_features is None else join_table(item_features, self.items, "item_features")
        self.cell_covariates = join_cell_covariates(cell_covariates, self.covariates, self.items)

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        row: Hashable,
        item: Hashable,
        value: Hashable | None = None,
        covariates: pd.DataFrame | None = None,
        *,
        mask: pd.DataFrame | None = None,
        unit: Any = None,
        item_features: pd.DataFrame | None = None,
        cell_covariates: Mapping[Hashable, Any] | None = None,
    ) -> Self:
        """Build from a long table, which has a line for each non-zero cell.

        Args:
            frame: a pandas or Polars frame.
            row, item: its columns of row ids and of items. A line with no item and no count is a row of zeros.
            value: its column of counts. Without it, each line counts 1.
            covariates: a table with the row ids as its index, or in the column `row`. A row that only it has
                becomes a row of zeros. Or a table with a line for each `unit`.
            mask: a long table too, whose `row` and `item` columns list the unrecorded cells.
            unit: a column of `covariates` or of `frame`, or a Series by row id.
            item_features: a table with the items as its index, or in the column `item`.
            cell_covariates: as for `Interactions`.

        Returns:
            The counts, with repeated (row, item) pairs summed, and without a row or an item that is their total.
        """
        frame = as_long_table(frame, "frame", row, item, value)
        mask = None if mask is None else as_long_table(mask, "mask", row, item)
        notes: list[str] = []
        if value is not None:
            frame, notes = without_long_totals(frame, row, item, value, "A wide table with `items=` keeps it.")
        sides: dict[str, Any] = {"unit": unit, "item_features": item_features, "cell_covariates": cell_covariates}
        arguments, by_name = pivoted(frame, row, item, value, covariates, mask=mask, **sides)
        for column, labels in zip((row, item), arguments[1:3], strict=True):
            report_alike(labels, f"Column {column!r}")
        return with_notes(cls(*arguments, **by_name), *notes)

    @classmethod
    def from_baskets(
        cls,
        baskets: Iterable[Any] | Mapping[Hashable, Any],
        covariates: Any = None,
        *,
        unit: Any = None,
        item_features: Any = None,
        cell_covariates: Mapping[Hashable, Any] | None = None,
    ) -> Self:
        """Build from baskets. A basket is a collection of labels, each counting 1, or a dict of label -> count.

        Args:
            baskets: a list of them, or a dict or Series of id -> basket. Gaps and empty strings are only padding.
            covariates, unit, item_features, cell_covariates: as for `Interactions`.

        Returns:
            A row for each basket.
        """
        matrix, ids, items = count_baskets(baskets)
        report_alike(items, "The baskets")
        if not isinstance(baskets, pd.Series | Mapping):
            check_order(len(ids), covariates=covariates, unit=unit, cell_covariates=cell_covariates)
        return cls(
            matrix, ids, items, covariates, unit=unit, item_features=item_features, cell_covariates=cell_covariates
        )

    @property
    def unit(self) -> pd.Series | None:
        """Each row's unit, or None where the rows are independent."""
        return None if self._units is None else self._units.to_series(self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and items."""
        return len(self.rows), len(self.items)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return (
            f"Interactions({len(self.rows):,} rows x {len(self.items):,} items, "
            f"{self.matrix.nnz:,} non-zeros, {self.covariates.shape[1]} covariates)"
        )

    def to_frame(self) -> pd.DataFrame:
        """Make the counts dense.

        Returns:
            A table of rows by items, with NaN in masked cells.
        """
        check_dense(self.shape, "Take fewer rows with `select`, or use the sparse `.matrix`.")
        values = self.matrix.toarray()
        values[self.mask.nonzero()] = np.nan
        return pd.DataFrame(values, self.rows, self.items)

    def select(self, rows: Iterable[Hashable] | None = None, items: Iterable[Hashable] | None = None) -> Self:
        """Take some rows or items.

        Args:
            rows, items: one label, a list of them in the order wanted, or true or false for each. The default is all.

        Returns:
            New data with only those.
        """
        i = np.arange(len(self.rows)) if rows is None else chosen_positions(self.rows, rows, "row")
        j = np.arange(len(self.items)) if items is None else chosen_positions(self.items, items, "item")
        selected = take_rows(self, i, unique_labels(self.rows[i], "rows"))
        return selected if items is None else with_items(selected, unique_labels(self.items[j], "items"))

    def split(self, test: float = 0.1, seed: int = 0) -> tuple[Self, Self]:
        """Split the rows at random into training and test data.

        Rows of one `unit` stay together, so that a test score speaks for new units.

        Args:
            test: the share of rows to hold out, or of the units where there are any.
            seed: the same seed gives the same split.

        Returns:
            The training data and the test data, each with all the items.

        Example:
            >>> train, test = ppl.simulate_interactions(100).data.split(test=0.2)
            >>> len(train), len(test)
            (80, 20)
        """
        is_test = held_out_rows(self, test, seed)
        return self.select(self.rows[~is_test]), self.select(self.rows[is_test])

    def drop_rare(self, min_rows: int) -> Self:
        """Leave out rare items. Every row stays.

        Args:
            min_rows: an item is kept if it is non-zero in at least this many rows.

        Returns:
            New data, whose `summary` says how many items were dropped.
        """
        check_least("min_rows", min_rows)
        rare = np.bincount(self.matrix.indices, minlength=len(self.items)) < min_rows
        kept = self.select(items=self.items[~rare])
        return with_notes(kept, f"{rare.sum():,} items in under {min_rows} rows dropped")

    def cap(self, most: float) -> Self:
        """Cap the values.

        Args:
            most: every larger value is lowered to this.

        Returns:
            New data, whose `summary` says how many values were capped.
        """
        check_positive("most", most)
        capped = self._with_values(np.minimum(self.matrix.data, most))
        return with_notes(capped, f"{np.sum(self.matrix.data > most):,} values capped at {most:g}")

    def binarize(self) -> Self:
        """Keep only whether each item is present.

        Returns:
            New data with 1 for every non-zero value.
        """
        return with_notes(self._with_values(np.ones(self.matrix.nnz)), "values made binary")

    def summary(self) -> pd.Series:
        """What to know before a fit.

        Returns:
            The data's size and sparsity, its odd rows and items, how its covariates were read, and what was dropped
            or merged.
        """
        sizes = np.diff(self.matrix.indptr)
        recorded = self.shape[0] * self.shape[1] - self.mask.nnz
        gaps = self.covariates.isna().sum()
        facts = {
            "rows": len(self.rows),
            "items": len(self.items),
            "non-zeros": self.matrix.nnz,
            "share of zeros": round(1 - self.matrix.nnz / max(recorded, 1), 6),
            "masked cells": self.mask.nnz,
            "empty rows": int(np.sum(sizes == 0)),
            "one-item rows": int(np.sum(sizes == 1)),
            "items never seen": len(self.items) - len(np.unique(self.matrix.indices)),
            "largest value": float(self.matrix.data.max(initial=0)),
            "outlying items": self.items[outliers(self.matrix)].tolist(),
            "covariates": list(self.covariates),
            "missing covariates": gaps[gaps > 0].to_dict(),
            "covariates read as": how_read(self.covariates),
        }
        if self._units is not None:
            facts["units"] = self._units.nunique()
        if self.item_features is not None:
            facts["item features"] = list(self.item_features)
            facts["item features read as"] = how_read(self.item_features)
        if self.cell_covariates:
            facts["cell covariates"] = list(self.cell_covariates)
        facts["dropped or merged"] = list(self._notes)
        return Facts(facts, dtype=object)

    def _without_totals(self, table: pd.DataFrame, mask: Any) -> tuple[pd.DataFrame, Any]:
        if is_sparse_frame(table) or text_columns(table):
            return table, mask
        kept, notes = without_totals(table, "`items=frame.columns` keeps it.")
        self._notes += tuple(notes)
        if mask is None or kept.shape == table.shape:
            return kept, mask
        if not isinstance(mask, pd.DataFrame) and np.shape(mask) == table.shape:
            mask = pd.DataFrame(as_sparse(mask).toarray(), table.index, table.columns)
        if isinstance(mask, pd.DataFrame):
            mask = mask.drop(table.index[~table.index.isin(kept.index)], errors="ignore")
            mask = mask.drop(columns=table.columns[~table.columns.isin(kept.columns)], errors="ignore")
        return kept, mask

    def _with_values(self, values: np.ndarray) -> Self:
        changed = copy(self)
        changed.matrix = sparse.csr_array((values, self.matrix.indices, self.matrix.indptr), self.shape)
        return changed

    def _report(self, message: str) -> None:
        report(message)
        self._notes += (message,)

    def _facts(self) -> dict[str, object]:
        return {**self.summary(), "first items": preview(self.items)}

    def _read_mask(self, mask: Any) -> sparse.csr_array:
        if mask is None:
            return sparse.csr_array(self.shape, dtype=bool)
        if isinstance(mask, pd.DataFrame):
            i, j = locate(self.rows, mask.index, "row"), locate(self.items, mask.columns, "item")
            cells = as_sparse(mask)
            cells = sparse.coo_array((cells.data, (i[cells.row], j[cells.col])), shape=self.shape)
        else:
            cells = as_sparse(mask)
        if cells.shape != self.shape:
            raise DataError(f"The mask has shape {cells.shape}, and must have the matrix's: {self.shape}.")
        self._refuse(cells, ~np.isin(cells.data, (0, 1)), "a mask holds only true and false")
        return cells.tocsr() != 0

    def _refuse(self, cells: sparse.coo_array, bad: np.ndarray, reason: str) -> None:
        refuse_cells(cells, bad, self.rows, self.items, reason)


def with_notes(data: D, *notes: str) -> D:
    """A copy whose `summary` also lists these changes."""
    noted = copy(data)
    noted._notes += tuple(note for note in notes if note not in data._notes)
    return noted


def take_rows(data: D, positions: np.ndarray, labels: pd.Index) -> D:
    """The rows at these positions, which may repeat, under these labels."""
    taken = copy(data)
    taken.rows = labels
    taken.matrix = data.matrix[positions]
    taken.mask = data.mask[positions]
    taken.covariates = data.covariates.iloc[positions].set_axis(labels)
    taken.cell_covariates = {name: x.iloc[positions].set_axis(labels) for name, x in data.cell_covariates.items()}
    taken._units = None if data._units is None else data._units[positions]
    return taken


def held_out_rows(data: Interactions, test: float, seed: int) -> np.ndarray:
    """For each row, whether `split` makes it test data."""
    if data.unit is None:
        return held_out(np.ones(len(data), int), test, seed, "rows")
    codes, units = pd.factorize(data.unit)
    return held_out(np.ones(len(units), int), test, seed, "units")[codes]


def is_unrecorded(data: Interactions) -> np.ndarray:
    """For each row, whether all its cells are masked."""
    return (np.diff(data.mask.indptr) == len(data.items)) & (data.mask.nnz > 0)


def recorded_part(data: D) -> D:
    """Without the rows that are wholly masked, or the covariates of masked cells. Those may hold any filler."""
    if not data.mask.nnz:
        return data
    kept = np.flatnonzero(~is_unrecorded(data))
    part = take_rows(data, kept, data.rows[kept])
    part.cell_covariates = {name: table.mask(part.mask.toarray()) for name, table in part.cell_covariates.items()}
    # A masked row's NaN makes floats of integers, and would rename the level 2021 to 2021.0.
    floats = part.covariates.loc[:, data.covariates.isna().any()].select_dtypes(float)
    are_whole = ((floats % 1 == 0) & (floats.abs() < 2**53)).all(skipna=False)
    part.covariates = part.covariates.astype(dict.fromkeys(floats.columns[are_whole.fillna(False)], int))
    if n_left_out := len(data) - len(part):
        return with_notes(part, f"{n_left_out:,} wholly masked rows left out")
    return part


def with_items(data: D, items: pd.Index) -> D:
    """The data over just these items. One that it lacks is zero in every row, and has no features or covariates."""
    positions = data.items.get_indexer(items)
    known = np.flatnonzero(positions >= 0)
    pick = sparse.csr_array((np.ones(len(known), bool), (positions[known], known)), (len(data.items), len(items)))
    changed = copy(data)
    changed.items = items
    changed.matrix = (data.matrix @ pick).sorted_indices()
    changed.mask = (data.mask @ pick).sorted_indices()
    changed.item_features = None if data.item_features is None else data.item_features.reindex(items)
    changed.cell_covariates = {name: table.reindex(columns=items) for name, table in data.cell_covariates.items()}
    return changed


def with_covariates(data: D, covariates: pd.DataFrame, unit: pd.Series) -> D:
    changed = copy(data)
    changed.covariates = covariates
    changed._units = join_unit(unit, covariates)
    return changed


def with_matrix(data: D, matrix: Any, mask: Any = None) -> D:
    """The same rows and items with other values, and with another mask if one is given."""
    changed = copy(data)
    changed.matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    changed.matrix.eliminate_zeros()
    changed.mask = data.mask if mask is None else sparse.csr_array(mask, dtype=bool)
    return changed
