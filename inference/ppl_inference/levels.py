"""The levels of one large group, such as `(1|site)`, at a cost in proportion to their number.

A row has one level, so an item's numbers for two levels have no curvature between them. Each meets only the item's
other numbers, the other shared ones, and the one shared number of its own level. So the levels are eliminated first,
one by one, and what is left is an `Arrowhead`. Without such a group, there is nothing to eliminate.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ppl_inference.arrowhead import Arrowhead, Gaussian, Vector


@dataclass(frozen=True)
class LevelSpan:
    """Where the levels lie: side by side among an item's numbers, and likewise among the shared ones.

    In the *compact* form of a vector, one number stands for all the levels of each kind.
    """

    n_levels: int = 0
    local_start: int = 0
    shared_start: int = 0

    @property
    def local(self) -> slice:
        return slice(self.local_start, self.local_start + self.n_levels)

    @property
    def shared(self) -> slice:
        return slice(self.shared_start, self.shared_start + self.n_levels)

    def compact_positions(self, n_local: int, n_shared: int) -> Vector:
        """Each number's position in the compact form."""

        def positions(length: int, start: int) -> np.ndarray:
            return np.arange(length) - np.clip(np.arange(length) - start, 0, max(self.n_levels - 1, 0))

        return Vector(positions(n_local, self.local_start), positions(n_shared, self.shared_start))

    def firsts(self, vector: Vector) -> Vector:
        """The compact form, in which the first level stands for all."""
        return Vector(
            *(_cut(x, slice(at.start + 1, at.stop)) for x, at in zip(vector, (self.local, self.shared), strict=True))
        )

    def alike(self, compact: Arrowhead) -> "Curvature":
        """The curvature of a prior that treats every level as the compact one says, and lets none meet the rest."""
        k = compact.local.shape[1]
        lines = np.zeros((2, len(compact.local), 1, k + len(compact.shared)))
        lines[0, :, 0, self.local_start] = compact.local[:, self.local_start, self.local_start]
        lines[0, :, 0, k + self.shared_start] = compact.cross[:, self.local_start, self.shared_start]
        lines[1, 0, 0, k + self.shared_start] = compact.shared[self.shared_start, self.shared_start]
        return expanded(compact, self, *lines.repeat(self.n_levels, axis=2))

    def expanded_noise(self, compact: Vector) -> Vector:
        """Antithetic draws for a `Spread`. An item's levels may share theirs, as the prior takes them one by one."""
        if not self.n_levels:
            return compact
        half = np.random.default_rng(0).choice([-1.0, 1.0], (len(compact.shared) // 2, self.n_levels))
        shared = compact.shared[:, self.compact_positions(0, compact.shared.shape[1] + self.n_levels - 1).shared]
        shared[:, self.shared] = np.concatenate([half, -half])
        return Vector(np.pad(compact.local, [(0, 0), (0, 0), (0, self.n_levels - 1)], "edge"), shared)

    def without(self, vector: Vector) -> Vector:
        """Without the levels of either kind. The arrays may be JAX's."""
        return Vector(_cut(vector.local, self.local), _cut(vector.shared, self.shared))

    def joined(self, others: Any, levels: Any) -> Any:
        """An item's numbers, from its others and its levels."""
        parts = [others[..., : self.local_start], levels, others[..., self.local_start :]]
        return others.__array_namespace__().concatenate(parts, axis=-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Border:
    """The coefficients of each item's levels on the other numbers. All begin (items, levels)."""

    local: Any
    shared: Any  # but for the shared levels
    own_level: Any  # the shared number of the same level

    def times(self, span: LevelSpan, reduced: Vector) -> Any:
        """(..., items, levels), from a vector without the items' levels. The arrays may be JAX's."""
        xp = reduced.shared.__array_namespace__()
        of_local = (self.local @ reduced.local[..., None])[..., 0]
        of_shared = xp.tensordot(_cut(reduced.shared, span.shared), self.shared, axes=((-1,), (2,)))
        return of_local + of_shared + self.own_level * reduced.shared[..., None, span.shared]

    def outer(self, span: LevelSpan, other: "Border") -> Arrowhead:
        """The sum over the levels of the outer products of the two. It must come out symmetric, or be made so."""
        n_items, n_levels, k = self.local.shape
        g = self.shared.shape[2] + n_levels
        others = np.delete(np.arange(g), span.shared)
        cross = np.zeros((n_items, k, g))
        cross[..., others] = self.local.mT @ other.shared
        cross[..., span.shared] = self.local.mT * other.own_level[:, None]
        shared = np.zeros((g, g))
        shared[np.ix_(others, others)] = np.tensordot(self.shared, other.shared, axes=((0, 1), (0, 1)))
        shared[span.shared, others] = np.sum(self.own_level[..., None] * other.shared, axis=0)
        shared[others, span.shared] = np.sum(other.own_level[..., None] * self.shared, axis=0).T
        shared[span.shared, span.shared] = np.diag(np.sum(self.own_level * other.own_level, axis=0))
        return Arrowhead(self.local.mT @ other.local, cross, shared)

    def scaled(self, factors: np.ndarray) -> "Border":
        return Border(self.local * factors[..., None], self.shared * factors[..., None], self.own_level * factors)


class Curvature(NamedTuple):
    """Minus the Hessian of a log density.

    Attributes:
        rest: among all the numbers but the items' levels.
        own: (items, levels), the diagonal of those.
    """

    rest: Arrowhead
    own: np.ndarray
    border: Border

    @classmethod
    def of_rest(cls, rest: Arrowhead) -> "Curvature":
        n_items, k, g = rest.cross.shape
        nothing = np.zeros((n_items, 0))
        return cls(rest, nothing, Border(np.zeros((n_items, 0, k)), np.zeros((n_items, 0, g)), nothing))

    def plus(self, other: "Curvature") -> "Curvature":
        return jax.tree.map(np.add, self, other)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Spread:
    """A normal distribution around 0: `rest` for all the numbers but the items' levels, and then

        levels = slopes . rest + widths * noise

    An item's noise has that of its levels last. The methods are those of `Gaussian`, over all the numbers.
    """

    rest: Gaussian
    slopes: Border
    widths: np.ndarray
    span: LevelSpan = field(metadata={"static": True})

    @classmethod
    def independent(cls, span: LevelSpan, like: Vector, width: float) -> Self:
        n_items, n_local = like.local.shape
        n_shared = len(like.shared)
        k = n_local - span.n_levels
        rest = Gaussian(
            width * np.eye(n_shared), np.zeros((n_items, k, n_shared)), np.tile(width * np.eye(k), (n_items, 1, 1))
        )
        return cls.around(rest, span, width)

    @classmethod
    def around(cls, rest: Gaussian, span: LevelSpan, width: float = 1.0) -> Self:
        """With levels that follow nothing."""
        n_items, k, g = rest.slopes.shape
        shape = n_items, span.n_levels
        slopes = Border(np.zeros((*shape, k)), np.zeros((*shape, g - span.n_levels)), np.zeros(shape))
        return cls(rest, slopes, np.full(shape, width), span)

    @classmethod
    def with_precision(cls, precision: Curvature, span: LevelSpan) -> Self:
        slopes = precision.border.scaled(-1 / precision.own)
        rest = Gaussian.with_precision(precision.rest.plus(precision.border.outer(span, slopes)))
        return cls(rest, slopes, precision.own**-0.5, span)

    @property
    def entropy(self) -> float:
        return self.rest.entropy + np.log(self.widths).sum()

    @property
    def item_root(self) -> np.ndarray:
        """(items, numbers, other numbers): `deviations` as a matrix, but for the levels' own noise."""
        return self.span.joined(self.rest.local_root.mT, (self.slopes.local @ self.rest.local_root).mT).mT

    @property
    def variances(self) -> Vector:
        own = self.span.joined(np.zeros(self.rest.local_root.shape[:2]), self.widths)
        return Vector(np.sum(self.item_root**2, axis=-1) + own**2, np.sum(self.rest.shared_root**2, axis=-1))

    def colour(self, noise: Vector) -> Vector:
        local, shared = self.deviations(noise)
        return Vector(self.following(shared) + local, shared)

    def whiten(self, draws: Vector) -> Vector:
        return self.noise_of(Vector(draws.local - self.following(draws.shared), draws.shared))

    def following(self, shared: Any) -> Any:
        return self.lifted(Vector(self.rest.following(shared), shared))

    def deviations(self, noise: Vector) -> Vector:
        k = self.rest.slopes.shape[1]
        local, shared = self.rest.deviations(Vector(noise.local[..., :k], noise.shared))
        return Vector(self.lifted(Vector(local, 0 * shared), self.widths * noise.local[..., k:]), shared)

    def noise_of(self, deviations: Vector) -> Vector:
        others = _cut(deviations.local, self.span.local)
        own = deviations.local[..., self.span.local] - self.slopes.times(
            self.span, Vector(others, 0 * deviations.shared)
        )
        local, shared = self.rest.noise_of(Vector(others, deviations.shared))
        return Vector(np.concatenate([local, own / self.widths], axis=-1), shared)

    def widened(self, noise: np.ndarray, n_independent: float) -> Self:
        return replace(self, rest=self.rest.widened(noise[..., : self.rest.slopes.shape[1]], n_independent))

    def lifted(self, rest: Vector, own: Any = 0.0) -> Any:
        """The items' numbers, if their levels follow the rest but for `own`."""
        if not self.span.n_levels:
            return rest.local
        return self.span.joined(rest.local, self.slopes.times(self.span, rest) + own)

    def reduced(self, curvature: Curvature) -> Arrowhead:
        """The same quadratic form over the rest, if the levels follow."""
        weighted = jax.tree.map(np.add, curvature.border, self.slopes.scaled(curvature.own))
        return curvature.rest.plus(self.slopes.outer(self.span, weighted)).plus(
            curvature.border.outer(self.span, self.slopes)
        )

    def reduced_gradient(self, gradient: Vector) -> Vector:
        """Likewise for a gradient."""
        of_levels = gradient.local[:, self.span.local]
        local = _cut(gradient.local, self.span.local) + np.einsum("jl,jlk->jk", of_levels, self.slopes.local)
        others = np.tensordot(of_levels, self.slopes.shared, axes=2)
        own = np.sum(of_levels * self.slopes.own_level, axis=0)
        return Vector(local, gradient.shared + np.insert(others, self.span.shared_start, own))

    def reduced_scores(self, compact: Vector, level: np.ndarray) -> Vector:
        """Likewise for the gradients of some rows, each of which has one level."""
        span = self.span
        of_level = compact.local[..., span.local_start]
        local = np.delete(compact.local, span.local_start, axis=-1)
        local = local + of_level[..., None] * self.slopes.local[:, level].swapaxes(0, 1)
        others = np.delete(compact.shared, span.shared_start, axis=-1)
        others = others + np.einsum("rj,jrg->rg", of_level, self.slopes.shared[:, level])
        own = compact.shared[:, span.shared_start] + np.einsum("rj,jr->r", of_level, self.slopes.own_level[:, level])
        levels = own[:, None] * (level[:, None] == np.arange(span.n_levels))
        return Vector(local, np.hstack([others[:, : span.shared_start], levels, others[:, span.shared_start :]]))

    def compact(self) -> Gaussian:
        """For the compact form. The numbers that are no levels have their own distribution."""
        kept = np.delete(
            np.arange(len(self.rest.shared_root)), slice(self.span.shared.start + 1, self.span.shared.stop)
        )
        shared_root = np.linalg.cholesky(self.rest.shared_covariance[np.ix_(kept, kept)])
        at = self.span.local_start
        local_root = np.insert(np.insert(self.rest.local_root, at, 0, axis=1), at, 0, axis=2)
        local_root[:, at, at] = self.widths[:, 0]
        return Gaussian(shared_root, np.insert(self.rest.slopes[..., kept], at, 0, axis=1), local_root)


def expanded(compact: Arrowhead, span: LevelSpan, of_local: np.ndarray, of_shared: np.ndarray) -> Curvature:
    """A curvature over all the numbers, from the compact one.

    Args:
        of_local, of_shared: (items, levels, compact numbers). For each level, the lines of the compact matrix for the
            item's number and for the shared one. The second is each item's part of it.
    """
    k = compact.local.shape[1]
    at, shared_at = span.local_start, span.shared_start
    positions = span.compact_positions(0, compact.shared.shape[0] + span.n_levels - 1).shared
    local = np.delete(np.delete(compact.local, at, axis=1), at, axis=2)
    cross = np.delete(compact.cross, at, axis=1)[..., positions]
    cross[..., span.shared] = np.delete(of_shared[..., :k], at, axis=-1).mT
    shared = compact.shared[np.ix_(positions, positions)]
    lines = of_shared[..., k:].sum(axis=0)
    shared[span.shared] = lines[:, positions]
    shared[:, span.shared] = lines[:, positions].T
    shared[span.shared, span.shared] = np.diag(lines[:, shared_at])
    with_local, with_shared = np.split(of_local, [k], axis=-1)
    border = Border(np.delete(with_local, at, -1), np.delete(with_shared, shared_at, -1), with_shared[..., shared_at])
    return Curvature(Arrowhead(local, cross, shared), with_local[..., at], border)


def _cut(values: Any, left_out: slice) -> Any:
    """Along the last axis."""
    parts = [values[..., : left_out.start], values[..., left_out.stop :]]
    return values.__array_namespace__().concatenate(parts, axis=-1)
