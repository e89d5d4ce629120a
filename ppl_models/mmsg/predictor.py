"""What the fits of all four models have in common: they predict a word's context."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.diagnostics import to_arviz
from ppl_inference.settings import check_choice, check_count
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.data.interactions import MAX_DENSE_CELLS, check_dense
from ppl_models.fits import Fit, Scorer
from ppl_models.labels import as_index, largest
from ppl_models.mmsg.queries import Queries, read_queries, sample_queries
from ppl_models.scores import WordScore, summarise
from ppl_models.vectors import chosen_positions, similarity_draws


class Predictor(Scorer):
    @property
    def vocabulary(self) -> pd.Index:
        return self._word_counts.index

    @property
    @abstractmethod
    def _word_counts(self) -> pd.Series:
        """How often each word occurs in the training text."""

    @property
    @abstractmethod
    def window(self) -> int: ...

    @abstractmethod
    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        """(queries, vocabulary) probabilities."""

    def predict(
        self, words: Iterable[Hashable], contexts: Any = None, *, context_weight: float | None = None
    ) -> pd.DataFrame:
        """P(one more context word), with a row for each input word and a column for each word.

        Args:
            words: the input words.
            contexts: for each of them, a list of the words already seen around it.
            context_weight: overrides the fit's own. At 1, a context counts as the papers have it.
        """
        if isinstance(words, str):
            words, contexts = [words], None if contexts is None else [contexts]
        index = as_index(words)
        check_dense((len(index), len(self.vocabulary)), "Ask for fewer words at a time, or use `score`.")
        queries = Queries.from_labels(self.vocabulary, index, contexts)
        table = self._predict(queries, check_weight(context_weight)).astype(float)
        return pd.DataFrame(table / table.sum(axis=1, keepdims=True), index, self.vocabulary)

    def score(
        self, test: Corpus | pd.DataFrame, context: bool = True, *, n_queries: int = 10_000, seed: int = 0
    ) -> WordScore:
        """Hide one context word of a token, and predict it from the token and the rest of its context.

        Args:
            test: a corpus, from which up to `n_queries` tokens are drawn with `seed`. Or the queries
                themselves, as a table with the columns word, target and context.
            context: false predicts from the input word alone.
        """
        check_count("n_queries", n_queries)
        if isinstance(test, pd.DataFrame):
            queries, targets, units = read_queries(test, self.vocabulary)
            index, unknown = test.index, len(test) - len(queries)
        else:
            known = known_words(test, self.vocabulary)
            text = windows(known, self.window)
            queries, targets, units = sample_queries(text, n_queries, np.random.default_rng(seed))
            index, unknown = test.ids, test.n_tokens - known.n_tokens
        queries = queries if context else queries.without_context()

        log_p, reciprocal = np.zeros((2, len(queries)))
        step = max(MAX_DENSE_CELLS // 2 // len(self.vocabulary), 1)
        for part in (slice(start, start + step) for start in range(0, len(queries), step)):
            table = self._predict(queries[part], None)
            true = np.take_along_axis(table, targets[part, None], axis=1)
            log_p[part] = np.log(true[:, 0])
            reciprocal[part] = 1 / ((table > true).sum(axis=1) + ((table == true).sum(axis=1) + 1) / 2)

        counts, by_row = np.bincount(units, minlength=len(index)), pd.DataFrame(index=index)
        for name, values in (("log_likelihood", log_p), ("mrr", reciprocal)):
            by_row[name] = np.where(counts, np.bincount(units, values, len(index)), np.nan)
            by_row[f"n_{name}"] = counts
        return WordScore(**summarise(by_row), n_scored=len(queries), n_unknown=unknown, by_row=by_row)

    def _baselines(self, test: Any, **options: Any) -> dict[str, pd.DataFrame]:
        return {"frequency": _Frequency(self).score(test, **options).by_row}


class CorpusFit(Predictor, Fit):
    """A predictor that was fitted to a corpus, and keeps it."""

    @cached_property
    def _word_counts(self) -> pd.Series:
        return self._training_data.counts

    def _gains(self, data: Any, **options: Any) -> tuple[np.ndarray, np.ndarray] | None:
        return super()._gains(data, context=False, n_queries=4000)  # adding up a context's vectors is no likelihood

    def _similarity_export(self, words: Iterable[Hashable] | None, **groups: dict[str, np.ndarray]) -> Any:
        chosen = chosen_positions(self.vocabulary, self._word_counts.to_numpy(), words)
        pairs, cosines = similarity_draws([self.vectors.values], self.vocabulary, chosen)
        return to_arviz(
            {"posterior": {"similarity": cosines[None]}, **groups}, {"pair": pairs}, {"similarity": ["pair"]}, {}
        )


class _Frequency(Predictor):
    """Predicts every word at its training frequency, whatever the query."""

    def __init__(self, fit: Predictor) -> None:
        self._fit = fit

    @property
    def _word_counts(self) -> pd.Series:
        return self._fit._word_counts

    @property
    def window(self) -> int:
        return self._fit.window

    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        counts = self._word_counts.to_numpy()
        return np.broadcast_to(counts / counts.sum(), (len(queries), len(counts)))


def check_weight(context_weight: float | None) -> float | None:
    if context_weight is not None and not 0 <= context_weight < np.inf:
        raise ValueError(f"`context_weight` must be a finite number of at least 0, not {context_weight!r}.")
    return context_weight


def rank_words(probabilities: np.ndarray, counts: pd.Series, n: int, by: str) -> pd.Series:
    """A topic's top words, by probability or by p log(p / frequency), their part of its divergence."""
    check_choice("by", by, ("probability", "distinctiveness"))
    scores = probabilities.astype(float)
    if by == "distinctiveness":
        scores = scores * np.log(np.maximum(scores, 1e-300) * counts.sum() / np.maximum(counts.to_numpy(), 1))
    best = largest(scores, n)
    return pd.Series(scores[best], counts.index[best], name=by)
