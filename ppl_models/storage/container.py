"""One `.npz` file: a JSON header, and the arrays that the header points to."""

import json
import math
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

MAX_BYTES = 32e9
Arrays = Mapping[str, np.ndarray]


class ArrayStore(dict[str, np.ndarray]):
    """The arrays of a file that is being written."""

    def add(self, array: Any) -> str:
        """Keep the array, and return the name by which the header points to it."""
        name = f"array_{len(self)}"
        self[name] = np.asarray(array)
        return name


def pack(file: IO[bytes], header: Any, arrays: Arrays, compress: bool) -> None:
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    save = np.savez_compressed if compress else np.savez
    save(file, **members)


def unpack(file: IO[bytes]) -> tuple[Any, Arrays]:
    """The header and the arrays, which are read from `file` as they are asked for."""
    arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
    _check_sizes(zipfile.ZipFile(file))
    return json.loads(arrays["header"].tobytes()), arrays


def _check_sizes(archive: zipfile.ZipFile) -> None:
    """NumPy allocates whatever an array's header declares, so that must be what the archive says it holds."""
    total = sum(member.file_size for member in archive.infolist())
    if total > MAX_BYTES:
        raise ValueError(f"it would unpack to {total / 1e9:.0f} GB, and the limit is {MAX_BYTES / 1e9:.0f}")
    header_readers = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
    for member in archive.infolist():
        with archive.open(member) as file:
            shape, _, dtype = header_readers[npy.read_magic(file)](file)
            if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
                raise ValueError(f"{member.filename} declares the shape {shape}, which is not what it holds")
