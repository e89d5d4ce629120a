"""The vectors in each draw of a posterior, and the rotations that make those draws comparable."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl_inference.posterior import Posterior, Sites, aligning_rotations
from ppl_models.zie.parts.structures import BoundStructure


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
    n_draws = posterior.n_draws
    dim = tables["context"].shape[-1]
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


def with_aligned_point(structure: BoundStructure, posterior: Posterior) -> tuple[Posterior, Sites]:
    """With the mean vectors too. A plain mean would blur those that have turned between the draws."""
    vectors, sites = jax.tree.map(lambda draws: draws.mean(axis=(0, 1)), aligned_draws(structure, posterior))
    return replace(posterior, point=posterior.point | sites), vectors


def _give_vectors(structure: BoundStructure, posterior: Posterior, tables: Sites) -> bool:
    """Whether the first draw gives these vectors."""
    first = next(vector_draws(structure, posterior))
    return all(np.allclose(first[name], values[0, 0], rtol=1e-3, atol=1e-4) for name, values in tables.items())
