"""Users' labels for rows, items and words, and the way from them to positions."""

import unicodedata
from collections.abc import Hashable, Iterable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable

from ppl_models.core.errors import DataError, preview, report, show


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


def match_labels(known: pd.Index, given: pd.Series) -> np.ndarray:
    """Where each label stands among the `known` ones, or -1.

    A reader makes numbers of a column only if all its cells allow that. So one label may be "01" in one table and 1 in
    another, or "TRUE" and True, and those match. So does a date, as a Timestamp, a `date` or ISO text.
    """
    codes, labels = pd.factorize(given)
    labels = as_index(labels).astype(object)
    positions = known.astype(object).get_indexer(labels)
    by_value: dict[Hashable, list[int]] = {}
    for position, label in enumerate(known if (positions < 0).any() else ()):
        by_value.setdefault(_value(label), []).append(position)
    by_value.pop(None, None)
    for i in np.flatnonzero(positions < 0):
        label = labels[i]
        same = [
            j for j in by_value.get(_value(label), ()) if not (isinstance(label, str) and isinstance(known[j], str))
        ]
        if len(same) > 1:
            raise DataError(
                f"{given.name!r} has {show(label)}, which could be {preview(known[same])}. Give it as text."
            )
        positions[i] = same[0] if same else -1
    return np.append(positions, -1)[codes]


def _value(label: Hashable) -> Decimal | datetime | None:
    """The number or the date that a label spells, if any."""
    text = str(label).lower()
    with suppress(InvalidOperation):
        number = Decimal({"true": "1", "false": "0"}.get(text, text))
        return number if number.is_finite() else None
    with suppress(ValueError):
        return datetime.fromisoformat(str(label))
    return None


def spellings(labels: Iterable[Hashable]) -> pd.Index:
    """Each label without what slips in typing change: case, spacing, underscores for spaces, and a last full stop."""
    plain = (unicodedata.normalize("NFKC", str(label)).casefold().replace("_", " ").rstrip(". ") for label in labels)
    return pd.Index([" ".join(text.split()) for text in plain], dtype=object)


def report_alike(labels: Iterable[Hashable], where: str) -> None:
    """Name the distinct labels that may be one, mistyped."""
    index = as_index(labels)
    if index.dtype.kind == "O" and len(alike := index[spellings(index).duplicated(keep=False)]):
        report(
            f"{where}: labels that differ only in case, spacing or a full stop are kept apart: {preview(alike)}. "
            "If they mean the same, give them one spelling."
        )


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
