"""How well a fit recommends: hide some of each row's items, and see where they rank among those that it lacks."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.posterior import Sites
from ppl_models.core.errors import DataError
from ppl_models.core.scores import ratio
from ppl_models.data.interactions import Interactions
from ppl_models.zie.evaluate import Evaluator, log_nonzero

_METRICS = ["hit_rate", "precision", "recall", "ndcg"]


def score_ranking(
    evaluator: Evaluator, draws: list[Sites], data: Interactions, n: int, hide: float, is_allowed: np.ndarray, seed: int
) -> pd.DataFrame:
    """See `ZIEFit.score_ranking`."""
    rng = np.random.default_rng(seed)
    rows = evaluator.read(data)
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
        for name, scores in {"ZIE": log_probabilities, "popularity": evaluator.schema.counts.frequency}.items():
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
