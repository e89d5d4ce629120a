"""Rows as minibatches of one shape, so that they share one compilation.

A batch has a flat list of its non-zero cells, and its zeros as rectangular blocks. A narrow matrix has one block with
every item. A wide one has a block of its most frequent items, if any stand out, and a sampled block that is weighted
up, so that the objective stays unbiased. For that one, the batch's rows are cut into chunks, and the other items are
dealt out among the chunks. A chunk's rows share their items, which keeps the work a matrix product, and nearly every
item meets some zeros in every step, which keeps Adam steady.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ppl_models.data.all_hosts import gather, total
from ppl_models.zie.training.layouts.expectations import Centres, Unknown
from ppl_models.zie.training.layouts.rows import Entries, Rows, pad

_DENSE = 0.01  # the share of non-zeros above which a dense context is the faster one
_FEWEST_ROWS = 128  # in a default batch
_FEWEST_BATCHES = 8  # in a pass
_CAPACITY_BITS = 4
_FREQUENT = 1.5  # times the mean; items that are no more frequent than that deserve no block of their own


class Recording(NamedTuple):
    """For each row of a batch, from `Rows.recording` and `Rows.is_thinned`."""

    log_chance: Any
    is_thinned: Any


class Batch(NamedTuple):
    nonzero: Entries
    zeros: Any  # whatever the program's `ZeroSampler` draws
    context: Any  # see `cells.BatchContext`
    covariates: dict[str, Any]  # (rows, covariates), by the role of the part that takes them
    groups: Any  # (rows,), or None where the vectors do not differ by group
    weight: Any  # how many cells of the data each non-zero one stands for; None is 1
    cell_covariates: dict[str, Any]  # (rows, items, covariates), by role
    unknown: Unknown | None  # None where the data has no mask
    centres: Centres | None  # None where the context is not centred
    expected_size: Any  # (rows,), likewise
    recording: Recording | None  # None where no empty rows are lost

    @property
    def height(self) -> int:
        """Its rows, the padding included."""
        return len(self.covariates["exposure"])

    def centred_by(self, p: Mapping[str, Any]) -> Self:
        """With the centres that these parameters give."""
        return self if self.centres is None else self._replace(centres=self.centres.shrunk(p))


class ZeroSampler(Protocol):
    """Chooses the zeros of a batch."""

    @property
    def height(self) -> int:
        """The rows in a batch, which may be a few more than were asked for."""

    @property
    def takes_every_zero(self) -> bool: ...

    def draw(self, nonzero: Entries, masked: Entries, n_rows: int, weight: float | None, rng: Any) -> Any:
        """The zeros of a batch whose first `n_rows` rows are real, and whose cells each stand for `weight`."""


# From each item's number of non-zeros, how many items' zeros to use, and the rows in a batch.
MakeZeroSampler = Callable[[np.ndarray, int, int], ZeroSampler]


@dataclass(frozen=True)
class Batcher:
    rows: Rows
    zeros: ZeroSampler
    most_nonzeros: int  # in a batch
    most_unknown: int  # likewise
    is_crowded: bool  # whether the data has enough non-zeros for a dense context

    @classmethod
    def exact(cls, rows: Rows, make_sampler: MakeZeroSampler, height: int, most_nonzeros: int) -> Self:
        """With every zero."""
        zeros = make_sampler(np.zeros(rows.n_items), rows.n_items, height)
        return cls(
            rows,
            zeros,
            most_nonzeros,
            _most_unknown(rows, zeros.height),
            rows.values.nnz > _DENSE * len(rows) * rows.n_items,
        )

    @classmethod
    def for_training(
        cls,
        rows: Rows,
        make_sampler: MakeZeroSampler,
        parts: list[tuple[np.ndarray, int]],
        batch_size: int | None,
        zero_samples: int | None,
    ) -> Self:
        """`parts` has the rows of each of this host's shards, and how many of them train.

        There is room for any that many, so that the shapes don't depend on the seed. All hosts get the same shapes.
        """
        n_rows = total(len(rows))
        batch_size = batch_size or int(np.clip(n_rows // _FEWEST_BATCHES, _FEWEST_ROWS, rows.largest_batch))
        longest = max(gather(max(len(part) for part, _ in parts)))
        n_batches = math.ceil(longest / math.ceil(batch_size / total(len(parts))))
        height = math.ceil(longest / n_batches)

        heaviest = max(_heaviest_batch(rows.sizes[part], n_training, height) for part, n_training in parts)
        most_nonzeros = _round_up(max(gather(int(heaviest))))
        nonzeros_by_item = total(np.bincount(rows.values.indices, minlength=rows.n_items))
        zeros = make_sampler(nonzeros_by_item, zero_samples or rows.default_zero_samples, height)
        most_unknown = max(gather(_most_unknown(rows, zeros.height)))
        return cls(rows, zeros, most_nonzeros, most_unknown, nonzeros_by_item.sum() > _DENSE * n_rows * rows.n_items)

    @property
    def height(self) -> int:
        return self.zeros.height

    @property
    def capacity(self) -> int:
        """The length of a batch's list of non-zero cells."""
        return self.rows.capacity(self.height, self.most_nonzeros)

    def passes(self, chosen: np.ndarray, rng: np.random.Generator, copies: int = 1) -> Iterator[Batch]:
        """Endless passes over the chosen rows. Each batch stands for that many `copies` of them."""
        while True:
            batches = self.split(chosen, rng)
            for batch_rows in batches:
                yield self.build(batch_rows, rng, weight=copies * len(batches))

    def split(self, chosen: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Split rows into batches. Round-robin by size gives each batch a like number of cells."""
        if not len(chosen):
            return []
        n_batches = math.ceil(len(chosen) / self.height)
        chosen = self.rows.dealing_order(chosen, rng)
        while self.rows.sizes[chosen[::n_batches]].sum() > self.capacity:
            n_batches += 1
        rounds = np.pad(chosen, (0, -len(chosen) % n_batches), constant_values=-1).reshape(-1, n_batches)
        return [dealt[dealt >= 0] for dealt in rng.permuted(rounds, axis=1).T]

    def build(self, chosen: np.ndarray, rng: np.random.Generator, weight: float | None = None) -> Batch:
        rows = self.rows
        height = self.height
        nonzero, masked = rows.nonzero(chosen), rows.masked(chosen)
        padded = Entries(*(pad(values, self.capacity) for values in nonzero))
        is_dense = self.is_crowded and self.zeros.takes_every_zero
        return Batch(
            nonzero=padded,
            zeros=self.zeros.draw(nonzero, masked, len(chosen), weight, rng),
            context=rows.context(chosen, nonzero, height, is_dense),
            covariates={role: pad(values[chosen], height) for role, values in rows.covariates.items()},
            groups=None if rows.groups is None else pad(rows.groups[chosen], height),
            weight=None if weight is None else np.float32(weight),
            cell_covariates={role: pad(values[chosen], height) for role, values in rows.cell_covariates.items()},
            recording=self._recording(chosen),
            **self._expected(chosen, masked),
        )

    def _recording(self, chosen: np.ndarray) -> Recording | None:
        if self.rows.recording is None:
            return None
        log_chance = np.log(self.rows.recording[chosen], dtype=np.float32)
        return Recording(pad(log_chance, self.height), pad(self.rows.is_thinned[chosen], self.height))

    def _expected(self, chosen: np.ndarray, masked: Entries) -> dict[str, Any]:
        """The fields of a batch that hold expectations. The margins have no context, and so need none."""
        fields: dict[str, Any] = dict.fromkeys(["unknown", "centres", "expected_size"])
        if self.rows.expectations is None or not (self.most_unknown or self.rows.is_centred):
            return fields
        unknown, centres, sizes = self.rows.expectations.of_batch(chosen, masked.row, masked.item)
        if self.most_unknown:
            fields["unknown"] = Unknown(*(pad(values, self.most_unknown) for values in unknown))
        if self.rows.is_centred:
            fields["centres"] = centres._replace(design=pad(centres.design, self.height))
            fields["expected_size"] = pad(sizes, self.height)
        return fields


def whole_batch(rows: Rows, make_sampler: MakeZeroSampler, seed: int = 0) -> Batch:
    """All the rows, with every zero."""
    batcher = Batcher.exact(rows, make_sampler, len(rows), rows.values.nnz)
    return batcher.build(np.arange(len(rows)), np.random.default_rng(seed))


def _heaviest_batch(sizes: np.ndarray, n_training: int, height: int) -> int:
    """The non-zeros of the batch that is dealt the largest row in every round."""
    n_batches = math.ceil(n_training / height)
    largest_first = np.sort(sizes)[::-1]
    return largest_first[::n_batches][:height].sum()


def _most_unknown(rows: Rows, height: int) -> int:
    """Room for the masked cells of any `height` rows."""
    if not rows.mask.nnz:
        return 0
    return _round_up(int(np.sort(np.diff(rows.mask.indptr))[-height:].sum()))


def _round_up(n: int) -> int:
    """To a few leading bits, so that like data sets share a shape."""
    step = 1 << max(n.bit_length() - _CAPACITY_BITS, 0)
    return math.ceil(n / step) * step


class ZeroBlock(NamedTuple):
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
    ) -> tuple[ZeroBlock, ...]:
        def block(items: np.ndarray, factor: float) -> ZeroBlock:
            is_zero = self._find_zeros(items, n_rows, nonzero, masked)
            return ZeroBlock(items % self.n_items, is_zero, None if weight is None else np.float32(weight * factor))

        blocks = [block(self._frequent, 1)] if len(self._frequent) else []
        if not self.takes_every_zero:
            n_slots = self._n_chunks * self._n_sampled
            shuffled = rng.permutation(pad(self._rare, max(n_slots, len(self._rare)), self.n_items))
            sampled = shuffled[:n_slots].reshape(self._n_chunks, self._n_sampled)
            blocks.append(block(sampled, len(shuffled) / self._n_sampled))
        return tuple(blocks)

    def _find_zeros(self, items: np.ndarray, n_rows: int, *not_zeros: Entries) -> np.ndarray:
        """`ZeroBlock.is_zero`. Among `items`, the number `n_items` is padding."""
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


def no_zeros(nonzeros_by_item: np.ndarray, n_used: int, height: int) -> ZeroBlocks:
    """For batches of which only the contexts are wanted."""
    return ZeroBlocks(nonzeros_by_item[:0], 0, height)
