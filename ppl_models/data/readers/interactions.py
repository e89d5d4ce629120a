"""A table of counts from a file."""

import io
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
        sep, decimal, encoding: found from the file unless given. They apply to both files.

    Returns:
        The counts, with the covariates joined by row id.
    """
    if (item is None and value is not None) or (item is not None and row is None):
        raise ValueError("A long table needs both `row` and `item`. For a wide one, leave out `item` and `value`.")
    if suffix(path) == ".mtx":
        return _read_matrix_market(path, covariates, sep, decimal, encoding)
    table = read_table(path, [name for name in (row, item, value) if name is not None], sep=sep, encoding=encoding)
    if table.empty:
        raise DataError(f"{path} has a header and no data.")
    id_column = table.columns[0] if row is None else row
    ids = cells.labels(table[id_column], path)
    ids, side_table = _with_covariates(ids, covariates, row, sep, decimal, encoding)
    values = table.drop(columns=id_column) if item is None else table[[] if value is None else [value]]
    point = cells.decimal_mark(values, path, table.attrs["sep"], decimal)

    if item is not None:
        long = pd.DataFrame({row: ids, item: cells.integers_if_all(cells.labels(table[item], path))[0]})
        if value is not None:
            long[value] = cells.numbers(table[value], path, point)
        return Interactions.from_frame(long, row, item, value, side_table)
    try:
        wide = pd.DataFrame({name: cells.numbers(column, path, point, blank=0) for name, column in values.items()})
    except DataError as error:
        raise DataError(f"{error} For a long table, name its columns with `row=`, `item=` and `value=`.") from None
    (items,) = cells.integers_if_all(cells.labels(pd.Series(wide.columns, name="header"), path))
    return Interactions(wide, pd.Index(ids, name=id_column or None), items.tolist(), side_table)


def _with_covariates(
    ids: pd.Series, covariates: Any, row: str | None, sep: str | None, decimal: str | None, encoding: str | None
) -> tuple[pd.Series, pd.DataFrame | None]:
    """The ids and the covariate table, with ids of one type in both."""
    if covariates is None:
        return cells.integers_if_all(ids)[0], None
    if isinstance(covariates, pd.DataFrame):
        table, theirs = covariates, cells.labels(covariates.index.to_series(), "`covariates`")
    else:
        table = read_table(covariates, [] if row is None else [row], sep=sep, encoding=encoding)
        id_column = table.columns[0] if row is None else row
        theirs = cells.labels(table[id_column], covariates)
        table = cells.variables(table.drop(columns=id_column), covariates, decimal)
    ids, theirs = cells.integers_if_all(ids, theirs)
    return ids, table.set_axis(pd.Index(theirs))


def _read_matrix_market(path: PathLike, covariates: Any, *options: str | None) -> Interactions:
    try:
        matrix = mmread(io.BytesIO(read_bytes(path)), spmatrix=False)
    except ValueError as error:
        raise DataError(f"{path} is not valid Matrix Market ({error}). Write it again.") from error
    ids, table = _with_covariates(pd.Series(range(matrix.shape[0])).astype(str), covariates, None, *options)
    return Interactions(matrix, ids.tolist(), covariates=table)
