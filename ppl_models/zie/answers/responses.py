"""What the covariates lead one to expect at chosen values, with intervals: curves, and maps of occupancy."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_probability
from ppl_inference.posterior import Sites
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import locate
from ppl_models.data.labelled import require_columns
from ppl_models.zie.answers.effects import Slopes
from ppl_models.zie.answers.exposure_tables import report_unseen
from ppl_models.zie.answers.fitted_models import FittedModels
from ppl_models.zie.answers.summaries import rests_on_few_units, summarise, summarise_parts
from ppl_models.zie.answers.unsurveyed import (
    covariate_table,
    has_covariates,
    map_draws,
    needed_for,
    read_unsurveyed,
    unknown_rows,
)
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.regressions.occupancy import log_occupied
from ppl_models.zie.training.evaluate import log_mean
from ppl_models.zie.training.layouts.rows import Rows


def response(models: FittedModels, item: Hashable, covariates: Any, prob: float, of: str) -> pd.DataFrame:
    """See `ZIEFit.response`."""
    check_probability("prob", prob)
    encoder = models.learnt.encoder
    position = locate(encoder.items, [item], "item")
    encoder.require_matrix("`response`")
    if not pd.api.types.is_list_like(covariates):
        raise TypeError(f"`covariates` must be a table, or a dict like `{{{covariates!r}: [0, 1, 2]}}`.")
    table = covariate_table(encoder, covariates, "covariates")
    require_columns(pd.DataFrame(columns=encoder.columns), table, "the fit's covariates")
    needed = needed_for(models, of)
    read = table.loc[:, table.columns.isin(needed.columns)].reset_index(drop=True)
    if of == "occupancy" and read.empty:
        raise DataError(
            f"Occupancy does not depend on {preview(table.columns)} in this model. "
            f"Its covariates are {preview(needed.columns) or 'none'}."
        )
    margins = models.margins.for_items(position)
    is_complete = has_covariates(needed, table.loc[:, read.columns])
    rows = margins.evaluator.read_baskets(unknown_rows(needed, read[is_complete]))
    column = np.searchsorted(margins.items, position)
    band = np.full((3, len(table)), np.nan)
    if len(rows):
        found = (_occupancy if of == "occupancy" else _means)(margins, rows, column, prob)
        band[:, is_complete] = _without_unknown_bounds(found, margins, rows, column, list(needed.covariates))[..., 0]
    return table.assign(**dict(zip(("expected", "lower", "upper"), band, strict=True)))


def occupancy_at(models: FittedModels, covariates: Any, prob: float) -> pd.DataFrame:
    """See `ZIEFit.occupancy`."""
    margins = models.margins
    places, rows = read_unsurveyed(models, covariates, "occupancy")
    report_unseen(rows.items[margins.encoder.counts.frequency == 0])
    columns = np.arange(rows.n_items)
    values = np.full((3, len(places.labels), rows.n_items), np.nan)
    if len(rows):
        found = _occupancy(margins, rows, columns, prob)
        values[:, places.is_complete] = _without_unknown_bounds(found, margins, rows, columns, ["exposure"])
    labels = [places.labels.to_flat_index(), rows.items.to_flat_index()]
    index = pd.MultiIndex.from_product(labels, names=["row", "item"])
    return pd.DataFrame(values.reshape(3, -1).T, index, ["occupancy", "lower", "upper"], copy=False)


def _occupancy(margins: Margins, rows: Rows, columns: np.ndarray, prob: float) -> np.ndarray:
    """(3, rows, columns): the estimate and its bounds."""
    draws = map_draws(margins)
    parts = margins.over_draws(log_occupied, draws.in_one_chain(), rows, columns)
    return summarise_parts(margins.with_draws, (x.reshape(*draws.shape, *x.shape[1:]) for _, x in parts), prob)


def _means(margins: Margins, rows: Rows, columns: np.ndarray, prob: float) -> np.ndarray:
    """Likewise for the mean, as `expected` has it."""

    def means(draws: Sites) -> np.ndarray:
        return np.hstack([values for _, values in margins.over_draws(log_mean, draws, rows, columns)])

    draws = margins.draws
    band = summarise(margins.sampled, means(draws.in_one_chain()).reshape(*draws.shape, len(rows), -1), prob)
    band[0] = np.where(np.isnan(band[0]), np.nan, means(margins.stacked_predictive_draws).mean(axis=0, dtype=float))
    return band


def _without_unknown_bounds(
    found: np.ndarray, margins: Margins, rows: Rows, columns: np.ndarray, roles: list[str]
) -> np.ndarray:
    found[1:, rests_on_few_units(margins, rows, roles)] = np.nan
    if (is_new := columns >= len(margins.with_draws.is_known)).any():
        found[1:, :, is_new] = np.nan
        new = margins.encoder.items[margins.items[columns[is_new]]]
        report(f"The items {preview(new)} were placed by their features alone, so they have no band.")
    return found


def effect_curves(
    models: FittedModels, slopes: Slopes, along: pd.DataFrame, chosen: np.ndarray, prob: float
) -> np.ndarray:
    """(3, rows, items): all that a part makes of some covariates, about its mean. The others stand as usual."""
    regressions = models.of_role(slopes.role).for_items(chosen)
    part = slopes.covariates
    encoded = part.encoding.encode_partly(along)
    encoded -= encoded.mean(axis=0)
    moving = np.flatnonzero(np.ptp(encoded, axis=0) > 0)
    coefficients = slopes.coefficients(regressions.draws.stack)[..., part.row_positions[moving]]
    coefficients = coefficients[:, :, np.searchsorted(regressions.items, chosen)]
    return summarise_parts(regressions.sampled, ((coefficients @ row)[:, :, None] for row in encoded[:, moving]), prob)
