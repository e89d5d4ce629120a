"""The metadata by which the page compares documents: which columns, and in what periods."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_hashable, is_list_like, is_numeric_dtype

from ppl_inference.arguments import check_positive
from ppl_models.core.errors import DataError, preview, quietly
from ppl_models.data.corpus import Corpus, source_texts, windows
from ppl_models.data.quantities import as_dates
from ppl_models.explorer.plain import Record, distinct_labels, label
from ppl_models.words.groups import Grouping, periods

_MOST_COLUMNS = 6  # that are chosen by default
_MOST_LEVELS = 60  # of a category that is chosen by default
_MOST_GROUPS = 400  # of a column that is asked for
_MOST_PERIODS = 25
_DOCUMENTS_IN_A_PERIOD = 4  # on average, at the least
_FEWEST_UNASKED = 5  # documents in a group of a column that the user did not name
_YEARS = 1000, 2200
_TIME_NAME = re.compile(r"year|date|time|decade|period|month|week|day", re.IGNORECASE)
_ID_NAME = re.compile(r"(^|[\W_])(id|index|key)$|^document$|^unnamed", re.IGNORECASE)
_DAY = "%Y-%m-%d"
_MOMENT = "%Y-%m-%d %H:%M:%S"
_CALENDAR = ("Y", "%Y"), ("Q", "%Y Q%q"), ("M", "%b %Y")
_SPANS = "s", "min", "h", "D", "W", "M", "Q"  # pandas's names for the periods that are shorter than a year


@dataclass(frozen=True, eq=False)
class GroupedColumn:
    """One way to group the documents.

    Attributes:
        values: for each document, the number, date or category that was given.
        by, period: the arguments that make the groups, as `prevalence` and `senses` take them.
        bounds: for numbers or dates that the user did not name, the `min` and `max` of each document's round period.
        is_named: whether the user named it. Only then is it cited beside a document's passages.
    """

    name: str
    values: pd.Series
    by: pd.Series
    period: Any
    grouping: Grouping
    bounds: pd.DataFrame | None = None
    is_named: bool = True

    @property
    def is_id(self) -> bool:
        return bool(_ID_NAME.search(self.name)) and self.values.is_unique

    def value_of(self, position: int) -> str | None:
        """One document's value, as a citation gives it. Other numbers than times need their column's name."""
        value = self.values.iloc[position]
        if pd.isna(value):
            return None
        if _is_date(self.values):
            return value.strftime(_DAY)
        if _is_ordered(self.values):
            return f"{value:.10g}" if _is_time(self.values) else f"{self.name} {value:.10g}"
        return f"{self.name} {value}" if isinstance(value, bool | np.bool_) else label(value)

    def record(self) -> Record:
        """A period is named after its `bounds`, or else the values that are really in it. It is drawn midway."""
        record = {"name": self.name, "missing": int(np.sum(self.grouping.group < 0))}
        if not _is_ordered(self.values):
            return record | {"kind": "category", "labels": distinct_labels(self.grouping.labels)}
        has_group = self.grouping.group >= 0
        bounds = pd.DataFrame({"min": self.values, "max": self.values}) if self.bounds is None else self.bounds
        ends = bounds[has_group].groupby(self.grouping.group[has_group]).agg({"min": "min", "max": "max"})
        if _is_date(self.values):
            days_differ = ends["min"].dt.date.is_unique
            first, last = (ends[end].dt.strftime(_DAY if days_differ else _MOMENT) for end in ends)
            middles = ends["min"] + (ends["max"] - ends["min"]) / 2
            record |= {"kind": "date", "x": middles.dt.strftime(_MOMENT).tolist()}
        else:
            first, last = (ends[end].map("{:.10g}".format) for end in ends)
            record |= {"kind": "number", "x": ends.astype(float).mean(axis=1).tolist()}
        labels = [a if a == b else f"{a} to {b}" for a, b in zip(first, last, strict=True)]
        return record | {"labels": labels, "periods": self._calendar_names(ends) or labels}

    def _calendar_names(self, ends: pd.DataFrame) -> list[str] | None:
        """Such as "1840s" or "2020 Q1", where each period lies in a decade, year, quarter or month of its own."""
        if not _is_time(self.values) or (self.period is None and self.by is self.values):
            return None
        if _is_date(self.values):
            years = ends.apply(lambda end: end.dt.year)
            spans = [ends.apply(_named_spans, args=span) for span in _CALENDAR]
        elif ends.isin(range(*_YEARS)).all(axis=None):
            years = ends.astype(int)
            spans = []
        else:
            return None
        decades = [] if self.period not in (None, 10) else [(years // 10).astype(str) + "0s"]
        fitting = (x["min"] for x in (*decades, *spans) if x["min"].is_unique and (x["min"] == x["max"]).all())
        return next((names.tolist() for names in fitting), None)


def _named_spans(dates: pd.Series, span: str, form: str) -> pd.Series:
    return dates.dt.to_period(span).dt.strftime(form)


def cited_columns(corpus: Corpus, columns: list[GroupedColumn], unit: Any) -> list[GroupedColumn]:
    """Those that the user named: as the `unit`, or among the page's columns."""
    cited = [column for column in columns if column.is_named]
    if isinstance(unit, str) and unit not in [column.values.name for column in cited]:
        values = corpus.metadata[unit].astype(object).map(label, na_action="ignore")
        cited.insert(0, _column(corpus, label(unit), values, None, None))
    return cited


def read_unit(corpus: Corpus, unit: Any) -> pd.Series | None:
    """Each document's unit, read once so that whatever is wrong with it is reported once."""
    if unit is None and corpus.unit is None:
        return None
    codes = Grouping.read(corpus, [0] * len(corpus), None, unit).unit
    return pd.Series(codes, corpus.ids).where(codes >= 0)


def choose_columns(
    corpus: Corpus, by: Any, period: Any, unit: pd.Series | None
) -> tuple[list[GroupedColumn], list[str]]:
    """The columns that `by` names or else the usable ones, time first. And a note on each that is left out."""
    if by is None:
        chosen, notes = _usable(corpus, unit, list(period) if isinstance(period, Mapping) else [])
    else:
        chosen = [_read(corpus, one) for one in _each(corpus, by)]
        notes = []
    lengths = _periods(chosen, period)
    names = distinct_labels(values.name for values in chosen)
    columns = []
    for name, values, length in zip(names, chosen, lengths, strict=True):
        if by is None and length is None:
            columns.append(_unasked_column(corpus, name, values, unit))
        else:
            is_named = by is not None or isinstance(period, Mapping)
            columns.append(replace(_column(corpus, name, values, length, unit), is_named=is_named))
    for column in columns:
        n_groups = len(column.grouping.labels)
        if n_groups < 2:
            cure = "Leave it out of `by`." if column.period is None else "Shorten `period`."
            raise DataError(f"{column.name!r} makes {n_groups} group, and a comparison needs two. {cure}")
        if n_groups > _MOST_GROUPS:
            raise DataError(
                f"{column.name!r} makes {n_groups:,} groups, and the page draws at most {_MOST_GROUPS}. "
                "Merge some, or lengthen `period`."
            )
        if not column.is_named and (n_hidden := int((column.by.isna() & column.values.notna()).sum())):
            notes.append(
                f"The charts by “{column.name}” leave out {n_hidden:,} documents, whose groups have under "
                f"{_FEWEST_UNASKED}. To show them, pass by=[…] to explore()."
            )
    return columns, notes


def _each(corpus: Corpus, by: Any) -> list[Any]:
    """`by` is one grouping or a list of them. A list as long as the corpus is one, unless it names columns."""
    if not isinstance(by, list):
        return [by]
    names_columns = all(is_hashable(one) and one in corpus.metadata.columns for one in by)
    has_groupings = any(is_list_like(one) and not isinstance(one, tuple) for one in by)
    return by if names_columns or has_groupings or len(by) != len(corpus) else [by]


def _read(corpus: Corpus, by: Any) -> pd.Series:
    """A value for each document. Dates that are stored as objects or as ISO text become dates."""
    grouping = Grouping.read(corpus, by, None, None)
    has_value = grouping.group >= 0
    present = pd.Series(grouping.labels[grouping.group[has_value]], corpus.ids[has_value], name=grouping.labels.name)
    if (dates := as_dates(present)) is not None:
        present = dates.dt.tz_localize(None)
    elif _is_ordered(present) and not np.isfinite(present.to_numpy(float)).all():
        raise DataError(f"{present.name!r} has infinite values. Make them NaN, which leaves their documents out.")
    return present.reindex(corpus.ids)


def _usable(corpus: Corpus, unit: pd.Series | None, wanted: list[Hashable]) -> tuple[list[pd.Series], list[str]]:
    """`wanted` are the columns that were given a period, and so are kept."""
    usable = []
    notes = []
    for name in corpus.metadata:
        try:
            with quietly():
                values = _read(corpus, corpus.metadata[name]).rename(name)
            flaw = None if name in wanted else _flaw(values, unit) or _pooling(values, corpus.metadata)
            flaw = flaw or (None if name in wanted else _too_few(corpus, values, unit))
        except (DataError, TypeError):
            flaw = "its values cannot be sorted into groups"
        if flaw is None:
            usable.append(values)
        else:
            notes.append(f"The column “{label(name)}” is left out, because {flaw}.")
    usable.sort(key=lambda values: (values.name not in wanted, not _is_time(values)))
    most = max(_MOST_COLUMNS, len(wanted))
    if rest := [label(values.name) for values in usable[most:]]:
        notes.append(f"The page compares by {most} columns, and leaves out {preview(rest, 20)}.")
    if notes:
        notes[-1] += " To choose the columns, pass by=[…] to explore()."
    return usable[:most], notes


def _flaw(values: pd.Series, unit: pd.Series | None) -> str | None:
    """Why a column makes no useful groups, if it does not."""
    if unit is not None:
        values = values[unit.notna().to_numpy()]
    n_levels = values.nunique()
    n_present = values.count()
    if n_levels < 2:
        return "it has fewer than two values"
    if _is_time(values):
        return None
    if _is_ordered(values):
        is_numbering = n_levels == n_present and float(values.max()) - float(values.min()) == n_levels - 1
        return "it looks like an id" if is_numbering or _ID_NAME.search(str(values.name)) else None
    if n_levels == n_present:
        return "each document has a value of its own, as with an id"
    if n_levels > _MOST_LEVELS:
        return f"it has {n_levels:,} different values"
    if unit is not None:
        units_in_groups = unit.dropna().groupby(values.to_numpy(), sort=False).nunique()
        if units_in_groups.max() < 2:
            return "each of its groups is a single unit"
    return None


def _too_few(corpus: Corpus, values: pd.Series, unit: pd.Series | None) -> str | None:
    if len(_unasked_column(corpus, "", values, unit).grouping.labels) >= 2:
        return None
    return f"it has no two groups of {_FEWEST_UNASKED} documents, and smaller ones could give a document's value away"


def _pooling(values: pd.Series, metadata: pd.DataFrame) -> str | None:
    """A column that is nearly another, as a surname is a full name, pools what that one tells apart."""
    if _is_ordered(values):
        return None
    n_levels = values.nunique()
    for name, column in metadata.items():
        other = column.astype(str)
        is_near = 0.8 * other.nunique() < n_levels < other.nunique()
        if is_near and values.groupby(other.to_numpy()).nunique().max() == 1:
            return f"it pools some values of “{label(name)}”"
    return None


def _periods(chosen: list[pd.Series], period: Any) -> list[Any]:
    """For each column, the period that was asked for, or None. One number is for the first column that can take it."""
    ordered = [values.name for values in chosen if _is_ordered(values)]
    if period is None:
        return [None] * len(chosen)
    if not isinstance(period, Mapping):
        check_positive("period", period)
        if not ordered:
            raise DataError("`period` needs numbers or dates, and the page has no such column. Name one in `by`.")
        period = {ordered[0]: period}
    for name, length in period.items():
        check_positive("period", length)
        if name not in ordered:
            raise DataError(
                f"`period` names {name!r}, and the page's columns of numbers or dates are {preview(ordered) or 'none'}."
            )
    return [period.get(values.name) if _is_ordered(values) else None for values in chosen]


def _column(corpus: Corpus, name: str, values: pd.Series, period: Any, unit: pd.Series | None) -> GroupedColumn:
    by = values
    if period is None and _is_ordered(values):
        by, period = _in_few_groups(values)
    with quietly():  # the page counts the documents that have no group
        return GroupedColumn(name, values, by, period, Grouping.read(corpus, by, period, unit))


def _unasked_column(corpus: Corpus, name: str, values: pd.Series, unit: pd.Series | None) -> GroupedColumn:
    """One that gives no document's value away. Its periods have round bounds, and it leaves out any small group.

    The paragraphs of a text count as one document, and an empty one as none.
    """
    bounds = _round_periods(values) if _is_ordered(values) else None
    by = values if bounds is None else bounds["min"].rename(values.name)
    is_drawn = np.diff(windows(corpus, 0).offsets) > 0
    if unit is not None:
        is_drawn &= unit.notna().to_numpy()
    texts = pd.Series(source_texts(corpus)).where(is_drawn)
    n_texts = texts.groupby(by.to_numpy()).transform("nunique")
    by = by.where(n_texts.to_numpy() >= _FEWEST_UNASKED)
    with quietly():  # the page counts the documents that have no group
        return GroupedColumn(name, values, by, None, Grouping.read(corpus, by, None, unit), bounds, is_named=False)


def _round_periods(values: pd.Series) -> pd.DataFrame:
    """The `min` and `max` of each value's period. They are the finest round ones of which a few span all the values."""
    most = int(np.clip(values.count() // _FEWEST_UNASKED, 2, _MOST_PERIODS))
    for span in _SPANS[_SPANS.index("h") :] if _is_date(values) else ():
        spans = values.dt.to_period(span)
        if (spans.max() - spans.min()).n < most:
            return pd.DataFrame({"min": spans.dt.start_time, "max": spans.dt.end_time.dt.floor("s")})
    numbers = (values.dt.year if _is_date(values) else values).astype(float)
    are_whole = bool((numbers.dropna() % 1 == 0).all())
    lengths = _round_lengths((numbers.max() - numbers.min()) / most, are_whole)
    length = next(length for length in lengths if numbers.max() // length - numbers.min() // length < most)
    starts, _ = periods(numbers, length)
    if not _is_date(values):
        return pd.DataFrame({"min": starts, "max": starts + length - are_whole})
    starts = pd.to_datetime({"year": starts, "month": 1, "day": 1})
    return pd.DataFrame({"min": starts, "max": starts + pd.DateOffset(years=length, days=-1)})


def _round_lengths(least: float, are_whole: bool) -> Iterator[Any]:
    """1, 2, 5, 10 and so on, from about `least`."""
    first_power = math.floor(math.log10(least)) if least else 0
    powers = count(max(first_power, 0) if are_whole else first_power)
    return (step * 10**power for power in powers for step in (1, 2, 5))


def _in_few_groups(values: pd.Series) -> tuple[pd.Series, Any]:
    """The `by` and `period` of the finest round periods that leave several documents in each."""
    most = int(np.clip(values.count() // _DOCUMENTS_IN_A_PERIOD, 5, _MOST_PERIODS))
    if values.nunique() <= most:
        return values, None
    numbers = values
    if _is_date(values):
        finer = values
        for span in _SPANS:
            starts = values.dt.to_period(span).dt.start_time
            if starts.nunique() <= most:
                return (starts if starts.nunique() > 1 else finer), None
            finer = starts
        numbers = values.dt.year
    spread = float(numbers.max()) - float(numbers.min())
    lengths = _round_lengths(spread / most, are_whole=_is_date(values))
    return values, next(length for length in lengths if (numbers // length).nunique() <= most)


def _is_date(values: pd.Series) -> bool:
    return values.dtype.kind == "M"


def _is_ordered(values: pd.Series) -> bool:
    return _is_date(values) or (is_numeric_dtype(values) and not is_bool_dtype(values))


def _is_time(values: pd.Series) -> bool:
    if not _is_ordered(values):
        return False
    if _is_date(values) or _TIME_NAME.search(str(values.name)):
        return True
    present = values.dropna()
    are_years = present.between(*_YEARS).all() and (present % 1 == 0).all()
    return bool(are_years) and not _ID_NAME.search(str(values.name))
