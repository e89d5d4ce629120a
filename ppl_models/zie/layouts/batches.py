"""Rows as minibatches of one shape, so that they share one compilation.

A batch has a flat list of its non-zero cells, and its zeros apart: see `zeros`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ppl_inference.runtime.shards import ONE_SHARD, Shards
from ppl_models.zie.layouts.means import PRESENCE, WEIGHT, Centres, Unknown
from ppl_models.zie.layouts.rows import Entries, Rows, pad

_DENSE = 0.01  # the share of non-zeros above which a dense context is the faster one
_FEWEST_ROWS, _FEWEST_BATCHES = 128, 8  # in a default batch, and in a pass
_CAPACITY_BITS = 4


class Batch(NamedTuple):
    nonzero: Entries
    zeros: Any  # whatever the program's `ZeroSampler` draws
    context: Any  # see `cells.Context`
    covariates: dict[str, Any]  # (rows, covariates), by the role of the part that takes them
    groups: Any  # (rows,), or None where the vectors do not differ by group
    weight: Any  # how many cells of the data each non-zero one stands for; None is 1
    cell_covariates: dict[str, Any]  # (rows, items, covariates), by role
    unknown: Unknown | None  # None where the data has no mask
    centres: Centres | None  # None where the context is not centred
    expected_size: Any  # (rows,), likewise

    @property
    def height(self) -> int:
        """Its rows, the padding included."""
        return len(self.covariates["exposure"])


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
        shards: Shards = ONE_SHARD,
    ) -> Self:
        """`parts` has the rows of each of this host's shards, and how many of them train.

        There is room for any that many, so that the shapes don't depend on the seed. All hosts get the same shapes.
        """
        n_rows = shards.gather(len(rows)).sum()
        batch_size = batch_size or int(np.clip(n_rows // _FEWEST_BATCHES, _FEWEST_ROWS, rows.largest_batch))
        longest = shards.gather(max(len(part) for part, _ in parts)).max()
        n_batches = math.ceil(longest / math.ceil(batch_size / len(shards)))
        height = math.ceil(longest / n_batches)

        heaviest = max(_heaviest_batch(rows.sizes[part], n_training, height) for part, n_training in parts)
        most_nonzeros = _round_up(int(shards.gather(heaviest).max()))
        nonzeros_by_item = shards.gather(np.bincount(rows.values.indices, minlength=rows.n_items)).sum(axis=0)
        zeros = make_sampler(nonzeros_by_item, zero_samples or rows.default_zero_samples, height)
        most_unknown = int(shards.gather(_most_unknown(rows, zeros.height)).max())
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
        """Split rows into batches. They are dealt out like cards, which gives each batch a like number of cells."""
        if not len(chosen):
            return []
        n_batches = math.ceil(len(chosen) / self.height)
        chosen = self.rows.dealing_order(chosen, rng)
        while self.rows.sizes[chosen[::n_batches]].sum() > self.capacity:
            n_batches += 1
        rounds = np.pad(chosen, (0, -len(chosen) % n_batches), constant_values=-1).reshape(-1, n_batches)
        return [dealt[dealt >= 0] for dealt in rng.permuted(rounds, axis=1).T]

    def build(self, chosen: np.ndarray, rng: np.random.Generator, weight: float | None = None) -> Batch:
        rows, height = self.rows, self.height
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
            unknown=self._unknown(chosen, masked) if self.most_unknown else None,
            centres=self._centres(chosen) if rows.is_centred else None,
            expected_size=pad(rows.expected.sizes[chosen], height) if rows.is_centred else None,
        )

    def _unknown(self, chosen: np.ndarray, masked: Entries) -> Unknown:
        expected = [self.rows.expected.at(outcome, chosen[masked.row], masked.item) for outcome in (WEIGHT, PRESENCE)]
        return Unknown(*(pad(values, self.most_unknown) for values in (masked.row, masked.item, *expected)))

    def _centres(self, chosen: np.ndarray) -> Centres:
        expected = self.rows.expected
        return Centres(pad(expected.design[chosen], self.height), expected.means.centre_weights)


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
