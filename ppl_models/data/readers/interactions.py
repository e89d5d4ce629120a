"""A table of counts from a file."""

import io
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import pandas as pd
from scipy.io import mmread

from ppl_models.core.errors import DataError
from ppl_models.data.interactions import Interactions
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import PathLike, read_bytes, read_table, suffix


def read_interactions(
    path: PathLike,
    row: str | None = None,
    item: str | None = None,
    value: str | None = None,
    covariates: PathLike | pd.DataFrame | None = None,
    *,
    unit: str | pd.Series | None = None,
    item_features: PathLike | pd.DataFrame | None = None,
    cell_covariates: Mapping[Hashable, Any] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Interactions:
    """Read delimited text, Excel, Parquet or Matrix Market, gzipped or not.

    Args:
        path: the file.
        row, item, value: the columns of a long table. Without `value`, each line counts 1. Without `item`,
            the table is wide: `row`, by default the first column, holds the ids, and an empty cell is 0.
        covariates: a DataFrame indexed by row id, or a file with the column `row`.
        unit: the column of the covariates, or of a long table, that says which rows belong together. Or a Series
            by row id.
        item_features: a DataFrame indexed by item, or a file with the items in the column `item`, or else its first.
        cell_covariates: as for `Interactions`.
        sep, decimal, encoding: found from the file unless given. They apply to all the files.

    Returns:
        The counts, with the covariates joined by row id.
    """
    if (item is None and value is not None) or (item is not None and row is None):
        raise ValueError("A long table needs both `row` and `item`. For a wide one, leave out `item` and `value`.")
    join = partial(_with_side_table, sep=sep, decimal=decimal, encoding=encoding)
    others: dict[str, Any] = {"unit": unit, "cell_covariates": cell_covariates}
    if suffix(path) == ".mtx":
        matrix = _read_matrix_market(path)
        ids, row_table = join(pd.Series(range(matrix.shape[0])).astype(str), covariates, None)
        items, item_table = join(pd.Series(range(matrix.shape[1])).astype(str), item_features, None)
        return Interactions(matrix, ids.tolist(), items.tolist(), row_table, item_features=item_table, **others)

    named = [name for name in (row, item, value) if name is not None]
    unit_column = [unit] if isinstance(unit, str) and item is not None and unit not in named else []
    table = read_table(path, named, sep=sep, encoding=encoding, optional=unit_column)
    if table.empty:
        raise DataError(f"{path} has a header and no data.")
    id_column = table.columns[0] if row is None else row
    ids, row_table = join(cells.labels(table[id_column], path), covariates, row)
    values = table.drop(columns=id_column) if item is None else table[[] if value is None else [value]]
    point = cells.decimal_mark(values, path, table.attrs["sep"], decimal)
    item_labels = pd.Series(values.columns, name="header") if item is None else table[item]
    items, item_table = join(cells.labels(item_labels, path), item_features, item)
    others["item_features"] = item_table

    if item is not None:
        long = pd.DataFrame({row: ids, item: items})
        if value is not None:
            long[value] = cells.numbers(table[value], path, point)
        for name in table.columns.intersection(unit_column):
            (long[name],) = cells.integers_if_all(cells.labels(table[name], path))
        return Interactions.from_frame(long, row, item, value, row_table, **others)
    try:
        wide = pd.DataFrame({name: cells.numbers(column, path, point, blank=0) for name, column in values.items()})
    except DataError as error:
        raise DataError(f"{error} For a long table, name its columns with `row=`, `item=` and `value=`.") from None
    return Interactions(wide, pd.Index(ids, name=id_column or None), items.tolist(), row_table, **others)


def read_item_features(items: pd.Index, features: PathLike | pd.DataFrame | None) -> pd.DataFrame | None:
    """For a reader whose items are text: the table, indexed by item."""
    return _with_side_table(items.to_series(), features, None, None, None, None)[1]


def _with_side_table(
    ids: pd.Series, source: Any, id_column: str | None, sep: str | None, decimal: str | None, encoding: str | None
) -> tuple[pd.Series, pd.DataFrame | None]:
    """The ids of rows or items and the table that describes them, with ids of one type in both."""
    if source is None:
        return cells.integers_if_all(ids)[0], None
    if isinstance(source, pd.DataFrame):
        table, theirs = source, cells.labels(source.index.to_series(), "the index of the DataFrame")
    else:
        table = read_table(source, [] if id_column is None else [id_column], sep=sep, encoding=encoding)
        id_column = table.columns[0] if id_column is None else id_column
        theirs = cells.labels(table[id_column], source)
        table = cells.variables(table.drop(columns=id_column), source, decimal)
    ids, theirs = cells.integers_if_all(ids, theirs)
    return ids, table.set_axis(pd.Index(theirs))


def _read_matrix_market(path: PathLike) -> Any:
    try:
        return mmread(io.BytesIO(read_bytes(path)), spmatrix=False)
    except ValueError as error:
        raise DataError(f"{path} is not valid Matrix Market ({error}). Write it again.") from error
