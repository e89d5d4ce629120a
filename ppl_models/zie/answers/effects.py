"""The effects of covariates, on eta and on exposure: summaries of one set of draws."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ppl_inference.posterior import Posterior
from ppl_inference.runtime.compilation import traceable
from ppl_models.core.errors import preview, report
from ppl_models.core.scores import central_interval
from ppl_models.zie.covariates import PartCovariates
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.margins import Margins
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.regressions import Block, RegressionProgram, Regressions

_FEWEST_UNITS, _FEWEST_EFFECTIVE_UNITS = 30, 13


class Slopes(NamedTuple):
    """Where a part's slopes are: `site` is (items, covariates), and `shared` is added to each item's."""

    role: str
    covariates: PartCovariates
    site: str
    shared: str | None = None

    def of(self, values: Any) -> np.ndarray:
        """(..., items, covariates), from a function that gives a site's values.

        Each level of a category is set against the mean of its levels. The intercept could take that mean over.
        """
        names = pd.Index(self.covariates.names)
        contrasts = np.eye(len(names), dtype=np.float32)
        for column in self.covariates.encoding.columns:
            if column.levels:
                levels = np.flatnonzero(names.isin(column.names[: len(column.levels)]))
                contrasts[np.ix_(levels, levels)] -= 1 / len(levels)
        return (values(self.site) + (0 if self.shared is None else values(self.shared)[..., None, :])) @ contrasts.T

    def names(self, knows_size: bool) -> list[str]:
        """Those of the covariates that have an effect. The row's size, which comes last, has none in the margins."""
        return self.covariates.names[: None if knows_size or self.covariates.size_centre is None else -1]


def table(
    posterior: Posterior, slopes: Slopes, names: list[str], items: pd.Index, chosen: np.ndarray, prob: float
) -> pd.DataFrame:
    """By (item, covariate), with intervals if there are draws."""
    at = np.s_[..., chosen, : len(names)]
    columns = {"effect": slopes.of(posterior.point.__getitem__)[at]}
    if posterior.n_draws > 1:
        columns["lower"], columns["upper"] = central_interval(np.concatenate(slopes.of(posterior.stack)[at]), prob)
    index = pd.MultiIndex.from_product([items[chosen], names], names=["item", "covariate"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index, dtype=float)


def from_draws(regressions: Regressions, slopes: Slopes, chosen: np.ndarray, prob: float) -> pd.DataFrame:
    """The table of the regressions' draws. An item that has no known cell has no effects."""
    names = slopes.names(regressions.assembly.program.pooling.knows_size)
    positions, items = np.searchsorted(regressions.items, chosen), regressions.schema.items[regressions.items]
    found = table(regressions.widened, slopes, names, items, positions, prob)
    found[~regressions.solved.is_known[positions].repeat(len(names))] = np.nan
    _report_few_units(regressions, [slopes.role])
    return found


def per_unit(table: pd.DataFrame, covariates: PartCovariates) -> pd.DataFrame:
    """From effects of one standard deviation to effects of one of the covariate's own units."""
    scales = {str(column.name): column.scale for column in covariates.encoding.columns}
    scales |= {str(column.name): column.scale or 1.0 for column in covariates.cells}
    return table.div([scales.get(name, 1.0) for name in table.index.get_level_values("covariate")], axis=0)


def _report_few_units(regressions: Regressions, roles: list[str]) -> None:
    """The sandwich estimates a variance from the units, and so needs many that bear on each covariate."""
    fitted, covariates = regressions.solved, regressions.schema.covariates
    if fitted.n_units < _FEWEST_UNITS:
        report(f"The intervals rest on {fitted.n_units} rows or units. With under {_FEWEST_UNITS}, they are rough.")
    few = {
        name: n_units
        for role in roles
        for name, n_units in zip(covariates[role].names, fitted.effective_units[role], strict=False)
        if n_units < _FEWEST_EFFECTIVE_UNITS
    }
    if few:
        report(
            f"Under {_FEWEST_EFFECTIVE_UNITS} rows or units hold nearly all the variation in {preview(list(few), 20)}. "
            "An interval for such a covariate may be too narrow, as its effect cannot be told from those units' own "
            "luck. Merge rare levels, transform a skewed column, or look for a miscoded value."
        )


def response_band(margins: Margins, rows: Rows, item: int, prob: float) -> dict[str, np.ndarray]:
    """One item's mean, as `expected` has it, and its interval over the draws."""
    sites, widened = list(margins.shapes), margins.widened
    draws = jax.device_put({site: np.concatenate(widened.draws[site]) for site in sites})
    points = {site: np.array([draw[site] for draw in margins.predictive_draws]) for site in sites}
    means, columns = _compiled_means(margins.program), np.searchsorted(margins.items, [item])
    _report_few_units(margins, list(margins.schema.covariates))
    chunks = []
    for chosen, block in margins.blocks(rows, np.arange(len(rows)), widened.n_draws, columns):
        expected, (lower, upper) = np.mean(means(points, block), axis=0), central_interval(means(draws, block), prob)
        chunks.append(np.array([expected, np.minimum(lower, expected), np.maximum(upper, expected)])[:, : len(chosen)])
    return dict(zip(("expected", "lower", "upper"), np.hstack(chunks), strict=True))


@lru_cache(maxsize=4)
def _compiled_means(program: RegressionProgram) -> Any:
    def means(p: Params, block: Block) -> Array:
        return jnp.exp(program.distribution(p, block).log_mean())[:, 0]

    return jax.jit(traceable(jax.vmap(means, in_axes=(0, None))))
