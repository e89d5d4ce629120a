"""One pass over the tokens, redrawing each topic from the conditional in `counts` raised to 1 / temperature.

Both sweeps update `z` and the counts in place, and return the change in the log joint and the number of tokens
that moved. `tokens` and `z` are unsigned, which spares each use as an index a test of its sign.
"""

import math

import numpy as np

from ppl_inference import envelope as bound
from ppl_inference.alias import Experts, expert_slot, expert_weight
from ppl_inference.counts import Counts, Slots, add_token, empty_slots, fetch, log_conditional, read_context
from ppl_inference.lanes import ONE, ROUGH_ERROR
from ppl_inference.native import inner, jit, prefetch

_UNIT = math.log(2) / ONE  # from scores to natural logarithms
_WEIGHT_ERROR = math.log(2) * ROUGH_ERROR
_AHEAD = 2  # tokens between asking for a count and using it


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
    slots, n_topics, end, power = empty_slots(counts, radius), len(counts.alpha), len(tokens) - 1, 1 / temperature
    change, moves = 0.0, 0
    for d in range(len(offsets) - 1):
        for i in range(offsets[d], offsets[d + 1]):
            if stop[0]:
                return change, moves
            word, old, size = tokens[i], z[i], read_context(counts, tokens, offsets[d], offsets[d + 1], i, slots)
            fetch(counts, tokens, min(i + 1, end), radius, z[min(i + 1, end)])
            log_old = log_conditional(counts, word, slots, size, old, True)
            soon = tokens[min(i + 1, end)], tokens[min(i + 1 + radius, end)]
            top, slack = bound.score(envelope, counts, word, slots, size, old, soon)
            if slack > 4 * ONE * temperature:  # cold enough to magnify the slack
                top = _tighten(envelope.scores, top - slack - 40 * ONE * temperature, counts, word, slots, size, old)
            top = max(top, math.ceil(log_old * (1 / _UNIT)))
            stay, leave = math.exp((log_old - top * _UNIT) * power), bound.weigh(envelope, top, power)

            while True:
                mass = rng.random() * (stay + leave)
                if not mass < leave:  # true of NaN too, which counts that have overflowed can give
                    break
                new = np.uint32(bound.search(envelope, mass))
                if new >= n_topics or new == old:
                    continue
                fetch(counts, tokens, i, radius, new)
                chance, sure = rng.random(), 1 - slack * _UNIT * power - _WEIGHT_ERROR
                # Most draws are accepted whatever the bound's error, and need not wait for their counts.
                if chance > sure or envelope.scores[new] < bound.floor(top, power):
                    log_new = log_conditional(counts, word, slots, size, new, False)
                    if chance * envelope.weights[new] >= math.exp((log_new - top * _UNIT) * power):
                        continue
                bound.move(envelope, counts, word, slots, size, old, -1)
                change += log_conditional(counts, word, slots, size, new, False) - log_old
                bound.move(envelope, counts, word, slots, size, new, 1)
                z[i], moves = new, moves + 1
                break
    return change, moves


@inner
def _tighten(scores: np.ndarray, threshold: float, counts: Counts, word: int, slots: Slots, size: int, old: int) -> int:
    """Make the contenders' scores exact, and return the highest."""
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
    slots, (n_steps, n), d = empty_slots(counts, radius), proposals.shape, np.searchsorted(offsets, start)
    change, moves, accepted = 0.0, 0, 0
    for t in range(n):
        i, near, far = start + t, min(t + _AHEAD, n - 1), min(t + 2 * _AHEAD, n - 1)
        fetch(counts, tokens, start + near, radius, z[start + near])
        while offsets[d] <= i:
            d += 1
        word, old, size = tokens[i], z[i], read_context(counts, tokens, offsets[d - 1], offsets[d], i, slots)
        topic, log_p = old, log_conditional(counts, word, slots, size, old, True)
        for step in range(n_steps):
            # Requests are spread among the arithmetic: a processor drops those that it has no room for.
            # What is fetched for the far token gives the addresses for the near one.
            soon = _resolve(proposals[step, near], z)
            fetch(counts, tokens, start + near, radius, soon)
            if sources[step, near] >= 0:
                prefetch(experts.counts, (expert_slot(experts, sources[step, near], soon),))
                prefetch(experts.counts, (expert_slot(experts, sources[step, near], z[start + near]),))
                prefetch(experts.held, (sources[step, far], proposals[step, far] >> 6 << 1))
                prefetch(experts.held, (sources[step, far], z[start + far] >> 6 << 1))
            else:
                prefetch(z, (max(~proposals[step, far], 0),))

            expert, new = sources[step, t], _resolve(proposals[step, t], z)
            if new != topic:
                if expert >= 0:
                    q_old = expert_weight(experts, expert, counts.beta[expert], topic)
                    q_new = expert_weight(experts, expert, counts.beta[expert], new)
                else:
                    q_old = counts.inputs[word, topic] - (topic == old) + counts.alpha[topic]
                    q_new = counts.inputs[word, new] - (new == old) + counts.alpha[new]
                log_new = log_conditional(counts, word, slots, size, new, new == old)
                if rng.random() * q_new >= q_old * math.exp((log_new - log_p) / temperature):
                    continue
                topic, log_p, change = new, log_new, change + log_new - log_p
            accepted += 1
        if topic != old:
            z[i], moves = topic, moves + 1
            add_token(counts, word, slots, size, old, -1)
            add_token(counts, word, slots, size, topic, 1)
    return change, moves, accepted


@inner
def _resolve(proposal: int, z: np.ndarray) -> np.uint32:
    return np.uint32(proposal if proposal >= 0 else np.int64(z[np.uint32(~proposal)]))
