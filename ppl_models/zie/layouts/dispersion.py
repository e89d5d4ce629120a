"""Whether counts vary more than Poisson counts do. Zeros are left out, as exposure explains those."""

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, lambertw

from ppl_models.data.covariates import Gather

_LEAST_RATIO = 2.0  # the rest of the row can explain nearly this much
_P_VALUE = 1e-3


def overdispersion(counts: sparse.csr_array, gather: Gather) -> float | None:
    """Pearson's ratio against a zero-truncated Poisson for each item, if it is large beyond doubt."""
    own = np.array([np.bincount(counts.indices, counts.data**power, counts.shape[1]) for power in range(3)])
    sums = np.sum(gather(own), axis=0)
    n, total, squares = sums[:, (sums[0] > 1) & (sums[1] > sums[0])]  # an item that is always 1 tells nothing
    if not len(n):
        return None
    mean = total / n
    rate = mean + lambertw(-mean * np.exp(-mean)).real  # solves mean = rate / (1 - exp(-rate))
    variance = mean * (1 + rate - mean)
    pearson, freedom = np.sum((squares - n * mean**2) / variance), np.sum(n - 1)
    is_large = pearson / freedom > _LEAST_RATIO and chdtrc(freedom, pearson) < _P_VALUE
    return float(pearson / freedom) if is_large else None
