"""The batches of one run: this host's rows cut into shards, and each shard into training and validation rows."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from ppl_inference.methods import Minibatch
from ppl_inference.posterior import Sites
from ppl_inference.shards import Shards
from ppl_models.errors import DataError
from ppl_models.zie.batches import Batch, Batcher, Rows

_FEWEST_VALIDATION_ROWS = 10
_MOST_VALIDATION_ROWS, _MOST_VALIDATION_TOKENS = 10_240, 81_920
_PASSAGE = 100  # text is held out in runs of up to this many tokens, as neighbours would give each other away


class Feed:
    """A shard's batches depend only on its rows and its number, and not on which host has it."""

    def __init__(
        self, rows: Rows, method: Minibatch, zero_samples: int | None, n_rivals: int, seed: int, shards: Shards
    ) -> None:
        if shards.gather(len(rows) < len(shards.own)).any():
            raise DataError("Each device needs at least one row. Pass fewer `devices`.")
        self._shards, self._parts = shards, np.array_split(np.arange(len(rows)), len(shards.own))
        self._rngs = [np.random.default_rng([seed, 1 + number]) for number in shards.own]
        n_rows, is_text = int(shards.gather(len(rows)).sum()), rows.windows is not None
        size = min(round(n_rows * method.validation), _MOST_VALIDATION_TOKENS if is_text else _MOST_VALIDATION_ROWS)
        share = size / n_rows if size >= _FEWEST_VALIDATION_ROWS else 0  # a score on fewer would mean nothing
        passage = int(np.clip(size // 20, 1, _PASSAGE)) if is_text else 1
        splits = [_hold_out(part, share, passage, rng) for part, rng in zip(self._parts, self._rngs, strict=True)]
        self._training = [training for training, _ in splits]
        self.n_held_out = int(shards.gather(sum(len(held_out) for _, held_out in splits)).sum())

        parts = list(zip(self._parts, map(len, self._training), strict=True))
        self._batcher = batcher = Batcher.for_training(rows, parts, method.batch_size, zero_samples, n_rivals, shards)
        self.steps_per_pass = math.ceil(shards.gather(len(self._parts[0])).max() / batcher.height)
        self._validation = [
            jax.device_put(batcher.build(hand, rng, 1))
            for (_, held_out), rng in zip(splits, self._rngs, strict=True)
            for hand in batcher.deal(held_out, rng)
        ]

    def training(self) -> Iterator[Any]:
        return self._batches(self._training)

    def everything(self) -> Iterator[Any]:
        return self._batches(self._parts)

    def validate(self, log_likelihood: Callable[[Sites, Batch], Any], point: Sites) -> float:
        """The mean over the validation rows of all hosts."""
        own = np.sum(jax.device_get([log_likelihood(point, batch) for batch in self._validation]), dtype=float)
        return float(self._shards.gather(own).sum()) / self.n_held_out

    def _batches(self, parts: list[np.ndarray]) -> Iterator[Any]:
        pairs = zip(parts, self._rngs, strict=True)
        streams = [self._batcher.passes(part, rng, copies=len(self._shards)) for part, rng in pairs]
        return map(self._shards.join, zip(*streams, strict=True))


def _hold_out(part: np.ndarray, share: float, passage: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """(training, validation) rows."""
    n, size = len(part), min(round(share * len(part)), len(part) - 1)
    shuffled = part[np.argsort(rng.random(n)[np.arange(n) // passage], kind="stable")]
    return np.sort(shuffled[size:]), np.sort(shuffled[:size])
