"""The topic model's sampled state: the kept draws of each chain, with the priors that make topics of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.gibbs.run import kept_sweeps
from ppl_inference.methods import Gibbs
from ppl_inference.windows import Windows
from ppl_models.core.labels import locate
from ppl_models.core.missing import MissingData
from ppl_models.mmsg.draws import AssignedDraws, CountedDraws
from ppl_models.mmsg.mixture import Mixture, TopicCounts


@dataclass(frozen=True, eq=False)
class TopicChains:
    """Where a method takes `draw`, it counts the kept ones, and the default is the last."""

    draws: AssignedDraws | CountedDraws
    alpha: np.ndarray  # (n_topics,)
    beta: np.ndarray  # (n_words,)
    method: Gibbs
    trace: dict[str, np.ndarray]  # (chains, sweeps), with the warm-up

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
        return kept_sweeps(replace(self.method, keep=self.n_kept), n_tokens=self.draws.shape[2])

    def checked(self, chain: int) -> int:
        """A chain's number, as a user gave it."""
        return int(locate(pd.RangeIndex(len(self)), [chain], "chain")[0])

    def counts(self, chain: int, draw: int = -1) -> TopicCounts:
        return self.draws.counts(chain, draw % self.n_kept)

    def root_counts(self, chain: int, draw: int = -1) -> sparse.csr_array:
        """(n_words, n_topics). The cosine of two rows is the Bhattacharyya overlap of those words' topics."""
        return self.draws.input_counts(chain, draw % self.n_kept).sqrt()

    def mixture(self, chain: int, draw: int = -1) -> Mixture:
        counts = self.counts(chain, draw)
        return Mixture(counts.inputs, self.alpha, counts.log_topics(self.beta))

    def predictive_mixtures(self) -> Iterator[Mixture]:
        """Those that a prediction averages."""
        return (self.mixture(chain, draw) for chain in range(len(self)) for draw in self.draws.for_predictions)
