"""Fits side by side on the same held-out data."""

import inspect
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count, check_flag, check_type
from ppl_inference.runtime.executors import run_all
from ppl_inference.runtime.progress import showing
from ppl_models.core.errors import DataError, preview, quietly, report
from ppl_models.core.labels import as_index
from ppl_models.core.scores import ratio, summarise
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions, recorded_part
from ppl_models.data.levels import UnseenLevel
from ppl_models.data.resampling import row_labels, unit_codes
from ppl_models.fitting.base import Fit, Model, never_saved


def compare(fits: Mapping[Any, Any], test: Any, *, baseline: bool = True, **options: Any) -> pd.DataFrame:
    """Score several fits on the same held-out data.

    Args:
        fits: a dict of name -> fit, all of one family.
        test: the held-out data.
        baseline: add a row for predicting from training frequencies alone, named "popularity" or "frequency".
        options: passed on to `score`.

    Returns:
        Each fit's scores, best first. `difference` is the gap in log-likelihood to the best fit. Its standard error
        pairs the fits row by row, or document by document, so it is usually far smaller than that of either score.

    Example:
        >>> train, test = ppl.simulate_corpus().corpus.split(test=0.2)
        >>> list(ppl.compare({"counts": ppl.SkipGramTopicModel().fit(train)}, test).index)
        ['counts', 'frequency']
    """
    check_flag("baseline", baseline)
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
    """Compare models, with every row or document scored by fits that did not see it.

    Args:
        models: a dict of name -> model, all of one family.
        data: a matrix of counts, or a corpus.
        folds: how many parts the data is cut into. Each model is fitted once for each. A `unit` is never cut.
        method: one for all the models, or a dict of name -> method.
        seed: decides the folds, and seeds the fits.
        baseline, options: as for `compare`.
        executor: runs the folds.

    Returns:
        The table of `compare`. Its standard errors treat rows or units as independent, and leave out the variation
        between the folds' fits.
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("`models` must be a dict of name -> model, with at least one model.")
    if wrong := [name for name, model in models.items() if not isinstance(model, Model)]:
        raise TypeError(f"`models` must hold models such as `ZIE()`, and not classes or fits. See {preview(wrong)}.")
    methods = method if isinstance(method, Mapping) else dict.fromkeys(models, method)
    if unknown := [name for name in methods if name not in models]:
        raise ValueError(f"`method` names {preview(unknown)}, but the models are {preview(list(models))}.")
    check_type("data", data, Interactions | Corpus, "Interactions or a Corpus")
    check_count("folds", folds, least=2)
    check_count("seed", seed, least=0)
    check_flag("baseline", baseline)
    data = recorded_part(data) if isinstance(data, Interactions) else data
    units = unit_codes(data)
    n_units = units.max(initial=-1) + 1
    if folds > n_units:
        raise DataError(f"{folds} folds need as many rows, documents or units, and there are {n_units}. Lower `folds`.")

    models = {name: model.decided_on(data) for name, model in models.items()}
    fold_of_row = (np.random.default_rng(seed).permutation(n_units) % folds)[units]
    run_fold = partial(_fold, models, methods, seed, {**options, "baseline": baseline}, data)
    results = run_all([partial(run_fold, fold_of_row == fold) for fold in range(folds)], executor)
    scores, reports = zip(*results, strict=True)
    for message in dict.fromkeys(chain.from_iterable(reports)):
        report(message)
    return _table({name: pd.concat([of_fold[name] for of_fold in scores]) for name in scores[0]})


def _fold(
    models: Mapping[Any, Any],
    methods: Mapping[Any, Any],
    seed: int,
    options: dict[str, Any],
    data: Any,
    is_test: np.ndarray,
) -> tuple[dict[Any, pd.DataFrame], list[str]]:
    """Each fit's scores on the `is_test` rows, and what was reported on the way. A worker's reports would go unseen."""
    with quietly() as messages, never_saved():
        train, test = (data.select(row_labels(data)[chosen]) for chosen in (~is_test, is_test))
        fits = {name: model.fit(train, methods.get(name), seed) for name, model in models.items()}
        while True:
            try:
                return _by_row(fits, test, **options), messages
            except DataError as error:
                if not isinstance(error, UnseenLevel) or row_labels(test).isin(error.rows).all():
                    raise DataError(f"In scoring one fold with fits to the others: {error}") from error
                report(f"Rows with a level that no other fold has are not scored: {preview(error.rows.unique())}.")
                test = test.select(row_labels(test).drop(error.rows.unique()))


def _by_row(fits: Mapping[Any, Any], test: Any, baseline: bool, **options: Any) -> dict[Any, pd.DataFrame]:
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("`fits` must be a dict of name -> fit, with at least one fit.")
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise TypeError(
                f"Expected a fit, not {type(fit).__name__}, as `fits[{name!r}]`. "
                "Call the model's `fit` first, or open a file with `ppl.load`."
            )
        _check_options(fit, options)
    if len({fit.evaluator.scored_events for fit in fits.values()}) > 1:
        raise DataError(
            "These fits do not score the same events. Compare fits of one family, trained on the same items "
            "or vocabulary. Skip-gram fits must share a window, and ZIE fits on text a zero weight. "
            "The density of an amount cannot be set against the probability of a count."
        )
    by_row = {name: fit.score(test, **options).by_row for name, fit in fits.items()}
    if baseline:
        first = next(iter(fits.values()))
        with quietly(), showing(first.progress):  # the fits have reported on this data already
            baselines = first.evaluator.baselines(test, **options)
        if taken := [name for name in baselines if name in fits]:
            raise ValueError(f"{preview(taken)} is the baseline's name. Rename that fit, or pass `baseline=False`.")
        by_row = baselines | by_row
    return by_row


def _check_options(fit: Any, options: Mapping[str, Any]) -> None:
    _, *known = inspect.signature(fit.score).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in known):
        return
    names = [parameter.name for parameter in known]
    if unknown := [name for name in options if name not in names]:
        taken = preview(names) or "nothing but the data"
        raise TypeError(f"Unknown argument {preview(unknown)}. It would go to the fits' `score`, which takes {taken}.")


def _table(by_row: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    table = pd.DataFrame([summarise(rows) for rows in by_row.values()], as_index(by_row))
    main = table.columns[0]
    table = table.sort_values(main, ascending=False, kind="stable")
    best = by_row[table.index[0]]
    gaps = [ratio(by_row[name][main] - best[main], best[f"n_{main}"], best.get("unit")) for name in table.index]
    table[["difference", "difference_se"]] = gaps
    return table
