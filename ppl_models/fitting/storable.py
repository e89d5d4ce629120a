"""Refuse data that could not be saved before the work of a fit is spent on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ppl_models.storage import files

_may_be_saved = ContextVar("may_be_saved", default=True)


def require_storable(data: object) -> None:
    if _may_be_saved.get():
        files.check_storable(data)


@contextmanager
def never_saved() -> Iterator[None]:
    """Around the library's own fits, such as refits and folds, which no user gets to hold."""
    token = _may_be_saved.set(False)
    try:
        yield
    finally:
        _may_be_saved.reset(token)
