"""The margins: the user's model without the rest of the row, which says what to expect from the covariates alone.

They have the same likelihood, exposure model, terms and priors. They have no vectors and no row size, and every zero
counts in full, so theirs is a true likelihood.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers

from ppl_inference.posterior import Posterior, Sites
from ppl_inference.runtime.compilation import QUICK_COMPILE, RUNS_OFTEN, traceable
from ppl_inference.runtime.executors import thread_safe
from ppl_inference.runtime.progress import progress_bar
from ppl_inference.runtime.shards import stack
from ppl_inference.svi.loop import HistoryRow, Scales
from ppl_inference.svi.schedule import TrainingResult
from ppl_models.core.errors import DataError
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.interactions import Interactions
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.regressions import occupancy, quadrature
from ppl_models.zie.regressions.blocks import RegressionProgram, RowBlock
from ppl_models.zie.regressions.by_item import MOST_WORK, RegressionFit, Unavailable
from ppl_models.zie.regressions.priors import Population
from ppl_models.zie.regressions.quadrature import Discretised
from ppl_models.zie.regressions.sampled import SampledRegressions
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.evaluate import Quantity
from ppl_models.zie.training.layouts.expectations import MOST_KEPT_CELLS, WEIGHT, Expectations
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.reading import TrainingData
from ppl_models.zie.training.settings import ModelSettings, parts_of, pooling_for
from ppl_models.zie.training.stop_reason import TrainingScores, finished, judged_reason

_NODES = 48


class Margins(SampledRegressions):
    """Those of a model.

    Args:
        answers_known_cells: whether they do if they are the whole model, as they do once that has been fitted.
    """

    def __init__(
        self,
        settings: ModelSettings,
        training: TrainingData,
        stored: RegressionFit | None = None,
        seed: int = 0,
        answers_known_cells: bool = False,
    ) -> None:
        self._is_centred = bool(settings.centre)
        is_whole_model = BoundModel(settings, training.encoder).is_own_margins
        settings = _without_the_row(settings)
        encoder = replace(training.encoder, groups=None, features=None, means=None, empty_rows=None)
        pooling = replace(pooling_for(settings, encoder), knows_size=False)
        super().__init__(BoundModel(settings, encoder, pooling=pooling), training, stored, seed)
        self._is_whole_model = is_whole_model
        self.answers_known_cells = answers_known_cells and is_whole_model

    @property
    def table_sites(self) -> list[str]:
        gives_exposure = self._is_whole_model or self.bound.parts.has_occupancy
        return list(self.shapes) if gives_exposure else ["effect_deviations"]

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

    def as_result(self, conditional: BoundModel, scales: Scales) -> TrainingResult:
        """Their fit, as that of a model that is its own margins."""
        whole = self.fitted.chains if self.fitted.is_by_another_sampler else Posterior(self.fitted.mode)
        assert whole is not None
        posterior = replace(whole, point=whole.point | conditional.program.empty_sites)

        approximation = self.fitted.approximation
        assert approximation is not None
        history, reason = self.progress
        of_this_host = approximation.log_likelihood / total(1)
        scores = TrainingScores.of(conditional, self.rows, np.arange(len(self.rows)), of_this_host)
        reason = judged_reason(reason, scores, conditional)
        return TrainingResult(posterior, scales, history, finished(posterior) if posterior.stats else reason)

    @property
    def progress(self) -> tuple[list[HistoryRow], str]:
        """The search for the mode, as a fit's history and its reason to stop."""
        approximation = self.fitted.approximation or self.solved.approximation
        assert approximation is not None
        history = [HistoryRow(step, "fit", loss, math.nan) for step, loss in enumerate(approximation.losses, 1)]
        if approximation.has_converged:
            return history, f"converged: Newton's method reached the mode in {len(history)} steps"
        return (
            history,
            f"max_steps: Newton's method did not reach the mode in {len(history)} steps; use narrower priors",
        )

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
        """The covariates by which new rows may name their unit and their season, if those matter."""
        if not self.bound.parts.has_occupancy:
            return []
        name = self.training.source.unit.name
        return [name] if self.encoder.season is None else [name, self.encoder.season]

    def with_units(self, data: Any) -> Any:
        if not self.unit_columns or not isinstance(data, Interactions):
            return data
        if isinstance(self.training.source, MatrixSummary):
            return occupancy.with_new_units(data, self.training.source, self.encoder.kept_columns)
        sources = self.encoder.covariates["exposure"].encoding.sources
        return occupancy.with_known_units(data, self.training.source, sources, self.encoder.season)

    def inform(self, rows: Rows) -> Rows:
        """Give the conditional model's rows their expectations, and under `Occupancy` their evidence."""
        informed = replace(rows, expectations=self.expectations(rows))
        if not self.bound.parts.has_occupancy:
            return informed
        draws = self.predictive_draws if self.answers_known_cells else [self.fixed | self.fitted.mode]
        evidence = occupancy.evidence(self.evaluator, draws, replace(rows, groups=None), self.training.source)
        return occupancy.with_evidence(informed, evidence)

    def over_draws(
        self, quantity: Quantity, draws: Sites, rows: Rows, columns: Any = slice(None), order: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For a few rows at a time: their positions, and exp(quantity), (draws, rows, items). `draws` are stacked."""
        draws = jax.device_put({site: draws[site] for site in self.shapes})
        n_draws = len(next(iter(draws.values())))
        function = _compiled_over_draws(self.program, quantity)
        order = np.arange(len(rows)) if order is None else order
        with progress_bar("Predicting", "rows", len(order)) as bar:
            for chosen, block in self.blocks(rows, order, n_draws, columns, whole_units=False):
                yield chosen, np.asarray(function(draws, block))[:, : len(chosen)]
                bar.update(len(chosen))

    @property
    def stacked_predictive_draws(self) -> Sites:
        return stack(self.predictive_draws)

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
        for chosen, block in self.blocks(rows, order, len(wide.nodes), columns, whole_units=False):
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
def _compiled_over_draws(program: RegressionProgram, quantity: Quantity) -> Any:
    def at_draw(p: Params, block: RowBlock) -> Array:
        return jnp.broadcast_to(jnp.exp(quantity(program.distribution(p, block), 0)), block.value.shape)

    return jax.jit(traceable(jax.vmap(at_draw, in_axes=(0, None))), compiler_options=RUNS_OFTEN)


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
