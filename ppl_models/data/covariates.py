"""From covariates of rows, cells or items to numbers, the same way for the training data and for new data."""

import datetime
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report, show
from ppl_models.core.labels import as_index, match_labels, report_alike, spellings, stable_order
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.labelled import require_columns
from ppl_models.storage.records import saved_as

MAX_LEVELS = 1000
_FEW_LEVELS = 4  # fewer may be a true category, however few the rows
_RARE_SHARE = 0.1  # of the mean size of the levels
_FAR = 2  # standard deviations beyond the training range, once that is rounded out to whole ones
_KINDS: dict[str, Any] = {
    "number": Real | Decimal,
    "date": datetime.date | pd.Period | np.datetime64,
    "duration": datetime.timedelta,
    "time of day": datetime.time,
}
_ZONED = "date with a time zone"
_EXAMPLES = {"date": "'2021-06-01'", _ZONED: "'2021-06-01T06:30+02:00'", "duration": "`pd.Timedelta('60min')`"}


class UnseenLevel(DataError):
    """New `rows` have a level of a category that the training rows lacked."""

    rows: pd.Index


@saved_as("covariate")
@dataclass(frozen=True)
class Column:
    """A number, standardised, or a category, with an indicator for each level.

    Attributes:
        kind: of quantity, such as "date". New rows must have the same.
        bounds: beyond which a new value is far from the training rows'. They are round, and give no row's value away.
    """

    name: Hashable
    levels: tuple[Hashable, ...] | None = None
    mean: float = 0.0
    scale: float = 1.0
    has_gaps: bool = False  # adds an indicator for "missing"
    kind: str | None = None
    bounds: tuple[float, float] | None = None

    @classmethod
    def learn(cls, values: pd.Series, standardize: bool) -> Self:
        has_gaps = any(gather(bool(values.isna().any())))
        if all(gather(_kind(values) is not None)):
            mean, scale, bounds = _spread(values)
            if standardize and np.isinf(scale):
                report(f"Covariate {values.name!r} is constant, so its effect cannot be learnt.")
            mean, scale = (mean, scale) if standardize else (0.0, 1.0)
            return cls(values.name, None, mean, scale, has_gaps, gather(_kind_with_zone(values))[0], bounds)
        is_ordered = getattr(values.dtype, "ordered", False)
        levels = ordered_levels(values) if is_ordered else stable_order(distinct_values(values))
        if len(levels) < 2:
            report(f"Covariate {values.name!r} is constant, so its effect cannot be learnt.")
        report_alike(levels, f"Covariate {values.name!r}")
        if len(levels) > MAX_LEVELS:
            raise DataError(
                f"Covariate {values.name!r} has {len(levels):,} levels, and each costs a weight for every "
                "item. Group them, or name the columns to use: `Covariates([...])`."
            )
        n_rows = total(int(values.count()))
        if len(levels) >= _FEW_LEVELS and len(levels) > n_rows / 2:
            report(
                f"Covariate {values.name!r} is a category with {len(levels):,} levels in {n_rows:,} rows, such as "
                f"{preview(levels, 2)}, so little can be learnt of each. Convert it if it is a quantity, or leave it "
                "out by naming the others in `columns=`."
            )
        return cls(values.name, tuple(levels), has_gaps=has_gaps)

    @property
    def names(self) -> list[str]:
        names = [str(self.name)] if self.levels is None else [f"{self.name}={level}" for level in self.levels]
        if self.has_gaps:
            names.append(f"{self.name} is missing")
        return names

    def encode(self, values: pd.Series) -> np.ndarray:
        """(rows, len(names)). A gap is 0 throughout, which for a number is the training mean."""
        gaps = values.isna().to_numpy()
        if self.levels is None:
            encoded = np.nan_to_num((self._numbers(values) - self.mean) / self.scale)[:, None]
        else:
            codes = level_codes(values, self.levels)
            encoded = codes[:, None] == np.arange(len(self.levels))
        return np.hstack([encoded, gaps[:, None]]) if self.has_gaps else encoded

    def _numbers(self, values: pd.Series) -> np.ndarray:
        """Checked against the training rows' kind and range."""
        if self.kind in ("date", _ZONED) and (dates := as_dates(values)) is not None:
            values = dates
        numbers, kind = as_numbers(values, self.kind), _kind_with_zone(values) or "number"
        low, high = self.bounds or (-np.inf, np.inf)
        is_far, is_given = (numbers < low) | (numbers > high), ~np.isnan(numbers)
        k = int(np.argmax(is_far if is_far.any() else is_given)) if len(values) else 0
        if self.kind not in (None, kind) and is_given.any():
            problem = (
                f"Row {show(values.index[k])} has {self.name!r} = {show(values.iloc[k])}, which is a {kind}, and the "
                f"training rows had a {self.kind}. Give it one too."
            )
            if {kind, self.kind} == {"date", _ZONED}:
                report(f"{problem} A time without a zone was read as UTC.")
            elif kind != "number" or is_far.any():
                raise DataError(problem)
            else:
                report(f"{problem} It was read in {'hours' if self.kind == 'time of day' else 'days'}.")
        elif is_far.any():
            report(
                f"{self.name!r} is far outside its training range in row {preview(values.index[is_far].unique())}, "
                f"as with {show(values.iloc[k])}. Predictions there are guesses. Check its unit, and look for a "
                "miscoded value."
            )
        return numbers


@saved_as("encoding")
@dataclass(frozen=True)
class Encoding:
    """The columns that a fit uses, with their training means, scales and levels."""

    columns: tuple[Column, ...]
    fill_gaps: bool

    @classmethod
    def learn(cls, table: pd.DataFrame, fill_gaps: bool, standardize: bool = True) -> Self:
        if len(set(gather(tuple(table.columns)))) > 1:
            raise DataError("The hosts have different covariates. Give each the same columns, in the same order.")
        return cls(tuple(Column.learn(values, standardize) for _, values in table.items()), fill_gaps)

    @property
    def sources(self) -> list[Hashable]:
        return [column.name for column in self.columns]

    @property
    def required(self) -> list[Hashable]:
        """As for a formula's `Design`."""
        return self.sources

    @property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    @property
    def blocks(self) -> list[str | None]:
        """As for a formula's `Design`. Every column here is a plain slope."""
        return [None] * len(self.names)

    @property
    def unit_scales(self) -> np.ndarray:
        """For each column, how many of the covariate's own units its 1 stands for."""
        return np.array([x.scale if k == 0 else 1.0 for x in self.columns for k in range(len(x.names))])

    def contrasts(self, means: np.ndarray) -> np.ndarray:
        """From coefficients to effects. A level is set against the mean of the levels that are not rare.

        `means` are those of the encoded training rows.
        """
        contrasts, start = np.eye(len(self.names), dtype=np.float32), 0
        for column in self.columns:
            levels = slice(start, start + len(column.levels or ()))
            if column.levels:
                common = is_common(means[levels])
                contrasts[levels, levels] -= common / common.sum()
            start += len(column.names)
        return contrasts

    def empty_cells(self, table: pd.DataFrame) -> list[str]:
        """As for a formula's `Design`. A list of columns has no interactions."""
        return []

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """(rows, len(names)) float32."""
        require_values(table, self.sources, self.fill_gaps)
        parts = [column.encode(table[column.name]) for column in self.columns]
        return np.hstack([np.empty((len(table), 0)), *parts], dtype=np.float32)

    def encode_partly(self, table: pd.DataFrame, typical: np.ndarray) -> np.ndarray:
        """Encode the covariates that `table` has. The others take their `typical` encoded values."""
        given = replace(self, columns=tuple(column for column in self.columns if column.name in table))
        encoded = np.tile(typical, (len(table), 1)).astype(np.float32)
        encoded[:, np.isin(self.names, given.names)] = given.encode(table)
        return encoded


def is_common(counts: np.ndarray) -> np.ndarray:
    """A rarer level is too uncertain for the others to be measured against."""
    return counts >= _RARE_SHARE * counts.mean()


def require_values(table: pd.DataFrame, names: Sequence[Hashable], fill_gaps: bool) -> None:
    require_columns(table, names, "the covariates")
    for name in names:
        gaps = table.index[table[name].isna()].unique()
        if len(gaps) and not fill_gaps:
            raise DataError(
                f"Covariate {name!r} is missing for row {preview(gaps)}. Fill it in, leave the column out, "
                "or fit with `missing='indicator'`, as in `Covariates(missing='indicator')`."
            )


def ordered_levels(values: pd.Series) -> list[Hashable]:
    """A category's in its own order, and any others sorted."""
    levels = stable_order(distinct_values(values))
    with suppress(TypeError):  # labels of mixed types keep the order above
        levels = sorted(levels)  # type: ignore[type-var]
    if isinstance(values.dtype, pd.CategoricalDtype):
        categories = gather(values.cat.categories)[0]
        levels = [levels[i] for i in np.argsort(categories.get_indexer(as_index(levels)), kind="stable")]
    return levels


def distinct_values(values: pd.Series) -> list[Hashable]:
    """Those of all hosts, without the gaps."""
    own = values.dropna().drop_duplicates().tolist()
    return list(dict.fromkeys(chain.from_iterable(gather(own))))


def level_codes(values: pd.Series, levels: Iterable[Hashable]) -> np.ndarray:
    """Each value's position among the levels, and -1 for a gap. A value that is no level is an error."""
    index = as_index(levels)
    codes = match_labels(index, values)
    is_unseen = (codes < 0) & values.notna().to_numpy()
    if is_unseen.any():
        k = int(np.argmax(is_unseen))
        error = UnseenLevel(
            f"Row {show(values.index[k])} has {values.name!r} = {show(values.iloc[k])}, which no training "
            f"row had. Recode it as one of {preview(index, 10)}, or leave the row out."
        )
        error.rows = values.index[is_unseen]
        raise error
    return codes


def known_or_new(values: pd.Series, levels: Iterable[Hashable]) -> np.ndarray:
    """Like `level_codes` for groups and units, where a new label is no error. One that looks mistyped is reported."""
    known = as_index(levels)
    codes = match_labels(known, values)
    new = as_index(values[codes < 0].dropna().unique())
    if len(new) and len(alike := new[spellings(new).isin(spellings(known))]):
        report(
            f"{values.name!r} has {preview(alike)}, which was taken as new, but differs from a training label only in "
            f"case or spacing. If it is the same, write it as those are: {preview(known, 3)}."
        )
    return codes


def _spread(values: pd.Series) -> tuple[float, float, tuple[float, float]]:
    """The mean, scale and bounds, over all hosts. A constant's scale is infinite, so that it is encoded as 0."""
    x = as_numbers(values.dropna())
    own = [len(x), x.mean(), x.var(), x.min(), x.max()] if len(x) else [0, 0, 0, np.inf, -np.inf]
    sizes, means, variances, lows, highs = np.transpose(gather(own))
    if not sizes.any() or np.isclose(lows.min(), highs.max(), rtol=1e-13, atol=0):
        value = float(lows.min()) if sizes.any() else 0.0
        return value, np.inf, (value - 1e-9 * abs(value), value + 1e-9 * abs(value))
    mean = np.average(means, weights=sizes)
    scale = np.sqrt(np.average(variances + (means - mean) ** 2, weights=sizes))
    below, above = np.floor(np.array([mean - lows.min(), highs.max() - mean]) / scale) + 1 + _FAR
    return float(mean), float(scale), (float(mean - below * scale), float(mean + above * scale))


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


def _kind_with_zone(values: pd.Series) -> str | None:
    kind = _kind(values)
    return _ZONED if kind == "date" and any(getattr(x, "tzinfo", None) for x in values.dropna().head(1)) else kind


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


@saved_as("cell covariate")
@dataclass(frozen=True, eq=False)
class CellColumn:
    """Standardised, it is the distance from the item's own mean, in the standard deviation that items have in common.

    Attributes:
        position: its place among the part's encoded covariates.
        means: by item.
        scale: None where the values are taken as they are.
        reach: the distance from an item's mean beyond which a new value is far from the training cells'.
    """

    name: Hashable
    position: int
    means: np.ndarray
    scale: float | None
    reach: float | None = None

    @classmethod
    def learn(cls, name: Hashable, position: int, table: pd.DataFrame, standardize: bool) -> Self:
        counts = total(table.count().to_numpy())
        means = total(table.sum().to_numpy()) / np.maximum(counts, 1)
        distances = np.nan_to_num(np.abs(table.to_numpy() - means))
        scale = float(np.sqrt(total(float(np.sum(distances**2))) / max(counts.sum(), 1)))
        if scale <= 1e-9 * np.abs(means).max():
            if standardize:
                report(f"Cell covariate {name!r} is constant for each item, so its effect cannot be learnt.")
            return cls(name, position, means, np.inf if standardize else None)
        reach = (max(gather(float(distances.max(initial=0)))) // scale + 1 + _FAR) * scale
        return cls(name, position, means, scale if standardize else None, reach)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """(rows, items) float32. A gap takes the item's mean."""
        filled = np.where(np.isnan(values), self.means, values)
        if len(far := filled[np.abs(filled - self.means) > (self.reach or np.inf)]):
            report(
                f"Cell covariate {self.name!r} is far outside its training range in {len(far):,} cells, as with "
                f"{far[0]:g}. Predictions there are guesses. Check its unit, and look for a miscoded value."
            )
        return (filled if self.scale is None else (filled - self.means) / self.scale).astype(np.float32)


def refuse_gaps(name: Hashable, table: pd.DataFrame, is_needed: np.ndarray) -> None:
    is_gap = table.isna().to_numpy() & is_needed
    if is_gap.any():
        row = int(is_gap.any(axis=1).argmax())
        raise DataError(
            f"Cell covariate {name!r} is missing for {is_gap.sum():,} cells, first in row "
            f"{preview(table.index[[row]])} for item {preview(table.columns[is_gap[row]])}. "
            "A zero needs it too: fill it in, or mask the cell."
        )


@saved_as("item features")
@dataclass(frozen=True, eq=False)
class Features:
    """A number is standardised, and a category has an indicator for each level. A gap gets a flag."""

    encoding: Encoding
    values: np.ndarray  # (items, features)

    @classmethod
    def learn(cls, table: pd.DataFrame | None, columns: Sequence[Hashable] | None) -> Self:
        if table is None or table.shape[1] == 0:
            raise DataError(
                "The model takes features of the items, and the data has none. "
                "Pass `item_features=` to `Interactions`: a table with a line for each item."
            )
        if columns is not None:
            require_columns(table, columns, "the item features")
            table = table[list(columns)]
        if len(with_gaps := table.index[table.isna().any(axis=1)]):
            report(f"The items {preview(with_gaps)} have gaps in their features, which count as a kind of their own.")
        encoding = Encoding.learn(table, fill_gaps=True)
        return cls(encoding, encoding.encode(table))

    def with_items(self, table: pd.DataFrame) -> Self:
        """With these items after the others. A category that none of the others has tells nothing."""
        require_columns(table, self.encoding.sources, "the new items' features")
        table = table.copy()
        for column in self.encoding.columns:
            values = table[column.name]
            is_unknown = values.isna() if column.levels is None else match_labels(as_index(column.levels), values) < 0
            if is_unknown.any():
                report(
                    f"The new items {preview(table.index[is_unknown])} have a {column.name!r} that is missing, or that "
                    "no item of the fit has. They are placed by their other features."
                )
                table[column.name] = values.astype(object).mask(is_unknown)
        return replace(self, values=np.vstack([self.values, self.encoding.encode(table)]))
