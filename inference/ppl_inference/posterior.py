"""Values of a program's latent sites: where a method starts, and what it learns."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import scipy
from numpyro.distributions import biject_to

Sites = dict[str, np.ndarray]
_ALIGNMENT_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Posterior:
    """A point estimate, with draws where the method gives them.

    Attributes:
        point: the mode, the guide's median, or the mean of the draws.
        shape: (chains, draws). A point estimate counts as (1, 1).
        draws: (chains, draws, ...) for the sites whose draws are kept.
        spread: standard deviations, for the sites that are independent normals around `point`. Their draws
            would be large, so they are made again from `seed` when wanted.
        stats: (chains, draws) statistics of the sampler.
    """

    point: Sites
    shape: tuple[int, int] = (1, 1)
    draws: Sites = field(default_factory=dict)
    spread: Sites = field(default_factory=dict)
    stats: Sites = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self) -> None:
        # A file gives a NumPy scalar back as a Python number, but keeps an array of no axes.
        object.__setattr__(self, "point", {site: np.asarray(values) for site, values in self.point.items()})

    @classmethod
    def of_draws(cls, draws: Sites, shape: tuple[int, int]) -> Self:
        """From draws that run through the chains in turn."""
        by_chain = {site: values.reshape(shape + values.shape[1:]) for site, values in draws.items()}
        return cls({site: values.mean(axis=0) for site, values in draws.items()}, shape, by_chain)

    @property
    def n_draws(self) -> int:
        """Over all chains."""
        return self.shape[0] * self.shape[1]

    def value(self, site: str, index: int) -> np.ndarray:
        """One draw of one site, counting through the chains in turn."""
        if site in self.draws:
            chain, draw = divmod(index, self.shape[1])
            return self.draws[site][chain, draw]
        if site in self.spread:
            rng = np.random.default_rng([self.seed, index, zlib.crc32(site.encode())])
            noise = rng.standard_normal(self.point[site].shape, np.float32)
            return self.point[site] + self.spread[site] * noise
        return self.point[site]

    def stack(self, site: str) -> np.ndarray:
        """All draws of one site: (chains, draws, ...)."""
        values = [self.value(site, index) for index in range(self.n_draws)]
        return np.reshape(values, self.shape + self.point[site].shape)

    def in_one_chain(self) -> Sites:
        """All draws of every site: (draws, ...)."""
        return {site: np.concatenate(self.stack(site)) for site in self.point}

    def first_chains(self, n_chains: int) -> Self:
        """Every site's draws must have been kept."""
        draws, stats = ({name: x[:n_chains] for name, x in arrays.items()} for arrays in (self.draws, self.stats))
        return replace(self, shape=(n_chains, self.shape[1]), draws=draws, stats=stats)

    def evenly(self, at_most: int | None) -> Self:
        """Evenly spaced draws of each chain. Every site's draws must have been kept."""
        chains, length = self.shape
        kept = np.linspace(0, length - 1, min(-(-(at_most or self.n_draws) // chains), length)).round().astype(int)
        draws, stats = ({name: x[:, kept] for name, x in arrays.items()} for arrays in (self.draws, self.stats))
        return replace(self, shape=(chains, len(kept)), draws=draws, stats=stats)

    def thinned(self, at_most: int | None = None) -> Iterator[Sites]:
        """Evenly spaced draws of all sites."""
        n = min(at_most or self.n_draws, self.n_draws)
        for index in np.linspace(0, self.n_draws - 1, n).round().astype(int).tolist():
            yield {site: self.value(site, index) for site in self.point}


def aligning_rotations(vectors: np.ndarray) -> np.ndarray:
    """For (draws, n, dim) vectors, the (draws, dim, dim) rotations that bring the draws closest together."""
    target = vectors[-1]
    for _ in range(_ALIGNMENT_ROUNDS):
        rotations = np.array([scipy.linalg.orthogonal_procrustes(draw, target)[0] for draw in vectors])
        target = (vectors @ rotations).mean(axis=0)
    return rotations


class Start(NamedTuple):
    """Where to begin. A site starts at its value if its prior allows that, and else at its noise.

    Noise is unconstrained, and is mapped to the prior's support. A site that has neither takes noise of 0.
    """

    values: Sites
    noise: Sites


def init_to_start(site: dict[str, Any] | None = None, *, start: Start) -> Any:
    """Like NumPyro's `init_to_value`, this returns itself as a function of the site when it is given none."""
    if site is None:
        return partial(init_to_start, start=start)
    if site["type"] != "sample" or site["is_observed"] or site["fn"].support.is_discrete:
        return None
    name = site["name"]
    support = site["fn"].support
    to_support = biject_to(support)
    shape = to_support.inverse_shape(site["fn"].shape())
    # A start is kept in float32, and `float` has 64 bits where JAX has those on.
    from_noise = to_support(jnp.resize(start.noise.get(name, 0.0), shape).astype(float))
    if name not in start.values:
        return from_noise
    is_allowed = jnp.all(support(start.values[name]))
    return jnp.where(is_allowed, start.values[name], from_noise)


def param_from_start(site: dict[str, Any], start: Start) -> Any:
    """For `handlers.substitute`: the start of a `numpyro.param`, which no initialisation strategy reaches."""
    return start.values.get(site["name"]) if site["type"] == "param" else None
