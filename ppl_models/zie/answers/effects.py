"""The effects of covariates, on eta and on exposure: summaries of one set of draws."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_flag, check_probability
from ppl_models.core.errors import preview, report
from ppl_models.core.labels import item_positions
from ppl_models.data.identification import Identification, aliased_traits
from ppl_models.zie.answers.fitted_models import FittedModels
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.answers.summaries import of_few_units, summarise
from ppl_models.zie.parts.terms import Effects, item_slopes
from ppl_models.zie.regressions.sampled import SampledRegressions
from ppl_models.zie.training.layouts.covariates import PartCovariates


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
    if models.learnt.encoder.layout.zeros_are_data:
        found = _from_draws(models.of_role(slopes.role).for_items(chosen), slopes, chosen, prob)
    else:
        values = slopes.of(models.learnt.posterior.point.__getitem__, knows_size=True)[chosen]
        found = pd.DataFrame(
            {"effect": values.ravel()}, _index(slopes, models.learnt.encoder.items[chosen], True), dtype=float
        )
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


def _index(slopes: Slopes, items: pd.Index, knows_size: bool) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([items, slopes.covariates.slope_names(knows_size)], names=["item", "covariate"])


def _summary(
    regressions: SampledRegressions, role: str, draws: np.ndarray, index: pd.MultiIndex, prob: float
) -> pd.DataFrame:
    """Of (chains, draws, ..., covariates)."""
    found = pd.DataFrame(
        summarise(regressions.sampled, draws, prob).reshape(3, -1).T, index, ["effect", "lower", "upper"]
    )
    found.loc[index.isin(of_few_units(regressions, role), "covariate"), ["lower", "upper"]] = np.nan
    return found


def _from_draws(regressions: SampledRegressions, slopes: Slopes, chosen: np.ndarray, prob: float) -> pd.DataFrame:
    """The table of the regressions' draws. An item that has no known cell has no effects, unless from its traits."""
    knows_size = regressions.bound.program.pooling.knows_size
    positions = np.searchsorted(regressions.items, chosen)
    items = regressions.encoder.items[regressions.items]
    draws = slopes.of(regressions.draws.stack, knows_size)[..., positions, :]
    found = _summary(regressions, slopes.role, draws, _index(slopes, items[positions], knows_size), prob)
    is_known = regressions.sampled.is_known[positions] | slopes.has_traits
    found[~is_known.repeat(len(found) // max(len(chosen), 1))] = np.nan
    if not is_known.all():
        report(f"The items {preview(items[positions][~is_known])} have no recorded cell, so their effects are NaN.")
    frequency = regressions.encoder.counts.frequency[chosen]
    is_of_presence = slopes.role == "exposure" or max(regressions.sampled.value_range) == 1
    is_idle = (frequency == 0) | ((frequency == 1) & is_of_presence)
    if len(idle := items[positions][is_idle & regressions.sampled.is_known[positions]]):
        report(
            f"The items {preview(idle)} were never seen, or always, so their data says nothing of these effects. "
            "What is shown comes from the priors and the other items. Leave them out."
        )
    return found


def trait_table(regressions: SampledRegressions, slopes: Slopes, prob: float) -> pd.DataFrame:
    """See `ZIEFit.trait_effects`."""
    assert regressions.encoder.traits is not None
    traits = regressions.encoder.traits.encoding
    names = slopes.covariates.slope_names()
    contrasts = slopes.covariates.contrasts()[:, : len(names)]
    index = pd.MultiIndex.from_product([traits.names, names], names=["trait", "covariate"])
    of_traits = traits.contrasts(regressions.encoder.traits.values[regressions.sampled.is_known].mean(axis=0))
    draws = of_traits @ regressions.draws.stack("trait_effects") @ contrasts.T
    found = _summary(regressions, slopes.role, draws, index, prob)
    constant = np.array(traits.names)[~of_traits.any(axis=1) | np.isinf(traits.unit_scales)]
    _blank(found, "trait", constant.tolist(), aliased_traits(regressions.encoder.traits, regressions.sampled.is_known))
    _blank(found, "covariate", slopes.covariates.constant_names, slopes.covariates.identification)
    return found
