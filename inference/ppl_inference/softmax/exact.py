"""The exact softmax, over batches of the table's rows."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

_BATCH_CELLS = 2**23


class RowBatch(NamedTuple):
    inputs: Any  # (rows,)
    counts: Any  # (rows, n_words), already weighted to stand for the whole table

    def objective(self, p: Mapping[str, jax.Array]) -> jax.Array:
        """The log-likelihood of the counts."""
        logits = p["input"][self.inputs] @ p["output"].T + p["bias"]
        log_normalisers = jax.nn.logsumexp(logits, axis=1)
        return jnp.sum(self.counts * logits) - self.counts.sum(axis=1) @ log_normalisers

    def densified(self) -> Self:
        """With sparse counts made into the array that `objective` takes."""
        return type(self)(self.inputs, self.counts.toarray())

    def shard(self, i: int, n: int) -> Self:
        """Part `i` of `n`, weighted to stand for the whole."""
        return type(self)(self.inputs[i::n], self.counts[i::n] * n)


def row_batches(
    table: sparse.csr_array, size: int | None, rng: np.random.Generator, n_shards: int = 1
) -> tuple[Iterator[RowBatch], int]:
    """Endless passes over the table's rows, with sparse counts, and the number of batches in a pass."""
    n_rows, n_words = table.shape
    size = size or max(_BATCH_CELLS // n_words, 1)
    steps = math.ceil(n_rows / size)
    n_padding = -n_rows % (steps * n_shards)
    empty_row = sparse.csr_array((1, n_words), dtype=np.float32)
    weighted = sparse.vstack([table * np.float32(steps), empty_row], "csr")

    def batches() -> Iterator[RowBatch]:
        while True:
            order = np.pad(rng.permutation(n_rows), (0, n_padding), constant_values=n_rows)  # pads with the empty row
            for rows in order.reshape(-1, steps).T:
                yield RowBatch((rows % n_rows).astype(np.int32), weighted[rows])

    return batches(), steps
