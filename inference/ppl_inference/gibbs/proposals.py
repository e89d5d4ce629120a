"""What Metropolis-Hastings-Walker proposes for each token.

Two kinds of proposal alternate. One is the expert of a context word picked uniformly. The other is the word's own
topics, q(k) ~ n[w, k] + alpha[k], drawn by copying the topic that another of its tokens has when the time comes.
Neither draw depends on the chain's state, so many are made at once, and their waits for memory overlap.
"""

import numpy as np

from ppl_inference.gibbs.alias import Experts, build_alias, draw_alias, draw_experts
from ppl_inference.windows import Windows, group_by


class Proposer:
    def __init__(self, text: Windows, alpha: np.ndarray) -> None:
        self._text = text
        self._prior = build_alias(alpha)
        self._prior_mass = alpha.sum()
        self._by_word, self._word_starts = group_by(text.tokens, text.n_words)
        self._n_other_tokens = np.diff(self._word_starts) - 1

    def __call__(
        self, positions: np.ndarray, steps: int, experts: Experts, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays of (steps, positions): the sources and the proposals.

        A source is the word whose expert proposes, or -1 for the token's own word. A proposal is a topic, or the
        negative number ~j, which stands for whatever topic token j has by then.
        """
        sources, proposals = np.full((2, steps, len(positions)), -1, np.int32)
        for step in range(0, steps, 2):
            sources[step] = self._context_words(positions, rng)
            proposals[step] = draw_experts(experts, sources[step].astype(np.int64), rng)
        for step in range(1, steps, 2):
            proposals[step] = self._from_own_word(positions, rng)
        return sources, proposals

    def _context_words(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One from each context. A token that is alone in its document gives itself: any fixed expert will do."""
        text = self._text
        documents = text.documents(positions)
        starts = np.maximum(text.offsets.take(documents), positions - text.radius)
        stops = np.minimum(text.offsets.take(documents + 1), positions + text.radius + 1)
        sizes = stops - starts - 1
        picks = starts + (rng.random(len(positions)) * sizes).astype(np.int64)
        picks += (picks >= positions) & (sizes > 0)  # steps over the token itself
        return text.tokens.take(picks)

    def _from_own_word(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each of the word's other tokens has weight 1, and a draw from the prior has weight sum(alpha)."""
        words = self._text.tokens.take(positions).astype(np.int64)
        starts = self._word_starts.take(words)
        n_others = self._n_other_tokens.take(words)
        picks = np.minimum(rng.random(len(words)) * (n_others + self._prior_mass), n_others).astype(np.int64)

        picked = self._by_word.take(starts + picks)
        last = self._by_word.take(starts + n_others)  # takes the place of the token itself
        proposals = ~np.where(picked == positions, last, picked)

        from_prior = np.flatnonzero(picks == n_others)
        n_topics = np.array(len(self._prior.keep))
        proposals[from_prior] = draw_alias(self._prior, np.zeros_like(from_prior), n_topics, rng)
        return proposals
