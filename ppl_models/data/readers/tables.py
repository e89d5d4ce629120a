"""Find the table in a file: its separator, its header, and the lines under that."""

import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.readers import files
from ppl_models.data.readers.files import Format

_SAMPLE_LINES = 100
_ONE_COLUMN_FROM_R = re.compile(r'"([^"]+)"\n"([^"]+)"([\t;, ])("[^"]*"|[^\s";,]+)\n?')
_MADE_UP_NAME = re.compile(r"^(Unnamed: 0(\.\d)*|\.\.\.1|__index_level_0__)$")  # by pandas, readr or Arrow
_NAMES_IDS = re.compile(
    r"(.*\W)?(u?id|nr\.?|num|number|code|key|index|#)|.*\Wno\.?|no\.|"
    r"(row|site|plot|station|transect|quadrat|route|user|customer|household|patient|respondent|subject|basket|invoice"
    r"|speaker|author|observer|participant|block|transaction|sample|visit|(check)?list) ?(id)?"
)
NAMES_FEATURES = re.compile(r"#? ?(otu|asv|feature|gene|taxon)s? ?(id)?")


def key(name: object) -> str:
    """A column's name without what typing changes: case, spacing, and underscores or R's full stops for spaces."""
    spaced = re.sub(r"_|(?<=[A-Za-z])\.(?=[A-Za-z])", " ", unicodedata.normalize("NFKC", str(name)))
    return " ".join(spaced.casefold().split())


def names_ids(name: object) -> bool:
    """Whether a column's name says that it holds labels."""
    words = key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)))  # as in InvoiceNo
    return bool(_NAMES_IDS.fullmatch(words) or NAMES_FEATURES.fullmatch(words))


def read_table(
    path: PathLike,
    form: Format,
    columns: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    others: bool = True,
    if_missing: str | None = "",
) -> pd.DataFrame:
    """Delimited text, Excel or Parquet, indexed by line number, without blank lines or any title.

    The header is the first line that has all of `columns`, and `if_missing` is the advice where none has, or None to
    allow that. Those and the `optional` ones get the spelling that was asked for. Without `others`, only they and the
    first column are kept. A first column with no name is called "". `attrs` has the separator as "sep", and as "short"
    the numbers of the first lines that end early. A comment that ends early is left out. One that has a cell for every
    column could be data, so it stays, and "comments" has its number.
    """
    raw = files.read_bytes(path)
    asked = {key(name): name for name in (*columns, *optional)}
    kept = None if others else list(asked)
    if form.sheet is not None or raw.startswith(files.WORKBOOKS):
        table = _under_header(files.read_sheet(raw, path, form.sheet), path, form, columns, kept)
    elif raw.startswith(b"PAR1"):
        table = _read_parquet(raw, path, form)
    else:
        table = _read_delimited(files.read_text(path, form.encoding, raw), form, columns, kept)
    names = [_MADE_UP_NAME.sub("", unicodedata.normalize("NFC", x)) if isinstance(x, str) else x for x in table]
    table.columns = pd.Index([asked.get(key(name), name) for name in names], dtype=object)
    if names.count("") > 1:  # each round trip through pandas adds an index before the first one
        table = table.loc[:, (table.columns != "") | ~table.columns.duplicated("last")]
    if if_missing is not None and (missing := [name for name in columns if name not in table.columns]):
        present = preview(table.columns, 20)
        raise DataError(f"{path} has no column {preview(missing)}. Its columns are {present}. {if_missing}".strip())
    if len(twice := table.columns[table.columns.duplicated()]):
        raise DataError(f"{path} has the column {preview(twice)} twice. Rename one. With no header, pass `names=`.")
    return table


def report_if_cut(table: pd.DataFrame, path: PathLike) -> None:
    if len(table) and table.attrs.get("short") == [table.index[-1]]:
        report(f"{path}, line {table.index[-1]}, ends early, as if the file were cut. `skip_lines=` leaves it out.")


def _read_parquet(raw: bytes, path: PathLike, form: Format) -> pd.DataFrame:
    if form.names is not None:
        raise ValueError(f"{path} names its own columns. Leave `names=` out.")
    with files.binary_format(path, "pyarrow"):
        table = pd.read_parquet(io.BytesIO(raw))
    is_counter = table.index.names == [None] and table.index.equals(pd.RangeIndex(len(table)))
    is_needless = is_counter or set(table.index.names) <= set(table)
    table = table.rename_axis([name or "" for name in table.index.names])
    table = table.reset_index(drop=is_needless, allow_duplicates=True)
    return table.set_axis(table.index + 1).drop(list(form.skip_lines), errors="ignore")


def _read_delimited(text: files.Text, form: Format, columns: Sequence[str], kept: list[str] | None) -> pd.DataFrame:
    opening = "".join(islice(text, 2))
    is_quoted = opening.startswith('"')  # by R, or by a spreadsheet that saved it again
    found = _ONE_COLUMN_FROM_R.fullmatch(opening)  # its header could pass for a title
    if found and form.names is None and not _names_all([found[2], found[4].strip('"')], columns):
        form = replace(form, sep=form.sep or found[3], names=["", found[1]], skip_lines=form.skip_lines | {1})
    candidates = files.UNIT_SEPARATOR + "\t;,| "
    sep = form.sep or max(candidates, key=lambda sep: _merit(text, sep, form, columns))
    settings = text.path, form, columns, kept, is_quoted or sep != ","
    try:
        table = _under_header(files.split_lines(text, sep, form.quoted or is_quoted), *settings)
    except files.OpenQuote:
        if sep != "\t" or is_quoted:
            raise
        table = _under_header(files.split_lines(text, sep, quoted=False), *settings)
    table.attrs["sep"] = sep
    return table


def _merit(text: files.Text, sep: str, form: Format, columns: Sequence[str]) -> tuple[bool, bool, int, int]:
    """A separator should show the wanted columns, and split the most lines as it splits the header."""
    sample: list[list[str]] = []
    with suppress(files.OpenQuote):
        sample.extend(cells for _, cells in islice(files.split_lines(text, sep, form.quoted), _SAMPLE_LINES))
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
    full = (i for i, cells in enumerate(sample) if filled[i] >= enough or (enough == 2 and cells[:-1] == [""]))
    return next(chain(named, full))


def _under_header(
    lines: Iterable[files.Record],
    path: PathLike,
    form: Format,
    columns: Sequence[str],
    kept: list[str] | None,
    may_be_from_r: bool = False,
) -> pd.DataFrame:
    lines = files.without_fences((line for line in lines if line[0] not in form.skip_lines), path)
    sample = list(islice(lines, _SAMPLE_LINES))
    if not sample:
        raise DataError(f"{path} is empty.")
    header = list(form.names or ())
    if not header:
        position = _header_position([cells for _, cells in sample], columns)
        (_, header), *sample = sample[position:]
        body = [cells for _, cells in (sample[:-1] if len(sample) > 2 else sample)]  # the last may be cut, or a note
        if may_be_from_r and {*map(len, body)} == {len(header) + 1} and any(cells[-1] for cells in body):
            header = ["", *header]  # `write.table` gives its row names no heading

    named = [j for j, name in enumerate(header) if name != ""]
    first = named[0]
    if first and any(len(cells) >= first and cells[first - 1] != "" for _, cells in sample):
        first -= 1  # ids with no heading
    used = sorted({first, *named})
    unused = set(range(len(header))) - set(used)
    if kept is not None and _names_all(header, columns):  # otherwise the error lists them all
        used = [j for j in used if j == first or key(header[j]) in kept]
    numbers = []
    flat = []
    short = []
    short_comments = []
    full_comments = []
    for number, cells in chain(sample, lines):
        is_short = len(cells) <= named[-1]
        cells += [""] * (len(header) - len(cells))
        is_comment = files.is_comment(cells[0] or cells[first])
        if is_comment and is_short:
            short_comments.append(number)
            continue
        if is_comment:
            full_comments.append(number)
        if is_short:
            short.append(number)
        unnamed = cells[len(header) :] + [cells[j] for j in unused]
        if unnamed.count("") < len(unnamed):
            raise DataError(
                f"{path}, line {number}, has a value in a column with no name. "
                "Name the column, quote a value that holds the separator, or pass the right `sep=` or `names=`."
            )
        if cells != header or len(named) == 1:  # the header comes again where files were joined
            numbers.append(number)
            flat += cells if len(used) == len(cells) else [cells[j] for j in used]
    files.report_notes(path, short_comments)
    values = np.array(flat, object).reshape(len(numbers), len(used))
    table = pd.DataFrame(values, numbers, [header[j] for j in used], dtype=object)
    table.attrs["short"] = short[:10]
    table.attrs["comments"] = full_comments if len(full_comments) < len(table) / 2 else []  # or the ids are spelt so
    return table
