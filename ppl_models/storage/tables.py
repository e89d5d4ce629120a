"""Labels and tables, a column at a time.

A column of a NumPy dtype is a NumPy array, and any other goes through Arrow. This module only takes apart what
Arrow cannot hold or would change: a column that mixes types, a category or a sparse column around another, and the
library that a time zone is from. What does not come back from Arrow as it went in is refused.
"""

import datetime
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from ppl_models.core.errors import DataError
from ppl_models.storage.container import Arrays, ArrayStore

_IN_JSON = (type(None), bool, int, float, str)
_IN_ARROW = (bytes, datetime.date, datetime.time, datetime.datetime, datetime.timedelta)
_IN_PANDAS = (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval)
_PATHS = (PurePosixPath, PureWindowsPath)
_AS_TEXT: dict[str, Any] = {cls.__name__: cls for cls in (Decimal, Fraction, UUID, complex, *_PATHS)}
_COLLECTIONS: dict[str, Any] = {cls.__name__: cls for cls in (tuple, list, set, frozenset, dict)}
_GAPS = {"NAType": pd.NA, "NaTType": pd.NaT}


def encode_frame(frame: pd.DataFrame, arrays: ArrayStore) -> dict[str, Any]:
    return {
        "index": encode_index(frame.index, arrays),
        "columns": encode_index(frame.columns, arrays),
        "values": [_encode_column(column, arrays) for _, column in frame.items()],
    }


def decode_frame(saved: dict[str, Any], arrays: Arrays) -> pd.DataFrame:
    index = decode_index(saved["index"], arrays)
    columns = {i: _decode_column(column, arrays) for i, column in enumerate(saved["values"])}
    frame = pd.DataFrame(columns, pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(decode_index(saved["columns"], arrays), axis=1)


def encode_index(index: pd.Index, arrays: ArrayStore) -> dict[str, Any]:
    saved: dict[str, Any] = {"names": encode_objects(list(index.names), arrays)}
    if isinstance(index, pd.RangeIndex):
        return saved | {"range": [index.start, index.stop, index.step]}
    levels = [index.get_level_values(i) for i in range(index.nlevels)]
    saved["levels"] = [_encode_column(pd.Series(level, dtype=level.dtype), arrays) for level in levels]
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        saved["freq"] = index.freqstr if index.freq == index.freqstr else None  # a calendar of holidays has no name
    return saved


def decode_index(saved: dict[str, Any], arrays: Arrays) -> pd.Index:
    names = decode_objects(saved["names"], arrays)
    if "range" in saved:
        return pd.RangeIndex(*saved["range"], name=names[0])
    columns = [_decode_column(level, arrays) for level in saved["levels"]]
    levels = [pd.Index(column, dtype=column.dtype, tupleize_cols=False) for column in columns]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    if saved.get("freq"):
        index = type(index)(index, freq=saved["freq"])
    return index.set_names(names)


def _encode_column(column: pd.Series, arrays: ArrayStore) -> dict[str, Any]:
    dtype = column.dtype
    values = column.array
    if isinstance(dtype, np.dtype):
        if dtype.kind == "O":
            return {"objects": encode_objects(column.tolist(), arrays)}
        return {"numpy": arrays.add(column.to_numpy())}
    if isinstance(dtype, pd.CategoricalDtype):
        return {"categorical": [arrays.add(values.codes), encode_index(dtype.categories, arrays), bool(dtype.ordered)]}
    if isinstance(dtype, pd.SparseDtype):
        dense = pd.Series(np.asarray(values), dtype=np.asarray(values).dtype)
        return {
            "sparse": [_encode_column(dense, arrays), dtype.subtype.str, encode_objects([dtype.fill_value], arrays)]
        }
    if isinstance(dtype, pd.IntervalDtype):
        return {"intervals": [encode_index(values.left, arrays), encode_index(values.right, arrays), dtype.closed]}
    if isinstance(dtype, pd.StringDtype) and dtype.storage == "python":  # it can hold text that is no valid Unicode
        return {"python strings": [encode_objects(column.tolist(), arrays), dtype.na_value is pd.NA]}
    if isinstance(dtype, pd.ArrowDtype):
        return {"arrow": _write_arrow(pa.table({"values": pa.array(values)}), arrays)}
    return _encode_with_pandas(column, arrays)


def _encode_with_pandas(column: pd.Series, arrays: ArrayStore) -> dict[str, Any]:
    """pandas's own conversion to Arrow, which notes the dtype in the schema."""
    column = column.reset_index(drop=True)
    zone = getattr(column.dtype, "tz", None)
    try:
        table = pa.Table.from_pandas(column.to_frame("values"), preserve_index=False)
        saved = {"pandas": [_write_arrow(table, arrays), type(zone).__name__ == "tzfile"]}
        restored = _decode_column(saved, arrays)
    except (pa.ArrowException, TypeError, ValueError):
        raise _cannot_save(f"a column of dtype {column.dtype}") from None
    if zone is not None:  # a fixed offset comes back as the standard library's, with the same clock times
        restored = restored.dt.tz_localize(None)
        column = column.dt.tz_localize(None)
    if not restored.equals(column):
        raise _cannot_save(f"a column of dtype {column.dtype if zone is None else zone}")
    return saved


def _decode_column(saved: dict[str, Any], arrays: Arrays) -> pd.Series:
    match saved:
        case {"numpy": member}:
            return pd.Series(arrays[member])
        case {"objects": contents}:
            return pd.Series(_object_array(decode_objects(contents, arrays)), dtype=object)
        case {"categorical": [codes, categories, ordered]}:
            return pd.Series(pd.Categorical.from_codes(arrays[codes], decode_index(categories, arrays), ordered))
        case {"sparse": [dense, subtype, fill]}:
            dtype = pd.SparseDtype(np.dtype(subtype), decode_objects(fill, arrays)[0])
            return pd.Series(pd.arrays.SparseArray(_decode_column(dense, arrays).to_numpy(), dtype=dtype))
        case {"intervals": [left, right, closed]}:
            ends = decode_index(left, arrays), decode_index(right, arrays)
            return pd.Series(pd.arrays.IntervalArray.from_arrays(*ends, closed))
        case {"python strings": [contents, has_na]}:
            dtype = pd.StringDtype("python") if has_na else pd.StringDtype("python", np.nan)
            return pd.Series(decode_objects(contents, arrays), dtype=dtype)
        case {"arrow": member}:
            return pd.Series(pd.arrays.ArrowExtensionArray(_read_arrow(arrays[member])["values"]))
        case {"pandas": [member, zone_is_dateutil]}:
            table = _read_arrow(arrays[member])
            column = table.to_pandas()["values"]
            return column.dt.tz_convert(f"dateutil/{table['values'].type.tz}") if zone_is_dateutil else column
    raise ValueError(f"it has a column tagged {list(saved)}")


def encode_objects(values: list[Any], arrays: ArrayStore) -> Any:
    """Python objects of any mix of types. Each type's values are saved together, beside every value's type."""
    if all(type(value) in _IN_JSON for value in values):
        return values
    values = [_as_base_type(value) for value in values]
    groups: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
    keys = [_type_key(value) for value in values]
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    numbers = {key: number for number, key in enumerate(groups)}
    return {
        "groups": [_encode_one_type(group, arrays) for group in groups.values()],
        "group of each": arrays.add([numbers[key] for key in keys]),
    }


def decode_objects(saved: Any, arrays: Arrays) -> list[Any]:
    if isinstance(saved, list):
        return saved
    groups = [iter(_decode_one_type(group, arrays)) for group in saved["groups"]]
    return [next(groups[number]) for number in arrays[saved["group of each"]]]


def _as_base_type(value: Any) -> Any:
    """A `StrEnum`, a `Counter` or a named tuple is saved as the plain value that it equals."""
    if isinstance(value, bool | np.generic):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Path):  # as a pure path, which equals it and opens on any system
        return PurePath(value)
    base = next((cls for cls in (int, float, *_COLLECTIONS.values()) if isinstance(value, cls)), None)
    return value if base is None else base(value)


def _type_key(value: Any) -> tuple[Any, ...]:
    """Equal for values that one typed array can hold."""
    if type(value) in _IN_PANDAS:
        return type(value), str(pd.array([value]).dtype)
    return type(value), str(getattr(value, "dtype", None)), str(getattr(value, "tzinfo", None))


def _encode_one_type(values: list[Any], arrays: ArrayStore) -> dict[str, Any]:
    cls = type(values[0])
    name = cls.__name__
    if cls in _IN_JSON:
        return {"json": values}
    if values[0] is _GAPS.get(name):
        return {"gaps": [name, len(values)]}
    if cls is _AS_TEXT.get(name):
        return {"text": [name, [str(value) for value in values]]}
    if cls is _COLLECTIONS.get(name):
        members = [list(value.items() if cls is dict else value) for value in values]
        flat = encode_objects(list(chain.from_iterable(members)), arrays)
        return {"collections": [name, [len(items) for items in members], flat]}
    if cls is np.ndarray:
        flat_array = np.concatenate([value.ravel() for value in values])
        flat_column = pd.Series(flat_array, dtype=object if flat_array.dtype.kind in "OUS" else None)
        return {
            "arrays": [[value.shape for value in values], flat_array.dtype.str, _encode_column(flat_column, arrays)]
        }
    if issubclass(cls, np.generic) and cls is not np.void:
        return {"numpy": arrays.add(values)}
    if cls in _IN_PANDAS:
        return {"pandas": _encode_column(pd.Series(pd.array(values)), arrays)}
    if cls in _IN_ARROW:
        try:
            table = pa.table({"values": values})
            if table["values"].to_pylist() == values:
                return {"arrow": _write_arrow(table, arrays)}
        except (pa.ArrowException, OverflowError):
            pass
    raise _cannot_save(f"the label or table value {values[0]!r}, a {name}")


def _decode_one_type(saved: dict[str, Any], arrays: Arrays) -> list[Any]:
    match saved:
        case {"json": values}:
            return values
        case {"gaps": [name, count]}:
            return [_GAPS[name]] * count
        case {"text": [name, texts]}:
            return [_AS_TEXT[name](text) for text in texts]
        case {"collections": [name, lengths, flat]}:
            members = iter(decode_objects(flat, arrays))
            return [_COLLECTIONS[name](islice(members, length)) for length in lengths]
        case {"arrays": [shapes, dtype, flat]}:
            flat_array = _decode_column(flat, arrays).to_numpy().astype(dtype)
            pieces = np.split(flat_array, np.cumsum([np.prod(shape, dtype=int) for shape in shapes])[:-1])
            return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        case {"numpy": member}:
            return list(arrays[member])
        case {"pandas": column}:
            return list(_decode_column(column, arrays))
        case {"arrow": member}:
            return _read_arrow(arrays[member])["values"].to_pylist()
    raise ValueError(f"it has values tagged {list(saved)}")


def _object_array(values: list[Any]) -> np.ndarray:
    """One element for each value, even where the values are sequences."""
    return np.fromiter(values, object, len(values))


def _write_arrow(table: pa.Table, arrays: ArrayStore) -> str:
    """An Arrow IPC stream, as an array of bytes."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return arrays.add(np.frombuffer(sink.getvalue(), np.uint8))


def _read_arrow(stream: np.ndarray) -> pa.Table:
    table = pa.ipc.open_stream(stream.tobytes()).read_all()
    table.validate(full=True)
    return table


def _cannot_save(what: str) -> DataError:
    return DataError(f"Cannot save {what}. Convert it to strings, numbers, dates or tuples of them.")
