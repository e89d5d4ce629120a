"""Predictive checks for sparse counts.

The model defines each cell given the rest of its row, and no joint distribution. So a replicate draws every
cell given the row's other *observed* items: these checks are conditional, and kinder than a joint one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers

from ppl_inference.runtime.executors import thread_safe
from ppl_models.core.views import Viewable
from ppl_models.data.interactions import Interactions
from ppl_models.zie.distribution import observe_marginal
from ppl_models.zie.evaluate import Evaluator
from ppl_models.zie.layouts.batches import Batch, whole_batch
from ppl_models.zie.layouts.matrix import require_interactions
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.program import Program

_FEWEST_ROWS = 50
_MOST_CELLS = 2**19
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


def predictive_check(
    kind: str, evaluator: Evaluator, data: Interactions, draws: Iterable[Any], seed: int
) -> PredictiveCheck:
    """One replicate for each draw of the parameters."""
    schema, program = evaluator.schema, evaluator.program
    schema.require_matrix("A predictive check")
    require_interactions(data)
    rng = np.random.default_rng(seed)
    most_rows = max(_MOST_CELLS // len(schema.items), _FEWEST_ROWS)
    if len(data) > most_rows:
        data = data.select(data.rows[np.sort(rng.choice(len(data), most_rows, replace=False))])
    rows = evaluator.read(data)
    is_recorded = rows.mask.toarray() == 0
    batch = jax.device_put(whole_batch(rows, program.zero_sampler))

    by_replicate = []
    for draw in draws:
        table = _compiled_replicate(program)(draw, batch, int(rng.integers(2**31)))
        by_replicate.append(_statistics(np.asarray(table), is_recorded))
    replicated = {name: np.array([one[name] for one in by_replicate]) for name in by_replicate[0]}
    return PredictiveCheck(kind, _statistics(rows.values.toarray(), is_recorded), replicated, data.rows, schema.items)


@lru_cache(maxsize=4)
def _compiled_replicate(program: Program) -> Any:
    def replicate(p: Params, batch: Batch, seed: int) -> jax.Array:
        with handlers.seed(rng_seed=jax.random.key(seed)):
            return replace(program, observe=observe_marginal).replicate(p, batch)

    return jax.jit(thread_safe(replicate))


def _statistics(table: np.ndarray, is_recorded: np.ndarray) -> dict[str, np.ndarray]:
    table = np.where(is_recorded, table, 0).astype(float)
    nonzero_values = table[table > 0] if table.any() else np.zeros(1)
    return {
        "zero_share": np.asarray(np.mean(table[is_recorded] == 0)),
        "nonzero_mean": np.asarray(nonzero_values.mean()),
        "nonzero_sd": np.asarray(nonzero_values.std()),
        "item_frequency": (table > 0).sum(axis=0) / np.maximum(is_recorded.sum(axis=0), 1),
        "row_total": table.sum(axis=1),
    }
