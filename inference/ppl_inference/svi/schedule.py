"""The schedule of a minibatch run: early stopping, the choice of prior scales, and the refit on all rows.

1. Train until the validation score reaches a plateau: no relative gain above a tolerance for `patience` epochs.
2. Tune each prior scale by Newton's method on that score, and train to a plateau again.
3. Reduce the learning rate, and train to a last plateau.
4. Refit: replay on all rows the epochs that led to the best score.

Where steps are costly, the tolerance is larger, the patience is 1 until step 3, and the refit is a short fine-tuning.
"""

import math
from typing import NamedTuple

from ppl_inference.methods import Minibatch
from ppl_inference.posterior import Posterior
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.progress import progress_bar
from ppl_inference.svi.loop import REFIT, Epoch, HistoryRow, Problem, Scales, Snapshot, Trainer

_LONGEST_EPOCH = 200  # steps; otherwise an epoch is one pass over the data
_TOLERANCE = 4e-4  # the relative gain that counts as progress, in an epoch of 20 steps
_SCALE_FACTOR = 1.5
_LONG_STEP = 0.75  # a scale whose Newton step is this long, of at most 1, gets another round
_SCALE_NOISE = 0.006  # the relative gain that one validation row can show by chance
_MOST_SCALE_ROUNDS = 8
_TRIAL_STEPS = 60  # of training at a candidate scale, before it is scored
_LAST_RATE_FACTOR = 0.2
_COSTLY_TRIAL_STEPS = 40
_COSTLY_TOLERANCE_FACTOR = 3  # multiplies the tolerance
_EARLY_TOLERANCE_FACTOR = 3  # multiplies it again in step 1, where the scales are chosen early
_CLEAR_GAIN = 0.01  # the relative gain at which a larger scale is accepted without trying a smaller one
_FINISHING_STEPS = 150  # on all rows, or else one pass if that is longer


class TrainingResult(NamedTuple):
    posterior: Posterior
    scales: Scales
    history: list[HistoryRow]
    stop_reason: str


def train(problem: Problem, method: Minibatch, seed: int, checkpoint: Checkpoint) -> TrainingResult:
    """After Ctrl-C, the result is the best snapshot so far, and its stop reason is `INTERRUPTED`."""
    with progress_bar(type(method).__name__, "steps", None, at_once=True) as bar:
        trainer = Trainer(problem, method, seed, bar, checkpoint)
        try:
            end, reason = _Schedule(trainer, method).run()
        except KeyboardInterrupt:
            if trainer.best is trainer.origin:
                raise
            end = trainer.best
            reason = INTERRUPTED
    return TrainingResult(trainer.posterior(end), end.scales, trainer.history, reason)


class _Schedule:
    def __init__(self, trainer: Trainer, method: Minibatch) -> None:
        self.trainer = trainer
        self.problem = trainer.problem
        self.method = method
        per_call = self.problem.steps_per_call
        per_pass = self.problem.steps_per_pass
        whole_calls = math.ceil(per_pass / per_call) * per_call
        self.epoch_steps = min(max(per_pass, per_call) if self.problem.is_costly else whole_calls, _LONGEST_EPOCH)
        trial_steps = _COSTLY_TRIAL_STEPS if self.problem.is_costly else _TRIAL_STEPS
        self.trial_epochs = math.ceil(trial_steps / self.epoch_steps)
        self.tolerance = _TOLERANCE * math.sqrt(max(self.epoch_steps / 20, 1))
        self.plateau_tolerance = self.tolerance * (_COSTLY_TOLERANCE_FACTOR if self.problem.is_costly else 1)
        self.ran_out_of_steps = False

    def run(self) -> tuple[Snapshot, str]:
        """The last snapshot, and why the run ended."""
        has_scales = bool(self.problem.validate and self.problem.scales)
        patience = self.method.patience
        early_patience = 1 if has_scales and self.problem.is_costly else patience
        tolerance_factor = _EARLY_TOLERANCE_FACTOR if has_scales and self.problem.chooses_scales_early else 1
        best = first = self.until_plateau(self.trainer.origin, 1.0, "fit", early_patience, tolerance_factor)
        if has_scales:
            best = self.choose_scales(best)
            best = self.until_plateau(best, 1.0, "fit", early_patience)
        best = self.until_plateau(best, _LAST_RATE_FACTOR, "settle", patience)
        if self.problem.refit_batches is not None:
            best = self.refit(first, best)

        watched = "validation score" if self.problem.validate else "training loss"
        if self.ran_out_of_steps:
            limit = self.method.max_steps
            return best, f"max_steps: reached {limit:,} steps before the {watched} levelled off; raise `max_steps`"
        return best, f"converged: the {watched} stopped improving after {best.steps:,} steps"

    def until_plateau(
        self, current: Snapshot, rate_factor: float, phase: str, patience: int, tolerance_factor: float = 1
    ) -> Snapshot:
        """Early stopping. Returns the best snapshot seen, which may be the one given."""
        best = current
        epochs_without_gain = 0
        while epochs_without_gain < patience and self._has_room(current, 1):
            in_first_pass = current.steps < self.problem.steps_per_pass  # some rows have not yet been seen
            current = self._epoch(current, current.scales, rate_factor, phase)
            if in_first_pass or _improves_on(current, best, tolerance_factor * self.plateau_tolerance):
                epochs_without_gain = 0
            else:
                epochs_without_gain += 1
            if in_first_pass or current.score > best.score:
                best = current
        return best

    def choose_scales(self, current: Snapshot) -> Snapshot:
        """Newton's method on the logarithm of each prior scale.

        More training alone would raise the score too. So a smaller and a larger scale are compared with a control,
        which trains for as many steps from the same snapshot. A scale then moves toward the top of the parabola through
        the three. Picking the best of them instead would let a little noise, and so the seed, move it a whole step.
        """
        noise = max(self.tolerance / 2, _SCALE_NOISE / math.sqrt(self.problem.n_validation_rows))
        scales = dict(current.scales)
        moving = list(current.scales)
        for _ in range(_MOST_SCALE_ROUNDS):
            if not moving or not self._has_room(current, 2 * self.trial_epochs * self.epoch_steps):
                break
            best = control = self._trial(current, scales)
            for name in list(moving):
                step, trials = self._try_scale(current, control, name, noise * abs(control.score))
                scales = scales | {name: scales[name] * _SCALE_FACTOR**step}
                if abs(step) < _LONG_STEP:
                    moving.remove(name)
                best = max(best, *trials, key=lambda snapshot: snapshot.score)
            current = best
        return current if scales == current.scales else self._trial(current, scales)

    def _try_scale(self, start: Snapshot, control: Snapshot, name: str, noise: float) -> tuple[float, list[Snapshot]]:
        """How far the scale should move, from -1 to 1, and the trials that showed it."""

        def trial(sign: int) -> Snapshot:
            return self._trial(start, control.scales | {name: control.scales[name] * _SCALE_FACTOR**sign})

        if self.problem.is_costly:
            larger = trial(1)
            if larger.score > control.score + _CLEAR_GAIN * abs(control.score):
                return 1.0, [larger]
            smaller = trial(-1)
        else:
            smaller, larger = trial(-1), trial(1)
        return _newton_step(smaller.score, control.score, larger.score, noise), [smaller, larger]

    def refit(self, first: Snapshot, best: Snapshot) -> Snapshot:
        """Train on the validation rows too. `first` is where the first phase ended, on the way to `best`."""
        current, epochs = self._fine_tuning(first, best) or (self.trainer.origin, best.epochs)
        for epoch in epochs:
            current = self.trainer.run_epoch(current, epoch, REFIT)
        return current

    def _fine_tuning(self, first: Snapshot, best: Snapshot) -> tuple[Snapshot, tuple[Epoch, ...]] | None:
        """The short refit: where to begin, and the epochs from there. They cover every row at least once."""
        n_finishing = math.ceil(max(_FINISHING_STEPS, self.problem.steps_per_pass) / self.epoch_steps)
        finishing_steps = n_finishing * self.epoch_steps
        if not self.problem.is_costly or best.steps <= finishing_steps:
            return None
        last = best.epochs[-1]
        # If the lower rate gained nothing, further steps would overfit, so the last ones are replayed.
        if last.rate_factor == 1 and best.steps - first.steps >= self.problem.steps_per_pass:
            return first, best.epochs[len(first.epochs) :]
        if best.steps + finishing_steps <= self.method.max_steps:
            return best, (last._replace(steps=self.epoch_steps),) * n_finishing
        return None

    def _trial(self, current: Snapshot, scales: Scales) -> Snapshot:
        for _ in range(self.trial_epochs):
            current = self._epoch(current, scales, 1.0, "choose scales")
        return current

    def _has_room(self, current: Snapshot, steps: int) -> bool:
        has_room = current.steps + steps <= self.method.max_steps
        if not has_room:
            self.ran_out_of_steps = True
        return has_room

    def _epoch(self, current: Snapshot, scales: Scales, rate_factor: float, phase: str) -> Snapshot:
        steps = min(self.epoch_steps, self.method.max_steps - current.steps)
        return self.trainer.run_epoch(current, Epoch(scales, rate_factor, steps), phase)


def _improves_on(new: Snapshot, old: Snapshot, tolerance: float) -> bool:
    return new.score > old.score + tolerance * abs(new.score)


def _newton_step(below: float, here: float, above: float, noise: float) -> float:
    """From -1 to 1, toward the top of the parabola through scores at -1, 0 and 1. `noise` damps the step."""
    slope = (above - below) / 2
    curvature = max(2 * here - above - below, 0) + noise
    return min(max(slope / curvature, -1), 1)
