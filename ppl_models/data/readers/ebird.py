"""The eBird Basic Dataset with its sampling file, as zero-filled checklists."""

import pandas as pd

from ppl_inference.arguments import check_choice
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.paths import PathLike
from ppl_models.data.interactions import Interactions, with_notes
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import Format
from ppl_models.data.readers.side_tables import SideTables, without_footer
from ppl_models.data.readers.tables import read_table

_ID = "SAMPLING EVENT IDENTIFIER"
_GROUP = "GROUP IDENTIFIER"
_COMPLETE = "ALL SPECIES REPORTED"
_COUNT = "OBSERVATION COUNT"
_CATEGORY = "CATEGORY"
_DATE = "OBSERVATION DATE"
_TIME = "TIME OBSERVATIONS STARTED"
_EFFORT = {
    "DURATION MINUTES": "duration_minutes",
    "EFFORT DISTANCE KM": "distance_km",
    "NUMBER OBSERVERS": "observers",
    "LATITUDE": "latitude",
    "LONGITUDE": "longitude",
}
_PROTOCOLS = ["PROTOCOL TYPE", "PROTOCOL NAME", "OBSERVATION TYPE", "PROTOCOL CODE"]  # by the data set's version
_STATIONARY = r"(?i)stationary|^P21$"
_UNIDENTIFIED = ("spuh", "slash", "hybrid")
_NAMES_NO_SPECIES = r"\bsp\.|\(hybrid\)|^[^(]*(?:/| x )"  # a domestic bird's category does not say


def read_ebird(
    observations: PathLike,
    sampling: PathLike,
    *,
    names: str = "common",
    uncounted: str = "mask",
    unit: str | pd.Series | None = None,
    item_features: PathLike | pd.DataFrame | None = None,
    encoding: str | None = None,
) -> Interactions:
    """Complete checklists by species, with each checklist's effort as covariates.

    Only a complete checklist says that a species was absent, so the others are left out. The copies of a
    shared checklist become one row, under the group's id, with each species' largest count. Subspecies add up,
    and birds not identified to species are left out. All of that is reported. A stationary count has a
    distance of 0.

    Args:
        observations: the file with a line for each species on each checklist.
        sampling: the file with a line for each checklist.
        names: "common" or "scientific".
        uncounted: what a count of "X" (present, not counted) becomes: "mask" makes the cell unrecorded, and
            "one" counts it as 1, which suits `binarize()`. It never becomes 0.
        unit: the column of the sampling file that says which checklists belong together, such as "LOCALITY ID".
            Or a Series by checklist.
        item_features: traits, as a DataFrame indexed by species, or a file with the species in its first column.
        encoding: that of all the files. It is found from each unless given.

    Returns:
        A row for each checklist, and an item for each species.
    """
    check_choice("names", names, ("common", "scientific"))
    check_choice("uncounted", uncounted, ("mask", "one"))
    name = f"{names.upper()} NAME"
    needed = [_ID, _COMPLETE, unit] if isinstance(unit, str) else [_ID, _COMPLETE]
    form = Format(encoding=encoding, quoted=False)  # a comment may hold any quote
    lists = read_table(sampling, form, needed, [_GROUP, _DATE, _TIME, *_EFFORT, *_PROTOCOLS], others=False)
    seen = read_table(observations, form, [_ID, _COUNT, name], [_CATEGORY], others=False)
    lists = without_footer(lists, sampling)
    seen = without_footer(seen, observations)

    lists[_ID] = cells.labels(lists[_ID], sampling)
    seen[_ID] = cells.labels(seen[_ID], observations)
    if len(strays := seen[_ID][~seen[_ID].isin(lists[_ID])].unique()):
        raise DataError(
            f"{sampling} lacks the checklists {preview(strays)}. Use the sampling file of the same download."
        )
    complete = lists[_COMPLETE].astype(str).str.lower().isin(["1", "1.0", "true"])
    unidentified = seen[name].astype(str).str.contains(_NAMES_NO_SPECIES)
    if _CATEGORY in seen:
        category = seen[_CATEGORY].astype(str).str.lower()
        unidentified = category.isin(_UNIDENTIFIED) | (unidentified & ~category.isin(["species", "issf"]))
    lists = lists[complete].drop_duplicates(_ID)
    seen = seen[~unidentified & seen[_ID].isin(lists[_ID])]
    if lists.empty:
        raise DataError(f"{sampling} has no complete checklist, and only those say which species were absent.")
    rows = lists[_ID]
    if _GROUP in lists:
        rows = lists[_GROUP].astype(object).mask(cells.each(lists[_GROUP], cells.is_gap, bool), rows)

    is_x = seen[_COUNT].astype(str).str.upper() == "X"
    long = pd.DataFrame({"copy": seen[_ID], "species": cells.labels(seen[name], observations), "is_x": is_x})
    counts = seen[_COUNT].astype(object).mask(is_x, "1").to_frame()
    long["count"] = cells.numbers(counts, observations, Format(decimal="."))[:, 0]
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
    effort = _effort(lists[~rows.duplicated()], sampling).set_axis(pd.Index(rows.drop_duplicates().tolist()))
    if isinstance(unit, str):
        unit = cells.as_labels(lists[unit][~rows.duplicated()], sampling).set_axis(effort.index)
    sides = SideTables(None, item_features, Format(encoding=encoding), {"unit": None})
    _, traits = sides.join("item_features", long["species"].unique())
    long = long.infer_objects()
    data = Interactions.from_frame(
        long[~hidden], "checklist", "species", "count", effort, mask=long[hidden], unit=unit, item_features=traits
    )
    return with_notes(data.select(effort.index), *notes)


def _effort(lists: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    effort = lists[[column for column in _EFFORT if column in lists]]
    has_commas = cells.each(effort, lambda cell: "," in str(cell), bool).any()  # eBird never groups thousands
    table = cells.variables(effort, path, Format(decimal="," if has_commas else ".")).rename(columns=_EFFORT)
    for column in _PROTOCOLS:
        if column in lists and "distance_km" in table:  # eBird leaves it empty for one who stood still
            is_stationary = lists[column].astype(str).str.contains(_STATIONARY)
            table["distance_km"] = table["distance_km"].mask(is_stationary & table["distance_km"].isna(), 0)
    when = cells.variables(lists.filter([_DATE, _TIME]), path, Format(decimal="."))
    if len(unread := when.select_dtypes(exclude=["datetime", "float"]).columns):
        raise DataError(f"{path} has an unreadable {unread[0]}. Use the file as eBird wrote it.")
    if _DATE in when:
        dates = pd.to_datetime(when[_DATE]).dt  # of a column that may be all gaps
        table["year"] = dates.year
        table["day_of_year"] = dates.day_of_year
    if _TIME in when:
        table["hour"] = when[_TIME]
    return table
