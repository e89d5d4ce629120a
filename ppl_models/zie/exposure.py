"""Whether a cell had the chance to be non-zero."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Protocol

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from ppl_inference.settings import check_choice
from ppl_models.params import Param
from ppl_models.storage import storable

_INTERCEPT = Param(dist.Normal(0.0, 3.0), dims=("item",))


class Exposure(Protocol):
    """The contract of an exposure model, built in or the user's own.

    It may also have the attributes of `Covariates`, to say which covariates it gets and how. Without them it
    gets every column, and not the row's size.
    """

    @property
    def params(self) -> Mapping[str, Param]: ...

    def logits(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> Array:
        """Logits that broadcast against the cells. So do `item`, and `covariates` but for its last axis."""


@storable
@dataclass(frozen=True)
class Always:
    """Every cell is exposed, and the program has no indicator: the plain exponential family embedding."""

    params = MappingProxyType[str, Param]({})
    columns = ()


@storable
@dataclass(frozen=True)
class PerItem:
    """Each item has one exposure probability: the paper's ZIE-0."""

    params = MappingProxyType({"exposure_intercept": _INTERCEPT})
    columns = ()

    def logits(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> Array:
        return p["exposure_intercept"][item]


@storable
@dataclass(frozen=True)
class Covariates:
    """A logistic regression for each item on the row's covariates: the paper's ZIE-cov.

    Numbers are standardised, and a category gets an indicator for each level.

    Args:
        columns: which covariates to use. The default is all of a matrix's, or a corpus's tags. A corpus's
            metadata is used where it is named.
        row_size: for a matrix, add log(1 + the number of other items in the row) as a covariate.
        missing: "error", or "indicator" to fill a gap with the training mean and flag it.
    """

    columns: Sequence[Hashable] | None = None
    _: KW_ONLY
    row_size: bool = True
    missing: str = "error"
    params = MappingProxyType(
        {"exposure_intercept": _INTERCEPT, "exposure_weights": Param(dist.Normal(0.0, 1.0), dims=("item", "covariate"))}
    )

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("error", "indicator"))
        if self.columns is not None:
            columns = [self.columns] if isinstance(self.columns, str) else self.columns
            object.__setattr__(self, "columns", tuple(dict.fromkeys(columns)))

    def logits(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> Array:
        return p["exposure_intercept"][item] + jnp.einsum("...c,...c", covariates, p["exposure_weights"][item])
