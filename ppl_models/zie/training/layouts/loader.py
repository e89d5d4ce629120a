"""The batches of one run: this host's rows cut into shards, and each shard into training and validation rows."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ppl_inference.methods import Minibatch
from ppl_inference.posterior import Sites
from ppl_inference.runtime.shards import Shards
from ppl_models.core.errors import DataError
from ppl_models.data.all_hosts import gather, total
from ppl_models.zie.training.layouts.batches import Batch, Batcher, MakeZeroSampler
from ppl_models.zie.training.layouts.rows import Rows

_FEWEST_VALIDATION_ROWS = 10  # a score on fewer would mean nothing
_SAMPLED_BATCHES = 8


class DataLoader:
    """A shard's batches depend only on its rows and its number, and not on which host has it."""

    def __init__(
        self,
        rows: Rows,
        make_sampler: MakeZeroSampler,
        method: Minibatch,
        zero_samples: int | None,
        seed: int,
        shards: Shards,
    ) -> None:
        if any(gather(len(rows) < len(shards.own))):
            raise DataError("Each device needs at least one row. Pass fewer `devices`.")
        self._shards = shards
        self._rngs = [np.random.default_rng([seed, 1 + number]) for number in shards.own]
        self._all_rows = np.array_split(np.arange(len(rows)), len(shards.own))  # for each shard

        n_rows = total(len(rows))
        n_validation, run_length = rows.validation_plan(round(n_rows * method.validation))
        share = n_validation / n_rows if n_validation >= _FEWEST_VALIDATION_ROWS else 0
        if rows.unit is None:
            originals = rows.originals
            splits = [
                _hold_out(part, share, originals[part] // run_length, rng)
                for part, rng in zip(self._all_rows, self._rngs, strict=True)
            ]
        else:
            splits = _hold_out_units(self._all_rows, rows.unit_codes, share, self._rngs[0])
        self._training_rows = [training for training, _ in splits]
        self.n_held_out = total(sum(len(held_out) for _, held_out in splits))

        parts = list(zip(self._all_rows, map(len, self._training_rows), strict=True))
        self._batcher = Batcher.for_training(rows, make_sampler, parts, method.batch_size, zero_samples)
        self.steps_per_pass = math.ceil(max(gather(len(self._all_rows[0]))) / self._batcher.height)
        self.samples_zeros = not self._batcher.zeros.takes_every_zero
        self._validation_batches = [
            self._batcher.build(batch_rows, rng, weight=1)
            for (_, held_out), rng in zip(splits, self._rngs, strict=True)
            for batch_rows in self._batcher.split(held_out, rng)
        ]

    def training_batches(self) -> Iterator[Any]:
        return self._batches(self._training_rows)

    def all_batches(self) -> Iterator[Any]:
        """With the validation rows too."""
        return self._batches(self._all_rows)

    def validate(self, log_likelihood: Callable[[Sites, Batch], Any], point: Sites) -> float:
        """The mean over the validation rows of all hosts."""
        by_batch = jax.device_get([log_likelihood(point, batch) for batch in self._validation_batches])
        return total(float(np.sum(by_batch, dtype=float))) / self.n_held_out

    def score_sample(self, log_likelihood: Callable[[Batch], Any]) -> tuple[np.ndarray, float]:
        """A few batches' worth of this host's training rows, and their total log-likelihood."""
        rng = np.random.default_rng(0)
        batches = self._batcher.split(np.concatenate(self._training_rows), rng)[:_SAMPLED_BATCHES]
        totals = [log_likelihood(self._batcher.build(rows, rng, weight=1)) for rows in batches]
        return np.concatenate(batches), float(np.sum(jax.device_get(totals), dtype=float))

    def _batches(self, parts: list[np.ndarray]) -> Iterator[Any]:
        streams = [
            self._batcher.passes(part, rng, copies=len(self._shards))
            for part, rng in zip(parts, self._rngs, strict=True)
        ]
        return map(self._shards.join, zip(*streams, strict=True))


def _hold_out(
    rows: np.ndarray, share: float, runs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The training rows and the validation rows, which are taken in `runs`. Those number each row's."""
    n_validation = min(round(share * len(rows)), len(rows) - 1)
    run_of_row = np.unique(runs, return_inverse=True)[1]
    shuffled = rows[np.argsort(rng.random(len(rows))[run_of_row], kind="stable")]
    return np.sort(shuffled[n_validation:]), np.sort(shuffled[:n_validation])


def _hold_out_units(
    parts: list[np.ndarray], units: np.ndarray, share: float, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Likewise for each shard, with every unit wholly on one side. Each shard keeps a unit to train on."""
    shuffled = rng.permutation(units.max() + 1)
    for part in parts:
        shuffled = np.delete(shuffled, np.flatnonzero(np.isin(shuffled, units[part]))[-1:])
    sizes = np.bincount(units)[shuffled]
    rows_before = np.cumsum(sizes) - sizes
    is_held_out = np.isin(units, shuffled[rows_before < share * len(units)])
    return [(part[~is_held_out[part]], part[is_held_out[part]]) for part in parts]
