"""What a row's covariates alone lead one to expect of each of its cells: its weight f(x) in a context, and presence.

An unknown cell enters the context at these expectations, and a centred context holds each cell's distance from its
expected weight. They come from the margins. With `margins_first=False` they are linear, which keeps a matrix sparse.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from ppl_models.data.all_hosts import total
from ppl_models.storage.records import saved_as

WEIGHT, PRESENCE = 0, 1
MOST_KEPT_CELLS = 2**26  # the expectations of more cells are not kept, but computed for each batch
_CENTRE_RIDGE = 0.3  # for each row. It takes about a quarter off the slope on an uncorrelated covariate.
_FILLING_ROUNDS = 10


class Centres(NamedTuple):
    """For a batch whose context is centred: `design @ weights.T` is taken off the cells' weights."""

    design: Any  # (rows, columns)
    weights: Any  # (items, columns), or None where `design` is that table itself
    typical: Any = None  # (items,), for such a table: each item's usual weight

    def shrunk(self, p: Mapping[str, Any]) -> "Centres":
        """Toward the usual weights, as far as a model with these parameters has learnt to."""
        if "centring_logit" not in p:
            return self
        odds = p["centring_logit"].__array_namespace__().exp(p["centring_logit"])
        return self._replace(design=self.design - (self.design - self.typical) / (1 + odds))

    def at(self, row: Array, item: Array) -> Array:
        if self.weights is None:
            return jnp.asarray(self.design)[row, item]
        return jnp.einsum("...c,...c", jnp.asarray(self.design)[row], jnp.asarray(self.weights)[item])

    def pool(self, vectors: Array) -> Array:
        """What is taken off each row's sum of context vectors."""
        return self.design @ (vectors if self.weights is None else self.weights.T @ vectors)

    def table(self) -> np.ndarray:
        return self.design if self.weights is None else self.design @ self.weights.T


class Unknown(NamedTuple):
    """A batch's masked cells, at their expectations. The padding has weight and presence 0."""

    row: Any
    item: Any
    weight: Any
    presence: Any


class Expectations:
    """Those of some rows. Nothing is computed until it is needed.

    Args:
        compute: gives (2, chosen rows, items), for `WEIGHT` and `PRESENCE`.
        maxima: (2, items), the largest values in the training data. No expectation is larger.
        typical: as for `Centres`.
    """

    def __init__(
        self,
        compute: Callable[[np.ndarray], np.ndarray],
        n_rows: int,
        maxima: np.ndarray,
        is_centred: bool,
        typical: np.ndarray | None = None,
    ) -> None:
        self.typical = typical
        self.compute = compute
        self.n_rows = n_rows
        self.maxima = maxima
        self.is_centred = is_centred

    def table(self, chosen: np.ndarray) -> np.ndarray:
        is_kept = self.n_rows * self.maxima.shape[1] <= MOST_KEPT_CELLS
        return np.minimum(self._whole[:, chosen] if is_kept else self.compute(chosen), self.maxima[:, None])

    def of_batch(self, chosen: np.ndarray, row: np.ndarray, item: np.ndarray) -> tuple[Unknown, Centres, np.ndarray]:
        """The masked cells, the centres, and each row's expected number of non-zeros."""
        if self.is_centred or self.maxima[:, item].any():
            weight, presence = self.table(chosen)
        else:  # nothing is expected of a new item, whatever its row
            weight = presence = np.zeros((len(chosen), self.maxima.shape[1]), np.float32)
        return (
            Unknown(row, item, weight[row, item], presence[row, item]),
            Centres(weight, None, self.typical),
            presence.sum(axis=1),
        )

    def dense(self) -> "Expectations":
        """With the expected weights themselves as the centres."""
        return Expectations(self.compute, self.n_rows, self.maxima, self.is_centred)

    @cached_property
    def _whole(self) -> np.ndarray:
        return self.compute(np.arange(self.n_rows))


@saved_as("linear means")
@dataclass(frozen=True, eq=False)
class LinearMeans:
    """Two linear regressions for each item, on the covariates of all the model's parts.

    Attributes:
        columns, centre, scale: which of those covariates are used, and how they are standardised.
        weights: (2, items, 1 + columns), for `WEIGHT` and `PRESENCE`.
        centre_weights: (items, 1 + columns), those of the centres, if there are any. They are shrunk, so as to do
            little harm where the covariates leave their training range.
    """

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    centre_weights: np.ndarray | None

    @classmethod
    def learn(
        cls,
        covariates: np.ndarray,
        names: list[str],
        weights: sparse.csr_array,
        mask: sparse.csr_array,
        is_centred: bool,
    ) -> Self:
        """`names` tells which of the covariates are repeats."""
        columns = np.sort(np.unique(np.array(names, str), return_index=True)[1])
        chosen = covariates[:, columns].astype(float)
        n_rows = total(len(chosen))
        centre = total(chosen.sum(axis=0)) / n_rows
        scale = np.sqrt(total(np.sum((chosen - centre) ** 2, axis=0)) / n_rows).clip(0.5)  # an indicator stays short
        design = _design(chosen, centre, scale)
        slopes = [_ridge(design, x, mask, np.ones(len(columns))) for x in (weights, (weights > 0).astype(float))]
        penalties = _CENTRE_RIDGE * np.maximum(total(np.sum(design[:, 1:] ** 2, axis=0)), 1)
        centre_weights = _ridge(design, weights, mask, penalties) if is_centred else None
        return cls(columns, centre, scale, np.array(slopes), centre_weights)

    def link(self, predictor: np.ndarray, maxima: np.ndarray) -> np.ndarray:
        """From `design @ weights` to the expectations."""
        return predictor.clip(0, maxima)

    def sizes(self, design: np.ndarray, maxima: np.ndarray) -> np.ndarray:
        """Each row's expected number of non-zeros."""
        return np.maximum(design @ self.weights[PRESENCE].sum(axis=0), 0)


class LinearExpectations(Expectations):
    """`LinearMeans` for some rows. A batch needs no dense table of them."""

    def __init__(
        self, means: LinearMeans, maxima: np.ndarray, n_rows: int, covariates: Callable[[], np.ndarray]
    ) -> None:
        super().__init__(self._tables, n_rows, maxima, means.centre_weights is not None)
        self._means = means
        self._covariates = covariates

    def table(self, chosen: np.ndarray) -> np.ndarray:
        return self._tables(chosen)

    def of_batch(self, chosen: np.ndarray, row: np.ndarray, item: np.ndarray) -> tuple[Unknown, Centres, np.ndarray]:
        means = self._means
        design = self._design[chosen]
        predictors = np.sum(design[row] * means.weights[:, item], axis=-1)
        unknown = Unknown(row, item, *means.link(predictors, self.maxima[:, item]))
        return unknown, Centres(design, means.centre_weights), means.sizes(design, self.maxima)

    @cached_property
    def _design(self) -> np.ndarray:
        means = self._means
        return _design(self._covariates()[:, means.columns], means.centre, means.scale).astype(np.float32)

    def _tables(self, chosen: np.ndarray) -> np.ndarray:
        return self._means.link(self._design[chosen] @ self._means.weights.mT, self.maxima[:, None])


def _design(covariates: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(covariates)), (covariates - centre) / scale])


def _ridge(design: np.ndarray, values: sparse.csr_array, mask: sparse.csr_array, penalties: np.ndarray) -> np.ndarray:
    """The (items, columns) weights of a ridge regression over all hosts. Unknown values are filled in, by EM."""
    gram = total(design.T @ design) + np.diag(np.r_[0.01, penalties])
    moments = total(values.T @ design)
    row, item = mask.nonzero()
    n_unknown = total(np.bincount(item, minlength=values.shape[1]))
    weights = np.zeros_like(moments)
    weights[:, 0] = moments[:, 0] / np.maximum(gram[0, 0] - n_unknown, 1)
    for _ in range(_FILLING_ROUNDS if n_unknown.any() else 1):
        filled = sparse.csr_array((np.sum(design[row] * weights[item], axis=1), (row, item)), values.shape)
        weights = np.linalg.solve(gram, (moments + total(filled.T @ design)).T).T
    return weights.astype(np.float32)
