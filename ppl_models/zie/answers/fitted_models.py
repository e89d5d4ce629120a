"""The three models behind one fit, and which of them an answer reads. Each is made when it is first needed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_inference.posterior import Sites
from ppl_inference.runtime.executors import one_blas_thread
from ppl_models.core.errors import MissingData, MissingPart, quietly
from ppl_models.core.priors import FAMILIES, check_priors
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie.answers.associations import any_association
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.parts.exposure import Always
from ppl_models.zie.regressions import loadings
from ppl_models.zie.regressions.by_item import RegressionFit, Unavailable
from ppl_models.zie.regressions.copula import Copula
from ppl_models.zie.regressions.given_context import GivenContext
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.regressions.priors import Population
from ppl_models.zie.regressions.sampled import SampledRegressions
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.evaluate import PREDICTIVE_DRAWS, Evaluator
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.reading import TrainingData
from ppl_models.zie.training.settings import ModelSettings
from ppl_models.zie.training.start import kept_scales

NO_REGRESSIONS = (MissingData, MissingPart, Unavailable)  # why a fit may have only its conditional model
_LEAST_PRODUCT = 0.005  # vectors whose inner products are smaller change no prediction


@dataclass(frozen=True, eq=False)
class FittedModels:
    """The conditional model, the margins, and the regressions given the context.

    `evaluator` and `predictive_draws` are the conditional model's. The margins have the same two.
    """

    settings: ModelSettings
    learnt: Learnt
    trained_on: Any
    prior_scales: dict[str, float]
    seed: int

    @cached_property
    def training(self) -> TrainingData:
        return TrainingData(self.trained_on, self.learnt.encoder)

    @cached_property
    def bound(self) -> BoundModel:
        """The conditional model."""
        encoder = self.learnt.encoder
        reads_margins = self.settings.margins_first and encoder.layout.zeros_are_data
        return BoundModel(self.settings, encoder, self.margins if reads_margins else None)

    @property
    def evaluator(self) -> Evaluator:
        return self.bound.evaluator

    @property
    def evaluator_of_method(self) -> Evaluator:
        """One that needs no draws of the margins. It goes with `conditional_draws`."""
        if not self.is_own_margins:
            return self.evaluator
        margins = Margins(self.settings, self.training, self.learnt.margins, self.seed)
        return BoundModel(self.settings, self.learnt.encoder, margins).evaluator

    @property
    def is_own_margins(self) -> bool:
        """Whether the three models are one, whose predictions average over its draws."""
        return self.settings.margins_first and self.bound.is_own_margins

    @property
    def priors(self) -> dict[str, Any]:
        """Those that the model was fitted with."""
        if self.is_own_margins:
            return self.margins.priors
        check_priors(self.settings.priors, list(self.bound.sites))  # a file may have lacked one
        return self.bound.priors.at(self.bound.first_scales | kept_scales(self.prior_scales, self.bound))

    @property
    def rows(self) -> Rows:
        """The training rows, as the model was fitted to them."""
        return self.margins.rows if self.is_own_margins else self.evaluator.complete(self.training.rows)

    @property
    def predictive_draws(self) -> list[Sites]:
        return self.margins.predictive_draws if self.is_own_margins else self.conditional_draws

    @property
    def conditional_draws(self) -> list[Sites]:
        """What the method itself gave."""
        return list(self.learnt.posterior.thinned(PREDICTIVE_DRAWS))

    @cached_property
    def margins(self) -> Margins:
        self._require_matrix()
        return Margins(self.settings, self.training, self.learnt.margins, self.seed, answers_known_cells=True)

    @cached_property
    def given_context(self) -> GivenContext:
        self._require_matrix()
        learnt = self.learnt
        return GivenContext(
            self.bound,
            self.training,
            learnt.given_context,
            self.seed,
            learnt.posterior,
            learnt.vector_tables,
            self.prior_scales,
        )

    @property
    def of_exposure(self) -> SampledRegressions:
        """Those that answer for exposure, which is what the embedding cannot explain."""
        is_of_margins = self.bound.is_own_margins or self.bound.parts.has_occupancy or self.learnt.has_only_margins
        return self.margins if is_of_margins else self.given_context

    @property
    def of_effects(self) -> SampledRegressions:
        """Those that answer for the effects, and for the model as a whole."""
        if self.settings.centre is None or self.learnt.has_only_margins:
            return self.of_exposure
        return self.margins if self.settings.centre or self.bound.is_own_margins else self.given_context

    def of_role(self, role: str) -> SampledRegressions:
        return self.of_exposure if role == "exposure" else self.of_effects

    @property
    def read_by_tables(self) -> list[SampledRegressions]:
        parts = self.bound.parts
        roles = [parts.effects_role] if parts.effects_role else []
        roles += [] if isinstance(parts.exposure, Always) else ["exposure"]
        return list(dict.fromkeys(map(self.of_role, roles)))

    def _require_matrix(self) -> None:
        if not self.learnt.encoder.layout.zeros_are_data:
            raise Unavailable("That is for a fit to a matrix. A model of text does not weigh its zeros as data.")

    @cached_property
    def copula(self) -> Copula:
        margins = self.margins
        if margins.fitted.loadings is not None:
            return Copula(margins.fitted.loadings, margins.fitted.occupancy_loadings)
        with one_blas_thread():
            of_occupancy = loadings.of_occupancy(margins) if margins.bound.parts.has_occupancy else None
            return Copula(loadings.of_rows(margins), of_occupancy)

    @cached_property
    def has_signal(self) -> bool:
        """Whether the vectors can mean anything: they are not all near 0, and some frequent items go together."""
        tables = self.learnt.vector_tables
        if np.prod([np.linalg.norm(tables[name], axis=-1).max() for name in ("embedding", "context")]) < _LEAST_PRODUCT:
            return False
        if isinstance(self.trained_on, MatrixSummary):
            return self.trained_on.has_signal
        with suppress(*NO_REGRESSIONS), quietly():
            return any_association(self.margins, self.learnt.encoder)
        return True

    def as_known(self) -> Learnt:
        """With any draws that have been made since the fit. Nothing is computed."""
        made = {name: vars(self)[name].as_known for name in ("margins", "given_context") if name in vars(self)}
        return replace(self.learnt, **made)

    def to_save(self) -> Learnt:
        """With the margins' mode too, for a file that will lack one of their priors and so could not find it."""
        known = self.as_known()
        of_margins = (x for site, x in self.settings.priors.items() if "dim" not in self.learnt.dims.get(site, ()))
        with suppress(*NO_REGRESSIONS):
            if (
                any(type(prior) not in (*FAMILIES.values(), Population) for prior in of_margins)
                and self.margins.is_quick
            ):
                return replace(known, margins=known.margins or self.margins.fitted)
        return known

    def without_data(self) -> Learnt:
        """With all the draws that a fit could not make later, if they are quick."""
        given_context = self._given_context_to_keep()
        margins = self.margins_to_keep()
        return replace(
            self.learnt,
            margins=margins and replace(margins, chains=None),  # only calls that need the data read these
            given_context=given_context and replace(given_context, chains=None),
        )

    def margins_to_keep(self) -> RegressionFit | None:
        """With their draws, if those are quick."""
        with suppress(*NO_REGRESSIONS):
            if self.margins.is_quick:
                of_rows, of_occupancy = self.copula
                return replace(self.margins.with_draws, loadings=of_rows, occupancy_loadings=of_occupancy)
        return self.as_known().margins

    def _given_context_to_keep(self) -> RegressionFit | None:
        """Likewise, if any table reads them."""
        with suppress(*NO_REGRESSIONS):
            if self.given_context in self.read_by_tables and self.given_context.is_quick:
                return self.given_context.sampled
        return self.as_known().given_context
