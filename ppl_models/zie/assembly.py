"""A model's settings and a schema put together: the program, with the labels of its sites."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from ppl_inference.svi.loop import Scales
from ppl_models.core.errors import DataError, check_parameters, report
from ppl_models.core.priors import FAMILIES, Hyperparameter, Prior, find_hyperparameters, in_order, unlabelled
from ppl_models.zie.distribution import Support
from ppl_models.zie.empty_rows import EmptyRows
from ppl_models.zie.evaluate import Evaluator, FittedMargins
from ppl_models.zie.layouts.cells import POOLING_POWERS, Pooling, with_cell_covariates
from ppl_models.zie.layouts.matrix import WIDE
from ppl_models.zie.layouts.means import MOST_KEPT_CELLS
from ppl_models.zie.layouts.rows import Layout, Rows
from ppl_models.zie.multinomial import MultinomialEvaluator, MultinomialProgram
from ppl_models.zie.parts.contracts import Exposure, Likelihood, Parts, Structure, Term
from ppl_models.zie.parts.exposure import Covariates
from ppl_models.zie.parts.likelihoods import Multinomial, Poisson
from ppl_models.zie.parts.probes import Probe, covariate_grid
from ppl_models.zie.program import Program
from ppl_models.zie.schema import Schema
from ppl_models.zie.sites import CENTRING, Priors, declared_sites, label_sites

_WIDEST_OFFSET = 25  # on the log scale, no two efforts differ by more
QUICK_WORK, MOST_WORK = 1.5e8, 3e9  # see `Assembly.regression_work`: some seconds, and a few minutes
_ROWS_FOR_A_PARAMETER = 20  # the linear algebra of an item takes as long as this many rows for each of its parameters
_FIRST_VECTOR_SCALE, _FIRST_SCALE = 0.3, 0.5


@dataclass(frozen=True, repr=False)
class Settings:
    """The fields of `ZIE`, which documents them. The code under the model takes these."""

    dim: int = 32
    likelihood: Likelihood | Multinomial | None = None
    exposure: Exposure = field(default_factory=Covariates)
    priors: Mapping[str, Prior] = field(default_factory=dict)
    zero_weight: float | None = None
    _: KW_ONLY
    terms: Sequence[Term] = ()
    structure: Structure | None = None
    pooling: str = "sqrt"
    log_counts: bool = True
    intercept: bool = True
    window: int = 2
    zero_samples: int | None = None
    centre: bool | None = None


def parts_of(settings: Settings, schema: Schema | None = None) -> Parts:
    """Until there is data to decide the default likelihood, Poisson stands in for it."""
    likelihood = Poisson() if settings.likelihood is None else settings.likelihood
    of_items = () if schema is None else (schema.feature_values, schema.trait_values)
    return Parts(tuple(settings.terms), settings.structure, likelihood, settings.exposure, *of_items)


def probe_for(role: str, part: Any, covariates: np.ndarray | None, schema: Schema, dim: int) -> Probe:
    n_groups = None if schema.groups is None else len(schema.groups.levels)
    return Probe(role, part, covariates, len(schema.items), dim, n_groups, schema.feature_values)


def pooling_for(settings: Settings, schema: Schema) -> Pooling:
    counts, by_role = schema.counts, schema.covariates.items()
    amount = 1.0
    if schema.support is not None and schema.support.is_continuous and counts.log_mean is not None:
        amount = float(np.exp(np.average(counts.log_mean, weights=counts.frequency)))
    return Pooling(
        power=POOLING_POWERS[settings.pooling],
        log_counts=settings.log_counts,
        amount=amount,
        # A power of 2, because it is compiled in, and the folds of one data set should not each compile anew.
        fixed_size=2.0 ** round(np.log2(max(counts.mean_size, 1))) if settings.centre else None,
        size_centres=tuple((role, part.size_centre) for role, part in by_role if part.size_centre is not None),
        cell_positions=tuple((role, part.cell_positions) for role, part in by_role if part.cells),
    )


def learn_schema(settings: Settings, data: Any, layout: Layout) -> tuple[Schema, Rows]:
    """The schema of the training data, and its rows. The user's parts and the values are checked."""
    parts = parts_of(settings)
    schema = Schema.learn(data, layout, parts)
    rows = schema.read(data)
    _check_offsets(parts, rows)
    draft = Assembly(settings, schema)
    draft.check_own_parts(rows)
    schema = replace(schema, support=draft.evaluator.find_support(rows))
    Assembly(settings, schema).evaluator.check(rows)
    if layout.zeros_are_data and not draft.is_marginal and not parts.has_occupancy:
        schema = replace(schema, empty_rows=EmptyRows.lost_from(rows.values))
        rows = schema.complete(rows)
    # Margins that training does not need are fitted later, perhaps from a file, which holds no prior of the user's own.
    can_wait = all(type(prior) in FAMILIES.values() for prior in settings.priors.values())
    has_margins = draft.has_quick_margins and schema.counts.n_rows == len(rows)  # and so there is one host
    if parts.has_occupancy:
        _check_occupancy(schema, has_margins)
    elif schema.has_blocks and not has_margins:
        report(
            "Each smooth and group gets a scale of its own only in a matrix of moderate size, on one host. "
            "Here they share one with the other covariates."
        )
    is_linear = not has_margins or not (can_wait or draft.needs_margins(rows))
    return schema.with_expectations(rows, pooling_for(settings, schema).weigh, bool(settings.centre), is_linear), rows


def _check_occupancy(schema: Schema, has_margins: bool) -> None:
    if schema.support is not None and not schema.support.has_zero:
        raise ValueError("This likelihood never gives 0, so no visit could miss an item. Use `Covariates()` with it.")
    if not has_margins:
        raise DataError(
            "`Occupancy` fits every cell, on one host, and here that would take too long. "
            "Drop rare items, or use fewer units or covariates."
        )


def _check_offsets(parts: Parts, rows: Rows) -> None:
    for role, offset in parts.offsets.items():
        values = rows.cell_covariates.get(role, rows.covariates[role])
        if np.ptp(values) > _WIDEST_OFFSET:
            raise DataError(
                f"The offset {offset.column!r} runs from {values.min():.3g} to {values.max():.3g}, and is added to eta "
                "as it is. Take its logarithm first."
            )


def schema_with_means(settings: Settings, schema: Schema, training_data: Any) -> Schema:
    """A fit's schema. One from a file of format 1 lacks the items' means, which are then learnt again."""
    if schema.means is not None or schema.ceilings is not None or not schema.layout.zeros_are_data:
        return schema
    rows = schema.read(training_data)
    return schema.with_expectations(rows, pooling_for(settings, schema).weigh, is_centred=False, is_linear=True)


def _fingerprint(probes: list[Probe], shapes: Mapping[str, tuple[int, ...]]) -> Hashable:
    p: Any = {site: jax.ShapeDtypeStruct(shape, np.float32) for site, shape in shapes.items()}
    return tuple((probe.role, probe.fingerprint(p)) for probe in probes)


class Assembly:
    """A model on one schema.

    Args:
        margins: the model's, where the schema says that the rows' expectations are theirs.
        pooling: the default is that of the settings.

    Attributes:
        sites, dims, coords: what the parts declare, and its labels. Hyperparameters are not among them.
        evaluator: the kind that suits the program.
    """

    def __init__(
        self,
        settings: Settings,
        schema: Schema,
        margins: FittedMargins | None = None,
        pooling: Pooling | None = None,
    ) -> None:
        self.settings = settings
        self.schema = schema
        self.parts = parts_of(settings, schema)
        self.sites = declared_sites(self.parts, settings.intercept)
        if settings.centre and settings.dim and schema.ceilings is not None:
            self.sites["centring_logit"] = CENTRING
        self.dims, self.coords = label_sites(self.sites, self.parts, schema, settings.dim)
        self.shapes = {site: tuple(len(self.coords[axis]) for axis in dims) for site, dims in self.dims.items()}
        check_parameters(self.shapes, "Lower `dim`, drop rare items, or use fewer covariates or groups.")

        zero_weight = float(settings.zero_weight or schema.layout.default_zero_weight(len(schema.items)))
        # The one place that asks whether cells are predicted one by one, or a word is picked from many.
        is_multinomial = isinstance(self.parts.likelihood, Multinomial)
        program, evaluator = (MultinomialProgram, MultinomialEvaluator) if is_multinomial else (Program, Evaluator)
        self.program = program(
            self.parts.known_by(partial(_fingerprint, self._blank_probes(), self.shapes)),
            pooling or pooling_for(settings, schema),
            tuple(self.shapes.items()),
            zero_weight,
            schema.support or Support(),
        )
        self.evaluator = evaluator(self.program, schema, margins)

    @property
    def is_marginal(self) -> bool:
        """Whether the model is its own margins: no cell depends on the rest of its row, and a zero counts in full."""
        return not (self.settings.dim or self.program.pooling.size_centres or self.program.zero_weight != 1)

    def needs_margins(self, rows: Rows) -> bool:
        """Whether training on these rows does."""
        return bool(self.settings.centre or rows.mask.nnz or self.is_marginal or self.rests_on_margins)

    @property
    def rests_on_margins(self) -> bool:
        """Whether only they can learn a part of it: the scale of each smooth and group, or the units' likelihood."""
        return self.schema.has_blocks or self.parts.has_occupancy

    def parameters_of_an_item(self, with_embedding: bool = True) -> int:
        """Those of its regression, with the shared ones."""
        shapes = [
            self.shapes[name][self.dims[name][:1] == ("item",) :]
            for name, site in self.sites.items()
            if site.role != "structure" or (with_embedding and name == "embedding")
        ]
        return max(sum(map(math.prod, shapes)), 1)

    def regression_work(self, with_embedding: bool = True) -> float:
        """For a round of Newton's method on all the items. A unit takes about ten nanoseconds."""
        size, n_rows = self.parameters_of_an_item(with_embedding), self.schema.counts.n_rows or 0
        return len(self.schema.items) * size * (n_rows + _ROWS_FOR_A_PARAMETER * size)

    @property
    def has_quick_margins(self) -> bool:
        """Whether they are worth fitting before any answer has asked for them."""
        n_items, n_rows = len(self.schema.items), self.schema.counts.n_rows or 0
        is_small = n_items <= WIDE and n_items * n_rows <= MOST_KEPT_CELLS
        work = self.regression_work(False)
        is_worthwhile = work <= MOST_WORK if self.rests_on_margins else is_small and work <= QUICK_WORK
        return self.schema.layout.zeros_are_data and is_worthwhile

    @cached_property
    def priors(self) -> Priors:
        defaults = {name: site.param.prior for name, site in self.sites.items()}
        if self.evaluator.margins and self.schema.has_blocks:
            defaults |= self.evaluator.margins.learnt_priors
        given = {name: self.settings.priors.get(name, prior) for name, prior in defaults.items()}
        return Priors({site: unlabelled(prior) for site, prior in self.in_order(given).items()})

    def in_order(self, priors: Mapping[str, Any]) -> dict[str, Any]:
        """Those that have labels are joined to their sites' axes."""
        axes = {site: [self.coords[axis] for axis in dims] for site, dims in self.dims.items()}
        return {site: in_order(site, prior, axes[site]) for site, prior in priors.items()}

    @cached_property
    def hyperparameters(self) -> dict[str, Hyperparameter]:
        return find_hyperparameters(self.priors.at({}), self.shapes)

    @cached_property
    def first_scales(self) -> Scales:
        """Where the search for prior scales starts."""
        # A pooling that divides by more than the square root needs longer vectors for the same eta.
        stretch = max(self.schema.counts.mean_size, 1) ** ((self.program.pooling.power - 0.5) / 2)
        scales = {}
        for site, name in self.priors.scale_names.items():
            if 0 not in self.shapes[site]:
                scales[name] = _FIRST_VECTOR_SCALE * stretch if "dim" in self.dims[site] else _FIRST_SCALE
        return scales

    def check_own_parts(self, rows: Rows) -> None:
        """Try them on covariates like those of these rows."""
        p = {site: jax.device_put(np.ones(shape, np.float32)) for site, shape in self.shapes.items()}
        for probe in self.probes(rows):
            probe.check(p)

    def probes(self, rows: Rows) -> Iterator[Probe]:
        """One for each of the user's own parts."""
        for role, part in self.parts.own.items():
            grid = self._covariate_grid(role, rows) if role in rows.covariates else None
            yield probe_for(role, part, grid, self.schema, self.settings.dim)

    def _blank_probes(self) -> list[Probe]:
        """Like `probes`, with covariates that do not depend on any rows."""
        probes = []
        for role, part in self.parts.own.items():
            taken = self.schema.covariates.get(role)
            grid = None if taken is None else covariate_grid(np.zeros((1, len(taken.names))), has_row_size=False)
            probes.append(probe_for(role, part, grid, self.schema, self.settings.dim))
        return probes

    def _covariate_grid(self, role: str, rows: Rows) -> np.ndarray:
        covariates, taken = rows.covariates[role], self.schema.covariates[role]
        if taken.cells:
            row = np.arange(len(rows))
            one_cell_each = rows.cell_covariates[role][row, row % rows.n_items]
            covariates = np.asarray(with_cell_covariates(covariates, one_cell_each, taken.cell_positions))
        return covariate_grid(covariates, taken.size_centre is not None)
