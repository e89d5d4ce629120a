"""The grid of four models as NumPyro programs.

Each token picks a topic, which emits the words around it. The topic is either the token's own word or a draw from
the word's membership, and it is either a Dirichlet draw or a softmax of vectors.

`fit` runs faster forms: the collapsed sampler, counting, `SummedProgram` and `TableProgram`.
Tests hold each equal to its program.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import xlogy
from numpyro import handlers

from ppl_inference.softmax.exact import RowBatch
from ppl_inference.softmax.nce import PairBatch
from ppl_inference.windows import Windows
from ppl_models.core.priors import Prior, check_priors, observed, sample_sites

BoundProgram = tuple[Callable[..., None], tuple[Windows]]


def mmsg_topic_model(text: Windows, *, alpha: np.ndarray, beta: np.ndarray, power: float) -> None:
    """Each token draws a topic from its word's membership, and the topic emits the words around it."""
    with numpyro.plate("word", text.n_words):  # `alpha` has a row for each, where keywords make them differ
        membership = numpyro.sample("membership", dist.Dirichlet(alpha))
    with numpyro.plate("topic", alpha.shape[-1]):
        topic_words = numpyro.sample("topic_words", dist.Dirichlet(beta))

    contexts = text.contexts().T  # (slots, tokens), with -1 beyond a document's ends
    with numpyro.plate("token", len(text.tokens), dim=-1):
        own_topics = CategoricalRow(jnp.log(membership), text.tokens)
        topic = numpyro.sample("assignment", own_topics, infer={"enumerate": "parallel"})
        with numpyro.plate("slot", len(contexts), dim=-2):
            words = CategoricalRow(jnp.log(topic_words), topic, power)
            numpyro.sample("context", words.mask(contexts >= 0), obs=observed(contexts.clip(0)))


def mmsg(text: Windows, *, alpha: np.ndarray, dim: int, priors: Mapping[str, Prior], power: float) -> None:
    """The topic model, in which a topic is the softmax of its vector's products with the context words' vectors."""
    with numpyro.plate("word", text.n_words):
        membership = numpyro.sample("membership", dist.Dirichlet(alpha))
    p = sample_sites(priors, {"input": (alpha.shape[-1], dim), "output": (text.n_words, dim), "bias": (text.n_words,)})
    log_topic_words = jax.nn.log_softmax(p["input"] @ p["output"].T + p["bias"])

    contexts = text.contexts().T  # (slots, tokens), with -1 beyond a document's ends
    with numpyro.plate("token", len(text.tokens), dim=-1):
        own_topics = CategoricalRow(jnp.log(membership), text.tokens)
        topic = numpyro.sample("assignment", own_topics, infer={"enumerate": "parallel"})
        with numpyro.plate("slot", len(contexts), dim=-2):
            words = CategoricalRow(log_topic_words, topic, power)
            numpyro.sample("context", words.mask(contexts >= 0), obs=observed(contexts.clip(0)))


def skip_gram_topic_model(text: Windows, *, beta: np.ndarray) -> None:
    """Each word has a topic of its own, which emits the words around its tokens."""
    with numpyro.plate("word", text.n_words):
        topic_words = numpyro.sample("topic_words", dist.Dirichlet(beta))

    contexts = text.contexts().T  # (slots, tokens), with -1 beyond a document's ends
    with numpyro.plate("token", len(text.tokens), dim=-1), numpyro.plate("slot", len(contexts), dim=-2):
        own_topic = CategoricalRow(jnp.log(topic_words), text.tokens)
        numpyro.sample("context", own_topic.mask(contexts >= 0), obs=observed(contexts.clip(0)))


def skip_gram(text: Windows, *, dim: int, priors: Mapping[str, Prior]) -> None:
    """Each word's own topic is the softmax of its vector's products with the context words' vectors."""
    p = sample_sites(priors, {"input": (text.n_words, dim), "output": (text.n_words, dim), "bias": (text.n_words,)})
    log_topic_words = jax.nn.log_softmax(p["input"] @ p["output"].T + p["bias"])

    contexts = text.contexts().T  # (slots, tokens), with -1 beyond a document's ends
    with numpyro.plate("token", len(text.tokens), dim=-1), numpyro.plate("slot", len(contexts), dim=-2):
        own_topic = CategoricalRow(log_topic_words, text.tokens)
        numpyro.sample("context", own_topic.mask(contexts >= 0), obs=observed(contexts.clip(0)))


def bound(
    definition: Callable[..., None], text: Windows, own_priors: Mapping[str, Prior] | None = None, **settings: Any
) -> BoundProgram:
    """One of the four with its settings, and its argument. `inspect.getsource` shows the definition.

    Args:
        own_priors: by site, any that take the place of a Dirichlet.
    """
    check_priors(own_priors or {}, ["membership", "topic_words"])
    function = partial(_with_own_priors, definition, own_priors) if own_priors else definition
    return update_wrapper(partial(function, **settings), definition), (text,)


def _with_own_priors(
    definition: Callable[..., None], own_priors: Mapping[str, Prior], text: Windows, **settings: Any
) -> None:
    alpha = settings["alpha"]
    shapes = {"membership": (text.n_words, alpha.shape[-1]), "topic_words": (alpha.shape[-1], text.n_words)}
    p = sample_sites(own_priors, {site: shape for site, shape in shapes.items() if site in own_priors})
    if "membership" in p and alpha.ndim == 2:
        numpyro.factor("keywords", xlogy(alpha - alpha.min(axis=0), p["membership"]).sum())
    with handlers.block(hide=list(p)), handlers.substitute(data=p):
        definition(text, **settings)


def vector_shapes(n_inputs: int, n_words: int, dim: int) -> dict[str, tuple[int, ...]]:
    return {"input": (n_inputs, dim), "output": (n_words, dim), "bias": (n_words,)}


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
