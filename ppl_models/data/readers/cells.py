"""What the text in a table's cells means: numbers, labels, dates or times of day."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, quietly, report
from ppl_models.core.labels import report_alike
from ppl_models.core.paths import PathLike
from ppl_models.data.quantities import is_quantity
from ppl_models.data.readers.files import Format
from ppl_models.data.readers.tables import names_ids
from ppl_models.data.totals import names_a_total

_GAPS = {"", "na", "n/a", "#n/a", "nan", "null"}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_GROUPING = " '\u00a0\u202f\u2019"
# pandas reads nearly anything as a date, "May" and "3-4" too. Only these shapes are given to it.
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_MONTH = r"[^\W\d]{3,9}\.?"
_YEAR = r"(?:1[5-9]|20)\d\d"
_MONTH_NUMBER = "(?:0[1-9]|1[0-2])"
_MONTH_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_DATE = re.compile(
    rf"(?:(?:{_MONTH},? )?(?:{_DAY}\.?[-/ ]{_MONTH}[-/, ]+|{_MONTH}[-/ ]{_DAY}[-/, ]+)\d\d(?:\d\d)?|\d\d{_MONTH}\d{{4}}"
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d)(?:[ T,].*)?"
    rf"|{_YEAR}[-/]{_MONTH_NUMBER}|{_MONTH_NUMBER}/{_YEAR}|(?i:{_MONTH_NAME}[a-z]*)[- ]{_YEAR}|{_YEAR}-?Q[1-4]"
)
_TIME = re.compile(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_UNIT = re.compile(r"\s*(?:[A-Z]{0,2}\$|[%€£¥₹₽₩]|USD|EUR|GBP|CHF|kr|zł)\s*")
_ZONE = r"(:\d\d(?:\.\d+)?) ?(Z|[-+]\d\d(?::?\d\d)?)$"
_MOST_HEADER_LINES = 3


def _pattern(point: str, other: str) -> re.Pattern[str]:
    whole = rf"(\d*|[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?(?=[{point}]?\d){whole}([{point}]\d*)?([eE][-+]?\d+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def floats(table: pd.DataFrame | pd.Series, point: str = ".") -> np.ndarray:
    """NaN for each cell that is not a number."""
    plain = str.maketrans({**dict.fromkeys(_GROUPING + ".,"), point: ".", "\u2212": "-"})

    def number(cell: object) -> float:
        if not isinstance(cell, str):
            return float(cell) if isinstance(cell, int | float | Decimal | np.number | np.bool_) else np.nan
        cell = unicodedata.normalize("NFKC", cell)
        return float(cell.translate(plain)) if _NUMBER[point].fullmatch(cell) else np.nan

    return each(table, number, float)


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
    point = decimal_mark(table, path, form.decimal)
    is_unknown = unknown_cells(table, form, point)
    values = np.where(each(table, lambda cell: pd.isna(cell) or cell == "", bool), blank, floats(table, point))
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


def unknown_cells(table: pd.DataFrame | pd.Series, form: Format, point: str = ".") -> np.ndarray:
    """Those that `unknown=` names. A number may be spelt in any way, and "NA" also stands for a null of Parquet."""
    if not form.unknown:
        return np.zeros(table.shape, bool)
    is_spelt_so = np.isin(each(table, as_label), list(map(as_label, form.unknown)))
    is_equal = np.isin(floats(table, point), floats(pd.Series(form.unknown, dtype=object)))
    return is_spelt_so | is_equal | (table.isna().to_numpy() & any(map(is_gap, form.unknown)))


def as_label(cell: Any) -> str:
    if isinstance(cell, float | Decimal) and cell % 1 == 0:
        cell = int(cell)
    return "" if pd.isna(cell) else unicodedata.normalize("NFC", str(cell)).replace("\u00a0", " ")


def labels(column: pd.Series, path: PathLike) -> pd.Series:
    """Ids as text. "NA" and "007" stay as they are."""
    texts = as_labels(column, path)
    report_alike(pd.Index(texts.unique()), f"{path}, column {column.name!r}")
    return texts


def as_labels(column: pd.Series, path: PathLike) -> pd.Series:
    """The same, for labels whose spellings `Interactions` will compare."""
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
    return texts


def unit_labels(column: pd.Series, path: PathLike) -> pd.Series:
    """As text. Among numbers, "NA" is a gap, and would pool rows that have nothing in common."""
    texts = as_labels(column, path)
    gaps = each(texts, is_gap, bool)
    if gaps.any() and not np.isnan(floats(texts[~gaps])).any():
        raise DataError(
            f"{path}, line {texts.index[gaps][0]}: the unit {column.name!r} is missing. "
            "Give every row one, even if it is alone in it."
        )
    return texts.rename(column.name)


def typed_units(texts: pd.Series, path: PathLike, form: Format) -> pd.Series:
    """Units that are a covariate too. They may be dates or numbers, unless that would respell one, such as 1.10."""
    with quietly():
        typed = _variable(texts, texts, path, ".", form)
    if typed.dtype.kind == "M" or (each(typed, as_label) == texts.str.removesuffix(".0")).all():
        return typed
    return integers_if_all(texts)[0]


def integers_if_all(*columns: pd.Series) -> list[pd.Series]:
    """Ids that must match one another become integers if all are written as plain integers."""
    coded = [pd.factorize(column) for column in columns]
    if all(_INTEGER.fullmatch(cell) for _, distinct in coded for cell in distinct):
        return [pd.Series(x.astype(np.int64)[codes], old.index) for (codes, x), old in zip(coded, columns, strict=True)]
    return [column.infer_objects() for column in columns]


class _Doubt(Exception):
    """A column is nearly numbers or dates. The arguments are a line, what is wrong with its cell, and the cure."""


def variables(
    table: pd.DataFrame, path: PathLike, form: Format, unit: Any = None, is_masked: np.ndarray | None = None
) -> pd.DataFrame:
    """Covariates or metadata, each in its own type. A column with no name is pandas's or R's index, and is left out.

    If `unit` names a column, its labels stay distinct, however much they look like numbers. The lines that
    `is_masked` marks may hold fillers.
    """
    table = table.drop(columns="", errors="ignore")
    if isinstance(unit, str) and unit in table:
        units = typed_units(unit_labels(table[unit], path), path, form)
        others = variables(table.drop(columns=unit), path, form, is_masked=is_masked)
        return others.assign(**{unit: units})[table.columns]
    bare = pd.DataFrame({name: _without_unit(column) for name, column in table.items() if _is_text(column)})
    bare.attrs = table.attrs
    point = decimal_mark(bare, path, form.decimal, are_counts=False)
    read = {name: _despite_fillers(table[name], bare[name], is_masked, path, point, form) for name in bare}
    typed = pd.DataFrame(dict(table.infer_objects().items()) | read, table.index)
    unknown = {name: x[unknown_cells(x, form, point) & typed[name].notna()] for name, x in table.items()}
    if coded := [name for name, x in unknown.items() if not all(map(is_gap, x))]:
        report(f"{path}: `unknown=` masks only counts, and {preview(coded)} holds it too. Empty any missing cell.")
    return typed


def _despite_fillers(
    column: pd.Series, bare: pd.Series, is_masked: np.ndarray | None, path: PathLike, point: str, form: Format
) -> pd.Series:
    """A column is numbers or dates if only fillers in the masked rows, such as "-", would make a category of it."""
    with quietly() as notes:
        typed = _variable(column, bare, path, point, form)
    if is_masked is not None and is_masked.any() and not is_quantity(typed):
        with quietly() as others:
            emptied = _variable(column.mask(is_masked, ""), bare.mask(is_masked, ""), path, point, form)
        if is_quantity(emptied) and emptied.notna().any():
            report(f"{path}: column {column.name!r} has fillers in the masked rows, so it is read as missing there.")
            typed = emptied
            notes = others
    for note in notes:
        report(note)
    return typed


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
    return pd.Series(each(column, lambda x: _UNIT.sub("", x) if isinstance(x, str) else x), column.index, object)


def _variable(column: pd.Series, bare: pd.Series, path: PathLike, point: str, form: Format) -> pd.Series:
    gaps = each(column, is_gap, bool)
    if pd.api.types.infer_dtype(column[~gaps]) == "boolean":  # a workbook's TRUE and FALSE
        return column.mask(gaps).infer_objects()
    values = pd.Series(floats(bare, point), column.index)
    odd = values.isna() & ~gaps
    if not odd.any() and not _are_labels(column, values, path):
        are_integers = ((values % 1 == 0) & (values.abs() <= 2**53)).all()
        return values.astype(int) if are_integers else values
    texts = pd.Series(each(column, as_label), column.index, object, column.name)
    if not odd.any():
        return texts.mask(gaps).infer_objects()
    lines = odd.index[odd].tolist()
    n_numbers = values.notna().sum()
    try:
        if (moments := _moments(texts.mask(gaps), path, form.dayfirst)) is not None:
            return moments
        if len(lines) <= min(_MOST_HEADER_LINES, n_numbers) and odd.iloc[: len(lines)].all():
            cure = f"If that is more of the header, pass `skip_lines={lines}`, and if it is a gap, empty the cell."
            raise _Doubt(lines[0], "is not a number", cure)
        if len(lines) < n_numbers:
            raise _Doubt(lines[0], "is not a number", "Empty the cell if it is a missing value.")
    except _Doubt as doubt:
        line, cause, cure = doubt.args
        where = f"{path}, line {line}: {column[line]!r:.60}"
        report(f"{where} {cause}, so column {column.name!r} was read as categories. {cure}")
    return texts.mask(texts == "").infer_objects()  # among categories, "NA" may be one


def _are_labels(column: pd.Series, values: pd.Series, path: PathLike) -> bool:
    """As numbers, 1.1 and 1.10 are one, as are 1 and 01. A column that has both holds labels if its name says so."""
    is_whole = values % 1 == 0
    has_digits_alone = each(column, lambda cell: isinstance(cell, str) and cell.isdecimal(), bool)
    spelt = column[values.notna() & (~is_whole | has_digits_alone)].drop_duplicates()
    merged = spelt[values[spelt.index].duplicated(keep=False)]
    if len(merged) and not names_ids(column.name):
        report(
            f"{path}, line {merged.index[0]}: column {column.name!r} has {preview(merged.tolist(), 4)}, which are "
            f"read as numbers, so some are equal. If they are labels, call the column '{column.name} id'."
        )
    return len(merged) > 0 and names_ids(column.name)


def _moments(texts: pd.Series, path: PathLike, dayfirst: bool | None) -> pd.Series | None:
    """Dates, or times of day in hours. None if the cells are not all such."""
    given = texts.dropna().unique()
    if all(map(_TIME.fullmatch, given)):
        times = pd.to_datetime(texts, format="mixed")
        return (times - times.dt.normalize()) / pd.Timedelta(hours=1)
    are_seasons = all(x[:4].isdecimal() and x[5:] == f"{(int(x[:4]) + 1) % 100:02}" for x in given)  # as 2010-11 is
    if are_seasons or not all(map(_DATE.fullmatch, given)):
        return None
    if dayfirst is None and all(re.fullmatch(r"\d\d-(0[1-9]|1[0-2])-([0-2]\d|3[01])", x) for x in given):
        cure = "Write 2024-01-31, or pass `dayfirst=` if the year is last."
        raise _Doubt(texts.first_valid_index(), "could have its year first or last", cure)
    parts = texts.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").astype(float)
    must_be_day_first, must_be_month_first = (parts > 12).any()
    if dayfirst is None and must_be_day_first != must_be_month_first:
        dayfirst = bool(must_be_day_first)
    in_doubt = (parts[0] - parts[1]).abs() > 0 if dayfirst is None else parts[int(dayfirst)] > 12
    if in_doubt.any():
        cause = "could have its day or its month first" if dayfirst is None else f"does not fit {dayfirst=}"
        raise _Doubt(in_doubt.idxmax(), cause, "Pass `dayfirst=True` or `dayfirst=False`, or write 2024-01-31.")
    if dayfirst:  # pandas would also swap the day and month of 2024-01-02
        texts = texts.str.replace(r"^(\d\d?)([-/.])(\d\d?)\b", r"\3\2\1", regex=True)
    if texts.dropna().str.extract(_ZONE)[1].nunique(dropna=False) > 1:  # each keeps its local time
        texts = texts.str.replace(_ZONE, r"\1", regex=True)
    dates = pd.to_datetime(texts, format="mixed", errors="coerce")
    if (is_unread := dates.isna() & texts.notna()).any():
        raise _Doubt(is_unread.idxmax(), "looks like a date, but is none", "Correct it.")
    is_guessed = (dates.dt.year > pd.Timestamp.now().year) & ~texts.str.contains(r"\d{4}", na=True)
    for line, date in dates[is_guessed].head(1).items():
        report(f"{path}, line {line}: a year of two digits in {texts.name!r} was read as {date.year}. Write all four.")
    return dates
