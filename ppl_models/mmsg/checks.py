"""Checks of the arguments that several of the skip-gram models take."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

import numpy as np

from ppl_inference.arguments import check_count, check_type
from ppl_inference.gibbs.envelope import MAX_RADIUS
from ppl_models.data.corpus import Corpus, require_corpus
from ppl_models.storage.files import check_storable

_is_refit: ContextVar[bool] = ContextVar("is_refit", default=False)


def check_window(window: int) -> None:
    check_count("window", window)
    if window > MAX_RADIUS:
        raise ValueError(f"The models take a `window` of at most {MAX_RADIUS} on each side, not {window}. Lower it.")


def check_context_weight(context_weight: float | None) -> None:
    if context_weight is None:
        return
    check_type("context_weight", context_weight, Real, "a number of at least 0")
    if not 0 <= context_weight < np.inf:
        raise ValueError(f"`context_weight` must be a finite number of at least 0, not {context_weight!r}.")


def check_training_corpus(corpus: Corpus) -> None:
    """What a fit could not be saved with is refused before the work is done."""
    require_corpus(corpus)
    if not _is_refit.get():
        check_storable(corpus)


@contextmanager
def refitting() -> Iterator[None]:
    """Around a fit that the library makes for its own use, and never saves."""
    token = _is_refit.set(True)
    try:
        yield
    finally:
        _is_refit.reset(token)
