"""Run several Gibbs chains, on threads or an executor, and gather their draws."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from ppl_inference.alias import Experts
from ppl_inference.chains import Chain, SweepInfo, Target
from ppl_inference.jobs import as_finished, run_all
from ppl_inference.methods import Gibbs
from ppl_inference.progress import progress_bar
from ppl_inference.resuming import Checkpoint
from ppl_inference.training import INTERRUPTED

Snapshot = dict[str, Any]
_MOST_KEPT_BYTES = 8e9
_KEPT_ASSIGNMENTS = 25_000_000  # in each chain, by default


class Samples(NamedTuple):
    method: Gibbs  # as it was run, which after Ctrl-C is less than was asked for
    stop_reason: str
    assignments: np.ndarray  # (chains, kept, n_tokens) uint16
    trace: dict[str, np.ndarray]  # (chains, warmup + draws): `SweepInfo`'s fields and the temperature


def run_chains(
    target: Target,
    method: Gibbs,
    seed: np.random.SeedSequence,
    checkpoint: Checkpoint,
    executor: Executor | None = None,
    label: str = "Gibbs",
) -> Samples:
    """The result does not depend on where the chains run: each has its own stream of numbers."""
    size = 2 * method.chains * len(kept_sweeps(method, len(target.text.tokens))) * len(target.text.tokens)
    if size > _MOST_KEPT_BYTES:
        raise ValueError(f"The kept draws would take {size / 1e9:.1f} GB. Lower `keep` or `chains`.")
    reason = f"finished: {method.chains} chains of {method.warmup} + {method.draws} sweeps"
    names = [f"{label} {i}" for i in range(method.chains)]
    streams = zip(names, seed.spawn(method.chains), strict=True)
    by_name = {name: _Run(target, method, stream, checkpoint.get(name)) for name, stream in streams}
    with progress_bar(label, "sweeps", method.chains * (method.warmup + method.draws), method.progress) as bar:
        bar.update(sum(len(run.rows) for run in by_name.values()))
        try:
            if executor is None:
                _on_threads(by_name, checkpoint, bar)
            else:
                _on_executor(by_name, checkpoint, bar, executor)
        except KeyboardInterrupt:
            reason = INTERRUPTED

    runs = list(by_name.values())
    if whole := [run for run in runs if not run.remaining]:
        method, kept, rows = (
            replace(method, chains=len(whole)),
            [run.kept for run in whole],
            [run.rows for run in whole],
        )
    elif begun := [run for run in runs if run.rows]:  # each one's latest sweep stands as its only draw
        sweeps = min(len(run.rows) for run in begun)
        method = replace(method, chains=len(begun), warmup=sweeps - 1, draws=1)
        kept, rows = [[run.latest] for run in begun], [run.rows[-sweeps:] for run in begun]
    else:
        raise KeyboardInterrupt
    trace = dict(zip((*SweepInfo._fields, "temperature"), np.moveaxis(np.array(rows), -1, 0), strict=True))
    return Samples(method, reason, np.array(kept), trace)


class _Run:
    """One chain's way through its sweeps, and what it has gathered."""

    def __init__(self, target: Target, method: Gibbs, seed: np.random.SeedSequence, saved: Snapshot | None) -> None:
        self.target, self.method, self.seed, self.saved = target, method, seed, saved or {}
        self.rows, self.kept = list(self.saved.get("rows", ())), list(self.saved.get("kept", ()))
        self.latest = self.saved.get("latest")

    @property
    def remaining(self) -> int:
        return self.method.warmup + self.method.draws - len(self.rows)

    def sweeps(self, stop: np.ndarray) -> Iterator[Callable[[], Snapshot]]:
        """Go on to the end, or until `stop[0]` is set. After each sweep, yield a way to take a snapshot."""
        target, method = self.target, self.method
        temperatures = np.r_[method.annealing.temperatures(method.warmup), np.ones(method.draws)]
        wanted = set(kept_sweeps(method, len(target.text.tokens)).tolist())
        if stop[0] or not self.remaining:
            return
        chain, experts, rng = self._restore()
        chain.stop = stop
        for i in range(len(self.rows), len(temperatures)):
            # Tables that followed the chain would bias it, correction or not, so they freeze with the first draw.
            if target.resolve(method.sampler) == "alias" and i <= method.warmup:
                experts = chain.experts()
            info = chain.sweep(temperatures[i], rng, experts, method.proposals)
            if stop[0]:
                return
            self.rows.append((*info, temperatures[i]))
            self.latest = chain.assignments.astype(np.uint16)
            if i in wanted:
                self.kept.append(self.latest)
            yield partial(self._snapshot, experts, rng)

    def _snapshot(self, experts: Experts | None, rng: np.random.Generator) -> Snapshot:
        return {
            "rows": np.array(self.rows),
            "kept": list(self.kept),
            "latest": self.latest,
            "rng": rng.bit_generator.state,
            "experts": jax.tree.leaves(experts) if self.remaining else [],
        }

    def _restore(self) -> tuple[Chain, Experts | None, np.random.Generator]:
        target, rng = self.target, np.random.default_rng(self.seed)
        if not self.saved:
            return Chain(target, rng.integers(len(target.alpha), size=len(target.text.tokens))), None, rng
        chain, tables = Chain(target, self.saved["latest"]), self.saved["experts"]
        rng.bit_generator.state, chain.log_joint = self.saved["rng"], float(self.rows[-1][0])
        return chain, jax.tree.unflatten(jax.tree.structure(chain.experts()), tables) if tables else None, rng


def _on_threads(runs: dict[str, _Run], checkpoint: Checkpoint, bar: tqdm) -> None:
    stop = np.zeros(1, np.uint8)

    def follow(name: str) -> None:
        for snapshot in runs[name].sweeps(stop):
            if checkpoint.is_active:
                checkpoint.put(name, snapshot())
            bar.update()

    with ThreadPoolExecutor(min(len(runs), _usable_cores())) as pool:
        try:
            run_all([partial(follow, name) for name in runs], pool)
        finally:
            stop[0] = 1


def _on_executor(runs: dict[str, _Run], checkpoint: Checkpoint, bar: tqdm, executor: Executor) -> None:
    """Only whole chains come back, so only those reach the checkpoint."""
    jobs = {name: partial(_finish, r.target, r.method, r.seed, r.saved) for name, r in runs.items() if r.remaining}
    for name, snapshot in as_finished(jobs, executor):
        run = runs[name]
        runs[name] = _Run(run.target, run.method, run.seed, snapshot)
        checkpoint.put(name, snapshot)
        bar.update(run.remaining)


def _finish(*arguments: Any) -> Snapshot:
    return deque(_Run(*arguments).sweeps(np.zeros(1, np.uint8)), maxlen=1)[0]()


def kept_sweeps(method: Gibbs, n_tokens: int) -> np.ndarray:
    """The sweeps whose assignments are kept, counting from the first of the warm-up."""
    return method.warmup + spaced(method.draws, method.keep or _KEPT_ASSIGNMENTS // n_tokens)


def spaced(total: int, wanted: int) -> np.ndarray:
    """Up to `wanted` of `range(total)`, evenly spaced, and always with the last."""
    n = min(max(wanted, 1), total)
    return (total - 1 - np.arange(n) * total // n)[::-1]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
