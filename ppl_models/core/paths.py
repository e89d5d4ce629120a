"""The paths that users give."""

import os
from pathlib import Path

PathLike = str | os.PathLike[str]


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Expected the path of a file, not a {type(path).__name__}.")
    return Path(os.path.expanduser(path))
