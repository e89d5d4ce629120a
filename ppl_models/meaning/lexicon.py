"""The questions about meaning that a corpus and its topics can answer, from labels to labelled tables."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_count, check_probability
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import locate
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.data.labelled import as_pandas
from ppl_models.meaning import concordance, neighbours
from ppl_models.meaning.change import MIN_COUNT, Changes, change_table
from ppl_models.meaning.groups import Grouping, independent_parts, unit_codes
from ppl_models.meaning.senses import Senses, find_senses
from ppl_models.meaning.shares import SenseComparison, compare_senses
from ppl_models.meaning.space import WordSpace

_REMEMBERED_SENSES = 256


class Lexicon:
    """The methods of the mixed membership fits that have the same names explain the arguments.

    Args:
        topic_words: for each chain, a (topics, words) table of counts.
        progress: the method's.
    """

    def __init__(self, corpus: Corpus, topic_words: Sequence[sparse.csr_array], progress: bool | None = None) -> None:
        self.corpus = corpus
        self.space = WordSpace(windows(corpus, 0), topic_words, progress)
        self._senses: dict[tuple[int, int], Senses] = {}

    def find(self, word: Hashable, n: int) -> Senses:
        check_count("n", n)
        key = self._one(word), n
        if key not in self._senses:
            if len(self._senses) == _REMEMBERED_SENSES:
                self._senses.clear()
            self._senses[key] = find_senses(self.space, *key)
        return self._senses[key]

    def senses(self, word: Hashable, n: int, token_topics: np.ndarray) -> pd.DataFrame:
        return concordance.sense_table(self.find(word, n), self.space, self.corpus, token_topics)

    def compare_senses(
        self, word: Hashable, n: int, table: pd.DataFrame, by: Any, period: int | None, unit: Any, seed: int
    ) -> SenseComparison:
        check_count("seed", seed, least=0)
        senses = self.find(word, n)
        changes = Changes(self.space, Grouping.read(self.corpus, by, period, unit))
        return compare_senses(table, concordance.sense_labels(senses, self.space), changes, senses.word, seed)

    def uses(self, word: Hashable, corpus: Corpus | None, n: int) -> pd.DataFrame:
        senses = self.find(word, n)
        if corpus is None:
            return concordance.concordance(senses, self.corpus, self.corpus, self.space.progress)
        return concordance.concordance(senses, corpus, known_words(corpus, self.corpus.vocabulary), self.space.progress)

    def changes(
        self, by: Any, period: int | None, unit: Any, words: Any, min_count: int, prob: float, seed: int
    ) -> pd.DataFrame:
        check_count("min_count", min_count)
        check_probability("prob", prob)
        check_count("seed", seed, least=0)
        chosen = None if words is None else self._many(words, "words")
        changes = Changes(self.space, Grouping.read(self.corpus, by, period, unit), min_count)
        return change_table(changes, self.corpus.vocabulary, chosen, prob, seed)

    def neighbours(
        self, word: Hashable, by: Any, n: int, period: int | None, unit: Any, min_count: int, prob: float, seed: int
    ) -> pd.DataFrame:
        check_count("n", n)
        check_count("min_count", min_count)
        check_probability("prob", prob)
        check_count("seed", seed, least=0)
        position = self._one(word)
        grouping = Grouping.read(self.corpus, by, period, unit)
        if not len(grouping.cells(self.space.text, self.space.positions(position)).sizes):
            raise DataError(f"No document that has {word!r} has a group. Give those documents one.")
        if np.delete(self.space.word_counts, position).max(initial=0) < min_count:
            raise DataError(f"No other word has {min_count} uses. Lower `min_count`.")
        places = neighbours.Places(self.space, self._for_each_token(grouping.unit), seed)
        return neighbours.neighbours_by_group(places, grouping, self.corpus.vocabulary, position, n, min_count, prob)

    def axis(self, positive: Any, negative: Any, words: Any, unit: Any, prob: float, seed: int) -> pd.DataFrame:
        check_probability("prob", prob)
        check_count("seed", seed, least=0)
        vocabulary = self.corpus.vocabulary
        poles = self._many(positive, "positive"), self._many(negative, "negative")
        if len(at_both_ends := np.intersect1d(*poles)):
            raise ValueError(f"{preview(vocabulary[at_both_ends])} is at both ends of the axis. Keep it at one.")
        chosen = np.flatnonzero(self.space.word_counts >= MIN_COUNT) if words is None else self._many(words, "words")
        if not len(chosen):
            raise DataError(f"No word has {MIN_COUNT} uses. Name the `words` to place.")

        if unit is None:
            token_units = independent_parts(self.space.text, np.arange(self.corpus.n_tokens))
        else:
            units = unit_codes(self.corpus, unit)
            if (units < 0).any():
                report(f"Documents without a unit are left out: {preview(self.corpus.ids[units < 0])}.")
            token_units = self._for_each_token(units)
        scores = neighbours.axis_scores(neighbours.Places(self.space, token_units, seed), *poles, chosen, prob)
        table = pd.DataFrame(scores, vocabulary[chosen].rename("word"), ["score", "lower", "upper"], dtype=float)
        return table.sort_values("score", ascending=False, kind="stable") if words is None else table

    def _one(self, word: Hashable) -> int:
        if not isinstance(word, Hashable):
            raise TypeError(f"`word` must be one word, not {word!r:.40}. Ask for one at a time.")
        position = int(locate(self.corpus.vocabulary, [word], "word")[0])
        if not self.space.word_counts[position]:
            raise DataError(f"{word!r} does not occur in the training text.")
        return position

    def _many(self, words: Any, argument: str) -> np.ndarray:
        """A string is one word."""
        if isinstance(words, pd.DataFrame | Corpus) or not isinstance(words, Iterable):
            raise TypeError(f"`{argument}` must be a list of words, not {words!r:.60}.")
        labels = [words] if isinstance(words, str) else list(as_pandas(words))
        if not labels:
            raise ValueError(f"`{argument}` needs at least one word.")
        return pd.unique(locate(self.corpus.vocabulary, labels, "word"))

    def _for_each_token(self, by_document: np.ndarray) -> np.ndarray:
        return np.repeat(by_document, np.diff(self.space.text.offsets))
