"""Normal distributions over parameters that belong to one item each, and a few that all the items share.

Items meet only through the shared parameters, so the precision is a block arrowhead matrix. Its Schur complement
factorises the distribution as p(shared) * product over items of p(local | shared), in time linear in the items.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

_LEAST_PRECISION = 0.01  # a direction about which nothing is known gets a standard deviation of 10
_PRIOR_DRAWS = 10


class Vector(NamedTuple):
    """A value for every parameter. Both arrays may have further axes in front."""

    local: Any  # (items, k)
    shared: Any  # (g,)

    def plus(self, other: "Vector", times: float = 1.0) -> "Vector":
        return Vector(self.local + times * other.local, self.shared + times * other.shared)

    def dot(self, other: "Vector") -> float:
        return float(np.vdot(self.local, other.local) + np.vdot(self.shared, other.shared))


class Arrowhead(NamedTuple):
    """A symmetric matrix, in which two items' parameters have 0 between them."""

    local: np.ndarray  # (items, k, k)
    cross: np.ndarray  # (items, k, g)
    shared: np.ndarray  # (g, g)

    def plus(self, other: "Arrowhead") -> "Arrowhead":
        return Arrowhead(self.local + other.local, self.cross + other.cross, self.shared + other.shared)

    def sheared(self, slopes: np.ndarray) -> "Arrowhead":
        """The same quadratic form, in the coordinates (local - slopes @ shared, shared)."""
        cross = self.cross + self.local @ slopes
        return Arrowhead(self.local, cross, self.shared + over_items(self.cross, slopes) + over_items(slopes, cross))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Gaussian:
    """A normal distribution around 0. From independent standard normal noise,

        shared = shared_root @ noise.shared
        local = slopes @ shared + local_root @ noise.local

    The roots are lower triangular.
    """

    shared_root: np.ndarray
    slopes: np.ndarray
    local_root: np.ndarray

    @classmethod
    def with_precision(cls, precision: Arrowhead) -> Self:
        local_covariance = np.linalg.inv(no_less_than(precision.local, _LEAST_PRECISION))
        slopes = -local_covariance @ precision.cross
        schur_complement = precision.shared + over_items(precision.cross, slopes)
        values, vectors = np.linalg.eigh(schur_complement)
        shared_covariance = (vectors / np.maximum(np.abs(values), _LEAST_PRECISION)) @ vectors.T
        return cls(np.linalg.cholesky(shared_covariance), slopes, np.linalg.cholesky(local_covariance))

    @property
    def shared_covariance(self) -> np.ndarray:
        return self.shared_root @ self.shared_root.T

    @property
    def local_covariance(self) -> np.ndarray:
        """Given the shared parameters."""
        return self.local_root @ self.local_root.mT

    @property
    def entropy(self) -> float:
        """But for a constant."""
        return sum(np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum() for root in (self.shared_root, self.local_root))

    def colour(self, noise: Vector) -> Vector:
        """Turn standard normal noise into draws."""
        local, shared = self.deviations(noise)
        return Vector(self.following(shared) + local, shared)

    def deviations(self, noise: Vector) -> Vector:
        """Like `colour`, but the local parameters do not follow the shared ones. The arrays may be JAX's."""
        return Vector(by_item(self.local_root, noise.local), noise.shared @ self.shared_root.T)

    def noise_of(self, deviations: Vector) -> Vector:
        """The inverse of `deviations`."""
        local = by_item(np.linalg.inv(self.local_root), deviations.local)
        return Vector(local, deviations.shared @ np.linalg.inv(self.shared_root).T)

    def widened(self, noise: np.ndarray, n_independent: float) -> "Gaussian":
        """With the local covariance of some draws, shrunk to its own. `noise` is their local `noise_of`."""
        centred = np.moveaxis(noise - noise.mean(axis=0), 0, -1)
        k = centred.shape[1]
        share = n_independent / (n_independent + k + _PRIOR_DRAWS)
        covariance = share * centred @ centred.mT / len(noise) + (1 - share) * np.eye(k)
        return Gaussian(self.shared_root, self.slopes, self.local_root @ np.linalg.cholesky(covariance))

    def following(self, shared: Any) -> Any:
        """The mean of the local parameters, given the shared ones."""
        return shared.__array_namespace__().tensordot(shared, self.slopes, axes=((-1,), (2,)))

    def profiled(self, gradient: Vector) -> np.ndarray:
        """The gradient in the shared parameters, if the local ones follow them."""
        return gradient.shared + np.tensordot(gradient.local, self.slopes, axes=2)

    def sandwich(self, variance: Arrowhead) -> "Gaussian":
        """The distribution of a mode with this curvature, if its gradient has this variance: H^-1 V H^-1.

        `variance` is in the coordinates of `Arrowhead.sheared`. Its estimate is too small where the data is sparse,
        so it is first raised to the curvature in any direction in which it falls short.
        """
        local = _raised(self.local_root, variance.local)
        shared = _raised(self.shared_root, variance.shared)
        cross = self.local_covariance @ variance.cross @ self.shared_covariance
        slopes = cross @ np.linalg.inv(shared)
        given_shared = no_less_than(local - slopes @ cross.mT, 1e-12)
        return Gaussian(np.linalg.cholesky(shared), self.slopes + slopes, np.linalg.cholesky(given_shared))


def by_item(matrices: Any, vectors: Any) -> Any:
    """Each item's matrix times its (..., items, k) vectors."""
    columns = vectors.reshape(math.prod(vectors.shape[:-2]), *vectors.shape[-2:]).transpose(1, 2, 0)
    return (matrices @ columns).transpose(2, 0, 1).reshape(vectors.shape)


def over_items(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sum of each item's `first.T @ second`."""
    return np.tensordot(first, second, axes=((0, 1), (0, 1)))


def no_less_than(matrices: np.ndarray, least: float) -> np.ndarray:
    """The nearest symmetric matrices that have no eigenvalue below `least`."""
    matrices = (matrices + matrices.mT) / 2
    try:
        np.linalg.cholesky(matrices - least * np.eye(matrices.shape[-1]))  # far quicker than the eigenvalues
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(matrices)
        return (vectors * np.maximum(values, least)[..., None, :]) @ vectors.mT
    return matrices


def _raised(root: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """C V C for the covariance C = root @ root.T, but nowhere less than C."""
    return root @ no_less_than(root.mT @ variance @ root, 1.0) @ root.mT
