"""From whatever a user holds to labelled values. Every call that takes a table or a collection comes through here.

There is one rule: what has an index or keys is joined by them, and what has none is taken in order.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import as_index, locate, one_or_many, unique_labels


def as_pandas(table: Any) -> Any:
    """A frame or a column of Polars, Arrow or xarray as the pandas one. Anything else as it is."""
    if not hasattr(table, "to_pandas"):
        return table
    converted = table.to_pandas()
    is_bare_column = isinstance(converted, pd.Series) and not is_labelled(table)
    return converted.array if is_bare_column else converted


def by_id(collection: Any) -> Iterable[tuple[Hashable, Any]]:
    """Baskets or documents, each with its id: its key, its label in the index, or else its position."""
    collection = as_pandas(collection)
    return collection.items() if isinstance(collection, Mapping | pd.Series) else enumerate(collection)


def as_table(table: Any, name: str) -> tuple[pd.DataFrame, bool]:
    """A table, a column, or a dict of either columns or lines, as a frame. And whether its index holds ids."""
    if isinstance(table, str | bytes) or not (isinstance(table, Iterable) or hasattr(table, "to_pandas")):
        raise DataError(f"`{name}` must be a table, such as a DataFrame or a dict of columns, not {table!r:.60}.")
    try:
        if not isinstance(table, Mapping):
            frame = pd.DataFrame(as_pandas(table)).copy()
            if not is_labelled(table) and isinstance(getattr(table, "name", None), str):  # a column of Polars
                frame.columns = [table.name]
            return frame, is_labelled(table)
        if table and not any(map(pd.api.types.is_list_like, table.values())):
            return pd.Series(list(table.values()), as_index(table)).to_frame(), True
        keyed = [isinstance(column, Mapping) or is_labelled(column) for column in table.values()]
        columns = {label: as_pandas(column) for label, column in table.items()}
        if any(keyed) and not all(keyed):
            raise ValueError("some of its columns have an index, and others have none")
        return pd.DataFrame(columns), any(keyed)
    except (TypeError, ValueError) as error:
        raise DataError(f"`{name}` is not a table ({error}). Pass a DataFrame that is indexed by id.") from None


def join_table(table: Any, ids: pd.Index, name: str) -> pd.DataFrame:
    """One line of `table` for each id, NaN where it has none."""
    if table is None:
        return pd.DataFrame(index=ids)
    if isinstance(table, Mapping) and any(map(is_labelled, table.values())):  # each column in its own way
        return pd.DataFrame({label: join_table(x, ids, name).iloc[:, 0] for label, x in table.items()}, ids)
    frame, has_ids = as_table(table, name)
    if isinstance(table, Mapping) and has_ids and not frame.index.isin(ids).any() and frame.columns.isin(ids).any():
        frame = pd.DataFrame(list(table.values()), as_index(table))  # id -> line, and not column -> id -> value
    unique_labels(frame.columns, f"columns of `{name}`")
    if ids.name in frame and _is_numbered(frame) and frame[ids.name].is_unique and frame[ids.name].isin(ids).any():
        frame = frame.set_index(ids.name)  # as after `read_csv` or `reset_index`
        has_ids = True
    if not has_ids:
        if len(frame) != len(ids):
            raise DataError(f"`{name}` has {len(frame):,} lines for {len(ids):,} ids. Give one line to each.")
        return frame.set_axis(ids)
    frame.index = unique_labels(frame.index, f"ids of `{name}`")
    check_overlap(frame.index, ids, name)
    extra = frame.index[~is_among(frame.index, ids)]
    if len(extra):
        report(f"`{name}` has ids that the data lacks, which are left out: {preview(extra)}.")
    return frame.reindex(ids)


def is_among(labels: pd.Index, others: pd.Index) -> np.ndarray:
    """`isin` for labels of any types. Arrow's text refuses to be compared with a tuple."""
    return labels.isin(others) if labels.dtype == others.dtype else labels.astype(object).isin(others.astype(object))


def check_overlap(table_ids: pd.Index, ids: pd.Index, name: str) -> None:
    if len(ids) and not is_among(table_ids, ids).any():
        raise DataError(
            f"`{name}` is joined by its index ({preview(table_ids, 3)}), which shares no id with the data "
            f"({preview(ids, 3)}). Use `set_index` with the id column."
        )
    is_numbered = table_ids.name is None and table_ids.equals(pd.RangeIndex(len(ids)))
    if is_numbered and not ids.isin(table_ids).all():
        report(
            f"`{name}` is joined by its index, which only numbers its lines from 0, while the data's ids are "
            f"{preview(ids, 3)}. Use `set_index` with the id column."
        )


def check_order(size: int, **tables: Any) -> None:
    """For data that came without labels, and was numbered from 0. A sorted or filtered frame has another numbering."""
    for name, table in tables.items():
        for part in table.values() if isinstance(table, Mapping) else [table]:
            index = part.index if isinstance(part, pd.Series | pd.DataFrame) else pd.RangeIndex(size)
            if index.dtype.kind in "iu" and len(index) == size and not index.equals(pd.RangeIndex(size)):
                report(
                    f"Position and label disagree: `{name}` is joined by its index ({preview(index, 3)}), and the data "
                    "came without labels, so it was numbered from 0. If both are from one sorted or filtered frame, "
                    "this join is wrong. Give the data its labels too, or call `reset_index(drop=True)` first."
                )
                break


def chosen_positions(ids: pd.Index, chosen: Any, what: str) -> np.ndarray:
    """The positions that `select` is asked for: one label, a list of them, or true or false for each."""
    chosen = as_pandas(chosen)
    labels = as_index(one_or_many(chosen))
    if not pd.api.types.is_bool_dtype(labels) or pd.api.types.is_bool_dtype(ids):
        return locate(ids, labels, what)
    flags = join_table(chosen if isinstance(chosen, pd.Series) else list(labels), ids, f"the choice of {what}s")
    return np.flatnonzero(flags.iloc[:, 0].eq(True).fillna(False))


def require_columns(table: pd.DataFrame, columns: Iterable[Hashable], name: str) -> None:
    missing = [column for column in columns if not pd.api.types.is_hashable(column) or column not in table.columns]
    if missing:
        present = preview(table.columns, 20) or "no columns"
        raise DataError(f"No column {preview(missing)} in {name}, which has {present}.")


def is_labelled(table: Any) -> bool:
    """pandas objects have an index, and xarray's may. Those of Polars and Arrow have none."""
    return isinstance(table, pd.DataFrame | pd.Series) or bool(getattr(table, "indexes", None))


def _is_numbered(table: pd.DataFrame) -> bool:
    """Whether the index is pandas's default one."""
    return table.index.name is None and table.index.equals(pd.RangeIndex(len(table)))


def indexed_by(table: Any, column: Hashable, name: str) -> Any:
    """A side table of a long one, with `column` as its index if it has that."""
    if table is None:
        return None
    frame, has_ids = as_table(table, name)
    if column in frame:
        return frame.set_index(column)
    if not has_ids and hasattr(table, "columns"):
        raise DataError(f"`{name}` has no index to be joined by, so it needs the column {column!r}.")
    return frame if has_ids and not isinstance(table, Mapping) else table
