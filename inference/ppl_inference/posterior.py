"""What a method learnt about a program's latent sites."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import orthogonal_procrustes

Sites = dict[str, np.ndarray]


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

    def value(self, site: str, index: int) -> np.ndarray:
        """One draw of one site, counting through the chains in turn."""
        if site in self.draws:
            return self.draws[site][divmod(index, self.shape[1])]
        if site in self.spread:
            rng = np.random.default_rng([self.seed, index, zlib.crc32(site.encode())])
            return self.point[site] + self.spread[site] * rng.standard_normal(self.point[site].shape, np.float32)
        return self.point[site]

    def values(self, site: str) -> Iterator[np.ndarray]:
        return (self.value(site, index) for index in range(self.shape[0] * self.shape[1]))

    def stack(self, site: str) -> np.ndarray:
        """(chains, draws, ...)"""
        return np.reshape(list(self.values(site)), self.shape + self.point[site].shape)

    def thinned(self, at_most: int | None = None) -> Iterator[Sites]:
        """Evenly spaced draws of all sites."""
        total = self.shape[0] * self.shape[1]
        indices = np.linspace(0, total - 1, min(at_most or total, total)).round().astype(int).tolist()
        return ({site: self.value(site, index) for site in self.point} for index in indices)


def align(draws: Sites) -> Sites:
    """Rotate each draw of (chains, draws, n, dim) vectors, all its sites as one, to match the others."""
    joined = np.concatenate(list(draws.values()), axis=2)
    flat = joined.reshape(-1, *joined.shape[2:])
    target = flat[-1]
    for _ in range(3):
        flat = np.array([draw @ orthogonal_procrustes(draw, target)[0] for draw in flat])
        target = flat.mean(axis=0)
    ends = np.cumsum([value.shape[2] for value in draws.values()])
    return dict(zip(draws, np.split(flat.reshape(joined.shape), ends[:-1], axis=2), strict=True))
