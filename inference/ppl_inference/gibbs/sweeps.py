"""One pass over the tokens, redrawing each topic from the conditional in `counts` raised to 1 / temperature.

Both sweeps update `z` and the counts in place, and return the change in the log joint and the number of tokens
that moved. `tokens` and `z` are unsigned, which spares each use as an index a test of its sign.
"""

import math

import numpy as np

from ppl_inference.gibbs import envelope as bound
from ppl_inference.gibbs.alias import Experts, expert_slot, expert_weight, prefetch_block
from ppl_inference.gibbs.counts import (
    Counts,
    Slots,
    add_token,
    empty_slots,
    log_conditional,
    prefetch_counts,
    read_context,
)
from ppl_inference.gibbs.lanes import ONE, ROUGH_ERROR
from ppl_inference.runtime.native import inner, jit, prefetch

_UNIT = math.log(2) / ONE  # from scores to natural logarithms
_WEIGHT_ERROR = math.log(2) * ROUGH_ERROR
_AHEAD = 2  # tokens between asking for a count and using it
_LARGEST_EXPONENT = 700.0  # exp overflows beyond it
_LOOSE = 4 * ONE  # a tempered bound that may be this far above the truth would reject too many draws
_CONTENDING = 40 * ONE  # a topic whose tempered score is further below the best is as good as never drawn


@jit
def exact_sweep(
    counts: Counts,
    tokens: np.ndarray,
    offsets: np.ndarray,
    radius: int,
    z: np.ndarray,
    temperature: float,
    rng: np.random.Generator,
    stop: np.ndarray,
    envelope: bound.Envelope,
) -> tuple[float, int]:
    """Draw from the full conditional by rejection. Only the old topic and a drawn one are evaluated in full.

    Another thread can end the sweep early by setting `stop[0]`.
    """
    slots = empty_slots(counts, radius)
    n_topics = len(counts.alpha)
    last = len(tokens) - 1
    cooling = 1 / temperature
    change = 0.0
    moves = 0
    for d in range(len(offsets) - 1):
        for i in range(offsets[d], offsets[d + 1]):
            if stop[0]:
                return change, moves
            word = tokens[i]
            old = z[i]
            following = min(i + 1, last)
            size = read_context(counts, tokens, offsets[d], offsets[d + 1], i, slots)
            prefetch_counts(counts, tokens, following, radius, z[following])

            # The old topic gets its true weight, and every other topic an upper bound.
            log_old = log_conditional(counts, word, slots, size, old, True)
            upcoming = tokens[following], tokens[min(i + 1 + radius, last)]
            top, slack = bound.score(envelope, counts, word, slots, size, old, upcoming)
            if slack > _LOOSE * temperature:
                threshold = top - slack - _CONTENDING * temperature
                top = _tighten(envelope.scores, threshold, counts, word, slots, size, old)
            rival = top
            top = max(top, math.ceil(log_old * (1 / _UNIT)))
            stay = math.exp((log_old - top * _UNIT) * cooling)

            # Many tokens would stay even if every topic weighed as much as the best rival, and need no weights.
            draw = rng.random()
            most = bound.most_weight(envelope, rival, top, cooling)
            if draw * (stay + most) >= most:
                continue
            leave = bound.weigh(envelope, top, cooling)

            while True:
                mass = draw * (stay + leave)
                draw = rng.random()
                if not mass < leave:  # true of NaN too, which counts that have overflowed can give
                    break
                new = np.uint32(bound.search(envelope, mass))
                if new >= n_topics or new == old:
                    continue
                prefetch_counts(counts, tokens, i, radius, new)

                # Most draws are accepted whatever the bound's error, and need not wait for their counts.
                chance = rng.random()
                lowest_acceptance = 1 - slack * _UNIT * cooling - _WEIGHT_ERROR
                if chance > lowest_acceptance or envelope.scores[new] < bound.floor(top, cooling):
                    log_new = log_conditional(counts, word, slots, size, new, False)
                    if chance * envelope.weights[new] >= math.exp((log_new - top * _UNIT) * cooling):
                        continue

                bound.move(envelope, counts, word, slots, size, old, -1)
                change += log_conditional(counts, word, slots, size, new, False) - log_old
                bound.move(envelope, counts, word, slots, size, new, 1)
                z[i] = new
                moves += 1
                break
    return change, moves


@inner
def _tighten(scores: np.ndarray, threshold: float, counts: Counts, word: int, slots: Slots, size: int, old: int) -> int:
    """Make the scores above `threshold` exact, and return the highest."""
    highest = scores[old]
    for k in range(len(counts.alpha)):
        if scores[k] > threshold and k != old:
            scores[k] = math.ceil(log_conditional(counts, word, slots, size, k, False) / _UNIT)
        highest = max(highest, scores[k])
    return highest


@jit
def metropolis_sweep(
    counts: Counts,
    tokens: np.ndarray,
    offsets: np.ndarray,
    radius: int,
    z: np.ndarray,
    temperature: float,
    rng: np.random.Generator,
    experts: Experts,
    start: int,
    sources: np.ndarray,
    proposals: np.ndarray,
) -> tuple[float, int, int]:
    """Accept or reject a `Proposer`'s proposals for the tokens from `start` on, and count those accepted too."""
    slots = empty_slots(counts, radius)
    n_steps, n_tokens = proposals.shape
    next_document = np.searchsorted(offsets, start)
    change = 0.0
    moves = 0
    accepted = 0
    for t in range(n_tokens):
        i = start + t
        near = min(t + _AHEAD, n_tokens - 1)
        far = min(t + 2 * _AHEAD, n_tokens - 1)
        prefetch_counts(counts, tokens, start + near, radius, z[start + near])
        while offsets[next_document] <= i:
            next_document += 1
        word = tokens[i]
        old = z[i]
        size = read_context(counts, tokens, offsets[next_document - 1], offsets[next_document], i, slots)

        topic = old
        log_p = log_conditional(counts, word, slots, size, old, True)
        for step in range(n_steps):
            # Ask for later tokens' memory a little at each step, as a processor drops requests that it has no room
            # for. It takes two rounds: what is read for the `far` token gives addresses once that token is `near`.
            near_topic = _resolve(proposals[step, near], z)
            prefetch_counts(counts, tokens, start + near, radius, near_topic)
            if sources[step, near] >= 0:
                prefetch(experts.counts, (expert_slot(experts, sources[step, near], near_topic),))
                prefetch(experts.counts, (expert_slot(experts, sources[step, near], z[start + near]),))
                prefetch_block(experts, sources[step, far], proposals[step, far])
                prefetch_block(experts, sources[step, far], z[start + far])
            else:
                prefetch(z, (max(~proposals[step, far], 0),))

            expert = sources[step, t]
            new = _resolve(proposals[step, t], z)
            if new != topic:
                if expert >= 0:
                    q_old = expert_weight(experts, expert, counts.beta[expert] / counts.power, topic)
                    q_new = expert_weight(experts, expert, counts.beta[expert] / counts.power, new)
                else:
                    q_old = counts.inputs[word, topic] - (topic == old) + counts.alpha[topic]
                    q_new = counts.inputs[word, new] - (new == old) + counts.alpha[new]
                log_new = log_conditional(counts, word, slots, size, new, new == old)
                log_ratio = min((log_new - log_p) / temperature, _LARGEST_EXPONENT)
                if rng.random() * q_new >= q_old * math.exp(log_ratio):
                    continue
                change += log_new - log_p
                topic = new
                log_p = log_new
            accepted += 1

        if topic != old:
            add_token(counts, word, slots, size, old, -1)
            add_token(counts, word, slots, size, topic, 1)
            z[i] = topic
            moves += 1
    return change, moves, accepted


@inner
def _resolve(proposal: int, z: np.ndarray) -> np.uint32:
    """The topic that a proposal stands for. See `Proposer`."""
    return np.uint32(proposal if proposal >= 0 else np.int64(z[np.uint32(~proposal)]))
