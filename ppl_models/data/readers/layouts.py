"""Each way in which a file can lay out counts, read and joined to its side tables."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.interactions import Interactions
from ppl_models.data.labelled import join_table
from ppl_models.data.long_tables import widened
from ppl_models.data.readers import cells, matrix_market
from ppl_models.data.readers.basket_lines import read_baskets
from ppl_models.data.readers.options import Format
from ppl_models.data.readers.side_tables import counted_from_0, with_side_table, without_footer
from ppl_models.data.readers.tables import NoColumn, read_table
from ppl_models.data.readers.wide import KEEP_TOTALS, read_wide
from ppl_models.data.totals import without_melted_totals


@dataclass(frozen=True)
class SideTables:
    """All that is joined to the counts, as the user gave it."""

    covariates: Any
    item_features: Any
    form: Format
    others: dict[str, Any]

    def of_rows(self, ids: Any, column: Any = None, is_named: bool = False) -> tuple[pd.Series, pd.DataFrame | None]:
        return with_side_table(pd.Series(ids), self.covariates, column, self.form, "covariates", is_named)

    def of_items(self, ids: Any, column: Any = None, is_named: bool = False) -> tuple[pd.Series, pd.DataFrame | None]:
        return with_side_table(pd.Series(ids), self.item_features, column, self.form, "item_features", is_named)


def from_long(
    path: Path, row: str, item: str, value: str | None, negative: str, keep_totals: bool, sides: SideTables
) -> Interactions:
    named = [name for name in (row, item, value) if name is not None]
    if len(set(named)) < len(named):
        raise ValueError(f"`row`, `item` and `value` must be different columns, not {named}.")
    unit = sides.others["unit"]
    unit_column = [unit] if isinstance(unit, str) and unit not in named else []
    try:
        table = read_table(path, sides.form, named, unit_column, others=False)
    except NoColumn as error:
        raise DataError(f"{error} If it has no header, name its columns with `names=`.") from None
    if table.empty:
        raise DataError(f"{path} has a header and no data.")
    table = table if keep_totals else without_footer(table, path, KEEP_TOTALS)
    if table.attrs.get("short") == [table.index[-1]]:
        report(f"{path}, line {table.index[-1]}, ends early, as if the file were cut. `skip_lines=` leaves it out.")
    is_empty = cells.each(table[named[1:]], cells.as_label) == ""
    saw_nothing = is_empty[:, 0] & (is_empty[:, -1] | table[named[-1]].isin(["0", 0]).to_numpy())
    saw_nothing &= ~table.index.isin(table.attrs.get("short", ()))  # a stray line has no separators
    long = pd.DataFrame({row: cells.labels(table[row], path), item: cells.labels(table[item][~saw_nothing], path)})
    amount = value or f"{row} {item}"
    long[item], long[amount] = long[item].ffill().bfill(), 0.0  # a 0 of any item keeps the row
    if saw_nothing.all():
        raise DataError(f"{path}, line {table.index[0]}: column {item!r} is empty throughout. Name the right `item=`.")
    long.loc[~saw_nothing, amount] = (
        1 if value is None else cells.numbers(table[[value]][~saw_nothing], path, sides.form)[:, 0]
    )
    if value is not None and not keep_totals:
        long, notes = without_melted_totals(long, row, item, value, KEEP_TOTALS)
        for note in notes:
            report(f"{path}: {note}")
    ids, row_table = sides.of_rows(long[row], row, is_named=True)
    items, item_table = sides.of_items(long[item], item)
    long = long.copy()
    long[row], long[item] = ids, items
    for name in table.columns.intersection(unit_column):
        (long[name],) = cells.integers_if_all(cells.labels(table[name].loc[long.index], path))
    mask = long[long[amount].isna()]
    long = _without_negatives(long.fillna({amount: 0}), path, row, item, amount, negative)
    arguments, by_name = widened(
        long, row, item, amount, row_table, mask=mask, item_features=item_table, **sides.others
    )
    return Interactions(*arguments, **by_name)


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


def from_wide(
    path: Path, row: Any, transpose: bool | None, keep_totals: bool, sides: SideTables, chosen: Any
) -> Interactions:
    unit = sides.others["unit"]
    try:
        counts, descriptions = read_wide(path, sides.form, row, unit, transpose, keep_totals, chosen)
    except DataError as error:
        if "line" not in str(error) or "skip_lines" in str(error) or "encoding=" in str(error):
            raise
        raise DataError(
            f"{error} `skip_lines=` leaves lines out. The file was read as a wide table, whose ids `row=` names, or "
            "`row=False` if it has none. For a long one, add `item=` and `value=`; for a basket on each line, pass "
            "`baskets=True`; for a line for each item, `transpose=True`. `items=` picks some columns."
        ) from None
    id_column, is_named = counts.index.name, bool(row)
    counts = counts.T if transpose else counts
    ids, row_table = sides.of_rows(counts.index, *(() if transpose else (id_column, is_named)))
    items, item_table = sides.of_items(counts.columns, id_column if transpose else None)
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


def from_baskets(path: Path, sides: SideTables) -> Interactions:
    lines = read_baskets(path, sides.form)
    entries = [(number, str(i), name) for i, (number, names) in enumerate(lines) for name in names]
    table = pd.DataFrame(entries, columns=["line", "row", "item"], dtype=object).set_index("line")
    ids, row_table = sides.of_rows(table["row"])
    items, item_table = sides.of_items(cells.labels(table["item"], path))
    if row_table is not None:
        row_table = counted_from_0(row_table, len(lines), "covariates")
    listed = items.groupby(ids.to_numpy(), sort=False).agg(list)
    return Interactions.from_baskets(listed, row_table, item_features=item_table, **sides.others)


def from_matrix_market(path: Path, row: Any, transpose: bool | None, sides: SideTables) -> Interactions:
    if path.is_dir():
        matrix, barcodes, features = matrix_market.read_10x(path, sides.form.encoding)
        labels = [features.index, barcodes]
        transpose = transpose is None or transpose
        if transpose and sides.item_features is None:
            sides = replace(sides, item_features=features)
    else:
        matrix = matrix_market.read_matrix(path)
        labels = [np.arange(size).astype(str) for size in matrix.shape]
        if transpose is None:
            matrix_market.hint_at_folder(path)
    if transpose:
        matrix, labels = matrix.T, labels[::-1]
    ids, row_table = sides.of_rows(labels[0], row or None, is_named=bool(row))
    items, item_table = sides.of_items(labels[1])
    if row_table is not None:
        row_table = counted_from_0(row_table, len(ids), "covariates")
    if item_table is not None:
        item_table = counted_from_0(item_table, len(items), "item_features")
    return Interactions(matrix, ids.tolist(), items.tolist(), row_table, item_features=item_table, **sides.others)
