"""A tight upper bound on a token's conditional in every topic at once, to sample it by rejection.

A topic's score is ONE * log2 of its bound. The logarithm of every count is kept, rounded up to 16 bits, so a score
is a sum of integers. It costs one instruction for each context word and 32 topics, and cannot underflow.
"""

from typing import NamedTuple

import numpy as np

from ppl_inference import lanes
from ppl_inference.counts import FACTORS, Counts, Slots, add_token
from ppl_inference.lanes import LINE, ONE, ROUGH_ERROR, WIDTH, full, larger, load, rough_exp2, rough_log2, store, widen
from ppl_inference.native import inner, jit, prefetch

MAX_RADIUS = 100  # keeps every score within int32
_RANGE = 100  # bits. Lower weights are raised to this floor, clear of slow subnormal numbers.
_STEP = 1 << 10  # the kept logarithms count in 64ths of a bit
_GROUP = 20  # of which this many can be added within int16, as none is beyond 25 bits; see `counts.MIN_PRIOR`
_ROUGH, _FINE = int(ROUGH_ERROR * ONE), int(0.008 * ONE)  # the errors of `rough_log2` and `_kept`
_BULGE = int(0.3466 * ONE)
_NEVER = 2**30  # a denominator's score that rules a topic out


class Envelope(NamedTuple):
    """Rows as wide as the count tables'."""

    inputs: np.ndarray  # (n_words, topics) int16: the logarithm of n + alpha
    contexts: np.ndarray  # likewise of m + beta
    rising: np.ndarray  # (2 * radius + 1, topics): the score of the conditional's denominator, by context size
    scores: np.ndarray  # (topics,)
    weights: np.ndarray  # (topics,): the bound, tempered
    sums: np.ndarray  # (WIDTH,): the weights of topics k, k + WIDTH, k + 2 * WIDTH and so on
    order: np.ndarray  # (2 * radius,) room to sort a context's slots


def envelope_for(counts: Counts, radius: int) -> Envelope:
    inputs, contexts = lanes.padded_zeros((2, len(counts.beta), len(counts.alpha)), np.int16)
    table = lanes.padded_zeros((2 * radius + 2, len(counts.alpha)), np.int32)
    table[:] = _NEVER
    weights, sums = lanes.padded_zeros((2, len(counts.alpha)), np.float32)
    envelope = Envelope(inputs, contexts, table[1:], table[0], weights, sums, np.empty(2 * radius, np.uint32))
    _fill(envelope, counts)
    return envelope


@jit
def _fill(envelope: Envelope, counts: Counts) -> None:
    for word in range(len(counts.beta)):
        for topic in range(len(counts.alpha)):
            envelope.inputs[word, topic] = _kept(counts.inputs[word, topic] + counts.alpha[topic])
            envelope.contexts[word, topic] = _kept(counts.contexts[word, topic] + counts.beta[word])
    for topic in range(len(counts.alpha)):
        _update_rising(envelope, counts, topic)


@inner
def move(envelope: Envelope, counts: Counts, word: int, slots: Slots, size: int, topic: int, sign: int) -> None:
    """`add_token`, keeping the envelope up to date."""
    add_token(counts, word, slots, size, topic, sign)
    envelope.inputs[word, topic] = _kept(counts.inputs[word, topic] + counts.alpha[topic])
    for c in range(size):
        envelope.contexts[slots.words[c], topic] = _kept(counts.contexts[slots.words[c], topic] + slots.beta[c])
    _update_rising(envelope, counts, topic)


@inner
def _update_rising(envelope: Envelope, counts: Counts, topic: int) -> None:
    factor, envelope.rising[0, topic] = counts.totals[topic] + counts.beta_sum, 0
    for start in range(0, len(envelope.rising) - 1, FACTORS):
        product, before = 1.0, envelope.rising[np.uint32(start), topic]
        for c in range(start, min(start + FACTORS, len(envelope.rising) - 1)):
            product *= factor + c
            envelope.rising[np.uint32(c + 1), topic] = before + rough_log2(product)


@inner
def _kept(x: float) -> int:
    """log2(x) in steps, rounded up. A parabola makes up for most of what `rough_log2` lacks."""
    rough = rough_log2(x)
    t = rough & (ONE - 1)
    return (rough + (t * (ONE - t) * _BULGE >> 32) + _FINE + _STEP - 1) >> 10


@inner
def score(envelope: Envelope, counts: Counts, word: int, slots: Slots, size: int, but: int, soon: tuple) -> tuple:
    """Score every topic `but` one. Returns the highest score, and how far any can be above the truth.

    Meanwhile fetch the rows that are needed `soon`: an input word's, and a context word's.
    """
    order, firsts, repeats = envelope.order, 0, 0
    for c in range(size):  # the words that come first, then the slots that repeat one, whose logarithms are not kept
        if slots.repeats[c]:
            repeats += 1
            order[size - repeats] = c
        else:
            order[firsts] = slots.words[c]
            firsts += 1

    top, kept, envelope.rising[size, but] = full(-_NEVER), envelope.rising[size, but], _NEVER
    for k in range(0, len(counts.alpha), WIDTH):
        for line in range(0, WIDTH, LINE // 2):
            prefetch(envelope.inputs, (soon[0], k + line))
            prefetch(envelope.contexts, (soon[1], k + line))
        scores, group = full(repeats * _ROUGH) - load(envelope.rising, (size, k)), load(envelope.inputs, (word, k))
        for c in range(min(firsts, _GROUP - 1)):
            group = group + load(envelope.contexts, (order[c], k))
        scores = scores + widen(group) * _STEP
        for c in range(_GROUP - 1, firsts):
            scores = scores + widen(load(envelope.contexts, (order[c], k))) * _STEP
        for c in range(firsts, size):
            slot = order[np.uint32(c)]
            pseudo = slots.beta[slot] + slots.repeats[slot]
            scores = scores + rough_log2(load(counts.contexts, (slots.words[slot], k)) + pseudo)
        store(envelope.scores, (k,), scores)
        top = larger(top, scores)
    envelope.rising[size, but] = kept
    return lanes.largest(top), (1 + size // FACTORS + repeats) * _ROUGH + (1 + firsts) * (_STEP + 2 * _FINE)


@inner
def floor(top: int, power: float) -> int:
    return top - int(min(_RANGE * ONE / power, _NEVER // 2))


@inner
def weigh(envelope: Envelope, top: int, power: float) -> float:
    """Turn the scores into weights of at most 1, raised to `power`, and return their sum."""
    sums, lowest = full(0.0), floor(top, power)
    for k in range(0, len(envelope.scores) // WIDTH * WIDTH, WIDTH):
        weights = rough_exp2(larger(load(envelope.scores, (k,)), lowest) - top, power)
        store(envelope.weights, (k,), weights)
        sums = sums + weights
    store(envelope.sums, (0,), sums)
    return lanes.total(sums)


@inner
def search(envelope: Envelope, mass: float) -> int:
    """The topic at which the running sum of weights passes `mass`, or one past the end if rounding leaves none."""
    width = len(envelope.weights) // WIDTH * WIDTH
    for lane in range(WIDTH):
        if mass < envelope.sums[lane]:
            for k in range(lane, width, WIDTH):
                mass -= envelope.weights[k]
                if mass < 0:
                    return k
            break
        mass -= envelope.sums[lane]
    return width
