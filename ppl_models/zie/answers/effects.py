"""The effects of covariates, on eta and on exposure: summaries of one set of draws."""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ppl_inference.arguments import check_flag, check_probability
from ppl_inference.methods import NUTS
from ppl_inference.posterior import Posterior
from ppl_inference.runtime.compilation import traceable
from ppl_models.core.errors import MissingData, preview, report
from ppl_models.core.labels import item_positions, locate
from ppl_models.core.scores import central_interval
from ppl_models.data.labelled import require_columns
from ppl_models.zie.answers.posteriors import NO_REGRESSIONS, Posteriors
from ppl_models.zie.answers.unsurveyed import covariate_table, unknown_rows
from ppl_models.zie.covariates import PartCovariates
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.margins import Margins
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.parts.terms import Effects
from ppl_models.zie.posterior import Estimate
from ppl_models.zie.regressions import Block, RegressionProgram, Regressions

_MOST_CELLS, _FEWEST_DRAWS = 2**23, 400  # of a response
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


def slopes_of(terms: Sequence[Any], estimate: Estimate) -> dict[str, Slopes]:
    """The tables of effects that a model has, by their names in the export."""
    covariates, found = estimate.schema.covariates, {}
    for i, term in enumerate(terms):
        if isinstance(term, Effects):
            found["effect"] = Slopes(f"term {i}", covariates[f"term {i}"], "effect_deviations", "shared_effects")
    dims = estimate.dims.get("exposure_weights", ())
    if len(dims) == 2 and dims[0] == "item" and dims[1].endswith("covariate"):
        found["exposure_effect"] = Slopes("exposure", covariates["exposure"], "exposure_weights")
    return found


def table(
    posteriors: Posteriors, slopes: Slopes, prob: float, items: Iterable[Hashable] | None, per_unit: bool
) -> pd.DataFrame:
    """See `ZIEFit.effects`."""
    check_probability("prob", prob)
    check_flag("per_unit", per_unit)
    chosen = item_positions(posteriors.estimate.schema.items, items, "items")
    try:
        found = _from_draws(posteriors.regressions.for_items(chosen), slopes, chosen, prob)
    except NO_REGRESSIONS as reason:
        found = _as_fitted(posteriors, slopes, chosen, prob, reason)
    return _per_unit(found, slopes.covariates) if per_unit else found


def _as_fitted(
    posteriors: Posteriors, slopes: Slopes, chosen: np.ndarray, prob: float, reason: Exception
) -> pd.DataFrame:
    """From the conditional model's own values. Only those of NUTS, without units or centres, can stand as they are."""
    estimate, data = posteriors.estimate, posteriors.trained_on
    found = _summary(estimate.posterior, slopes, slopes.covariates.names, estimate.schema.items, chosen, prob)
    has_units = getattr(data, "has_units", False) or getattr(data, "unit", None) is not None
    if not len(found) or (isinstance(posteriors.method, NUTS) and not has_units and not posteriors.settings.centre):
        return found
    if isinstance(reason, MissingData):
        raise MissingData.saying("The effects that it predicts with, which are shrunk, are in `params`.") from None
    intervals = "their intervals are too narrow" if "lower" in found else "they have no intervals"
    report(f"These effects are shrunk for prediction, and {intervals}. Calibrated ones cannot be had: {reason}")
    return found


def _summary(
    posterior: Posterior, slopes: Slopes, names: list[str], items: pd.Index, chosen: np.ndarray, prob: float
) -> pd.DataFrame:
    """By (item, covariate), with intervals if there are draws."""
    at = np.s_[..., chosen, : len(names)]
    columns = {"effect": slopes.of(posterior.point.__getitem__)[at]}
    if posterior.n_draws > 1:
        columns["lower"], columns["upper"] = central_interval(np.concatenate(slopes.of(posterior.stack)[at]), prob)
    index = pd.MultiIndex.from_product([items[chosen], names], names=["item", "covariate"])
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index, dtype=float)


def _from_draws(regressions: Regressions, slopes: Slopes, chosen: np.ndarray, prob: float) -> pd.DataFrame:
    """The table of the regressions' draws. An item that has no known cell has no effects."""
    names = slopes.names(regressions.assembly.program.pooling.knows_size)
    positions, items = np.searchsorted(regressions.items, chosen), regressions.schema.items[regressions.items]
    found = _summary(regressions.widened, slopes, names, items, positions, prob)
    found[~regressions.solved.is_known[positions].repeat(len(names))] = np.nan
    _report_few_units(regressions, [slopes.role])
    return found


def _per_unit(table: pd.DataFrame, covariates: PartCovariates) -> pd.DataFrame:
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


def response(posteriors: Posteriors, item: Hashable, covariates: Any, prob: float) -> pd.DataFrame:
    """See `ZIEFit.response`."""
    check_probability("prob", prob)
    schema = posteriors.estimate.schema
    position = locate(schema.items, [item], "item")
    schema.require_matrix("`response`")
    if not pd.api.types.is_list_like(covariates):
        raise TypeError(f"`covariates` must be a table, or a dict like `{{{covariates!r}: [0, 1, 2]}}`.")
    table = covariate_table(schema, covariates, "covariates")
    require_columns(pd.DataFrame(columns=schema.columns), table, "the fit's covariates")
    margins = posteriors.margins.for_items(position)
    rows = margins.evaluator.read_baskets(unknown_rows(schema, table.reset_index(drop=True)))
    return table.assign(**_response_band(margins, rows, position[0], prob))


def _response_band(margins: Margins, rows: Rows, item: int, prob: float) -> dict[str, np.ndarray]:
    """One item's mean, as `expected` has it, and its interval over the draws."""
    sites, widened = list(margins.shapes), margins.widened
    n_draws = min(max(_MOST_CELLS // len(rows), _FEWEST_DRAWS), widened.n_draws)
    draws = jax.device_put(
        {
            site: widened.draws[site][:, : n_draws // widened.shape[0]].reshape(-1, *margins.shapes[site])
            for site in sites
        }
    )
    points = {site: np.array([draw[site] for draw in margins.predictive_draws]) for site in sites}
    means, columns = _compiled_means(margins.program), np.searchsorted(margins.items, [item])
    _report_few_units(margins, list(margins.schema.covariates))
    chunks = []
    for chosen, block in margins.blocks(rows, np.arange(len(rows)), n_draws, columns):
        expected, (lower, upper) = np.mean(means(points, block), axis=0), central_interval(means(draws, block), prob)
        chunks.append(np.array([expected, np.minimum(lower, expected), np.maximum(upper, expected)])[:, : len(chosen)])
    return dict(zip(("expected", "lower", "upper"), np.hstack(chunks), strict=True))


@lru_cache(maxsize=4)
def _compiled_means(program: RegressionProgram) -> Any:
    def means(p: Params, block: Block) -> Array:
        return jnp.exp(program.distribution(p, block).log_mean())[:, 0]

    return jax.jit(traceable(jax.vmap(means, in_axes=(0, None))))
