"""What an exposed cell holds, given its `eta`."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ppl_inference.arguments import check_choice, check_count
from ppl_models.core.priors import Param
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.counts import (
    CumulativeLogit,
    ExpPoisson,
    LogitBernoulli,
    LogitBinomial,
    LogitNegativeBinomial,
    SoftplusPoisson,
)
from ppl_models.zie.parts.logistic import log_softplus

LARGEST_COUNT = 2**24  # float32 cannot count further
_NO_PARAMS = MappingProxyType[str, Param]({})
CONCENTRATION = Param(dist.LogNormal(0.5, 1.0), dims=("item",))
_CONCENTRATION = MappingProxyType({"concentration": CONCENTRATION})
_LINKS = ("softplus", "log")


@saved_as("poisson")
@dataclass(frozen=True)
class Poisson:
    """Counts whose variance is their mean.

    Args:
        link: "softplus" makes the mean softplus(eta). "log" makes it exp(eta), so that terms multiply the mean.
    """

    link: str = "softplus"
    params = _NO_PARAMS

    def __post_init__(self) -> None:
        check_choice("link", self.link, _LINKS)

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """The distribution of exposed cells.

        Args:
            eta, item: for each cell, its linear predictor and its item's position.
            p: the parameters' values, by name.

        Returns:
            A Poisson distribution, shaped like `eta`.
        """
        return ExpPoisson(eta) if self.link == "log" else SoftplusPoisson(eta)


@saved_as("negative binomial")
@dataclass(frozen=True)
class NegativeBinomial:
    """Overdispersed counts, with mean m and variance m + m^2 / concentration[item].

    Args:
        link: "softplus" makes the mean softplus(eta). "log" makes it exp(eta), so that terms multiply the mean.
    """

    link: str = "softplus"
    params = _CONCENTRATION

    def __post_init__(self) -> None:
        check_choice("link", self.link, _LINKS)

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """The distribution of exposed cells.

        Args:
            eta, item: for each cell, its linear predictor and its item's position.
            p: the parameters' values, by name.

        Returns:
            A negative binomial distribution, shaped like `eta`.
        """
        concentration = p["concentration"][item]
        log_mean = eta if self.link == "log" else log_softplus(eta)
        return LogitNegativeBinomial(concentration, log_mean)


@saved_as("hurdle gamma")
@dataclass(frozen=True)
class HurdleGamma:
    """Positive amounts, such as biomass or spend: a gamma with mean exp(eta), and a `concentration` for each item.

    An exposed cell is never zero. So the exposure model is the hurdle, which says whether there is any, and eta says
    how much.
    """

    link = "log"
    params = _CONCENTRATION

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """The distribution of exposed cells.

        Args:
            eta, item: for each cell, its linear predictor and its item's position.
            p: the parameters' values, by name.

        Returns:
            A gamma distribution, shaped like `eta`.
        """
        concentration = p["concentration"][item]
        return dist.Gamma(concentration, concentration * jnp.exp(-eta), validate_args=False)


@saved_as("ordinal")
@dataclass(frozen=True)
class Ordinal:
    """Ordered levels from 0, such as ratings or classes of cover, by a cumulative logit.

    The log-odds of a level above 0 are eta. Each further level takes its `level_gaps` off them, for all items alike.

    Args:
        highest: the top level.
    """

    highest: int
    params = MappingProxyType({"level_gaps": Param(dist.LogNormal(0.0, 1.5), dims=("level",))})

    def __post_init__(self) -> None:
        check_count("highest", self.highest)

    @property
    def axes(self) -> dict[str, range]:
        """The levels that have a gap below them."""
        return {"level": range(2, self.highest + 1)}

    def distribution(self, eta: Array, item: Array, p: Mapping[str, Array]) -> dist.Distribution:
        """The distribution of exposed cells.

        Args:
            eta, item: for each cell, its linear predictor and its item's position.
            p: the parameters' values, by name.

        Returns:
            A distribution over the levels, shaped like `eta`.
        """
        return CumulativeLogit(eta, p["level_gaps"])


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
