"""Rows of which only the covariates are known. The margins predict their cells, and the copula joins those."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from ppl_inference.arguments import check_choice
from ppl_inference.posterior import Posterior
from ppl_models.core.errors import MAX_WORKING_CELLS, DataError, check_dense, preview, report
from ppl_models.data.interactions import (
    Interactions,
    is_unrecorded,
    take_rows,
    with_covariates,
    with_items,
    with_matrix,
)
from ppl_models.data.labelled import as_pandas, as_table, require_columns
from ppl_models.zie.answers import unknown_cells
from ppl_models.zie.answers.fitted_models import FittedModels
from ppl_models.zie.regressions import copula
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.evaluate import Quantity, as_frame, with_every_row
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.layouts.rows import Rows

_MAP_DRAWS = 400


class Places(NamedTuple):
    """Wholly masked rows over the fit's items, and whether each has the covariates that it needs."""

    blank: Interactions
    is_complete: np.ndarray

    @property
    def labels(self) -> pd.Index:
        return self.blank.rows


def predictions(models: FittedModels, data: Any, covariates: Any, quantity: Quantity) -> pd.DataFrame:
    """The mean of exp(quantity) for every cell: by the margins in a wholly unknown row, or else given the rest."""
    if (data is None) == (covariates is None):
        raise TypeError("Pass either `data`, or `covariates=` for rows that nobody has surveyed.")
    evaluator = models.evaluator
    if data is None:
        evaluator.encoder.require_matrix("`covariates`")
        places = _places(evaluator.encoder, covariates, "covariates")
        rows = evaluator.complete(replace(_read_places(evaluator.encoder, places), unit=None))
        return _predicted(models, rows, quantity).reindex(places.labels)
    rows = evaluator.read(predictable_rows(evaluator.encoder, data))
    return with_every_row(_predicted(models, rows, quantity), data)


def _predicted(models: FittedModels, rows: Rows, quantity: Quantity) -> pd.DataFrame:
    evaluator = models.evaluator
    is_blank = np.diff(rows.mask.indptr) == rows.n_items
    if is_blank.all():
        return as_frame(rows, _by_the_margins(models.margins, rows, np.arange(len(rows)), quantity))
    by_the_margins = _by_the_margins(models.margins, rows, np.flatnonzero(is_blank), quantity) if is_blank.any() else 0
    values = unknown_cells.predictions(evaluator, models.predictive_draws, rows, quantity, is_blank)
    values[is_blank] = by_the_margins
    return as_frame(rows, values)


def _by_the_margins(margins: Margins, rows: Rows, chosen: np.ndarray, quantity: Quantity) -> np.ndarray:
    check_dense(rows.values.shape, "Pass fewer rows at a time.")
    values = np.empty(rows.values.shape)
    for part, of_draws in margins.over_draws(quantity, margins.stacked_predictive_draws, rows, order=chosen):
        values[part] = of_draws.mean(axis=0, dtype=float)
    return values[chosen]


def richness(models: FittedModels, covariates: Any, prob: float, of: str) -> pd.DataFrame:
    """See `ZIEFit.richness`."""
    margins = models.margins
    places, rows = read_unsurveyed(models, covariates, of)
    if of == "occupancy":
        found = copula.richness(margins, models.copula.to_be_present, map_draws(margins).in_one_chain(), rows, prob)
    else:
        found = copula.richness(margins, models.copula.to_be_found, margins.stacked_predictive_draws, rows, prob)
    return pd.DataFrame(found.T, rows.index(), ["richness", "lower", "upper"]).reindex(places.labels)


def read_unsurveyed(models: FittedModels, source: Any, of: str) -> tuple[Places, Rows]:
    """The places, and the rows of those that have their covariates. Occupancy reads none of those of detection."""
    needed = needed_for(models, of)
    unread = [name for name in models.learnt.encoder.columns if name not in needed.columns]
    places = _places(needed, source, "covariates", unread)
    return places, replace(_read_places(models.margins.encoder, places, needed), unit=None)


def needed_for(models: FittedModels, of: str) -> Encoder:
    """With only the covariates that an answer about "counts" or "occupancy" reads."""
    check_choice("of", of, ("counts", "occupancy"))
    encoder = models.learnt.encoder
    if of == "counts":
        return encoder
    require_occupancy(models)
    return replace(encoder, covariates={"exposure": encoder.covariates["exposure"]}, groups=None)


def require_occupancy(models: FittedModels) -> None:
    if not models.bound.parts.has_occupancy:
        raise ValueError("This model has no occupancy. Fit it with `exposure=ppl.Occupancy()`, to repeat visits.")


def map_draws(margins: Margins) -> Posterior:
    """Those that occupancy at new places summarises."""
    assert margins.with_draws.draws is not None
    return margins.with_draws.draws.evenly(_MAP_DRAWS)


def simulate(models: FittedModels, source: Any, seed: int) -> Interactions:
    """See `ZIEFit.simulate`."""
    margins = models.margins
    places = _places(models.learnt.encoder, source, "rows")
    places = places._replace(blank=_with_named_unit(places.blank, margins.unit_columns))
    values = np.zeros(places.blank.shape)
    rows = _read_places(margins.encoder, places)
    values[places.is_complete] = copula.simulate(margins, models.copula, rows, np.random.default_rng(seed))
    return with_matrix(places.blank, values, mask=np.broadcast_to(~places.is_complete[:, None], values.shape))


def _with_named_unit(blank: Interactions, unit_columns: list[Hashable]) -> Interactions:
    """A table may have the column that held the units in training."""
    if blank.unit is not None or not unit_columns or unit_columns[0] not in blank.covariates:
        return blank
    return with_covariates(blank, blank.covariates, blank.covariates[unit_columns[0]])


def predictable_rows(encoder: Encoder, data: Any) -> Any:
    """The data without the wholly masked rows that have a gap in their covariates."""
    if not isinstance(data, Interactions) or not (is_blank := is_unrecorded(data)).any():
        return data
    is_kept = ~is_blank
    is_kept[is_blank] = has_covariates(encoder, data.covariates[is_blank])
    return take_rows(data, np.flatnonzero(is_kept), data.rows[is_kept])


def has_covariates(encoder: Encoder, table: pd.DataFrame) -> np.ndarray:
    """Whether each unsurveyed row can be predicted. One with a gap, such as the sea in a grid, is reported."""
    gaps = table[[name for name in encoder.gapless_columns if name in table]].isna()
    has_gap = gaps.any(axis=1).to_numpy(bool)
    if has_gap.any():
        names = preview(gaps.columns[gaps.any()])
        report(f"{names} is missing for row {preview(table.index[has_gap])}, so the results there are NaN.")
    return ~has_gap


def covariate_table(encoder: Encoder, covariates: Any, name: str) -> pd.DataFrame:
    """A line for each row. One row may be given as a dict or a Series of covariate -> value."""
    if isinstance(covariates, pd.Series) and len(covariates) and covariates.index.isin(encoder.columns).all():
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


def _places(encoder: Encoder, source: Any, name: str, unread: Sequence[Hashable] = ()) -> Places:
    """From Interactions, a table of covariates, or a number of rows. The `unread` covariates are left out."""
    if isinstance(source, Interactions):
        _check_size(encoder, len(source))
        blank = _wholly_masked(with_items(source, encoder.items))
        blank.covariates = blank.covariates.drop(columns=list(unread), errors="ignore")
        if lacking := [column.name for column in encoder.cell_columns if column.name not in blank.cell_covariates]:
            raise DataError(f"The model takes the cell covariate {preview(lacking)}. Pass it in `cell_covariates=`.")
        return Places(blank, has_covariates(encoder, blank.covariates))
    if isinstance(source, Integral) and not isinstance(source, bool) and int(source) > 0:
        table = pd.DataFrame(index=range(int(source)))
    elif is_list_like(as_pandas(source)):
        table = covariate_table(encoder, source, name).drop(columns=list(unread), errors="ignore")
    else:
        raise DataError(
            f"`{name}` must be a table of covariates, Interactions, or a number of rows, not {source!r:.40}."
        )
    return Places(unknown_rows(encoder, table), has_covariates(encoder, table))


def _read_places(encoder: Encoder, places: Places, needed: Encoder | None = None) -> Rows:
    """Those that have their covariates. A formula's group may be absent."""
    require_columns(places.blank.covariates, (needed or encoder).required_columns, "the covariates")
    complete = np.flatnonzero(places.is_complete)
    return encoder.read_baskets(take_rows(places.blank, complete, places.labels[complete]))


def unknown_rows(encoder: Encoder, table: pd.DataFrame) -> Interactions:
    """Wholly masked rows. A cell covariate takes the table's column for every item, or else each item's mean."""
    _check_size(encoder, len(table))
    shape = len(table), len(encoder.items)
    cells = {
        column.name: np.broadcast_to(table[[column.name]] if column.name in table else column.means, shape)
        for column in encoder.cell_columns
    }
    lacking = [name for name in encoder.columns if name not in table and name not in encoder.required_columns]
    unused = table.columns.difference(encoder.columns, False)
    if lacking and len(unused):
        report(
            f"The table lacks {preview(lacking)}, so that stands at its usual value. "
            f"The model's parts take no covariate {preview(unused)}: is one misspelt?"
        )
    of_rows = table.drop(columns=list(cells), errors="ignore")
    empty = Interactions(sparse.csr_array(shape), table.index, encoder.items, of_rows, cell_covariates=cells)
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


def _check_size(encoder: Encoder, n_rows: int) -> None:
    check_dense((n_rows, len(encoder.items)), "Take fewer rows at a time.", cell_bytes=40, most=MAX_WORKING_CELLS)
