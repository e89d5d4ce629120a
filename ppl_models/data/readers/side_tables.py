"""The table that describes the rows or the items of a file of counts, and the column of ids that joins the two."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.labelled import as_table, check_order
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import Format, report_notes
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
    _files: dict[str, pd.DataFrame] = field(default_factory=dict)  # each is read once

    def join(
        self, name: str, ids: Any, id_column: Any = None, is_named: bool = False, masked: Iterable[Any] = ()
    ) -> tuple[pd.Series, pd.DataFrame | None]:
        """The ids of rows or items, and their "covariates" or "item_features", with ids of one type in both.

        A file has its ids in `id_column`, or else in its first column. If the user has named `id_column`, the first
        column stands for it only if it has no name of its own. The rows whose ids are `masked` may hold fillers.
        """
        source = getattr(self, name)
        ids = pd.Series(ids)
        if source is None:
            return cells.integers_if_all(ids)[0], None
        table = self._table(name, id_column)
        if isinstance(source, str | os.PathLike):
            table = with_id_column(table, source, id_column) if is_named else table
            table = without_footer(table, source, described=ids)
            id_column = id_column if id_column in table else _id_column(table, ids, source)
            theirs = cells.labels(table[id_column], source)
            unit = self.others["unit"] if name == "covariates" else None
            is_masked = theirs.isin(masked).to_numpy()
            table = cells.variables(table.drop(columns=id_column), source, self._side_form, unit, is_masked)
        else:
            if id_column in table and isinstance(table.index, pd.RangeIndex) and table.index.name is None:
                table = table.set_index(id_column)
            elif not as_table(source, name)[1]:
                raise DataError(f"`{name}` needs ids to be joined by. Pass a DataFrame that has them as its index.")
            theirs = cells.labels(table.index.to_series(), f"the index of `{name}`")
        if theirs.empty:
            raise DataError(f"`{name}` has a header and no data.")
        ids, theirs = cells.integers_if_all(ids, theirs)
        return ids, table.set_axis(pd.Index(theirs).rename(None))

    def join_rows(
        self,
        ids: Any,
        id_column: Any,
        is_named: bool,
        units: pd.Series | None,
        as_units: Callable[[pd.Series], pd.Series],
        masked: Iterable[Any] = (),
    ) -> tuple[pd.Series, pd.DataFrame | None, pd.Series | None]:
        """As `join` does for the covariates, which may have a line for each of the `units` that the counts name.

        The table is then indexed by those, and they come back as its ids are. Otherwise `as_units` types them.
        """
        if units is None or not self._describes_units(id_column):
            ids, table = self.join("covariates", ids, id_column, is_named, masked)
            return ids, table, None if units is None else as_units(units)
        units, table = self.join("covariates", units, self.others["unit"])
        assert table is not None
        return cells.integers_if_all(pd.Series(ids))[0], table.rename_axis(self.others["unit"]), units

    def described(self, name: str, id_column: Any) -> list[Any]:
        """The labels that may be ids in a table, above any notes of its own, or that `unit` has as its keys."""
        unit = self.others["unit"] if name == "covariates" else None
        labels = list(unit.keys()) if isinstance(unit, pd.Series | Mapping) else []
        if getattr(self, name) is None:
            return labels
        table = self._table(name, id_column)
        if name in self._files:
            is_filled = (table.astype(object) != "").sum(axis=1) > 1
            table = table.iloc[: np.flatnonzero(is_filled).max(initial=-1) + 1]
        else:
            labels += list(table.index)
        columns = table[[id_column]] if id_column in table else table.iloc[:, :2]
        return labels + columns.to_numpy(object).ravel().tolist()

    @property
    def _side_form(self) -> Format:
        return replace(self.form, sheet=None, names=None, skip_lines=None)  # those are about the main file

    def _table(self, name: str, id_column: Any) -> pd.DataFrame:
        """As it was given, or as the file has it."""
        source = getattr(self, name)
        unit = self.others["unit"]
        if not isinstance(source, str | os.PathLike):
            return as_table(source, name)[0]
        if name not in self._files:
            wanted = [] if id_column is None else [id_column]
            optional = [unit] if isinstance(unit, str) else []
            self._files[name] = read_table(source, self._side_form, wanted, optional, if_missing=None)
        return self._files[name]

    def _describes_units(self, id_column: Any) -> bool:
        """Whether the covariates name each unit once, and no row."""
        if self.covariates is None:
            return False
        table = self._table("covariates", id_column)
        unit = self.others["unit"]
        if id_column and id_column in (table.index.name, *table):
            return False
        return table.index.name == unit or (unit in table and table[unit][table[unit] != ""].is_unique)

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
    in_first = first.isin(ids).sum()
    in_second = second.isin(ids).sum()
    chosen = int(in_second > in_first)
    if 0 < in_first <= in_second and not first.equals(second):
        report(
            f"{path}, line {table.index[0]}: its ids could be in its first column or its second, and were taken from "
            f"the {('first', 'second')[chosen]}. Give the right one the same name in both files."
        )
    return table.columns[chosen]


def with_id_column(table: pd.DataFrame, path: PathLike, id_column: Any) -> pd.DataFrame:
    """pandas and R write an index with no name as a first column with none, which stands for a named `id_column`."""
    if id_column in table:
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


def without_footer(
    table: pd.DataFrame, path: PathLike, to_keep: str = "Change it if it is data.", described: Iterable[Any] = ()
) -> pd.DataFrame:
    """Without any last lines of notes or of totals. A label that another table has `described` is no note."""
    if table.shape[1] < 2 or table.empty:
        return table
    end = _start_of_notes(table, described)
    if end < len(table):
        report(f"{path}, line {table.index[end]}, is taken for a note, and left out with any after it. {to_keep}")
    labels = table.iloc[:end, 0]
    is_total = key(labels.iloc[-1]).rstrip(":") in ("total", "totals", "grand total")
    is_total |= names_a_total(labels.iloc[-1]) and "" in map(str, table.iloc[end - 1])  # as under a long table
    if end > 1 and is_total and labels.eq(labels.iloc[-1]).sum() == 1:
        end -= 1
        report(f"{path}, line {table.index[end]}, is taken for a total, and left out. {to_keep}")
    return table.iloc[:end]


def lines_of_counts(table: pd.DataFrame, path: PathLike, keep_totals: bool, described: Iterable[Any]) -> pd.DataFrame:
    """Without comments, a footer or a total, unless the user keeps those. A `described` label is no comment."""
    if table.empty:
        raise DataError(f"{path} has a header and no data.")
    if keep_totals:
        return table
    if marked := table.attrs.get("comments"):
        comments = table.index[table.index.isin(marked) & ~_is_described(table.iloc[:, 0], described)]
        report_notes(path, comments.tolist(), KEEP_TOTALS)
        table = table.drop(comments)
    return without_footer(table, path, KEEP_TOTALS, described)


def reads_as_a_note(label: Any) -> bool:
    return _NOTE.match(str(label)) is not None


def _is_described(labels: pd.Series, described: Iterable[Any]) -> np.ndarray:
    spelt = {cells.as_label(label) for label in described if pd.api.types.is_scalar(label)}
    return cells.each(labels, lambda label: cells.as_label(label) in spelt, bool)


def _start_of_notes(table: pd.DataFrame, described: Iterable[Any]) -> int:
    """Notes fill only their first cell. They read unlike the ids, or follow the table's only blank line."""
    bare = len(table)
    while bare > max(1, len(table) - _MOST_NOTES) and set(map(str, table.iloc[bare - 1, 1:])) == {""}:
        bare -= 1
    if bare == len(table):
        return bare
    labels = table.iloc[:, 0]
    is_described = _is_described(labels, described)
    bare = max(bare, np.flatnonzero(is_described).max(initial=-1) + 1)
    notes_stand_out = not any(map(reads_as_a_note, labels.iloc[:bare][~is_described[:bare]].iloc[:1000]))
    for position in range(bare, len(table)):
        above = table.iloc[position - 1]
        is_unbroken = position > 1 and above.name - table.index[0] == position - 1
        is_apart = is_unbroken and table.index[position] > above.name + 1 + "".join(map(str, above)).count("\n")
        if is_apart or (notes_stand_out and reads_as_a_note(labels.iloc[position])):
            return position
    return len(table)
