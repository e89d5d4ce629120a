"""The lines of delimited text or of a worksheet, each as its number and its cells."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.readers.files import Text, check_size

Record = tuple[int, list[Any]]
UNIT_SEPARATOR = "\x1f"  # no text holds it, so it stands in for a separator of several characters, or for none
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class OpenQuote(DataError):
    """A quote that opens a field is a part of its text, so reading it as a quote would swallow the next lines."""


def split_lines(text: Text, sep: str, quoted: bool = True) -> Iterator[Record]:
    """The cells are trimmed, and a line with none filled is skipped."""
    csv.field_size_limit(2**31 - 1)  # a cell may hold a book, and `csv` has no such setting for one reader
    delimiter = sep if len(sep) == 1 else UNIT_SEPARATOR
    spanned: list[str] = []

    def lines() -> Iterator[str]:
        for line in chain(text, ["\n"]):  # so that a quote that the last line leaves open spans two
            spanned.append(line.replace(sep, delimiter))
            yield spanned[-1]

    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, quoting=quoting)
    for cells in reader:
        number = reader.line_num - len(spanned) + 1
        if len(spanned) > 1 and _is_swallowed(spanned, cells, delimiter):
            raise OpenQuote(f"{text.path}, line {number}, opens a quote that it does not close. Mend that quote.")
        spanned.clear()
        if any(cells := list(map(str.strip, cells))):
            yield number, cells


def _is_swallowed(lines: list[str], cells: list[str], sep: str) -> bool:
    """Whether a quoted cell of several lines is badly closed, or else is made of whole lines of a TSV."""
    unpadded = re.sub(rf'" +(?={re.escape(sep)}|$)', '"', lines[-1])
    try:
        next(csv.reader([*lines[:-1], unpadded], delimiter=sep, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    tabs = {line.lstrip("\t").count("\t") for line in lines if line.strip()}
    return sep == "\t" and len(tabs) == 1 and tabs != {0} and "\t" in "".join(cells)


@contextmanager
def binary_format(path: PathLike, package: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except ImportError as error:
        raise DataError(f"Reading {path} needs a further package: `pip install {package}`.") from error
    except Exception as error:  # each engine has its own error types
        raise DataError(f"{path} could not be read ({error}). Save it again, or as CSV.") from error


def read_sheet(raw: bytes, path: PathLike, sheet: str | None) -> Iterable[Record]:
    """By default, the first visible sheet that is not empty."""
    engine: Any = "openpyxl" if raw.startswith(b"PK") else "xlrd"
    with binary_format(path, engine):
        if engine == "openpyxl":
            check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(raw)).infolist()), path)
        file = pd.ExcelFile(io.BytesIO(raw), engine)
        names = [name for name in file.sheet_names if pd.read_excel(file, name, header=None, nrows=100).size]
        names.sort(key=lambda x: file.book[x].visibility if engine == "xlrd" else file.book[x].sheet_state != "visible")
        if sheet is None and names:
            sheet, *others = names
            if others:
                report(f"Only the sheet {sheet!r} of {path} was read, and not {preview(others)}. `sheet=` chooses.")
        if sheet not in names:
            raise DataError(f"{path} has no data in a sheet {sheet!r}. For `sheet=` it has {preview(names) or 'none'}.")
        if engine == "openpyxl":
            _check_formulas(file.book[sheet], raw, path)
        table = pd.read_excel(file, sheet, header=None, dtype=object, na_filter=False).fillna("#N/A")
    lines = ([x.strip() if isinstance(x, str) else x for x in cells] for cells in table.to_numpy())
    return [(number, cells) for number, cells in enumerate(lines, 1) if any(x != "" for x in cells)]


def _check_formulas(sheet: Any, raw: bytes, path: PathLike) -> None:
    """A program that writes a formula need not work it out, and its cell would then pass for an empty one."""
    formulas = pd.ExcelFile(io.BytesIO(raw), "openpyxl", engine_kwargs={"data_only": False}).book[sheet.title]
    formulas.reset_dimensions()  # which a file may state wrongly
    for cell, result in chain.from_iterable(map(zip, formulas.rows, sheet.rows)):
        if cell.data_type == "f" and result.value is None and result.data_type == "n":
            raise DataError(
                f"{path}, line {cell.row}: the formula in {cell.coordinate} has no stored value. "
                "Open the workbook in a spreadsheet, and save it."
            )
