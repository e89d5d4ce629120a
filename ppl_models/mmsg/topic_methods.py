"""The methods on topics that both mixed membership fits have."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_count, check_probability
from ppl_models.core.errors import preview, report
from ppl_models.core.labels import largest, locate, one_or_many
from ppl_models.core.limits import check_dense
from ppl_models.core.views import Viewable, html_table
from ppl_models.data.corpus import Corpus, known_words, require_corpus, windows
from ppl_models.meaning.groups import Grouping, metadata_columns
from ppl_models.meaning.prevalence import prevalence_table
from ppl_models.meaning.topics import best_passages, document_counts, stability, topic_words
from ppl_models.mmsg.chains import TopicChains
from ppl_models.mmsg.evaluate import WordEvaluator
from ppl_models.mmsg.mixture import Mixture
from ppl_models.mmsg.queries import token_queries

COHERENCE_WORDS = 10
_MAIN_TOPICS, _MAIN_WORDS = 10, 8


class TopicMethods(Viewable, ABC):
    """Shares of the training text are counts of one chain's last draw, so all these tables agree with each other."""

    context_weight: float

    @property
    @abstractmethod
    def corpus(self) -> Corpus:
        """The training text."""

    @property
    @abstractmethod
    def chains(self) -> TopicChains:
        """Internal: the sampled topics."""

    @property
    @abstractmethod
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""

    @abstractmethod
    def coherence(self, n: int = 10, *, chain: int = 0) -> pd.Series:
        """How well each topic's top words go together."""

    @abstractmethod
    def _mixture(self, chain: int) -> Mixture:
        """The chain's last draw."""

    def topic_table(self, n: int = 8, *, chain: int = 0) -> pd.DataFrame:
        """All the topics, with what you need to name them and to judge them.

        Args:
            n: how many words to give for each.
            chain: the one that numbers the topics.

        Returns:
            By topic, in the order of their numbers:

            - `share`: of the training text's tokens.
            - `words`: a list of its most distinctive ones, as from `top_words(by="distinctiveness")`.
            - `coherence`: from -1 to 1, as from `coherence()`.
            - `stability`: from 0 to 1, how like it the nearest topic of each other chain is. Rely on a topic from about
              0.75. Below 0.5, another seed is unlikely to find it. It is NaN for an unused topic, or with one chain.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus().corpus)
            >>> largest = fit.topic_table().nlargest(3, "share")
        """
        check_count("n", n)
        chain = self.chains.checked(chain)
        word_counts = self.evaluator.word_counts
        columns = {
            "share": self._topic_shares(chain),
            "words": topic_words(self._mixture(chain).log_topics, word_counts, n),
            "coherence": self.coherence(min(COHERENCE_WORDS, len(word_counts)), chain=chain),
            "stability": self._stability(chain),
        }
        return pd.DataFrame(columns, self.chains.topic_index)

    def document_topics(self, corpus: Corpus | None = None, *, chain: int = 0) -> pd.DataFrame:
        """Each document's shares of the topics.

        Args:
            corpus: new text, whose shares are the means of its `token_topics`. Words that the fit has not seen are
                reported and left out. The default is the training text, with the topics that the chain gave its tokens.
            chain: the one that numbers the topics.

        Returns:
            A row for each document and a column for each topic. A row sums to 1, or is NaN if it has no known word.
        """
        chain = self.chains.checked(chain)
        documents = self.corpus if corpus is None else corpus
        require_corpus(documents)
        check_dense((len(documents), self.chains.n_topics), "Pass fewer documents, with `select`, or use `prevalence`.")
        counts = self._document_counts(chain).toarray() if corpus is None else self._expected_counts(corpus, chain)
        lengths = counts.sum(axis=1)
        if not lengths.all():
            report(f"Documents with no known word have no topics, and get NaN: {preview(documents.ids[lengths == 0])}.")
        counts /= np.where(lengths > 0, lengths, np.nan)[:, None]
        return pd.DataFrame(counts, documents.ids, self.chains.topic_index, copy=False)

    def passages(self, topic: int, n: int = 5, *, chain: int = 0) -> pd.DataFrame:
        """The passages of the training text that show a topic best. Read them before you name it.

        Args:
            topic: its number.
            n: how many passages. They come from different documents as far as possible, and never overlap, so a
                small topic may have fewer.
            chain: the one that numbers the topics.

        Returns:
            A row for each passage, best first: its `document`, the `position` of its middle word among that document's
            tokens, the topic's `share` of its tokens, and the `passage`, in which that word is marked **so**.
        """
        check_count("n", n)
        chains = self.chains
        chain = chains.checked(chain)
        (number,) = locate(chains.topic_index, [topic], "topic")
        corpus = self.corpus
        positions = np.flatnonzero(chains.assignments[chain, -1] == number)
        return best_passages(corpus, chains.text, positions, self.evaluator.word_counts.to_numpy(), n)

    def prevalence(
        self,
        by: Any,
        *,
        period: int | None = None,
        unit: Any = None,
        adjust: Any = None,
        topics: Iterable[int] | int | None = None,
        prob: float = 0.9,
        chain: int = 0,
    ) -> pd.DataFrame:
        """How much each group of documents uses each topic.

        Args:
            by: the groups: a metadata column, a Series or dict by document id, or a list in order.
            period: bin a numeric `by`, or the years of a date, into periods that begin at multiples of this.
            unit: given like `by`. Something, such as the speaker, whose documents are not independent. Without it,
                each document counts as fresh evidence. A unit may be in several groups.
            adjust: metadata to hold equal between the groups: a column's name, a list of names, or a table by
                document id. A number is allowed for by a straight line, and a category level by level.
            topics: the numbers of those to report. The default is all.
            prob: the probability of the interval.
            chain: the one that numbers the topics.

        Returns:
            By (group, topic):

            - `share`: of the group's tokens. With `adjust`, the share that a linear regression predicts for the group
              at the whole corpus's mean of that metadata, or 0 where that is negative.
            - `lower` and `upper`: for the share that more units of the group would give. The topics are held fixed, so
              check their `stability` in `topic_table`. They are NaN for a group of one unit.
            - `tokens` and `units`: how many the group has.
            - With `period`, `first` and `last`: the least and greatest value that the period's documents have.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus(shift=0.5).corpus)
            >>> by_group = fit.prevalence(by="group")["share"].unstack()
        """
        check_probability("prob", prob)
        chain = self.chains.checked(chain)
        chosen = self.chains.topic_index
        if topics is not None:
            chosen = chosen[pd.unique(locate(chosen, one_or_many(topics), "topic"))]
        if not len(chosen):
            raise ValueError("`topics` is empty. Name some, or leave it out.")
        grouping = Grouping.read(self.corpus, by, period, unit)
        covariates = None if adjust is None else metadata_columns(self.corpus, adjust, "adjust")
        counts = self._document_counts(chain)
        return prevalence_table(counts, chosen, grouping, covariates, prob, self.evaluator.progress)

    def _repr_html_(self) -> str:
        caption = f"The largest of {self.chains.n_topics:,} topics. See topic_table() or explore() for all."
        return super()._repr_html_() + html_table(self._main_topics(), caption)

    def _main_topics(self) -> pd.DataFrame:
        """The largest topics of chain 0, for the HTML view."""
        shares = self._topic_shares(0)
        main = largest(shares, _MAIN_TOPICS)
        words = topic_words(self._mixture(0).log_topics[:, main], self.evaluator.word_counts, _MAIN_WORDS)
        columns = {
            "share": [f"{share:.1%}" for share in shares[main]],
            "stability": [f"{value:.2f}" for value in self._stability(0, main)],
            "words": [", ".join(map(str, own)) for own in words],
        }
        return pd.DataFrame(columns, self.chains.topic_index[main])

    def _topic_shares(self, chain: int) -> np.ndarray:
        tokens = self.chains.counts(chain).inputs.sum(axis=0, dtype=float)
        return tokens / tokens.sum()

    def _stability(self, chain: int, topics: np.ndarray | slice = slice(None)) -> np.ndarray:
        tables = [self.chains.counts(each).contexts for each in range(len(self.chains))]
        own = tables.pop(chain)
        return stability(own[topics], tables)

    def _document_counts(self, chain: int) -> sparse.csr_array:
        return document_counts(self.chains.text, self.chains.assignments[chain, -1], self.chains.n_topics)

    def _expected_counts(self, corpus: Corpus, chain: int) -> np.ndarray:
        """(documents, topics): `token_topics`, summed over each document some thousands of tokens at a time."""
        evaluator, mixture = self.evaluator, self._mixture(chain)
        text = windows(known_words(corpus, evaluator.vocabulary), evaluator.window)
        counts = np.zeros((len(corpus), self.chains.n_topics))
        for positions, queries in token_queries(text, evaluator.progress):
            documents, starts = np.unique(text.documents(positions), return_index=True)
            counts[documents] += np.add.reduceat(mixture.posterior(queries, self.context_weight), starts, dtype=float)
        return counts
