"""The topic model's sufficient statistics, and the collapsed density that they give.

With n[w, k] input words and m[w, k] context words by topic, and token i taken out of both,

    p(z_i = k | rest) ~ (n[w_i, k] + alpha[k]) * prod over c of
                        (m[w_c, k] + beta[w_c] + r_c) / (sum_w m[w, k] + sum(beta) + c)

where c counts the context's slots from 0, and r_c the earlier slots that hold the word of slot c.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.native import inner, jit

# The tables are float32 so that a sweep can multiply them as they lie. These bounds keep every count exact,
# and any product of five factors a normal float32.
MAX_COUNT = 2**24
MIN_PRIOR = 1e-7
MAX_PRIOR = 1e6


class Counts(NamedTuple):
    """Count tables, word-major so that a word's topics are contiguous, with their priors."""

    inputs: np.ndarray  # (n_words, n_topics) n
    contexts: np.ndarray  # (n_words, n_topics) m
    totals: np.ndarray  # (n_topics,) float64 sum_w m[w, k] + sum(beta)
    alpha: np.ndarray  # (n_topics,)
    beta: np.ndarray  # (n_words,)


def empty_counts(alpha: np.ndarray, beta: np.ndarray) -> Counts:
    inputs, contexts = np.zeros((2, len(beta), len(alpha)), np.float32)
    return Counts(inputs, contexts, np.full(len(alpha), beta.sum()), alpha, beta)


@inner
def read_context(
    tokens: np.ndarray,
    first: int,
    last: int,
    i: int,
    radius: int,
    beta: np.ndarray,
    words: np.ndarray,
    pseudo: np.ndarray,
) -> int:
    """Write token i's context into `words` and each slot's beta + r into `pseudo`; return its length."""
    size = 0
    for j in range(max(first, i - radius), min(last, i + radius + 1)):
        if j != i:
            word, repeats = tokens[j], 0
            for c in range(size):
                repeats += words[c] == word
            words[size], pseudo[size] = word, beta[word] + repeats
            size += 1
    return size


@inner
def add_token(counts: Counts, word: int, words: np.ndarray, size: int, topic: int, sign: int) -> None:
    """Put a token and its context into `topic` (sign 1), or take them out (sign -1)."""
    counts.inputs[word, topic] += sign
    counts.totals[topic] += sign * size
    for c in range(size):
        counts.contexts[words[c], topic] += sign


@inner
def log_conditional(counts: Counts, word: int, words: np.ndarray, pseudo: np.ndarray, size: int, topic: int) -> float:
    """The log of the module's formula for one topic, in float64."""
    result, product = 0.0, counts.inputs[word, topic] + counts.alpha[topic]
    for c in range(size):
        product *= (counts.contexts[words[c], topic] + pseudo[c]) / (counts.totals[topic] + c)
        if product < 1e-250:
            result, product = result + math.log(product), 1.0
    return result + math.log(product)


@jit
def add_text(counts: Counts, tokens: np.ndarray, offsets: np.ndarray, radius: int, z: np.ndarray) -> float:
    """Fill empty `counts` token by token. By the chain rule, returns log p(z, contexts | input words)."""
    words, pseudo = np.empty(2 * radius, np.int32), np.empty(2 * radius)
    seen = np.full(len(counts.beta), counts.alpha.sum())
    log_joint = 0.0
    for d in range(len(offsets) - 1):
        for i in range(offsets[d], offsets[d + 1]):
            word = tokens[i]
            size = read_context(tokens, offsets[d], offsets[d + 1], i, radius, counts.beta, words, pseudo)
            log_joint += log_conditional(counts, word, words, pseudo, size, z[i]) - math.log(seen[word])
            add_token(counts, word, words, size, z[i], 1)
            seen[word] += 1
    return log_joint
