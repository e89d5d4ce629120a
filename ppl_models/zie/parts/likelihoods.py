"""What an exposed cell holds, given its `eta`."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ppl_inference.arguments import check_count
from ppl_models.core.priors import Param
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.counts import LogitBernoulli, LogitBinomial, LogitNegativeBinomial, SoftplusPoisson
from ppl_models.zie.parts.logistic import log_softplus

LARGEST_COUNT = 2**24  # float32 cannot count further
_NO_PARAMS = MappingProxyType[str, Param]({})


@saved_as("poisson")
@dataclass(frozen=True)
class Poisson:
    """Counts with rate softplus(eta)."""

    params = _NO_PARAMS

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """The distribution of exposed cells.

        Args:
            eta, item: for each cell, its linear predictor and its item's position.
            p: the parameters' values, by name.

        Returns:
            A Poisson distribution, shaped like `eta`.
        """
        return SoftplusPoisson(eta)


@saved_as("negative binomial")
@dataclass(frozen=True)
class NegativeBinomial:
    """Overdispersed counts with mean m = softplus(eta) and variance m + m^2 / concentration[item]."""

    params = MappingProxyType({"concentration": Param(dist.LogNormal(0.5, 1.0), dims=("item",))})

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """The distribution of exposed cells.

        Args:
            eta, item: for each cell, its linear predictor and its item's position.
            p: the parameters' values, by name.

        Returns:
            A negative binomial distribution, shaped like `eta`.
        """
        concentration = p["concentration"][item]
        logits = log_softplus(eta) - jnp.log(concentration)
        return LogitNegativeBinomial(concentration, logits, validate_args=False)


@saved_as("binomial")
@dataclass(frozen=True)
class Binomial:
    """Successes with logit eta. Suits ratings from 0 to `trials`.

    Args:
        trials: the largest value.
    """

    trials: int
    params = _NO_PARAMS

    def __post_init__(self) -> None:
        check_count("trials", self.trials)
        if self.trials > LARGEST_COUNT:
            raise ValueError("float32 cannot count so many `trials`. Use `Poisson()`.")

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """The distribution of exposed cells.

        Args:
            eta, item: for each cell, its linear predictor and its item's position.
            p: the parameters' values, by name.

        Returns:
            A binomial distribution, shaped like `eta`.
        """
        return LogitBinomial(eta, self.trials, validate_args=False)


@saved_as("bernoulli")
@dataclass(frozen=True)
class Bernoulli:
    """Present or absent, with logit eta."""

    params = _NO_PARAMS

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """The distribution of exposed cells.

        Args:
            eta, item: for each cell, its linear predictor and its item's position.
            p: the parameters' values, by name.

        Returns:
            A Bernoulli distribution, shaped like `eta`.
        """
        return LogitBernoulli(eta, validate_args=False)


@saved_as("multinomial")
@dataclass(frozen=True)
class Multinomial:
    """For text: one word out of those exposed, through the bound of the paper's Eq. 20.

    Args:
        candidates: the paper's r. Each word is set against `candidates - 1` random others.
    """

    candidates: int = 5
    params = _NO_PARAMS

    def __post_init__(self) -> None:
        check_count("candidates", self.candidates, least=2)
