"""A long table, with a line for each non-zero cell, as the arguments of `Interactions`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_type
from ppl_models.core.errors import DataError, show
from ppl_models.core.labels import as_index
from ppl_models.data.labelled import as_pandas, check_overlap, indexed_by, require_columns
from ppl_models.data.matrices import as_numbers
from ppl_models.data.side_tables import keyed_by_unit, unit_column


def as_long_table(table: Any, name: str, row: Hashable, item: Hashable, value: Hashable | None = None) -> pd.DataFrame:
    """As a frame with these columns, which its index may hold, as after `groupby`."""
    table = as_pandas(table)
    table = table.to_frame() if isinstance(table, pd.Series) else table
    check_type(name, table, pd.DataFrame, "a pandas or Polars frame with a line for each cell")
    if in_index := [level for level in table.index.names if level in (row, item) and level not in table]:
        table = table.reset_index(in_index)
    columns = [row, item] if value is None else [row, item, value]
    require_columns(table, columns, "`mask`" if name == "mask" else "the table")
    if row == item:
        raise ValueError(f"`row` and `item` must be different columns, and both are {row!r}.")
    for column in (row, item):
        if not all(map(pd.api.types.is_hashable, table[column].head(1))):
            raise DataError(f"Column {column!r} holds lists. Give each label its own line, with `explode`.")
        is_empty = _is_empty(table[column])
        if column == item and name != "mask" and not is_empty.all():  # a row that saw nothing has no count either
            is_empty &= False if value is None else ~(table[value].isna() | table[value].isin([0]))
        if is_empty.any():
            line = table.index[is_empty][0]
            raise DataError(f"Column {column!r} is empty at index {show(line)}. Fill or drop that line.")
    return table


def _is_empty(column: pd.Series) -> pd.Series:
    return column.isna() | column.isin([""])


def pivoted(
    frame: pd.DataFrame,
    row: Hashable,
    item: Hashable,
    value: Hashable | None,
    covariates: Any,
    *,
    mask: pd.DataFrame | None = None,
    unit: Any = None,
    item_features: Any = None,
    cell_covariates: Any = None,
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """From the arguments of `Interactions.from_frame` to those of `Interactions`, by position and by name."""
    item_features = indexed_by(item_features, item, "item_features")
    if isinstance(unit, list | np.ndarray):
        raise DataError("A long table has no order of rows for `unit` to follow. Name a column, or pass a Series.")
    units = unit_column(frame, row, unit) if isinstance(unit, str) and unit in frame else unit
    is_by_unit = isinstance(units, pd.Series) and keyed_by_unit(covariates, units.rename_axis(row)) is not None
    if not is_by_unit:
        covariates = indexed_by(covariates, row, "covariates")
    if is_by_unit or not isinstance(unit, str) or unit not in getattr(covariates, "columns", ()):
        unit = units
    pairs = frame[[row, item]] if mask is None else pd.concat([frame[[row, item]], mask[[row, item]]])
    i, row_labels = pd.factorize(pairs[row])
    j, item_labels = pd.factorize(pairs[item].mask(_is_empty(pairs[item])))
    rows = as_index(row_labels)
    items = as_index(item_labels)
    if isinstance(covariates, pd.DataFrame | pd.Series) and not is_by_unit:
        check_overlap(covariates.index, rows, "covariates")
        extra = covariates.index[~covariates.index.isin(rows)].unique()
        rows = rows.append(extra) if len(extra) else rows

    n = len(frame)  # the mask's pairs come after these
    shape = len(rows), len(items)
    values = np.ones(n) if value is None else as_numbers(frame[value], frame[row], frame[item])
    has_item = np.flatnonzero(j[:n] >= 0)
    matrix = sparse.coo_array((values[has_item], (i[has_item], j[has_item])), shape=shape)
    hidden = sparse.coo_array((np.ones(len(i) - n), (i[n:], j[n:])), shape=shape)
    by_name = {"mask": hidden, "unit": unit, "item_features": item_features, "cell_covariates": cell_covariates}
    return (matrix, rows.set_names([row]), items.set_names([item]), covariates), by_name
