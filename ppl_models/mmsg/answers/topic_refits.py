"""What the refits make of a fit's topics: whether they find each again, and how far their answers about it differ."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppl_inference.gibbs.start import passages
from ppl_inference.runtime.executors import as_finished, usable_cores
from ppl_inference.runtime.progress import tracked
from ppl_inference.windows import Windows
from ppl_models.mmsg.answers.chains import TopicChains
from ppl_models.mmsg.answers.refits import N_REFITS, Halves, Remembered
from ppl_models.mmsg.answers.stability import between_halves
from ppl_models.mmsg.mixture import Mixture, TopicCounts
from ppl_models.mmsg.training.keywords import added_prior
from ppl_models.mmsg.training.splits import part_of
from ppl_models.mmsg.training.topics import kept_out_words
from ppl_models.storage.records import saved_as

FitTopics = Callable[[Windows, int], np.ndarray]  # from a text and a seed to (draws, tokens)
_SAME_TOPIC = 0.5  # the least correlation between two topics' shares of the passages
_FEWEST_FINDINGS = 3 / 8  # of the refits, for a topic to have an interval
_MOST_KEPT_CELLS = 2**26


@saved_as("topic refit")
@dataclass(frozen=True, eq=False)
class TopicRefit:
    """The topics that one half of the text gives."""

    is_used: np.ndarray  # for each token of the whole
    assignments: np.ndarray  # (draws, the half's tokens)


class Recoding(NamedTuple):
    """What one refit makes of all the documents.

    Attributes:
        changes: (documents, topics), the expected tokens of each topic's partner in the refit, less the topic's own.
        is_found: whether the partner is the same topic.
    """

    changes: np.ndarray
    is_found: np.ndarray


class TopicError(NamedTuple):
    """What the topics' own uncertainty adds to the variance of some (..., topics) estimates.

    Attributes:
        variance: NaN for a topic that too few refits find.
        freedom: by topic, the degrees of freedom of that.
    """

    variance: np.ndarray
    freedom: np.ndarray

    def added_to(self, variance: np.ndarray, freedom: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum with another variance, and its degrees of freedom by Welch and Satterthwaite's formula."""
        total = variance + self.variance
        share = np.divide(self.variance, total, out=0 * total, where=total > 0)
        return total, 1 / ((1 - share) ** 2 / freedom + share**2 / self.freedom)


ErrorOf = Callable[[Callable[[np.ndarray], np.ndarray]], TopicError]  # from a linear function of (documents, topics)


class TopicRefits:
    """Those of one fit.

    Args:
        made: the first few, where a file has kept them.
    """

    def __init__(
        self, chains: TopicChains, halves: Halves, fit_topics: FitTopics, on_threads: bool, made: tuple[TopicRefit, ...]
    ) -> None:
        self._chains = chains
        self._halves = halves
        self._counts: dict[int, TopicCounts] = {}
        self._recodings: dict[tuple[int | None, int], list[Recoding]] = {}

        def job_for(number: int) -> Callable[[], TopicRefit]:
            return partial(_refit, fit_topics, halves.text, halves.is_used(number), halves.seed_of(number))

        self.remembered = Remembered(job_for, on_threads, made)

    def first(self, n_refits: int, executor: Executor | None) -> list[tuple[Windows, np.ndarray]]:
        """Each one's text and assignments. There are none if the text is too short to halve."""
        if not self._halves.can_be_fitted(n_refits):
            return []
        refits = self.remembered.first(n_refits, executor)
        return [(part_of(self._chains.text, refit.is_used), refit.assignments) for refit in refits]

    def counts(self, n_refits: int, executor: Executor | None) -> list[TopicCounts]:
        """Each one's, as means over its draws."""
        refits = self.first(n_refits, executor)
        n_topics = self._chains.n_topics
        lacking = {
            k: partial(TopicCounts.of_draws, *x, n_topics) for k, x in enumerate(refits) if k not in self._counts
        }
        with ThreadPoolExecutor(usable_cores()) as pool:
            self._counts.update(as_finished(lacking, pool))
        return [self._counts[number] for number in range(len(refits))]

    def stability(self, chain: int | None, executor: Executor | None) -> np.ndarray:
        """By topic, the mean over the pairs."""
        chains = self._chains
        tables = [counts.contexts for counts in self.counts(N_REFITS, executor)]
        if not tables:
            return np.full(chains.n_topics, np.nan)
        is_keyword = (chains.added > 0).sum(axis=1) > 0
        pairs = zip(tables[::2], tables[1::2], strict=True)
        return np.mean([between_halves(chains.counts(chain).contexts, pair, is_keyword) for pair in pairs], axis=0)

    def error_of(
        self, estimate: Callable[[np.ndarray], np.ndarray], chain: int | None, n_refits: int, executor: Executor | None
    ) -> TopicError:
        """`estimate` is linear, and takes (documents, topics) counts to (..., topics).

        A fit to half of the text has twice the variance of the whole's, so the mean square change is halved.
        """
        squares = np.zeros(self._chains.n_topics)
        n_found = np.zeros(self._chains.n_topics)
        for recoding in self._recoded(chain, n_refits, executor):
            squares = squares + recoding.is_found * estimate(recoding.changes) ** 2
            n_found += recoding.is_found
        n_found[n_found < _FEWEST_FINDINGS * n_refits] = np.nan
        return TopicError(squares / n_found / 2, n_found)

    def _recoded(self, chain: int | None, n_refits: int, executor: Executor | None) -> Iterable[Recoding]:
        """They are remembered, unless they are large."""
        chains = self._chains
        if (chain, n_refits) in self._recodings:
            return self._recodings[chain, n_refits]
        recodings = self._recode(chain, n_refits, executor)
        if n_refits * len(chains.text.offsets) * chains.n_topics > _MOST_KEPT_CELLS:
            return recodings
        self._recodings = {(chain, n_refits): list(recodings)}
        return self._recodings[chain, n_refits]

    def _recode(self, chain: int | None, n_refits: int, executor: Executor | None) -> Iterator[Recoding]:
        """A named topic's partner is that of its name."""
        chains = self._chains
        text = chains.text
        offsets = passages(text).offsets
        own = chains.mixture(chain).expected_counts(text, chains.power, offsets)
        n_named = len(chains.keywords)
        refits = list(zip(self.first(n_refits, executor), self.counts(n_refits, executor), strict=True))
        for (half, _), counts in tracked(refits, "Recoding", "refits"):
            theirs = self._mixture(half, counts).expected_counts(text, chains.power, offsets)
            table = _correlations(own, theirs)
            partners = np.r_[:n_named, table[n_named:].argmax(axis=1)]
            is_found = table[np.arange(len(table)), partners] >= _SAME_TOPIC
            is_found[:n_named] = True
            yield Recoding(_by_document(theirs[:, partners] - own, text), is_found)

    def _mixture(self, half: Windows, counts: TopicCounts) -> Mixture:
        chains = self._chains
        keywords = list(chains.keywords.values())
        unrelated = kept_out_words(half, chains.n_topics, keywords)
        added = added_prior(keywords, np.bincount(half.tokens, minlength=half.n_words), unrelated, chains.alpha)
        return Mixture(counts.inputs + added, chains.alpha, counts.log_topics(chains.beta / chains.power))


def _refit(fit_topics: FitTopics, text: Windows, is_used: np.ndarray, seed: int) -> TopicRefit:
    return TopicRefit(is_used, fit_topics(part_of(text, is_used), seed))


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between each topic of one (passages, topics) table of counts and each of another. A passage weighs its length."""
    lengths = first.sum(axis=1, keepdims=True)

    def standardised(counts: np.ndarray) -> np.ndarray:
        deviations = (counts - lengths * (counts.sum(axis=0) / lengths.sum())) / np.sqrt(lengths)
        return deviations / np.maximum(np.linalg.norm(deviations, axis=0), 1e-9)

    return standardised(first).T @ standardised(second)


def _by_document(counts: np.ndarray, text: Windows) -> np.ndarray:
    """From (passages, topics)."""
    document = text.documents(passages(text).offsets[:-1])
    parts = np.ones(len(document), np.float32), (document, np.arange(len(document)))
    return sparse.csr_array(parts, (len(text.offsets) - 1, len(document))) @ counts
