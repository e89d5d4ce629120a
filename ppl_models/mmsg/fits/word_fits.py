"""Fits of the two models that give each word one topic of its own."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.methods import MAP
from ppl_inference.posterior import Sites
from ppl_inference.runtime.executors import check_executor
from ppl_inference.svd import spectral_start
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Diagnosis, Finding
from ppl_models.core.errors import require_whole
from ppl_models.data.corpus import Corpus, windows
from ppl_models.fitting.base import with_settings
from ppl_models.fitting.summaries import CorpusSummary
from ppl_models.mmsg import programs
from ppl_models.mmsg.answers.evaluate import WordEvaluator
from ppl_models.mmsg.answers.refits import Remembered
from ppl_models.mmsg.fits.text_fit import TextFit
from ppl_models.mmsg.mixture import softmax_in_place
from ppl_models.mmsg.queries import Queries
from ppl_models.mmsg.training.vectors import fitted_priors, refit_vectors
from ppl_models.storage.records import saved_as

_SPECTRAL_DIM = 128


@saved_as("skip-gram fit", corpus="trained_on", params="_params")
@dataclass(frozen=True, eq=False, repr=False)
class SkipGramFit(TextFit):
    """What `SkipGram.fit` returns. Its `vectors` are the input vectors, and a context adds up those of all its words.

    Attributes:
        model, method, seed: what it was fitted with.
        trained_on: internal. The training `corpus`, or a summary of it.
        history: the loss after each epoch.
        stop_reason: why the run ended.
        prior_scale: that of the vectors' priors, where they were not given. An older file has None.
    """

    model: Any
    seed: int
    trained_on: Corpus | CorpusSummary
    method: MAP
    history: pd.DataFrame
    stop_reason: str
    _params: Sites
    prior_scale: float | None = None

    def __repr__(self) -> str:
        return f"SkipGramFit({len(self.vocabulary):,} words, dim {self.model.dim}; {self.stop_reason})"

    def program(self) -> programs.BoundProgram:
        priors = fitted_priors(self.model.priors, self.prior_scale, self.method)
        return programs.bound(programs.skip_gram, windows(self.corpus, self.window), dim=self.model.dim, priors=priors)

    def diagnose(self, restarts: int = 2, *, executor: Executor | None = None) -> Diagnosis:
        """Say in plain words whether to trust the fit, from refits on four fifths of the documents.

        Args:
            restarts: how many refits. Each takes about as long as the fit did, and 0 skips them.
            executor: runs the refits.

        Returns:
            The finding of each check.
        """
        check_executor(executor)
        by_refits = self.restarts.findings(restarts, self.evaluator.word_counts.to_numpy(), executor)
        return Diagnosis({"convergence": diagnosis.convergence(self.stop_reason)} | by_refits)

    def _word_vectors(self) -> np.ndarray:
        return self._params["input"]

    def refitted_vectors(self, n_refits: int, executor: Executor | None) -> list[np.ndarray]:
        return self._vectors_of_halves.first(n_refits, executor)

    @cached_property
    def _vectors_of_halves(self) -> Remembered[np.ndarray]:
        def job_for(number: int) -> Callable[[], np.ndarray]:
            text = self.halves.text_of(number)
            settings = self.model.vector_settings, text.n_words, 1.0, self.method
            return partial(refit_vectors, *settings, text, text.tokens, self.halves.seed_of(number))

        return Remembered(job_for, on_threads=False)

    def _fit_again(self, corpus: Corpus, seed: int) -> TextFit:
        require_whole(self.method)
        return with_settings(self.model).fit(corpus, self.method, seed)  # the copy checks that no prior is missing

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        pooled = queries.cues(context_weight) @ self._params["input"]
        return softmax_in_place(pooled @ self._params["output"].T + self._params["bias"])


@saved_as("skip-gram topic model fit", corpus="trained_on", beta="_beta", table="_kept_table")
@dataclass(frozen=True, eq=False, repr=False)
class SkipGramTopicModelFit(TextFit):
    """What `SkipGramTopicModel.fit` returns. With a context, it averages the topics of all the words.

    The model has no vectors of its own: `vectors` are a 128-dimensional SVD of its table of counts.

    Attributes:
        model, seed: what it was fitted with.
        trained_on: internal. The training `corpus`, or a summary of it.
    """

    model: Any
    seed: int
    trained_on: Corpus | CorpusSummary
    _beta: np.ndarray
    _kept_table: sparse.csr_array | None = None  # where there is no corpus to count it from

    def __repr__(self) -> str:
        return f"SkipGramTopicModelFit({len(self.vocabulary):,} words, prior strength {self._beta.sum():.3g})"

    @property
    def word_prior(self) -> pd.Series:
        """The Dirichlet's concentration, as it was given or chosen."""
        return pd.Series(self._beta, self.vocabulary, name="word_prior", copy=True)

    def program(self) -> programs.BoundProgram:
        return programs.bound(programs.skip_gram_topic_model, windows(self.corpus, self.window), beta=self._beta)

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
        return _spectral_vectors(self._table, self.seed)

    def refitted_vectors(self, n_refits: int, executor: Executor | None) -> list[np.ndarray]:
        return self._vectors_of_halves.first(n_refits, executor)

    @cached_property
    def _vectors_of_halves(self) -> Remembered[np.ndarray]:
        def job_for(number: int) -> Callable[[], np.ndarray]:
            text = self.halves.text_of(number)
            return partial(_spectral_vectors, text.context_counts(text.tokens, text.n_words), self.seed)

        return Remembered(job_for, on_threads=False)

    def _fit_again(self, corpus: Corpus, seed: int) -> TextFit:
        return replace(self, trained_on=corpus, seed=seed, _kept_table=None)

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        cues = queries.cues(context_weight)
        cue_shares = sparse.diags_array(1 / cues.sum(axis=1)) @ cues
        totals = (self._table.sum(axis=1, dtype=float) + self._beta.sum()).astype(np.float32)
        weights = cue_shares @ sparse.diags_array(1 / totals)
        return (weights @ self._table).toarray() + np.outer(weights.sum(axis=1), self._beta.astype(np.float32))


def _spectral_vectors(table: sparse.csr_array, seed: int) -> np.ndarray:
    return spectral_start(table, _SPECTRAL_DIM, np.random.default_rng(seed))["input"]
