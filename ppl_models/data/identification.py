"""Which effects of a design the data can tell: from all its rows, and without any one of its units."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import preview, report
from ppl_models.data.all_hosts import total
from ppl_models.data.covariates import Encoding, Features
from ppl_models.data.design import Design
from ppl_models.storage.records import saved_as

_FLAT = 1e-9  # an eigenvalue of the columns' correlations, below which they follow from one another
_SLIGHT = 1e-3  # the share of an effect's length that rounding could leave in a direction
_ROWS_AT_ONCE = 100_000


@saved_as("identification")
@dataclass(frozen=True)
class Identification:
    """The effects, by name, that the training rows leave open.

    Attributes:
        aliased: those that any value would suit as well as another, since their columns follow from the others.
        empty_cells: the combinations of levels that no row has, which is one cause of that.
        of_one_unit: those that would be aliased without one of the units. An effect cannot be told from that unit's
            own luck, so it has no interval.
    """

    aliased: tuple[str, ...] = ()
    empty_cells: tuple[str, ...] = ()
    of_one_unit: tuple[str, ...] = ()

    @classmethod
    def of(cls, encoding: Encoding | Design, table: pd.DataFrame, encoded: np.ndarray, unit: np.ndarray) -> Self:
        """`encoded` is the `table` in numbers, and `unit` numbers each row's. Shrunk columns are never aliased."""
        slopes = np.flatnonzero(pd.isna(encoding.blocks))
        means = total(encoded.sum(axis=0, dtype=float)) / total(len(encoded))
        contrasts = encoding.contrasts(means)[np.ix_(slopes, slopes)]
        is_aliased, is_of_one_unit = _undetermined(encoded[:, slopes], contrasts, unit)
        names = np.array(encoding.names, object)[slopes]
        varies = np.isfinite(encoding.unit_scales[slopes])  # a constant is reported as such
        empty_cells = encoding.empty_cells(table) if is_aliased.any() else []
        return cls(tuple(names[is_aliased & varies]), tuple(empty_cells), tuple(names[is_of_one_unit]))

    def report_aliased(self) -> None:
        if self.empty_cells:
            report(
                f"Nothing in the data has {preview(self.empty_cells)}, so the effects of {preview(self.aliased)} are "
                "NaN. Merge levels, or drop the interaction."
            )
        elif self.aliased:
            report(f"{preview(self.aliased)} follow from one another, so their effects are NaN. Leave one of them out.")

    def report_single_units(self) -> None:
        if self.of_one_unit:
            report(
                f"Under two independent units decide the effects of {preview(self.of_one_unit)}. An effect cannot be "
                "told from one unit's own luck, so their intervals are NaN. Merge rare levels, or add more units."
            )


def aliased_traits(traits: Features, is_known: np.ndarray) -> Identification:
    """Among the items that have a known cell. Those are no units: their spread is a part of the model."""
    values = traits.values[is_known]
    found = Identification.of(traits.encoding, pd.DataFrame(), values, np.arange(len(values)))
    return Identification(found.aliased)


def _undetermined(design: np.ndarray, contrasts: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each line of `contrasts`, whether it is aliased, and whether it would be without one unit.

    The design has an intercept besides its columns.
    """
    n_rows = total(len(design))
    means = total(design.sum(axis=0, dtype=float)) / n_rows
    products = total(sum(rows.T @ rows for rows in _centred(design, means)))
    lengths = np.sqrt(products.diagonal())
    lengths = np.where(lengths > _FLAT * np.abs(means) * np.sqrt(n_rows), lengths, 1)
    sizes, directions = np.linalg.eigh(products / np.outer(lengths, lengths))
    is_aliased = _leans_on(directions[:, sizes < _FLAT], contrasts / lengths)

    # In coordinates where the columns are orthonormal, a unit alone has a direction if its own length there is 1.
    whitening = directions[:, sizes >= _FLAT] / np.sqrt(sizes[sizes >= _FLAT]) / lengths[:, None]
    leverage = np.concatenate([np.sum((rows @ whitening) ** 2, axis=1) for rows in _centred(design, means)])
    whitened = np.pad(contrasts @ whitening, [(0, 0), (1, 0)])
    is_of_one_unit = np.zeros(len(contrasts), bool)
    for suspect in np.flatnonzero(np.bincount(unit, leverage + 1 / n_rows) > 1 - _SLIGHT):
        own = (design[unit == suspect] - means) @ whitening
        own = np.pad(own, [(0, 0), (1, 0)], constant_values=n_rows**-0.5)
        _, own_lengths, own_directions = np.linalg.svd(own, full_matrices=False)
        is_of_one_unit |= _leans_on(own_directions[own_lengths > 1 - _FLAT].T, whitened)
    return is_aliased, (total(is_of_one_unit.astype(int)) > 0) & ~is_aliased


def _centred(design: np.ndarray, means: np.ndarray) -> Iterator[np.ndarray]:
    """In float64, some rows at a time."""
    return (rows - means for rows in np.array_split(design, 1 + len(design) // _ROWS_AT_ONCE))


def _leans_on(directions: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Whether each contrast has a part in these orthonormal directions."""
    return np.linalg.norm(contrasts @ directions, axis=1) > _SLIGHT * np.linalg.norm(contrasts, axis=1)
