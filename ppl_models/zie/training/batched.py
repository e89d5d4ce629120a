"""The zero-inflated embedding on a batch of rows: a faster form of `zie/program.py`.

Training, scores, predictions, replicates and thinning all take a cell's distribution from `conditionals`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy.special import logit

from ppl_inference.posterior import Sites
from ppl_models.core.priors import Prior, sample_sites
from ppl_models.zie.parts.contracts import Params, Parts, likelihood_at
from ppl_models.zie.parts.distribution import NeverZero, Support, ZeroInflated, observe_marginal
from ppl_models.zie.parts.exposure import Always
from ppl_models.zie.training.layouts.batches import Batch, ZeroBlocks, ZeroSampler
from ppl_models.zie.training.layouts.cells import EVIDENCE, Cells, PooledBatch, Pooling, as_table


@dataclass(frozen=True)
class BatchedProgram:
    """`program(priors, batch)` is a NumPyro program. Equal programs share their compilations."""

    parts: Parts
    pooling: Pooling
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # of each site
    zero_weight: float
    support: Support
    observe: Callable[[str, ZeroInflated, Any], Any] = observe_marginal

    def __call__(self, priors: Mapping[str, Prior], batch: Batch | None = None) -> None:
        p = sample_sites(priors, dict(self.shapes))
        if batch is not None:
            self.observe_batch(p, batch)

    def conditionals(self, p: Params, batch: Batch) -> Iterator[tuple[Cells, ZeroInflated]]:
        """Each cell's distribution, given the rest of its row: for the non-zero cells, then for each block of zeros."""
        for cells in PooledBatch(batch.centred_by(p), *self.vectors(p), self.pooling).cells():
            yield cells._replace(value=self.support.cast(cells.value)), self.distribution(p, cells)

    def vectors(self, p: Params) -> tuple[Array, Array]:
        """The items' embeddings and context vectors."""
        return self.parts.bound_structure.vectors(p)

    def distribution(self, p: Params, cells: Cells) -> ZeroInflated:
        """That of some cells, whose contexts have been pooled."""
        likelihood = self.likelihood(p, self.eta(p, cells), cells)
        logits = self.parts.exposure.logits(cells.item, cells.covariates["exposure"], p)
        if logits is not None and EVIDENCE in cells.covariates:
            logits = logits + cells.covariates[EVIDENCE][..., 0]
        return ZeroInflated(likelihood, logits)

    def likelihood(self, p: Params, eta: Array, cells: Cells) -> Any:
        """Their distribution if they are exposed."""
        likelihood = likelihood_at(self.parts.likelihood, eta, cells.item, cells.covariates.get("likelihood"), p)
        return likelihood if self.support.has_zero else NeverZero(likelihood)

    def eta(self, p: Params, cells: Cells) -> Array:
        """embedding . pooled context + intercept + the terms."""
        eta = cells.inner_product
        if "intercept" in p:
            eta = eta + p["intercept"][cells.item]
        for role, term in self.parts.term_etas.items():
            eta = eta + term(cells.item, cells.covariates[role], p)
        return eta

    def observe_batch(self, p: Params, batch: Batch) -> None:
        for cells, distribution in self.conditionals(p, batch):
            if batch.recording is not None and cells.name == "nonzero":  # see `empty_rows.py`
                is_thinned = jnp.asarray(batch.recording.is_thinned)[batch.nonzero.row]
                cells = cells._replace(is_counted=cells.is_counted & ~is_thinned)
            with plates(cells, 1.0 if cells.name == "nonzero" else self.zero_weight):
                self.observe(cells.name, distribution, cells.value)

    def replicate(self, p: Params, batch: Batch) -> Array:
        """(rows, items): every cell drawn anew, given the observed rest of its row. The batch must have every zero."""
        drawn = []
        for cells, distribution in self.conditionals(p, batch):
            with plates(cells):
                drawn.append(numpyro.sample(cells.name, distribution))
        return as_table(batch, *drawn)

    def log_likelihood(self, p: Params, batch: Batch) -> Array:
        p = {**p, **jax.device_put(self.empty_sites)}
        return log_density(replace(self, observe=observe_marginal).observe_batch, (p, batch), {}, {})[0]

    def zero_sampler(self, nonzeros_by_item: np.ndarray, n_used: int, height: int) -> ZeroSampler:
        """What chooses the zeros of this program's batches."""
        return ZeroBlocks(nonzeros_by_item, n_used, height)

    def first_intercepts(self, frequency: np.ndarray, log_mean: np.ndarray | None) -> Sites:
        """Starting values at which each item is non-zero about as often as in the data, with the zeros weighted.

        `log_mean` is the mean logarithm of each item's non-zero values, which a log link has to reach too.
        """
        share = frequency / (frequency + (1 - frequency) * self.zero_weight)
        share = np.maximum(share, 1e-4)
        if not self.support.has_zero:  # a hurdle explains every zero
            return {
                "intercept": np.zeros_like(share) if log_mean is None else log_mean,
                "exposure_intercept": logit(share),
            }
        if not isinstance(self.parts.exposure, Always):
            share = np.sqrt(share)  # exposure and the likelihood each explain half
        has_log_link = getattr(self.parts.likelihood, "link", None) == "log" and log_mean is not None
        intercept = np.log(share) + log_mean if has_log_link else logit(share)
        return {"intercept": intercept, "exposure_intercept": logit(share)}

    @property
    def empty_sites(self) -> Sites:
        """Those of size 0, such as the weights of no covariates. They are not sampled, so no guide has them."""
        return {site: np.zeros(shape, np.float32) for site, shape in self.shapes if 0 in shape}


@contextmanager
def plates(cells: Cells, factor: float = 1.0) -> Iterator[None]:
    """Cells are independent given the parameters. Only some count, and each may stand for several."""
    shape = cells.is_counted.shape
    weight = factor if cells.weight is None else cells.weight * factor
    with ExitStack() as stack:
        for dim in range(-len(shape), 0):
            axis = ("chunks", "rows", "items")[dim]
            stack.enter_context(numpyro.plate(f"{cells.name}_{axis}", shape[dim], dim=dim))
        with handlers.mask(mask=cells.is_counted), handlers.scale(scale=weight):
            yield
