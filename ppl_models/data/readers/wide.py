"""A table with a column for each item: which column holds the ids, and which lines and columns are no counts."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import one_or_many
from ppl_models.core.paths import PathLike
from ppl_models.data.readers import cells
from ppl_models.data.readers.options import Format, refuse_unused
from ppl_models.data.readers.side_tables import read_with_ids, without_footer
from ppl_models.data.readers.tables import key, read_table
from ppl_models.data.readers.variables import variables
from ppl_models.data.totals import without_totals

_NAMES_IDS = re.compile(
    r"(.*\W)?(id|nr\.?|number|code|index)|.*\Wno\.?|no\.|"
    r"(row|site|plot|user|customer|basket|sample|visit|(check)?list) ?(id)?"
)
_NAMES_FEATURES = re.compile(r"#? ?(otu|asv|feature|gene|taxon)s? ?(id)?")
_ENOUGH_TO_TELL = 10  # so many counts do not rise from line to line by chance
_ENOUGH_TO_DOUBT = 4
KEEP_TOTALS = "`keep_totals=True` keeps it."


class Wide(NamedTuple):
    """Counts whose labels are still text, with the columns that describe its lines and are no counts."""

    counts: pd.DataFrame
    descriptions: pd.DataFrame


def read_wide(
    path: PathLike, form: Format, row: Any, unit: Any, transpose: bool | None, keep_totals: bool, chosen: Any
) -> Wide:
    """The lines and columns as the file has them. `row` is False if there are no ids. `chosen` is `items=`."""
    is_named = row is not None and row is not False
    if transpose:
        refuse_unused(path, "read with a line for each item", items=chosen)
    table = read_with_ids(path, form, row) if is_named else read_table(path, form)
    if table.empty:
        raise DataError(f"{path} has a header and no data.")
    table = table if keep_totals else without_footer(table, path, KEEP_TOTALS)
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
    if chosen is not None:
        wanted, present = {key(name): name for name in one_or_many(chosen)}, set(map(key, table))
        if lacking := [wanted[name] for name in wanted if name not in present]:
            raise DataError(
                f"{path} has no column {preview(lacking)} for `items=`. It has {preview(table.columns, 20)}."
            )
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
    if form.names is None and not is_named and id_column != "" and not _names_ids(id_column):
        _check_header(values.columns, numbers, path)
    if ids.duplicated().any():
        line = ids.duplicated().idxmax()
        raise DataError(f"{path}, line {line}, repeats the id {ids[line]!r}. If no column has ids, pass `row=False`.")
    counts = pd.DataFrame(numbers, pd.Index(ids, object, name=id_column or None), pd.Index(items, object, name=None))
    descriptions = variables(table[described], path, form).set_axis(counts.index)
    if not keep_totals:
        counts, notes = without_totals(counts, KEEP_TOTALS)
        for note in notes:
            report(f"{path}: {note}")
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


def _check_header(names: pd.Index, counts: np.ndarray, path: PathLike) -> None:
    """Items that are numbered stand in order, or lie above the counts."""
    numbers = pd.to_numeric(names, errors="coerce")
    if numbers.notna().all() and not numbers.is_monotonic_increasing and numbers.max() <= 2 * counts.max():
        report(f"The first line of {path} looks like counts, and was taken for the header. With none, pass `names=`.")


def _id_column(table: pd.DataFrame, path: PathLike) -> Any:
    """The first, unless that is a numeric index that pandas or R wrote before the ids."""
    first = table.columns[0]
    if not _is_number(table[first]).all():
        return first
    if first != "":
        if table[first].is_unique and not _names_ids(first) and not _rises(table[first], _ENOUGH_TO_TELL):
            _report_guess(table, first, "first", False, path)
        return first
    if table.shape[1] < 3:
        return first
    second = table.iloc[:, 1]
    is_text = not _is_number(second).any() and not cells.each(second, cells.is_gap, bool).all()
    if is_text or (second.is_unique and _names_ids(second.name)):
        return second.name
    if _rises(second, _ENOUGH_TO_DOUBT):
        _report_guess(table, second.name, "second", "", path)
        return second.name
    return first


def _report_guess(table: pd.DataFrame, column: Any, place: str, other: Any, path: PathLike) -> None:
    report(
        f"{path}, line {table.index[0]}: the {place} column, {column!r}, holds numbers, and was taken for the rows' "
        f"ids. Pass `row={column!r}` if it is those, and `row={other!r}` if it is an item."
    )


def _rises(column: pd.Series, fewest: int) -> bool:
    """Whether it holds at least so many whole numbers, each above the one before."""
    values = cells.each(column, lambda cell: cells.number(cell, "."), float)
    return len(values) >= fewest and bool((np.diff(values) > 0).all() and (values % 1 == 0).all())


def _names_ids(name: object) -> bool:
    words = key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))  # as in InvoiceNo
    return bool(_NAMES_IDS.fullmatch(words) or _NAMES_FEATURES.fullmatch(words))


def _is_number(table: pd.DataFrame | pd.Series) -> np.ndarray:
    """For each cell, with either decimal mark."""
    return cells.each(table, lambda x: not np.isnan([cells.number(x, "."), cells.number(x, ",")]).all(), bool)
