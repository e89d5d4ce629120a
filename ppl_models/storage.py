"""A fit as one `.npz` file: a JSON header that describes it, and the arrays that the header points to.

Nothing is pickled, and nothing that a file names is imported. A file can only ask for the classes marked
`storable` and the prior families in `FAMILIES`. Any other object is recorded by name, and comes back as a
`Missing` for the user to replace. docs/storage.md describes the format.
"""

import datetime
import hashlib
import inspect
import io
import json
import math
import os
import secrets
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpy.lib import format as npy
from scipy import sparse

from ppl_inference.annealing import Annealing
from ppl_inference.methods import EM, MAP, NUTS, SVI, Gibbs
from ppl_inference.posterior import Posterior
from ppl_models.errors import DataError

FORMAT, VERSION = "ppl-models", 1
MAX_BYTES = 32e9
FAMILIES = {
    family.__name__: family
    for family in (
        *(dist.Normal, dist.Laplace, dist.Cauchy, dist.StudentT, dist.Logistic, dist.Uniform, dist.Beta),
        *(dist.HalfNormal, dist.HalfCauchy, dist.LogNormal, dist.Gamma, dist.Exponential, dist.Dirichlet),
    )
}
_CLASSES: dict[str, type] = {c.__name__: c for c in (Annealing, EM, MAP, NUTS, SVI, Gibbs, Posterior)}
T = TypeVar("T", bound=type)


def storable(cls: T) -> T:
    """Let files hold this class. Its name and annotated attributes become part of the format."""
    _CLASSES[cls.__name__] = cls
    return cls


@dataclass(frozen=True)
class Missing:
    """Stands in a loaded fit for an object that the user made."""

    name: str


class MissingPart(ValueError):
    """A loaded fit was asked for something that needs a part that was not handed back."""


def require_whole(method: object) -> None:
    if names := [name for name, value in vars(method).items() if isinstance(value, Missing)]:
        raise MissingPart(f"The method's {' and '.join(names)} was not saved. Pass `method=` to `load`.")


def write(fit: object, path: str | os.PathLike[str], compress: bool = True) -> None:
    """Write to exactly `path`. An earlier file there stays whole until the new one is."""
    path, arrays = Path(path), dict[str, Any]()
    libraries = {name: metadata.version(name) for name in ("ppl-models", "numpyro", "jax", "numba", "numpy")}
    header = {"format": FORMAT, "version": VERSION, "libraries": libraries, "fit": _encode(fit, arrays)}
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: create the folder {path.parent} first.")
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            save = np.savez_compressed if compress else np.savez
            save(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Any:
    with open(path, "rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            _check_sizes(zipfile.ZipFile(file))
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] <= VERSION:
                return _decode(header["fit"], arrays)
        except Exception as error:  # damage can surface in zipfile, zlib, json, NumPy or pandas, as almost any error
            raise DataError(
                f"{path} is not a whole ppl-models fit ({error}). Copy it again, or save the fit anew."
            ) from error
    raise DataError(
        f"{path} is in format version {header['version']}, and this release reads up to {VERSION}. Upgrade ppl-models."
    )


def to_bytes(value: object) -> bytes:
    """For another process of this release."""
    file, arrays = io.BytesIO(), dict[str, Any]()
    np.savez(file, header=np.frombuffer(json.dumps(_encode(value, arrays)).encode(), np.uint8), **arrays)
    return file.getvalue()


def from_bytes(raw: bytes) -> Any:
    arrays = np.load(io.BytesIO(raw), allow_pickle=False)
    return _decode(json.loads(arrays["header"].tobytes()), arrays)


def _check_sizes(archive: zipfile.ZipFile) -> None:
    """NumPy allocates whatever an array's header declares, so that must be what the archive says it holds."""
    total = sum(member.file_size for member in archive.infolist())
    if total > MAX_BYTES:
        raise ValueError(f"it would unpack to {total / 1e9:.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f}")
    for member in archive.infolist():
        with archive.open(member) as file:
            formats = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
            shape, _, dtype = formats[npy.read_magic(file)](file)
            if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
                raise ValueError(f"{member.filename} declares the shape {shape}, which is not what it holds")


def fingerprint(value: object) -> str:
    """A hash of all that `write` would store."""
    arrays: dict[str, np.ndarray] = {}
    digest = hashlib.sha256(json.dumps(_encode(value, arrays)).encode())
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def state(instance: object) -> dict[str, Any]:
    """An object's stored attributes, without what it has cached."""
    return {name: getattr(instance, name) for name in _fields(type(instance))}


def _fields(cls: type) -> list[str]:
    return [name for base in reversed(cls.__mro__) for name in inspect.get_annotations(base) if name != "_"]


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON's own values stay as they are. Every other one becomes {kind: contents}."""

    def each(values: Any) -> list[Any]:
        return [_encode(item, arrays) for item in values]

    cls = type(value)
    match value:
        case np.datetime64() | np.timedelta64():
            return _encode(pd.Series([value]).iloc[0], arrays)
        case np.generic():
            return _encode(value.item(), arrays)
        case None | bool() | int() | float() | str():
            return value
        case list():
            return each(value)
        case tuple() if cls is tuple:  # an optax optimiser is a named tuple
            return {"tuple": each(value)}
        case dict():
            return {"dict": [each(pair) for pair in value.items()]}
        case np.ndarray() | jax.Array() if value.dtype != object:
            arrays[name := f"array_{len(arrays)}"] = np.asarray(value)
            return {"array": name}
        case sparse.csr_array():
            return {"csr": each([value.data, value.indices, value.indptr, value.shape])}
        case pd.DataFrame():
            return {"frame": each([value.index, value.columns, [column for _, column in value.items()]])}
        case pd.RangeIndex():
            return {"range": each([value.start, value.stop, value.step, value.name])}
        case pd.Index():
            return {"index": each([pd.Series(value, dtype=value.dtype), value.name])}
        case pd.Series(dtype=pd.CategoricalDtype()):  # a Series is only ever a column: its index is not kept
            return {"categorical": each([value.array.codes, value.cat.categories, value.cat.ordered])}
        case pd.Series(dtype=np.dtype()) if value.dtype != object:
            return _encode(value.to_numpy(), arrays)
        case pd.Series():
            return {"column": [[_encode_label(item, arrays) for item in value], str(value.dtype)]}
        case _ if FAMILIES.get(cls.__name__) is cls:
            arguments = {name: np.asarray(getattr(value, name)) for name in FAMILIES[cls.__name__].arg_constraints}
            return {"prior": each([cls.__name__, arguments])}
        case _ if _CLASSES.get(cls.__name__) is cls:
            return {"object": [cls.__name__, {name: _encode(x, arrays) for name, x in state(value).items()}]}
        case Missing():
            return {"missing": value.name}
    return _encode_time(value) or {"missing": getattr(value, "__name__", cls.__name__)}


def _encode_time(value: Any) -> dict[str, Any] | None:
    match value:
        case _ if value is pd.NA or value is pd.NaT:
            return {"na": None}
        case datetime.datetime():
            return {"timestamp": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.timedelta():
            return {"timedelta": pd.Timedelta(value).isoformat()}
        case pd.Period():
            return {"period": [str(value), value.freqstr]}
        case pd.Interval() if np.isreal(value.left) and not isinstance(value.left, pd.Timestamp | pd.Timedelta):
            return {"interval": [np.asarray(value.left).item(), np.asarray(value.right).item(), value.closed]}
    return None


def _encode_label(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Labels and table cells cannot be handed back later, so one that cannot be stored is an error."""
    encoded = _encode(value, arrays)
    if isinstance(encoded, dict) and "missing" in encoded:
        raise DataError(
            f"Cannot save the label or table value {value!r}, a {type(value).__name__}. "
            "Use strings, numbers, dates or tuples of them."
        )
    return encoded


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, contents),) = value.items()
    if kind == "object":
        cls, fields = _CLASSES[contents[0]], contents[1]
        instance: Any = object.__new__(cls)  # its checks ran when it was made, and would refuse a Missing
        vars(instance).update({name: _decode(fields[name], arrays) for name in _fields(cls)})
        return instance
    return arrays[contents] if kind == "array" else _BUILDERS[kind](_decode(contents, arrays))


def _frame(index: pd.Index, columns: pd.Index, values: list[Any]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(values)), index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(columns, axis=1)


_BUILDERS: dict[str, Any] = {
    "tuple": tuple,
    "dict": dict,
    "csr": lambda parts: sparse.csr_array(tuple(parts[:3]), shape=parts[3]),
    "frame": lambda parts: _frame(*parts),
    "range": lambda parts: pd.RangeIndex(*parts[:3], name=parts[3]),
    "index": lambda parts: pd.Index(parts[0], dtype=parts[0].dtype, name=parts[1], tupleize_cols=False),
    "categorical": lambda parts: pd.Categorical.from_codes(*parts),
    "column": lambda parts: pd.Series(parts[0], dtype=parts[1]),
    "prior": lambda parts: FAMILIES[parts[0]](**parts[1]),
    "missing": Missing,
    "na": lambda _: pd.NA,
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "timedelta": pd.Timedelta,
    "period": lambda parts: pd.Period(*parts),
    "interval": lambda parts: pd.Interval(*parts),
}
