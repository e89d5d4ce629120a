"""The topic model's sampled state: the kept draws of each chain, with the priors that make topics of them.

A draw is stored as every token's topic, or only as the counts that those give. `draw` counts the kept ones, from 0.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np
import pandas as pd
import scipy
from scipy import sparse

from ppl_inference.gibbs.chain import Target
from ppl_inference.gibbs.run import evenly_spaced
from ppl_inference.windows import Windows
from ppl_models.core.errors import MissingData
from ppl_models.core.labels import locate
from ppl_models.mmsg.answers.topics import document_counts
from ppl_models.mmsg.mixture import Mixture, TopicCounts, token_shares
from ppl_models.mmsg.training.topics import TopicSettings, target_for
from ppl_models.storage.records import saved_as
from ppl_models.words.senses import Senses, SplitRanks, find_senses
from ppl_models.words.space import WordSpace

_PREDICTIVE_WORK = 2_000_000  # tokens, over a chain's draws, whose counts a prediction may take
_MOST_PREDICTIVE_DRAWS = 1000
_VECTOR_DRAWS = 10  # of each chain
_REMEMBERED_SENSES = 256
_HARDLY = 10  # times fewer uses
_FEWEST_USES = 5
_MUCH_OF_A_TOPIC = 0.3
_FEW_TOPICS = 0.05  # as a share of the tokens


@dataclass(frozen=True, eq=False)
class AssignedDraws:
    """Every token's topic, in every kept draw."""

    text: Windows
    assignments: np.ndarray  # (chains, kept draws, n_tokens)
    n_topics: int
    _counts: dict[tuple[int, int], TopicCounts] = field(default_factory=dict, init=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.assignments.shape

    @property
    def for_predictions(self) -> np.ndarray:
        """The draws that a prediction averages. Those of one chain are much alike, so a large corpus takes few."""
        work_per_draw = max(len(self.text.tokens), self.n_topics * self.text.n_words // 8)
        return evenly_spaced(self.shape[1], min(_PREDICTIVE_WORK // work_per_draw, _MOST_PREDICTIVE_DRAWS))

    @property
    def for_vectors(self) -> np.ndarray:
        """The draws that show how uncertain the words' vectors are."""
        return evenly_spaced(self.shape[1], _VECTOR_DRAWS)

    def counts(self, chain: int, draw: int) -> TopicCounts:
        if (chain, draw) not in self._counts:
            self._counts[chain, draw] = TopicCounts.of(self.text, self.assignments[chain, draw], self.n_topics)
        return self._counts[chain, draw]

    def input_counts(self, chain: int, draw: int) -> sparse.csr_array:
        return self.counts(chain, draw).inputs


@saved_as("counted draws")
@dataclass(frozen=True, eq=False)
class CountedDraws:
    """The count tables of the draws that answers are made from, for a fit that is saved without its text.

    Attributes:
        shape, for_predictions, for_vectors: those of the `AssignedDraws`. Both lists end with the last draw.
        inputs: for each chain, the (words, topics) tables of the draws in either list, one below another.
        contexts: for each chain, the (topics, words) tables of the draws `for_predictions`, likewise.
        pooled: the mean inputs and contexts over the pooled chains' draws, if the chains share their topics.
        stability: by topic, for each chain and then for the pooled topics.
    """

    shape: tuple[int, ...]
    for_predictions: np.ndarray
    for_vectors: np.ndarray
    inputs: list[sparse.csr_array]
    contexts: list[sparse.csr_array]
    pooled: tuple[sparse.csr_array, sparse.csr_array] | None
    stability: np.ndarray

    @classmethod
    def of(cls, chains: "TopicChains", stability: np.ndarray) -> Self:
        draws = chains.assigned
        pooled = None
        if chains.are_aligned:
            pooled = chains.counts(None).inputs, chains.counts(None).contexts.sorted_indices()
        either = np.union1d(draws.for_predictions, draws.for_vectors)
        inputs = []
        contexts = []
        for chain in range(draws.shape[0]):
            inputs.append(_stacked([draws.input_counts(chain, draw) for draw in either]))
            contexts.append(_stacked([draws.counts(chain, draw).contexts for draw in draws.for_predictions]))
        return cls(draws.shape, draws.for_predictions, draws.for_vectors, inputs, contexts, pooled, stability)

    def counts(self, chain: int, draw: int) -> TopicCounts:
        contexts = _table_of(draw, self.for_predictions, self.contexts[chain])
        return TopicCounts(self.input_counts(chain, draw), contexts)

    def input_counts(self, chain: int, draw: int) -> sparse.csr_array:
        return _table_of(draw, np.union1d(self.for_predictions, self.for_vectors), self.inputs[chain])


def _stacked(tables: list[sparse.csr_array]) -> sparse.csr_array:
    stack = sparse.vstack(tables, format="csr")
    return stack.sorted_indices()  # a row comes in the order of the text, which the file must not show


def _table_of(draw: int, draws: np.ndarray, stack: sparse.csr_array) -> sparse.csr_array:
    height = stack.shape[0] // len(draws)
    start = height * draws.tolist().index(draw)
    return stack[start : start + height]


@dataclass(frozen=True, eq=False)
class TopicChains:
    """Where a method takes `draw`, it counts the kept ones, and the default is the last.

    A `chain` of None stands for the mean over the draws of the `pooled` chains.

    Attributes:
        keywords: for each named topic, the positions of its keywords.
        unrelated: see `unrelated_words`. An older fit kept no word out.
        added: (n_words, n_topics), what those two add to `alpha`.
        warmup: how many sweeps of `trace` came before the draws.
        are_aligned: whether the chains began with the same topics.
        pools_all: whether those are pooled even if they disagree, as an older file's were when it was saved.
    """

    draws: AssignedDraws | CountedDraws
    alpha: np.ndarray  # (n_topics,)
    beta: np.ndarray  # (n_words,)
    power: float
    keywords: dict[str, np.ndarray]
    unrelated: np.ndarray | None
    added: sparse.csr_array
    warmup: int
    are_aligned: bool
    trace: dict[str, np.ndarray]  # (chains, sweeps), with the warm-up
    pools_all: bool

    def __len__(self) -> int:
        return self.draws.shape[0]

    @property
    def assigned(self) -> AssignedDraws:
        """The draws token by token. A fit that was saved without its text has only their counts."""
        if isinstance(self.draws, CountedDraws):
            raise MissingData.saying()
        return self.draws

    @property
    def text(self) -> Windows:
        return self.assigned.text

    @property
    def assignments(self) -> np.ndarray:
        """(chains, kept draws, n_tokens)."""
        return self.assigned.assignments

    @property
    def n_topics(self) -> int:
        return len(self.alpha)

    @property
    def n_kept(self) -> int:
        return self.draws.shape[1]

    @property
    def topic_index(self) -> pd.Index:
        return pd.RangeIndex(self.n_topics, name="topic")

    @property
    def kept_sweeps(self) -> np.ndarray:
        """The positions in `trace` of the kept draws."""
        return self.warmup + evenly_spaced(self.trace["log_joint"].shape[1] - self.warmup, self.n_kept)

    @cached_property
    def space(self) -> WordSpace:
        """The word vectors that senses and change are measured with."""
        return WordSpace(replace(self.text, radius=0), self.topic_words)

    @cached_property
    def senses(self) -> Callable[[int, int], Senses]:
        """`senses(word, most)`, which remembers its recent answers."""
        return lru_cache(_REMEMBERED_SENSES)(partial(find_senses, self.space))

    @cached_property
    def split_percentile(self) -> Callable[[int], float]:
        return SplitRanks(self.space).percentile

    @property
    def topic_words(self) -> list[sparse.csr_array]:
        """For each chain, its (topics, words) counts."""
        return [self.counts(chain).contexts for chain in range(len(self))]

    @cached_property
    def pooled(self) -> list[int]:
        """The most chains that agree with one of them on what each topic's number means."""
        if not self.are_aligned:
            return [0]
        if self.pools_all:
            return list(range(len(self)))
        tables = [self.counts(chain).inputs for chain in range(len(self))]
        circles = ([i for i, other in enumerate(tables) if _agree(own, other, len(self.keywords))] for own in tables)
        return max(circles, key=len)

    @property
    def numberings(self) -> list[int | None]:
        """Every `chain` that a call can take."""
        return [*range(len(self)), *([None] if self.are_aligned else [])]

    def checked(self, chain: int | None) -> int | None:
        """A chain's number, as a user gave it. The default is all chains if they are aligned, or else the first."""
        if chain is None:
            return None if self.are_aligned else 0
        return int(locate(pd.RangeIndex(len(self)), [chain], "chain")[0])

    def positions(self, topics: Iterable[Hashable]) -> np.ndarray:
        """The numbers of topics that are given by number or by name."""
        names = pd.Index(list(self.keywords), dtype=object)
        topics = list(topics)
        numbers = [locate(names, [x], "topic")[0] if isinstance(x, str) and len(names) else x for x in topics]
        return locate(self.topic_index, numbers, "topic")

    def counts(self, chain: int | None, draw: int = -1) -> TopicCounts:
        return self._pooled_counts if chain is None else self.draws.counts(chain, draw % self.n_kept)

    def token_shares(self, chain: int | None) -> sparse.csr_array:
        """(n_tokens, n_topics)."""
        return self._pooled_shares if chain is None else token_shares(self.assignments[chain, -1], self.n_topics)

    def likeliest_topics(self, chain: int | None) -> np.ndarray:
        """Each token's."""
        return self._likeliest_topics if chain is None else self.assignments[chain, -1]

    def document_counts(self, chain: int | None) -> sparse.csr_array:
        return document_counts(self.text, self.token_shares(chain))

    def root_counts(self, chain: int, draw: int = -1) -> sparse.csr_array:
        """(n_words, n_topics). The cosine of two rows is the Bhattacharyya overlap of those words' topics."""
        return self.draws.input_counts(chain, draw % self.n_kept).sqrt()

    def mixture(self, chain: int | None, draw: int = -1) -> Mixture:
        counts = self.counts(chain, draw)
        return Mixture(counts.inputs + self.added, self.alpha, counts.log_topics(self.beta / self.power))

    @cached_property
    def _pooled_shares(self) -> sparse.csr_array:
        return token_shares(self.assignments[self.pooled], self.n_topics)

    @cached_property
    def _likeliest_topics(self) -> np.ndarray:
        shares = self._pooled_shares
        token = np.repeat(np.arange(shares.shape[0]), np.diff(shares.indptr))
        return shares.indices[np.lexsort((-shares.data, token))[shares.indptr[:-1]]]

    @cached_property
    def _pooled_counts(self) -> TopicCounts:
        if isinstance(self.draws, CountedDraws) and self.draws.pooled is not None:
            return TopicCounts(*self.draws.pooled)
        return TopicCounts.of_shares(self.text, self._pooled_shares)

    @property
    def settings(self) -> TopicSettings:
        return TopicSettings(self.alpha, self.beta, context_weight=None, power=self.power)

    @property
    def target(self) -> Target:
        """The posterior that was sampled."""
        return target_for(self.text, self.n_topics, self.settings, list(self.keywords.values()), self.unrelated)


def _agree(first: sparse.csr_array, second: sparse.csr_array, n_named: int) -> bool:
    """Whether two chains' (words, topics) counts dispute no named topic, and few others.

    A topic is disputed if much of it is words that one chain gives it, and the other hardly ever.
    """
    more = first.maximum(second)
    is_theirs_alone = (more - _HARDLY * first.minimum(second)) >= _FEWEST_USES
    sizes = np.maximum(first.sum(axis=0), second.sum(axis=0))
    is_disputed = (more * is_theirs_alone).sum(axis=0) > _MUCH_OF_A_TOPIC * sizes
    return not is_disputed[:n_named].any() and sizes[is_disputed].sum() <= _FEW_TOPICS * first.sum()


def renumbering(assignments: np.ndarray, reference: np.ndarray, n_topics: int) -> np.ndarray:
    """For each topic of `reference`, the topic of `assignments` that shares most tokens with it, one to one."""
    overlap = np.bincount(reference.astype(np.int64) * n_topics + assignments, minlength=n_topics**2)
    return scipy.optimize.linear_sum_assignment(overlap.reshape(n_topics, n_topics), maximize=True)[1]
