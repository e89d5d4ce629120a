"""Vectors whose softmax fits a table of counts: P(word | input) ~ exp(input . output[word] + bias[word]).

There are two objectives with the same maximum. The exact softmax is a dense product for each batch of
inputs. Noise-contrastive estimation (Gutmann and Hyvärinen) costs the same however large the vocabulary.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid
from scipy import sparse

from ppl_inference.shards import Shards

_ROW_BATCH_CELLS = 2**23
_PAIR_BATCH = 8192
_GROUP = 64  # pairs that share their noise words, which makes the work a matrix product


class RowBatch(NamedTuple):
    inputs: Any  # (rows,)
    counts: Any  # (rows, n_words), already weighted to stand for the whole table


class PairBatch(NamedTuple):
    inputs: Any  # (groups, pairs in a group)
    words: Any  # likewise
    noise: Any  # (groups, k)
    log_noise: Any  # (n_words,) log(k q(word)), for k noise words to each pair
    weight: Any  # pairs of the table that one of the batch stands for


def softmax_objective(p: Mapping[str, jax.Array], batch: RowBatch) -> jax.Array:
    logits = p["input"][batch.inputs] @ p["output"].T + p["bias"]
    return jnp.sum(batch.counts * logits) - batch.counts.sum(axis=1) @ jax.nn.logsumexp(logits, axis=1)


def nce_objective(p: Mapping[str, jax.Array], batch: PairBatch) -> jax.Array:
    """Tell each true word from k noise words. Subtracting log(k q) is what makes the scores probabilities."""
    vectors, shift = p["input"][batch.inputs], p["log_normaliser"][batch.inputs]
    offset = p["bias"] - batch.log_noise
    true = jnp.sum(vectors * p["output"][batch.words], axis=-1) + offset[batch.words] - shift
    noise = vectors @ p["output"][batch.noise].mT + offset[batch.noise][:, None] - shift[..., None]
    return batch.weight * (log_sigmoid(true).sum() + log_sigmoid(-noise).sum())


def softmax_is_cheaper(table: sparse.csr_array) -> bool:
    """Compare the two over a typical fit. The constants are measured on a CPU, in cells of the softmax."""
    return 30 * table.shape[0] * table.shape[1] < 2e6 * max(2 * table.sum() / _PAIR_BATCH, 1500)


def row_batches(
    table: sparse.csr_array, size: int | None, rng: np.random.Generator, multiple: int = 1
) -> tuple[Iterator[RowBatch], int]:
    """Endless passes over the table's rows, and the number of batches in a pass."""
    n_rows, n_words = table.shape
    steps = math.ceil(n_rows / (size or max(_ROW_BATCH_CELLS // n_words, 1)))
    weighted = sparse.vstack([table * np.float32(steps), sparse.csr_array((1, n_words), dtype=np.float32)], "csr")

    def batches() -> Iterator[RowBatch]:
        while True:
            order = np.pad(rng.permutation(n_rows), (0, -n_rows % (steps * multiple)), constant_values=n_rows)
            for rows in order.reshape(-1, steps).T:  # the padding is the empty row added above
                yield RowBatch((rows % n_rows).astype(np.int32), weighted[rows].toarray())

    return batches(), steps


def pair_batches(
    table: sparse.csr_array, size: int | None, noise_words: int, rng: np.random.Generator, multiple: int = 1
) -> tuple[Iterator[PairBatch], int]:
    """Endless (input, word) pairs drawn by their counts, and the number of batches in a pass."""
    table = table.sorted_indices()  # or SciPy's `sum` may sort it in place, after the counts have been read
    cumulative = np.cumsum(table.data, dtype=float)
    groups = math.ceil((size or _PAIR_BATCH) / _GROUP / multiple) * multiple
    size = groups * _GROUP
    inputs = np.repeat(np.arange(table.shape[0], dtype=np.int32), np.diff(table.indptr))
    q = (table.sum(axis=0, dtype=float) + 1) ** 0.75
    q /= q.sum()
    constants = np.log(noise_words * q), cumulative[-1] / size

    def batches() -> Iterator[PairBatch]:
        while True:
            at = np.searchsorted(cumulative, _strata(size, rng) * cumulative[-1], side="right").reshape(groups, -1)
            noise = np.searchsorted(np.cumsum(q)[:-1], _strata(groups * noise_words, rng), side="right")
            noise = rng.permutation(noise).reshape(groups, -1)
            words = table.indices[at].astype(np.int32)
            yield PairBatch(inputs[at], words, noise.astype(np.int32), *map(np.float32, constants))

    return batches(), math.ceil(cumulative[-1] / size)


def _strata(n: int, rng: np.random.Generator) -> np.ndarray:
    """One uniform number from each of n equal parts of [0, 1): unbiased, with less noise."""
    return (np.arange(n) + rng.random(n)) / n


def spectral_start(table: sparse.csr_array, dim: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A first guess from a randomised SVD of log(1 + count / (expected count + 1))."""
    (n_rows, n_words), cells = table.shape, table.tocoo()
    rows, words = table.sum(axis=1, dtype=float), table.sum(axis=0, dtype=float) + 0.5
    lift = np.log1p(cells.data / (rows[cells.row] * words[cells.col] / words.sum() + 1))
    matrix = sparse.csr_array((lift.astype(np.float32), (cells.row, cells.col)), shape=table.shape)
    basis = np.linalg.qr(matrix @ (matrix.T @ rng.standard_normal((n_rows, dim + 8), np.float32)))[0]
    left, values, right = np.linalg.svd((matrix.T @ basis).T, full_matrices=False)
    root, rank = np.sqrt(values[:dim]), min(dim, len(values))
    inputs, outputs = rng.normal(0, 0.01, (n_rows, dim)), rng.normal(0, 0.01, (n_words, dim))
    inputs[:, :rank] += basis @ left[:, :dim] * root
    outputs[:, :rank] += right[:dim].T * root
    start = {"input": inputs - inputs.mean(axis=0), "output": outputs, "bias": np.log(words / words.sum())}
    return {name: value.astype(np.float32) for name, value in start.items()}


def own_parts(batch: RowBatch | PairBatch, shards: Shards) -> RowBatch | PairBatch:
    """This host's shards of a batch whose length is a multiple of their number. Each stands for the whole table."""
    n = len(shards)
    if n == 1:
        return shards.join([batch])
    if isinstance(batch, RowBatch):
        return shards.join([RowBatch(batch.inputs[i::n], batch.counts[i::n] * n) for i in shards.own])
    inputs, words, noise, log_noise, weight = batch
    return shards.join([PairBatch(inputs[i::n], words[i::n], noise[i::n], log_noise, weight * n) for i in shards.own])
