"""The log-likelihood of some rows of a batch, and its gradient.

Rows are taken a few at a time, so that their sums of context vectors stay in the processor's cache. For each such
slab, the contexts are pooled, the zeros and the counts are scored, and the gradient goes back through the pooling.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.runtime.native import arithmetic
from ppl_models.zie.kernel import cells as cell_terms
from ppl_models.zie.kernel.cells import NEGATIVE_BINOMIAL, Family

SLAB = 32  # rows
_LARGEST_PRODUCT = 2**18  # multiplications; BLAS would start threads for a larger matrix product
_NARROWEST, _WIDEST = 16, 256  # items in a tile of zeros


class Parameters(NamedTuple):
    """Or a gradient with respect to them. A site that the model lacks is all zeros."""

    embedding: np.ndarray
    context: np.ndarray
    intercept: np.ndarray
    exposure_intercept: np.ndarray
    exposure_weights: np.ndarray
    concentration: np.ndarray  # its logarithm


class Model(NamedTuple):
    family: Family
    power: float  # of the pooling
    size_centre: float  # where the exposure model takes the row's size as its last covariate
    takes_size: bool
    context_has_the_cell: bool


class ByRow(NamedTuple):
    """Row i has the entries from `starts[i]` to `starts[i + 1]`. An item of -1 is padding."""

    starts: np.ndarray
    item: np.ndarray
    value: np.ndarray


class Arrays(NamedTuple):
    """A `layouts.batches.Batch`, with its blocks of zeros side by side."""

    context: ByRow  # its values are f(x)
    nonzero: ByRow
    nonzero_weight: float
    zero_items: np.ndarray  # (chunks, width)
    zero_weight: np.ndarray  # (width,)
    is_zero: np.ndarray  # (rows, width)
    covariates: np.ndarray  # (rows, covariates), of the exposure model


@arithmetic
def log_likelihood(model: Model, p: Parameters, batch: Arrays, slabs: np.ndarray, gradient: Parameters) -> float:
    """Each slab is (chunk, first row, last row + 1). Their gradient is added to `gradient`."""
    total = 0.0
    for s in range(len(slabs)):
        chunk, first, stop = slabs[s, 0], slabs[s, 1], slabs[s, 2]
        pooled, size = _pool(p.context, batch.context, first, stop)
        by_pooled = np.zeros_like(pooled)
        total += _zeros(model, p, batch, chunk, first, pooled, size, by_pooled, gradient)
        total += _counts(model, p, batch, first, pooled, size, by_pooled, gradient)
        _unpool(gradient.context, batch.context, first, by_pooled)
    return total


@arithmetic
def _add(target: np.ndarray, i: int, factor: float, source: np.ndarray, j: int) -> None:
    """target[i] += factor * source[j]"""
    for d in range(target.shape[1]):
        target[i, d] += np.float32(factor) * source[j, d]


@arithmetic
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """a[i] . b[j]"""
    total = np.float32(0)
    for d in range(a.shape[1]):
        total += a[i, d] * b[j, d]
    return total  # type: ignore[return-value]


@arithmetic
def _gather(table: np.ndarray, items: np.ndarray) -> np.ndarray:
    taken = np.empty((len(items), table.shape[1]), np.float32)
    for j in range(len(items)):
        item = items[j]
        for d in range(table.shape[1]):
            taken[j, d] = table[item, d]
    return taken


@arithmetic
def _scatter(table: np.ndarray, items: np.ndarray, rows: np.ndarray) -> None:
    for j in range(len(items)):
        _add(table, items[j], 1.0, rows, j)


@arithmetic
def _pool(vectors: np.ndarray, context: ByRow, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weighted sum of context vectors, and how many there are."""
    pooled, size = np.zeros((stop - first, vectors.shape[1]), np.float32), np.zeros(stop - first)
    for i in range(stop - first):
        for k in range(context.starts[first + i], context.starts[first + i + 1]):
            if context.item[k] >= 0:
                _add(pooled, i, context.value[k], vectors, context.item[k])
                size[i] += 1
    return pooled, size


@arithmetic
def _unpool(by_vectors: np.ndarray, context: ByRow, first: int, by_pooled: np.ndarray) -> None:
    for i in range(len(by_pooled)):
        for k in range(context.starts[first + i], context.starts[first + i + 1]):
            if context.item[k] >= 0:
                _add(by_vectors, context.item[k], context.value[k], by_pooled, i)


@arithmetic
def _describe(model: Model, batch: Arrays, first: int, size: np.ndarray, less: int) -> tuple[np.ndarray, np.ndarray]:
    """For a cell whose context is its row's `size` less `less`: the pooling's factor, and the covariates."""
    n_given = batch.covariates.shape[1]
    factor, covariates = np.empty(len(size), np.float32), np.empty((len(size), n_given + model.takes_size), np.float32)
    for i in range(len(size)):
        factor[i] = max(size[i] - less, 1.0) ** -model.power
        for k in range(n_given):
            covariates[i, k] = batch.covariates[first + i, k]
        if model.takes_size:
            covariates[i, n_given] = math.log1p(max(size[i] - less, 0.0)) - model.size_centre
    return factor, covariates


@arithmetic
def _zeros(
    model: Model,
    p: Parameters,
    batch: Arrays,
    chunk: int,
    first: int,
    pooled: np.ndarray,
    size: np.ndarray,
    by_pooled: np.ndarray,
    gradient: Parameters,
) -> float:
    """A tile of items at a time, as matrix products."""
    n_rows, dim = pooled.shape
    factor, covariates = _describe(model, batch, first, size, 0)
    scaled = np.zeros_like(pooled)
    for i in range(n_rows):
        _add(scaled, i, factor[i], pooled, i)

    total = 0.0
    width = min(max(_LARGEST_PRODUCT // (SLAB * dim), _NARROWEST), _WIDEST)
    for left in range(0, batch.zero_items.shape[1], width):
        items = batch.zero_items[chunk, left : left + width]
        cells = cell_terms.empty_cells(n_rows * len(items))
        eta, logit = cells.eta.reshape(n_rows, -1), cells.logit.reshape(n_rows, -1)
        concentration, weight = cells.concentration.reshape(n_rows, -1), cells.weight.reshape(n_rows, -1)

        embedding = _gather(p.embedding, items)
        np.dot(scaled, embedding.T, eta)
        _add_by_item(eta, p.intercept, items)
        if covariates.shape[1]:
            np.dot(covariates, _gather(p.exposure_weights, items).T, logit)
        else:
            cells.logit.fill(0)
        _add_by_item(logit, p.exposure_intercept, items)
        if model.family.kind == NEGATIVE_BINOMIAL:
            cells.concentration.fill(0)
            _add_by_item(concentration, p.concentration, items)
            cell_terms.exponentiate(cells.concentration)
        _weigh(weight, batch.is_zero[first:], batch.zero_weight, left)

        total += cell_terms.zeros(model.family, cells)

        by_scaled = np.dot(eta, embedding)
        for i in range(n_rows):
            _add(by_pooled, i, factor[i], by_scaled, i)
        _scatter(gradient.embedding, items, np.dot(eta.T, scaled))
        _sum_by_item(gradient.intercept, items, eta)
        if model.family.has_exposure:
            _sum_by_item(gradient.exposure_intercept, items, logit)
        if covariates.shape[1]:
            _scatter(gradient.exposure_weights, items, np.dot(logit.T, covariates))
        if model.family.kind == NEGATIVE_BINOMIAL:
            _sum_by_item(gradient.concentration, items, concentration)
    return total


@arithmetic
def _weigh(tile: np.ndarray, is_zero: np.ndarray, weights: np.ndarray, left: int) -> None:
    for i in range(len(tile)):
        in_row, in_tile = is_zero[i, left:], weights[left:]
        for j in range(tile.shape[1]):
            tile[i, j] = in_tile[j] * np.float32(in_row[j])


@arithmetic
def _add_by_item(tile: np.ndarray, values: np.ndarray, items: np.ndarray) -> None:
    line = np.empty((1, len(items)), np.float32)
    for j in range(len(items)):
        line[0, j] = values[items[j]]
    for i in range(len(tile)):
        _add(tile, i, 1.0, line, 0)


@arithmetic
def _sum_by_item(totals: np.ndarray, items: np.ndarray, tile: np.ndarray) -> None:
    line = np.zeros((1, len(items)), np.float32)
    for i in range(len(tile)):
        _add(line, 0, 1.0, tile, i)
    for j in range(len(items)):
        totals[items[j]] += line[0, j]


@arithmetic
def _counts(
    model: Model,
    p: Parameters,
    batch: Arrays,
    first: int,
    pooled: np.ndarray,
    size: np.ndarray,
    by_pooled: np.ndarray,
    gradient: Parameters,
) -> float:
    """A cell at a time. One that is in its own row's context is taken out of it."""
    starts = batch.nonzero.starts[first : first + len(pooled) + 1]
    item, value = batch.nonzero.item[starts[0] : starts[-1]], batch.nonzero.value[starts[0] : starts[-1]]
    own_weight = batch.context.value[starts[0] :]
    factor, covariates = _describe(model, batch, first, size, int(model.context_has_the_cell))
    cells = cell_terms.empty_cells(len(item))
    eta, logit, concentration, weight = cells
    for i in range(len(pooled)):
        for c in range(starts[i] - starts[0], starts[i + 1] - starts[0]):
            product = _dot(pooled, i, p.embedding, item[c])
            if model.context_has_the_cell:
                product -= own_weight[c] * _dot(p.context, item[c], p.embedding, item[c])
            eta[c] = factor[i] * product + p.intercept[item[c]]
            logit[c] = _dot(covariates, i, p.exposure_weights, item[c]) + p.exposure_intercept[item[c]]
            concentration[c] = p.concentration[item[c]]
    cell_terms.exponentiate(concentration)
    weight.fill(batch.nonzero_weight)

    total = cell_terms.counts(model.family, cells, value)

    for i in range(len(pooled)):
        for c in range(starts[i] - starts[0], starts[i + 1] - starts[0]):
            by_product = factor[i] * eta[c]
            _add(by_pooled, i, by_product, p.embedding, item[c])
            _add(gradient.embedding, item[c], by_product, pooled, i)
            if model.context_has_the_cell:
                _add(gradient.embedding, item[c], -by_product * own_weight[c], p.context, item[c])
                _add(gradient.context, item[c], -by_product * own_weight[c], p.embedding, item[c])
            gradient.intercept[item[c]] += eta[c]
            gradient.exposure_intercept[item[c]] += logit[c]
            _add(gradient.exposure_weights, item[c], logit[c], covariates, i)
            gradient.concentration[item[c]] += concentration[c]
    return total
