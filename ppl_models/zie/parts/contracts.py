"""What a part must have, built in or the user's own. docs/extending.md explains these contracts to users.

Every part has `params`, and may have `axes`: a dict from the name of an axis of its own to that axis's labels.
A part that takes covariates may have the attributes of a `CovariateRequest`.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import numpyro.distributions as dist
from jax import Array

from ppl_inference.arguments import check_choice
from ppl_models.core.errors import Missing, MissingPart
from ppl_models.core.priors import Param
from ppl_models.data.formulas import columns_of
from ppl_models.storage.records import is_built_in
from ppl_models.zie.parts.exposure import Occupancy, as_columns_or_formula
from ppl_models.zie.parts.likelihoods import Multinomial
from ppl_models.zie.parts.structures import BoundStructure, FreeVectors, takes_features
from ppl_models.zie.parts.terms import Effects, Offset

Params = Mapping[str, Any]  # arrays, by site


class Part(Protocol):
    @property
    def params(self) -> Mapping[str, Param]: ...


class Term(Part, Protocol):
    def eta(self, item: Array, covariates: Array, p: Params) -> Array:
        """What to add to eta. It broadcasts against the cells, as do `item`, and `covariates` but for its last axis."""


class Structure(Part, Protocol):
    """It may have `by`, the name of the covariate that puts the rows into groups."""

    @property
    def vectors(self) -> Callable[..., tuple[Array, Array]]:
        """`vectors(p)` gives the embeddings and the context vectors.

        Each is (items, dim), or with `by`, may be (groups, items, dim). If it has an argument `features`, it is given
        those of the items' features that `columns` names.
        """


class Likelihood(Part, Protocol):
    def distribution(self, eta: Array, item: Array, p: Params) -> dist.Distribution:
        """A distribution shaped like `eta`. It is given `covariates` too, if it has such an argument."""


class Exposure(Part, Protocol):
    def logits(self, item: Array, covariates: Array, p: Params) -> Array | None:
        """The log-odds of exposure, shaped as for a term."""


class CovariateRequest(NamedTuple):
    """Which covariates a part gets, and how. The defaults hold for an attribute that the part lacks."""

    columns: tuple[Hashable, ...] | str | None = (
        None  # a string is a formula. None is all of a matrix's, or a corpus's tags
    )
    missing: str = "error"
    row_size: bool = False
    standardize: bool = True

    @classmethod
    def of(cls, part: object) -> Self:
        request = cls(**{name: getattr(part, name) for name in cls._fields if hasattr(part, name)})
        check_choice("missing", request.missing, ("error", "indicator"))
        return request._replace(columns=as_columns_or_formula(request.columns))

    @property
    def named(self) -> Sequence[Hashable]:
        """The columns that it asks for by name."""
        return columns_of(self.columns) if isinstance(self.columns, str) else self.columns or ()


_METHODS = {"term": "eta", "structure": "vectors", "likelihood": "distribution", "exposure": "logits"}
_EXAMPLES = {"likelihood": "a part like `ppl.Poisson()`, or ", "exposure": "a part like `ppl.PerItem()`, or "}


def kind_of(role: str) -> str:
    """A role is "structure", "likelihood" or "exposure", or else "term 0", "term 1" and so on."""
    return role.partition(" ")[0]


def check_part(role: str, part: Any) -> None:
    """Check what can be checked without data."""
    kind = kind_of(role)
    if isinstance(part, Missing):
        argument = f"terms=[{part.name}(...)]" if kind == "term" else f"{kind}={part.name}(...)"
        raise MissingPart(
            f"This fit used your own {kind}, {part.name}, which a file does not hold. "
            f"Hand it back: `ppl.load(path, {argument})`."
        )
    if isinstance(part, type):
        raise TypeError(f"The {kind} must be an instance: write `{part.__name__}()`.")

    is_multinomial = kind == "likelihood" and isinstance(part, Multinomial)
    has_method = is_multinomial or callable(getattr(part, _METHODS[kind], None))
    params = getattr(part, "params", None)
    has_params = isinstance(params, Mapping) and all(isinstance(param, Param) for param in params.values())
    if not has_method or not has_params:
        raise TypeError(
            f"The {kind} must be {_EXAMPLES.get(kind, '')}an object with a `{_METHODS[kind]}` method and "
            f"`params`, a dict of `ppl.Param`. Got {part!r}."
        )
    _refuse_unread_attributes(kind, part)


def takes_covariates(role: str, part: Any) -> bool:
    if role == "likelihood":
        return not isinstance(part, Multinomial) and "covariates" in inspect.signature(part.distribution).parameters
    return role != "structure"


def _refuse_unread_attributes(kind: str, part: Any) -> None:
    name = type(part).__name__
    has_columns = getattr(part, "columns", None) is not None and len(part.columns) > 0
    if has_columns and kind == "structure" and not takes_features(part):
        raise ValueError(
            f"{name} has `columns`, which a structure is not given. Name one column in `by`, "
            "or for the items' features, add `features` to its `vectors`."
        )
    if has_columns and kind == "likelihood" and not takes_covariates(kind, part):
        raise ValueError(f"{name} has `columns`, but cannot receive them. Add `covariates` to its `distribution`.")
    if kind == "structure" and not isinstance(getattr(part, "by", None), Hashable):
        raise TypeError(f"{name}.by must name one column, not {part.by!r}. Combine the columns into one.")
    if kind == "term" and getattr(part, "by", None) is not None:
        raise ValueError(f"{name} has `by`, which is for a structure. Name the column in `columns`.")


class Parts:
    """A model's parts, checked and copied. Equal ones share their compilations."""

    def __init__(
        self,
        terms: tuple[Term, ...],
        structure: Structure | None,
        likelihood: Any,
        exposure: Exposure,
        features: np.ndarray | None = None,
        traits: np.ndarray | None = None,
    ) -> None:
        self.terms = {f"term {i}": copy(term) for i, term in enumerate(terms)}
        self.structure = FreeVectors() if structure is None else copy(structure)
        self.likelihood = copy(likelihood)
        self.exposure = copy(exposure)
        for role, part in self.by_role.items():
            check_part(role, part)
        self.bound_structure = BoundStructure(self.structure, features)
        self.traits = traits
        self._features = tuple(None if x is None else x.tobytes() for x in (features, traits))  # they are compiled in
        self._fingerprint: Callable[[], Hashable] = object

    def known_by(self, fingerprint: Callable[[], Hashable]) -> Self:
        """The same parts, with a function that tells what the user's own compute. It is called when first needed."""
        known = copy(self)
        known._fingerprint = fingerprint
        return known

    @property
    def by_role(self) -> dict[str, Any]:
        return {"structure": self.structure, "likelihood": self.likelihood, "exposure": self.exposure, **self.terms}

    @property
    def own(self) -> dict[str, Any]:
        """Those that the user wrote. A `Multinomial` has no method that a subclass could change."""
        return {
            role: part
            for role, part in self.by_role.items()
            if not is_built_in(part) and not isinstance(part, FreeVectors | Multinomial)
        }

    @property
    def requests(self) -> dict[str, CovariateRequest]:
        """For each part that takes covariates."""
        return {role: CovariateRequest.of(x) for role, x in self.by_role.items() if takes_covariates(role, x)}

    @property
    def term_etas(self) -> dict[str, Callable[..., Array]]:
        """By role, each term's `eta(item, covariates, p)`. `Effects` has been given its traits."""
        etas: dict[str, Any] = {role: term.eta for role, term in self.terms.items()}
        if self.effects_role and self.trait_columns:
            etas[self.effects_role] = partial(etas[self.effects_role], traits=self.traits)
        return etas

    @property
    def offsets(self) -> dict[str, Offset]:
        return {role: term for role, term in self.terms.items() if isinstance(term, Offset)}

    @property
    def effects_role(self) -> str | None:
        """That of the `Effects` term, if there is one."""
        return next((role for role, term in self.terms.items() if isinstance(term, Effects)), None)

    @property
    def trait_columns(self) -> Sequence[Hashable] | None:
        return next((term.traits for term in self.terms.values() if isinstance(term, Effects)), None)

    @property
    def has_occupancy(self) -> bool:
        return isinstance(self.exposure, Occupancy)

    @property
    def season_column(self) -> Hashable | None:
        return self.exposure.season if isinstance(self.exposure, Occupancy) else None

    @property
    def group_column(self) -> Hashable | None:
        return getattr(self.structure, "by", None)

    @cached_property
    def _identity(self) -> Hashable:
        """A user's part may have changed since it was compiled, so it equals an earlier one only by its fingerprint."""
        own = self.own
        built_in = tuple((role, part) for role, part in self.by_role.items() if role not in own)
        return built_in, self._features, self._fingerprint() if own else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parts) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def likelihood_at(likelihood: Any, eta: Any, item: Any, covariates: Any, p: Params) -> dist.Distribution:
    """Call a likelihood, with covariates only if it has asked for them."""
    if covariates is None:
        return likelihood.distribution(eta, item, p)
    return likelihood.distribution(eta, item, p, covariates=covariates)
