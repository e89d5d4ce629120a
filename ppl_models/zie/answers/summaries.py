"""From draws to a table's estimate and interval, and the cells that cannot have them."""

import numpy as np

from ppl_inference.mixing import DISAGREEMENT, r_hat_and_ess
from ppl_models.core.errors import preview, report
from ppl_models.core.scores import central_interval
from ppl_models.zie.regressions.by_item import RegressionFit
from ppl_models.zie.regressions.sampled import SampledRegressions
from ppl_models.zie.training.layouts.rows import Rows

_FEWEST_UNITS = 6
_FAR = 0.5  # from its mean: half a standard deviation, or the rarer value of an indicator


def summarise(fit: RegressionFit, draws: np.ndarray, prob: float) -> np.ndarray:
    """The mean, the lower bound and the upper bound of (chains, draws, ...) values that follow from the fit's draws."""
    found = np.array([draws.mean(axis=(0, 1), dtype=float), *central_interval(np.concatenate(draws), prob)])
    if fit.n_units < _FEWEST_UNITS:
        found[1:] = np.nan
        report(f"An interval needs {_FEWEST_UNITS} rows or units, and there are {fit.n_units}. So the bounds are NaN.")
    if draws.shape[:2] == (1, 1):
        found[1:] = np.nan
        report("This fit has a single draw, so the bounds are NaN.")
    if not fit.is_precise and (is_unmixed := r_hat_and_ess(draws)[0] > DISAGREEMENT).any():
        found[:, is_unmixed] = np.nan
        report(
            f"The chains still disagreed on {is_unmixed.sum():,} of these figures when they stopped, so those are NaN. "
            "The data fits several explanations, such as a covariate acting on exposure or on eta. Give each "
            "covariate to one of them, or use narrower priors."
        )
    return found


def of_few_units(regressions: SampledRegressions, role: str) -> list[str]:
    """The slopes that can have no interval, as a few units hold nearly all the variation in their covariates."""
    covariates = regressions.encoder.covariates[role]
    fit = regressions.sampled
    named_already = {*covariates.idle_names, *covariates.identification.of_one_unit}
    slopes = {*covariates.slope_names()} - named_already
    counts = zip(covariates.names, fit.effective_units[role], strict=False)
    few = [name for name, n_units in counts if n_units < _FEWEST_UNITS and name in slopes]
    if few and fit.n_units >= _FEWEST_UNITS:
        report(
            f"Under {_FEWEST_UNITS} rows or units hold nearly all the variation in {preview(few, 20)}. An effect "
            "cannot be told from those units' own luck, so what rests on it has no interval. Merge rare levels, "
            "transform a skewed column, or look for a miscoded value."
        )
    return few


def rests_on_few_units(regressions: SampledRegressions, rows: Rows) -> np.ndarray:
    """Whether each row lies among those few units, in some such covariate."""
    is_among_few = np.zeros(len(rows), bool)
    for role, part in regressions.encoder.covariates.items():
        for name in {*of_few_units(regressions, role), *part.identification.of_one_unit} & {*part.encoding.names}:
            position = part.encoding.names.index(name)
            is_among_few |= np.abs(rows.covariates[role][:, position] - part.typical[position]) > _FAR
    return is_among_few
