"""The zero-inflated embedding as the NumPyro program that `ZIE.program` gives. Equation numbers are Liu and Blei's.

    exposed[i, j] ~ Bernoulli(exposure model)                                  (Eq. 5)
    x[i, j] ~ likelihood(eta[i, j]) if exposed[i, j], and otherwise 0          (Eq. 7)

Here NumPyro enumerates the indicator. `BatchedProgram.conditionals` gives each cell its likelihood and its log-odds of
exposure, and training sums the indicator out of those by hand.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from ppl_models.core.priors import Prior, sample_sites
from ppl_models.zie.parts.counts import LogitBernoulli
from ppl_models.zie.parts.distribution import IMPOSSIBLE, ZeroInflated, values_like
from ppl_models.zie.regressions.occupancy import with_evidence
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.layouts.batches import Batch
from ppl_models.zie.training.layouts.cells import as_table
from ppl_models.zie.training.layouts.rows import Rows


def enumerated_program(bound: BoundModel, rows: Rows) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """The program at the first guesses of its prior scales, and its arguments for all these rows."""
    priors = bound.priors.at(bound.first_scales)
    if not bound.parts.has_occupancy:
        program = replace(bound.program, observe=observe_enumerated)
        return partial(program, priors), (bound.evaluator.whole_batch(rows),)
    batch = bound.evaluator.whole_batch(with_evidence(rows, 0))
    return partial(by_unit, bound.program, priors), (batch, rows.unit_codes, rows.first_rows)


def observe_enumerated(name: str, cell: ZeroInflated, value: Any) -> Any:
    """Eqs. 5 and 7. Without a `value`, one is drawn."""
    if value is not None:
        value = jnp.broadcast_to(value, cell.batch_shape)
    if cell.logits is None:
        return numpyro.sample(name, cell.likelihood, obs=value)
    exposed = numpyro.sample(f"{name}_exposed", LogitBernoulli(cell.logits), infer={"enumerate": "parallel"})
    return numpyro.sample(name, Gated(cell.likelihood, exposed), obs=value)


def by_unit(
    program: BatchedProgram,
    priors: Mapping[str, Prior],
    batch: Batch | None = None,
    unit: Any = None,
    first_rows: Any = None,
) -> None:
    """Under `Occupancy`, the rows of a unit share their indicators.

    `batch` has all the rows, `unit` numbers their units, and each has one of `first_rows`.
    """
    p = sample_sites(priors, dict(program.shapes))
    if batch is None:
        return
    conditionals = list(program.conditionals(p, batch))
    _, (zeros, of_zeros) = conditionals
    logits = jnp.broadcast_to(jnp.asarray(of_zeros.logits), zeros.is_counted.shape)[first_rows]
    units = numpyro.plate("units", len(logits), dim=-2)
    items = numpyro.plate("items", logits.shape[1], dim=-1)
    with units, items:
        exposed = numpyro.sample("unit_exposed", LogitBernoulli(logits), infer={"enumerate": "parallel"})

    if numpyro.get_mask() is False:  # `Predictive` wants draws, and no density
        if_exposed = (numpyro.sample(cells.name, cell.likelihood) for cells, cell in conditionals)
        numpyro.deterministic("replicate", as_table(batch, *if_exposed) * jnp.asarray(exposed)[unit])
        return
    log_probs = [jnp.where(cells.is_counted, cell.likelihood.log_prob(cells.value), 0) for cells, cell in conditionals]
    if_occupied = jnp.zeros(logits.shape).at[unit].add(as_table(batch, *log_probs))
    if_absent = jnp.zeros(logits.shape).at[unit].add(as_table(batch, IMPOSSIBLE, 0.0))
    with units, items:
        numpyro.factor("visits", jnp.where(exposed == 1, if_occupied, if_absent))


class Gated(dist.Distribution):
    """Eq. 7: `likelihood` where `exposed` is 1, and a point mass at zero where it is 0."""

    pytree_data_fields = ("likelihood", "exposed")

    def __init__(self, likelihood: dist.Distribution, exposed: Array) -> None:
        self.likelihood = likelihood
        self.exposed = exposed
        super().__init__(jnp.broadcast_shapes(likelihood.batch_shape, jnp.shape(exposed)), validate_args=False)

    @property
    def support(self) -> Any:
        return values_like(self.likelihood)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.exposed * self.likelihood.expand(self.batch_shape).sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        if_unexposed = jnp.where(value == 0, 0.0, -jnp.inf)
        return jnp.where(self.exposed == 1, self.likelihood.log_prob(value), if_unexposed)
