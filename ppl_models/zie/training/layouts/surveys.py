"""What `Occupancy` asks of the data. A survey is the visits to one unit in one season, which share an indicator."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report, show
from ppl_models.data.interactions import Interactions
from ppl_models.data.labelled import require_columns

_FEWEST_REVISITED = 10


def seasons_in(table: pd.DataFrame, season: Hashable) -> pd.Series:
    require_columns(table, [season], "the covariates, where the `season` of `Occupancy` is looked for")
    if (is_missing := table[season].isna()).any():
        raise DataError(f"The season {season!r} is missing for row {preview(table.index[is_missing])}. Fill it in.")
    return table[season]


def _by_survey(data: Interactions, season: Hashable | None) -> Any:
    keys = [data.unit] if season is None else [data.unit, seasons_in(data.covariates, season)]
    return data.covariates.groupby(keys, observed=True, sort=False)


def _in_one(season: Hashable | None) -> str:
    return "" if season is None else f" in one {season!r}"


def require_repeat_visits(data: Any, season: Hashable | None) -> None:
    if not isinstance(data, Interactions) or data.unit is None:
        raise DataError(
            "`Occupancy` needs repeat visits, to tell absence from a failure to detect. Give it `Interactions` with "
            'a row for each visit, and say which belong together, as in `unit="site"`.'
        )
    n_revisited = np.sum(_by_survey(data, season).size() > 1)
    if not n_revisited:
        raise DataError(
            "`Occupancy` needs repeat visits, to tell absence from a failure to detect, and no unit has two rows "
            f"that were recorded{_in_one(season)}. Check the `unit`, or use `Covariates()`."
        )
    if n_revisited < _FEWEST_REVISITED:
        report(
            f"Only {n_revisited} of the units had a second visit{_in_one(season)}, so the priors mostly decide what is "
            "absence and what is a failure to detect. Do not report occupancy or detection from this fit."
        )


def varying_within_surveys(data: Any, season: Hashable | None, named: Sequence[Hashable]) -> list[Hashable]:
    """The covariates that do. `Occupancy` must not name one."""
    n_values = _by_survey(data, season)[list(data.covariates)].nunique(dropna=False)
    varying = [name for name in n_values if n_values[name].max() > 1]
    advice = "If it affects detection, give it to `Effects`. Or else take its mean for each unit."
    for name in named:
        if name in data.cell_covariates:
            raise DataError(f"{name!r} varies by cell, so it cannot describe the occupancy of a whole unit. {advice}")
        if name in varying:
            unit = n_values.index.get_level_values(0)[n_values[name].argmax()]
            if season is None:
                advice += ' If it changes only between seasons, name those, as in `Occupancy(..., season="year")`.'
            raise DataError(
                f"{name!r} varies within the unit {show(unit)}{_in_one(season)}, so it cannot describe the occupancy "
                f"of a whole unit. {advice}"
            )
    return varying
