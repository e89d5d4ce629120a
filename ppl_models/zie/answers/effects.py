"""The effects of covariates, on eta and on exposure, as tables with intervals."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy.special import softmax, stdtrit

from ppl_inference.arguments import check_probability
from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import report
from ppl_models.core.labels import locate
from ppl_models.core.priors import Prior
from ppl_models.core.scores import central_interval
from ppl_models.data.labelled import require_columns
from ppl_models.fitting.summaries import require_data
from ppl_models.zie.answers.item_regressions import ItemRegressions, Solution
from ppl_models.zie.answers.new_rows import covariate_table, unknown_rows
from ppl_models.zie.assembly import Assembly
from ppl_models.zie.covariates import PartCovariates
from ppl_models.zie.parts.likelihoods import NegativeBinomial
from ppl_models.zie.posterior import Estimate

_WIDE_SCALE = 2.0  # of the prior on a reported effect
_WIDE_CONCENTRATION = dist.LogNormal(2.0, 2.0)  # allows counts that are nearly Poisson
_MOST_WORK = 2e10  # rows x items x parameters of an item squared: about a minute
_FEWEST_POOLED = 5  # items, to learn how much their slopes differ
_POOLING_SAMPLE = (20, 200)  # the fewest and the most items that are solved for that alone
_FEWEST_UNITS = 30
_BAND_DRAWS = 1000


class Slopes(NamedTuple):
    """Where a part's slopes are: `site` is (items, covariates), and `shared` is added to each item's."""

    role: str
    site: str
    shared: str | None = None

    def of(self, values: Any) -> np.ndarray:
        return values(self.site) + (0 if self.shared is None else values(self.shared)[..., None, :])


class NoCurvature(Exception):
    """Why a fit has no intervals from curvature."""


class EffectTables:
    """The effects of one fit, from each item's regression on the training data."""

    def __init__(self, assembly: Assembly, estimate: Estimate, data: Any, prior_scales: dict[str, float]) -> None:
        self._assembly, self._estimate, self._data = assembly, estimate, data
        self._prior_scales = prior_scales
        self._schema = assembly.schema

    def table(self, slopes: Slopes, chosen: np.ndarray, prob: float) -> pd.DataFrame:
        """By (item, covariate). It raises `NoCurvature` where it cannot be had."""
        covariates = self._schema.covariates[slopes.role]
        positions = self._regressions.positions(slopes.site)
        if positions is None:
            raise NoCurvature(f"the prior of {slopes.site!r} is not over all real numbers")
        is_pooled = bool(covariates.cells) and self._is_wide(slopes.site)
        self._check_work(len(chosen))
        solved = np.union1d(chosen, self._pooling_sample()) if is_pooled else chosen
        solutions = self._solve(solved)

        contrasts = _contrasts(covariates)
        shared = 0 if slopes.shared is None else self._estimate.posterior.point[slopes.shared]
        effect = np.array([solution.mode[positions] + shared for solution in solutions]) @ contrasts.T
        error = np.array([_standard_errors(solution, positions, contrasts) for solution in solutions])
        for column in covariates.cells if is_pooled and len(solved) >= _FEWEST_POOLED else ():
            at = np.s_[:, column.position]
            effect[at], error[at] = _pooled(effect[at], error[at])
        effect[[solution.n_units == 0 for solution in solutions]] = np.nan  # an item with no known cell
        freedom = np.array([[max(solution.n_units - 1, 1)] for solution in solutions])
        reach = stdtrit(freedom, (1 + prob) / 2) * error

        kept = np.searchsorted(solved, chosen) if is_pooled else slice(None)
        columns = {"effect": effect[kept], "lower": (effect - reach)[kept], "upper": (effect + reach)[kept]}
        return _frame(columns, self._schema.items[chosen], covariates.names)

    def response(self, item: Hashable, covariates: Any, prob: float) -> pd.DataFrame:
        """See `ZIEFit.response`."""
        check_probability("prob", prob)
        (position,) = locate(self._schema.items, [item], "item")
        self._schema.require_matrix("`response`")
        if not pd.api.types.is_list_like(covariates):
            raise TypeError(f"`covariates` must be a table, or a dict like `{{{covariates!r}: [0, 1, 2]}}`.")
        table = covariate_table(self._schema, covariates, "covariates")
        require_columns(pd.DataFrame(columns=self._schema.columns), table, "the fit's covariates")
        rows = self._schema.read_baskets(unknown_rows(self._schema, table.reset_index(drop=True))).fully_centred()
        (solution,) = self._solve(np.array([position]))
        noise = np.random.default_rng(0).standard_normal((_BAND_DRAWS, len(solution.mode)))
        bands = []
        for covariance in (solution.model_covariance, solution.robust_covariance):
            values, vectors = np.linalg.eigh(covariance)
            draws = solution.mode + (noise * np.sqrt(values.clip(0))) @ vectors.T
            means = self._regressions.expected_values(rows, position, np.vstack([solution.mode, draws]))
            bands.append(central_interval(means[1:], prob))
        lower, upper = (
            np.min([means[0], *(x[0] for x in bands)], axis=0),
            np.max([means[0], *(x[1] for x in bands)], axis=0),
        )
        return table.assign(expected=means[0], lower=lower, upper=upper)

    @property
    def _affordable_items(self) -> int:
        regressions = self._regressions
        return max(int(_MOST_WORK / (len(regressions.rows) * regressions.n_parameters**2)), 1)

    def _check_work(self, n_items: int) -> None:
        if n_items > self._affordable_items:
            raise NoCurvature(
                f"{n_items:,} items in {len(self._regressions.rows):,} rows would take long; "
                f"name up to {self._affordable_items:,} at a time in `items=`"
            )

    def _pooling_sample(self) -> np.ndarray:
        """The items that show how slopes on a cell covariate differ: all, or some from every range of frequency."""
        by_frequency = np.argsort(self._schema.counts.frequency, kind="stable")
        size = min(np.clip(self._affordable_items, *_POOLING_SAMPLE), len(by_frequency))
        return by_frequency[np.linspace(0, len(by_frequency) - 1, size).round().astype(int)]

    def _solve(self, items: np.ndarray) -> list[Solution]:
        regressions = self._regressions
        n_units = regressions.rows.unit_codes.max() + 1
        if n_units < _FEWEST_UNITS:
            report(f"The intervals rest on {n_units} rows or units. With under {_FEWEST_UNITS}, they are rough.")
        return [regressions.solve(int(item)) for item in tracked(items, "Effects", "items")]

    @cached_property
    def _regressions(self) -> ItemRegressions:
        if not self._schema.layout.zeros_are_data:
            raise NoCurvature("they are for a fit to a matrix")
        data: Any = require_data(self._data, "The effects that it predicts with, which are shrunk, are in `params`.")
        if self._schema.counts.n_rows not in (None, len(data)):
            raise NoCurvature("this host has only some of the training rows")
        rows = self._assembly.evaluator.read(data).fully_centred()
        return ItemRegressions(self._assembly, self._estimate, rows, self._priors())

    def _is_wide(self, site: str) -> bool:
        """Whether a site's prior was left to the fit, which chose its scale for prediction."""
        return site in self._assembly.priors.scale_names

    def _priors(self) -> dict[str, Prior]:
        """The fit's, but wider where a default that suits prediction would bias a reported effect."""
        priors = self._assembly.priors.at({})
        priors |= {site: dist.Normal(0.0, scale) for site, scale in self._prior_scales.items()}
        if self._is_wide("exposure_weights"):
            priors["exposure_weights"] = dist.Normal(0.0, _WIDE_SCALE)
        if self._assembly.parts.effects_role is not None and self._is_wide("effect_deviations"):
            priors["effect_deviations"] = dist.Normal(0.0, _WIDE_SCALE)
        if (
            isinstance(self._assembly.parts.likelihood, NegativeBinomial)
            and "concentration" not in self._assembly.settings.priors
        ):
            priors["concentration"] = _WIDE_CONCENTRATION
        return priors


def as_fitted(estimate: Estimate, slopes: Slopes, chosen: np.ndarray, prob: float) -> pd.DataFrame:
    """The same table from the fit's own values, with intervals if it has draws."""
    posterior, covariates = estimate.posterior, estimate.schema.covariates[slopes.role]
    contrasts = _contrasts(covariates)
    columns = {"effect": slopes.of(posterior.point.__getitem__)[chosen] @ contrasts.T}
    if posterior.n_draws > 1:
        draws = slopes.of(posterior.stack)[:, :, chosen] @ contrasts.T
        columns["lower"], columns["upper"] = central_interval(np.concatenate(draws), prob)
    return _frame(columns, estimate.schema.items[chosen], covariates.names)


def per_unit(table: pd.DataFrame, covariates: PartCovariates) -> pd.DataFrame:
    """From effects of one standard deviation to effects of one of the covariate's own units."""
    scales = {str(column.name): column.scale for column in covariates.encoding.columns}
    scales |= {str(column.name): column.scale or 1.0 for column in covariates.cells}
    return table.div([scales.get(name, 1.0) for name in table.index.get_level_values("covariate")], axis=0)


def _frame(columns: dict[str, np.ndarray], items: pd.Index, covariates: list[str]) -> pd.DataFrame:
    index = pd.MultiIndex.from_product([items, covariates], names=["item", "covariate"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)


def _contrasts(covariates: PartCovariates) -> np.ndarray:
    """Each level of a category is set against the mean of its levels. The intercept could take that mean over."""
    names = pd.Index(covariates.names)
    contrasts = np.eye(len(names))
    for column in covariates.encoding.columns:
        if column.levels:
            levels = np.flatnonzero(names.isin(column.names[: len(column.levels)]))
            contrasts[np.ix_(levels, levels)] -= 1 / len(levels)
    return contrasts


def _standard_errors(solution: Solution, positions: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """The larger of the two. The sandwich alone is too small for an item that is rare."""
    covariances = np.array([solution.model_covariance, solution.robust_covariance])[:, positions][:, :, positions]
    return np.sqrt(np.einsum("ap,kpq,aq->ka", contrasts, covariances, contrasts).max(axis=0).clip(0))


def _pooled(estimates: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The posterior means and standard deviations of slopes that are normal around a shared one.

    The shared slope and the spread around it have flat priors, and are integrated out.
    """
    spread = np.linspace(0, 2 * (estimates.std() + errors.min()), 201)[1:, None]
    precision = 1 / (spread**2 + errors**2)
    shared_variance = 1 / precision.sum(axis=1, keepdims=True)
    shared = shared_variance * np.sum(precision * estimates, axis=1, keepdims=True)
    misfit = np.sum(precision * (estimates - shared) ** 2 - np.log(precision), axis=1, keepdims=True)
    chance = softmax((np.log(shared_variance) - misfit) / 2)

    shrinkage = errors**2 * precision
    means = estimates + shrinkage * (shared - estimates)
    variances = errors**2 * (1 - shrinkage) + shrinkage**2 * shared_variance
    mean = np.sum(chance * means, axis=0)
    return mean, np.sqrt(np.sum(chance * (variances + (means - mean) ** 2), axis=0))
