"""What a fit has learnt, with the labels to read it by."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_inference.posterior import Posterior, Sites
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.structures import BoundStructure
from ppl_models.zie.regressions.by_item import RegressionFit
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.sites import Coords, Dims
from ppl_models.zie.training.vectors import vector_draws


@saved_as("zie learnt")
@dataclass(frozen=True, eq=False)
class Learnt:
    """The values that a fit has learnt. None of them needs the user's own code.

    Attributes:
        dims, coords: the axes of the sites, and their labels. A hyperparameter may have none.
        vectors: what the structure gave for "embedding" and "context", or None where those are simply sites.
        signatures: by role, what the user's own parts computed. See `Probe.signature`.
        margins, given_context: the items' regressions, where they cannot wait until an answer needs them.
        has_only_margins: true of an older file without data, whose margins are all that can answer for exposure.
        further: (chains, draws, ...) of the sites that `from_draws` was given and the model lacks.
    """

    encoder: Encoder
    posterior: Posterior
    dims: Dims
    coords: Coords
    vectors: Sites | None
    signatures: dict[str, Any]
    margins: RegressionFit | None = None
    given_context: RegressionFit | None = None
    has_only_margins: bool = False
    further: Sites = field(default_factory=dict)

    @classmethod
    def of(cls, bound: BoundModel, rows: Rows, posterior: Posterior, vectors: Sites, margins: Margins | None) -> Self:
        """From a model's training on these rows. `margins` are those that were fitted first, if any."""
        own_vectors = None if bound.parts.bound_structure.is_free else vectors
        signatures = {probe.role: probe.signature(posterior.point) for probe in bound.probes(rows)}
        dims, coords = margins.labels if margins and bound.is_own_margins else ({}, {})
        dims = {site: axes for site, axes in (dims | bound.all_dims).items() if site in posterior.point}
        of_margins = margins.fitted if margins else None
        return cls(bound.encoder, posterior, dims, coords | bound.coords, own_vectors, signatures, of_margins)

    @property
    def vector_tables(self) -> Sites:
        """It has "embedding" and "context", each (items, dim) or (groups, items, dim)."""
        return self.posterior.point if self.vectors is None else self.vectors

    @property
    def context_vectors(self) -> np.ndarray:
        return self.over_groups(self.vector_tables["context"])

    def require_vectors(self) -> None:
        if not len(self.coords["dim"]):
            raise ValueError("A model with `dim=0` has no vectors. Fit one with a `dim` of 1 or more.")

    def labelled(self, site: str) -> Any:
        """A site's point estimate, in the simplest object that holds its labels."""
        values = self.posterior.point[site]
        if site not in self.dims:
            return values.copy() if values.ndim else np.float64(values)
        axes = [self.coords[axis] for axis in self.dims[site]]
        values = values.reshape([len(labels) for labels in axes]).copy()
        if len(axes) == 0:
            return np.float64(values)
        if len(axes) <= 2:
            return (pd.Series if len(axes) == 1 else pd.DataFrame)(values, *axes)
        import xarray  # takes most of a second

        return xarray.DataArray(values, list(zip(self.dims[site], map(np.asarray, axes), strict=True)))

    def over_groups(self, vectors: np.ndarray) -> np.ndarray:
        """(items, dim). Vectors that differ by group are averaged, by the groups' shares of the training rows."""
        if vectors.ndim == 2 or self.encoder.groups is None:
            return vectors
        return np.tensordot(self.encoder.groups.shares, vectors, 1).astype(vectors.dtype)

    def context_draws(self, structure: BoundStructure) -> Iterator[np.ndarray]:
        """The items' context vectors in each draw."""
        return (self.over_groups(tables["context"]) for tables in vector_draws(structure, self.posterior))
