"""An average of several fits' predictions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl_models.mmsg.predictor import Predictor
from ppl_models.mmsg.queries import Queries
from ppl_models.storage import storable


@storable
class Blend(Predictor):
    """The weighted mean of the predictions of skip-gram fits on one corpus. It has `predict` and `score`.

    A mixed membership fit generalises and `SkipGramTopicModel` remembers, so the two together predict better
    than either. The weights default to equal.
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
        parts = (f"{w:.2g} x {type(fit).__name__}" for w, fit in zip(self.weights, self.fits, strict=True))
        return f"Blend({' + '.join(parts)})"

    @property
    def _word_counts(self) -> pd.Series:
        return self.fits[0]._word_counts

    @property
    def window(self) -> int:
        return self.fits[0].window

    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        total = np.zeros((len(queries), len(self.vocabulary)), np.float32)
        for weight, fit in zip(self.weights, self.fits, strict=True):
            total += weight * fit._predict(queries, context_weight)
        return total
