"""From draws to a table's estimate and interval, and the cells that cannot have them."""

import math
from collections.abc import Iterable

import numpy as np

from ppl_inference.mixing import disagree
from ppl_models.core.errors import preview, report
from ppl_models.zie.regressions.by_item import RegressionFit
from ppl_models.zie.regressions.sampled import SampledRegressions
from ppl_models.zie.training.layouts.rows import Rows

_FEWEST_UNITS = 6
_FAR = 0.5  # from its mean: half a standard deviation, or the rarer value of an indicator


def summarise(fit: RegressionFit, draws: np.ndarray, prob: float) -> np.ndarray:
    """The mean, the lower bound and the upper bound of (chains, draws, ...) values that follow from the fit's draws."""
    return summarise_parts(fit, [draws], prob)


def summarise_parts(fit: RegressionFit, parts: Iterable[np.ndarray], prob: float) -> np.ndarray:
    """Likewise for values that come a few at a time, along the axis after the draws."""
    found = []
    n_unmixed = 0
    for draws in parts:
        found.append(np.array([draws.mean(axis=(0, 1), dtype=float), *_central_interval(draws, prob)]))
        is_unmixed = _is_unmixed(fit, draws)
        found[-1][:, is_unmixed] = np.nan
        n_unmixed += is_unmixed.sum()
    table = np.concatenate(found, axis=1)
    if fit.n_units < _FEWEST_UNITS:
        table[1:] = np.nan
        report(f"An interval needs {_FEWEST_UNITS} rows or units, and there are {fit.n_units}. So the bounds are NaN.")
    if draws.shape[:2] == (1, 1):
        table[1:] = np.nan
        report("This fit has a single draw, so the bounds are NaN.")
    _report_unmixed(n_unmixed)
    return table


def means_of_draws(fit: RegressionFit, draws: np.ndarray) -> np.ndarray:
    """The estimates of `summarise` alone."""
    is_unmixed = _is_unmixed(fit, draws)
    _report_unmixed(int(is_unmixed.sum()))
    return np.where(is_unmixed, np.nan, draws.mean(axis=(0, 1), dtype=float))


def _is_unmixed(fit: RegressionFit, draws: np.ndarray) -> np.ndarray:
    return np.zeros(draws.shape[2:], bool) if fit.is_precise else disagree(draws)


def _report_unmixed(n_figures: int) -> None:
    if n_figures:
        report(
            f"The chains still disagreed on {n_figures:,} of these figures when they stopped, so those are NaN. "
            "The data fits several explanations, such as a covariate acting on exposure or on eta. Give each "
            "covariate to one of them, or use narrower priors."
        )


def _central_interval(draws: np.ndarray, prob: float) -> list[np.ndarray]:
    """NumPy sorts along a last axis several times as fast as it finds quantiles, which matters for a large map."""
    n_draws = draws.shape[0] * draws.shape[1]
    ordered = np.moveaxis(draws.reshape(n_draws, *draws.shape[2:]), 0, -1).copy()
    ordered.sort()
    ranks = (n_draws - 1) * (1 - prob) / 2, (n_draws - 1) * (1 + prob) / 2
    return [(1 - x % 1) * ordered[..., math.floor(x)] + x % 1 * ordered[..., math.ceil(x)] for x in ranks]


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


def rests_on_few_units(regressions: SampledRegressions, rows: Rows, roles: Iterable[str]) -> np.ndarray:
    """Whether each row lies among those few units, in some such covariate."""
    is_among_few = np.zeros(len(rows), bool)
    for role in roles:
        part = regressions.encoder.covariates[role]
        for name in {*of_few_units(regressions, role), *part.identification.of_one_unit} & {*part.encoding.names}:
            position = part.encoding.names.index(name)
            is_among_few |= np.abs(rows.covariates[role][:, position] - part.typical[position]) > _FAR
    return is_among_few
