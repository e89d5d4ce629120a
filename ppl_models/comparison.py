"""Fits side by side on the same held-out data."""

from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.jobs import run_all
from ppl_inference.settings import check_count
from ppl_models.errors import DataError, quietly, report, some
from ppl_models.labels import as_index
from ppl_models.mmsg.predictor import Predictor
from ppl_models.scores import ratio, summarise
from ppl_models.views import Model
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.schema import row_labels


def compare(fits: Mapping[Any, Any], test: Any, *, baseline: bool = True, **options: Any) -> pd.DataFrame:
    """Each fit's `score` on `test`, best first.

    `difference` is the gap in log-likelihood to the best fit. Its standard error pairs the fits row by row,
    or document by document, so it is usually far smaller than that of either score.

    Args:
        baseline: add a row for predicting from training frequencies alone, named "popularity" or "frequency".
        options: passed on to `score`.
    """
    return _table(_by_row(fits, test, baseline, **options))


def cross_validate(
    models: Mapping[Any, Any],
    data: Any,
    folds: int = 5,
    *,
    method: Any = None,
    seed: int = 0,
    baseline: bool = True,
    executor: Executor | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The table of `compare`, with every row or document scored by fits that did not see it.

    `method` is one for all the models, or a dict of name -> method. The standard errors treat rows as
    independent, and leave out the variation between the folds' fits. `executor` runs the folds.
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("`models` must be a dict of name -> model, with at least one model.")
    if wrong := [name for name, model in models.items() if not isinstance(model, Model)]:
        raise TypeError(f"`models` must hold models such as `ZIE()`, and not classes or fits. See {some(wrong)}.")
    if isinstance(method, Mapping) and (unknown := [name for name in method if name not in models]):
        raise ValueError(f"`method` names {some(unknown)}, but the models are {some(list(models))}.")
    check_count("folds", folds, least=2)
    if folds > len(data):
        raise DataError(f"{folds} folds need as many rows or documents, and there are {len(data)}. Lower `folds`.")
    methods = method if isinstance(method, Mapping) else dict.fromkeys(models, method)
    fold, options = np.random.default_rng(seed).permutation(len(data)) % folds, {**options, "baseline": baseline}
    results = run_all([partial(_fold, models, methods, seed, options, data, fold == k) for k in range(folds)], executor)
    for message in dict.fromkeys(message for _, messages in results for message in messages):
        report(message)
    return _table({name: pd.concat([by_row[name] for by_row, _ in results]) for name in results[0][0]})


def _fold(
    models: Mapping[Any, Any],
    methods: Mapping[Any, Any],
    seed: int,
    options: dict[str, Any],
    data: Any,
    held: np.ndarray,
) -> tuple[dict[Any, pd.DataFrame], list[str]]:
    with quietly() as messages:
        train, test = (data.select(row_labels(data)[chosen]) for chosen in (~held, held))
        fits = {name: model.fit(train, methods.get(name), seed) for name, model in models.items()}
        try:
            return _by_row(fits, test, **options), messages
        except DataError as error:
            raise DataError(f"In scoring one fold with fits to the others: {error}") from error


def _by_row(fits: Mapping[Any, Any], test: Any, baseline: bool, **options: Any) -> dict[Any, pd.DataFrame]:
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
        with quietly():  # the fits have reported on this data already
            baselines = next(iter(fits.values()))._baselines(test, **options)
        if taken := [name for name in baselines if name in fits]:
            raise ValueError(f"{some(taken)} is the baseline's name. Rename that fit, or pass `baseline=False`.")
        by_row = baselines | by_row
    return by_row


def _table(by_row: dict[Any, pd.DataFrame]) -> pd.DataFrame:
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
