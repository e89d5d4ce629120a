"""A program's latent sites as unconstrained vectors, laid out by whether they belong to one item or to all."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.infer.util import compute_log_probs

from ppl_inference.arrowhead import Vector
from ppl_inference.posterior import Sites, Start, init_to_start, param_from_start

Shapes = tuple[tuple[str, tuple[int, ...]], ...]


@dataclass(frozen=True)
class SiteLayout:
    """Where each site lies. The shapes are those of the unconstrained values.

    Attributes:
        local: the sites whose first axis is the item. Their shapes leave that axis out.
        shared: the other sites that have a distribution. The likelihood reads only the first `n_read` numbers.
        hyper: the constrained hyperparameters, such as scales. They get a point estimate.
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
    def n_shared(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shared)

    def positions(self, sites: Collection[str]) -> np.ndarray:
        """Where these lie among an item's own numbers followed by the shared ones."""
        shapes = self.local + self.shared
        return np.flatnonzero(np.repeat([site in sites for site, _ in shapes], [math.prod(x) for _, x in shapes]))

    def pack(self, values: Sites, n_items: int, batch: tuple[int, ...] = ()) -> tuple[Vector, np.ndarray]:
        """The local and shared sites, and the hyperparameters. `batch` is the shape of any draws."""

        def join(shapes: Shapes, front: tuple[int, ...]) -> np.ndarray:
            return np.concatenate([np.empty((*front, 0)), *(values[x].reshape(*front, -1) for x, _ in shapes)], -1)

        return Vector(join(self.local, (*batch, n_items)), join(self.shared, batch)), join(self.hyper, batch)

    def unpack(self, position: Vector, hyper: Any) -> dict[str, Any]:
        return _split(self.local, position.local) | _split(self.shared, position.shared) | _split(self.hyper, hyper)


def _split(shapes: Shapes, flat: Any) -> dict[str, Any]:
    values = {}
    start = 0
    for site, shape in shapes:
        stop = start + math.prod(shape)
        values[site] = flat[..., start:stop].reshape(flat.shape[:-1] + shape)
        start = stop
    return values


def constrain(model: Callable[[], Any], free: Mapping[str, Any]) -> tuple[Sites, Sites]:
    """The sites' own values from unconstrained ones, and the log density of each on the unconstrained scale."""
    values = {}
    log_jacobians = {}

    def value_of(site: dict[str, Any]) -> Any:
        name = site["name"]
        if name in free:
            transform = biject_to(_support(site))
            values[name] = transform(free[name])
            log_jacobians[name] = transform.log_abs_det_jacobian(free[name], values[name]).sum()
        return values.get(name)

    log_probs, _ = compute_log_probs(handlers.substitute(model, substitute_fn=value_of), (), {}, {})
    return values, {name: log_prob + log_jacobians.get(name, 0) for name, log_prob in log_probs.items()}


def unconstrain(model: Callable[[], Any], start: Start) -> tuple[Sites, dict[str, bool]]:
    """The unconstrained value at which each site starts, and whether it is a sampled one over all real numbers."""

    def first_value(site: dict[str, Any]) -> Any:
        return param_from_start(site, start) if site["type"] == "param" else init_to_start(site, start=start)

    trace = handlers.trace(handlers.substitute(handlers.seed(model, 0), substitute_fn=first_value)).get_trace()
    latent = {name: x for name, x in trace.items() if x["type"] in ("sample", "param") and not x.get("is_observed")}
    free = {name: biject_to(_support(x)).inv(jax.numpy.asarray(x["value"], float)) for name, x in latent.items()}
    return free, {name: x["type"] == "sample" and is_real(_support(x)) for name, x in latent.items()}


def is_real(support: Any) -> bool:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support == constraints.real


def _support(site: dict[str, Any]) -> Any:
    return site["fn"].support if site["type"] == "sample" else site["kwargs"].get("constraint", constraints.real)
