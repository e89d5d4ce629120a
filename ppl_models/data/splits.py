"""A random split into training and test data."""

from numbers import Real

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_seed
from ppl_models.core.errors import DataError


def split_positions(
    n: int, test: float, seed: int, what: str, unit: pd.Series | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Ascending positions of the training and test parts. Neither is empty, and no unit is in both.

    `what` names the things that are dealt out: the units if there are any.
    """
    if unit is not None:
        codes, labels = pd.factorize(unit)
        is_held_out = np.isin(codes, split_positions(len(labels), test, seed, what)[1])
        return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
    is_held_out = held_out(np.ones(n, int), test, seed, what)
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def held_out(sizes: np.ndarray, test: float, seed: int, what: str) -> np.ndarray:
    """For each group of this size, whether it is held out. They are taken at random, while they fit in the share."""
    if not isinstance(test, Real) or not 0 < test < 1:
        raise ValueError(f"`test` is the share of {what} to hold out, between 0 and 1, not {test!r}.")
    check_seed(seed)
    if len(sizes) < 2:
        raise DataError(f"A split needs at least 2 {what}, and there is {len(sizes)}.")
    room = min(max(round(sizes.sum() * test), sizes.min()), sizes.sum() - 1)
    is_held_out = np.zeros(len(sizes), bool)
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        if sizes[group] <= room:
            is_held_out[group] = True
            room -= sizes[group]
    return is_held_out
