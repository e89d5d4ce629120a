"""Find a word's senses, by clustering its uses.

A use is the sum of the vectors of the words around it. Near words count for more, and so do words that are more often
near this one than chance would have it. A split into senses has to pass three checks:

- The words before a use say something about the words after it. If not, the contexts are noise.
- Every sense has a fair share of the uses.
- No two senses point in nearly the same direction.

Of the splits that pass, the one that is most distinct and most repeatable wins. If none does, the word has one sense.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse
from scipy.special import log_softmax, softmax

from ppl_inference.windows import Windows
from ppl_models.core.vectors import unit_length
from ppl_models.words import clusters
from ppl_models.words.groups import independent_parts
from ppl_models.words.space import WordSpace

RADIUS = 20
_OFFSETS = np.r_[-RADIUS:0, 1 : RADIUS + 1]
_DISTANCE_WEIGHTS = (np.abs(_OFFSETS) ** -0.75).astype(np.float32)
_MOST_CLUSTERED = 2000  # uses. The rest take the nearest sense.
_COMPONENTS = 32  # the principal ones of the uses, in which they are clustered
_RESTARTS = 12
_REPLICATES = 16
_REPLICATE_RESTARTS = 4
_SMALLEST_SHARE = 0.05  # of a sense
_FEWEST_USES = 3  # of a sense
_SAMPLED_WORDS = 500  # see `SplitRanks`
_PEERS = 40
_MOST_RANKED = 400  # uses of a word
_ALIKE = 0.7  # the cosine above which two senses are one
_LEAST_Z = 2.5  # standard errors by which the two sides of a context must agree


@dataclass(frozen=True, eq=False)
class Senses:
    """One word's senses, largest first.

    Attributes:
        vectors, word_weights: each word's vector, and how well it goes with this one.
        centres: (senses, dim).
        labels: the sense of each of the word's tokens in the training text.
        stability: each sense's mean Jaccard index with its best match in the replicates, from 0 to 1.
        sharpness: gives the inverse temperature of the softmax over a use's cosines with the centres.
    """

    word: int
    vectors: np.ndarray
    word_weights: np.ndarray
    centres: np.ndarray
    labels: np.ndarray
    stability: np.ndarray
    sharpness: Callable[[], float] = float

    def __len__(self) -> int:
        return len(self.centres)

    def uses(self, nearby: sparse.csr_array) -> np.ndarray:
        """A vector for each row of `nearby_words`, of length 1. Without a context it is 0."""
        return unit_length(_weighted(nearby, self.word_weights) @ self.vectors)

    def probabilities(self, uses: np.ndarray) -> np.ndarray:
        """(uses, senses). A use without a context has the senses' shares."""
        from_context = softmax(self.sharpness() * uses @ self.centres.T, axis=1)
        return np.where(uses.any(axis=1, keepdims=True), from_context, np.bincount(self.labels) / len(self.labels))


def nearby_words(text: Windows, positions: np.ndarray, side: int = 0) -> sparse.csr_array:
    """(positions, words): the other words around each token, weighted by distance. `side` -1 or 1 takes one side.

    A word that is near a token twice has two entries in its row.
    """
    slots = replace(text, radius=RADIUS).neighbours(positions)
    words = text.tokens[slots]
    is_used = (slots >= 0) & (words != text.tokens[positions, None]) & (_OFFSETS * side >= 0)
    weights = np.broadcast_to(_DISTANCE_WEIGHTS, slots.shape)
    starts = np.append(0, np.cumsum(is_used.sum(axis=1)))
    return sparse.csr_array((weights[is_used], words[is_used], starts), (len(positions), text.n_words))


def find_senses(space: WordSpace, word: int, most: int) -> Senses:
    """At most `most` senses. They depend on the text alone."""
    rng = np.random.default_rng(0)
    positions = space.positions(word)
    nearby = nearby_words(space.text, positions)
    word_weights = _association(nearby, space.word_counts)
    vectors = space.count_vectors
    one_sense = Senses(word, vectors, word_weights, vectors[[word]], np.zeros(len(positions), int), np.ones(1))

    has_context = np.diff(nearby.indptr) > 0
    sample = positions[np.sort(rng.permutation(np.flatnonzero(has_context))[:_MOST_CLUSTERED])]
    most = min(most, len(sample) // _FEWEST_USES, int(1 / _SMALLEST_SHARE))
    if len(sample) < 2 * _FEWEST_USES:  # too few to split, so nothing says that there is one sense
        return replace(one_sense, stability=np.full(1, np.nan))
    if most < 2:
        return one_sense
    uses = _Uses(space, sample, word_weights, rng)
    best, replicates = uses.best_split(most)
    if best is None:
        undivided = np.zeros(len(sample), int)
        repeats = [x.labels if x.is_allowed else undivided for x in replicates]
        return replace(one_sense, stability=_stability(undivided, repeats))

    labels = np.argmax(_weighted(nearby, word_weights) @ (vectors @ best.centres.T), axis=1)
    order = np.argsort(-np.bincount(labels[has_context]), kind="stable")
    labels = np.where(has_context, np.argsort(order)[labels], 0)
    stability = _stability(best.labels, [replicate.labels for replicate in replicates])
    sharpness = cache(partial(_sharpness, space, sample, word_weights, best, replicates))
    return Senses(word, vectors, word_weights, best.centres[order], labels, stability[order], sharpness)


class SplitRanks:
    """How clearly a word's uses split in two, beside those of ordinary words. The measure is the silhouette."""

    def __init__(self, space: WordSpace) -> None:
        self._space = space
        self._silhouette = cache(partial(_silhouette, space))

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
    rng = np.random.default_rng(0)
    positions = space.positions(word)
    nearby = nearby_words(space.text, np.sort(rng.permutation(positions)[:_MOST_RANKED]))
    points = unit_length(_weighted(nearby, _association(nearby, space.word_counts)) @ space.count_vectors)
    centres = clusters.k_means(points, np.ones(len(points), np.float32), 2, _REPLICATE_RESTARTS, rng)
    labels = np.argmax(points @ centres.T, axis=1)
    return clusters.silhouette(points, labels) if 0 < labels.sum() < len(labels) else 0.0


def _weighted(nearby: sparse.csr_array, word_weights: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((nearby.data * word_weights[nearby.indices], nearby.indices, nearby.indptr), nearby.shape)


def _association(nearby: sparse.csr_array, word_counts: np.ndarray) -> np.ndarray:
    """A weight for each word, which grows with how much more often it is nearby than its frequency predicts."""
    nearby = nearby.copy()
    nearby.sum_duplicates()
    seen = np.bincount(nearby.indices, minlength=len(word_counts))
    expected = seen.sum() * word_counts / word_counts.sum()
    return (np.log1p((seen + 1) / (expected + 1)) ** 2).astype(np.float32)


def _stability(labels: np.ndarray, repeats: list[np.ndarray]) -> np.ndarray:
    """Hennig's cluster-wise stability."""
    return np.mean([clusters.best_jaccard(labels, repeat) for repeat in repeats], axis=0)


class _Clustering(NamedTuple):
    centres: np.ndarray
    labels: np.ndarray
    is_allowed: bool


class _Uses:
    """The uses that are clustered, and their replicates.

    A replicate weighs the documents at random, as a bootstrap does.
    """

    def __init__(
        self, space: WordSpace, positions: np.ndarray, word_weights: np.ndarray, rng: np.random.Generator
    ) -> None:
        sides = (_weighted(nearby_words(space.text, positions, side), word_weights) for side in (-1, 1))
        before, after = (side @ space.count_vectors for side in sides)
        self.rng = rng
        self.points = unit_length(before + after)
        self.axes = np.linalg.eigh(self.points.T @ self.points)[1][:, -_COMPONENTS:]
        self.components = self.points @ self.axes
        self.side_agreement = _side_agreement(before, after)

        _, part = np.unique(independent_parts(space.text, positions), return_inverse=True)
        self.replicate_weights = rng.exponential(size=(_REPLICATES, part.max() + 1)).astype(np.float32)[:, part]

    def best_split(self, most: int) -> tuple[_Clustering | None, list[_Clustering]]:
        """The allowed one with the most silhouette times agreement with its replicates, and those.

        If none is allowed, the replicates are those of a split in two.
        """
        alike = np.ones((1, len(self.points)), np.float32)
        splits = [self._splits(alike, k, _RESTARTS)[0] for k in range(2, most + 1)]
        allowed = [(clusters.silhouette(self.points, x.labels), x) for x in splits if x.is_allowed]
        if not allowed:
            return None, self._splits(self.replicate_weights, 2, _REPLICATE_RESTARTS)
        best_quality = -np.inf
        for silhouette, split in sorted(allowed, key=lambda pair: -pair[0]):
            if silhouette < best_quality:  # agreement is at most 1
                break
            replicates = self._splits(self.replicate_weights, len(split.centres), _REPLICATE_RESTARTS)
            agreement = np.mean([clusters.adjusted_rand_index(split.labels, x.labels) for x in replicates])
            if silhouette * agreement > best_quality:
                best_quality = silhouette * agreement
                best = split, replicates
        return best

    def _splits(self, weights: np.ndarray, k: int, restarts: int) -> list[_Clustering]:
        """One for each row of `weights`."""
        centres = clusters.k_means(self.components, weights, k, restarts, self.rng)
        labels = np.argmax(self.components @ centres.mT, axis=-1)
        smallest = np.min([np.sum(labels == sense, axis=1) for sense in range(k)], axis=0)
        is_large = smallest >= max(_SMALLEST_SHARE * len(self.points), _FEWEST_USES)
        is_distinct = np.triu(centres @ centres.mT, 1).max(axis=(1, 2)) < _ALIKE
        standard_error = self.side_agreement.std() / np.sqrt(len(self.points))
        has_signal = weights @ self.side_agreement / weights.sum(axis=1) > _LEAST_Z * standard_error
        return list(map(_Clustering, centres @ self.axes.T, labels, is_large & is_distinct & has_signal))


def _sharpness(
    space: WordSpace, positions: np.ndarray, word_weights: np.ndarray, split: _Clustering, replicates: list[_Clustering]
) -> float:
    """The inverse temperature that best predicts the sense that a use gets when its context is bootstrapped."""
    rng = np.random.default_rng(0)
    nearby = _weighted(nearby_words(space.text, positions), word_weights)
    votes = np.zeros((len(positions), len(split.centres)))
    for replicate in replicates:
        sense_of_cluster = clusters.overlap_table(replicate.labels, split.labels).argmax(axis=1)
        resampled = nearby.copy()
        resampled.data *= rng.exponential(size=resampled.nnz)
        nearest = np.argmax(resampled @ (space.count_vectors @ replicate.centres[: len(sense_of_cluster)].T), axis=1)
        votes[np.arange(len(votes)), sense_of_cluster[nearest]] += 1
    cosines = unit_length(nearby @ space.count_vectors) @ split.centres.T

    def surprise(log_sharpness: float) -> float:
        return -np.sum(votes * log_softmax(np.exp(log_sharpness) * cosines, axis=1))

    return float(np.exp(scipy.optimize.minimize_scalar(surprise, bounds=(-2, 5), method="bounded").x))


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
