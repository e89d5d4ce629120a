"""The explorer page, on both mixed membership fits."""

from collections.abc import Hashable, Iterable, Mapping
from functools import partial
from typing import Any

from ppl_models.explorer.content import make_page
from ppl_models.explorer.page import Page
from ppl_models.explorer.source import Source


class Explorable:
    """Hands a fit's public calls to the page, so that the page's numbers are theirs."""

    def explore(
        self: Any,
        by: Any = None,
        *,
        period: float | Mapping[Hashable, float] | None = None,
        unit: Any = None,
        words: Iterable[Hashable] | None = None,
        senses: int | None = None,
        title: str | None = None,
        chain: int = 0,
    ) -> Page:
        """A page on which to browse the topics and look up words. It needs no server and no network.

        The page quotes passages of the text, with their documents' ids and values of `by`. It is under 10 MB, and says
        what it left out.

        Args:
            by: what to compare documents by: a metadata column, a Series or dict by document id, or a list of those.
                The default is the usable columns of the metadata, with time first. `[]` is none.
            period: the length of a period in the first column of numbers or dates, in whole years for dates, or a
                dict of column -> length. The default is a round length that gives up to 25 periods.
            unit: something, such as the speaker, whose documents are not independent, as for `prevalence`.
            words: those that must be on the page, with their senses.
            senses: how many other words get senses. They are those whose topics are most divided. The default is as
                many as take 20 to 40 seconds, and at most a tenth of the vocabulary.
            title: the page's heading.
            chain: the one that numbers the topics.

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
        source = Source(
            model=f"{type(self.model).__name__} with {chains.n_topics:,} topics, numbered as in chain {chain}",
            corpus=corpus,
            lexicon=self.lexicon,
            word_topics=counts.inputs,
            topic_words=counts.contexts,
            membership_prior=chains.alpha,
            topic_table=partial(self.topic_table, chain=chain),
            passages=partial(self.passages, chain=chain),
            prevalence=partial(self.prevalence, chain=chain),
            senses=partial(self.senses, chain=chain),
            vectors=lambda: self.vectors,
            progress=chains.method.progress,
        )
        return make_page(source, by, period, unit, words, senses, title)
