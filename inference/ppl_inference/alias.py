"""Walker's alias tables, and the sparse "experts" that propose topics from them.

Context word w's expert is q_w(k) ~ alpha[k] (m[w, k] + beta[w]) / totals[k], at the counts it was built from.
That splits into a sparse part, over the topics that hold w, and beta[w] times a dense part that all words
share. So the tables take memory in the number of non-zero counts, and a draw takes constant time.
"""

from typing import NamedTuple

import numpy as np

from ppl_inference.counts import Counts
from ppl_inference.native import inner, jit


class Alias(NamedTuple):
    """Slot i gives i with probability `keep[i]`, and otherwise `other[i]`."""

    keep: np.ndarray
    other: np.ndarray


class Experts(NamedTuple):
    starts: np.ndarray  # word w's sparse part is at starts[w]:starts[w + 1]
    topics: np.ndarray  # the topics that hold the word, ascending
    counts: np.ndarray  # m[w, k] for those topics
    sparse: Alias
    sparse_share: np.ndarray  # (n_words,) probability of drawing from the sparse part
    dense_weights: np.ndarray  # (n_topics,) alpha / totals
    dense: Alias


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


@inner
def draw_alias(table: Alias, start: int, stop: int, uniform: float) -> int:
    """Draw from the table that lies at start:stop. The result counts from `start`."""
    scaled = uniform * (stop - start)
    slot = int(scaled)
    return slot if scaled - slot < table.keep[start + slot] else table.other[start + slot]


@jit
def build_experts(counts: Counts) -> Experts:
    n_words, n_topics = counts.contexts.shape
    dense_weights = counts.alpha / counts.totals
    dense_mass, size = dense_weights.sum(), np.count_nonzero(counts.contexts)
    topics, values = np.empty(size + 1, np.int32), np.empty(size + 1, np.float32)
    sparse = Alias(np.empty(size, np.float32), np.empty(size, np.int32))
    starts, share = np.zeros(n_words + 1, np.int64), np.zeros(n_words)
    for w in range(n_words):
        start = stop = starts[w]
        for k in range(n_topics):  # written without a branch: a zero is overwritten by the next count
            topics[stop], values[stop] = k, counts.contexts[w, k]
            stop += counts.contexts[w, k] > 0
        starts[w + 1] = stop
        if stop > start:
            weights = values[start:stop] * dense_weights[topics[start:stop]]
            _fill(weights, sparse.keep[start:stop], sparse.other[start:stop])
            share[w] = weights.sum() / (weights.sum() + counts.beta[w] * dense_mass)
    return Experts(starts, topics, values, sparse, share, dense_weights, build_alias(dense_weights))


@inner
def draw_expert(experts: Experts, word: int, which: float, uniform: float) -> int:
    """A topic from `word`'s expert, given two uniform numbers."""
    if which < experts.sparse_share[word]:
        start = experts.starts[word]
        return experts.topics[start + draw_alias(experts.sparse, start, experts.starts[word + 1], uniform)]
    return draw_alias(experts.dense, 0, len(experts.dense_weights), uniform)


@inner
def expert_weight(experts: Experts, word: int, beta: float, topic: int) -> float:
    """q_word(topic) up to a constant, as it was when the tables were built."""
    slot, size = experts.starts[word], experts.starts[word + 1] - experts.starts[word]
    while size > 1:
        half = size // 2
        slot += half * (experts.topics[slot + half] <= topic)
        size -= half
    count = experts.counts[slot] if size and experts.topics[slot] == topic else 0.0
    return (count + beta) * experts.dense_weights[topic]
