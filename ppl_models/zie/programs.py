"""The zero-inflated embedding as a NumPyro program. Equation numbers are Liu and Blei's.

`enumerated` is the model's definition. `marginal` is the same with the indicator summed out by hand, and
`expected` is EM's bound. Tests hold all three to one value and one gradient.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.infer.util import log_density

from ppl_models.params import Prior, sample_sites
from ppl_models.zie.batches import Batch
from ppl_models.zie.contexts import Cells, Context
from ppl_models.zie.exposure import Always
from ppl_models.zie.likelihoods import Multinomial, SmoothBernoulli
from ppl_models.zie.logistic import log_sigmoid, logaddexp, softplus

Params = Mapping[str, Array]


class Gated(dist.Distribution):
    """Eq. 7: `base` where `exposed` is 1, and a point mass at zero where it is 0."""

    support = dist.constraints.nonnegative_integer
    pytree_data_fields = ("base", "exposed")

    def __init__(self, base: dist.Distribution, exposed: Array) -> None:
        self.base, self.exposed = base, exposed
        super().__init__(jnp.broadcast_shapes(base.batch_shape, jnp.shape(exposed)), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.exposed * self.base.expand(self.batch_shape).sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return jnp.where(self.exposed == 1, self.base.log_prob(value), jnp.where(value == 0, 0.0, -jnp.inf))


def enumerated(name: str, base: dist.Distribution, logits: Array, value: Any) -> None:
    """Eqs. 5 and 7."""
    exposed = numpyro.sample(f"{name}_exposed", SmoothBernoulli(logits), infer={"enumerate": "parallel"})
    numpyro.sample(name, Gated(base, exposed), obs=jnp.broadcast_to(value, base.batch_shape))


def marginal(name: str, base: dist.Distribution, logits: Array, value: Any) -> None:
    numpyro.factor(name, log_marginal(base, logits, value))


def expected(name: str, base: dist.Distribution, logits: Array, value: Any) -> None:
    """Eq. 12, with a fresh E-step (Eq. 11) that the gradient does not see."""
    log_p = base.log_prob(value)
    odds = jax.lax.stop_gradient(logits + log_p)
    mu = jnp.where(value == 0, jax.nn.sigmoid(odds), 1.0)
    entropy = jnp.where(value == 0, softplus(odds) - mu * odds, 0.0)
    numpyro.factor(name, mu * (log_sigmoid(logits) + log_p) + (1 - mu) * log_sigmoid(-logits) + entropy)


def log_marginal(base: dist.Distribution, logits: Array, value: Any) -> Array:
    """Eq. 13, with u = sigmoid(logits) taken out of both of its cases."""
    log_p = base.log_prob(value)
    return jnp.where(value == 0, logaddexp(log_p, -logits), log_p) + log_sigmoid(logits)


def multinomial_bound(eta: Array, logits: Array | None, n_words: int) -> Array:
    """Eq. 20 at its best q. The last axis has the true word first; at most one of the others is hidden."""
    r = eta.shape[-1]
    if logits is None:
        return math.log(r / n_words) + eta[..., 0] - jax.nn.logsumexp(eta, axis=-1)
    exposed = ~jnp.eye(r, dtype=bool).at[0, 0].set(False)  # (patterns, r)
    logits = jnp.broadcast_to(logits, eta.shape)[..., None, :]
    log_prior = log_sigmoid(jnp.where(exposed, logits, -logits)).sum(axis=-1)
    log_choice = eta[..., :1] - jax.nn.logsumexp(jnp.where(exposed, eta[..., None, :], -jnp.inf), axis=-1)
    return math.log(r / n_words) + jax.nn.logsumexp(log_prior + log_choice, axis=-1)


@dataclass(frozen=True)
class Program:
    """`program(priors, batch)` is the NumPyro program. Equal programs share their compilations."""

    likelihood: Any = field(compare=False)
    exposure: Any = field(compare=False)
    parts_key: object  # stands for the two above in comparisons, as a user's parts need not be hashable
    context: Context
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    zero_weight: float
    observe: Callable[..., None] = enumerated

    def __call__(self, priors: Mapping[str, Prior], batch: Batch | None = None) -> None:
        p = sample_sites(priors, dict(self.shapes))
        if batch is not None:
            self.observe_batch(p, batch)

    def observe_batch(self, p: Params, batch: Batch) -> None:
        if isinstance(self.likelihood, Multinomial):
            cells = self.context.candidates(p, batch)
            with _plates("position", cells.counts, cells.weight):
                numpyro.factor("word", self.bound(p, cells))
            return

        for name, cells in zip(("nonzero", "zero", "sampled_zero"), self.context.cells(p, batch), strict=False):
            weight = (1.0 if cells.weight is None else cells.weight) * (1 if name == "nonzero" else self.zero_weight)
            base, logits = self.base(p, cells), self.logits(p, cells)
            with _plates(name, cells.counts, weight):
                if logits is None:
                    numpyro.sample(name, base, obs=cells.value)
                else:
                    self.observe(name, base, logits, cells.value)

    def base(self, p: Params, cells: Cells) -> dist.Distribution:
        return self.likelihood.distribution(cells.eta, cells.item, p)

    def logits(self, p: Params, cells: Cells) -> Array | None:
        return None if isinstance(self.exposure, Always) else self.exposure.logits(cells.item, cells.covariates, p)

    def bound(self, p: Params, cells: Cells) -> Array:
        return multinomial_bound(cells.eta, self.logits(p, cells), len(p["embedding"]))

    def log_likelihood(self, p: Params, batch: Batch) -> Array:
        p = {**p, **jax.device_put(self.empty_sites)}
        return log_density(replace(self, observe=marginal).observe_batch, (p, batch), {}, {})[0]

    @property
    def empty_sites(self) -> dict[str, Any]:
        """Those of size 0, such as the weights of no covariates. They are not sampled, so no guide has them."""
        return {site: np.zeros(shape, np.float32) for site, shape in self.shapes if 0 in shape}


@contextmanager
def _plates(name: str, counts: Array, weight: Any) -> Iterator[None]:
    """Cells are independent given the parameters. Only some count, and each may stand for several."""
    with ExitStack() as stack:
        for dim, axis in enumerate(("groups", "rows", "items")[-counts.ndim :], -counts.ndim):
            stack.enter_context(numpyro.plate(f"{name}_{axis}", counts.shape[dim], dim=dim))
        with handlers.mask(mask=counts), handlers.scale(scale=1.0 if weight is None else weight):
            yield
