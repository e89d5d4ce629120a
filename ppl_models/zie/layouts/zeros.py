"""The zeros of a batch, as rectangular blocks.

A narrow matrix has one block with every item. A wide one has a block of its most frequent items, if any stand out,
and a sampled block that is weighted up, so that the objective stays unbiased. For that one, the batch's rows are cut
into chunks, and the other items are dealt out among the chunks. A chunk's rows share their items, which keeps the work
a matrix product, and nearly every item meets some zeros in every step, which keeps Adam steady.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ppl_models.zie.layouts.rows import Entries, pad

_FREQUENT = 1.5  # times the mean; items that are no more frequent than that deserve no block of their own


class Block(NamedTuple):
    items: Any  # (width,) or (chunks, width)
    is_zero: Any  # (rows, width) or (chunks, rows in a chunk, width): false for non-zero, masked and padding cells
    weight: Any  # how many zeros of the data each one stands for; None is 1


class ZeroBlocks:
    """A `ZeroSampler` that uses the zeros of `n_used` items in each row."""

    def __init__(self, nonzeros_by_item: np.ndarray, n_used: int, height: int) -> None:
        self.n_items = len(nonzeros_by_item)
        self.takes_every_zero = n_used >= self.n_items
        self.height = height
        if self.takes_every_zero:
            self._frequent = np.arange(self.n_items, dtype=np.int32)
            return
        by_frequency = np.argsort(-nonzeros_by_item, kind="stable").astype(np.int32)
        n_frequent = n_used // 2
        if n_frequent and nonzeros_by_item[by_frequency[:n_frequent]].mean() < _FREQUENT * nonzeros_by_item.mean():
            n_frequent = 0
        self._frequent, self._rare = np.split(by_frequency, [n_frequent])
        self._n_sampled = n_used - len(self._frequent)  # for each chunk
        chunks_to_cover_items = math.ceil(len(self._rare) / self._n_sampled)
        chunk_height = math.ceil(height / chunks_to_cover_items)
        self._n_chunks = math.ceil(height / chunk_height)
        self.height = self._n_chunks * chunk_height

    def draw(
        self, nonzero: Entries, masked: Entries, n_rows: int, weight: float | None, rng: np.random.Generator
    ) -> tuple[Block, ...]:
        def block(items: np.ndarray, factor: float) -> Block:
            is_zero = self._find_zeros(items, n_rows, nonzero, masked)
            return Block(items % self.n_items, is_zero, None if weight is None else np.float32(weight * factor))

        blocks = [block(self._frequent, 1)] if len(self._frequent) else []
        if not self.takes_every_zero:
            n_slots = self._n_chunks * self._n_sampled
            shuffled = rng.permutation(pad(self._rare, max(n_slots, len(self._rare)), self.n_items))
            sampled = shuffled[:n_slots].reshape(self._n_chunks, self._n_sampled)
            blocks.append(block(sampled, len(shuffled) / self._n_sampled))
        return tuple(blocks)

    def _find_zeros(self, items: np.ndarray, n_rows: int, *not_zeros: Entries) -> np.ndarray:
        """`Block.is_zero`. Among `items`, the number `n_items` is padding."""
        by_chunk = np.atleast_2d(items)
        n_chunks, width = by_chunk.shape
        chunk_height = self.height // n_chunks
        is_zero = np.repeat(by_chunk < self.n_items, chunk_height, axis=0)
        is_zero[n_rows:] = False

        slot_of_item = np.full(self.n_items + 1, -1)
        slot_of_item[by_chunk.ravel()] = np.arange(by_chunk.size)
        for row, item, _ in not_zeros:
            chunk, column = np.divmod(slot_of_item[item], width)
            in_block = chunk == row // chunk_height
            is_zero[row[in_block], column[in_block]] = False
        return is_zero.reshape(*items.shape[:-1], chunk_height, width)
