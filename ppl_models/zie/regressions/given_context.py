"""Each item's regression on the rest of its row too, with the context vectors that a fit has learnt."""

from functools import cached_property

import numpy as np
import numpyro.distributions as dist

from ppl_inference.posterior import Posterior, Sites, Start
from ppl_models.core.priors import Prior
from ppl_models.zie.regressions.blocks import RestOfRow
from ppl_models.zie.regressions.by_item import RegressionFit
from ppl_models.zie.regressions.sampled import SampledRegressions
from ppl_models.zie.training import single_cells
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.reading import TrainingData


class GivenContext(SampledRegressions):
    """The pooled context and the row's size are more covariates.

    Args:
        posterior, vectors, prior_scales: the conditional model's.
    """

    def __init__(
        self,
        bound: BoundModel,
        training: TrainingData,
        stored: RegressionFit | None,
        seed: int,
        posterior: Posterior,
        vectors: Sites,
        prior_scales: dict[str, float],
    ) -> None:
        super().__init__(bound, training, stored, seed)
        self._posterior = posterior
        self._tables = vectors
        self._scales = prior_scales

    @property
    def table_sites(self) -> list[str]:
        of_exposure = [name for name, site in self.bound.sites.items() if site.role == "exposure"]
        return of_exposure if self.bound.settings.centre else [*of_exposure, "effect_deviations"]

    @cached_property
    def fixed(self) -> Sites:
        """The structure's sites. A built-in one adds its site "embedding" to the embeddings, so that is fitted."""
        free = [] if "structure" in self.bound.parts.own else ["embedding"]
        of_structure = [
            name for name, site in self.bound.sites.items() if site.role == "structure" and name not in free
        ]
        return self.bound.program.empty_sites | {site: self._posterior.point[site] for site in of_structure}

    def context(self, chosen: np.ndarray) -> RestOfRow:
        shares = single_cells.shares(self.bound.program.pooling, self.rows, chosen, self.fixed)
        weight, presence, centre = (table[:, self.items] for table in shares)
        contexts = self._contexts
        size = np.maximum(contexts.size[chosen, None] - presence, 0)
        expected_size = None if contexts.expected_size is None else contexts.expected_size[chosen, None]
        at_group = None if contexts.groups is None else contexts.groups[chosen, None]
        tables = (single_cells.vectors_of(table, self.items[None], at_group) for table in self._vectors)
        return RestOfRow(contexts.pooled[chosen], weight - centre, size, expected_size, *tables)

    def default_prior(self, site: str) -> Prior | None:
        return None if site == "embedding" else super().default_prior(site)

    def own_prior(self, site: str) -> Prior:
        return dist.Normal(0.0, self._scales[site]) if site in self._scales else super().own_prior(site)

    def first_values(self) -> Start:
        point = self._posterior.point
        return Start(
            {site: values for site, values in point.items() if site in self.shapes or site not in self.bound.sites},
            {},
        )

    @cached_property
    def _vectors(self) -> tuple[np.ndarray, np.ndarray]:
        fitted_again = self._posterior.point["embedding"] if "embedding" in self.shapes else 0
        return self._tables["context"], self._tables["embedding"] - fitted_again

    @cached_property
    def _contexts(self) -> single_cells.PooledRows:
        return single_cells.contexts_of(self.bound.program.pooling, self.rows, self._vectors[0], self.fixed)
