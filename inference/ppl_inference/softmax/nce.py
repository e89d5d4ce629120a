"""Noise-contrastive estimation (Gutmann and Hyvärinen), over batches of (input, word) pairs."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid
from scipy import sparse

_BATCH_PAIRS = 8192
_GROUP_PAIRS = 64  # pairs that share their noise words, which makes the work a matrix product
_NOISE_POWER = 0.75

# What a typical fit costs, measured on a CPU.
_SOFTMAX_PASSES = 30
_NCE_PASSES = 2
_FEWEST_NCE_STEPS = 1500
_SOFTMAX_CELLS_PER_NCE_STEP = 2e6


class PairBatch(NamedTuple):
    inputs: Any  # (groups, pairs in a group)
    words: Any  # likewise
    noise: Any  # (groups, k): the k noise words of each pair
    log_noise: Any  # (n_words,) log(k q(word)), where q is the noise distribution
    weight: Any  # how many pairs of the table each one stands for

    def objective(self, p: Mapping[str, jax.Array]) -> jax.Array:
        """The log-likelihood of telling each true word from its noise words.

        A word's logit is log P(word | input) - log(k q(word)). Negative sampling leaves out the second term, and so
        gives no probabilities. The softmax's normaliser is a parameter, `log_normaliser`.
        """
        vectors = p["input"][self.inputs]
        log_normalisers = p["log_normaliser"][self.inputs]
        offsets = p["bias"] - self.log_noise
        true_logits = jnp.sum(vectors * p["output"][self.words], axis=-1) + offsets[self.words] - log_normalisers
        noise_logits = vectors @ p["output"][self.noise].mT + offsets[self.noise][:, None] - log_normalisers[..., None]
        return self.weight * (log_sigmoid(true_logits).sum() + log_sigmoid(-noise_logits).sum())

    def shard(self, i: int, n: int) -> Self:
        """Part `i` of `n`, weighted to stand for the whole."""
        return type(self)(self.inputs[i::n], self.words[i::n], self.noise[i::n], self.log_noise, self.weight * n)


def is_cheaper_than_softmax(table: sparse.csr_array) -> bool:
    softmax_cells = _SOFTMAX_PASSES * table.shape[0] * table.shape[1]
    nce_steps = max(_NCE_PASSES * table.sum() / _BATCH_PAIRS, _FEWEST_NCE_STEPS)
    return bool(nce_steps * _SOFTMAX_CELLS_PER_NCE_STEP <= softmax_cells)


def pair_batches(
    table: sparse.csr_array, size: int | None, noise_words: int, rng: np.random.Generator, n_shards: int = 1
) -> tuple[Iterator[PairBatch], int]:
    """Endless (input, word) pairs drawn by their counts, and the number of batches in a pass."""
    table = table.sorted_indices()  # or SciPy's `sum` may sort it in place, after the counts have been read
    cumulative_counts = np.cumsum(table.data, dtype=float)
    n_pairs = cumulative_counts[-1]
    inputs = np.repeat(np.arange(table.shape[0], dtype=np.int32), np.diff(table.indptr))

    n_groups = math.ceil((size or _BATCH_PAIRS) / _GROUP_PAIRS / n_shards) * n_shards
    size = n_groups * _GROUP_PAIRS
    weight = np.float32(n_pairs / size)

    q = (table.sum(axis=0, dtype=float) + 1) ** _NOISE_POWER
    q /= q.sum()
    cumulative_q = np.cumsum(q)[:-1]
    log_noise = np.log(noise_words * q).astype(np.float32)

    def batches() -> Iterator[PairBatch]:
        while True:
            cells = np.searchsorted(cumulative_counts, _stratified_uniform(size, rng) * n_pairs, side="right")
            cells = cells.reshape(n_groups, -1)
            noise = np.searchsorted(cumulative_q, _stratified_uniform(n_groups * noise_words, rng), side="right")
            noise = rng.permutation(noise).reshape(n_groups, -1).astype(np.int32)
            yield PairBatch(inputs[cells], table.indices[cells].astype(np.int32), noise, log_noise, weight)

    return batches(), math.ceil(n_pairs / size)


def _stratified_uniform(n: int, rng: np.random.Generator) -> np.ndarray:
    """One uniform number from each of n equal parts of [0, 1): unbiased, with less noise."""
    return (np.arange(n) + rng.random(n)) / n
