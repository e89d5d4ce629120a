"""The three models behind one fit, and which of them an answer reads. Each is made when it is first needed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_inference.methods import NUTS, Method
from ppl_inference.posterior import Sites
from ppl_models.core.errors import MissingData, MissingPart, quietly
from ppl_models.core.priors import FAMILIES
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie.answers.associations import any_association
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.parts.exposure import Always
from ppl_models.zie.regressions import copula
from ppl_models.zie.regressions.by_item import RegressionFit, Regressions, Unavailable
from ppl_models.zie.regressions.given_context import GivenContext
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.evaluate import PREDICTIVE_DRAWS, Evaluator
from ppl_models.zie.training.reading import TrainingData
from ppl_models.zie.training.settings import ModelSettings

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
    method: Method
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
    def predictive_draws(self) -> list[Sites]:
        return list(self.learnt.posterior.thinned(PREDICTIVE_DRAWS))

    @cached_property
    def margins(self) -> Margins:
        if not self.learnt.encoder.layout.zeros_are_data:
            raise Unavailable("That is for a fit to a matrix. A model of text does not weigh its zeros as data.")
        return Margins(self.settings, self.training, self.learnt.margins, self.method, self.seed)

    @property
    def has_marginal_effects(self) -> bool:
        """Whether the effects are the margins', and not conditional on the other items."""
        return bool(self.settings.centre) or self.bound.is_own_margins or self.bound.parts.has_occupancy

    @property
    def has_margins(self) -> bool:
        """Whether the fit holds them, or they can be fitted now."""
        with suppress(*NO_REGRESSIONS):
            return self.margins.fitted is not None
        return False

    @cached_property
    def regressions(self) -> Regressions:
        """Those whose draws the tables of effects summarise."""
        if not self.learnt.encoder.layout.zeros_are_data or self.has_marginal_effects:
            return self.margins
        learnt = self.learnt
        return GivenContext(
            self.bound,
            self.training,
            learnt.given_context,
            learnt.posterior,
            learnt.vector_tables,
            self.prior_scales,
            is_sampled=isinstance(self.method, NUTS),
        )

    @cached_property
    def loadings(self) -> np.ndarray:
        """Those of the copula."""
        loadings = self.margins.fitted.loadings
        return copula.fit_loadings(self.margins) if loadings is None else loadings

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

    def mode_to_keep(self) -> RegressionFit | None:
        """That of the margins, for a file that will lack one of their priors and so could not find it."""
        of_margins = (x for site, x in self.settings.priors.items() if "dim" not in self.learnt.dims.get(site, ()))
        with suppress(*NO_REGRESSIONS):
            if any(type(prior) not in FAMILIES.values() for prior in of_margins) and self.margins.is_quick:
                return self.margins.fitted
        return self.learnt.margins

    def margins_to_keep(self) -> RegressionFit | None:
        """For a fit that could not fit them later, if they are quick."""
        with suppress(*NO_REGRESSIONS):
            if self.margins.is_quick:
                return replace(self.margins.complete, loadings=self.loadings)
        return self.learnt.margins

    def given_context_to_keep(self) -> RegressionFit | None:
        """Likewise, if any table reads them."""
        has_tables = self.settings.terms or not isinstance(self.settings.exposure, Always)
        with suppress(*NO_REGRESSIONS):
            if has_tables and not self.has_marginal_effects and self.regressions.is_quick:
                return self.regressions.solved
        return None
