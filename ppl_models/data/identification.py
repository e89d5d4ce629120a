"""Which effects of a design the data can tell: from all its rows, and without any one of its units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy
from scipy import sparse

from ppl_models.core.errors import preview, report
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.design import Design
from ppl_models.data.features import Features
from ppl_models.storage.records import saved_as

_FLAT = 1e-9  # an eigenvalue of the columns' correlations, below which they follow from one another
_SLIGHT = 1e-3  # the share of an effect's length that rounding could leave in a direction
_MUCH = 0.1**0.5  # likewise, the share that holds a tenth of its variance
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
    def of(cls, encoding: Design, table: pd.DataFrame, encoded: np.ndarray, unit: np.ndarray) -> Self:
        """`encoded` is the `table` in numbers, and `unit` numbers each row's. Shrunk columns are never aliased."""
        names, design, contrasts = _slopes(encoding, encoded)
        is_aliased, is_of_one_unit = _undetermined(design, contrasts, unit, _SLIGHT)
        varies = np.isfinite(encoding.unit_scales[pd.isna(encoding.blocks)])  # a constant is reported as such
        empty_cells = encoding.empty_cells(table) if is_aliased.any() else []
        return cls(tuple(names[is_aliased & varies]), tuple(empty_cells), tuple(names[is_of_one_unit]))

    def report_aliased(self) -> None:
        if self.empty_cells:
            report(
                f"Nothing in the data has {preview(self.empty_cells)}, so the effects of {preview(self.aliased)} are "
                "NaN. Merge levels, or drop the interaction. Any that stay NaN follow from other terms."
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


def by_item(
    encoding: Design,
    encoded: np.ndarray,
    cell_tables: Mapping[str, np.ndarray],
    mask: sparse.csr_array,
    unit: np.ndarray,
) -> dict[int, Identification]:
    """What each item's own cells leave open, by its position. An item differs by its mask and its cell covariates.

    The other items vouch for a small part of an effect, such as one level's share in the mean of many.
    """
    names, design, contrasts = _slopes(encoding, encoded)
    names = np.array([*names, *cell_tables], object)
    contrasts = scipy.linalg.block_diag(contrasts, np.eye(len(cell_tables)))
    if not len(names):
        return {}
    is_in_doubt = total(mask.sum(axis=0)) < total(len(unit))
    if not cell_tables:  # rows can take a direction with them only if their leverages add up to 1
        leverage = _Span.of(design).leverage(design)
        of_masked = total(mask.T @ leverage)
        is_in_doubt &= (of_masked > 0) & (of_masked + max(gather(np.bincount(unit, leverage).max())) > 1 - _SLIGHT)

    found = {}
    by_column = mask.tocsc()
    for item in np.flatnonzero(is_in_doubt).tolist():
        rows = by_column[:, [item]].toarray()[:, 0] == 0
        own = np.column_stack([design[rows], *(table[rows, item] for table in cell_tables.values())])
        is_aliased, is_of_one_unit = _undetermined(own, contrasts, unit[rows], _MUCH)
        if (is_aliased | is_of_one_unit).any():
            found[item] = Identification(tuple(names[is_aliased]), of_one_unit=tuple(names[is_of_one_unit]))
    return found


class _Span(NamedTuple):
    """That of an intercept and some columns.

    Attributes:
        lengths: those of the centred columns.
        flat: the orthonormal directions, among the columns over their lengths, in which the rows do not differ.
        whitening: from the centred columns to orthonormal ones.
    """

    n_rows: int
    means: np.ndarray
    lengths: np.ndarray
    flat: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(cls, design: np.ndarray) -> "_Span":
        n_rows = total(len(design))
        means = total(design.sum(axis=0, dtype=float)) / n_rows
        products = total(sum(rows.T @ rows for rows in _centred(design, means)))
        lengths = np.sqrt(products.diagonal())
        lengths = np.where(lengths > _FLAT * np.abs(means) * np.sqrt(n_rows), lengths, 1)
        sizes, directions = np.linalg.eigh(products / np.outer(lengths, lengths))
        whitening = directions[:, sizes >= _FLAT] / np.sqrt(sizes[sizes >= _FLAT]) / lengths[:, None]
        return cls(n_rows, means, lengths, directions[:, sizes < _FLAT], whitening)

    def leverage(self, design: np.ndarray) -> np.ndarray:
        squares = [np.sum((rows @ self.whitening) ** 2, axis=1) for rows in _centred(design, self.means)]
        return np.concatenate(squares) + 1 / self.n_rows


def _slopes(encoding: Design, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The names, columns and contrasts of all but smooths and groups."""
    slopes = np.flatnonzero(pd.isna(encoding.blocks))
    means = total(encoded.sum(axis=0, dtype=float)) / total(len(encoded))
    contrasts = encoding.contrasts(means)[np.ix_(slopes, slopes)]
    return np.array(encoding.names, object)[slopes], encoded[:, slopes], contrasts


def _undetermined(
    design: np.ndarray, contrasts: np.ndarray, unit: np.ndarray, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each contrast, whether over that share of it is aliased, and whether it would be without one unit."""
    span = _Span.of(design)
    is_aliased = _leans_on(span.flat, contrasts / span.lengths, share)

    # In coordinates where the columns are orthonormal, a unit alone has a direction if its own length there is 1.
    whitened = np.pad(contrasts @ span.whitening, [(0, 0), (1, 0)])
    is_of_one_unit = np.zeros(len(contrasts), bool)
    for suspect in np.flatnonzero(np.bincount(unit, span.leverage(design)) > 1 - _SLIGHT):
        own = (design[unit == suspect] - span.means) @ span.whitening
        own = np.pad(own, [(0, 0), (1, 0)], constant_values=span.n_rows**-0.5)
        _, own_lengths, own_directions = np.linalg.svd(own, full_matrices=False)
        is_of_one_unit |= _leans_on(own_directions[own_lengths > 1 - _FLAT].T, whitened, share)
    return is_aliased, (total(is_of_one_unit.astype(int)) > 0) & ~is_aliased


def _centred(design: np.ndarray, means: np.ndarray) -> Iterator[np.ndarray]:
    """In float64, some rows at a time."""
    return (rows - means for rows in np.array_split(design, 1 + len(design) // _ROWS_AT_ONCE))


def _leans_on(directions: np.ndarray, contrasts: np.ndarray, share: float) -> np.ndarray:
    """Whether each contrast has over that share of its length in these orthonormal directions."""
    return np.linalg.norm(contrasts @ directions, axis=1) > share * np.linalg.norm(contrasts, axis=1)
