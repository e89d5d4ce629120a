"""Fits side by side on the same held-out data."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from ppl_models.errors import DataError
from ppl_models.labels import as_index
from ppl_models.mmsg.predictor import Predictor
from ppl_models.scores import ratio, summarise
from ppl_models.zie.fit import ZIEFit


def compare(fits: Mapping[Hashable, Any], test: Any, *, baseline: bool = True, **options: Any) -> pd.DataFrame:
    """Each fit's `score` on `test`, best first.

    `difference` is the gap in log-likelihood to the best fit. Its standard error pairs the fits row by row,
    or document by document, so it is usually far smaller than that of either score.

    Args:
        baseline: add a row for predicting from training frequencies alone, named "popularity" or "frequency".
        options: passed on to `score`.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("`fits` must be a dict of name -> fit, with at least one fit.")
    kinds = [_kind(fit) for fit in fits.values()]
    if any(kind != kinds[0] for kind in kinds):
        raise DataError(
            "These fits do not score the same events. Compare fits of one family, trained on the same items "
            "or vocabulary. Skip-gram fits must share a window, and ZIE fits on text a zero weight."
        )
    by_row = {name: fit.score(test, **options).by_row for name, fit in fits.items()}
    if baseline:
        by_row = next(iter(fits.values()))._baselines(test, **options) | by_row
    table = pd.DataFrame([summarise(rows) for rows in by_row.values()], as_index(by_row))
    main = table.columns[0]
    table = table.sort_values(main, ascending=False, kind="stable")
    best = by_row[table.index[0]]
    gaps = [ratio(by_row[name][main] - best[main], best[f"n_{main}"]) for name in table.index]
    table[["difference", "difference_se"]] = gaps
    return table


def _kind(fit: Any) -> tuple[Any, ...]:
    """Equal for fits whose scores are comparable."""
    if isinstance(fit, Predictor):
        return "context words", frozenset(fit.vocabulary), fit.window
    if isinstance(fit, ZIEFit):
        return "cells", frozenset(fit.items), fit._text_objective
    raise TypeError(f"Expected a fit, not {type(fit).__name__}. Call the model's `fit` first.")
