"""Whether a cell had the chance to be non-zero."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from pandas.api.types import is_hashable

from ppl_inference.arguments import check_choice, check_flag
from ppl_models.core.labels import one_or_many
from ppl_models.core.priors import Param
from ppl_models.storage.records import saved_as

INTERCEPT = Param(dist.Normal(0.0, 3.0), dims=("item",))


@saved_as("always exposed")
@dataclass(frozen=True)
class Always:
    """Every cell is exposed, and the program has no indicator: the plain exponential family embedding."""

    params = MappingProxyType[str, Param]({})
    columns = ()

    def logits(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> None:
        """The log-odds of exposure.

        Args:
            item, covariates, p: as for `Covariates.logits`. They are not used.

        Returns:
            None, which stands for certainty.
        """
        return


@saved_as("exposure per item")
@dataclass(frozen=True)
class PerItem:
    """Each item has one exposure probability: the paper's ZIE-0."""

    params = MappingProxyType({"exposure_intercept": INTERCEPT})
    columns = ()

    def logits(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> Array:
        """The log-odds of exposure.

        Args:
            item, covariates, p: as for `Covariates.logits`.

        Returns:
            The intercept of each cell's item.
        """
        return p["exposure_intercept"][item]


@saved_as("exposure by covariates")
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
    params = MappingProxyType({"exposure_intercept": INTERCEPT, "exposure_weights": Param(dims=("item", "covariate"))})

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("error", "indicator"))
        check_flag("row_size", self.row_size)
        object.__setattr__(self, "columns", as_columns(self.columns))

    def logits(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> Array:
        """The log-odds of exposure.

        Args:
            item: the position of each cell's item.
            covariates: each cell's encoded covariates, along one more axis.
            p: the parameters' values, by name.

        Returns:
            An array that broadcasts against the cells.
        """
        return p["exposure_intercept"][item] + jnp.einsum("...c,...c", covariates, p["exposure_weights"][item])


def as_columns(columns: Sequence[Hashable] | None) -> tuple[Hashable, ...] | None:
    """Names without repeats. A string or a number is one name."""
    if columns is None:
        return None
    names = list(one_or_many(columns))
    if isinstance(columns, bool) or not all(map(is_hashable, names)):
        raise TypeError(f"`columns` must be a list of the columns' names, not {columns!r:.60}.")
    return tuple(dict.fromkeys(names))
