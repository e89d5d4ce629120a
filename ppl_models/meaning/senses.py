"""Find a word's senses, by clustering its uses.

A use is the sum of the vectors of the words around it. Near words count for more, and so do words that are more often
near this one than chance would have it. A split into senses has to pass three checks:

- The words before a use say something about the words after it. If not, the contexts are noise.
- Every sense has a fair share of the uses.
- No two senses point in nearly the same direction.

Of the splits that pass, the one that is most distinct and most repeatable wins. If none does, the word has one sense.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse
from scipy.special import log_softmax, softmax

from ppl_inference.windows import Windows
from ppl_models.core.vectors import unit_length
from ppl_models.meaning import clusters
from ppl_models.meaning.groups import independent_parts
from ppl_models.meaning.space import WordSpace

RADIUS = 20
_OFFSETS = np.r_[-RADIUS:0, 1 : RADIUS + 1]
_DISTANCE_WEIGHTS = (np.abs(_OFFSETS) ** -0.75).astype(np.float32)
_MOST_CLUSTERED = 2000  # uses. The rest take the nearest sense.
_RESTARTS = 20
_REPLICATES, _REPLICATE_RESTARTS = 16, 4
_SMALLEST_SHARE, _FEWEST_USES = 0.05, 3  # of a sense
_SAMPLED_WORDS, _PEERS, _MOST_RANKED = 500, 40, 400  # see `SplitRanks`. The last is a number of uses.
_ALIKE = 0.7  # the cosine above which two senses are one
_LEAST_Z = 2.5  # standard errors by which the two sides of a context must agree


@dataclass(frozen=True, eq=False)
class Senses:
    """One word's senses, largest first.

    Attributes:
        vectors, word_weights: each word's vector, and how well it goes with this one.
        centres: (senses, dim).
        sharpness: the inverse temperature of the softmax over a use's cosines with the centres.
        stability: each sense's mean Jaccard index with its best match in the replicates, from 0 to 1.
    """

    word: int
    vectors: np.ndarray
    word_weights: np.ndarray
    centres: np.ndarray
    shares: np.ndarray
    sharpness: float
    stability: np.ndarray

    def __len__(self) -> int:
        return len(self.centres)

    def uses(self, text: Windows, positions: np.ndarray) -> np.ndarray:
        """A vector for each of these tokens, of length 1. Without a context it is 0."""
        return unit_length(nearby_words(text, positions).multiply(self.word_weights) @ self.vectors)

    def probabilities(self, uses: np.ndarray) -> np.ndarray:
        """(uses, senses). A use without a context has the senses' shares."""
        from_context = softmax(self.sharpness * uses @ self.centres.T, axis=1)
        return np.where(uses.any(axis=1, keepdims=True), from_context, self.shares)


def nearby_words(text: Windows, positions: np.ndarray, side: int = 0) -> sparse.csr_array:
    """(positions, words): the other words around each token, weighted by distance. `side` -1 or 1 takes one side."""
    slots = replace(text, radius=RADIUS).neighbours(positions)
    words = text.tokens[slots]
    is_used = (slots >= 0) & (words != text.tokens[positions, None]) & (_OFFSETS * side >= 0)
    use, slot = np.nonzero(is_used)
    return sparse.csr_array((_DISTANCE_WEIGHTS[slot], (use, words[use, slot])), (len(positions), text.n_words))


def find_senses(space: WordSpace, word: int, most: int) -> Senses:
    """At most `most` senses. They depend on the text alone."""
    rng = np.random.default_rng(0)
    positions = space.positions(word)
    nearby = nearby_words(space.text, positions)
    word_weights = _association(nearby, space.word_counts)
    one_sense = Senses(
        word, space.count_vectors, word_weights, space.count_vectors[[word]], np.ones(1), 0.0, np.ones(1)
    )

    has_context = np.flatnonzero(np.diff(nearby.indptr))
    sample = positions[np.sort(rng.permutation(has_context)[:_MOST_CLUSTERED])]
    most = min(most, len(sample) // _FEWEST_USES, int(1 / _SMALLEST_SHARE))
    if len(sample) < 2 * _FEWEST_USES:  # too few to split, so nothing says that there is one sense
        return replace(one_sense, stability=np.full(1, np.nan))
    if most < 2:
        return one_sense
    uses = _Uses(space, sample, word_weights, rng)
    if not uses.has_signal(np.ones(len(sample), np.float32)):
        most = 2  # no split is allowed, and only the first says how stable the one sense is
    splits = [uses.split(k) for k in range(2, most + 1)]
    allowed = [split for split in splits if split.is_allowed]
    if not allowed:
        undivided = np.zeros(len(sample), int)
        repeats = [x.labels if x.is_allowed else undivided for x in splits[0].replicates]
        return replace(one_sense, stability=_stability(undivided, repeats))

    best = max(allowed, key=uses.quality)
    sizes = np.bincount((one_sense.uses(space.text, positions[has_context]) @ best.centres.T).argmax(axis=1))
    order = np.argsort(-sizes, kind="stable")
    stability = _stability(best.labels, [replicate.labels for replicate in best.replicates])
    shares = sizes[order] / sizes.sum()
    return Senses(
        word, space.count_vectors, word_weights, best.centres[order], shares, uses.sharpness(best), stability[order]
    )


class SplitRanks:
    """How clearly a word's uses split in two, beside those of ordinary words. The measure is the silhouette."""

    def __init__(self, space: WordSpace) -> None:
        self._space, self._silhouette = space, cache(partial(_silhouette, space))

    def percentile(self, word: int) -> float:
        """Among the nearest in frequency of a fixed sample of the words, which many calls can then share."""
        counts = self._space.word_counts
        by_rank = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= 2 * _FEWEST_USES)]
        if counts[word] < 2 * _FEWEST_USES or len(by_rank) <= _PEERS // 3:
            return np.nan
        others = by_rank[np.unique(np.geomspace(1, len(by_rank), _SAMPLED_WORDS).astype(int) - 1)]
        others = others[others != word]
        peers = others[np.argsort(np.abs(np.log(counts[others] / counts[word])), kind="stable")[:_PEERS]]
        return 100 * float(np.mean([self._silhouette(int(peer)) < self._silhouette(word) for peer in peers]))


def _silhouette(space: WordSpace, word: int) -> float:
    rng, positions = np.random.default_rng(0), space.positions(word)
    nearby = nearby_words(space.text, np.sort(rng.permutation(positions)[:_MOST_RANKED]))
    points = unit_length(nearby.multiply(_association(nearby, space.word_counts)) @ space.count_vectors)
    centres = clusters.k_means(points, np.ones(len(points), np.float32), 2, _REPLICATE_RESTARTS, rng)
    labels = np.argmax(points @ centres.T, axis=1)
    return clusters.silhouette(points, labels) if 0 < labels.sum() < len(labels) else 0.0


def _association(nearby: sparse.csr_array, word_counts: np.ndarray) -> np.ndarray:
    """A weight for each word, which grows with how much more often it is nearby than its frequency predicts."""
    seen = np.bincount(nearby.indices, minlength=len(word_counts))
    expected = seen.sum() * word_counts / word_counts.sum()
    return (np.log1p((seen + 1) / (expected + 1)) ** 2).astype(np.float32)


def _stability(labels: np.ndarray, repeats: list[np.ndarray]) -> np.ndarray:
    """Hennig's cluster-wise stability."""
    return np.mean([clusters.best_jaccard(labels, repeat) for repeat in repeats], axis=0)


class _Split(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    is_allowed: bool
    replicates: list["_Split"]


class _Uses:
    """The uses that are clustered, and their replicates.

    A replicate weighs the documents at random, as a bootstrap does.
    """

    def __init__(
        self, space: WordSpace, positions: np.ndarray, word_weights: np.ndarray, rng: np.random.Generator
    ) -> None:
        before, after = (nearby_words(space.text, positions, side).multiply(word_weights).tocsr() for side in (-1, 1))
        self.rng = rng
        self.vectors = space.count_vectors
        self.nearby = before + after
        self.points = unit_length(self.nearby @ space.count_vectors)
        self.side_agreement = _side_agreement(before @ space.count_vectors, after @ space.count_vectors)

        _, part = np.unique(independent_parts(space.text, positions), return_inverse=True)
        self.replicate_weights = rng.exponential(size=(_REPLICATES, part.max() + 1)).astype(np.float32)[:, part]

    def split(self, k: int) -> _Split:
        replicates = [self._cluster(self.points, weights, k, _REPLICATE_RESTARTS) for weights in self.replicate_weights]
        return self._cluster(self.points, np.ones(len(self.points), np.float32), k, _RESTARTS)._replace(
            replicates=replicates
        )

    def has_signal(self, weights: np.ndarray) -> bool:
        """Whether the two sides of the weighted uses agree more than by chance."""
        agreement = self.side_agreement
        return bool(weights @ agreement / weights.sum() > _LEAST_Z * agreement.std() / np.sqrt(len(agreement)))

    def quality(self, split: _Split) -> float:
        agreement = np.mean([clusters.adjusted_rand_index(split.labels, x.labels) for x in split.replicates])
        return clusters.silhouette(self.points, split.labels) * float(agreement)

    def sharpness(self, split: _Split) -> float:
        """The inverse temperature that best predicts the sense that a use gets when its context is bootstrapped."""
        votes = np.zeros((len(self.points), len(split.centres)))
        for replicate in split.replicates:
            sense_of_cluster = clusters.overlap_table(replicate.labels, split.labels).argmax(axis=1)
            centres = unit_length(np.eye(len(sense_of_cluster), dtype=np.float32)[replicate.labels].T @ self.points)
            resampled = self.nearby.copy()
            resampled.data *= self.rng.exponential(size=resampled.nnz)
            nearest = np.argmax(resampled @ (self.vectors @ centres.T), axis=1)
            votes[np.arange(len(votes)), sense_of_cluster[nearest]] += 1
        cosines = self.points @ split.centres.T

        def surprise(log_sharpness: float) -> float:
            return -np.sum(votes * log_softmax(np.exp(log_sharpness) * cosines, axis=1))

        return float(np.exp(scipy.optimize.minimize_scalar(surprise, bounds=(-2, 5), method="bounded").x))

    def _cluster(self, points: np.ndarray, weights: np.ndarray, k: int, restarts: int) -> _Split:
        centres = clusters.k_means(points, weights, k, restarts, self.rng)
        labels = np.argmax(points @ centres.T, axis=1)
        is_large = np.bincount(labels, minlength=k).min() >= max(_SMALLEST_SHARE * len(labels), _FEWEST_USES)
        is_distinct = (centres @ centres.T)[np.triu_indices(k, 1)].max() < _ALIKE
        return _Split(centres, labels, bool(is_large and is_distinct and self.has_signal(weights)), [])


def _side_agreement(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each use, the inner product of its centred left and right contexts. It is 0 if one is empty.

    Where the word never has both, as when it opens every document, the sides cannot be compared, and all uses pass.
    """
    has_both = before.any(axis=1) & after.any(axis=1)
    if has_both.sum() < 2 * _FEWEST_USES:
        return np.ones(len(before)) if len(before) > 4 * _FEWEST_USES else np.zeros(len(before))
    departures = [unit_length(side[has_both]) - unit_length(side[has_both]).mean(axis=0) for side in (before, after)]
    agreement = np.zeros(len(before))
    agreement[has_both] = np.sum(departures[0] * departures[1], axis=1)
    return agreement
