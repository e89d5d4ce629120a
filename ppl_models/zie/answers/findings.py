"""The checks of `diagnose` that are particular to the zero-inflated embedding."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import chdtrc

from ppl_inference.arviz import Export
from ppl_inference.posterior import Sites
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Finding
from ppl_models.core.errors import MissingPart, preview
from ppl_models.data.interactions import Interactions
from ppl_models.zie.answers import detections
from ppl_models.zie.answers.effects import Slopes
from ppl_models.zie.answers.fitted_models import NO_REGRESSIONS, FittedModels
from ppl_models.zie.answers.replicates import PredictiveCheck, affordable_replicates
from ppl_models.zie.regressions.priors import Population
from ppl_models.zie.regressions.sampled import SampledRegressions

_FEWEST_EXPECTED_ROWS = 10
_EXCLUSIVE_SHARE = 0.05
_GROSS_RATIO = 1.5
_TOO_NOISY = "The replicates vary too much to say whether that is a misfit."
_CONFLICT_P_VALUE = 1e-3
_LEAST_PULL = 1.25  # standard errors, as a root mean square. The items' errors are not independent, so chance gives 1.


def of_a_matrix(
    models: FittedModels, slopes: dict[str, Slopes], data: Interactions, check: Callable[[int], PredictiveCheck]
) -> dict[str, Finding]:
    """The checks that any method gets. `check` draws some number of replicates."""
    found = {}
    try:
        replicates = check(affordable_replicates(*data.shape))
        found["likelihood"] = likelihood(replicates, models.learnt.encoder.support.is_continuous)
        found["row totals"] = row_totals(replicates)
    except (MissingPart, NotImplementedError) as error:
        found["likelihood"] = Finding(None, str(error) or "The likelihood has no `sample` method.")
    found["choices"] = choices(data, models.learnt.encoder.counts.frequency)
    try:
        found["priors"] = priors(models.of_effects, learnt=models.prior_scales)
        found["draws"] = table_draws(models, slopes)
        if models.bound.parts.has_occupancy:
            found["detections"] = detections.finding(models.margins)
    except NO_REGRESSIONS as reason:
        found.setdefault("priors", Finding(None, str(reason)))
        found["draws"] = Finding(None, str(reason))
    return found


def sampler(exported: Export, further: Sites) -> dict[str, Finding]:
    """Of the chains of `NUTS`, or of the user's own sampler."""
    stats = exported.groups["sample_stats"]
    posterior = exported.groups["posterior"]
    # Dimensions can trade places between chains, and with them any hyperparameter that runs along them.
    draws = {name: values for name, values in posterior.items() if "dim" not in exported.dims.get(name, ())}
    draws = {name: x for name, x in further.items() if len(exported.coords["dim"]) not in x.shape[2:]} | draws
    advice = "Raise `warmup` and `draws`, or use fewer dimensions."
    found = {"mixing": diagnosis.chain_mixing(draws | {name: stats[name] for name in stats.keys() & {"lp"}}, advice)}
    if "diverging" in stats:
        found["divergences"] = diagnosis.divergences(int(stats["diverging"].sum()))
    return found


def table_draws(models: FittedModels, slopes: dict[str, Slopes]) -> Finding:
    """Have the chains mixed on all that the tables and predictions summarise?"""
    draws = {}
    for regressions in models.read_by_tables or [models.margins]:
        chains = regressions.own_draws
        knows_size = regressions.bound.program.pooling.knows_size
        of_margins = "the margins' " if regressions is models.margins else ""
        for name, of_part in slopes.items():
            if models.of_role(of_part.role) is regressions and of_part.covariates.slope_names(knows_size):
                draws[name] = of_part.of(chains.stack, knows_size)
        read = [site for site in regressions.table_sites if site in chains.draws]
        draws |= {of_margins + site: chains.draws[site][..., regressions.is_in_tables(site)] for site in read}
        if "lp" in chains.stats:
            draws[f"{of_margins}lp"] = chains.stats["lp"]
    return diagnosis.chain_mixing(
        draws, "The data can hardly tell some parameters apart. Use narrower priors, or fewer covariates."
    )


def priors(regressions: SampledRegressions, learnt: Any) -> Finding:
    """Rao's score test of each prior that was not learnt: would the likelihood alone move its site from the mode?"""
    assert regressions.solved.approximation is not None
    pulls = {}
    conflicts = []
    for site, z in regressions.solved.approximation.conflict.items():
        if site not in learnt and not isinstance(regressions.priors[site], Population):
            pulls[site] = np.abs(z).max()
            squares = np.sum(z**2)
            one_is_clear = chdtrc(1, pulls[site] ** 2) * z.size < _CONFLICT_P_VALUE
            if one_is_clear or (squares > _LEAST_PULL**2 * z.size and chdtrc(z.size, squares) < _CONFLICT_P_VALUE):
                conflicts.append(site)
    if not pulls:
        return Finding(True, "Every prior of the items' regressions was learnt from the data.")
    sites = conflicts or list(pulls)
    distance = (
        f"{np.ceil(10 * max(pulls[site] for site in sites)) / 10:g} standard errors from where the data would put it"
    )
    if conflicts:
        advice = "Widen it, or check its location and scale."
        return Finding(
            False, f"The prior of {preview(sites)} conflicts with the data: it holds a value {distance}. {advice}"
        )
    return Finding(True, f"No prior holds a value more than {distance}.")


def likelihood(check: PredictiveCheck, is_continuous: bool) -> Finding:
    seen = check.observed
    drawn = check.replicated
    usual_sd = np.median(drawn["nonzero_sd"])
    spread = f"standard deviation of {seen['nonzero_sd']:.3g}, against {usual_sd:.3g}"
    zeros = f"{seen['zero_share']:.1%} of cells are zero, against {np.median(drawn['zero_share']):.1%}"
    figures = f"Non-zero values have a {spread} in conditional replicates, and {zeros}."
    if seen["nonzero_sd"] == usual_sd == 0:  # presence has no spread
        figures = f"{zeros} in conditional replicates."
    spread_fits = _fits(seen["nonzero_sd"], drawn["nonzero_sd"], 0.2)
    zeros_fit = _fits(1 - seen["zero_share"], 1 - drawn["zero_share"], 0.1)
    if spread_fits is False:
        wider = seen["nonzero_sd"] > usual_sd
        advice = "Try `NegativeBinomial()`."
        if not wider:
            advice = "Try a lower `dim` or narrower priors, or if the values have a maximum, `Binomial` or `Bernoulli`."
        if is_continuous:
            advice = "Try another distribution of amounts, such as a log-normal."
        return Finding(False, f"{figures} The likelihood is too {'narrow' if wider else 'wide'}. {advice}")
    if zeros_fit is False:
        return Finding(False, f"{figures} The zeros are misjudged. Try `exposure=Covariates()` and no `zero_weight`.")
    return Finding(True, figures) if spread_fits and zeros_fit else Finding(None, f"{figures} {_TOO_NOISY}")


def row_totals(check: PredictiveCheck) -> Finding:
    seen = check.observed["row_total"].std()
    drawn = check.replicated["row_total"].std(axis=1)
    usual = np.median(drawn)
    fits = _fits(seen, drawn, 0.2)
    figures = f"Row totals have a standard deviation of {seen:.3g}, against {usual:.3g} in conditional replicates."
    if fits is not False:
        return Finding(fits, figures if fits else f"{figures} {_TOO_NOISY}")
    if seen > usual:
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


def _fits(seen: np.ndarray, drawn: np.ndarray, tolerance: float) -> bool | None:
    """Whether the replicates' median is near the statistic. A moderate miss within their range has no verdict."""
    usual = np.median(drawn)
    if abs(seen - usual) <= tolerance * seen:
        return True
    is_moderate = max(seen, usual) < _GROSS_RATIO * min(seen, usual)
    return None if is_moderate and drawn.min() <= seen <= drawn.max() else False
