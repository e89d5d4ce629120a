"""What a row's covariates alone lead one to expect of each of its cells.

Two things are expected: a cell's weight f(x) in the context, and its presence. An unknown cell enters the context at
these expectations.

A centred context holds each cell's distance from its expected weight. In the program, that centre is a ridge
regression: being linear it keeps a wide matrix sparse, and being shrunk it does little harm where the covariates leave
their training range. Effects and row vectors, which describe the training range, are centred on the expectation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.special import expit

from ppl_inference import regression
from ppl_models.data.all_hosts import gather, total
from ppl_models.storage.records import saved_as

WEIGHT, PRESENCE = 0, 1
_MOST_LOGISTIC_ITEMS = 2000  # beyond these, the expectations are linear
_MOST_LOGISTIC_WORK = 2e9  # multiplications in one Newton step. Beyond these, it is fitted to a sample of the rows.
_FEWEST_LOGISTIC_ROWS = 2000
_CELLS_AT_ONCE = 2**22
_CENTRE_RIDGE = 0.3  # for each row. It takes about a quarter off the slope on an uncorrelated covariate.


@saved_as("item means")
@dataclass(frozen=True, eq=False)
class ItemMeans:
    """Two regressions for each item, on the covariates of all the model's parts.

    Attributes:
        columns, centre, scale: which of those covariates are used, and how they are standardised.
        weights: (2, items, 1 + columns), for `WEIGHT` and `PRESENCE`.
        ceilings: (2, items), the largest values in the training data.
        is_logistic: an expectation is then ceiling * expit(predictor), and otherwise the predictor itself.
        centre_weights: (items, 1 + columns), those of the program's centres. None where it has none.
    """

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    ceilings: np.ndarray
    is_logistic: bool
    centre_weights: np.ndarray | None

    @classmethod
    def learn(
        cls,
        covariates: np.ndarray,
        names: list[str],
        context_weights: sparse.csr_array,
        mask: sparse.csr_array,
        is_centred: bool,
    ) -> Self:
        """`names` tells which of the covariates are repeats. Only centring is worth a logistic regression."""
        columns = np.sort(np.unique(np.array(names, str), return_index=True)[1])
        chosen = covariates[:, columns].astype(float)
        n_rows, n_items = total(len(chosen)), mask.shape[1]
        centre = total(chosen.sum(axis=0)) / n_rows
        scale = np.sqrt(total(np.sum((chosen - centre) ** 2, axis=0)) / n_rows).clip(0.5)  # an indicator stays short
        design = _design(chosen, centre, scale)
        precision = np.r_[0.01, np.ones(len(columns))]

        outcomes = [context_weights, (context_weights > 0).astype(float)]
        ceilings = np.max(gather(np.array([x.max(axis=0).toarray().ravel() for x in outcomes])), axis=0)
        affordable = min(_MOST_LOGISTIC_WORK / design.shape[1] ** 2, 4 * _CELLS_AT_ONCE) / n_items
        is_logistic = bool(
            is_centred and n_items <= _MOST_LOGISTIC_ITEMS and affordable >= min(n_rows, _FEWEST_LOGISTIC_ROWS)
        )
        if is_logistic:
            sample = np.random.default_rng(0).random(len(design)) < affordable / n_rows
            is_known = ~mask[sample].toarray().astype(bool)
            shares = [x[sample].toarray() / np.maximum(top, 1e-30) for x, top in zip(outcomes, ceilings, strict=True)]
            weights = [regression.logistic(design[sample], x, is_known, precision, total) for x in shares]
        else:
            weights = [regression.linear(design, x, mask, precision, total) for x in outcomes]
        centre_weights = None
        if is_centred:
            ridge = np.r_[0.01, _CENTRE_RIDGE * np.maximum(total(np.sum(design[:, 1:] ** 2, axis=0)), 1)]
            centre_weights = regression.linear(design, context_weights, mask, ridge, total).astype(np.float32)
        return cls(
            columns,
            centre,
            scale,
            np.array(weights, np.float32),
            ceilings.astype(np.float32),
            is_logistic,
            centre_weights,
        )

    def design(self, covariates: np.ndarray) -> np.ndarray:
        return _design(covariates[:, self.columns], self.centre, self.scale).astype(np.float32)


def _design(covariates: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(covariates)), (covariates - centre) / scale])


class Centres(NamedTuple):
    """For a batch whose context is centred: `design @ weights.T` is taken off the cells' weights."""

    design: Any  # (rows, columns)
    weights: Any  # (items, columns), or None where `design` is that table itself

    def at(self, row: Array, item: Array) -> Array:
        return jnp.einsum("...c,...c", jnp.asarray(self.design)[row], jnp.asarray(self.weights)[item])

    def pool(self, vectors: Array) -> Array:
        """What is taken off each row's sum of context vectors."""
        return self.design @ (vectors if self.weights is None else self.weights.T @ vectors)


class Unknown(NamedTuple):
    """A batch's masked cells, at their expectations. The padding has weight and presence 0."""

    row: Any
    item: Any
    weight: Any
    presence: Any


@dataclass(frozen=True)
class Expectations:
    """`ItemMeans` for some rows. Nothing is computed until it is needed."""

    means: ItemMeans
    covariates: Callable[[], np.ndarray]
    centres_fully: bool = False  # on the expectations, and not as the program does

    @cached_property
    def design(self) -> np.ndarray:
        return self.means.design(self.covariates())

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each row's expected number of non-zeros."""
        if not self.means.is_logistic:
            return np.maximum(self.design @ self.means.weights[PRESENCE].sum(axis=0), 0)
        n_chunks = 1 + len(self.design) * self.means.weights.shape[1] // _CELLS_AT_ONCE
        chunks = np.array_split(np.arange(len(self.design)), n_chunks)
        return np.concatenate([self.table(PRESENCE, chosen).sum(axis=1) for chosen in chunks])

    def table(self, outcome: int, chosen: np.ndarray, items: Any = slice(None)) -> np.ndarray:
        """(chosen rows, items)."""
        return self._link(outcome, self.design[chosen] @ self.means.weights[outcome, items].T, items)

    def centres(self, chosen: np.ndarray, items: Any) -> np.ndarray | float:
        """(chosen rows, items), or 0 where the context is not centred."""
        if self.means.centre_weights is None:
            return 0.0
        if self.centres_fully:
            return self.table(WEIGHT, chosen, items)
        return self.design[chosen] @ self.means.centre_weights[items].T

    def at(self, outcome: int, row: np.ndarray, item: np.ndarray) -> np.ndarray:
        """For a list of cells."""
        return self._link(outcome, np.sum(self.design[row] * self.means.weights[outcome, item], axis=1), item)

    def _link(self, outcome: int, predictor: np.ndarray, items: Any) -> np.ndarray:
        if self.means.is_logistic:
            return self.means.ceilings[outcome, items] * expit(predictor)
        return predictor.clip(0, self.means.ceilings[outcome, items])
