"""NumPyro's SVI as compiled init/advance functions. With a point-mass guide it is MAP.

A program here is a hashable callable `program(priors, batch=None)`. Without a batch it only samples its
global latent sites, which is all that a guide has to see. Priors are arguments and not constants, so that
another prior scale does not mean another compilation.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import optax
from jax.tree_util import Partial
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.infer import Trace_ELBO, init_to_feasible
from numpyro.infer.autoguide import AutoDelta, AutoNormal
from numpyro.infer.svi import SVIState
from numpyro.infer.util import log_density

from ppl_inference.jobs import alone
from ppl_inference.methods import SVI, Minibatch
from ppl_inference.posterior import Posterior, Sites
from ppl_inference.shards import Shards

Program = Callable[..., None]
MeanField = partial(AutoNormal, init_scale=0.03)
_ADAM = optax.adam(1.0)
_RUNS_ONCE = {"xla_backend_optimization_level": 0}  # optimising would take longer than it saves
_RUNAWAY = 1e4  # no parameter of a fit that is going anywhere gets this large


class Start(NamedTuple):
    """Where to begin: at `values` if the prior allows them, else at `noise` mapped to its support."""

    values: Sites
    noise: Sites


class Info(NamedTuple):
    mean: Sites  # the unconstrained parameters, averaged over the steps
    loss: jax.Array  # (steps,)
    healthy: dict[str, Any]  # whether each parameter ended finite and of a sane size


def init_to_start(site: dict[str, Any] | None = None, *, start: Start) -> Any:
    """A NumPyro initialisation strategy."""
    if site is None:
        return partial(init_to_start, start=start)
    if site["type"] != "sample" or site["is_observed"] or site["fn"].support.is_discrete:
        return None
    support, name = site["fn"].support, site["name"]
    transform = biject_to(support)
    shape = transform.inverse_shape(site["fn"].shape())
    fallback = transform(jnp.resize(start.noise.get(name, jnp.zeros(())), shape))
    if name not in start.values:
        return fallback
    return jnp.where(jnp.all(support(start.values[name])), start.values[name], fallback)


class _OrderedELBO(Trace_ELBO):
    """`Trace_ELBO` adds its sites in a set's order, which varies by process. Hosts whose programs differ can hang."""

    def loss(self, rng_key: Any, param_map: Any, model: Any, guide: Any, *args: Any, **kwargs: Any) -> Any:
        model_key, guide_key = jax.random.split(rng_key)
        log_q, trace = log_density(handlers.seed(guide, guide_key), args, kwargs, param_map)
        log_p, _ = log_density(handlers.replay(handlers.seed(model, model_key), trace), args, kwargs, param_map)
        return log_q - log_p


class Engine:
    """A program with a guide and an optimiser, compiled once."""

    def __init__(self, program: Program, guide: Callable[..., Any], optimizer: Any, shards: Shards) -> None:
        self.program, self.guide, self.optimizer, self.shards = program, guide, optimizer, shards
        self.advance = shards.compile(_traced(self._advance))
        self.init = jax.jit(_traced(self._init), compiler_options=_RUNS_ONCE)
        self.median = jax.jit(_traced(self._median), compiler_options=_RUNS_ONCE)
        self._sample = jax.jit(_traced(self._draws), static_argnames="draws")

    def posterior(self, params: Sites, priors: Any, method: Minibatch, seed: int) -> Posterior:
        point = jax.device_get(self.median(params, priors))
        if not isinstance(method, SVI):
            return Posterior(point)
        draws, spread = jax.device_get(self._sample(params, priors, seed, draws=method.draws))
        return Posterior(point, (1, method.draws), draws, spread, seed=seed)

    def _build(
        self, priors: Any, seed: Any = 0, rate: Any = 1.0, strategy: Any = init_to_feasible
    ) -> tuple[numpyro.infer.SVI, Any, SVIState]:
        """Guides keep what they see when first run, so each trace makes its own. XLA drops the unused work."""
        model = partial(self.program, priors)
        guide = self.guide(model, init_loc_fn=strategy)
        optimizer = optax.chain(optax.stateless(lambda g, _: self.shards.mean(g)), self.optimizer, optax.scale(rate))
        proposal = handlers.mask(guide, False) if self.guide is AutoDelta else guide  # a point's density is wasted work
        svi = numpyro.infer.SVI(model, lambda batch=None: proposal(), optimizer, _OrderedELBO())
        return svi, guide, svi.init(jax.random.PRNGKey(seed))  # a raw key, which a checkpoint can hold

    def _init(self, seed: int, priors: Any, start: Start) -> tuple[SVIState, Sites]:
        svi, _, state = self._build(priors, seed, strategy=init_to_start(start=start))
        return state, svi.optim.get_params(state.optim_state)

    def _advance(self, batches: Any, state: SVIState, priors: Any, rate: float, steps: int) -> tuple[SVIState, Info]:
        """Step through the first `steps` of the stacked batches."""
        svi, _, _ = self._build(priors, rate=rate)
        get = svi.optim.get_params

        def step(i: int, carry: tuple[SVIState, Sites, jax.Array]) -> tuple[SVIState, Sites, jax.Array]:
            state, total, losses = carry
            state, loss = svi.update(state, jax.tree.map(lambda x: x[i], batches))
            return state, jax.tree.map(jnp.add, total, get(state.optim_state)), losses.at[i].set(loss)

        zeros = jax.tree.map(jnp.zeros_like, get(state.optim_state))
        losses = jnp.zeros(len(jax.tree.leaves(batches)[0]))
        state, total, losses = jax.lax.fori_loop(0, steps, step, (state, zeros, losses))
        healthy = jax.tree.map(lambda x: jnp.all(abs(x) < _RUNAWAY), get(state.optim_state))
        return state, Info(jax.tree.map(lambda x: x / steps, total), self.shards.mean(losses), healthy)

    def _median(self, params: Sites, priors: Any) -> Sites:
        svi, guide, _ = self._build(priors)
        return guide.median(svi.constrain_fn(params))

    def _draws(self, params: Sites, priors: Any, seed: int, draws: int) -> tuple[Sites, Sites]:
        svi, guide, _ = self._build(priors)
        params = svi.constrain_fn(params)
        sampled = guide.sample_posterior(jax.random.key(seed), params, sample_shape=(draws,))
        normal = [
            name
            for name, site in guide.prototype_trace.items()
            if self.guide is MeanField and site["type"] == "sample" and _is_real(site["fn"].support)
        ]
        kept = {name: value[None] for name, value in sampled.items() if name not in normal}
        return kept, {name: params[f"{name}_auto_scale"] for name in normal}


def _traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """The guide keeps parameters in their supports, and the data was checked, so NumPyro need not at every step."""
    return alone(numpyro.validation_enabled(False)(function))


def _is_real(support: Any) -> bool:
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support == constraints.real


_cached = lru_cache(maxsize=8)(Engine)


def engine_for(program: Program, method: Minibatch, priors: Mapping[str, Any], shards: Shards) -> tuple[Engine, float]:
    """The compiled engine, and the factor on its optimiser's steps."""
    guide = (method.guide or MeanField) if isinstance(method, SVI) else AutoDelta
    # A prior that is compiled in is new for each fit, and would only pile up in a shared engine.
    make = Engine if any(isinstance(prior, Partial) for prior in priors.values()) else _cached
    if method.optimizer is None:
        return make(program, guide, _ADAM, shards), method.learning_rate
    return make(program, guide, method.optimizer, shards), 1.0
