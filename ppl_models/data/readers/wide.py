"""A table with a column for each item: which column holds the ids, and which lines and columns are no counts."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.readers import cells
from ppl_models.data.readers.side_tables import read_with_ids, without_footer
from ppl_models.data.readers.tables import Format, key, read_table
from ppl_models.data.readers.variables import variables
from ppl_models.data.totals import without_totals

_NAMES_IDS = re.compile(
    r"(.*\W)?(id|no\.?|nr\.?|number|code|index)|(row|site|plot|user|customer|basket|sample|visit|(check)?list) ?(id)?"
)
_NAMES_FEATURES = re.compile(r"#? ?(otu|asv|feature|gene|taxon)s? ?(id)?")
_ENOUGH_TO_TELL = 10  # so many counts do not rise from line to line by chance


class Wide(NamedTuple):
    """Counts whose labels are still text, with the columns that describe its lines and are no counts."""

    counts: pd.DataFrame
    descriptions: pd.DataFrame


def read_wide(path: PathLike, form: Format, row: Any, unit: Any, transpose: bool | None, keep_totals: bool) -> Wide:
    """The lines and columns as the file has them. `row` is False if there is no column of ids."""
    is_named = row is not None and row is not False
    table = read_with_ids(path, form, row) if is_named else read_table(path, form)
    if table.empty:
        raise DataError(f"{path} has a header and no data.")
    table = table if keep_totals else without_footer(table, path)
    _check_short_lines(table, path)
    id_column = row if is_named else None if row is False else _id_column(table, path)
    if id_column is None:
        ids = pd.Series(range(len(table)), table.index).astype(str)
    else:
        ids = cells.labels(table[id_column], path)
    if transpose is None and _NAMES_FEATURES.fullmatch(key(id_column)):
        report(
            f"{path} has a line for each {id_column!r}, so those became the rows. If they are the items, pass "
            "`transpose=True`, and otherwise `transpose=False`."
        )
    table = table.drop(columns=["", id_column], errors="ignore")

    described = [name for name in table if isinstance(unit, str) and key(name) == key(unit)]
    if transpose:  # such as a taxonomy
        described = list(table.columns[_is_text(table)])
    values = table.drop(columns=described)
    numbers = cells.numbers(values, path, cells.decimal_mark(values, path, form.decimal), blank=0)
    if (numbers < 0).any():
        i, j = np.argwhere(numbers < 0)[0]
        raise DataError(
            f"{path}, line {table.index[i]}: column {values.columns[j]!r} holds {numbers[i, j]:g}, and a count is at "
            f"least 0. Correct it, or leave the line out with `skip_lines=[{table.index[i]}]`."
        )
    items = cells.labels(pd.Series(values.columns, name="header"), path)
    if ids.duplicated().any():
        line = ids.duplicated().idxmax()
        raise DataError(f"{path}, line {line}, repeats the id {ids[line]!r}. If no column has ids, pass `row=False`.")
    counts = pd.DataFrame(numbers, pd.Index(ids, object, name=id_column or None), pd.Index(items, object, name=None))
    descriptions = variables(table[described], path, form).set_axis(counts.index)
    if not keep_totals:
        counts = without_totals(counts, f"{path}: ", "`keep_totals=True`")
    return Wide(counts, descriptions.loc[counts.index])


def _check_short_lines(table: pd.DataFrame, path: PathLike) -> None:
    """Some programs leave out the empty cells at the end of a line. If only the last line does, it was cut."""
    short = [line for line in table.attrs.get("short", ()) if line in table.index]
    if short == [table.index[-1]]:
        raise DataError(
            f"{path}, line {short[0]}, has fewer cells than the header, as if the file were cut there. "
            f"Copy it again, or leave the line out with `skip_lines=[{short[0]}]`."
        )
    if short:
        report(
            f"{path}: the lines {preview(short[:5])} have fewer cells than the header, and the rest were read as 0. "
            "`skip_lines=` leaves lines out. If each line lists a basket's items, pass `baskets=True`."
        )


def _id_column(table: pd.DataFrame, path: PathLike) -> Any:
    """The first, unless that is a numeric index that pandas or R wrote before the ids."""
    first = table.columns[0]
    values = cells.each(table[first], lambda cell: cells.number(cell, "."), float)
    if np.isnan(values).any():
        return first
    if first == "":
        has_own = table.shape[1] > 2 and (_is_text(table.iloc[:, [1]])[0] or _names_ids(table.columns[1]))
        return table.columns[1] if has_own else first
    rises = len(values) >= _ENOUGH_TO_TELL and (np.diff(values) > 0).all()
    if not rises and not _names_ids(first) and table[first].is_unique:
        report(
            f"{path}, line {table.index[0]}: the first column, {first!r}, holds numbers, and was taken for the rows' "
            f"ids. Pass `row={first!r}` if it is those, and `row=False` if it is an item."
        )
    return first


def _names_ids(name: object) -> bool:
    return bool(_NAMES_IDS.fullmatch(key(name)) or _NAMES_FEATURES.fullmatch(key(name)))


def _is_text(table: pd.DataFrame) -> np.ndarray:
    """For each column, whether it has text and no number."""
    is_number = cells.each(table, lambda x: not np.isnan([cells.number(x, "."), cells.number(x, ",")]).all(), bool)
    is_empty = cells.each(table, cells.is_gap, bool).all(axis=0)
    return np.asarray(~is_number.any(axis=0) & ~is_empty)
