"""Tables that seldom or never record an empty row, as a till never prints an empty basket.

If an empty row is recorded with chance w, only the cells with nothing else in their row are affected: their odds of
being non-zero are 1 / w times the model's. So training keeps just the share w of those that are non-zero, and
predictions divide their odds by w again. The two steps cancel for any w, which therefore need only be rough.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import pdtr

from ppl_models.data.all_hosts import total
from ppl_models.storage.records import saved_as

_LOST_BELOW = 0.25  # of the empty rows that most items imply
_P_VALUE = 0.01


@saved_as("empty rows")
@dataclass(frozen=True)
class EmptyRows:
    """How a table lost its empty rows.

    Attributes:
        chance: that of an empty row's being recorded.
        lone_odds: how many rows have one item for each that has none, recorded or not.
    """

    chance: float
    lone_odds: float

    @classmethod
    def lost_from(cls, values: sparse.csr_array) -> Self | None:
        """None unless they are clearly too few.

        For independent items j and k, the empty rows number n(only j) n(only k) / n(only j and k). Items that avoid
        each other imply too many, so the verdict rests on the lower quartile of what each item implies.
        """
        sizes = np.diff(values.indptr)
        n_empty = total(int(np.sum(sizes == 0)))
        alone, paired = (total(np.bincount(values[sizes == n].indices, minlength=values.shape[1])) for n in (1, 2))
        n_alone = float(alone.sum())
        n_pairs = paired.sum() / 2
        if not n_pairs or not n_alone:
            return None
        expected = np.sum(alone * (n_alone - alone)) / (2 * n_pairs)
        at_least = expected / np.exp(2 * np.sqrt(4 / n_alone + 1 / n_pairs))  # by two standard errors
        by_item = (alone + 0.5) * (n_alone - alone) / np.maximum(paired, 1)
        quartile = np.quantile(by_item, 0.25, weights=paired, method="inverted_cdf")
        if n_empty >= _LOST_BELOW * quartile or pdtr(n_empty, at_least) > _P_VALUE:
            return None
        return cls(float((n_empty + 0.5) / expected), float(n_alone / expected))

    def chances(self, mask: sparse.csr_array, frequency: np.ndarray, holds_unseen: Any) -> np.ndarray:
        """Each row's chance of being recorded if its known cells were all zero. A masked or unseen item may fill it."""
        odds = self.lone_odds * frequency / frequency.sum()
        is_filled = -np.expm1(-(mask @ np.log1p(odds)))
        return np.where(holds_unseen, 1, np.maximum(self.chance, is_filled))


def has_empty_context(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For some cells of rows that have `sizes` known non-zeros, whether the rest of the row has none."""
    return sizes[:, None] == (values > 0)
