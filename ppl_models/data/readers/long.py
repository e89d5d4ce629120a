"""A table with a line for each row and item that met."""

from pathlib import Path

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, report
from ppl_models.data.interactions import Interactions
from ppl_models.data.long_tables import pivoted
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import Format
from ppl_models.data.readers.side_tables import KEEP_TOTALS, SideTables, lines_of_counts
from ppl_models.data.readers.tables import read_table, report_if_cut
from ppl_models.data.totals import without_long_totals


def read_long(
    path: Path, row: str, item: str, value: str | None, negative: str, keep_totals: bool, sides: SideTables
) -> Interactions:
    named = [name for name in (row, item, value) if name is not None]
    if len(set(named)) < len(named):
        raise ValueError(f"`row`, `item` and `value` must be different columns, not {named}.")
    unit = sides.others["unit"]
    unit_column = [unit] if isinstance(unit, str) and unit not in named else []
    cure = "If it has no header, name its columns with `names=`."
    table = read_table(path, sides.form, named, unit_column, others=False, if_missing=cure)
    table = lines_of_counts(table, path, keep_totals, sides.described("covariates", row))
    report_if_cut(table, path)
    seen = table[~_saw_nothing(table, path, row, item, value, sides.form)]
    if seen.empty:
        raise DataError(f"{path}, line {table.index[0]}: column {item!r} is empty throughout. Name the right `item=`.")
    long = pd.DataFrame({row: cells.labels(table[row], path), item: cells.labels(seen[item], path)})
    amount = value or f"{row} {item}"
    long[item] = long[item].ffill().bfill()
    long[amount] = 0.0  # a 0 of any item keeps the row
    long.loc[seen.index, amount] = 1 if value is None else cells.numbers(seen[[value]], path, sides.form)[:, 0]
    if value is not None and not keep_totals:
        long, _ = without_long_totals(long, row, item, value, KEEP_TOTALS, str(path))
    units = cells.unit_labels(table[unit].loc[long.index], path) if unit_column and unit in table else None
    ids, row_table, units = sides.join_rows(long[row], row, True, units, lambda texts: cells.integers_if_all(texts)[0])
    items, item_table = sides.join("item_features", long[item], item)
    long = long.copy()
    long[row] = ids
    long[item] = items
    if units is not None:
        long[unit] = units
    mask = long[long[amount].isna()]
    long = _without_negatives(long.fillna({amount: 0}), path, row, item, amount, negative)
    arguments, by_name = pivoted(
        long, row, item, amount, row_table, mask=mask, item_features=item_table, **sides.others
    )
    return Interactions(*arguments, **by_name)


def _saw_nothing(table: pd.DataFrame, path: Path, row: str, item: str, value: str | None, form: Format) -> np.ndarray:
    """The lines that have no item and no count. "NA" is an item's name, unless the count or `unknown=` shows it not."""
    is_gap = cells.each(table[item], cells.is_gap, bool)
    is_gap &= ~table.index.isin(table.attrs.get("short", ()))  # a stray line has no separators
    if value is not None:
        return is_gap & (cells.each(table[value], cells.is_gap, bool) | (cells.floats(table[value]) == 0))
    is_doubtful = is_gap & (cells.each(table[item], cells.as_label) != "") & ~cells.unknown_cells(table[item], form)
    if is_doubtful.any() and not table[row].duplicated(keep=False)[is_doubtful].any():
        line, name = next(table[item][is_doubtful].items())
        report(f"{path}, line {line}: {name!r} was read as an item. If the row saw nothing, pass `unknown={name!r}`.")
    return is_gap & ~is_doubtful


def _without_negatives(long: pd.DataFrame, path: Path, row: str, item: str, value: str, rule: str) -> pd.DataFrame:
    lines = long.index[long[value] < 0]
    if not len(lines):
        return long
    if rule == "error":
        raise DataError(
            f"{path}, line {lines[0]}: column {value!r} holds {long[value][lines[0]]:g}, and a count is at least 0. "
            f"{len(lines):,} of the lines are negative. If they are returns, pass `negative='subtract'` or "
            "`negative='drop'`."
        )
    if rule == "subtract":
        totals = long.groupby([row, item], sort=False)[value].transform("sum")
        long = long.assign(**{value: totals}).drop_duplicates([row, item])
    if below := int((long[value] < 0).sum()):
        report(f"{path}: {below:,} negative values are left out.")
    return long.assign(**{value: long[value].clip(lower=0)})
