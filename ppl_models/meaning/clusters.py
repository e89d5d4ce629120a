"""k-means on the unit sphere, and the measures that judge its clusters. Points and centres have length 1.

A word's senses take some seventy small clusterings. At that size, scikit-learn's are 4 to 40 times as slow as these.
"""

import numpy as np

from ppl_models.core.vectors import unit_length

_MOST_ITERATIONS = 30


def k_means(points: np.ndarray, weights: np.ndarray, k: int, restarts: int, rng: np.random.Generator) -> np.ndarray:
    """The (k, dim) centres of the best of several runs, which go side by side."""
    n, dim = points.shape
    centres = _spread_out_starts(points, weights, k, restarts, rng)
    labels = np.full((restarts, n), -1)
    for _ in range(_MOST_ITERATIONS):
        cosines = (centres.reshape(-1, dim) @ points.T).reshape(restarts, k, n)
        labels, earlier = cosines.argmax(axis=1), labels
        if np.array_equal(labels, earlier):
            break
        membership = (labels[:, None, :] == np.arange(k)[:, None]) * weights
        centres = unit_length(membership.reshape(-1, n) @ points).reshape(restarts, k, dim)
    return centres[np.argmax(cosines.max(axis=1) @ weights)]


def _spread_out_starts(
    points: np.ndarray, weights: np.ndarray, k: int, restarts: int, rng: np.random.Generator
) -> np.ndarray:
    """k-means++: each new centre is a point, drawn by its distance from the nearest centre so far."""
    distances = np.ones((restarts, len(points)), np.float32)
    centres = []
    for i in range(k):
        cumulative = np.cumsum(distances * weights, axis=1)
        picks = np.sum(cumulative < rng.random((restarts, 1)) * cumulative[:, -1:], axis=1)
        centres.append(points[np.minimum(picks, len(points) - 1)])
        to_newest = np.maximum(1 - centres[-1] @ points.T, 1e-9)
        distances = to_newest if i == 0 else np.minimum(distances, to_newest)
    return np.stack(centres, axis=1)


def silhouette(points: np.ndarray, labels: np.ndarray) -> float:
    """Rousseeuw's mean silhouette, by cosine distance. It takes the clusters' sums, and no table of all pairs."""
    membership = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    sizes = membership.sum(axis=0)
    summed_cosines = points @ (membership.T @ points).T
    own = np.arange(len(points)), labels
    within = 1 - (summed_cosines[own] - 1) / np.maximum(sizes[labels] - 1, 1)
    to_each = 1 - summed_cosines / sizes
    to_each[own] = np.inf
    nearest_other = to_each.min(axis=1)
    return float(np.mean((nearest_other - within) / np.maximum(np.maximum(within, nearest_other), 1e-9)))


def overlap_table(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How many points have each pair of labels."""
    shape = first.max() + 1, second.max() + 1
    return np.bincount(first * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)


def best_jaccard(labels: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each cluster of `labels`, its intersection over union with the most similar cluster of `other`."""
    both = overlap_table(labels, other)
    either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
    return (both / np.maximum(either, 1)).max(axis=1)


def adjusted_rand_index(first: np.ndarray, second: np.ndarray) -> float:
    """Hubert and Arabie's agreement of two labellings: 1 if they are the same, and 0 by chance."""

    def pairs(counts: np.ndarray) -> float:
        return float(np.sum(counts * (counts - 1.0)) / 2)

    table = overlap_table(first, second)
    in_first, in_second = pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    by_chance = in_first * in_second / max(pairs(table.sum()), 1)
    most = (in_first + in_second) / 2
    return 1.0 if most == by_chance else (pairs(table) - by_chance) / (most - by_chance)
