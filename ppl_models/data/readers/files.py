"""From a file as people really save it to text, or to a table whose cells are still text."""

import codecs
import csv
import gzip
import io
import os
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import charset_normalizer
import pandas as pd

from ppl_models.core.errors import DataError, preview, report

PathLike = str | os.PathLike[str]
MAX_FILE_BYTES = 4 * 2**30
_CHUNK = 2**22
_TOTALS = ("total", "totals", "grand total")
_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 2**22


def suffix(path: PathLike) -> str:
    """The file's extension, in lower case and under any ".gz"."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def read_bytes(path: PathLike) -> bytes:
    with _opened(path) as stream:
        return b"".join(_chunks(stream, path))


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    with open(path, "rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error


def _chunks(stream: Any, path: PathLike) -> Iterator[bytes]:
    size = 0
    while chunk := stream.read(_CHUNK):
        _check_size(size := size + len(chunk), path)
        yield chunk


def _check_size(size: int, path: PathLike) -> None:
    if size > MAX_FILE_BYTES:
        raise DataError(f"{path} holds more than {MAX_FILE_BYTES / 2**30:g} GB unpacked, which is the limit. Split it.")


def decode(raw: bytes, path: PathLike, encoding: str | None) -> str:
    """Text with "\\n" line ends. An encoding that has to be guessed is reported."""
    _check_encoding(encoding)
    try:
        text = raw.decode(encoding or _encoding(raw, path))
    except UnicodeDecodeError as error:
        line, advice = raw.count(b"\n", 0, error.start) + 1, "Mend it, or pass the right `encoding=`."
        raise DataError(f"{path}, line {line}, is not valid {error.encoding}. {advice}") from error
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: PathLike, encoding: str | None = None) -> str:
    return decode(read_bytes(path), path, encoding)


def read_lines(path: PathLike, encoding: str | None = None) -> Iterator[str]:
    """The lines of `read_text`. A file in UTF-8, or in the encoding given, is read as a stream."""
    if not os.path.isfile(path) or not _decodes(path, encoding):  # a pipe cannot be read twice
        yield from read_text(path, encoding).split("\n")
        return
    with _opened(path) as stream, io.TextIOWrapper(stream, encoding or "utf-8") as text:
        yield from (line.lstrip("\ufeff").removesuffix("\n") for line in text)


def _decodes(path: PathLike, encoding: str | None) -> bool:
    _check_encoding(encoding)
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
    with _opened(path) as stream, suppress(UnicodeError):
        for chunk in _chunks(stream, path):
            if "\0" in decoder.decode(chunk):
                return False
        decoder.decode(b"", final=True)
        return True
    return False


def _check_encoding(encoding: str | None) -> None:
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise DataError(f"There is no encoding {encoding!r}. Common ones are 'utf-8' and 'cp1252'.") from None


def _encoding(raw: bytes, path: PathLike) -> str:
    if b"\0" not in raw:
        try:
            raw.decode("utf-8")
            return "utf-8"
        except UnicodeDecodeError as error:
            text = raw.decode("utf-8", errors="replace")
            if len(text) - len(text.encode("ascii", errors="ignore")) > 4 * text.count("\ufffd"):
                line = raw.count(b"\n", 0, error.start) + 1
                raise DataError(f"{path} is UTF-8, but damaged on line {line}. Mend that line.") from error
    matches = charset_normalizer.from_bytes(raw)
    if (best := matches.best()) is None:
        raise DataError(f"{path} does not look like text. If it is, pass its `encoding=`.")
    if best.encoding.startswith("utf"):
        return best.encoding
    # Most one-byte encodings read any file. Mostly ASCII letters point to the commonest, Windows-1252.
    western = any("cp1252" in match.could_be_from_charset for match in matches) and _mostly_ascii(raw)
    encoding = "cp1252" if western else best.encoding
    report(f"{path} is not UTF-8, and was read as {encoding}. If its accents look wrong, pass `encoding=`.")
    return encoding


def _mostly_ascii(raw: bytes) -> bool:
    """Accents stand among plain letters, while another alphabet's letters stand together."""
    high = [i for i, byte in enumerate(raw[: 2**20]) if byte > 127]
    return sum(raw[i - 1] > 127 for i in high) <= len(high) / 2


def key(name: object) -> str:
    """A column's name without what typing changes: case, spacing, and spaces for underscores."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).replace("_", " ").casefold().split())


def read_table(
    path: PathLike,
    columns: Sequence[str] = (),
    *,
    sep: str | None = None,
    encoding: str | None = None,
    quoting: Any = csv.QUOTE_MINIMAL,
    optional: Sequence[str] = (),
) -> pd.DataFrame:
    """Delimited text, Excel or Parquet, indexed by line number, without blank lines or any title.

    The header is the first line that has all of `columns`, and those and any `optional` ones get the spelling
    that was asked for.
    Cells of text stay text, trimmed. `attrs["sep"]` is the separator, if there is one.
    """
    raw = read_bytes(path)
    if raw.startswith(b"PAR1"):
        table = _read_binary(pd.read_parquet, raw, path, "pyarrow")
        table = table.reset_index(drop=table.index.names == [None])
        table.index += 1
    else:
        if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            cells = _read_workbook(raw, path)
        else:
            text = decode(raw, path, encoding)
            quoting = csv.QUOTE_MINIMAL if text.startswith('"') else quoting  # a spreadsheet has saved it again
            sep = sep or _separator(text, columns, quoting)
            cells = _read_delimited(text, sep, path, quoting)
        table = _under_header(cells, path, columns)
    asked = {key(name): name for name in (*columns, *optional)}
    table = table.rename(columns=lambda name: asked.get(key(name), name))
    if missing := [name for name in columns if name not in table.columns]:
        raise DataError(f"{path} has no column {preview(missing)}. Its columns are {preview(table.columns, 20)}.")
    if not table.columns.is_unique:
        raise DataError(
            f"{path} has the column {preview(table.columns[table.columns.duplicated()])} twice. Rename one."
        )
    table.attrs["sep"] = sep
    return table


def _read_binary(reader: Any, raw: bytes, path: PathLike, package: str, **options: object) -> pd.DataFrame:
    try:
        return reader(io.BytesIO(raw), **options)
    except ImportError as error:
        raise DataError(f"Reading {path} needs a further package: `pip install {package}`.") from error
    except Exception as error:  # each engine has its own error types
        raise DataError(f"{path} could not be read ({error}). Save it again, or as CSV.") from error


def _read_workbook(raw: bytes, path: PathLike) -> pd.DataFrame:
    with suppress(zipfile.BadZipFile):
        _check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(raw)).infolist()), path)
    package = "openpyxl" if raw.startswith(b"PK") else "xlrd"
    options = {"sheet_name": None, "header": None, "dtype": object, "na_filter": False}
    sheets = {name: x for name, x in _read_binary(pd.read_excel, raw, path, package, **options).items() if x.size}
    if not sheets:
        raise DataError(f"{path} is empty.")
    first, *others = sheets
    if others:
        report(f"Only the sheet {first!r} of {path} was read, and not {preview(others)}.")
    return sheets[first].map(lambda cell: cell.strip() if isinstance(cell, str) else cell)


def _sample(text: str, sep: str, quoting: Any) -> list[list[str]]:
    """The first lines' fields. Long stretches of plain text are cut out, to stay within `csv`'s limit."""
    head = re.sub(rf'[^"\n{re.escape(sep)}]{{200,}}', "x", text[:_SAMPLE_CHARACTERS])
    lines: list[list[str]] = []
    with suppress(csv.Error):  # a field that is still too long: the lines before it will do
        reader = csv.reader(io.StringIO(head), delimiter=sep, skipinitialspace=True, quoting=quoting)
        lines.extend(islice(reader, _SAMPLE_LINES))
    return lines


def _separator(text: str, columns: Sequence[str], quoting: Any) -> str:
    """The one that shows the wanted columns, and splits the most lines into one number of fields."""

    def merit(sep: str) -> tuple[bool, bool, int]:
        lines = [line for line in _sample(text, sep, quoting) if any(line)]
        width, agreeing = max(Counter(map(len, lines)).items(), key=lambda pair: pair[::-1], default=(0, 0))
        return bool(columns) and any(_names_all(line, columns) for line in lines), width > 1, agreeing

    return max(_SEPARATORS, key=merit)


def _names_all(cells: Iterable[object], columns: Sequence[str]) -> bool:
    return set(map(key, columns)) <= set(map(key, cells))


def _read_delimited(text: str, sep: str, path: PathLike, quoting: Any) -> pd.DataFrame:
    width = max(map(len, _sample(text, sep, quoting)), default=0)
    if not text.strip():
        raise DataError(f"{path} is empty.")
    options = {"header": None, "dtype": str, "na_filter": False, "skip_blank_lines": False, "index_col": False}
    try:
        cells = pd.read_csv(
            io.StringIO(text), sep=sep, names=range(width), quoting=quoting, skipinitialspace=True, **options
        )
    except pd.errors.ParserError as error:
        cause = str(error).strip().rpartition(": ")[2]
        raise DataError(f"{path}: {cause}. Mend the quotes on that line, or pass the right `sep=`.") from error
    return cells.apply(lambda column: column.str.strip())


def _under_header(cells: pd.DataFrame, path: PathLike, columns: Sequence[str]) -> pd.DataFrame:
    cells = cells.set_axis(cells.index + 1)
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.empty:
        raise DataError(f"{path} is empty.")
    top = cells.head(_SAMPLE_LINES)
    widths = (top != "").sum(axis=1)
    named = [line for line, row in top.iterrows() if columns and _names_all(row, columns)]
    # A title fills fewer cells than a header, which may leave only its first one empty.
    line = (named or widths.index[widths >= max(widths.max() - 1, min(widths.max(), 2))])[0]
    names, body = cells.loc[line], cells.loc[line + 1 :]
    for position, name in enumerate(names):
        if name == "" and position > 0:
            stray = body.index[body.iloc[:, position] != ""][:1].tolist()
            if stray:
                raise DataError(
                    f"{path}, line {stray[0]}, has a value in a column with no name. "
                    "Name the column, quote a value that holds the separator, or pass the right `sep=`."
                )
    body = body.set_axis([unicodedata.normalize("NFC", x) if isinstance(x, str) else x for x in names], axis=1)
    body = body.loc[:, (names != "").to_numpy() | (body != "").any(axis=0).to_numpy()]
    repeats = (body == body.columns.to_numpy()).all(axis=1)  # the header again, where files were joined
    body = body[~repeats] if body.shape[1] > 1 else body
    if len(body) > 1 and body.shape[1] > 1 and key(body.iloc[-1, 0]).rstrip(":") in _TOTALS:
        report(f"{path}, line {body.index[-1]}, is taken for a total, and left out. Rename it if it is data.")
        body = body.iloc[:-1]
    return body
