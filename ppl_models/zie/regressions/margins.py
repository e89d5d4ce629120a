"""The margins: the user's model without the rest of the row, which says what to expect from the covariates alone.

They have the same likelihood, exposure model, terms and priors. They have no vectors and no row size, and every zero
counts in full, so theirs is a true likelihood.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from dataclasses import fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers

from ppl_inference.methods import NUTS, Method
from ppl_inference.posterior import Posterior, Sites
from ppl_inference.runtime.compilation import OLD_GENERATOR, QUICK_COMPILE, traceable
from ppl_inference.runtime.executors import thread_safe
from ppl_inference.svi.loop import HistoryRow, Scales
from ppl_inference.svi.schedule import TrainingResult
from ppl_models.core.errors import DataError
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.interactions import Interactions
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.parts.distribution import ZeroInflated
from ppl_models.zie.regressions import occupancy, quadrature
from ppl_models.zie.regressions.blocks import RegressionProgram, RowBlock
from ppl_models.zie.regressions.by_item import MOST_WORK, RegressionFit, Regressions, Unavailable
from ppl_models.zie.regressions.priors import Population
from ppl_models.zie.regressions.quadrature import Discretised
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.evaluate import PREDICTIVE_DRAWS
from ppl_models.zie.training.layouts.expectations import MOST_KEPT_CELLS, WEIGHT, Expectations
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.reading import TrainingData
from ppl_models.zie.training.settings import ModelSettings, parts_of, pooling_for
from ppl_models.zie.training.stop_reason import TrainingScores, finished, judged_reason

Statistic = Callable[[ZeroInflated, RowBlock], Array]
_MOST_DRAWN_CELLS = 2**23
_FEWEST_DRAWS = 400
_NODES = 48


class Margins(Regressions):
    """Those of a model.

    Args:
        method, seed, executor: its fit's. If the method is NUTS, it samples these too.
    """

    def __init__(
        self,
        settings: ModelSettings,
        training: TrainingData,
        stored: RegressionFit | None = None,
        method: Method | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> None:
        self._method = method
        self._seed = seed
        self._executor = executor
        self._is_centred = bool(settings.centre)
        settings = _without_the_row(settings)
        encoder = replace(training.encoder, groups=None, features=None, means=None, empty_rows=None)
        pooling = replace(pooling_for(settings, encoder), knows_size=False)
        super().__init__(BoundModel(settings, encoder, pooling=pooling), training, stored)

    def own_rows(self, rows: Rows) -> Rows:
        return replace(rows, groups=None, expectations=None, recording=None)

    def come_before(self, conditional: BoundModel) -> bool:
        """Whether the conditional model is trained on what these give. If they would take too long, it is refused."""
        encoder = self.encoder
        has_unknown_cells = any(gather(self.training.rows.mask.nnz > 0))
        reads_expectations = (self._is_centred or has_unknown_cells) and not conditional.is_own_margins
        has_occupancy = conditional.parts.has_occupancy
        is_required = conditional.is_own_margins or encoder.has_blocks or has_occupancy
        if not (is_required or reads_expectations):
            return False
        n_cells = encoder.counts.n_rows * len(encoder.items)
        if self.work <= MOST_WORK and (is_required or n_cells <= MOST_KEPT_CELLS):
            return True
        raise DataError(
            f"This model's margins are fitted first, to every cell, and {len(encoder.items):,} items in "
            f"{encoder.counts.n_rows:,} rows would take too long. Drop rare items, or use fewer rows or covariates."
            + ("" if has_occupancy else " Or train without the margins: `ZIE(..., margins_first=False)`.")
        )

    @cached_property
    def chains(self) -> Posterior | None:
        if not isinstance(self._method, NUTS):
            return None
        return self.solved.chains or self.sample(self._method, self._seed, self._executor)

    @cached_property
    def predictive_draws(self) -> list[Sites]:
        """The mode, or draws of NUTS. To average over normal draws would inflate the rare items."""
        posterior = self.fitted.chains or self.chains or Posterior(self.fitted.mode)
        return [self.fixed | draw for draw in posterior.thinned(PREDICTIVE_DRAWS)]

    @property
    def complete(self) -> RegressionFit:
        """Their fit, with all that the method has to add."""
        return replace(self.fitted, chains=self.fitted.chains or self.chains)

    def as_result(self, conditional: BoundModel, scales: Scales) -> TrainingResult:
        """Their fit, as that of a model that is its own margins. It has only the sites that the user knows."""
        whole = self.chains or Posterior(self.fitted.mode)
        known = [*conditional.sites, *conditional.hyperparameters]
        point = {site: values for site, values in whole.point.items() if site in known}
        draws = {site: values for site, values in whole.draws.items() if site in known}
        posterior = replace(whole, point=point | conditional.program.empty_sites, draws=draws)

        approximation = self.fitted.approximation
        assert approximation is not None
        history = [HistoryRow(step, "fit", loss, math.nan) for step, loss in enumerate(approximation.losses, 1)]
        reason = f"converged: Newton's method reached the mode in {len(history)} steps"
        if not approximation.has_converged:
            reason = f"max_steps: Newton's method did not reach the mode in {len(history)} steps; use narrower priors"
        of_this_host = approximation.log_likelihood / total(1)
        scores = TrainingScores.of(conditional, self.rows, np.arange(len(self.rows)), of_this_host)
        reason = judged_reason(reason, scores, conditional)
        return TrainingResult(posterior, scales, history, finished(posterior) if posterior.stats else reason)

    @property
    def prior_scales(self) -> dict[str, float]:
        """For each site without a prior, a typical scale around 0: the geometric mean of those of its columns."""
        mode = self.fitted.mode
        scales = {}
        for site in self.bound.priors.scale_names:
            if isinstance(prior := self.priors.get(site), Population) and not prior.scales:
                squares = np.ravel(mode[f"{site}_scale"] ** 2 + mode.get(f"{site}_mean", 0) ** 2)
                if self.has_size_column(site):
                    squares = squares[:-1]
                if len(squares):
                    scales[site] = float(np.exp(np.log(squares).mean() / 2))
        return scales

    @cached_property
    def learnt_priors(self) -> dict[str, Any]:
        """The default priors, at the means and scales that were learnt."""
        priors = {}
        for site, prior in self.priors.items():
            if isinstance(prior, Population):
                at_mode = thread_safe(handlers.substitute(prior, self.fitted.mode))(site, self.shapes[site])
                priors[site] = type(at_mode)(np.asarray(at_mode.loc), np.asarray(at_mode.scale))
        return priors

    @property
    def block_priors(self) -> dict[str, Any]:
        """Those of the sites that have smooths or groups, for which one scale would not do."""
        return {site: prior for site, prior in self.learnt_priors.items() if getattr(self.priors[site], "scales", ())}

    @property
    def unit_columns(self) -> list[Hashable]:
        """The covariate by which new rows may name their unit, if that matters."""
        if not self.bound.parts.has_occupancy:
            return []
        return [self.training.source.unit.name]

    def with_units(self, data: Any) -> Any:
        if not self.unit_columns or not isinstance(data, Interactions):
            return data
        if isinstance(self.training.source, MatrixSummary):
            return occupancy.with_new_units(data, self.training.source, self.encoder.columns)
        return occupancy.with_known_units(
            data, self.training.source, self.encoder.covariates["exposure"].encoding.sources
        )

    def inform(self, rows: Rows) -> Rows:
        """Give the conditional model's rows their expectations, and under `Occupancy` their evidence."""
        informed = replace(rows, expectations=self.expectations(rows))
        if not self.bound.parts.has_occupancy:
            return informed
        draws = self.predictive_draws if self.stored else [self.fixed | self.fitted.mode]
        evidence = occupancy.evidence(self.evaluator, draws, replace(rows, groups=None), self.training.source)
        return occupancy.with_evidence(informed, evidence)

    def over_draws(
        self, statistic: Statistic, rows: Rows, order: np.ndarray, columns: Any = slice(None)
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For a few rows at a time: the statistic as it is predicted, and its value in each of the tables' draws."""
        n_cells = len(rows) * self.items[columns].size
        robust = self.robust_draws
        n_draws = min(max(_MOST_DRAWN_CELLS // n_cells, _FEWEST_DRAWS), robust.n_draws)
        length = n_draws // robust.shape[0]
        draws = {site: robust.draws[site][:, :length].reshape(-1, *shape) for site, shape in self.shapes.items()}
        points = {site: np.array([draw[site] for draw in self.predictive_draws]) for site in self.shapes}
        both = jax.device_put({site: np.concatenate([points[site], draws[site]]) for site in self.shapes})
        function = _compiled_over_draws(self.program, statistic)
        n_points = len(self.predictive_draws)
        for chosen, block in self.blocks(rows, order, n_draws, columns):
            values = np.asarray(function(both, block))
            yield chosen, values[:n_points].mean(axis=0), values[n_points:]

    def has_size_column(self, site: str) -> bool:
        """Whether a site's last axis ends with the row's size. That covariate is always 0 here."""
        role, param = self.bound.sites[site]
        part = self.encoder.covariates.get(role)
        return param.dims[-1:] == ("covariate",) and part is not None and part.size_centre is not None

    def expectations(self, rows: Rows) -> Expectations:
        """Each cell's expected weight in a context, and its presence."""
        maxima = self.encoder.maxima
        assert maxima is not None
        counts = self.encoder.counts
        weigh = self.bound.program.pooling.weigh
        assert counts.log_mean is not None
        typical = np.minimum(counts.frequency * weigh(np.exp(counts.log_mean)), maxima[WEIGHT], dtype=np.float32)
        return Expectations(partial(self._expected, rows), len(rows), maxima, self._is_centred, typical)

    def cells(
        self, rows: Rows, order: np.ndarray, n_nodes: int = _NODES, p: Sites | None = None, columns: Any = slice(None)
    ) -> Iterator[tuple[np.ndarray, Discretised]]:
        """For a few rows at a time, at the mode or at other parameters `p`."""
        is_continuous = self.bound.program.support.is_continuous
        function = partial(_compiled_cells(self.program), jax.device_put(p or self.fitted.mode))
        wide = quadrature.wide_grid(*self.fitted.value_range, n_nodes, is_continuous)
        for chosen, block in self.blocks(rows, order, len(wide.nodes), columns):
            found = quadrature.resolved(partial(function, block), wide, is_continuous)
            yield chosen, Discretised(*(x[..., : len(chosen), :] for x in found))

    def _expected(self, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        if self.stored is None and (self.work > MOST_WORK or isinstance(self.training.source, MatrixSummary)):
            raise Unavailable(
                "An unknown cell stands at what the margins expect of it, and this fit lacks them: it is too large, "
                "or was saved without them and its data. Fit it with `ZIE(..., margins_first=False)`, which needs none."
            )
        weigh = self.bound.program.pooling.weigh
        tables = [[x.presence * x.mean(weigh(x.nodes)), x.presence] for _, x in self.cells(rows, chosen)]
        return np.concatenate(tables, axis=1)


def _without_the_row(settings: ModelSettings) -> ModelSettings:
    plain = ModelSettings(**{field.name: getattr(settings, field.name) for field in fields(ModelSettings)})
    plain = replace(plain, structure=None)
    others = [part for role, part in parts_of(plain).by_role.items() if role != "structure"]
    sites = {"intercept", *(site for part in others for site in part.params)}
    return replace(
        plain,
        dim=0,
        priors={site: prior for site, prior in settings.priors.items() if site in sites},
        intercept=settings.intercept or settings.dim > 0,  # or else the vectors would have stood in for it
        zero_weight=None,
        centre=False,
    )


@lru_cache(maxsize=4)
def _compiled_over_draws(program: RegressionProgram, statistic: Statistic) -> Any:
    def at_draw(p: Params, block: RowBlock) -> Array:
        return statistic(program.distribution(p, block), block)

    return jax.jit(traceable(jax.vmap(at_draw, in_axes=(0, None))), compiler_options=OLD_GENERATOR)


@lru_cache(maxsize=4)
def _compiled_cells(program: RegressionProgram) -> Any:
    def cells(p: Params, block: RowBlock, nodes: Array, widths: Array) -> tuple[Array, Array]:
        cell = program.distribution(p, block)
        likelihood = getattr(cell.likelihood, "positive", cell.likelihood)
        values = program.program.support.cast(nodes)
        log_probs = jnp.where(likelihood.support(values), jax.vmap(likelihood.log_prob)(values), -jnp.inf)
        log_masses = jnp.nan_to_num(log_probs, nan=-jnp.inf) + jnp.log(widths)
        return jnp.exp(cell.log_prob_nonzero()), jax.nn.softmax(log_masses, axis=0)

    return jax.jit(traceable(cells), compiler_options=QUICK_COMPILE)
