"""The topic model's sampled state: every token's topic, in the kept draws of each chain."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.gibbs.run import evenly_spaced, kept_sweeps
from ppl_inference.methods import Gibbs
from ppl_inference.windows import Windows
from ppl_models.core.labels import locate
from ppl_models.mmsg.mixture import Mixture, TopicCounts

_PREDICTIVE_WORK = 2_000_000  # tokens, over a chain's draws, whose counts a prediction may take
_MOST_PREDICTIVE_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class TopicChains:
    """Where a method takes `draw`, it counts the kept ones, and the default is the last."""

    text: Windows
    alpha: np.ndarray  # (n_topics,)
    beta: np.ndarray  # (n_words,)
    method: Gibbs
    assignments: np.ndarray  # (chains, kept draws, n_tokens)
    trace: dict[str, np.ndarray]  # (chains, sweeps), with the warm-up
    _counts: dict[tuple[int, int], TopicCounts] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.assignments)

    @property
    def n_topics(self) -> int:
        return len(self.alpha)

    @property
    def n_kept(self) -> int:
        return self.assignments.shape[1]

    @property
    def topic_index(self) -> pd.Index:
        return pd.RangeIndex(self.n_topics, name="topic")

    @property
    def kept_sweeps(self) -> np.ndarray:
        """The positions in `trace` of the kept draws."""
        return kept_sweeps(replace(self.method, keep=self.n_kept), len(self.text.tokens))

    def checked(self, chain: int) -> int:
        """A chain's number, as a user gave it."""
        return int(locate(pd.RangeIndex(len(self)), [chain], "chain")[0])

    def counts(self, chain: int, draw: int = -1) -> TopicCounts:
        index = chain, draw % self.n_kept
        if index not in self._counts:
            self._counts[index] = TopicCounts.of(self.text, self.assignments[index], self.n_topics)
        return self._counts[index]

    def root_counts(self, chain: int, draw: int = -1) -> sparse.csr_array:
        """(n_words, n_topics). The cosine of two rows is the Bhattacharyya overlap of those words' topics."""
        return self.counts(chain, draw).inputs.sqrt()

    def mixture(self, chain: int, draw: int = -1) -> Mixture:
        counts = self.counts(chain, draw)
        return Mixture(counts.inputs, self.alpha, counts.log_topics(self.beta))

    def predictive_mixtures(self) -> Iterator[Mixture]:
        """Those that a prediction averages. Draws of one chain are much alike, so a large corpus makes do with few."""
        work_per_draw = max(len(self.text.tokens), self.n_topics * self.text.n_words // 8)
        draws = evenly_spaced(self.n_kept, min(_PREDICTIVE_WORK // work_per_draw, _MOST_PREDICTIVE_DRAWS))
        return (self.mixture(chain, draw) for chain in range(len(self)) for draw in draws)
