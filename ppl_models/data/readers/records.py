"""The lines of delimited text or of a worksheet, each as its number and its cells."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.readers.files import Text, check_size

Record = tuple[int, list[Any]]
_UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several characters, which `csv` does not take


class OpenQuote(DataError):
    """A quote that opens a field is a part of its text, so reading it as a quote would swallow the next lines."""


def split_lines(text: Text, sep: str, quoted: bool = True) -> Iterator[Record]:
    """The cells are trimmed, and a line with none filled is skipped."""
    csv.field_size_limit(2**31 - 1)  # a cell may hold a book, and `csv` has no such setting for one reader
    dialect: dict[str, Any] = {"delimiter": sep if len(sep) == 1 else _UNIT_SEPARATOR, "skipinitialspace": True}
    spanned: list[str] = []

    def lines() -> Iterator[str]:
        for line in text:
            spanned.append(line if len(sep) == 1 else line.replace(sep, _UNIT_SEPARATOR))
            yield spanned[-1]
        spanned.append("\n")  # so that a quote that the last line leaves open spans two
        yield "\n"

    reader = csv.reader(lines(), quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE, **dialect)
    for cells in reader:
        number = reader.line_num - len(spanned) + 1
        if len(spanned) > 1 and _is_swallowed(spanned, dialect):
            raise OpenQuote(f"{text.path}, line {number}, opens a quote that it does not close. Mend that quote.")
        spanned.clear()
        if any(cells := list(map(str.strip, cells))):
            yield number, cells


def _is_swallowed(lines: list[str], dialect: dict[str, Any]) -> bool:
    """Whether a quoted cell of several lines is badly closed, or else is made of whole lines of a TSV."""
    try:
        next(csv.reader([*lines[:-1], lines[-1].rstrip()], strict=True, **dialect))
    except csv.Error:
        return True
    tabs = {line.lstrip("\t").count("\t") for line in lines}
    return dialect["delimiter"] == "\t" and len(tabs) == 1 and tabs != {0}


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
    is_xlsx = raw.startswith(b"PK")
    with binary_format(path, "openpyxl" if is_xlsx else "xlrd"):
        if is_xlsx:
            check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(raw)).infolist()), path)
        file = pd.ExcelFile(io.BytesIO(raw), "openpyxl" if is_xlsx else "xlrd")
        names = [name for name in file.sheet_names if pd.read_excel(file, name, header=None, nrows=100).size]
        if sheet is None and names:
            hidden = {x.title for x in file.book if x.sheet_state != "visible"} if is_xlsx else set()
            hidden |= set() if is_xlsx else {x.name for x in file.book.sheets() if x.visibility}
            sheet, *others = sorted(names, key=hidden.__contains__)
            if others:
                report(f"Only the sheet {sheet!r} of {path} was read, and not {preview(others)}. `sheet=` chooses.")
        if sheet not in names:
            raise DataError(f"{path} has no data in a sheet {sheet!r}. For `sheet=` it has {preview(names) or 'none'}.")
        if is_xlsx:
            _check_formulas(file.book[sheet], raw, path)
        table = pd.read_excel(file, sheet, header=None, dtype=object, na_filter=False).fillna("#N/A")
    lines = ([x.strip() if isinstance(x, str) else x for x in cells] for cells in table.to_numpy())
    return [(number, cells) for number, cells in enumerate(lines, 1) if any(x != "" for x in cells)]


def _check_formulas(sheet: Any, raw: bytes, path: PathLike) -> None:
    """A program that writes a formula need not work it out, and its cell would then pass for an empty one."""
    formulas = pd.ExcelFile(io.BytesIO(raw), "openpyxl", engine_kwargs={"data_only": False}).book[sheet.title]
    for written, stored in zip(formulas.rows, sheet.rows, strict=False):
        for cell, result in zip(written, stored, strict=False):
            if cell.data_type == "f" and result.value is None and result.data_type == "n":
                raise DataError(
                    f"{path}, line {cell.row}: the formula in {cell.coordinate} has no stored value. "
                    "Open the workbook in a spreadsheet, and save it."
                )
