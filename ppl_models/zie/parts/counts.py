"""The built-in likelihoods' distributions, which are exact where NumPyro's are not.

NumPyro's log P(0) carries the rounding error of log-gamma, which swamps a small P(x > 0). Its Bernoulli and Binomial
have a wrong gradient at a logit of exactly 0. These also skip the slow terms for a block of zeros.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_models.zie.parts.logistic import log_negative_binomial, log_poisson, log_sigmoid, log_softplus, softplus

_BEYOND = 1e4  # stands for an infinite gap above the top level
_UNDERFLOW = 80.0  # beyond this hazard, float32 cannot hold P(0)
_LARGEST_INVERTED = 1000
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


class SampledByInversion(ExactAtZero):
    """Draws by adding up probabilities from 0. For small counts that is many times as fast as JAX's samplers."""

    def next_ratio(self, count: Array) -> Array:
        """P(count + 1) / P(count)."""
        raise NotImplementedError

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        this: Any = self
        shape = sample_shape + this.batch_shape
        is_large = (self.hazard() > _UNDERFLOW) | (this.mean + 5 * jnp.sqrt(this.variance) > _LARGEST_INVERTED)
        is_large = jnp.broadcast_to(is_large, shape)

        def goes_on(state: _Inversion) -> Array:
            # Rounding can keep the total below the uniform draw for ever.
            is_spent = (state.value >= this.mean) & (state.probability * self.next_ratio(state.value) < 1e-9)
            return (state.left > state.probability) & ~is_spent & ~is_large

        def count_up(state: _Inversion) -> _Inversion:
            higher = _Inversion(
                state.value + 1, state.probability * self.next_ratio(state.value), state.left - state.probability
            )
            return jax.tree.map(partial(jnp.where, goes_on(state)), higher, state)

        first = _Inversion(
            jnp.zeros(shape, int), jnp.broadcast_to(jnp.exp(-self.hazard()), shape), jax.random.uniform(key, shape)
        )
        counts = jax.lax.while_loop(lambda state: goes_on(state).any(), count_up, first).value

        def draw_large(state: tuple[Array, Array]) -> tuple[Array, Array]:
            is_needed, counts = state
            # The key is made to depend on the loop's state, or XLA would lift the draw out of the loop.
            drawn = super(SampledByInversion, self).sample(jax.random.fold_in(key, is_needed), sample_shape)  # type: ignore[misc]
            return jnp.array(False), jnp.where(is_large, drawn, counts)

        # A loop that runs at most once. Under `vmap`, a `cond` would always take both of its branches.
        return jax.lax.while_loop(lambda state: state[0], draw_large, (is_large.any(), counts))[1]


class _Inversion(NamedTuple):
    value: Array
    probability: Array  # of that value
    left: Array  # of the uniform draw, once the lower counts have taken their shares


class SoftplusPoisson(SampledByInversion, dist.Poisson):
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
        return log_poisson(self.log_hazard(), jnp.maximum(count, 1))

    def next_ratio(self, count: Array) -> Array:
        return self.rate / (count + 1)


class ExpPoisson(SoftplusPoisson):
    """With rate exp(eta)."""

    def __init__(self, eta: Array) -> None:
        self.eta = eta
        dist.Poisson.__init__(self, jnp.exp(eta), validate_args=False)

    def log_hazard(self) -> Array:
        return self.eta


class LogitNegativeBinomial(SampledByInversion, dist.NegativeBinomialLogits):
    """With mean exp(`log_mean`)."""

    pytree_data_fields = ("log_mean",)

    def __init__(self, concentration: Array, log_mean: Array) -> None:
        self.log_mean = log_mean
        super().__init__(concentration, log_mean - jnp.log(concentration), validate_args=False)

    def hazard(self) -> Array:
        return self.total_count * softplus(self.logits)

    def log_hazard(self) -> Array:
        return jnp.log(self.total_count) + log_softplus(self.logits)

    def log_prob_of_count(self, count: Array) -> Array:
        return log_negative_binomial(self.total_count, self.log_mean, jnp.maximum(count, 1))

    def next_ratio(self, count: Array) -> Array:
        return (count + self.total_count) / (count + 1) * jax.nn.sigmoid(self.logits)


class LogitBinomial(SampledByInversion, dist.BinomialLogits):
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

    def next_ratio(self, count: Array) -> Array:
        return (self.total_count - count) / (count + 1) * jnp.exp(self.logits)


class LogitBernoulli(ExactAtZero, dist.BernoulliLogits):
    """Its two probabilities have direct forms, so it needs no hazard."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return log_sigmoid(jnp.where(value == 1, self.logits, -self.logits))

    def log_prob_nonzero(self) -> Array:
        return log_sigmoid(self.logits)


class CumulativeLogit(ExactAtZero, dist.Distribution):
    """Levels from 0, with P(x >= k) = sigmoid(eta - cutpoints[k - 1]). The first cutpoint is 0."""

    pytree_data_fields = ("eta", "cutpoints")

    def __init__(self, eta: Array, gaps: Array) -> None:
        self.eta = eta
        self.cutpoints = jnp.cumsum(jnp.append(0.0, gaps))
        super().__init__(jnp.shape(eta), validate_args=False)

    @dist.constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:
        return dist.constraints.integer_interval(0, len(self.cutpoints))

    @property
    def mean(self) -> Array:
        return jax.nn.sigmoid(self.eta[..., None] - self.cutpoints).sum(axis=-1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        latent = self.eta + jax.random.logistic(key, sample_shape + self.batch_shape)
        return jnp.sum(latent[..., None] > self.cutpoints, axis=-1)

    def hazard(self) -> Array:
        return softplus(self.eta)

    def log_hazard(self) -> Array:
        return log_softplus(self.eta)

    def log_prob_of_count(self, count: Array) -> Array:
        """sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a)), which loses no digits."""
        edges = jnp.append(self.cutpoints, self.cutpoints[-1] + _BEYOND)
        level = jnp.clip(count.astype(int), 1, len(self.cutpoints))
        lower, upper = edges[level - 1], edges[level]
        return log_sigmoid(self.eta - lower) + log_sigmoid(upper - self.eta) + jnp.log(-jnp.expm1(lower - upper))
