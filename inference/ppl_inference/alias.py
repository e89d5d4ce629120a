"""Walker's alias tables, and the sparse "experts" that propose topics from them.

Context word w's expert is q_w(k) ~ alpha[k] (m[w, k] + beta[w]) / (totals[k] + sum(beta)), at the counts it
was built from. That splits into a sparse part, over the topics that hold w, and beta[w] times a dense part
that all words share. So a zero count takes two bits, and a draw and its probability take constant time.
"""

from typing import NamedTuple

import numpy as np

from ppl_inference.counts import Counts
from ppl_inference.native import count_ones, inner, jit


class Alias(NamedTuple):
    """Slot i gives i with probability `keep[i]`, and otherwise `other[i]`."""

    keep: np.ndarray
    other: np.ndarray


class Experts(NamedTuple):
    starts: np.ndarray  # word w's sparse part is at starts[w]:starts[w + 1]. The dense part comes after the last.
    topics: np.ndarray  # the topics that hold the word, ascending
    counts: np.ndarray  # m[w, k] for those topics
    held: np.ndarray  # for each word and 64 topics: a bit for each that holds it, then the slot of the first
    tables: Alias
    sparse_share: np.ndarray  # (n_words,) probability of drawing from the sparse part
    dense_weights: np.ndarray  # (n_topics,)


@jit
def _fill(weights: np.ndarray, keep: np.ndarray, other: np.ndarray) -> None:
    """Top up each light slot from a heavy one. The two stacks grow from the ends of one array."""
    n = len(weights)
    mass, stack = weights * (n / weights.sum()), np.empty(n, np.int32)
    light, heavy = 0, n
    for i in range(n):
        keep[i], other[i] = 1.0, i
        if mass[i] < 1:
            stack[light] = i
            light += 1
        else:
            heavy -= 1
            stack[heavy] = i
    while light > 0 and heavy < n:
        small, large = stack[light - 1], stack[heavy]
        keep[small], other[small] = mass[small], large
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
    return np.where(scaled - picks < table.keep.take(slots), slots, starts + table.other.take(slots))


@jit
def build_experts(counts: Counts) -> Experts:
    (n_words, width), n_topics = counts.contexts.shape, len(counts.alpha)
    dense_weights = counts.alpha / (counts.totals + counts.beta_sum)
    dense_mass, size = dense_weights.sum(), np.count_nonzero(counts.contexts) + n_topics
    topics, values = np.zeros(size, np.uint16), np.zeros(size, np.float32)
    tables = Alias(np.empty(size, np.float32), np.empty(size, np.int32))
    held = np.empty((n_words, width // 64 * 2), np.int64)
    starts, share = np.zeros(n_words + 2, np.int64), np.zeros(n_words)
    for w in range(n_words):
        start = stop = starts[w]
        for block in range(width // 64):
            bits = 0
            for k in range(64):
                bits |= int(counts.contexts[w, 64 * block + k] > 0) << k
            held[w, 2 * block], held[w, 2 * block + 1] = bits, stop
            while bits:
                topics[stop] = 64 * block + count_ones(~bits & (bits - 1))
                values[stop], stop, bits = counts.contexts[w, topics[stop]], stop + 1, bits & (bits - 1)
        starts[w + 1] = stop
        if stop > start:
            weights = values[start:stop] * dense_weights[topics[start:stop]]
            _fill(weights, tables.keep[start:stop], tables.other[start:stop])
            share[w] = weights.sum() / (weights.sum() + counts.beta[w] * dense_mass)
    starts[-1], topics[-n_topics:] = size, np.arange(n_topics)
    _fill(dense_weights, tables.keep[-n_topics:], tables.other[-n_topics:])
    return Experts(starts, topics, values, held, tables, share, dense_weights)


def draw_experts(experts: Experts, words: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A topic from each word's expert."""
    parts = np.where(rng.random(len(words)) < experts.sparse_share.take(words), words, len(experts.sparse_share))
    starts = experts.starts.take(parts)
    return experts.topics.take(draw_alias(experts.tables, starts, experts.starts.take(parts + 1) - starts, rng))


@inner
def expert_slot(experts: Experts, word: int, topic: int) -> np.uint64:
    """Where the topic is among the word's, or would be."""
    w, k = np.uint32(word), np.uint32(topic >> 6 << 1)
    return np.uint64(experts.held[w, k + 1] + count_ones(experts.held[w, k] & ~(-1 << (topic & 63))))


@inner
def expert_weight(experts: Experts, word: int, beta: float, topic: int) -> float:
    """q_word(topic) up to a constant, as it was when the tables were built."""
    is_held = experts.held[np.uint32(word), np.uint32(topic >> 6 << 1)] >> (topic & 63) & 1
    return (is_held * experts.counts[expert_slot(experts, word, topic)] + beta) * experts.dense_weights[topic]
