"""Fits of the two models that give each word one topic of its own."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.methods import MAP
from ppl_inference.posterior import Sites
from ppl_inference.runtime.executors import check_executor
from ppl_inference.softmax.spectral import spectral_start
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Diagnosis, Finding
from ppl_models.core.missing import require_whole
from ppl_models.core.vectors import Vectors
from ppl_models.data.corpus import Corpus, windows
from ppl_models.fitting.base import Fit, run_facts, with_settings
from ppl_models.fitting.refits import Refit, Refits
from ppl_models.fitting.storable import never_saved
from ppl_models.fitting.summaries import CorpusSummary, require_data
from ppl_models.meaning.words import rank_words
from ppl_models.mmsg import export
from ppl_models.mmsg.evaluate import WordEvaluator
from ppl_models.mmsg.mixture import softmax_in_place
from ppl_models.mmsg.predictor import Predictor
from ppl_models.mmsg.queries import Queries
from ppl_models.storage.records import saved_as

_SPECTRAL_DIM = 128


@dataclass(frozen=True, eq=False, repr=False)
class _WordFit(Predictor, Fit):
    model: Any
    seed: int
    trained_on: Corpus | CorpusSummary

    @property
    def corpus(self) -> Corpus:
        """The training text. A fit saved with `data=False` has none."""
        return require_data(self.trained_on)

    @cached_property
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""
        return WordEvaluator(
            self.trained_on.counts,
            self.model.window,
            self._probabilities,
            self._refit_evaluator,
            progress=self._progress,
        )

    @cached_property
    def vectors(self) -> Vectors:
        """One vector for each word."""
        return Vectors(
            self.vocabulary,
            self._word_vectors(),
            self._refits.vector_replicates,
            self.trained_on.counts.to_numpy(),
            progress=self._progress,
        )

    def top_words(self, word: Hashable, n: int = 10, by: str = "probability") -> pd.Series:
        """The words that are likeliest in a word's context.

        Args:
            word: one of the vocabulary.
            n: how many words.
            by: "probability", or "distinctiveness", which is p log(p / the word's frequency in the corpus).

        Returns:
            That measure by word, highest first.
        """
        probabilities = self.predict([word]).to_numpy()[0]
        return rank_words(probabilities, self.evaluator.word_counts, n, by)

    def to_arviz(self, words: Iterable[Hashable] | None = None) -> Any:
        """The `similarity` of pairs of words, as a single draw.

        Args:
            words: the default is the five most frequent.

        Returns:
            An `InferenceData` on ArviZ 0.23, and a `DataTree` on 1.x.
        """
        return export.similarities(self.vectors.values, self.evaluator.word_counts, words).to_arviz()

    def _facts(self) -> dict[str, object]:
        return run_facts(self) | {"trained on": self.trained_on}

    def without_data(self) -> Self:
        return replace(self, trained_on=CorpusSummary.of(self.corpus)) if self.has_data else self

    @property
    def _progress(self) -> bool | None:
        return None

    @cached_property
    def _refits(self) -> Refits:
        return Refits(self._refit, self.trained_on, self.seed)

    def _refit(self, corpus: Corpus, seed: int) -> Refit:
        fit = self._fit_again(corpus, seed)
        return Refit(fit.vectors.values, fit.evaluator.gains)

    def _refit_evaluator(self, corpus: Corpus, seed: int) -> WordEvaluator:
        return self._fit_again(corpus, seed).evaluator

    @abstractmethod
    def _fit_again(self, corpus: Corpus, seed: int) -> "_WordFit": ...

    @abstractmethod
    def _word_vectors(self) -> np.ndarray: ...

    @abstractmethod
    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray: ...


@saved_as("skip-gram fit", corpus="trained_on", params="_params")
@dataclass(frozen=True, eq=False, repr=False)
class SkipGramFit(_WordFit):
    """What `SkipGram.fit` returns. Its `vectors` are the input vectors, and a context adds up those of all its words.

    Attributes:
        model, method, seed: what it was fitted with.
        trained_on: internal. The training `corpus`, or a summary of it.
        history: the loss after each epoch.
        stop_reason: why the run ended.
    """

    method: MAP
    history: pd.DataFrame
    stop_reason: str
    _params: Sites

    def __repr__(self) -> str:
        return f"SkipGramFit({len(self.vocabulary):,} words, dim {self.model.dim}; {self.stop_reason})"

    def diagnose(self, restarts: int = 2, *, executor: Executor | None = None) -> Diagnosis:
        """Say in plain words whether to trust the fit, from refits on four fifths of the documents.

        Args:
            restarts: how many refits. Each takes about as long as the fit did, and 0 skips them.
            executor: runs the refits.

        Returns:
            The finding of each check.
        """
        check_executor(executor)
        by_refits = self._refits.findings(restarts, self.evaluator.word_counts.to_numpy(), executor)
        return Diagnosis({"convergence": diagnosis.convergence(self.stop_reason)} | by_refits)

    @property
    def _progress(self) -> bool | None:
        return self.method.progress

    def _word_vectors(self) -> np.ndarray:
        return self._params["input"]

    def _fit_again(self, corpus: Corpus, seed: int) -> _WordFit:
        require_whole(self.method)
        with never_saved():
            return with_settings(self.model).fit(corpus, self.method, seed)  # the copy checks that no prior is missing

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        pooled = queries.cues(context_weight) @ self._params["input"]
        return softmax_in_place(pooled @ self._params["output"].T + self._params["bias"])


@saved_as("skip-gram topic model fit", corpus="trained_on", beta="_beta", table="_kept_table")
@dataclass(frozen=True, eq=False, repr=False)
class SkipGramTopicModelFit(_WordFit):
    """What `SkipGramTopicModel.fit` returns. With a context, it averages the topics of all the words.

    The model has no vectors of its own: `vectors` are a 128-dimensional SVD of its table of counts.

    Attributes:
        model, seed: what it was fitted with.
        trained_on: internal. The training `corpus`, or a summary of it.
    """

    _beta: np.ndarray
    _kept_table: sparse.csr_array | None = None  # where there is no corpus to count it from

    def __repr__(self) -> str:
        return f"SkipGramTopicModelFit({len(self.vocabulary):,} words, prior strength {self._beta.sum():.3g})"

    @property
    def word_prior(self) -> pd.Series:
        """The Dirichlet's concentration, as it was given or chosen."""
        return pd.Series(self._beta, self.vocabulary, name="word_prior", copy=True)

    def diagnose(self) -> Diagnosis:
        """Say in plain words whether to trust the fit.

        Returns:
            One finding, as counting has no run that could go wrong.
        """
        return Diagnosis({"convergence": Finding(True, "The posterior has a closed form, so no run can go wrong.")})

    @cached_property
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""
        return replace(super().evaluator, cue_counts=lambda: self._table)

    @cached_property
    def _table(self) -> sparse.csr_array:
        """(input word, context word) counts."""
        if self._kept_table is not None:
            return self._kept_table
        text = windows(self.corpus, self.window)
        table = text.context_counts(text.tokens, text.n_words)
        table.sort_indices()  # a row comes in the order of the text, which a file without the text must not show
        return table

    def without_data(self) -> Self:
        return replace(super().without_data(), _kept_table=self._table)

    def _word_vectors(self) -> np.ndarray:
        return spectral_start(self._table, _SPECTRAL_DIM, np.random.default_rng(self.seed))["input"]

    def _fit_again(self, corpus: Corpus, seed: int) -> _WordFit:
        return replace(self, trained_on=corpus, seed=seed, _kept_table=None)

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        cues = queries.cues(context_weight)
        cue_shares = sparse.diags_array(1 / cues.sum(axis=1)) @ cues
        totals = (self._table.sum(axis=1, dtype=float) + self._beta.sum()).astype(np.float32)
        weights = cue_shares @ sparse.diags_array(1 / totals)
        return (weights @ self._table).toarray() + np.outer(weights.sum(axis=1), self._beta.astype(np.float32))
