"""The posteriors of one fit, and which of them an answer reads. Each is made when it is first needed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl_inference.methods import NUTS, Method
from ppl_inference.posterior import Sites
from ppl_models.core.errors import MissingData, MissingPart, quietly
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie import copula
from ppl_models.zie.answers.associations import any_association
from ppl_models.zie.assembly import Assembly, Settings, schema_with_means
from ppl_models.zie.evaluate import Evaluator
from ppl_models.zie.margins import Margins
from ppl_models.zie.parts.exposure import Always
from ppl_models.zie.posterior import PREDICTIVE_DRAWS, Estimate, RegressionFit
from ppl_models.zie.regressions import GivenOthers, Regressions, Unavailable

NO_REGRESSIONS = (MissingData, MissingPart, Unavailable)  # why a fit may have only its conditional model
_LEAST_PRODUCT = 0.005  # vectors whose inner products are smaller change no prediction


@dataclass(frozen=True, eq=False)
class Posteriors:
    """`evaluator` and `predictive_draws` are the conditional model's. The margins have the same two."""

    settings: Settings
    estimate: Estimate
    trained_on: Any
    prior_scales: dict[str, float]
    method: Method
    seed: int

    @cached_property
    def assembly(self) -> Assembly:
        schema = schema_with_means(self.settings, self.estimate.schema, self.trained_on)
        return Assembly(self.settings, schema, None if schema.ceilings is None else self.margins)

    @property
    def evaluator(self) -> Evaluator:
        return self.assembly.evaluator

    @property
    def predictive_draws(self) -> list[Sites]:
        return list(self.estimate.posterior.thinned(PREDICTIVE_DRAWS))

    @cached_property
    def margins(self) -> Margins:
        schema = self.estimate.schema
        if not schema.layout.zeros_are_data:
            raise Unavailable("That is for a fit to a matrix. A model of text does not weigh its zeros as data.")
        return Margins(self.settings, schema, self.trained_on, self.estimate.margins, (self.method, self.seed, None))

    @property
    def has_marginal_effects(self) -> bool:
        """Whether the effects are the margins', and not conditional on the other items."""
        return bool(self.settings.centre) or self.assembly.is_marginal or self.assembly.parts.has_occupancy

    @property
    def can_fit_margins(self) -> bool:
        """Quickly, where the fit does not hold them."""
        with suppress(*NO_REGRESSIONS):
            return self.margins.is_quick and self.margins.fitted is not None
        return False

    @cached_property
    def regressions(self) -> Regressions:
        """Those whose draws the tables of effects summarise."""
        if not self.estimate.schema.layout.zeros_are_data or self.has_marginal_effects:
            return self.margins
        is_sampled = isinstance(self.method, NUTS)
        return GivenOthers(self.assembly, self.trained_on, self.estimate, self.prior_scales, is_sampled)

    @cached_property
    def loadings(self) -> np.ndarray:
        """Those of the copula."""
        loadings = self.margins.fitted.loadings
        return copula.fit_loadings(self.margins) if loadings is None else loadings

    @cached_property
    def has_signal(self) -> bool:
        """Whether the vectors can mean anything: they are not all near 0, and some frequent items go together."""
        tables = self.estimate.vector_tables
        if np.prod([np.linalg.norm(tables[name], axis=-1).max() for name in ("embedding", "context")]) < _LEAST_PRODUCT:
            return False
        if isinstance(self.trained_on, MatrixSummary):
            return self.trained_on.has_signal
        with suppress(*NO_REGRESSIONS), quietly():
            return any_association(self.margins, self.estimate.schema)
        return True

    def margins_to_keep(self) -> RegressionFit | None:
        """For a fit that could not fit them later, if they are quick."""
        with suppress(*NO_REGRESSIONS):
            if self.margins.is_quick:
                return replace(self.margins.complete, loadings=self.loadings)
        return self.estimate.margins

    def given_others_to_keep(self) -> RegressionFit | None:
        """Likewise, if any table reads them."""
        has_tables = self.settings.terms or not isinstance(self.settings.exposure, Always)
        with suppress(*NO_REGRESSIONS):
            if has_tables and not self.has_marginal_effects and self.regressions.is_quick:
                return self.regressions.solved
        return None
