"""Probabilities and scores for new rows, a few rows at a time, averaged over the posterior's draws."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ppl_inference.methods import EM, MAP, NUTS, SVI
from ppl_inference.posterior import Sites
from ppl_inference.runtime.compilation import RUNS_BRIEFLY, traceable
from ppl_inference.runtime.progress import progress_bar, tracked
from ppl_models.core.errors import MAX_WORKING_CELLS, check_dense
from ppl_models.core.scores import Score, summarise
from ppl_models.data.interactions import Interactions
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.parts.distribution import IfRecorded, Support, ZeroInflated
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.layouts.batches import Batch, Batcher, MakeZeroSampler, whole_batch
from ppl_models.zie.training.layouts.cells import as_table
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.popularity import popularity
from ppl_models.zie.training.support import check_values, find_support

Quantity = Callable[[ZeroInflated, Any], Array]  # the log of something about a cell, from its distribution and value
Chunks = Iterator[tuple[slice, list[np.ndarray]]]  # some of the rows, with an array of results for each quantity
PREDICTIVE_DRAWS = 32  # that a prediction is averaged over
_CELLS_AT_ONCE = 2**20
_FEW_CELLS = 2**15


def log_observed(cell: ZeroInflated, value: Any) -> Array:
    return cell.log_prob(value)


def log_nonzero(cell: ZeroInflated, value: Any) -> Array:
    return cell.log_prob_nonzero()


def log_mean(cell: ZeroInflated, value: Any) -> Array:
    return cell.log_mean()


def log_unexposed(cell: ZeroInflated, value: Any) -> Array:
    return cell.log_prob_unexposed()


def log_unexposed_and_observed(cell: ZeroInflated, value: Any) -> Array:
    return jnp.where(value == 0, cell.log_prob_unexposed(), -jnp.inf)


class FittedMargins(Protocol):
    """What the conditional model takes from its margins. See `margins.Margins`."""

    @property
    def block_priors(self) -> dict[str, Any]: ...

    @property
    def unit_columns(self) -> list[Hashable]: ...

    def with_units(self, data: Any) -> Any: ...

    def inform(self, rows: Rows) -> Rows: ...


class Evaluator:
    """Reads data for a program that predicts cell by cell, and evaluates it at given draws of the parameters."""

    methods: ClassVar[tuple[type, ...]] = (MAP, EM, SVI, NUTS)  # those that can fit the program
    has_baseline: ClassVar[bool] = True

    def __init__(self, program: BatchedProgram, encoder: Encoder, margins: FittedMargins | None = None) -> None:
        self.program = program
        self.encoder = encoder
        self.margins = margins

    @property
    def zero_weight(self) -> float:
        """That of a zero in the score."""
        return 1.0 if self.encoder.layout.zeros_are_data else self.program.zero_weight

    @property
    def scored_events(self) -> Hashable:
        """Equal for fits whose scores can be compared."""
        is_density = self.program.support.is_continuous
        return "cells", frozenset(self.encoder.items), self.encoder.layout.zeros_are_data, self.zero_weight, is_density

    def read(self, data: Any) -> Rows:
        rows = self.encoder.read(self.margins.with_units(data) if self.margins else data)
        self.check(rows)
        return self.complete(rows)

    def read_recorded(self, data: Any) -> Rows:
        """For an answer that predicts no masked cell, and so must not depend on the covariates of any."""
        return self.read(self.encoder.layout.recorded(data))

    def read_baskets(self, baskets: Any) -> Rows:
        """As `Encoder.read_baskets` does. Their values are not checked."""
        return self.complete(self.encoder.read_baskets(self.margins.with_units(baskets) if self.margins else baskets))

    def complete(self, rows: Rows) -> Rows:
        """Give encoded rows their expectations, and any evidence from their units."""
        return self.margins.inform(rows) if self.margins else self.encoder.complete(rows)

    def find_support(self, rows: Rows) -> Support:
        return find_support(self.program, rows)

    def check(self, rows: Rows) -> None:
        check_values(self.program, rows)

    def whole_batch(self, rows: Rows) -> Batch:
        check_dense(rows.values.shape, "Take fewer rows with `select`.", most=MAX_WORKING_CELLS)
        return whole_batch(rows, self.program.zero_sampler)

    def tables(self, draws: list[Sites], rows: Rows, *quantities: Quantity) -> Chunks:
        """For each quantity, the log of its mean over the draws, as (rows, items) tables."""
        is_brief = len(draws) * len(rows) * rows.n_items <= _FEW_CELLS
        function = _compiled_tables(self.program, quantities, is_brief)
        return average_over_draws(function, self.program, draws, rows)

    def sums(self, draws: list[Sites], rows: Rows, quantity: Quantity, by: str) -> np.ndarray:
        """For each draw, the sums of a quantity: over the known cells of each "row", or of its exp for each "item"."""
        function = _compiled_tables(self.program, (quantity,), False)
        draws = jax.device_put(draws)
        sums = np.zeros((len(draws), len(rows) if by == "row" else rows.n_items))
        for part, batch in batches_in_order(rows, self.program.zero_sampler):
            is_known = rows.mask[part].toarray() == 0
            for of_draw, draw in zip(sums, tracked(draws, "Draws", "draws"), strict=True):
                table = np.asarray(function(draw, batch)[0])[: len(is_known)]
                if by == "row":
                    of_draw[part] = np.where(is_known, table, 0).sum(axis=1, dtype=float)
                else:
                    of_draw += np.exp(table).sum(axis=0, dtype=float)
        return sums

    def by_draw(self, draws: list[Sites], rows: Rows, *quantities: Quantity) -> Iterator[list[np.ndarray]]:
        """For each draw, a whole table of each quantity."""
        function = _compiled_tables(self.program, quantities, False)
        batches = [batch for _, batch in batches_in_order(rows, self.program.zero_sampler)]
        for draw in tracked(draws, "Draws", "draws"):
            chunks = [function(draw, batch) for batch in batches]
            yield [np.concatenate(tables)[: len(rows)] for tables in zip(*chunks, strict=True)]

    def whole_table(
        self, draws: list[Sites], rows: Rows, quantities: tuple[Quantity, ...], combine: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """(rows, items), which `combine` makes from the `tables`. A masked cell is NaN."""
        chunks = self.tables(draws, rows, *quantities)
        check_dense(rows.values.shape, "`score` and `recommend` work at any size; or pass fewer rows at a time.")
        table = np.empty(rows.values.shape)
        for part, results in chunks:
            table[part] = combine(*results)
            table[part][rows.mask[part].nonzero()] = np.nan
        return table

    def score(self, draws: list[Sites], rows: Rows) -> Score:
        # In a matrix, `Score.nonzero` is given that the cell is non-zero.
        quantities = (log_observed, log_nonzero) if self.encoder.layout.zeros_are_data else (log_observed,)
        total, nonzero = np.zeros((2, len(rows)))
        for part, (observed, *given) in self.tables(draws, rows, *quantities):
            observed[rows.mask[part].nonzero()] = 0
            i, j = rows.values[part].nonzero()
            of_nonzeros = np.bincount(i, observed[i, j], len(observed))
            observed[i, j] = 0
            total[part] = of_nonzeros + self.zero_weight * observed.sum(axis=1, dtype=float)
            nonzero[part] = of_nonzeros - sum(np.bincount(i, table[i, j], len(table)) for table in given)
        return score_from_sums(rows, total, nonzero)

    def baselines(self, data: Any, given: str = "others") -> dict[str, pd.DataFrame]:
        """`Score.by_row` for predicting from training frequencies alone, under that baseline's name.

        It uses nothing of a row, whatever a fit's score is `given`.
        """
        rows = self.read_recorded(data)
        return {"popularity": rows.tabulate(*popularity(self.encoder, rows.values, rows.mask, self.zero_weight))}


def as_frame(rows: Rows, table: np.ndarray) -> pd.DataFrame:
    """A whole table with its labels. It may be huge, so it is not copied."""
    return pd.DataFrame(table, rows.index(), rows.items, copy=False)


def with_every_row(table: pd.DataFrame, data: Any) -> pd.DataFrame:
    """With NaN for the rows of a matrix that were left out of it."""
    return table.reindex(data.rows) if isinstance(data, Interactions) and len(table) < len(data) else table


def score_from_sums(rows: Rows, total: np.ndarray, nonzero: np.ndarray, bound_holds: float | None = None) -> Score:
    by_row = rows.tabulate(total, nonzero)
    counts = {"n_scored": rows.values.nnz, "n_unknown": rows.n_unknown}
    return Score(**summarise(by_row), **counts, bound_holds=bound_holds, by_row=by_row)


def average_over_draws(
    function: Callable[[Params, Batch], list[Array]], program: BatchedProgram, draws: list[Sites], rows: Rows
) -> Chunks:
    """`function` gives logs for a batch's rows. Yields the log of the mean of their exponentials."""
    draws = jax.device_put(draws)
    for part, batch in batches_in_order(rows, program.zero_sampler):
        log_sums = function(draws[0], batch)
        for draw in draws[1:]:
            log_sums = list(map(jnp.logaddexp, log_sums, function(draw, batch)))
        yield part, [np.asarray(log_sum)[: part.stop - part.start] - math.log(len(draws)) for log_sum in log_sums]


def batches_in_order(rows: Rows, make_sampler: MakeZeroSampler) -> Iterator[tuple[slice, Batch]]:
    """All the rows, a few at a time, padded to one shape."""
    height = min(power_of_two(len(rows)), power_of_two(_CELLS_AT_ONCE // rows.n_items))
    starts = list(range(0, len(rows), height))
    most_nonzeros = np.diff(rows.values.indptr[[*starts, len(rows)]]).max(initial=1)
    batcher = Batcher.exact(rows, make_sampler, height, power_of_two(most_nonzeros))
    rng = np.random.default_rng(0)
    with progress_bar("Predicting", "rows", len(rows)) as bar:
        for start in starts:
            chosen = np.arange(start, min(start + height, len(rows)))
            yield slice(start, start + len(chosen)), jax.device_put(batcher.build(chosen, rng))
            bar.update(len(chosen))


def _tables(program: BatchedProgram, quantities: tuple[Quantity, ...], p: Params, batch: Batch) -> list[Array]:
    conditionals = [
        (cells, cell if cells.log_recording is None else IfRecorded(cell, cells.log_recording))
        for cells, cell in program.conditionals(p, batch)
    ]
    return [
        as_table(batch, *(quantity(distribution, cells.value) for cells, distribution in conditionals))
        for quantity in quantities
    ]


@lru_cache(maxsize=16)
def _compiled_tables(program: BatchedProgram, quantities: tuple[Quantity, ...], is_brief: bool) -> Any:
    function = traceable(partial(_tables, program, quantities))
    return jax.jit(function, compiler_options=RUNS_BRIEFLY if is_brief else None)


def power_of_two(n: int) -> int:
    """Round up, so that data of many sizes shares a few compilations."""
    return 1 << max(int(n) - 1, 0).bit_length()
