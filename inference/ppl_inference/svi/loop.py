"""Train one epoch at a time, and keep each in a checkpoint.

An epoch is a run of steps at fixed settings, followed by a score on the validation rows. Epochs are numbered as they
are run. A checkpoint holds the scores of all of them, and the snapshots of those that the caller still refers to.
A resumed run makes the same calls, and is given the recorded results until it has caught up. So the schedule that
steers it needs no state of its own.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

import jax
import numpy as np
from tqdm import tqdm

from ppl_inference.methods import Minibatch
from ppl_inference.posterior import Posterior, Sites, Start
from ppl_inference.runtime.checkpoints import Checkpoint
from ppl_inference.runtime.executors import completed
from ppl_inference.runtime.shards import ONE_SHARD, Shards
from ppl_inference.svi.step import SVIInfo, SVIState, compile_svi

Scales = dict[str, float]
REFIT = "refit"  # the phase that trains on all rows, and so has no validation score


class Engine(Protocol):
    """What takes the steps: `step.CompiledSVI` for any program, or `native.NativeMAP`."""

    needs_compiling: bool

    @property
    def init(self) -> Callable[[int, Any, Start], SVIState]: ...

    @property
    def median(self) -> Callable[[Sites, Any], Sites]: ...

    def pack(self, batches: Iterable[Any], length: int) -> Any: ...

    def advance(
        self, batches: Any, state: SVIState, priors: Any, rate: float, steps: int
    ) -> tuple[SVIState, SVIInfo]: ...

    def posterior(self, params: Sites, priors: Any, method: Minibatch, seed: int) -> Posterior: ...

    def fingerprint(self, batches: Any, state: SVIState, priors: Any) -> str: ...


@dataclass(frozen=True)
class Problem:
    """A program to fit, with its data.

    Attributes:
        program: see `svi.step`.
        priors: gives the program's priors at some prior scales.
        batches: the training rows. The stream is endless, and all its batches have one shape.
        steps_per_pass: how many batches cover the rows once.
        validate: scores a point estimate on the validation rows; higher is better. Without it, the loss is watched.
        n_validation_rows: how many those are.
        scales: first guesses at the prior scales, which `validate` improves.
        refit_batches: like `batches`, with the validation rows included.
        steps_per_call: how many batches are stacked for one compiled call. Ctrl-C is heard between calls.
        shards: those whose `join` has made the batches.
        is_costly: whether a step takes so long that the schedule should take as few as it can.
        chooses_scales_early: well before the score reaches a plateau. That suits a matrix, and makes text overfit.
        engine: takes the steps, in place of the compiled program.
    """

    program: Callable[..., None]
    priors: Callable[[Scales], Any]
    start: Start
    batches: Iterator[Any]
    steps_per_pass: int
    validate: Callable[[Sites], float] | None = None
    n_validation_rows: int = 1
    scales: Scales = field(default_factory=dict)
    refit_batches: Iterator[Any] | None = None
    steps_per_call: int = 20
    shards: Shards = ONE_SHARD
    is_costly: bool = False
    chooses_scales_early: bool = False
    engine: Engine | None = None


class Epoch(NamedTuple):
    scales: Scales
    rate_factor: float  # multiplies the learning rate
    steps: int


class HistoryRow(NamedTuple):
    step: int
    phase: str
    loss: float
    validation: float


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Where training stands after some epochs. It can go on from any snapshot."""

    state: Any
    params: Sites  # the Polyak average over the last epoch, which removes most of the noise of minibatches
    scales: Scales
    score: float
    epochs: tuple[Epoch, ...]  # those that led here

    @property
    def steps(self) -> int:
        return sum(epoch.steps for epoch in self.epochs)


class Trainer:
    """Runs the epochs that it is asked for."""

    def __init__(self, problem: Problem, method: Minibatch, seed: int, bar: tqdm, checkpoint: Checkpoint) -> None:
        self.problem = problem
        self._method = method
        self._seed = seed
        self._bar = bar
        self._checkpoint = checkpoint
        self._learning_rate = method.learning_rate if method.optimizer is None else 1.0

        priors = problem.priors(problem.scales)
        self._engine: Engine = problem.engine or compile_svi(problem.program, method, problem.shards)
        state = self._engine.init(seed, priors, problem.start)
        first_batch = next(problem.batches)
        self._batches: Iterator[Any] = chain([first_batch], problem.batches)
        stacked = self._engine.pack([first_batch], problem.steps_per_call)
        if checkpoint.is_active:
            checkpoint.require_same("compiled step", self._engine.fingerprint(stacked, state, priors))
        # With devices, collective operations must come from one thread, in one order.
        if self._engine.needs_compiling and not problem.shards.devices:
            self._compile(stacked, state, priors)

        self.origin = Snapshot(state, {}, problem.scales, -math.inf, ())
        self.best = self.origin  # for a run that is interrupted
        self.history: list[HistoryRow] = []
        self._in_use: WeakValueDictionary[int, Snapshot] = WeakValueDictionary()
        self._recorded = checkpoint.get("epochs") or {"history": [], "snapshots": {}}

    def run_epoch(self, before: Snapshot, epoch: Epoch, phase: str) -> Snapshot:
        number = len(self.history)
        steps_done = self.history[-1].step if self.history else 0
        batches = self._batches
        validate = self.problem.validate
        if phase == REFIT and self.problem.refit_batches is not None:
            batches = self.problem.refit_batches
            validate = None

        is_recorded = number < len(self._recorded["history"])
        if is_recorded:
            state, params, loss, validation = self._recall(number, epoch, batches)
        else:
            state, params, loss = self._train(before.state, epoch, batches, steps_done)
            priors = self.problem.priors(epoch.scales)
            validation = validate(self._engine.median(params, priors)) if validate else math.nan

        score = validation if validate else -loss
        if not math.isfinite(score):
            raise FloatingPointError(
                f"The validation score is {score} at step {steps_done + epoch.steps}. Check that the likelihood gives "
                "every value in the data a probability above 0, or lower `learning_rate`."
            )
        self.history.append(HistoryRow(steps_done + epoch.steps, phase, loss, validation))
        shown = f"validation {score:.5g}" if validate else f"loss {loss:.6g}"
        self._bar.set_postfix_str(f"{phase}, {shown}", refresh=False)

        after = Snapshot(state, params, epoch.scales, score, (*before.epochs, epoch))
        self._in_use[number] = after
        if phase != REFIT and params and score > self.best.score:
            self.best = after
        if not is_recorded:
            self._record()
        return after

    def posterior(self, snapshot: Snapshot) -> Posterior:
        return self._engine.posterior(snapshot.params, self.problem.priors(snapshot.scales), self._method, self._seed)

    def _compile(self, stacked: Any, state: SVIState, priors: Any) -> None:
        """Compile the steps on another thread. This one compiles the validation meanwhile, and can hear Ctrl-C."""
        pool = ThreadPoolExecutor(1)
        no_steps = pool.submit(self._engine.advance, stacked, state, priors, 0, 0)
        pool.shutdown(wait=False)
        point = self._engine.median(jax.device_get(state.params), priors)
        if self.problem.validate:
            self.problem.validate(point)
        next(completed([no_steps])).result()

    def _record(self) -> None:
        snapshots = {
            number: [jax.tree.leaves(snapshot.state), jax.tree.leaves(snapshot.params)]
            for number, snapshot in self._in_use.items()
            if snapshot.params
        }
        self._checkpoint.put("epochs", {"history": [tuple(row) for row in self.history], "snapshots": snapshots})

    def _recall(self, number: int, epoch: Epoch, batches: Iterator[Any]) -> tuple[Any, Sites, float, float]:
        """The recorded state, parameters, loss and validation score of an epoch."""
        deque(islice(batches, epoch.steps), maxlen=0)  # skips its batches, so that later ones are as they were
        self._bar.update(epoch.steps)
        row = HistoryRow(*self._recorded["history"][number])
        if number not in self._recorded["snapshots"]:  # the schedule did not go on from it
            return None, {}, row.loss, row.validation
        state_leaves, param_leaves = self._recorded["snapshots"].pop(number)
        state = jax.tree.unflatten(jax.tree.structure(self.origin.state), state_leaves)
        params = jax.tree.unflatten(jax.tree.structure(state.params), param_leaves)
        return state, params, row.loss, row.validation

    def _train(
        self, state: SVIState, epoch: Epoch, batches: Iterator[Any], steps_done: int
    ) -> tuple[SVIState, Sites, float]:
        """The state after an epoch, with the mean parameters and the mean loss on the way to it."""
        priors = self.problem.priors(epoch.scales)
        rate = self._learning_rate * epoch.rate_factor
        length = self.problem.steps_per_call
        sizes = [min(length, epoch.steps - start) for start in range(0, epoch.steps, length)]

        mean_params: Sites = {}
        mean_loss = 0.0
        for size, stacked in zip(sizes, self._packed(batches, sizes), strict=True):
            advance = partial(self._engine.advance, stacked, state, priors, rate)
            state, info = advance(size)
            info = jax.device_get(info)
            if not _is_healthy(info):
                raise _divergence(advance, size, steps_done)
            mean_params = _add_share(mean_params, info.mean_params, size / epoch.steps)
            mean_loss += float(info.losses.sum()) / epoch.steps
            steps_done += size
            self._bar.update(size)
        return state, mean_params, mean_loss

    def _packed(self, batches: Iterator[Any], sizes: list[int]) -> Iterator[Any]:
        """The batches for each call. The next call's are built on another thread while this one's are used."""

        def pack(size: int) -> Any:
            return self._engine.pack(islice(batches, size), self.problem.steps_per_call)

        current = pack(sizes[0])
        with ThreadPoolExecutor(1) as builder:
            for size in sizes[1:]:
                upcoming = builder.submit(pack, size)
                yield current
                current = upcoming.result()
        yield current


def _add_share(total: Sites, values: Sites, share: float) -> Sites:
    """`total + share * values`, where an empty `total` is 0."""
    part = jax.tree.map(lambda value: value * share, values)
    return jax.tree.map(np.add, total, part) if total else part


def _is_healthy(info: SVIInfo) -> bool:
    return bool(np.isfinite(info.losses).all()) and all(jax.tree.leaves(info.is_healthy))


def _divergence(advance: Callable[[int], tuple[SVIState, SVIInfo]], size: int, steps_done: int) -> FloatingPointError:
    """Take the steps again to find the first bad one, before NaN has spread to every parameter."""
    for steps in range(1, size + 1):
        info = jax.device_get(advance(steps)[1])
        if not _is_healthy(info):
            break
    unhealthy = [name for name, flags in info.is_healthy.items() if not all(jax.tree.leaves(flags))]
    names = ", ".join(repr(name.removesuffix("_auto_loc")) for name in unhealthy)
    return FloatingPointError(
        f"The fit diverged at step {steps_done + steps}: {names or 'the loss'} became huge or NaN. "
        "Lower `learning_rate`, and check that any part or prior of your own has a finite value and gradient."
    )
