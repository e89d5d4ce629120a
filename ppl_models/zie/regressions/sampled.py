"""The one set of draws from the posterior of the items' regressions. They are made when they are first needed."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd

from ppl_inference import nuts
from ppl_inference.arrowhead import Vector
from ppl_inference.chains import N_CHAINS, Chains
from ppl_inference.frame import Position, StandardScores, standardised_model
from ppl_inference.item_hmc import SampledData
from ppl_inference.laplace import Approximation
from ppl_inference.log_posterior import unconstrained
from ppl_inference.methods import NUTS
from ppl_inference.posterior import Posterior, Sites, Start
from ppl_inference.runtime.executors import one_blas_thread
from ppl_inference.runtime.shards import stack
from ppl_models.core.errors import DataError, report
from ppl_models.core.priors import find_hyperparameters
from ppl_models.data.all_hosts import gather
from ppl_models.fitting.summaries import Summary
from ppl_models.zie.regressions.by_item import RegressionFit, Regressions, Unavailable
from ppl_models.zie.regressions.density import ItemLikelihood, SplitBlock, split_blocks
from ppl_models.zie.regressions.kernel.likelihood import ItemKernel, has_kernel, has_normal_priors
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.reading import TrainingData

_PREDICTIVE_DRAWS = 100
_NUMBERS_FOR_A_CELL = 4  # that the sampler computes, which sizes its blocks
_VECTOR_LENGTH = 32  # the kernel's loops are quickest over a multiple of this many rows


class SampledRegressions(Regressions):
    """The regressions, with their draws.

    Args:
        seed: that of their fit.
    """

    def __init__(self, bound: BoundModel, training: TrainingData, stored: RegressionFit | None, seed: int) -> None:
        super().__init__(bound, training, stored)
        self.seed = seed

    @property
    def table_sites(self) -> list[str]:
        """The sites of single items that a table reads."""
        raise NotImplementedError

    def is_in_tables(self, site: str) -> np.ndarray:
        """Whether a table reads it, or else each of its columns. None reads those of a smooth or a group."""
        if site not in self.table_sites:
            return np.array(False)
        role, param = self.bound.sites[site]
        if param.dims[-1:] != ("covariate",):
            return np.array(True)
        return pd.isna(self.encoder.covariates[role].blocks)

    @cached_property
    def sampled(self) -> RegressionFit:
        """With its draws."""
        stored = self.stored
        if stored and stored.draws and len(stored.is_known) == len(self.items):
            return stored
        draws, is_precise = self._chains.until_precise()
        return replace(self._with_draws(draws.position, draws.stats), is_precise=is_precise)

    @property
    def draws(self) -> Posterior:
        """Those that every table summarises."""
        assert self.sampled.draws is not None
        return self._with_fixed(self.sampled.draws)

    @property
    def own_draws(self) -> Posterior:
        """Without the sandwich, which would hide a misfit from a check. A file without its data has only `draws`."""
        return self._with_fixed(self.sampled.chains) if self.sampled.chains else self.draws

    @cached_property
    def predictive_draws(self) -> list[Sites]:
        """Some of those, which predictions are averaged over. New items have what their features predict."""
        draws = self.with_draws.draws
        assert draws is not None
        return [self.fixed | {site: draw[site] for site in self.shapes} for draw in draws.thinned(_PREDICTIVE_DRAWS)]

    @property
    def with_draws(self) -> RegressionFit:
        """The fit whose draws the predictions take."""
        return self.stored if self.stored and self.stored.draws else self.sampled

    @property
    def as_known(self) -> RegressionFit | None:
        """All that is known so far. Nothing is computed."""
        if self.stored and self.stored.draws:
            return self.stored
        return vars(self).get("sampled") or self.stored

    def exported(self, n_draws: int, is_robust: bool) -> Posterior:
        """That many draws of the same chains, which run on if they have too few."""
        fit = self.sampled
        n_made, length = self.draws.shape
        n_chains = math.gcd(n_draws, n_made)
        if n_draws > n_chains * length:
            if fit.is_by_another_sampler or not self._has_rows:
                n_chains = n_made
                n_given = n_made * min(-(-n_draws // n_made), length)
                report(f"You asked for {n_draws:,} draws. The nearest that this fit holds is {n_given:,}.")
            else:
                draws = self._chains.run_on(n_draws // n_chains)
                fit = self._with_draws(draws.position, draws.stats)
        posterior = fit.chains if fit.chains and not is_robust else fit.draws
        assert posterior is not None
        return self._with_fixed(posterior.first_chains(n_chains).evenly(n_draws))

    def sample_by_nuts(self, method: NUTS, executor: Executor | None) -> RegressionFit:
        """In the frame that our own chains have warmed up, and from where they then stand."""
        run = self._chains.warmed_up()
        layout = self._mode.layout
        model = partial(standardised_model, self.program, layout, self.priors, self._blocks, run.frame)
        scores = run.state.scores._asdict()
        starts = [Start({}, {name: x[i % N_CHAINS] for name, x in scores.items()}) for i in range(method.chains)]
        posterior = nuts.sample(model, method, starts, self.seed, executor)
        drawn = (posterior.draws.get(name, np.zeros((*posterior.shape, *x.shape[1:]))) for name, x in scores.items())
        position = self._chains.positions(StandardScores(*drawn))
        return replace(self._with_draws(position, posterior.stats), is_by_another_sampler=True)

    def with_given_draws(self, given: Posterior) -> RegressionFit:
        """Another sampler's. Its priors may have been others, so only the sites that the likelihood reads are used."""
        mode = self._mode
        read = Posterior(self.fitted.mode, given.shape, {site: given.draws[site] for site in self.shapes})
        position = self.as_position(mode, read)
        again, robust = (self.as_posterior(mode, x).draws for x in (position, stretched(position, mode)))
        for site, values in read.draws.items():
            if not np.allclose(again[site], values, rtol=1e-3, atol=1e-3):
                raise DataError(
                    f"Some draws of {site!r} lie where the model's prior rules them out. Give the model a prior that "
                    "allows them, or leave its own out."
                )
        draws = replace(given, draws=given.draws | {site: robust[site] for site in self.shapes})
        return replace(self.solved, chains=given, draws=draws, is_by_another_sampler=True)

    @property
    def constant_sites(self) -> list[str]:
        """The sites that are the same in every draw."""
        vectors = [site for site, values in self.fixed.items() if values.size]
        same = [site for site, values in self.draws.draws.items() if not np.ptp(values, axis=(0, 1)).any()]
        return [*same, *vectors]

    def as_posterior(self, approximation: Approximation, position: Position) -> Posterior:
        """From (chains, draws, ...) on the unconstrained scale."""
        local, shared, hyper = map(np.concatenate, position)
        values = self.constrained(approximation.layout, Vector(local, shared), hyper)
        return Posterior.of_draws(values, position.hyper.shape[:2])

    def as_position(self, approximation: Approximation, posterior: Posterior) -> Position:
        """The inverse of `as_posterior`."""
        flat = posterior.in_one_chain()
        free, hyper = unconstrained(
            self.program, self.prior_arguments, approximation.layout, flat, len(approximation.local)
        )
        return Position(*(x.reshape(*posterior.shape, *x.shape[1:]) for x in (*free, hyper)))

    @property
    def _has_rows(self) -> bool:
        """Whether all the training rows are here."""
        source = self.training.source
        return not isinstance(source, Summary) and len(source) == self.encoder.counts.n_rows

    @property
    def _mode(self) -> Approximation:
        assert self.solved.approximation is not None
        return self.solved.approximation

    @cached_property
    def _chains(self) -> Chains:
        if self.share_of_limit > 1 and not self.is_narrowed:
            raise Unavailable(self.too_long)
        _ = self.priors, self.rows  # a file that lacks either is refused before anything is compiled
        layout = self._mode.layout
        hyperparameters = find_hyperparameters(self.priors, self.shapes)
        is_sampled = [hyperparameters[site].is_sampled for site, shape in layout.hyper for _ in range(math.prod(shape))]
        is_watched = [
            x for site, shape in layout.local for x in np.broadcast_to(self.is_in_tables(site), shape).ravel()
        ]
        return Chains(
            self.problem, self._mode, self._target(), np.array(is_sampled, bool), np.array(is_watched, bool), self.seed
        )

    def _target(self) -> SampledData:
        """With the kernel, as far as it can stand in for the program."""
        rows = self.rows
        read = [site for site, shape in self.shapes.items() if 0 not in shape]
        program = self.bound.program
        n_cells = len(rows) * len(self.items)
        if not has_kernel(program, self.solved.value_range[1], self.encoder.groups is not None):
            return SampledData(read, ItemLikelihood(self.program, self._blocks), None, n_cells, _total)
        local = [site for site, _ in self._mode.layout.local]
        kernel = ItemKernel(program, self.block(rows, self.by_unit, len(rows) + -len(rows) % _VECTOR_LENGTH), local)
        can_move = self._has_rows and has_normal_priors(self.priors, local)
        return SampledData(read, kernel, kernel.move if can_move else None, n_cells, _total)

    @property
    def _blocks(self) -> SplitBlock:
        return split_blocks(block for _, block in self.blocks(self.rows, self.by_unit, _NUMBERS_FOR_A_CELL))

    def _with_draws(self, position: Position, stats: Sites) -> RegressionFit:
        with one_blas_thread():
            robust = stretched(position, self._mode)
        chains, draws = (replace(self.as_posterior(self._mode, x), stats=stats) for x in (position, robust))
        if "embedding" in chains.draws:
            draws = replace(draws, draws=draws.draws | {"embedding": chains.draws["embedding"]})
        return replace(self.solved, mode=self.fitted.mode, chains=chains, draws=draws)

    def _with_fixed(self, posterior: Posterior) -> Posterior:
        return replace(posterior, point=self.fixed | posterior.point)


def stretched(position: Position, mode: Approximation) -> Position:
    """(chains, draws, ...) about their mean, by as much as the sandwich is wider than the curvature.

    The excess goes by each draw's standard score among the draws. By the curvature's, a long tail would be multiplied.
    A number whose draws are narrower than the curvature, as under a firm prior of the user's, takes less in proportion.
    """
    curvature = mode.spread
    mean = Vector(*(x.mean(axis=(0, 1)) for x in position.vector))
    chains = [Vector(*chain) for chain in zip(*position.vector, strict=True)]  # one at a time, to spare memory
    noise = np.concatenate([curvature.whiten(chain.plus(mean, -1)).local.astype(np.float32) for chain in chains])
    of_draws = curvature.widened(noise, len(noise))
    variances = Vector(*(x.var(axis=(0, 1)) for x in position.vector))
    shares = jax.tree.map(lambda own, usual: np.sqrt(np.minimum(own / usual, 1)), variances, curvature.variances)

    def moved(chain: Vector) -> Vector:
        scores = of_draws.whiten(chain.plus(mean, -1))
        excess = mode.robust_spread.colour(scores).plus(curvature.colour(scores), -1)
        return jax.tree.map(lambda x, share, by: np.float32(x + share * by), chain, shares, excess)

    local, shared = stack([moved(chain) for chain in chains])
    return Position(local, shared, position.hyper)


def _total(arrays: Any) -> Any:
    """A tree of them, over all the hosts, in one exchange."""
    leaves, structure = jax.tree.flatten(arrays)
    return jax.tree.unflatten(structure, [sum(of_hosts) for of_hosts in zip(*gather(leaves), strict=True)])
