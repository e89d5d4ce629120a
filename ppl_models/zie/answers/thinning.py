"""How far an item's vector moves when most of its observations go missing: the paper's Table 3."""

from collections.abc import Callable, Hashable, Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jax import Array
from scipy.special import logit

from ppl_inference.posterior import Sites
from ppl_models.core.labels import as_index, locate, one_or_many
from ppl_models.data.interactions import Interactions, with_matrix
from ppl_models.zie.parts.distribution import ZeroInflated
from ppl_models.zie.training.evaluate import Evaluator


class Companions(NamedTuple):
    """What a row that holds only one item, once, predicts of every other item, if that is exposed."""

    presence: np.ndarray
    mean: np.ndarray


def companions(evaluator: Evaluator, point: Sites, item: Hashable) -> Companions:
    """The row has typical covariates, and is in the largest group."""
    encoder = evaluator.encoder
    covariates = None
    if encoder.groups is not None:
        covariates = {encoder.groups.column: [encoder.groups.levels[encoder.groups.shares.argmax()]]}
    rows = evaluator.read_baskets(Interactions([[1]], items=as_index([item]), covariates=covariates))
    ((_, tables),) = evaluator.tables([point], rows, _log_presence_if_exposed, _log_mean_if_exposed)
    presence, mean = (np.delete(np.exp(table[0], dtype=float), encoder.items.get_loc(item)) for table in tables)
    return Companions(presence.clip(1e-12, 1 - 1e-12), mean)


def stability(
    data: Interactions,
    item: Hashable,
    keep: Iterable[float],
    seed: int,
    refitted: Callable[[Interactions | None], Companions],
) -> pd.DataFrame:
    """The table of `ZIEFit.stability`. `refitted` gives the companions in a refit, or for None in the fit itself."""
    (column,) = locate(data.items, [item], "item")
    shares: list[Any] = list(one_or_many(keep))
    for share in shares:
        if not isinstance(share, Real) or not 0 < float(share) <= 1:
            raise ValueError(f"`keep` holds shares of the item's non-zeros, above 0 and up to 1, not {share!r}.")
    cells = np.random.default_rng(seed).permutation(np.flatnonzero(data.matrix.indices == column))
    before = refitted(None)
    results = {}
    for share in shares:
        n_kept = max(round(share * len(cells)), 1)
        matrix = data.matrix.copy()
        matrix.data[cells[n_kept:]] = 0
        after = refitted(with_matrix(data, matrix))
        symmetric_kl = (before.presence - after.presence) * (logit(before.presence) - logit(after.presence))
        results[share] = n_kept, symmetric_kl.mean(), np.abs(before.mean - after.mean).mean()
    table = pd.DataFrame.from_dict(results, orient="index", columns=["nonzeros", "presence_kl", "mean_change"])
    return table.rename_axis("keep")


def _log_presence_if_exposed(cell: ZeroInflated, value: Any) -> Array:
    return cell.log_prob_nonzero_if_exposed()


def _log_mean_if_exposed(cell: ZeroInflated, value: Any) -> Array:
    return cell.log_mean_if_exposed()
