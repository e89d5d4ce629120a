"""Write a fit or a checkpoint to a file, and read it back."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any

from ppl_models.core.errors import DataError, quietly
from ppl_models.core.paths import as_path
from ppl_models.storage import container, values
from ppl_models.storage.container import Arrays, ArrayStore
from ppl_models.storage.records import NewerRecord, instantiate
from ppl_models.storage.version3 import VERSION
from ppl_models.storage.writing import replacing

FORMAT = "ppl-models"
Decoder = Callable[[Any, Arrays], Any]  # from a header's value and the arrays to records of the present version
_LIBRARIES = ("ppl-models", "numpyro", "jax", "numba", "numpy", "pandas", "pyarrow")


class _Outdated(Exception):
    """Only fits are migrated, and not checkpoints."""


def write(value: object, path: str | os.PathLike[str], compress: bool = True) -> None:
    """Write to exactly `path`."""
    arrays = ArrayStore()
    header = {
        "format": FORMAT,
        "version": VERSION,
        "libraries": {name: metadata.version(name) for name in _LIBRARIES},
        "fit": values.encode(value, arrays),
    }
    with replacing(as_path(path)) as file:
        container.pack(file, header, arrays, compress)


def check_storable(data: object) -> None:
    """Before a fit, so that no work is lost to a label or a column that `write` would refuse."""
    with quietly():
        values.encode(data, ArrayStore())


def read(path: str | os.PathLike[str], older: Mapping[int, Decoder] | None = None) -> Any:
    """A file of the present version, or of one for which `older` has a decoder."""
    decoders = {VERSION: values.decode, **(older or {})}
    with as_path(path).open("rb") as file:
        try:
            header, arrays = container.unpack(file)
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] > VERSION:
                raise NewerRecord(f"format version {header['version']}")
            if header["version"] not in decoders:
                raise _Outdated
            return instantiate(decoders[header["version"]](header["fit"], arrays))
        except _Outdated:
            raise DataError(f"{path} was written by an earlier release, and cannot be resumed. Delete it.") from None
        except NewerRecord as error:
            raise DataError(f"{path} has {error}, which this release does not know. Upgrade ppl-models.") from None
        except Exception as error:  # damage can surface in zipfile, zlib, json, NumPy or Arrow, as almost any error
            raise DataError(
                f"{path} is not a whole ppl-models fit ({error}). Copy it again, or save the fit anew."
            ) from error


def to_bytes(value: object) -> bytes:
    """For another process of this release."""
    file = io.BytesIO()
    arrays = ArrayStore()
    container.pack(file, values.encode(value, arrays), arrays, compress=False)
    return file.getvalue()


def from_bytes(raw: bytes) -> Any:
    return instantiate(values.decode(*container.unpack(io.BytesIO(raw))))


def fingerprint(value: object) -> str:
    """A hash of all that `write` would store."""
    arrays = ArrayStore()
    with quietly():
        digest = hashlib.sha256(json.dumps(values.encode(value, arrays)).encode())
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
