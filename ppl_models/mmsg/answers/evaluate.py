"""Predict a word's context, and score such predictions. All four models, and a blend of them, do this alike."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_count, check_flag, check_seed, check_type
from ppl_inference.runtime.progress import tracked
from ppl_models.core.diagnosis import Gains
from ppl_models.core.errors import check_dense
from ppl_models.core.scores import WordScore, summarise
from ppl_models.data.corpus import Corpus, known_words, n_unknown, windows
from ppl_models.data.labelled import as_table
from ppl_models.mmsg.answers.ranks import count_in_rows
from ppl_models.mmsg.queries import Queries, pair_with_contexts, read_queries, sample_queries

_GAIN_QUERIES = 4000
_CELLS_AT_ONCE = 25_000_000
_FEW_WORDS = 2000  # up to which a whole table is as quick as `judge`


@dataclass(frozen=True, eq=False)
class WordEvaluator:
    """One predictor of context words.

    Attributes:
        word_counts: how often each word occurs in the training text.
        probabilities: from queries, and a context weight or None for its own, to a (queries, words) table.
        refit: gives the same model's evaluator after a fit to another corpus, with a seed.
        cue_counts: for the counting model, gives its table of input words by context words.
        judge: from queries and targets to the targets' probabilities and ranks, where that needs no whole table.
    """

    word_counts: pd.Series
    window: int
    probabilities: Callable[[Queries, float | None], np.ndarray]
    refit: Callable[[Corpus, int], "WordEvaluator"] | None = None
    cue_counts: Callable[[], sparse.csr_array] | None = None
    judge: Callable[[Queries, np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None

    @property
    def vocabulary(self) -> pd.Index:
        return self.word_counts.index

    @property
    def scored_events(self) -> Hashable:
        """Equal for fits whose scores can be compared."""
        return "context words", frozenset(self.vocabulary), self.window

    def predict(self, words: Iterable[Hashable], contexts: Any, context_weight: float | None) -> pd.DataFrame:
        index, contexts = pair_with_contexts(words, contexts)
        shape = len(index), len(self.vocabulary)
        check_dense(shape, "Ask for fewer words at a time, or use `score`.")
        check_context_weight(context_weight)
        queries = Queries.from_labels(self.vocabulary, index, contexts)
        table = np.empty(shape)
        for part in self._parts(len(queries), "Predicting"):
            table[part] = self.probabilities(queries[part], context_weight)
        table /= table.sum(axis=1, keepdims=True)
        return pd.DataFrame(table, index, self.vocabulary, copy=False)

    def score(
        self, test: Corpus | pd.DataFrame, context: bool = True, *, n_queries: int = 10_000, seed: int = 0
    ) -> WordScore:
        check_flag("context", context)
        check_count("n_queries", n_queries)
        check_seed(seed)
        queries, targets, units, labels, n_unknown = self.read(test, n_queries, seed)
        probabilities, ranks = self._judge(queries if context else queries.without_context(), targets)

        counts = np.bincount(units, minlength=len(labels))
        by_row = pd.DataFrame(index=labels)
        for name, values in (("log_likelihood", np.log(probabilities)), ("mrr", 1 / ranks)):
            by_row[name] = np.where(counts, np.bincount(units, values, len(labels)), np.nan)
            by_row[f"n_{name}"] = counts
        if isinstance(test, Corpus) and test.unit is not None:
            by_row["unit"] = test.unit
        return WordScore(**summarise(by_row), n_scored=len(queries), n_unknown=n_unknown, by_row=by_row)

    def read(
        self, test: Corpus | pd.DataFrame, n_queries: int, seed: int
    ) -> tuple[Queries, np.ndarray, np.ndarray, pd.Index, int]:
        """The queries, their targets, each one's document or line, the labels of those, and how much was unknown."""
        if isinstance(test, pd.DataFrame | Mapping) or hasattr(test, "to_pandas"):
            table, _ = as_table(test, "test")
            queries, targets, lines = read_queries(table, self.vocabulary)
            return queries, targets, lines, table.index, len(table) - len(queries)
        known = known_words(test, self.vocabulary)
        queries, targets, documents = sample_queries(
            windows(known, self.window), n_queries, np.random.default_rng(seed)
        )
        return queries, targets, documents, test.ids, n_unknown(test, self.vocabulary)

    def baselines(self, test: Any, **options: Any) -> dict[str, pd.DataFrame]:
        """`WordScore.by_row` for predicting every word at its training frequency, under that baseline's name."""
        frequencies = self.word_counts.to_numpy() / self.word_counts.sum()

        def probabilities(queries: Queries, context_weight: float | None) -> np.ndarray:
            return np.broadcast_to(frequencies, (len(queries), len(frequencies)))

        return {"frequency": replace(self, probabilities=probabilities, judge=None).score(test, **options).by_row}

    def gains(self, test: Corpus) -> Gains:
        """Over that baseline, from the word alone: adding up a context's vectors is no likelihood."""
        options: dict[str, Any] = {"context": False, "n_queries": _GAIN_QUERIES}
        return Gains.between(self.score(test, **options).by_row, self.baselines(test, **options)["frequency"])

    def _judge(self, queries: Queries, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each target's probability and rank. Ties take the middle rank."""
        if self.judge is not None and len(self.vocabulary) > _FEW_WORDS:
            return self.judge(queries, targets)
        probabilities, ranks = np.zeros((2, len(queries)))
        for part in self._parts(len(queries), "Scoring"):
            table = self.probabilities(queries[part], None)
            of_target = np.take_along_axis(table, targets[part, None], axis=1)
            probabilities[part] = of_target[:, 0]
            ranks[part] = count_in_rows(table > of_target) + (count_in_rows(table == of_target) + 1) / 2
        return probabilities, ranks

    def _parts(self, n_queries: int, description: str) -> Iterator[slice]:
        step = max(_CELLS_AT_ONCE // len(self.vocabulary), 1)
        parts = [slice(start, start + step) for start in range(0, n_queries, step)]
        return tracked(parts, description, "batches")


def context_weight_for(given: float | None, default: float) -> float:
    check_context_weight(given)
    return default if given is None else given


def check_context_weight(context_weight: float | None) -> None:
    if context_weight is None:
        return
    check_type("context_weight", context_weight, Real, "a number of at least 0")
    if not 0 <= context_weight < np.inf:
        raise ValueError(f"`context_weight` must be a finite number of at least 0, not {context_weight!r}.")
