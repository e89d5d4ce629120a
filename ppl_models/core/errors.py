"""How the library says that something is wrong: with the data, its size, or what a loaded fit lacks."""

import math
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Self

import numpy as np
import pandas as pd

_PACKAGE = str(Path(__file__).parents[1])
_withheld: ContextVar[list[str] | None] = ContextVar("withheld", default=None)
MAX_DENSE_CELLS = 500_000_000  # of a result, which is in memory once
MAX_WORKING_CELLS = 150_000_000  # of a table that is worked on whole, and so is in memory several times over
MAX_PARAMETERS = 200_000_000
_BYTES_PER_PARAMETER = 80  # with the optimiser's state, and the few copies that early stopping keeps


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


@dataclass(frozen=True)
class Missing:
    """A part, prior, optimiser or guide that the user made, and has not handed back to `load`."""

    name: str


class MissingPart(ValueError):
    """A loaded fit was asked for something that needs a part that was not handed back."""


class MissingData(DataError):
    """A fit that was saved with `data=False` was asked for something that needs its training data."""

    @classmethod
    def saying(cls, alternative: str = "") -> Self:
        """The cause and the fix. `alternative` is a sentence on what the call can do without the data."""
        message = (
            "This needs the training data, and the fit was saved with `data=False`. "
            "Load a file that was saved with its data, or fit the model again."
        )
        return cls(f"{message} {alternative}".strip())


def require_whole(method: object) -> None:
    names = [name for name, value in vars(method).items() if isinstance(value, Missing)]
    if names:
        raise MissingPart(f"The method's {' and '.join(names)} was not saved. Pass `method=` to `load`.")


def check_dense(shape: tuple[int, int], advice: str, cell_bytes: int = 8, most: int = MAX_DENSE_CELLS) -> None:
    if shape[0] * shape[1] > most:
        gigabytes = shape[0] * shape[1] * cell_bytes / 1e9
        raise DataError(f"A table of {shape[0]:,} x {shape[1]:,} would take {gigabytes:.1f} GB. {advice}")


def check_parameters(shapes: Mapping[str, tuple[int, ...]], advice: str) -> None:
    size = sum(math.prod(shape) for shape in shapes.values())
    if size > MAX_PARAMETERS:
        gigabytes = size * _BYTES_PER_PARAMETER / 1e9
        raise ValueError(f"{size:,} parameters would take about {gigabytes:.0f} GB to fit. {advice}")
