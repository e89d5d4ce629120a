"""The collapsed Gibbs sampler as a NumPyro `MCMCKernel`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel

from ppl_inference.annealing import Annealing
from ppl_inference.chains import Chain, Target
from ppl_inference.methods import Gibbs
from ppl_inference.windows import Windows

_PRIOR_SITES = ("membership", "topic_words")


class GibbsState(NamedTuple):
    i: jax.Array
    z: dict[str, jax.Array]
    anchor: jax.Array  # the assignments that the alias tables are built from
    log_joint: jax.Array
    acceptance_rate: jax.Array
    move_rate: jax.Array
    rng_key: jax.Array


class CollapsedGibbs(MCMCKernel):
    """Samples the topic model's "assignment" site, with its two Dirichlet sites integrated out.

        program, args = MMSGTopicModel(topics=20).program(corpus)
        mcmc = MCMC(CollapsedGibbs(program), num_warmup=30, num_samples=20)
        mcmc.run(jax.random.key(0), *args)
        mcmc.get_samples()["assignment"], mcmc.get_extra_fields()["log_joint"]

    The priors are read from the program's "membership" and "topic_words" sites. The rest of the program is
    taken to be the topic model's. See `Gibbs` for the other arguments.

    The state holds all that a sweep needs, so any `chain_method` works, and no table outlives a step. The
    price is counting the tables again for each sweep, which `MMSGTopicModel.fit` avoids.
    """

    sample_field = "z"
    default_fields = ("z", "log_joint", "acceptance_rate", "move_rate")

    def __init__(
        self,
        model: Callable[..., None],
        sampler: str = "auto",
        annealing: Annealing = Gibbs.annealing,
        proposals: int = Gibbs.proposals,
    ) -> None:
        self.model = model
        self._settings = Gibbs(sampler=sampler, annealing=annealing, proposals=proposals)

    def init(
        self, rng_key: jax.Array, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> GibbsState:
        self._target = target = _read_target(self.model, model_args, model_kwargs)
        self._temperatures = self._settings.annealing.temperatures(num_warmup)
        n_tokens, n_topics = len(target.text.tokens), len(target.alpha)

        def one(key: jax.Array, given: Any) -> GibbsState:
            key, subkey = jax.random.split(key)
            z = jax.random.randint(subkey, (n_tokens,), 0, n_topics) if given is None else given["assignment"]
            z, zero = jnp.asarray(z, jnp.int32), jnp.zeros((), jnp.float32)
            return GibbsState(jnp.zeros((), jnp.int32), {"assignment": z}, z, zero, zero, zero, key)

        is_typed = jnp.issubdtype(rng_key.dtype, jax.dtypes.prng_key)
        return (jax.vmap(one) if rng_key.ndim > (0 if is_typed else 1) else one)(rng_key, init_params)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        if state.i.ndim:  # vectorized chains
            return jax.vmap(partial(self.sample, model_args=model_args, model_kwargs=model_kwargs))(state)
        key, subkey = jax.random.split(state.rng_key)
        z = state.z["assignment"]
        # Tables that followed the chain would bias it, correction or not, so they freeze with the first draw.
        anchor = jnp.where(state.i <= len(self._temperatures), z, state.anchor)
        z, stats = jax.pure_callback(
            partial(_sweep, self._target, self._settings, self._temperatures),
            (jax.ShapeDtypeStruct(z.shape, jnp.int32), jax.ShapeDtypeStruct((3,), jnp.float32)),
            *(state.i, z, anchor, jax.random.bits(subkey, (4,), jnp.uint32)),
            vmap_method="sequential",
        )
        return GibbsState(state.i + 1, {"assignment": z}, anchor, stats[0], stats[1], stats[2], key)

    def get_diagnostics_str(self, state: GibbsState) -> str:
        return f"log joint {state.log_joint:.6g}, {state.move_rate:.1%} of tokens moved"


def _sweep(target: Target, settings: Gibbs, temperatures: np.ndarray, *state: Any) -> tuple[np.ndarray, np.ndarray]:
    i, z, anchor, seed = map(np.asarray, state)
    if z.shape != target.text.tokens.shape or z.min() < 0 or z.max() >= len(target.alpha):
        raise ValueError(f"'assignment' needs a topic from 0 to {len(target.alpha) - 1} for each token.")
    chain, experts = Chain(target, z), None
    if target.resolve(settings.sampler) == "alias":
        experts = (chain if np.array_equal(z, anchor) else Chain(target, anchor)).experts()
    temperature = temperatures[i] if i < len(temperatures) else 1.0
    info = chain.sweep(temperature, np.random.default_rng(seed), experts, settings.proposals)
    return chain.assignments.astype(np.int32), np.array(info[:3], np.float32)


class _Enough(Exception):
    """Leaves the program before it builds anything the size of the text."""


def _read_target(model: Callable[..., None], args: Any, kwargs: Any) -> Target:
    found: dict[str, np.ndarray] = {}

    def read(site: dict[str, Any]) -> Any:
        if site["type"] != "sample":
            return None
        prior = site["fn"]
        while isinstance(prior, dist.ExpandedDistribution):
            prior = prior.base_dist
        if site["name"] not in _PRIOR_SITES or not isinstance(prior, dist.Dirichlet) or prior.batch_shape:
            raise ValueError(
                f"CollapsedGibbs integrates out the sites {_PRIOR_SITES}, which must come first and each have "
                f"one Dirichlet prior. Found {site['name']!r} with a {type(prior).__name__}."
            )
        found[site["name"]] = np.asarray(prior.concentration, float)
        if len(found) == len(_PRIOR_SITES):
            raise _Enough
        return prior.concentration

    with suppress(_Enough), jax.ensure_compile_time_eval(), handlers.substitute(substitute_fn=read):
        model(*args, **kwargs)
    texts = [value for value in (*args, *kwargs.values()) if isinstance(value, Windows)]
    if len(texts) != 1 or len(found) != len(_PRIOR_SITES):
        raise ValueError("Run CollapsedGibbs on the program and arguments from `MMSGTopicModel.program(corpus)`.")
    return Target(texts[0], *(found[name] for name in _PRIOR_SITES))
