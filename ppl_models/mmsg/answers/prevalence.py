"""Each topic's share of the tokens in groups of documents, with intervals from leaving out one unit at a time.

A share is a prediction of a linear regression of the documents' topic shares, weighted by their lengths. With the
groups as its only covariates, that is the plain share of the group's tokens. `words.proportions` makes the intervals.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri, stdtrit

from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import MAX_WORKING_CELLS, DataError, check_dense, preview, report
from ppl_models.data.design import Design
from ppl_models.mmsg.answers.jackknife import information_matrix, jackknife_influence, pseudo_inverse
from ppl_models.mmsg.answers.topic_refits import ErrorOf
from ppl_models.words.groups import Grouping
from ppl_models.words.proportions import GroupedCounts, GroupShares, plain_shares, share_table

_MOST_ROWS = 20_000_000  # of the result


def prevalence_table(
    counts: sparse.csr_array,
    topics: pd.Index,
    grouping: Grouping,
    covariates: pd.DataFrame | None,
    prob: float,
    topic_error: ErrorOf | None = None,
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
    documents = GroupedCounts(counts[:, topics.to_numpy()], lengths, grouping.group, grouping.unit).take(kept)
    estimates = plain_shares(documents) if covariates is None else _adjusted_shares(documents, covariates.iloc[kept])
    of_topics = 0 * estimates.variance
    if topic_error is not None:
        error = topic_error(lambda changes: estimates.weights @ changes[kept])
        t_over_z = stdtrit(error.freedom, (1 + prob) / 2) / ndtri((1 + prob) / 2)
        of_topics += (error.variance * t_over_z**2)[..., topics.to_numpy()]
    return share_table(documents, estimates, topics, grouping, prob, of_topics)


def _adjusted_shares(documents: GroupedCounts, covariates: pd.DataFrame) -> GroupShares:
    """Each group's shares, had its covariates the mean that they have over all the tokens."""
    documents = documents._replace(group=documents.group_index)
    if covariates.isna().any(axis=None):
        name = covariates.columns[covariates.isna().any()][0]
        gaps = preview(covariates.index[covariates[name].isna()])
        raise DataError(f"Cannot adjust for {name!r}, which is missing for {gaps}. Fill it in, or leave it out.")
    encoding = Design.of_columns(covariates, fill_gaps=False)
    n_groups = documents.group.max() + 1
    shape = len(covariates), n_groups + len(encoding.names)
    check_dense(shape, "Make fewer groups, or adjust for fewer categories.", most=MAX_WORKING_CELLS)

    encoded = encoding.encode(covariates).astype(float)
    encoded -= np.average(encoded, axis=0, weights=documents.lengths)
    design = np.hstack([np.eye(n_groups)[documents.group], encoded])
    contrasts = np.eye(design.shape[1], n_groups)
    information = information_matrix(design, documents.lengths)
    if not np.allclose(information @ pseudo_inverse(information) @ contrasts, contrasts, atol=1e-5):
        raise DataError(
            f"The groups cannot be told apart from {preview(covariates.columns)}, as when each speaker has one party. "
            "Leave that out of `adjust`. To allow for documents that belong together, pass it as `unit`."
        )
    return _regress(documents, design, contrasts)


def _regress(documents: GroupedCounts, design: np.ndarray, contrasts: np.ndarray) -> GroupShares:
    """An estimate for each column of `contrasts`, with its jackknife variance over the units."""
    counts = documents.counts
    lengths = documents.lengths
    inverse = pseudo_inverse(information_matrix(design, lengths))
    coefficients = inverse @ (counts.T @ design).T
    weights = design @ inverse @ contrasts  # an estimate is its weights times the counts
    effective_tokens = 1 / (lengths @ weights**2)

    _, unit = np.unique(documents.unit, return_inverse=True)
    n_units = unit.max() + 1
    weighted_design = sparse.csr_array(design * lengths[:, None])
    squares = []
    for influence in tracked(list(jackknife_influence(design, lengths, unit, contrasts).T), "Prevalence", "groups"):
        to_units = sparse.csr_array((influence, (unit, np.arange(len(unit)))))
        squares.append(_squared_residuals(to_units @ counts, to_units @ weighted_design, coefficients))
    variance = np.array(squares) * (n_units - 1) / n_units
    return GroupShares(contrasts.T @ coefficients, variance, effective_tokens, weights.T)


def _squared_residuals(observed: sparse.csr_array, design: sparse.csr_array, coefficients: np.ndarray) -> np.ndarray:
    """The column sums of (observed - design @ coefficients) squared, without that dense table."""
    cross = np.sum((design.T @ observed).toarray() * coefficients, axis=0)
    fitted = np.sum((design.T @ design @ coefficients) * coefficients, axis=0)
    return np.maximum(observed.power(2).sum(axis=0) - 2 * cross + fitted, 0)
