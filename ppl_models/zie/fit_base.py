"""What the methods of a fitted zero-inflated embedding have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ppl_inference.methods import EM, MAP, NUTS, SVI
from ppl_inference.posterior import Sites
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions
from ppl_models.fitting.base import Fit
from ppl_models.fitting.summaries import CorpusSummary, MatrixSummary, require_data
from ppl_models.zie.assembly import Assembly, schema_with_means
from ppl_models.zie.evaluate import Evaluator
from ppl_models.zie.posterior import Estimate

Data = Interactions | Corpus
_PREDICTIVE_DRAWS = 32


@dataclass(frozen=True, eq=False, repr=False)
class FitBase(Fit):
    """The fields of `ZIEFit`, which documents them."""

    model: Any
    method: MAP | EM | SVI | NUTS
    seed: int
    trained_on: Data | MatrixSummary | CorpusSummary
    history: pd.DataFrame
    stop_reason: str
    prior_scales: dict[str, float]
    estimate: Estimate

    @property
    def data(self) -> Data:
        """The training data, with only the covariates that were used. A fit saved with `data=False` has none."""
        return require_data(self.trained_on)

    @cached_property
    def assembly(self) -> Assembly:
        """Internal: the model on the training data's schema. It needs the user's own parts."""
        return Assembly(self.model, schema_with_means(self.model, self.estimate.schema, self.trained_on))

    @property
    def evaluator(self) -> Evaluator:
        """Internal: reads new data, and evaluates the program on it."""
        return self.assembly.evaluator.with_progress(self.method.progress)

    @property
    def predictive_draws(self) -> list[Sites]:
        """Internal: the values of the parameters that predictions are averaged over."""
        return list(self.estimate.posterior.thinned(_PREDICTIVE_DRAWS))
