"""Baskets as users hold them: lists, sets, dicts and Series, padded or not."""

from collections.abc import Hashable, Iterable, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.errors import DataError, report, show
from ppl_models.core.labels import as_index, stable_order
from ppl_models.data.labelled import as_pandas, by_id


def holds_baskets(matrix: Any) -> bool:
    """Lists of numbers are rows of a matrix. Sets, dicts and lists that hold text can only be baskets."""
    if not isinstance(matrix, list | tuple | Mapping | pd.Series):
        return False
    return any(
        isinstance(row, Set | Mapping)
        or (isinstance(row, pd.Series) and not row.index.equals(pd.RangeIndex(len(row))))
        or (isinstance(row, list | tuple | np.ndarray | pd.Series) and any(isinstance(x, str | tuple) for x in row))
        for _, row in by_id(matrix)
    )


def count_baskets(baskets: Any, items: pd.Index | None = None) -> tuple[sparse.csr_array, pd.Index, pd.Index]:
    """The matrix, with the baskets' ids and their items. Known `items` help to tell labels from counts."""
    baskets = as_pandas(baskets)
    if isinstance(baskets, pd.DataFrame) and len(baskets.select_dtypes("number").dropna(axis=1, how="all").columns):
        raise DataError("A table with numbers is not baskets. Use `Interactions` if it is wide, or `from_frame`.")
    if isinstance(baskets, pd.DataFrame):
        baskets = pd.Series(baskets.to_numpy().tolist(), baskets.index)
    if isinstance(baskets, str | bytes) or not isinstance(baskets, Iterable):
        raise DataError(f"Expected a list of baskets, not {baskets!r:.60}. For a file, use `read_interactions`.")
    ids: list[Hashable] = []
    columns: dict[Hashable, int] = {}
    i = []
    j = []
    values = []
    of_labels: list[pd.Series] = []
    in_doubt: list[Hashable] = []
    for row, basket in by_id(baskets):
        if isinstance(basket, pd.Series):
            holds_counts = _holds_counts(basket, items)
            if holds_counts is None:
                in_doubt.append(row)
            if holds_counts:
                basket = dict(basket.items())
            else:
                of_labels.append(basket)
        for label, count in _entries(basket, f"Basket {show(row)}"):
            i.append(len(ids))
            j.append(columns.setdefault(label, len(columns)))
            values.append(count)
        ids.append(row)
    if in_doubt and not _are_one_column(of_labels):
        report(
            f"Basket {show(in_doubt[0])} is a Series of numbers, which were taken for its items. Pass `.tolist()` if "
            "they are, and `.to_dict()` if they are counts by item."
        )
    if columns and all(isinstance(x, tuple) and len(x) == 2 and isinstance(x[1], Real) for x in columns):
        report(
            f"Each pair such as {next(iter(columns))!r} was taken for one item's label. If the pairs are (item, "
            "count), pass `dict(basket)` for each basket."
        )
    matrix = sparse.csr_array((np.array(values, float), (i, j)), shape=(len(ids), len(columns)))
    return matrix, baskets.index if isinstance(baskets, pd.Series) else as_index(ids), as_index(columns)


def _entries(basket: Any, name: str) -> list[tuple[Hashable, float]]:
    """(item, count) for each entry of a basket. A gap or an empty string is padding, and no item."""
    if isinstance(basket, str | bytes | pd.DataFrame) or not isinstance(basket, Iterable):
        raise DataError(f"{name} is {basket!r:.60}. Each basket must be a list of item labels.")
    if isinstance(basket, Mapping):
        entries = list(basket.items())
    else:
        entries = [(label, 1) for label in (stable_order(basket) if isinstance(basket, Set) else basket)]
    for label, count in entries:
        if not pd.api.types.is_hashable(label):
            raise DataError(f"{name} holds {label!r:.60}, which is no label. For counts, pass a dict of item -> count.")
        if not pd.api.types.is_number(count) and not isinstance(count, np.bool_):
            raise DataError(f"{name} gives {show(label)} the count {count!r:.60}. Replace it with a number.")
    return [(label, count) for label, count in entries if not _is_padding(label)]


def _is_padding(label: Any) -> bool:
    return not label.strip() if isinstance(label, str) else pd.isna(label) is True


def _holds_counts(basket: pd.Series, items: pd.Index | None) -> bool | None:
    """A Series of numbers is counts by item, or a list of numeric labels, such as a column. None if either may be."""
    if not pd.api.types.is_numeric_dtype(basket.infer_objects()) or not basket.index.is_unique:
        return False
    if items is not None and basket.index.isin(items).all() != basket.isin(items).all():
        return bool(basket.index.isin(items).all())
    if basket.name == "count":  # as `value_counts` names it
        return True
    if not pd.api.types.is_integer_dtype(basket.index) or basket.index.name is not None:
        return True
    if basket.index.equals(pd.RangeIndex(len(basket))):
        may_be_items = items is not None and basket.index.isin(items).all()  # pandas indexes {0: 2, 1: 1} so too
        return None if may_be_items or not basket.is_unique else False
    return None if isinstance(basket.name, str) else True


def _are_one_column(baskets: list[pd.Series]) -> bool:
    """Its pieces, as `groupby` gives them, share no line of their index."""
    lines = [line for basket in baskets for line in basket.index]
    return len(baskets) > 1 and len(set(lines)) == len(lines)
