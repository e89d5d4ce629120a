"""softplus and its relatives, which are most of the work in a block of zeros, and the log of the gamma function.

JAX's own take a general `log1p`, and another `exp` for the gradient. Here value and gradient share one `exp`.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_HALF_LOG_TAU = 0.5 * math.log(math.tau)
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
    return softplus(x), dx * _sigmoid(x)


@jax.custom_jvp
def _sigmoid(x: Array) -> Array:
    t = jnp.exp(-jnp.abs(x))
    return jnp.where(x >= 0, 1, t) / (1 + t)


_sigmoid.defjvps(lambda dx, sigmoid, x: dx * (sigmoid * (1 - sigmoid)))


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


@jax.custom_jvp
def gammaln(x: Any) -> Array:
    """For x > 0, by Stirling's series at x + 4. JAX's own and its derivatives take several times as long to compile."""
    y = x + 4
    t = 1 / y
    series = t * (1 / 12 - t * t * (1 / 360 - t * t / 1260))
    shifted = (x * t) * ((x + 1) * t) * ((x + 2) * t) * ((x + 3) * t)
    return (x - 0.5) * jnp.log(y) - y + _HALF_LOG_TAU + series - jnp.log(shifted)


@jax.custom_jvp
def _digamma(x: Array) -> Array:
    t = 1 / (x + 4)
    series = t * (1 / 2 + t * (1 / 12 - t * t * (1 / 120 - t * t / 252)))
    return jnp.log(x + 4) - series - sum(1 / (x + k) for k in range(4))


def _trigamma(x: Array) -> Array:
    t = 1 / (x + 4)
    return t * (1 + t * (1 / 2 + t * (1 / 6 - t * t * (1 / 30 - t * t / 42)))) + sum(1 / (x + k) ** 2 for k in range(4))


gammaln.defjvps(lambda dx, _, x: dx * _digamma(x))
_digamma.defjvps(lambda dx, _, x: dx * _trigamma(x))
