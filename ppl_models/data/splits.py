"""A random split into training and test data."""

from numbers import Real

import numpy as np

from ppl_inference.arguments import check_seed
from ppl_models.core.errors import DataError


def held_out(sizes: np.ndarray, test: float, seed: int, what: str) -> np.ndarray:
    """For each group of this size, whether it is held out. They are taken at random, while they fit in the share.

    Neither part is empty. `what` names the groups, for a message.
    """
    if not isinstance(test, Real) or not 0 < test < 1:
        raise ValueError(f"`test` is the share of {what} to hold out, between 0 and 1, not {test!r}.")
    check_seed(seed)
    if len(sizes) < 2:
        raise DataError(f"A split needs at least 2 {what}, and there is {len(sizes)}.")
    room = min(max(round(sizes.sum() * test), sizes.min()), sizes.sum() - 1)
    is_held_out = np.zeros(len(sizes), bool)
    waiting = np.random.default_rng(seed).permutation(len(sizes))
    while len(waiting := waiting[sizes[waiting] <= room]):  # pass over the groups that no longer fit
        taken = waiting[np.cumsum(sizes[waiting]) <= room]
        is_held_out[taken] = True
        room -= sizes[taken].sum()
        waiting = waiting[len(taken) :]
    return is_held_out
