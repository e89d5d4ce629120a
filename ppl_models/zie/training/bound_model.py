"""A model's settings on the items and covariates of one data set: its sites, its priors and its program."""

from collections.abc import Hashable, Iterator, Mapping
from copy import copy
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from ppl_inference.svi.loop import Scales
from ppl_models.core.errors import check_parameters
from ppl_models.core.priors import Hyperparameter, Prior, find_hyperparameters, in_order, unlabelled
from ppl_models.zie.parts.likelihoods import Multinomial
from ppl_models.zie.parts.probes import Probe, covariate_grid
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.evaluate import Evaluator, FittedMargins
from ppl_models.zie.training.layouts.cells import Pooling, with_cell_covariates
from ppl_models.zie.training.layouts.encoder import Encoder
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.multinomial import MultinomialEvaluator, MultinomialProgram
from ppl_models.zie.training.settings import ModelSettings, parts_of, pooling_for
from ppl_models.zie.training.sites import CENTRING, Dims, Priors, declared_sites, hyperparameter_dims, label_sites

_FIRST_VECTOR_SCALE = 0.3
_FIRST_SCALE = 0.5


def probe_for(role: str, part: Any, covariates: np.ndarray | None, encoder: Encoder, dim: int) -> Probe:
    n_groups = None if encoder.groups is None else len(encoder.groups.levels)
    return Probe(role, part, covariates, len(encoder.items), dim, n_groups, encoder.feature_values)


def _fingerprint(probes: list[Probe], shapes: Mapping[str, tuple[int, ...]]) -> Hashable:
    p: Any = {site: jax.ShapeDtypeStruct(shape, np.float32) for site, shape in shapes.items()}
    return tuple((probe.role, probe.fingerprint(p)) for probe in probes)


class BoundModel:
    """A model, with the shapes and labels that one data set gives it.

    Args:
        margins: the model's, if the rows' expectations are theirs.
        pooling: the default is that of the settings.

    Attributes:
        sites, dims, coords: what the parts declare, and its labels. Hyperparameters are not among them.
        evaluator: the kind that suits the program.
    """

    def __init__(
        self,
        settings: ModelSettings,
        encoder: Encoder,
        margins: FittedMargins | None = None,
        pooling: Pooling | None = None,
    ) -> None:
        self.settings = settings
        self.encoder = encoder
        self.parts = parts_of(settings, encoder)
        self.sites = declared_sites(self.parts, settings.intercept)
        if settings.centre and settings.dim and settings.margins_first:
            self.sites["centring_logit"] = CENTRING
        self.dims, self.coords = label_sites(self.sites, self.parts, encoder, settings.dim)
        self.shapes = {site: tuple(len(self.coords[axis]) for axis in dims) for site, dims in self.dims.items()}
        check_parameters(self.shapes, "Lower `dim`, drop rare items, or use fewer covariates or groups.")

        zero_weight = float(settings.zero_weight or encoder.layout.default_zero_weight(len(encoder.items)))
        # The one place that asks whether cells are predicted one by one, or a word is picked from many.
        is_multinomial = isinstance(self.parts.likelihood, Multinomial)
        program, evaluator = (
            (MultinomialProgram, MultinomialEvaluator) if is_multinomial else (BatchedProgram, Evaluator)
        )
        self.program = program(
            self.parts.known_by(partial(_fingerprint, self._blank_probes(), self.shapes)),
            pooling or pooling_for(settings, encoder),
            tuple(self.shapes.items()),
            zero_weight,
            encoder.support,
        )
        self.evaluator = evaluator(self.program, encoder, margins)

    @property
    def is_own_margins(self) -> bool:
        """Whether no cell depends on the rest of its row, and a zero counts in full."""
        depends_on_row = self.settings.dim or self.program.pooling.size_centres
        return self.encoder.layout.zeros_are_data and not depends_on_row and self.program.zero_weight == 1

    def with_priors(self, priors: Mapping[str, Prior]) -> "BoundModel":
        """The same model, with these priors where the user gave none."""
        settings = copy(self.settings)
        vars(settings)["priors"] = {**priors, **settings.priors}
        return BoundModel(settings, self.encoder, self.evaluator.margins)

    @cached_property
    def priors(self) -> Priors:
        defaults = {name: site.param.prior for name, site in self.sites.items()}
        if self.evaluator.margins and self.encoder.has_blocks:
            defaults |= self.evaluator.margins.block_priors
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
    def all_dims(self) -> Dims:
        """The axes of the declared sites, and of each hyperparameter that runs along its site's."""
        dims = dict(self.dims)
        for name, hyperparameter in self.hyperparameters.items():
            axes = hyperparameter_dims(hyperparameter.shape, self.dims[hyperparameter.site], self.coords)
            if axes is not None:
                dims[name] = axes
        return dims

    @cached_property
    def first_scales(self) -> Scales:
        """Where the search for prior scales starts."""
        # A pooling that divides by more than the square root needs longer vectors for the same eta.
        stretch = max(self.encoder.counts.mean_size, 1) ** ((self.program.pooling.power - 0.5) / 2)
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
            yield probe_for(role, part, grid, self.encoder, self.settings.dim)

    def _blank_probes(self) -> list[Probe]:
        """Like `probes`, with covariates that do not depend on any rows."""
        probes = []
        for role, part in self.parts.own.items():
            taken = self.encoder.covariates.get(role)
            grid = None if taken is None else covariate_grid(np.zeros((1, len(taken.names))), has_row_size=False)
            probes.append(probe_for(role, part, grid, self.encoder, self.settings.dim))
        return probes

    def _covariate_grid(self, role: str, rows: Rows) -> np.ndarray:
        covariates = rows.covariates[role]
        taken = self.encoder.covariates[role]
        if taken.cells:
            row = np.arange(len(rows))
            one_cell_each = rows.cell_covariates[role][row, row % rows.n_items]
            covariates = np.asarray(with_cell_covariates(covariates, one_cell_each, taken.cell_positions))
        return covariate_grid(covariates, taken.size_centre is not None)
