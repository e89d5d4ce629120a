"""The mode of many small regressions that are coupled by their priors, with empirical Bayes, and the curvature there.

Each round takes a Newton step for all the items at once, and moves the prior scales up the marginal likelihood. By
Fisher's identity, its gradient is that of the log prior, averaged over the approximate posterior, as in EM. So a scale
does not collapse, as it would at a joint mode. Newton's step uses the averaged log prior too. For a normal prior that
changes nothing, and one with a kink or a spike gets a curvature.

The rows of a unit may share a discrete latent state for each item, which is summed out. The gradient is then the mean
over the states, and by Louis's identity the Hessian is the mean Hessian plus the variance of the gradient.
"""

from collections import UserDict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ppl_inference import sites
from ppl_inference.arrowhead import Arrowhead, Gaussian, Vector, by_item, no_less_than, over_items
from ppl_inference.posterior import Sites, Start
from ppl_inference.runtime.checkpoints import Checkpoint, Interrupted
from ppl_inference.runtime.compilation import OLD_GENERATOR, QUICK_COMPILE, RUNS_BRIEFLY, digest, traceable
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
_ROUNDING = 0.01  # a curvature that is no more negative than this is left as it is
_LINEAR = 0.99  # the share of a gradient's variance that a line explains
_FLAT = 1e-6  # its least relative spread
_LEAST_INFORMATION = 0.25
_JITTERS = 10  # a change counts if it is this many times what two runs of the same sums differ by
_SPARE_DRAWS = 16  # beyond the number of an item's parameters and the shared ones


class RegressionModel(Hashable, Protocol):
    """It is hashable, so that equal programs share their compilations."""

    def sample(self, priors: Any) -> Any:
        """A NumPyro program of the latent sites."""

    def predictors(self, p: Sites, block: Any) -> jax.Array:
        """The (predictors, rows, items) values through which most parameters reach some rows' cells."""

    def log_probs(self, p: Mapping[str, Any], predictors: jax.Array, block: Any) -> jax.Array:
        """(states, rows, items). Over a unit's rows, these add up to the log-probability of its cells and a state."""


@dataclass(frozen=True)
class CoupledRegressions:
    """A program with its data.

    Attributes:
        blocks: gives the rows, in blocks of one shape. `block.unit` numbers their units, counting up through the
            blocks, and padding belongs to the last. With several states, no unit may run on into the next block.
        total: adds a sum over these rows to those over the other hosts' rows. Every host makes the same calls of it.
        as_on_first_host: likewise, gives every host the first one's value.
    """

    program: RegressionModel
    priors: Any
    n_items: int
    n_units: int
    blocks: Callable[[], Iterable[Any]]
    total: Callable[[Any], Any] = lambda value: value
    as_on_first_host: Callable[[Any], Any] = lambda value: value

    def agree(self, verdict: Any) -> bool:
        """Whether it holds on any host. They round differently, and must still take the same steps."""
        return bool(self.total(int(verdict)))


@dataclass(frozen=True, eq=False)
class Approximation:
    """A normal posterior, on the unconstrained scale.

    Attributes:
        curvature: the posterior's own spread around the mode.
        conflict: by site, Rao's score statistic for each number: the standard errors by which the likelihood would
            pull it from the mode. It is large where a prior holds it against the data.
        losses: minus the log density, in each round.
        log_likelihood: at the mode.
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

    @property
    def mode(self) -> Vector:
        return Vector(self.local, self.shared)


class _Quadratic(NamedTuple):
    """A log density near one point. The curvature is minus its Hessian."""

    value: Any  # a likelihood has one for each item
    gradient: Vector
    curvature: Arrowhead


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
    search = _Search.first(position, hyper)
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
        conflict = target.conflict(search.position, search.hyper, spread, likelihood.curvature)
    except KeyboardInterrupt:
        if not len(search.losses):
            raise
        raise Interrupted(_approximation(target, search._replace(has_converged=False), likelihood, {})) from None
    conflict = {site: z for site, z in conflict.items() if site in read}
    return _approximation(target, search._replace(spread=spread), likelihood, conflict)


class _Search(NamedTuple):
    """Where the search for the mode stands between two rounds."""

    position: Vector
    hyper: np.ndarray
    hyper_of_likelihood: np.ndarray  # before its last step. It can bound a site, and so move that site's value.
    spread: Gaussian
    scales: "_SecantAscent"
    losses: np.ndarray
    has_converged: bool

    @classmethod
    def first(cls, position: Vector, hyper: np.ndarray) -> "_Search":
        n_items, k = position.local.shape
        g = len(position.shared)
        spread = Gaussian(_FIRST_SPREAD * np.eye(g), np.zeros((n_items, k, g)), _FIRST_SPREAD * np.eye(k)[None])
        scales = _SecantAscent(np.zeros(len(hyper)), np.full(len(hyper), _FIRST_SCALE_STEP / 2))
        return cls(position, hyper, hyper, spread, scales, np.empty(0), False)


def _round(target: "LogPosterior", search: _Search, likelihood: _Quadratic) -> tuple[_Search, _Quadratic]:
    """One step of Newton's method, and one in the scales."""
    n_items = target.problem.n_items
    hyper = search.hyper
    prior = target.prior(search.position, hyper, search.spread)
    if not np.isfinite(likelihood.value.sum() + prior.value + prior.curvature.local.sum()):
        raise FloatingPointError(
            "The log density is not finite. Check that the likelihood gives every value "
            "in the data a probability above 0, and that any part or prior of your own is finite."
        )
    spread = Gaussian.with_precision(likelihood.curvature.plus(prior.curvature))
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


def _approximation(target: "LogPosterior", search: _Search, likelihood: _Quadratic, conflict: Sites) -> Approximation:
    return Approximation(
        target.layout,
        *search.position,
        search.hyper,
        search.spread,
        conflict,
        search.losses,
        float(likelihood.value.sum()),
        bool(search.has_converged),
    )


def _newton_step(spread: Gaussian, gradient: Vector, position: Vector) -> Vector:
    """Far from the mode the curvature misleads, so each item's step is cut to a limit, and so is the shared one."""

    def limited(step: np.ndarray, start: np.ndarray) -> np.ndarray:
        limits = np.maximum(_LONGEST_STEP, _LONGEST_SHARE * np.abs(start))
        return step / np.abs(step / limits).max(axis=-1, keepdims=True, initial=1)

    shared = limited(spread.shared_covariance @ spread.profiled(gradient), position.shared)
    local = limited(by_item(spread.local_covariance, gradient.local), position.local)
    return Vector(local + spread.following(shared), shared)


def _climb(
    target: "LogPosterior",
    position: Vector,
    hyper: np.ndarray,
    likelihood: _Quadratic,
    step: Vector,
    deviations: Vector,
) -> tuple[Vector, _Quadratic, np.ndarray]:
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


def _orthonormal_noise(n_items: int, k: int, g: int) -> Vector:
    """Antithetic draws whose covariance, for an item with the shared parameters, is exactly the identity."""
    rng = np.random.default_rng(0)
    half = k + g + _SPARE_DRAWS
    basis = np.linalg.qr(rng.standard_normal((half, half)))[0] * np.sqrt(half)
    own = basis[:, g:] @ np.linalg.qr(rng.standard_normal((n_items, half - g, k)))[0]
    return Vector(*(np.concatenate([x, -x]) for x in (own.swapaxes(0, 1), basis[:, :g])))


def _conflict(
    prior: _Quadratic, spread: Gaussian, sandwich: Gaussian, variance: Arrowhead, information: Arrowhead
) -> Vector:
    """At the mode, the data's pull on a number equals the prior's. Its variance is the efficient information.

    That is raised where the units' gradients vary more than the model expects.
    """

    def diagonal(matrices: np.ndarray) -> np.ndarray:
        return np.diagonal(matrices, axis1=-2, axis2=-1)

    local = 1 / diagonal(spread.local_covariance) - diagonal(prior.curvature.local)
    local *= np.maximum(diagonal(variance.local) / (diagonal(information.local) + _LEAST_INFORMATION), 1)
    shared = np.maximum(
        1 / diagonal(sandwich.shared_covariance) - diagonal(prior.curvature.shared), diagonal(variance.shared)
    )
    errors = (np.sqrt(np.maximum(x, _LEAST_INFORMATION)) for x in (local, shared))
    return Vector(*(-pull / error for pull, error in zip(prior.gradient, errors, strict=True)))


class LogPosterior:
    """The log posterior of a problem, and its derivatives."""

    def __init__(self, problem: CoupledRegressions, layout: SiteLayout) -> None:
        self.problem = problem
        self.layout = layout
        self._of_block = partial(_compiled_likelihood(problem.program, layout), problem.priors)
        self._of_priors = partial(_compiled_prior(problem.program, layout), problem.priors)
        self.noise = _orthonormal_noise(problem.n_items, layout.n_local, layout.n_shared)

    def spread(self, position: Vector, hyper: np.ndarray, earlier: Gaussian, information: Arrowhead) -> Gaussian:
        """The posterior's, from the likelihood's curvature. The prior's is averaged over an `earlier` spread."""
        return Gaussian.with_precision(information.plus(self.prior(position, hyper, earlier).curvature))

    def mean_information(self, positions: Vector, hypers: np.ndarray) -> Arrowhead:
        """The likelihood's curvature, averaged over some draws."""
        draws = zip(positions.local, positions.shared, hypers, strict=True)
        curvatures = [self.likelihood(Vector(local, shared), hyper).curvature for local, shared, hyper in draws]
        return jax.tree.map(lambda *arrays: np.mean(arrays, axis=0), *curvatures)

    def sandwich(self, position: Vector, hyper: np.ndarray, earlier: Gaussian) -> tuple[Gaussian, Gaussian]:
        """The posterior's spread at a position, and that spread if only the units are known to be independent."""
        information = self.likelihood(position, hyper).curvature
        prior = self.prior(position, hyper, earlier)
        spread = Gaussian.with_precision(information.plus(prior.curvature))
        variance = self.score_variance(position, hyper, spread, information)
        return spread, spread.sandwich(variance.plus(prior.curvature.sheared(spread.slopes)))

    def conflict(self, mode: Vector, hyper: np.ndarray, spread: Gaussian, information: Arrowhead) -> Sites:
        """See `Approximation.conflict`."""
        prior = self.prior(mode, hyper, spread)
        variance = self.score_variance(mode, hyper, spread, information)
        sandwich = spread.sandwich(variance.plus(prior.curvature.sheared(spread.slopes)))
        return self.layout.unpack(_conflict(prior, spread, sandwich, variance, information), 0 * hyper)

    def likelihood(self, position: Vector, hyper: np.ndarray, blocks: Iterable[Any] | None = None) -> _Quadratic:
        """A mixture is not log-concave everywhere. Where it bends the wrong way, it counts as flat."""
        total = np.zeros(()), np.zeros(()), np.zeros(())
        for block in self.problem.blocks() if blocks is None else blocks:
            of_block = jax.device_get(self._of_block(position, hyper, block)[:3])
            total = jax.tree.map(np.add, total, of_block)  # in float64
        value, gradient, information = map(self.problem.total, total)
        is_finite = np.isfinite(value + gradient.sum(axis=1) + information.sum(axis=(1, 2)))
        information = no_less_than(np.where(is_finite[:, None, None], information, 0), -_ROUNDING)
        k = position.local.shape[1]
        pad = self._with_unread
        curvature = Arrowhead(
            information[:, :k, :k], pad(information[:, :k, k:]), pad(pad(information[:, k:, k:].sum(axis=0)).T)
        )
        return _Quadratic(np.where(is_finite, value, -np.inf), self._as_vector(gradient), curvature)

    def _as_vector(self, values: np.ndarray) -> Vector:
        """From (..., items, parameters), which are an item's own and then the shared ones that the likelihood reads."""
        k = values.shape[-1] - self.layout.n_read
        return Vector(values[..., :k], self._with_unread(values[..., k:].sum(axis=-2, dtype=float)))

    def _with_unread(self, values: np.ndarray) -> np.ndarray:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, self.layout.n_shared - self.layout.n_read)])

    def mean_log_prior(self, draws: Vector, hyper: np.ndarray) -> tuple[float, Vector, np.ndarray]:
        """With the gradient at each draw, and the mean gradient in the hyperparameters."""
        (values, _), (gradients, of_hyper) = jax.device_get(self._of_priors(draws, hyper))
        return float(values.mean(dtype=float)), gradients, of_hyper.mean(axis=0, dtype=float)

    def log_prior_by_item(self, position: Vector, hyper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `SiteLayout.by_item`."""
        draws = Vector(*(np.broadcast_to(x, (len(self.noise.shared), *x.shape)) for x in position))  # as compiled
        (_, (of_items, of_the_rest)), _ = jax.device_get(self._of_priors(draws, hyper))
        return of_items[0], of_the_rest[0]

    def prior(self, position: Vector, hyper: np.ndarray, spread: Gaussian) -> _Quadratic:
        """Averaged over draws. By Stein's lemma, the mean Hessian is the regression of their gradients on them.

        That regression is exact for a normal prior. Any other's would be noisy, so it keeps only a diagonal.
        """
        noise = self.noise
        draws = position.plus(spread.colour(noise))
        value, gradients, _ = self.mean_log_prior(draws, hyper)
        mean = Vector(*(x.mean(axis=0, dtype=float) for x in gradients))
        local, shared = gradients.plus(mean, -1)
        on_local = local.transpose(1, 2, 0) @ noise.local.swapaxes(0, 1) / len(shared)
        on_shared, shared_on_shared = (np.tensordot(x, noise.shared, (0, 0)) / len(shared) for x in (local, shared))
        is_linear = np.sum(on_local**2, axis=2) + np.sum(on_shared**2, axis=2) >= _LINEAR * np.mean(local**2, axis=0)
        is_linear &= np.mean(local**2, axis=0) >= (_FLAT * mean.local) ** 2

        to_shared = np.linalg.inv(spread.shared_root)
        own = -on_local @ np.linalg.inv(spread.local_root) * is_linear[..., None]
        cross = -on_shared @ to_shared * is_linear[..., None] - own @ spread.slopes
        of_shared = -shared_on_shared @ to_shared - over_items(cross, spread.slopes)
        own += np.eye(own.shape[1]) * (~is_linear * _secant(draws.local, gradients.local))[..., None]
        return _Quadratic(value, mean, Arrowhead(no_less_than(own, -_ROUNDING), cross, (of_shared + of_shared.T) / 2))

    def score_variance(
        self, position: Vector, hyper: np.ndarray, spread: Gaussian, information: Arrowhead
    ) -> Arrowhead:
        """The sum over units of their gradients' outer products, in the coordinates of `Arrowhead.sheared`.

        Fitted parameters make the gradients too small, and an estimated variance calls for Student's t. So the sum is
        scaled by n / (n - p - 2), for n units and an item's effective number of parameters p.
        """
        n_units = self.problem.n_units
        n_fitted = np.sum(spread.local_covariance * information.local, axis=(1, 2))
        inflation = np.sqrt(n_units / np.maximum(n_units - n_fitted - 2, n_units / 2))
        total = Arrowhead(*map(np.zeros_like, information))
        for scores in self._unit_scores(position, hyper):
            local = (scores.local * inflation[:, None]).transpose(1, 2, 0)
            shared = spread.profiled(scores) * inflation.mean()
            total = total.plus(Arrowhead(local @ local.mT, local @ shared, shared.T @ shared))
        return Arrowhead(*map(self.problem.total, total))

    def _unit_scores(self, position: Vector, hyper: np.ndarray) -> Iterator[Vector]:
        """Each unit's gradient, for the units that end in one block after another."""
        last_unit = -1
        carried = None
        for block in self.problem.blocks():
            scores = self._as_vector(np.asarray(self._of_block(position, hyper, block)[3]))
            if carried is not None:
                scores = Vector(*map(np.concatenate, zip(carried, scores, strict=True)))
            firsts = np.flatnonzero(np.diff(block.unit if carried is None else [last_unit, *block.unit], prepend=-1))
            local, shared = (np.add.reduceat(x, firsts) for x in scores)
            last_unit = block.unit[-1]
            carried = Vector(local[-1:], shared[-1:])
            yield Vector(local[:-1], shared[:-1])
        assert carried is not None
        yield carried


def _secant(draws: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """The steeper of two slopes of each number's gradient: around its mean, and through 0, where a kink would be."""
    around_mean, through_zero = (-np.sum(gradients * x, 0) / np.sum(x**2, 0) for x in (draws - draws.mean(0), draws))
    return np.maximum(np.maximum(around_mean, through_zero), 0)


def _lay_out(
    problem: CoupledRegressions, start: Start, of_items: Collection[str], read: Collection[str]
) -> tuple[LogPosterior, Vector, np.ndarray]:
    """A site that couples the items, through its prior or through a term that reads others' values, is shared."""
    free, is_real = _compiled_start(problem.program)(problem.priors, start)
    free = {site: np.asarray(values, float) for site, values in free.items()}
    hyper = [site for site in free if site not in read and not is_real[site]]
    local = [site for site in of_items if site not in hyper and free[site].shape[:1] == (problem.n_items,)]
    first_block = [next(iter(problem.blocks()))]
    while True:
        target = LogPosterior(problem, SiteLayout.of(free, local, hyper, read))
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


def _values(
    program: RegressionModel, layout: SiteLayout, priors: Any, position: Vector, hyper: Any
) -> tuple[Sites, Sites]:
    free = layout.unpack(position, hyper)
    return sites.constrain(partial(program.sample, priors), lambda site: free[site["name"]])


@lru_cache(maxsize=8)
def _compiled_start(program: RegressionModel) -> Any:
    def start_at(priors: Any, start: Start) -> Any:
        return sites.unconstrain(partial(program.sample, priors), start)

    return jax.jit(traceable(start_at), compiler_options=RUNS_BRIEFLY)


@lru_cache(maxsize=8)
def _compiled_prior(program: RegressionModel, layout: SiteLayout) -> Any:
    def log_prior(priors: Any, position: Vector, hyper: Any) -> Any:
        log_densities = _values(program, layout, priors, position, hyper)[1]
        of_items, of_the_rest = layout.by_item(log_densities, len(position.local))
        return of_items.sum() + of_the_rest, (of_items, of_the_rest)

    at_draws = jax.vmap(jax.value_and_grad(log_prior, argnums=(1, 2), has_aux=True), in_axes=(None, 0, None))
    return jax.jit(traceable(at_draws), compiler_options=QUICK_COMPILE)


class _Watched(UserDict[str, Any]):
    """Notes which of its values are read."""

    def __init__(self, values: Sites) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, site: str) -> Any:
        self.read.add(site)
        return super().__getitem__(site)


def _sum_out(log_probs: jax.Array, unit: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each item's log-likelihood, and the (states, units, items) posterior of the states. Some units are padding."""
    if len(log_probs) == 1:
        return log_probs[0].sum(axis=0), jnp.ones(log_probs.shape)
    joint = _sum_by_unit(log_probs, unit)
    is_real = jnp.arange(len(unit)) <= unit[-1] - unit[0]
    return is_real @ jax.nn.logsumexp(joint, axis=0), jax.nn.softmax(joint, axis=0)


def _sum_by_unit(values: jax.Array, unit: jax.Array) -> jax.Array:
    """Over the rows, which are the second axis."""
    return jnp.zeros_like(values).at[:, unit - unit[0]].add(values, indices_are_sorted=True)


@lru_cache(maxsize=8)
def _compiled_likelihood(program: RegressionModel, layout: SiteLayout) -> Any:
    """For a block, it gives each item's log-likelihood, gradient and Gauss-Newton curvature, and each cell's gradient.

    An item's cells depend on no other item's parameters, so one shift of a parameter in all the items at once gives
    each cell's derivative. The costly second derivatives are taken in a cell's few inputs: its predictors, and any
    parameters that the likelihood reads directly.
    """

    def derivatives(priors: Any, position: Vector, hyper: Any, block: Any) -> tuple[Any, ...]:
        k = position.local.shape[1]
        no_shift = jnp.zeros(k + layout.n_read)

        def values_at(shift: jax.Array) -> Sites:
            shared = jnp.pad(shift[k:], (0, layout.n_shared - layout.n_read))
            return _values(program, layout, priors, position.plus(Vector(shift[:k], shared)), hyper)[0]

        def predictors_at(shift: jax.Array) -> tuple[jax.Array, tuple[jax.Array, Sites]]:
            predictors = program.predictors(p := values_at(shift), block)
            return predictors, (predictors, p)

        jacobian, (predictors, p) = jax.jacfwd(predictors_at, has_aux=True)(no_shift)
        program.log_probs(watched := _Watched(p), predictors, block)
        direct = layout.positions(watched.read)
        n = len(predictors)

        def log_probs_at(inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
            p_there = values_at(no_shift.at[direct].set(inputs[n:])) if len(direct) else p
            log_probs = program.log_probs(p_there, predictors + inputs[:n, None, None], block)
            return log_probs, log_probs

        def gradients_at(inputs: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
            gradients, log_probs = jax.jacfwd(log_probs_at, has_aux=True)(inputs)
            return gradients, (gradients, log_probs)

        hessians, (gradients, log_probs) = jax.jacfwd(gradients_at, has_aux=True)(jnp.zeros(n + len(direct)))
        hessians, gradients = jax.lax.optimization_barrier((hessians, gradients))  # or XLA computes them many times
        of_inputs = [*jacobian, *(jnp.broadcast_to(x, jacobian.shape[1:]) for x in np.eye(len(no_shift))[direct])]

        def chain_rule(derivatives: jax.Array) -> Any:
            return sum(derivatives[..., i, None] * slopes for i, slopes in enumerate(of_inputs))

        log_likelihoods, posterior = _sum_out(log_probs, block.unit)
        by_cell = posterior[:, block.unit - block.unit[0], :, None]
        gradient = jnp.sum(by_cell * gradients, axis=0)
        in_inputs = jnp.sum(by_cell[..., None] * hessians, axis=0)
        hessian = sum(jnp.einsum("rja,rjb->jab", x, chain_rule(in_inputs[..., i])) for i, x in enumerate(of_inputs))
        if len(posterior) > 1:
            deviations = _sum_by_unit(chain_rule(gradients - gradient), block.unit)
            hessian += jnp.einsum("suja,sujb->jab", posterior[..., None] * deviations, deviations)
        scores = chain_rule(gradient)
        return log_likelihoods, scores.sum(axis=0), -hessian, scores

    in_full = jax.default_matmul_precision("highest")(derivatives)  # a GPU would round the products to three digits
    return jax.jit(traceable(in_full), compiler_options=OLD_GENERATOR)


@lru_cache(maxsize=8)
def _compiled_values(program: RegressionModel, layout: SiteLayout) -> Any:
    def values(priors: Any, position: Vector, hyper: Any) -> Sites:
        return _values(program, layout, priors, position, hyper)[0]

    return jax.jit(traceable(jax.vmap(values, in_axes=(None, 0, 0))), compiler_options=RUNS_BRIEFLY)


def constrained(program: RegressionModel, priors: Any, layout: SiteLayout, draws: Vector, hyper: np.ndarray) -> Sites:
    """The sites' own values in each of some unconstrained draws. `hyper` is one vector, or one for each draw."""
    hyper = np.broadcast_to(hyper, (len(draws.shared), hyper.shape[-1]))
    return jax.device_get(_compiled_values(program, layout)(priors, draws, hyper))


def unconstrained(
    program: RegressionModel, priors: Any, layout: SiteLayout, draws: Sites, n_items: int
) -> tuple[Vector, Any]:
    """The inverse of `constrained`."""
    free, _ = jax.vmap(lambda draw: _compiled_start(program)(priors, Start(draw, {})))(draws)
    return layout.pack(jax.device_get(free), n_items, batch=(len(next(iter(draws.values()))),))
