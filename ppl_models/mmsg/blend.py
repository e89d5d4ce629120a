"""An average of several fits' predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl_models.fitting.base import Saveable
from ppl_models.mmsg.evaluate import WordEvaluator
from ppl_models.mmsg.predictor import Predictor
from ppl_models.mmsg.queries import Queries
from ppl_models.storage.records import saved_as


@saved_as("blend")
@dataclass(init=False, eq=False, repr=False)
class Blend(Predictor, Saveable):
    """The weighted mean of the predictions of skip-gram fits. It has `predict`, `score` and `save`.

    A mixed membership fit generalises and `SkipGramTopicModel` remembers, so the two together predict better
    than either.

    Args:
        fits: fits to one corpus.
        weights: a number above 0 for each. The default is equal weights.
    """

    fits: tuple[Predictor, ...]
    weights: tuple[float, ...]

    def __init__(self, fits: Sequence[Predictor], weights: Sequence[float] | None = None) -> None:
        self.fits = tuple(fits)
        if not self.fits or not all(isinstance(fit, Predictor) for fit in self.fits):
            raise TypeError("`fits` must be a list of fitted skip-gram models.")
        if not all(fit.vocabulary.equals(self.vocabulary) for fit in self.fits):
            raise ValueError("The fits have different vocabularies. Fit them to the same corpus.")
        shares = np.ones(len(self.fits)) if weights is None else np.array(weights, float)
        if shares.shape != (len(self.fits),) or not np.all((shares > 0) & (shares < np.inf)):
            raise ValueError(f"`weights` needs a number above 0 for each of the {len(self.fits)} fits.")
        self.weights = tuple((shares / shares.sum()).tolist())

    def __repr__(self) -> str:
        parts = (f"{weight:.2g} x {type(fit).__name__}" for weight, fit in zip(self.weights, self.fits, strict=True))
        return f"Blend({' + '.join(parts)})"

    @cached_property
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""
        return replace(self.fits[0].evaluator, probabilities=self._probabilities)

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        total = np.zeros(queries.contexts.shape, np.float32)
        for weight, fit in zip(self.weights, self.fits, strict=True):
            total += weight * fit.evaluator.probabilities(queries, context_weight)
        return total
