"""Recommend the items that a basket is likeliest to hold, and score that by where hidden items rank."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from copy import copy
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy import sparse

from ppl_inference.arguments import check_type
from ppl_inference.posterior import Sites
from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import item_positions, largest, locate
from ppl_models.core.scores import ratio
from ppl_models.data.baskets import count_baskets
from ppl_models.data.interactions import Interactions, recorded_part, take_rows
from ppl_models.data.labelled import by_id, join_table, require_columns
from ppl_models.zie.answers.fitted_models import FittedModels
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.evaluate import Evaluator, log_nonzero
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.layouts.rows import Rows

_METRICS = ["hit_rate", "precision", "recall", "ndcg"]


def recommend(
    models: FittedModels, basket: Any, n: int, covariates: Any, is_allowed: np.ndarray, lift: bool
) -> pd.Series:
    """See `ZIEFit.recommend`."""
    evaluator = models.evaluator
    draws = models.predictive_draws
    of_units = evaluator.margins.unit_columns if evaluator.margins else []
    baskets, are_many = _as_rows(evaluator.encoder, of_units, basket, covariates)
    is_new = bool(of_units) and not isinstance(basket, Interactions)  # so no label may pass for a training row's
    every_row = np.arange(len(baskets))
    rows = evaluator.read_baskets(take_rows(baskets, every_row, "new " + baskets.rows.map(str)) if is_new else baskets)
    if evaluator.encoder.layout.zeros_are_data:  # for text, a basket is a window, which may hold a word twice
        evaluator.check(rows)
    positions = [np.empty(0, int)]
    probabilities = [np.empty(0)]
    usual = _log_usual_chances(evaluator, draws, rows)
    for part, (log_scores,) in evaluator.tables(draws, rows, log_nonzero):
        if lift:
            log_scores -= next(usual)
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


class _WithAverageItems(BatchedProgram):
    """Each item of a basket counts as the average item, so that only the basket's size is left of it."""

    def vectors(self, p: Params) -> tuple[Array, Array]:
        embedding, context = super().vectors(p)
        average = jnp.average(context, axis=-2, weights=p["item frequency"], keepdims=True)
        return embedding, jnp.broadcast_to(average, context.shape)


def _log_usual_chances(evaluator: Evaluator, draws: list[Sites], rows: Rows) -> Iterator[np.ndarray]:
    """For each batch, each item's chance beside as many average items. For text, it is that in an empty window."""
    if evaluator.encoder.layout.zeros_are_data:
        evaluator = Evaluator(_WithAverageItems(**vars(evaluator.program)), evaluator.encoder)
        draws = [{**draw, "item frequency": evaluator.encoder.counts.frequency} for draw in draws]
    else:
        rows = replace(rows, values=sparse.csr_array(rows.values.shape))
    return (table for _, (table,) in evaluator.tables(draws, rows, log_nonzero))


def allowed_items(
    items: pd.Index, candidates: Iterable[Hashable] | None, exclude: Iterable[Hashable] | None
) -> np.ndarray:
    """Whether each item may be offered."""
    is_allowed = np.zeros(len(items), bool)
    is_allowed[item_positions(items, candidates, "candidates")] = True
    is_allowed[item_positions(items, [] if exclude is None else exclude, "exclude")] = False
    return is_allowed


def _as_rows(encoder: Encoder, of_units: list[Hashable], basket: Any, covariates: Any) -> tuple[Interactions, bool]:
    """The baskets as rows, and whether they were given as many."""
    if isinstance(basket, Interactions):
        if covariates is not None:
            basket = copy(basket)
            basket.covariates = _checked(encoder, of_units, join_table(covariates, basket.rows, "covariates"))
        return recorded_part(basket), True
    if isinstance(basket, str | pd.DataFrame) or not isinstance(basket, Iterable):
        raise TypeError(f"`basket` must be a list of labels, a list of such lists or Interactions: {basket!r:.40}.")
    if not isinstance(basket, Mapping | Set | pd.Series):
        basket = list(basket)
    are_many = any(isinstance(member, list | Set | Mapping | np.ndarray | pd.Series) for _, member in by_id(basket))
    if not are_many:
        basket = [basket]
        covariates = None if covariates is None else _one_line([*encoder.columns, *of_units], covariates)
    matrix, ids, items = count_baskets(basket, encoder.items)
    baskets = Interactions(matrix, ids, items, covariates)
    _checked(encoder, of_units, baskets.covariates)
    locate(encoder.items, baskets.items, "item")  # an unknown item is an error here, as it is likely a slip
    return baskets, are_many


def _one_line(known: list[Hashable], covariates: Any) -> pd.DataFrame:
    check_type("covariates", covariates, Mapping | pd.Series | pd.DataFrame, "a dict of name -> value, for one basket")
    is_table = isinstance(covariates, pd.DataFrame)
    line = covariates.reset_index(drop=True) if is_table else pd.DataFrame([dict(covariates)])
    if len(line) != 1:
        raise DataError(f"`covariates` has {len(line):,} lines for one basket. Give it one, or pass a list of baskets.")
    require_columns(pd.DataFrame(columns=known), line, "the fit's covariates")
    return line


def _checked(encoder: Encoder, of_units: list[Hashable], covariates: pd.DataFrame) -> pd.DataFrame:
    """A table may have further columns. But not while one of the fit's is missing, as it is then likely misspelt."""
    of_cells = [column.name for column in encoder.cell_columns]
    if named := [name for name in of_cells if name in covariates]:
        raise ValueError(f"{preview(named)} is a covariate of cells. Pass the baskets as `Interactions` that have it.")
    if not set(covariates) >= set(encoder.columns) - set(of_cells):
        require_columns(pd.DataFrame(columns=[*encoder.columns, *of_units]), covariates, "the fit's covariates")
    return covariates


def score_ranking(
    evaluator: Evaluator, draws: list[Sites], data: Interactions, n: int, hide: float, is_allowed: np.ndarray, seed: int
) -> pd.DataFrame:
    """See `ZIEFit.score_ranking`."""
    rng = np.random.default_rng(seed)
    rows = evaluator.read_recorded(data)
    values = rows.values.sorted_indices()
    hidden = _hide(values, hide, is_allowed, rng)
    is_scored = np.diff(hidden.indptr) > 0
    if not is_scored.any():
        raise DataError("No row has an item to hide and another to go by. Use rows with at least two items.")
    rows = replace(rows, values=values - hidden)

    tie_order = rng.permutation(rows.n_items)
    by_row: dict[str, list[np.ndarray]] = {"ZIE": [], "popularity": []}
    for part, (log_probabilities,) in evaluator.tables(draws, rows, log_nonzero):
        is_offered = is_allowed & ((rows.values[part] + rows.mask[part]).toarray() == 0)
        is_hidden = hidden[part].toarray() > 0
        for name, scores in {"ZIE": log_probabilities, "popularity": evaluator.encoder.counts.frequency}.items():
            order = np.argsort(-np.where(is_offered, scores, -np.inf)[:, tie_order], axis=1, kind="stable")
            hits = np.take_along_axis(is_hidden, tie_order[order[:, :n]], axis=1)
            by_row[name].append(_metrics(hits, is_hidden.sum(axis=1), n))

    table = {}
    for name, chunks in by_row.items():
        figures = {
            metric: ratio(x, is_scored, rows.unit) for metric, x in zip(_METRICS, np.hstack(chunks), strict=True)
        }
        table[name] = {metric: mean for metric, (mean, _) in figures.items()}
        table[name] |= {f"{metric}_se": error for metric, (_, error) in figures.items()}
    return pd.DataFrame(table).T.assign(n_rows=is_scored.sum())


def _hide(values: sparse.csr_array, share: float, is_allowed: np.ndarray, rng: np.random.Generator) -> sparse.csr_array:
    """That share of each row's allowed items: at least one, and never the row's last item."""
    sizes = np.diff(values.indptr)
    row = np.repeat(np.arange(len(sizes)), sizes)
    may_hide = is_allowed[values.indices]
    n_hidden = np.minimum(np.maximum(np.round(share * np.bincount(row, may_hide, len(sizes))), 1), sizes - 1)
    order = np.lexsort((rng.random(len(row)), ~may_hide, row))
    place = np.argsort(order) - values.indptr[row]  # in its row's random order
    hidden = values.copy()
    hidden.data *= may_hide & (place < n_hidden[row])
    hidden.eliminate_zeros()
    return hidden


def _metrics(hits: np.ndarray, n_hidden: np.ndarray, n: int) -> np.ndarray:
    """(metrics, rows), from whether each of a row's top items was a hidden one."""
    discounts = 1 / np.log2(2 + np.arange(hits.shape[1]))
    best = np.cumsum(discounts)[np.clip(n_hidden, 1, len(discounts)) - 1]
    found = hits.sum(axis=1)
    return np.array([found > 0, found / n, found / np.maximum(n_hidden, 1), hits @ discounts / best])
