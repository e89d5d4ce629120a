"""Held-out scores, with standard errors that treat whole rows, documents or units as independent."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ppl_inference.arguments import check_probability


def ratio(totals: Any, counts: Any, unit: Any = None) -> tuple[float, float]:
    """sum(totals) / sum(counts) and its standard error, by the delta method.

    Rows that share a label in `unit` are added up first. Empty ones are skipped.
    """
    totals = np.asarray(totals, float)
    counts = np.asarray(counts, float)
    if unit is not None:
        codes = pd.factorize(unit)[0]
        totals, counts = np.bincount(codes, totals), np.bincount(codes, counts)
    totals, counts = totals[counts > 0], counts[counts > 0]
    if len(counts) == 0:
        return np.nan, np.nan
    mean = float(totals.sum() / counts.sum())
    if len(counts) == 1:
        return mean, np.nan
    spread = np.std(totals - mean * counts, ddof=1) / counts.mean()
    return mean, float(spread / np.sqrt(len(counts)))


def central_interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """(lower, upper) over the first axis."""
    check_probability("prob", prob)
    return np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)


def fisher_z(cosines: Any) -> np.ndarray:
    """The scale on which a cosine's spread hardly depends on its size."""
    return np.arctanh(np.clip(np.asarray(cosines, float), -1 + 1e-7, 1 - 1e-7))


def interval_around(cosines: Any, replicates: np.ndarray, prob: float, n: int) -> tuple[Any, Any]:
    """(lower, upper) around estimated cosines, from their spread over the first axis of `replicates`.

    It is Student's interval on Fisher's scale. `n` is how many independent things the spread rests on.
    """
    check_probability("prob", prob)
    estimates = fisher_z(cosines)
    reach = stdtrit(n - 1, (1 + prob) / 2) * fisher_z(replicates).std(axis=0, ddof=1)
    return np.minimum(np.tanh(estimates - reach), cosines), np.maximum(np.tanh(estimates + reach), cosines)


def interval_of_chosen(cosines: np.ndarray, replicates: np.ndarray, prob: float, n: int) -> tuple[Any, Any]:
    """`interval_around` for cosines that were picked for being high, which other data will not fully repeat.

    It reaches from around the replicates' mean to around the estimate.
    """
    lower, upper = interval_around(cosines, replicates, prob, n)
    replicated = interval_around(np.tanh(fisher_z(replicates).mean(axis=0)), replicates, prob, n)
    return np.minimum(lower, replicated[0]), np.maximum(upper, replicated[1])


def interval_from_halves(cosines: np.ndarray, of_halves: np.ndarray, prob: float) -> tuple[Any, Any]:
    """Likewise from pairs of fits to complementary halves of the data. It is around their mean, and holds the estimate.

    Half of the difference within a pair has the variance of a fit to the whole.
    """
    scores = fisher_z(of_halves)
    errors = (scores[::2] - scores[1::2]) / 2
    reach = stdtrit(len(errors), (1 + prob) / 2) * np.sqrt(np.mean(errors**2, axis=0))
    mean = scores.mean(axis=0)
    return np.minimum(np.tanh(mean - reach), cosines), np.maximum(np.tanh(mean + reach), cosines)


@dataclass(frozen=True)
class Score:
    """A zero-inflated embedding's mean log-likelihoods.

    Attributes:
        all: for a matrix, the mean of log p(x) over all cells. For a corpus, the mean over documents of
            `log_prob`.
        nonzero: for a matrix, the mean of log p(x | x > 0) over non-zero cells. For a corpus, the mean over
            tokens of the observed word's own term.
        all_se, nonzero_se: their standard errors.
        n_scored, n_unknown: non-zero cells or tokens that were scored, and that the fit has no item for.
        bound_holds: for `Multinomial()`, the share of tokens at which the score is known to be a bound.
        by_row: each row's or document's sums and counts, and its `unit` where the data has units.
        given: in words, what each cell was predicted from.
    """

    all: float
    all_se: float
    nonzero: float
    nonzero_se: float
    n_scored: int
    n_unknown: int
    bound_holds: float | None
    by_row: pd.DataFrame = field(compare=False)
    given: str = "the rest of the row"

    def __repr__(self) -> str:
        given = "" if self.given == Score.given else f", given {self.given}"
        bound = "" if self.bound_holds is None else f", bound_holds={self.bound_holds:.1%}"
        return (
            f"Score(all={self.all:.4f} ± {self.all_se:.4f}, nonzero={self.nonzero:.4f} ± {self.nonzero_se:.4f}, "
            f"n_scored={self.n_scored:,}, n_unknown={self.n_unknown:,}{bound}{given})"
        )


@dataclass(frozen=True)
class WordScore:
    """How well a skip-gram model predicts a held-out context word.

    Attributes:
        log_likelihood: the mean of log P(target).
        mrr: the mean reciprocal rank of the target. Ties take the middle rank.
        log_likelihood_se, mrr_se: their standard errors.
        n_scored: queries that were scored.
        n_unknown: tokens of the corpus, or queries of the table, that were left out for an unknown word.
        by_row: each document's or query's sums and counts.
    """

    log_likelihood: float
    log_likelihood_se: float
    mrr: float
    mrr_se: float
    n_scored: int
    n_unknown: int
    by_row: pd.DataFrame = field(compare=False)

    def __repr__(self) -> str:
        return (
            f"WordScore(log_likelihood={self.log_likelihood:.4f} ± {self.log_likelihood_se:.4f}, "
            f"mrr={self.mrr:.4f} ± {self.mrr_se:.4f}, n_scored={self.n_scored:,}, n_unknown={self.n_unknown:,})"
        )


def summarise(by_row: pd.DataFrame) -> dict[str, Any]:
    """For each column of sums `x` beside counts `n_x`: the mean `x` and its standard error `x_se`."""
    summary = {}
    for name in by_row:
        if f"n_{name}" in by_row:
            summary[name], summary[f"{name}_se"] = ratio(by_row[name], by_row[f"n_{name}"], by_row.get("unit"))
    return summary
