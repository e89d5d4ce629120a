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

from ppl_inference.jobs import alone, as_finished
from ppl_inference.methods import NUTS
from ppl_inference.posterior import Posterior, Sites, align
from ppl_inference.progress import progress_bar
from ppl_inference.shards import stack
from ppl_inference.svi import Start, init_to_start

Model = Callable[[], None]


def sample(
    model: Model, method: NUTS, starts: list[Start], seed: int, rotating: tuple[str, ...], executor: Executor | None
) -> Posterior:
    """Run one chain from each start. The `rotating` sites are aligned before their mean is taken."""
    length, seeds = method.warmup + method.draws, np.random.SeedSequence(seed).generate_state(len(starts)) >> 1
    with progress_bar("NUTS", "draws", len(starts) * length, method.progress) as bar:
        run = partial(_chain, model, method) if executor else partial(_Sampler(model, method).run, bar=bar)
        jobs: dict[int, Any] = {i: partial(run, start, int(seeds[i])) for i, start in enumerate(starts)}
        chains = {}
        for i, chain in as_finished(jobs, executor):
            chains[i] = chain
            bar.update(length if executor else 0)
    draws, stats = stack([chains[i] for i in jobs])
    aligned = draws | align({site: draws[site] for site in rotating})
    point = {site: value.mean(axis=(0, 1)) for site, value in aligned.items()}
    return Posterior(point, (method.chains, method.draws), draws, stats=stats)


def _chain(model: Model, method: NUTS, start: Start, seed: int) -> tuple[Sites, Sites]:
    return _Sampler(model, method).run(start, seed)


class _Sampler:
    """Unlike `numpyro.infer.MCMC`, it compiles once for all its chains, and hears Ctrl-C between draws."""

    def __init__(self, model: Model, method: NUTS) -> None:
        self.model, self.method = model, method
        self.kernel = numpyro.infer.NUTS(
            potential_fn=jax.jit(alone(lambda z: potential_energy(model, (), {}, z))),
            target_accept_prob=method.target_accept_prob,
            max_tree_depth=method.max_tree_depth,
        )
        self.position, self.step = jax.jit(alone(self._position)), jax.jit(alone(self._step))

    def run(self, start: Start, seed: int, bar: tqdm | None = None) -> tuple[Sites, Sites]:
        state, kept = self.kernel.init(jax.random.key(seed), self.method.warmup, self.position(start)), []
        for i in range(-self.method.warmup, self.method.draws):
            state, draw = jax.block_until_ready(self.step(state))
            if i >= 0:
                kept.append(jax.device_get(draw))
            if bar is not None:
                bar.update()
        return stack(kept)

    def _position(self, start: Start) -> Sites:
        return initialize_model(jax.random.key(0), self.model, init_strategy=init_to_start(start=start)).param_info.z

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
