"""The probability and rank of a target under a mean of mixtures, without a table of all queries by all words.

It is branch and bound. A mixture gives no word more than max over k of phi[k, word], so the words are taken in falling
order of that bound, and a query is done once the bound is below its target's probability.
"""

from collections.abc import Iterable

import numpy as np

from ppl_inference.runtime.progress import progress_bar
from ppl_models.mmsg.mixture import Mixture
from ppl_models.mmsg.queries import Queries

_CELLS_AT_ONCE = 25_000_000
_WORDS_AT_ONCE = 512
_ROUNDING = 2e-6  # probabilities that differ by a smaller share than this are tied


def judge_mixtures(
    mixtures: Iterable[Mixture], queries: Queries, targets: np.ndarray, context_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each target's probability and rank. Ties take the middle rank."""
    mixtures = list(mixtures)
    upper_bounds = np.exp([mixture.log_topics.max(axis=1) for mixture in mixtures]).mean(axis=0)
    order = np.argsort(-upper_bounds, kind="stable")
    width = sum(mixture.log_topics.shape[1] for mixture in mixtures)
    step = max(_CELLS_AT_ONCE // max(width, _WORDS_AT_ONCE), 1)
    starts = range(0, len(queries), step)
    batches = np.split(order, range(_WORDS_AT_ONCE, len(order), _WORDS_AT_ONCE))

    probabilities = np.zeros(len(queries), np.float32)
    ranks = np.full(len(queries), 0.5)
    with progress_bar("Scoring", "batches", len(starts) * len(batches)) as bar:
        for start in starts:
            part = slice(start, start + step)
            posteriors = np.hstack([mixture.posterior(queries[part], context_weight) for mixture in mixtures])
            posteriors /= len(mixtures)
            probabilities[part] = np.sum(posteriors * _emissions(mixtures, targets[part]), axis=1, dtype=float)

            lowest_first = start + np.argsort(probabilities[part], kind="stable")
            posteriors = posteriors[lowest_first - start]
            of_target = probabilities[lowest_first]
            for words in batches:
                n_open = np.searchsorted(of_target, upper_bounds[words[0]] * (1 + 2 * _ROUNDING), side="right")
                table = posteriors[:n_open] @ _emissions(mixtures, words).T
                ranks[lowest_first[:n_open]] += _places_ahead(table, of_target[:n_open, None])
                bar.update()
    return probabilities.astype(float), np.maximum(ranks, 1)


def _places_ahead(table: np.ndarray, of_target: np.ndarray) -> np.ndarray:
    """A likelier word counts 1, and a tied one a half. The target is tied with itself."""
    n_above = count_in_rows(table > of_target * (1 + _ROUNDING))
    n_above_or_tied = count_in_rows(table >= of_target * (1 - _ROUNDING))
    return (n_above + n_above_or_tied) / 2


def count_in_rows(is_counted: np.ndarray) -> np.ndarray:
    """Several times as quick as a sum of booleans."""
    return np.bitwise_count(np.packbits(is_counted, axis=1)).sum(axis=1, dtype=np.int64)


def _emissions(mixtures: list[Mixture], words: np.ndarray) -> np.ndarray:
    """(words, the topics of all the mixtures)."""
    return np.exp(np.hstack([mixture.log_topics[words] for mixture in mixtures]))
