"""The eBird Basic Dataset with its sampling file, as zero-filled checklists."""

import csv

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_choice
from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.interactions import Interactions, with_notes
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import PathLike, read_table
from ppl_models.data.readers.interactions import read_item_features

_ID, _GROUP, _COMPLETE = "SAMPLING EVENT IDENTIFIER", "GROUP IDENTIFIER", "ALL SPECIES REPORTED"
_COUNT, _CATEGORY, _DATE, _TIME = "OBSERVATION COUNT", "CATEGORY", "OBSERVATION DATE", "TIME OBSERVATIONS STARTED"
_EFFORT = {
    "DURATION MINUTES": "duration_minutes",
    "EFFORT DISTANCE KM": "distance_km",
    "NUMBER OBSERVERS": "observers",
    "LATITUDE": "latitude",
    "LONGITUDE": "longitude",
}
_UNIDENTIFIED = ("spuh", "slash", "hybrid")


def read_ebird(
    observations: PathLike,
    sampling: PathLike,
    *,
    names: str = "common",
    uncounted: str = "mask",
    unit: str | pd.Series | None = None,
    item_features: PathLike | pd.DataFrame | None = None,
) -> Interactions:
    """Complete checklists by species, with each checklist's effort as covariates.

    Only a complete checklist says that a species was absent, so the others are left out. The copies of a
    shared checklist become one row, under the group's id, with each species' largest count. Subspecies add up,
    and birds not identified to species are left out. All of that is reported.

    Args:
        observations: the file with a line for each species on each checklist.
        sampling: the file with a line for each checklist.
        names: "common" or "scientific".
        uncounted: what a count of "X" (present, not counted) becomes: "mask" makes the cell unrecorded, and
            "one" counts it as 1, which suits `binarize()`. It never becomes 0.
        unit: the column of the sampling file that says which checklists belong together, such as "LOCALITY ID".
            Or a Series by checklist.
        item_features: traits, as a DataFrame indexed by species, or a file with the species in its first column.

    Returns:
        A row for each checklist, and an item for each species.
    """
    check_choice("names", names, ("common", "scientific"))
    check_choice("uncounted", uncounted, ("mask", "one"))
    name = f"{names.upper()} NAME"
    needed = [_ID, _COMPLETE, unit] if isinstance(unit, str) else [_ID, _COMPLETE]
    lists = read_table(sampling, needed, quoting=csv.QUOTE_NONE, optional=[_GROUP, _DATE, _TIME, *_EFFORT])
    seen = read_table(observations, [_ID, _COUNT, name], quoting=csv.QUOTE_NONE, optional=[_CATEGORY])

    lists[_ID], seen[_ID] = cells.labels(lists[_ID], sampling), cells.labels(seen[_ID], observations)
    if len(strays := seen[_ID][~seen[_ID].isin(lists[_ID])].unique()):
        raise DataError(
            f"{sampling} lacks the checklists {preview(strays)}. Use the sampling file of the same download."
        )
    complete = lists[_COMPLETE].astype(str).str.lower().isin(["1", "1.0", "true"])
    unidentified = seen[_CATEGORY].str.lower().isin(_UNIDENTIFIED) if _CATEGORY in seen else np.zeros(len(seen), bool)
    lists, seen = lists[complete].drop_duplicates(_ID), seen[~unidentified & seen[_ID].isin(lists[_ID][complete])]
    if lists.empty:
        raise DataError(f"{sampling} has no complete checklist, and only those say which species were absent.")
    rows = lists[_GROUP].where(lists[_GROUP] != "", lists[_ID]) if _GROUP in lists else lists[_ID]

    is_x = seen[_COUNT].astype(str).str.upper() == "X"
    long = pd.DataFrame({"copy": seen[_ID], "species": cells.labels(seen[name], observations), "is_x": is_x})
    long["count"] = cells.numbers(seen[_COUNT].mask(is_x, "1"), observations, ".")
    long["checklist"] = long["copy"].map(dict(zip(lists[_ID], rows, strict=True)))
    long = long.groupby(["checklist", "species", "copy"], sort=False).agg({"count": "sum", "is_x": "max"})
    long = long.groupby(["checklist", "species"], sort=False).max().reset_index()

    changes = {
        "incomplete checklists left out": int((~complete).sum()),
        "copies of shared checklists merged": int(rows.duplicated().sum()),
        "records not identified to species left out": int(unidentified.sum()),
        f"counts of X {'masked' if uncounted == 'mask' else 'taken as at least 1'}": int(long["is_x"].sum()),
    }
    if notes := [f"{number:,} {what}" for what, number in changes.items() if number]:
        report(f"eBird: {'; '.join(notes)}.")
    hidden = long["is_x"] & (uncounted == "mask")
    effort = _effort(lists[~rows.duplicated()], sampling).set_axis(pd.Index(rows.drop_duplicates()))
    if isinstance(unit, str):
        unit = cells.labels(lists[unit][~rows.duplicated()], sampling).set_axis(effort.index)
    traits = read_item_features(pd.Index(long["species"].unique()), item_features)
    data = Interactions.from_frame(
        long[~hidden], "checklist", "species", "count", effort, mask=long[hidden], unit=unit, item_features=traits
    )
    return with_notes(data.select(effort.index), *notes)


def _effort(lists: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    table = cells.variables(lists[[column for column in _EFFORT if column in lists]], path, None)
    table = table.rename(columns=_EFFORT)
    for column, form in ((_DATE, "ISO8601"), (_TIME, "mixed")):
        if column in lists:
            when = pd.to_datetime(lists[column].astype(str), format=form, errors="coerce")
            if (bad := when.isna() & (lists[column] != "")).any():
                line = bad.index[bad][0]
                raise DataError(
                    f"{path}, line {line}: {column} is {lists[column][line]!r}. Use the file as eBird wrote it."
                )
            if column == _DATE:
                table["year"], table["day_of_year"] = when.dt.year, when.dt.day_of_year
            else:
                table["hour"] = when.dt.hour + when.dt.minute / 60
    return table
