"""The loop around `svi.Engine`: early stopping, the choice of prior scales, and the refit on all rows.

A run is a path of legs, each a few steps at one set of prior scales and one step size, and each ending in a
check of the validation score. Legs that lead nowhere are dropped, and the refit walks what is left again.
The score is taken at the parameters averaged over the leg, which removes most of the noise of minibatches.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from ppl_inference.methods import Minibatch
from ppl_inference.posterior import Posterior, Sites
from ppl_inference.progress import progress_bar
from ppl_inference.svi import Info, Program, Start, engine_for

Scales = dict[str, float]

_LONGEST_CHECK = 200  # steps between checks, which otherwise come once in each pass over the data
_TOLERANCE = 4e-4  # the relative gain that counts as progress
_SCALE_STEP = 1.5
_MOST_ROUNDS = 8
_RACE = 60  # steps that a change of scale gets to prove itself
_SLOWDOWN = 0.2


@dataclass(frozen=True)
class Task:
    """What a model hands to `train`."""

    program: Program
    priors: Callable[[Scales], Any]
    start: Start
    batches: Iterator[Any]  # endless, and all of one shape
    steps_per_pass: int
    validate: Callable[[Sites], float] | None = None  # higher is better; without it, the loss is watched
    scales: Scales = field(default_factory=dict)  # first guesses, which `validate` improves
    all_batches: Iterator[Any] | None = None  # for the refit, the validation rows included
    steps_per_call: int = 20  # batches stacked for one compiled call; Ctrl-C is heard between calls


class Check(NamedTuple):
    step: int
    phase: str
    loss: float
    validation: float


class Result(NamedTuple):
    posterior: Posterior
    scales: Scales
    history: list[Check]
    stop_reason: str


class _Leg(NamedTuple):
    scales: Scales
    rate: float
    steps: int


class _Position(NamedTuple):
    state: Any
    params: Sites
    scales: Scales
    score: float
    path: tuple[_Leg, ...]

    @property
    def steps(self) -> int:
        return sum(leg.steps for leg in self.path)


def train(task: Task, method: Minibatch, seed: int) -> Result:
    with progress_bar(type(method).__name__, "steps", None, method.progress) as bar:
        run = _Run(task, method, seed, bar)
        best = run.descend(run.origin, 1.0, "fit")
        if task.validate and task.scales:
            best = run.descend(run.choose_scales(best), 1.0, "fit")
        best = run.descend(best, _SLOWDOWN, "settle")
        params = best.params if task.all_batches is None else run.replay(best.path, task.all_batches)

    scales = best.scales
    watched = "validation score" if task.validate else "training loss"
    reason = f"converged: the {watched} stopped improving after {best.steps:,} steps"
    if run.cut_short:
        reason = f"max_steps: reached {method.max_steps:,} steps before the {watched} levelled off; raise `max_steps`"
    return Result(run.engine.posterior(params, task.priors(scales), method, seed), scales, run.history, reason)


class _Run:
    def __init__(self, task: Task, method: Minibatch, seed: int, bar: tqdm) -> None:
        self.task, self.method, self.bar = task, method, bar
        self.engine, self.rate = engine_for(task.program, method)
        state = self.engine.init(seed, task.priors(task.scales), task.start)
        self.origin = _Position(state, {}, task.scales, -math.inf, ())
        self.call = task.steps_per_call
        self.interval = min(self.call * math.ceil(task.steps_per_pass / self.call), _LONGEST_CHECK)
        self.race_legs = math.ceil(_RACE / self.interval)
        self.tolerance = _TOLERANCE * math.sqrt(max(self.interval / 20, 1))  # a long leg must earn more
        self.history: list[Check] = []
        self.step, self.cut_short = 0, False

    def descend(self, here: _Position, rate: float, phase: str) -> _Position:
        """Step until the score levels off. Returns the best position seen, which may be `here`."""
        best, stalls = here, 0
        while stalls < self.method.patience and self._has_room(here, 1):
            owed = here.steps < self.task.steps_per_pass  # every row must have its turn
            here = self._step(here, here.scales, rate, phase)
            stalls = 0 if owed or _gains(here, best, self.tolerance) else stalls + 1
            if owed or here.score > best.score:
                best = here
        return best

    def choose_scales(self, here: _Position) -> _Position:
        """A coordinate search. Each change races the unchanged scales for as many steps from the same place,
        since more training alone would raise the score too.
        """
        factors = dict.fromkeys(here.scales, 1 / _SCALE_STEP)
        undecided = dict.fromkeys(here.scales, True)  # both directions are still open
        for _ in range(_MOST_ROUNDS):
            if not factors or not self._has_room(here, self.race_legs * self.interval):
                break
            winner = control = self._race(here, here.scales)
            for name in list(factors):
                for factor in (factors[name], 1 / factors[name])[: 1 + undecided[name]]:
                    trial = self._race(here, here.scales | {name: here.scales[name] * factor})
                    if _gains(trial, control, self.tolerance / 2):
                        factors[name], winner = factor, max(winner, trial, key=lambda p: p.score)
                        break
                else:
                    del factors[name]
                undecided[name] = False
            if winner is control and control.score < here.score:
                break
            here = winner
        return here

    def _race(self, here: _Position, scales: Scales) -> _Position:
        for _ in range(self.race_legs):
            here = self._step(here, scales, 1.0, "choose scales")
        return here

    def _has_room(self, here: _Position, steps: int) -> bool:
        self.cut_short |= here.steps + steps > self.method.max_steps
        return here.steps + steps <= self.method.max_steps

    def _step(self, here: _Position, scales: Scales, rate: float, phase: str) -> _Position:
        """Go on to the next check."""
        leg = _Leg(scales, rate, min(self.interval, self.method.max_steps - here.steps))
        state, params, loss = self._advance(here.state, leg, self.task.batches)
        validate = self.task.validate
        score = validate(self.engine.median(params, self.task.priors(scales))) if validate else -loss
        if not math.isfinite(score):
            raise FloatingPointError(
                f"The validation score is {score} at step {self.step}. Check that the likelihood gives "
                "every value in the data a probability above 0, or lower `learning_rate`."
            )
        self._record(phase, loss, score if validate else math.nan)
        return _Position(state, params, scales, score, (*here.path, leg))

    def replay(self, path: tuple[_Leg, ...], batches: Iterator[Any]) -> Sites:
        state = self.origin.state
        for leg in path:
            state, params, loss = self._advance(state, leg, batches)
            self._record("refit", loss, math.nan)
        return params

    def _advance(self, state: Any, leg: _Leg, batches: Iterator[Any]) -> tuple[Any, Sites, float]:
        """Returns the new state, with the mean parameters and mean loss on the way to it."""
        priors, rate, steps = self.task.priors(leg.scales), leg.rate, leg.steps
        sizes = [min(self.call, steps - done) for done in range(0, steps, self.call)]
        mean: Sites = {}
        loss, stacked = 0.0, _stack(batches, sizes[0], self.call)
        for size, following in zip(sizes, [*sizes[1:], 0], strict=True):
            state, info = self.engine.advance(state, priors, stacked, np.float32(self.rate * rate), size)
            if following:  # built while the device works
                stacked = _stack(batches, following, self.call)
            info = jax.device_get(info)
            self._check_health(info)
            mean = {name: mean.get(name, 0) + value * (size / steps) for name, value in info.mean.items()}
            loss += float(info.loss.sum()) / steps
            self.step += size
            self.bar.update(size)
        return state, mean, loss

    def _check_health(self, info: Info) -> None:
        healthy = np.array([np.isfinite(info.loss), *info.healthy.values()])
        if not healthy.all():
            step = int(np.argmin(healthy.all(axis=0)))
            names = [repr(name.removesuffix("_auto_loc")) for name, ok in info.healthy.items() if not ok[step]]
            raise FloatingPointError(
                f"The fit diverged at step {self.step + step + 1}: {', '.join(names) or 'the loss'} became "
                "huge or NaN. Lower `learning_rate`, and check that any likelihood, exposure model or prior "
                "of your own has a finite value and gradient."
            )

    def _record(self, phase: str, loss: float, validation: float) -> None:
        self.history.append(Check(self.step, phase, loss, validation))
        score = f"loss {loss:.6g}" if math.isnan(validation) else f"validation {validation:.5g}"
        self.bar.set_postfix_str(f"{phase}, {score}", refresh=False)


def _gains(new: _Position, old: _Position, tolerance: float) -> bool:
    return new.score > old.score + tolerance * abs(new.score)


def _stack(batches: Iterator[Any], size: int, length: int) -> Any:
    """The next `size` batches, padded to the one length that was compiled."""
    taken = list(islice(batches, size))
    return jax.tree.map(lambda *parts: np.stack(parts), *taken, *taken[-1:] * (length - size))
