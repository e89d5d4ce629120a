"""Check the data's values against the likelihood, before JAX sees them."""

from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from ppl_models.data.matrices import refuse_cells
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.parts.contracts import likelihood_at
from ppl_models.zie.parts.likelihoods import LARGEST_COUNT
from ppl_models.zie.program import Program


def check_values(program: Program, rows: Rows) -> None:
    name = type(program.parts.likelihood).__name__
    cells = rows.values.tocoo()
    if "likelihood" in rows.covariates:  # then each cell may have a support of its own
        covariates = {role: values[cells.row] for role, values in rows.covariates.items()}
        covariates = program.pooling.add_row_size(covariates, rows.sizes[cells.row] - 1.0)
        highest = _highest_values(program, cells.col, covariates["likelihood"])
    else:
        highest = _highest_values(program, np.arange(rows.n_items), None)[cells.col]

    def refuse(is_bad: np.ndarray, why: str) -> None:
        if is_bad.any():
            refuse_cells(cells, is_bad, rows.index(), rows.items, why)

    is_bad = (cells.data % 1 != 0) | (cells.data > highest)
    ceiling = highest[is_bad][0] if is_bad.any() else np.inf
    limit = "" if np.isinf(ceiling) else f" up to {ceiling:g}"
    refuse(is_bad, f"{name} takes whole numbers{limit}. Recode the values, or choose another likelihood")
    refuse(cells.data > LARGEST_COUNT, "float32 cannot count that far. Cap the counts")


def _highest_values(program: Program, item: np.ndarray, covariates: Any) -> np.ndarray:
    """The largest value that each of these cells can hold."""
    part = program.parts.likelihood
    p = {site: jax.device_put(np.ones(shape, np.float32)) for site, shape in program.shapes}
    eta, item, covariates = jax.device_put((np.ones(len(item), np.float32), item, covariates))
    support = likelihood_at(part, eta, item, covariates, p).support
    if not support.is_discrete:
        raise ValueError(
            f"{type(part).__name__} is continuous, and cannot be zero-inflated: it has a density and no mass at 0, so "
            "every zero would count as unexposed. Use a discrete distribution, and round or bin the values."
        )
    if not np.all(support(0)):
        raise ValueError(f"{type(part).__name__} gives no probability to 0. Use a distribution whose support has it.")
    highest = 1 if support == dist.constraints.boolean else getattr(support, "upper_bound", np.inf)
    return np.broadcast_to(highest, item.shape)
