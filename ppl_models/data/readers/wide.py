"""A table with a column for each item: which column holds the ids, and which lines and columns are no counts."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import one_or_many
from ppl_models.core.paths import PathLike
from ppl_models.data.interactions import Interactions
from ppl_models.data.labelled import check_order, join_table
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import Format, refuse_unused
from ppl_models.data.readers.side_tables import KEEP_TOTALS, SideTables, lines_of_counts, read_with_ids
from ppl_models.data.readers.tables import key
from ppl_models.data.totals import without_totals

_NAMES_IDS = re.compile(
    r"(.*\W)?(id|nr\.?|number|code|index)|.*\Wno\.?|no\.|"
    r"(row|site|plot|user|customer|basket|sample|visit|(check)?list) ?(id)?"
)
_NAMES_FEATURES = re.compile(r"#? ?(otu|asv|feature|gene|taxon)s? ?(id)?")
_ENOUGH_TO_TELL = 10  # so many counts do not rise from line to line by chance
_ENOUGH_TO_DOUBT = 4


def read_wide(
    path: PathLike, row: Any, transpose: bool | None, keep_totals: bool, sides: SideTables, chosen: Any
) -> Interactions:
    """`row` is False if there are no ids. `chosen` is `items=`."""
    unit = sides.others["unit"]
    try:
        counts, descriptions = _read(path, sides.form, row, unit, transpose, keep_totals, chosen)
    except DataError as error:
        if "line" not in str(error) or "skip_lines" in str(error) or "encoding=" in str(error):
            raise
        raise DataError(
            f"{error} `skip_lines=` leaves lines out. The file was read as a wide table, whose ids `row=` names, or "
            "`row=False` if it has none. For a long one, add `item=` and `value=`; for a basket on each line, pass "
            "`baskets=True`; for a line for each item, `transpose=True`. `items=` picks some columns."
        ) from None
    id_column, of_lines = counts.index.name, "item_features" if transpose else "covariates"
    if row is False:
        check_order(len(counts), **{of_lines: getattr(sides, of_lines)})
    counts = counts.T if transpose else counts
    ids, row_table = sides.join("covariates", counts.index, *(() if transpose else (id_column, bool(row))))
    items, item_table = sides.join("item_features", counts.columns, id_column if transpose else None)
    rows, others = pd.Index(ids).rename(counts.index.name), sides.others
    if descriptions.shape[1] and transpose:
        own = descriptions.set_axis(pd.Index(items))
        item_table = own if item_table is None else own.join(item_table, lsuffix=" in the counts", how="outer")
    elif chosen is not None:
        own = descriptions.set_axis(rows)
        row_table = own.join(join_table(row_table, rows, "covariates").drop(columns=own.columns, errors="ignore"))
    elif descriptions.shape[1]:
        others = others | {"unit": descriptions.iloc[:, 0].set_axis(rows)}
    if row_table is not None and len(both := counts.columns.intersection(row_table.columns)):
        report(f"{preview(both)} of {path} are both items and covariates. Name the columns of counts with `items=`.")
    values, others = counts.to_numpy(), others | {"item_features": item_table}
    return Interactions(values, rows, items.tolist(), row_table, mask=np.isnan(values), **others)


def _read(
    path: PathLike, form: Format, row: Any, unit: Any, transpose: bool | None, keep_totals: bool, chosen: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The counts as the file has them, whose labels are still text, and the columns that describe its lines."""
    is_named = row is not None and row is not False
    if transpose:
        refuse_unused(path, "read with a line for each item", items=chosen)
    table = read_with_ids(path, form, row if is_named else None, is_named)
    table = lines_of_counts(table, path, keep_totals)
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
    if form.names is None and not is_named and id_column != "" and not _names_ids(id_column):
        _check_header(values.columns, numbers, path)
    if ids.duplicated().any():
        line = ids.duplicated().idxmax()
        raise DataError(f"{path}, line {line}, repeats the id {ids[line]!r}. If no column has ids, pass `row=False`.")
    counts = pd.DataFrame(numbers, pd.Index(ids, object, name=id_column or None), pd.Index(items, object, name=None))
    descriptions = cells.variables(table[described], path, form).set_axis(counts.index)
    if not keep_totals:
        counts, _ = without_totals(counts, KEEP_TOTALS, str(path))
    return counts, descriptions.loc[counts.index]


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
    values = cells.floats(column)
    return len(values) >= fewest and bool((np.diff(values) > 0).all() and (values % 1 == 0).all())


def _names_ids(name: object) -> bool:
    words = key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))  # as in InvoiceNo
    return bool(_NAMES_IDS.fullmatch(words) or _NAMES_FEATURES.fullmatch(words))


def _is_number(table: pd.DataFrame | pd.Series) -> np.ndarray:
    """For each cell, with either decimal mark."""
    return ~(np.isnan(cells.floats(table, ".")) & np.isnan(cells.floats(table, ",")))
