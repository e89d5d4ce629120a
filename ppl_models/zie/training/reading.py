"""The door: training data is checked here, and read into arrays once."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.all_hosts import gather
from ppl_models.data.matrices import outliers
from ppl_models.fitting.summaries import require_data
from ppl_models.zie.parts.contracts import Parts
from ppl_models.zie.parts.likelihoods import NegativeBinomial
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.layouts.empty_rows import EmptyRows
from ppl_models.zie.training.layouts.encoder import Encoder, layout_for
from ppl_models.zie.training.layouts.expectations import LinearMeans
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.settings import ModelSettings, parts_of, pooling_for

_WIDEST_OFFSET = 25  # on the log scale, no two efforts differ by more


class TrainingData:
    """A fit's training data, or the summary that stands for it, with its encoder.

    Args:
        rows: the data as arrays. Without them, it is read when they are first needed.
    """

    def __init__(self, source: Any, encoder: Encoder, rows: Rows | None = None) -> None:
        self.source = source
        self.encoder = encoder
        self._rows = rows

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            self._rows = self.encoder.read(require_data(self.source))
        return self._rows


def read_training_data(settings: ModelSettings, data: Any) -> TrainingData:
    """Learn how to encode the data, encode it, and check it and the user's own parts against each other."""
    layout = layout_for(data, settings.window)
    parts = parts_of(settings)
    encoder = Encoder.learn(data, layout, parts)
    rows = encoder.read(data)
    _check_offsets(parts, rows)

    draft = BoundModel(settings, encoder)
    draft.check_own_parts(rows)
    encoder = replace(encoder, support=draft.evaluator.find_support(rows))
    BoundModel(settings, encoder).evaluator.check(rows)
    if parts.has_occupancy:
        _check_occupancy(encoder, rows)

    if layout.zeros_are_data:
        if not draft.is_own_margins and not parts.has_occupancy:
            encoder = replace(encoder, empty_rows=EmptyRows.lost_from(rows.values))
        encoder = with_expectations(settings, encoder, rows)
    return TrainingData(data, encoder, encoder.complete(rows))


def with_expectations(settings: ModelSettings, encoder: Encoder, rows: Rows) -> Encoder:
    """Give a matrix's encoder the bounds of its expectations, and linear ones if they are not to be the margins'."""
    weights = rows.values.copy()
    weights.data = pooling_for(settings, encoder).weigh(weights.data)
    heaviest = np.max(gather(weights.max(axis=0).toarray().ravel()), axis=0)
    encoder = replace(encoder, maxima=np.array([heaviest, heaviest > 0], np.float32))
    if settings.margins_first:
        return encoder
    covariates = encoder.all_covariates(rows)
    means = LinearMeans.learn(covariates, encoder.all_covariate_names, weights, rows.mask, bool(settings.centre))
    return replace(encoder, means=means)


def _check_occupancy(encoder: Encoder, rows: Rows) -> None:
    if not encoder.support.has_zero:
        raise ValueError("This likelihood never gives 0, so no visit could miss an item. Use `Covariates()` with it.")
    if encoder.counts.n_rows != len(rows):
        raise DataError("`Occupancy` needs all of a unit's rows together, so it is fitted on one host.")


def _check_offsets(parts: Parts, rows: Rows) -> None:
    for role, offset in parts.offsets.items():
        values = rows.cell_covariates.get(role, rows.covariates[role])
        if np.ptp(values) > _WIDEST_OFFSET:
            raise DataError(
                f"The offset {offset.column!r} runs from {values.min():.3g} to {values.max():.3g}, and is added to eta "
                "as it is. Take its logarithm first."
            )


def report_oddities(bound: BoundModel, rows: Rows) -> None:
    """What is in the data that would make a fit useless."""
    if not bound.program.support.is_continuous and not isinstance(bound.parts.likelihood, NegativeBinomial):
        _report_outliers(rows)
    if bound.settings.dim and not any(gather(rows.has_pairs)):
        report(
            "Nothing occurs together: no row holds two items, and no document two words. So the vectors can learn "
            "nothing about which go together. Merge rows that belong together, such as a customer's, or use `dim=0`."
        )


def _report_outliers(rows: Rows) -> None:
    is_huge = outliers(rows.values)
    if is_huge.any():
        report(
            f"The counts of {preview(rows.items[is_huge])} reach {rows.values.max():,.0f}, over 1,000 times those of "
            "most items. They will dominate the fit: cap them, or use `NegativeBinomial()`."
        )
