"""Occupancy: an exposure indicator that the rows of a unit share. Summed out, it gives a unit's likelihood,

    p(x[1], ..., x[V]) = psi * product over v of likelihood(x[v])  +  (1 - psi) * [every x[v] is 0]

which `zie/program.py` defines and the margins maximise. By Bayes's rule, one row given the unit's others is an
ordinary zero-inflated row, whose log-odds of exposure gain those rows' `evidence`. Everything else works on such rows.
Where there are seasons, all this holds of a unit's rows in one of them: a survey.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jax import Array

from ppl_inference.posterior import Sites
from ppl_models.core.errors import MAX_WORKING_CELLS, DataError, MissingData, check_dense, preview
from ppl_models.core.labels import as_index
from ppl_models.data.interactions import Interactions, with_covariates
from ppl_models.data.levels import known_or_new
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie.parts.distribution import IMPOSSIBLE, ZeroInflated
from ppl_models.zie.parts.logistic import log_sigmoid
from ppl_models.zie.training.evaluate import Evaluator, log_unexposed
from ppl_models.zie.training.layouts.cells import EVIDENCE
from ppl_models.zie.training.layouts.rows import Rows, sum_by_unit
from ppl_models.zie.training.layouts.surveys import seasons_in


def unit_log_likelihoods(evaluator: Evaluator, draws: list[Sites], rows: Rows) -> Iterator[np.ndarray]:
    """For each draw, that of each survey."""
    is_known = rows.mask.toarray() == 0
    surveys = rows.survey_codes
    was_seen = sum_by_unit(rows.values.toarray(), surveys) > 0
    for if_exposed, absent in evaluator.by_draw(draws, with_evidence(rows, 0), log_if_exposed, log_unexposed):
        absent = absent[rows.first_rows].astype(float)
        occupied = np.log(np.maximum(-np.expm1(absent), 1e-37)) + sum_by_unit(
            np.where(is_known, if_exposed, 0), surveys
        )
        yield np.where(was_seen, occupied, np.logaddexp(occupied, absent)).sum(axis=1)


def evidence(margins: Evaluator, draws: list[Sites], rows: Rows, trained_on: Any) -> np.ndarray:
    """(rows, items): the log Bayes factor for "occupied", from the other rows of each row's survey.

    Those are the survey's rows here, and any more that it has in the training data. A sighting makes it certain.
    """
    if rows.unit is None:
        return np.zeros(rows.values.shape)
    check_dense(rows.values.shape, "Take fewer units at a time.", cell_bytes=64, most=MAX_WORKING_CELLS)
    own = _sightings_and_misses(margins, draws, rows)
    by_survey = [sum_by_unit(table, rows.survey_codes) for table in own]
    if isinstance(trained_on, Interactions):
        surveys = _surveys(rows.unit, rows.season)
        training_seasons = None if rows.season is None else trained_on.covariates[rows.season.name]
        codes = surveys[rows.first_rows].get_indexer(_surveys(trained_on.unit, training_seasons))
        as_here = rows.labels.to_flat_index().get_indexer(trained_on.rows.to_flat_index())
        is_here = (as_here >= 0) & (rows.survey_codes[as_here] == codes)
        if (is_earlier := (codes >= 0) & ~is_here).any():
            earlier = margins.read(trained_on.select(trained_on.rows[is_earlier]))
            codes = codes[is_earlier]
            _require_same_units(earlier, rows.covariates["exposure"][rows.first_rows[codes]])
            for sums, table in zip(by_survey, _sightings_and_misses(margins, draws, earlier), strict=True):
                np.add.at(sums, codes, table)
    sightings, misses = (sums[rows.survey_codes] - table for sums, table in zip(by_survey, own, strict=True))
    return np.where(sightings > 0, -IMPOSSIBLE, misses)


def _surveys(unit: Any, season: pd.Series | None) -> pd.MultiIndex:
    """Each row's label."""
    return pd.MultiIndex.from_arrays([unit] if season is None else [unit, season])


def with_evidence(rows: Rows, table: Any) -> Rows:
    """It travels with the rows as a covariate of their cells."""
    as_covariate = np.broadcast_to(np.float32(table), rows.values.shape)[..., None]
    return replace(rows, cell_covariates=rows.cell_covariates | {EVIDENCE: as_covariate})


def with_known_units(
    data: Interactions, trained_on: Interactions, sources: list[Any], season: Hashable | None
) -> Interactions:
    """Rows that name their unit only in a covariate get it as their `unit`, with its `sources` if they lack them."""
    assert trained_on.unit is not None
    name = trained_on.unit.name
    if data.unit is None and name not in data.covariates:
        return data
    unit = _spelt_as_in_training(data.covariates[name] if data.unit is None else data.unit, trained_on.unit)
    table = data.covariates.copy()
    lacking = [x for x in sources if x not in table]
    if season is not None:
        table[season] = _spelt_as_in_training(seasons_in(table, season), trained_on.covariates[season])
    surveys = _surveys(unit, table.get(season))
    known = trained_on.covariates[lacking].set_axis(_surveys(trained_on.unit, trained_on.covariates.get(season)))
    known = known[~known.index.duplicated()]
    is_new = ~surveys.isin(known.index)
    if is_new.all() or known.empty:
        return with_covariates(data, table, unit)
    if is_new.any():
        raise DataError(
            f"The units {preview(unit[is_new].unique())} are new, so their {preview(lacking)} cannot be "
            "looked up as the others' can. Add those columns, or pass the new units apart."
        )
    return with_covariates(data, table.join(known.reindex(surveys).set_axis(data.rows)), unit)


def with_new_units(data: Interactions, summary: MatrixSummary, used: list[Hashable]) -> Interactions:
    """For a fit without its data, which has neither what a training unit held nor the labels to know one by.

    If the units had no name, any covariate but those `used` may hold them.
    """
    assert summary.unit is not None
    unit = data.covariates.get(summary.unit.name) if data.unit is None else data.unit
    may_name_units = summary.unit.name is None and not data.covariates.columns.isin(used).all()
    if (unit is not None or may_name_units) and not summary.units_are_new:
        raise MissingData.saying(
            "Under `Occupancy`, a row is predicted from its unit's training rows too. If none of your units was among "
            "those, say so with `ppl.load(path, new_units=True)`."
        )
    return data if unit is None else with_covariates(data, data.covariates, unit)


def _spelt_as_in_training(unit: pd.Series, training_units: pd.Series) -> pd.Series:
    known = as_index(training_units.unique())
    codes = known_or_new(unit, known)
    return unit.astype(object).mask(codes >= 0, known.to_numpy(object)[codes]).infer_objects()


def log_occupied(cell: ZeroInflated, value: Any) -> Array:
    return log_sigmoid(cell.logits)


def log_detected(cell: ZeroInflated, value: Any) -> Array:
    return cell.log_prob_nonzero_if_exposed()


def log_if_exposed(cell: ZeroInflated, value: Any) -> Array:
    return cell.likelihood.log_prob(value)


def _sightings_and_misses(margins: Evaluator, draws: list[Sites], rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Where a value is above 0, and the log-probability of each known zero if the item is present."""
    is_seen = rows.values.toarray() > 0
    log_probs = margins.whole_table(draws, rows, (log_if_exposed,), np.asarray)
    return is_seen.astype(float), np.where(is_seen, 0, np.nan_to_num(log_probs).clip(-1e4))


def _require_same_units(earlier: Rows, covariates: np.ndarray) -> None:
    assert earlier.unit is not None
    if len(changed := earlier.unit[~np.isclose(earlier.covariates["exposure"], covariates, atol=1e-4).all(axis=1)]):
        raise DataError(
            f"The units {preview(changed.unique())} had other covariates of `Occupancy` in the training data. "
            "If these are other units, give them labels of their own, and if other years, give `Occupancy` a `season`. "
            "For a scenario, use `predict(covariates=...)`."
        )
