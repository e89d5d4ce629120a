"""The fit of a model in which words share topics. `MMSGFit` and `MMSGTopicModelFit` differ only in those topics."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count, check_probability
from ppl_inference.runtime.executors import check_executor
from ppl_models.core.diagnosis import Diagnosis, Finding
from ppl_models.core.errors import DataError, MissingData, check_dense, preview, report
from ppl_models.core.labels import largest, locate, one_or_many
from ppl_models.core.views import html_table
from ppl_models.data.corpus import Corpus, known_words, read_alike, windows
from ppl_models.data.labelled import as_pandas
from ppl_models.explorer.content import make_page
from ppl_models.explorer.page import Page
from ppl_models.explorer.source import FitResults
from ppl_models.fitting.summaries import training_reading
from ppl_models.mmsg.answers import findings
from ppl_models.mmsg.answers.chains import CountedDraws, TopicChains
from ppl_models.mmsg.answers.evaluate import WordEvaluator, context_weight_for
from ppl_models.mmsg.answers.passages import best_passages
from ppl_models.mmsg.answers.prevalence import prevalence_table
from ppl_models.mmsg.answers.ranks import judge_mixtures
from ppl_models.mmsg.answers.refits import N_REFITS, check_refits
from ppl_models.mmsg.answers.topic_effects import effect_table, formula_groups
from ppl_models.mmsg.answers.topic_refits import ErrorOf, TopicError, TopicRefits
from ppl_models.mmsg.answers.topics import coherence, rank_words, topic_words
from ppl_models.mmsg.fits.text_fit import TextFit
from ppl_models.mmsg.mixture import Mixture, mean_prediction
from ppl_models.mmsg.queries import Queries, token_queries
from ppl_models.words import concordance, neighbours
from ppl_models.words.change import MIN_COUNT, Changes, change_table
from ppl_models.words.groups import Grouping, metadata_columns, unit_codes
from ppl_models.words.senses import Senses
from ppl_models.words.shares import SenseComparison, compare_senses

_COHERENCE_WORDS = 10
_MAIN_TOPICS = 10
_WORDS_SHOWN = 8


class MixedFit(TextFit):
    """Chains that share a start have the same topics, and whatever names a topic pools the draws of those that kept
    them. After random starts, a topic's number holds only within a chain, and such calls read chain 0's last draw.

    Coherence is measured on the text, so a fit that is saved without it has `kept_coherence`, by chain and topic.
    """

    context_weight: float
    kept_coherence: np.ndarray | None

    @property
    @abstractmethod
    def chains(self) -> TopicChains:
        """Internal: the sampled topics."""

    @property
    @abstractmethod
    def refits(self) -> TopicRefits:
        """Internal: the topics of halves of the text."""

    @abstractmethod
    def run_findings(self) -> dict[str, Finding]:
        """Internal: the checks that need no refit."""

    @cached_property
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""
        return replace(super().evaluator, judge=self._judge)

    def diagnose(self, *, executor: Executor | None = None) -> Diagnosis:
        """Say in plain words which results can be relied on: topics, neighbours and senses.

        Args:
            executor: runs the refits, if they have not been made.

        Returns:
            The finding of each check.
        """
        check_executor(executor)
        word_counts = self.evaluator.word_counts
        chain = self.chains.checked(None)
        found = self.run_findings()
        found["topics"] = findings.topic_finding(self.refits.stability(chain, executor), self._topic_shares(chain))
        vectors = list(self.refitted_vectors(2, executor))
        found["neighbours"] = findings.neighbour_finding(vectors, word_counts.to_numpy())
        found["senses"] = findings.sense_finding(self.chains, word_counts)
        return Diagnosis(found)

    # Topics

    def topic_table(self, n: int = 8, *, chain: int | None = None, executor: Executor | None = None) -> pd.DataFrame:
        """All the topics, with what you need to name them and to judge them.

        Args:
            n: how many words to give for each.
            chain: read only this chain's last draw. The default pools the chains that share their topics, and after
                random starts is chain 0.
            executor: runs the refits, if they have not been made.

        Returns:
            By topic, in the order of their numbers:

            - `share`: of the training text's tokens.
            - `words`: a list of its most distinctive ones, as from `top_words(by="distinctiveness")`.
            - `coherence`: from -1 to 1, as from `coherence()`.
            - `stability`: from 0 to 1, how well two halves of the documents agree on it, when each is fitted alone.
              Rely on a topic from about 0.75. Below 0.5, other documents are unlikely to give it. It is NaN for an
              unused topic. It needs the refits, which take up to twice as long as the fit did.
            - `name`: of a topic that has `keywords`, or else None. It serves wherever the topic's number does.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus().corpus)
            >>> largest = fit.topic_table().nlargest(3, "share")
        """
        check_count("n", n)
        check_executor(executor)
        chain = self.chains.checked(chain)
        names = [*self.chains.keywords, *[None] * (self.chains.n_topics - len(self.chains.keywords))]
        columns = {
            "share": self._topic_shares(chain),
            "words": topic_words(self._log_words(chain), self.evaluator.word_counts, n),
            "coherence": self.coherence(self._n_coherence_words, chain=chain),
            "stability": self.topic_stability(chain, executor),
            "name": pd.Series(names, dtype=object),
        }
        return pd.DataFrame(columns, self.chains.topic_index)

    def top_words(  # type: ignore[override]
        self, topic: int | str, n: int = 10, by: str = "probability", *, chain: int | None = None
    ) -> pd.Series:
        """The words that a topic is likeliest to emit.

        Args:
            topic: its number or name.
            n: how many words.
            by: "probability", or "distinctiveness", which is p log(p / the word's frequency in the corpus). After a
                shared start, that p is the word's share of the topic's own tokens, which reads better.
            chain: as for `topic_table`.

        Returns:
            That measure by word, highest first.
        """
        (position,) = self.chains.positions([topic])
        chain = self.chains.checked(chain)
        logs = self._log_words(chain) if by == "distinctiveness" else self._mixture(chain).log_topics
        return rank_words(np.exp(logs[:, position]), self.evaluator.word_counts, n, by)

    def topics_of(self, word: Hashable, n: int = 5, *, context: Any = None, chain: int | None = None) -> pd.DataFrame:
        """A word's likeliest topics.

        Args:
            word: one of the vocabulary.
            n: how many topics.
            context: a list of the words around it, if there are any.
            chain: as for `topic_table`.

        Returns:
            By topic, likeliest first: its `probability`, and its most distinctive `words`.
        """
        check_count("n", n)
        chain = self.chains.checked(chain)
        query = Queries.of_one(self.vocabulary, word, context)
        (posterior,) = self._mixture(chain).posterior(query, self.context_weight)
        best = largest(posterior, n)
        words = topic_words(self._log_words(chain)[:, best], self.evaluator.word_counts, _WORDS_SHOWN)
        return pd.DataFrame(
            {"probability": posterior[best].astype(float), "words": words}, self.chains.topic_index[best]
        )

    def coherence(self, n: int = 10, *, chain: int | None = None) -> pd.Series:
        """How well each topic's top words go together. A pair counts where one is in the other's window.

        Args:
            n: how many of its most probable words to take. A fit saved with `data=False` has only the default.
            chain: as for `topic_table`.

        Returns:
            By topic, the mean normalised PMI of those pairs in the training text, from -1 to 1.
        """
        if len(self.vocabulary) < 2:
            raise DataError(
                f"The vocabulary has only the word {preview(self.vocabulary)}, and topics are judged by pairs of "
                "words. Read the text with a lower `min_count` or fewer `stop_words`, or add more of it."
            )
        check_count("n", n, least=2)
        chain = self.chains.checked(chain)
        if self.has_data:
            values = coherence(self.chains.text, self._mixture(chain).log_topics, n)
        elif self.kept_coherence is not None and n == self._n_coherence_words:
            values = self.kept_coherence[self.chains.numberings.index(chain)].copy()
        else:
            raise MissingData.saying(f"Or pass `n={self._n_coherence_words}`, for which the coherence was kept.")
        return pd.Series(values, self.chains.topic_index, name="coherence")

    def token_topics(
        self, corpus: Corpus, *, context_weight: float | None = None, chain: int | None = None
    ) -> pd.DataFrame:
        """p(topic | word, context) for each token of a text.

        Args:
            corpus: the text. Words that the fit has not seen are reported and left out.
            context_weight: overrides the fit's own.
            chain: as for `topic_table`.

        Returns:
            A row for each token, indexed by (document, word), and a column for each topic.
        """
        weight = context_weight_for(context_weight, self.context_weight)
        text = windows(known_words(corpus, self.vocabulary), self.window)
        mixture = self._mixture(self.chains.checked(chain))
        shape = len(text.tokens), self.chains.n_topics
        check_dense(shape, "Pass fewer documents, with `select`.")
        table = np.empty(shape)
        for positions, queries in token_queries(text):
            table[positions] = mixture.posterior(queries, weight)
        labels = [corpus.ids.repeat(np.diff(text.offsets)), self.vocabulary[text.tokens]]
        index = pd.MultiIndex.from_arrays(labels, names=["document", "word"])
        return pd.DataFrame(table, index, self.chains.topic_index, copy=False)

    def document_topics(self, corpus: Any = None, *, chain: int | None = None) -> pd.DataFrame:
        """Each document's shares of the topics.

        Args:
            corpus: new text, whose shares are the means of its `token_topics`. It is a `Corpus`, or raw texts in a
                list, dict or Series, which are prepared as the training text was. Words that the fit has not seen are
                reported and left out. The default is the training text, with the topics that its tokens were given.
            chain: as for `topic_table`.

        Returns:
            A row for each document and a column for each topic. A row sums to 1, or is NaN if it has no known word.
        """
        chain = self.chains.checked(chain)
        if corpus is not None and not isinstance(corpus, Corpus):
            corpus = read_alike(corpus, self.vocabulary, training_reading(self.trained_on))
        documents = self.corpus if corpus is None else corpus
        check_dense((len(documents), self.chains.n_topics), "Pass fewer documents, with `select`, or use `prevalence`.")
        if corpus is None:
            counts = self.chains.document_counts(chain).toarray()
        else:
            text = windows(known_words(corpus, self.vocabulary), self.window)
            counts = self._mixture(chain).expected_counts(text, self.context_weight, text.offsets).astype(float)
        lengths = counts.sum(axis=1)
        if not lengths.all():
            report(f"Documents with no known word have no topics, and get NaN: {preview(documents.ids[lengths == 0])}.")
        counts /= np.where(lengths > 0, lengths, np.nan)[:, None]
        return pd.DataFrame(counts, documents.ids, self.chains.topic_index, copy=False)

    def passages(self, topic: int | str, n: int = 5, *, chain: int | None = None) -> pd.DataFrame:
        """The passages of the training text that show a topic best. Read them before you name it.

        Args:
            topic: its number or name.
            n: how many passages. They come from different documents as far as possible, and never overlap, so a
                small topic may have fewer.
            chain: as for `topic_table`.

        Returns:
            A row for each passage, best first: its `document`, the `position` of its middle word among that document's
            tokens, the topic's `share` of its tokens, and the `passage`, in which that word is marked **so**.
        """
        check_count("n", n)
        chains = self.chains
        chain = chains.checked(chain)
        corpus = self.corpus
        positions = np.flatnonzero(chains.likeliest_topics(chain) == chains.positions([topic])[0])
        return best_passages(corpus, chains.text, positions, self.evaluator.word_counts.to_numpy(), n)

    def prevalence(
        self,
        by: Any,
        *,
        period: float | None = None,
        unit: Any = None,
        adjust: Any = None,
        topics: Iterable[int | str] | int | str | None = None,
        prob: float = 0.9,
        chain: int | None = None,
        refits: int = N_REFITS,
        executor: Executor | None = None,
    ) -> pd.DataFrame:
        """How much each group of documents uses each topic.

        Args:
            by: the groups: a metadata column, a Series or dict by document id, or a list in order.
            period: bin `by` into periods that begin at multiples of this. For dates it is in years: 0.25 is quarters.
            unit: given like `by`. Something, such as the speaker, whose documents are not independent. The default
                is the corpus's, and with False each document counts as fresh evidence. A unit may be in several groups.
            adjust: metadata to hold equal between the groups: a column's name, a list of names, or a table by
                document id. A number is allowed for by a straight line, and a category level by level.
            topics: the numbers or names of those to report. The default is all.
            prob: the probability of the interval.
            chain, executor: as for `topic_table`.
            refits: how many fits to halves of the text measure the topics' own uncertainty. They are made once. 0 holds
                the topics fixed, as a measuring instrument.

        Returns:
            By (group, topic):

            - `share`: of the group's tokens. With `adjust`, the share that a linear regression predicts for the group
              at the whole corpus's mean of that metadata, or 0 where that is negative.
            - `lower` and `upper`: for the share that the same study of other units would give. They are NaN for a
              group of one unit, and for a topic that too few refits find.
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
            chosen = chosen[pd.unique(self.chains.positions(one_or_many(topics)))]
        if not len(chosen):
            raise ValueError("`topics` is empty. Name some, or leave it out.")
        grouping = Grouping.read(self.corpus, by, period, unit)
        covariates = None if adjust is None else metadata_columns(self.corpus, adjust, "adjust")
        error_of = self._topic_error(chosen, chain, refits, executor)
        table = prevalence_table(self.chains.document_counts(chain), chosen, grouping, covariates, prob, error_of)
        return self._with_names(table)

    def topic_effects(
        self,
        formula: str,
        unit: Any = None,
        *,
        prob: float = 0.9,
        chain: int | None = None,
        refits: int = N_REFITS,
        executor: Executor | None = None,
    ) -> pd.DataFrame:
        """How the documents' topic shares depend on their metadata, by a linear regression in which each counts once.

        Args:
            formula: of metadata columns, such as "~ treatment * party + s(year)". Numbers keep their own units, and
                dates count in days. A main effect is that at the mean of any number that it interacts with. Of a
                smooth, only the straight part is reported, and a group such as `(1|speaker)` is not.
            unit: as for `prevalence`. The default is the coarsest of the corpus's unit and the formula's groups.
            prob: the probability of the interval.
            chain, refits, executor: as for `prevalence`.

        Returns:
            By (topic, term):

            - `effect`: the change in the topic's share for one unit of the term, or against the reference level.
            - `lower` and `upper`: they allow for the sample of units, and for the topics' own uncertainty.
            - `p_value`, and Benjamini and Hochberg's `q_value` over the topics, for each term.

            A topic that too few refits find has only its `effect`, as has a term that one unit alone decides. One that
            an empty cell of an interaction leaves open is NaN throughout.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus(shift=0.5).corpus)
            >>> clear = fit.topic_effects("~ group").query("q_value < 0.05")
        """
        check_probability("prob", prob)
        corpus = self.corpus
        chain = self.chains.checked(chain)
        error_of = self._topic_error(self.chains.topic_index, chain, refits, executor)
        lengths = np.diff(self.chains.text.offsets).clip(1)[:, None]
        of_shares = error_of and (lambda estimate: error_of(lambda counts: estimate(counts / lengths)))
        units = [unit_codes(corpus, unit), *(formula_groups(formula, corpus.metadata) if unit is None else [])]
        shares = self.document_topics(chain=chain)
        return self._with_names(effect_table(shares, of_shares, formula, corpus.metadata, units, prob))

    def _topic_error(
        self, topics: pd.Index, chain: int | None, refits: int, executor: Executor | None
    ) -> ErrorOf | None:
        """No refit is made until it is called, by when the other arguments have been checked."""
        check_refits(refits)
        check_executor(executor)
        if not refits and executor is not None:
            raise ValueError("With `refits=0` there is nothing for `executor` to run. Leave it out.")

        def error_of(estimate: Callable[[np.ndarray], np.ndarray]) -> TopicError:
            error = self.refits.error_of(estimate, chain, refits, executor)
            if len(lost := topics[np.isnan(error.freedom[topics])]):
                report(
                    f"Too few refits to halves of the text find the topics {preview(lost)}, so those have no interval. "
                    "To take them as given, pass `refits=0`."
                )
            return error

        return error_of if refits else None

    def topic_stability(self, chain: int | None, executor: Executor | None = None) -> np.ndarray:
        """Internal: the table's column."""
        draws = self.chains.draws
        if isinstance(draws, CountedDraws):
            return draws.stability[self.chains.numberings.index(chain)].copy()
        return self.refits.stability(chain, executor)

    def _with_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """So that plots can take a topic's name."""
        table.attrs["topic_names"] = list(self.chains.keywords)
        return table

    # The meanings of words

    def senses(
        self,
        word: Hashable,
        by: Any = None,
        *,
        n: int = 5,
        period: float | None = None,
        unit: Any = None,
        chain: int | None = None,
        seed: int = 0,
    ) -> pd.DataFrame | SenseComparison:
        """The ways in which a word is used in the training text. Their number comes from the data, and can be one.

        They are clusters of the word's contexts in this corpus, and do not depend on the topics or the seed. Most
        frequent words split somehow, by subject or period, so read `percentile` before you call a split senses.

        Args:
            word: one of the vocabulary.
            by: groups to compare: a metadata column, a Series or dict by document id, or a list in order.
            n: the most senses.
            period: bin `by` into periods that begin at multiples of this. For dates it is in years: 0.25 is quarters.
            unit: as for `prevalence`. A unit's documents are left out and shuffled together.
            chain: as for `topic_table`, for the column `topics`.
            seed: for the shuffles of a comparison.

        Returns:
            By sense, largest first: its `share` and `tokens`, the `words` that describe it, `examples` as
            (document, passage), its main `topics`, and its `stability`. That is the overlap, from 0 to 1, with the
            same sense as found again from resampled documents. Rely on a sense from about 0.75. It is NaN for a word
            with under 6 uses. `percentile` says, from 0 to 100, how clearly the word's uses split in two,
            among words of like frequency.
            With `by`, a `SenseComparison`.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus().corpus)
            >>> len(fit.senses("bank")), len(fit.senses("t3w0"))
            (2, 1)
        """
        if by is None and (period is not None or unit is not None):
            raise ValueError("`period` and `unit` are for comparing groups. Pass `by` too.")
        space = self.chains.space
        token_topics = self.chains.likeliest_topics(self.chains.checked(chain))
        senses = self._senses(word, n)
        table = pd.DataFrame(concordance.describe(senses, space, self.corpus, token_topics)).rename_axis("sense")
        table["percentile"] = self.chains.split_percentile(senses.word)
        if unjudged := [name for name in ("stability", "percentile") if table[name].hasnans]:
            report(f"{word!r} has too few uses, or too few words to be compared with, so {preview(unjudged)} is NaN.")
        if by is None:
            return table
        check_count("seed", seed, least=0)
        changes = Changes(space, Grouping.read(self.corpus, by, period, unit))
        return compare_senses(table, senses.labels, changes, senses.word, seed)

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
        senses = self._senses(word, n)
        if corpus is None:
            return concordance.concordance(senses, self.corpus, self.corpus)
        return concordance.concordance(senses, corpus, known_words(corpus, self.vocabulary))

    def changes(
        self,
        by: Any,
        *,
        period: float | None = None,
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
            - `p_value`, and Benjamini and Hochberg's `q_value`: for "no more change than is usual". A word must
              differ between the groups, by shuffling units, and its `change` must stand out from its peers'.
            - `tokens`: its uses in all groups.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus(shift=0.6).corpus)
            >>> fit.changes(by="group").index[0]
            'bank'
        """
        check_count("min_count", min_count)
        check_probability("prob", prob)
        check_count("seed", seed, least=0)
        chosen = None if words is None else self._positions(words, "words")
        changes = Changes(self.chains.space, Grouping.read(self.corpus, by, period, unit), min_count)
        return change_table(changes, self.vocabulary, chosen, prob, seed)

    def neighbours(
        self,
        word: Hashable,
        by: Any,
        *,
        n: int = 10,
        period: float | None = None,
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
        check_count("n", n)
        check_count("min_count", min_count)
        check_probability("prob", prob)
        check_count("seed", seed, least=0)
        space = self.chains.space
        position = self._position(word)
        grouping = Grouping.read(self.corpus, by, period, unit)
        return neighbours.neighbours_by_group(space, grouping, self.vocabulary, position, n, min_count, prob, seed)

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
        check_probability("prob", prob)
        check_count("seed", seed, least=0)
        poles = [self._positions(positive, "positive"), self._positions(negative, "negative")]
        chosen = None if words is None else self._positions(words, "words")
        return neighbours.axis_table(self.chains.space, self.corpus, poles, chosen, unit, prob, seed)

    # Showing and saving

    def explore(
        self,
        by: Any = None,
        *,
        period: float | Mapping[Hashable, float] | None = None,
        unit: Any = None,
        words: Iterable[Hashable] | None = None,
        senses: int | None = None,
        title: str | None = None,
        chain: int | None = None,
    ) -> Page:
        """A page on which to browse the topics and look up words. It needs no server and no network.

        The page quotes passages of the text, with their documents' ids and their values in the columns that you name.
        It is under 10 MB, and says what it left out.

        Args:
            by: what to compare documents by: a metadata column, a Series or dict by document id, or a list of those.
                The default is the usable columns of the metadata, with time first, in round periods and without any
                group of under five documents. `[]` is none.
            period: the length of a period in the first column of numbers or dates, in years for dates, or a
                dict of column -> length. The default is a round length that gives up to 25 periods.
            unit: something, such as the speaker, whose documents are not independent, as for `prevalence`.
            words: those that must be on the page, with their senses.
            senses: how many other words get senses. They are the most frequent, without stop words and numbers. The
                default is up to 700 of those that have 20 uses.
            title: the page's heading.
            chain: as for `topic_table`.

        Returns:
            A `Page`, which shows itself in Jupyter. `page.save("corpus.html")` writes it as one file.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus().corpus)
            >>> fit.explore(words=["bank"], senses=0).save("corpus.html")
        """
        corpus = self.corpus  # first, because a fit that was saved without its data says so here
        chains = self.chains
        chain = chains.checked(chain)
        counts = chains.counts(chain)
        numbering = "" if chain is None else f", numbered as in chain {chain}"
        source = FitResults(
            model=f"{type(self.model).__name__} with {chains.n_topics:,} topics{numbering}",
            corpus=corpus,
            space=chains.space,
            find_senses=chains.senses,
            word_topics=counts.inputs,
            topic_words=counts.contexts,
            topic_table=partial(self.topic_table, chain=chain),
            passages=partial(self.passages, chain=chain),
            prevalence=partial(self.prevalence, chain=chain),
            token_topics=chains.likeliest_topics(chain),
        )
        return make_page(source, by, period, unit, words, senses, title)

    def _repr_html_(self) -> str:
        """With the largest topics. Their stability is left to `topic_table`, since it takes the refits."""
        chain = self.chains.checked(None)
        shares = self._topic_shares(chain)
        main = largest(shares, _MAIN_TOPICS)
        words = topic_words(self._log_words(chain)[:, main], self.evaluator.word_counts, _WORDS_SHOWN)
        columns = {
            "share": [f"{share:.1%}" for share in shares[main]],
            "words": [", ".join(map(str, own)) for own in words],
        }
        caption = f"The largest of {self.chains.n_topics:,} topics. topic_table() has all, with their stability."
        return super()._repr_html_() + html_table(pd.DataFrame(columns, self.chains.topic_index[main]), caption)

    def without_data(self) -> Self:
        if not self.has_data:
            return self
        n = self._n_coherence_words
        by_chain = [self.coherence(n, chain=chain) for chain in self.chains.numberings if n >= 2]
        return self._without_text(np.stack(by_chain) if by_chain else None)

    # What the two models supply

    @abstractmethod
    def _mixture(self, chain: int | None) -> Mixture:
        """The chain's last draw, or for None the mean of all."""

    @abstractmethod
    def _mixtures(self) -> Iterator[Mixture]:
        """Those that a prediction averages."""

    @abstractmethod
    def _without_text(self, kept_coherence: np.ndarray | None) -> Self:
        """A copy that holds only totals of the text, and this coherence."""

    # Steps that the calls above share

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        return mean_prediction(self._mixtures(), queries, context_weight_for(context_weight, self.context_weight))

    def _judge(self, queries: Queries, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return judge_mixtures(self._mixtures(), queries, targets, self.context_weight)

    @property
    def _n_coherence_words(self) -> int:
        return min(_COHERENCE_WORDS, len(self.vocabulary))

    def _topic_shares(self, chain: int | None) -> np.ndarray:
        tokens = self.chains.counts(chain).inputs.sum(axis=0, dtype=float)
        return tokens / tokens.sum()

    def _log_words(self, chain: int | None) -> np.ndarray:
        """(words, topics), to name the topics by. A topic's own tokens do that best, unless it began as a few words."""
        emitted = self._mixture(chain).log_topics
        if not self.chains.are_aligned:
            return emitted
        tokens = self.chains.counts(chain).inputs.toarray() + np.exp(emitted).clip(1e-30)  # which breaks ties
        return np.log(tokens / tokens.sum(axis=0))

    def _senses(self, word: Hashable, n: int) -> Senses:
        check_count("n", n)
        return self.chains.senses(self._position(word), n)

    def _position(self, word: Hashable) -> int:
        if not isinstance(word, Hashable):
            raise TypeError(f"`word` must be one word, not {word!r:.40}. Ask for one at a time.")
        position = int(locate(self.vocabulary, [word], "word")[0])
        if not self.chains.space.word_counts[position]:
            raise DataError(f"{word!r} does not occur in the training text.")
        return position

    def _positions(self, words: Any, argument: str) -> np.ndarray:
        """A string is one word."""
        if isinstance(words, pd.DataFrame | Corpus) or not isinstance(words, Iterable):
            raise TypeError(f"`{argument}` must be a list of words, not {words!r:.60}.")
        labels = [words] if isinstance(words, str) else list(as_pandas(words))
        if not labels:
            raise ValueError(f"`{argument}` needs at least one word.")
        return pd.unique(locate(self.vocabulary, labels, "word"))
