"""Hamiltonian Monte Carlo for many small regressions that are independent given their population.

A sweep has two moves, both in the coordinates of `frame.py`:

1. All the items move at once. Each has its own step size, its own effort and its own acceptance, so no step shrinks as
   items are added.
2. The population moves, with whatever else the items share. The items keep their scores, and so go along with it.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from ppl_inference.frame import Conditional, Frame, Placed, Standardised, StandardScores
from ppl_inference.levels import Spread
from ppl_inference.posterior import Sites

_LENGTH = 2.3  # of a trajectory, on average. A quarter of a turn takes a standard normal to an independent draw.
_TARGET_ACCEPTANCE = 0.8
_FIRST_STEP = 0.5
_LONGEST_STEP = 1.2
_MOST_LEAPS = 48  # of a trajectory
_SHORT_CHANCE = 0.1  # of a much shorter step, which frees a chain from a narrow place
_SHORT = 0.25
_IMPOSSIBLE = -1e30
_STEEPEST = 1e6


class Pace(NamedTuple):
    """How some independent vectors move.

    Attributes:
        step: each one's, for a leap.
        effort: how many times the usual distance each goes in a sweep.
    """

    step: np.ndarray
    effort: np.ndarray

    @classmethod
    def first(cls, n_vectors: int) -> "Pace":
        return cls(np.full(n_vectors, _FIRST_STEP), np.ones(n_vectors))

    @property
    def usual_leaps(self) -> np.ndarray:
        """In a sweep, at an effort of 1."""
        return np.minimum(_LENGTH / self.step, _MOST_LEAPS)

    def tuned(self, acceptance: np.ndarray, rate: float) -> "Pace":
        """One step of Robbins and Monro's search for the target acceptance."""
        step = self.step * np.exp(rate * (acceptance.mean(axis=0) - _TARGET_ACCEPTANCE))
        return self._replace(step=np.minimum(step, _LONGEST_STEP))


class Trajectories(NamedTuple):
    """All that is random about a move. Vector v has the trajectories from `starts[v]` up to `starts[v + 1]`.

    Attributes:
        step, uniform: (chains, trajectories). The second decides acceptance.
        velocity: (chains, trajectories, numbers).
    """

    starts: np.ndarray
    n_leaps: np.ndarray
    step: np.ndarray
    uniform: np.ndarray
    velocity: np.ndarray

    @classmethod
    def draw(cls, pace: Pace, shape: tuple[int, ...], rng: np.random.Generator) -> "Trajectories":
        """More effort makes both more trajectories and longer ones."""
        n_chains, _, n_numbers = shape
        counts = np.round(np.sqrt(pace.effort)).clip(1).astype(int)
        steps, lengths = (x.repeat(counts) for x in (pace.step, _LENGTH * pace.effort / counts))
        n_leaps = np.round(lengths / steps * rng.uniform(0.6, 1.4, len(steps))).clip(1, _MOST_LEAPS).astype(int)
        size = n_chains, len(steps)
        steps = steps * rng.uniform(0.75, 1.25, size) * np.where(rng.random(size) < _SHORT_CHANCE, _SHORT, 1)
        velocity = rng.standard_normal((*size, n_numbers), np.float32)
        return cls(np.r_[0, np.cumsum(counts)], n_leaps, steps.astype(np.float32), rng.random(size), velocity)

    def of_chains(self, chains: slice) -> "Trajectories":
        return self._replace(step=self.step[chains], uniform=self.uniform[chains], velocity=self.velocity[chains])

    def by_vector(self, values: np.ndarray) -> np.ndarray:
        """Means, from (chains, trajectories)."""
        return np.add.reduceat(values, self.starts[:-1], axis=1) / np.diff(self.starts)


class LikelihoodOfChains(Protocol):
    def __call__(self, p: Sites, is_wanted: np.ndarray, wants_values: bool) -> tuple[np.ndarray, Sites]:
        """For some chains: each item's log-likelihood, and the gradient of their sum.

        It may leave out the (chains, items) that are not wanted, and the values if only the gradient is.
        """


class ItemRoot(NamedTuple):
    """An item's deviations are `dense @ scores + own * scores[own_score]`. `dense` has columns for only the first."""

    dense: np.ndarray
    own: np.ndarray
    own_score: np.ndarray

    @classmethod
    def of(cls, spread: Spread) -> "ItemRoot":
        n_items, k = spread.rest.local_root.shape[:2]
        own = spread.span.joined(np.zeros((n_items, k)), spread.widths)
        own_score = spread.span.joined(np.zeros(k, int), k + np.arange(spread.span.n_levels))
        return cls(np.array(spread.item_root, np.float32, order="C"), own.astype(np.float32), own_score)


class ItemMover(Protocol):
    def __call__(
        self, p: Sites, root: ItemRoot, given: Conditional, plan: Trajectories, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A quicker form of `follow`, for the items of some chains."""


class SampledData(NamedTuple):
    """What the kernel needs of the data.

    Attributes:
        read: the sites that the likelihood reads.
        n_cells: how much data there is.
        total: adds a tree of sums over these rows to those over the other hosts' rows.
    """

    read: list[str]
    likelihood: LikelihoodOfChains
    mover: ItemMover | None
    n_cells: int
    total: Callable[[Any], Any] = lambda value: value


class ChainStates(NamedTuple):
    """Where the chains stand. The first axis of every array is the chain."""

    scores: StandardScores
    placed: Placed
    log_likelihoods: np.ndarray  # of each item
    gradient: StandardScores

    @property
    def of_items(self) -> np.ndarray:
        """The log density that each item adds."""
        return _finite(self.log_likelihoods + self.placed.of_items)

    @property
    def log_density(self) -> np.ndarray:
        return _finite(self.of_items.sum(axis=-1) + self.placed.of_population)


class Sweeper:
    """The kernel, in one frame. Each move gives the new state, and the (chains, vectors) chances of acceptance.

    Args:
        threads: takes half of the chains, if that is worth its handing over.
    """

    def __init__(self, target: SampledData, standardised: Standardised, frame: Frame, threads: Executor | None) -> None:
        self.frame = frame
        self._target = target
        self._standardised = standardised
        self._on_device = jax.device_put(frame)
        self._root = ItemRoot.of(frame.spread)
        self._threads = threads

    def state(self, scores: StandardScores, is_wanted: Any = True, wants_values: bool = True) -> ChainStates:
        """It may leave out what is not wanted, as the likelihood may."""
        placed = self._standardised.place(self._on_device, scores)
        is_wanted = np.ones(scores.items.shape[:2], bool) & is_wanted

        def of_half(chains: slice) -> tuple[np.ndarray, Sites]:
            return self._target.likelihood(self._values(placed, chains), is_wanted[chains], wants_values)

        log_likelihoods, of_values = self._target.total(self._in_halves(of_half, len(is_wanted)))
        gradient = self._standardised.gradient(self._on_device, scores, of_values)
        gradient = StandardScores(
            *(np.where(np.abs(x) < _STEEPEST, x, 0) for x in gradient)
        )  # any such function would do
        return ChainStates(scores, placed, _finite(log_likelihoods), gradient)

    def move_items(self, state: ChainStates, pace: Pace, rng: np.random.Generator) -> tuple[ChainStates, np.ndarray]:
        start = state.scores.items
        if not start.size:
            return state, np.ones(state.log_likelihoods.shape)
        plan = Trajectories.draw(pace, start.shape, rng)
        mover = self._target.mover

        def at(scores: np.ndarray, is_moving: np.ndarray, is_ending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            there = self.state(state.scores._replace(items=scores), is_moving, bool(is_ending.any()))
            return there.of_items, there.gradient.items

        def of_half(chains: slice) -> tuple[np.ndarray, np.ndarray]:
            assert mover is not None
            given = Conditional(*(x[chains] for x in state.placed.conditional))
            return mover(self._values(state.placed, chains), self._root, given, plan.of_chains(chains), start[chains])

        if mover is None:
            scores, chances = follow(at, plan, start, state.of_items, state.gradient.items)
        else:
            scores, chances = self._in_halves(of_half, len(start))
        return self.state(state.scores._replace(items=scores)), plan.by_vector(chances)

    def move_population(
        self, state: ChainStates, pace: Pace, stiffness: np.ndarray, rng: np.random.Generator
    ) -> tuple[ChainStates, np.ndarray]:
        """It has one trajectory. `stiffness` is each score's precision while the items keep theirs."""
        widths = np.float32(stiffness**-0.25)  # between the width that limits a step, and that which it has to cross
        start = state.scores.population[:, None] / widths
        if not start.size:
            return state, np.ones((len(start), 1))
        end = state

        def at(scores: np.ndarray, is_moving: np.ndarray, is_ending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nonlocal end
            end = self.state(
                state.scores._replace(population=scores[:, 0] * widths), wants_values=bool(is_ending.any())
            )
            return end.log_density[:, None], end.gradient.population[:, None] * widths

        plan = Trajectories.draw(pace, start.shape, rng)
        _, chances = follow(at, plan, start, state.log_density[:, None], state.gradient.population[:, None] * widths)
        is_accepted = (plan.uniform < chances)[:, 0]
        return jax.tree.map(lambda new, old: np.where(is_accepted, new.T, old.T).T.copy(), end, state), chances

    def _values(self, placed: Placed, chains: slice) -> Sites:
        return {site: placed.values[site][chains] for site in self._target.read}

    def _in_halves(self, function: Callable[[slice], Any], n_chains: int) -> Any:
        function = np.errstate(all="ignore")(function)  # a trajectory that overflows is rejected
        if self._threads is None:
            return function(slice(None))
        second = self._threads.submit(function, slice(n_chains // 2, None))
        return jax.tree.map(lambda *halves: np.concatenate(halves), function(slice(n_chains // 2)), second.result())


@np.errstate(all="ignore")
def follow(
    at: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    plan: Trajectories,
    scores: np.ndarray,
    log_density: np.ndarray,
    gradient: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The leapfrog trajectories of some independent vectors, which are (chains, vectors, numbers), side by side.

    Args:
        at: gives each vector's log density and gradient, at least for those that are still moving. The density
            is read only where a trajectory ends. Its second and third arguments mark those two.

    Returns:
        The vectors after the last of them, and the chance with which each trajectory was accepted.
    """
    chances = np.zeros(plan.step.shape)
    counts = np.diff(plan.starts)
    for number in range(counts.max()):
        has_one = number < counts
        own = plan.starts[:-1] + number * has_one
        n_leaps = plan.n_leaps[own] * has_one
        proposal, there, slope = scores, log_density, gradient
        velocity = plan.velocity[:, own]
        for leap in range(n_leaps.max()):
            is_moving = leap < n_leaps
            step = (plan.step[:, own] * is_moving)[..., None]
            velocity = velocity + step / 2 * slope
            proposal = proposal + step * velocity
            new_density, new_slope = at(proposal, is_moving, leap + 1 == n_leaps)
            there = np.where(is_moving, new_density, there)
            slope = np.where(is_moving[:, None], new_slope, slope)
            velocity = velocity + step / 2 * slope
        gain = there - log_density + _kinetic_energy(plan.velocity[:, own]) - _kinetic_energy(velocity)
        chance = np.exp(np.minimum(_finite(gain), 0))
        chances[:, own[has_one]] = chance[:, has_one]
        is_accepted = plan.uniform[:, own] < chance
        log_density = np.where(is_accepted, there, log_density)
        scores, gradient = (np.where(is_accepted[..., None], *pair) for pair in ((proposal, scores), (slope, gradient)))
    return scores, chances


def _kinetic_energy(velocity: np.ndarray) -> np.ndarray:
    return np.sum(np.square(velocity, dtype=float), axis=-1) / 2


def _finite(log_density: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(log_density), log_density, _IMPOSSIBLE).astype(float)
