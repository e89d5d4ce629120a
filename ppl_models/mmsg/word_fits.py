"""Fits of the two models that give each word one topic of its own."""

from collections.abc import Hashable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.methods import MAP
from ppl_inference.nce import spectral_start
from ppl_inference.posterior import Sites
from ppl_models.data.corpus import Corpus, windows
from ppl_models.diagnosis import Diagnosis, Finding
from ppl_models.mmsg.mixture import normalise
from ppl_models.mmsg.predictor import CorpusFit, rank_words
from ppl_models.mmsg.queries import Queries
from ppl_models.storage import require_whole, storable

if TYPE_CHECKING:
    from ppl_models.mmsg.models import SkipGram, SkipGramTopicModel

_SPECTRAL_DIM = 128


@dataclass(frozen=True, eq=False, repr=False)
class _WordFit(CorpusFit):
    model: Any
    seed: int
    corpus: Corpus

    @property
    def window(self) -> int:
        return self.model.window

    @property
    def _training_data(self) -> Corpus:
        return self.corpus

    def top_words(self, word: Hashable, n: int = 10, by: str = "probability") -> pd.Series:
        """The top words of `word`'s own topic, by "probability" or by "distinctiveness"."""
        probabilities = self.predict([word]).to_numpy()[0]
        return rank_words(probabilities, self._word_counts, n, by)

    def to_arviz(self, words: Iterable[Hashable] | None = None) -> Any:
        """The `similarity` of pairs of `words`, by default the five most frequent, as a single draw."""
        return self._similarity_export(words)


@storable
@dataclass(frozen=True, eq=False, repr=False)
class SkipGramFit(_WordFit):
    """What `SkipGram.fit` returns. With a context, it adds the input vectors of all the words.

    Those are its `vectors` too.
    """

    model: "SkipGram"
    method: MAP
    history: pd.DataFrame
    stop_reason: str
    _params: Sites

    def __repr__(self) -> str:
        return f"SkipGramFit({len(self.vocabulary):,} words, dim {self.model.dim}; {self.stop_reason})"

    def diagnose(self, restarts: int = 2, *, executor: Executor | None = None) -> Diagnosis:
        """Say in plain words whether to trust the fit, from `restarts` refits on four fifths of the documents."""
        return Diagnosis(self._diagnose_by_refits(restarts, self._word_counts.to_numpy(), executor))

    def _point_vectors(self) -> tuple[pd.Index, np.ndarray]:
        return self.vocabulary, self._params["input"]

    def _refit(self, data: Corpus, seed: int) -> "SkipGramFit":
        require_whole(self.method)
        return replace(self.model).fit(data, self.method, seed)  # `replace` checks that no prior is missing

    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        pooled = queries.with_words(1.0 if context_weight is None else context_weight) @ self._params["input"]
        return normalise(pooled @ self._params["output"].T + self._params["bias"])


@storable
@dataclass(frozen=True, eq=False, repr=False)
class SkipGramTopicModelFit(_WordFit):
    """What `SkipGramTopicModel.fit` returns. With a context, it averages the topics of all the words.

    The model has no vectors of its own: `vectors` are a 128-dimensional SVD of its table of counts.
    """

    model: "SkipGramTopicModel"
    _beta: np.ndarray

    def __repr__(self) -> str:
        return f"SkipGramTopicModelFit({len(self.vocabulary):,} words, prior strength {self._beta.sum():.3g})"

    @property
    def word_prior(self) -> pd.Series:
        """The Dirichlet's concentration, as it was given or chosen."""
        return pd.Series(self._beta, self.vocabulary, name="word_prior", copy=True)

    def diagnose(self) -> Diagnosis:
        return Diagnosis({"convergence": Finding(True, "The posterior has a closed form, so no run can go wrong.")})

    @cached_property
    def _table(self) -> sparse.csr_array:
        """(input word, context word) counts."""
        text = windows(self.corpus, self.window)
        return text.context_counts(text.tokens, text.n_words)

    def _point_vectors(self) -> tuple[pd.Index, np.ndarray]:
        return self.vocabulary, spectral_start(self._table, _SPECTRAL_DIM, np.random.default_rng(self.seed))["input"]

    def _refit(self, data: Corpus, seed: int) -> "SkipGramTopicModelFit":
        return replace(self, corpus=data, seed=seed)

    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        cues = queries.with_words(1.0 if context_weight is None else context_weight)
        totals = (self._table.sum(axis=1, dtype=float) + self._beta.sum()).astype(np.float32)
        weights = sparse.diags_array(1 / cues.sum(axis=1)) @ cues @ sparse.diags_array(1 / totals)
        return (weights @ self._table).toarray() + np.outer(weights.sum(axis=1), self._beta.astype(np.float32))
