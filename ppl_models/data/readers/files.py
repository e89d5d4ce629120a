"""How a file is written, and the way from its path to records: lines of text or of a sheet, split into cells."""

import codecs
import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import chardet
import pandas as pd

from ppl_inference.arguments import check_choice, check_count, check_flag, check_type
from ppl_inference.runtime.progress import progress_bar
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import one_or_many
from ppl_models.core.paths import PathLike, as_path

MAX_FILE_BYTES = 4 * 2**30
# Each further candidate is sometimes preferred to a short file's Windows-1252, so the rarer ones take `encoding=`.
_ENCODINGS = """ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp932 euc-jp gb18030 big5
    cp949 cp874 koi8-r cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256"""
_OTHER_FORMATS = {".dta": "Stata", ".sas7bdat": "SAS", ".sav": "SPSS", ".zsav": "SPSS"}
_OTHER_FORMATS |= {".feather": "Feather", ".arrow": "Feather", ".pkl": "pickle", ".pickle": "pickle"}
_DOCUMENTS = {".pdf": "a PDF", ".doc": "a Word", ".docx": "a Word", ".rtf": "an RTF", ".zip": "a zip"}
Record = tuple[int, list[Any]]
UNIT_SEPARATOR = "\x1f"  # no text holds it, so it stands in for a separator of several characters, or for none
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FENCE = re.compile(r"\s*(```+[^`]*|~~~+ ?\w*)\s*")
_COMMENT = re.compile(r"(#+|//)(\s|$)")
_SPELT_OUT = {r"\t": "\t", "tab": "\t", r"\s+": " "}


def suffix(path: PathLike) -> str:
    """The file's extension, in lower case and under any ".gz"."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def check_size(size: int, path: PathLike) -> None:
    if size > MAX_FILE_BYTES:
        raise DataError(f"{path} holds more than {MAX_FILE_BYTES / 2**30:g} GB unpacked, which is the limit. Split it.")


def read_bytes(path: PathLike) -> bytes:
    """Unpacked, if the file is gzipped."""
    if (path := as_path(path)).is_dir():
        raise DataError(f"{path} is a folder. Name one of its files.")
    check_size(path.stat().st_size, path)
    raw = path.read_bytes()
    if suffix(path) in _OTHER_FORMATS and b"\0" in raw:
        name = _OTHER_FORMATS[suffix(path)]
        raise DataError(f"{path} is in {name} format. Read it with `pandas.read_{name.lower()}`, and pass the frame.")
    if suffix(path) in _DOCUMENTS and (b"\0" in raw or raw.startswith((b"%PDF", b"{\\rtf"))):
        raise DataError(f"{path} is {_DOCUMENTS[suffix(path)]} file. Save what it holds as plain text.")
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    try:
        check_size(gzip.GzipFile(fileobj=io.BytesIO(raw)).seek(MAX_FILE_BYTES + 1), path)  # seeking takes no memory
        return gzip.decompress(raw)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error


@dataclass(frozen=True)
class Text:
    """A text file. Iterating over it decodes its lines, which end in "\\n"."""

    path: PathLike
    raw: bytes
    encoding: str
    is_guessed: bool = False

    def __iter__(self) -> Iterator[str]:
        stream = io.TextIOWrapper(io.BytesIO(self.raw), self.encoding)
        try:
            with progress_bar("Reading", "MB", len(self.raw) // 2**20) as bar:
                while lines := stream.readlines(2**16):
                    yield from [line.lstrip("\ufeff").replace("\0", "") for line in lines]
                    bar.update(stream.buffer.tell() // 2**20 - bar.n)
        except UnicodeError as error:
            number = self.raw.decode(self.encoding, "replace").partition("\ufffd")[0].count("\n") + 1
            raise DataError(
                f"{self.path}, line {number}, is not valid {self.encoding}. Mend it, or pass the right `encoding=`."
            ) from error


def read_text(path: PathLike, encoding: str | None, raw: bytes | None = None) -> Text:
    """`raw` is its bytes, if they have been read. An encoding that has to be guessed is reported."""
    raw = read_bytes(path) if raw is None else raw
    if encoding is None:
        found = chardet.detect(raw, max_bytes=len(raw) + 1, prefer_superset=True, include_encodings=_ENCODINGS.split())
        encoding = codecs.lookup(found["encoding"] or "utf-8").name
        if not encoding.startswith("utf") and not raw.isascii():
            report(f"{path} is not UTF-8, and was read as {encoding}. If its accents look wrong, pass `encoding=`.")
            return Text(path, raw, encoding, is_guessed=True)
    return Text(path, raw, encoding)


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


def is_fence(line: Any) -> bool:
    """Whether a line opens or closes a block of Markdown, as around a table that was copied from a page."""
    return isinstance(line, str) and _FENCE.fullmatch(line) is not None


def is_comment(start: Any) -> bool:
    """Whether a line, or its first cell, begins as a comment does."""
    return isinstance(start, str) and _COMMENT.match(start) is not None


def without_fences(records: Iterable[Record], path: PathLike) -> Iterator[Record]:
    fences = []
    for number, cells in records:
        if is_fence(cells[0]) and not any(cells[1:]):
            fences.append(number)
        else:
            yield number, cells
    report_notes(path, fences)


def report_notes(path: PathLike, numbers: list[int], to_keep: str = "") -> None:
    if numbers:
        report(f"{path}, line {preview(numbers)}, is taken for a note or a code fence, and left out. {to_keep}".strip())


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
    if not raw.startswith(WORKBOOKS):
        raise ValueError(f"{path} is no workbook. Leave `sheet=` out.")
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


@dataclass
class Format:
    """What a user has said about how the files are written. What is None is found from each file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    dayfirst: bool | None = None
    sheet: str | None = None
    names: Sequence[str] | None = None
    skip_lines: Any = None
    unknown: Any = None  # what an unrecorded count is written as
    quoted: bool = True

    def __post_init__(self) -> None:
        if self.sep is not None and (not isinstance(self.sep, str) or not self.sep or set(self.sep) & set('"\r\n')):
            raise ValueError(f"`sep` must be the text between two cells, such as ';' or '::', not {self.sep!r}.")
        check_choice("decimal", "." if self.decimal is None else self.decimal, (".", ","))
        check_flag("dayfirst", False if self.dayfirst is None else self.dayfirst)
        check_type("sheet", self.sheet, str | None, "the name of a sheet")
        check_type("names", self.names, list | tuple | None, "a list with a name for each column")
        if self.names is not None and not any(self.names):
            raise ValueError("`names` must name at least one column.")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError):
            raise DataError(f"There is no encoding {self.encoding!r}. Common ones are 'utf-8' and 'cp1252'.") from None
        self.sep = self.sep and _SPELT_OUT.get(self.sep, self.sep)
        self.unknown = [] if self.unknown is None else list(one_or_many(self.unknown))
        self.skip_lines = [] if self.skip_lines is None else list(one_or_many(self.skip_lines))
        for line in self.skip_lines:
            check_count("skip_lines", line)
        self.skip_lines = set(self.skip_lines)


def refuse_unused(path: PathLike, layout: str, **arguments: object) -> None:
    """For the arguments that a layout has no use for. One that was not given is None."""
    if given := [f"`{name}=`" for name, value in arguments.items() if value is not None]:
        raise ValueError(f"{path} is {layout}, which has no use for {' or '.join(given)}. Leave that out.")


def is_binary(path: PathLike) -> bool:
    """Whether a table's name says that it has neither an encoding nor a separator."""
    return str(path).lower().endswith((".xlsx", ".xls", ".parquet"))
