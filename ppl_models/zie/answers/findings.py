"""The checks of `diagnose` that are particular to the zero-inflated embedding."""

import numpy as np

from ppl_inference.arviz import Export
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Finding
from ppl_models.data.interactions import Interactions
from ppl_models.zie.replicates import PredictiveCheck

_FEWEST_EXPECTED_ROWS = 10
_EXCLUSIVE_SHARE = 0.05


def sampler(exported: Export) -> dict[str, Finding]:
    stats, posterior = exported.groups["sample_stats"], exported.groups["posterior"]
    # Dimensions can trade places between chains, and with them any hyperparameter that runs along them.
    draws = {name: values for name, values in posterior.items() if "dim" not in exported.dims.get(name, ())}
    advice = "Raise `warmup` and `draws`, or use fewer dimensions."
    return {
        "mixing": diagnosis.chain_mixing(draws | {"lp": stats["lp"]}, advice),
        "divergences": diagnosis.divergences(int(stats["diverging"].sum())),
    }


def likelihood(check: PredictiveCheck, is_continuous: bool) -> Finding:
    seen, drawn = check.observed, check.replicated
    spread = f"standard deviation of {seen['nonzero_sd']:.3g}, against {drawn['nonzero_sd'].mean():.3g}"
    zeros = f"{seen['zero_share']:.1%} of cells are zero, against {drawn['zero_share'].mean():.1%}"
    figures = f"Non-zero values have a {spread} in conditional replicates, and {zeros}."
    if _misfit(seen["nonzero_sd"], drawn["nonzero_sd"], 0.2):
        wider = seen["nonzero_sd"] > drawn["nonzero_sd"].mean()
        advice = "Try `NegativeBinomial()`." if wider else "If they have a ceiling, try `Binomial` or `Bernoulli`."
        if is_continuous:
            advice = "Try another distribution of amounts, such as a log-normal."
        return Finding(False, f"{figures} The likelihood is too {'narrow' if wider else 'wide'}. {advice}")
    if _misfit(1 - seen["zero_share"], 1 - drawn["zero_share"], 0.1):
        return Finding(False, f"{figures} The zeros are misjudged. Try `exposure=Covariates()` and no `zero_weight`.")
    return Finding(True, figures)


def row_totals(check: PredictiveCheck) -> Finding:
    seen, drawn = check.observed["row_total"].std(), check.replicated["row_total"].std(axis=1)
    figures = (
        f"Row totals have a standard deviation of {seen:.3g}, against {drawn.mean():.3g} in conditional replicates."
    )
    if not _misfit(seen, drawn, 0.2):
        return Finding(True, figures)
    if seen > drawn.mean():
        advice = "If the likelihood fits, something scales whole rows: give the log effort to `Offset`, or raise `dim`."
    else:
        advice = "The model lets totals vary more than they do. If they are fixed by design, it is the wrong model."
    return Finding(False, f"{figures} {advice}")


def choices(data: Interactions, frequency: np.ndarray) -> Finding:
    """Rows that hold one choice among the items, so that each cell is told by the rest of its row."""
    absent = 1 - frequency.clip(0, 1 - 1e-9)
    at_most_one = absent.prod() * (1 + np.sum((1 - absent) / absent))
    expected = len(data) * (1 - at_most_one)
    seen = np.count_nonzero(np.diff(data.matrix.indptr) > 1)
    figures = f"{seen:,} rows hold several items, where independent items would give {expected:,.0f}."
    if expected < _FEWEST_EXPECTED_ROWS or seen > _EXCLUSIVE_SHARE * expected:
        return Finding(True, figures)
    return Finding(
        False,
        f"{figures} One item rules the others out, so a cell's probability only says whether the rest of its row is "
        "empty. Use a choice model, such as a multinomial logit, or add up each customer's choices into one row.",
    )


def _misfit(seen: np.ndarray, drawn: np.ndarray, tolerance: float) -> bool:
    """Whether a statistic lies far outside its replicates, and by enough to matter."""
    return bool(abs(seen - drawn.mean()) > max(4 * drawn.std(), tolerance * seen))
