"""Predict a word's context, and score such predictions. All four models, and a blend of them, do this alike."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_count
from ppl_models.core.diagnosis import Gains
from ppl_models.core.labels import as_index
from ppl_models.core.limits import MAX_DENSE_CELLS, check_dense
from ppl_models.core.scores import WordScore, summarise
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.mmsg.queries import Queries, read_queries, sample_queries

_GAIN_QUERIES = 4000


@dataclass(frozen=True, eq=False)
class WordEvaluator:
    """One predictor of context words.

    Attributes:
        word_counts: how often each word occurs in the training text.
        probabilities: from queries, and a context weight or None for its own, to a (queries, words) table.
        refit: gives the same model's evaluator after a fit to another corpus, with a seed.
        cue_counts: for the counting model, gives its table of input words by context words.
    """

    word_counts: pd.Series
    window: int
    probabilities: Callable[[Queries, float | None], np.ndarray]
    refit: Callable[[Corpus, int], "WordEvaluator"] | None = None
    cue_counts: Callable[[], sparse.csr_array] | None = None

    @property
    def vocabulary(self) -> pd.Index:
        return self.word_counts.index

    @property
    def scored_events(self) -> Hashable:
        """Equal for fits whose scores can be compared."""
        return "context words", frozenset(self.vocabulary), self.window

    def predict(self, words: Iterable[Hashable], contexts: Any, context_weight: float | None) -> pd.DataFrame:
        if isinstance(words, str):
            words = [words]
            contexts = None if contexts is None else [contexts]
        index = as_index(words)
        check_dense((len(index), len(self.vocabulary)), "Ask for fewer words at a time, or use `score`.")
        check_context_weight(context_weight)
        queries = Queries.from_labels(self.vocabulary, index, contexts)
        table = self.probabilities(queries, context_weight).astype(float)
        return pd.DataFrame(table / table.sum(axis=1, keepdims=True), index, self.vocabulary)

    def score(
        self, test: Corpus | pd.DataFrame, context: bool = True, *, n_queries: int = 10_000, seed: int = 0
    ) -> WordScore:
        check_count("n_queries", n_queries)
        queries, targets, units, labels, n_unknown = self.read(test, n_queries, seed)
        log_likelihoods, reciprocal_ranks = self._judge(queries if context else queries.without_context(), targets)

        counts = np.bincount(units, minlength=len(labels))
        by_row = pd.DataFrame(index=labels)
        for name, values in (("log_likelihood", log_likelihoods), ("mrr", reciprocal_ranks)):
            by_row[name] = np.where(counts, np.bincount(units, values, len(labels)), np.nan)
            by_row[f"n_{name}"] = counts
        return WordScore(**summarise(by_row), n_scored=len(queries), n_unknown=n_unknown, by_row=by_row)

    def read(
        self, test: Corpus | pd.DataFrame, n_queries: int, seed: int
    ) -> tuple[Queries, np.ndarray, np.ndarray, pd.Index, int]:
        """The queries, their targets, each one's document or line, the labels of those, and how much was unknown."""
        if isinstance(test, pd.DataFrame):
            queries, targets, lines = read_queries(test, self.vocabulary)
            return queries, targets, lines, test.index, len(test) - len(queries)
        known = known_words(test, self.vocabulary)
        queries, targets, documents = sample_queries(
            windows(known, self.window), n_queries, np.random.default_rng(seed)
        )
        return queries, targets, documents, test.ids, test.n_tokens - known.n_tokens

    def baselines(self, test: Any, **options: Any) -> dict[str, pd.DataFrame]:
        """`WordScore.by_row` for predicting every word at its training frequency, under that baseline's name."""
        frequencies = self.word_counts.to_numpy() / self.word_counts.sum()

        def probabilities(queries: Queries, context_weight: float | None) -> np.ndarray:
            return np.broadcast_to(frequencies, (len(queries), len(frequencies)))

        return {"frequency": replace(self, probabilities=probabilities).score(test, **options).by_row}

    def gains(self, test: Corpus) -> Gains:
        """Over that baseline, from the word alone: adding up a context's vectors is no likelihood."""
        options: dict[str, Any] = {"context": False, "n_queries": _GAIN_QUERIES}
        return Gains.between(self.score(test, **options).by_row, self.baselines(test, **options)["frequency"])

    def _judge(self, queries: Queries, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each target's log-probability and reciprocal rank. Ties take the middle rank."""
        log_likelihoods, reciprocal_ranks = np.zeros((2, len(queries)))
        step = max(MAX_DENSE_CELLS // 2 // len(self.vocabulary), 1)
        for start in range(0, len(queries), step):
            part = slice(start, start + step)
            table = self.probabilities(queries[part], None)
            of_target = np.take_along_axis(table, targets[part, None], axis=1)
            n_above, n_tied = (table > of_target).sum(axis=1), (table == of_target).sum(axis=1)
            log_likelihoods[part] = np.log(of_target[:, 0])
            reciprocal_ranks[part] = 1 / (n_above + (n_tied + 1) / 2)
        return log_likelihoods, reciprocal_ranks


def check_context_weight(context_weight: float | None) -> None:
    if context_weight is not None and not 0 <= context_weight < np.inf:
        raise ValueError(f"`context_weight` must be a finite number of at least 0, not {context_weight!r}.")
