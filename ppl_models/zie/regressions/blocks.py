"""The model on a dense block of rows by items, in the form that the search for the mode takes."""

from collections import ChainMap
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ppl_inference.posterior import Sites
from ppl_models.core.priors import sample_sites
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.parts.distribution import IMPOSSIBLE, ZeroInflated
from ppl_models.zie.parts.logistic import log_sigmoid
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.layouts.cells import Cells


class RestOfRow(NamedTuple):
    """The rest of each cell's row, in a block."""

    pooled: Any  # (rows, dim), with the cell in it
    weight: Any  # (rows, items): the cell's own share of that
    size: Any  # (rows, items), without the cell
    expected_size: Any  # (rows, 1) where the context is centred, and otherwise None
    vectors: Any  # the items' context vectors. Where they differ by group, each row has its own.
    embedding: Any  # likewise, the part of the embeddings that is held fixed


class RowBlock(NamedTuple):
    """Some rows, with a cell for each of some items."""

    item: Any  # (1, items)
    value: Any
    weight: Any  # in the likelihood. It is 0 for an unknown cell, and for padding.
    covariates: dict[str, Any]  # by role: (rows, 1, covariates)
    cell_covariates: dict[str, Any]
    context: RestOfRow | None
    fixed: Sites  # the sites that are not fitted
    survey: Any  # (rows,). The padding belongs to the last row's.
    unit: Any  # likewise

    @property
    def is_first(self) -> Array:
        """(rows, 1): whether the row begins a run of one survey's rows."""
        return jnp.diff(self.survey, prepend=-1)[:, None] != 0


@dataclass(frozen=True)
class RegressionProgram:
    """A `log_posterior.RegressionModel`. `BatchedProgram.distribution` is still the model."""

    program: BatchedProgram
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # of the sites that are fitted

    def sample(self, priors: Any) -> Params:
        return sample_sites(priors, dict(self.shapes))

    def distribution(self, p: Params, block: RowBlock) -> ZeroInflated:
        return self.program.distribution({**block.fixed, **p}, self.cells(block, p.get("embedding", 0)))

    def predictors(self, p: Params, block: RowBlock) -> Array:
        """eta, and the log-odds of exposure if there are any."""
        cells = self.cells(block, p.get("embedding", 0))
        p = {**block.fixed, **p}
        logits = self.program.parts.exposure.logits(cells.item, cells.covariates["exposure"], p)
        return jnp.stack(jnp.broadcast_arrays(self.program.eta(p, cells), *([] if logits is None else [logits])))

    def log_probs(self, p: Params, predictors: Array, block: RowBlock) -> Array:
        likelihood = self.program.likelihood(ChainMap(p, block.fixed), predictors[0], self.cells(block, 0))  # type: ignore[arg-type]
        is_by_unit = self.program.parts.has_occupancy
        cell = ZeroInflated(likelihood, predictors[1] if len(predictors) > 1 and not is_by_unit else None)
        known = block.weight * jnp.where(block.weight > 0, cell.log_prob(self.program.support.cast(block.value)), 0)
        if not is_by_unit:
            return known[None]
        if_absent = IMPOSSIBLE * (block.weight * block.value > 0) + block.is_first * log_sigmoid(-predictors[1])
        return jnp.stack([if_absent, known + block.is_first * log_sigmoid(predictors[1])])

    def cells(self, block: RowBlock, own_embedding: Any) -> Cells:
        pooling = self.program.pooling
        context = block.context
        products = jnp.zeros(block.value.shape)
        size = jnp.zeros((len(block.value), 1))
        expected_size = None
        if context is not None:
            embedding = context.embedding + own_embedding
            size = context.size
            expected_size = context.expected_size
            with_itself = context.weight * jnp.sum(context.vectors * embedding, axis=-1)
            products = pooling.divide(jnp.einsum("...d,...d", context.pooled[:, None], embedding) - with_itself, size)
        covariates = pooling.covariates(block.covariates, block.cell_covariates, size, expected_size)
        return Cells("cell", products, block.item, covariates, block.value, block.weight > 0, block.weight)
