"""Coordinates in which the posterior of many small regressions is nearly a standard normal, whatever its scales.

A normal approximation whitens the parameters at one value of the prior scales. If a scale then shrinks, so must the
numbers that it governs, and by more the less the data says of them. For a normal prior and a normal likelihood,

    value = prior's location + stretch**2 * (centre - prior's location) + stretch * deviation

keeps a number at the same place in its conditional posterior. That is centred where the data is strong and non-centred
where it is weak, so it does the work of Yu and Meng's interweaving. For any other prior or likelihood it is only a
change of variables, whose Jacobian is counted.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ppl_inference import sites
from ppl_inference.arrowhead import Vector
from ppl_inference.levels import Spread
from ppl_inference.posterior import Sites
from ppl_inference.runtime.compilation import QUICK_COMPILE, RUNS_BRIEFLY, traceable
from ppl_inference.runtime.shards import stack
from ppl_inference.sites import SiteLayout, join

_LOCATION_AND_SCALE = (dist.Normal, dist.LogNormal, dist.Laplace, dist.Cauchy, dist.StudentT, dist.Logistic)
_FINEST = 2.0**-16  # scale, for each unit of its location
_SWEEPS_TO_A_DRAW = 3  # to an independent one, during the warm-up


class SampledModel(Hashable, Protocol):
    """It is hashable, so that equal programs share their compilations."""

    def sample(self, priors: Any) -> Any:
        """A NumPyro program of the latent sites."""

    def log_likelihoods(self, p: Sites, block: Any) -> jax.Array:
        """Each item's, in a block of rows."""


class Position(NamedTuple):
    """The unconstrained value of every site. The arrays may have further axes in front."""

    local: Any
    shared: Any
    hyper: Any

    @property
    def vector(self) -> Vector:
        return Vector(self.local, self.shared)


class StandardScores(NamedTuple):
    """A position in a frame's coordinates."""

    items: Any  # (items, k)
    population: Any  # the shared parameters, and then the hyperparameters


class Frame(NamedTuple):
    """A normal approximation, and what it takes to follow the prior scales.

    Attributes:
        widths: the hyperparameters' standard deviations. One that is not sampled has 0.
        prior_scales: each number's, at the centre.
        prior_shares: its variance over its prior's, which is 1 if the data says nothing.
    """

    centre: Position
    spread: Spread
    widths: np.ndarray
    prior_scales: Vector
    prior_shares: Vector


class Conditional(NamedTuple):
    """The items' (items, k) numbers given the population, `anchor + stretch * deviations`, and their priors."""

    anchor: Any
    stretch: Any
    location: Any
    scale: Any


class Placed(NamedTuple):
    """The parameters at some scores, with the log density of their priors in those coordinates."""

    position: Position
    values: Sites
    of_items: Any
    of_population: Any
    conditional: Conditional


class Standardised:
    """A program with its priors. It makes frames, and goes between their coordinates and the parameters."""

    def __init__(self, program: SampledModel, priors: Any, layout: SiteLayout) -> None:
        priors = jax.device_put(priors)
        self._priors_at = partial(_compiled_priors_at(program, layout), priors)
        self._place, self._gradient = (partial(function, priors) for function in _compiled_placing(program, layout))

    def frame(self, centre: Position, spread: Spread, widths: np.ndarray) -> Frame:
        _, scales = _on_host(self._priors_at(centre))
        shares = (np.minimum(variance / scale**2, 1) for variance, scale in zip(spread.variances, scales, strict=True))
        return Frame(centre, spread, widths, scales, Vector(*shares))

    def place(self, frame: Frame, scores: StandardScores) -> Placed:
        """For each of some chains."""
        return _on_host(self._place(frame, scores))

    def gradient(self, frame: Frame, scores: StandardScores, of_values: Sites) -> StandardScores:
        """That of the log posterior, from the likelihood's in the sites that it reads."""
        return _on_host(self._gradient(frame, scores, of_values))

    def _deviations(self, frame: Frame, positions: Position) -> tuple[Vector, Vector]:
        """Those of some draws, and their stretches."""
        locations, scales = stack([_on_host(self._priors_at(Position(*one))) for one in zip(*positions, strict=True)])
        following = frame.spread.following(positions.shared - frame.centre.shared)
        centres = Vector(frame.centre.local + following, frame.centre.shared)
        stretches = jax.tree.map(
            lambda x, usual, share: _stretch(x / usual, share), scales, frame.prior_scales, frame.prior_shares
        )

        def deviation(value: Any, centre: Any, location: Any, stretch: Any) -> np.ndarray:
            return (value - location - stretch**2 * (centre - location)) / stretch

        return jax.tree.map(deviation, positions.vector, centres, locations, stretches), stretches

    def fitted(self, frame: Frame, draws: Position) -> Frame:
        """With the centre that suits some draws best at the frame's own scales, and with their spread.

        The curvature alone is too narrow for a posterior that has a wall on one side and a long tail on the other.
        """
        deviations, stretches = self._deviations(frame, draws)
        shift = jax.tree.map(lambda x, a: np.mean(a * x, axis=0) / np.mean(a**2, axis=0), deviations, stretches)
        local = frame.centre.local + shift.local + frame.spread.following(shift.shared)
        centre = Position(local, frame.centre.shared + shift.shared, frame.centre.hyper)
        noise = frame.spread.noise_of(jax.tree.map(lambda x, a, by: x - a * by, deviations, stretches, shift))
        spread = frame.spread.widened(noise.local, len(draws.hyper) / _SWEEPS_TO_A_DRAW)
        widths = np.sqrt(0.8 * draws.hyper.var(axis=0) + 0.2 * frame.widths**2) * (frame.widths > 0)
        return frame._replace(centre=centre, spread=spread, widths=widths)

    def scores(self, frame: Frame, positions: Position) -> StandardScores:
        """The inverse of `place`."""
        noise = frame.spread.noise_of(self._deviations(frame, positions)[0])
        of_hyper = (positions.hyper - frame.centre.hyper) / np.where(frame.widths > 0, frame.widths, 1)
        return StandardScores(
            np.array(noise.local, np.float32, order="C"), np.hstack([noise.shared, of_hyper], dtype=np.float32)
        )


def _on_host(tree: Any) -> Any:
    """Copies, which compiled code can write to."""
    return jax.tree.map(np.array, tree)


def place(program: SampledModel, layout: SiteLayout, priors: Any, frame: Frame, scores: StandardScores) -> Placed:
    """From a frame's coordinates to the parameters."""
    of_shared, of_hyper = jnp.split(scores.population, [layout.n_shared])
    hyper = frame.centre.hyper + frame.widths * of_hyper
    deviations = layout.unpack(frame.spread.deviations(Vector(scores.items, of_shared)), hyper)
    usual_scales = layout.unpack(frame.prior_scales, hyper)
    shares = layout.unpack(frame.prior_shares, hyper)
    n_items = len(scores.items)

    def around(centre: Vector, run: Callable[..., Any]) -> tuple[Sites, dict[str, Conditional], Any]:
        """Each site's unconstrained value and how it came about, with the result of running the priors."""
        centres = layout.unpack(centre, hyper)
        free = {site: centres[site] for site, _ in layout.hyper}
        maps = {}

        def value_of(site: dict[str, Any]) -> Any:
            name = site["name"]
            if name not in free:
                location, scale = _location_and_scale(site, jnp.shape(centres[name]))
                stretch = _stretch(scale / usual_scales[name], shares[name])
                maps[name] = Conditional(location + stretch**2 * (centres[name] - location), stretch, location, scale)
                free[name] = maps[name].anchor + stretch * deviations[name]
            return free[name]

        return free, maps, run(partial(program.sample, priors), value_of)

    shared = join(layout.shared, around(frame.centre.vector, sites.run_at)[0], (), jnp)
    following = frame.spread.following(shared - frame.centre.shared)
    centre = Vector(frame.centre.local + following, frame.centre.shared)
    free, maps, (values, log_densities) = around(centre, sites.constrain)
    for name, of_site in maps.items():
        log_stretch = jnp.where(_is_resolved(of_site, usual_scales[name]), jnp.log(of_site.stretch), -jnp.inf)
        log_densities[name] = _plus_log_jacobian(log_densities.get(name, 0.0), log_stretch)
    of_items, of_population = layout.by_item(log_densities, n_items)
    of_idle = -jnp.sum(jnp.where(frame.widths > 0, 0, of_hyper**2)) / 2

    position = Position(join(layout.local, free, (n_items,), jnp), shared, hyper)
    by_field = ({site: getattr(x, field) for site, x in maps.items()} for field in Conditional._fields)
    conditional = Conditional(*(join(layout.local, of_sites, (n_items,), jnp) for of_sites in by_field))
    return Placed(position, values, of_items, of_population + of_idle, conditional)


def _stretch(scale_ratio: Any, prior_share: Any) -> Any:
    """How a number's posterior standard deviation changes with its prior's."""
    return scale_ratio / (prior_share + (1 - prior_share) * scale_ratio**2) ** 0.5


def _is_resolved(given: Conditional, usual_scale: Any) -> Any:
    """False where a scale has shrunk so far that float32 would round its numbers to their location.

    There they would all lie at their prior's peak, and a chain that came upon that false density would never leave.
    A positive number is rounded after its exponential is taken, so no location but exactly 0 counts as less than 1.
    """
    size = jnp.where(given.location == 0, 0, jnp.maximum(jnp.abs(given.location), 1))
    return given.scale >= jnp.minimum(_FINEST * size, usual_scale / 16)


def _plus_log_jacobian(log_density: Any, log_stretch: Any) -> Any:
    """A joint prior's density lacks the last axes of its numbers."""
    return log_density + log_stretch.sum(axis=tuple(range(jnp.ndim(log_density), log_stretch.ndim)))


def _location_and_scale(site: dict[str, Any], shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Those of a site's prior, on the unconstrained scale. A prior that has none gets constants."""
    prior = sites.elementwise(site["fn"]) if site["type"] == "sample" else None
    if not isinstance(prior, _LOCATION_AND_SCALE):
        return jnp.zeros(shape), jnp.ones(shape)
    return jnp.broadcast_to(prior.loc, shape), jnp.broadcast_to(prior.scale, shape)


@lru_cache(maxsize=8)
def _compiled_priors_at(program: SampledModel, layout: SiteLayout) -> Any:
    def priors_at(priors: Any, position: Position) -> tuple[Vector, Vector]:
        free = layout.unpack(position.vector, position.hyper)
        locations = {}
        scales = {}

        def value_of(site: dict[str, Any]) -> Any:
            name = site["name"]
            locations[name], scales[name] = _location_and_scale(site, jnp.shape(free[name]))
            return free[name]

        sites.run_at(partial(program.sample, priors), value_of)
        n_items = len(position.local)
        return layout.pack(locations, n_items, xp=jnp)[0], layout.pack(scales, n_items, xp=jnp)[0]

    return jax.jit(traceable(priors_at), compiler_options=RUNS_BRIEFLY)


@lru_cache(maxsize=8)
def _compiled_placing(
    program: SampledModel, layout: SiteLayout
) -> tuple[Callable[..., Placed], Callable[..., StandardScores]]:
    """`place` for some chains, and the gradient in their scores, given the likelihood's in the sites that it reads."""

    traced_once = jax.jit(partial(place, program, layout))

    def gradient(priors: Any, frame: Frame, scores: StandardScores, of_values: Sites) -> StandardScores:
        def log_density(scores: StandardScores) -> Any:
            placed = traced_once(priors, frame, scores)
            of_likelihood = sum(jnp.vdot(placed.values[site], slopes) for site, slopes in of_values.items())
            return placed.of_items.sum() + placed.of_population + of_likelihood

        return jax.grad(log_density)(scores)

    def compiled(function: Callable[..., Any], in_axes: tuple[int | None, ...]) -> Any:
        in_full = jax.default_matmul_precision("highest")(jax.vmap(function, in_axes))  # a GPU would round products
        return jax.jit(traceable(in_full), compiler_options=QUICK_COMPILE)

    return compiled(traced_once, (None, None, 0)), compiled(gradient, (None, None, 0, 0))


def standardised_model(program: SampledModel, layout: SiteLayout, priors: Any, blocks: Any, frame: Frame) -> None:
    """The posterior as a NumPyro program over a frame's coordinates, in which NUTS needs few steps."""

    def flat(name: str, shape: tuple[int, ...]) -> Any:
        if 0 in shape:
            return jnp.zeros(shape)
        return numpyro.sample(name, dist.ImproperUniform(dist.constraints.real, (), shape))

    of_items = flat("items", frame.centre.local.shape)
    of_population = flat("population", (layout.n_shared + len(frame.widths),))
    with numpyro.handlers.block():
        placed = place(program, layout, priors, frame, StandardScores(of_items, of_population))
    of_blocks = jax.lax.map(partial(program.log_likelihoods, placed.values), blocks)
    numpyro.factor("log_joint", of_blocks.sum() + placed.of_items.sum() + placed.of_population)
