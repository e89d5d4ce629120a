"""What the fits of all four skip-gram models have: predictions of a word's context, scores and vectors."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError
from ppl_models.core.scores import WordScore
from ppl_models.core.vectors import VectorReplicates, Vectors
from ppl_models.data.corpus import Corpus
from ppl_models.fitting.base import Fit, never_saved
from ppl_models.fitting.refits import Refit, Refits
from ppl_models.fitting.summaries import CorpusSummary, require_data
from ppl_models.mmsg.answers import export
from ppl_models.mmsg.answers.evaluate import WordEvaluator
from ppl_models.mmsg.answers.refits import N_REFITS, Halves, check_refits
from ppl_models.mmsg.answers.topics import rank_words
from ppl_models.mmsg.programs import BoundProgram
from ppl_models.mmsg.queries import Queries


class TextFit(Fit, ABC):
    """A subclass says how it predicts, what its vectors are, and how it is fitted again."""

    model: Any
    seed: int

    @property
    def corpus(self) -> Corpus:
        """The training text. A fit saved with `data=False` has none."""
        return require_data(self.trained_on)

    @property
    def vocabulary(self) -> pd.Index:
        """The words of the training text, most frequent first."""
        return self.evaluator.vocabulary

    @property
    def window(self) -> int:
        """The context words on each side."""
        return self.evaluator.window

    @cached_property
    def vectors(self) -> Vectors:
        """One vector for each word."""
        replicates = self._vector_replicates
        frequency = self.trained_on.counts.to_numpy()
        return Vectors(self.vocabulary, self._word_vectors(), replicates, frequency, progress=self.progress)

    @cached_property
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""
        return WordEvaluator(self.trained_on.counts, self.model.window, self._probabilities, self._refit_evaluator)

    def predict(
        self, words: Iterable[Hashable], contexts: Any = None, *, context_weight: float | None = None
    ) -> pd.DataFrame:
        """P(one more context word).

        Args:
            words: the input words.
            contexts: for each of them, a list of the words already seen around it. A dict or Series is joined to
                the index of `words`, or to the words themselves.
            context_weight: overrides the fit's own. At 1, a context counts as the papers have it.

        Returns:
            A row for each input word, and a column for each word of the vocabulary.
        """
        return self.evaluator.predict(words, contexts, context_weight)

    def score(
        self, test: Corpus | pd.DataFrame, context: bool = True, *, n_queries: int = 10_000, seed: int = 0
    ) -> WordScore:
        """Hide one context word of a token, and predict it from the token and the rest of its context.

        Args:
            test: a held-out corpus. Or the queries themselves, as a table with the columns word, target and context.
            context: false predicts from the input word alone.
            n_queries: the most tokens to draw from a corpus.
            seed: decides which are drawn, and which word is hidden.

        Returns:
            The mean log-likelihood and reciprocal rank of the hidden words, with their standard errors.
        """
        return self.evaluator.score(test, context, n_queries=n_queries, seed=seed)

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

    @abstractmethod
    def program(self) -> BoundProgram:
        """The plain NumPyro program that was fitted, with the priors and the power that were given or chosen.

        Returns:
            The program, and its arguments for the training text.
        """

    def without_data(self) -> Self:
        return replace(self, trained_on=CorpusSummary.of(self.corpus)) if self.has_data else self  # type: ignore[type-var]

    @abstractmethod
    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        """(queries, words). A weight of None is the fit's own."""

    @abstractmethod
    def _word_vectors(self) -> np.ndarray: ...

    @abstractmethod
    def _fit_again(self, corpus: Corpus, seed: int) -> "TextFit":
        """The same model and method on other text, at the settings that this fit chose."""

    @abstractmethod
    def refitted_vectors(self, n_refits: int, executor: Executor | None) -> Iterable[np.ndarray]:
        """Internal: the words' vectors in each of the first refits. A text that is too short to halve has none."""

    @cached_property
    def halves(self) -> Halves:
        """Internal: what the refits are fitted to."""
        return Halves.of(self.corpus, self.window, self.seed)

    def _vector_replicates(self, source: str, n: int | None, executor: Executor | None) -> VectorReplicates:
        if source not in ("auto", "bootstrap"):
            return self.restarts.vector_replicates(source, n, executor)
        n = N_REFITS if n is None else n
        check_refits(n)
        if not self.halves.can_be_fitted(n):
            raise DataError("The text is too short to halve, so nothing shows how sure these neighbours are.")
        return VectorReplicates("bootstrap", self.refitted_vectors(n, executor), are_of_halves=True)

    def _vector_draws(self) -> Iterator[np.ndarray] | None:
        """The words' vectors in each posterior draw, if there are any."""
        return None

    @cached_property
    def restarts(self) -> Refits:
        """Internal: fits from other seeds."""
        return Refits(self._refit, self.trained_on, self.seed, self._vector_draws)

    def _refit(self, corpus: Corpus, seed: int) -> Refit:
        fit = self._fit_again(corpus, seed)
        return Refit(fit.vectors.values, fit.evaluator.gains)

    def _refit_evaluator(self, corpus: Corpus, seed: int) -> WordEvaluator:
        with never_saved():
            return self._fit_again(corpus, seed).evaluator
