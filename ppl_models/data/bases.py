"""The columns that one factor of a design stands for: a number, indicators of levels or of gaps, or a curve."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, show
from ppl_models.core.labels import as_index, match_labels, report_alike
from ppl_models.data import curves
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.covariates import Column
from ppl_models.data.formulas import Factor, Variable
from ppl_models.data.levels import is_common, known_or_new, level_codes, ordered_levels
from ppl_models.data.quantities import as_numbers
from ppl_models.storage.records import saved_as

_OF_NUMBERS = ("plain", "poly", "smooth")  # the other kinds of basis are indicators


@saved_as("basis")
@dataclass(frozen=True, eq=False)
class Basis:
    """The columns of one factor.

    Attributes:
        kind: that of a `Factor`, or one of two that no formula spells out. "levels" is a category that has no
            reference, and in which a gap has no level. "gap" flags the rows that lack a covariate.
        variables: the fields of each `Variable`.
        columns: for each variable, its levels or its standardisation. The first level of a "category" is its reference.
        usual: what stands for a variable that is not given: each number's mean, or a value for each indicator.
        weights: a polynomial's coefficients, or a smooth's values at its `knots`, with a column for each of its own.
        shift: what is added to a standardised number that has to keep its own zero.
    """

    kind: str
    name: str
    variables: tuple[tuple[Hashable, bool], ...]
    columns: tuple[Column, ...]
    usual: np.ndarray
    weights: np.ndarray | None = None
    knots: np.ndarray | None = None
    shift: float = 0.0

    @classmethod
    def learn(cls, factor: Factor, table: pd.DataFrame, standardize: bool) -> Self:
        """That of a formula's factor."""
        variables = tuple((x.column, x.is_logged) for x in factor.variables)
        first = table[factor.variables[0].column]
        if factor.kind == "group":
            levels = tuple(ordered_levels(first))
            report_alike(levels, f"Group {first.name!r}")
            return cls("group", factor.name, variables, (Column(first.name, levels),), np.zeros(len(levels)))

        values = [_logged(table[x.column]) if x.is_logged else table[x.column] for x in factor.variables]
        if factor.kind == "category":
            values = [first.astype("category")]
        columns = [Column.learn(x, standardize or factor.kind != "plain") for x in values]
        if factor.kind in ("plain", "category") and columns[0].levels is not None:
            levels = _reference_first(values[0], factor.argument)
            counts = _level_counts(first, levels)
            return cls("category", factor.name, variables, (Column(first.name, levels),), counts / max(counts.sum(), 1))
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

    @classmethod
    def of_column(cls, values: pd.Series, standardize: bool) -> Self:
        """That of a column in a list. Where it is not given, its own columns take their training means."""
        column = Column.learn(values, standardize)
        name = str(values.name)
        variables = ((values.name, False),)
        n_rows = max(total(len(values)), 1)
        if column.levels is not None:
            return cls("levels", name, variables, (column,), _level_counts(values, column.levels) / n_rows)
        filled = np.nan_to_num(as_numbers(values), nan=column.mean)
        return cls("plain", name, variables, (column,), np.array([total(filled.sum()) / n_rows]))

    @classmethod
    def of_gaps(cls, name: Hashable, usual: float) -> Self:
        return cls("gap", f"{name} is missing", ((name, False),), (), np.array([usual]))

    def uncentred(self, has_unit_size: bool) -> Self:
        """A number that keeps its own zero. It is divided by its standard deviation, or its root mean square."""
        (column,) = self.columns
        scale = math.hypot(column.mean, column.scale) if has_unit_size else column.scale
        return replace(self, columns=(replace(column, scale=scale),), shift=column.mean / scale)

    @property
    def names(self) -> list[str]:
        if self.kind == "gap":
            return [self.name]
        if self.kind in ("plain", "category", "levels"):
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
        if self.kind not in _OF_NUMBERS:
            ((name, _),) = self.variables
            return self._indicators(table[name]) if name in table else np.tile(self.usual, (len(table), 1))
        points = self._standardised(table)
        if self.weights is None:
            return points + self.shift
        if self.knots is None:
            return np.polynomial.polynomial.polyval(points[:, 0], self.weights).T
        return curves.spline(self.knots, self.weights, points)

    def _indicators(self, values: pd.Series) -> np.ndarray:
        if self.kind == "gap":
            return values.isna().to_numpy()[:, None]
        levels = self.columns[0].levels or ()
        codes = known_or_new(values, levels) if self.kind == "group" else level_codes(values, levels)
        indicators = codes[:, None] == np.arange(len(levels))
        return np.where(codes[:, None] < 0, self.usual, indicators) if self.kind == "category" else indicators

    def _standardised(self, table: pd.DataFrame) -> np.ndarray:
        """(rows, variables)."""
        encoded = []
        for (name, is_logged), column, usual in zip(self.variables, self.columns, self.usual, strict=True):
            if name in table:
                numbers = column.numbers(_logged(table[name]) if is_logged else table[name])
            else:
                numbers = np.full(len(table), np.log(usual) if is_logged else usual)
            encoded.append(column.standardised(numbers))
        return np.column_stack(encoded)


def _logged(values: pd.Series) -> pd.Series:
    name = Variable(str(values.name), is_logged=True).name
    numbers = as_numbers(values)
    if (numbers <= 0).any():
        k = int(np.argmax(numbers <= 0))
        raise DataError(
            f"{name} needs values above 0, and row {show(values.index[k])} has {show(values.iloc[k])}. "
            "Mend that, or add a column such as `np.log1p(x)` to the table."
        )
    return pd.Series(np.log(numbers), values.index, name=name)


def _level_counts(values: pd.Series, levels: Sequence[Hashable]) -> np.ndarray:
    return total(np.bincount(level_codes(values.dropna(), levels), minlength=len(levels)))


def _reference_first(values: pd.Series, reference: Hashable | None) -> tuple[Hashable, ...]:
    levels = ordered_levels(values)
    if not levels:
        return ()
    if reference is None:
        position = int(np.argmax(is_common(_level_counts(values, levels))))
    else:
        (position,) = match_labels(as_index(levels), pd.Series([reference], name="ref"))
    if position < 0:
        raise DataError(f"The reference {reference!r} is no level of {values.name!r}, which has {preview(levels, 10)}.")
    return levels[position], *levels[:position], *levels[position + 1 :]
