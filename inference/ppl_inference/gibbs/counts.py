"""The topic model's sufficient statistics, and the collapsed density that they give.

With n[w, k] input words and m[w, k] context words by topic, M[k] the sum of m, and token i taken out of all three,

    p(z_i = k | rest) ~ (n[w_i, k] + alpha[w_i, k]) * rising(sum(beta) + p M[k], p C) ** -1
                        * prod over c of rising(beta[w_c] + p (m[w_c, k] + r_c), p)

where p is the power on the context's likelihood, rising(x, a) = Gamma(x + a) / Gamma(x), c runs over the context's C
slots, and r_c counts the earlier slots that hold the word of slot c. At p = 1, rising(x, 1) is x.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ppl_inference.gibbs.lanes import padded_zeros
from ppl_inference.runtime.native import inner, jit, prefetch

# These bounds keep every count exact in float32, and its logarithm within the 16 bits that `envelope` gives it.
MAX_COUNT = 2**24
MIN_PRIOR, MAX_PRIOR = 1e-7, 1e6
MIN_POWER = 1 / 128
_TABULATED = 2**14  # counts whose slot's factor is looked up
FAR = 100  # see `log_rising`
_LOOKAHEAD = 4  # tokens between asking for a count and using it


class Counts(NamedTuple):
    """Count tables with their priors. A word's topics are contiguous, and padded with zeros for `lanes`."""

    inputs: np.ndarray  # (n_words, topics) n
    contexts: np.ndarray  # (n_words, topics) m
    totals: np.ndarray  # (n_topics,) float64 M
    alpha: np.ndarray  # (n_topics,) the prior of an ordinary word, by which topics are proposed
    priors: np.ndarray  # the distinct rows of alpha[w, k]
    prior_of: np.ndarray  # (n_words,) each word's row
    beta: np.ndarray  # (n_words,)
    beta_sum: float
    power: float
    log_factors: np.ndarray  # of a slot, by its count, for the words whose prior is beta[0]


class Slots(NamedTuple):
    """Room for one token's context."""

    words: np.ndarray
    repeats: np.ndarray  # r: how many earlier slots hold the same word
    tally: np.ndarray  # (n_words,) for counting the repeats. It is all zeros between uses.


def empty_counts(alpha: np.ndarray, priors: np.ndarray, prior_of: np.ndarray, beta: np.ndarray, power: float) -> Counts:
    n_topics = priors.shape[1]
    total = float(beta.sum())
    inputs, contexts = padded_zeros((2, len(beta), n_topics), np.float32)
    log_factors = np.diff(gammaln(beta[0] + power * np.arange(min(_TABULATED, 64 * len(beta)))))
    return Counts(inputs, contexts, np.zeros(n_topics), alpha, priors, prior_of, beta, total, power, log_factors)


@jit
def empty_slots(counts: Counts, radius: int) -> Slots:
    return Slots(np.empty(2 * radius, np.uint32), np.empty(2 * radius), np.zeros(len(counts.beta), np.int32))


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
    result = math.log(counts.inputs[word, topic] - own + counts.priors[counts.prior_of[word], topic])
    for c in range(size):
        other = slots.words[c]
        result += log_factor(counts, other, counts.contexts[other, topic] - own + step * slots.repeats[c])
    others = counts.totals[topic] - own * size
    return result - log_rising(counts.beta_sum + counts.power * others, counts.power * size)


@inner
def log_factor(counts: Counts, word: int, count: float) -> float:
    """That of a slot which holds this word, in a topic that has emitted it `count` times."""
    if counts.beta[word] == counts.beta[0] and 0 <= count < len(counts.log_factors):
        return counts.log_factors[np.uint32(count)]
    return log_rising(counts.beta[word] + counts.power * count, counts.power)


@inner
def log_rising(x: float, a: float) -> float:
    """Far from 0, the midpoint rule with its first correction is quicker, and keeps more digits."""
    if x < FAR * (a + 1) and a != 1:
        return math.lgamma(x + a) - math.lgamma(x)
    middle = x + (a - 1) / 2
    return a * math.log(middle) - a * (a * a - 1) / (24 * middle * middle)


@jit
def add_text(counts: Counts, tokens: np.ndarray, offsets: np.ndarray, radius: int, z: np.ndarray) -> float:
    """Fill empty `counts` token by token. By the chain rule, returns log p(z, contexts | input words)."""
    slots = empty_slots(counts, radius)
    word_totals = counts.priors.sum(axis=1)[counts.prior_of]  # each word's sum over the topics of n + alpha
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
