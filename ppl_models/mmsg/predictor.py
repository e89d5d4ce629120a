"""What the fits of all four models, and a blend of them, have in common: they predict a word's context."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any

import pandas as pd

from ppl_models.core.scores import WordScore
from ppl_models.data.corpus import Corpus
from ppl_models.fitting.base import Saveable
from ppl_models.mmsg.evaluate import WordEvaluator


class Predictor(Saveable, ABC):
    @property
    @abstractmethod
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""

    @property
    def vocabulary(self) -> pd.Index:
        """The words of the training text, most frequent first."""
        return self.evaluator.vocabulary

    @property
    def window(self) -> int:
        """The context words on each side."""
        return self.evaluator.window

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
