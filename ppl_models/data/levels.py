"""The levels of a category, over the rows of all hosts, and the way from a row's label to its level."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from itertools import chain

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report, show
from ppl_models.core.labels import as_index, match_labels, spellings, stable_order
from ppl_models.data.all_hosts import gather

MAX_LEVELS = 1000
_RARE_SHARE = 0.1  # of the mean size of the levels


class UnseenLevel(DataError):
    """New `rows` have a level of a category that the training rows lacked."""

    rows: pd.Index


def is_common(counts: np.ndarray) -> np.ndarray:
    """A rarer level is too uncertain for the others to be measured against."""
    return counts >= _RARE_SHARE * counts.mean()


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
