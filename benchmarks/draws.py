"""What the draws behind the tables cost: beside NumPyro's NUTS, on a large survey, and as units and groups grow."""

from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.diagnostics import effective_sample_size
from scipy.special import expit
from scipy.stats import zscore

import ppl_models as ppl
from common import QUICK, timed
from occupancy import swiss_visits
from surveys import neon_birds
from timing import Row, fresh, peak, run_parts

SHRINK = 20 if QUICK else 1
OF_SITES, OF_VISITS = ["elev", "elev squared", "forest"], ["date", "date squared", "log duration"]


def _presences(folder: Path) -> ppl.Interactions:
    data = swiss_visits(folder).binarize()
    table = data.covariates[["elev", "forest", "date"]].assign(**{"log duration": np.log(data.covariates["dur"])})
    for name in ("elev", "date"):
        table[f"{name} squared"] = zscore(table[name]) ** 2
    return ppl.Interactions(data.to_frame(), covariates=table.apply(zscore), unit=data.unit)


def _habitat(data: ppl.Interactions) -> np.ndarray:
    """A line for each site."""
    return data.covariates[OF_SITES].groupby(data.unit, sort=False).first().to_numpy()


def _effective_draws(data: ppl.Interactions, intercepts: np.ndarray, slopes: np.ndarray) -> float:
    """Of the species' mean occupancy: the median."""
    habitat = _habitat(data)
    return float(np.median(effective_sample_size(expit(intercepts[..., None] + slopes @ habitat.T).mean(axis=-1))))


def _ours(folder: Path) -> tuple[float, float]:
    data = _presences(folder)
    model = ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy(OF_SITES), terms=[ppl.Effects(OF_VISITS)])
    chains, seconds = timed(lambda: model.fit(data).models.margins.sampled.chains.draws)  # type: ignore[union-attr]
    return seconds, _effective_draws(data, chains["exposure_intercept"], chains["exposure_weights"])


def _numpyros(folder: Path) -> tuple[float, float]:
    """The same posterior, as a NumPyro user would write it. It has one chain, so that it warms up only once."""
    data = _presences(folder)
    seen = data.matrix.toarray()
    site = pd.factorize(data.unit)[0]
    habitat = _habitat(data)
    was_seen = pd.DataFrame(seen).groupby(site).max().to_numpy() > 0

    def population(name: str, shape: tuple[int, ...], mean_scale: float = 3.0) -> jax.Array:
        mean = numpyro.sample(f"{name}_mean", dist.Normal(0, mean_scale).expand(shape))
        scale = numpyro.sample(f"{name}_scale", dist.HalfNormal(2).expand(shape))
        return jnp.asarray(numpyro.sample(name, dist.Normal(mean, scale).expand((seen.shape[1], *shape))))

    def program() -> None:
        logits = population("exposure_intercept", ()) + habitat @ population("exposure_weights", (3,)).T
        eta = population("intercept", ()) + data.covariates[OF_VISITS].to_numpy() @ population("slopes", (3,), 2.0).T
        if_occupied = jax.ops.segment_sum(seen * eta - jax.nn.softplus(eta), site, len(habitat))
        either = jnp.where(was_seen, if_occupied, jnp.logaddexp(if_occupied, -logits))
        numpyro.factor("visits", jnp.sum(either + jax.nn.log_sigmoid(logits)))

    def sample() -> dict[str, np.ndarray]:
        lengths = {"num_warmup": 500 // SHRINK, "num_samples": 500 // SHRINK}
        mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(program), **lengths, progress_bar=False)
        mcmc.run(jax.random.key(0))
        return jax.device_get(mcmc.get_samples(group_by_chain=True))

    chains, seconds = timed(sample)
    return seconds, _effective_draws(data, chains["exposure_intercept"], chains["exposure_weights"])


def _map() -> tuple[float, float, float]:
    rng = np.random.default_rng(0)
    grid = pd.DataFrame(rng.standard_normal((50_000, 3)), columns=["forest", "east", "north"])
    sites = grid[:300]
    is_present = rng.logistic(size=(300, 100)) < sites.to_numpy() @ rng.normal(0, 0.7, (3, 100))
    site = np.arange(300).repeat(3)
    is_seen = is_present[site] & (rng.random((900, 100)) < 0.5)
    data = ppl.Interactions(is_seen, covariates=sites.iloc[site].reset_index(drop=True), unit=site)
    fit = ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy("~ forest + s(east, north)")).fit(data)
    fit.occupancy()
    return timed(fit.occupancy, covariates=grid)[1], timed(fit.richness, grid, of="occupancy")[1], peak()


def maps(folder: Path) -> Iterator[Row]:
    if not QUICK:
        seconds, its_seconds, memory = fresh(_map)
        yield "occupancy of 100 items in 50,000 cells", seconds, "their true richness", its_seconds, f"{memory:.1f} GB"


def nuts(folder: Path) -> Iterator[Row]:
    (seconds, ess), (its_seconds, its_ess) = fresh(_ours, folder), fresh(_numpyros, folder)
    remark = f"{ess:.0f} in {seconds:.1f} s, against {its_ess:.0f} in {its_seconds:.1f} s"
    yield "100 effective draws of occupancy", 100 * seconds / ess, "NumPyro's NUTS", 100 * its_seconds / its_ess, remark


def _neon(folder: Path) -> tuple[float, float]:
    fit, seconds = timed(ppl.ZIE(8, terms=[ppl.Effects()]).fit, neon_birds(folder)[0])
    return seconds + timed(fit.effects)[1], seconds


def neon(folder: Path) -> Iterator[Row]:
    if not QUICK:
        whole, fit = fresh(_neon, folder)
        yield "NEON's birds at dim 8, and their effects", whole, "the fit alone", fit, ""


def _customers(largest: int) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    n_rows, n_items = 920 // SHRINK, 1000 // SHRINK
    unit = np.r_[np.zeros(largest, int), 1 + np.arange(n_rows - largest) // 4]
    is_known = rng.random((unit.max() + 1, n_items)) < 0.5
    data = ppl.Interactions(is_known[unit] & (rng.random((n_rows, n_items)) < 0.2), unit=unit)
    return timed(lambda: ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy()).fit(data).occupancy())[1], peak()


def units(folder: Path) -> Iterator[Row]:
    (seconds, memory), (its_seconds, its_memory) = fresh(_customers, 520 // SHRINK), fresh(_customers, 4)
    remark = f"{memory:.1f} GB, against {its_memory:.1f}"
    yield "occupancy of 1,000 items, with a unit of 520 rows", seconds, "with units of 4", its_seconds, remark


def _sites(n_levels: int) -> tuple[float, float]:
    rng = np.random.default_rng(0)
    n_rows, n_items = 3000 // SHRINK, 4 if QUICK else 30
    site = np.arange(n_rows) % n_levels
    x = rng.standard_normal(n_rows)
    eta = np.outer(x, rng.normal(0, 0.4, n_items)) + rng.normal(0, 0.5, (n_levels, n_items))[site]
    data = ppl.Interactions(rng.poisson(np.exp(eta)), covariates={"x": x, "site": site})
    model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects("~ x + (1|site)")])
    return timed(lambda: model.fit(data).effects())[1], peak()


def levels(folder: Path) -> Iterator[Row]:
    (seconds, memory), (its_seconds, its_memory) = fresh(_sites, 1000 // SHRINK), fresh(_sites, 250 // SHRINK)
    remark = f"{memory:.1f} GB, against {its_memory:.1f}"
    yield "effects beside 1,000 levels, on 3,000 by 30", seconds, "250 levels", its_seconds, remark


if __name__ == "__main__":
    run_parts(__doc__, "The draws behind the tables", [nuts, maps, neon, units, levels])
