"""Tables that seldom or never record an empty row, as a till never prints an empty basket.

A cell with nothing else in its row is then all but certain to be non-zero, whatever its item. That says nothing of the
model, so training leaves such cells out. Every other cell's conditional is the same as if no row had been lost. If an
empty row is recorded with chance w, such a cell's own conditional has its P(0) multiplied by w, and is normalised.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.special import pdtr

from ppl_models.data.all_hosts import total
from ppl_models.zie.distribution import ZeroInflated

_LOST_BELOW = 0.5  # of the empty rows that one would expect
_P_VALUE = 0.01


def recording_chance(values: sparse.csr_array) -> float | None:
    """The chance that an empty row was recorded, if that is clearly small.

    For independent items j and k, the empty rows number n(only j) n(only k) / n(only j and k). Items that go together
    give more. Where no row holds a pair, there is nothing to go by.
    """
    sizes = np.diff(values.indptr)
    n_empty, n_pairs = total(int(np.sum(sizes == 0))), total(int(np.sum(sizes == 2)))
    alone = total(np.bincount(values.indices[values.indptr[:-1][sizes == 1]], minlength=values.shape[1])).astype(float)
    if not n_pairs or not alone.any():
        return None
    expected = (alone.sum() ** 2 - np.sum(alone**2)) / (2 * n_pairs)
    at_least = expected / np.exp(2 * np.sqrt(4 / alone.sum() + 1 / n_pairs))  # by two standard errors
    if n_empty >= _LOST_BELOW * expected or pdtr(n_empty, at_least) > _P_VALUE:
        return None
    return float((n_empty + 0.5) / expected)


def has_empty_context(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For some cells of rows that have `sizes` known non-zeros, whether the rest of the row has none."""
    return sizes[:, None] == (values > 0)


class IfRecorded(ZeroInflated):
    """A cell's distribution, given that its row was recorded. It is for scores and predictions, and has no draws."""

    def __init__(self, cell: ZeroInflated, log_chance: Array) -> None:
        """`log_chance` is log(w) for a cell whose context is empty, and 0 for any other."""
        super().__init__(cell.likelihood, cell.logits)
        self.log_chance = log_chance
        log_total = jnp.logaddexp(cell.log_prob_nonzero(), cell.log_prob(0) + log_chance)
        self.log_total = jnp.where(log_chance < 0, log_total, 0)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return super().log_prob(value) + jnp.where(value == 0, self.log_chance, 0) - self.log_total

    def log_prob_nonzero(self) -> Array:
        return super().log_prob_nonzero() - self.log_total

    def log_prob_unexposed(self) -> Array:
        return super().log_prob_unexposed() + self.log_chance - self.log_total

    def log_mean(self) -> Array:
        return super().log_mean() - self.log_total
