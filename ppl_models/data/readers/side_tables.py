"""The table that describes the rows or the items of a file of counts, and the column of ids that joins the two."""

import os
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.labelled import as_table, check_order
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import Format
from ppl_models.data.readers.tables import key, read_table
from ppl_models.data.totals import names_a_total

_NOTE = re.compile(r"(sources?|notes?)\b|[*#©†※]|.*(: |:$|\uff1a)|(\S+ ){4}", re.IGNORECASE)
_MOST_NOTES = 50
KEEP_TOTALS = "`keep_totals=True` keeps it."


@dataclass(frozen=True)
class SideTables:
    """All that is joined to the counts, as the user gave it."""

    covariates: Any
    item_features: Any
    form: Format
    others: dict[str, Any]

    def join(
        self, name: str, ids: Any, id_column: Any = None, is_named: bool = False
    ) -> tuple[pd.Series, pd.DataFrame | None]:
        """The ids of rows or items, and their "covariates" or "item_features", with ids of one type in both.

        A file has its ids in `id_column`, or else in its first column. If the user has named `id_column`, the first
        column stands for it only if it has no name of its own.
        """
        source, ids = getattr(self, name), pd.Series(ids)
        if source is None:
            return cells.integers_if_all(ids)[0], None
        if isinstance(source, str | os.PathLike):
            form = replace(self.form, sheet=None, names=None, skip_lines=None)  # those are about the main file
            table = without_footer(read_with_ids(source, form, id_column, is_named), source)
            id_column = id_column if id_column in table else _id_column(table, ids, source)
            theirs = cells.labels(table[id_column], source)
            table = cells.variables(table.drop(columns=id_column), source, form)
        else:
            table, has_ids = as_table(source, name)
            if id_column in table and isinstance(table.index, pd.RangeIndex) and table.index.name is None:
                table = table.set_index(id_column)
            elif not has_ids:
                raise DataError(f"`{name}` needs ids to be joined by. Pass a DataFrame that has them as its index.")
            theirs = cells.labels(table.index.to_series(), f"the index of `{name}`")
        if theirs.empty:
            raise DataError(f"`{name}` has a header and no data.")
        ids, theirs = cells.integers_if_all(ids, theirs)
        return ids, table.set_axis(pd.Index(theirs).rename(None))

    def join_numbered(self, name: str, ids: Any, id_column: Any = None) -> tuple[pd.Series, pd.DataFrame | None]:
        """For a file that has no labels of its own. Its numbers begin at 0, and users often count from 1."""
        ids, table = self.join(name, ids, id_column, is_named=id_column is not None)
        if table is None or not pd.api.types.is_integer_dtype(table.index) or 0 in table.index:
            check_order(ids.nunique(), **{name: getattr(self, name)})
            return ids, table
        if ids.nunique() not in table.index:
            raise DataError(
                f"The ids of `{name}` include neither 0 nor {ids.nunique()}, so they could count from 0 or from 1. "
                "Give it a line for the first or the last."
            )
        report(f"`{name}` counts from 1, and was joined so: its id 1 is the label 0.")
        return ids, table.set_axis(table.index - 1)


def _id_column(table: pd.DataFrame, ids: pd.Series, path: PathLike) -> Any:
    """The first, unless that only numbers the lines, and the second has more of the ids."""
    if table.columns[0] != "" or table.shape[1] < 3 or not is_counter(table[""]) or not table.iloc[:, 1].is_unique:
        return table.columns[0]
    first, second = (pd.Index(cells.each(table.iloc[:, j], cells.as_label)) for j in (0, 1))
    in_first, in_second = first.isin(ids).sum(), second.isin(ids).sum()
    chosen = int(in_second > in_first)
    if 0 < in_first <= in_second and not first.equals(second):
        report(
            f"{path}, line {table.index[0]}: its ids could be in its first column or its second, and were taken from "
            f"the {('first', 'second')[chosen]}. Give the right one the same name in both files."
        )
    return table.columns[chosen]


def read_with_ids(path: PathLike, form: Format, id_column: Any, is_named: bool) -> pd.DataFrame:
    """pandas and R write an index with no name as a first column with none, which stands for a named `id_column`."""
    table = read_table(path, form, [] if id_column is None else [id_column], if_missing=None)
    if id_column in table or not is_named:
        return table
    if "" not in table:
        raise DataError(f"{path} has no column {id_column!r}. Its columns are {preview(table.columns, 20)}.")
    if is_counter(table[""]):
        report(
            f"{path} has no column {id_column!r}, so its first one was taken for the ids, though it may only number "
            f"the lines. If `row=` is misspelt, its columns are {preview(table.columns, 20)}."
        )
    return table.rename(columns={"": id_column})


def is_counter(column: pd.Series) -> bool:
    """Whether a column only numbers the lines, from 0 or from 1."""
    return any(np.array_equal(cells.floats(column), np.arange(len(column)) + start) for start in (0, 1))


def without_footer(table: pd.DataFrame, path: PathLike, to_keep: str = "Change it if it is data.") -> pd.DataFrame:
    """Without any last lines of notes, and any last line of totals."""
    if table.shape[1] < 2 or table.empty:
        return table
    end = _start_of_notes(table)
    if end < len(table):
        report(f"{path}, line {table.index[end]}, is taken for a note, and left out with any after it. {to_keep}")
    labels = table.iloc[:end, 0]
    is_total = key(labels.iloc[-1]).rstrip(":") in ("total", "totals", "grand total")
    is_total |= names_a_total(labels.iloc[-1]) and "" in map(str, table.iloc[end - 1])  # as under a long table
    if end > 1 and is_total and labels.eq(labels.iloc[-1]).sum() == 1:
        end -= 1
        report(f"{path}, line {table.index[end]}, is taken for a total, and left out. {to_keep}")
    return table.iloc[:end]


def lines_of_counts(table: pd.DataFrame, path: PathLike, keep_totals: bool) -> pd.DataFrame:
    if table.empty:
        raise DataError(f"{path} has a header and no data.")
    return table if keep_totals else without_footer(table, path, KEEP_TOTALS)


def _start_of_notes(table: pd.DataFrame) -> int:
    """Notes fill only their first cell. They read unlike the ids, or follow the table's only blank line."""
    bare = len(table)
    while bare > max(1, len(table) - _MOST_NOTES) and set(map(str, table.iloc[bare - 1, 1:])) == {""}:
        bare -= 1
    labels = table.iloc[:, 0]
    notes_stand_out = not any(_NOTE.match(str(label)) for label in labels.iloc[: min(bare, 1000)])
    for position in range(bare, len(table)):
        above = table.iloc[position - 1]
        is_unbroken = position > 1 and above.name - table.index[0] == position - 1
        is_apart = is_unbroken and table.index[position] > above.name + 1 + "".join(map(str, above)).count("\n")
        if is_apart or (notes_stand_out and _NOTE.match(str(labels.iloc[position]))):
            return position
    return len(table)
