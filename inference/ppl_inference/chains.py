"""Run several chains of `item_hmc.py`: warm them up from a mode, and draw until the Monte Carlo error is small."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, cast

import jax
import numpy as np

from ppl_inference.arrowhead import Vector
from ppl_inference.frame import Frame, Position, SampledModel, Standardised, StandardScores
from ppl_inference.item_hmc import ChainStates, Pace, SampledData, Sweeper
from ppl_inference.laplace import Approximation
from ppl_inference.log_posterior import CoupledRegressions, LogPosterior
from ppl_inference.mixing import judge, sweeps_to_forget
from ppl_inference.posterior import Sites
from ppl_inference.runtime.executors import one_blas_thread
from ppl_inference.runtime.progress import progress_bar
from ppl_inference.runtime.shards import stack

N_CHAINS = 4
_NEW_FRAMES = (8, 20, 40, 72)  # the sweeps after which the frame moves to the draws since the last
_WARMUP = 84
_NEW_EFFORTS = (40, 72, 124)
_LENGTHS = (100, 140, 200, 300, 500, 750, 1000)  # at which a run may stop, or else change its efforts
_CHECKS = tuple(_WARMUP + length for length in _LENGTHS)
_WORTH_A_THREAD = 10_000  # cells
_MOST_KEPT = 500  # draws of a chain. A longer one is thinned.
_WANTED_MEMORY = 4  # sweeps. What takes longer to forget where it was gets more effort.
_MOST_EFFORT_ALONE = 24  # of an item that holds up no other
_MOST_EXTRA_LEAPS = 8  # of an item in a sweep, on average. Where most items are slow, the cause is the population.
_MOST_EFFORT = 2.2  # of anything else. It then has one trajectory.
_PATIENCE = 4e7  # sweeps times cells, for which the chains run on for the sake of a few items
_POPULATION_LEAPS = 6
_LONG_RUN = _CHECKS[1]  # sweeps


class Draws(NamedTuple):
    """One draw of each chain, or (chains, draws, ...) of them."""

    position: Position
    log_likelihoods: np.ndarray  # of each item
    stats: Sites


class Run(NamedTuple):
    """The chains between two sweeps.

    Attributes:
        stiffness: the recent mean square of the gradient in each of the population's scores.
        kept: the draws since the frame last moved, or the warm-up ended.
        thinning: how many sweeps there are to each of those.
    """

    n_sweeps: int
    frame: Frame
    state: ChainStates
    of_items: Pace
    of_population: Pace
    stiffness: np.ndarray
    kept: tuple[Draws, ...] = ()
    thinning: int = 1

    @property
    def population_pace(self) -> Pace:
        """Each leap reads all the data, so there are few. But in a long run, it is often what holds the items back."""
        brief = np.minimum(_POPULATION_LEAPS / self.of_population.usual_leaps, 1)
        return self.of_population._replace(effort=brief if self.n_sweeps <= _LONG_RUN else np.full(1, _MOST_EFFORT))

    @property
    def draws(self) -> Draws:
        return jax.tree.map(lambda *draws: np.stack(draws, axis=1), *self.kept)


class Chains:
    """The chains of one posterior. Ctrl-C loses at most a sweep, and the next call carries on to the same draws.

    Args:
        problem: its program must be a `SampledModel` too.
        is_sampled: for each number among the hyperparameters. The others stay where the search for the mode put them.
        is_watched: for each of an item's numbers, whether an answer reads it. Those have to be precise, and so do the
            items' log-likelihoods.
    """

    def __init__(
        self,
        problem: CoupledRegressions,
        mode: Approximation,
        target: SampledData,
        is_sampled: np.ndarray,
        is_watched: np.ndarray,
        seed: int,
    ) -> None:
        self._problem = problem
        self._target = target
        self._is_watched = is_watched
        self._seed = seed
        self._log_posterior = LogPosterior(problem, mode.layout, mode.spread.span)
        self._standardised = Standardised(cast(SampledModel, problem.program), problem.priors, mode.layout)
        self._threads = ThreadPoolExecutor(1) if target.n_cells >= _WORTH_A_THREAD else None
        self._sweeper: Sweeper | None = None
        self._outcome: tuple[Draws, bool] | None = None
        widths = is_sampled / np.sqrt(problem.n_items + 4)
        self._run = self._first_run(self._standardised.frame(Position(*mode.mode, mode.hyper), mode.spread, widths))

    def warmed_up(self) -> Run:
        with self._running() as run_to:
            return run_to(_WARMUP)

    def until_precise(self) -> tuple[Draws, bool]:
        """With whether they came to agree on every item. One that has several modes can keep them apart for good."""
        with self._running() as run_to:
            for n_sweeps in _CHECKS:
                if self._outcome is None and self._run.n_sweeps <= n_sweeps:  # an interrupted call made the others
                    draws = run_to(n_sweeps).draws
                    is_precise, all_agree = self._problem.as_on_first_host(judge(self._watched(draws)))
                    can_wait = n_sweeps * self._target.n_cells < _PATIENCE
                    if n_sweeps == _CHECKS[-1] or self._problem.agree(is_precise and (all_agree or not can_wait)):
                        self._outcome = draws, bool(is_precise and all_agree)
        assert self._outcome is not None
        return self._outcome

    def run_on(self, n_draws: int) -> Draws:
        """That many draws of each chain, by running on after `until_precise`."""
        self.until_precise()
        with self._running(may_thin=False) as run_to:
            while len(self._run.kept) < n_draws:
                run_to(self._run.n_sweeps + (n_draws - len(self._run.kept)) * self._run.thinning)
        return self._run._replace(kept=self._run.kept[:n_draws]).draws

    def positions(self, scores: StandardScores) -> Position:
        """Those of (chains, draws, ...) scores in the present frame."""
        by_chain = (StandardScores(*chain) for chain in zip(*scores, strict=True))
        return stack([self._standardised.place(self.frame, chain).position for chain in by_chain])

    @property
    def frame(self) -> Frame:
        return self._run.frame

    @contextmanager
    def _running(self, may_thin: bool = True) -> Iterator[Callable[[int], Run]]:
        """Gives a function that runs the chains until they have made some number of sweeps."""
        with one_blas_thread(), progress_bar("Sampling", "sweeps", None, initial=self._run.n_sweeps) as bar:

            def run_to(n_sweeps: int) -> Run:
                bar.total = n_sweeps
                while self._run.n_sweeps < n_sweeps:
                    self._run = self._next(self._run, may_thin)
                    bar.update()
                return self._run

            yield run_to

    def _first_run(self, frame: Frame) -> Run:
        """At the mode. A draw from the normal there could lie behind a wall, which no step would get it out of."""
        n_population = len(frame.centre.shared) + len(frame.widths)
        shapes = (N_CHAINS, *frame.centre.local.shape), (N_CHAINS, n_population)
        scores = StandardScores(*(np.zeros(shape, np.float32) for shape in shapes))
        state = self._sweeper_in(frame).state(scores)
        return Run(0, frame, state, Pace.first(self._problem.n_items), Pace.first(1), np.ones(n_population))

    def _sweeper_in(self, frame: Frame) -> Sweeper:
        if self._sweeper is None or self._sweeper.frame is not frame:
            self._sweeper = Sweeper(self._target, self._standardised, frame, self._threads)
        return self._sweeper

    def _next(self, run: Run, may_thin: bool) -> Run:
        """After one more sweep."""
        if run.n_sweeps in _NEW_EFFORTS + _CHECKS:
            run = self._with_new_efforts(run)
        if run.n_sweeps in _NEW_FRAMES:
            run = self._with_new_frame(run)
        if run.n_sweeps == _WARMUP:
            run = run._replace(kept=())
        if may_thin and len(run.kept) == _MOST_KEPT:
            run = run._replace(kept=run.kept[1::2], thinning=2 * run.thinning)
        run = self._agreed(run)._replace(n_sweeps=run.n_sweeps + 1)

        sweeper = self._sweeper_in(run.frame)
        rng = np.random.default_rng([self._seed, run.n_sweeps])
        state, of_items = sweeper.move_items(run.state, run.of_items, rng)
        state, of_population = sweeper.move_population(state, run.population_pace, run.stiffness, rng)
        run = run._replace(state=state)
        if (run.n_sweeps - _WARMUP) % run.thinning == 0:
            stats = {"lp": state.log_density, "acceptance_rate": of_items.mean(axis=1)}
            run = run._replace(kept=(*run.kept, Draws(state.placed.position, state.log_likelihoods, stats)))
        if run.n_sweeps > _WARMUP:
            return run

        rate = 1.2 / np.sqrt(len(run.kept) + 1)
        squares = np.minimum(state.gradient.population**2, 10 * run.stiffness).mean(axis=0)
        return run._replace(
            of_items=run.of_items.tuned(of_items, rate),
            of_population=run.of_population.tuned(of_population, rate),
            stiffness=0.9 * run.stiffness + 0.1 * squares,
        )

    def _agreed(self, run: Run) -> Run:
        """Hosts round differently, and must still take the same steps."""
        moving = {name: getattr(run, name) for name in ("state", "of_items", "of_population", "stiffness")}
        leaves, structure = jax.tree.flatten(moving)
        return run._replace(**jax.tree.unflatten(structure, self._problem.as_on_first_host(leaves)))

    def _watched(self, draws: Draws) -> np.ndarray:
        """(chains, draws, items, numbers)."""
        return np.concatenate([draws.position.local[..., self._is_watched], draws.log_likelihoods[..., None]], axis=-1)

    def _with_new_efforts(self, run: Run) -> Run:
        """More for what has been slow of late. That changes no draw's distribution, and happens a few times in all."""
        draws = run._replace(kept=run.kept[-max(len(run.kept) // 2, 100) :]).draws
        memory = run.thinning * sweeps_to_forget(self._watched(draws)).max(axis=-1)
        most = _MOST_EFFORT if self._target.mover is None else _MOST_EFFORT_ALONE
        effort = np.clip(run.of_items.effort * np.clip(memory / _WANTED_MEMORY, 0.8, 5), 1, most)
        extra_leaps = np.mean((effort - 1) * run.of_items.usual_leaps)
        effort = 1 + (effort - 1) / max(extra_leaps / _MOST_EXTRA_LEAPS, 1)
        return run._replace(of_items=run.of_items._replace(effort=effort))

    def _with_new_frame(self, run: Run) -> Run:
        """Around the recent draws. Its curvature is the mean of that where two of the chains stand."""
        recent = run._replace(kept=run.kept[len(run.kept) // 5 :]).draws.position
        draws = Position(*map(np.concatenate, recent))
        centre = Position(*(x.mean(axis=0, dtype=float) for x in draws))
        now = run.state.placed.position
        information = self._log_posterior.mean_information(Vector(now.local[::2], now.shared[::2]), now.hyper[::2])
        spread = self._log_posterior.spread(centre.vector, centre.hyper, run.frame.spread, information)
        frame = self._standardised.fitted(self._standardised.frame(centre, spread, run.frame.widths), draws)
        state = self._sweeper_in(frame).state(self._standardised.scores(frame, now))
        return run._replace(frame=frame, state=state, kept=())
