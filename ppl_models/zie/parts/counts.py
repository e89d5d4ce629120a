"""The built-in likelihoods' distributions, which are exact where NumPyro's are not.

NumPyro's log P(0) carries the rounding error of `gammaln`, which swamps a small P(x > 0). Its Bernoulli and Binomial
have a wrong gradient at a logit of exactly 0. These also skip the slow terms for a block of zeros.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from ppl_models.zie.parts.logistic import log_sigmoid, log_softplus, softplus

_TINY = -15.0  # for h below exp(-15), 1 - exp(-h) is h to within float32's rounding


class ExactAtZero:
    """A distribution of counts with P(0) = exp(-hazard)."""

    def hazard(self) -> Array:
        raise NotImplementedError

    def log_hazard(self) -> Array:
        """Right even where the hazard underflows."""
        raise NotImplementedError

    def log_prob_of_count(self, count: Array) -> Array:
        """For counts above 0."""
        raise NotImplementedError

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if isinstance(value, int) and value == 0:
            return -self.hazard()
        count = jnp.asarray(value, float)
        return jnp.where(count == 0, -self.hazard(), self.log_prob_of_count(count))

    def log_prob_nonzero(self) -> Array:
        log_hazard = self.log_hazard()
        return jnp.where(log_hazard < _TINY, log_hazard, jnp.log(-jnp.expm1(-self.hazard())))


class SoftplusPoisson(ExactAtZero, dist.Poisson):
    """With rate softplus(eta)."""

    pytree_data_fields = ("eta",)

    def __init__(self, eta: Array) -> None:
        self.eta = eta
        super().__init__(softplus(eta), validate_args=False)

    def hazard(self) -> Array:
        return jnp.asarray(self.rate)

    def log_hazard(self) -> Array:
        return log_softplus(self.eta)

    def log_prob_of_count(self, count: Array) -> Array:
        return count * self.log_hazard() - self.rate - gammaln(count + 1)


class LogitNegativeBinomial(ExactAtZero, dist.NegativeBinomialLogits):
    """With mean `total_count` * exp(`logits`)."""

    def hazard(self) -> Array:
        return self.total_count * softplus(self.logits)

    def log_hazard(self) -> Array:
        return jnp.log(self.total_count) + log_softplus(self.logits)

    def log_prob_of_count(self, count: Array) -> Array:
        log_ways = gammaln(count + self.total_count) - gammaln(self.total_count) - gammaln(count + 1)
        return log_ways + count * log_sigmoid(self.logits) - self.hazard()


class LogitBinomial(ExactAtZero, dist.BinomialLogits):
    """With a constant number of trials."""

    def hazard(self) -> Array:
        return self.total_count * softplus(self.logits)

    def log_hazard(self) -> Array:
        return jnp.log(self.total_count) + log_softplus(self.logits)

    def log_prob_of_count(self, count: Array) -> Array:
        n = np.asarray(self.total_count).item()
        ratios = np.arange(n, 0, -1) / np.arange(1, n + 1)  # of each binomial coefficient to the one before
        log_ways = jnp.asarray(np.r_[0, np.cumsum(np.log(ratios))], float)  # a table stands for three `gammaln`s
        return log_ways[count.astype(int)] + count * self.logits - self.hazard()


class LogitBernoulli(ExactAtZero, dist.BernoulliLogits):
    """Its two probabilities have direct forms, so it needs no hazard."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return log_sigmoid(jnp.where(value == 1, self.logits, -self.logits))

    def log_prob_nonzero(self) -> Array:
        return log_sigmoid(self.logits)
