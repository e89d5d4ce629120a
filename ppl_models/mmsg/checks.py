"""Checks of the arguments that several of the skip-gram models take."""

from numbers import Real

import numpy as np

from ppl_inference.arguments import check_count, check_type
from ppl_inference.gibbs.envelope import MAX_RADIUS
from ppl_models.data.corpus import Corpus, require_corpus
from ppl_models.fitting.storable import require_storable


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
    require_storable(corpus)
