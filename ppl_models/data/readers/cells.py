"""What the text in a table's cells means: labels, numbers, dates or categories."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_choice
from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.readers.files import PathLike, key

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null"}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_DATE = re.compile(
    r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?|\d\d?[-/.]\d\d?[-/.]\d{4}( .*)?|\d\d? \w{3,9} \d{4}|\w{3,9} \d\d?, \d{4}"
)
_GROUPING = " '\u00a0\u202f\u2019"


def _pattern(point: str, other: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?=[{point}]?\d){whole}([{point}]\d*)?([eE][-+]?\d+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _number(cell: object, point: str) -> float:
    """NaN for what is not a number."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float | np.number | np.bool_) else np.nan
    if not _NUMBER[point].fullmatch(cell := unicodedata.normalize("NFKC", cell)):
        return np.nan
    grouping = _GROUPING + ("," if point == "." else ".")
    return float(cell.translate({**dict.fromkeys(map(ord, grouping)), ord(point): ".", 0x2212: "-"}))


def _is_gap(cell: object) -> bool:
    return cell.lower() in _GAPS if isinstance(cell, str) else bool(pd.isna(cell))


def _each(column: pd.Series, function: Callable[[Any], object]) -> pd.Series:
    """`column.map`, with one call for each distinct cell."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return pd.Series([function(cell) for cell in distinct], dtype=object).iloc[codes].set_axis(column.index)


def decimal_mark(table: pd.DataFrame, path: PathLike, sep: str | None, given: str | None) -> str:
    """The point or the comma, from the cells that can be read in only one way."""
    if given is not None:
        check_choice("decimal", given, (".", ","))
        return given
    votes, doubtful = {".": 0, ",": 0}, None
    for _, column in table.items():
        for line, cell in column.drop_duplicates().items():
            if isinstance(cell, str) and ("," in cell or "." in cell):
                valid = [point for point, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
                if len(valid) == 1:
                    votes[valid[0]] += 1
                elif valid and ("," in cell or sep == ";"):
                    doubtful = doubtful or (line, cell)
    if doubtful and votes["."] == votes[","]:
        raise DataError(
            f"{path}, line {doubtful[0]}: {doubtful[1]!r} could have a decimal mark or a thousands separator. "
            "Pass `decimal='.'` or `decimal=','`."
        )
    return "," if votes[","] > votes["."] else "."


def numbers(column: pd.Series, path: PathLike, point: str, blank: float | None = None) -> pd.Series:
    """Every cell must be a number, or be empty where `blank` gives that a value."""
    values = _each(column, lambda cell: blank if blank is not None and cell == "" else _number(cell, point))
    values = values.astype(float)
    if values.isna().any():
        line = values.index[values.isna()][0]
        raise DataError(
            f"{path}, line {line}: column {column.name!r} holds {column[line]!r}, which is not a number. "
            "Correct or remove it, or pass the right `decimal=`."
        )
    return values


def labels(column: pd.Series, path: PathLike) -> pd.Series:
    """Ids as text. "NA" and "007" stay as they are."""

    def text(cell: Any) -> str:
        whole = isinstance(cell, float) and cell.is_integer()
        return "" if pd.isna(cell) else _tidy(int(cell) if whole else cell)

    texts = _each(column, text)
    if (texts == "").any():
        line = texts.index[texts == ""][0]
        raise DataError(f"{path}, line {line}: column {column.name!r} is empty. Fill it in, or remove the line.")
    distinct = pd.Series(texts.unique())
    if distinct.str.fullmatch(r"(0|[1-9]\d*)\.0+").all():  # whole numbers that went through a column of floats
        return _each(texts, lambda cell: cell.partition(".")[0])
    if len(alike := distinct[distinct.map(lambda cell: key(cell).rstrip(".")).duplicated(keep=False)]):
        report(
            f"{path}, column {column.name!r}: labels that differ only in case, spacing or a full stop are kept apart: "
            f"{preview(alike.tolist())}. If they mean the same, give them one spelling."
        )
    return texts


def _tidy(cell: object) -> str:
    return unicodedata.normalize("NFC", str(cell)).replace("\u00a0", " ")


def integers_if_all(*columns: pd.Series) -> list[pd.Series]:
    """Ids that must match one another become integers if all are written as plain integers."""
    if all(_INTEGER.fullmatch(cell) for column in columns for cell in column.unique()):
        return [column.astype(np.int64) for column in columns]
    return [column.infer_objects() for column in columns]


def variables(table: pd.DataFrame, path: PathLike, decimal: str | None) -> pd.DataFrame:
    """Covariates or metadata: each column as numbers, as dates, or else as categories."""
    point = decimal_mark(table, path, table.attrs.get("sep"), decimal)
    return pd.DataFrame({name: _variable(column, path, point) for name, column in table.items()}, table.index)


def _variable(column: pd.Series, path: PathLike, point: str) -> pd.Series:
    if not pd.api.types.is_string_dtype(column.dtype):  # Parquet's own types
        return column
    gaps = _each(column, _is_gap).astype(bool)
    values = _each(column, lambda cell: _number(cell, point)).astype(float)
    odd = values.isna() & ~gaps
    if not odd.any():
        return values if gaps.any() or (values % 1 != 0).any() or values.abs().max() > 2**53 else values.astype(int)
    texts = _each(column, _tidy)
    if (
        all(_DATE.fullmatch(cell) for cell in texts[~gaps].unique())
        and (dates := _dates(texts.mask(gaps), path)) is not None
    ):
        return dates
    if odd.sum() < values.notna().sum():
        line = odd.index[odd][0]
        report(
            f"{path}, line {line}: {column[line]!r} is not a number, so column {column.name!r} was read as "
            "categories. Empty the cell if it is a missing value."
        )
    return texts.mask(column.isna() | (texts == "")).infer_objects()  # among categories, "NA" may be one


def _dates(texts: pd.Series, path: PathLike) -> pd.Series | None:
    """None if the cells are not all dates, or if the order of day and month is in doubt."""
    parts = texts.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").astype(float)
    day_first, month_first = (parts > 12).any()
    if day_first == month_first and (parts[0] - parts[1]).abs().max() > 0:
        line = parts.dropna().index[0]
        report(
            f"{path}, line {line}: {texts[line]!r} could have its day or its month first, so the column was read as "
            "categories. Write dates as 2024-01-31, or convert the column with `pd.to_datetime`."
        )
        return None
    try:
        return pd.to_datetime(texts, format="mixed", dayfirst=bool(day_first))
    except ValueError as error:
        report(f"{path}: a column that looks like dates was read as categories ({error}).")
        return None
