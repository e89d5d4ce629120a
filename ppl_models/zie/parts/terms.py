"""What covariates add to eta."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_inference.arguments import check_choice
from ppl_models.core.priors import Param
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.exposure import as_columns, as_columns_or_formula

SHARED_SCALE = 2.0
SHARED_EFFECTS = Param(dist.Normal(0.0, SHARED_SCALE), dims=("covariate",))
_TRAIT_EFFECTS = Param(dist.Normal(0.0, 1.0), dims=("trait", "covariate"))


@saved_as("effects")
@dataclass(frozen=True)
class Effects:
    """A regression in eta: each item has a slope on each covariate, shrunk to one that the items share.

    Numbers are standardised. In a list of columns, a category gets an indicator for each level. `fit.effects()`
    reports the slopes.

    Args:
        columns: covariates of the rows, or of the cells, such as a price. Give a list, or a formula such as
            "~ s(date) + habitat * duration + (1|observer)". The default is every covariate of the rows but the unit
            and those that an `Offset` takes.
        missing: "error", or "indicator" to fill a gap in a row's covariate with the training mean and flag it.
        traits: columns of the data's `item_features`. An item's slopes are then shrunk to a regression on its traits,
            which `fit.trait_effects()` reports.
    """

    columns: Sequence[Hashable] | str | None = None
    _: KW_ONLY
    missing: str = "error"
    traits: Sequence[Hashable] | None = None

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("error", "indicator"))
        object.__setattr__(self, "columns", as_columns_or_formula(self.columns))
        object.__setattr__(self, "traits", as_columns(self.traits) or None)

    @property
    def params(self) -> Mapping[str, Param]:
        """Its sites."""
        params = {"shared_effects": SHARED_EFFECTS, "effect_deviations": Param(dims=("item", "covariate"))}
        return params if self.traits is None else params | {"trait_effects": _TRAIT_EFFECTS}

    def eta(self, item: Array, covariates: Array, p: Mapping[str, Array], traits: Any = None) -> Array:
        """What the covariates add to eta.

        Args:
            item: the position of each cell's item.
            covariates: each cell's encoded covariates, along one more axis.
            p: the parameters' values, by name.
            traits: the items by their encoded traits, if the term has any.

        Returns:
            An array that broadcasts against the cells.
        """
        return jnp.einsum("...c,...c", covariates, item_slopes(p.__getitem__, traits)[item])


def item_slopes(value_of: Callable[[str], Any], traits: np.ndarray | None) -> Any:
    """(..., items, covariates). Traits act on the first columns, which are all but those of smooths and groups."""
    slopes = value_of("shared_effects")[..., None, :] + value_of("effect_deviations")
    if traits is None:
        return slopes
    by_trait = value_of("trait_effects")
    return slopes + traits @ (by_trait @ np.eye(by_trait.shape[-1], slopes.shape[-1], dtype=np.float32))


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
