"""From a path to bytes, and from bytes to lines of text."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import chardet

from ppl_inference.runtime.progress import progress_bar
from ppl_models.core.errors import DataError, report
from ppl_models.core.paths import PathLike, as_path

MAX_FILE_BYTES = 4 * 2**30
# Each further candidate is sometimes preferred to a short file's Windows-1252, so the rarer ones take `encoding=`.
_ENCODINGS = """ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp932 euc-jp gb18030 big5
    cp949 cp874 koi8-r cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256"""
_OTHER_FORMATS = {".dta": ("a Stata", "read_stata"), ".sas7bdat": ("a SAS", "read_sas"), ".pdf": ("a PDF", "")}
_OTHER_FORMATS |= dict.fromkeys([".sav", ".zsav"], ("an SPSS", "read_spss"))
_OTHER_FORMATS |= dict.fromkeys([".doc", ".docx"], ("a Word", ""))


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
        name, call = _OTHER_FORMATS[suffix(path)]
        cure = (
            f"Read it with `pandas.{call}`, and pass the frame or save it as CSV" if call else "Save it as plain text"
        )
        raise DataError(f"{path} is {name} file. {cure}.")
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    try:
        unpacked_size = gzip.GzipFile(fileobj=io.BytesIO(raw)).seek(MAX_FILE_BYTES + 1)  # this keeps nothing in memory
        check_size(unpacked_size, path)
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


def as_text(raw: bytes, path: PathLike, encoding: str | None) -> Text:
    """An encoding that has to be guessed is reported."""
    if encoding is None:
        found = chardet.detect(raw, max_bytes=len(raw) + 1, prefer_superset=True, include_encodings=_ENCODINGS.split())
        encoding = codecs.lookup(found["encoding"] or "utf-8").name
        if not encoding.startswith("utf") and not raw.isascii():
            report(f"{path} is not UTF-8, and was read as {encoding}. If its accents look wrong, pass `encoding=`.")
            return Text(path, raw, encoding, is_guessed=True)
    return Text(path, raw, encoding)


def read_text(path: PathLike, encoding: str | None) -> Text:
    return as_text(read_bytes(path), path, encoding)
