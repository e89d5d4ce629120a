"""What the text in a table's cells means: numbers or labels."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.readers.options import Format
from ppl_models.data.readers.tables import key
from ppl_models.data.totals import names_a_total

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null"}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_GROUPING = " '\u00a0\u202f\u2019"


def _pattern(point: str, other: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?=[{point}]?\d){whole}([{point}]\d*)?([eE][-+]?\d+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def number(cell: object, point: str) -> float:
    """NaN for what is not a number."""
    if not isinstance(cell, str):
        return float(cell) if isinstance(cell, int | float | Decimal | np.number | np.bool_) else np.nan
    if not _NUMBER[point].fullmatch(cell := unicodedata.normalize("NFKC", cell)):
        return np.nan
    grouping = _GROUPING + ("," if point == "." else ".")
    return float(cell.translate({**dict.fromkeys(map(ord, grouping)), ord(point): ".", 0x2212: "-"}))


def is_gap(cell: Any) -> bool:
    return cell.lower() in _GAPS if isinstance(cell, str) else pd.isna(cell) is True


def each(cells: Any, function: Callable[[Any], object], dtype: type = object) -> np.ndarray:
    """`function` of each cell of a column or a table, with one call for each distinct cell."""
    flat = cells if cells.ndim == 1 else cells.to_numpy().ravel()
    try:
        codes, distinct = pd.factorize(flat, use_na_sentinel=False)
    except TypeError:
        raise DataError("A column holds lists. Read it with pandas, and use `Interactions.from_baskets`.") from None
    return np.array([function(cell) for cell in distinct.tolist()], dtype)[codes].reshape(cells.shape)


def decimal_mark(table: pd.DataFrame, path: PathLike, given: str | None, are_counts: bool = True) -> str:
    """The point or the comma, from the cells that can be read in only one way."""
    if given is not None:
        return given
    sep = table.attrs.get("sep")
    texts = table.select_dtypes(exclude="number")
    distinct = [cell for cell in pd.unique(texts.to_numpy(object).ravel()) if isinstance(cell, str)]
    with_point, with_comma = (set(filter(pattern.fullmatch, distinct)) for pattern in _NUMBER.values())
    doubtful = {cell for cell in with_point & with_comma if "," in cell or ("." in cell and sep != ",")}
    if doubtful and len(with_point) == len(with_comma):
        i, j = np.argwhere(each(texts, doubtful.__contains__, bool))[0]
        message = (
            f"{path}, line {texts.index[i]}: {texts.iat[i, j]!r} could have a decimal mark or a thousands "
            "separator. Pass `decimal='.'` or `decimal=','`."
        )
        has_whole_counts = are_counts and texts.iloc[:, j].astype(str).str.isdecimal().any()
        if sep == ";" or "," in "".join(doubtful) or has_whole_counts:
            raise DataError(message)
        report(f"{message} It was read with a decimal point.")
    return "," if len(with_comma) > len(with_point) else "."


def numbers(table: pd.DataFrame, path: PathLike, form: Format, blank: float = np.nan) -> np.ndarray:
    """Every cell must be a number, be empty where `blank` gives that a value, or be unknown, which gives NaN."""
    is_unknown = each(table, lambda cell: as_label(cell) in form.unknown, bool) if form.unknown else False
    point = decimal_mark(table, path, form.decimal)
    values = each(table, lambda cell: blank if pd.isna(cell) or cell == "" else number(cell, point), float)
    for i, j in np.argwhere(np.isnan(values) > is_unknown)[:1]:
        is_misread = any(pattern.fullmatch(str(table.iat[i, j])) for pattern in _NUMBER.values())
        cure = (
            "the right `decimal=`" if is_misread else f"`unknown={as_label(table.iat[i, j])!r:.60}` if it is unrecorded"
        )
        raise DataError(
            f"{path}, line {table.index[i]}: column {table.columns[j]!r} holds {table.iat[i, j]!r:.60}, which is not "
            f"a number. Correct it, or pass {cure}."
        )
    return np.where(is_unknown, np.nan, values)


def as_label(cell: Any) -> str:
    if isinstance(cell, float | Decimal) and cell % 1 == 0:
        cell = int(cell)
    return "" if pd.isna(cell) else unicodedata.normalize("NFC", str(cell)).replace("\u00a0", " ")


def labels(column: pd.Series, path: PathLike) -> pd.Series:
    """Ids as text. "NA" and "007" stay as they are."""
    texts = pd.Series(each(column, as_label), column.index, object)
    distinct = texts.drop_duplicates()  # each on its first line
    if len(empty := distinct.index[distinct == ""]):
        raise DataError(f"{path}, line {empty[0]}: column {column.name!r} is empty. Fill it in, or remove the line.")
    if distinct.str.fullmatch(r"(0|[1-9]\d*)\.0+").all():  # whole numbers that went through a column of floats
        return texts.str.replace(r"\.0+", "", regex=True)
    odd = distinct[~distinct.str.isdecimal()]
    if len(odd) in (1, 2) and len(distinct) > 2 * len(odd) and not names_a_total(cell := odd.iloc[0]):
        report(f"{path}, line {odd.index[0]}: {cell!r:.60} is among ids that are numbers. Remove it if it is no id.")
    for line, cell in distinct[distinct.str.contains(r"\n.*[,;|]|[,;|].*\n")].head(1).items():
        report(f"{path}, line {line}: the label {cell!r:.60} runs over several lines. Is a quote left open?")
    if len(alike := distinct[distinct.map(lambda cell: key(cell).rstrip(".")).duplicated(keep=False)]):
        report(
            f"{path}, column {column.name!r}: labels that differ only in case, spacing or a full stop are kept apart: "
            f"{preview(alike.tolist())}. If they mean the same, give them one spelling."
        )
    return texts


def integers_if_all(*columns: pd.Series) -> list[pd.Series]:
    """Ids that must match one another become integers if all are written as plain integers."""
    coded = [pd.factorize(column) for column in columns]
    if all(_INTEGER.fullmatch(cell) for _, distinct in coded for cell in distinct):
        return [pd.Series(x.astype(np.int64)[codes], old.index) for (codes, x), old in zip(coded, columns, strict=True)]
    return [column.infer_objects() for column in columns]
