"""Notice a fit that ends clearly below the popularity baseline, on the very rows that it was trained on."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ppl_inference.runtime.shards import Shards
from ppl_models.core.errors import report
from ppl_models.zie.assembly import Assembly
from ppl_models.zie.baseline import popularity
from ppl_models.zie.layouts.batches import Batch
from ppl_models.zie.layouts.loader import DataLoader
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.parts.likelihoods import NegativeBinomial, Poisson

BELOW_BASELINE = "below baseline"
_MARGIN = 0.015  # of the baseline's score, or of 1 if that is more. A fit has priors, and the baseline has none.
_WIDE_MARGIN = 0.1  # where a small shortfall is to be expected
_STANDARD_ERRORS = 2


class TrainingScores(NamedTuple):
    """Means for each row, with the zeros weighted as in training."""

    fit: float
    baseline: float
    baseline_error: float

    @classmethod
    def measure(
        cls, assembly: Assembly, rows: Rows, loader: DataLoader, log_likelihood: Callable[[Batch], Any], shards: Shards
    ) -> Self:
        """On a sample of every host's rows."""
        chosen, total = loader.score_sample(log_likelihood)
        by_row, _ = popularity(assembly.schema, rows.values[chosen], rows.mask[chosen], assembly.program.zero_weight)
        sums = np.array([len(chosen), total, by_row.sum(), np.sum(by_row**2)])
        n_rows, *totals = shards.gather(sums).sum(axis=0)
        fit, baseline, mean_square = np.array(totals) / n_rows
        return cls(fit, baseline, np.sqrt(max(mean_square - baseline**2, 0) / n_rows))

    def fall_short(self, margin: float) -> bool:
        allowance = margin * max(abs(self.baseline), 1) + _STANDARD_ERRORS * self.baseline_error
        return self.fit < self.baseline - allowance


def judged_reason(stop_reason: str, scores: TrainingScores, assembly: Assembly) -> str:
    """The run's own reason, unless it ended below the baseline. That is reported too."""
    has_converged = stop_reason.startswith("converged")
    takes_presence_for_counts = _takes_presence_for_counts(assembly)
    if not scores.fall_short(_MARGIN if has_converged and not takes_presence_for_counts else _WIDE_MARGIN):
        return stop_reason
    likelihood = "use `Bernoulli()` for 0s and 1s" if takes_presence_for_counts else "try another likelihood or priors"
    detail = (
        f"the fit scores {scores.fit:.4g} for each training row, and the popularity baseline {scores.baseline:.4g}; "
        f"lower `learning_rate` if you raised it, or else {likelihood}"
    )
    reason = f"{BELOW_BASELINE}: {detail}" if has_converged else f"{stop_reason}; {detail}"
    report(f"This fit is worse than predicting each item by its frequency ({reason}).")
    return reason


def _takes_presence_for_counts(assembly: Assembly) -> bool:
    """Such a likelihood keeps some probability for values above 1, which the baseline does not."""
    is_binary = set(assembly.schema.counts.value_counts) == {1}
    return is_binary and isinstance(assembly.parts.likelihood, Poisson | NegativeBinomial)
