"""What the plain programs take: a model's parts, and all of its data as dense arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array

from ppl_models.core.errors import MAX_WORKING_CELLS, check_dense
from ppl_models.zie.parts.contracts import Params, likelihood_at
from ppl_models.zie.parts.distribution import IMPOSSIBLE, NeverZero
from ppl_models.zie.parts.indicator import Units
from ppl_models.zie.parts.likelihoods import Multinomial
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.layouts.batches import whole_batch
from ppl_models.zie.training.layouts.cells import EVIDENCE
from ppl_models.zie.training.layouts.expectations import Centres
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.layouts.text import TextRows
from ppl_models.zie.training.single_cells import vectors_of

_TOO_LARGE = "Take fewer rows with `select`."


class BoundParts:
    """A model's parts, with the shapes that its data gave them.

    Attributes:
        shapes: of each site.
        terms: by role, each term's `eta`. The covariates of every part go by its role too.
    """

    def __init__(self, bound: BoundModel) -> None:
        self._parts = bound.parts
        self._has_zero = bound.program.support.has_zero
        self.shapes = bound.shapes
        self.n_items = len(bound.encoder.items)
        self.terms = bound.parts.term_etas
        self.pooling = bound.program.pooling
        self.zero_weight = bound.program.zero_weight
        self.has_occupancy = bound.parts.has_occupancy

    def vectors(self, p: Params, item: Any, context_item: Any, group: Any) -> tuple[Array, Array]:
        """The embeddings of some (rows, n) items, and the context vectors of others, in each row's group."""
        embedding, context = map(jnp.asarray, self._parts.bound_structure.vectors(p))
        return vectors_of(embedding, item, group), vectors_of(context, context_item, group)

    def likelihood(self, eta: Array, item: Array, covariates: Mapping[str, Any], p: Params) -> dist.Distribution:
        """That of the exposed cells."""
        likelihood = likelihood_at(self._parts.likelihood, eta, item, covariates.get("likelihood"), p)
        return likelihood if self._has_zero else NeverZero(likelihood)

    def exposure_logits(self, shape: tuple[int, ...], item: Array, covariates: Mapping[str, Any], p: Params) -> Array:
        """Under `Always` they are as good as infinite."""
        logits = self._parts.exposure.logits(item, covariates["exposure"], p)
        return jnp.broadcast_to(-IMPOSSIBLE if logits is None else logits, shape)


class CountTable(NamedTuple):
    """A matrix. An array is (rows, items) unless it says otherwise.

    Attributes:
        is_counted: false for a masked cell, and for a lone count that is thinned because the table lost its empty rows.
        weight: f(count), with which a cell enters the others' contexts. A masked cell has its expectation.
        size: how many other items each cell's row holds.
        centres, expected_size: for a centred context, what the covariates lead one to expect. The second is (rows, 1).
        covariates, cell_covariates: by role, encoded. They are (rows, 1, columns) and (rows, items, columns).
        group: (rows, 1), where the vectors differ by group.
        units: under `Occupancy`.
    """

    counts: Any
    is_counted: Any
    weight: Any
    size: Any
    centres: Centres | None
    expected_size: Any
    covariates: dict[str, Any]
    cell_covariates: dict[str, Any]
    group: Any
    units: Any

    @classmethod
    def of(cls, bound: BoundModel, rows: Rows) -> Self:
        check_dense(rows.values.shape, _TOO_LARGE, most=MAX_WORKING_CELLS)
        counts = rows.values.toarray().astype(np.float32)
        weight = bound.program.pooling.weigh(counts)
        presence = (counts > 0).astype(np.float32)
        centres = expected_size = None
        if rows.expectations is not None and (rows.is_centred or rows.mask.nnz):
            unknown, centres, expected_size = rows.expected.of_batch(np.arange(len(rows)), *rows.mask.nonzero())
            weight[unknown.row, unknown.item] = unknown.weight
            presence[unknown.row, unknown.item] = unknown.presence
        return cls(
            counts=bound.program.support.cast(counts),
            is_counted=(rows.mask.toarray() == 0) & ~(rows.is_thinned[:, None] & (counts > 0)),
            weight=weight,
            size=np.maximum(presence.sum(axis=1, keepdims=True) - presence, 0),
            centres=centres if rows.is_centred else None,
            expected_size=_column(expected_size) if rows.is_centred else None,
            covariates={role: values[:, None] for role, values in rows.covariates.items()},
            cell_covariates={role: values for role, values in rows.cell_covariates.items() if role != EVIDENCE},
            group=_column(rows.groups),
            units=_units(rows) if bound.parts.has_occupancy else None,
        )

    def context_weights(self, p: Params) -> Any:
        """In a centred context, a cell counts by how far it lies from its centre."""
        return self.weight if self.centres is None else self.weight - self.centres.shrunk(p).table()


class TextTable(NamedTuple):
    """A corpus, with a line for each position.

    Attributes:
        window: the words around it, with -1 where there is none.
        size: (positions, 1), how many those are.
        covariates, group: as for `CountTable`.
        candidates: under `Multinomial`, its own word and then its negatives.
    """

    tokens: Any
    window: Any
    size: Any
    covariates: dict[str, Any]
    group: Any
    candidates: Any

    @classmethod
    def of(cls, bound: BoundModel, rows: Rows) -> Self:
        assert isinstance(rows, TextRows)
        text = rows.text
        candidates = None
        if isinstance(bound.parts.likelihood, Multinomial):
            candidates = np.column_stack([text.tokens, whole_batch(rows, bound.program.zero_sampler).zeros])
        else:
            check_dense(rows.values.shape, _TOO_LARGE, most=MAX_WORKING_CELLS)
        size = _column(text.context_sizes().astype(np.float32))
        covariates = {role: values[:, None] for role, values in rows.covariates.items()}
        return cls(text.tokens, text.contexts(), size, covariates, _column(rows.groups), candidates)


def _column(values: np.ndarray | None) -> np.ndarray | None:
    return None if values is None else values[:, None]


def _units(rows: Rows) -> Units:
    unit = rows.survey_codes
    visit = pd.Series(unit).groupby(unit).cumcount().to_numpy()
    shape = unit.max() + 1, visit.max() + 1
    advice = "The program gives every unit as many visits as the largest has. Leave out some of that one's rows."
    check_dense((shape[0] * shape[1], rows.n_items), advice, most=MAX_WORKING_CELLS)
    by_visit = np.full(shape, -1)
    by_visit[unit, visit] = np.arange(len(rows))
    return Units(unit, visit, by_visit)
