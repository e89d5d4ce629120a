"""The multinomial model of text: at each position, one word is picked from those that are exposed.

Its likelihood sums over every pattern of exposure, so Liu and Blei's Eq. 20 stands in for it. That sets the true
word against a few random others, its negatives.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from jax import Array

from ppl_inference.methods import MAP, SVI
from ppl_inference.posterior import Sites
from ppl_models.core.errors import DataError
from ppl_models.core.scores import Score
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.parts.distribution import Support
from ppl_models.zie.parts.logistic import log_sigmoid
from ppl_models.zie.training.batched import BatchedProgram, plates
from ppl_models.zie.training.evaluate import Chunks, Evaluator, Quantity, average_over_draws, score_from_sums
from ppl_models.zie.training.layouts.batches import Batch, ZeroSampler
from ppl_models.zie.training.layouts.cells import Cells, PooledBatch
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.layouts.rows import Entries, Rows, pad

_FIRST_EXPOSURE_LOGIT = 2.0


def multinomial_bound(eta: Array, logits: Array | None, n_words: int) -> Array:
    """Eq. 20 at its best q. The last axis has the true word first, and at most one of the others is unexposed."""
    r = eta.shape[-1]
    if logits is None:
        return math.log(r / n_words) + eta[..., 0] - jax.nn.logsumexp(eta, axis=-1)
    is_exposed = ~jnp.eye(r, dtype=bool).at[0, 0].set(False)  # (patterns, r): all exposed, or all but one
    logits = jnp.broadcast_to(logits, eta.shape)[..., None, :]
    log_prior = log_sigmoid(jnp.where(is_exposed, logits, -logits)).sum(axis=-1)
    log_choice = eta[..., :1] - jax.nn.logsumexp(jnp.where(is_exposed, eta[..., None, :], -jnp.inf), axis=-1)
    return math.log(r / n_words) + jax.nn.logsumexp(log_prior + log_choice, axis=-1)


@dataclass(frozen=True)
class MultinomialProgram(BatchedProgram):
    """It has the parts, sites and eta of `BatchedProgram`. A batch's `zeros` are its (rows, r - 1) negatives."""

    def observe_batch(self, p: Params, batch: Batch) -> None:
        pooled = self._pool(p, batch)
        candidates = self._candidates(pooled)
        with plates(candidates):
            numpyro.factor("word", self._bound(p, pooled, candidates))

    def bounds(self, p: Params, batch: Batch) -> list[Array]:
        """The bound at each position, and the log of 1 or 0 for whether Eq. 19, which makes it one, holds there."""
        pooled = self._pool(p, batch)
        candidates = self._candidates(pooled)
        log_share = self.eta(p, candidates)[:, 0] - jax.nn.logsumexp(self.eta(p, pooled.every_item()), axis=1)
        holds = log_share >= math.log(self.parts.likelihood.candidates / len(pooled.embedding))
        return [self._bound(p, pooled, candidates), jnp.log(holds)]

    def zero_sampler(self, nonzeros_by_item: np.ndarray, n_used: int, height: int) -> ZeroSampler:
        return NegativeWords(len(nonzeros_by_item), self.parts.likelihood.candidates - 1, height)

    def first_intercepts(self, frequency: np.ndarray, log_mean: np.ndarray | None) -> Sites:
        exposure = np.full(len(frequency), _FIRST_EXPOSURE_LOGIT)
        return {"intercept": np.log(frequency * len(frequency)), "exposure_intercept": exposure}

    def _pool(self, p: Params, batch: Batch) -> PooledBatch:
        return PooledBatch(batch, *self.parts.bound_structure.vectors(p), self.pooling)

    def _candidates(self, pooled: PooledBatch) -> Cells:
        """(positions, r): the true word, then its negatives."""
        return pooled.candidates(jnp.column_stack([pooled.batch.nonzero.item, pooled.batch.zeros]))

    def _exposure_logits(self, p: Params, cells: Cells) -> Array | None:
        return self.parts.exposure.logits(cells.item, cells.covariates["exposure"], p)

    def _bound(self, p: Params, pooled: PooledBatch, candidates: Cells) -> Array:
        return multinomial_bound(self.eta(p, candidates), self._exposure_logits(p, candidates), len(pooled.embedding))


@dataclass(frozen=True)
class NegativeWords:
    """A `ZeroSampler` that gives each position `n` distinct other words, uniformly."""

    n_words: int
    n: int
    height: int
    takes_every_zero = False

    def draw(self, nonzero: Entries, masked: Entries, n_rows: int, weight: float | None, rng: Any) -> np.ndarray:
        taken = pad(nonzero.item, self.height)[:, None]
        for n_taken in range(1, self.n + 1):
            new = rng.integers(self.n_words - n_taken, size=self.height, dtype=np.int32)
            for earlier in np.sort(taken, axis=1).T:
                new += new >= earlier  # steps over the words that are taken
            taken = np.column_stack([taken, new])
        return taken[:, 1:]


class MultinomialEvaluator(Evaluator):
    """The score is the bound, which no baseline shares, and single words have no probability."""

    methods = (MAP, SVI)
    has_baseline = False

    def __init__(self, program: BatchedProgram, encoder: Encoder, expect: Any = None) -> None:
        if encoder.layout.zeros_are_data:
            raise DataError("`Multinomial()` is for a Corpus. For a matrix, use `Poisson()` or `Bernoulli()`.")
        if program.parts.likelihood.candidates > len(encoder.items):
            raise DataError(f"There are only {len(encoder.items)} words. Lower `Multinomial(candidates=...)`.")
        super().__init__(program, encoder)

    @property
    def scored_events(self) -> Hashable:
        return "bounds", frozenset(self.encoder.items), self.program.parts.likelihood.candidates

    def find_support(self, rows: Rows) -> Support:
        return Support()

    def check(self, rows: Rows) -> None:
        """Any word can be picked."""

    def tables(self, draws: list[Sites], rows: Rows, *quantities: Quantity) -> Chunks:
        raise ValueError("`Multinomial()` gives a bound, and no probability for each word. Use `Bernoulli()`.")

    def score(self, draws: list[Sites], rows: Rows) -> Score:
        bounds = np.zeros(len(rows))
        n_holding = 0.0
        chunks = average_over_draws(_compiled_bounds(self.program), self.program, draws, rows)
        for part, (bound, log_holds) in chunks:
            bounds[part] = bound
            n_holding += float(np.exp(log_holds).sum(dtype=float))
        return score_from_sums(rows, bounds, bounds, n_holding / max(len(rows), 1))

    def baselines(self, data: Any, given: str = "others") -> dict[str, pd.DataFrame]:
        return {}


@lru_cache(maxsize=4)
def _compiled_bounds(program: MultinomialProgram) -> Any:
    return jax.jit(program.bounds)
