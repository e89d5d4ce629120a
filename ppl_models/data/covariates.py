"""What is learnt of one covariate, of rows or of cells, so that new values are read as the training values were."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report, show
from ppl_models.core.labels import report_alike, stable_order
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.labelled import require_columns
from ppl_models.data.levels import MAX_LEVELS, distinct_values, ordered_levels
from ppl_models.data.quantities import ZONED_DATE, as_dates, as_numbers, is_quantity, kind_with_zone
from ppl_models.storage.records import saved_as

_FEW_LEVELS = 4  # fewer may be a true category, however few the rows
_FAR = 2  # standard deviations beyond the training range, once that is rounded out to whole ones


@saved_as("covariate")
@dataclass(frozen=True)
class Column:
    """A category with its levels, or a quantity with its mean and scale.

    Attributes:
        levels: None for a quantity.
        kinds: those of quantity, such as "date", that new rows may have. Messages ask for the first.
        bounds: beyond which a new value is far from the training rows'. They are round, and give no row's value away.
    """

    name: Hashable
    levels: tuple[Hashable, ...] | None = None
    mean: float = 0.0
    scale: float = 1.0
    kinds: tuple[str, ...] = ()
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def learn(cls, values: pd.Series, standardize: bool) -> Self:
        if not all(gather(is_quantity(values))):
            return cls(values.name, _checked_levels(values))
        mean, scale, bounds = _spread(values)
        kinds = (gather(kind_with_zone(values))[0],)
        if not standardize:
            return cls(values.name, kinds=kinds, bounds=bounds)
        if np.isinf(scale):
            report(f"Covariate {values.name!r} is constant, so its effect cannot be learnt.")
        return cls(values.name, None, mean, scale, kinds, bounds)

    @property
    def names(self) -> list[str]:
        return [str(self.name)] if self.levels is None else [f"{self.name}={level}" for level in self.levels]

    def standardised(self, numbers: np.ndarray) -> np.ndarray:
        """A gap becomes 0, which stands for the `mean`."""
        return np.nan_to_num((numbers - self.mean) / self.scale)

    def numbers(self, values: pd.Series) -> np.ndarray:
        """A quantity's new values, checked against the training rows' kind and range."""
        if {"date", ZONED_DATE} & set(self.kinds) and (dates := as_dates(values)) is not None:
            values = dates
        wanted = self.kinds[0]
        numbers = as_numbers(values, wanted)
        kind = kind_with_zone(values) or "number"
        low, high = self.bounds
        is_far = (numbers < low) | (numbers > high)
        is_given = ~np.isnan(numbers)
        k = int(np.argmax(is_far if is_far.any() else is_given)) if len(values) else 0
        if kind not in self.kinds and is_given.any():
            problem = (
                f"Row {show(values.index[k])} has {self.name!r} = {show(values.iloc[k])}, which is a {kind}, and the "
                f"training rows had a {wanted}. Give it one too."
            )
            if {kind, wanted} == {"date", ZONED_DATE}:
                report(f"{problem} A time without a zone was read as UTC.")
            elif kind != "number" or is_far.any():
                raise DataError(problem)
            else:
                report(f"{problem} It was read in {'hours' if wanted == 'time of day' else 'days'}.")
        elif is_far.any():
            report(
                f"{self.name!r} is far outside its training range in row {preview(values.index[is_far].unique())}, "
                f"as with {show(values.iloc[k])}. Predictions there are guesses. Check its unit, and look for a "
                "miscoded value."
            )
        return numbers


def _checked_levels(values: pd.Series) -> tuple[Hashable, ...]:
    """An ordered category's in its order, and any others as their text sorts."""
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
    return tuple(levels)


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


def require_values(table: pd.DataFrame, names: Sequence[Hashable], fill_gaps: bool) -> None:
    require_columns(table, names, "the covariates")
    for name in names:
        gaps = table.index[table[name].isna()].unique()
        if len(gaps) and not fill_gaps:
            raise DataError(
                f"Covariate {name!r} is missing for row {preview(gaps)}. Fill it in, leave the column out, "
                "or fit with `missing='indicator'`, as in `Covariates(missing='indicator')`."
            )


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
    reach: float

    @classmethod
    def learn(cls, name: Hashable, position: int, table: pd.DataFrame, standardize: bool) -> Self:
        counts = total(table.count().to_numpy())
        means = total(table.sum().to_numpy()) / np.maximum(counts, 1)
        distances = np.nan_to_num(np.abs(table.to_numpy() - means))
        scale = float(np.sqrt(total(float(np.sum(distances**2))) / max(counts.sum(), 1)))
        if scale <= 1e-9 * np.abs(means).max():
            if standardize:
                report(f"Cell covariate {name!r} is constant for each item, so its effect cannot be learnt.")
            return cls(name, position, means, np.inf if standardize else None, reach=np.inf)
        reach = (max(gather(float(distances.max(initial=0)))) // scale + 1 + _FAR) * scale
        return cls(name, position, means, scale if standardize else None, reach)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """(rows, items) float32. A gap takes the item's mean."""
        filled = np.where(np.isnan(values), self.means, values)
        if len(far := filled[np.abs(filled - self.means) > self.reach]):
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
