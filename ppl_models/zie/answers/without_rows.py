"""What a fit could give away of single rows, in a file that is saved without the data.

That is the levels of a category, the totals of a rare item, and the covariates on which the user's own parts were
tried. Those covariates are replaced, and the rest is named, so that the user decides.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_models.core.errors import preview
from ppl_models.data.corpus import Corpus, source_texts
from ppl_models.data.curves import gives_places_away
from ppl_models.data.interactions import Interactions
from ppl_models.data.resampling import unit_codes
from ppl_models.fitting.given_draws import report_left_out
from ppl_models.fitting.summaries import single_words
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.training.bound_model import probe_for
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.settings import ModelSettings, parts_of


def disclosures(encoder: Encoder, data: Interactions | Corpus) -> list[str]:
    """See `Fit.disclosures`."""
    if isinstance(data, Interactions):
        table = data.covariates
        unit = unit_codes(data)
        noun = "row" if data.unit is None else "unit"
        found = _single_items(data, unit, noun)
    else:
        table = data.metadata
        unit = source_texts(data)
        noun = "document"
        found = single_words(data)
    of_rows = [name for name in _categories(encoder) if name in table]  # the others belong to tokens
    levels = [message for name in of_rows for message in _single_levels(table[name], unit, noun)]
    found += levels or _single_effects(encoder, noun)
    bases = [basis for part in encoder.covariates.values() for basis in part.encoding.bases]
    if uneven := [basis.name for basis in bases if basis.knots is not None and gives_places_away(basis.knots)]:
        found.append(f"The knots of {preview(uneven)} lie at the training rows' values. Fit again for an even grid.")
    return found


def shareable(settings: ModelSettings, learnt: Learnt) -> Learnt:
    """With made-up covariates in the signatures of the user's own parts, and without their further sites."""
    report_left_out(learnt.further)
    signatures = dict(learnt.signatures)
    for role, signature in learnt.signatures.items():
        if signature["covariates"] is not None:
            part = parts_of(settings).by_role[role]
            probe = probe_for(role, part, _made_up(signature["covariates"]), learnt.encoder, settings.dim)
            signatures[role] = probe.signature(learnt.posterior.point)
    return replace(learnt, signatures=signatures, further={})


def _categories(encoder: Encoder) -> list[Hashable]:
    """The covariates whose levels have parameters of their own."""
    columns = [column for part in encoder.covariates.values() for column in part.encoding.columns]
    names = [column.name for column in columns if column.levels is not None]
    if encoder.groups is not None:
        names.append(encoder.groups.column)
    return list(dict.fromkeys(names))


def _single_levels(values: pd.Series, unit: np.ndarray, noun: str) -> list[str]:
    n_units = pd.Series(unit).groupby(values.to_numpy(object), sort=False).nunique()
    if not len(single := n_units.index[n_units == 1]):
        return []
    return [
        f"Only one {noun} has each of these levels of {values.name!r}: {preview(single, 3)}. The file keeps such a "
        f"label, and parameters that describe its {noun}. Group the levels or leave the column out, and fit again."
    ]


def _single_effects(encoder: Encoder, noun: str) -> list[str]:
    """Such as that of a column of 0s with a single 1, which works as a level does."""
    names = dict.fromkeys(name for part in encoder.covariates.values() for name in part.identification.of_one_unit)
    if not names:
        return []
    return [f"One {noun} alone decides the effects of {preview(names, 3)}, which so describe it. Leave those out."]


def _single_items(data: Interactions, unit: np.ndarray, noun: str) -> list[str]:
    row, item = data.matrix.nonzero()
    n_units = pd.Series(unit[row]).groupby(item).nunique()
    if not len(single := data.items[n_units.index[n_units == 1]]):
        return []
    return [
        f"Only one {noun} holds each of these items: {preview(single, 3)}. The file keeps such an item's value, and "
        f"parameters that hint at the rest of its {noun}. Drop them with `drop_rare` or `select`, and fit again."
    ]


def _made_up(grid: np.ndarray) -> np.ndarray:
    """A `covariate_grid` holds real values. These are evenly spaced, within two standard deviations of their mean.

    An indicator stays as it is, since its 0s and 1s tell only how common a level is.
    """
    steps = np.linspace(-2, 2, len(grid))[:, None]
    spaced = grid.mean(axis=0, dtype=float) + steps * grid.std(axis=0, dtype=float)
    shuffled = np.random.default_rng(0).permuted(spaced, axis=0)
    is_indicator = np.isin(grid, (0, 1)).all(axis=0)
    return np.where(is_indicator, grid, shuffled).astype(np.float32)
