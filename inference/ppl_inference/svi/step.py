"""Stochastic variational inference as compiled functions: `init`, then `advance` through some batches.

The program is a hashable callable `program(priors, batch=None)`. Without a batch it only samples its global latent
sites, which is all that a guide has to see. Priors are arguments and not constants, so that another prior scale does
not mean another compilation.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from numpyro import handlers
from numpyro.infer import init_to_feasible
from numpyro.infer.util import log_density

from ppl_inference.methods import SVI, Minibatch
from ppl_inference.posterior import Posterior, Sites, Start, init_to_start, param_from_start
from ppl_inference.runtime.compilation import RUNS_BRIEFLY, code_digest, digest, traceable
from ppl_inference.runtime.shards import Shards, stack
from ppl_inference.svi import guides

_ADAM = optax.adam(1.0)  # the learning rate multiplies its steps afterwards, so it is not compiled in
RUNAWAY = 1e4  # no parameter of a fit that is going anywhere gets this large


@dataclass(frozen=True)
class Optimizer:
    """An optax optimiser whose state is plain arrays, as checkpoints and devices need.

    Some optimisers keep a PRNG key in their state. Between steps it is kept as its raw numbers.
    """

    transformation: Any

    def init(self, params: Sites) -> Any:
        state = self.transformation.init(params)
        is_lookahead = lambda node: isinstance(node, optax.LookaheadState)  # noqa: E731
        if any(map(is_lookahead, jax.tree.leaves(state, is_lookahead))):
            raise ValueError(
                "`optax.lookahead` keeps two sets of parameters, and a fit has one. Pass its inner optimiser: "
                "a fit averages its parameters over each epoch, which smooths them in much the same way."
            )
        return jax.tree.map(_unwrap_key, state)

    def update(
        self, gradient: Sites, state: Any, params: Sites, loss: jax.Array, loss_at: Callable[[Sites], jax.Array]
    ) -> tuple[Sites, Any]:
        """The change to the parameters, and the new state. A line search also uses `loss` and `loss_at`."""
        template = jax.eval_shape(self.transformation.init, params)
        state = jax.tree.map(_wrap_key, state, template)
        transformation = self.transformation
        if isinstance(transformation, optax.MultiSteps):
            transformation = optax.GradientTransformationExtraArgs(transformation.init, transformation.update)
        update = optax.with_extra_args_support(transformation).update
        try:
            changes, state = update(gradient, state, params, value=loss, grad=gradient, value_fn=loss_at)
        except (TypeError, AssertionError) as error:
            raise ValueError(
                f"This `optimizer` cannot take a step from the gradient, the parameters and the loss ({error}). "
                "Use one that needs no more, such as `optax.adam(0.03)`."
            ) from error
        return changes, jax.tree.map(_unwrap_key, state)


def _is_key(array: Any) -> bool:
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _unwrap_key(array: Any) -> Any:
    return jax.random.key_data(array) if _is_key(array) else array


def _wrap_key(array: Any, template: Any) -> Any:
    return jax.random.wrap_key_data(array) if _is_key(template) else array


class SVIState(NamedTuple):
    params: Sites  # the guide's, unconstrained
    optimizer_state: Any
    rng_key: Any  # raw numbers, which a checkpoint can hold


class SVIInfo(NamedTuple):
    mean_params: Sites  # averaged over the steps
    losses: Any  # one for each step
    is_healthy: dict[str, Any]  # whether each parameter ended finite, and of a sane size


class _Guided(NamedTuple):
    """The program at given priors, with its guide."""

    model: Callable[..., None]
    guide: Any
    constrain: Callable[[Sites], Sites]
    first_params: Sites
    rng_key: jax.Array


def negative_elbo(rng_key: jax.Array, params: Sites, model: Callable[[], None], guide: Callable[[], None]) -> jax.Array:
    """NumPyro's `Trace_ELBO`, but with the sites always added in one order.

    NumPyro's order varies by process, and hosts whose compiled programs differ at all can hang.
    """
    model_key, guide_key = jax.random.split(rng_key)
    log_q, guide_trace = log_density(handlers.seed(guide, guide_key), (), {}, params)
    replayed = handlers.replay(handlers.seed(model, model_key), guide_trace)
    log_p, _ = log_density(replayed, (), {}, params)
    return log_q - log_p


class CompiledSVI:
    """A program with a guide and an optimiser, compiled once. It is a `loop.Engine`."""

    needs_compiling = True

    def __init__(
        self, program: Callable[..., None], make_guide: Callable[..., Any], optimizer: Any, shards: Shards
    ) -> None:
        self._program = program
        self._make_guide = make_guide
        self._optimizer = Optimizer(optimizer)
        self._shards = shards
        self.init = jax.jit(traceable(self._init), compiler_options=RUNS_BRIEFLY)
        self.median = jax.jit(traceable(self._median), compiler_options=RUNS_BRIEFLY)
        self._compiled_steps = shards.compile(traceable(self._steps))
        self._compiled_draws = jax.jit(traceable(self._draws), static_argnames="n_draws")

    def pack(self, batches: Iterable[Any], length: int) -> Any:
        """Stacked, and padded to the one `length` that is compiled."""
        taken = list(batches)
        return stack(taken + taken[-1:] * (length - len(taken)))

    def advance(self, batches: Any, state: SVIState, priors: Any, rate: float, steps: int) -> tuple[SVIState, SVIInfo]:
        """Step through the first `steps` of the stacked batches. `rate` multiplies the optimiser's steps."""
        return self._compiled_steps(*self._shards.place(batches, state, priors, np.float32(rate), steps))

    def fingerprint(self, batches: Any, state: SVIState, priors: Any) -> str:
        """A hash of what `advance` computes, and from what. It changes with any part, prior or optimiser setting."""
        arguments = self._shards.place(batches, state, priors, np.float32(0), 0)
        return digest(code_digest(self._compiled_steps.lower(*arguments)), (batches, state, priors))

    def posterior(self, params: Sites, priors: Any, method: Minibatch, seed: int) -> Posterior:
        point = jax.device_get(self.median(params, priors))
        if not isinstance(method, SVI):
            return Posterior(point)
        draws, spread = jax.device_get(self._compiled_draws(params, priors, seed, n_draws=method.draws))
        return Posterior(point, (1, method.draws), draws, spread, seed=seed)

    def _guided(self, priors: Any, seed: Any = 0, start: Start | None = None) -> _Guided:
        """A guide keeps what it sees when it is first run, so each trace makes its own. XLA drops the unused work."""
        model = partial(self._program, priors)
        strategy: Any = init_to_feasible
        from_start: Any = model
        if start is not None:
            strategy = init_to_start(start=start)
            from_start = handlers.substitute(model, substitute_fn=partial(param_from_start, start=start))
        guide = self._make_guide(model, init_loc_fn=strategy)
        guides.check_guide(guide)
        svi = numpyro.infer.SVI(from_start, guide, optax.identity(), numpyro.infer.Trace_ELBO())
        state = svi.init(jax.random.PRNGKey(seed))
        return _Guided(model, guide, svi.constrain_fn, svi.optim.get_params(state.optim_state), state.rng_key)

    def _init(self, seed: int, priors: Any, start: Start) -> SVIState:
        guided = self._guided(priors, seed, start)
        return SVIState(guided.first_params, self._optimizer.init(guided.first_params), guided.rng_key)

    def _step(self, guided: _Guided, state: SVIState, batch: Any, rate: float) -> tuple[SVIState, jax.Array]:
        rng_key, step_key = jax.random.split(state.rng_key)
        guide = guided.guide
        if self._make_guide is guides.PointMass:
            guide = handlers.mask(guide, False)  # its density is a constant

        def own_loss(params: Sites) -> jax.Array:
            return negative_elbo(step_key, guided.constrain(params), partial(guided.model, batch), guide)

        def loss_and_gradient(params: Sites) -> tuple[jax.Array, Sites]:
            return self._shards.mean(jax.value_and_grad(own_loss)(params))

        loss, gradient = loss_and_gradient(state.params)
        changes, optimizer_state = self._optimizer.update(
            gradient, state.optimizer_state, state.params, loss, _with_known_gradient(loss_and_gradient)
        )
        params = jax.tree.map(lambda value, change: value + rate * change, state.params, changes)
        return SVIState(params, optimizer_state, rng_key), loss

    def _steps(self, batches: Any, state: SVIState, priors: Any, rate: float, steps: int) -> tuple[SVIState, SVIInfo]:
        guided = self._guided(priors)

        def body(i: int, carry: tuple[SVIState, Sites, jax.Array]) -> tuple[SVIState, Sites, jax.Array]:
            state, total, losses = carry
            batch = jax.tree.map(lambda stacked: stacked[i], batches)
            state, loss = self._step(guided, state, batch, rate)
            return state, jax.tree.map(jnp.add, total, state.params), losses.at[i].set(loss)

        total = jax.tree.map(jnp.zeros_like, state.params)
        losses = jnp.zeros(len(jax.tree.leaves(batches)[0]))
        state, total, losses = jax.lax.fori_loop(0, steps, body, (state, total, losses))
        mean_params = jax.tree.map(lambda value: value / steps, total)
        is_healthy = jax.tree.map(lambda value: jnp.all(abs(value) < RUNAWAY), state.params)
        return state, SVIInfo(mean_params, losses, is_healthy)

    def _median(self, params: Sites, priors: Any) -> Sites:
        """Each latent site's median, and the value of any `numpyro.param` that a prior has."""
        guided = self._guided(priors)
        params = guided.constrain(params)
        point = guides.median(guided.guide, params)
        trace = handlers.trace(handlers.substitute(handlers.seed(guided.model, 0), params | point)).get_trace()
        latent = [name for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]]
        if unguided := [name for name in latent if name not in point]:
            raise ValueError(f"The guide leaves out the sites {unguided}. Build it on the whole program.")
        return point | {name: site["value"] for name, site in trace.items() if site["type"] == "param"}

    def _draws(self, params: Sites, priors: Any, seed: int, n_draws: int) -> tuple[Sites, Sites]:
        """`Posterior.draws` and `Posterior.spread`."""
        guided = self._guided(priors)
        params = guided.constrain(params)
        spread = guides.normal_spreads(guided.guide, params) if self._make_guide is guides.MeanField else {}
        sampled = guided.guide.sample_posterior(jax.random.key(seed), params, sample_shape=(n_draws,))
        draws = {site: values[None] for site, values in sampled.items() if site not in spread}
        return draws, spread


def _with_known_gradient(loss_and_gradient: Callable[[Sites], tuple[jax.Array, Sites]]) -> Callable[[Sites], Any]:
    """The loss as a function that a line search can differentiate, and get the mean gradient of all shards."""

    @jax.custom_vjp
    def loss(params: Sites) -> jax.Array:
        return loss_and_gradient(params)[0]

    loss.defvjp(loss_and_gradient, lambda gradient, scale: (jax.tree.map(lambda x: scale * x, gradient),))
    return loss


_cached = lru_cache(maxsize=8)(CompiledSVI)


def compile_svi(program: Callable[..., None], method: Minibatch, shards: Shards) -> CompiledSVI:
    """The compiled functions for this program and method, from an earlier fit if one has made them."""
    optimizer = _ADAM if method.optimizer is None else method.optimizer
    return _cached(program, guides.guide_for(method), optimizer, shards)
