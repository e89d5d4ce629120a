"""Starting values, and the NumPyro initialisation strategy that takes them."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from numpyro.distributions import biject_to

from ppl_inference.posterior import Sites


class Start(NamedTuple):
    """Where to begin. A site starts at its value if its prior allows that, and else at its noise.

    Noise is unconstrained, and is mapped to the prior's support. A site that has neither takes noise of 0.
    """

    values: Sites
    noise: Sites


def init_to_start(site: dict[str, Any] | None = None, *, start: Start) -> Any:
    """Like NumPyro's `init_to_value`, this returns itself as a function of the site when it is given none."""
    if site is None:
        return partial(init_to_start, start=start)
    if site["type"] != "sample" or site["is_observed"] or site["fn"].support.is_discrete:
        return None
    name, support = site["name"], site["fn"].support
    to_support = biject_to(support)
    shape = to_support.inverse_shape(site["fn"].shape())
    from_noise = to_support(jnp.resize(start.noise.get(name, jnp.zeros(())), shape))
    if name not in start.values:
        return from_noise
    is_allowed = jnp.all(support(start.values[name]))
    return jnp.where(is_allowed, start.values[name], from_noise)


def param_from_start(site: dict[str, Any], start: Start) -> Any:
    """For `handlers.substitute`: the start of a `numpyro.param`, which no initialisation strategy reaches."""
    return start.values.get(site["name"]) if site["type"] == "param" else None
