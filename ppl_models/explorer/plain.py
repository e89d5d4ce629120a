"""Labels and numbers as the plain values that the page's JSON holds."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from decimal import ROUND_DOWN, Context
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import show

Record = dict[str, Any]

LONGEST_LABEL = 120  # characters
_CUT_SHORT = Context(prec=5, rounding=ROUND_DOWN)


def label(value: object) -> str:
    """A word, an id or a metadata value, as it is shown."""
    if isinstance(value, tuple):
        return clipped(", ".join(map(label, value)), LONGEST_LABEL)
    return clipped(str(value), LONGEST_LABEL)


def distinct_labels(values: Iterable[Hashable]) -> list[str]:
    """Labels that tell the values apart, even 1 from "1"."""
    values = list(values)
    plain = [label(value) for value in values]
    uses = Counter(plain)
    spelt = [label(show(value)) if uses[text] > 1 else text for value, text in zip(values, plain, strict=True)]
    uses = Counter(spelt)
    return [f"{text} ({i + 1})" if uses[text] > 1 else text for i, text in enumerate(spelt)]


def number(value: float) -> float | None:
    """Cut short, which saves room, and leaves the page to round it just once. JSON has no NaN."""
    return float(_CUT_SHORT.create_decimal(repr(float(value)))) if math.isfinite(value) else None


def numbers(values: Any) -> list[float | None]:
    return [number(value) for value in np.asarray(values, float).tolist()]


def series(table: pd.DataFrame, groups: pd.Index) -> list[Record]:
    """For each topic or sense of a table by (group, that), its shares. They are NaN in a group that the table lacks."""
    n_series = table.index.levshape[1]
    rows = groups.get_indexer(table.index.unique(0))
    values = np.full((n_series, 4, len(groups)), np.nan)
    for k, name in enumerate(("share", "lower", "upper", "tokens")):
        values[:, k, rows] = table[name].to_numpy().reshape(len(rows), n_series).T
    has_units = bool((table["units"] > 1).any())
    return [
        {"share": numbers(share), "lower": numbers(lower), "upper": numbers(upper)}
        | {"tokens": np.nan_to_num(tokens).astype(int).tolist(), "isUnfound": has_units and bool(np.isnan(lower).all())}
        for share, lower, upper, tokens in values
    ]


def clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + "…"
