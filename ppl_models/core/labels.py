"""Users' labels for rows, items and words, and the way from them to positions."""

from collections.abc import Hashable, Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from ppl_models.core.errors import DataError, preview, show


def as_index(labels: Iterable[Hashable]) -> pd.Index:
    """An index in which a tuple is one label."""
    if isinstance(labels, pd.Index):
        flat = labels.to_flat_index()
        return pd.Index(np.asarray(flat), name=flat.name) if isinstance(flat, pd.CategoricalIndex) else flat
    return pd.Index(list(labels), tupleize_cols=False)


def one_or_many(labels: Any) -> Iterable[Hashable]:
    """For an argument that takes a list of labels: a string or a number is one label."""
    return [labels] if isinstance(labels, str | bytes) or not isinstance(labels, Iterable) else labels


def unique_labels(labels: Iterable[Hashable], what: str) -> pd.Index:
    index = as_index(labels)
    if index.hasnans:
        raise DataError(f"One of the {what} has no label. Give it one, or remove it.")
    if not index.is_unique:
        repeated = index[index.duplicated()].unique()
        raise DataError(f"The {what} repeat {preview(repeated)}. Give each its own label, or merge them.")
    return index


def locate(index: pd.Index, labels: Iterable[Hashable], what: str) -> np.ndarray:
    """The positions of `labels`. An unknown one is a `KeyError` that suggests close ones."""
    wanted = as_index(labels)
    if wanted.dtype == object and (several := [x for x in wanted if not is_hashable(x)]):
        raise TypeError(f"Expected one {what}, not {several[0]!r:.60}. Pass the label itself, one at a time.")
    positions = index.get_indexer(wanted)
    if (positions < 0).any():
        unknown = wanted[positions < 0][0]
        by_text = {str(label).lower(): label for label in index}
        close = [by_text[text] for text in get_close_matches(str(unknown).lower(), by_text)]
        hint = f"Did you mean {preview(close)}?" if close else f"Known ones include {preview(index)}."
        raise KeyError(f"Unknown {what} {show(unknown)}. {hint}")
    return positions


def item_positions(items: pd.Index, labels: Iterable[Hashable] | None, argument: str) -> np.ndarray:
    """The positions of the items that an argument names, or of all if it is None."""
    if isinstance(labels, str) or not isinstance(labels, Iterable | None):
        raise TypeError(f"`{argument}` must be a list of labels: write `[{labels!r}]`.")
    if labels is None:
        return np.arange(len(items))
    if getattr(labels, "ndim", 1) != 1 or not all(map(is_hashable, listed := list(labels))):
        raise TypeError(f"`{argument}` must be one flat list of labels, not {labels!r:.60}.")
    return locate(items, dict.fromkeys(listed), "item")


def stable_order(labels: Iterable[Hashable]) -> list[Hashable]:
    """Sort labels of any types, so that a set's order does not depend on Python's hash seed."""
    return sorted(labels, key=lambda label: (type(label).__name__, str(label)))


def largest(scores: np.ndarray, n: int) -> np.ndarray:
    """Positions of the `n` largest scores, best first. NaN and -inf are never among them."""
    if n < 1:
        raise ValueError(f"n must be at least 1, not {n}.")
    candidates = np.arange(len(scores))
    if n < len(scores):
        threshold = np.partition(-scores, n - 1)[n - 1]
        candidates = np.flatnonzero(~(-scores > threshold))
    order = candidates[np.argsort(-scores[candidates], kind="stable")[:n]]
    return order[scores[order] > -np.inf]
