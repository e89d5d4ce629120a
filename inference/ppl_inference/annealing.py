"""Temperatures for the warm-up sweeps of the Gibbs sampler."""

from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np

from ppl_inference.arguments import check_count, check_positive, check_type

_FEWEST_COOLING_SWEEPS = 40
_COLDEST = 1e-4  # the exact sweep divides by the temperature, in integers of limited range


@dataclass(frozen=True)
class Annealing:
    """The temperatures of the Gibbs sampler's warm-up. Sweep j runs at `floor + start * decay ** j`.

    Args:
        start: the first temperature. `Annealing(1)` does not anneal.
        decay: the factor from one sweep to the next. Without it, the temperature falls geometrically to 1 over the
            first half of the warm-up, or its first 40 sweeps if that is longer. The rest lets the chain settle.
        floor: added to every temperature.
    """

    start: float = 3.0
    decay: float | None = None
    floor: float = 0.0

    def __post_init__(self) -> None:
        check_positive("start", self.start)
        check_type("decay", self.decay, Real | None, "a number above 0 and at most 1")
        check_type("floor", self.floor, Real, "a number of at least 0")
        if self.decay is not None and not 0 < self.decay <= 1:
            raise ValueError(f"`decay` must be above 0 and at most 1, not {self.decay!r}.")
        if not 0 <= self.floor < np.inf:
            raise ValueError(f"`floor` must be a finite number of at least 0, not {self.floor!r}.")

    @classmethod
    def paper(cls) -> Self:
        """Foulds's schedule, meant for 1,000 sweeps.

        Returns:
            The schedule 0.0001 + 10 * 0.99 ** j, which ends near temperature 0.
        """
        return cls(start=10.0, decay=0.99, floor=1e-4)

    def temperatures(self, sweeps: int) -> np.ndarray:
        """The schedule for one warm-up.

        Args:
            sweeps: the length of the warm-up.

        Returns:
            The temperature of each sweep.
        """
        check_count("sweeps", sweeps, least=0)
        if self.decay is None:
            n_cooling = min(sweeps, max(sweeps // 2, _FEWEST_COOLING_SWEEPS))
            cooling = np.geomspace(self.start, 1, n_cooling + 1)[:-1]
            schedule = np.concatenate([cooling, np.ones(sweeps - n_cooling)])
        else:
            schedule = self.start * self.decay ** np.arange(sweeps)
        return np.maximum(self.floor + schedule, _COLDEST)
