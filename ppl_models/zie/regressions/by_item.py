"""The model as a regression for each item, coupled by their priors: its program, its data and its mode."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from jax.tree_util import Partial

from ppl_inference import laplace, log_posterior
from ppl_inference.arrowhead import Vector
from ppl_inference.laplace import Approximation
from ppl_inference.log_posterior import CoupledRegressions, Group
from ppl_inference.posterior import Posterior, Sites, Start
from ppl_inference.runtime.checkpoints import Checkpoint, InMemory, Interrupted
from ppl_inference.runtime.executors import one_blas_thread
from ppl_inference.sites import SiteLayout
from ppl_models.core.errors import DataError
from ppl_models.core.priors import FAMILIES, Prior, as_arguments, check_priors, find_hyperparameters
from ppl_models.data.all_hosts import gather, total
from ppl_models.fitting.summaries import Summary
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.exposure import INTERCEPT, Covariates, Occupancy
from ppl_models.zie.parts.likelihoods import CONCENTRATION
from ppl_models.zie.parts.terms import SHARED_EFFECTS, SHARED_SCALE, Effects
from ppl_models.zie.regressions.blocks import RestOfRow, RowBlock
from ppl_models.zie.regressions.density import SampledProgram
from ppl_models.zie.regressions.priors import MEAN_SCALE, Population, learnt_scales
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.evaluate import power_of_two
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.reading import TrainingData
from ppl_models.zie.training.sites import Coords, Dims, hyperparameter_dims
from ppl_models.zie.training.start import cold_start

QUICK_WORK = 1.5e8  # see `Regressions.work`. This much takes some seconds.
MOST_WORK = 3e9  # and this much a few minutes
MOST_CELLS = 2**26  # that are sampled
_ROWS_FOR_A_PARAMETER = 20  # the linear algebra of an item takes as long as this many rows for each of its parameters
_LINEAR_ABOVE = 6  # there, softplus(x) is nearly x
_NUMBERS_IN_A_BLOCK = 2**18  # a block's work should stay in the processor's cache
_MOST_NUMBERS_IN_A_BLOCK = 2**23
_FEWEST_ROWS = 8
_BLOCK_HEIGHTS = (32, 256)
_POOLED_ITEMS = (20, 200)  # the fewest and the most that are fitted beside the named ones, to learn the priors
_MANY_LEVELS = 40
_GROUP_SITES: dict[type, tuple[str, str]] = {
    Effects: ("effect_deviations", "shared_effects"),
    Covariates: ("exposure_weights", "exposure_weights_mean"),
    Occupancy: ("exposure_weights", "exposure_weights_mean"),
}


class Unavailable(DataError):
    """Why a fit has no such regressions: it is of text, they would take too long, or other hosts have its rows."""


@saved_as("regression fit", is_by_nuts="is_by_another_sampler")
@dataclass(frozen=True, eq=False)
class RegressionFit:
    """What is known of the posterior of a regression for each item.

    Attributes:
        mode: of every site, hyperparameters included.
        approximation: the normal distribution around that, from which the chains start. A fit that has been given new
            items has none.
        is_known: whether each item had a known cell.
        n_units: the training data's units, or else its rows.
        effective_units: by role, in how many of those each covariate varies.
        value_range: powers of 2 that bound the non-zero training values.
        chains: the posterior's own draws, once they have been made.
        loadings, occupancy_loadings: see `copula.Copula`. They are kept where the data is not.
        draws: the chains, with the sandwich's spread. Every table and prediction summarises these.
        is_precise: false if the chains were stopped while they still disagreed on anything.
        is_by_another_sampler: whether the draws are `NUTS`'s or the user's own, and so cannot be added to.
    """

    mode: Sites
    approximation: Approximation | None
    is_known: np.ndarray
    n_units: int
    effective_units: dict[str, np.ndarray]
    value_range: tuple[float, float]
    chains: Posterior | None = None
    loadings: np.ndarray | None = None
    draws: Posterior | None = None
    is_precise: bool = True
    is_by_another_sampler: bool = False
    occupancy_loadings: np.ndarray | None = None


class Regressions:
    """Those of one model on its training data. They are fitted when they are first needed.

    Args:
        stored: their fit, where it is already known.
    """

    def __init__(self, bound: BoundModel, training: TrainingData, stored: RegressionFit | None) -> None:
        self.bound = bound
        self.training = training
        self.stored = stored
        self.encoder = bound.encoder
        self.evaluator = bound.evaluator
        self.items = np.arange(len(self.encoder.items))  # the positions of those that are fitted
        self.is_narrowed = False
        self._last_narrowed: tuple[np.ndarray, Any] | None = None

    # What differs between the margins and `GivenContext`

    @property
    def fixed(self) -> Sites:
        """The sites that are not fitted."""
        return self.bound.program.empty_sites

    def own_rows(self, rows: Rows) -> Rows:
        """The conditional model's rows, without what these regressions must not read."""
        return rows

    def context(self, chosen: np.ndarray) -> RestOfRow | None:
        return None

    def default_prior(self, site: str) -> Prior | None:
        """What stands for a prior that the user did not choose. None keeps the model's."""
        role, param = self.bound.sites[site]
        is_by_item = self.bound.dims[site][:1] == ("item",)
        if site == "intercept":  # a power of 2, since it is compiled in
            return Population(size=power_of_two(self.additive_means.max() / _LINEAR_ABOVE))
        if param is INTERCEPT or param is CONCENTRATION:
            return Population(is_positive=param is CONCENTRATION)
        prior = Population(is_by_item, has_mean=site == "exposure_weights")
        part = self.encoder.covariates.get(role)
        if part is None or not any(part.blocks) or param.dims[-1:] != ("covariate",):
            return prior if param.prior is None else None
        if param is SHARED_EFFECTS:
            return replace(prior, scales=tuple(block or SHARED_SCALE for block in part.blocks))
        scales = tuple(block or name for block, name in zip(part.blocks, part.names, strict=True))
        mean_scales = tuple(block or MEAN_SCALE for block in part.blocks) if prior.has_mean else ()
        return replace(prior, scales=scales, mean_scales=mean_scales) if param.prior is None else None

    @cached_property
    def additive_means(self) -> np.ndarray:
        """Under a softplus, each item's mean count, which its intercept has to reach. Under any other link, 0."""
        counts = self.encoder.counts
        if getattr(self.bound.parts.likelihood, "link", None) != "softplus" or counts.log_mean is None:
            return np.zeros(len(counts.items), np.float32)
        return (counts.frequency * np.exp(counts.log_mean)).astype(np.float32)

    def own_prior(self, site: str) -> Prior:
        return self.bound.priors.at({})[site]

    # The program and its data

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the sites that are fitted."""
        return {
            site: (len(self.items), *shape[1:]) if self.bound.dims[site][:1] == ("item",) else shape
            for site, shape in self.bound.shapes.items()
            if site not in self.fixed
        }

    @cached_property
    def program(self) -> SampledProgram:
        return SampledProgram(self.bound.program, tuple(self.shapes.items()))

    @cached_property
    def priors(self) -> dict[str, Prior]:
        given = self.bound.settings.priors
        check_priors({site: prior for site, prior in given.items() if site in self.shapes}, list(self.shapes))
        defaults = {site: self.default_prior(site) for site in self.shapes if site not in given}
        return {site: defaults.get(site) or self.own_prior(site) for site in self.shapes}

    @property
    def _default_priors(self) -> dict[str, Population]:
        return {site: prior for site, prior in self.priors.items() if isinstance(prior, Population)}

    @cached_property
    def labels(self) -> tuple[Dims, Coords]:
        """The axes of the sites and of their hyperparameters."""
        coords = self.bound.coords | {"item": self.encoder.items[self.items]}
        dims = {site: self.bound.dims[site] for site in self.shapes}
        for name, (site, shape, _) in find_hyperparameters(self.priors, self.shapes).items():
            along = dims[site][1:] if isinstance(self.priors[site], Population) else dims[site]
            if (axes := hyperparameter_dims(shape, along, coords)) is not None:
                dims[name] = axes
        for site, prior in self._default_priors.items():
            columns_by_scale = {f"{site}_scale": prior.scales, f"{site}_mean_scale": prior.mean_scales}
            for name, of_columns in columns_by_scale.items():
                if of_columns:
                    dims[name] = (f"{name}_term",)
                    coords[f"{name}_term"] = pd.Index(learnt_scales(of_columns))
        return dims, coords

    @cached_property
    def rows(self) -> Rows:
        rows = self.training.rows
        if total(len(rows)) != self.encoder.counts.n_rows:
            raise Unavailable("This host has only some of the training rows. Fit on one host.")
        return self.evaluator.complete(self.own_rows(rows))

    def block(self, rows: Rows, chosen: np.ndarray, height: int, columns: Any = slice(None)) -> RowBlock:
        """The chosen rows, padded to `height`. `columns` picks among `items`."""
        is_real = np.arange(height)[:, None] < len(chosen)
        items = self.items[columns]
        chosen = np.pad(chosen, (0, height - len(chosen)), "edge")
        values = rows.values[chosen][:, items].toarray()
        is_unknown = rows.mask[chosen][:, items].toarray() != 0
        weight = np.where(values > 0, 1, self.bound.program.zero_weight) * is_real * ~is_unknown
        weight *= ~(rows.is_thinned[chosen, None] & (values > 0))
        return RowBlock(
            item=np.arange(len(self.items), dtype=np.int32)[None, columns],
            value=values.astype(np.float32),
            weight=weight.astype(np.float32),
            covariates={role: x[chosen, None] for role, x in rows.covariates.items()},
            cell_covariates={role: x[np.ix_(chosen, items)] for role, x in rows.cell_covariates.items()},
            context=self.context(chosen),
            fixed=self.fixed,
            survey=rows.survey_codes[chosen].astype(np.int32),
            unit=rows.unit_codes[chosen].astype(np.int32),
        )

    def blocks(
        self, rows: Rows, order: np.ndarray, depth: int, columns: Any = slice(None), whole_units: bool = True
    ) -> Iterator[tuple[np.ndarray, RowBlock]]:
        """The rows in that order, a block at a time. `depth` is how many numbers will be computed for each cell."""
        numbers_in_a_row = self.items[columns].size * depth
        height = int(np.clip(power_of_two(_NUMBERS_IN_A_BLOCK // numbers_in_a_row), *_BLOCK_HEIGHTS))
        height = min(height, power_of_two(_MOST_NUMBERS_IN_A_BLOCK // numbers_in_a_row))
        if not whole_units:  # a few rows are not padded to many
            height = min(height, max(power_of_two(len(order)), _FEWEST_ROWS))
        stops = np.arange(len(order) + 1)  # where a block may end
        if self.bound.parts.has_occupancy and whole_units:
            stops = np.flatnonzero(np.diff(rows.survey_codes[order], prepend=-1, append=-1))
            height = max(height, power_of_two(np.diff(stops).max()))
        start = 0
        while start < len(order):
            stop = stops[np.searchsorted(stops, start + height, "right") - 1]
            yield order[start:stop], self.block(rows, order[start:stop], height, columns)
            start = stop

    @cached_property
    def by_unit(self) -> np.ndarray:
        """The training rows, in the order of their units, and within those of their surveys."""
        return np.argsort(self.rows.survey_codes, kind="stable")

    @cached_property
    def large_group(self) -> Group | None:
        """The group with the most levels, if it is worth taking them one by one and the default priors allow it."""
        found = []
        bound = self.bound
        for role, part in self.encoder.covariates.items():
            sites = _GROUP_SITES.get(type(bound.parts.by_role[role]))
            priors = (bound.settings.priors.get(site, Population()) for site in sites or ())
            if sites and all(isinstance(prior, Population) for prior in priors):
                for columns in part.group_columns:
                    in_block = [column - sum(at < column for at in part.cell_positions) for column in columns]
                    found.append(Group(*sites, columns, partial(_levels_of, role, in_block)))
        largest = max(found, key=lambda group: len(group.columns), default=None)
        return largest if largest and len(largest.columns) >= _MANY_LEVELS else None

    @property
    def work(self) -> float:
        """That of a round of Newton's method on all the items. A unit takes about ten nanoseconds."""
        size = self._parameters_of_an_item
        return len(self.encoder.items) * size * (self.encoder.counts.n_rows + _ROWS_FOR_A_PARAMETER * size)

    @property
    def _parameters_of_an_item(self) -> int:
        """With the shared ones. The levels of a large group count as one."""
        bound = self.bound
        shapes = [
            bound.shapes[name][bound.dims[name][:1] == ("item",) :]
            for name, site in bound.sites.items()
            if site.role != "structure" or name == "embedding"
        ]
        n_levels = 0 if self.large_group is None else len(self.large_group.columns) - 1
        n_sites = 2 if self.large_group and self.large_group.shared in bound.sites else 1
        return max(sum(map(math.prod, shapes)) - n_sites * n_levels, 1)

    @property
    def share_of_limit(self) -> float:
        """How near all the items come to the most that is sampled."""
        return max(self.work / MOST_WORK, len(self.encoder.items) * self.encoder.counts.n_rows / MOST_CELLS)

    @property
    def too_long(self) -> str:
        return (
            f"A regression for each of {len(self.encoder.items):,} items on {self.encoder.counts.n_rows:,} rows would "
            "take long. Use fewer covariates, or take fewer items or rows."
        )

    @property
    def is_quick(self) -> bool:
        return self.work <= QUICK_WORK and self.share_of_limit <= 1

    def for_items(self, chosen: np.ndarray, at_any_cost: bool = False) -> Self:
        """Itself, or if all the items would be slow: just these, with some from every range of frequency."""
        n_items = len(self.items)
        is_nearly_all = self.share_of_limit <= 1 and len(chosen) + _POOLED_ITEMS[1] >= n_items
        if self.is_quick or is_nearly_all or isinstance(self.training.source, Summary):
            return self
        affordable = max(int(n_items / self.share_of_limit), 1)
        if len(chosen) > affordable and not at_any_cost:
            raise Unavailable(
                f"{len(chosen):,} items would take long; name up to {affordable:,} at a time in `items=`."
            )
        by_frequency = np.argsort(self.encoder.counts.frequency, kind="stable")
        evenly = np.linspace(0, n_items - 1, np.clip(affordable, *_POOLED_ITEMS)).round().astype(int)
        items = np.union1d(chosen, by_frequency[evenly])
        if self._last_narrowed is None or not np.array_equal(self._last_narrowed[0], items):
            self._last_narrowed = items, self.narrowed(items)
        return self._last_narrowed[1]

    def narrowed(self, items: np.ndarray, sample: Any = None) -> Self:
        """For some of the items, and perhaps a sample of the training data.

        A part or a prior of the user's own may say something of each item by its position, as traits do, and then all
        are kept.
        """
        priors: list[Any] = [prior for prior in self.priors.values() if not isinstance(prior, Population)]
        are_alike = all(type(prior) in FAMILIES.values() and prior.shape() == () for prior in priors)
        are_alike &= self.encoder.traits is None
        narrow = copy(self)
        for name in [name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)]:
            delattr(narrow, name)
        narrow.items = items if are_alike and set(self.bound.parts.own) <= {"structure"} else self.items
        vars(narrow)["rows"] = self.rows if sample is None else self.evaluator.read(sample)
        narrow.is_narrowed = True
        narrow.stored = None
        narrow._last_narrowed = None
        return narrow

    # The mode

    @property
    def fitted(self) -> RegressionFit:
        return self.stored or self.solved

    @cached_property
    def solved(self) -> RegressionFit:
        """With its approximation, which a fit lacks once it has been given new items, or if Ctrl-C stopped it."""
        stored = self.stored
        if stored and stored.approximation and stored.approximation.sandwich:
            return stored
        try:
            return self.solve(self._search_so_far)
        except Interrupted:  # an answer has no fit to hand back, and carries on when it is asked for again
            raise KeyboardInterrupt from None

    @cached_property
    def _search_so_far(self) -> Checkpoint:
        return InMemory()

    @cached_property
    def problem(self) -> CoupledRegressions:
        n_units = total(len(np.unique(self.rows.unit_codes)))
        return CoupledRegressions(
            self.program,
            self.prior_arguments,
            len(self.items),
            n_units,
            self._training_blocks,
            total,
            as_on_first_host=lambda value: gather(value)[0],
            group=self.large_group,
        )

    def solve(self, checkpoint: Checkpoint) -> RegressionFit:
        """Find the mode. Ctrl-C raises `Interrupted`, with the work so far as its `fit`."""
        if self.work > MOST_WORK and not self.is_narrowed:
            raise Unavailable(self.too_long)
        by_item = [site for site, axes in self.labels[0].items() if axes[:1] == ("item",)]
        by_item.sort(key=lambda site: site == "embedding")  # last, so that the sandwich's map moves no site by it
        try:
            with one_blas_thread():
                return self._as_fit(laplace.fit(self.problem, self._start(), by_item, self.shapes, checkpoint))
        except Interrupted as interruption:
            raise Interrupted(self._as_fit(interruption.fit)) from None

    def _as_fit(self, approximation: Approximation) -> RegressionFit:
        rows = self.rows
        one_draw = Vector(*(x[None] for x in approximation.mode))
        at_mode = self.constrained(approximation.layout, one_draw, approximation.hyper)
        is_known = total(rows.n_recorded)[self.items] > 0
        mode = {site: values[0, ...] for site, values in at_mode.items()}
        logs = np.log2(np.concatenate(gather(np.unique(rows.values.data))))
        value_range = 2.0 ** math.floor(logs.min()), 2.0 ** math.ceil(logs.max())
        return RegressionFit(mode, approximation, is_known, self.problem.n_units, self._effective_units(), value_range)

    def _training_blocks(self) -> Iterator[RowBlock]:
        return (block for _, block in self.blocks(self.rows, self.by_unit, self._parameters_of_an_item))

    @cached_property
    def prior_arguments(self) -> dict[str, Any]:
        defaults = {site: Partial(prior) for site, prior in self._default_priors.items()}
        given = {site: prior for site, prior in self.priors.items() if site not in defaults}
        return as_arguments(given, self.shapes) | defaults

    def constrained(self, layout: SiteLayout, draws: Vector, hyper: np.ndarray) -> Sites:
        """The sites' own values, in each of some unconstrained draws."""
        return log_posterior.constrained(self.program, self.prior_arguments, layout, draws, hyper)

    def first_values(self) -> Start:
        """For all the items. No seed moves them."""
        start = cold_start(self.bound, 0)
        if "intercept" in start.values and isinstance(self.priors["intercept"], Population):
            is_large = self.additive_means > _LINEAR_ABOVE
            start.values["intercept"] = np.where(is_large, self.additive_means, start.values["intercept"])
        return start

    def _start(self) -> Start:
        start = self.first_values()
        dims = self.bound.dims
        values, noise = (
            {site: x[self.items] if dims.get(site, ())[:1] == ("item",) else x for site, x in sites.items()}
            for sites in start
        )
        for site, prior in self._default_priors.items():
            if site in values:
                of_items = np.log(values[site]) if prior.is_positive else values[site]
                values[f"{site}_mean"] = of_items.mean(axis=0)
                if prior.size > 1:
                    values[f"{site}_scale"] = np.maximum(of_items.std(axis=0), 1)
        return Start(values, noise)

    def _effective_units(self) -> dict[str, np.ndarray]:
        """By role, in how many units each covariate varies: Satterthwaite's count, from shares of its variance."""
        rows = self.rows
        found = {}
        for role, part in self.encoder.covariates.items():
            squares = list(np.square(rows.covariates[role] - part.typical).T)
            for k, position in enumerate(part.cell_positions):
                squares.insert(position, np.square(rows.cell_covariates[role][..., k]).sum(axis=1))
            by_unit = np.array([np.bincount(rows.unit_codes, x) for x in squares], ndmin=2)[: len(squares)]
            found[role] = total(by_unit.sum(axis=1)) ** 2 / np.maximum(total(np.sum(by_unit**2, axis=1)), 1e-30)
        return found


def _levels_of(role: str, columns: list[int], block: RowBlock) -> np.ndarray:
    return np.argmax(block.covariates[role][:, 0, columns] != 0, axis=1)
