"""softplus and its relatives, which are most of the work in a block of zeros, and the rising factorial.

JAX's own take a general `log1p`, and another `exp` for the gradient. Here value and gradient share one `exp`.
"""

from collections.abc import Callable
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
def log_rising(a: Any, n: Any) -> Array:
    """log Gamma(a + n) - log Gamma(a), by Stirling's series at a + 4. Only `a` has a derivative.

    The difference of JAX's two would lose every digit at a large `a`, and take several times as long to compile.
    """
    y, growth = a + 4, [1 + n / (a + k) for k in range(4)]
    series = _difference(lambda t: t * (1 / 12 - t * t * (1 / 360 - t * t / 1260)), y, n)
    shift = jnp.log(growth[0] * growth[1]) + jnp.log(growth[2] * growth[3])
    return (y - 0.5) * jnp.log1p(n / y) + n * (jnp.log(y + n) - 1) + series - shift


@jax.custom_jvp
def _digamma_difference(a: Array, n: Array) -> Array:
    series = _difference(lambda t: t * (1 / 2 + t * (1 / 12 - t * t * (1 / 120 - t * t / 252))), a + 4, n)
    return jnp.log1p(n / (a + 4)) - series + sum(n / ((a + k) * (a + k + n)) for k in range(4))


def _trigamma_difference(a: Array, n: Array) -> Array:
    series = _difference(lambda t: t * t * (1 / 2 + t * (1 / 6 - t * t * (1 / 30 - t * t / 42))), a + 4, n)
    return series - n / ((a + 4) * (a + 4 + n)) + sum(_difference(jnp.square, a + k, n) for k in range(4))


def _difference(of_reciprocal: Callable[[Array], Array], y: Array, n: Array) -> Array:
    return of_reciprocal(1 / (y + n)) - of_reciprocal(1 / y)


log_rising.defjvps(lambda da, _, a, n: da * _digamma_difference(a, n), None)
_digamma_difference.defjvps(lambda da, _, a, n: da * _trigamma_difference(a, n), None)
