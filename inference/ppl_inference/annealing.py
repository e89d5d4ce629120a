"""Temperatures for the warm-up sweeps of the Gibbs sampler."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ppl_inference.settings import check_positive

_LEAST_COOLING = 40


@dataclass(frozen=True)
class Annealing:
    """Warm-up sweep j runs at temperature `floor + start * decay ** j`.

    Without `decay`, the temperature falls geometrically from `start` to 1 over the first half of the warm-up,
    or its first 40 sweeps if that is longer. The rest lets the chain settle. `Annealing(1)` does not anneal.
    """

    start: float = 3.0
    decay: float | None = None
    floor: float = 0.0

    def __post_init__(self) -> None:
        check_positive("start", self.start)
        if self.decay is not None and not 0 < self.decay <= 1:
            raise ValueError(f"`decay` must be above 0 and at most 1, not {self.decay!r}.")
        if not 0 <= self.floor < np.inf:
            raise ValueError(f"`floor` must be a finite number of at least 0, not {self.floor!r}.")

    @classmethod
    def paper(cls) -> Self:
        """Foulds's schedule, meant for 1,000 sweeps. It ends near temperature 0."""
        return cls(start=10.0, decay=0.99, floor=1e-4)

    def temperatures(self, sweeps: int) -> np.ndarray:
        if self.decay is None:
            span = min(sweeps, max(sweeps // 2, _LEAST_COOLING))
            cooling = np.r_[np.geomspace(self.start, 1, span + 1)[:-1], np.ones(sweeps - span)]
        else:
            cooling = self.start * self.decay ** np.arange(sweeps)
        return np.maximum(self.floor + cooling, 1e-4)  # the exact sweep's envelope needs some warmth
