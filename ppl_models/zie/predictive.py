"""Probabilities for every cell of new rows, a few rows at a time, averaged over the posterior's draws."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_sigmoid

from ppl_inference.posterior import Sites
from ppl_models.zie.batches import Batch, Batcher, Block, Rows
from ppl_models.zie.contexts import Cells
from ppl_models.zie.exposure import Always
from ppl_models.zie.programs import Params, Program, log_marginal

_CELLS = 2**20  # at a time


def _log_observed(base: Any, logits: Array | None, value: Any) -> Array:
    return base.log_prob(value) if logits is None else log_marginal(base, logits, value)


def _log_positive(base: Any, logits: Array | None, value: Any) -> Array:
    exposed = jnp.log(jnp.maximum(-jnp.expm1(base.log_prob(0)), 1e-37))
    return exposed if logits is None else exposed + log_sigmoid(logits)


def _log_hidden(base: Any, logits: Array | None, value: Any) -> Array:
    return jnp.asarray(-jnp.inf) if logits is None else log_sigmoid(-logits)


_QUANTITIES = {
    "observed": _log_observed,  # log p(x)
    "positive": _log_positive,  # log P(x > 0)
    "hidden": _log_hidden,  # log P(not exposed)
    "unexposed_zero": lambda base, logits, value: jnp.where(value == 0, _log_hidden(base, logits, 0), -jnp.inf),
}


def _tables(program: Program, names: tuple[str, ...], p: Params, batch: Batch) -> list[Array]:
    def table(quantity: Callable[..., Array]) -> Array:
        return _table(program, p, batch, lambda c: quantity(program.base(p, c), program.logits(p, c), c.value))

    return [table(_QUANTITIES[name]) for name in names]


def _table(program: Program, p: Params, batch: Batch, of_cells: Callable[[Cells], Any]) -> Array:
    """(rows, items): the block of zeros, with the non-zero cells written over it."""
    nonzero, zeros = program.context.cells(p, batch)
    row = jnp.where(nonzero.counts, batch.cells.row, len(batch.covariates))  # the padding falls off the end
    block = jnp.broadcast_to(of_cells(zeros), zeros.eta.shape)
    return block.at[row, nonzero.item].set(of_cells(nonzero), mode="drop")


def _replicate(program: Program, p: Params, batch: Batch, seed: int) -> Array:
    value_key, exposure_key = jax.random.split(jax.random.key(seed))
    eta = _table(program, p, batch, lambda cells: cells.eta)
    values = program.likelihood.distribution(eta, jnp.arange(eta.shape[1]), p).sample(value_key)
    if isinstance(program.exposure, Always):
        return values
    return values * (
        jax.random.logistic(exposure_key, eta.shape) < _table(program, p, batch, partial(program.logits, p))
    )


@lru_cache(maxsize=4)
def _compiled_replicate(program: Program) -> Any:
    return jax.jit(partial(_replicate, program))


def replicates(program: Program, draws: Iterable[Sites], rows: Rows, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each draw, a table with every cell drawn anew given the observed rest of its row."""
    batch = jax.device_put(Batcher.exact(rows, len(rows), rows.values.nnz).build(np.arange(len(rows)), rng))
    for draw in draws:
        yield np.asarray(_compiled_replicate(program)(draw, batch, int(rng.integers(2**31))))


def _bounds(program: Program, p: Params, batch: Batch) -> list[Array]:
    """The multinomial's bound at each position, and the log of 1 or 0 for whether Eq. 19 holds there."""
    n_words, candidates = len(p["embedding"]), program.context.candidates(p, batch)
    every_word = batch._replace(zeros=(Block(jnp.arange(n_words), None, None),))
    _, words = program.context.cells(p, every_word)
    log_share = candidates.eta[:, 0] - jax.nn.logsumexp(words.eta, axis=1)
    return [program.bound(p, candidates), jnp.log(log_share >= math.log(candidates.eta.shape[1] / n_words))]


@lru_cache(maxsize=16)
def _compiled(program: Program, names: tuple[str, ...] | None) -> Any:
    return jax.jit(partial(_bounds, program) if names is None else partial(_tables, program, names))


def log_probabilities(
    program: Program, draws: list[Sites], rows: Rows, names: tuple[str, ...] | None, n_rivals: int = 0
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Yield a slice of the rows, with a (rows, items) table for each named quantity.

    For the multinomial, `names` is None, and the two results of `_bounds` take the place of the tables.
    """
    height = min(_round_up(len(rows)), _round_up(_CELLS // rows.values.shape[1]))
    starts = list(range(0, len(rows), height))
    capacity = np.diff(rows.values.indptr[[*starts, len(rows)]]).max(initial=1)
    batcher = Batcher.exact(rows, height, _round_up(capacity), n_rivals)
    function, rng, draws = _compiled(program, names), np.random.default_rng(0), jax.device_put(draws)
    for start in starts:
        chosen = np.arange(start, min(start + height, len(rows)))
        batch = jax.device_put(batcher.build(chosen, rng))
        totals = function(draws[0], batch)
        for draw in draws[1:]:
            totals = list(map(jnp.logaddexp, totals, function(draw, batch)))
        yield (slice(start, start + len(chosen)), [np.asarray(t)[: len(chosen)] - math.log(len(draws)) for t in totals])


def _round_up(n: int) -> int:
    """To a power of two, so that data of many sizes shares a few compilations."""
    return 1 << max(int(n) - 1, 0).bit_length()
