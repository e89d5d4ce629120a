"""Rows of which only the covariates are known. The margins predict their cells, and the copula joins those."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from ppl_models.core.errors import MAX_WORKING_CELLS, DataError, check_dense, preview, report
from ppl_models.data.interactions import Interactions, with_items, with_matrix
from ppl_models.data.labelled import as_pandas, as_table
from ppl_models.zie import copula
from ppl_models.zie.answers import unknown_cells
from ppl_models.zie.answers.posteriors import NO_REGRESSIONS, Posteriors
from ppl_models.zie.evaluate import Quantity, as_frame, log_nonzero
from ppl_models.zie.schema import Schema

_MAY_DRIFT = "Wholly unknown rows are sampled from the conditionals, and may drift"


def predictions(posteriors: Posteriors, data: Any, covariates: Any, quantity: Quantity) -> pd.DataFrame:
    """The mean of exp(quantity) for every cell: by the margins in a wholly unknown row, or else given the rest."""
    if (data is None) == (covariates is None):
        raise TypeError("Pass either `data`, or `covariates=` for rows that nobody has surveyed.")
    evaluator = posteriors.evaluator
    if data is None:
        evaluator.schema.require_matrix("`covariates`")
        blank = _blank_rows(evaluator.schema, covariates, "covariates")
        rows = evaluator.complete(replace(evaluator.schema.read(blank), unit=None))
    else:
        rows = evaluator.read(data)
    is_blank = np.diff(rows.mask.indptr) == rows.n_items
    if not is_blank.any() or not _has_margins(posteriors):
        return as_frame(rows, unknown_cells.predictions(evaluator, posteriors.predictive_draws, rows, quantity, False))

    margins, nothing = posteriors.margins, sparse.csr_array(rows.values.shape)
    emptied = replace(rows, values=nothing, mask=nothing, groups=None, expectations=None)
    values = margins.evaluator.whole_table(margins.predictive_draws, emptied, (quantity,), np.exp)
    if not is_blank.all():
        given_known = unknown_cells.predictions(evaluator, posteriors.predictive_draws, rows, quantity, is_blank)
        values[~is_blank] = given_known[~is_blank]
    return as_frame(rows, values)


def richness(posteriors: Posteriors, covariates: Any, prob: float) -> pd.DataFrame:
    """See `ZIEFit.richness`."""
    loadings = posteriors.loadings
    presence = predictions(posteriors, None, covariates, log_nonzero)
    lower, upper = copula.richness_bounds(presence.to_numpy(), loadings, prob)
    return pd.DataFrame({"richness": presence.sum(axis=1), "lower": lower, "upper": upper}, dtype=float)


def simulate(posteriors: Posteriors, source: Any, seed: int) -> Interactions:
    """See `ZIEFit.simulate`."""
    blank, rng = _blank_rows(posteriors.estimate.schema, source, "rows"), np.random.default_rng(seed)
    if _has_margins(posteriors):
        values = copula.simulate(posteriors.margins, posteriors.loadings, posteriors.margins.evaluator.read(blank), rng)
    else:
        values = unknown_cells.simulate(
            posteriors.evaluator, posteriors.predictive_draws, posteriors.evaluator.read(blank), rng
        )
    return with_matrix(blank, values, mask=sparse.csr_array(blank.shape))


def _has_margins(posteriors: Posteriors) -> bool:
    try:
        return bool(posteriors.margins.fitted)
    except NO_REGRESSIONS as reason:
        report(f"{_MAY_DRIFT}, for lack of margins. {reason}")
        return False


def covariate_table(schema: Schema, covariates: Any, name: str) -> pd.DataFrame:
    """A line for each row. One row may be given as a dict or a Series of covariate -> value."""
    if isinstance(covariates, pd.Series) and len(covariates) and covariates.index.isin(schema.columns).all():
        covariates = covariates.to_dict()
    if not isinstance(covariates, Mapping):
        table, _ = as_table(covariates, name)
    elif any(map(is_list_like, covariates.values())):
        table, _ = as_table(_on_one_index(covariates, name), name)
    else:
        table = pd.DataFrame([dict(covariates)])
    if not len(table):
        raise DataError(f"`{name}` is empty. Give it a line for each row.")
    return table


def _blank_rows(schema: Schema, source: Any, name: str) -> Interactions:
    """Wholly masked rows over the fit's items, from Interactions, a table of covariates, or a number of rows."""
    if isinstance(source, Interactions):
        _check_size(schema, len(source))
        return _wholly_masked(with_items(source, schema.items))
    if isinstance(source, Integral) and not isinstance(source, bool) and int(source) > 0:
        return unknown_rows(schema, pd.DataFrame(index=range(int(source))))
    if not is_list_like(as_pandas(source)):
        raise DataError(
            f"`{name}` must be a table of covariates, Interactions, or a number of rows, not {source!r:.40}."
        )
    return unknown_rows(schema, covariate_table(schema, source, name))


def unknown_rows(schema: Schema, table: pd.DataFrame) -> Interactions:
    """Wholly masked rows. A cell covariate takes the table's column for every item, or else each item's mean."""
    _check_size(schema, len(table))
    shape = len(table), len(schema.items)
    cells = {
        column.name: np.broadcast_to(table[[column.name]] if column.name in table else column.means, shape)
        for column in schema.cell_columns
    }
    lacking, unused = [name for name in cells if name not in table], table.columns.difference(schema.columns, False)
    if lacking and len(unused):
        report(
            f"The table lacks {preview(lacking)}, so that takes each item's training mean. "
            f"The model's parts take no covariate {preview(unused)}: is one misspelt?"
        )
    of_rows = table.drop(columns=list(cells), errors="ignore")
    empty = Interactions(sparse.csr_array(shape), table.index, schema.items, of_rows, cell_covariates=cells)
    return _wholly_masked(empty)


def _on_one_index(columns: Mapping[Any, Any], name: str) -> Mapping[Any, Any]:
    """Beside a Series, a list or a single value takes that Series's index."""
    index = next((column.index for column in columns.values() if isinstance(column, pd.Series)), None)
    if index is None:
        return columns
    try:
        return {
            label: column if isinstance(column, pd.Series | Mapping) else pd.Series(column, index)
            for label, column in columns.items()
        }
    except (TypeError, ValueError) as error:
        raise DataError(f"`{name}` is not a table ({error}). Give its columns one length.") from None


def _wholly_masked(data: Interactions) -> Interactions:
    return with_matrix(data, sparse.csr_array(data.shape), mask=np.ones(data.shape, bool))


def _check_size(schema: Schema, n_rows: int) -> None:
    check_dense((n_rows, len(schema.items)), "Take fewer rows at a time.", cell_bytes=40, most=MAX_WORKING_CELLS)
