"""The grid of four models as NumPyro programs.

Each token picks a topic, which emits the words around it. The topic is either the token's own word or a draw from
the word's membership, and it is either a Dirichlet draw or a softmax of vectors.

`fit` runs faster forms: the collapsed sampler, counting, `SummedProgram` and `TableProgram`.
Tests hold each equal to its program.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import xlogy

from ppl_inference.softmax.exact import RowBatch
from ppl_inference.softmax.nce import PairBatch
from ppl_inference.windows import Windows
from ppl_models.core.priors import Prior, sample_sites

_NO_PRIORS = MappingProxyType[str, Prior]({})


def mmsg_topic_model(
    text: Windows, *, alpha: np.ndarray, beta: np.ndarray, power: float = 1.0, priors: Mapping[str, Prior] = _NO_PRIORS
) -> None:
    """`alpha` has a row for each word where keywords make them differ. `priors` take the place of the Dirichlets."""
    shapes = {"membership": (text.n_words, alpha.shape[-1]), "topic_words": (alpha.shape[-1], text.n_words)}
    p = sample_sites(priors, {site: shape for site, shape in shapes.items() if site in priors})
    if "membership" not in p:
        p["membership"] = _membership(text, alpha)
    elif alpha.ndim == 2:
        numpyro.factor("keywords", xlogy(alpha - alpha.min(axis=0), p["membership"]).sum())
    if "topic_words" not in p:
        with numpyro.plate("topic", alpha.shape[-1]):
            p["topic_words"] = numpyro.sample("topic_words", dist.Dirichlet(beta))
    _emit(text, jnp.log(p["topic_words"]), p["membership"], power)


def skip_gram_topic_model(text: Windows, *, beta: np.ndarray) -> None:
    with numpyro.plate("word", text.n_words):
        topic_words = numpyro.sample("topic_words", dist.Dirichlet(beta))
    _emit(text, jnp.log(topic_words))


def mmsg(text: Windows, *, alpha: np.ndarray, dim: int, priors: Mapping[str, Prior], power: float = 1.0) -> None:
    membership = _membership(text, alpha)
    p = sample_sites(priors, vector_shapes(alpha.shape[-1], text.n_words, dim))
    _emit(text, jax.nn.log_softmax(p["input"] @ p["output"].T + p["bias"]), membership, power)


def skip_gram(text: Windows, *, dim: int, priors: Mapping[str, Prior]) -> None:
    p = sample_sites(priors, vector_shapes(text.n_words, text.n_words, dim))
    _emit(text, jax.nn.log_softmax(p["input"] @ p["output"].T + p["bias"]))


def vector_shapes(n_inputs: int, n_words: int, dim: int) -> dict[str, tuple[int, ...]]:
    return {"input": (n_inputs, dim), "output": (n_words, dim), "bias": (n_words,)}


def _membership(text: Windows, alpha: np.ndarray) -> Array:
    with numpyro.plate("word", text.n_words):
        return numpyro.sample("membership", dist.Dirichlet(alpha))


def _emit(text: Windows, log_topic_words: Array, membership: Array | None = None, power: float = 1.0) -> None:
    """Each token's topic, and the words in its context's slots. Under `Predictive`, those words are drawn."""
    contexts = text.contexts().T
    observed = None if numpyro.get_mask() is False else contexts.clip(0)
    with numpyro.plate("token", len(text.tokens), dim=-1):
        topic: Any = text.tokens
        if membership is not None:
            own_topics = CategoricalRow(jnp.log(membership), text.tokens)
            topic = numpyro.sample("assignment", own_topics, infer={"enumerate": "parallel"})
        with numpyro.plate("slot", len(contexts), dim=-2), numpyro.handlers.mask(mask=contexts >= 0):
            numpyro.sample("context", CategoricalRow(log_topic_words, topic, power), obs=observed)


class CategoricalRow(dist.Distribution):
    """`Categorical(logits=log_probs[row])`, without a copy of the row for each token.

    Its density is raised to `power`, which leaves its draws alone. `handlers.scale` would miss the sum over topics.
    """

    has_enumerate_support = True
    has_rsample = False  # or `TraceEnum_ELBO` would not track what depends on it
    pytree_data_fields = ("log_probs", "row")
    pytree_aux_fields = ("power",)

    def __init__(self, log_probs: Array, row: Any, power: float = 1.0) -> None:
        self.power = power
        self.log_probs = log_probs
        self.row = row
        super().__init__(jnp.shape(row), validate_args=False)

    @property
    def support(self) -> Any:
        return dist.constraints.integer_interval(0, self.log_probs.shape[-1] - 1)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.power * jnp.asarray(self.log_probs)[self.row, value]

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Inverts the row's cumulative probabilities, by bisection."""
        cumulative = jnp.cumsum(jnp.exp(self.log_probs), axis=-1)
        target = jax.random.uniform(key, sample_shape + self.batch_shape) * cumulative[self.row, -1]
        last = cumulative.shape[-1] - 1
        low, high = jnp.zeros(target.shape, int), jnp.full(target.shape, last)
        for _ in range(last.bit_length()):
            middle = (low + high) // 2
            is_beyond = cumulative[self.row, middle] <= target
            low, high = jnp.where(is_beyond, middle + 1, low), jnp.where(is_beyond, high, middle)
        return jnp.minimum(low, last)

    def enumerate_support(self, expand: bool = True) -> Array:
        values = jnp.arange(self.log_probs.shape[-1]).reshape((-1,) + (1,) * len(self.batch_shape))
        return jnp.broadcast_to(values, values.shape[:1] + self.batch_shape) if expand else values


@dataclass(frozen=True)
class TableProgram:
    """`mmsg` or `skip_gram` once each token's topic is known, when the data is just a table of counts."""

    n_inputs: int
    n_words: int
    dim: int
    exact: bool  # or else NCE, which learns the softmax's normalisers

    def __call__(self, priors: Mapping[str, Prior], batch: RowBatch | PairBatch | None = None) -> None:
        p = sample_sites(priors, vector_shapes(self.n_inputs, self.n_words, self.dim))
        if not self.exact:
            p |= sample_sites({"log_normaliser": dist.Normal(0.0, 10.0)}, {"log_normaliser": (self.n_inputs,)})
        if batch is not None:
            numpyro.factor("context", batch.objective(p))
