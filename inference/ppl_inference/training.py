"""Steer a minibatch run: early stopping, the choice of prior scales, and the refit on all rows.

A run is a path of legs, each ending in a check of the validation score. Legs that lead nowhere are dropped,
and the refit walks what is left again.
"""

import math
from typing import NamedTuple

from ppl_inference.legs import Check, Leg, Position, Scales, Task, Walker
from ppl_inference.methods import Minibatch
from ppl_inference.posterior import Posterior
from ppl_inference.progress import progress_bar
from ppl_inference.resuming import Checkpoint

INTERRUPTED = "interrupted: stopped by Ctrl-C; fit again, with `checkpoint=` to keep the work between runs"

_LONGEST_LEG = 200  # steps; otherwise a leg is one pass over the data
_TOLERANCE = 4e-4  # the relative gain that counts as progress, in a leg of 20 steps
_SCALE_STEP = 1.5
_MOST_ROUNDS = 8
_RACE = 60  # steps that a change of scale gets to prove itself
_SLOWDOWN = 0.2


class Result(NamedTuple):
    posterior: Posterior
    scales: Scales
    history: list[Check]
    stop_reason: str


def train(task: Task, method: Minibatch, seed: int, checkpoint: Checkpoint) -> Result:
    """After Ctrl-C, the result is the best position so far, and its stop reason is `INTERRUPTED`."""
    with progress_bar(type(method).__name__, "steps", None, method.progress) as bar:
        walker = Walker(task, method, seed, bar, checkpoint)
        try:
            end, reason = _Search(walker, method).run()
        except KeyboardInterrupt:
            if walker.best is walker.origin:
                raise
            end, reason = walker.best, INTERRUPTED
    posterior = walker.engine.posterior(end.params, task.priors(end.scales), method, seed)
    return Result(posterior, end.scales, walker.history, reason)


class _Search:
    def __init__(self, walker: Walker, method: Minibatch) -> None:
        self.walker, self.task, self.method = walker, walker.task, method
        call = self.task.steps_per_call
        self.leg_steps = min(call * math.ceil(self.task.steps_per_pass / call), _LONGEST_LEG)
        self.race_legs = math.ceil(_RACE / self.leg_steps)
        self.tolerance = _TOLERANCE * math.sqrt(max(self.leg_steps / 20, 1))
        self.cut_short = False

    def run(self) -> tuple[Position, str]:
        best = self.descend(self.walker.origin, 1.0, "fit")
        if self.task.validate and self.task.scales:
            best = self.descend(self.choose_scales(best), 1.0, "fit")
        best = self.descend(best, _SLOWDOWN, "settle")
        if self.task.all_batches is not None:
            path, best = best.path, self.walker.origin
            for leg in path:
                best = self.walker.walk(best, leg, "refit")
        watched, limit = "validation score" if self.task.validate else "training loss", self.method.max_steps
        if self.cut_short:
            return best, f"max_steps: reached {limit:,} steps before the {watched} levelled off; raise `max_steps`"
        return best, f"converged: the {watched} stopped improving after {best.steps:,} steps"

    def descend(self, here: Position, rate: float, phase: str) -> Position:
        """Step until the score levels off. Returns the best position seen, which may be `here`."""
        best, stalls = here, 0
        while stalls < self.method.patience and self._has_room(here, 1):
            owed = here.steps < self.task.steps_per_pass  # every row must have its turn
            here = self._step(here, here.scales, rate, phase)
            stalls = 0 if owed or _gains(here, best, self.tolerance) else stalls + 1
            if owed or here.score > best.score:
                best = here
        return best

    def choose_scales(self, here: Position) -> Position:
        """A coordinate search. Each change races the unchanged scales for as many steps from the same place,
        since more training alone would raise the score too.
        """
        directions: dict[str, tuple[float, ...]] = dict.fromkeys(here.scales, (1 / _SCALE_STEP, _SCALE_STEP))
        for _ in range(_MOST_ROUNDS):
            if not any(directions.values()) or not self._has_room(here, self.race_legs * self.leg_steps):
                break
            winner = control = self._race(here, here.scales)
            for name, factors in directions.items():
                directions[name] = ()  # only a direction that helps is tried again
                for factor in factors:
                    trial = self._race(here, here.scales | {name: here.scales[name] * factor})
                    if _gains(trial, control, self.tolerance / 2):
                        directions[name], winner = (factor,), max(winner, trial, key=lambda p: p.score)
                        break
            if winner is control and control.score < here.score:
                break
            here = winner
        return here

    def _race(self, here: Position, scales: Scales) -> Position:
        for _ in range(self.race_legs):
            here = self._step(here, scales, 1.0, "choose scales")
        return here

    def _has_room(self, here: Position, steps: int) -> bool:
        self.cut_short |= here.steps + steps > self.method.max_steps
        return here.steps + steps <= self.method.max_steps

    def _step(self, here: Position, scales: Scales, rate: float, phase: str) -> Position:
        return self.walker.walk(here, Leg(scales, rate, min(self.leg_steps, self.method.max_steps - here.steps)), phase)


def _gains(new: Position, old: Position, tolerance: float) -> bool:
    return new.score > old.score + tolerance * abs(new.score)
