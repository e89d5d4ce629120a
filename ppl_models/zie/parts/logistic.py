"""softplus and its relatives, which are most of the work in a block of zeros.

JAX's own take a general `log1p`, and another `exp` for the gradient. Here value and gradient share one `exp`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_LINEAR_BELOW = -20.0  # there, log(softplus(x)) is x to within float32's rounding


@jax.custom_jvp
def softplus(x: Any) -> Array:
    """log(1 + exp(x)), through log(1 + t) = 2 artanh(t / (2 + t)). Seven terms of that series fill a float32."""
    t = jnp.exp(-jnp.abs(x))
    s = t / (2 + t)
    series = jnp.zeros_like(t)
    for power in range(13, 0, -2):
        series = series * (s * s) + 2 / power
    return jnp.maximum(x, 0) + s * series


@softplus.defjvp
def _softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    t = jnp.exp(-jnp.abs(x))
    sigmoid = jnp.where(x >= 0, 1, t) / (1 + t)
    return softplus(x), dx * sigmoid


def log_softplus(x: Any) -> Array:
    """Right even where softplus(x) underflows."""
    is_linear = x < _LINEAR_BELOW
    return jnp.where(is_linear, x, jnp.log(softplus(jnp.where(is_linear, 0, x))))


def log_sigmoid(x: Any) -> Array:
    return -softplus(-x)


def logaddexp(a: Array, b: Array) -> Array:
    larger = jnp.where(a > b, a, b)  # `maximum` would halve the gradient at a tie
    smaller = jnp.where(a > b, b, a)
    gap = jnp.where(jnp.isinf(larger), -jnp.inf, smaller - larger)  # two infinities have no difference
    return larger + softplus(gap)
