"""Make sure that a fit's estimate gives no training row away, for a file that is saved without the data.

Three things in an estimate can come from single rows: the levels of a category, the totals of a rare item, and the
covariates on which the user's own parts were tried.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions
from ppl_models.zie.assembly import Settings, parts_of, probe_for, schema_with_means
from ppl_models.zie.posterior import Estimate
from ppl_models.zie.schema import Schema

_FEWEST_IDS = 4  # fewer levels may be a true category, however few the rows


def shareable_estimate(settings: Settings, estimate: Estimate, data: Interactions | Corpus) -> Estimate:
    """One that predicts as `estimate` does, and will never need `data` for it."""
    schema = schema_with_means(settings, estimate.schema, data)
    if isinstance(data, Interactions):
        for name in _categories(schema):
            _check_levels(data.covariates[name], data.unit, "row")
        _report_single_items(data)
    else:
        texts = data.metadata.get("document")  # where the documents are paragraphs, the ids of their texts
        for name in _categories(schema):
            if name in data.metadata:  # the others belong to tokens
                _check_levels(data.metadata[name], texts, "document")

    signatures = dict(estimate.signatures)
    for role, signature in estimate.signatures.items():
        if signature["covariates"] is not None:
            part = parts_of(settings).by_role[role]
            probe = probe_for(role, part, _made_up(signature["covariates"]), schema, settings.dim)
            signatures[role] = probe.signature(estimate.posterior.point)
    return replace(estimate, schema=schema, signatures=signatures)


def _categories(schema: Schema) -> list[Hashable]:
    """The covariates whose levels have parameters of their own."""
    columns = [column for part in schema.covariates.values() for column in part.encoding.columns]
    names = [column.name for column in columns if column.levels is not None]
    if schema.groups is not None:
        names.append(schema.groups.column)
    return list(dict.fromkeys(names))


def _check_levels(values: pd.Series, unit: pd.Series | None, noun: str) -> None:
    """Refuse a category that works as an id, and report one that names some rows or the units."""
    present = values.dropna()
    single = present.drop_duplicates(keep=False).tolist()
    if len(single) >= _FEWEST_IDS and len(single) > len(values) / 2:
        raise DataError(
            f"Cannot save this fit without its {noun}s. In the category {values.name!r}, {len(single):,} of the "
            f"{len(values):,} {noun}s have a level of their own, whose parameters tell what the {noun} holds. "
            "Group the levels or leave the column out, and fit again."
        )
    if single:
        report(
            f"Only one {noun} has each of these levels of {values.name!r}: {preview(single)}. The file keeps such a "
            f"label, and parameters that describe its {noun}. If that is private, group the levels and fit again."
        )
    if unit is not None and set(present) == set(unit.dropna()):
        report(
            f"The levels of {values.name!r} are the units that the {noun}s belong to. The file keeps their labels, "
            f"such as {preview(present.unique(), 2)}, and the parameters of each. If those are private, leave the "
            "column out and fit again."
        )


def _report_single_items(data: Interactions) -> None:
    n_rows = np.bincount(data.matrix.indices, minlength=len(data.items))
    single = data.items[n_rows == 1]
    if len(single):
        report(
            f"Only one row holds each of these items: {preview(single)}. The file keeps such an item's value, and "
            "parameters that hint at the rest of its row. If that is private, drop rare items and fit again."
        )


def _made_up(grid: np.ndarray) -> np.ndarray:
    """A `covariate_grid` holds real values. These are evenly spaced, within two standard deviations of their mean.

    An indicator stays as it is, since its 0s and 1s tell only how common a level is.
    """
    steps = np.linspace(-2, 2, len(grid))[:, None]
    spaced = grid.mean(axis=0, dtype=float) + steps * grid.std(axis=0, dtype=float)
    shuffled = np.random.default_rng(0).permuted(spaced, axis=0)
    is_indicator = np.isin(grid, (0, 1)).all(axis=0)
    return np.where(is_indicator, grid, shuffled).astype(np.float32)
