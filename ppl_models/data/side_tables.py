"""What `Interactions` can carry beside its row covariates: units, and covariates of single cells."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, check_dense, preview
from ppl_models.core.labels import as_index, unique_labels
from ppl_models.data.labelled import as_pandas, check_overlap, join_table, require_columns


def join_unit(unit: Any, covariates: pd.DataFrame) -> pd.Index | None:
    """The unit of each row. `unit` names a covariate, is joined by its index, or is taken in order."""
    if unit is None:
        return None
    if not pd.api.types.is_list_like(unit):
        require_columns(covariates, [unit], "the covariates, where `unit` is looked for")
        values = covariates[unit]
    else:
        unit = pd.Series(unit) if isinstance(unit, Mapping) else unit
        table = join_table(unit if hasattr(unit, "shape") else list(unit), covariates.index, "unit")
        if table.shape[1] != 1:
            raise DataError(f"`unit` has {table.shape[1]} columns. Give one label to each row.")
        values = table.iloc[:, 0]
        same = [name for name, column in covariates.items() if column.tolist() == values.tolist()]
        values = values.rename(same[0] if same else getattr(unit, "name", None))  # such a covariate is no default
    if values.isna().any():
        without = preview(values.index[values.isna()])
        raise DataError(f"`unit` is missing for row {without}. Give every row one, even if it is alone in it.")
    return as_index(pd.Index(values))


def unit_column(frame: pd.DataFrame, row: Hashable, unit: Hashable) -> pd.Series:
    """By row id, the unit that a long table repeats on each of the row's lines."""
    pairs = frame[[row, unit]].drop_duplicates()
    if len(split := pairs[row][pairs[row].duplicated()].unique()):
        raise DataError(f"Row {preview(split)} has more than one {unit!r}. A row belongs to one unit.")
    return pairs.set_index(row)[unit]


def join_cell_covariates(tables: Any, covariates: pd.DataFrame, items: pd.Index) -> dict[Hashable, pd.DataFrame]:
    """For each name, a table of numbers with the data's own rows and items. It has NaN where none was given."""
    if tables is None:
        return {}
    if not isinstance(tables, Mapping):
        raise TypeError('`cell_covariates` must be a dict of name -> table, as in `{"price": prices}`.')
    if taken := [name for name in tables if name in covariates]:
        raise DataError(f"{preview(taken)} names both a covariate of the rows and one of the cells. Rename one.")
    if tables:
        check_dense((len(covariates), len(items)), "A cell covariate is such a table: take fewer rows or items.")
    return {
        name: _join_cells(table, covariates.index, items, f"cell_covariates[{name!r}]")
        for name, table in tables.items()
    }


def _join_cells(table: Any, rows: pd.Index, items: pd.Index, name: str) -> pd.DataFrame:
    if isinstance(table, pd.Series) and table.index.nlevels == 2:
        unique_labels(table.index, f"(row, item) pairs of `{name}`")
        table = table.unstack()
    if isinstance(table, Mapping) or isinstance(as_pandas(table), pd.DataFrame):
        by_row = join_table(table, rows, name)
        check_overlap(by_row.columns, items, f"{name}.T")
        table = join_table(by_row.T, items, name).T
    elif np.shape(table) != (len(rows), len(items)):
        raise DataError(f"`{name}` has shape {np.shape(table)}, and needs the matrix's: {len(rows), len(items)}.")
    try:
        values = pd.DataFrame(table).to_numpy(float, na_value=np.nan, copy=True)
    except (TypeError, ValueError) as error:
        raise DataError(f"`{name}` must hold numbers ({error}). Code a yes or no as 1 or 0.") from None
    if np.isinf(values).any():
        raise DataError(f"`{name}` is infinite for item {preview(items[np.isinf(values).any(axis=0)])}. Correct it.")
    return pd.DataFrame(values, rows, items)
