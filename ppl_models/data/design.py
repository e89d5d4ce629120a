"""A formula's design matrix, for counts and topics alike. What it learns from the training rows is kept as data.

With an intercept, the columns span what R's would: the products of each term's numbers and of all its levels. Leaving
out a reference level, or centring a number, only changes what the coefficients mean.
"""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, show
from ppl_models.core.labels import as_index, match_labels, report_alike
from ppl_models.data import curves
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.covariates import (
    MAX_LEVELS,
    Column,
    as_numbers,
    is_common,
    known_or_new,
    level_codes,
    ordered_levels,
    require_values,
)
from ppl_models.data.formulas import Factor, Term, Variable
from ppl_models.storage.records import saved_as

_MOST_COLUMNS = 2 * MAX_LEVELS
_SHRUNK = ("smooth", "group")  # the kinds of factor whose coefficients share a learnt scale


@saved_as("basis")
@dataclass(frozen=True, eq=False)
class Basis:
    """The columns of one factor.

    Attributes:
        kind, name: the factor's.
        variables: the fields of each `Variable`.
        columns: for each variable, its levels or its standardisation. A category's first level is its reference.
        usual: what stands for a variable that is not given: each number's mean, or the levels' shares.
        weights: a polynomial's coefficients, or a smooth's values at its `knots`, with a column for each of its own.
        shift: what is added to a standardised number that has to keep its own zero.
    """

    kind: str
    name: str
    variables: tuple[tuple[str, bool], ...]
    columns: tuple[Column, ...]
    usual: np.ndarray
    weights: np.ndarray | None = None
    knots: np.ndarray | None = None
    shift: float | None = None

    @classmethod
    def learn(cls, factor: Factor, table: pd.DataFrame, standardize: bool) -> Self:
        variables, first = tuple((x.column, x.is_logged) for x in factor.variables), table[factor.variables[0].column]
        if factor.kind == "group":
            levels = tuple(ordered_levels(first))
            report_alike(levels, f"Group {first.name!r}")
            return cls("group", factor.name, variables, (Column(first.name, levels),), np.zeros(len(levels)))

        values = [_values(table[x.column], x) for x in factor.variables]
        if factor.kind == "category":
            values = [first.astype("category")]
        columns = [replace(Column.learn(x, standardize or factor.kind != "plain"), has_gaps=False) for x in values]
        if factor.kind in ("plain", "category") and columns[0].levels is not None:
            column = replace(columns[0], levels=_reference_first(values[0], factor.argument))
            counts = total(column.encode(first).sum(axis=0))
            return cls("category", factor.name, variables, (column,), counts / max(counts.sum(), 1))
        if categories := [column.name for column in columns if column.levels is not None]:
            raise DataError(f"{factor.name} takes numbers, and {preview(categories)} is a category. Name it alone.")

        numbers = [as_numbers(table[x.column].dropna()) for x in factor.variables]
        means = np.array([total(x.sum()) / max(total(len(x)), 1) for x in numbers])
        basis = cls(factor.kind, factor.name, variables, tuple(columns), means)
        if factor.kind == "plain":
            return basis
        points = basis._standardised(table)
        n_values = min(len(np.unique(np.concatenate(gather(np.unique(x.round(2)))))) for x in points.T)
        if n_values <= (factor.argument if factor.kind == "poly" else 2):
            raise DataError(
                f"{factor.name} needs more than the {n_values} clearly different values that it has. "
                "Name the column alone, or look for a miscoded value that dwarfs the rest."
            )
        if factor.kind == "poly":
            return replace(basis, weights=curves.orthonormal_polynomials(points[:, 0], factor.argument))
        knots, weights = curves.thin_plate_basis(points, factor.argument)
        return replace(basis, weights=weights, knots=knots)

    def uncentred(self, has_unit_size: bool) -> Self:
        """A number that keeps its own zero. It is divided by its standard deviation, or its root mean square."""
        (column,) = self.columns
        scale = math.hypot(column.mean, column.scale) if has_unit_size else column.scale
        return replace(self, columns=(replace(column, scale=scale),), shift=column.mean / scale)

    @property
    def names(self) -> list[str]:
        if self.kind in ("plain", "category"):
            return self.columns[0].names
        labels = self.columns[0].levels if self.weights is None else range(1, self.weights.shape[1] + 1)
        return [f"{self.name}[{label}]" for label in labels or ()]

    @property
    def unit_scales(self) -> np.ndarray:
        """How many of the variable's own units each column's 1 stands for. For a polynomial, of its highest power."""
        if self.kind == "poly" and self.weights is not None:
            return self.columns[0].scale ** np.arange(1, len(self.weights)) / np.diagonal(self.weights, -1)
        return np.full(len(self.names), self.columns[0].scale if self.kind == "plain" else 1.0)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """(rows, len(names))."""
        if (levels := self.columns[0].levels) is not None:
            values = table.get(self.columns[0].name, pd.Series(None, table.index, object))
            codes = known_or_new(values, levels) if self.kind == "group" else level_codes(values, levels)
            return np.where(codes[:, None] < 0, self.usual, codes[:, None] == np.arange(len(levels)))
        points = self._standardised(table)
        if self.weights is None:
            return points + (self.shift or 0)
        if self.knots is None:
            return np.polynomial.polynomial.polyval(points[:, 0], self.weights).T
        return curves.spline(self.knots, self.weights, points)

    def _standardised(self, table: pd.DataFrame) -> np.ndarray:
        encoded = []
        for (name, is_logged), column, usual in zip(self.variables, self.columns, self.usual, strict=True):
            values = _values(table.get(name, pd.Series(usual, table.index, name=name)), Variable(name, is_logged))
            encoded.append((column if name in table else replace(column, kind=None)).encode(values))
        return np.hstack(encoded)


@saved_as("rescaling")
@dataclass(frozen=True, eq=False)
class Rescaling:
    """Brings columns whose numbers are not centred to the size that priors and optimisers expect.

    In `habitat:year`, the columns lie hundreds of standard deviations from 0. So they are centred as they stand, and
    each combination of them that has a variance above 1 is scaled down to that. `Design.contrasts` undoes it.
    """

    positions: np.ndarray
    means: np.ndarray
    matrix: np.ndarray

    @classmethod
    def learn(cls, encoded: np.ndarray, positions: np.ndarray) -> Self:
        n_rows = total(len(encoded))
        means = total(encoded[:, positions].sum(axis=0)) / n_rows
        centred = encoded[:, positions] - means
        variances, directions = np.linalg.eigh(total(centred.T @ centred) / n_rows)
        return cls(positions, means, directions / np.sqrt(np.maximum(variances, 1)) @ directions.T)


@saved_as("design")
@dataclass(frozen=True, eq=False)
class Design:
    """What an `Encoding` is to a list of columns. The columns of smooths and groups, which are shrunk, come last.

    Attributes:
        terms: for each factor of each term, the position of its basis and of the first column that it takes from that.
        flagged: the covariates that had gaps. An indicator for each comes before the terms.
        redundant: the positions, among all those columns, of any that smaller terms stand for. They are left out.
    """

    bases: tuple[Basis, ...]
    terms: tuple[tuple[tuple[int, int], ...], ...]
    flagged: tuple[str, ...]
    fill_gaps: bool
    redundant: tuple[int, ...] = ()
    rescaling: Rescaling | None = None

    @classmethod
    def learn(cls, terms: Sequence[Term], table: pd.DataFrame, fill_gaps: bool, standardize: bool = True) -> Self:
        factors = list(dict.fromkeys(factor for term in terms for factor in term))
        sources = list(dict.fromkeys(x.column for factor in factors for x in factor.variables))
        require_values(table, sources, fill_gaps)
        by_factor = {factor: Basis.learn(factor, table, standardize) for factor in factors}
        coding = _Coding(terms, by_factor)
        terms = sorted(terms, key=_is_shrunk)

        by_term = [coding.bases(term) for term in terms]
        bases = list(dict.fromkeys(basis for term in by_term for basis, _ in term))
        coded = tuple(tuple((bases.index(basis), first) for basis, first in term) for term in by_term)
        flagged = tuple(name for name in sources if any(gather(bool(table[name].isna().any()))))
        design = cls(tuple(bases), coded, flagged, fill_gaps)
        if (width := sum(map(design._width, design.terms))) > _MOST_COLUMNS:
            raise DataError(f"The formula makes {width:,} columns for each item. Merge levels, or drop an interaction.")

        is_redundant = [False] * len(flagged) + [flag for term in terms for flag in coding.redundant(term)]
        design = replace(design, redundant=tuple(np.flatnonzero(is_redundant).tolist()))
        if len(repeated := pd.Index(design.names)[pd.Index(design.names).duplicated()]):
            raise DataError(f"The formula has {preview(repeated, 2)} twice. Write each term in one way.")
        is_uncentred = design._by_column([any(basis.shift for basis, _ in term) for term in by_term], False)
        if len(positions := np.flatnonzero(np.array(is_uncentred, bool) & pd.isna(design.blocks))):
            design = replace(design, rescaling=Rescaling.learn(design._encode(table), positions))
        return design

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for basis in self.bases for column in basis.columns)

    @property
    def sources(self) -> list[Hashable]:
        return list(dict.fromkeys(name for basis in self.bases for name, _ in basis.variables))

    @property
    def required(self) -> list[Hashable]:
        """The sources that a place nobody has surveyed must have. A group that it lacks stands at 0."""
        return list(dict.fromkeys(name for x in self.bases if x.kind != "group" for name, _ in x.variables))

    @property
    def names(self) -> list[str]:
        by_term = (product(*(self.bases[i].names[first:] for i, first in term)) for term in self.terms)
        names = [f"{name} is missing" for name in self.flagged] + [":".join(x) for names in by_term for x in names]
        return self._without_redundant(names)

    @cached_property
    def blocks(self) -> list[str | None]:
        """For each column, the name of the term whose scale it shares. A plain slope has None."""
        by_term = [[self.bases[i] for i, _ in term] for term in self.terms]
        return self._by_column([":".join(x.name for x in term) if _is_shrunk(term) else None for term in by_term], None)

    @property
    def unit_scales(self) -> np.ndarray:
        return self._multiplied(np.ones((1, len(self.flagged))), [x.unit_scales[None] for x in self.bases])[0]

    def contrasts(self, means: np.ndarray) -> np.ndarray:
        """From coefficients to effects. A level's coefficient is already set against the reference."""
        contrasts = np.eye(len(self.blocks))
        if self.rescaling is not None:
            contrasts[np.ix_(self.rescaling.positions, self.rescaling.positions)] = self.rescaling.matrix
        return contrasts

    def empty_cells(self, table: pd.DataFrame) -> list[str]:
        """The combinations of levels that a term crosses, and that no row has."""
        by_term = ([self.bases[i] for i, _ in term] for term in self.terms)
        crossed = (tuple(x for x in term if x.kind == "category") for term in by_term if not _is_shrunk(term))
        empty = []
        for bases in dict.fromkeys(bases for bases in crossed if len(bases) > 1):
            sizes = total(reduce(_interact, (basis.encode(table) == 1 for basis in bases)).sum(axis=0))
            cells = map(":".join, product(*(basis.names for basis in bases)))
            empty += [cell for cell, size in zip(cells, sizes, strict=True) if not size]
        return empty

    def encode(self, table: pd.DataFrame, dtype: type = np.float32) -> np.ndarray:
        """(rows, len(names))."""
        require_values(table, self.sources, self.fill_gaps)
        return self._encode(table).astype(dtype)

    def encode_partly(self, table: pd.DataFrame, typical: np.ndarray | None = None) -> np.ndarray:
        """Each factor has its own stand-in for a covariate that `table` lacks, so `typical` is not read."""
        require_values(table, [name for name in self.sources if name in table], self.fill_gaps)
        return self._encode(table).astype(np.float32)

    def _encode(self, table: pd.DataFrame) -> np.ndarray:
        flags = table.isna().reindex(columns=list(self.flagged), fill_value=False).to_numpy(float)
        encoded = self._multiplied(flags, [basis.encode(table) for basis in self.bases])
        if (rescaling := self.rescaling) is not None:
            encoded[:, rescaling.positions] = (encoded[:, rescaling.positions] - rescaling.means) @ rescaling.matrix
        return encoded

    def _width(self, term: tuple[tuple[int, int], ...]) -> int:
        return math.prod(len(self.bases[i].names) - first for i, first in term)

    def _by_column(self, by_term: Sequence[Any], of_flags: Any) -> list[Any]:
        """Each term's value, once for each of its columns."""
        values = [value for value, term in zip(by_term, self.terms, strict=True) for _ in range(self._width(term))]
        return self._without_redundant([of_flags] * len(self.flagged) + values)

    def _without_redundant(self, values: list[Any]) -> list[Any]:
        return np.delete(np.array(values, object), self.redundant).tolist()

    def _multiplied(self, flags: np.ndarray, by_basis: list[np.ndarray]) -> np.ndarray:
        by_term = (reduce(_interact, (by_basis[i][:, first:] for i, first in term)) for term in self.terms)
        return np.delete(np.hstack([flags, *by_term]), self.redundant, axis=1)


class _Coding:
    """How each term is coded, given the others: which levels it can leave out, and which numbers it can centre.

    A term *covers* itself, and whatever is left of it when some of its categories are taken away, since the sum of a
    category's indicators is 1.
    """

    def __init__(self, terms: Sequence[Term], by_factor: dict[Factor, Basis]) -> None:
        self.by_factor = by_factor
        self.categories = {factor for factor, basis in by_factor.items() if basis.kind == "category"}
        self.terms = sorted(terms, key=lambda term: len(self.categories.intersection(term)))

    def bases(self, term: Term) -> list[tuple[Basis, int]]:
        """Each factor's, with the position of the first column that the term takes from it."""
        centred, bases = self._centred(term), []
        for factor in term:
            basis = self.by_factor[factor]
            if basis.kind == "plain" and factor not in centred:
                basis = basis.uncentred(has_unit_size=_is_shrunk(term))
            skips_reference = factor in self.categories and self._is_covered(set(term) - {factor}, self._before(term))
            bases.append((basis, int(skips_reference)))
        return bases

    def redundant(self, term: Term) -> list[bool]:
        """For each of its columns, whether earlier terms cover the factors that are not at their reference level."""
        earlier = self._before(term)
        choices = [
            [
                factor if position or factor not in self.categories else None
                for position in range(first, len(basis.names))
            ]
            for factor, (basis, first) in zip(term, self.bases(term), strict=True)
        ]
        return [self._is_covered({factor for factor in cell if factor}, earlier) for cell in product(*choices)]

    def _before(self, term: Term) -> list[Term]:
        return self.terms[: self.terms.index(term)]

    def _is_covered(self, factors: set[Factor], terms: Collection[Term]) -> bool:
        return any(factors <= set(term) and set(term) - factors <= self.categories for term in [(), *terms])

    def _centred(self, term: Term) -> set[Factor]:
        """Centring adds the term without that number, so the formula must cover it. Or else the model would change."""
        centred: set[Factor] = set()
        for number in (factor for factor in term if self.by_factor[factor].kind == "plain"):
            rest = set(term) - {number}
            added = (rest - set(gone) for size in range(len(centred) + 1) for gone in combinations(centred, size))
            if self._is_straight_part(number, rest) or all(self._is_covered(x, self.terms) for x in added):
                centred.add(number)
        return centred

    def _is_straight_part(self, number: Factor, rest: set[Factor]) -> bool:
        """Whether the number belongs to a smooth, which is centred as a whole."""
        smooths = [x for x in self.by_factor if x.kind == "smooth" and number.variables[0] in x.variables]
        return any(rest | {smooth} in map(set, self.terms) for smooth in smooths)


def _is_shrunk(term: Sequence[Factor] | Sequence[Basis]) -> bool:
    return any(factor.kind in _SHRUNK for factor in term)


def _interact(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1])


def _values(values: pd.Series, variable: Variable) -> pd.Series:
    if not variable.is_logged:
        return values
    numbers = as_numbers(values)
    if (numbers <= 0).any():
        k = int(np.argmax(numbers <= 0))
        raise DataError(
            f"{variable.name} needs values above 0, and row {show(values.index[k])} has {show(values.iloc[k])}. "
            "Mend that, or add a column such as `np.log1p(x)` to the table."
        )
    return pd.Series(np.log(numbers), values.index, name=variable.name)


def _reference_first(values: pd.Series, reference: Hashable | None) -> tuple[Hashable, ...]:
    levels = ordered_levels(values)
    if not levels:
        return ()
    if reference is None:
        counts = total(np.bincount(level_codes(values.dropna(), levels), minlength=len(levels)))
        position = int(np.argmax(is_common(counts)))
    else:
        (position,) = match_labels(as_index(levels), pd.Series([reference], name="ref"))
    if position < 0:
        raise DataError(f"The reference {reference!r} is no level of {values.name!r}, which has {preview(levels, 10)}.")
    return levels[position], *levels[:position], *levels[position + 1 :]
