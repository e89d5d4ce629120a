"""A table with a column for each item: which column holds the ids, and which lines and columns are no counts."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import one_or_many
from ppl_models.core.paths import PathLike
from ppl_models.data.interactions import Interactions
from ppl_models.data.labelled import check_order
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import Format, refuse_unused
from ppl_models.data.readers.side_tables import KEEP_TOTALS, SideTables, lines_of_counts, with_id_column
from ppl_models.data.readers.tables import NAMES_FEATURES, key, names_ids, read_table
from ppl_models.data.side_tables import join_covariates
from ppl_models.data.totals import without_totals

_ENOUGH_TO_TELL = 10  # so many counts do not rise from line to line by chance
_ENOUGH_TO_DOUBT = 4


def read_wide(
    path: PathLike, row: Any, transpose: bool | None, keep_totals: bool, sides: SideTables, chosen: Any
) -> Interactions:
    """`row` is False if there are no ids. `chosen` is `items=`."""
    try:
        counts, descriptions, units = _read(path, sides, row, transpose, keep_totals, chosen)
    except DataError as error:
        is_about_a_line = str(error).startswith(f"{path}, line")
        if not is_about_a_line or "skip_lines" in str(error) or "encoding=" in str(error):
            raise
        raise DataError(
            f"{error} `skip_lines=` leaves lines out. The file was read as a wide table, whose ids `row=` names, or "
            "`row=False` if it has none. For a long one, add `item=` and `value=`; for a basket on each line, pass "
            "`baskets=True`; for a line for each item, `transpose=True`. `items=` picks some columns."
        ) from None
    is_named = bool(row) and not transpose
    id_column = counts.index.name
    of_lines = "item_features" if transpose else "covariates"
    if row is False:
        check_order(len(counts), **{of_lines: getattr(sides, of_lines)})
    counts = counts.T if transpose else counts
    row_id = None if transpose else id_column
    masked = counts.index[counts.isna().all(axis=1)]
    as_units = partial(cells.typed_units, path=path, form=sides.form)  # here they may be a covariate too
    ids, row_table, units = sides.join_rows(counts.index, row_id, is_named, units, as_units, masked)
    items, item_table = sides.join("item_features", counts.columns, id_column if transpose else None)
    rows = pd.Index(ids).rename(counts.index.name)
    others = sides.others
    if units is not None:
        units = units.set_axis(rows).rename(others["unit"])
        others = others | {"unit": units}
    if descriptions.shape[1] and transpose:
        own = descriptions.set_axis(pd.Index(items))
        item_table = own if item_table is None else own.join(item_table, lsuffix=" in the counts", how="outer")
    elif chosen is not None:
        own = descriptions.set_axis(rows)
        if units is not None:
            own[units.name] = units
        joined = join_covariates(row_table, rows, units)
        row_table = own.join(joined.drop(columns=own.columns, errors="ignore"))
    if row_table is not None and len(both := counts.columns.intersection(row_table.columns)):
        report(f"{preview(both)} of {path} are both items and covariates. Name the columns of counts with `items=`.")
    values = counts.to_numpy()
    others = others | {"item_features": item_table}
    return Interactions(values, rows, items.tolist(), row_table, mask=np.isnan(values), **others)


def _read(
    path: PathLike, sides: SideTables, row: Any, transpose: bool | None, keep_totals: bool, chosen: Any
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series | None]:
    """The counts as the file has them, the columns that describe its lines, and any units. Labels are still text."""
    form = sides.form
    unit = sides.others["unit"]
    unit_column = [unit] if isinstance(unit, str) and not transpose else []
    is_named = row is not None and row is not False
    if transpose:
        refuse_unused(path, "read with a line for each item", items=chosen)
    table = read_table(path, form, [row] if is_named else [], unit_column, if_missing=None)
    table = with_id_column(table, path, row) if is_named else table
    named_id = row if is_named else None if row is False else table.columns[0] or None
    described_ids = sides.described("item_features" if transpose else "covariates", named_id)
    table = lines_of_counts(table, path, keep_totals, described_ids)
    _check_short_lines(table, path, described_ids)
    id_column = row if is_named else None if row is False else _id_column(table, path, form)
    if id_column is None:
        ids = pd.Series(range(len(table)), table.index).astype(str)
    else:
        ids = cells.labels(table[id_column], path)
    if transpose is None and NAMES_FEATURES.fullmatch(key(id_column)):
        report(
            f"{path} has a line for each {id_column!r}, so those became the rows. If they are the items, pass "
            "`transpose=True`, and otherwise `transpose=False`."
        )
    table = table.drop(columns=["", id_column], errors="ignore")
    units = cells.unit_labels(table.pop(unit), path) if unit_column and unit in table else None

    described = []
    if chosen is not None:
        wanted = {key(name): name for name in one_or_many(chosen)}
        present = set(map(key, table))
        if lacking := [wanted[name] for name in wanted if name not in present]:
            found = f"It has {preview(list(table), 20)}, besides any ids. Name those with `row=`, or pass `row=False`."
            raise DataError(f"{path} has no column {preview(lacking)} for `items=`. {found}")
        described = [name for name in table if key(name) not in wanted]
    elif transpose:  # such as a taxonomy
        is_filled = (table.notna() & (table != "")).any()
        described = list(table.columns[is_filled & ~_is_number(table).any(axis=0)])
    values = table.drop(columns=described)
    if values.columns.empty:
        raise DataError(f"{path}, line {table.index[0]}, holds no count. If it has several cells, pass their `sep=`.")
    numbers = cells.numbers(values, path, form, blank=0)
    if (numbers < 0).any():
        i, j = np.argwhere(numbers < 0)[0]
        raise DataError(
            f"{path}, line {table.index[i]}: column {values.columns[j]!r} holds {numbers[i, j]:g}, and a count is at "
            f"least 0. Correct it, mask it with `unknown={numbers[i, j]:g}`, or pass `skip_lines=[{table.index[i]}]`."
        )
    items = cells.labels(pd.Series(values.columns, name="header"), path)
    if form.names is None and not is_named and id_column != "" and not names_ids(id_column):
        _check_header(values.columns, numbers, path)
    if ids.duplicated().any():
        line = ids.duplicated().idxmax()
        raise DataError(f"{path}, line {line}, repeats the id {ids[line]!r}. If no column has ids, pass `row=False`.")
    counts = pd.DataFrame(numbers, pd.Index(ids, object, name=id_column or None), pd.Index(items, object, name=None))
    is_masked = np.isnan(numbers).all(axis=1)
    descriptions = cells.variables(table[described], path, form, is_masked=is_masked).set_axis(counts.index)
    if not keep_totals:
        counts, _ = without_totals(counts, KEEP_TOTALS, str(path))
    units = None if units is None else units.set_axis(descriptions.index).loc[counts.index]
    return counts, descriptions.loc[counts.index], units


def _check_short_lines(table: pd.DataFrame, path: PathLike, described: list[Any]) -> None:
    """Some programs leave out the empty cells at the end of a line.

    If only the last line does, it was cut, unless it is just the id of a row that another table has `described`.
    """
    short = [line for line in table.attrs.get("short", ()) if line in table.index]
    label, *counts = table.iloc[-1]
    if short == [table.index[-1]] and (any(counts) or label not in described):
        raise DataError(
            f"{path}, line {short[0]}, has fewer cells than the header, as if the file were cut there. "
            f"Copy it again, or leave the line out with `skip_lines=[{short[0]}]`."
        )
    if short:
        report(
            f"{path}: the lines {preview(short[:5])} have fewer cells than the header, and the rest were read as 0. "
            "`skip_lines=` leaves lines out. If each line lists a basket's items, pass `baskets=True`."
        )


def _check_header(names: pd.Index, counts: np.ndarray, path: PathLike) -> None:
    """Items that are numbered stand in order, or lie above the counts."""
    numbers = pd.to_numeric(names, errors="coerce")
    if numbers.notna().all() and not numbers.is_monotonic_increasing and numbers.max() <= 2 * counts.max():
        report(f"The first line of {path} looks like counts, and was taken for the header. With none, pass `names=`.")


def _id_column(table: pd.DataFrame, path: PathLike, form: Format) -> Any:
    """The first, unless that is a numeric index that pandas or R wrote before the ids. It must not pass for counts."""
    first = table.iloc[:, 0]
    may_be_count = _is_number(first) | cells.each(first, cells.is_gap, bool) | cells.unknown_cells(first, form)
    if may_be_count.mean() <= 0.5:  # a few cells such as "10+" do not make labels of the rest
        return first.name
    if first.name != "":
        is_named_so = names_ids(first.name) and not all(map(names_ids, table.columns[1:]))  # as in "wren no."
        is_settled = is_named_so or not first.is_unique  # ids that repeat are refused by their line
        return first.name if is_settled else _unnamed_ids(first[may_be_count], "first", False, path)
    if table.shape[1] < 3 or not may_be_count.all():
        return first.name
    second = table.iloc[:, 1]
    is_text = not _is_number(second).any() and not cells.each(second, cells.is_gap, bool).all()
    if is_text or (second.is_unique and names_ids(second.name)):
        return second.name
    return _unnamed_ids(second, "second", "", path) if _rises(second, _ENOUGH_TO_DOUBT) else first.name


def _unnamed_ids(column: pd.Series, place: str, other: Any, path: PathLike) -> Any:
    """Numbers under a name that does not say so are ids only if they count upwards: by ones, or on many lines."""
    choice = f"Pass `row={column.name!r}` if it holds the rows' ids, and `row={other!r}` if it does not."
    by_ones = _rises(column, 2) and bool((np.diff(cells.floats(column)) == 1).all())
    if not by_ones and not _rises(column, _ENOUGH_TO_TELL):
        raise DataError(f"The {place} column of {path}, {column.name!r}, could hold ids or counts. {choice}")
    if len(column) < _ENOUGH_TO_TELL or place != "first":
        report(f"{path}, line {column.index[0]}: the {place} column, {column.name!r}, was taken for ids. {choice}")
    return column.name


def _rises(column: pd.Series, fewest: int) -> bool:
    """Whether it holds at least so many whole numbers, each above the one before."""
    values = cells.floats(column)
    return len(values) >= fewest and bool((np.diff(values) > 0).all() and (values % 1 == 0).all())


def _is_number(table: pd.DataFrame | pd.Series) -> np.ndarray:
    """For each cell, with either decimal mark."""
    return ~(np.isnan(cells.floats(table, ".")) & np.isnan(cells.floats(table, ",")))
