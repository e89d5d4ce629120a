"""A map on which topics with like words are near one another, by van der Maaten and Hinton's t-SNE.

This is the exact form, which is quick for the thousand points that a page can have.
"""

import numpy as np

_PERPLEXITY = 20.0
_BISECTIONS = 30
_STEPS, _EARLY_STEPS = 500, 100
_EARLY_EXAGGERATION = 4.0
_MOMENTUM = 0.8


def place(directions: np.ndarray) -> np.ndarray:
    """(points, 2), from 0 to 1. `directions` have length 1. The same directions always give the same map."""
    n_points = len(directions)
    if n_points < 3:
        return np.column_stack([(np.arange(n_points) + 1) / (n_points + 1), np.full(n_points, 0.5)])
    wanted = _affinities(1 - directions @ directions.T)
    places = _start(directions)
    velocity = np.zeros_like(places)
    for step in range(_STEPS):
        exaggeration = _EARLY_EXAGGERATION if step < _EARLY_STEPS else 1.0
        gradient = _gradient(places, exaggeration * wanted)
        velocity = _MOMENTUM * velocity - n_points / (4 * exaggeration) * gradient
        places += velocity
    places -= places.min(axis=0)
    return places / np.maximum(places.max(axis=0), 1e-12)


def _affinities(distances: np.ndarray) -> np.ndarray:
    """The probability of each pair of neighbours. Each point's kernel is as wide as gives it the same perplexity."""
    n_points = len(distances)
    is_other = ~np.eye(n_points, dtype=bool)
    beyond_nearest = np.maximum(distances - distances.min(axis=1, where=is_other, initial=2, keepdims=True), 0)
    entropy = np.log(np.clip(n_points / 5, 1.5, _PERPLEXITY))
    low, high = np.full((n_points, 1), -5.0), np.full((n_points, 1), 10.0)
    for _ in range(_BISECTIONS):
        log_sharpness = (low + high) / 2
        energies = np.exp(log_sharpness) * beyond_nearest
        weights = np.exp(-np.minimum(energies, 50)) * is_other
        totals = weights.sum(axis=1, keepdims=True)
        weights /= totals
        is_too_wide = np.log(totals) + np.sum(weights * energies, axis=1, keepdims=True) > entropy
        low = np.where(is_too_wide, log_sharpness, low)
        high = np.where(is_too_wide, high, log_sharpness)
    return ((weights + weights.T) / (2 * n_points)).astype(np.float32)


def _start(directions: np.ndarray) -> np.ndarray:
    """The first two principal components, which keep the large structure. The noise parts points that are the same."""
    left, values, _ = np.linalg.svd(directions - directions.mean(axis=0), full_matrices=False)
    components = left[:, :2] * values[:2]
    noise = np.random.default_rng(0).normal(size=(len(directions), 2))
    return (1e-2 * components + 1e-5 * noise).astype(np.float32)


def _gradient(places: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    x, y = places.T
    nearness = 1 / (1 + np.square(x[:, None] - x) + np.square(y[:, None] - y))
    np.fill_diagonal(nearness, 0)
    pulls = (wanted - nearness / nearness.sum()) * nearness
    return 4 * (pulls.sum(axis=1, keepdims=True) * places - pulls @ places)
