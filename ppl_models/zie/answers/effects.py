"""The effects of covariates, on eta and on exposure: summaries of one set of draws."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ppl_inference.arguments import check_flag, check_probability
from ppl_inference.methods import NUTS
from ppl_inference.posterior import Posterior
from ppl_models.core.errors import MissingData, preview, report
from ppl_models.core.labels import item_positions, locate
from ppl_models.core.scores import central_interval
from ppl_models.data.identification import Identification, aliased_traits
from ppl_models.data.labelled import require_columns
from ppl_models.zie.answers.fitted_models import NO_REGRESSIONS, FittedModels
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.answers.unsurveyed import covariate_table, has_covariates, unknown_rows
from ppl_models.zie.parts.distribution import ZeroInflated
from ppl_models.zie.parts.terms import Effects, item_slopes
from ppl_models.zie.regressions.blocks import RowBlock
from ppl_models.zie.regressions.by_item import Regressions
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.layouts.covariates import PartCovariates
from ppl_models.zie.training.layouts.rows import Rows

_FEWEST_ITEMS = 15  # beyond the number of traits
_FEWEST_UNITS = 30
_FEWEST_EFFECTIVE_UNITS = 13


class Slopes(NamedTuple):
    """A part's slopes. From a function that gives a site's values, `coefficients` gives (..., items, columns)."""

    role: str
    covariates: PartCovariates
    coefficients: Callable[[Callable[[str], Any]], np.ndarray]
    has_traits: bool = False

    def of(self, values: Callable[[str], Any], knows_size: bool) -> np.ndarray:
        """(..., items, slopes), as they are reported. The row's size has none in the margins."""
        return self.coefficients(values) @ self.covariates.contrasts(knows_size).T


def slopes_of(terms: Sequence[Any], learnt: Learnt) -> dict[str, Slopes]:
    """The tables of effects that a model has, by their names in the export."""
    covariates = learnt.encoder.covariates
    traits = learnt.encoder.trait_values
    found = {}
    for i, term in enumerate(terms):
        if isinstance(term, Effects):
            role = f"term {i}"
            found["effect"] = Slopes(role, covariates[role], partial(item_slopes, traits=traits), traits is not None)
    dims = learnt.dims.get("exposure_weights", ())
    if len(dims) == 2 and dims[0] == "item" and dims[1].endswith("covariate"):
        found["exposure_effect"] = Slopes("exposure", covariates["exposure"], lambda of: of("exposure_weights"))
    return found


def table(
    models: FittedModels, slopes: Slopes, prob: float, items: Iterable[Hashable] | None, per_unit: bool
) -> pd.DataFrame:
    """See `ZIEFit.effects`."""
    check_probability("prob", prob)
    check_flag("per_unit", per_unit)
    chosen = item_positions(models.learnt.encoder.items, items, "items")
    try:
        found = _from_draws(models.regressions.for_items(chosen), slopes, chosen, prob)
    except NO_REGRESSIONS as reason:
        found = _as_fitted(models, slopes, chosen, prob, reason)
    _blank(found, "covariate", slopes.covariates.constant_names, slopes.covariates.identification)
    _blank_for_single_items(found, slopes, chosen)
    if not per_unit:
        return found
    return found.div(slopes.covariates.unit_scales[found.index.get_level_values("covariate")].to_numpy(), axis=0)


def _blank(found: pd.DataFrame, level: str, constant: list[str], identification: Identification) -> None:
    """Put NaN for what the data leaves open, and say why."""
    names = found.index.get_level_values(level)
    found[names.isin([*constant, *identification.aliased])] = np.nan
    if constant:
        report(f"{preview(constant)} is constant in the training data, so its effects are NaN.")
    identification.report_aliased()
    if "lower" in found:
        found.loc[names.isin(identification.of_one_unit), ["lower", "upper"]] = np.nan
        identification.report_single_units()


def _blank_for_single_items(found: pd.DataFrame, slopes: Slopes, chosen: np.ndarray) -> None:
    """Likewise where only an item's own cells do. Traits stand in for what those lack."""
    names = found.index.unique("covariate").tolist()
    is_aliased, is_of_one_unit = (table.ravel() for table in slopes.covariates.left_open_for(chosen, names))
    is_aliased &= found["effect"].notna().to_numpy() & (not slopes.has_traits)
    if is_aliased.any():
        found[is_aliased] = np.nan
        report(
            f"The effects {preview(found.index[is_aliased])} are NaN: in that item's recorded cells, the covariate is "
            "constant or follows from the others."
        )
    if "lower" in found and (is_of_one_unit := is_of_one_unit & found["lower"].notna().to_numpy()).any():
        found.loc[is_of_one_unit, ["lower", "upper"]] = np.nan
        Identification(of_one_unit=tuple(found.index[is_of_one_unit])).report_single_units()


def _as_fitted(
    models: FittedModels, slopes: Slopes, chosen: np.ndarray, prob: float, reason: Exception
) -> pd.DataFrame:
    """From the conditional model's own values. Only those of NUTS, without units or centres, can stand as they are."""
    learnt = models.learnt
    data = models.trained_on
    found = _by_item(learnt.posterior, slopes, True, learnt.encoder.items, chosen, prob)
    has_units = getattr(data, "unit", None) is not None
    if not len(found) or (isinstance(models.method, NUTS) and not has_units and not models.settings.centre):
        return found
    if isinstance(reason, MissingData):
        raise MissingData.saying("The effects that it predicts with, which are shrunk, are in `params`.") from None
    intervals = "their intervals are too narrow" if "lower" in found else "they have no intervals"
    report(f"These effects are shrunk for prediction, and {intervals}. Calibrated ones cannot be had: {reason}")
    return found


def _summary(
    posterior: Posterior, effects: Callable[[Any], np.ndarray], index: pd.MultiIndex, prob: float
) -> pd.DataFrame:
    """With intervals if there are draws. `effects` takes a function that gives a site's values."""
    columns = {"effect": effects(posterior.point.__getitem__)}
    if posterior.n_draws > 1:
        columns["lower"], columns["upper"] = central_interval(np.concatenate(effects(posterior.stack)), prob)
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index, dtype=float)


def _by_item(
    posterior: Posterior, slopes: Slopes, knows_size: bool, items: pd.Index, chosen: np.ndarray, prob: float
) -> pd.DataFrame:
    names = slopes.covariates.slope_names(knows_size)
    index = pd.MultiIndex.from_product([items[chosen], names], names=["item", "covariate"])
    return _summary(posterior, lambda values: slopes.of(values, knows_size)[..., chosen, :], index, prob)


def _from_draws(regressions: Regressions, slopes: Slopes, chosen: np.ndarray, prob: float) -> pd.DataFrame:
    """The table of the regressions' draws. An item that has no known cell has no effects, unless from its traits."""
    knows_size = regressions.bound.program.pooling.knows_size
    positions = np.searchsorted(regressions.items, chosen)
    items = regressions.encoder.items[regressions.items]
    found = _by_item(regressions.robust_draws, slopes, knows_size, items, positions, prob)
    is_known = regressions.solved.is_known[positions] | slopes.has_traits
    found[~is_known.repeat(len(found) // max(len(chosen), 1))] = np.nan
    if not is_known.all():
        report(f"The items {preview(items[positions][~is_known])} have no recorded cell, so their effects are NaN.")
    frequency = regressions.encoder.counts.frequency[chosen]
    is_of_presence = slopes.role == "exposure" or max(regressions.solved.value_range) == 1
    is_idle = (frequency == 0) | ((frequency == 1) & is_of_presence)
    if len(idle := items[positions][is_idle & regressions.solved.is_known[positions]]):
        report(
            f"The items {preview(idle)} were never seen, or always, so their data says nothing of these effects. "
            "What is shown comes from the priors and the other items. Leave them out."
        )
    report_few_units(regressions, [slopes.role])
    return found


def trait_table(regressions: Regressions, slopes: Slopes, prob: float) -> pd.DataFrame:
    """See `ZIEFit.trait_effects`."""
    assert regressions.encoder.traits is not None
    traits = regressions.encoder.traits.encoding
    names = slopes.covariates.slope_names()
    contrasts = slopes.covariates.contrasts()[:, : len(names)]
    index = pd.MultiIndex.from_product([traits.names, names], names=["trait", "covariate"])
    of_traits = traits.contrasts(regressions.encoder.traits.values[regressions.solved.is_known].mean(axis=0))
    found = _summary(regressions.robust_draws, lambda of: of_traits @ of("trait_effects") @ contrasts.T, index, prob)
    constant = np.array(traits.names)[~of_traits.any(axis=1) | np.isinf(traits.unit_scales)]
    _blank(found, "trait", constant.tolist(), aliased_traits(regressions.encoder.traits, regressions.solved.is_known))
    _blank(found, "covariate", slopes.covariates.constant_names, slopes.covariates.identification)
    report_few_units(regressions, [slopes.role])
    if (n_items := int(regressions.solved.is_known.sum())) < _FEWEST_ITEMS + len(traits.names):
        report(f"These effects rest on {n_items} items, whose spread is taken as known. So the intervals are rough.")
    return found


def report_few_units(regressions: Regressions, roles: list[str]) -> None:
    """The sandwich estimates a variance from the units, and so needs many that bear on each covariate."""
    fitted = regressions.solved
    covariates = regressions.encoder.covariates
    if fitted.n_units < _FEWEST_UNITS:
        report(f"The intervals rest on {fitted.n_units} rows or units. With under {_FEWEST_UNITS}, they are rough.")
    without = {role: {*covariates[role].idle_names, *covariates[role].identification.of_one_unit} for role in roles}
    slopes = {role: {*covariates[role].slope_names()} - without[role] for role in roles}
    few = {
        name: n_units
        for role in roles
        for name, n_units in zip(covariates[role].names, fitted.effective_units[role], strict=False)
        if n_units < _FEWEST_EFFECTIVE_UNITS and name in slopes[role]
    }
    if few:
        report(
            f"Under {_FEWEST_EFFECTIVE_UNITS} rows or units hold nearly all the variation in {preview(list(few), 20)}. "
            "An interval for such a covariate may be too narrow, as its effect cannot be told from those units' own "
            "luck. Merge rare levels, transform a skewed column, or look for a miscoded value."
        )


def response(models: FittedModels, item: Hashable, covariates: Any, prob: float) -> pd.DataFrame:
    """See `ZIEFit.response`."""
    check_probability("prob", prob)
    encoder = models.learnt.encoder
    position = locate(encoder.items, [item], "item")
    encoder.require_matrix("`response`")
    if not pd.api.types.is_list_like(covariates):
        raise TypeError(f"`covariates` must be a table, or a dict like `{{{covariates!r}: [0, 1, 2]}}`.")
    table = covariate_table(encoder, covariates, "covariates")
    require_columns(pd.DataFrame(columns=encoder.columns), table, "the fit's covariates")
    margins = models.margins.for_items(position)
    is_complete = has_covariates(encoder, table)
    rows = margins.evaluator.read_baskets(unknown_rows(encoder, table.reset_index(drop=True)[is_complete]))
    band = np.full((3, len(table)), np.nan)
    if len(rows):
        band[:, is_complete] = _response_band(margins, rows, position[0], prob)
    return table.assign(**dict(zip(("expected", "lower", "upper"), band, strict=True)))


def _response_band(margins: Margins, rows: Rows, item: int, prob: float) -> np.ndarray:
    """One item's mean, as `expected` has it, and its interval over the draws."""
    report_few_units(margins, list(margins.encoder.covariates))
    chunks = []
    columns = np.searchsorted(margins.items, [item])
    for chosen, expected, draws in margins.over_draws(_first_mean, rows, np.arange(len(rows)), columns):
        lower, upper = central_interval(draws, prob)
        chunks.append(np.array([expected, np.minimum(lower, expected), np.maximum(upper, expected)])[:, : len(chosen)])
    return np.hstack(chunks)


def _first_mean(cell: ZeroInflated, block: RowBlock) -> Array:
    return jnp.exp(cell.log_mean())[:, 0]
