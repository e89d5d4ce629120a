"""The topic model's sufficient statistics, and the collapsed density that they give.

With n[w, k] input words and m[w, k] context words by topic, and token i taken out of both,

    p(z_i = k | rest) ~ (n[w_i, k] + alpha[k]) * prod over c of
                        (m[w_c, k] + beta[w_c] + r_c) / (sum_w m[w, k] + sum(beta) + c)

where c counts the context's slots from 0, and r_c the earlier slots that hold the word of slot c.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.gibbs.lanes import padded_zeros
from ppl_inference.runtime.native import inner, jit, prefetch

# These bounds keep every count exact in float32, and its logarithm within the 16 bits that `envelope` gives it.
MAX_COUNT = 2**24
MIN_PRIOR = 1e-7
MAX_PRIOR = 1e6
FACTORS = 12  # within those bounds, float64 can multiply this many of the conditional's factors without overflow
_LOOKAHEAD = 4  # tokens between asking for a count and using it


class Counts(NamedTuple):
    """Count tables with their priors. A word's topics are contiguous, and padded with zeros for `lanes`."""

    inputs: np.ndarray  # (n_words, topics) n
    contexts: np.ndarray  # (n_words, topics) m
    totals: np.ndarray  # (n_topics,) float64 sum_w m[w, k]
    alpha: np.ndarray  # (n_topics,)
    beta: np.ndarray  # (n_words,)
    beta_sum: float


class Slots(NamedTuple):
    """Room for one token's context."""

    words: np.ndarray
    repeats: np.ndarray  # r: how many earlier slots hold the same word
    beta: np.ndarray  # each word's prior
    tally: np.ndarray  # (n_words,) for counting the repeats. It is all zeros between uses.


def empty_counts(alpha: np.ndarray, beta: np.ndarray) -> Counts:
    inputs, contexts = padded_zeros((2, len(beta), len(alpha)), np.float32)
    return Counts(inputs, contexts, np.zeros(len(alpha)), alpha, beta, float(beta.sum()))


@jit
def empty_slots(counts: Counts, radius: int) -> Slots:
    width = 2 * radius
    return Slots(np.empty(width, np.uint32), np.empty(width), np.empty(width), np.zeros(len(counts.beta), np.int32))


@inner
def read_context(counts: Counts, tokens: np.ndarray, first: int, last: int, i: int, slots: Slots) -> int:
    """Write token i's context, within a document from `first` to `last`, into `slots`. Returns its size."""
    radius = len(slots.words) // 2
    start = max(first, i - radius)
    size = min(last, i + radius + 1) - start - 1
    for c in range(size):
        position = start + c + (start + c >= i)  # steps over the token itself
        word = np.uint32(tokens[np.uint64(position)])  # Numba tests the sign of every index, unless it is unsigned
        slots.words[c] = word
        slots.repeats[c] = slots.tally[word]
        slots.beta[c] = counts.beta[word]
        slots.tally[word] += 1
    for c in range(size):
        slots.tally[slots.words[c]] = 0
    return size


@inner
def prefetch_counts(counts: Counts, tokens: np.ndarray, i: int, radius: int, topic: int) -> None:
    """Start to read the counts that token i's conditional in `topic` will need."""
    prefetch(counts.inputs, (tokens[i], topic))
    for j in range(np.uint32(max(i - radius, 0)), np.uint32(min(i + radius + 1, len(tokens)))):
        prefetch(counts.contexts, (tokens[j], topic))


@inner
def add_token(counts: Counts, word: int, slots: Slots, size: int, topic: int, sign: int) -> None:
    """Put a token and its context into `topic` (sign 1), or take them out (sign -1)."""
    counts.inputs[word, topic] += sign
    counts.totals[topic] += sign * size
    for c in range(size):
        counts.contexts[slots.words[c], topic] += np.float32(sign)


@inner
def log_conditional(counts: Counts, word: int, slots: Slots, size: int, topic: int, is_counted: bool) -> float:
    """The log of the module's formula for one topic, in float64.

    Most tokens stay where they are, so none is taken out to be weighed. In the topic where it `is_counted`,
    the same factors run downwards from the counts that include it.
    """
    own, step = (1.0, -1.0) if is_counted else (0.0, 1.0)
    result = 0.0
    numerator = counts.inputs[word, topic] - own + counts.alpha[topic]
    total = counts.totals[topic] - own
    for start in range(0, max(size, 1), FACTORS):  # a logarithm is slow, so one is taken for many factors
        denominator = 1.0
        for c in range(np.uint32(start), np.uint32(min(start + FACTORS, size))):
            numerator *= counts.contexts[slots.words[c], topic] - own + step * slots.repeats[c] + slots.beta[c]
            denominator *= total + counts.beta_sum
            total += step
        result += math.log(numerator / denominator)
        numerator = 1.0
    return result


@jit
def add_text(counts: Counts, tokens: np.ndarray, offsets: np.ndarray, radius: int, z: np.ndarray) -> float:
    """Fill empty `counts` token by token. By the chain rule, returns log p(z, contexts | input words)."""
    slots = empty_slots(counts, radius)
    word_totals = np.full(len(counts.beta), counts.alpha.sum())  # each word's sum over the topics of n + alpha
    log_joint = 0.0
    for d in range(len(offsets) - 1):
        for i in range(offsets[d], offsets[d + 1]):
            ahead = min(i + _LOOKAHEAD, len(z) - 1)
            prefetch_counts(counts, tokens, ahead, radius, z[ahead])
            word = tokens[i]
            size = read_context(counts, tokens, offsets[d], offsets[d + 1], i, slots)
            log_joint += log_conditional(counts, word, slots, size, z[i], False) - math.log(word_totals[word])
            add_token(counts, word, slots, size, z[i], 1)
            word_totals[word] += 1
    return log_joint
