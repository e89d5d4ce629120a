"""Progress bars for terminals and notebooks. A user's call says once, with `showing`, whether it wants them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakSet

from tqdm import tqdm

T = TypeVar("T")
DELAY = 2.0  # seconds before a bar appears, so that quick work shows none
_is_wanted: ContextVar[bool | None] = ContextVar("is_wanted", default=None)
_bars: WeakSet[tqdm] = WeakSet()  # a bar that has closed is disabled


@contextmanager
def showing(progress: bool | None) -> Iterator[None]:
    """Whether the work within shows bars. With None, it does only where a person is watching."""
    token = _is_wanted.set(progress)
    try:
        yield
    finally:
        _is_wanted.reset(token)


def progress_bar(description: str, unit: str, total: int | None, at_once: bool = False, **options: Any) -> tqdm:
    """A bar to update by hand. One within another is cleared when it ends.

    A notebook shows one at a time, all on one line, and keeps none.
    """
    in_notebook = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    is_wanted = _is_wanted.get()
    if is_wanted is None:
        is_wanted = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    if in_notebook and any(not bar.disable for bar in _bars):  # Jupyter cannot move up a line, and would add one
        is_wanted = False
    # A text bar needs no widget extension. Jupyter paints stderr red, so there it goes to stdout.
    options |= {"file": sys.stdout if in_notebook else sys.stderr, "delay": 0 if at_once else DELAY, "leave": None}
    if in_notebook:
        options |= {"position": 0, "leave": False}  # even within a bar of the user's own
    bar = tqdm(desc=description, unit=f" {unit}", total=total, disable=not is_wanted, **options)
    if is_wanted:
        _bars.add(bar)
    return bar


def tracked(items: Iterable[T], description: str, unit: str, total: int | None = None) -> Iterator[T]:
    """The items, with a bar that counts them."""
    return iter(progress_bar(description, unit, total, iterable=items))
