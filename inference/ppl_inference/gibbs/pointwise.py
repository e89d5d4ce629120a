"""The collapsed model's pointwise likelihood, as the NumPyro program that ArviZ reads from a kernel."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_inference.gibbs.chain import Target


def contexts_given_assignments(target: Target) -> None:
    """Each token's context, given every token's topic and all the other contexts. That is what LOO needs."""
    text = target.text
    with numpyro.plate("token", len(text.tokens)):
        prior = dist.Categorical(target.alpha / target.alpha.sum())
        assignments = numpyro.sample("assignment", prior)
        likelihood = _LeaveOneOut(assignments, target.beta, len(target.alpha), 2 * text.radius)
        numpyro.sample("context", likelihood, obs=text.contexts())


class _LeaveOneOut(dist.Distribution):
    """The product over c in the formula of `counts`, for all tokens at once. An empty slot holds -1."""

    support = dist.constraints.independent(dist.constraints.integer_greater_than(-1), 1)

    def __init__(self, assignments: Array, beta: np.ndarray, n_topics: int, n_slots: int) -> None:
        self.assignments, self.beta, self.n_topics = assignments, beta, n_topics
        super().__init__(jnp.shape(assignments), (n_slots,), validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        words, topics = jnp.asarray(value), self.assignments[:, None]
        is_word = words >= 0
        counts = jnp.zeros((self.n_topics, len(self.beta))).at[topics, words].add(is_word)

        # Taking the token out and adding back its earlier slots is taking out this slot and the later ones.
        is_this_or_later = np.triu(np.ones(self.event_shape * 2, bool))
        is_same_word = words[:, :, None] == words[:, None, :]
        own_repeats = jnp.sum(is_this_or_later & is_same_word, axis=-1)
        own_slots = jnp.sum(is_this_or_later & is_word[:, None, :], axis=-1)

        numerator = counts[topics, words] - own_repeats + jnp.asarray(self.beta)[words]
        denominator = counts.sum(axis=1)[topics] - own_slots + self.beta.sum()
        return jnp.where(is_word, jnp.log(numerator / denominator), 0).sum(axis=-1)
