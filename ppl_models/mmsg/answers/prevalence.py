"""Each topic's share of the tokens in groups of documents, with intervals from leaving out one unit at a time.

A share is a prediction of a linear regression of the documents' topic shares, weighted by their lengths. With the
groups as its only covariates, that is the plain share of the group's tokens.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy import sparse
from scipy.special import betaincinv, ndtri, stdtrit

from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import MAX_WORKING_CELLS, DataError, check_dense, preview, report
from ppl_models.data.covariates import Encoding, is_quantity
from ppl_models.words.groups import Grouping

_MOST_ROWS = 20_000_000  # of the result
_TOLERANCE = 1e-9  # of an eigenvalue, against the largest


class Documents(NamedTuple):
    """Those that have a group, a unit and some tokens."""

    counts: sparse.csr_array  # (documents, topics)
    lengths: np.ndarray
    group: np.ndarray
    unit: np.ndarray

    @property
    def cells(self) -> np.ndarray:
        """A number for each pair of a group and a unit."""
        return self.group * (self.unit.max() + 1) + self.unit

    def take(self, rows: np.ndarray) -> "Documents":
        return Documents(self.counts[rows], self.lengths[rows], self.group[rows], self.unit[rows])


class Estimate(NamedTuple):
    """One group's, for every topic."""

    share: np.ndarray
    variance: np.ndarray
    tokens: float  # the group's, less what adjusting costs in precision


def prevalence_table(
    counts: sparse.csr_array,
    topics: pd.Index,
    grouping: Grouping,
    covariates: pd.DataFrame | None,
    prob: float,
) -> pd.DataFrame:
    """By (group, topic). `counts` is (documents, all topics), and `topics` has the numbers of those to report."""
    lengths = counts.sum(axis=1).round()  # pooled counts are fractions
    kept = np.flatnonzero((grouping.group >= 0) & (lengths > 0))
    if not len(kept):
        raise DataError("No document has both a group and some words. Give the documents a group.")
    if len(groups := np.unique(grouping.group[kept])) < len(grouping.labels):
        report(f"Groups whose documents have no words are left out: {preview(grouping.labels.delete(groups))}.")
    advice = "Name the `topics`, or make fewer groups with `period`."
    check_dense((len(groups), len(topics)), advice, cell_bytes=100, most=_MOST_ROWS)
    documents = Documents(counts[:, topics.to_numpy()], lengths, grouping.group, grouping.unit).take(kept)
    return share_table(documents, topics, grouping, None if covariates is None else covariates.iloc[kept], prob)


def share_table(
    documents: Documents, topics: pd.Index, grouping: Grouping, covariates: pd.DataFrame | None, prob: float
) -> pd.DataFrame:
    """By (group, topic), for the groups that these documents have. A word's senses take the place of topics too."""
    groups, group = np.unique(documents.group, return_inverse=True)
    documents = documents._replace(group=group)
    estimates = _plain_estimates(documents) if covariates is None else _adjusted_estimates(documents, covariates)
    tokens = np.bincount(group, documents.lengths).astype(int)
    units = np.bincount(group[np.unique(documents.cells, return_index=True)[1]])

    if len(alone := grouping.labels[groups][units == 1]):
        report(f"The groups {preview(alone)} have one document or unit each, so their intervals are NaN.")
    share, variance, effective_tokens = (np.array(part) for part in zip(*estimates, strict=True))
    share = np.clip(share, 0, 1)
    is_ordered = is_quantity(grouping.labels)
    lower, upper = _intervals(share, variance, effective_tokens, units, prob, is_ordered)
    by_group = {"tokens": tokens, "units": units} | {name: x[groups] for name, x in grouping.spans.items()}
    columns = {"share": share.ravel(), "lower": lower.ravel(), "upper": upper.ravel()}
    columns |= {name: values.repeat(len(topics)) for name, values in by_group.items()}
    return pd.DataFrame(columns, pd.MultiIndex.from_product([grouping.labels[groups], topics]))


def _plain_estimates(documents: Documents) -> list[Estimate]:
    """Leaving out a unit moves its group's share by (its count - its tokens * the share) / the others' tokens."""
    keys, first, cell = np.unique(documents.cells, return_index=True, return_inverse=True)
    group = documents.group[first]
    lengths = np.bincount(cell, documents.lengths)
    counts = sparse.csr_array((np.ones(len(cell)), (cell, np.arange(len(cell))))) @ documents.counts
    tokens = np.bincount(group, lengths)
    n_units = np.bincount(group)[:, None]

    def by_group(weights: np.ndarray, table: sparse.csr_array) -> np.ndarray:
        return (sparse.csr_array((weights, (group, np.arange(len(keys))))) @ table).toarray()

    share = by_group(1 / tokens[group], counts)
    weights = 1 / np.maximum(tokens[group] - lengths, 1) ** 2
    squares = by_group(weights, counts.power(2)) - 2 * share * by_group(weights * lengths, counts)
    squares += share**2 * np.bincount(group, weights * lengths**2)[:, None]
    return list(map(Estimate, share, np.maximum(squares, 0) * (n_units - 1) / n_units, tokens))


def _adjusted_estimates(documents: Documents, covariates: pd.DataFrame) -> list[Estimate]:
    """Each group's shares, had its covariates the mean that they have over all the tokens."""
    if covariates.isna().any(axis=None):
        name = covariates.columns[covariates.isna().any()][0]
        gaps = preview(covariates.index[covariates[name].isna()])
        raise DataError(f"Cannot adjust for {name!r}, which is missing for {gaps}. Fill it in, or leave it out.")
    encoding = Encoding.learn(covariates, fill_gaps=False)
    n_groups = documents.group.max() + 1
    shape = len(covariates), n_groups + len(encoding.names)
    check_dense(shape, "Make fewer groups, or adjust for fewer categories.", most=MAX_WORKING_CELLS)

    encoded = encoding.encode(covariates).astype(float)
    encoded -= np.average(encoded, axis=0, weights=documents.lengths)
    design = np.hstack([np.eye(n_groups)[documents.group], encoded])
    contrasts = np.eye(design.shape[1], n_groups)
    information = _information(design, documents.lengths)
    if not np.allclose(information @ pseudo_inverse(information) @ contrasts, contrasts, atol=1e-5):
        raise DataError(
            f"The groups cannot be told apart from {preview(covariates.columns)}, as when each speaker has one party. "
            "Leave that out of `adjust`. To allow for documents that belong together, pass it as `unit`."
        )
    return _regress(documents, design, contrasts)


def _regress(documents: Documents, design: np.ndarray, contrasts: np.ndarray) -> list[Estimate]:
    """An estimate for each column of `contrasts`, with its jackknife variance over the units."""
    counts = documents.counts
    lengths = documents.lengths
    _, unit = np.unique(documents.unit, return_inverse=True)
    n_units = unit.max() + 1
    inverse = pseudo_inverse(_information(design, lengths))
    coefficients = inverse @ (counts.T @ design).T
    weights = design @ inverse @ contrasts  # an estimate is its weights times the counts
    influence = jackknife_influence(design, lengths, unit, contrasts)

    estimates = []
    weighted = sparse.csr_array(design * lengths[:, None])
    for column in tracked(range(contrasts.shape[1]), "Prevalence", "groups"):
        to_units = sparse.csr_array((influence[:, column], (unit, np.arange(len(unit)))))
        squares = _squared_residuals(to_units @ counts, to_units @ weighted, coefficients)
        share = contrasts[:, column] @ coefficients
        estimates.append(Estimate(share, squares * (n_units - 1) / n_units, 1 / (weights[:, column] ** 2 @ lengths)))
    return estimates


def jackknife_influence(
    design: np.ndarray, lengths: np.ndarray, unit: np.ndarray, contrasts: np.ndarray, penalty: Any = 0
) -> np.ndarray:
    """(documents, contrasts): leaving a unit out moves an estimate by these times its documents' residual counts."""
    sizes, directions = np.linalg.eigh(_information(design, lengths) + penalty)
    is_kept = sizes > _TOLERANCE * sizes.max()
    root = directions[:, is_kept] / np.sqrt(sizes[is_kept])  # of the inverse
    weights = np.sqrt(lengths)[:, None]
    whitened = design @ root * weights
    influence = whitened @ (root.T @ contrasts)

    def enlargement(leverage: np.ndarray) -> np.ndarray:
        return 1 / np.where(1 - leverage > _TOLERANCE, 1 - leverage, np.inf)

    is_alone = np.bincount(unit)[unit] == 1
    influence[is_alone] *= enlargement(np.sum(whitened[is_alone] ** 2, axis=1))[:, None]
    by_unit = np.split(np.argsort(unit, kind="stable"), np.cumsum(np.bincount(unit))[:-1])
    for rows in tracked([rows for rows in by_unit if len(rows) > 1], "Leaving out", "units"):
        patterns, roots, _ = np.linalg.svd(whitened[rows], full_matrices=False)  # of the unit's block of leverages
        influence[rows] += patterns * (enlargement(roots**2) - 1) @ (patterns.T @ influence[rows])
    return influence / weights


def _information(design: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return design.T @ (design * lengths[:, None])


def pseudo_inverse(information: np.ndarray) -> np.ndarray:
    """The pseudo-inverse, since the indicators of a category are collinear."""
    return scipy.linalg.pinvh(information, atol=_TOLERANCE * information.max(), rtol=0)


def _squared_residuals(observed: sparse.csr_array, design: sparse.csr_array, coefficients: np.ndarray) -> np.ndarray:
    """The column sums of (observed - design @ coefficients) squared, without that dense table."""
    cross = np.sum((design.T @ observed).toarray() * coefficients, axis=0)
    fitted = np.sum((design.T @ design @ coefficients) * coefficients, axis=0)
    return np.maximum(observed.power(2).sum(axis=0) - 2 * cross + fitted, 0)


def _intervals(
    share: np.ndarray, variance: np.ndarray, tokens: np.ndarray, units: np.ndarray, prob: float, is_ordered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Beta intervals for (groups, topics), at Korn and Graubard's effective sample size. NaN for a group of one unit.

    A topic comes in bursts, and a group that happens to have had few shows too little variance. So, as in Fay and
    Feuer's interval for rates, one more burst is added for the upper bound, and half of one for the lower.
    """
    has_spread = units > 1
    lower, upper = np.full((2, *share.shape), np.nan)
    if not has_spread.any():
        return lower, upper
    share = share[has_spread]
    variance = variance[has_spread]
    tokens = tokens[has_spread, None]
    units = units[has_spread, None]
    burst = _bursts(share, variance, tokens, units, is_ordered)
    tail = (1 - prob) / 2
    widening = stdtrit(units - 1, tail) / ndtri(tail)

    def quantile(level: float, added: float) -> np.ndarray:
        mean = (share + added * burst) / (1 + burst)
        size = mean * (1 - mean) / (variance * widening**2 + added * burst**2)
        return np.nan_to_num(betaincinv(size * mean, size * (1 - mean), level), nan=1)  # NaN where the mean is 1

    lower[has_spread] = np.minimum(quantile(tail, 0.5), share)
    upper[has_spread] = np.maximum(quantile(1 - tail, 1), share)
    return lower, upper


def _bursts(
    share: np.ndarray, variance: np.ndarray, tokens: np.ndarray, units: np.ndarray, is_ordered: bool
) -> np.ndarray:
    """(groups, topics): what one more unit with a burst of the topic would add to the group's share.

    Within a unit, a burst's share is the variance between units over their mean, pooled over the groups. Periods pool
    only with their two neighbours, since a topic of one century says nothing of another.
    """

    def pooled(values: np.ndarray) -> np.ndarray:
        if not is_ordered:
            return values.sum(axis=0)
        padded = np.pad(values, [(1, 1), (0, 0)])
        return padded[:-2] + values + padded[2:]

    within_unit = pooled(variance * units * tokens) / np.maximum(pooled(share * tokens), 1)
    # Few groups have seldom seen the largest bursts. The 2 brings the coverage on real text to its stated level.
    allowance = 1 + 2 / pooled(np.ones_like(tokens))
    return allowance * np.maximum(within_unit / units, 1 / tokens)
