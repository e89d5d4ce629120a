"""Predictive checks for sparse counts.

The model defines each cell given the rest of its row, and no joint distribution. So a replicate draws every
cell given the row's other *observed* items: these checks are conditional, and kinder than a joint one.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ppl_inference.posterior import Sites
from ppl_models.data.interactions import Interactions
from ppl_models.diagnosis import Finding
from ppl_models.errors import DataError
from ppl_models.views import Viewable
from ppl_models.zie import predictive
from ppl_models.zie.programs import Program
from ppl_models.zie.schema import Schema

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
        """Each statistic beside the central 90% of its replicates. Those by item or row give their spread."""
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


def run(
    kind: str, program: Program, schema: Schema, data: Interactions, draws: Iterable[Sites], seed: int
) -> PredictiveCheck:
    if schema.window is not None:
        raise DataError("Predictive checks are for matrices: a model of text does not weigh its zeros as data.")
    rng = np.random.default_rng(seed)
    if len(data) > (most := max(_MOST_CELLS // len(schema.items), 50)):
        data = data.select(data.rows[np.sort(rng.choice(len(data), most, replace=False))])
    rows = schema.read(data)
    recorded = rows.mask.toarray() == 0

    def statistics(table: np.ndarray) -> dict[str, np.ndarray]:
        table = np.where(recorded, table, 0).astype(float)
        values = table[table > 0] if table.any() else np.zeros(1)
        scalars = np.mean(table[recorded] == 0), values.mean(), values.std()
        frequency = (table > 0).sum(axis=0) / np.maximum(recorded.sum(axis=0), 1)
        return dict(zip(_SCALARS, map(np.asarray, scalars), strict=True)) | {
            "item_frequency": frequency,
            "row_total": table.sum(axis=1),
        }

    drawn = [statistics(table) for table in predictive.replicates(program, draws, rows, rng)]
    replicated = {name: np.array([one[name] for one in drawn]) for name in drawn[0]}
    return PredictiveCheck(kind, statistics(rows.values.toarray()), replicated, data.rows, schema.items)


def likelihood_finding(check: PredictiveCheck) -> Finding:
    """A statistic is flagged if it lies far outside its replicates, and by enough to matter."""

    def misfit(seen: np.ndarray, drawn: np.ndarray, tolerance: float) -> bool:
        return bool(abs(seen - drawn.mean()) > max(4 * drawn.std(), tolerance * seen))

    seen, drawn = check.observed, check.replicated
    spread = f"standard deviation of {seen['nonzero_sd']:.3g}, against {drawn['nonzero_sd'].mean():.3g}"
    zeros = f"{seen['zero_share']:.1%} of cells are zero, against {drawn['zero_share'].mean():.1%}"
    figures = f"Non-zero values have a {spread} in conditional replicates, and {zeros}."
    if misfit(seen["nonzero_sd"], drawn["nonzero_sd"], 0.2):
        wider = seen["nonzero_sd"] > drawn["nonzero_sd"].mean()
        advice = "Try `NegativeBinomial()`." if wider else "If they have a ceiling, try `Binomial` or `Bernoulli`."
        return Finding(False, f"{figures} The likelihood is too {'narrow' if wider else 'wide'}. {advice}")
    if misfit(1 - seen["zero_share"], 1 - drawn["zero_share"], 0.1):
        return Finding(False, f"{figures} The zeros are misjudged. Try `exposure=Covariates()` and no `zero_weight`.")
    return Finding(True, figures)
