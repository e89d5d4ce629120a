"""The mode of many small regressions that are coupled by their priors, with empirical Bayes, and the curvature there.

Each round takes a Newton step for all the items at once, and moves the prior scales up the marginal likelihood. By
Fisher's identity, its gradient is that of the log prior, averaged over the approximate posterior, as in EM. So a scale
does not collapse, as it would at a joint mode. Newton's step uses the averaged log prior too. For a normal prior that
changes nothing, and one with a kink or a spike gets a curvature.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl_inference.arrowhead import Gaussian, Vector, by_item
from ppl_inference.levels import Border, LevelSpan, Spread
from ppl_inference.log_posterior import CoupledRegressions, LogPosterior, Quadratic, compiled_start
from ppl_inference.posterior import Sites, Start
from ppl_inference.runtime.checkpoints import Checkpoint, Interrupted
from ppl_inference.runtime.compilation import digest
from ppl_inference.runtime.progress import progress_bar
from ppl_inference.sites import SiteLayout

_CHECKPOINT_NAME = "margins"
_MOST_ROUNDS = 100
_PATIENCE = 6
_LONGEST_STEP = 1.5  # in any one parameter
_LONGEST_SHARE = 0.1  # of its size, if that is more
_SHORTEST_STEP = 1e-3  # as a share of Newton's
_FIRST_SPREAD = 0.1
_FIRST_SCALE_STEP = 0.4
_TOLERANCE = 5e-3  # a gain in log density for each item. The last step is then about 0.1 standard errors long.
_SCALE_TOLERANCE = 0.01  # likewise for each scale
_JITTERS = 10  # a change counts if it is this many times what two runs of the same sums differ by


@dataclass(frozen=True, eq=False)
class Approximation:
    """A normal posterior, on the unconstrained scale.

    Attributes:
        curvature, levels: the two parts of its `spread`. There are levels only if it has a large group.
        conflict: by site, Rao's score statistic for each number: the standard errors by which the likelihood would
            pull it from the mode. It is large where a prior holds it against the data.
        losses: minus the log density, in each round.
        log_likelihood: at the mode.
        sandwich: the curvature's spread, if only the units are known to be independent. Ctrl-C leaves none.
    """

    layout: SiteLayout
    local: np.ndarray
    shared: np.ndarray
    hyper: np.ndarray
    curvature: Gaussian
    conflict: Sites
    losses: np.ndarray
    log_likelihood: float
    has_converged: bool
    levels: tuple[Border, np.ndarray, LevelSpan] | None = None
    sandwich: Gaussian | None = None

    @property
    def spread(self) -> Spread:
        """The posterior's own, around the mode."""
        return (
            Spread.around(self.curvature, LevelSpan()) if self.levels is None else Spread(self.curvature, *self.levels)
        )

    @property
    def robust_spread(self) -> Spread:
        assert self.sandwich is not None
        return replace(self.spread, rest=self.sandwich)

    @property
    def mode(self) -> Vector:
        return Vector(self.local, self.shared)


def fit(
    problem: CoupledRegressions,
    start: Start,
    of_items: Collection[str],
    read: Collection[str],
    checkpoint: Checkpoint | None = None,
) -> Approximation:
    """Find the mode and the prior scales. Ctrl-C raises `Interrupted`, with the approximation so far as its `fit`.

    Args:
        of_items: the sites whose first axis is the item.
        read: the sites that the likelihood reads. Of the others, those that are constrained are the scales.
        checkpoint: keeps each round, and gives back the last that an earlier call finished.
    """
    checkpoint = checkpoint or Checkpoint()
    target, position, hyper = _lay_out(problem, start, of_items, read)
    search = _Search.first(position, hyper, target.span)
    if checkpoint.is_active:  # the user's own code may have changed
        at_start = target.likelihood(position, hyper).value, target.log_prior_by_item(position, hyper)
        checkpoint.require_same(f"{_CHECKPOINT_NAME} at the start", digest("", at_start))
    if (kept := checkpoint.get(_CHECKPOINT_NAME)) is not None:
        search = jax.tree.unflatten(jax.tree.structure(search), kept)
    likelihood = target.likelihood(search.position, search.hyper_of_likelihood)

    try:
        with progress_bar("Laplace", "rounds", None) as bar:
            while not search.has_converged and len(search.losses) < _MOST_ROUNDS:
                search, likelihood = _round(target, search, likelihood)
                checkpoint.put(_CHECKPOINT_NAME, jax.tree.leaves(search))
                bar.update()
        spread = target.spread(search.position, search.hyper, search.spread, likelihood.curvature)
        sandwich, conflict = target.sandwich(search.position, search.hyper, spread, likelihood.curvature)
    except KeyboardInterrupt:
        if not len(search.losses):
            raise
        raise Interrupted(_approximation(target, search._replace(has_converged=False), likelihood)) from None
    conflict = {site: z for site, z in conflict.items() if site in read}
    return replace(
        _approximation(target, search._replace(spread=spread), likelihood), sandwich=sandwich, conflict=conflict
    )


class _Search(NamedTuple):
    """Where the search for the mode stands between two rounds."""

    position: Vector
    hyper: np.ndarray
    hyper_of_likelihood: np.ndarray  # before its last step. It can bound a site, and so move that site's value.
    spread: Spread
    scales: "_SecantAscent"
    losses: np.ndarray
    has_converged: bool

    @classmethod
    def first(cls, position: Vector, hyper: np.ndarray, span: LevelSpan) -> "_Search":
        spread = Spread.independent(span, position, _FIRST_SPREAD)
        scales = _SecantAscent(np.zeros(len(hyper)), np.full(len(hyper), _FIRST_SCALE_STEP / 2))
        return cls(position, hyper, hyper, spread, scales, np.empty(0), False)


def _round(target: LogPosterior, search: _Search, likelihood: Quadratic) -> tuple[_Search, Quadratic]:
    """One step of Newton's method, and one in the scales."""
    n_items = target.problem.n_items
    hyper = search.hyper
    prior = target.prior(search.position, hyper, search.spread)
    if not np.isfinite(likelihood.value.sum() + prior.value + prior.curvature.rest.local.sum()):
        raise FloatingPointError(
            "The log density is not finite. Check that the likelihood gives every value "
            "in the data a probability above 0, and that any part or prior of your own is finite."
        )
    spread = Spread.with_precision(likelihood.curvature.plus(prior.curvature), target.span)
    losses = np.append(search.losses, -likelihood.value.sum() - prior.value - spread.entropy)
    gradient = likelihood.gradient.plus(prior.gradient)
    step = _newton_step(spread, gradient, search.position)
    deviations = spread.colour(target.noise)
    position, likelihood, scale_gradient = _climb(target, search.position, hyper, likelihood, step, deviations)

    scales = search.scales.next(scale_gradient)
    recent = losses[-_PATIENCE:]  # at a kink, the gradient never vanishes
    has_stalled = len(recent) == _PATIENCE and np.ptp(recent) <= _TOLERANCE * n_items
    is_at_mode = has_stalled or gradient.dot(step) / 2 <= _TOLERANCE * n_items
    scales_have_settled = np.abs(scale_gradient * scales.step).sum() <= _SCALE_TOLERANCE * len(hyper)
    has_converged = target.problem.agree(is_at_mode and scales_have_settled)
    next_hyper = hyper if has_converged else hyper + scales.step
    return _Search(position, next_hyper, hyper, spread, scales, losses, has_converged), likelihood


def _approximation(target: LogPosterior, search: _Search, likelihood: Quadratic) -> Approximation:
    return Approximation(
        target.layout,
        *search.position,
        search.hyper,
        search.spread.rest,
        {},
        search.losses,
        float(likelihood.value.sum()),
        bool(search.has_converged),
        (search.spread.slopes, search.spread.widths, target.span) if target.span.n_levels else None,
    )


def _newton_step(spread: Spread, gradient: Vector, position: Vector) -> Vector:
    """Far from the mode the curvature misleads, so each item's step is cut to a limit, and so is the shared one."""

    def limited(step: np.ndarray, start: np.ndarray) -> np.ndarray:
        limits = np.maximum(_LONGEST_STEP, _LONGEST_SHARE * np.abs(start))
        return step / np.abs(step / limits).max(axis=-1, keepdims=True, initial=1)

    rest = spread.rest
    reduced = spread.reduced_gradient(gradient)
    shared = limited(rest.shared_covariance @ rest.profiled(reduced), position.shared)
    of_levels = spread.widths**2 * gradient.local[:, spread.span.local]
    local = spread.lifted(Vector(by_item(rest.local_covariance, reduced.local), 0 * shared), of_levels)
    return Vector(limited(local, position.local) + spread.following(shared), shared)


def _climb(
    target: LogPosterior,
    position: Vector,
    hyper: np.ndarray,
    likelihood: Quadratic,
    step: Vector,
    deviations: Vector,
) -> tuple[Vector, Quadratic, np.ndarray]:
    """Backtrack until the step gains. Returns the new position, its likelihood, and the gradient in the scales."""
    log_prior, _, scale_gradient = target.mean_log_prior(position.plus(deviations), hyper)
    length = 1.0
    while length > _SHORTEST_STEP:
        proposal = position.plus(step, length)
        there = target.likelihood(proposal, hyper)
        prior_there, _, gradient_there = target.mean_log_prior(proposal.plus(deviations), hyper)
        gain = there.value.sum() + prior_there - likelihood.value.sum() - log_prior
        if target.problem.agree(gain >= -_TOLERANCE * target.problem.n_items / 5):  # rounding can hide a small gain
            return proposal, there, gradient_there
        length /= 2
    return position, likelihood, scale_gradient


class _SecantAscent(NamedTuple):
    """The secant method on each scale's logarithm. EM's own steps would crawl where the data says little."""

    gradient: np.ndarray
    step: np.ndarray

    def next(self, gradient: np.ndarray) -> "_SecantAscent":
        curvature = (self.gradient - gradient) / self.step * (self.gradient != 0)
        longest = np.minimum(2 * np.abs(self.step), 1)
        length = np.minimum(np.abs(gradient) / np.maximum(curvature, 1e-9), longest)
        return _SecantAscent(gradient, np.copysign(np.maximum(length, 1e-3), gradient))


def _lay_out(
    problem: CoupledRegressions, start: Start, of_items: Collection[str], read: Collection[str]
) -> tuple[LogPosterior, Vector, np.ndarray]:
    """A site that couples the items, through its prior or through a term that reads others' values, is shared."""
    free, is_real = compiled_start(problem.program)(problem.priors, start)
    free = {site: np.asarray(values, float) for site, values in free.items()}
    hyper = [site for site in free if site not in read and not is_real[site]]
    local = [site for site in of_items if site not in hyper and free[site].shape[:1] == (problem.n_items,)]
    first_block = [next(iter(problem.blocks()))]
    while True:
        layout = SiteLayout.of(free, local, hyper, read)
        target = LogPosterior(problem, layout, LevelSpan() if problem.group is None else problem.group.span(layout))
        coupled = _coupled_sites(target, free, first_block)
        if not coupled:
            return target, *target.layout.pack(free, problem.n_items)
        local = [site for site in local if site not in coupled]


def _coupled_sites(target: LogPosterior, free: Sites, blocks: list[Any]) -> list[str]:
    """The local sites for which moving half of the items changes any term of the log density but those items' own."""
    rng = np.random.default_rng(0)
    n_items = target.problem.n_items
    is_moved = rng.permutation(n_items) % 2 == 0

    def other_terms(values: Sites) -> np.ndarray:
        position, hyper = target.layout.pack(values, n_items)
        of_items, of_the_rest = target.log_prior_by_item(position, hyper)
        likelihood = target.likelihood(position, hyper, blocks)
        terms = [likelihood.value, likelihood.gradient.local, of_items, np.full(n_items, of_the_rest)]
        return np.column_stack(terms)[~is_moved]

    def moved(site: str) -> Sites:
        return free | {site: free[site] + (rng.uniform(0, 0.1, free[site].T.shape) * is_moved).T}

    before = other_terms(free)
    jitter = np.nan_to_num(np.abs(other_terms(free) - before)).max(axis=0, initial=0)  # a GPU adds up in any order
    tolerance = 1e-6 + _JITTERS * jitter
    return [
        site
        for site, _ in target.layout.local
        if not np.allclose(other_terms(moved(site)), before, 1e-6, tolerance, equal_nan=True)
    ]
