"""The topic model under any priors, by SVI in minibatches, with each token's topic summed out.

A membership or a topic is the softmax of real logits, on which the guide is placed. So it is kept in logs, where a
probability too small for a float32 does no harm.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from scipy import sparse
from scipy.special import log_softmax, logsumexp

from ppl_inference.gibbs.chain import Target
from ppl_inference.methods import SVI
from ppl_inference.posterior import Posterior, Sites, Start
from ppl_inference.runtime.checkpoints import Checkpoint
from ppl_inference.svi.loop import Problem
from ppl_inference.svi.schedule import train
from ppl_inference.windows import Windows
from ppl_models.core.priors import Prior, as_arguments, distribution_of, sample_sites
from ppl_models.mmsg.mixture import Mixture, TopicCounts
from ppl_models.mmsg.queries import token_queries
from ppl_models.storage.records import saved_as

SITES = {"membership_prior": "membership", "word_prior": "topic_words"}
_BATCH = 8192
_STEPS_PER_CALL = 20
_DRAWN_TOPICS = 8  # for each token
_LEAST_LOG = -30.0  # of a probability that a prior other than a Dirichlet is shown


@saved_as("variational topics")
@dataclass(frozen=True, eq=False)
class Variational:
    """What SVI found.

    Attributes:
        posterior: of the logits, and of any hyperparameters.
        alpha, beta: Dirichlet priors that stand in for the user's own, in the start and to smooth a refit's counts.
    """

    posterior: Posterior
    history: pd.DataFrame
    alpha: np.ndarray
    beta: np.ndarray

    @cached_property
    def mixture(self) -> Mixture:
        """At the guide's mean. For a normal logit, the mean of its exponential is known."""
        posterior = self.posterior
        means = []
        for site in SITES.values():
            if site in posterior.draws:
                logits = logsumexp(log_softmax(posterior.draws[site][0], axis=-1), axis=0)
            else:
                logits = posterior.point[site] + posterior.spread.get(site, 0) ** 2 / 2
            means.append(log_softmax(logits, axis=-1).astype(np.float32))
        no_prior = np.full(len(self.alpha), 1e-30)
        return Mixture(sparse.csr_array(np.exp(means[0])), no_prior, np.ascontiguousarray(means[1].T))


class _Logits(dist.Distribution):
    """Reals whose softmax has a given prior on the simplex. Their log-sum-exp, which is idle, is standard normal.

    `pseudocounts` multiply the prior's density by the probabilities to those powers.
    """

    support = dist.constraints.real_vector

    def __init__(self, prior: dist.Distribution, pseudocounts: Any, shape: tuple[int, ...]) -> None:
        self.prior = prior
        self.pseudocounts = pseudocounts
        super().__init__(shape[:-1], shape[-1:], validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        logs = jnp.log(self.prior.expand(self.batch_shape).sample(first, sample_shape)).clip(_LEAST_LOG)
        return logs + jax.random.normal(second, (*logs.shape[:-1], 1))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        total = jax.nn.logsumexp(value, axis=-1)
        logs = value - total[..., None]
        if isinstance(self.prior, dist.Dirichlet):
            alpha = self.prior.concentration
            gammaln = jax.scipy.special.gammaln
            density = jnp.sum((alpha - 1) * logs, axis=-1) + gammaln(alpha.sum(-1)) - gammaln(alpha).sum(-1)
        else:
            density = self.prior.log_prob(jnp.exp(logs.clip(_LEAST_LOG)))
        return density + jnp.sum((1 + self.pseudocounts) * logs, axis=-1) + dist.Normal().log_prob(total)  # 1: Jacobian


@dataclass(frozen=True, eq=False)
class _OnLogits:
    """A prior function."""

    prior: Prior
    pseudocounts: Any = 0.0

    def __call__(self, site: str, shape: tuple[int, ...]) -> dist.Distribution:
        prior = distribution_of(self.prior, site, shape)
        if prior.support is not dist.constraints.simplex or prior.shape() not in (shape, shape[-1:]):
            raise ValueError(
                f"The prior of {site!r} must be on the simplex, with the shape {shape[-1:]} or {shape}. "
                f"This {type(prior).__name__} has the support {prior.support} and the shape {prior.shape()}."
            )
        return _Logits(prior, self.pseudocounts, shape)


@dataclass(frozen=True)
class SummedProgram:
    """`programs.mmsg_topic_model` for a batch of (words, contexts), with the assignments summed out."""

    n_words: int
    n_topics: int
    n_tokens: int
    power: float

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"membership": (self.n_words, self.n_topics), "topic_words": (self.n_topics, self.n_words)}

    def __call__(self, priors: Mapping[str, Prior], batch: tuple[Array, Array] | None = None) -> None:
        p = sample_sites(priors, self.shapes)
        if batch is not None:
            numpyro.factor("context", self.n_tokens * self.log_likelihoods(p, *batch).mean())

    def log_likelihoods(self, p: Mapping[str, Any], words: Array, contexts: Array) -> Array:
        log_topics = jnp.pad(jax.nn.log_softmax(p["topic_words"]).T, [(0, 1), (0, 0)])  # an empty slot is -1
        by_topic = jax.nn.log_softmax(p["membership"][words]) + self.power * log_topics[contexts].sum(axis=1)
        return jax.nn.logsumexp(by_topic, axis=-1)


def fit_topics(
    target: Target, own: Mapping[str, Prior], start: np.ndarray, method: SVI, seed: int, checkpoint: Checkpoint
) -> tuple[Variational, str, np.ndarray]:
    """The result, why the run ended, and (1, draws, tokens) topics that are drawn from it.

    `own` has the priors that are no Dirichlets, by site, and `start` a first topic for each token.
    """
    if method.validation not in (0, SVI.validation):
        raise ValueError("The topic model's `SVI` watches its loss, and holds nothing out. Leave `validation` out.")
    text = target.text
    rng = np.random.default_rng(seed)
    alpha = target.common_alpha
    program = SummedProgram(text.n_words, target.n_topics, len(text.tokens), target.power)
    keywords = np.float32(target.alpha_by_word - alpha)
    if "membership" in own:  # a word that is kept out of a topic could make another prior improper
        keywords = np.maximum(keywords, 0)
    priors: dict[str, Any] = {
        "membership": _OnLogits(own.get("membership", dist.Dirichlet(np.float32(alpha))), keywords),
        "topic_words": _OnLogits(own.get("topic_words", dist.Dirichlet(np.float32(target.beta)))),
    }
    counts = TopicCounts.of(text, start, target.n_topics)
    first: Sites = {
        "membership": log_softmax(np.log(counts.inputs.toarray() + target.alpha_by_word), axis=1).astype(np.float32),
        "topic_words": counts.log_topics(target.beta / target.power).T,
    }
    size = min(method.batch_size or _BATCH, len(text.tokens))
    arguments = as_arguments(priors, program.shapes)
    steps = max(math.ceil(len(text.tokens) / size), 2 * _STEPS_PER_CALL)  # or the loss would be too noisy to watch
    problem = Problem(program, lambda _: arguments, Start(first, {}), _batches(text, size, rng), steps)
    run = train(problem, replace(method, validation=0), seed, checkpoint)
    found = Variational(run.posterior, pd.DataFrame(run.history), alpha, target.beta)
    return found, run.stop_reason, draw_topics(found.mixture, text, target.power, rng, _DRAWN_TOPICS)[None]


def _batches(text: Windows, size: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    while True:
        order = rng.permutation(len(text.tokens))
        for start in range(0, len(order) - size + 1, size):
            positions = np.sort(order[start : start + size])
            yield text.tokens[positions], text.contexts(positions)


def draw_topics(mixture: Mixture, text: Windows, power: float, rng: np.random.Generator, n_draws: int) -> np.ndarray:
    """(draws, tokens), given the memberships and the topics."""
    topics = np.empty((n_draws, len(text.tokens)), np.uint16)
    for positions, queries in token_queries(text):
        below = np.cumsum(mixture.posterior(queries, power), axis=1)[:, :-1]
        topics[:, positions] = np.sum(below < rng.random((n_draws, len(positions), 1)), axis=2)
    return topics
