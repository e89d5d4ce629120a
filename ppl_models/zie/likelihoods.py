"""What an exposed cell holds, given its embedding's inner product `eta`."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_inference.settings import check_count
from ppl_models.params import Param
from ppl_models.storage import storable
from ppl_models.zie.logistic import log_sigmoid, softplus


class Likelihood(Protocol):
    """The contract of a likelihood, built in or the user's own."""

    @property
    def params(self) -> Mapping[str, Param]: ...

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """A discrete distribution shaped like `eta`. `item` broadcasts against `eta`."""


class SmoothBernoulli(dist.BernoulliLogits):
    """NumPyro's own `log_prob` has a wrong gradient at a logit of exactly 0."""

    def log_prob(self, value: Any) -> Array:
        return log_sigmoid(jnp.where(value == 1, self.logits, -self.logits))


class SmoothBinomial(dist.BinomialLogits):
    """See `SmoothBernoulli`. The number of trials is a constant, so a table stands for three slow `gammaln`s."""

    def log_prob(self, value: Any) -> Array:
        n, k = np.asarray(self.total_count).item(), jnp.asarray(value, float)
        log_ways = np.r_[0, np.cumsum(np.log(np.arange(n, 0, -1) / np.arange(1, n + 1)))]
        return jnp.asarray(log_ways, float)[k.astype(int)] + k * self.logits - n * softplus(self.logits)


def _mean(eta: Array) -> Array:
    return softplus(jnp.maximum(eta, -50))  # further down, float32 loses the log and its gradient


@storable
@dataclass(frozen=True)
class Poisson:
    """Counts with rate softplus(eta)."""

    params = MappingProxyType[str, Param]({})

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        return dist.Poisson(_mean(eta), validate_args=False)


@storable
@dataclass(frozen=True)
class NegativeBinomial:
    """Overdispersed counts with mean m = softplus(eta) and variance m + m^2 / concentration[item]."""

    params = MappingProxyType({"concentration": Param(dist.LogNormal(0.5, 1.0), dims=("item",))})

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        concentration = p["concentration"][item]
        logits = jnp.log(_mean(eta)) - jnp.log(concentration)
        return dist.NegativeBinomialLogits(concentration, logits, validate_args=False)


@storable
@dataclass(frozen=True)
class Binomial:
    """Successes out of `trials`, with logit eta. Suits ratings from 0 to `trials`."""

    trials: int
    params = MappingProxyType[str, Param]({})

    def __post_init__(self) -> None:
        check_count("trials", self.trials)
        if self.trials > 2**24:
            raise ValueError("float32 cannot count so many `trials`. Use `Poisson()`.")

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        return SmoothBinomial(eta, self.trials, validate_args=False)


@storable
@dataclass(frozen=True)
class Bernoulli:
    """Present or absent, with logit eta."""

    params = MappingProxyType[str, Param]({})

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        return SmoothBernoulli(eta, validate_args=False)


@storable
@dataclass(frozen=True)
class Multinomial:
    """For text: one word out of those exposed, through the bound of the paper's Eq. 20.

    Args:
        candidates: the paper's r. Each word is set against `candidates - 1` random others.
    """

    candidates: int = 5
    params = MappingProxyType[str, Param]({})

    def __post_init__(self) -> None:
        check_count("candidates", self.candidates, least=2)
