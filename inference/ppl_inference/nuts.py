"""NumPyro's NUTS kernel on a program's whole data, a compiled step at a time."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro.infer.util import constrain_fn, initialize_model, potential_energy
from tqdm import tqdm

from ppl_inference.methods import NUTS
from ppl_inference.posterior import Posterior, Sites, Start, init_to_start
from ppl_inference.runtime.executors import as_finished, thread_safe
from ppl_inference.runtime.progress import progress_bar
from ppl_inference.runtime.shards import stack


def sample(
    model: Callable[[], None], method: NUTS, starts: list[Start], seed: int, executor: Executor | None
) -> Posterior:
    """Run one chain from each start. The point estimate is the plain mean of the draws."""
    length = method.warmup + method.draws
    seeds = np.random.SeedSequence(seed).generate_state(len(starts)) >> 1  # JAX takes a signed 32-bit seed
    chains = {}
    with progress_bar("NUTS", "draws", len(starts) * length, at_once=True) as bar:
        run: Callable[..., tuple[Sites, Sites]]
        if executor is None:
            run = partial(_Sampler(model, method).run, bar=bar)
        else:
            run = partial(_run_on_worker, model, method)
        jobs = {i: partial(run, start, int(seeds[i])) for i, start in enumerate(starts)}
        for i, chain in as_finished(jobs, executor):
            chains[i] = chain
            if executor is not None:
                bar.update(length)
    draws, stats = stack([chains[i] for i in jobs])
    point = {site: values.mean(axis=(0, 1)) for site, values in draws.items()}
    return Posterior(point, (method.chains, method.draws), draws, stats=stats)


def _run_on_worker(model: Callable[[], None], method: NUTS, start: Start, seed: int) -> tuple[Sites, Sites]:
    """Compiled functions cannot be sent to a worker, so it compiles its own."""
    return _Sampler(model, method).run(start, seed)


class _Sampler:
    """Unlike `numpyro.infer.MCMC`, it compiles once for all its chains, and hears Ctrl-C between draws."""

    def __init__(self, model: Callable[[], None], method: NUTS) -> None:
        self.model, self.method = model, method
        self.kernel = numpyro.infer.NUTS(
            potential_fn=jax.jit(thread_safe(partial(potential_energy, model, (), {}))),
            target_accept_prob=method.target_accept_prob,
            max_tree_depth=method.max_tree_depth,
        )
        self.first_position = jax.jit(thread_safe(self._first_position))
        self.step = jax.jit(thread_safe(self._step))

    def run(self, start: Start, seed: int, bar: tqdm | None = None) -> tuple[Sites, Sites]:
        """One chain's draws and their statistics."""
        state = self.kernel.init(jax.random.key(seed), self.method.warmup, self.first_position(start))
        kept = []
        for i in range(self.method.warmup + self.method.draws):
            state, draw = jax.block_until_ready(self.step(state))
            if i >= self.method.warmup:
                kept.append(jax.device_get(draw))
            if bar is not None:
                bar.update()
        return stack(kept)

    def _first_position(self, start: Start) -> Sites:
        info = initialize_model(jax.random.key(0), self.model, init_strategy=init_to_start(start=start))
        return info.param_info.z

    def _step(self, state: Any) -> tuple[Any, tuple[Sites, Sites]]:
        state = self.kernel.sample(state, (), {})
        stats = {  # under the names that ArviZ knows
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
        }
        return state, (constrain_fn(self.model, (), {}, state.z), stats)
