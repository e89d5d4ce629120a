"""The items' log-likelihoods as the sampler takes them, thousands of times over.

Most cells are zero, and a zero's probability is far cheaper than a count's. So a block is a dense table of zeros,
with a list of its other cells.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl_inference.posterior import Sites
from ppl_inference.runtime.compilation import RUNS_OFTEN, traceable
from ppl_inference.runtime.shards import stack
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.parts.distribution import ZeroInflated
from ppl_models.zie.parts.logistic import log_sigmoid, logaddexp
from ppl_models.zie.regressions.blocks import RegressionProgram, RowBlock
from ppl_models.zie.training.layouts.rows import pad


class SplitBlock(NamedTuple):
    """Some rows, with their non-zero cells in a list. Its padding has weight 0."""

    zeros: RowBlock  # its weight is 0 at the other cells, and its value says only which those are
    row: Any
    item: Any
    value: Any
    weight: Any


def split_blocks(blocks: Iterable[RowBlock]) -> SplitBlock:
    """All of them, stacked."""
    split = []
    for block in blocks:
        is_nonzero = block.weight * block.value > 0
        row, item = (positions.astype(np.int32) for positions in np.nonzero(is_nonzero))
        zeros = block._replace(value=is_nonzero, weight=block.weight * ~is_nonzero)
        split.append(SplitBlock(zeros, row, item, block.value[row, item], block.weight[row, item]))
    length = -(-max(len(block.row) for block in split) // 256) * 256
    return stack([_padded(block, length) for block in split])


def _padded(block: SplitBlock, length: int) -> SplitBlock:
    row, item, weight = (pad(x, length) for x in (block.row, block.item, block.weight))
    return SplitBlock(block.zeros, row, item, pad(block.value, length, fill=1), weight)


@dataclass(frozen=True)
class SampledProgram(RegressionProgram):
    """A `frame.SampledModel` too."""

    def log_likelihoods(self, p: Params, block: SplitBlock) -> Array:
        zeros = block.zeros
        n_items = zeros.weight.shape[1]
        cells = self.cells(zeros, p.get("embedding", 0))
        p = {**zeros.fixed, **p}
        eta = jnp.broadcast_to(self.program.eta(p, cells), zeros.weight.shape)
        logits = self.program.parts.exposure.logits(cells.item, cells.covariates["exposure"], p)
        if logits is not None:
            logits = jnp.broadcast_to(logits, eta.shape)
        is_by_cell = logits is not None and not self.program.parts.has_occupancy

        def listed(table: Any) -> Array:
            return jnp.broadcast_to(table, (*eta.shape, *table.shape[2:]))[block.row, block.item]

        of_likelihood = {role: listed(x) for role, x in cells.covariates.items() if role == "likelihood"}
        listed_cells = cells._replace(item=block.item, covariates=of_likelihood)
        nonzero = ZeroInflated(
            self.program.likelihood(p, listed(eta), listed_cells), listed(logits) if is_by_cell else None
        )
        of_nonzeros = _weighted(block.weight, nonzero.log_prob(self.program.support.cast(block.value)))
        total = jax.ops.segment_sum(of_nonzeros, block.item, n_items)

        zero = ZeroInflated(self.program.likelihood(p, eta, cells), logits if is_by_cell else None)
        of_zeros = _weighted(zeros.weight, zero.log_prob(0))
        if logits is None or is_by_cell:
            return total + of_zeros.sum(axis=0)

        survey = zeros.survey - zeros.survey[0]
        misses, sightings = (
            jax.ops.segment_sum(x, survey, len(survey), True)[survey] for x in (of_zeros, 1.0 * zeros.value)
        )
        of_surveys = log_sigmoid(logits) + jnp.where(sightings > 0, misses, logaddexp(misses, -logits))
        return total + jnp.sum(zeros.is_first * of_surveys, axis=0)


class ItemLikelihood:
    """An `item_hmc.LikelihoodOfChains`, for any parts."""

    def __init__(self, program: SampledProgram, blocks: SplitBlock) -> None:
        self._function = _compiled_gradient(program)
        self._blocks = jax.device_put(blocks)

    def __call__(self, p: Sites, is_wanted: np.ndarray, wants_values: bool) -> tuple[np.ndarray, Sites]:
        gradient, of_blocks = jax.tree.map(np.asarray, self._function(p, self._blocks))
        return of_blocks.sum(axis=1, dtype=float), gradient


@lru_cache(maxsize=8)
def _compiled_gradient(program: SampledProgram) -> Any:
    """For some chains. It gives each block's log-likelihoods too, since float32 could not hold their sum."""

    def of_block(p: Params, block: SplitBlock) -> tuple[Array, Array]:
        by_item = program.log_likelihoods(p, block)
        return by_item.sum(), by_item

    def of_chain(blocks: SplitBlock, p: Params) -> tuple[Params, Array]:
        def add_block(total: Params, block: SplitBlock) -> tuple[Params, Array]:
            gradient, by_item = jax.grad(of_block, has_aux=True)(p, block)
            return jax.tree.map(jnp.add, total, gradient), by_item

        return jax.lax.scan(add_block, jax.tree.map(jnp.zeros_like, p), blocks)

    def of_chains(p: Params, blocks: SplitBlock) -> tuple[Params, Array]:
        return jax.lax.map(partial(of_chain, blocks), p)

    in_full = jax.default_matmul_precision("highest")(of_chains)  # a GPU would round the products to three digits
    return jax.jit(traceable(in_full), compiler_options=RUNS_OFTEN)


def _weighted(weight: Array, log_probs: Array) -> Array:
    return weight * jnp.where(weight > 0, log_probs, 0)
