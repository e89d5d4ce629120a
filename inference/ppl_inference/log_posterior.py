"""The log posterior of many small regressions that are coupled by their priors, with its curvature and its sandwich.

The rows of a survey may share a discrete latent state for each item, which is summed out. The gradient is then the mean
over the states, and by Louis's identity the Hessian is the mean Hessian plus the variance of the gradient.
"""

from collections import UserDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ppl_inference import sites
from ppl_inference.arrowhead import Arrowhead, Gaussian, Vector, no_less_than, over_items
from ppl_inference.levels import Curvature, LevelSpan, Spread, expanded
from ppl_inference.posterior import Sites, Start
from ppl_inference.runtime.compilation import OLD_GENERATOR, QUICK_COMPILE, RUNS_BRIEFLY, traceable
from ppl_inference.sites import SiteLayout

_ROUNDING = 0.01  # a curvature that is no more negative than this is left as it is
_LINEAR = 0.99  # the share of a gradient's variance that a line explains
_FLAT = 1e-6  # its least relative spread
_LEAST_INFORMATION = 0.25
_SPARE_DRAWS = 16  # beyond the number of an item's parameters and the shared ones


class RegressionModel(Hashable, Protocol):
    """It is hashable, so that equal programs share their compilations."""

    def sample(self, priors: Any) -> Any:
        """A NumPyro program of the latent sites."""

    def predictors(self, p: Sites, block: Any) -> jax.Array:
        """The (predictors, rows, items) values through which most parameters reach some rows' cells."""

    def log_probs(self, p: Mapping[str, Any], predictors: jax.Array, block: Any) -> jax.Array:
        """(states, rows, items). Over a survey's rows, these add up to the log-probability of its cells and a state."""


class Group(NamedTuple):
    """A term of which each row has one level, and whose priors are normal and alike. See `levels.py`.

    Attributes:
        local, shared: the sites that have a number for each level: that of the items, and what they have in common.
        columns: where the levels lie in both.
        levels_of: gives each row of a block its level.
    """

    local: str
    shared: str
    columns: range
    levels_of: Callable[[Any], np.ndarray]

    def span(self, layout: SiteLayout) -> LevelSpan:
        (local, *_), (shared, *_) = (
            layout.positions([site]) + self.columns.start for site in (self.local, self.shared)
        )
        return LevelSpan(len(self.columns), int(local), int(shared) - layout.n_local)


@dataclass(frozen=True)
class CoupledRegressions:
    """A program with its data.

    Attributes:
        blocks: gives the rows, in blocks of one shape. `block.unit` numbers their independent units, and `block.survey`
            the surveys within those. Both count up through the blocks, and padding belongs to the last. With several
            states, no survey may run on into the next block.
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
    group: Group | None = None

    def agree(self, verdict: Any) -> bool:
        """Whether it holds on any host. They round differently, and must still take the same steps."""
        return bool(self.total(int(verdict)))


class Quadratic(NamedTuple):
    """A log density near one point. The curvature is minus its Hessian."""

    value: Any  # a likelihood has one for each item
    gradient: Vector
    curvature: Curvature


class LogPosterior:
    """The log posterior of a problem, and its derivatives.

    Attributes:
        noise: standard normal draws of all the numbers, over which the prior is averaged.
    """

    def __init__(self, problem: CoupledRegressions, layout: SiteLayout, span: LevelSpan) -> None:
        self.problem = problem
        self.layout = layout
        self.span = span
        self._of_block = partial(_compiled_likelihood(problem.program, layout, span), problem.priors)
        self._of_priors = partial(_compiled_prior(problem.program, layout), problem.priors)
        self._in_compact = span.compact_positions(layout.n_local, layout.n_shared)
        self._k, self._g = (len(np.unique(positions)) for positions in self._in_compact)
        self._compact_noise = _orthonormal_noise(problem.n_items, self._k, self._g)
        self.noise = span.expanded_noise(self._compact_noise)

    def spread(self, position: Vector, hyper: np.ndarray, earlier: Spread, information: Curvature) -> Spread:
        """The posterior's, from the likelihood's curvature. The prior's is averaged over an `earlier` spread."""
        return Spread.with_precision(information.plus(self.prior(position, hyper, earlier).curvature), self.span)

    def mean_information(self, positions: Vector, hypers: np.ndarray) -> Curvature:
        """The likelihood's curvature, averaged over some draws."""
        draws = zip(positions.local, positions.shared, hypers, strict=True)
        curvatures = [self.likelihood(Vector(local, shared), hyper).curvature for local, shared, hyper in draws]
        return jax.tree.map(lambda *arrays: np.mean(arrays, axis=0), *curvatures)

    def sandwich(
        self, mode: Vector, hyper: np.ndarray, spread: Spread, information: Curvature
    ) -> tuple[Gaussian, Sites]:
        """See `laplace.Approximation`, whose `conflict` comes too. That is 0 for the items' levels of a large group."""
        prior = self.prior(mode, hyper, spread)
        variance = self._score_variance(mode, hyper, spread, information)
        sandwich = spread.rest.sandwich(variance.plus(spread.reduced(prior.curvature).sheared(spread.rest.slopes)))
        pull = Vector(self.span.without(prior.gradient).local, prior.gradient.shared)
        local, shared = _conflict(pull, prior.curvature.rest, spread.rest, sandwich, variance, information.rest)
        return sandwich, self.layout.unpack(Vector(self.span.joined(local, 0 * spread.widths), shared), 0 * hyper)

    def likelihood(self, position: Vector, hyper: np.ndarray, blocks: Iterable[Any] | None = None) -> Quadratic:
        """A mixture is not log-concave everywhere. Where it bends the wrong way, it counts as flat."""
        total = np.zeros(()), np.zeros(()), np.zeros(())
        by_level = np.zeros((self.span.n_levels, self.problem.n_items, self._n_read + 1))
        for block in self.problem.blocks() if blocks is None else blocks:
            of_block = self._of_block(position, hyper, block)
            total = jax.tree.map(np.add, total, jax.device_get(of_block[:3]))  # in float64
            if self.span.n_levels:
                own = np.asarray(of_block.scores)[..., self.span.local_start, None]
                np.add.at(by_level, self._levels_of(block), np.concatenate([own, of_block.of_level], axis=-1))
        value, gradient, information = map(self.problem.total, total)
        is_finite = np.isfinite(value + gradient.sum(axis=1) + information.sum(axis=(1, 2)))
        value = np.where(is_finite, value, -np.inf)
        information = np.where(is_finite[:, None, None], information, 0)
        slopes = Vector(gradient[:, : self._k], self._with_unread(gradient[:, self._k :].sum(axis=0)))
        if not self.span.n_levels:
            return Quadratic(
                value, slopes, Curvature.of_rest(self._as_arrowhead(no_less_than(information, -_ROUNDING)))
            )
        by_level = np.where(is_finite[:, None], self.problem.total(by_level), 0).swapaxes(0, 1)
        return Quadratic(
            value, self._level_slopes(slopes, by_level[..., 0]), self._level_curvature(information, by_level[..., 1:])
        )

    def _level_slopes(self, compact: Vector, of_levels: np.ndarray) -> Vector:
        slopes = Vector(*(x[..., positions] for x, positions in zip(compact, self._in_compact, strict=True)))
        slopes.local[:, self.span.local] = of_levels
        slopes.shared[self.span.shared] = self._reads_shared_levels * of_levels.sum(axis=0)
        return slopes

    def _level_curvature(self, information: np.ndarray, lines: np.ndarray) -> Curvature:
        """What counts as flat is judged with the levels free to move, under a wide prior."""
        k = self._k
        own = lines[..., self.span.local_start, None]
        lines = lines * (own > 0)
        levels = [self.span.local_start] + [k + self.span.shared_start] * self._reads_shared_levels
        is_other = ~np.isin(np.arange(self._n_read), levels)
        taken = (lines / (np.abs(own) + _LEAST_INFORMATION)).mT @ lines
        left = (information - taken) * np.outer(is_other, is_other)
        compact = self._as_arrowhead(no_less_than(left, -_ROUNDING) + taken)
        lines = np.concatenate([lines[..., :k], self._with_unread(lines[..., k:])], axis=-1)
        return expanded(compact, self.span, lines, self._reads_shared_levels * lines)

    def _as_arrowhead(self, information: np.ndarray) -> Arrowhead:
        """From each item's matrix over the compact numbers that it reads."""
        k = self._k
        pad = self._with_unread
        return Arrowhead(
            information[:, :k, :k], pad(information[:, :k, k:]), pad(pad(information[:, k:, k:].sum(axis=0)).T)
        )

    @property
    def _n_read(self) -> int:
        """The compact numbers that the likelihood reads: an item's own, and then some of the shared ones."""
        return self._k + len(np.unique(self._in_compact.shared[: self.layout.n_read]))

    @property
    def _reads_shared_levels(self) -> bool:
        """If it does, it adds them to the items' own."""
        return self.span.shared_start < self.layout.n_read

    def _levels_of(self, block: Any) -> np.ndarray:
        assert self.problem.group is not None
        return self.problem.group.levels_of(block)

    def _with_unread(self, values: np.ndarray) -> np.ndarray:
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, self._g - values.shape[-1])])

    def mean_log_prior(self, draws: Vector, hyper: np.ndarray) -> tuple[float, Vector, np.ndarray]:
        """With the gradient at each draw, and the mean gradient in the hyperparameters."""
        (values, _), (gradients, of_hyper) = jax.device_get(self._of_priors(draws, hyper))
        return float(values.mean(dtype=float)), gradients, of_hyper.mean(axis=0, dtype=float)

    def log_prior_by_item(self, position: Vector, hyper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `SiteLayout.by_item`."""
        draws = Vector(*(np.broadcast_to(x, (len(self.noise.shared), *x.shape)) for x in position))  # as compiled
        (_, (of_items, of_the_rest)), _ = jax.device_get(self._of_priors(draws, hyper))
        return of_items[0], of_the_rest[0]

    def prior(self, position: Vector, hyper: np.ndarray, spread: Spread) -> Quadratic:
        """Averaged over draws."""
        draws = position.plus(spread.colour(self.noise))
        value, gradients, _ = self.mean_log_prior(draws, hyper)
        mean = Vector(*(x.mean(axis=0, dtype=float) for x in gradients))
        if not self.span.n_levels:
            return Quadratic(value, mean, Curvature.of_rest(self._stein(draws, gradients, spread.rest)))

        compact = spread.compact()  # all the levels have one prior, so the first stands for them
        moves = compact.colour(self._compact_noise)
        draws = position.plus(Vector(*(x[..., at] for x, at in zip(moves, self._in_compact, strict=True))))
        _, gradients, _ = self.mean_log_prior(draws, hyper)
        curvature = self._stein(self.span.firsts(draws), self.span.firsts(gradients), compact)
        return Quadratic(value, mean, self.span.alike(curvature))

    def _stein(self, draws: Vector, gradients: Vector, spread: Gaussian) -> Arrowhead:
        """By Stein's lemma, the mean Hessian is the regression of the gradients on the draws.

        That regression is exact for a normal prior. Any other's would be noisy, so it keeps only a diagonal.
        """
        noise = self._compact_noise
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
        return Arrowhead(no_less_than(own, -_ROUNDING), cross, (of_shared + of_shared.T) / 2)

    def _score_variance(self, position: Vector, hyper: np.ndarray, spread: Spread, information: Curvature) -> Arrowhead:
        """The sum over units of their gradients' outer products, in the coordinates of `Arrowhead.sheared`.

        Fitted parameters make the gradients too small, and an estimated variance calls for Student's t. So the sum is
        scaled by n / (n - p - 2), for n units and an item's effective number of parameters p.
        """
        n_units = self.problem.n_units
        n_fitted = np.sum(spread.rest.local_covariance * spread.reduced(information).local, axis=(1, 2))
        n_fitted += np.sum(spread.widths**2 * information.own, axis=1)
        inflation = np.sqrt(n_units / np.maximum(n_units - n_fitted - 2, n_units / 2))
        total = Arrowhead(*map(np.zeros_like, information.rest))
        for scores in self._unit_scores(position, hyper, spread):
            local = (scores.local * inflation[:, None]).transpose(1, 2, 0)
            shared = spread.rest.profiled(scores) * inflation.mean()
            total = total.plus(Arrowhead(local @ local.mT, local @ shared, shared.T @ shared))
        return Arrowhead(*map(self.problem.total, total))

    def _unit_scores(self, position: Vector, hyper: np.ndarray, spread: Spread) -> Iterator[Vector]:
        """Each unit's gradient, for the units that end in one block after another."""
        last_unit = -1
        carried = None
        for block in self.problem.blocks():
            of_cells = np.asarray(self._of_block(position, hyper, block).scores)
            scores = Vector(
                of_cells[..., : self._k], self._with_unread(of_cells[..., self._k :].sum(axis=1, dtype=float))
            )
            if self.span.n_levels:
                scores = spread.reduced_scores(scores, self._levels_of(block))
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


def _orthonormal_noise(n_items: int, k: int, g: int) -> Vector:
    """Antithetic draws whose covariance, for an item with the shared parameters, is exactly the identity."""
    rng = np.random.default_rng(0)
    half = k + g + _SPARE_DRAWS
    basis = np.linalg.qr(rng.standard_normal((half, half)))[0] * np.sqrt(half)
    own = basis[:, g:] @ np.linalg.qr(rng.standard_normal((n_items, half - g, k)))[0]
    return Vector(*(np.concatenate([x, -x]) for x in (own.swapaxes(0, 1), basis[:, :g])))


def _conflict(
    pull: Vector, prior: Arrowhead, spread: Gaussian, sandwich: Gaussian, variance: Arrowhead, information: Arrowhead
) -> Vector:
    """At the mode, the data's pull on a number equals the prior's. Its variance is the efficient information.

    That is raised where the units' gradients vary more than the model expects.
    """

    def diagonal(matrices: np.ndarray) -> np.ndarray:
        return np.diagonal(matrices, axis1=-2, axis2=-1)

    local = 1 / diagonal(spread.local_covariance) - diagonal(prior.local)
    local *= np.maximum(diagonal(variance.local) / (diagonal(information.local) + _LEAST_INFORMATION), 1)
    shared = np.maximum(1 / diagonal(sandwich.shared_covariance) - diagonal(prior.shared), diagonal(variance.shared))
    errors = (np.sqrt(np.maximum(x, _LEAST_INFORMATION)) for x in (local, shared))
    return Vector(*(-x / error for x, error in zip(pull, errors, strict=True)))


def _values(
    program: RegressionModel, layout: SiteLayout, priors: Any, position: Vector, hyper: Any
) -> tuple[Sites, Sites]:
    free = layout.unpack(position, hyper)
    return sites.constrain(partial(program.sample, priors), lambda site: free[site["name"]])


@lru_cache(maxsize=8)
def compiled_start(program: RegressionModel) -> Any:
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


def _sum_out(log_probs: jax.Array, survey: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each item's log-likelihood, and the (states, surveys, items) posterior. Some surveys are padding."""
    if len(log_probs) == 1:
        return log_probs[0].sum(axis=0), jnp.ones(log_probs.shape)
    joint = _sum_by_survey(log_probs, survey)
    is_real = jnp.arange(len(survey)) <= survey[-1] - survey[0]
    return is_real @ jax.nn.logsumexp(joint, axis=0), jax.nn.softmax(joint, axis=0)


def _sum_by_survey(values: jax.Array, survey: jax.Array) -> jax.Array:
    """Over the rows, which are the second axis."""
    return jnp.zeros_like(values).at[:, survey - survey[0]].add(values, indices_are_sorted=True)


class _Derivatives(NamedTuple):
    """Those of a block's log-likelihood, in the compact numbers that it reads."""

    values: Any  # (items,)
    gradients: Any
    curvatures: Any  # by Gauss and Newton
    scores: Any  # each cell's gradient
    of_level: Any  # each cell's part in the curvature's line for its own level, if there is a large group


@lru_cache(maxsize=8)
def _compiled_likelihood(program: RegressionModel, layout: SiteLayout, span: LevelSpan) -> Any:
    """It gives the `_Derivatives` of a block.

    An item's cells depend on no other item's parameters, so one shift of a parameter in all the items at once gives
    each cell's derivative. The costly second derivatives are taken in a cell's few inputs: its predictors, and any
    parameters that the likelihood reads directly.
    """

    in_compact = span.compact_positions(layout.n_local, layout.n_read)
    k = len(np.unique(in_compact.local))
    in_shift = np.r_[in_compact.local, k + in_compact.shared].astype(int)

    def derivatives(priors: Any, position: Vector, hyper: Any, block: Any) -> _Derivatives:
        no_shift = jnp.zeros(len(np.unique(in_shift)))

        def values_at(shift: jax.Array) -> Sites:
            local, read = jnp.split(shift[in_shift] if span.n_levels else shift, [layout.n_local])
            shared = jnp.pad(read, (0, layout.n_shared - layout.n_read))
            return _values(program, layout, priors, position.plus(Vector(local, shared)), hyper)[0]

        def predictors_at(shift: jax.Array) -> tuple[jax.Array, tuple[jax.Array, Sites]]:
            predictors = program.predictors(p := values_at(shift), block)
            return predictors, (predictors, p)

        jacobian, (predictors, p) = jax.jacfwd(predictors_at, has_aux=True)(no_shift)
        program.log_probs(watched := _Watched(p), predictors, block)
        direct = in_shift[layout.positions(watched.read)]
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

        log_likelihoods, posterior = _sum_out(log_probs, block.survey)
        by_cell = posterior[:, block.survey - block.survey[0], :, None]
        gradient = jnp.sum(by_cell * gradients, axis=0)
        in_inputs = jnp.sum(by_cell[..., None] * hessians, axis=0)
        by_input = [(x, chain_rule(in_inputs[..., i])) for i, x in enumerate(of_inputs)]
        hessian = sum(jnp.einsum("rja,rjb->jab", x, line) for x, line in by_input)
        level = slice(span.local_start, span.local_start + 1)
        of_level = sum(x[..., level] * line for x, line in by_input) if span.n_levels else 0.0
        if len(posterior) > 1:
            of_cells = chain_rule(gradients - gradient)
            deviations = _sum_by_survey(of_cells, block.survey)
            hessian += jnp.einsum("suja,sujb->jab", posterior[..., None] * deviations, deviations)
            if span.n_levels:
                of_level += jnp.sum(
                    by_cell * of_cells[..., level] * deviations[:, block.survey - block.survey[0]], axis=0
                )
        scores = chain_rule(gradient)
        return _Derivatives(log_likelihoods, scores.sum(axis=0), -hessian, scores, -of_level)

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
    free, _ = jax.vmap(lambda draw: compiled_start(program)(priors, Start(draw, {})))(draws)
    return layout.pack(jax.device_get(free), n_items, batch=(len(next(iter(draws.values()))),))
