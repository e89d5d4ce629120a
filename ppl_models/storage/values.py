"""Values as JSON. JSON's own values stand for themselves, and every other one becomes {tag: contents}.

record: a kind, such as "zie fit", and its fields by name
array: the name of a member of the archive
csr: the members with the data, indices and index pointers; the shape
tuple, dict: the items; the keys and the values
frame, index, label: a table, an index or one label. Each column is made of NumPy arrays or Arrow IPC streams.
prior: a family's name, and its arguments
missing: the name of something to be handed back to `load`
"""

from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.core.errors import Missing
from ppl_models.core.priors import FAMILIES
from ppl_models.storage import tables
from ppl_models.storage.container import Arrays, ArrayStore
from ppl_models.storage.records import is_built_in, to_record
from ppl_models.storage.version3 import RECORDS, Record


def encode(value: Any, arrays: ArrayStore, holds_code: bool = False) -> Any:
    """Where a field `holds_code`, the user's own objects are saved by name. Elsewhere they are refused."""

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays, holds_code) for item in items]

    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_) and not isinstance(value, np.timedelta64):
        return value.item()
    if cls is list:
        return each(value)
    if cls is tuple:
        return {"tuple": each(value)}
    if cls is dict:
        return {"dict": [encode(list(value), arrays), each(value.values())]}
    if cls is Missing:
        return {"missing": value.name}
    if FAMILIES.get(cls.__name__) is cls:
        arguments = {name: arrays.add(getattr(value, name)) for name in value.arg_constraints}
        return {"prior": [cls.__name__, arguments]}
    if holds_code and not is_built_in(value) and not isinstance(value, np.ndarray):
        return {"missing": getattr(value, "__name__", cls.__name__)}
    if record := to_record(value):
        fields = RECORDS[record.kind]
        contents = {name: encode(item, arrays, fields[name].holds_code) for name, item in record.fields.items()}
        return {"record": [record.kind, contents]}
    return _encode_data(value, arrays)


def _encode_data(value: Any, arrays: ArrayStore) -> Any:
    if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
        return {"array": arrays.add(value)}
    if isinstance(value, sparse.csr_array):
        return {"csr": [arrays.add(value.data), arrays.add(value.indices), arrays.add(value.indptr), value.shape]}
    if isinstance(value, pd.DataFrame):
        return {"frame": tables.encode_frame(value, arrays)}
    if isinstance(value, pd.Index):
        return {"index": tables.encode_index(value, arrays)}
    return {"label": tables.encode_objects([value], arrays)}


def decode(value: Any, arrays: Arrays) -> Any:
    """The inverse of `encode`, except that an object comes back as its `Record`."""
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"tuple": items}:
            return tuple(decode(items, arrays))
        case {"dict": [keys, items]}:
            return dict(zip(decode(keys, arrays), decode(items, arrays), strict=True))
        case {"missing": name}:
            return Missing(name)
        case {"prior": [family, arguments]}:
            return FAMILIES[family](**{name: arrays[member] for name, member in arguments.items()})
        case {"record": [kind, fields]}:
            return Record(kind, {name: decode(item, arrays) for name, item in fields.items()})
        case {"array": member}:
            return arrays[member]
        case {"csr": [data, indices, indptr, shape]}:
            return sparse.csr_array((arrays[data], arrays[indices], arrays[indptr]), shape=tuple(shape))
        case {"frame": contents}:
            return tables.decode_frame(contents, arrays)
        case {"index": contents}:
            return tables.decode_index(contents, arrays)
        case {"label": contents}:
            return tables.decode_objects(contents, arrays)[0]
    raise ValueError(f"it has a value tagged {list(value)}")
