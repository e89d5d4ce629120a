"""Predict the unknown cells of a row from its known ones, by Gibbs sampling from the model's conditionals.

Each chain starts with the unknown cells at their expectations, and redraws them in turn. A prediction is the mean of a
cell's own conditional over the sweeps, which is far steadier than the mean of its draws.

The chains are many and short. They start near the right means, and a long one would drift from them, because it adds up
every small error of the conditionals. That is worst where the covariates leave their training range.
"""

import math
import zlib
from collections.abc import Iterator
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_inference.posterior import Sites
from ppl_inference.runtime.compilation import traceable
from ppl_inference.runtime.progress import progress_bar
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.training import single_cells
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.evaluate import Evaluator, Quantity, log_nonzero, power_of_two
from ppl_models.zie.training.layouts.expectations import WEIGHT
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.single_cells import PooledRows

_CHAINS = 48
_WARMUP = 1
_KEPT = 3
_CHAINS_AT_ONCE = 1024
_MOST_ITEMS = 2**24  # keeps the random numbers of different sweeps apart


class _Plan(NamedTuple):
    """What to average, and over how many chains for each draw."""

    quantity: Quantity
    chains: int


class _UnknownByRow(NamedTuple):
    """A row's unknown cells, along the last axis but for `covariates`. The padding has a maximum of 0."""

    item: Any
    weight: Any
    presence: Any
    centre: Any
    maximum: Any  # a draw weighs no more in a context than the training data did, so that no chain runs away
    covariates: dict[str, Any]


def predictions(
    evaluator: Evaluator, draws: list[Sites], rows: Rows, quantity: Quantity, is_left_out: np.ndarray | bool
) -> np.ndarray:
    """The mean of exp(quantity) for every cell, given the other known cells of its row. Some rows can be left out."""
    values = evaluator.whole_table(draws, rows, (quantity,), np.exp)
    n_unknown = np.diff(rows.mask.indptr) * np.logical_not(is_left_out)
    if n_unknown.any():
        means = _means(evaluator, draws, rows, quantity, n_unknown)
        if (empty_rows := evaluator.encoder.empty_rows) is not None:
            # The chains know nothing of lost rows. Where no known cell got a row recorded, an unknown one did.
            n_needed = n_unknown * (rows.sizes == 0) * np.logical_not(rows.holds_unseen)
            presence = means if quantity is log_nonzero else _means(evaluator, draws, rows, log_nonzero, n_needed)
            if_empty = np.prod(1 - presence, axis=1) * (n_needed > 0)
            means /= 1 - (1 - empty_rows.chance) * if_empty[:, None]
        values[rows.mask.nonzero()] = means[rows.mask.nonzero()]
    return values


def _means(
    evaluator: Evaluator, draws: list[Sites], rows: Rows, quantity: Quantity, n_unknown: np.ndarray
) -> np.ndarray:
    """A table with those of the unknown cells, in the rows whose `n_unknown` is above 0."""
    means = np.zeros(rows.values.shape, np.float32)
    plan = _Plan(quantity, math.ceil(_CHAINS / len(draws)))
    if n_unknown.any():
        for row, item, of_draw in _sweeps(evaluator, plan, draws, rows, n_unknown, _content_seeds(rows)):
            means[row, item] += of_draw / len(draws)
    return means


def _content_seeds(rows: Rows) -> np.ndarray:
    """A seed for each row, from what it holds. So its predictions do not depend on the rows that come with it."""
    seeds = np.zeros(len(rows), np.uint32)
    for row in np.flatnonzero(np.diff(rows.mask.indptr)):
        known = rows.values.data[rows.values.indptr[row] : rows.values.indptr[row + 1]]
        seeds[row] = zlib.crc32(np.sort(known).tobytes() + b"".join(x[row].tobytes() for x in rows.covariates.values()))
    return seeds


def _sweeps(
    evaluator: Evaluator, plan: _Plan, draws: list[Sites], rows: Rows, n_unknown: np.ndarray, seeds: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """For a few rows and one draw at a time: the unknown cells' rows and items, and their means."""
    program = evaluator.program
    order = np.argsort(-n_unknown, kind="stable")[: np.count_nonzero(n_unknown)]  # like rows go together
    height = min(power_of_two(len(order)), power_of_two(_CHAINS_AT_ONCE // plan.chains))
    width = power_of_two(n_unknown.max())
    run = _compiled_chains(program, plan)
    with progress_bar("Unknown cells", "rows", len(order) * len(draws)) as bar:
        for number, p in enumerate(draws):
            every_row = single_cells.contexts_of(program.pooling, rows, program.parts.bound_structure.vectors(p)[1], p)
            for start in range(0, len(order), height):
                real = order[start : start + height]
                chosen = np.resize(real, height)
                contexts = jax.tree.map(itemgetter(chosen), every_row)
                cells = _unknown_cells(program, rows, chosen, width, p)
                chain_numbers = number * plan.chains + np.arange(plan.chains)
                means = np.asarray(run(p, n_unknown[real].max(), contexts, cells, seeds[chosen], chain_numbers))
                i, slot = np.nonzero(np.arange(width) < n_unknown[real, None])
                yield real[i], cells.item[i, slot], means.mean(axis=1)[i, slot]
                bar.update(len(real))


def _unknown_cells(program: BatchedProgram, rows: Rows, chosen: np.ndarray, width: int, p: Params) -> _UnknownByRow:
    is_known = rows.mask[chosen].toarray() == 0
    unknown_first = np.argsort(is_known, axis=1, kind="stable").astype(np.int32)
    item = unknown_first[:, np.arange(width) % rows.n_items]
    is_real = np.arange(width) < np.sum(~is_known, axis=1, keepdims=True)
    shares = [
        np.take_along_axis(table, item, 1) * is_real for table in single_cells.shares(program.pooling, rows, chosen, p)
    ]
    covariates = {role: values[chosen[:, None], item] for role, values in rows.cell_covariates.items()}
    weight, presence, centre = shares
    return _UnknownByRow(item, weight, presence, centre, rows.expected.maxima[WEIGHT, item] * is_real, covariates)


class _State(NamedTuple):
    context: PooledRows
    weight: Array
    presence: Array
    total: Array


def _chain(
    program: BatchedProgram,
    plan: _Plan,
    p: Params,
    n_cells: int,
    context: PooledRows,
    cells: _UnknownByRow,
    seed: Array,
    number: Array,
) -> Array:
    """One chain over one row."""
    context, cells = jax.tree.map(_at_full_precision, (context, cells))
    context_vectors = program.parts.bound_structure.vectors(p)[1]
    key = jax.random.fold_in(jax.random.key(seed), number)

    def redraw(sweep: Array, before: _State, slot: Array, state: _State) -> _State:
        # It reads a cell from the sweep `before`. XLA would copy whole an array that one step both read and wrote.
        cell = jax.tree.map(lambda x: x[slot][None], cells)
        vector = single_cells.vectors_of(context_vectors, cell.item, state.context.groups)
        others = state.context.plus(cell.centre - before.weight[slot], -before.presence[slot], vector)
        distribution = single_cells.distribution_of(program, p, others, cell.item, cell.covariates)
        value = distribution.sample(jax.random.fold_in(key, sweep * _MOST_ITEMS + slot)).astype(float)
        weight = jnp.minimum(program.pooling.weigh(value), cell.maximum)
        presence = jnp.where(weight > 0, 1.0, 0.0)
        counted = jnp.where(sweep >= _WARMUP, jnp.exp(plan.quantity(distribution, 0)), 0)
        return _State(
            others.plus(weight - cell.centre, presence, vector),
            state.weight.at[slot].set(weight[0]),
            state.presence.at[slot].set(presence[0]),
            state.total.at[slot].set(before.total[slot] + counted[0]),
        )

    def run_sweep(sweep: Array, before: _State) -> _State:
        return jax.lax.fori_loop(0, n_cells, partial(redraw, sweep, before), before)

    first = _State(jax.tree.map(lambda x: x[None], context), cells.weight, cells.presence, jnp.zeros_like(cells.weight))
    last = jax.lax.fori_loop(0, _WARMUP + _KEPT, run_sweep, first)
    return last.total / _KEPT


def _at_full_precision(values: Array) -> Array:
    """A loop's state must keep its type, and where JAX has 64 bits on, the draws have those."""
    return values.astype(float) if jnp.issubdtype(values.dtype, jnp.floating) else values


@lru_cache(maxsize=4)
def _compiled_chains(program: BatchedProgram, plan: _Plan) -> Any:
    """Its results are (rows, chains, cells)."""
    chain = partial(_chain, program, plan)
    over_chains = jax.vmap(chain, (None, None, None, None, None, 0))
    over_rows = jax.vmap(over_chains, (None, None, 0, 0, 0, None))
    return jax.jit(traceable(over_rows))
