"""What a method learnt about a program's latent sites."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import scipy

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
