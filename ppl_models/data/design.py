"""A formula's design matrix. Its levels, knots and weights are learnt from the training rows, and kept as data."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
import scipy

from ppl_models.core.errors import DataError, preview, show
from ppl_models.core.labels import as_index
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.covariates import (
    MAX_LEVELS,
    Column,
    as_numbers,
    is_common,
    level_codes,
    ordered_levels,
    report_misspelt,
    require_values,
)
from ppl_models.data.formulas import Factor, Term, Variable
from ppl_models.storage.records import saved_as

_MOST_COLUMNS = 2 * MAX_LEVELS
_MOST_POINTS = 10_000  # from each host, that a polynomial or a smooth is learnt on
_FEWEST_KNOTS = {1: 40, 2: 14}  # along each axis, by the number of axes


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
    """

    kind: str
    name: str
    variables: tuple[tuple[str, bool], ...]
    columns: tuple[Column, ...]
    usual: np.ndarray
    weights: np.ndarray | None = None
    knots: np.ndarray | None = None

    @classmethod
    def learn(cls, factor: Factor, table: pd.DataFrame, standardize: bool) -> Self:
        variables, first = tuple((x.column, x.is_logged) for x in factor.variables), table[factor.variables[0].column]
        if factor.kind == "group":
            levels = tuple(ordered_levels(first))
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
        points = np.vstack(gather(basis._standardised(table.iloc[:: 1 + len(table) // _MOST_POINTS])))
        n_values = min(len(np.unique(x.round(2))) for x in points.T)
        if n_values <= (factor.argument if factor.kind == "poly" else 2):
            raise DataError(
                f"{factor.name} needs more than the {n_values} clearly different values that it has. "
                "Name the column alone, or look for a miscoded value that dwarfs the rest."
            )
        if factor.kind == "poly":
            return replace(basis, weights=_orthonormal_polynomials(points[:, 0], factor.argument))
        knots, weights = _thin_plate_basis(points, factor.argument)
        return replace(basis, weights=weights, knots=knots)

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
            if self.kind == "group":  # whose new levels get 0
                report_misspelt(values, levels)
                codes = as_index(levels).get_indexer(values.astype(object))
            else:
                codes = level_codes(values, levels)
            return np.where(codes[:, None] < 0, self.usual, codes[:, None] == np.arange(len(levels)))
        points = self._standardised(table)
        if self.weights is None:
            return points
        if self.knots is None:
            return np.polynomial.polynomial.polyval(points[:, 0], self.weights).T
        return _spline(self.knots, self.weights, points)

    def _standardised(self, table: pd.DataFrame) -> np.ndarray:
        encoded = []
        for (name, is_logged), column, usual in zip(self.variables, self.columns, self.usual, strict=True):
            values = _values(table.get(name, pd.Series(usual, table.index, name=name)), Variable(name, is_logged))
            encoded.append((column if name in table else replace(column, kind=None)).encode(values))
        return np.hstack(encoded)


@saved_as("design")
@dataclass(frozen=True, eq=False)
class Design:
    """What an `Encoding` is to a list of columns. The columns of smooths and groups, which are shrunk, come last.

    Attributes:
        terms: for each factor of each term, the position of its basis and of the first column that it takes from that.
        flagged: the covariates that had gaps. An indicator for each comes before the terms.
    """

    bases: tuple[Basis, ...]
    terms: tuple[tuple[tuple[int, int], ...], ...]
    flagged: tuple[str, ...]
    fill_gaps: bool

    @classmethod
    def learn(cls, terms: Sequence[Term], table: pd.DataFrame, fill_gaps: bool, standardize: bool = True) -> Self:
        factors = list(dict.fromkeys(factor for term in terms for factor in term))
        sources = list(dict.fromkeys(x.column for factor in factors for x in factor.variables))
        require_values(table, sources, fill_gaps)
        bases = [Basis.learn(factor, table, standardize) for factor in factors]

        def coded(factor: Factor, term: Term) -> tuple[int, int]:
            """A category leaves out its reference level if the rest of its term is in the model, to stand for it."""
            position = factors.index(factor)
            return position, int(bases[position].kind == "category" and set(term) - {factor} in map(set, [(), *terms]))

        in_order = sorted(terms, key=lambda term: any(factor.kind in ("smooth", "group") for factor in term))
        flagged = tuple(name for name in sources if any(gather(bool(table[name].isna().any()))))
        design = cls(tuple(bases), tuple(tuple(coded(x, term) for x in term) for term in in_order), flagged, fill_gaps)
        if (width := sum(map(design._width, design.terms))) > _MOST_COLUMNS:
            raise DataError(f"The formula makes {width:,} columns for each item. Merge levels, or drop an interaction.")
        if len(repeated := pd.Index(design.names)[pd.Index(design.names).duplicated()]):
            raise DataError(f"The formula has {preview(repeated, 2)} twice. Write each term in one way.")
        return design

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for basis in self.bases for column in basis.columns)

    @property
    def sources(self) -> list[Hashable]:
        return list(dict.fromkeys(name for basis in self.bases for name, _ in basis.variables))

    @property
    def names(self) -> list[str]:
        by_term = (product(*(self.bases[i].names[first:] for i, first in term)) for term in self.terms)
        return [f"{name} is missing" for name in self.flagged] + [":".join(x) for names in by_term for x in names]

    @cached_property
    def blocks(self) -> list[str | None]:
        """For each column, the name of the term whose scale it shares. A plain slope has None."""
        blocks: list[str | None] = [None] * len(self.flagged)
        for term in self.terms:
            is_shrunk = any(self.bases[i].kind in ("smooth", "group") for i, _ in term)
            blocks += [":".join(self.bases[i].name for i, _ in term) if is_shrunk else None] * self._width(term)
        return blocks

    @property
    def unit_scales(self) -> np.ndarray:
        return self._multiplied(np.ones((1, len(self.flagged))), [x.unit_scales[None] for x in self.bases])[0]

    def contrasts(self, means: np.ndarray) -> np.ndarray:
        """Each coefficient is reported as it is, since a level's is already set against the reference."""
        return np.eye(len(self.blocks), dtype=np.float32)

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
        return self._multiplied(flags, [basis.encode(table) for basis in self.bases])

    def _width(self, term: tuple[tuple[int, int], ...]) -> int:
        return math.prod(len(self.bases[i].names) - first for i, first in term)

    def _multiplied(self, flags: np.ndarray, by_basis: list[np.ndarray]) -> np.ndarray:
        def interact(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return (a[:, :, None] * b[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1])

        return np.hstack([flags, *(reduce(interact, (by_basis[i][:, k:] for i, k in term)) for term in self.terms)])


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
    if reference is None and levels:
        counts = total(np.bincount(level_codes(values.dropna(), levels), minlength=len(levels)))
        reference = levels[int(np.argmax(is_common(counts)))]
    if reference is not None and reference not in levels:
        raise DataError(f"The reference {reference!r} is no level of {values.name!r}, which has {preview(levels, 10)}.")
    return tuple(sorted(levels, key=lambda level: level != reference))


def _orthonormal_polynomials(x: np.ndarray, degree: int) -> np.ndarray:
    """The (powers, degree) coefficients of polynomials that are uncorrelated on `x`, each with variance 1."""
    triangle = np.linalg.qr(np.polynomial.polynomial.polyvander(x, degree) / np.sqrt(len(x)), mode="r")
    return (np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[:, 1:]


def _thin_plate_basis(points: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Wood's thin plate regression spline, as knots and each basis function's values there.

    The bending energy of a sum of these functions is the sum of its squared coefficients, so an independent normal
    prior is the usual penalty. On `points` they are uncorrelated with any plane, and their variances add up to 1.
    The knots are a grid of quantiles, which gives no row's place away.
    """
    n_axes = points.shape[1]
    shares = np.linspace(0, 1, max(_FEWEST_KNOTS[n_axes], math.ceil(2 * size ** (1 / n_axes))))
    knots = np.array(list(product(*(np.unique(np.r_[np.quantile(x, shares), 0].round(2)) for x in points.T))))
    plane_at_knots, plane = (np.column_stack([np.ones(len(x)), x]) for x in (knots, points))

    distances = scipy.spatial.distance.cdist(knots, knots)
    kernel = distances**3 if n_axes == 1 else scipy.special.xlogy(distances**2, distances)
    bends = scipy.linalg.null_space(plane_at_knots.T)
    variances, directions = np.linalg.eigh(bends.T @ kernel @ bends)
    values = bends @ directions * np.sqrt(variances.clip(0))
    values -= plane_at_knots @ np.linalg.lstsq(plane, _spline(knots, values, points))[0]

    _, lengths, components = np.linalg.svd(_spline(knots, values, points), full_matrices=False)
    rank = min(size - 1 - n_axes, np.count_nonzero(lengths > 1e-6 * lengths[0]))
    return knots, values @ components[:rank].T * np.sqrt(len(points) / np.sum(lengths[:rank] ** 2))


def _spline(knots: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The functions that bend least among all that have these values at the knots."""
    kernel = "cubic" if knots.shape[1] == 1 else "thin_plate_spline"
    return scipy.interpolate.RBFInterpolator(knots, values, kernel=kernel)(points)
