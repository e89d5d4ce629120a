"""Which values a likelihood allows, and the check of the data's values against that, before JAX sees them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ppl_models.data.matrices import refuse_cells
from ppl_models.zie.parts.contracts import likelihood_at
from ppl_models.zie.parts.counts import ExactAtZero
from ppl_models.zie.parts.distribution import Support
from ppl_models.zie.parts.exposure import Always
from ppl_models.zie.parts.likelihoods import LARGEST_COUNT, Bernoulli, Binomial, NegativeBinomial, Poisson
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.layouts.rows import Rows

_NEAR_ZERO = 1e-20
_COUNTS = (Bernoulli, Binomial, NegativeBinomial, Poisson)  # to ask these would only cost compilations


def find_support(program: BatchedProgram, rows: Rows) -> Support:
    """Ask the likelihood, on the first row's cells."""
    if type(program.parts.likelihood) in _COUNTS:
        return Support()
    name = type(program.parts.likelihood).__name__
    likelihood = _likelihood(program, rows, np.zeros(rows.n_items, int), np.arange(rows.n_items))
    allowed = likelihood.support
    if isinstance(likelihood, ExactAtZero):
        support = Support()
    elif allowed.is_discrete:
        support = Support(has_zero=bool(np.all(allowed(0))) and _is_possible(likelihood, 0))
    elif np.any(allowed(-_NEAR_ZERO)):
        raise ValueError(
            f"{name} is continuous, and cannot be zero-inflated: it allows negative values, so 0 is not its least. "
            "Use a distribution of positive amounts, such as a gamma or a log-normal."
        )
    else:
        support = Support(is_continuous=True, has_zero=_has_mass_at_zero(likelihood))
    if not support.has_zero and isinstance(program.parts.exposure, Always):
        raise ValueError(
            f"{name} gives no probability to 0, so the exposure model is its hurdle, and `Always()` allows no zeros. "
            "Use `Covariates()` or `PerItem()`."
        )
    return support


def check_values(program: BatchedProgram, rows: Rows) -> None:
    name = type(program.parts.likelihood).__name__
    cells = rows.values.tocoo()
    if type(part := program.parts.likelihood) in _COUNTS:
        highest = np.full(cells.nnz, 1 if isinstance(part, Bernoulli) else getattr(part, "trials", np.inf))
    elif "likelihood" in rows.covariates:  # then each cell may have a support of its own
        highest = _highest_values(_likelihood(program, rows, cells.row, cells.col))
    else:
        highest = _highest_values(_likelihood(program, rows, None, np.arange(rows.n_items)))[cells.col]

    def refuse(is_bad: np.ndarray, why: str) -> None:
        if is_bad.any():
            refuse_cells(cells, is_bad, rows.index(), rows.items, why)

    is_bad = cells.data > highest
    if not program.support.is_continuous:
        is_bad |= cells.data % 1 != 0
    largest = highest[is_bad][0] if is_bad.any() else np.inf
    kind = "amounts" if program.support.is_continuous else "whole numbers"
    limit = "" if np.isinf(largest) else f" up to {largest:g}"
    example = "" if is_bad.any() and cells.data[is_bad][0] > largest else ", such as `HurdleGamma()` for amounts"
    refuse(is_bad, f"{name} takes {kind}{limit}. Recode the values, or choose another likelihood{example}")
    if not program.support.is_continuous:
        refuse(cells.data > LARGEST_COUNT, "float32 cannot count that far. Cap the counts")


def _likelihood(program: BatchedProgram, rows: Rows, row: np.ndarray | None, item: np.ndarray) -> dist.Distribution:
    """That of these cells, with eta and every parameter at 1. `row` is read only if the likelihood has covariates."""
    covariates = None
    if "likelihood" in rows.covariates:
        of_rows: Any = {role: values[row] for role, values in rows.covariates.items()}
        of_cells: Any = {role: values[row, item] for role, values in rows.cell_covariates.items()}
        others = np.maximum(rows.sizes[row] - 1.0, 0)
        covariates = program.pooling.covariates(of_rows, of_cells, others, None)["likelihood"]
    p = {site: jax.device_put(np.ones(shape, np.float32)) for site, shape in program.shapes}
    eta, item, covariates = jax.device_put((np.ones(len(item), np.float32), item, covariates))
    with numpyro.validation_enabled(False):
        return likelihood_at(program.parts.likelihood, eta, item, covariates, p)


def _highest_values(likelihood: dist.Distribution) -> np.ndarray:
    support = likelihood.support
    highest = 1 if support == dist.constraints.boolean else getattr(support, "upper_bound", np.inf)
    return np.broadcast_to(highest, likelihood.batch_shape)


def _is_possible(likelihood: dist.Distribution, value: float) -> bool:
    return bool(np.isfinite(likelihood.log_prob(jnp.full(likelihood.batch_shape, value))).any())


def _has_mass_at_zero(amounts: dist.Distribution) -> bool:
    """A density is infinite at 0, or 0, or much as it is nearby. A mass is none of these."""
    if not _is_possible(amounts, 0.0):
        return False
    at_zero, nearby = (amounts.log_prob(jnp.full(amounts.batch_shape, value)) for value in (0.0, _NEAR_ZERO))
    return not np.allclose(at_zero, nearby, atol=1e-4)
