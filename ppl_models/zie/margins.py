"""The margins: the user's model without the rest of the row, which says what to expect from the covariates alone.

They have the same likelihood, exposure model, terms and priors. They have no vectors and no row size, and every zero
counts in full, so theirs is a true likelihood.
"""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from dataclasses import fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import handlers

from ppl_inference.methods import NUTS, Method
from ppl_inference.posterior import Posterior, Sites
from ppl_inference.runtime.compilation import OLD_GENERATOR, QUICK_COMPILE, traceable
from ppl_inference.runtime.executors import thread_safe
from ppl_models.data.interactions import Interactions
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie import occupancy, quadrature
from ppl_models.zie.assembly import Assembly, Settings, parts_of, pooling_for
from ppl_models.zie.distribution import ZeroInflated
from ppl_models.zie.layouts.means import WEIGHT, Expectations
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.parts.contracts import Params
from ppl_models.zie.posterior import PREDICTIVE_DRAWS, RegressionFit
from ppl_models.zie.quadrature import Cells
from ppl_models.zie.regressions import Block, Population, RegressionProgram, Regressions
from ppl_models.zie.schema import Schema

Statistic = Callable[[ZeroInflated, Block], Array]
_MOST_DRAWN_CELLS, _FEWEST_DRAWS = 2**23, 400
_NODES = 48


class Margins(Regressions):
    """Those of a model. `run` is its fit's method, seed and executor. If that is NUTS, it samples these too."""

    def __init__(
        self,
        settings: Settings,
        schema: Schema,
        trained_on: Any,
        stored: RegressionFit | None = None,
        run: tuple[Method, int, Executor | None] | None = None,
    ) -> None:
        self._run, self._is_centred, self._ceilings = run, bool(settings.centre), schema.ceilings
        others = parts_of(replace(_plain(settings), structure=None)).by_role
        sites = {"intercept", *(site for role, part in others.items() if role != "structure" for site in part.params)}
        settings = replace(
            _plain(settings),
            dim=0,
            structure=None,
            priors={site: prior for site, prior in settings.priors.items() if site in sites},
            intercept=settings.intercept or settings.dim > 0,  # or else the vectors would have stood in for it
            zero_weight=None,
            centre=False,
        )
        schema = replace(schema, groups=None, features=None, means=None, empty_rows=None)
        pooling = replace(pooling_for(settings, schema), knows_size=False)
        super().__init__(Assembly(settings, schema, pooling=pooling), trained_on, stored)

    @cached_property
    def chains(self) -> Posterior | None:
        method, seed, executor = self._run or (None, 0, None)
        return (self.solved.chains or self.sample(method, seed, executor)) if isinstance(method, NUTS) else None

    @cached_property
    def predictive_draws(self) -> list[Sites]:
        """The mode, or draws of NUTS. To average over normal draws would inflate the rare items."""
        posterior = self.fitted.chains or self.chains or Posterior(self.fitted.mode)
        return [self.fixed | draw for draw in posterior.thinned(PREDICTIVE_DRAWS)]

    @property
    def complete(self) -> RegressionFit:
        """Their fit, with all that the method has to add."""
        return replace(self.fitted, chains=self.fitted.chains or self.chains)

    @property
    def prior_scales(self) -> dict[str, float]:
        """For each site without a prior, a typical scale around 0: the geometric mean of those of its columns."""
        mode, scales = self.fitted.mode, {}
        for site in self.assembly.priors.scale_names:
            if isinstance(prior := self.priors.get(site), Population) and not prior.scales:
                squares = np.ravel(mode[f"{site}_scale"] ** 2 + mode.get(f"{site}_mean", 0) ** 2)
                if self.has_size_column(site):
                    squares = squares[:-1]
                if len(squares):
                    scales[site] = float(np.exp(np.log(squares).mean() / 2))
        return scales

    @cached_property
    def learnt_priors(self) -> dict[str, Any]:
        """Those of the sites that have smooths or groups, for which one scale would not do."""
        priors = {}
        for site, prior in self.priors.items():
            if isinstance(prior, Population) and prior.scales:
                normal = thread_safe(handlers.substitute(prior, self.fitted.mode))(site, self.shapes[site])
                priors[site] = dist.Normal(np.asarray(normal.loc), np.asarray(normal.scale))
        return priors

    @property
    def unit_columns(self) -> list[Hashable]:
        """The covariate by which new rows may name their unit, if that matters."""
        if not self.assembly.parts.has_occupancy:
            return []
        data = self.trained_on
        return [data.unit_column if isinstance(data, MatrixSummary) else data.unit.name]

    def with_units(self, data: Any) -> Any:
        if not self.unit_columns or not isinstance(data, Interactions):
            return data
        if isinstance(self.trained_on, MatrixSummary):
            return occupancy.with_new_units(data, self.trained_on, self.schema.columns)
        return occupancy.with_known_units(data, self.trained_on, self.schema.covariates["exposure"].encoding.sources)

    def inform(self, rows: Rows) -> Rows:
        """Give the conditional model's rows their expectations, and under `Occupancy` their evidence."""
        informed = replace(rows, expectations=self.expectations(rows))
        if not self.assembly.parts.has_occupancy:
            return informed
        draws = self.predictive_draws if self.stored else [self.fixed | self.fitted.mode]
        evidence = occupancy.evidence(self.evaluator, draws, replace(rows, groups=None), self.trained_on)
        return occupancy.with_evidence(informed, evidence)

    def over_draws(
        self, statistic: Statistic, rows: Rows, order: np.ndarray, columns: Any = slice(None)
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For a few rows at a time: the statistic as it is predicted, and its value in each of the tables' draws."""
        n_cells, widened = len(rows) * self.items[columns].size, self.widened
        n_draws = min(max(_MOST_DRAWN_CELLS // n_cells, _FEWEST_DRAWS), widened.n_draws)
        length = n_draws // widened.shape[0]
        draws = {site: widened.draws[site][:, :length].reshape(-1, *shape) for site, shape in self.shapes.items()}
        points = {site: np.array([draw[site] for draw in self.predictive_draws]) for site in self.shapes}
        both = jax.device_put({site: np.concatenate([points[site], draws[site]]) for site in self.shapes})
        function, n_points = _compiled_over_draws(self.program, statistic), len(self.predictive_draws)
        for chosen, block in self.blocks(rows, order, n_draws, columns):
            values = np.asarray(function(both, block))
            yield chosen, values[:n_points].mean(axis=0), values[n_points:]

    def has_size_column(self, site: str) -> bool:
        """Whether a site's last axis ends with the row's size. That covariate is always 0 here."""
        role, param = self.assembly.sites[site]
        part = self.schema.covariates.get(role)
        return param.dims[-1:] == ("covariate",) and part is not None and part.size_centre is not None

    def expectations(self, rows: Rows) -> Expectations:
        """Each cell's expected weight in a context, and its presence."""
        assert self._ceilings is not None
        counts, weigh = self.schema.counts, self.assembly.program.pooling.weigh
        assert counts.log_mean is not None
        typical = np.minimum(
            counts.frequency * weigh(np.exp(counts.log_mean)), self._ceilings[WEIGHT], dtype=np.float32
        )
        return Expectations(partial(self._expected, rows), len(rows), self._ceilings, self._is_centred, typical)

    def cells(
        self, rows: Rows, order: np.ndarray, n_nodes: int = _NODES, p: Sites | None = None, columns: Any = slice(None)
    ) -> Iterator[tuple[np.ndarray, Cells]]:
        """For a few rows at a time, at the mode or at other parameters `p`."""
        is_continuous = self.assembly.program.support.is_continuous
        function = partial(_compiled_cells(self.program), jax.device_put(p or self.fitted.mode))
        wide = quadrature.wide_grid(*self.fitted.value_range, n_nodes, is_continuous)
        for chosen, block in self.blocks(rows, order, len(wide.nodes), columns):
            found = quadrature.resolved(partial(function, block), wide, is_continuous)
            yield chosen, Cells(*(x[..., : len(chosen), :] for x in found))

    def _expected(self, rows: Rows, chosen: np.ndarray) -> np.ndarray:
        weigh = self.assembly.program.pooling.weigh
        tables = [[x.presence * x.mean(weigh(x.nodes)), x.presence] for _, x in self.cells(rows, chosen)]
        return np.concatenate(tables, axis=1)


def _plain(settings: Settings) -> Settings:
    return Settings(**{field.name: getattr(settings, field.name) for field in fields(Settings)})


@lru_cache(maxsize=4)
def _compiled_over_draws(program: RegressionProgram, statistic: Statistic) -> Any:
    def at_draw(p: Params, block: Block) -> Array:
        return statistic(program.distribution(p, block), block)

    return jax.jit(traceable(jax.vmap(at_draw, in_axes=(0, None))), compiler_options=OLD_GENERATOR)


@lru_cache(maxsize=4)
def _compiled_cells(program: RegressionProgram) -> Any:
    def cells(p: Params, block: Block, nodes: Array, widths: Array) -> tuple[Array, Array]:
        cell = program.distribution(p, block)
        likelihood = getattr(cell.likelihood, "positive", cell.likelihood)
        values = program.program.support.cast(nodes)
        log_probs = jnp.where(likelihood.support(values), jax.vmap(likelihood.log_prob)(values), -jnp.inf)
        log_masses = jnp.nan_to_num(log_probs, nan=-jnp.inf) + jnp.log(widths)
        return jnp.exp(cell.log_prob_nonzero()), jax.nn.softmax(log_masses, axis=0)

    return jax.jit(traceable(cells), compiler_options=QUICK_COMPILE)
