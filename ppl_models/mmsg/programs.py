"""The grid of four models as NumPyro programs.

Each token picks a topic, which emits the words around it. The topic is either the token's own word or a
draw from the word's membership, and it is either a Dirichlet draw or a softmax of vectors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.ops.indexing import Vindex

from ppl_inference.nce import PairBatch, RowBatch, nce_objective, softmax_objective
from ppl_inference.windows import Windows
from ppl_models.params import Prior, sample_sites


def mmsg_topic_model(text: Windows, *, alpha: np.ndarray, beta: np.ndarray) -> None:
    membership = _membership(text, alpha)
    with numpyro.plate("topic", len(alpha)):
        topic_words = numpyro.sample("topic_words", dist.Dirichlet(beta))
    _emit(text, jnp.log(topic_words), membership)


def skip_gram_topic_model(text: Windows, *, beta: np.ndarray) -> None:
    with numpyro.plate("word", text.n_words):
        topic_words = numpyro.sample("topic_words", dist.Dirichlet(beta))
    _emit(text, jnp.log(topic_words))


def mmsg(text: Windows, *, alpha: np.ndarray, dim: int, priors: Mapping[str, Prior]) -> None:
    membership = _membership(text, alpha)
    p = sample_sites(priors, vector_shapes(len(alpha), text.n_words, dim))
    _emit(text, p["input"] @ p["output"].T + p["bias"], membership)


def skip_gram(text: Windows, *, dim: int, priors: Mapping[str, Prior]) -> None:
    p = sample_sites(priors, vector_shapes(text.n_words, text.n_words, dim))
    _emit(text, p["input"] @ p["output"].T + p["bias"])


def vector_shapes(n_inputs: int, n_words: int, dim: int) -> dict[str, tuple[int, ...]]:
    return {"input": (n_inputs, dim), "output": (n_words, dim), "bias": (n_words,)}


def _membership(text: Windows, alpha: np.ndarray) -> Array:
    with numpyro.plate("word", text.n_words):
        return numpyro.sample("membership", dist.Dirichlet(alpha))


def _emit(text: Windows, logits: Array, membership: Array | None = None) -> None:
    contexts = text.contexts().T
    with numpyro.plate("token", len(text.tokens), dim=-1):
        topic = text.tokens
        if membership is not None:
            prior = dist.Categorical(membership[text.tokens])
            topic = numpyro.sample("assignment", prior, infer={"enumerate": "parallel"})
        with numpyro.plate("slot", len(contexts), dim=-2), numpyro.handlers.mask(mask=contexts >= 0):
            numpyro.sample("context", dist.Categorical(logits=Vindex(logits)[topic, :]), obs=contexts.clip(0))


@dataclass(frozen=True)
class TableProgram:
    """`mmsg` or `skip_gram` once each token's topic is known, when the data is just a table of counts."""

    n_inputs: int
    n_words: int
    dim: int
    exact: bool

    def __call__(self, priors: Mapping[str, Prior], batch: RowBatch | PairBatch | None = None) -> None:
        p: dict[str, Any] = sample_sites(priors, vector_shapes(self.n_inputs, self.n_words, self.dim))
        if not self.exact:
            p |= sample_sites({"log_normaliser": dist.Normal(0.0, 10.0)}, {"log_normaliser": (self.n_inputs,)})
        if isinstance(batch, RowBatch):
            numpyro.factor("context", softmax_objective(p, batch))
        elif isinstance(batch, PairBatch):
            numpyro.factor("context", nce_objective(p, batch))
