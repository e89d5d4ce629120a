"""Predictive checks for sparse counts.

The model defines each cell given the rest of its row, and no joint distribution. So a replicate draws every
cell given the row's other *observed* items: these checks are conditional, and kinder than a joint one.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers

from ppl_inference.posterior import Sites
from ppl_inference.runtime.compilation import RUNS_OFTEN, traceable
from ppl_inference.runtime.executors import thread_safe
from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import MAX_WORKING_CELLS, check_dense
from ppl_models.core.priors import Prior, Shapes, sample_sites
from ppl_models.core.views import Viewable
from ppl_models.data.interactions import Interactions
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.evaluate import Evaluator
from ppl_models.zie.training.layouts.batches import Batch, whole_batch
from ppl_models.zie.training.layouts.empty_rows import has_empty_context

_FEWEST_ROWS = 50
_MOST_CELLS = 2**19
_ROUTINE_REPLICATES = 20
_FEWEST_REPLICATES = 5
_MOST_REPLICATES = 60
_SCALARS = ("zero_share", "nonzero_mean", "nonzero_sd")


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Viewable):
    """Statistics of the data, and of replicates that are conditional on each row's other items.

    The statistics are zero_share, nonzero_mean, nonzero_sd, item_frequency (by item) and row_total (by row).
    Of large data, a random sample of `rows` is checked. In `replicated`, the first axis is the replicate.
    """

    kind: str  # "prior" or "posterior"
    observed: dict[str, np.ndarray]
    replicated: dict[str, np.ndarray]
    rows: pd.Index
    items: pd.Index

    def to_frame(self) -> pd.DataFrame:
        """Sum the check up. A statistic by item or by row is given by its standard deviation.

        Returns:
            For each statistic: its observed value, the median of its replicates, and their central 90%.
        """
        pairs = {name: (self.observed[name], self.replicated[name]) for name in _SCALARS}
        for name in ("item_frequency", "row_total"):
            pairs[f"{name}_sd"] = self.observed[name].std(), self.replicated[name].std(axis=1)
        rows = {name: [float(seen), *np.quantile(drawn, [0.5, 0.05, 0.95])] for name, (seen, drawn) in pairs.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["observed", "replicated", "lower", "upper"])

    def _facts(self) -> dict[str, object]:
        lines = {
            str(name): f"{seen:.3g} observed; {middle:.3g} replicated ({lower:.3g} to {upper:.3g})"
            for name, seen, middle, lower, upper in self.to_frame().itertuples()
        }
        return {"kind": f"{self.kind} predictive, conditional on each row's other items", **lines}

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {text}" for name, text in self._facts().items())


class Replicator:
    """Draws replicates of some data, or of a random sample of its rows if it is large.

    Attributes:
        rows, items: the labels of the tables.
        is_checked: false for a masked cell, and for one that alone could have got its row recorded.
    """

    def __init__(self, evaluator: Evaluator, data: Interactions, seed: int, most_cells: int = _MOST_CELLS) -> None:
        encoder = evaluator.encoder
        encoder.require_matrix("A predictive check")
        data = encoder.layout.recorded(data)
        self._rng = np.random.default_rng(seed)
        most_rows = _most_rows(len(encoder.items), most_cells)
        if len(data) > most_rows:
            data = data.select(data.rows[np.sort(self._rng.choice(len(data), most_rows, replace=False))])
        rows = evaluator.read(data)
        self.rows = data.rows
        self.items = encoder.items
        self.observed = evaluator.program.support.cast(rows.values.toarray())
        self.is_checked = rows.mask.toarray() == 0
        if rows.recording is not None:
            self.is_checked &= ~has_empty_context(self.observed, rows.sizes)
        self._replicate = _compiled_replicate(evaluator.program)
        self._batch = jax.device_put(whole_batch(rows, evaluator.program.zero_sampler))

    def tables(self, draws: Iterable[Any], n_draws: int) -> Iterator[np.ndarray]:
        """One for each draw of the parameters."""
        for draw in tracked(draws, "Replicates", "replicates", n_draws):
            yield np.asarray(self._replicate(draw, self._batch, int(self._rng.integers(2**31))))

    def statistics(self, table: np.ndarray) -> dict[str, np.ndarray]:
        return _statistics(table, self.is_checked)


def predictive_check(
    kind: str, evaluator: Evaluator, data: Interactions, draws: Iterable[Any], n_draws: int, seed: int
) -> PredictiveCheck:
    """One replicate for each draw of the parameters."""
    replicator = Replicator(evaluator, data, seed)
    check_dense((n_draws, sum(replicator.observed.shape)), "Ask for fewer `replicates`.", most=MAX_WORKING_CELLS)
    by_replicate = [replicator.statistics(table) for table in replicator.tables(draws, n_draws)]
    replicated = {name: np.array([one[name] for one in by_replicate]) for name in by_replicate[0]}
    observed = replicator.statistics(replicator.observed)
    return PredictiveCheck(kind, observed, replicated, replicator.rows, replicator.items)


def prior_draws(priors: Mapping[str, Prior], shapes: Shapes, n_draws: int, seed: int) -> Iterator[Sites]:
    """Of every site, hyperparameters included."""

    def draw(key: jax.Array) -> Sites:
        with handlers.trace() as trace:
            values = handlers.seed(sample_sites, key)(priors, shapes)
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"} | values

    return map(jax.jit(thread_safe(draw)), jax.random.split(jax.random.key(seed), n_draws))


def affordable_replicates(n_rows: int, n_items: int) -> int:
    """How many a routine check draws. A large table gets fewer, as each has many more cells to go by."""
    cells = min(n_rows, _most_rows(n_items)) * n_items
    return int(np.clip(_ROUTINE_REPLICATES * _MOST_CELLS // cells, _FEWEST_REPLICATES, _MOST_REPLICATES))


def _most_rows(n_items: int, most_cells: int = _MOST_CELLS) -> int:
    return max(min(most_cells, _MOST_CELLS) // n_items, _FEWEST_ROWS)


@lru_cache(maxsize=4)
def _compiled_replicate(program: BatchedProgram) -> Any:
    def replicate(p: Params, batch: Batch, seed: int) -> jax.Array:
        with handlers.seed(rng_seed=jax.random.key(seed)):
            return program.replicate(p, batch)

    return jax.jit(traceable(replicate), compiler_options=RUNS_OFTEN)


def _statistics(table: np.ndarray, is_recorded: np.ndarray) -> dict[str, np.ndarray]:
    n_rows, n_items = table.shape
    row, item = np.divmod(np.flatnonzero((table > 0) & is_recorded), n_items)
    values = table[row, item].astype(float)
    nonzero_values = values if len(values) else np.zeros(1)
    n_recorded = np.count_nonzero(is_recorded, axis=0)
    return {
        "zero_share": np.asarray(1 - len(values) / n_recorded.sum()),
        "nonzero_mean": np.asarray(nonzero_values.mean()),
        "nonzero_sd": np.asarray(nonzero_values.std()),
        "item_frequency": np.bincount(item, minlength=n_items) / np.maximum(n_recorded, 1),
        "row_total": np.bincount(row, values, n_rows).astype(float),
    }
