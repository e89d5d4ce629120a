"""The design matrix of a formula or of a list of columns. What it learns from the training rows is kept as data.

With an intercept, a formula's columns span what R's would: the products of each term's numbers and of all its levels.
Leaving out a reference level, or centring a number, only changes what the coefficients mean.
"""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.bases import Basis
from ppl_models.data.covariates import Column, require_values
from ppl_models.data.formulas import Factor, Term
from ppl_models.data.levels import MAX_LEVELS, is_common
from ppl_models.storage.records import saved_as

_MOST_COLUMNS = 2 * MAX_LEVELS  # of a formula
_SHRUNK = ("smooth", "group")  # the kinds of factor whose coefficients share a learnt scale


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
    """The one encoder of covariates. Its columns are those of each term in turn.

    Attributes:
        terms: for each factor of each term, the position of its basis and of the first column that it takes from that.
        fill_gaps: whether a row may lack a value.
        redundant: the positions, among the terms' columns, of any that smaller terms stand for. They are left out.
    """

    bases: tuple[Basis, ...]
    terms: tuple[tuple[tuple[int, int], ...], ...]
    fill_gaps: bool
    redundant: tuple[int, ...] = ()
    rescaling: Rescaling | None = None

    @classmethod
    def of_columns(cls, table: pd.DataFrame, fill_gaps: bool, standardize: bool = True) -> Self:
        """Each column of the table is a term that keeps all its levels. A flag for its gaps follows it."""
        if len(set(gather(tuple(table.columns)))) > 1:
            raise DataError("The hosts have different covariates. Give each the same columns, in the same order.")
        bases = []
        for name, values in table.items():
            bases.append(Basis.of_column(values, standardize))
            if n_gaps := _count_gaps(values):
                bases.append(Basis.of_gaps(name, usual=n_gaps / total(len(values))))
        return cls(tuple(bases), tuple(((i, 0),) for i in range(len(bases))), fill_gaps)

    @classmethod
    def learn(cls, terms: Sequence[Term], table: pd.DataFrame, fill_gaps: bool, standardize: bool = True) -> Self:
        """From a formula's terms. The flags for gaps come first, and smooths and groups, which are shrunk, last."""
        factors = list(dict.fromkeys(factor for term in terms for factor in term))
        sources = list(dict.fromkeys(x.column for factor in factors for x in factor.variables))
        require_values(table, sources, fill_gaps)
        coding = _Coding(terms, {factor: Basis.learn(factor, table, standardize) for factor in factors})
        terms = sorted(terms, key=_is_shrunk)

        flags = [Basis.of_gaps(name, usual=0.0) for name in sources if _count_gaps(table[name])]
        by_term = [[(flag, 0)] for flag in flags] + [coding.bases(term) for term in terms]
        bases = list(dict.fromkeys(basis for term in by_term for basis, _ in term))
        coded = tuple(tuple((bases.index(basis), first) for basis, first in term) for term in by_term)
        design = cls(tuple(bases), coded, fill_gaps)
        if (width := sum(map(design._width, design.terms))) > _MOST_COLUMNS:
            raise DataError(f"The formula makes {width:,} columns for each item. Merge levels, or drop an interaction.")

        is_redundant = [False] * len(flags) + [flag for term in terms for flag in coding.redundant(term)]
        design = replace(design, redundant=tuple(np.flatnonzero(is_redundant).tolist()))
        if len(repeated := pd.Index(design.names)[pd.Index(design.names).duplicated()]):
            raise DataError(f"The formula has {preview(repeated, 2)} twice. Write each term in one way.")
        is_uncentred = design._by_column([any(basis.shift for basis in term) for term in design._factors])
        if len(positions := np.flatnonzero(np.array(is_uncentred, bool) & pd.isna(design.blocks))):
            design = replace(design, rescaling=Rescaling.learn(design._encode(table, float), positions))
        return design

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for basis in self.bases for column in basis.columns)

    @property
    def sources(self) -> list[Hashable]:
        """The covariates that it reads."""
        return list(dict.fromkeys(name for x in self.bases if x.kind != "gap" for name, _ in x.variables))

    @property
    def required(self) -> list[Hashable]:
        """The sources that a place nobody has surveyed must have. A group that it lacks stands at 0."""
        needed = (basis for basis in self.bases if basis.kind not in ("gap", "group"))
        return list(dict.fromkeys(name for basis in needed for name, _ in basis.variables))

    @property
    def names(self) -> list[str]:
        by_term = (product(*(self.bases[i].names[first:] for i, first in term)) for term in self.terms)
        return self._without_redundant([":".join(x) for names in by_term for x in names])

    @cached_property
    def blocks(self) -> list[str | None]:
        """For each column, the name of the term whose scale it shares. A plain slope has None."""
        return self._by_column([":".join(x.name for x in term) if _is_shrunk(term) else None for term in self._factors])

    @property
    def written_terms(self) -> list[str]:
        """For each column, its term as the formula has it. So a smooth's includes its straight part."""
        factors = self._factors
        whole = [next((other for other in factors if _is_straight_part(term, other)), term) for term in factors]
        return self._by_column([":".join(x.name for x in term) for term in whole])

    @property
    def group_terms(self) -> list[str]:
        """The `blocks` that have a group, and of whose columns no row has more than one."""
        groups = (term for term in self._factors if any(x.kind == "group" for x in term))
        has_one = (term for term in groups if all(x.kind in ("group", "category") or len(x.names) == 1 for x in term))
        return [":".join(x.name for x in term) for term in has_one]

    @property
    def unit_scales(self) -> np.ndarray:
        """For each column, how many of the covariates' own units its 1 stands for."""
        return self._multiplied([basis.unit_scales[None] for basis in self.bases], 1, float)[0]

    def width_of(self, source: Hashable) -> int:
        """The number of columns in the terms that begin with this covariate."""
        return self._by_column([term[0].variables[0][0] == source for term in self._factors]).count(True)

    def contrasts(self, means: np.ndarray) -> np.ndarray:
        """From coefficients to effects, given the means of the encoded training rows.

        Where a category has no reference, a level is set against the mean of the levels that are not rare.
        """
        contrasts = np.eye(len(self.blocks))
        term_of_column = np.array(self._by_column(range(len(self.terms))), int)
        for position, term in enumerate(self._factors):
            if term[0].kind == "levels" and len(levels := np.flatnonzero(term_of_column == position)):
                common = is_common(means[levels])
                contrasts[np.ix_(levels, levels)] -= common / common.sum()
        if self.rescaling is not None:
            contrasts[np.ix_(self.rescaling.positions, self.rescaling.positions)] = self.rescaling.matrix
        return contrasts

    def empty_cells(self, table: pd.DataFrame) -> list[str]:
        """The combinations of levels that a term crosses, and that no row has."""
        crossed = (tuple(x for x in term if x.kind == "category") for term in self._factors if not _is_shrunk(term))
        empty = []
        for bases in dict.fromkeys(bases for bases in crossed if len(bases) > 1):
            sizes = total(reduce(_interact, (basis.encode(table) == 1 for basis in bases)).sum(axis=0))
            cells = map(":".join, product(*(basis.names for basis in bases)))
            empty += [cell for cell, size in zip(cells, sizes, strict=True) if not size]
        return empty

    def encode(self, table: pd.DataFrame, dtype: type = np.float32) -> np.ndarray:
        """(rows, len(names))."""
        require_values(table, self.sources, self.fill_gaps)
        return self._encode(table, dtype)

    def encode_partly(self, table: pd.DataFrame) -> np.ndarray:
        """Likewise for a table that lacks some covariates. Their bases' `usual` values stand in for those."""
        require_values(table, [name for name in self.sources if name in table], self.fill_gaps)
        return self._encode(table, np.float32)

    def apart(self, encoded: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Encoded rows and (..., columns) coefficients without the `rescaling`, which mixes the columns of terms."""
        if self.rescaling is None:
            return encoded, coefficients
        mixing = np.eye(len(self.blocks))
        mixing[np.ix_(self.rescaling.positions, self.rescaling.positions)] = self.rescaling.matrix
        return np.linalg.solve(mixing, encoded.T).T, coefficients @ mixing

    def _encode(self, table: pd.DataFrame, dtype: type) -> np.ndarray:
        by_basis = [basis.encode(table) for basis in self.bases]
        if (rescaling := self.rescaling) is None:
            return self._multiplied(by_basis, len(table), dtype)
        encoded = self._multiplied(by_basis, len(table), float)  # float32 would lose what differs between the rows
        encoded[:, rescaling.positions] = (encoded[:, rescaling.positions] - rescaling.means) @ rescaling.matrix
        return encoded.astype(dtype)

    @property
    def _factors(self) -> list[list[Basis]]:
        """The bases of each term."""
        return [[self.bases[i] for i, _ in term] for term in self.terms]

    def _width(self, term: tuple[tuple[int, int], ...]) -> int:
        return math.prod(len(self.bases[i].names) - first for i, first in term)

    def _by_column(self, by_term: Sequence[Any]) -> list[Any]:
        """Each term's value, once for each of its columns."""
        values = [value for value, term in zip(by_term, self.terms, strict=True) for _ in range(self._width(term))]
        return self._without_redundant(values)

    def _without_redundant(self, values: list[Any]) -> list[Any]:
        return np.delete(np.array(values, object), self.redundant).tolist()

    def _multiplied(self, by_basis: list[np.ndarray], n_rows: int, dtype: type) -> np.ndarray:
        by_term = (reduce(_interact, (by_basis[i][:, first:] for i, first in term)) for term in self.terms)
        columns: np.ndarray = np.hstack([np.empty((n_rows, 0)), *by_term], dtype=dtype)
        return np.delete(columns, self.redundant, axis=1) if self.redundant else columns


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
        centred = self._centred(term)
        bases = []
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


def _is_straight_part(term: list[Basis], other: list[Basis]) -> bool:
    """Whether the other term is this one, with smooths in place of some of its numbers."""

    def stands_for(basis: Basis, own: Basis) -> bool:
        is_smooth_of = basis.kind == "smooth" and own.kind == "plain" and own.variables[0] in basis.variables
        return is_smooth_of or basis.name == own.name

    has_all = all(any(stands_for(basis, own) for basis in other) for own in term)
    has_more_smooths = sum(x.kind == "smooth" for x in other) > sum(x.kind == "smooth" for x in term)
    return len(term) == len(other) and has_all and has_more_smooths


def _interact(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1])


def _count_gaps(values: pd.Series) -> int:
    return total(int(values.isna().sum()))
