"""The shares of some categories among the tokens of each group, with intervals from leaving out one unit at a time.

The categories are the senses of a word, or the topics.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import betaincinv, ndtri, stdtrit

from ppl_models.core.errors import preview, report
from ppl_models.data.covariates import is_quantity
from ppl_models.words.groups import Grouping

# The pseudo-observation is enlarged by 1 + this / (the number of groups that its size was learnt from). The number has
# no theory behind it. It was fitted to the coverage of 90% intervals for two groups of speakers, on the Irish debates
# and the State of the Union at 50 topics, as `benchmarks/topics.py prevalence` measures it. That coverage is from 0.83
# with two speakers in a group to 0.92 with a hundred, and no other corpus has checked it.
_FEW_GROUPS_ALLOWANCE = 2


class GroupedCounts(NamedTuple):
    """The documents, or other parts of the text, that have a group, a unit and some tokens."""

    counts: sparse.csr_array  # (documents, categories)
    lengths: np.ndarray  # the tokens of all categories, even those that `counts` leaves out
    group: np.ndarray
    unit: np.ndarray

    @property
    def group_index(self) -> np.ndarray:
        """Each document's position among the groups that occur."""
        return np.unique(self.group, return_inverse=True)[1]

    @property
    def cells(self) -> np.ndarray:
        """A number for each pair of a group and a unit."""
        return self.group * (self.unit.max() + 1) + self.unit

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.counts[rows], self.lengths[rows], self.group[rows], self.unit[rows])


class GroupShares(NamedTuple):
    """The estimates for the groups that occur."""

    share: np.ndarray  # (groups, categories)
    variance: np.ndarray  # likewise
    tokens: np.ndarray  # (groups,), less what adjusting for covariates costs in precision
    weights: Any  # (groups, documents): the shares are these times the counts


def plain_shares(documents: GroupedCounts) -> GroupShares:
    """Leaving out a unit moves its group's share by (its count - its tokens * the share) / the others' tokens."""
    _, first, cell = np.unique(documents.cells, return_index=True, return_inverse=True)
    group = documents.group_index[first]
    lengths = np.bincount(cell, documents.lengths)
    counts = _sum_rows(documents.counts, cell, np.ones(len(cell)))
    tokens = np.bincount(group, lengths)
    share = _sum_rows(counts, group, 1 / tokens[group]).toarray()

    weights = 1 / np.maximum(tokens[group] - lengths, 1) ** 2
    squares = _sum_rows(counts.power(2), group, weights).toarray()
    squares -= 2 * share * _sum_rows(counts, group, weights * lengths).toarray()
    squares += share**2 * np.bincount(group, weights * lengths**2)[:, None]
    n_units = np.bincount(group)[:, None]
    of_documents = sparse.csr_array((1 / tokens[group[cell]], (group[cell], np.arange(len(cell)))))
    return GroupShares(share, np.maximum(squares, 0) * (n_units - 1) / n_units, tokens, of_documents)


def _sum_rows(table: sparse.csr_array, bins: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((weights, (bins, np.arange(len(bins))))) @ table


def share_table(
    documents: GroupedCounts,
    estimates: GroupShares,
    categories: pd.Index,
    grouping: Grouping,
    prob: float,
    of_categories: Any = 0.0,
) -> pd.DataFrame:
    """By (group, category), for the groups that these documents have.

    `of_categories` is the variance that their own uncertainty adds. Where it is NaN, so are the bounds.
    """
    groups = np.unique(documents.group)
    _, first_of_cell = np.unique(documents.cells, return_index=True)
    units = np.bincount(documents.group_index[first_of_cell])
    tokens = np.bincount(documents.group_index, documents.lengths).astype(int)
    if len(alone := grouping.labels[groups][units == 1]):
        report(f"The groups {preview(alone)} have one document or unit each, so their intervals are NaN.")

    estimates = estimates._replace(share=np.clip(estimates.share, 0, 1))
    of_categories = np.broadcast_to(of_categories, estimates.share.shape)
    lower, upper = _intervals(estimates, of_categories, units, prob, is_ordered=is_quantity(grouping.labels))
    by_group = {"tokens": tokens, "units": units} | {name: x[groups] for name, x in grouping.spans.items()}
    columns = {"share": estimates.share.ravel(), "lower": lower.ravel(), "upper": upper.ravel()}
    columns |= {name: values.repeat(len(categories)) for name, values in by_group.items()}
    return pd.DataFrame(columns, pd.MultiIndex.from_product([grouping.labels[groups], categories]))


def _intervals(
    estimates: GroupShares, of_categories: np.ndarray, units: np.ndarray, prob: float, is_ordered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Beta intervals, at Korn and Graubard's effective sample size. NaN for a group of one unit.

    The counts are overdispersed: a few units have most of a category's tokens, and a group that happens to have none of
    those shows too little variance. So, as in Fay and Feuer's interval for rates, a pseudo-observation of such a unit
    is added for the upper bound. Half of one is added for the lower.
    """
    has_spread = units > 1
    lower, upper = np.full((2, *estimates.share.shape), np.nan)
    if not has_spread.any():
        return lower, upper
    share = estimates.share[has_spread]
    variance = estimates.variance[has_spread]
    units = units[has_spread, None]
    extra = _pseudo_observation(share, variance, estimates.tokens[has_spread, None], units, is_ordered)
    tail = (1 - prob) / 2
    t_over_z = stdtrit(units - 1, tail) / ndtri(tail)  # Korn and Graubard's adjustment for the degrees of freedom

    def quantile(level: float, added: float) -> np.ndarray:
        mean = (share + added * extra) / (1 + extra)
        size = mean * (1 - mean) / (variance * t_over_z**2 + added * extra**2 + of_categories[has_spread])
        return np.nan_to_num(betaincinv(size * mean, size * (1 - mean), level), nan=1)  # NaN where the mean is 1

    lower[has_spread] = np.minimum(quantile(tail, 0.5), share)
    upper[has_spread] = np.maximum(quantile(1 - tail, 1), share)
    lower[np.isnan(of_categories)] = upper[np.isnan(of_categories)] = np.nan
    return lower, upper


def _pseudo_observation(
    share: np.ndarray, variance: np.ndarray, tokens: np.ndarray, units: np.ndarray, is_ordered: bool
) -> np.ndarray:
    """(groups, categories): what one more unit that dwells on the category would add to the group's share.

    That unit's own share is the index of dispersion: the variance between units over their mean, pooled over the
    groups. Periods pool only with their two neighbours, since a topic of one century says nothing of another.
    """

    def pooled(values: np.ndarray) -> np.ndarray:
        if not is_ordered:
            return values.sum(axis=0)
        padded = np.pad(values, [(1, 1), (0, 0)])
        return padded[:-2] + values + padded[2:]

    dispersion = pooled(variance * units * tokens) / np.maximum(pooled(share * tokens), 1)
    n_pooled = pooled(np.ones_like(tokens))
    allowance = 1 + _FEW_GROUPS_ALLOWANCE / n_pooled  # few groups have seldom seen the most extreme units
    return allowance * np.maximum(dispersion / units, 1 / tokens)
