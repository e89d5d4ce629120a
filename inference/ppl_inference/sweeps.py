"""One pass over the tokens, redrawing each topic from the conditional in `counts` raised to 1 / temperature.

Both sweeps update `z` and the counts in place, and return the change in the log joint, the number of tokens
that moved, and the share of proposals accepted. Another thread can end one early by setting `stop[0]`.
"""

import math

import numpy as np

from ppl_inference.alias import Alias, Experts, draw_alias, draw_expert, expert_weight
from ppl_inference.counts import Counts, add_token, log_conditional, read_context
from ppl_inference.native import ONE, ROUGH_ERROR, f32, i32, inner, jit, rough_exp2, rough_log2, vectorised

_GROUP = 5  # factors that float32 can multiply without leaving its range; see `counts.MIN_PRIOR`
_BLOCK = 32  # topics whose weights are summed at once in the search for a draw
_NEVER = -(2**30)  # the score of the padding after the last topic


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
) -> tuple[float, int, float]:
    """Draw from the full conditional, by rejection from a tight envelope.

    The envelope covers every topic, and is made of float32 products and integer logarithms, which
    vectorise and cannot underflow. Only the topic drawn from it is evaluated in full, in float64.
    """
    n_topics = len(counts.alpha)
    n_blocks = -(-n_topics // _BLOCK)
    words, pseudo = np.empty(2 * radius, np.int32), np.empty(2 * radius)
    alpha, scores = counts.alpha.astype(f32), np.full(n_blocks * _BLOCK, _NEVER, np.int32)
    weights, blocks = np.empty(len(scores), f32), np.empty(n_blocks, f32)
    rising = np.zeros((2 * radius + 1, n_topics), np.int32)
    for k in range(n_topics):
        _update_rising(rising, k, counts.totals[k])
    unit = math.log(2) / ONE  # from scores to natural logarithms

    change, moves = 0.0, 0
    for d in range(len(offsets) - 1):
        for i in range(offsets[d], offsets[d + 1]):
            if stop[0]:
                return change, moves, 1.0
            word, old = tokens[i], z[i]
            size = read_context(tokens, offsets[d], offsets[d + 1], i, radius, counts.beta, words, pseudo)
            add_token(counts, word, words, size, old, -1)
            log_old = log_conditional(counts, word, words, pseudo, size, old)
            slack = _bound_scores(counts, alpha, rising, word, words, pseudo, size, scores)
            scores[old] = math.ceil(log_old / unit)  # `rising` still counts the token in its old topic
            if slack > 2 * ONE * temperature:  # cold enough to magnify the slack: tighten the contenders
                threshold = _maximum(scores) - slack - 40 * ONE * temperature
                for k in range(n_topics):
                    if scores[k] > threshold:
                        scores[k] = math.ceil(log_conditional(counts, word, words, pseudo, size, k) / unit)
            top = _maximum(scores)
            total = _envelope(scores, top, f32(1 / temperature), weights, blocks)
            while True:
                new = _search(weights, blocks, rng.random() * total)
                if new < n_topics:
                    log_new = log_old
                    if new != old:
                        log_new = log_conditional(counts, word, words, pseudo, size, new)
                    if rng.random() * weights[new] < math.exp((log_new - top * unit) / temperature):
                        break
            if new != old:
                z[i] = new
                change += log_new - log_old
                moves += 1
                _update_rising(rising, old, counts.totals[old])
                _update_rising(rising, new, counts.totals[new] + size)
            add_token(counts, word, words, size, new, 1)
    return change, moves, 1.0


@inner
def _update_rising(rising: np.ndarray, topic: int, total: float) -> None:
    """rising[c, topic] scores total (total + 1) ... (total + c - 1), the conditional's denominator."""
    running = 0.0
    for c in range(1, len(rising)):
        running += math.log2(total + (c - 1))
        rising[c, topic] = math.floor(running * ONE)


@vectorised
def _bound_scores(
    counts: Counts,
    alpha: np.ndarray,
    rising: np.ndarray,
    word: int,
    words: np.ndarray,
    pseudo: np.ndarray,
    size: int,
    scores: np.ndarray,
) -> np.int32:
    """Write an upper bound on ONE * log2 of each topic's conditional; return how loose it can be."""
    n, m, n_topics = counts.inputs, counts.contexts, len(alpha)
    grouped = size - size % _GROUP
    slack = i32((1 + size // _GROUP + size % _GROUP) * ROUGH_ERROR * ONE)
    for k in range(n_topics):
        scores[k] = rough_log2(n[word, k] + alpha[k]) - rising[size, k] + slack
    for c in range(0, grouped, _GROUP):
        w0, w1, w2, w3, w4 = words[c], words[c + 1], words[c + 2], words[c + 3], words[c + 4]
        p0, p1, p2 = f32(pseudo[c]), f32(pseudo[c + 1]), f32(pseudo[c + 2])
        p3, p4 = f32(pseudo[c + 3]), f32(pseudo[c + 4])
        for k in range(n_topics):
            product = (m[w0, k] + p0) * (m[w1, k] + p1) * (m[w2, k] + p2) * (m[w3, k] + p3) * (m[w4, k] + p4)
            scores[k] += rough_log2(product)
    for c in range(grouped, size):
        w0, p0 = words[c], f32(pseudo[c])
        for k in range(n_topics):
            scores[k] += rough_log2(m[w0, k] + p0)
    return slack


@vectorised
def _maximum(scores: np.ndarray) -> np.int32:
    top = i32(_NEVER)
    for k in range(len(scores)):
        top = max(top, scores[k])
    return top


@vectorised
def _envelope(scores: np.ndarray, top: np.int32, power: np.float32, weights: np.ndarray, blocks: np.ndarray) -> float:
    """Write the tempered weights and their sum in each block; return their total."""
    for k in range(len(scores)):
        weights[k] = rough_exp2(f32(i32(scores[k] - top)) * power)
    total = 0.0
    for b in range(len(blocks)):
        block = f32(0)
        for k in range(_BLOCK):
            block += weights[np.uint64(b * _BLOCK + k)]
        blocks[b] = block
        total += float(block)
    return total


@inner
def _search(weights: np.ndarray, blocks: np.ndarray, mass: float) -> int:
    """The slot at which the running sum passes `mass`, or one past the end if rounding leaves none."""
    for b in range(len(blocks)):
        if mass < blocks[b]:
            for k in range(b * _BLOCK, (b + 1) * _BLOCK):
                mass -= weights[k]
                if mass < 0:
                    return k
            break
        mass -= blocks[b]
    return len(weights)


@jit
def alias_sweep(
    counts: Counts,
    tokens: np.ndarray,
    offsets: np.ndarray,
    radius: int,
    z: np.ndarray,
    temperature: float,
    rng: np.random.Generator,
    stop: np.ndarray,
    experts: Experts,
    prior: Alias,
    by_word: tuple[np.ndarray, np.ndarray],
    proposals: int,
) -> tuple[float, int, float]:
    """Metropolis-Hastings-Walker: a token costs `proposals` evaluations, however many topics there are.

    Two kinds of proposal alternate. One is the expert of a context word picked uniformly. The other is the
    word's own topics, q(k) ~ n[w, k] + alpha[k], drawn by copying the topic of another of its tokens.
    """
    words, pseudo = np.empty(2 * radius, np.int32), np.empty(2 * radius)
    order, starts = by_word
    alpha_sum, n_topics = counts.alpha.sum(), len(counts.alpha)

    change, moves, accepted = 0.0, 0, 0
    for d in range(len(offsets) - 1):
        for i in range(offsets[d], offsets[d + 1]):
            if stop[0]:
                return change, moves, accepted / (proposals * max(i, 1))
            word, topic = tokens[i], z[i]
            size = read_context(tokens, offsets[d], offsets[d + 1], i, radius, counts.beta, words, pseudo)
            add_token(counts, word, words, size, topic, -1)
            log_p = log_conditional(counts, word, words, pseudo, size, topic)
            for step in range(proposals):
                if size > 0 and step % 2 == 0:
                    expert = words[int(rng.random() * size)]
                    new = draw_expert(experts, expert, rng.random(), rng.random())
                    q_old = expert_weight(experts, expert, counts.beta[expert], topic)
                    q_new = expert_weight(experts, expert, counts.beta[expert], new)
                else:
                    others = starts[word + 1] - starts[word] - 1
                    pick = rng.random() * (others + alpha_sum)
                    if pick < others:
                        j = order[starts[word] + int(pick)]
                        new = z[order[starts[word] + others] if j == i else j]
                    else:
                        new = draw_alias(prior, 0, n_topics, rng.random())
                    q_old = counts.inputs[word, topic] + counts.alpha[topic]
                    q_new = counts.inputs[word, new] + counts.alpha[new]
                log_new = log_p if new == topic else log_conditional(counts, word, words, pseudo, size, new)
                if rng.random() * q_new < q_old * math.exp((log_new - log_p) / temperature):
                    change += log_new - log_p
                    topic, log_p = new, log_new
                    accepted += 1
            moves += topic != z[i]
            z[i] = topic
            add_token(counts, word, words, size, topic, 1)
    return change, moves, accepted / (proposals * len(tokens))
