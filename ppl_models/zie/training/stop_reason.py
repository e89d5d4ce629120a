"""Why a fit ended, and whether it ended below the popularity baseline."""

from typing import NamedTuple, Self

import numpy as np

from ppl_inference.posterior import Posterior
from ppl_models.core.diagnosis import BELOW_BASELINE
from ppl_models.core.errors import report
from ppl_models.data.all_hosts import total
from ppl_models.zie.parts.likelihoods import NegativeBinomial, Poisson
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.popularity import popularity

_MARGIN = 0.015  # of the baseline's score, or of 1 if that is more. A fit has priors, and the baseline has none.
_WIDE_MARGIN = 0.1  # where a small shortfall is to be expected
_STANDARD_ERRORS = 2


def finished(chains: Posterior) -> str:
    reason = f"finished: {chains.shape[0]} chains of {chains.shape[1]:,} draws"
    if divergences := chains.stats["diverging"].sum():
        reason += f", of which {divergences:,} diverged; raise `target_accept_prob`"
    return reason


class TrainingScores(NamedTuple):
    """Means for each row, with the zeros weighted as in training."""

    fit: float
    baseline: float
    baseline_error: float

    @classmethod
    def of(cls, bound: BoundModel, rows: Rows, chosen: np.ndarray, summed: float) -> Self:
        """From the fit's total log-likelihood on some of each host's rows."""
        values = rows.values[chosen]
        mask = rows.mask[chosen]
        if rows.recording is not None:  # as in training
            thinned = values * rows.is_thinned[chosen, None]
            values = values - thinned
            mask = mask + (thinned > 0)
        by_row, _ = popularity(bound.encoder, values, mask, bound.program.zero_weight, is_training=True)
        sums = np.array([len(chosen), summed, by_row.sum(), np.sum(by_row**2)])
        n_rows, *totals = total(sums)
        fit, baseline, mean_square = np.array(totals) / n_rows
        return cls(fit, baseline, np.sqrt(max(mean_square - baseline**2, 0) / n_rows))

    def fall_short(self, margin: float) -> bool:
        allowance = margin * max(abs(self.baseline), 1) + _STANDARD_ERRORS * self.baseline_error
        return self.fit < self.baseline - allowance


def judged_reason(stop_reason: str, scores: TrainingScores, bound: BoundModel) -> str:
    """The run's own reason, unless it ended clearly below the popularity baseline on its own training rows."""
    has_converged = stop_reason.startswith("converged")
    takes_presence_for_counts = _takes_presence_for_counts(bound)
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


def _takes_presence_for_counts(bound: BoundModel) -> bool:
    """Such a likelihood keeps some probability for values above 1, which the baseline does not."""
    is_binary = set(bound.encoder.counts.value_counts) == {1}
    return is_binary and isinstance(bound.parts.likelihood, Poisson | NegativeBinomial)
