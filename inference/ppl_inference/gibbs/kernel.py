"""The collapsed Gibbs sampler as a NumPyro `MCMCKernel`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.infer.mcmc import MCMCKernel

from ppl_inference.gibbs.chain import Chain, Target, resolve_sampler
from ppl_inference.gibbs.target import find_text, read_target
from ppl_inference.methods import Annealing, Gibbs
from ppl_inference.windows import Windows

_ANNEALING = Annealing(2.0)


class GibbsState(NamedTuple):
    i: jax.Array  # sweeps so far
    z: dict[str, jax.Array]
    table_assignments: jax.Array  # those that the alias tables are built from
    alpha: jax.Array
    beta: jax.Array
    power: jax.Array
    log_joint: jax.Array
    acceptance_rate: jax.Array
    move_rate: jax.Array
    rng_key: jax.Array


class CollapsedGibbs(MCMCKernel):
    """Samples the topic model's "assignment" site, with its two Dirichlet sites integrated out.

    The priors and the power are read from the program. One that differs from the topic model otherwise is refused.

    The state holds all that a sweep needs, so any `chain_method` works, and no table outlives a step. The price is
    counting the tables again for each sweep, which `MMSGTopicModel.fit` avoids.

    Args:
        model: the program from `MMSGTopicModel.program`.
        sampler, proposals: as for `Gibbs`.
        annealing: the warm-up's temperatures. The default is `Annealing(2)`.

    Example:
        >>> import jax, numpyro
        >>> program, args = ppl.MMSGTopicModel(topics=5).program(ppl.simulate_corpus(10).corpus)
        >>> mcmc = numpyro.infer.MCMC(ppl.CollapsedGibbs(program), num_warmup=5, num_samples=3, progress_bar=False)
        >>> mcmc.run(jax.random.key(0), *args)
        >>> mcmc.get_samples()["assignment"].shape
        (3, 1000)
    """

    sample_field = "z"
    default_fields = ("z", "log_joint", "acceptance_rate", "move_rate")

    def __init__(
        self,
        model: Callable[..., None],
        sampler: str = "auto",
        annealing: Annealing | None = None,
        proposals: int = Gibbs.proposals,
    ) -> None:
        if isinstance(model, type) or not callable(model):
            raise TypeError(
                f"`model` must be a program, not {model!r:.60}. "
                "Take it from `program, args = MMSGTopicModel(...).program(corpus)`."
            )
        self._program = model
        self._settings = Gibbs(sampler=sampler, annealing=annealing or _ANNEALING, proposals=proposals)

    @property
    def model(self) -> Callable[..., None]:
        """What `arviz.from_numpyro` reads: each token's context, given the assignments and the other contexts."""
        return lambda *args, **kwargs: contexts_given_assignments(self._target)

    def init(
        self, rng_key: jax.Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> GibbsState:
        """Check the program, and begin a chain. `numpyro.infer.MCMC` calls this.

        Args:
            rng_key: a key, or one for each vectorised chain.
            num_warmup: how many sweeps are annealed.
            init_params: `{"assignment": topics}`, or None for random topics.
            model_args, model_kwargs: the program's arguments.

        Returns:
            The state before the first sweep.
        """
        if init_params is not None and not (isinstance(init_params, Mapping) and "assignment" in init_params):
            raise TypeError(f"`init_params` must be `{{'assignment': topics}}`, not {init_params!r:.60}.")
        self._target = target = read_target(self._program, model_args, model_kwargs)
        self._temperatures = self._settings.annealing.temperatures(num_warmup)
        n_tokens = len(target.text.tokens)
        n_topics = target.n_topics

        def one_chain(key: jax.Array, given: Any) -> GibbsState:
            key, subkey = jax.random.split(key)
            z = jax.random.randint(subkey, (n_tokens,), 0, n_topics) if given is None else given["assignment"]
            z = jnp.asarray(z, jnp.int32)
            alpha, beta, power = map(jnp.asarray, (target.alpha_by_word, target.beta, target.power))
            zero = jnp.zeros((), jnp.float32)
            return GibbsState(jnp.zeros((), jnp.int32), {"assignment": z}, z, alpha, beta, power, zero, zero, zero, key)

        is_typed = jnp.issubdtype(rng_key.dtype, jax.dtypes.prng_key)
        is_vectorised = rng_key.ndim > (0 if is_typed else 1)
        return (jax.vmap(one_chain) if is_vectorised else one_chain)(rng_key, init_params)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        """Redraw every token's topic once.

        Args:
            state: from `init`, or from the sweep before.
            model_args, model_kwargs: the program's arguments.

        Returns:
            The state after the sweep.
        """
        if state.i.ndim:
            return jax.vmap(partial(self.sample, model_args=model_args, model_kwargs=model_kwargs))(state)
        key, subkey = jax.random.split(state.rng_key)
        z = state.z["assignment"]
        # Tables that followed the chain would bias it, correction or not, so they freeze with the first draw.
        table_assignments = jnp.where(state.i <= len(self._temperatures), z, state.table_assignments)
        z, (log_joint, acceptance_rate, move_rate) = jax.pure_callback(
            partial(_sweep_on_host, self._settings, self._temperatures),
            (jax.ShapeDtypeStruct(z.shape, jnp.int32), jax.ShapeDtypeStruct((3,), jnp.float32)),
            state._replace(table_assignments=table_assignments, rng_key=jax.random.bits(subkey, (4,), jnp.uint32)),
            find_text(model_args, model_kwargs),
            vmap_method="sequential",
        )
        return state._replace(
            i=state.i + 1,
            z={"assignment": z},
            table_assignments=table_assignments,
            log_joint=log_joint,
            acceptance_rate=acceptance_rate,
            move_rate=move_rate,
            rng_key=key,
        )

    def get_diagnostics_str(self, state: GibbsState) -> str:
        """The text beside NumPyro's progress bar.

        Args:
            state: the latest one.

        Returns:
            Its log joint and move rate.
        """
        return f"log joint {state.log_joint:.6g}, {state.move_rate:.1%} of tokens moved"


def _sweep_on_host(settings: Gibbs, temperatures: np.ndarray, state: Any, text: Windows) -> tuple[Any, Any]:
    """The new assignments, with the log joint, acceptance rate and move rate. `rng_key` holds a seed for NumPy."""
    state = jax.tree.map(np.asarray, state)
    text = Windows(np.array(text.tokens, np.int32), np.array(text.offsets, np.int64), text.radius, text.n_words)
    prior_of = np.arange(text.n_words) if state.alpha.ndim == 2 else None
    target = Target(text, state.alpha.astype(float), state.beta.astype(float), float(state.power), prior_of)
    z = state.z["assignment"]
    n_topics = target.n_topics
    if z.shape != text.tokens.shape or z.min() < 0 or z.max() >= n_topics:
        raise ValueError(f"'assignment' needs a topic from 0 to {n_topics - 1} for each token.")

    chain = Chain(target, z)
    experts = None
    if resolve_sampler(settings.sampler, n_topics) == "alias":
        is_current = np.array_equal(z, state.table_assignments)
        experts = (chain if is_current else Chain(target, state.table_assignments)).experts()
    temperature = temperatures[state.i] if state.i < len(temperatures) else 1.0
    info = chain.sweep(temperature, np.random.default_rng(state.rng_key), experts, settings.proposals)
    statistics = np.array([info.log_joint, info.acceptance_rate, info.move_rate], np.float32)
    return chain.assignments.astype(np.int32), statistics


def contexts_given_assignments(target: Target) -> None:
    """Each token's context, given every token's topic and all the other contexts. That is what LOO needs."""
    text = target.text
    with numpyro.plate("token", len(text.tokens)):
        prior = dist.Categorical(logits=np.zeros(target.n_topics))
        assignments = numpyro.sample("assignment", prior)
        likelihood = _LeaveOneOut(assignments, target.beta / target.power, target.n_topics, 2 * text.radius)
        numpyro.sample("context", likelihood, obs=text.contexts())


class _LeaveOneOut(dist.Distribution):
    """The product over c in the formula of `counts`, for all tokens at once. An empty slot holds -1."""

    support = dist.constraints.independent(dist.constraints.integer_greater_than(-1), 1)

    def __init__(self, assignments: Array, beta: np.ndarray, n_topics: int, n_slots: int) -> None:
        self.assignments = assignments
        self.beta = beta
        self.n_topics = n_topics
        super().__init__(jnp.shape(assignments), (n_slots,), validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        words = jnp.asarray(value)
        topics = self.assignments[:, None]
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
