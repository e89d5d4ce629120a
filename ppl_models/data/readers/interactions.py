"""A table of counts from a file."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

import pandas as pd

from ppl_inference.arguments import check_choice, check_flag, check_type
from ppl_models.core.errors import quietly, report
from ppl_models.core.paths import PathLike, as_path
from ppl_models.data.interactions import Interactions, with_notes
from ppl_models.data.readers.basket_lines import read_baskets
from ppl_models.data.readers.files import Format, is_binary, refuse_unused, suffix
from ppl_models.data.readers.long import read_long
from ppl_models.data.readers.matrix_market import read_matrix_market
from ppl_models.data.readers.side_tables import SideTables
from ppl_models.data.readers.wide import read_wide


def read_interactions(
    path: PathLike,
    row: str | Literal[False] | None = None,
    item: str | None = None,
    value: str | None = None,
    covariates: PathLike | pd.DataFrame | None = None,
    *,
    unit: str | pd.Series | None = None,
    item_features: PathLike | pd.DataFrame | None = None,
    cell_covariates: Mapping[Hashable, Any] | None = None,
    baskets: bool = False,
    transpose: bool | None = None,
    negative: str = "error",
    keep_totals: bool = False,
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    skip_lines: Iterable[int] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    items: Iterable[Hashable] | None = None,
    unknown: str | float | Iterable[str | float] | None = None,
) -> Interactions:
    """Read delimited text, Excel, Parquet or Matrix Market, gzipped or not, or a 10x folder.

    Args:
        path: the file or folder.
        row, item, value: the columns of a long table. Without `value`, each line counts 1. Without `item`,
            the table is wide, and an empty cell is 0. Its ids are in `row`, by default the first column. If that holds
            numbers, it must be named as ids are, or count upwards. `row=False` says that it has none.
        covariates: a DataFrame indexed by row id, or a file with the column `row`. Or either with a line for each
            `unit`, if that names a column of the table.
        unit: the column, of the covariates or of the table, that says which rows belong together. Or a Series
            by row id.
        item_features: a DataFrame indexed by item, or a file with the items in the column `item`, or else its first.
        cell_covariates: as for `Interactions`.
        baskets: each line lists the items of one basket. There is no header, and the rows are numbered from 0.
        transpose: the file has a line for each item, as an OTU table does. Its columns of text become item features.
        negative: for a long table's negative values, such as returns: "error", "drop" those lines, or "subtract"
            them from the same row and item, down to 0.
        keep_totals: keep a row or an item that looks like a total of the others, and lines that look like notes.
        names: the names of the columns, for a table with no header.
        sheet: the sheet of a workbook. The default is the first visible one.
        skip_lines: the numbers of lines to leave out, from 1, as messages give them.
        sep, decimal, dayfirst, encoding: the separator, the decimal mark, whether 1/5/2024 is in May, and the text's
            encoding. They are found from each file unless given, and apply to all the files.
        items: the columns of a wide table that hold counts. The rest become covariates.
        unknown: what stands for a count that was not recorded, such as "NA", "" or -9999. Such cells are masked.

    Returns:
        The counts, with the covariates joined by row id. Its `summary` lists whatever was left out.
    """
    path = as_path(path)
    form = Format(sep, decimal, encoding, dayfirst, sheet, names, skip_lines, unknown)
    for name, flag in {"baskets": baskets, "transpose": transpose or False, "keep_totals": keep_totals}.items():
        check_flag(name, flag)
    for name, column in {"row": row, "item": item, "value": value}.items():
        check_type(name, column, str | int | None, "the name of a column")
    check_choice("negative", negative, ("error", "drop", "subtract"))
    side_files = [side for side in (covariates, item_features) if isinstance(side, str | os.PathLike)]
    if all(map(is_binary, [path, *side_files])):
        refuse_unused(path, "no text file", sep=sep, encoding=encoding)
    sides = SideTables(covariates, item_features, form, {"unit": unit, "cell_covariates": cell_covariates})
    long_only = {"item": item, "value": value, "negative": None if negative == "error" else negative}
    table_only = {"names": names, "keep_totals": keep_totals or None, "unknown": unknown, "items": items}

    notes: list[str] = []
    try:
        with quietly() as notes:
            if path.is_dir() or suffix(path) in (".mtx", ".mm"):
                unused: dict[str, Any] = {"baskets": baskets or None, "sheet": sheet, "skip_lines": skip_lines}
                unused |= long_only | table_only
                if not side_files:
                    unused |= {"sep": sep, "decimal": decimal, "dayfirst": dayfirst}
                    unused |= {"row": row if covariates is None else None}
                refuse_unused(path, "Matrix Market", **unused)
                data = read_matrix_market(path, row, transpose, sides)
            elif baskets:
                unused = long_only | table_only | {"keep_totals": None}
                if not side_files:
                    unused |= {"decimal": decimal, "dayfirst": dayfirst}
                refuse_unused(path, "a list of baskets", row=row, transpose=transpose, **unused)
                data = read_baskets(path, keep_totals, sides)
            elif item is None and value is None:
                refuse_unused(path, "read as a wide table", **long_only)
                data = read_wide(path, row, transpose, keep_totals, sides, items)
            elif item is None or row is None or row is False:
                raise ValueError(
                    "A long table needs both `row` and `item`. For a wide one, leave out `item` and `value`."
                )
            else:
                refuse_unused(path, "read as a long table", transpose=transpose or None, items=items)
                data = read_long(path, row, item, value, negative, keep_totals, sides)
    finally:
        for note in notes:
            report(note)
    return with_notes(data, *(note.replace(str(path), path.name) for note in notes if "left out" in note))
