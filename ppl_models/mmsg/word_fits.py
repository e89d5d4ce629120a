"""Fits of the two models that give each word one topic of its own."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.diagnostics import to_arviz
from ppl_inference.methods import MAP
from ppl_inference.nce import spectral_start
from ppl_inference.posterior import Sites
from ppl_models.labels import largest, locate
from ppl_models.mmsg.mixture import normalise
from ppl_models.mmsg.predictor import Predictor, rank_words
from ppl_models.mmsg.queries import Queries
from ppl_models.storage import storable
from ppl_models.vectors import Vectors, similarity_draws

if TYPE_CHECKING:
    from ppl_models.mmsg.models import SkipGram, SkipGramTopicModel

_SPECTRAL_DIM = 128


@dataclass(frozen=True, eq=False, repr=False)
class _WordFit(Predictor):
    _vocabulary: pd.Index
    _counts: np.ndarray
    _window: int

    @property
    def _word_counts(self) -> pd.Series:
        return pd.Series(self._counts, self._vocabulary)

    @property
    def window(self) -> int:
        return self._window

    def top_words(self, word: Hashable, n: int = 10, by: str = "probability") -> pd.Series:
        """The top words of `word`'s own topic, by "probability" or by "distinctiveness"."""
        probabilities = self.predict([word]).to_numpy()[0]
        return rank_words(probabilities, self._word_counts, n, by)

    def to_arviz(self, words: Iterable[Hashable] | None = None) -> Any:
        """The `similarity` of pairs of `words`, by default the five most frequent, as a single draw."""
        chosen = largest(self._counts, 5) if words is None else locate(self.vocabulary, words, "word")
        pairs, cosines = similarity_draws([self.vectors.values], self.vocabulary, chosen)  # type: ignore[attr-defined]
        return to_arviz({"posterior": {"similarity": cosines[None]}}, {"pair": pairs}, {"similarity": ["pair"]}, {})


@storable
@dataclass(frozen=True, eq=False, repr=False)
class SkipGramFit(_WordFit):
    """What `SkipGram.fit` returns. With a context, it adds the input vectors of all the words."""

    model: "SkipGram"
    method: MAP
    seed: int
    history: pd.DataFrame
    stop_reason: str
    _params: Sites

    def __repr__(self) -> str:
        return f"SkipGramFit({len(self.vocabulary):,} words, dim {self.model.dim}; {self.stop_reason})"

    @cached_property
    def vectors(self) -> Vectors:
        """The words' input vectors."""
        return Vectors(self.vocabulary, self._params["input"])

    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        pooled = queries.with_words(1.0 if context_weight is None else context_weight) @ self._params["input"]
        return normalise(pooled @ self._params["output"].T + self._params["bias"])


@storable
@dataclass(frozen=True, eq=False, repr=False)
class SkipGramTopicModelFit(_WordFit):
    """What `SkipGramTopicModel.fit` returns. With a context, it averages the topics of all the words."""

    model: "SkipGramTopicModel"
    seed: int
    _beta: np.ndarray
    _table: sparse.csr_array  # (input word, context word) counts

    def __repr__(self) -> str:
        return f"SkipGramTopicModelFit({len(self.vocabulary):,} words, prior strength {self._beta.sum():.3g})"

    @property
    def word_prior(self) -> pd.Series:
        """The Dirichlet's concentration, as it was given or chosen."""
        return pd.Series(self._beta, self.vocabulary, name="word_prior", copy=True)

    @cached_property
    def vectors(self) -> Vectors:
        """A 128-dimensional SVD of the words' log-lift table. The model itself has no vectors."""
        start = spectral_start(self._table, _SPECTRAL_DIM, np.random.default_rng(self.seed))
        return Vectors(self.vocabulary, start["input"])

    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        cues = queries.with_words(1.0 if context_weight is None else context_weight)
        totals = (self._table.sum(axis=1, dtype=float) + self._beta.sum()).astype(np.float32)
        weights = sparse.diags_array(1 / cues.sum(axis=1)) @ cues @ sparse.diags_array(1 / totals)
        return (weights @ self._table).toarray() + np.outer(weights.sum(axis=1), self._beta.astype(np.float32))
