"""How a community is put together: what its items share beyond the covariates, and what each term explains."""

import numpy as np
import pandas as pd

from ppl_models.core.errors import check_dense, preview, report
from ppl_models.zie.answers.effects import Slopes
from ppl_models.zie.answers.fitted_models import FittedModels
from ppl_models.zie.answers.summaries import means_of_draws
from ppl_models.zie.regressions.sampled import SampledRegressions

_MOST_DRAWS = 400


def correlations(models: FittedModels) -> pd.DataFrame:
    """See `ZIEFit.correlations`."""
    rows = models.margins.rows
    check_dense((rows.n_items, rows.n_items), "Fit fewer items.")
    copula = models.copula
    loadings = (copula.of_rows if copula.of_occupancy is None else copula.of_occupancy).astype(float)
    values = loadings @ loadings.T
    np.fill_diagonal(values, 1)
    if (is_constant := ~rows.varies).any():
        values[is_constant] = values[:, is_constant] = np.nan
        report(f"The items {preview(rows.items[is_constant])} never vary in the data, so their correlations are NaN.")
    return pd.DataFrame(values, rows.items.copy(), rows.items.copy(), copy=False)


def variance_partition(models: FittedModels, slopes: Slopes) -> pd.DataFrame:
    """See `ZIEFit.variance_partition`."""
    regressions = models.of_role(slopes.role)
    rows = regressions.rows
    variances = _variances(regressions, slopes)
    by_term = np.stack(list(variances.values()), axis=-1)
    with np.errstate(invalid="ignore"):
        shares = means_of_draws(regressions.sampled, by_term / by_term.sum(axis=-1, keepdims=True))
    shares[np.isnan(shares).any(axis=1)] = np.nan
    if (is_constant := ~rows.varies).any():
        shares[is_constant] = np.nan
        report(f"The items {preview(rows.items[is_constant])} never vary in the data, so their shares are NaN.")
    if aliased := slopes.covariates.identification.aliased:
        shares[:] = np.nan
        report(f"The data cannot tell {preview(aliased)} from the other terms, so the shares are NaN. Leave some out.")
    return pd.DataFrame(shares, rows.items, pd.Index(variances, name="term"))


def _variances(regressions: SampledRegressions, slopes: Slopes) -> dict[str, np.ndarray]:
    """By term, (chains, draws, items): that of its part of the predictor. Occupancy's is over the surveys."""
    rows = regressions.rows
    part = slopes.covariates
    coefficients = slopes.coefficients(regressions.draws.evenly(_MOST_DRAWS).stack)
    encoded = rows.covariates[slopes.role][rows.first_rows if slopes.role == "exposure" else slice(None)]
    encoded, of_rows = part.encoding.apart(encoded, coefficients[..., part.row_positions])
    terms = np.array(part.encoding.written_terms, object)
    variances = {}
    for term in dict.fromkeys(terms):
        own = of_rows[..., terms == term]
        covariance = np.atleast_2d(np.cov(encoded[:, terms == term], rowvar=False, bias=True))
        variances[term] = np.sum(own @ covariance.astype(own.dtype) * own, axis=-1).clip(0)
    for k, column in enumerate(part.cells):
        values = np.ma.array(rows.cell_covariates[slopes.role][..., k], mask=rows.mask.toarray() != 0)
        variances[str(column.name)] = coefficients[..., column.position] ** 2 * values.var(axis=0).filled(0)
    return variances
