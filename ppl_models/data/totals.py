"""The margins of a pivot table, which are neither rows nor items."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.errors import preview, show
from ppl_models.core.labels import as_index

_TOTAL = (
    r"(grand |row |column )?totals?|totale?( g[eé]n[eé]rale?| geral| result| complessivo)?|(eind)?totaal|summ[ae]|suma"
    r"|(ins)?gesamt(summe|ergebnis)?|razem|итого|общий итог|[合总総總][计計]|합계"
)
_NAMES_A_TOTAL = re.compile(rf"(all|sum|{_TOTAL}):?", re.IGNORECASE)
_NAMES_A_SUMMARY = re.compile(rf"(mean|average|{_TOTAL}):?", re.IGNORECASE)
_NAMES_A_SUBTOTAL = re.compile(rf"(.+[ _])?(sub-?)?({_TOTAL}):?", re.IGNORECASE)
_ENOUGH_SUMS = 3  # a line of any other name must be a true sum so often, as it could be one by chance


def names_a_total(label: Hashable) -> bool:
    return bool(_NAMES_A_TOTAL.fullmatch(_name(label)))


def without_totals(table: pd.DataFrame, to_keep: str) -> tuple[pd.DataFrame, list[str]]:
    """A wide table of numbers without a row or a column that is the sum of the rest, and what to report."""
    if table.empty:
        return table, []
    values = sparse.csr_array(np.nan_to_num(table.to_numpy(float, na_value=np.nan)))
    axes = as_index(table.index), as_index(table.columns)
    totals = _total(values, axes[0]), _total(values.T, axes[1])
    if totals == (None, None) and _name(axes[0][-1]) == _name(axes[1][-1]) == "All":  # pandas's margins of means
        totals = len(axes[0]) - 1, len(axes[1]) - 1
    notes = []
    for axis, what in enumerate(("row", "column")):
        labels, position = axes[axis], totals[axis]
        if position is not None:
            notes.append(_left_out(what, labels[position], to_keep))
            kept = np.delete(np.arange(len(labels)), position)
            table = table.take(kept, axis).set_axis(labels[kept].infer_objects(), axis=axis)
            labels = labels[kept]
        elif _NAMES_A_SUMMARY.fullmatch(_name(labels[-1])):
            notes.append(f"The last {what}, {show(labels[-1])}, is no sum of the others, and stays. Is it a margin?")
            labels = labels[:-1]
        notes += _suspects(what, labels)
    return table, notes


def without_melted_totals(
    table: pd.DataFrame, row: Hashable, item: Hashable, value: Hashable, to_keep: str
) -> tuple[pd.DataFrame, list[str]]:
    """The same for a long table, from which go the lines of such a row or item."""
    if table.empty:
        return table, []
    i, rows = pd.factorize(table[row], use_na_sentinel=False)
    j, items = pd.factorize(table[item], use_na_sentinel=False)
    numbers = pd.to_numeric(table[value], errors="coerce").to_numpy(float, na_value=0)
    values = sparse.csr_array((numbers, (i, j)))
    notes, is_kept = [], np.ones(len(table), bool)
    for what, labels, codes, matrix in ("row", rows, i, values), ("item", items, j, values.T):
        if (position := _total(matrix, labels)) is not None:
            notes.append(_left_out(what, labels[position], to_keep))
            is_kept &= codes != position
        notes += _suspects(what, labels if position is None else labels.delete(position))
    return (table if is_kept.all() else table[is_kept].infer_objects()), notes


def _suspects(what: str, labels: pd.Index) -> list[str]:
    named = [] if labels.dtype.kind in "iuf" else [x for x in labels if _NAMES_A_SUBTOTAL.fullmatch(_name(x))]
    message = f"The {what} {preview(named)} is named like a total, but is no sum of all the others, and stays."
    return [f"{message} If it is one, drop it with `select`."] if named else []


def _left_out(what: str, label: Hashable, to_keep: str) -> str:
    return f"The {what} {show(label)} is a total of the others, and left out. {to_keep}"


def _name(label: Hashable) -> str:
    """The text that could name a margin, which pandas puts in one of several levels."""
    texts = [part for part in (label if isinstance(label, tuple) else [label]) if isinstance(part, str)]
    return next(filter(_NAMES_A_TOTAL.fullmatch, texts), " ".join(texts))


def _total(values: sparse.sparray, labels: pd.Index) -> int | None:
    """The position of the row that is the sum of the others, if there is one."""
    sums = values.sum(axis=1)
    largest = len(sums) - 1 - int(np.argmax(sums[::-1]))
    name = _name(labels[largest])
    if not name or not sums[largest] > 0:
        return None
    own = sparse.csr_array(values)[[largest]].toarray()[0]
    if not np.allclose(2 * own, values.sum(axis=0), rtol=1e-6):
        return None
    true_sums = own[(values != 0).sum(axis=0) > 2]
    is_evident = len(true_sums) >= _ENOUGH_SUMS and np.ptp(true_sums) > 0 and largest in (0, len(sums) - 1)
    is_named = names_a_total(name) and (len(true_sums) > 0 or name not in ("all", "sum"))  # those may be words
    return largest if is_evident or is_named else None
