"""What a fit has learnt, with the labels to read it by."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from ppl_inference.laplace import Approximation
from ppl_inference.posterior import Posterior, Sites, aligning_rotations
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.structures import BoundStructure
from ppl_models.zie.schema import Schema
from ppl_models.zie.sites import Coords, Dims

PREDICTIVE_DRAWS = 32


@saved_as("regression fit")
@dataclass(frozen=True, eq=False)
class RegressionFit:
    """The posterior of a regression for each item. See `regressions.py`.

    Attributes:
        mode: of every site, hyperparameters included.
        approximation: the normal distribution around that. A fit that has been given new items has none.
        is_known: whether each item had a known cell.
        n_units: the training data's units, or else its rows.
        effective_units: by role, in how many of those each covariate varies.
        value_range: powers of 2 that bound the non-zero training values.
        chains: the draws of NUTS.
        loadings: (items, factors), those of the Gaussian copula between the items.
    """

    mode: Sites
    approximation: Approximation | None
    is_known: np.ndarray
    n_units: int
    effective_units: dict[str, np.ndarray]
    value_range: tuple[float, float]
    chains: Posterior | None = None
    loadings: np.ndarray | None = None


@saved_as("zie estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """The values of a fit. None of them needs the user's own code.

    Attributes:
        dims, coords: the axes of the sites, and their labels. A hyperparameter may have none.
        vectors: what the structure gave for "embedding" and "context", or None where those are simply sites.
        signatures: by role, what the user's own parts computed. See `Probe.signature`.
        margins, given_others: the items' regressions, where they cannot wait until an answer needs them.
    """

    schema: Schema
    posterior: Posterior
    dims: Dims
    coords: Coords
    vectors: Sites | None
    signatures: dict[str, Any]
    margins: RegressionFit | None = None
    given_others: RegressionFit | None = None

    @property
    def vector_tables(self) -> Sites:
        """It has "embedding" and "context", each (items, dim) or (groups, items, dim)."""
        return self.posterior.point if self.vectors is None else self.vectors

    def require_vectors(self) -> None:
        if not len(self.coords["dim"]):
            raise ValueError("A model with `dim=0` has no vectors. Fit one with a `dim` of 1 or more.")

    def labelled(self, site: str) -> Any:
        """A site's point estimate, in the simplest object that holds its labels."""
        values = self.posterior.point[site]
        if site not in self.dims:
            return values.copy() if values.ndim else float(values)
        axes = [self.coords[axis] for axis in self.dims[site]]
        values = values.reshape([len(labels) for labels in axes]).copy()
        if len(axes) == 0:
            return float(values)
        if len(axes) <= 2:
            return (pd.Series if len(axes) == 1 else pd.DataFrame)(values, *axes)
        import xarray  # takes most of a second

        return xarray.DataArray(values, list(zip(self.dims[site], map(np.asarray, axes), strict=True)))

    def over_groups(self, vectors: np.ndarray) -> np.ndarray:
        """(items, dim). Vectors that differ by group are averaged, by the groups' shares of the training rows."""
        if vectors.ndim == 2 or self.schema.groups is None:
            return vectors
        return np.tensordot(self.schema.groups.shares, vectors, 1).astype(vectors.dtype)

    def context_draws(self, structure: BoundStructure) -> Iterator[np.ndarray]:
        """The items' context vectors in each draw."""
        return (self.over_groups(tables["context"]) for tables in vector_draws(structure, self.posterior))


def vector_draws(structure: BoundStructure, posterior: Posterior) -> Iterator[Sites]:
    """The "embedding" and "context" of each draw."""
    is_free = structure.is_free
    vectors = structure.vectors if is_free else jax.jit(lambda p: structure.vectors(p))
    for index in range(posterior.n_draws):
        draw: Any = {site: posterior.value(site, index) for site in (structure.params if is_free else posterior.point)}
        embedding, context = vectors(draw)
        yield {"embedding": np.asarray(embedding), "context": np.asarray(context)}


def rotating_sites(structure: BoundStructure) -> list[str]:
    """The structure's sites that are made of vectors, and so turn with them."""
    return [site for site, param in structure.params.items() if len(param.dims) > 1 and param.dims[-1] == "dim"]


def aligned_draws(structure: BoundStructure, posterior: Posterior) -> tuple[Sites, Sites]:
    """The vectors and the rotating sites, as (chains, draws, ...), with each draw rotated to match the others.

    The sites stay as they are where a rotation would make them another model: where they must be positive, or where
    the structure's vectors would not turn with them.
    """
    draws = list(vector_draws(structure, posterior))
    tables = {name: np.array([draw[name] for draw in draws]) for name in ("embedding", "context")}
    n_draws, dim = posterior.n_draws, tables["context"].shape[-1]
    if dim == 0:
        return {name: np.zeros(posterior.shape + x.shape[1:], np.float32) for name, x in tables.items()}, {}
    rotations = aligning_rotations(np.concatenate([x.reshape(n_draws, -1, dim) for x in tables.values()], axis=1))

    def rotate(values: Mapping[str, np.ndarray], n_leading: int) -> Sites:
        return {
            name: (x.reshape(n_draws, -1, dim) @ rotations).reshape(posterior.shape + x.shape[n_leading:])
            for name, x in values.items()
        }

    sites = {site: posterior.stack(site) for site in rotating_sites(structure)}
    rotated_tables = rotate(tables, n_leading=1)
    rotated_sites = rotate(sites, n_leading=2)
    is_constrained = any((values >= 0).all() for values in sites.values())
    if is_constrained or not _give_vectors(
        structure, replace(posterior, draws=posterior.draws | rotated_sites), rotated_tables
    ):
        return rotated_tables, sites
    return rotated_tables, rotated_sites


def _give_vectors(structure: BoundStructure, posterior: Posterior, tables: Sites) -> bool:
    """Whether the first draw gives these vectors."""
    first = next(vector_draws(structure, posterior))
    return all(np.allclose(first[name], values[0, 0], rtol=1e-3, atol=1e-4) for name, values in tables.items())
