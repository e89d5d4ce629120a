"""What the fits of the two mixed membership models have in common."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count
from ppl_models.core.labels import largest, locate
from ppl_models.core.limits import check_dense
from ppl_models.core.missing import MissingData
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.fitting.base import Fit
from ppl_models.fitting.summaries import require_data
from ppl_models.meaning.topics import topic_words
from ppl_models.meaning.words import coherence, rank_words
from ppl_models.mmsg.checks import check_context_weight
from ppl_models.mmsg.explorable import Explorable
from ppl_models.mmsg.meaning_methods import MeaningMethods
from ppl_models.mmsg.mixture import Mixture
from ppl_models.mmsg.predictor import Predictor
from ppl_models.mmsg.queries import Queries, token_queries
from ppl_models.mmsg.topic_methods import COHERENCE_WORDS, TopicMethods

_WORDS_SHOWN = 8


class MixedFit(Predictor, TopicMethods, MeaningMethods, Explorable, Fit):
    """Predictions average over all chains. Topic numbers only mean something within a chain, so whatever
    names a topic takes `chain`, and reads that chain's last draw.

    Coherence is measured on the text, so a fit that is saved without it has `kept_coherence`, by chain and topic.
    """

    kept_coherence: np.ndarray | None

    @property
    def corpus(self) -> Corpus:
        """The training text. A fit saved with `data=False` has none."""
        return require_data(self.trained_on)

    def top_words(self, topic: int, n: int = 10, by: str = "probability", *, chain: int = 0) -> pd.Series:
        """The words that a topic is likeliest to emit.

        Args:
            topic: its number.
            n: how many words.
            by: "probability", or "distinctiveness", which is p log(p / the word's frequency in the corpus).
            chain: the one that numbers the topics.

        Returns:
            That measure by word, highest first.
        """
        (position,) = locate(self.chains.topic_index, [topic], "topic")
        probabilities = np.exp(self._mixture(self.chains.checked(chain)).log_topics[:, position])
        return rank_words(probabilities, self.evaluator.word_counts, n, by)

    def topics_of(self, word: Hashable, n: int = 5, *, context: Any = None, chain: int = 0) -> pd.DataFrame:
        """A word's likeliest topics.

        Args:
            word: one of the vocabulary.
            n: how many topics.
            context: a list of the words around it, if there are any.
            chain: the one that numbers the topics.

        Returns:
            By topic, likeliest first: its `probability`, and its most distinctive `words`.
        """
        check_count("n", n)
        mixture = self._mixture(self.chains.checked(chain))
        query = Queries.of_one(self.vocabulary, word, context)
        (posterior,) = mixture.posterior(query, self.context_weight)
        best = largest(posterior, n)
        words = topic_words(mixture.log_topics[:, best], self.evaluator.word_counts, _WORDS_SHOWN)
        return pd.DataFrame(
            {"probability": posterior[best].astype(float), "words": words}, self.chains.topic_index[best]
        )

    def token_topics(self, corpus: Corpus, *, context_weight: float | None = None, chain: int = 0) -> pd.DataFrame:
        """p(topic | word, context) for each token of a text.

        Args:
            corpus: the text. Words that the fit has not seen are reported and left out.
            context_weight: overrides the fit's own.
            chain: the one that numbers the topics.

        Returns:
            A row for each token, indexed by (document, word), and a column for each topic.
        """
        check_context_weight(context_weight)
        weight = self.context_weight if context_weight is None else context_weight
        text = windows(known_words(corpus, self.vocabulary), self.window)
        mixture = self._mixture(self.chains.checked(chain))
        shape = len(text.tokens), self.chains.n_topics
        check_dense(shape, "Pass fewer documents, with `select`.")
        table = np.empty(shape)
        for positions, queries in token_queries(text, self.evaluator.progress):
            table[positions] = mixture.posterior(queries, weight)
        labels = [corpus.ids.repeat(np.diff(text.offsets)), self.vocabulary[text.tokens]]
        index = pd.MultiIndex.from_arrays(labels, names=["document", "word"])
        return pd.DataFrame(table, index, self.chains.topic_index, copy=False)

    def coherence(self, n: int = 10, *, chain: int = 0) -> pd.Series:
        """How well each topic's top words go together. A pair counts where one is in the other's window.

        Args:
            n: how many of its most probable words to take. A fit saved with `data=False` has only the default.
            chain: the one that numbers the topics.

        Returns:
            By topic, the mean normalised PMI of those pairs in the training text, from -1 to 1.
        """
        check_count("n", n, least=2)
        chain = self.chains.checked(chain)
        if self.has_data:
            values = coherence(self.chains.text, self._mixture(chain).log_topics, n)
        elif self.kept_coherence is not None and n == self._n_coherence_words:
            values = self.kept_coherence[chain].copy()
        else:
            raise MissingData.saying(f"Or pass `n={self._n_coherence_words}`, for which the coherence was kept.")
        return pd.Series(values, self.chains.topic_index, name="coherence")

    @property
    def _n_coherence_words(self) -> int:
        """As many as `topic_table` takes."""
        return min(COHERENCE_WORDS, len(self.vocabulary))

    @abstractmethod
    def _mixture(self, chain: int) -> Mixture:
        """The chain's last draw."""

    @abstractmethod
    def _without_text(self, kept_coherence: np.ndarray | None) -> Self:
        """A copy that holds only totals of the text, and this coherence."""

    def without_data(self) -> Self:
        return self._without_text(self._coherence_to_keep()) if self.has_data else self

    def _coherence_to_keep(self) -> np.ndarray | None:
        """(chains, topics), or None if the vocabulary has no pair of words."""
        n = self._n_coherence_words
        if n < 2:
            return None
        return np.stack([self.coherence(n, chain=chain) for chain in range(len(self.chains))])
