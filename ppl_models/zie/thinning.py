"""How far an item's vector moves when most of its observations go missing: the paper's Table 3."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import logit

from ppl_models.data.interactions import Interactions
from ppl_models.labels import locate
from ppl_models.storage import require_whole

if TYPE_CHECKING:
    from ppl_models.zie.fit import ZIEFit


def stability(fit: "ZIEFit", item: Hashable, keep: Iterable[float], seed: int) -> pd.DataFrame:
    if not isinstance(data := fit.data, Interactions):
        raise ValueError("Thinning is for a fit to a matrix, and this one is to a corpus.")
    require_whole(fit.method)
    (j,) = locate(fit.items, [item], "item")
    cells = np.random.default_rng(seed).permutation(np.flatnonzero(data.matrix.indices == j))
    presence, mean = _induced(fit, j)
    results = {}
    for share in keep:
        if not 0 < share <= 1:
            raise ValueError(f"`keep` holds shares of the item's non-zeros, above 0 and up to 1, not {share!r}.")
        matrix, n_kept = data.matrix.copy(), max(round(share * len(cells)), 1)
        matrix.data[cells[n_kept:]] = 0
        thinned = Interactions(matrix, data.rows, data.items, data.covariates, mask=data.mask)
        new_presence, new_mean = _induced(fit.model.fit(thinned, fit.method, fit.seed), j)
        divergence = (presence - new_presence) * (logit(presence) - logit(new_presence))
        results[share] = n_kept, divergence.mean(), np.abs(mean - new_mean).mean()
    table = pd.DataFrame.from_dict(results, orient="index", columns=["nonzeros", "presence_kl", "mean_change"])
    return table.rename_axis("keep")


def _induced(fit: "ZIEFit", j: int) -> tuple[np.ndarray, np.ndarray]:
    """P(x > 0) and the mean of every other item, if exposed, in a row that holds only item j, once."""
    p, items = fit._posterior.point, np.arange(len(fit.items))
    eta = p["embedding"] @ p["context"][j] + p.get("intercept", 0)
    base = fit._program.likelihood.distribution(jnp.asarray(eta), items, p)
    presence = -np.expm1(np.asarray(base.log_prob(0), float))
    return np.delete(presence.clip(1e-12, 1 - 1e-12), j), np.delete(np.asarray(base.mean, float), j)
