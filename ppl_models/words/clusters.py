"""k-means on the unit sphere, and the measures that judge its clusters. Points and centres have length at most 1.

A word's senses take hundreds of small runs. At that size, a call to scikit-learn costs far more than the run itself.
"""

import numpy as np

from ppl_inference.runtime.native import arithmetic, in_place

_MOST_ITERATIONS = 30
_SETTLED = 0.005  # a run ends once no more than this share of the points change their cluster


def k_means(points: np.ndarray, weights: np.ndarray, k: int, restarts: int, rng: np.random.Generator) -> np.ndarray:
    """The (k, dim) centres of the best of several runs. Several rows of `weights` give a set of centres for each."""
    n_points, dim = points.shape
    padded = np.zeros((n_points, dim + -dim % 4), np.float32)  # for `_point_along`
    padded[:, :dim] = points
    by_run = np.atleast_2d(weights).astype(np.float32).repeat(restarts, axis=0)
    centres = np.zeros((len(by_run), k, padded.shape[1]), np.float32)
    fits = np.zeros(len(by_run))
    _run_all(padded, padded.T.copy(), by_run, rng.random((len(by_run), k)), centres, fits)
    best = fits.reshape(-1, restarts).argmax(axis=1) + np.arange(0, len(by_run), restarts)
    return centres[best, :, :dim].reshape(*weights.shape[:-1], k, dim)


@arithmetic
def _run_all(
    points: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    uniforms: np.ndarray,
    centres: np.ndarray,
    fits: np.ndarray,
) -> None:
    """Fill in each run's `centres`, and its weighted sum of cosines to the nearest. `columns` is `points.T`."""
    n_runs, k, dim = centres.shape
    cosines = np.empty((k, len(points)), np.float32)
    highest = np.empty(len(points), np.float32)
    sums = np.empty((k, dim), np.float32)
    labels = np.empty((2, len(points)), np.int32)
    for run in range(n_runs):
        _spread_out_starts(points, columns, weights[run], uniforms[run], centres[run], cosines, highest)
        sums.fill(0)
        labels.fill(-1)
        for _ in range(_MOST_ITERATIONS):
            _assign(cosines, labels[0], highest)
            if _move(points, weights[run], labels[1], labels[0], sums) <= _SETTLED * len(points):
                break
            for c in range(k):
                _point_along(sums[c], centres[run, c], columns, cosines[c])
        for i in range(len(points)):
            fits[run] += weights[run, i] * highest[i]


@in_place
def _spread_out_starts(
    points: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    uniforms: np.ndarray,
    centres: np.ndarray,
    cosines: np.ndarray,
    highest: np.ndarray,
) -> None:
    """k-means++: each new centre is a point, drawn by its distance from the nearest centre so far."""
    highest.fill(-1)
    for c in range(len(centres)):
        total = np.float32(0)
        for i in range(len(points)):
            total += weights[i] * (np.float32(1) - highest[i])
        left = uniforms[c] * total
        pick = -1
        while left >= 0 and pick < len(points) - 1:
            pick += 1
            left -= weights[pick] * (1 - highest[pick])
        _point_along(points[max(pick, 0)], centres[c], columns, cosines[c])
        for i in range(len(points)):
            highest[i] = max(highest[i], cosines[c, i])


@in_place
def _point_along(direction: np.ndarray, centre: np.ndarray, columns: np.ndarray, cosines: np.ndarray) -> None:
    """Set a centre, and its cosine with every point. Four dimensions at a time take a quarter of the stores."""
    square = np.float32(1e-30)
    for d in range(len(centre)):
        square += direction[d] * direction[d]
    for d in range(len(centre)):
        centre[d] = direction[d] / np.sqrt(square)
    cosines.fill(0)
    for d in range(0, len(centre), 4):
        w, x, y, z = centre[d], centre[d + 1], centre[d + 2], centre[d + 3]
        for i in range(len(cosines)):
            cosines[i] += w * columns[d, i] + x * columns[d + 1, i] + y * columns[d + 2, i] + z * columns[d + 3, i]


@in_place
def _assign(cosines: np.ndarray, nearest: np.ndarray, highest: np.ndarray) -> None:
    highest.fill(-2)
    for c in range(len(cosines)):
        for i in range(len(nearest)):
            nearest[i] = np.int32(c) if cosines[c, i] > highest[i] else nearest[i]
            highest[i] = max(highest[i], cosines[c, i])


@in_place
def _move(points: np.ndarray, weights: np.ndarray, labels: np.ndarray, nearest: np.ndarray, sums: np.ndarray) -> int:
    """Move each point to the sum of its nearest cluster. Gives how many moved."""
    n_moved = 0
    for i in range(len(points)):
        old = labels[i]
        new = nearest[i]
        weight = weights[i]
        if old != new:
            for d in range(points.shape[1]):
                sums[new, d] += weight * points[i, d]
            for d in range(points.shape[1] if old >= 0 else 0):
                sums[old, d] -= weight * points[i, d]
            labels[i] = new
            n_moved += 1
    return n_moved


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
        return float(np.vdot(counts, counts - 1)) / 2

    table = overlap_table(first, second)
    in_first, in_second = pairs(table.sum(axis=1)), pairs(table.sum(axis=0))
    by_chance = in_first * in_second / max(pairs(table.sum()), 1)
    most = (in_first + in_second) / 2
    return 1.0 if most == by_chance else (pairs(table) - by_chance) / (most - by_chance)
