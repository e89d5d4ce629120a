"""What covariates add to eta."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ppl_inference.arguments import check_choice
from ppl_models.core.priors import Param
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.exposure import as_columns


@saved_as("effects")
@dataclass(frozen=True)
class Effects:
    """A regression in eta: each item has a slope on each covariate, shrunk to one that the items share.

    Numbers are standardised, and a category gets an indicator for each level. `fit.effects()` reports the slopes.

    Args:
        columns: covariates of the rows, or of the cells, such as a price. The default is every covariate of the rows
            but the unit and those that an `Offset` takes.
        missing: "error", or "indicator" to fill a gap in a row's covariate with the training mean and flag it.
    """

    columns: Sequence[Hashable] | None = None
    _: KW_ONLY
    missing: str = "error"
    params = MappingProxyType(
        {
            "shared_effects": Param(dist.Normal(0.0, 2.0), dims=("covariate",)),
            "effect_deviations": Param(dims=("item", "covariate")),
        }
    )

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("error", "indicator"))
        object.__setattr__(self, "columns", as_columns(self.columns))

    def eta(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> Array:
        """What the covariates add to eta.

        Args:
            item: the position of each cell's item.
            covariates: each cell's encoded covariates, along one more axis.
            p: the parameters' values, by name.

        Returns:
            An array that broadcasts against the cells.
        """
        slopes = p["shared_effects"] + p["effect_deviations"]
        return jnp.einsum("...c,...c", covariates, slopes[item])


@saved_as("offset")
@dataclass(frozen=True)
class Offset:
    """A covariate that is added to eta as it is. With a log link, the log of the effort turns counts into rates.

    Args:
        column: a number for each row or cell. It is not standardised, and no logarithm is taken for you.
    """

    column: Hashable
    params = MappingProxyType[str, Param]({})
    standardize = False

    def __post_init__(self) -> None:
        if self.column is None or not isinstance(self.column, Hashable):
            raise TypeError(f"`Offset` takes the name of one covariate, not {self.column!r:.40}.")

    @property
    def columns(self) -> tuple[Hashable]:
        """The one covariate that it takes."""
        return (self.column,)

    def eta(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> Array:
        """What the offset adds to eta.

        Args:
            item, covariates, p: as for `Effects.eta`.

        Returns:
            The covariate itself.
        """
        return covariates[..., 0]
