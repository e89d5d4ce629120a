"""Which columns are quantities: numbers, dates, durations and times of day. And their values as plain numbers."""

import datetime
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, show

_KINDS: dict[str, Any] = {
    "number": Real | Decimal,
    "date": datetime.date | pd.Period | np.datetime64,
    "duration": datetime.timedelta,
    "time of day": datetime.time,
}
ZONED_DATE = "date with a time zone"
_EXAMPLES = {"date": "'2021-06-01'", ZONED_DATE: "'2021-06-01T06:30+02:00'", "duration": "`pd.Timedelta('60min')`"}


def how_read(table: pd.DataFrame) -> dict[Hashable, str]:
    """For each column, what a model will take it for."""
    return {name: _kind(values) or _levels_in_words(values) for name, values in table.items()}


def _levels_in_words(values: pd.Series) -> str:
    return f"category ({values.dropna().astype(str).nunique():,} levels)"


def _kind(values: pd.Series) -> str | None:
    """Which kind of quantity the values are, if any. True and False are two levels, as they are when spelt out."""
    if isinstance(values.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(values) == "boolean":
        return None
    if pd.api.types.is_numeric_dtype(values):
        return "number"
    if values.dtype.kind in "mM":
        return "date" if values.dtype.kind == "M" else "duration"
    present = values.dropna().astype(object)
    return next(
        (kind for kind, cls in _KINDS.items() if len(present) and all(isinstance(x, cls) for x in present)), None
    )


def kind_with_zone(values: pd.Series) -> str | None:
    """The same, where a date with a time zone is a kind of its own."""
    kind = _kind(values)
    return ZONED_DATE if kind == "date" and any(getattr(x, "tzinfo", None) for x in values.dropna().head(1)) else kind


def is_quantity(values: Any) -> bool:
    return _kind(pd.Series(values)) is not None


def as_dates(values: pd.Series) -> Any:
    """Dates of any type, or text such as "2021-06-01", as timestamps. None if the values are something else."""
    if values.dtype.kind == "M":
        return values
    is_text = pd.api.types.infer_dtype(values) == "string" and values.dropna().str.match(r"\d{4}-\d\d").all()
    if not is_text and _kind(values) != "date":
        return None
    starts = values.astype(object).map(lambda x: getattr(x, "start_time", x), na_action="ignore")
    for in_utc in (False, True):  # several time zones fit in one column only so
        with suppress(ValueError):
            return pd.to_datetime(starts, format="ISO8601" if is_text else None, utc=in_utc)
    return None


def as_numbers(values: pd.Series, wanted: str | None = None) -> np.ndarray:
    """Float64 with NaN in the gaps. Dates and durations count in days, and times of day in hours.

    `wanted` is the kind of quantity that an error asks for.
    """
    kind = _kind(values)
    if kind == "time of day":
        values = pd.to_timedelta(values.astype(object).map(lambda x: f"{x:%H:%M:%S}", na_action="ignore")) * 24
    elif kind == "date":
        dates = pd.to_datetime(as_dates(values), utc=True).dt.tz_localize(None)
        values = dates.dt.as_unit("us") - np.datetime64("1970-01-01", "us")
    elif kind == "duration":
        values = pd.to_timedelta(values.astype(object))
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    bad = ~np.isfinite(numbers) & values.notna().to_numpy()
    if bad.any():
        k = int(np.argmax(bad))
        cure = "a finite number"
        if wanted in _EXAMPLES:
            cure = f"a {wanted}, such as {_EXAMPLES[wanted]}"
        elif ":" in str(values.iloc[k]):
            cure += ", such as 6.5 for 06:30"
        raise DataError(
            f"Row {show(values.index[k])} has {values.name!r} = {show(values.iloc[k])}. Replace it with {cure}."
        )
    return numbers
