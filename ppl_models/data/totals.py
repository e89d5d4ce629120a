"""The margins of a pivot table, which are neither rows nor items."""

import re

import numpy as np
import pandas as pd

from ppl_models.core.errors import report, show

_NAMES_A_TOTAL = re.compile(r"all|sum|(grand |row |column )?totals?:?", re.IGNORECASE)
_ENOUGH_SUMS = 3  # a line of any other name must be a true sum so often, as it could be one by chance


def without_totals(table: pd.DataFrame, source: str, to_keep: str) -> pd.DataFrame:
    """A table of numbers without a row or a column that is the sum of the rest. That is reported."""
    if table.empty or not any(isinstance(label, str) for label in (*table.index[[0, -1]], *table.columns[[0, -1]])):
        return table
    values = np.nan_to_num(table.to_numpy(float, na_value=np.nan))
    row = _total(values, table.index)
    column = _total(values.T if row is None else np.delete(values, row, 0).T, table.columns)
    if row is None and column is None and table.index[-1] == table.columns[-1] == "All":  # pandas's margins of means
        row, column = len(table) - 1, table.shape[1] - 1
    for axis, (what, position) in enumerate({"row": row, "column": column}.items()):
        if position is not None:
            label = table.axes[axis][position]
            report(f"{source}The {what} {show(label)} is a total of the others, and left out. {to_keep} keeps it.")
            table = table.drop(label, axis=axis)
    return table


def _total(values: np.ndarray, labels: pd.Index) -> int | None:
    """The position of the row that is the sum of the others, if there is one."""
    sums = values.sum(axis=1)
    largest = len(sums) - 1 - int(np.argmax(sums[::-1]))
    if not isinstance(labels[largest], str) or not sums[largest] > 0:
        return None
    if not np.allclose(2 * values[largest], values.sum(axis=0), rtol=1e-6):
        return None
    true_sums = values[largest][np.count_nonzero(values, axis=0) > 2]
    is_evident = len(true_sums) >= _ENOUGH_SUMS and np.ptp(true_sums) > 0 and largest in (0, len(sums) - 1)
    return largest if is_evident or _NAMES_A_TOTAL.fullmatch(labels[largest]) else None
