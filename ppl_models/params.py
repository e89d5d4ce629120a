"""Named parameters, and priors that swap by site name."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.tree_util import Partial

from ppl_inference.svi import Start
from ppl_models.errors import some
from ppl_models.storage import FAMILIES, Missing, MissingPart

Prior: TypeAlias = dist.Distribution | Callable[[], dist.Distribution]
Shapes = Mapping[str, tuple[int, ...]]
MAX_PARAMETERS = 200_000_000


@dataclass(frozen=True)
class Param:
    """A parameter of a likelihood or an exposure model.

    Args:
        prior: a NumPyro distribution, which is broadcast to the parameter's shape, or a function that
            returns one and may sample its hyperparameters.
        dims: the axes, from "item", "covariate" and "dim". Without any, the parameter is a scalar.
    """

    prior: Prior
    dims: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_prior("a Param", self.prior)
        if isinstance(self.dims, str) or not set(self.dims) <= {"item", "covariate", "dim"}:
            raise ValueError(f"`dims` must be a tuple of 'item', 'covariate' and 'dim', not {self.dims!r}.")


def check_prior(site: str, prior: object) -> None:
    if isinstance(prior, Missing):
        raise MissingPart(f"The prior of {site} ({prior.name}) was not saved. Pass `priors=` to `load`.")
    if isinstance(prior, type) or not callable(prior):
        raise TypeError(
            f"The prior of {site} must be a NumPyro distribution, such as `dist.Normal(0, 1)`, "
            f"or a function that returns one, not {prior!r}."
        )
    if isinstance(prior, dist.Distribution) and prior.support.is_discrete:
        raise ValueError(f"The prior of {site} is discrete, and gradient methods need a continuous one.")


def check_priors(priors: Mapping[str, Prior], sites: list[str]) -> None:
    for site, prior in priors.items():
        if site not in sites:
            raise ValueError(f"This model has no site {site!r}. Its sites are {some(sites, len(sites))}.")
        check_prior(repr(site), prior)


def check_parameters(shapes: Shapes, advice: str) -> None:
    size = sum(math.prod(shape) for shape in shapes.values())
    if size > MAX_PARAMETERS:  # with the optimiser's state, and the few copies that early stopping keeps
        raise ValueError(f"{size:,} parameters would take about {size * 80 / 1e9:.0f} GB to fit. {advice}")


def as_arguments(priors: Mapping[str, Prior]) -> dict[str, Any]:
    """Priors as arguments of a compiled function.

    The numbers of the common families are traced, so that a new scale needs no new compilation.
    Anything else is compiled in, anew for each call of this function.
    """
    return {
        site: jax.tree.map(lambda x: np.asarray(x, np.float32), prior)
        if type(prior) in FAMILIES.values()
        else Partial(lambda prior=prior: prior if isinstance(prior, dist.Distribution) else prior())
        for site, prior in priors.items()
    }


def near_priors(start: Start, priors: Mapping[str, Prior]) -> Start:
    """Move each starting value to within two standard deviations of its prior's mean, where those are known.

    From further out, early stopping could end the fit before a firm prior had had its say.
    """
    values = dict(start.values)
    for site, prior in as_arguments(priors).items():
        if isinstance(prior, dist.Distribution) and not prior.event_shape:
            mean, reach = np.asarray(prior.mean), 2 * np.sqrt(prior.variance)
            _broadcast(site, prior, start.noise[site].shape)
            if np.isfinite(mean + reach).all():
                value = values.get(site, mean + start.noise[site])
                values[site] = np.clip(value, mean - reach, mean + reach).astype(np.float32)
    return start._replace(values=values)


def sample_sites(priors: Mapping[str, Prior], shapes: Shapes) -> dict[str, jax.Array]:
    """Sample each site from its prior, in a NumPyro program.

    A hyperparameter that several prior functions name is sampled once, and shared by them.
    """
    values, shared = {}, dict[str, Any]()
    for site, shape in shapes.items():
        if 0 in shape:  # NumPyro cannot sum the density of no numbers
            values[site] = jnp.zeros(shape)
            continue
        prior = priors[site]
        if not isinstance(prior, dist.Distribution):
            hidden = numpyro.handlers.block(hide=list(shared))
            with hidden, numpyro.handlers.substitute(data=dict(shared)), numpyro.handlers.trace() as trace:
                prior = prior()
            shared |= {name: s["value"] for name, s in trace.items() if s["type"] == "sample"}
        values[site] = numpyro.sample(site, _broadcast(site, prior, shape))
    return values


def _broadcast(site: str, prior: Any, shape: tuple[int, ...]) -> dist.Distribution:
    if not isinstance(prior, dist.Distribution):
        raise TypeError(f"The prior function of {site!r} must return a NumPyro distribution, not {prior!r}.")
    batch = shape[: len(shape) - len(prior.event_shape)]
    pairs = zip(reversed(prior.batch_shape), reversed(batch), strict=False)
    fits = len(prior.batch_shape) <= len(batch) and all(have in (1, need) for have, need in pairs)
    if not fits or batch + prior.event_shape != shape:
        raise ValueError(f"The prior of {site!r} has shape {prior.shape()}, which does not broadcast to {shape}.")
    return prior.expand(batch).to_event(len(batch))
