"""A tight upper bound on a token's conditional in every topic at once, to sample it by rejection.

A topic's score is ONE * log2 of its bound. The logarithm of every count is kept, rounded up to 16 bits, so a score
is a sum of integers. It costs one instruction for each context word and 32 topics, and cannot underflow.
A float32 proposal with a Metropolis-Hastings correction is as quick at 50 topics, but takes 1.6 times as long at 500.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.gibbs import lanes
from ppl_inference.gibbs.counts import FAR, Counts, Slots, add_token, log_factor, log_rising
from ppl_inference.gibbs.lanes import (
    LINE,
    ONE,
    ROUGH_ERROR,
    WIDTH,
    full,
    larger,
    load,
    rough_exp2,
    rough_log2,
    store,
    widen,
)
from ppl_inference.runtime.native import inner, jit, prefetch

MAX_RADIUS = 100  # keeps every score within int32
_RANGE = 100  # a weight below 2 ** -_RANGE is raised to that, which keeps clear of slow subnormal numbers
_STEP_BITS = 10
_STEP = 1 << _STEP_BITS  # the unit of the kept logarithms, which is ONE / 64
_GROUP = 20  # how many kept logarithms fit into an int16 sum. The bounds in `counts` hold each within 25 * 64.
_ROUGH = int(ROUGH_ERROR * ONE)  # the error of `rough_log2`
_FINE = int(0.008 * ONE)  # the error of `short_log2`, before its rounding
_BULGE = int(0.3466 * ONE)  # log2(1 + t) - t is close to 0.3466 t (1 - t)
_POWER_BITS = 10  # the power is rounded to this many
_ROUNDED = 25 * ONE >> _POWER_BITS  # the most that this changes a score by
_PER_SLOT = ONE // 128  # the error of a denominator's score, for each slot
_NEVER = 2**30  # a denominator's score that rules a topic out


class Envelope(NamedTuple):
    """Rows as wide as the count tables'."""

    inputs: np.ndarray  # (n_words, topics) int16: the logarithm of n + alpha
    contexts: np.ndarray  # likewise of a slot's factor
    denominators: np.ndarray  # (2 * radius + 1, topics): the score of the conditional's denominator, by context size
    scores: np.ndarray  # (topics,)
    weights: np.ndarray  # (topics,): the bound, tempered
    sums: np.ndarray  # (WIDTH,): the weights of topics k, k + WIDTH, k + 2 * WIDTH and so on
    order: np.ndarray  # (2 * radius,) room to sort a context's slots


def envelope_for(counts: Counts, radius: int) -> Envelope:
    inputs, contexts = lanes.padded_zeros((2, len(counts.beta), len(counts.alpha)), np.int16)
    integers = lanes.padded_zeros((2 * radius + 2, len(counts.alpha)), np.int32)
    integers[:] = _NEVER  # rules out the padding
    scores = integers[0]
    denominators = integers[1:]
    weights, sums = lanes.padded_zeros((2, len(counts.alpha)), np.float32)
    envelope = Envelope(inputs, contexts, denominators, scores, weights, sums, np.empty(2 * radius, np.uint32))
    _fill(envelope, counts)
    return envelope


@jit
def _fill(envelope: Envelope, counts: Counts) -> None:
    for word in range(len(counts.beta)):
        for topic in range(len(counts.alpha)):
            envelope.inputs[word, topic] = _kept_input(counts, word, topic)
            envelope.contexts[word, topic] = _kept_factor(counts, word, topic)
    for topic in range(len(counts.alpha)):
        _update_denominators(envelope, counts, topic)


@inner
def move(envelope: Envelope, counts: Counts, word: int, slots: Slots, size: int, topic: int, sign: int) -> None:
    """`add_token`, keeping the envelope up to date."""
    add_token(counts, word, slots, size, topic, sign)
    envelope.inputs[word, topic] = _kept_input(counts, word, topic)
    for c in range(size):
        envelope.contexts[slots.words[c], topic] = _kept_factor(counts, slots.words[c], topic)
    _update_denominators(envelope, counts, topic)


@inner
def _kept_input(counts: Counts, word: int, topic: int) -> int:
    return short_log2(counts.inputs[word, topic] + counts.priors[counts.prior_of[word], topic])


@inner
def _kept_factor(counts: Counts, word: int, topic: int) -> int:
    return math.ceil(log_factor(counts, word, counts.contexts[word, topic]) * (ONE / _STEP / math.log(2)))


@inner
def _update_denominators(envelope: Envelope, counts: Counts, topic: int) -> None:
    """Rounded down. Far from 0, rising(x, a) is just above (x - 1/2) ** a, so one logarithm serves every size."""
    total = counts.beta_sum + counts.power * counts.totals[topic]
    widest = len(envelope.denominators) - 1
    is_far = total >= FAR * (counts.power * widest + 1)
    for_a_slot = counts.power * math.log(total - 0.5) if is_far else 0.0
    for size in range(np.uint32(widest + 1)):
        log_denominator = size * for_a_slot if is_far else log_rising(total, counts.power * size)
        envelope.denominators[size, topic] = math.floor(log_denominator * (ONE / math.log(2)))


@inner
def short_log2(x: float) -> int:
    """log2(x) in units of `_STEP`, rounded up. A parabola makes up for most of what `rough_log2` lacks."""
    rough = rough_log2(x)
    fraction = rough & (ONE - 1)
    parabola = (fraction * (ONE - fraction) * _BULGE) >> (2 * lanes.FRACTION_BITS)
    return (rough + parabola + _FINE + _STEP - 1) >> _STEP_BITS


@inner
def _sort_slots(order: np.ndarray, slots: Slots, size: int) -> int:
    """Fill `order` with the context's distinct words, then the numbers of the slots that repeat one.

    Returns how many words are distinct.
    """
    n_distinct = 0
    n_repeats = 0
    for c in range(size):
        if slots.repeats[c]:
            n_repeats += 1
            order[size - n_repeats] = c
        else:
            order[n_distinct] = slots.words[c]
            n_distinct += 1
    return n_distinct


@inner
def score(envelope: Envelope, counts: Counts, word: int, slots: Slots, size: int, old: int, upcoming: tuple) -> tuple:
    """Score every topic but the token's `old` one. Returns the highest score, and how far any can be above the truth.

    `upcoming` has the next token's word, and the word that is new in its context. Their rows are fetched meanwhile.
    """
    order = envelope.order
    n_distinct = _sort_slots(order, slots, size)
    n_repeats = size - n_distinct
    old_denominator = envelope.denominators[size, old]
    envelope.denominators[size, old] = _NEVER

    top = full(-_NEVER)
    power = round(counts.power * 2**_POWER_BITS)
    for k in range(0, len(counts.alpha), WIDTH):
        for line in range(0, WIDTH, LINE // 2):
            prefetch(envelope.inputs, (upcoming[0], k + line))
            prefetch(envelope.contexts, (upcoming[1], k + line))
        scores = full(n_repeats * (_ROUGH + _ROUNDED)) - load(envelope.denominators, (size, k))

        short_sum = load(envelope.inputs, (word, k))  # 16-bit sums are twice as fast, while they cannot overflow
        for c in range(min(n_distinct, _GROUP - 1)):
            short_sum = short_sum + load(envelope.contexts, (order[c], k))
        scores = scores + widen(short_sum) * _STEP
        for c in range(_GROUP - 1, n_distinct):
            scores = scores + widen(load(envelope.contexts, (order[c], k))) * _STEP

        # A repeat has no kept logarithm. By Wendel's inequality, its factor is from x ** p / 2 ** (1 - p) to x ** p.
        for c in range(n_distinct, size):
            slot = order[np.uint32(c)]
            other = slots.words[slot]
            x = (load(counts.contexts, (other, k)) + slots.repeats[slot]) * counts.power + counts.beta[other]
            scores = scores + (rough_log2(x) * power >> _POWER_BITS)
        store(envelope.scores, (k,), scores)
        top = larger(top, scores)

    envelope.denominators[size, old] = old_denominator
    of_a_repeat = _ROUGH + 2 * _ROUNDED + math.ceil((1 - counts.power) * ONE)
    return lanes.largest(top), size * _PER_SLOT + n_repeats * of_a_repeat + (1 + n_distinct) * (_STEP + 2 * _FINE)


@inner
def floor(top: int, cooling: float) -> int:
    """The score to which `weigh` raises all lower ones."""
    return top - int(min(_RANGE * ONE / cooling, _NEVER // 2))


@inner
def weigh(envelope: Envelope, top: int, cooling: float) -> float:
    """Turn the scores into weights of at most 1, raised to `cooling`, and return their sum."""
    sums = full(0.0)
    lowest = floor(top, cooling)
    for k in range(0, len(envelope.scores) // WIDTH * WIDTH, WIDTH):
        weights = rough_exp2(larger(load(envelope.scores, (k,)), lowest) - top, cooling)
        store(envelope.weights, (k,), weights)
        sums = sums + weights
    store(envelope.sums, (0,), sums)
    return lanes.total(sums)


@inner
def most_weight(envelope: Envelope, highest: int, top: int, cooling: float) -> float:
    """An upper bound on the sum that `weigh` would return, where no score is above `highest`."""
    exponent = (max(highest, floor(top, cooling)) - top) * cooling / ONE
    return len(envelope.scores) * 2.0 ** (exponent + ROUGH_ERROR)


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
