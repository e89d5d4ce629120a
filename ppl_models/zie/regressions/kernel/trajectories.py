"""The items' move of `item_hmc.py` for normal priors, one item at a time. So a slow item holds up no other."""

import math
from typing import NamedTuple

import numpy as np

from ppl_inference.frame import Conditional
from ppl_inference.item_hmc import ItemRoot, Trajectories
from ppl_inference.runtime.native import arithmetic, in_place
from ppl_models.zie.regressions.kernel.items import Table, add_times, copy, dot, log_likelihood, room_for

_OVERFLOWN = 1e30


class _Item(NamedTuple):
    """One item in one chain. Its values are `anchor + stretch * deviations`."""

    number: int
    slots: np.ndarray
    base: np.ndarray
    anchor: np.ndarray
    stretch: np.ndarray
    root: ItemRoot
    location: np.ndarray
    scale: np.ndarray


class _Room(NamedTuple):
    """To work in."""

    of_rows: np.ndarray
    coefficients: np.ndarray
    by_coefficient: np.ndarray
    values: np.ndarray


@arithmetic
def move(
    table: Table,
    slots: np.ndarray,
    base: np.ndarray,
    root: ItemRoot,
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
    coefficients = np.zeros((2, base.shape[2]), np.float32)
    vectors = np.zeros((5, len(slots)), np.float32)
    room = _Room(room_for(table), coefficients[0], coefficients[1], vectors[0])
    gradient, proposal, velocity, slope = vectors[1], vectors[2], vectors[3], vectors[4]
    for number in range(scores.shape[1]):
        for chain in range(len(scores)):
            at = chain, number
            anchor, stretch = given.anchor[at], given.stretch[at]
            item = _Item(number, slots, base[at], anchor, stretch, root, given.location[at], given.scale[at])
            log_density = _log_density(table, item, scores[at], gradient, room, True)
            for t in range(plan.starts[number], plan.starts[number + 1]):
                copy(scores[at], proposal)
                copy(plan.velocity[chain, t], velocity)
                copy(gradient, slope)
                first_energy = dot(velocity, velocity) / 2 - log_density
                there = _leap(table, item, plan.n_leaps[t], plan.step[chain, t], proposal, velocity, slope, room)
                gain = first_energy - dot(velocity, velocity) / 2 + there
                chances[chain, t] = math.exp(min(gain, 0.0)) if abs(gain) < _OVERFLOWN else 0.0
                if plan.uniform[chain, t] < chances[chain, t]:
                    log_density = there
                    copy(proposal, scores[at])
                    copy(slope, gradient)


@in_place
def _leap(
    table: Table,
    item: _Item,
    n_leaps: int,
    step: float,
    scores: np.ndarray,
    velocity: np.ndarray,
    gradient: np.ndarray,
    room: _Room,
) -> float:
    """The leapfrog, in place. It gives the log density at the end."""
    log_density = 0.0
    for n_left in range(n_leaps, 0, -1):
        add_times(gradient, step / 2, velocity)
        add_times(velocity, step, scores)
        log_density = _log_density(table, item, scores, gradient, room, n_left == 1)
        add_times(gradient, step / 2, velocity)
    return log_density


@in_place
def _log_density(
    table: Table, item: _Item, scores: np.ndarray, gradient: np.ndarray, room: _Room, wants_value: bool
) -> float:
    """It fills in `gradient`."""
    values = room.values
    dense = item.root.dense[item.number]
    own = item.root.own[item.number]
    own_score = item.root.own_score
    copy(item.base, room.coefficients)
    for k in range(len(values)):
        values[k] = item.anchor[k] + item.stretch[k] * (dot(dense[k], scores) + own[k] * scores[own_score[k]])
        room.coefficients[item.slots[k]] += values[k]
    total = log_likelihood(table, item.number, room.coefficients, room.by_coefficient, room.of_rows, wants_value)

    gradient[:] = 0
    for k in range(len(values)):
        distance = (values[k] - item.location[k]) / item.scale[k]
        total -= distance * distance / 2
        by_value = room.by_coefficient[item.slots[k]] - distance / item.scale[k]
        add_times(dense[k], item.stretch[k] * by_value, gradient)
        gradient[own_score[k]] += own[k] * item.stretch[k] * by_value
    return total
