"""The methods on senses and change that both mixed membership fits have."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any

import pandas as pd

from ppl_models.data.corpus import Corpus
from ppl_models.meaning.change import MIN_COUNT
from ppl_models.meaning.lexicon import Lexicon
from ppl_models.meaning.shares import SenseComparison
from ppl_models.mmsg.chains import TopicChains


class MeaningMethods(ABC):
    """They rest on the corpus and on the topics of all chains, so `MMSG` and its topic model give the same answers."""

    @property
    @abstractmethod
    def chains(self) -> TopicChains:
        """Internal: the sampled topics."""

    @property
    @abstractmethod
    def lexicon(self) -> Lexicon:
        """Internal: answers the questions about meaning."""

    def senses(
        self,
        word: Hashable,
        by: Any = None,
        *,
        n: int = 5,
        period: int | None = None,
        unit: Any = None,
        chain: int = 0,
        seed: int = 0,
    ) -> pd.DataFrame | SenseComparison:
        """The ways in which a word is used in the training text. Their number comes from the data, and can be one.

        Args:
            word: one of the vocabulary.
            by: groups to compare: a metadata column, a Series or dict by document id, or a list in order.
            n: the most senses.
            period: bin a numeric `by`, or the years of a date, into periods that begin at multiples of this.
            unit: given like `by`. Something, such as the speaker, whose documents are not independent, and are
                resampled and shuffled together. A unit may be in several groups.
            chain: the one that numbers the column `topics`. The senses use all chains.
            seed: for the resampling and the shuffles of a comparison. The senses do not depend on it.

        Returns:
            By sense, largest first: its `share` and `tokens`, the `words` that describe it, `examples` as
            (document, passage), its main `topics`, and its `stability`. That is the overlap, from 0 to 1, with the
            same sense as found again from single chains and resampled documents. Rely on a sense from about 0.75.
            With `by`, a `SenseComparison`.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus().corpus)
            >>> len(fit.senses("bank")), len(fit.senses("t3w0"))
            (2, 1)
        """
        if by is None and (period is not None or unit is not None):
            raise ValueError("`period` and `unit` are for comparing groups. Pass `by` too.")
        table = self.lexicon.senses(word, n, self.chains.assignments[self.chains.checked(chain), -1])
        return table if by is None else self.lexicon.compare_senses(word, n, table, by, period, unit, seed)

    def uses(self, word: Hashable, corpus: Corpus | None = None, *, n: int = 5) -> pd.DataFrame:
        """A concordance: every token of a word, with its sense.

        Args:
            word: one of the vocabulary.
            corpus: new text, whose tokens are given the senses of the training text. The default is that text.
            n: the most senses, as for `senses`, which numbers them alike.

        Returns:
            A row for each token, in the corpus's order: its `document`, its `position` among that document's tokens,
            its likeliest `sense` with that sense's `probability`, and the `passage`, in which it is marked **so**.
        """
        return self.lexicon.uses(word, corpus, n)

    def changes(
        self,
        by: Any,
        *,
        period: int | None = None,
        unit: Any = None,
        words: Iterable[Hashable] | None = None,
        min_count: int = MIN_COUNT,
        prob: float = 0.9,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The words whose use differs most between groups of documents.

        Args:
            by, period, unit: as for `senses`.
            words: those to measure, however rare. The default is every word with `min_count` uses in two groups.
            min_count: a word's change is over the groups in which it has this many uses.
            prob: the probability of the interval.
            seed: for the shuffles.

        Returns:
            By word, largest first:

            - `change`, with `lower` and `upper`: how far apart the word's mean uses point, after the drift of the
              whole corpus is taken out. It is 1 for unrelated uses. For no change it is 0 on average, at any
              frequency, and so it can be negative.
            - `percentile`: from 0 to 100, its rank among words of like frequency. This says whether it stands out.
            - `p_value`, and Benjamini and Hochberg's `q_value`: for "no difference between the groups", from
              shuffling units. The drift counts as a difference, so between eras most words have a small one.
            - `tokens`: its uses in all groups.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus(shift=0.6).corpus)
            >>> fit.changes(by="group").index[0]
            'bank'
        """
        return self.lexicon.changes(by, period, unit, words, min_count, prob, seed)

    def neighbours(
        self,
        word: Hashable,
        by: Any,
        *,
        n: int = 10,
        period: int | None = None,
        unit: Any = None,
        min_count: int = MIN_COUNT,
        prob: float = 0.9,
        seed: int = 0,
    ) -> pd.DataFrame:
        """In each group, the words whose contexts are most like the ones that this word has there.

        Args:
            word: one of the vocabulary.
            by, period, unit: as for `senses`.
            n: neighbours for each group.
            min_count: a neighbour needs this many uses in the corpus, and one in the group.
            prob: the probability of the interval.
            seed: for the resampling.

        Returns:
            By (group, neighbour), nearest first: the `cosine`; `lower` and `upper`, for the cosine that new units
            would give; the probability `p_top` of being among the `n` nearest; and the word's `tokens` in the group.
            Fewer tokens give smaller cosines, so compare the lists of two groups, and not their numbers.
        """
        return self.lexicon.neighbours(word, by, n, period, unit, min_count, prob, seed)

    def axis(
        self,
        positive: Iterable[Hashable],
        negative: Iterable[Hashable],
        words: Iterable[Hashable] | None = None,
        *,
        unit: Any = None,
        prob: float = 0.9,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Place words on the line between two sets of others, such as from poor to rich.

        Args:
            positive, negative: the words at its two ends.
            words: those to place, in this order. The default is every word with 20 uses, from the positive end.
            unit: as for `senses`.
            prob: the probability of the interval.
            seed: for the resampling.

        Returns:
            By word: the `score`, which is the cosine of its mean use with the axis. `lower` and `upper` come from
            resampling the documents or units, which moves the ends of the axis too.
        """
        return self.lexicon.axis(positive, negative, words, unit, prob, seed)
