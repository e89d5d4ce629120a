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

_PACKAGE = str(Path(__file__).parents[1])
_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)


class DataError(ValueError):
    """The data, or a file, cannot be used as it is. The message names the cause and the fix."""


class DataWarning(UserWarning):
    """Something in the data was merged, left out or looks suspect."""


def report(message: str) -> None:
    """Raise a `DataWarning` at the user's own line."""
    withheld = _withheld.get()
    if withheld is not None:
        withheld.append(message)
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, DataWarning, stacklevel=level)


@contextmanager
def quietly() -> Iterator[list[str]]:
    """Collect the reports and raise none. A refit's would repeat the first fit's, and a worker's would go unseen."""
    messages: list[str] = []
    token = _withheld.set(messages)
    try:
        yield messages
    finally:
        _withheld.reset(token)


def show(value: object) -> str:
    """`repr`, without NumPy's type names."""
    return repr(value.item() if isinstance(value, np.generic) else value)


def preview(values: Sequence[object] | pd.Index | np.ndarray, n: int = 5) -> str:
    """The first few values, for a message."""
    rest = f" and {len(values) - n:,} more" if len(values) > n else ""
    return ", ".join(map(show, islice(values, n))) + rest
