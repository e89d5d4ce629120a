"""Begin a fit where its priors allow.

Early stopping watches the validation score, which knows nothing of the priors. From a start far outside a firm
prior, the score would fall as the prior took hold, and the fit would end before the prior had taken effect.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from ppl_inference.posterior import Start, init_to_start, param_from_start
from ppl_inference.runtime.executors import thread_safe
from ppl_models.core.priors import Prior, sample_sites

_MOST_DRAWS = 1000
_FEWEST_DRAWS = 8
_DRAWN_NUMBERS = 2**22


class _Bulk(NamedTuple):
    """Where about 95% of a prior lies."""

    lower: np.ndarray
    centre: np.ndarray
    upper: np.ndarray


@thread_safe
def near_priors(start: Start, priors: Mapping[str, Prior]) -> Start:
    """Move the start of each of these sites into the bulk of its prior, given the start of its hyperparameters."""
    values = dict(start.values)

    def choose(site: dict[str, Any]) -> Any:
        if site["type"] != "sample" or site["is_observed"]:
            return param_from_start(site, start)
        name = site["name"]
        prior = site["fn"]
        bulk = _bulk(prior)
        if bulk is None:
            return init_to_start(site, start=start)
        if name in priors:
            wanted = start.values.get(name, bulk.centre + start.noise[name])
        else:  # a hyperparameter
            wanted = init_to_start(site, start=start)
        clipped = np.clip(wanted, bulk.lower, bulk.upper)
        values[name] = np.where(_is_supported(prior, clipped), clipped, bulk.centre).astype(np.float32)
        return values[name]

    shapes = {site: noise.shape for site, noise in start.noise.items() if site in priors}
    with handlers.substitute(substitute_fn=choose):
        sample_sites(priors, shapes)
    return Start(values, start.noise)


def _unexpanded(prior: dist.Distribution) -> dist.Distribution:
    while isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        prior = prior.base_dist
    return prior


def _is_supported(prior: dist.Distribution, values: np.ndarray) -> np.ndarray:
    """Whether each number is allowed. The answer broadcasts against `values`."""
    prior = _unexpanded(prior)
    by_event = np.asarray(prior.support(values))
    return by_event.reshape(by_event.shape + (1,) * len(prior.event_shape))


def _bulk(prior: dist.Distribution) -> _Bulk | None:
    """Two standard deviations around the mean, or else quantiles of draws. An improper prior has neither."""
    prior = _unexpanded(prior)
    with suppress(NotImplementedError):
        mean = np.asarray(prior.mean)
        reach = 2 * np.sqrt(prior.variance)
        if np.isfinite(mean + reach).all():
            return _Bulk(mean - reach, mean, mean + reach)
    with suppress(NotImplementedError):
        n_draws = np.clip(_DRAWN_NUMBERS // math.prod(prior.shape()), _FEWEST_DRAWS, _MOST_DRAWS)
        draws = prior.sample(jax.random.key(0), (int(n_draws),))
        return _Bulk(*np.quantile(draws, [0.025, 0.5, 0.975], axis=0))
    return None
