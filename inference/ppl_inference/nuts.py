"""NumPyro's NUTS on a program's whole data."""

from collections.abc import Callable

import jax
import numpy as np
import numpyro

from ppl_inference.methods import NUTS
from ppl_inference.posterior import Posterior, align
from ppl_inference.progress import wanted
from ppl_inference.svi import Start, init_to_start


def sample(
    model: Callable[[], None], method: NUTS, starts: list[Start], seed: int, rotating: tuple[str, ...]
) -> Posterior:
    """Run one chain from each start. The `rotating` sites are aligned before their mean is taken."""
    kernel = numpyro.infer.NUTS(
        model, target_accept_prob=method.target_accept_prob, max_tree_depth=method.max_tree_depth
    )
    mcmc = numpyro.infer.MCMC(
        kernel,
        num_warmup=method.warmup,
        num_samples=method.draws,
        num_chains=method.chains,
        chain_method="vectorized",
        progress_bar=wanted(method.progress),
    )

    @jax.jit
    def unconstrained(start: Start) -> dict[str, jax.Array]:
        strategy = init_to_start(start=start)
        return numpyro.infer.util.initialize_model(jax.random.key(0), model, init_strategy=strategy).param_info.z

    positions = [unconstrained(start) for start in starts]
    init = jax.tree.map(lambda *x: np.stack(x), *positions) if len(starts) > 1 else positions[0]
    extra = "diverging", "energy", "potential_energy", "accept_prob", "num_steps"
    names = {"accept_prob": "acceptance_rate", "num_steps": "n_steps"}  # as ArviZ knows them
    mcmc.run(jax.random.key(seed), init_params=init, extra_fields=extra)

    draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
    stats = {names.get(key, key): np.asarray(x) for key, x in mcmc.get_extra_fields(group_by_chain=True).items()}
    stats["lp"] = -stats.pop("potential_energy")
    aligned = draws | align({site: draws[site] for site in rotating})
    point = {site: value.mean(axis=(0, 1)) for site, value in aligned.items()}
    return Posterior(point, (method.chains, method.draws), draws, stats=stats)
