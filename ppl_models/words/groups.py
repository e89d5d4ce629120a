"""The groups of documents that are compared, and the independent units that are resampled and shuffled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like

from ppl_inference.arguments import check_positive
from ppl_inference.windows import Windows, group_by
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import one_or_many, report_alike
from ppl_models.data.corpus import Corpus, join_to_documents, windows
from ppl_models.data.labelled import require_columns
from ppl_models.data.quantities import as_dates

_FEWEST_DOCUMENTS = 10
_PASSAGE = 200  # tokens
_NO_COINCIDENCE = 6  # tokens


class UnitUses(NamedTuple):
    """One word's tokens, gathered by unit and group. A unit that is in several groups has a cell in each."""

    positions: np.ndarray  # of the tokens that have a group and a unit
    of_token: np.ndarray  # each token's cell
    unit: np.ndarray  # each cell's, counted from 0 and ascending
    group: np.ndarray
    sizes: np.ndarray  # each cell's tokens
    document: np.ndarray  # one of each cell's


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each document's group and unit, as positions. A document that lacks either has -1 for its group."""

    labels: pd.Index  # of the groups
    group: np.ndarray
    unit: np.ndarray
    times: pd.Series | None = None  # each document's number, year or date, if the groups are periods

    @classmethod
    def read(cls, corpus: Corpus, by: Any, period: float | None, unit: Any) -> Self:
        """From the arguments `by`, `period` and `unit`."""
        values = _by_document(corpus, by, "by")
        times = None
        if period is not None:
            check_positive("period", period)
            values, times = periods(values, period)
        units = unit_codes(corpus, unit)
        is_left_out = values.isna().to_numpy() | (units < 0)
        if is_left_out.any():
            report(f"Documents without a group or unit are left out: {preview(corpus.ids[is_left_out])}.")
        group = np.full(len(corpus), -1)
        group[~is_left_out], labels = pd.factorize(values[~is_left_out], sort=True)
        return cls(pd.Index(labels, name=values.name), group, units, times)

    @cached_property
    def spans(self) -> dict[str, Any]:
        """For periods, each one's `first` and `last` time, since its label may be earlier."""
        if self.times is None:
            return {}
        spans = self.times.groupby(self.group).agg(first="min", last="max").drop(-1, errors="ignore")
        return {name: column.array for name, column in spans.items()}

    def cells(self, text: Windows, positions: np.ndarray) -> UnitUses:
        documents = text.documents(positions)
        is_kept = self.group[documents] >= 0
        documents = documents[is_kept]
        keys = self.unit[documents] * len(self.labels) + self.group[documents]
        keys, first, of_token, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        units, groups = np.divmod(keys, max(len(self.labels), 1))
        _, units = np.unique(units, return_inverse=True)
        return UnitUses(positions[is_kept], of_token, units, groups, sizes, documents[first])

    def token_groups(self, text: Windows) -> np.ndarray:
        return np.repeat(self.group, np.diff(text.offsets))

    def positions_by_group(self, text: Windows) -> list[np.ndarray]:
        """Each group's tokens, in the text's order."""
        order, starts = group_by((self.token_groups(text) + 1).astype(np.int32), len(self.labels) + 1)
        return np.split(order.astype(np.int64), starts[1:-1])[1:]

    def require_two(self, groups: np.ndarray, subject: str) -> None:
        n_groups = len(np.unique(groups[groups >= 0]))
        if n_groups < 2:
            raise DataError(f"{subject} in {n_groups} group of {self.labels.name!r}, and a comparison needs two.")


def unit_codes(corpus: Corpus, unit: Any) -> np.ndarray:
    """Each document's unit, or -1. With False, a document is its own.

    The default is the corpus's. Where that has none, only the copies of a document share one, unless they are so short
    that independent people could have written them.
    """
    own = np.arange(len(corpus))
    if unit is False:
        return own
    if unit is not None:
        return pd.factorize(_by_document(corpus, unit, "unit"))[0]
    if corpus.unit is not None:
        return pd.factorize(corpus.unit)[0]
    text = windows(corpus, 0)
    return pd.factorize(np.where(np.diff(text.offsets) >= _NO_COINCIDENCE, text.originals(), own))[0]


def metadata_columns(corpus: Corpus, given: Any, argument: str) -> pd.DataFrame:
    """From a metadata column's name, a list of such names, or a Series or table by document id."""
    if isinstance(given, pd.Series | pd.DataFrame | dict) or hasattr(given, "to_pandas"):
        table = join_to_documents(corpus, given, argument)
    else:
        names = list(one_or_many(given))
        require_columns(corpus.metadata, names, "the metadata")
        table = corpus.metadata[list(dict.fromkeys(names))]
    if not table.shape[1]:
        raise ValueError(f"`{argument}` is empty. Name some metadata columns, or leave it out.")
    return table


def independent_parts(text: Windows, positions: np.ndarray) -> np.ndarray:
    """For each position, its document. Where documents are too few to resample, its passage."""
    documents = text.documents(positions)
    return documents if len(text.offsets) > _FEWEST_DOCUMENTS else documents + positions // _PASSAGE


def _by_document(corpus: Corpus, given: Any, argument: str) -> pd.Series:
    wanted = f"`{argument}` must be a metadata column's name, a Series or dict by id, or a list in order"
    if given is None or callable(given):
        raise TypeError(f"{wanted}.")
    is_name = not is_list_like(given) or (isinstance(given, tuple) and len(given) != len(corpus))
    if is_name and not hasattr(given, "to_pandas"):
        require_columns(corpus.metadata, [given], "the metadata")
        values = corpus.metadata[given]
    elif isinstance(given, list) and 0 < len(given) < len(corpus) and all(x in list(corpus.metadata) for x in given):
        raise TypeError(f"{wanted}, not the list {given!r:.60}. Name one column, or combine several into a Series.")
    else:
        table = join_to_documents(corpus, given, argument)
        if table.shape[1] != 1:
            raise TypeError(f"{wanted}, not {table.shape[1]} columns. Pass one, or combine them into one.")
        values = table.iloc[:, 0].rename(table.columns[0] or "group")
    if values.dtype == object and not all(map(is_hashable, values)):
        raise DataError(f"`{argument}` needs one label for each document, and holds lists. Keep one label of each.")
    report_alike(pd.Index(values.dropna().unique()), f"`{argument}`")
    return values


def periods(values: pd.Series, length: float) -> tuple[pd.Series, pd.Series]:
    """Where each value's period begins, and the value on that scale. For dates, `length` is in years."""
    if (dates := as_dates(values)) is not None:
        if length % 1:
            return _parts_of_years(dates, length), dates
        values = dates.dt.year
    if not pd.api.types.is_numeric_dtype(values):
        raise DataError(f"`period` needs numbers or dates, and {values.name!r} holds {preview(values.unique(), 3)}.")
    if pd.api.types.is_integer_dtype(values) and not length % 1:
        return values // length * length, values
    n_before = np.floor((values.astype(float) / length).round(6))  # or 0.3 / 0.1 would fall short of 3
    return (n_before * length).map(lambda start: float(f"{start:.14g}")), values


def _parts_of_years(dates: pd.Series, length: float) -> pd.Series:
    months = round(12 * length)
    if not months or abs(12 * length - months) > 0.05:
        raise DataError(
            f"For dates such as {dates.name!r}, `period` is in years, and must make whole months, as 0.25 and 1 / 12 "
            "do. For weeks or days, pass `by=dates.dt.to_period('W')`."
        )
    year, month = divmod((12 * dates.dt.year + dates.dt.month - 1) // months * months, 12)
    return pd.to_datetime({"year": year, "month": month + 1, "day": 1}).rename(dates.name)
