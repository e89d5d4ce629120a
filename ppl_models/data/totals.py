"""The margins of a pivot table, which are neither rows nor items."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.errors import preview, report, show
from ppl_models.core.labels import as_index

_TOTAL = (
    r"(grand |row |column )?totals?|totale?( g[eé]n[eé]rale?| geral| result| complessivo)?|(eind)?totaal|summ[ae]|suma"
    r"|(ins)?gesamt(summe|ergebnis)?|razem|итого|общий итог|[合总総總][计計]|합계"
)
_NAMES_A_TOTAL = re.compile(rf"(all|sum|{_TOTAL}):?", re.IGNORECASE)
_NAMES_A_SUMMARY = re.compile(rf"(mean|average|{_TOTAL}):?", re.IGNORECASE)
_ENDS_IN_TOTAL = re.compile(rf"(.+[ _])?(sub-?)?({_TOTAL}):?", re.IGNORECASE)
_END_OF_WORD = r"(?-i:(?![a-z]|[A-Z]\b|[A-Z]{2}))"  # "TotalCount" has one after "Total", and "Summer" none
_MENTIONS_A_TOTAL = re.compile(rf"({_TOTAL}|小[计計]){_END_OF_WORD}", re.IGNORECASE)
_ENOUGH_SUMS = 3  # a line of any other name must be a true sum so often, as it could be one by chance


def names_a_total(label: Hashable) -> bool:
    return bool(_NAMES_A_TOTAL.fullmatch(_name(label)))


def without_totals(table: pd.DataFrame, to_keep: str, source: str = "") -> tuple[pd.DataFrame, list[str]]:
    """A wide table of numbers without a row or a column that is the sum of the rest, and what was reported."""
    if table.empty:
        return table, []
    values = sparse.csr_array(np.nan_to_num(table.to_numpy(float, na_value=np.nan)))
    axes = as_index(table.index), as_index(table.columns)
    totals = _total(values, axes[0]), _total(values.T, axes[1])
    if totals == (None, None) and _name(axes[0][-1]) == _name(axes[1][-1]) == "All":  # pandas's margins of means
        totals = len(axes[0]) - 1, len(axes[1]) - 1
    notes = []
    for axis, what in enumerate(("row", "column")):
        labels = axes[axis]
        position = totals[axis]
        sums = _checksums(values.T if axis else values)
        if position is not None:
            notes.append(_left_out(what, labels[position], to_keep))
            kept = np.delete(np.arange(len(labels)), position)
            table = table.take(kept, axis).set_axis(labels[kept].infer_objects(), axis=axis)
            labels = labels[kept]
            sums = sums[kept]
        elif _NAMES_A_SUMMARY.fullmatch(_name(labels[-1])):
            notes.append(f"The last {what}, {show(labels[-1])}, is no sum of the others, and stays. Is it a margin?")
            labels = labels[:-1]
        notes += _suspects(what, labels, sums)
    return table, _reported(notes, source)


def without_long_totals(
    table: pd.DataFrame, row: Hashable, item: Hashable, value: Hashable, to_keep: str, source: str = ""
) -> tuple[pd.DataFrame, list[str]]:
    """The same for a long table, from which go the lines of such a row or item."""
    if table.empty:
        return table, []
    i, rows = pd.factorize(table[row], use_na_sentinel=False)
    j, items = pd.factorize(table[item], use_na_sentinel=False)
    numbers = pd.to_numeric(table[value], errors="coerce").to_numpy(float, na_value=0)
    values = sparse.csr_array((numbers, (i, j)))
    notes = []
    is_kept = np.ones(len(table), bool)
    for what, labels, codes, matrix in ("row", rows, i, values), ("item", items, j, values.T):
        if (position := _total(matrix, labels)) is not None:
            notes.append(_left_out(what, labels[position], to_keep))
            is_kept &= codes != position
        others = np.arange(len(labels)) != position
        notes += _suspects(what, labels[others], _checksums(matrix)[others])
    return (table if is_kept.all() else table[is_kept].infer_objects()), _reported(notes, source)


def _reported(notes: list[str], source: str) -> list[str]:
    for note in notes:
        report(f"{source}: {note}" if source else note)
    return notes


def _checksums(lines: sparse.sparray) -> np.ndarray:
    """Each line's sum under random weights. Those of several lines add up to another's only if the lines do."""
    return lines @ np.random.default_rng(0).random(lines.shape[1])


def _suspects(what: str, labels: pd.Index, sums: np.ndarray) -> list[str]:
    """Subtotals. A film or a product may have the word in its name, so most must also be a sum of their neighbours."""

    def is_suspect(i: int, name: str) -> bool:
        if not _MENTIONS_A_TOTAL.search(name):
            return False
        runs = np.r_[np.cumsum(sums[:i][::-1]), np.cumsum(sums[i + 1 :])]  # of the lines just before, or just after
        return bool(_ENDS_IN_TOTAL.fullmatch(name) or (sums[i] > 0 and np.isclose(runs, sums[i], rtol=1e-9).any()))

    named = [] if labels.dtype.kind in "iuf" else [x for i, x in enumerate(labels) if is_suspect(i, _name(x))]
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
    is_evident = len(true_sums) >= _ENOUGH_SUMS and np.ptp(true_sums) > 0
    is_named = names_a_total(name) and (len(true_sums) > 0 or name not in ("all", "sum"))  # those may be words
    is_mentioned = len(true_sums) > 0 and _MENTIONS_A_TOTAL.search(name)
    return largest if is_evident or is_named or is_mentioned else None
