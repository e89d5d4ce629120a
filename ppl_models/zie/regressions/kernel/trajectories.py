"""The items' move of `item_hmc.py` for normal priors, one item at a time. So a slow item holds up no other."""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.frame import Conditional
from ppl_inference.item_hmc import Trajectories
from ppl_inference.runtime.native import arithmetic, in_place
from ppl_models.zie.regressions.kernel.items import Table, log_likelihood, room_for


class _Item(NamedTuple):
    """One item in one chain. Its values are `anchor + stretch * (root @ scores)`."""

    number: int
    slots: np.ndarray
    base: np.ndarray
    anchor: np.ndarray
    stretch: np.ndarray
    root: np.ndarray
    location: np.ndarray
    scale: np.ndarray


@arithmetic
def move(
    table: Table,
    slots: np.ndarray,
    base: np.ndarray,
    root: np.ndarray,
    given: Conditional,
    plan: Trajectories,
    scores: np.ndarray,
    chances: np.ndarray,
) -> None:
    """Move some chains' `scores` in place, and fill in the chance of acceptance of each trajectory.

    Args:
        slots: for each of an item's numbers, the coefficient to which it is added.
        base: (chains, items, coefficients), without those numbers.
    """
    room = room_for(table)
    coefficients = np.zeros((2, base.shape[2]), np.float32)
    vectors = np.zeros((6, len(slots)), np.float32)
    gradient, proposal, velocity, slope = vectors[0], vectors[1], vectors[2], vectors[3]
    for number in range(scores.shape[1]):
        for chain in range(len(scores)):
            at = chain, number
            item = _Item(
                number,
                slots,
                base[at],
                given.anchor[at],
                given.stretch[at],
                root[number],
                given.location[at],
                given.scale[at],
            )
            log_density = _log_density(table, item, scores[at], gradient, coefficients, vectors[4], room, True)
            for t in range(plan.starts[number], plan.starts[number + 1]):
                step = plan.step[chain, t]
                for k in range(len(slots)):
                    proposal[k] = scores[chain, number, k]
                    velocity[k] = plan.velocity[chain, t, k]
                    slope[k] = gradient[k]
                first_energy = _kinetic_energy(velocity) - log_density
                there = log_density
                for n_left in range(plan.n_leaps[t], 0, -1):
                    for k in range(len(slots)):
                        velocity[k] += step / 2 * slope[k]
                        proposal[k] += step * velocity[k]
                    there = _log_density(table, item, proposal, slope, coefficients, vectors[4], room, n_left == 1)
                    for k in range(len(slots)):
                        velocity[k] += step / 2 * slope[k]
                gain = first_energy - _kinetic_energy(velocity) + there
                chances[chain, t] = math.exp(min(gain, 0.0)) if math.isfinite(gain) else 0.0
                if plan.uniform[chain, t] < chances[chain, t]:
                    log_density = there
                    for k in range(len(slots)):
                        scores[chain, number, k] = proposal[k]
                        gradient[k] = slope[k]


@in_place
def _log_density(
    table: Table,
    item: _Item,
    scores: np.ndarray,
    gradient: np.ndarray,
    coefficients: np.ndarray,
    values: np.ndarray,
    room: np.ndarray,
    wants_value: bool,
) -> float:
    """It fills in `gradient`. The arguments after that are room to work in."""
    at, by_coefficient = coefficients[0], coefficients[1]
    for c in range(len(at)):
        at[c] = item.base[c]
    for k in range(len(values)):
        deviation = np.float32(0)
        for m in range(k + 1):
            deviation += item.root[k, m] * scores[m]
        values[k] = item.anchor[k] + item.stretch[k] * deviation
        at[item.slots[k]] += values[k]
    total = log_likelihood(table, item.number, at, by_coefficient, room, wants_value)

    gradient[:] = 0
    for k in range(len(values)):
        distance = (values[k] - item.location[k]) / item.scale[k]
        total -= distance * distance / 2
        slope = item.stretch[k] * (by_coefficient[item.slots[k]] - distance / item.scale[k])
        for m in range(k + 1):
            gradient[m] += item.root[k, m] * slope
    return total


@in_place
def _kinetic_energy(velocity: np.ndarray) -> float:
    total = 0.0
    for k in range(len(velocity)):
        total += velocity[k] * velocity[k] / 2
    return total
