"""Rows as fixed-shape minibatches: a flat list of the non-zero cells, and rectangular blocks of zeros.

A narrow matrix has one block with every item. A wide one has a block of its most frequent items, and a
sampled block that is weighted up, so that the objective stays unbiased. For that one, the batch's rows are cut
into groups, and the other items are dealt out among the groups. A group's rows share their items, which keeps
the work a matrix product, and nearly every item meets some zeros in every step, which keeps Adam steady.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ppl_inference.shards import ONE_SHARD, Shards
from ppl_inference.windows import Windows

_DENSE = 0.01  # the share of non-zeros above which a dense context is the faster one


class _Defaults(NamedTuple):
    most_rows: int  # in a batch. A larger vocabulary doubles it, as every step updates every word.
    wide: int  # items beyond which zeros are sampled
    sampled: int


_MATRIX, _TEXT = _Defaults(512, 2000, 512), _Defaults(8192, 128, 32)


class Entries(NamedTuple):
    """Cells of a batch. The padding has value 0."""

    row: Any
    item: Any
    value: Any


class Neighbours(NamedTuple):
    words: Any  # (slots, rows), with -1 where there is none


class Block(NamedTuple):
    items: Any  # (width,) or (groups, width)
    is_zero: Any  # (rows, width) or (groups, rows in a group, width): false for non-zero, masked and padding cells
    weight: Any  # how many zeros of the data each one stands for; None is 1


class Batch(NamedTuple):
    cells: Entries  # the non-zero cells
    zeros: tuple[Block, ...]
    context: Any  # a matrix's cells again, as Entries or a (rows, items) array; or text's Neighbours
    covariates: Any  # (rows, covariates)
    weight: Any  # how many cells of the data each non-zero one stands for; None is 1
    rivals: Any = None  # (rows, r - 1) other words, for the multinomial


@dataclass(frozen=True)
class Rows:
    """What is to be predicted. For text, a row is a position, and its one non-zero is the word there."""

    values: sparse.csr_array
    mask: sparse.csr_array
    covariates: np.ndarray
    windows: Windows | None = None

    def __len__(self) -> int:
        return self.values.shape[0]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.values.indptr)


@dataclass(frozen=True)
class Batcher:
    """Makes batches of one shape, so that they share one compilation."""

    rows: Rows
    height: int  # rows in a batch
    capacity: int  # non-zero cells in a batch
    head: np.ndarray  # items whose zeros are all used
    tail: np.ndarray  # items whose zeros are sampled
    n_sampled: int = 0  # for each group of rows
    n_groups: int = 1
    n_rivals: int = 0
    is_dense: bool = False  # whether the context is a (rows, items) array

    @classmethod
    def exact(cls, rows: Rows, height: int, capacity: int, n_rivals: int = 0) -> Self:
        """With every zero."""
        items = np.arange(rows.values.shape[1], dtype=np.int32)
        capacity = max(capacity, 1) if rows.windows is None else height  # in text, cell i is row i's word
        is_dense = rows.values.nnz > _DENSE * len(rows) * len(items)
        return cls(rows, height, capacity, items, items[:0], n_rivals=n_rivals, is_dense=is_dense)

    @classmethod
    def for_training(
        cls,
        rows: Rows,
        parts: list[tuple[np.ndarray, int]],
        height: int | None,
        zero_samples: int | None,
        n_rivals: int,
        shards: Shards = ONE_SHARD,
    ) -> Self:
        """`parts` has the rows of each of this host's shards, and how many of them train.

        There is room for any that many, so that the shapes don't depend on the seed. All hosts get the same shapes.
        """
        n_rows, n_items = shards.gather(len(rows)).sum(), rows.values.shape[1]
        defaults = _MATRIX if rows.windows is None else _TEXT
        most_rows = defaults.most_rows * (2 if rows.windows and n_items > defaults.most_rows else 1)
        height = height or int(np.clip(n_rows // 8, 128, most_rows))
        longest = shards.gather(max(len(part) for part, _ in parts)).max()
        height = math.ceil(longest / math.ceil(longest / math.ceil(height / len(shards))))
        loads = [np.sort(rows.sizes[part])[:: -math.ceil(n / height)][:height].sum() for part, n in parts]
        capacity = int(shards.gather(max(loads)).max())
        grain = 1 << max(capacity.bit_length() - 4, 0)  # rounded up, so that like data sets share a shape
        capacity = -(-capacity // grain) * grain
        frequency = shards.gather(np.bincount(rows.values.indices, minlength=n_items)).sum(axis=0)
        zero_samples = zero_samples or (n_items if n_items <= defaults.wide else defaults.sampled)
        if zero_samples >= n_items or n_rivals:
            is_dense = frequency.sum() > _DENSE * n_rows * n_items
            return replace(cls.exact(rows, height, capacity, n_rivals), is_dense=is_dense)
        head, tail = np.split(np.argsort(-frequency, kind="stable").astype(np.int32), [zero_samples // 2])
        n_sampled = zero_samples - len(head)
        group_height = math.ceil(height / math.ceil(len(tail) / n_sampled))
        n_groups = math.ceil(height / group_height)
        height = n_groups * group_height
        return cls(rows, height, capacity if rows.windows is None else height, head, tail, n_sampled, n_groups)

    def passes(self, chosen: np.ndarray, rng: np.random.Generator, copies: int = 1) -> Iterator[Batch]:
        """Endless passes over the chosen rows. Each batch stands for that many `copies` of them."""
        while True:
            hands = self.deal(chosen, rng)
            for hand in hands:
                yield self.build(hand, rng, weight=copies * len(hands))

    def deal(self, chosen: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Split rows into batches. They are dealt like cards in order of size, which evens the batches out."""
        if not len(chosen):
            return []
        sizes, n_hands = self.rows.sizes, math.ceil(len(chosen) / self.height)
        if self.rows.windows is None:  # text stays in order, so each batch is spread evenly over it
            chosen = rng.permutation(chosen)
            chosen = chosen[np.argsort(-sizes[chosen], kind="stable")]
        while sizes[chosen[::n_hands]].sum() > self.capacity:
            n_hands += 1
        deck = np.pad(chosen, (0, -len(chosen) % n_hands), constant_values=-1).reshape(-1, n_hands)
        return [hand[hand >= 0] for hand in rng.permuted(deck, axis=1).T]

    def build(self, chosen: np.ndarray, rng: np.random.Generator, weight: float | None = None) -> Batch:
        rows, n_items = self.rows, self.rows.values.shape[1]
        if rows.windows is None:
            found = _entries(rows.values, chosen)
        else:
            places = np.arange(len(chosen), dtype=np.int32)
            found = Entries(places, rows.windows.tokens.take(chosen), np.ones(len(chosen), np.float32))
        hidden = _entries(rows.mask, chosen)

        def block(items: np.ndarray, factor: float) -> Block:
            """`items` is (width,), or (groups, width). The number `n_items` is padding."""
            width, grid = items.shape[-1], np.atleast_2d(items)
            place, group_height = np.full(n_items + 1, -1), self.height // len(grid)
            place[grid.ravel()] = np.arange(grid.size)
            is_zero = np.repeat(grid < n_items, group_height, axis=0)
            is_zero[len(chosen) :] = False
            for row, item, _ in (found, hidden):
                inside = place[item] // width == row // group_height
                is_zero[row[inside], place[item[inside]] % width] = False
            is_zero = is_zero.reshape(*items.shape[:-1], group_height, width)
            return Block(items % n_items, is_zero, None if weight is None else np.float32(weight * factor))

        cells = Entries(*(_pad(part, self.capacity) for part in found))
        zeros, rivals = [], None
        if self.n_rivals:
            rivals = _rivals(cells.item, self.n_rivals, n_items, rng)
        else:
            if len(self.head):
                zeros.append(block(self.head, 1))
            if self.n_sampled:
                slots = self.n_groups * self.n_sampled
                deck = rng.permutation(_pad(self.tail, max(slots, len(self.tail)), n_items))
                zeros.append(block(deck[:slots].reshape(self.n_groups, -1), len(deck) / self.n_sampled))

        context: Any = cells
        if rows.windows is not None:
            context = Neighbours(_pad(rows.windows.contexts(chosen), self.height, -1).T)
        elif self.is_dense:
            context = np.zeros((self.height, n_items), np.float32)
            context[found.row, found.item] = found.value
        covariates = _pad(rows.covariates[chosen], self.height)
        return Batch(cells, tuple(zeros), context, covariates, None if weight is None else np.float32(weight), rivals)


def _entries(matrix: sparse.csr_array, chosen: np.ndarray) -> Entries:
    chosen = chosen if matrix.nnz else chosen[:0]
    starts = matrix.indptr[chosen]
    sizes = matrix.indptr[chosen + 1] - starts
    row = np.repeat(np.arange(len(chosen), dtype=np.int32), sizes)
    at = np.arange(len(row)) + (starts - np.cumsum(sizes) + sizes)[row]
    return Entries(row, matrix.indices[at].astype(np.int32), matrix.data[at].astype(np.float32))


def _pad(values: np.ndarray, length: int, fill: int = 0) -> np.ndarray:
    padded = np.full((length, *values.shape[1:]), fill, values.dtype)
    padded[: len(values)] = values
    return padded


def _rivals(words: np.ndarray, n: int, n_words: int, rng: np.random.Generator) -> np.ndarray:
    """For each word, `n` distinct others, uniformly."""
    taken = words[:, None]
    for i in range(1, n + 1):
        new = rng.integers(n_words - i, size=len(words), dtype=np.int32)
        for earlier in np.sort(taken, axis=1).T:
            new += new >= earlier
        taken = np.column_stack([taken, new])
    return taken[:, 1:]
