"""Find the table in a file: its separator, its header, and the lines under that."""

import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview
from ppl_models.core.paths import PathLike
from ppl_models.data.readers.files import Text, as_text, read_bytes
from ppl_models.data.readers.records import OpenQuote, Record, binary_format, read_sheet, split_lines

_SAMPLE_LINES = 100


class NoColumn(DataError):
    """A table lacks a column that was asked for."""


@dataclass(frozen=True)
class Format:
    """What a user has said about how the files are written. What is None is found from each file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    dayfirst: bool | None = None
    sheet: str | None = None
    names: Sequence[str] | None = None
    skip_lines: frozenset[int] = frozenset()
    quoted: bool = True


def key(name: object) -> str:
    """A column's name without what typing changes: case, spacing, and spaces for underscores."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


def read_table(
    path: PathLike,
    form: Format,
    columns: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    others: bool = True,
    lenient: bool = False,
) -> pd.DataFrame:
    """Delimited text, Excel or Parquet, indexed by line number, without blank lines or any title.

    The header is the first line that has all of `columns`, and unless `lenient`, there must be one. Those and the
    `optional` ones get the spelling that was asked for. Without `others`, only they and the first column are kept.
    A first column with no name is called "". `attrs` has the separator as "sep", and as "short" the numbers of the
    first lines that end early.
    """
    raw = read_bytes(path)
    asked = {key(name): name for name in (*columns, *optional)}
    kept = None if others else list(asked)
    is_workbook = raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
    if form.sheet is not None and not is_workbook:
        raise ValueError(f"{path} is no workbook. Leave `sheet=` out.")
    if is_workbook:
        table = _under_header(read_sheet(raw, path, form.sheet), path, form, columns, kept)
    elif raw.startswith(b"PAR1"):
        table = _read_parquet(raw, path, form)
    else:
        text = as_text(raw, path, form.encoding)
        sep = form.sep or max("\t;,| ", key=lambda sep: _merit(text, sep, form, columns))
        is_quoted = next(iter(text), "").startswith('"')  # by R, or by a spreadsheet that saved it again
        settings = path, form, columns, kept, is_quoted or sep != ","
        try:
            table = _under_header(split_lines(text, sep, form.quoted or is_quoted), *settings)
        except OpenQuote:
            if sep != "\t":
                raise
            table = _under_header(split_lines(text, sep, quoted=False), *settings)
        table.attrs["sep"] = sep
    table.columns = pd.Index([asked.get(key(name), _tidy_name(name)) for name in table.columns], dtype=object)
    if not lenient and (missing := [name for name in columns if name not in table.columns]):
        raise NoColumn(f"{path} has no column {preview(missing)}. Its columns are {preview(table.columns, 20)}.")
    if len(twice := table.columns[table.columns.duplicated()]):
        raise DataError(f"{path} has the column {preview(twice)} twice. Rename one.")
    return table


def _tidy_name(name: Any) -> Any:
    """pandas and readr make up a name for a first column that has none."""
    return re.sub(r"^(Unnamed: 0|\.\.\.1)$", "", unicodedata.normalize("NFC", name)) if isinstance(name, str) else name


def _read_parquet(raw: bytes, path: PathLike, form: Format) -> pd.DataFrame:
    if form.names is not None:
        raise ValueError(f"{path} names its own columns. Leave `names=` out.")
    with binary_format(path, "pyarrow"):
        table = pd.read_parquet(io.BytesIO(raw))
    is_counter = table.index.names == [None] and table.index.equals(pd.RangeIndex(len(table)))
    table = table.rename_axis([x or "" for x in table.index.names]).reset_index(drop=is_counter, allow_duplicates=True)
    return table.set_axis(table.index + 1).drop(list(form.skip_lines), errors="ignore")


def _merit(text: Text, sep: str, form: Format, columns: Sequence[str]) -> tuple[bool, bool, int, int]:
    """A separator should show the wanted columns, and split the most lines as it splits the header."""
    sample: list[list[str]] = []
    with suppress(OpenQuote):
        sample.extend(cells for _, cells in islice(split_lines(text, sep, form.quoted), _SAMPLE_LINES))
    if not sample:
        return False, False, 0, 0
    header = form.names or sample[_header_position(sample, columns)]
    agreeing = sum(len(cells) - len(header) in (0, 1) for cells in sample)
    splits = len(header) > 1 and (sep != " " or agreeing > len(sample) * 0.9)
    return _names_all(header, columns), splits, sep != " " and splits and agreeing > 1, agreeing


def _names_all(cells: Iterable[object], columns: Sequence[str]) -> bool:
    return bool(columns) and set(map(key, columns)) <= set(map(key, cells))


def _header_position(sample: list[list[Any]], columns: Sequence[str]) -> int:
    """A title fills fewer cells than a header, which may leave only its first one empty."""
    filled = [len(cells) - cells.count("") for cells in sample]
    enough = max(max(filled) - 1, min(max(filled), 2))
    named = (i for i, cells in enumerate(sample) if _names_all(cells, columns))
    return next(chain(named, (i for i, n in enumerate(filled) if n >= enough)))


def _under_header(
    records: Iterable[Record],
    path: PathLike,
    form: Format,
    columns: Sequence[str],
    kept: list[str] | None,
    may_be_from_r: bool = False,
) -> pd.DataFrame:
    records = (record for record in records if record[0] not in form.skip_lines)
    sample = list(islice(records, _SAMPLE_LINES))
    if not sample:
        raise DataError(f"{path} is empty.")
    if form.names is None:
        (_, header), *sample = sample[_header_position([cells for _, cells in sample], columns) :]
    else:
        header = list(form.names)
    is_one_short = all(len(cells) == len(header) + 1 for _, cells in sample) and any(x[-1] for _, x in sample)
    if may_be_from_r and is_one_short and form.names is None:  # `write.table` gives its row names no heading
        header = ["", *header]

    named = [j for j, name in enumerate(header) if name != ""]
    first = named[0] - (named[0] > 0 and any(cells[named[0] - 1 : named[0]] not in ([], [""]) for _, cells in sample))
    used = sorted({first, *named})
    unused = sorted(set(range(len(header))) - set(used))
    kept = kept if _names_all(header, columns) else None  # the error will list them all
    used = [j for j in used if kept is None or j == first or key(header[j]) in kept]
    numbers, flat, short = [], [], []
    for number, cells in chain(sample, records):
        if len(cells) <= named[-1]:
            short.append(number)
        cells += [""] * (len(header) - len(cells))
        if (unused or len(cells) > len(header)) and {*cells[len(header) :], *(cells[j] for j in unused)} != {""}:
            raise DataError(
                f"{path}, line {number}, has a value in a column with no name. "
                "Name the column, quote a value that holds the separator, or pass the right `sep=`."
            )
        if cells != header or len(named) == 1:  # the header comes again where files were joined
            numbers.append(number)
            flat += cells if len(used) == len(cells) else [cells[j] for j in used]
    values = np.array(flat, object).reshape(len(numbers), len(used))
    table = pd.DataFrame(values, numbers, [header[j] for j in used], dtype=object)
    table.attrs["short"] = short[:10]
    return table
