"""A check of detection histories, after MacKenzie and Bailey's "Assessing the Fit of Site-Occupancy Models".

For each item, it counts the surveys by the share of their visits with a detection, in the data and in replicates. A fit
matches two totals whatever the truth: the surveys with any detection, and the detections. So the chi-square is taken
given those two, which does the work of fitting each replicate again.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, expit, fdtrc

from ppl_models.core.diagnosis import Finding
from ppl_models.core.errors import preview
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.regressions.occupancy import log_detected, log_occupied
from ppl_models.zie.training.layouts.rows import sum_by_unit

_REPLICATES = 200
_NUMBERS_AT_ONCE = 2**22
_EDGES = expit(np.linspace(-6.1, 3.9, 26))  # between the levels of that share
_FEWEST_EXPECTED = 5  # surveys in a class. Smaller classes are merged.
_P_VALUE = 0.02  # for all the items together, and likewise for the worst
_MOST_C_HAT = 1.2  # that passes, however clear


class _Tally(NamedTuple):
    """The first axis has the data, and then each replicate."""

    surveys: np.ndarray  # (..., items, levels), of those with a detection
    detections: np.ndarray  # (..., items)


def finding(margins: Margins) -> Finding:
    tally = _tally(margins)
    by_item = (_chi_square(tally.surveys[:, j], tally.detections[:, j]) for j in range(len(margins.items)))
    squares, freedom = np.array(list(by_item)).T
    if not freedom.any():
        return Finding(None, "The check needs units with three visits or more, and items that were found at many.")
    is_tested = freedom > 0
    squares, freedom = squares[is_tested], freedom[is_tested]
    p_values = fdtrc(freedom, _REPLICATES - freedom, squares / freedom)
    worst_first = np.argsort(p_values)
    is_discovery = p_values[worst_first] <= _P_VALUE * np.arange(1, len(p_values) + 1) / len(p_values)
    misfits = worst_first[: np.flatnonzero(is_discovery).max(initial=-1) + 1]  # by Benjamini and Hochberg's rule

    c_hat = squares.sum() / freedom.sum()
    figures = (
        f"The units' numbers of detections give a c-hat of {c_hat:.2f}, where the model expects 1. That is on "
        f"{freedom.sum():,.0f} degrees of freedom, from the {len(freedom):,} items that are common enough to test."
    )
    if not len(misfits) and (c_hat <= _MOST_C_HAT or chdtrc(freedom.sum(), squares.sum()) > _P_VALUE):
        return Finding(True, figures)
    names = preview(margins.encoder.items[is_tested][misfits], 10)
    which = f"These misfit, the worst first: {names}." if len(misfits) else "No one item stands out."
    return Finding(
        False,
        f"{figures} {which} The usual cause is detection that differs between units, which makes occupancy seem too "
        "low. Give `Effects` what it depends on, such as the habitat or the observer. If an item comes and goes "
        "between visits, use shorter seasons.",
    )


def _tally(margins: Margins) -> _Tally:
    """Each replicate has a draw of the parameters, of the occupied surveys, and of the detections there."""
    rows = margins.rows
    draws = margins.own_draws.evenly(_REPLICATES)
    repeated = np.resize(np.arange(draws.n_draws), _REPLICATES)
    stacked = {site: values[repeated] for site, values in draws.in_one_chain().items()}
    rng = np.random.default_rng(0)
    survey = rows.survey_codes
    n_visits = sum_by_unit((rows.mask.toarray() == 0).astype(np.float32), survey)
    shape = 1 + _REPLICATES, rows.n_items
    tally = _Tally(np.zeros((*shape, len(_EDGES) + 1), np.int32), np.zeros(shape, int))

    step = max(_NUMBERS_AT_ONCE // (_REPLICATES * rows.n_items), 1)
    for first in range(0, len(rows.first_rows), step):
        first_rows = rows.first_rows[first : first + step]
        visits = np.flatnonzero((survey >= first) & (survey < first + step))
        counts = np.zeros((len(first_rows), *shape), np.int32)
        for chosen, chances in margins.over_draws(log_detected, stacked, rows, order=visits):
            is_detected = [rows.values[chosen].toarray() > 0, *(rng.random(chances.shape, np.float32) < chances)]
            is_known = rows.mask[chosen].toarray() == 0
            for number, of_visit in zip(survey[chosen] - first, (is_detected & is_known).swapaxes(0, 1), strict=True):
                counts[number] += of_visit
        for chosen, chances in margins.over_draws(log_occupied, stacked, rows, order=first_rows):
            counts[survey[chosen] - first, 1:] *= (rng.random(chances.shape, np.float32) < chances).swapaxes(0, 1)
        number, replicate, item = np.nonzero(counts)
        level = np.searchsorted(_EDGES, counts[number, replicate, item] / n_visits[first + number, item])
        np.add.at(tally.surveys, (replicate, item, level), 1)
        tally.detections[:] += counts.sum(axis=0)
    return tally


def _chi_square(surveys: np.ndarray, detections: np.ndarray) -> tuple[float, int]:
    """One item's, with its degrees of freedom: how far the data lies from the replicates, given the totals."""
    classes = np.add.reduceat(surveys, _class_starts(surveys[1:].mean(axis=0)), axis=1)
    if classes.shape[1] < 3:
        return 0.0, 0
    whole, n_whole = _distance(np.column_stack([classes, detections]))
    of_totals, n_totals = _distance(np.column_stack([classes.sum(axis=1), detections]))
    return max(whole - of_totals, 0), n_whole - n_totals


def _class_starts(expected: np.ndarray) -> list[int]:
    """Neighbouring levels are merged until each class expects enough surveys."""
    starts = [0]
    for level in range(1, len(expected)):
        if min(expected[starts[-1] : level].sum(), expected[level:].sum()) >= _FEWEST_EXPECTED:
            starts.append(level)
    return starts


def _distance(table: np.ndarray) -> tuple[float, int]:
    """Mahalanobis's, squared, of the first line from the others, with the number of ways in which those vary."""
    variances, directions = np.linalg.eigh(np.cov(table[1:], rowvar=False))
    varies = variances > 0.05
    deviations = (table[0] - table[1:].mean(axis=0)) @ directions
    return float(np.sum(deviations[varies] ** 2 / variances[varies])), int(varies.sum())
