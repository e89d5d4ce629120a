"""A cell's distribution, with its exposure indicator summed out. Equation numbers are Liu and Blei's.

`observe_marginal` is that sum by hand, and `observe_expected` is EM's bound. Tests hold both to the value and the
gradient of the program that enumerates the indicator.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.counts import ExactAtZero
from ppl_models.zie.parts.logistic import log_sigmoid, logaddexp, softplus

_RARE = 1e-3  # below this, 1 - P(0) has lost most of its digits in float32
IMPOSSIBLE = -1e30  # a log-probability that, unlike -inf, can be multiplied by 0
_COUNTS_SUMMED = 8
_COUNTS_IN_A_MEAN = 1000


@saved_as("support")
@dataclass(frozen=True)
class Support:
    """The kind of value that a likelihood gives."""

    is_continuous: bool = False
    has_zero: bool = True  # whether it has mass at 0

    def cast(self, value: Any) -> Any:
        """Counts as integers, because some distributions index by them."""
        return value if self.is_continuous or isinstance(value, int) else value.astype(int)


class NeverZero(dist.Distribution):
    """A likelihood that has no mass at 0, made safe to ask about 0. The exposure model is then a hurdle."""

    pytree_data_fields = ("positive",)

    def __init__(self, positive: dist.Distribution) -> None:
        self.positive = positive
        super().__init__(positive.batch_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return values_like(self.positive)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.positive.sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if isinstance(value, int) and value == 0:
            return jnp.full(self.batch_shape, -jnp.inf)
        is_zero = value == 0
        return jnp.where(is_zero, -jnp.inf, self.positive.log_prob(jnp.where(is_zero, 1, value)))


def values_like(likelihood: dist.Distribution) -> Any:
    is_discrete = likelihood.support.is_discrete
    return dist.constraints.nonnegative_integer if is_discrete else dist.constraints.nonnegative


class ZeroInflated(dist.Distribution):
    """`likelihood` with probability sigmoid(`logits`), and otherwise 0. Without logits, every cell is exposed."""

    pytree_data_fields = ("likelihood", "logits")

    def __init__(self, likelihood: dist.Distribution, logits: Array | None) -> None:
        self.likelihood = likelihood
        self.logits = logits
        super().__init__(likelihood.batch_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return values_like(self.likelihood)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        value_key, exposure_key = jax.random.split(key)
        try:
            values = self.likelihood.sample(value_key, sample_shape)
        except NotImplementedError:
            raise NotImplementedError(
                "The likelihood's distribution has no `sample` method. Replicates, `simulate` and predictions for "
                "masked cells need one."
            ) from None
        if self.logits is None:
            return values
        return values * (jax.random.logistic(exposure_key, values.shape) < self.logits)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Eq. 13, with P(exposed) taken out of both of its cases."""
        if_exposed = self.likelihood.log_prob(value)
        if self.logits is None:
            return if_exposed
        return jnp.where(value == 0, logaddexp(if_exposed, -self.logits), if_exposed) + log_sigmoid(self.logits)

    def log_prob_nonzero(self) -> Array:
        if_exposed = self.log_prob_nonzero_if_exposed()
        return if_exposed if self.logits is None else if_exposed + log_sigmoid(self.logits)

    def log_prob_unexposed(self) -> Array:
        return jnp.asarray(-jnp.inf) if self.logits is None else log_sigmoid(-self.logits)

    def log_prob_nonzero_if_exposed(self) -> Array:
        """For a user's likelihood whose non-zero values are rare, this adds up the first few of them."""
        likelihood = self.likelihood
        if isinstance(likelihood, ExactAtZero):
            return likelihood.log_prob_nonzero()
        if isinstance(likelihood, NeverZero):
            return jnp.zeros(self.batch_shape)
        complement = -jnp.expm1(likelihood.log_prob(0))
        if not likelihood.support.is_discrete:
            return jnp.log(complement)

        def add_count(count: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            value = jnp.full(self.batch_shape, count)
            term = jnp.where(likelihood.support(value), likelihood.log_prob(value), -jnp.inf)
            return jnp.logaddexp(sums[0], term), term

        nothing = jnp.full(self.batch_shape, -jnp.inf)
        log_sum, last_term = jax.lax.cond(
            jnp.any(complement < _RARE),
            lambda: jax.lax.fori_loop(1, _COUNTS_SUMMED + 1, add_count, (nothing, nothing)),
            lambda: (nothing, nothing),
        )
        sum_is_whole = (complement < _RARE) & (last_term < log_sum + jnp.log(_RARE))
        return jnp.where(sum_is_whole, log_sum, jnp.fmax(log_sum, jnp.log(complement)))

    def log_mean(self) -> Array:
        if_exposed = self.log_mean_if_exposed()
        return if_exposed if self.logits is None else if_exposed + log_sigmoid(self.logits)

    def log_mean_if_exposed(self) -> Array:
        likelihood = self.likelihood.positive if isinstance(self.likelihood, NeverZero) else self.likelihood
        has_levels = isinstance(likelihood, dist.CategoricalProbs | dist.CategoricalLogits)  # whose `mean` is NaN
        try:
            return jnp.log(_summed_mean(likelihood) if has_levels else likelihood.mean)
        except NotImplementedError:
            if not likelihood.support.is_discrete:
                raise NotImplementedError(
                    f"{type(likelihood).__name__} has no `mean`. Give it that property."
                ) from None
            return jnp.log(_summed_mean(self.likelihood))


def _summed_mean(counts: dist.Distribution) -> Array:
    """The mean of a distribution that has no formula for it. It is NaN if the sum leaves out much of the mass."""

    def add_count(count: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        value = jnp.full(counts.batch_shape, count)
        probability = jnp.where(counts.support(value), jnp.exp(counts.log_prob(value)), 0)
        return sums[0] + probability, sums[1] + count * probability

    last = jnp.max(getattr(counts.support, "upper_bound", _COUNTS_IN_A_MEAN)).astype(int)
    nothing = jnp.zeros(counts.batch_shape)
    mass, mean = jax.lax.fori_loop(0, last + 1, add_count, (nothing, nothing))
    return jnp.where(mass > 1 - _RARE, mean, jnp.nan)


def observe_marginal(name: str, cell: ZeroInflated, value: Any) -> Any:
    """Eq. 13."""
    return numpyro.sample(name, cell, obs=value)


def observe_expected(name: str, cell: ZeroInflated, value: Any) -> None:
    """Eq. 12, with a fresh E-step (Eq. 11) that the gradient does not see."""
    if cell.logits is None:
        observe_marginal(name, cell, value)
        return
    if_exposed = jnp.maximum(cell.likelihood.log_prob(value), IMPOSSIBLE)
    log_odds = jax.lax.stop_gradient(cell.logits + if_exposed)  # of exposure, given a zero
    exposed = jnp.where(value == 0, jax.nn.sigmoid(log_odds), 1.0)
    entropy = jnp.where(value == 0, softplus(log_odds) - exposed * log_odds, 0.0)
    expected = exposed * (log_sigmoid(cell.logits) + if_exposed) + (1 - exposed) * log_sigmoid(-cell.logits)
    numpyro.factor(name, expected + entropy)


class IfRecorded(ZeroInflated):
    """A cell's distribution, given that its row was recorded. It has no draws. See `empty_rows.py`."""

    def __init__(self, cell: ZeroInflated, log_chance: Array) -> None:
        """`log_chance` is log(w) for a cell whose context is empty, and 0 for any other."""
        super().__init__(cell.likelihood, cell.logits)
        self.log_chance = log_chance
        log_total = jnp.logaddexp(cell.log_prob_nonzero(), cell.log_prob(0) + log_chance)
        self.log_total = jnp.where(log_chance < 0, log_total, 0)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return super().log_prob(value) + jnp.where(value == 0, self.log_chance, 0) - self.log_total

    def log_prob_nonzero(self) -> Array:
        return super().log_prob_nonzero() - self.log_total

    def log_prob_unexposed(self) -> Array:
        return super().log_prob_unexposed() + self.log_chance - self.log_total

    def log_mean(self) -> Array:
        return super().log_mean() - self.log_total
