"""What Metropolis-Hastings-Walker proposes for each token.

Two kinds of proposal alternate. One is the expert of a context word picked uniformly. The other is the word's own
topics, q(k) ~ n[w, k] + alpha[k], drawn by copying the topic that another of its tokens has when the time comes.
Neither draw depends on the chain's state, so many are made at once, and their waits for memory overlap.
"""

import numpy as np

from ppl_inference.alias import Experts, build_alias, draw_alias, draw_experts
from ppl_inference.windows import Windows, group_by


class Proposer:
    def __init__(self, text: Windows, alpha: np.ndarray) -> None:
        self._text, self._prior, self._prior_mass = text, build_alias(alpha), alpha.sum()
        self._order, self._starts = group_by(text.tokens, text.n_words)
        self._others = np.diff(self._starts) - 1

    def __call__(
        self, positions: np.ndarray, steps: int, experts: Experts, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two (steps, positions) arrays: the word whose expert proposes or -1, and a topic or ~j for token j's."""
        sources, proposals = np.full((2, steps, len(positions)), -1, np.int32)
        for step in range(0, steps, 2):
            sources[step], proposals[step] = self._from_context(positions, experts, rng)
        for step in range(1, steps, 2):
            proposals[step] = self._from_word(positions, rng)
        return sources, proposals

    def _from_context(
        self, positions: np.ndarray, experts: Experts, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A token that is alone in its document stands in for its context: any fixed expert will do."""
        text, documents = self._text, self._text.documents(positions)
        left = np.maximum(text.offsets.take(documents), positions - text.radius)
        sizes = np.minimum(text.offsets.take(documents + 1), positions + text.radius + 1) - left - 1
        picks = left + (rng.random(len(positions)) * sizes).astype(np.int64)
        words = text.tokens.take(picks + ((picks >= positions) & (sizes > 0))).astype(np.int64)
        return words, draw_experts(experts, words, rng)

    def _from_word(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        words = self._text.tokens.take(positions).astype(np.int64)
        starts, others = self._starts.take(words), self._others.take(words)
        picks = np.minimum(rng.random(len(words)) * (others + self._prior_mass), others).astype(np.int64)
        found = self._order.take(starts + picks)
        proposals = ~np.where(found == positions, self._order.take(starts + others), found)
        fresh = np.flatnonzero(picks == others)
        proposals[fresh] = draw_alias(self._prior, np.zeros_like(fresh), np.array(len(self._prior.keep)), rng)
        return proposals
