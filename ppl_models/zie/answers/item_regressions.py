"""Each item's conditional as a regression of its own, which gives intervals from a point estimate.

With the context vectors and the shared parameters held fixed, an item's few parameters touch only its own column. So
they can be taken to their exact mode, under other priors than the fit's, and their curvature is a small matrix.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer.util import log_density

from ppl_inference import curvature
from ppl_inference.curvature import Derivatives
from ppl_inference.runtime.compilation import QUICK_COMPILE, traceable
from ppl_inference.runtime.executors import thread_safe
from ppl_models.core.priors import Prior, as_arguments, sample_sites
from ppl_models.zie import single_cells
from ppl_models.zie.assembly import Assembly, parts_of
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.posterior import Estimate
from ppl_models.zie.program import Program
from ppl_models.zie.single_cells import Contexts


class Block(NamedTuple):
    """One site's share of an item's vector of parameters. A positive site is there as its logarithm."""

    site: str
    start: int
    shape: tuple[int, ...]
    is_positive: bool

    @property
    def positions(self) -> np.ndarray:
        return self.start + np.arange(math.prod(self.shape))


class Column(NamedTuple):
    """One item's cells in some rows."""

    item: Any  # (1,)
    others: Contexts
    covariates: dict[str, Any]
    value: Any
    weight: Any  # in the objective. It is 0 where the cell is unknown.


class Solution(NamedTuple):
    """An item's parameters, with their covariance if the model is right, and if only the units are independent."""

    mode: np.ndarray
    model_covariance: np.ndarray
    robust_covariance: np.ndarray
    n_units: int


class ItemRegressions:
    """Those of one fit, on its training rows. Each is solved when it is first asked for."""

    def __init__(self, assembly: Assembly, estimate: Estimate, rows: Rows, priors: Mapping[str, Prior]) -> None:
        self.program, self.rows = assembly.program, rows
        self.point = estimate.posterior.point
        self.blocks = _blocks(assembly, priors, self.point)
        self.n_parameters = sum(len(block.positions) for block in self.blocks)
        self._context_vectors = estimate.vector_tables["context"]
        self._narrowed = narrowest_program(assembly, self.point, [priors[block.site] for block in self.blocks])
        self._priors = jax.device_put(as_arguments(priors, assembly.shapes))
        self._contexts: Contexts | None = None
        self._solutions: dict[int, Solution] = {}

    def positions(self, site: str) -> np.ndarray | None:
        """Where a site lies in an item's parameters, or None if it is held fixed or transformed."""
        return next((block.positions for block in self.blocks if block.site == site and not block.is_positive), None)

    def solve(self, item: int) -> Solution:
        if item not in self._solutions:
            self._contexts = self._contexts or self._pool(self.rows)
            self._solutions[item] = self._solve(self._column(self.rows, self._contexts, item))
        return self._solutions[item]

    def expected_values(self, rows: Rows, item: int, parameters: np.ndarray) -> np.ndarray:
        """(draws, rows): the item's mean in other rows, at each of these draws of its parameters."""
        column = self._column(rows, self._pool(rows), item)
        return np.asarray(_compiled_means(self.program, self.blocks)(parameters.astype(np.float32), self.point, column))

    def _pool(self, rows: Rows) -> Contexts:
        return single_cells.contexts_of(self.program.pooling, rows, self._context_vectors)

    def _column(self, rows: Rows, contexts: Contexts, item: int) -> Column:
        shares = single_cells.shares(self.program.pooling, rows, np.arange(len(rows)), [item])
        weight, presence, centre = (table[:, 0] for table in shares)
        vector = single_cells.vectors_of(self._context_vectors, item, contexts.groups)
        value, is_unknown = (table[:, [item]].toarray()[:, 0].astype(np.float32) for table in (rows.values, rows.mask))
        return Column(
            item=np.array([item], np.int32),
            others=contexts.plus(centre - weight, -presence, vector),
            covariates={role: values[:, item] for role, values in rows.cell_covariates.items()},
            value=value,
            weight=np.where(value > 0, 1, self.program.zero_weight * (1 - is_unknown)).astype(np.float32),
        )

    def _solve(self, column: Column) -> Solution:
        point, position = self._narrowed.at(int(column.item[0]))
        arguments = jax.device_put((point, column._replace(item=np.array([position], np.int32))))
        compiled = partial(_compiled_derivatives(self._narrowed.program, self.blocks), self._priors, *arguments)

        def derivatives_at(parameters: np.ndarray) -> Derivatives:
            terms, slopes = jax.device_get(compiled(parameters.astype(np.float32)))
            gradient = slopes.log_probs.sum(axis=0, dtype=float) + terms.prior_gradient
            hessian = slopes.gradient.astype(float) + slopes.prior_gradient
            return Derivatives(terms.log_probs.sum(dtype=float) + terms.log_prior, gradient, -hessian, (terms, slopes))

        values = [self.point[block.site][column.item[0]].ravel() for block in self.blocks]
        start = np.concatenate(
            [np.log(x) if block.is_positive else x for x, block in zip(values, self.blocks, strict=True)]
        )
        mode, at_mode = curvature.newton(derivatives_at, start.astype(float))

        terms, slopes = at_mode.details
        scores = slopes.log_probs.astype(float)
        if self.rows.is_centred:
            scores += _centring_influence(self.rows.expected.design, terms.centred_inputs, slopes.input_gradients)
        is_known = column.weight > 0
        units = self.rows.unit_codes
        prior_curvature = -slopes.prior_gradient.astype(float)
        model = curvature.inverse(at_mode.curvature)
        robust = curvature.sandwich(at_mode.curvature, prior_curvature, scores, units)
        model, robust = (curvature.within_prior(covariance, prior_curvature) for covariance in (model, robust))
        return Solution(mode, model, robust, len(np.unique(units[is_known])))


def _centring_influence(design: np.ndarray, inputs: np.ndarray, score_slopes: np.ndarray) -> np.ndarray:
    """What each row does to the scores by moving the centres, which were regressed on `design` in these same rows.

    Without it, an effect would seem to be known as well as if the other items were fixed by the experimenter.
    """
    moves = [np.linalg.lstsq(design, slopes, rcond=1e-5)[0] for slopes in score_slopes]
    return -np.einsum("ki,kip->ip", inputs, design @ np.array(moves))


def _blocks(assembly: Assembly, priors: Mapping[str, Prior], point: Params) -> tuple[Block, ...]:
    """The real or positive sites that run along the items, but for those that other items' cells depend on."""
    supports = {}

    def trace_priors() -> None:
        trace = handlers.trace(handlers.substitute(sample_sites, point)).get_trace(priors, assembly.shapes)
        supports.update({name: site["fn"].support for name, site in trace.items() if site["type"] == "sample"})

    jax.eval_shape(thread_safe(trace_priors))
    blocks: list[Block] = []
    for site, (role, _) in assembly.sites.items():
        support = supports.get(site)
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        is_own = assembly.dims[site][:1] == ("item",) and (role != "structure" or site == "embedding")
        if is_own and support in (constraints.real, constraints.positive):
            start = sum(len(block.positions) for block in blocks)
            blocks.append(Block(site, start, assembly.shapes[site][1:], support == constraints.positive))
    return tuple(blocks)


def _with_parameters(blocks: tuple[Block, ...], point: Params, item: Array, parameters: Array) -> Params:
    p = dict(point)
    for block in blocks:
        values = parameters[block.start : block.start + len(block.positions)].reshape(block.shape)
        p[block.site] = jnp.asarray(point[block.site]).at[item[0]].set(jnp.exp(values) if block.is_positive else values)
    return p


class _Terms(NamedTuple):
    """What one pass computes. Its derivative in the parameters has the same fields, with one more axis."""

    log_probs: Any  # by row
    gradient: Any  # of their sum
    log_prior: Any
    prior_gradient: Any
    centred_inputs: Any  # (2, rows): the inner product, and the log of the row's size over its expected one
    input_gradients: Any  # of `log_probs` in those


def _terms(
    program: Program, blocks: tuple[Block, ...], priors: Any, point: Params, column: Column, parameters: Array
) -> _Terms:
    def log_prior(parameters: Array) -> Array:
        p = _with_parameters(blocks, point, column.item, parameters)
        own = {block.site: shape for block in blocks for site, shape in program.shapes if site == block.site}
        return log_density(sample_sites, (priors, own), {}, p)[0]

    def log_likelihood(parameters: Array, shifts: Array) -> tuple[Array, tuple[Array, Array]]:
        p = _with_parameters(blocks, point, column.item, parameters)
        others = column.others
        log_size = jnp.zeros_like(others.size)
        if others.expected_size is not None:
            log_size = jnp.log1p(jnp.maximum(others.size, 0)) - jnp.log1p(others.expected_size)
            others = others._replace(expected_size=jnp.expm1(jnp.log1p(others.expected_size) - shifts[1]))
        cells = single_cells.cells_of(program, p, others, column.item, column.covariates)
        distribution = program.distribution(p, cells._replace(inner_product=cells.inner_product + shifts[0]))
        log_probs = column.weight * distribution.log_prob(program.support.cast(column.value))
        return log_probs.sum(), (log_probs, jnp.stack([cells.inner_product, log_size]))

    no_shifts = jnp.zeros((2, len(column.value)))
    (gradient, input_gradients), (log_probs, inputs) = jax.grad(log_likelihood, (0, 1), has_aux=True)(
        parameters, no_shifts
    )
    prior, prior_gradient = jax.value_and_grad(log_prior)(parameters)
    return _Terms(log_probs, gradient, prior, prior_gradient, inputs, input_gradients)


@lru_cache(maxsize=4)
def _compiled_derivatives(program: Program, blocks: tuple[Block, ...]) -> Any:
    def terms_and_slopes(priors: Any, point: Params, column: Column, parameters: Array) -> tuple[_Terms, _Terms]:
        def twice(parameters: Array) -> tuple[_Terms, _Terms]:
            terms = _terms(program, blocks, priors, point, column, parameters)
            return terms._replace(log_prior=None, centred_inputs=None), terms

        slopes, terms = jax.jacfwd(twice, has_aux=True)(parameters)
        return terms, slopes

    return jax.jit(traceable(terms_and_slopes), compiler_options=QUICK_COMPILE)


@lru_cache(maxsize=4)
def _compiled_means(program: Program, blocks: tuple[Block, ...]) -> Any:
    def means(parameters: Array, point: Params, column: Column) -> Array:
        p = _with_parameters(blocks, point, column.item, parameters)
        return jnp.exp(
            single_cells.distribution_of(program, p, column.others, column.item, column.covariates).log_mean()
        )

    return jax.jit(traceable(jax.vmap(means, (0, None, None))))


class WholeProgram:
    """Every item's parameters. A part or a prior of the user's own may read any of them."""

    def __init__(self, assembly: Assembly, point: Params) -> None:
        self.program = assembly.program
        self._point = point

    def at(self, item: int) -> tuple[Params, int]:
        """The parameters for `program`, and the item's position in them."""
        return self._point, item


class OneItemProgram:
    """Only the item's own, with its features summed into one. The built-in parts read no others."""

    def __init__(self, assembly: Assembly, point: Params) -> None:
        self._point = point
        self._features = assembly.schema.feature_values
        self._first_axes = {site: dims[0] for site, dims in assembly.dims.items() if dims}
        one_feature = None if self._features is None else np.ones((1, 1), np.float32)
        parameters, _ = self.at(0)
        shapes = tuple((site, parameters[site].shape) for site in assembly.shapes)
        self.program = replace(assembly.program, parts=parts_of(assembly.settings, one_feature), shapes=shapes)

    def at(self, item: int) -> tuple[Params, int]:
        """As for `WholeProgram`."""
        parameters = dict(self._point)
        for site, axis in self._first_axes.items():
            if axis == "item":
                parameters[site] = self._point[site][[item]]
            elif axis == "feature" and self._features is not None:
                parameters[site] = self._features[[item]] @ self._point[site]
        return parameters, 0


def narrowest_program(assembly: Assembly, point: Params, priors: Iterable[Prior]) -> WholeProgram | OneItemProgram:
    """So that one item's work does not grow with the number of the others. `priors` are of its own parameters."""
    are_alike = all(isinstance(prior, dist.Distribution) and prior.shape() == () for prior in priors)
    kind = OneItemProgram if are_alike and not assembly.parts.own else WholeProgram
    return kind(assembly, point)
