"""NumPyro's NUTS kernel on a program's whole data, a compiled step at a time."""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro.infer.util import constrain_fn, initialize_model, potential_energy
from tqdm import tqdm

from ppl_inference.methods import NUTS
from ppl_inference.posterior import Posterior, Sites, Start, init_to_start
from ppl_inference.runtime.compilation import RUNS_BRIEFLY, traceable
from ppl_inference.runtime.executors import as_finished, run_all, thread_safe, usable_cores
from ppl_inference.runtime.progress import progress_bar
from ppl_inference.runtime.shards import stack

_DRAWS_AT_ONCE = 5


def sample(
    model: Callable[[], None], method: NUTS, starts: list[Start], seed: int, executor: Executor | None
) -> Posterior:
    """Run one chain from each start. The point estimate is the plain mean of the draws."""
    length = method.warmup + method.draws
    seeds = np.random.SeedSequence(seed).generate_state(len(starts)) >> 1  # JAX takes a signed 32-bit seed
    with progress_bar("NUTS", "draws", len(starts) * length, at_once=True) as bar:
        if executor is None:
            chains = _CompiledNUTS(model, method).run(starts, seeds.tolist(), bar)
        else:
            jobs = {i: partial(_run_on_worker, model, method, start, int(seeds[i])) for i, start in enumerate(starts)}
            finished = {}
            for i, chain in as_finished(jobs, executor):
                finished[i] = chain
                bar.update(length)
            chains = [finished[i] for i in jobs]
    draws, stats = stack(chains)
    point = {site: values.mean(axis=(0, 1)) for site, values in draws.items()}
    return Posterior(point, (method.chains, method.draws), draws, stats=stats)


def _run_on_worker(model: Callable[[], None], method: NUTS, start: Start, seed: int) -> tuple[Sites, Sites]:
    """Compiled functions cannot be sent to a worker, so it compiles its own."""
    return _CompiledNUTS(model, method).run([start], [seed])[0]


class _CompiledNUTS:
    """Unlike `numpyro.infer.MCMC`, it compiles once for all its chains, and hears Ctrl-C as it goes."""

    def __init__(self, model: Callable[[], None], method: NUTS) -> None:
        self.model = model
        self.method = method
        self.kernel = numpyro.infer.NUTS(
            potential_fn=jax.jit(thread_safe(partial(potential_energy, model, (), {}))),
            target_accept_prob=method.target_accept_prob,
            max_tree_depth=method.max_tree_depth,
        )
        self.init = jax.jit(traceable(self._init), compiler_options=RUNS_BRIEFLY)
        self.step = jax.jit(traceable(self._step))

    def run(self, starts: list[Start], seeds: list[int], bar: tqdm | None = None) -> list[tuple[Sites, Sites]]:
        """Each chain's draws and their statistics. The chains run on threads, a few draws at a time."""
        states = [self.init(start, seed) for start, seed in zip(starts, seeds, strict=True)]
        step = self.step.lower(states[0]).compile()
        draws: list[list[Any]] = [[] for _ in states]

        def advance(chain: int, n_draws: int) -> None:
            for _ in range(n_draws):
                states[chain], draw = step(states[chain])
                draws[chain].append(jax.device_get(draw))

        length = self.method.warmup + self.method.draws
        with ThreadPoolExecutor(usable_cores()) as threads:
            for done in range(0, length, _DRAWS_AT_ONCE):
                n_draws = min(_DRAWS_AT_ONCE, length - done)
                run_all([partial(advance, chain, n_draws) for chain in range(len(states))], threads)
                if bar is not None:
                    bar.update(n_draws * len(states))
        return [stack(of_chain[self.method.warmup :]) for of_chain in draws]

    def _init(self, start: Start, seed: int) -> Any:
        info = initialize_model(jax.random.key(0), self.model, init_strategy=init_to_start(start=start))
        return self.kernel.init(jax.random.key(seed), self.method.warmup, info.param_info.z)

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
