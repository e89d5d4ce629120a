"""softplus and its relatives, which are most of the work in a block of zeros, and the probabilities of counts.

JAX's own take a general `log1p`, and another `exp` for the gradient. Here value and gradient share one `exp`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

_LINEAR_BELOW = -20.0  # there, log(softplus(x)) is x to within float32's rounding
_LARGEST_LOG = 40.0  # of a mean whose square float32 can hold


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
    (x,) = primals
    (dx,) = tangents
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


def log_poisson(log_rate: Array, count: Array) -> Array:
    """For counts from 1, in Loader's saddle-point form. At a million, the usual terms would cancel to noise."""
    return count * _shortfall(log_rate - jnp.log(count)) - _stirling_remainder(count)


@jax.custom_jvp
def log_negative_binomial(concentration: Array, log_mean: Array, count: Array) -> Array:
    """Likewise. It is a binomial's in disguise, with `concentration` failures."""
    log_ratio = _log_ratio_of_trials(concentration, log_mean, count)
    of_failures = concentration * _shortfall(log_ratio)
    of_count = count * _shortfall(log_ratio + log_mean - jnp.log(count))
    remainders = [_stirling_remainder(n) for n in (concentration + count, concentration, count)]
    return of_failures + of_count + remainders[0] - remainders[1] - remainders[2] - jnp.log1p(count / concentration)


@log_negative_binomial.defjvp
def _log_negative_binomial_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    concentration, log_mean, count = primals
    logits = log_mean - jnp.log(concentration)
    by_concentration = _digamma_excess(concentration, count) + _shortfall(_log_ratio_of_trials(*primals))
    by_log_mean = count * _sigmoid(-logits) - concentration * _sigmoid(logits)
    return log_negative_binomial(*primals), tangents[0] * by_concentration + tangents[1] * by_log_mean


def _log_ratio_of_trials(concentration: Array, log_mean: Array, count: Array) -> Array:
    """log((concentration + count) / (concentration + mean)), with all its digits where that is near 0."""
    mean = jnp.exp(jnp.minimum(log_mean, _LARGEST_LOG))
    excess = (count - mean) / (concentration + mean)
    is_near = excess > -0.5
    return jnp.where(is_near, jnp.log1p(is_near * excess), jnp.log((concentration + count) / (concentration + mean)))


def _shortfall(log_ratio: Array) -> Array:
    """Minus half the deviance for each event, where that many times as many were expected."""
    return log_ratio - jnp.expm1(log_ratio)


def _stirling_remainder(n: Array) -> Array:
    """log(n!) - n log(n) + n, by Stirling's series at n + 4."""
    y = n + 4
    shift = jnp.log((n + 1) / y * ((n + 2) / y) * ((n + 3) / y))
    series = (1 / 12 - (1 / 360 - 1 / (1260 * y * y)) / (y * y)) / y
    return n * jnp.log1p(4 / n) - 4 + jnp.log(2 * jnp.pi * y) / 2 + series - shift


def _digamma_excess(a: Array, n: Array) -> Array:
    """digamma(a + n) - digamma(a) - log(1 + n / a), by the series at a + 4, which keeps its digits at a large a."""

    def series(t: Array) -> Array:
        return t * (1 / 2 + t * (1 / 12 - t * t * (1 / 120 - t * t / 252)))

    steps = sum(n / (a + k + n) / (a + k) for k in range(4))
    return steps - jnp.log1p(4 * n / (a + 4 + n) / a) + series(1 / (a + 4)) - series(1 / (a + 4 + n))
