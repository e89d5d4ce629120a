"""Run `svi.Engine` for one leg at a time: a few steps at fixed settings, and then a check.

Legs are numbered as they are run. A checkpoint holds the scores of all of them, and the states of those that
the caller still refers to. A resumed run makes the same calls, and is given the recorded results until it has
caught up, so whatever steers it needs no state of its own.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax
import numpy as np
from tqdm import tqdm

from ppl_inference.methods import Minibatch
from ppl_inference.posterior import Sites
from ppl_inference.resuming import Checkpoint
from ppl_inference.shards import ONE_SHARD, Shards, stack
from ppl_inference.svi import Info, Program, Start, engine_for

Scales = dict[str, float]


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
    shards: Shards = ONE_SHARD  # whose `join` has made the batches


class Leg(NamedTuple):
    scales: Scales
    rate: float  # a factor on the optimiser's steps
    steps: int


class Check(NamedTuple):
    step: int
    phase: str
    loss: float
    validation: float


@dataclass(frozen=True, eq=False)
class Position:
    state: Any
    params: Sites  # unconstrained, and averaged over the last leg, which removes most of the noise of minibatches
    scales: Scales
    score: float
    path: tuple[Leg, ...]

    @property
    def steps(self) -> int:
        return sum(leg.steps for leg in self.path)


class Walker:
    def __init__(self, task: Task, method: Minibatch, seed: int, bar: tqdm, checkpoint: Checkpoint) -> None:
        self.task, self._bar, self._checkpoint = task, bar, checkpoint
        priors = task.priors(task.scales)
        self.engine, self._rate = engine_for(task.program, method, priors, task.shards)
        state, params = self.engine.init(seed, priors, task.start)
        self.origin = Position(state, {}, task.scales, -math.inf, ())
        if not task.shards.devices:  # collectives must come from one thread, in one order
            self._compile(state, params, priors)
        self.history: list[Check] = []
        self.best = self.origin  # for a run that is interrupted
        self._alive: WeakValueDictionary[int, Position] = WeakValueDictionary()
        self._recorded = checkpoint.get("legs") or {"checks": [], "positions": {}}

    def walk(self, here: Position, leg: Leg, phase: str) -> Position:
        """The "refit" phase takes all the rows, and so has no validation score."""
        number, is_refit = len(self.history), phase == "refit"
        done = self.history[-1].step if self.history else 0
        batches = self.task.all_batches if is_refit and self.task.all_batches else self.task.batches
        validate = None if is_refit else self.task.validate
        if is_recorded := number < len(self._recorded["checks"]):
            state, params, loss, validation = self._recall(number, leg, batches)
        else:
            state, params, loss = self._advance(here.state, leg, batches, done)
            validation = validate(self.engine.median(params, self.task.priors(leg.scales))) if validate else math.nan
        score = validation if validate else -loss
        if not math.isfinite(score):
            raise FloatingPointError(
                f"The validation score is {score} at step {done + leg.steps}. Check that the likelihood gives "
                "every value in the data a probability above 0, or lower `learning_rate`."
            )
        self.history.append(Check(done + leg.steps, phase, loss, validation))
        self._bar.set_postfix_str(f"{phase}, " + (f"validation {score:.5g}" if validate else f"loss {loss:.6g}"), False)
        self._alive[number] = there = Position(state, params, leg.scales, score, (*here.path, leg))
        if not is_refit and params and score > self.best.score:
            self.best = there
        if not is_recorded:
            positions = {i: [jax.tree.leaves(p.state), p.params] for i, p in self._alive.items() if p.params}
            self._checkpoint.put("legs", {"checks": list(map(tuple, self.history)), "positions": positions})
        return there

    def _compile(self, state: Any, params: Sites, priors: Any) -> None:
        """Compile the steps on another thread. This one compiles the check meanwhile, and can hear Ctrl-C."""
        task, first = self.task, next(self.task.batches)
        self.task = replace(task, batches=chain([first], task.batches))
        stacked, pool = _stack(iter([first]), 1, task.steps_per_call), ThreadPoolExecutor(1)
        steps = pool.submit(self.engine.advance, stacked, state, priors, np.float32(0), 0)
        pool.shutdown(wait=False)
        point = self.engine.median(jax.device_get(params), priors)
        if task.validate:
            task.validate(point)
        steps.result()

    def _recall(self, number: int, leg: Leg, batches: Iterator[Any]) -> tuple[Any, Sites, float, float]:
        deque(islice(batches, leg.steps), maxlen=0)
        self._bar.update(leg.steps)
        *_, loss, validation = self._recorded["checks"][number]
        if number not in self._recorded["positions"]:  # nothing came of it
            return None, {}, loss, validation
        leaves, params = self._recorded["positions"].pop(number)
        return jax.tree.unflatten(jax.tree.structure(self.origin.state), leaves), params, loss, validation

    def _advance(self, state: Any, leg: Leg, batches: Iterator[Any], done: int) -> tuple[Any, Sites, float]:
        """Returns the new state, with the mean parameters and mean loss on the way to it."""
        priors, length = self.task.priors(leg.scales), self.task.steps_per_call
        sizes = [min(length, leg.steps - start) for start in range(0, leg.steps, length)]
        mean: Sites = {}
        loss, stacked = 0.0, _stack(batches, sizes[0], length)
        for size, following in zip(sizes, [*sizes[1:], 0], strict=True):
            advance = partial(self.engine.advance, stacked, state, priors, np.float32(self._rate * leg.rate))
            state, info = advance(size)
            if following:  # built while the device works
                stacked = _stack(batches, following, length)
            info = jax.device_get(info)
            if not _is_healthy(info):
                raise _divergence(advance, size, done)
            mean = {name: mean.get(name, 0) + value * (size / leg.steps) for name, value in info.mean.items()}
            loss += float(info.loss.sum()) / leg.steps
            done += size
            self._bar.update(size)
        return state, mean, loss


def _stack(batches: Iterator[Any], size: int, length: int) -> Any:
    """The next `size` batches, padded to the one length that was compiled."""
    taken = list(islice(batches, size))
    return stack(taken + taken[-1:] * (length - size))


def _is_healthy(info: Info) -> bool:
    return bool(np.isfinite(info.loss).all()) and all(jax.tree.leaves(info.healthy))


def _divergence(advance: Callable[[int], tuple[Any, Info]], size: int, done: int) -> FloatingPointError:
    """Take the steps again to find the first bad one, before NaN has spread to every parameter."""
    for steps in range(1, size + 1):
        if not _is_healthy(info := jax.device_get(advance(steps)[1])):
            break
    names = [repr(name.removesuffix("_auto_loc")) for name, ok in info.healthy.items() if not ok]
    return FloatingPointError(
        f"The fit diverged at step {done + steps}: {', '.join(names) or 'the loss'} became "
        "huge or NaN. Lower `learning_rate`, and check that any likelihood, exposure model or prior "
        "of your own has a finite value and gradient."
    )
