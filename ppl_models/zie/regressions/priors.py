"""The default priors of the items' regressions, under which the items learn from each other."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_models.storage.records import saved_as

_SPREAD = 2.0
MEAN_SCALE = 3.0


@saved_as("population")
@dataclass(frozen=True)
class Population:
    """The default prior of the regressions: the items' values are normal, at a scale that is learnt for each column.

    Attributes:
        has_mean: whether they have a learnt mean too, or else lie around 0.
        is_positive: whether that holds of their logarithms.
        scales, mean_scales: where there are smooths or groups, the scale of each column and of its mean. A number is
            fixed, and the columns that have one name share a learnt scale.
        size: how many times wider than usual the priors of the scale and the mean are.
    """

    is_by_item: bool = True
    has_mean: bool = True
    is_positive: bool = False
    scales: tuple[str | float, ...] = ()
    mean_scales: tuple[str | float, ...] = ()
    size: float = 1.0

    def __call__(self, site: str, shape: tuple[int, ...]) -> dist.Distribution:
        columns = shape[1:] if self.is_by_item else ()
        mean = 0.0
        if self.scales:
            scale = _scales(f"{site}_scale", self.scales)
        else:
            scale = numpyro.sample(f"{site}_scale", dist.HalfNormal(self.size * _SPREAD).expand(columns))
        if self.has_mean:
            mean_scale = _scales(f"{site}_mean_scale", self.mean_scales) if self.mean_scales else self.size * MEAN_SCALE
            mean = numpyro.sample(f"{site}_mean", dist.Normal(0.0, mean_scale).expand(columns))
        return (dist.LogNormal if self.is_positive else dist.Normal)(mean, scale)


def _scales(site: str, of_columns: tuple[str | float, ...]) -> Array:
    names = learnt_scales(of_columns)
    learnt = jnp.asarray(numpyro.sample(site, dist.HalfNormal(_SPREAD).expand([len(names)])))
    positions = np.array([names.index(x) if isinstance(x, str) else 0 for x in of_columns])
    fixed = np.array([0 if isinstance(x, str) else x for x in of_columns], np.float32)
    return jnp.where(fixed > 0, fixed, learnt[positions])


def learnt_scales(of_columns: tuple[str | float, ...]) -> list[str]:
    """Their names, each once."""
    return [x for x in dict.fromkeys(of_columns) if isinstance(x, str)]
