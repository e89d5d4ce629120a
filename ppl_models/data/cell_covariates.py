"""From a covariate of single cells, such as a price, to numbers that a part can take."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.covariates import Gather
from ppl_models.storage.records import saved_as


@saved_as("cell covariate")
@dataclass(frozen=True, eq=False)
class CellColumn:
    """Standardised, it is the distance from the item's own mean, in the standard deviation that items have in common.

    Attributes:
        position: its place among the part's encoded covariates.
        means: by item.
        scale: None where the values are taken as they are.
    """

    name: Hashable
    position: int
    means: np.ndarray
    scale: float | None

    @classmethod
    def learn(cls, name: Hashable, position: int, table: pd.DataFrame, gather: Gather, standardize: bool) -> Self:
        counts = np.sum(gather(table.count().to_numpy()), axis=0)
        means = np.sum(gather(table.sum().to_numpy()), axis=0) / np.maximum(counts, 1)
        if not standardize:
            return cls(name, position, means, None)
        squares = sum(gather(float(np.nansum((table.to_numpy() - means) ** 2))))
        scale = float(np.sqrt(squares / max(counts.sum(), 1)))
        if scale <= 1e-9 * np.abs(means).max():
            report(f"Cell covariate {name!r} is constant for each item, so its effect cannot be learnt.")
            scale = np.inf
        return cls(name, position, means, scale)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """(rows, items) float32. A gap takes the item's mean."""
        filled = np.where(np.isnan(values), self.means, values)
        return (filled if self.scale is None else (filled - self.means) / self.scale).astype(np.float32)


def refuse_gaps(name: Hashable, table: pd.DataFrame, is_needed: np.ndarray) -> None:
    is_gap = table.isna().to_numpy() & is_needed
    if is_gap.any():
        row = int(is_gap.any(axis=1).argmax())
        raise DataError(
            f"Cell covariate {name!r} is missing for {is_gap.sum():,} cells, first in row "
            f"{preview(table.index[[row]])} for item {preview(table.columns[is_gap[row]])}. "
            "A zero needs it too: fill it in, or mask the cell."
        )
