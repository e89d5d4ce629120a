"""The items that a basket lacks and is likeliest to hold."""

from collections.abc import Hashable, Iterable, Mapping, Set
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.posterior import Sites
from ppl_models.core.errors import preview, report
from ppl_models.core.labels import item_positions, largest, locate
from ppl_models.data.interactions import Interactions
from ppl_models.data.labelled import join_table, require_columns
from ppl_models.zie.evaluate import Evaluator, log_nonzero
from ppl_models.zie.schema import Schema


def recommend(
    evaluator: Evaluator, draws: list[Sites], basket: Any, n: int, covariates: Any, is_allowed: np.ndarray, lift: bool
) -> pd.Series:
    """See `ZIEFit.recommend`."""
    baskets, are_many = _as_rows(evaluator.schema, basket, covariates)
    rows = evaluator.schema.read_baskets(baskets)
    positions, probabilities = [np.empty(0, int)], [np.empty(0)]
    emptied = replace(rows, values=sparse.csr_array(rows.values.shape))
    if_empty = evaluator.tables(draws, emptied, log_nonzero)
    for part, (log_scores,) in evaluator.tables(draws, rows, log_nonzero):
        if lift:
            _, (log_baseline,) = next(if_empty)
            log_scores -= log_baseline
        log_scores[:, ~is_allowed] = -np.inf
        log_scores[(rows.values[part] + rows.mask[part]).nonzero()] = -np.inf
        for scores in log_scores:
            best = largest(scores, n)
            positions.append(best)
            probabilities.append(np.exp(scores[best]))

    index = rows.items[np.concatenate(positions)]
    if are_many:
        owners = baskets.rows.repeat([len(best) for best in positions[1:]])
        index = pd.MultiIndex.from_arrays([owners, index], names=[owners.name or "row", index.name or "item"])
    return pd.Series(np.concatenate(probabilities), index, name="lift" if lift else "probability")


def allowed_items(
    items: pd.Index, candidates: Iterable[Hashable] | None, exclude: Iterable[Hashable] | None
) -> np.ndarray:
    """Whether each item may be offered."""
    is_allowed = np.zeros(len(items), bool)
    is_allowed[item_positions(items, candidates, "candidates")] = True
    is_allowed[item_positions(items, [] if exclude is None else exclude, "exclude")] = False
    return is_allowed


def _as_rows(schema: Schema, basket: Any, covariates: Any) -> tuple[Interactions, bool]:
    """The baskets as rows, and whether they were given as many."""
    if isinstance(basket, Interactions):
        if covariates is not None:
            basket = copy(basket)
            basket.covariates = join_table(covariates, basket.rows, "covariates")
        return basket, True
    if isinstance(basket, str | pd.DataFrame) or not isinstance(basket, Iterable):
        raise TypeError(f"`basket` must be a list of labels, a list of such lists or Interactions: {basket!r:.40}.")
    if not isinstance(basket, Mapping | Set):
        basket = list(basket)
    members = basket.values() if isinstance(basket, Mapping) else basket
    are_many = any(isinstance(member, list | Set | Mapping | np.ndarray) for member in members)
    if not are_many and covariates is not None:
        is_table = isinstance(covariates, pd.DataFrame)
        covariates = covariates.reset_index(drop=True) if is_table else pd.DataFrame([dict(covariates)])
        require_columns(pd.DataFrame(columns=schema.columns), covariates, "the fit's covariates")
    of_cells = [column.name for column in schema.cell_columns]
    if covariates is not None and (named := [name for name in of_cells if name in covariates]):
        raise ValueError(f"{preview(named)} is a covariate of cells. Pass the baskets as `Interactions` that have it.")
    baskets = Interactions.from_baskets(basket if are_many else [basket], covariates)
    unused = [name for name in baskets.covariates if name not in schema.columns]
    if unused and not set(baskets.covariates) >= set(schema.columns) - set(of_cells):  # likely a misspelling
        report(f"The fit has no covariate {preview(unused)}. Its own that are not given take their training means.")
    locate(schema.items, baskets.items, "item")  # an unknown item is an error here, as it is likely a slip
    return baskets, are_many
