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
from ppl_models.data.formulas import is_formula, parse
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

    Numbers are standardised. In a list of columns, a category gets an indicator for each level.

    Args:
        columns: which covariates to use, as a list or a formula such as "~ s(date) + log(minutes)". The default is
            all of a matrix's, or a corpus's tags. A corpus's metadata is used where it is named.
        row_size: for a matrix, add log(1 + the number of other items in the row) as a covariate.
        missing: "error", or "indicator" to fill a gap with the training mean and flag it.
    """

    columns: Sequence[Hashable] | str | None = None
    _: KW_ONLY
    row_size: bool = True
    missing: str = "error"
    params = MappingProxyType({"exposure_intercept": INTERCEPT, "exposure_weights": Param(dims=("item", "covariate"))})

    def __post_init__(self) -> None:
        check_choice("missing", self.missing, ("error", "indicator"))
        check_flag("row_size", self.row_size)
        object.__setattr__(self, "columns", as_columns_or_formula(self.columns))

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


@saved_as("occupancy")
@dataclass(frozen=True)
class Occupancy:
    """One exposure indicator for each unit and item, which the unit's rows share: a species lives at a site, or not.

    Its chance is a logistic regression for each item. The likelihood and the terms then describe what a visit finds
    where the item is present, so put the covariates of detection in `Effects`. The data needs a `unit`, with repeat
    visits. `fit.occupancy()` reports the result.

    Args:
        columns: covariates that are constant within each unit, as a list or a formula such as "~ poly(elev, 2)".
            The default is all of those.
        missing: "error", or "indicator" to fill a gap with the training mean and flag it.
        season: a covariate, such as "year", between whose values occupancy may change. A unit then has an indicator in
            each season, and `columns` need be constant only within one. Intervals and splits keep the unit whole.
    """

    columns: Sequence[Hashable] | str | None = None
    _: KW_ONLY
    missing: str = "error"
    season: Hashable | None = None
    params = Covariates.params

    def __post_init__(self) -> None:
        if not is_hashable(self.season) or isinstance(self.season, bool):
            raise TypeError(f'`season` must be the name of one covariate, such as "year", not {self.season!r:.40}.')
        check_choice("missing", self.missing, ("error", "indicator"))
        object.__setattr__(self, "columns", as_columns_or_formula(self.columns))

    def logits(self, item: Array, covariates: Array, p: Mapping[str, Array]) -> Array:
        """The log-odds that the cell's unit is occupied, before anything is seen there.

        Args:
            item, covariates, p: as for `Covariates.logits`.

        Returns:
            An array that broadcasts against the cells.
        """
        return Covariates().logits(item, covariates, p)


def as_columns_or_formula(columns: Sequence[Hashable] | str | None) -> tuple[Hashable, ...] | str | None:
    """A formula stays a string, once it is known that it can be read."""
    if is_formula(columns):
        parse(columns)
        return str(columns)
    return as_columns(columns)


def as_columns(columns: Sequence[Hashable] | None) -> tuple[Hashable, ...] | None:
    """Names without repeats. A string or a number is one name."""
    if columns is None:
        return None
    names = list(one_or_many(columns))
    if isinstance(columns, bool) or not all(map(is_hashable, names)):
        raise TypeError(f"`columns` must be a list of the columns' names, not {columns!r:.60}.")
    return tuple(dict.fromkeys(names))
