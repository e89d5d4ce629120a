"""A program's latent sites as unconstrained vectors, laid out by whether they belong to one item or to all."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions import Distribution, ExpandedDistribution, Independent, biject_to, constraints

from ppl_inference.arrowhead import Vector
from ppl_inference.posterior import Sites, Start, init_to_start, param_from_start

Shapes = tuple[tuple[str, tuple[int, ...]], ...]


@dataclass(frozen=True)
class SiteLayout:
    """Where each site lies. The shapes are those of the unconstrained values.

    Attributes:
        local: the sites whose first axis is the item. Their shapes leave that axis out.
        shared: the other sites that have a distribution. The likelihood reads only the first `n_read` numbers.
        hyper: the constrained hyperparameters, such as scales. The likelihood reads none of them.
    """

    local: Shapes
    shared: Shapes
    hyper: Shapes
    n_read: int

    @classmethod
    def of(cls, values: Sites, local: Collection[str], hyper: Collection[str], read: Collection[str]) -> Self:
        shared = sorted((site for site in values if site not in (*local, *hyper)), key=lambda site: site not in read)
        return cls(
            tuple((site, values[site].shape[1:]) for site in local),
            tuple((site, values[site].shape) for site in shared),
            tuple((site, values[site].shape) for site in hyper),
            sum(values[site].size for site in shared if site in read),
        )

    @property
    def n_local(self) -> int:
        return sum(math.prod(shape) for _, shape in self.local)

    @property
    def n_shared(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shared)

    def positions(self, sites: Collection[str]) -> np.ndarray:
        """Where these lie among an item's own numbers followed by the shared ones."""
        shapes = self.local + self.shared
        return np.flatnonzero(np.repeat([site in sites for site, _ in shapes], [math.prod(x) for _, x in shapes]))

    def pack(self, values: Sites, n_items: int, batch: tuple[int, ...] = (), xp: Any = np) -> tuple[Vector, Any]:
        """The local and shared sites, and the hyperparameters. `batch` is the shape of any draws."""
        local = join(self.local, values, (*batch, n_items), xp)
        return Vector(local, join(self.shared, values, batch, xp)), join(self.hyper, values, batch, xp)

    def unpack(self, position: Vector, hyper: Any) -> dict[str, Any]:
        return _split(self.local, position.local) | _split(self.shared, position.shared) | _split(self.hyper, hyper)

    def by_item(self, log_densities: Mapping[str, Any], n_items: int) -> tuple[Any, Any]:
        """The sum of each item's own, and that of all the rest."""
        own = [site for site, _ in self.local if np.ndim(log_densities.get(site, 0))]
        of_items = sum((log_densities[site].reshape(n_items, -1).sum(axis=1) for site in own), np.zeros(n_items))
        return of_items, sum((values.sum() for site, values in log_densities.items() if site not in own), 0.0)


def join(shapes: Shapes, values: Sites, front: tuple[int, ...], xp: Any = np) -> Any:
    """Some sites, side by side along one last axis. `xp` is NumPy, or JAX's."""
    return xp.concatenate([xp.empty((*front, 0)), *(values[site].reshape(*front, -1) for site, _ in shapes)], -1)


def _split(shapes: Shapes, flat: Any) -> dict[str, Any]:
    values = {}
    start = 0
    for site, shape in shapes:
        stop = start + math.prod(shape)
        values[site] = flat[..., start:stop].reshape(flat.shape[:-1] + shape)
        start = stop
    return values


def run_at(model: Callable[[], Any], value_of: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    """The trace of a program. `value_of` gives a latent site's unconstrained value, which its message then keeps."""

    def constrained_value(site: dict[str, Any]) -> Any:
        if not _is_latent(site):
            return None
        site["unconstrained"] = value_of(site)
        return biject_to(_support(site))(site["unconstrained"])

    return handlers.trace(handlers.substitute(model, substitute_fn=constrained_value)).get_trace()


def constrain(model: Callable[[], Any], value_of: Callable[[dict[str, Any]], Any]) -> tuple[Sites, Sites]:
    """As `run_at`: the sites' own values, and the log density of each on the unconstrained scale.

    A log density keeps every axis along which its numbers are independent.
    """
    trace = run_at(model, value_of)
    log_densities: dict[str, Any] = {}
    for name, site in trace.items():
        if site["type"] == "sample":
            prior = elementwise(site["fn"])
            shape = site["fn"].shape()[: len(site["fn"].shape()) - prior.event_dim]
            log_prob = jax.numpy.broadcast_arrays(prior.log_prob(site["value"]), np.zeros(shape, np.float32))[0]
            log_densities[name] = log_prob if site["scale"] is None else site["scale"] * log_prob
            if _is_latent(site) and not is_real(prior.support):
                transform = biject_to(prior.support)
                log_densities[name] += transform.log_abs_det_jacobian(site["unconstrained"], site["value"])
    return {name: site["value"] for name, site in trace.items() if _is_latent(site)}, log_densities


def elementwise(distribution: Distribution) -> Distribution:
    """Without what `expand` and `to_event` wrapped around it."""
    while isinstance(distribution, Independent | ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def unconstrain(model: Callable[[], Any], start: Start) -> tuple[Sites, dict[str, bool]]:
    """The unconstrained value at which each site starts, and whether it is a sampled one over all real numbers."""

    def first_value(site: dict[str, Any]) -> Any:
        return param_from_start(site, start) if site["type"] == "param" else init_to_start(site, start=start)

    trace = handlers.trace(handlers.substitute(handlers.seed(model, 0), substitute_fn=first_value)).get_trace()
    latent = {name: site for name, site in trace.items() if _is_latent(site)}
    free = {name: biject_to(_support(x)).inv(jax.numpy.asarray(x["value"], float)) for name, x in latent.items()}
    return free, {name: x["type"] == "sample" and is_real(_support(x)) for name, x in latent.items()}


def is_real(support: Any) -> bool:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support == constraints.real


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] in ("sample", "param") and not site.get("is_observed")


def _support(site: dict[str, Any]) -> Any:
    if site["type"] == "sample":
        return elementwise(site["fn"]).support
    return site["kwargs"].get("constraint", constraints.real)
