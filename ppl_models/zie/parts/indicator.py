"""The distributions of the plain programs, in which the exposure indicator is a site of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from ppl_models.zie.parts.distribution import values_like
from ppl_models.zie.parts.logistic import log_sigmoid, logaddexp

_INDICATORS = ("exposed", "unit_exposed")
_SUMMED_OUT = object()


def summed_out(program: Callable[..., Any]) -> Callable[..., Any]:
    """The same program without the indicator's site. `Gated` then sums over its two values."""
    marked = handlers.substitute(program, dict.fromkeys(_INDICATORS, _SUMMED_OUT))
    return handlers.block(marked, hide=list(_INDICATORS))


class Gated(dist.Distribution):
    """Liu and Blei's Eq. 7: `likelihood` where `exposed` is 1, and a point mass at zero where it is 0.

    Args:
        logits: those of the indicator. They are read where it is summed out, or where zeros have a weight.
        zero_weight: a power on a zero's whole probability. `handlers.scale` would put it inside the sum.
    """

    pytree_data_fields = ("likelihood", "exposed", "logits")
    pytree_aux_fields = ("zero_weight",)

    def __init__(self, likelihood: dist.Distribution, exposed: Any, logits: Array, zero_weight: float = 1.0) -> None:
        self.likelihood = likelihood
        self.exposed = None if exposed is _SUMMED_OUT else exposed
        self.logits = logits
        self.zero_weight = zero_weight
        shape = jnp.broadcast_shapes(jnp.shape(logits), () if self.exposed is None else jnp.shape(exposed))
        super().__init__(shape, likelihood.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.independent(values_like(self.likelihood), self.event_dim)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        value_key, exposure_key = jax.random.split(key)
        exposed = self.exposed
        if exposed is None:
            exposed = jax.random.logistic(exposure_key, sample_shape + self.batch_shape) < self.logits
        values = self.likelihood.expand(self.batch_shape).sample(value_key, sample_shape)
        return jnp.expand_dims(exposed, range(-self.event_dim, 0)) * values

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        is_zero = jnp.all(jnp.asarray(value) == 0, axis=tuple(range(-self.event_dim, 0)))
        if_exposed = self.likelihood.log_prob(value)
        either = log_sigmoid(self.logits) + jnp.where(
            is_zero, logaddexp(if_exposed, -self.logits), if_exposed
        )  # Eq. 13
        if self.exposed is None:
            return jnp.where(is_zero, self.zero_weight * either, either)
        given = jnp.where(self.exposed == 1, if_exposed, jnp.where(is_zero, 0.0, -jnp.inf))
        return given if self.zero_weight == 1 else given + jnp.where(is_zero, (self.zero_weight - 1) * either, 0)


class Units(NamedTuple):
    """Which rows are visits to which unit. With seasons, a unit counts once for each.

    Attributes:
        unit, visit: each row's numbers.
        rows: (units, visits). It has -1 where a unit has fewer visits than the most.
    """

    unit: Any
    visit: Any
    rows: Any

    @property
    def first_rows(self) -> Any:
        return self.rows[:, 0]

    def by_visit(self, table: Any) -> Array:
        """From (..., rows, items) to (..., units, items, visits). A visit that was not made has 0."""
        return jnp.where(self.rows[..., None] >= 0, jnp.asarray(table)[..., self.rows, :], 0).mT

    def by_row(self, values: Any) -> Array:
        """The inverse of `by_visit`."""
        return jnp.asarray(values).mT[..., self.unit, self.visit, :]


class Visits(dist.Distribution):
    """All the visits to a unit as one event, from a `likelihood` over (rows, items). Only some cells count."""

    pytree_data_fields = ("likelihood", "units", "is_counted")

    def __init__(self, likelihood: dist.Distribution, units: Units, is_counted: Any) -> None:
        self.likelihood = likelihood
        self.units = units
        self.is_counted = is_counted
        n_units, n_visits = units.rows.shape
        super().__init__((n_units, is_counted.shape[1]), (n_visits,), validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.independent(values_like(self.likelihood), 1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.units.by_visit(self.likelihood.sample(key, sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        by_row = jnp.where(self.is_counted, self.likelihood.log_prob(self.units.by_row(value)), 0)
        return self.units.by_visit(by_row).sum(axis=-1)
