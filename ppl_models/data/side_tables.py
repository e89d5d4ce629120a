"""What `Interactions` can carry beside its row covariates: units, and covariates of single cells."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, check_dense, preview
from ppl_models.core.labels import as_index, report_alike, unique_labels
from ppl_models.data.labelled import (
    as_pandas,
    as_table,
    check_overlap,
    is_among,
    is_labelled,
    join_table,
    require_columns,
)


def join_to_rows(covariates: Any, unit: Any, rows: pd.Index, index: Any) -> tuple[pd.DataFrame, pd.Index | None]:
    """A line of the covariates for each row, and each row's unit. The covariates may have a line for each unit.

    `index` has the rows' labels as they were given. `unit` may name one of its levels, such as the site of a visit.
    """
    if isinstance(index, pd.MultiIndex) and None not in index.names:
        covariates = _with_levels(covariates, list(index.names))
    if unit is None:
        return join_table(covariates, rows, "covariates"), None
    is_name = not pd.api.types.is_list_like(unit)
    units = _level(index, unit, rows) if is_name else given_units(unit, rows)
    table = join_covariates(covariates, rows, units)
    if is_name and units is not None and unit not in table:
        table[unit] = units
    found = join_unit(unit if is_name else units, table)
    report_alike(found.unique(), "`unit`")
    return table, found


def join_covariates(covariates: Any, rows: pd.Index, units: pd.Series | None) -> pd.DataFrame:
    """A line for each row. A table of the units keeps their column, which a formula may take for a group."""
    if units is None or (of_units := keyed_by_unit(covariates, units)) is None:
        return join_table(covariates, rows, "covariates")
    table = join_table(of_units, as_index(units.dropna().unique()), "covariates").reindex(units).set_axis(rows)
    if units.name is not None:
        table[units.name] = units
    return table


def keyed_by_unit(covariates: Any, units: pd.Series) -> pd.DataFrame | None:
    """The covariates with the units as their index, if they have a line for each unit and not for each row."""
    if covariates is None or (isinstance(covariates, Mapping) and len({*map(is_labelled, covariates.values())}) > 1):
        return None
    table, has_ids = as_table(covariates, "covariates")
    rows = units.index
    labels = as_index(units.dropna().unique())
    if rows.name is not None and rows.name in (table.index.name, *table):
        return None
    if units.name is not None and units.name in table:
        keys = as_index(table[units.name])
        return table.set_index(units.name) if keys.is_unique and is_among(keys, labels).any() else None
    if not has_ids:
        return None
    keys = as_index(table.index)
    is_named_so = units.name is not None and keys.name == units.name
    are_just_the_units = len(keys) == len(labels) < len(rows) and is_among(keys, labels).all()
    are_no_rows = is_among(keys, labels).any() and not is_among(keys, rows).any()
    return table if is_named_so or are_just_the_units or are_no_rows else None


def join_unit(unit: Any, covariates: pd.DataFrame) -> pd.Index:
    """The unit of each row. `unit` names a covariate, or is a Series in the rows' order."""
    if isinstance(unit, pd.Series):
        same = [name for name, column in covariates.items() if column.tolist() == unit.tolist()]
        values = unit.rename(same[0] if same else unit.name)  # such a covariate is no default
    else:
        require_columns(covariates, [unit], "the covariates, where `unit` is looked for")
        values = covariates[unit]
    if values.isna().any():
        without = preview(values.index[values.isna()])
        raise DataError(f"`unit` is missing for row {without}. Give every row one, even if it is alone in it.")
    return as_index(pd.Index(values))


def given_units(unit: Any, rows: pd.Index) -> pd.Series:
    """They are joined by their index or keys, or are taken in order."""
    unit = pd.Series(unit) if isinstance(unit, Mapping) else unit
    table = join_table(unit if hasattr(unit, "shape") else list(unit), rows, "unit")
    if table.shape[1] != 1:
        raise DataError(f"`unit` has {table.shape[1]} columns. Give one label to each row.")
    return table.iloc[:, 0].rename(getattr(unit, "name", None))


def _with_levels(covariates: Any, names: list[Hashable]) -> Any:
    """A table that has all these levels of the rows' index, as levels or as columns, is joined by their names."""
    table = as_pandas(covariates)
    if isinstance(table, pd.DataFrame | pd.Series) and set(table.index.names) == set(names):
        return table.reorder_levels(names)
    if isinstance(table, pd.DataFrame) and set(names) <= set(table):
        return table.set_index(names, drop=False)
    return covariates


def _level(index: Any, name: Hashable, rows: pd.Index) -> pd.Series | None:
    if not isinstance(index, pd.Index) or name not in index.names:
        return None
    return pd.Series(index.get_level_values(name), as_index(index), name=name).reindex(rows)


def unit_column(frame: pd.DataFrame, row: Hashable, unit: Hashable) -> pd.Series:
    """By row id, the unit that a long table repeats on each of the row's lines."""
    if unit == row:
        return frame[row].drop_duplicates().pipe(lambda ids: ids.set_axis(ids))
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
