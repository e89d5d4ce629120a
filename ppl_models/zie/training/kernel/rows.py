"""The log-likelihood of some rows of a batch, and its gradient.

Rows are taken a few at a time, so that their sums of context vectors stay in the processor's cache. For each such
slab, the contexts are pooled, the zeros and the counts are scored, and the gradient goes back through the pooling.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.runtime.native import arithmetic, formula, in_place, prefetch, section
from ppl_models.zie.training.kernel import cells as cell_terms
from ppl_models.zie.training.kernel.cells import NEGATIVE_BINOMIAL, CellArrays, Family

SLAB = 32  # rows
_LARGEST_PRODUCT = 2**18  # multiplications; BLAS would start threads for a larger matrix product
_AHEAD = 4  # rows
_CACHE_LINE = 16  # numbers
_NARROWEST, _WIDEST = 16, 64  # items in a tile of zeros


class Parameters(NamedTuple):
    """Or a gradient with respect to them. A site that the model lacks is all zeros."""

    embedding: np.ndarray
    context: np.ndarray
    intercept: np.ndarray
    exposure_intercept: np.ndarray
    exposure_weights: np.ndarray
    concentration: np.ndarray  # its logarithm


class KernelSettings(NamedTuple):
    family: Family
    power: float  # of the pooling
    fixed_size: float  # that of a centred context, or else 0
    takes_size: bool  # whether the exposure model has the row's size as its last covariate
    context_has_the_cell: bool = True
    wants_gradient: bool = True


class ByRow(NamedTuple):
    """Row i has the entries from `starts[i]` to `starts[i + 1]`. An item of -1 is padding."""

    starts: np.ndarray
    item: np.ndarray
    value: np.ndarray


class Arrays(NamedTuple):
    """A `layouts.batches.Batch`, with its blocks of zeros side by side."""

    context: ByRow  # its values are f(x)
    nonzero: ByRow
    nonzero_weight: np.ndarray  # for each entry of `nonzero`
    zero_items: np.ndarray  # (chunks, width)
    zero_weight: np.ndarray  # (width,)
    is_zero: np.ndarray  # (rows, width)
    covariates: np.ndarray  # (rows, covariates), of the exposure model
    size_centre: np.ndarray  # (rows,)
    eta_offset: np.ndarray  # (rows, items), or empty. `by_offset` receives the gradient in it.
    by_offset: np.ndarray
    pooled_offset: np.ndarray  # (rows, dim), or empty. It is overwritten with the gradient in it.


class Slab(NamedTuple):
    """A few rows, with their non-zero cells."""

    pooled: np.ndarray
    factor: np.ndarray  # by which the pooling multiplies
    covariates: np.ndarray
    starts: np.ndarray  # of each row's cells, in the batch's list
    item: np.ndarray
    own_weight: np.ndarray  # each cell's f(x)


@arithmetic
def log_likelihood(
    model: KernelSettings, p: Parameters, batch: Arrays, slabs: np.ndarray, gradient: Parameters
) -> float:
    """Each slab is (chunk, first row, last row + 1). Their gradient is added to `gradient`."""
    total = 0.0
    for s in range(len(slabs)):
        chunk = slabs[s, 0]
        first = slabs[s, 1]
        stop = slabs[s, 2]
        shape = stop - first, p.context.shape[1]
        pooled = np.zeros(shape, np.float32)
        by_pooled = np.zeros(shape, np.float32)
        size = np.zeros(stop - first)
        _pool(p.context, batch.context, first, pooled, size)
        for i in range(len(batch.pooled_offset[first:stop])):
            _add(pooled, i, 1.0, batch.pooled_offset, first + i)
        total += _zeros(model, p, batch, chunk, first, pooled, size, by_pooled, gradient)
        total += _counts(model, p, batch, first, pooled, size, by_pooled, gradient)
        if model.wants_gradient:
            _unpool(gradient.context, batch.context, first, by_pooled)
            _gather(by_pooled, np.arange(len(batch.pooled_offset[first:stop])), batch.pooled_offset[first:stop])
    return total


@formula
def _add(target: np.ndarray, i: int, factor: float, source: np.ndarray, j: int) -> None:
    """target[i] += factor * source[j]"""
    for d in range(target.shape[1]):
        target[i, d] += np.float32(factor) * source[j, d]


@formula
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """a[i] . b[j]"""
    total = np.float32(0)
    for d in range(a.shape[1]):
        total += a[i, d] * b[j, d]
    return total  # type: ignore[return-value]


@formula
def _fetch(table: np.ndarray, items: np.ndarray, k: int) -> None:
    """Start to load the row that the loop over `items` will soon need."""
    if k + _AHEAD < len(items):
        for d in range(0, table.shape[1], _CACHE_LINE):
            prefetch(table, (max(items[k + _AHEAD], 0), d))


@in_place
def _gather(table: np.ndarray, items: np.ndarray, rows: np.ndarray) -> None:
    for j in range(len(items)):
        _fetch(table, items, j)
        item = items[j]
        for d in range(table.shape[1]):
            rows[j, d] = table[item, d]


@in_place
def _scatter(table: np.ndarray, items: np.ndarray, rows: np.ndarray) -> None:
    for j in range(len(items)):
        _fetch(table, items, j)
        _add(table, items[j], 1.0, rows, j)


@in_place
def _pool(vectors: np.ndarray, context: ByRow, first: int, pooled: np.ndarray, size: np.ndarray) -> None:
    """Each row's weighted sum of context vectors, and how many there are."""
    for i in range(len(pooled)):
        for k in range(context.starts[first + i], context.starts[first + i + 1]):
            _fetch(vectors, context.item, k)
            if context.item[k] >= 0:
                _add(pooled, i, context.value[k], vectors, context.item[k])
                size[i] += 1


@in_place
def _unpool(by_vectors: np.ndarray, context: ByRow, first: int, by_pooled: np.ndarray) -> None:
    for i in range(len(by_pooled)):
        for k in range(context.starts[first + i], context.starts[first + i + 1]):
            _fetch(by_vectors, context.item, k)
            if context.item[k] >= 0:
                _add(by_vectors, context.item[k], context.value[k], by_pooled, i)


@section
def _describe(
    model: KernelSettings, batch: Arrays, first: int, size: np.ndarray, less: int
) -> tuple[np.ndarray, np.ndarray]:
    """For a cell whose context is its row's `size` less `less`: the pooling's factor, and the covariates."""
    n_given = batch.covariates.shape[1]
    factor = np.empty(len(size), np.float32)
    covariates = np.empty((len(size), n_given + model.takes_size), np.float32)
    for i in range(len(size)):
        factor[i] = max(model.fixed_size or size[i] - less, 1.0) ** -model.power
        for k in range(n_given):
            covariates[i, k] = batch.covariates[first + i, k]
        if model.takes_size:
            covariates[i, n_given] = math.log1p(max(size[i] - less, 0.0)) - batch.size_centre[first + i]
    return factor, covariates


@section
def _zeros(
    model: KernelSettings,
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
        eta = cells.eta.reshape(n_rows, -1)
        logit = cells.logit.reshape(n_rows, -1)
        concentration = cells.concentration.reshape(n_rows, -1)
        weight = cells.weight.reshape(n_rows, -1)

        embedding = np.empty((len(items), dim), np.float32)
        line = np.empty((1, len(items)), np.float32)
        _gather(p.embedding, items, embedding)
        np.dot(scaled, embedding.T, eta)
        _add_by_item(eta, p.intercept, items, line)
        offsets = batch.eta_offset[first : first + n_rows]
        for i in range(len(offsets)):
            for j in range(len(items)):
                eta[i, j] += offsets[i, items[j]]
        if covariates.shape[1]:
            exposure_weights = np.empty((len(items), covariates.shape[1]), np.float32)
            _gather(p.exposure_weights, items, exposure_weights)
            np.dot(covariates, exposure_weights.T, logit)
        else:
            cells.logit.fill(0)
        _add_by_item(logit, p.exposure_intercept, items, line)
        if model.family.kind == NEGATIVE_BINOMIAL:
            cells.concentration.fill(0)
            _add_by_item(concentration, p.concentration, items, line)
            cell_terms.exponentiate(cells.concentration)
        _weigh(weight, batch.is_zero[first:], batch.zero_weight, left)

        total += cell_terms.zeros(model.family, cells)
        if not model.wants_gradient:
            continue

        for i in range(len(offsets)):
            for j in range(len(items)):
                batch.by_offset[first + i, items[j]] += eta[i, j]
        by_scaled = np.dot(eta, embedding)
        for i in range(n_rows):
            _add(by_pooled, i, factor[i], by_scaled, i)
        _scatter(gradient.embedding, items, np.dot(eta.T, scaled))
        _sum_by_item(gradient.intercept, items, eta, line)
        if model.family.has_exposure:
            _sum_by_item(gradient.exposure_intercept, items, logit, line)
        if covariates.shape[1]:
            _scatter(gradient.exposure_weights, items, np.dot(logit.T, covariates))
        if model.family.kind == NEGATIVE_BINOMIAL:
            _sum_by_item(gradient.concentration, items, concentration, line)
    return total


@in_place
def _weigh(tile: np.ndarray, is_zero: np.ndarray, weights: np.ndarray, left: int) -> None:
    for i in range(len(tile)):
        in_row = is_zero[i, left:]
        in_tile = weights[left:]
        for j in range(tile.shape[1]):
            tile[i, j] = in_tile[j] * np.float32(in_row[j])


@in_place
def _add_by_item(tile: np.ndarray, values: np.ndarray, items: np.ndarray, line: np.ndarray) -> None:
    """`line` is room for one row of the tile."""
    for j in range(len(items)):
        line[0, j] = values[items[j]]
    for i in range(len(tile)):
        _add(tile, i, 1.0, line, 0)


@in_place
def _sum_by_item(totals: np.ndarray, items: np.ndarray, tile: np.ndarray, line: np.ndarray) -> None:
    for j in range(len(items)):
        line[0, j] = 0
    for i in range(len(tile)):
        _add(line, 0, 1.0, tile, i)
    for j in range(len(items)):
        totals[items[j]] += line[0, j]


@section
def _counts(
    model: KernelSettings,
    p: Parameters,
    batch: Arrays,
    first: int,
    pooled: np.ndarray,
    size: np.ndarray,
    by_pooled: np.ndarray,
    gradient: Parameters,
) -> float:
    """As a flat list."""
    starts = batch.nonzero.starts[first : first + len(pooled) + 1]
    own = slice(starts[0], starts[-1])
    factor, covariates = _describe(model, batch, first, size, int(model.context_has_the_cell))
    slab = Slab(pooled, factor, covariates, starts, batch.nonzero.item[own], batch.context.value[own])
    cells = cell_terms.empty_cells(len(slab.item))
    _predict_counts(model, p, slab, cells)
    offsets = batch.eta_offset[first : first + len(pooled)]
    for i in range(len(offsets)):
        for c in range(starts[i] - starts[0], starts[i + 1] - starts[0]):
            cells.eta[c] += offsets[i, slab.item[c]]
    cell_terms.exponentiate(cells.concentration)
    for c in range(len(cells.weight)):
        cells.weight[c] = batch.nonzero_weight[starts[0] + c]
    total = cell_terms.counts(model.family, cells, batch.nonzero.value[own])
    if model.wants_gradient:
        _counts_backward(model, p, slab, cells, by_pooled, gradient)
        for i in range(len(offsets)):
            for c in range(starts[i] - starts[0], starts[i + 1] - starts[0]):
                batch.by_offset[first + i, slab.item[c]] += cells.eta[c]
    return total


@in_place
def _predict_counts(model: KernelSettings, p: Parameters, slab: Slab, cells: CellArrays) -> None:
    """A cell that is in its own row's context is taken out of it."""
    for i in range(len(slab.pooled)):
        for c in range(slab.starts[i] - slab.starts[0], slab.starts[i + 1] - slab.starts[0]):
            _fetch(p.embedding, slab.item, c)
            item = slab.item[c]
            product = _dot(slab.pooled, i, p.embedding, item)
            if model.context_has_the_cell:
                product -= slab.own_weight[c] * _dot(p.context, item, p.embedding, item)
            cells.eta[c] = slab.factor[i] * product + p.intercept[item]
            cells.logit[c] = _dot(slab.covariates, i, p.exposure_weights, item) + p.exposure_intercept[item]
            cells.concentration[c] = p.concentration[item]


@in_place
def _counts_backward(
    model: KernelSettings, p: Parameters, slab: Slab, by: CellArrays, by_pooled: np.ndarray, gradient: Parameters
) -> None:
    """The chain rule through `_predict_counts`."""
    for i in range(len(slab.pooled)):
        for c in range(slab.starts[i] - slab.starts[0], slab.starts[i + 1] - slab.starts[0]):
            _fetch(gradient.embedding, slab.item, c)
            item = slab.item[c]
            by_product = slab.factor[i] * by.eta[c]
            _add(by_pooled, i, by_product, p.embedding, item)
            _add(gradient.embedding, item, by_product, slab.pooled, i)
            if model.context_has_the_cell:
                _add(gradient.embedding, item, -by_product * slab.own_weight[c], p.context, item)
                _add(gradient.context, item, -by_product * slab.own_weight[c], p.embedding, item)
            gradient.intercept[item] += by.eta[c]
            gradient.exposure_intercept[item] += by.logit[c]
            _add(gradient.exposure_weights, item, by.logit[c], slab.covariates, i)
            gradient.concentration[item] += by.concentration[c]
