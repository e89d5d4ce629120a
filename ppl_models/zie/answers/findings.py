"""The checks of `diagnose` that are particular to the zero-inflated embedding."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from ppl_inference.arviz import Export
from ppl_inference.posterior import Posterior
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Finding
from ppl_models.core.errors import preview
from ppl_models.data.interactions import Interactions
from ppl_models.zie.regressions import Population, Regressions
from ppl_models.zie.replicates import PredictiveCheck

_FEWEST_EXPECTED_ROWS = 10
_EXCLUSIVE_SHARE = 0.05
_CONFLICT_P_VALUE = 1e-3
_LEAST_PULL = 1.25  # standard errors, as a root mean square. The items' errors are not independent, so chance gives 1.


def sampler(exported: Export, margins: Posterior | None) -> dict[str, Finding]:
    """Of the model's chains, and of its margins' where those were sampled apart."""
    stats, posterior = exported.groups["sample_stats"], exported.groups["posterior"]
    n_diverged = stats["diverging"].sum()
    if margins is not None:
        posterior = posterior | {f"the margins' {site}": values for site, values in margins.draws.items()}
        n_diverged += margins.stats["diverging"].sum()
    # Dimensions can trade places between chains, and with them any hyperparameter that runs along them.
    draws = {name: values for name, values in posterior.items() if "dim" not in exported.dims.get(name, ())}
    advice = "Raise `warmup` and `draws`, or use fewer dimensions."
    return {
        "mixing": diagnosis.chain_mixing(draws | {"lp": stats["lp"]}, advice),
        "divergences": diagnosis.divergences(int(n_diverged)),
    }


def priors(regressions: Regressions, learnt: Any) -> Finding:
    """Rao's score test of each prior that was not learnt: would the likelihood alone move its site from the mode?"""
    assert regressions.solved.approximation is not None
    pulls, conflicts = {}, []
    for site, z in regressions.solved.approximation.conflict.items():
        if site not in learnt and not isinstance(regressions.priors[site], Population):
            pulls[site], squares = np.abs(z).max(), np.sum(z**2)
            one_is_clear = chdtrc(1, pulls[site] ** 2) * z.size < _CONFLICT_P_VALUE
            if one_is_clear or (squares > _LEAST_PULL**2 * z.size and chdtrc(z.size, squares) < _CONFLICT_P_VALUE):
                conflicts.append(site)
    if not pulls:
        return Finding(True, "Every prior of the items' regressions was learnt from the data.")
    sites = conflicts or list(pulls)
    figure = (
        f"the prior of {preview(sites)} holds a value up to {max(map(pulls.__getitem__, sites)):.1f} standard errors"
    )
    if not conflicts:
        return Finding(True, f"At most, {figure} from where the data would put it.")
    return Finding(
        False,
        f"A prior and the data conflict: {figure} from where the data would put it. Widen it, or check its location and scale.",
    )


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
