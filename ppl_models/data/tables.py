"""What `Interactions` and `Corpus` have in common: a side table joined by id, and a random split."""

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import unique_labels


def as_pandas(table: Any) -> Any:
    """A Polars frame as a pandas one, with no need for Polars or Arrow here. Anything else as it is."""
    if type(table).__module__.startswith("polars.") and hasattr(table, "columns"):
        return pd.DataFrame({name: table[name].to_numpy() for name in table.columns})
    return table


def join_table(table: Any, ids: pd.Index, name: str) -> pd.DataFrame:
    """One line of `table` for each id, NaN where it has none.

    pandas objects are joined by their index. Anything else has no ids, and is taken in order.
    """
    if table is None:
        return pd.DataFrame(index=ids)
    frame = pd.DataFrame(as_pandas(table)).copy()
    unique_labels(frame.columns, f"columns of `{name}`")
    if not isinstance(table, pd.DataFrame | pd.Series):
        if len(frame) != len(ids):
            raise DataError(f"`{name}` has {len(frame):,} lines for {len(ids):,} ids. Give one line to each.")
        return frame.set_axis(ids)
    frame.index = unique_labels(frame.index, f"ids of `{name}`")
    check_overlap(frame.index, ids, name)
    extra = frame.index[~frame.index.isin(ids)]
    if len(extra):
        report(f"`{name}` has ids that the data lacks, which are left out: {preview(extra)}.")
    return frame.reindex(ids)


def check_overlap(table_ids: pd.Index, ids: pd.Index, name: str) -> None:
    if len(ids) and not table_ids.isin(ids).any():
        raise DataError(
            f"`{name}` is joined by its index ({preview(table_ids, 3)}), which shares no id with the data "
            f"({preview(ids, 3)}). Use `set_index` with the id column."
        )


def require_columns(table: pd.DataFrame, columns: Iterable[Hashable], name: str) -> None:
    missing = [column for column in columns if column not in table.columns]
    if missing:
        present = preview(table.columns, 20) or "no columns"
        raise DataError(f"No column {preview(missing)} in {name}, which has {present}.")


def split_positions(
    n: int, test: float, seed: int, what: str, unit: pd.Series | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending positions of the training and test parts. Neither is empty, and no unit is in both."""
    if unit is not None:
        codes, labels = pd.factorize(unit)
        is_held_out = np.isin(codes, split_positions(len(labels), test, seed, "units")[1])
        return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
    if not isinstance(test, Real) or not 0 < test < 1:
        raise ValueError(f"`test` is the share of {what} to hold out, between 0 and 1, not {test!r}.")
    if n < 2:
        raise DataError(f"A split needs at least 2 {what}, and there is {n}.")
    order = np.random.default_rng(seed).permutation(n)
    size = min(max(round(n * test), 1), n - 1)
    return np.sort(order[size:]), np.sort(order[:size])
