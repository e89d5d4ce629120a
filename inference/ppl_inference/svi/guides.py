"""The guides that stand for a posterior. MAP is SVI with a guide that is a point mass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer import autoguide

from ppl_inference.methods import SVI, Minibatch
from ppl_inference.posterior import Sites
from ppl_inference.sites import is_real

PointMass = autoguide.AutoDelta
MeanField = partial(autoguide.AutoNormal, init_scale=0.03)
_READ_THE_DENSITY = (autoguide.AutoLaplaceApproximation, autoguide.AutoDAIS, autoguide.AutoSemiDAIS)
_MEDIAN_DRAWS = 101


def guide_for(method: Minibatch) -> Callable[..., Any]:
    """The function that makes the method's guide."""
    if isinstance(method, SVI):
        return method.guide or MeanField
    return PointMass


def check_guide(guide: Any) -> None:
    """A guide is built on the program without its data, so it must not look at the program's density."""
    for part in guide if isinstance(guide, autoguide.AutoGuideList) else [guide]:
        if isinstance(part, _READ_THE_DENSITY):
            raise ValueError(
                f"{type(part).__name__} reads the density of all the data at once, and `SVI` gives it minibatches, "
                "so its spread would be the prior's. Use `AutoLowRankMultivariateNormal`, or `NUTS()`."
            )


def median(guide: Any, params: Sites) -> dict[str, Any]:
    """Each site's median. A flow has no formula for it, so there it is taken from draws."""
    try:
        return guide.median(params)
    except NotImplementedError:
        draws = guide.sample_posterior(jax.random.key(0), params, sample_shape=(_MEDIAN_DRAWS,))
        return {site: jnp.median(values, axis=0) for site, values in draws.items()}


def normal_spreads(guide: autoguide.AutoNormal, params: Sites) -> Sites:
    """The standard deviations of a mean-field guide, for the sites that it does not transform."""
    spreads = {}
    for name, site in guide.prototype_trace.items():
        if site["type"] == "sample" and not site["is_observed"] and is_real(site["fn"].support):
            spreads[name] = params[f"{name}_auto_scale"]
    return spreads
