"""Walker's alias tables, and the sparse "experts" that propose topics from them.

Context word w's expert is q_w(k) ~ alpha[k] (p m[w, k] + beta[w]) / (p totals[k] + sum(beta)), at the counts
it was built from. That splits into a sparse part, over the topics that hold w, and beta[w] times a dense part
that all words share. So a zero count takes two bits, and a draw and its probability take constant time.
"""

from typing import NamedTuple

import numpy as np

from ppl_inference.gibbs.counts import Counts
from ppl_inference.runtime.native import count_ones, inner, jit, prefetch
from ppl_inference.windows import Windows, group_by


class Alias(NamedTuple):
    """To draw, pick a slot i uniformly. It gives i with probability `keep[i]`, and otherwise `other[i]`."""

    keep: np.ndarray
    other: np.ndarray


class Experts(NamedTuple):
    starts: np.ndarray  # word w's sparse part is at starts[w]:starts[w + 1]. The dense part comes after the last.
    topics: np.ndarray  # the topics that hold the word, ascending
    counts: np.ndarray  # m[w, k] for those topics
    bitmap: np.ndarray  # two numbers for each word and block of 64 topics; see `_block`
    tables: Alias
    sparse_share: np.ndarray  # (n_words,) probability of drawing from the sparse part
    dense_weights: np.ndarray  # (n_topics,)


@jit
def _fill(weights: np.ndarray, keep: np.ndarray, other: np.ndarray) -> None:
    """Write the alias table of `weights`. Each slot with too little mass is topped up from one with too much."""
    n = len(weights)
    mass = weights * (n / weights.sum())
    stack = np.empty(n, np.int32)  # the light slots are stack[:light], and the heavy ones stack[heavy:]
    light, heavy = 0, n
    for i in range(n):
        keep[i] = 1.0
        other[i] = i
        if mass[i] < 1:
            stack[light] = i
            light += 1
        else:
            heavy -= 1
            stack[heavy] = i
    while light > 0 and heavy < n:
        small = stack[light - 1]
        large = stack[heavy]
        keep[small] = mass[small]
        other[small] = large
        mass[large] -= 1 - mass[small]
        if mass[large] < 1:
            stack[light - 1] = large
            heavy += 1
        else:
            light -= 1


@jit
def build_alias(weights: np.ndarray) -> Alias:
    table = Alias(np.empty(len(weights), np.float32), np.empty(len(weights), np.int32))
    _fill(weights, table.keep, table.other)
    return table


def draw_alias(table: Alias, starts: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A slot from each of the tables that lie at starts:starts + sizes."""
    scaled = rng.random(len(starts)) * sizes
    picks = scaled.astype(np.int64)
    slots = starts + picks
    is_kept = scaled - picks < table.keep.take(slots)  # the fraction is a second uniform number
    return np.where(is_kept, slots, starts + table.other.take(slots))


@jit
def build_experts(counts: Counts) -> Experts:
    n_words, width = counts.contexts.shape
    n_topics = len(counts.alpha)
    n_blocks = width // 64
    dense_weights = counts.alpha / (counts.totals + counts.beta_sum / counts.power)
    dense_mass = dense_weights.sum()

    size = np.count_nonzero(counts.contexts) + n_topics
    topics = np.zeros(size, np.uint16)
    values = np.zeros(size, np.float32)
    tables = Alias(np.empty(size, np.float32), np.empty(size, np.int32))
    bitmap = np.empty((n_words, 2 * n_blocks), np.int64)
    starts = np.zeros(n_words + 2, np.int64)
    sparse_share = np.zeros(n_words)

    for w in range(n_words):
        start = stop = starts[w]
        for block in range(n_blocks):
            bits = np.int64(0)
            for k in range(64):
                bits |= np.int64(counts.contexts[w, 64 * block + k] > 0) << k
            bitmap[w, 2 * block] = bits
            bitmap[w, 2 * block + 1] = stop
            for _ in range(count_ones(bits)):
                lowest_bit = count_ones(~bits & (bits - 1))
                bits &= bits - 1  # clears that bit
                topics[stop] = 64 * block + lowest_bit
                values[stop] = counts.contexts[w, topics[stop]]
                stop += 1
        starts[w + 1] = stop
        if stop > start:
            weights = values[start:stop] * dense_weights[topics[start:stop]]
            _fill(weights, tables.keep[start:stop], tables.other[start:stop])
            sparse_share[w] = weights.sum() / (weights.sum() + counts.beta[w] / counts.power * dense_mass)

    starts[-1] = size
    topics[-n_topics:] = np.arange(n_topics)
    _fill(dense_weights, tables.keep[-n_topics:], tables.other[-n_topics:])
    return Experts(starts, topics, values, bitmap, tables, sparse_share, dense_weights)


def draw_experts(experts: Experts, words: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A topic from each word's expert."""
    dense_part = len(experts.sparse_share)
    is_sparse = rng.random(len(words)) < experts.sparse_share.take(words)
    parts = np.where(is_sparse, words, dense_part)
    starts = experts.starts.take(parts)
    sizes = experts.starts.take(parts + 1) - starts
    return experts.topics.take(draw_alias(experts.tables, starts, sizes, rng))


@inner
def _block(topic: int) -> np.uint32:
    """The column of `Experts.bitmap` for this topic's block.

    It has a bit for each of the block's topics that holds the word. The next column has the slot of the first.
    """
    return np.uint32(2 * (topic >> 6))


@inner
def prefetch_block(experts: Experts, word: int, topic: int) -> None:
    """Start to read what `expert_slot` will need."""
    prefetch(experts.bitmap, (word, _block(topic)))


@inner
def expert_slot(experts: Experts, word: int, topic: int) -> np.uint64:
    """Where the topic is among the word's, or would be."""
    row = np.uint32(word)
    column = _block(topic)
    earlier_topics = ~(-1 << np.int64(topic & 63))
    n_earlier = count_ones(experts.bitmap[row, column] & earlier_topics)
    return np.uint64(experts.bitmap[row, column + 1] + n_earlier)


@inner
def expert_weight(experts: Experts, word: int, beta: float, topic: int) -> float:
    """q_word(topic) up to a constant, as it was when the tables were built."""
    is_present = (experts.bitmap[np.uint32(word), _block(topic)] >> (topic & 63)) & 1
    count = is_present * experts.counts[expert_slot(experts, word, topic)]
    return (count + beta) * experts.dense_weights[topic]


class Proposer:
    """What Metropolis-Hastings-Walker proposes for each token.

    Two kinds of proposal alternate. One is the expert of a context word picked uniformly. The other is the word's own
    topics, q(k) ~ n[w, k] + alpha[k], drawn by copying the topic that another of its tokens has when the time comes.
    Neither draw depends on the chain's state, so many are made at once, and their waits for memory overlap.
    """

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
