"""Covariates and metadata from a file: each column as numbers, dates or times of day, or else as categories."""

import re

import numpy as np
import pandas as pd

from ppl_models.core.errors import report
from ppl_models.core.paths import PathLike
from ppl_models.data.readers import cells
from ppl_models.data.readers.options import Format

# pandas reads nearly anything as a date, "May" and "3-4" too. Only these shapes are given to it.
_DAY, _MONTH = r"\d\d?(?:st|nd|rd|th)?", r"[^\W\d]{3,9}\.?"
_DATE = re.compile(
    rf"(?:(?:{_MONTH},? )?(?:{_DAY}\.?[-/ ]{_MONTH}[-/, ]+|{_MONTH}[-/ ]{_DAY}[-/, ]+)\d\d(?:\d\d)?|\d\d{_MONTH}\d{{4}}"
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d)(?:[ T,].*)?"
    r"|(?:1[5-9]|20)\d\d-(?:0[1-9]|1[0-2])"
)
_TIME = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_UNIT = re.compile(r"\s*(?:[A-Z]{0,2}\$|[%€£¥₹₽₩]|USD|EUR|GBP|CHF|kr|zł)\s*")
_ZONE = r"(:\d\d(?:\.\d+)?) ?(Z|[-+]\d\d(?::?\d\d)?)$"
_MOST_HEADER_LINES = 3


def variables(table: pd.DataFrame, path: PathLike, form: Format) -> pd.DataFrame:
    """A column with no name is the index that pandas or R wrote, and is left out."""
    table = table.drop(columns="", errors="ignore")
    bare = pd.DataFrame({name: _without_unit(column) for name, column in table.items() if _is_text(column)})
    bare.attrs = table.attrs
    point = cells.decimal_mark(bare, path, form.decimal, are_counts=False)
    read = {name: _variable(table[name], bare[name], path, point, form) for name in bare}
    return pd.DataFrame(dict(table.infer_objects().items()) | read, table.index)


def hours(times: pd.Series) -> pd.Series:
    """Since midnight."""
    return (times - times.dt.normalize()) / pd.Timedelta(hours=1)


def _is_text(column: pd.Series) -> bool:
    """As against a type of its own, from Parquet or from a whole column of a workbook."""
    if column.dtype != object:
        return isinstance(column.dtype, pd.StringDtype)
    kinds = set(map(type, column.dropna()))
    return bool(kinds & {str, int, float, bool}) and not kinds & {list, dict, np.ndarray}


def _without_unit(column: pd.Series) -> pd.Series:
    """Without a per cent or currency sign, if the column has only one."""
    units = {unit.strip() for cell in column.unique() if isinstance(cell, str) for unit in _UNIT.findall(cell)}
    if len(units) != 1:
        return column
    return pd.Series(cells.each(column, lambda x: _UNIT.sub("", x) if isinstance(x, str) else x), column.index, object)


def _variable(column: pd.Series, bare: pd.Series, path: PathLike, point: str, form: Format) -> pd.Series:
    gaps = cells.each(column, cells.is_gap, bool)
    values = pd.Series(cells.each(bare, lambda cell: cells.number(cell, point), float), column.index)
    odd = values.isna() & ~gaps
    if not odd.any():
        are_integers = ((values % 1 == 0) & (values.abs() <= 2**53)).all()
        return values.astype(int) if are_integers else values
    texts = pd.Series(cells.each(column, cells.as_label), column.index, object, column.name)
    if (moments := as_moments(texts.mask(gaps), path, form.dayfirst)) is not None:
        return moments
    if odd.sum() <= _MOST_HEADER_LINES and odd.iloc[: odd.sum()].all() and odd.sum() <= values.notna().sum():
        lines = odd.index[odd].tolist()
        report(
            f"{path}, line {lines[0]}: {column[lines[0]]!r:.60} is not a number, so column {column.name!r} was read as "
            f"categories. If that is more of the header, pass `skip_lines={lines}`, and if it is a gap, empty the cell."
        )
    elif odd.sum() < values.notna().sum():
        line = odd.index[odd][0]
        report(
            f"{path}, line {line}: {column[line]!r} is not a number, so column {column.name!r} was read as "
            "categories. Empty the cell if it is a missing value."
        )
    return texts.mask(texts == "").infer_objects()  # among categories, "NA" may be one


def as_moments(texts: pd.Series, path: PathLike, dayfirst: bool | None) -> pd.Series | None:
    """Dates, or times of day in hours. None if the cells are not all such, or if the order of day and month is open."""
    given = texts.dropna().unique()
    if all(map(_TIME.fullmatch, given)):
        return hours(pd.to_datetime(texts, format="mixed"))
    are_seasons = all(x[:4].isdecimal() and x[4:] == f"-{(int(x[:4]) + 1) % 100:02}" for x in given)  # as 2010-11 is
    if are_seasons or not all(map(_DATE.fullmatch, given)):
        return None
    if dayfirst is None and all(re.fullmatch(r"\d\d-(0[1-9]|1[0-2])-([0-2]\d|3[01])", x) for x in given):
        report(
            f"{path}, line {texts.first_valid_index()}: {given[0]!r} could have its year first or last, so column "
            f"{texts.name!r} was read as categories. Write 2024-01-31, or pass `dayfirst=` if the year is last."
        )
        return None
    parts = texts.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").astype(float)
    must_be_day_first, must_be_month_first = (parts > 12).any()
    if dayfirst is None and must_be_day_first != must_be_month_first:
        dayfirst = bool(must_be_day_first)
    in_doubt = (parts[0] - parts[1]).abs() > 0 if dayfirst is None else parts[int(dayfirst)] > 12
    if in_doubt.any():
        line = in_doubt.idxmax()
        cause = "could have its day or its month first" if dayfirst is None else f"does not fit {dayfirst=}"
        report(
            f"{path}, line {line}: {texts[line]!r} {cause}, so column {texts.name!r} was read as categories. "
            "Pass `dayfirst=True` or `dayfirst=False`, or write dates as 2024-01-31."
        )
        return None
    if dayfirst:  # pandas would also swap the day and month of 2024-01-02
        texts = texts.str.replace(r"^(\d\d?)([-/.])(\d\d?)\b", r"\3\2\1", regex=True)
    if texts.dropna().str.extract(_ZONE)[1].nunique(dropna=False) > 1:  # each keeps its local time
        texts = texts.str.replace(_ZONE, r"\1", regex=True)
    try:
        dates = pd.to_datetime(texts, format="mixed")
    except ValueError as error:
        report(f"{path}: column {texts.name!r} looks like dates, but was read as categories ({error}).")
        return None
    is_guessed = (dates.dt.year > pd.Timestamp.now().year) & ~texts.str.contains(r"\d{4}", na=True)
    for line, date in dates[is_guessed].head(1).items():
        report(f"{path}, line {line}: a year of two digits in {texts.name!r} was read as {date.year}. Write all four.")
    return dates
