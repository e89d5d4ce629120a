"""Each item's regression on the rest of its row too, with the context vectors that a fit has learnt."""

from functools import cached_property

import numpy as np
import numpyro.distributions as dist

from ppl_inference.posterior import Posterior, Sites, Start
from ppl_models.core.priors import Prior
from ppl_models.zie.regressions.blocks import RestOfRow
from ppl_models.zie.regressions.by_item import RegressionFit, Regressions
from ppl_models.zie.training import single_cells
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.reading import TrainingData


class GivenContext(Regressions):
    """The pooled context and the row's size are more covariates.

    Args:
        posterior, vectors, prior_scales: the conditional model's.
        is_sampled: whether that was fitted by NUTS. Its draws are then these regressions' too, and so is every prior.
    """

    def __init__(
        self,
        bound: BoundModel,
        training: TrainingData,
        stored: RegressionFit | None,
        posterior: Posterior,
        vectors: Sites,
        prior_scales: dict[str, float],
        is_sampled: bool,
    ) -> None:
        super().__init__(bound, training, stored)
        self._posterior = posterior
        self._tables = vectors
        self._scales = prior_scales
        self._is_sampled = is_sampled

    @cached_property
    def fixed(self) -> Sites:
        """The structure's sites. A built-in one adds its site "embedding" to the embeddings, so that is fitted."""
        free = [] if "structure" in self.bound.parts.own else ["embedding"]
        of_structure = [
            name for name, site in self.bound.sites.items() if site.role == "structure" and name not in free
        ]
        return self.bound.program.empty_sites | {site: self._posterior.point[site] for site in of_structure}

    @property
    def chains(self) -> Posterior | None:
        return self._posterior if self._is_sampled else None

    def context(self, chosen: np.ndarray, values: np.ndarray, is_unknown: np.ndarray) -> RestOfRow:
        weight, presence = self.bound.program.pooling.weigh(values), values > 0
        if is_unknown.any():
            weight, presence = np.where(
                is_unknown, self.rows.expected.table(chosen)[..., self.items], (weight, presence)
            )
        pooled, size, _, _, groups = self._contexts
        at_group = None if groups is None else groups[chosen, None]
        tables = (single_cells.vectors_of(table, self.items[None], at_group) for table in self._vectors)
        return RestOfRow(pooled[chosen], weight, np.maximum(size[chosen, None] - presence, 0), *tables)

    def default_prior(self, site: str) -> Prior | None:
        return None if self._is_sampled or site == "embedding" else super().default_prior(site)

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
        return single_cells.contexts_of(self.bound.program.pooling, self.rows, self._vectors[0], {})
