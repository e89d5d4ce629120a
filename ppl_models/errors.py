"""How the library says that something is wrong with the data."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from types import FrameType

import numpy as np
import pandas as pd

_PACKAGE = str(Path(__file__).parent)
_quiet = ContextVar("quiet", default=False)


class DataError(ValueError):
    """The data, or a file, cannot be used as it is. The message names the cause and the fix."""


class DataWarning(UserWarning):
    """Something in the data was merged, left out or looks suspect."""


def report(message: str) -> None:
    """Raise a `DataWarning` at the user's own line."""
    if _quiet.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


@contextmanager
def quietly() -> Iterator[None]:
    """For refits, whose reports would repeat those of the first fit, or be about data that the user never saw."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def show(value: object) -> str:
    """`repr`, without NumPy's type names."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def some(values: Sequence[object] | pd.Index | np.ndarray, n: int = 5) -> str:
    """The first few values, for a message."""
    rest = f" and {len(values) - n:,} more" if len(values) > n else ""
    return ", ".join(map(show, islice(values, n))) + rest
