"""Run several Gibbs chains, on threads or an executor, and gather their draws."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from ppl_inference.gibbs.alias import Experts
from ppl_inference.gibbs.chain import Chain, SweepInfo, Target, resolve_sampler
from ppl_inference.gibbs.start import starter
from ppl_inference.methods import Gibbs
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import as_finished, run_all, usable_cores
from ppl_inference.runtime.progress import progress_bar

Start = Callable[[np.random.Generator], np.ndarray]
_MOST_KEPT_BYTES = 8e9
_KEPT_ASSIGNMENTS = 25_000_000  # in each chain, by default
_STATISTICS = (*SweepInfo._fields, "temperature")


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
    n_tokens = len(target.text.tokens)
    kept_bytes = 2 * method.chains * len(kept_sweeps(method, n_tokens)) * n_tokens
    if kept_bytes > _MOST_KEPT_BYTES:
        raise ValueError(f"The kept draws would take {kept_bytes / 1e9:.1f} GB. Lower `keep` or `chains`.")

    start = starter(target, method.start)
    runs = {}
    for i, stream in enumerate(seed.spawn(method.chains)):
        name = f"{label}, chain {i}"
        runs[name] = _ChainRun(target, method, start, stream, checkpoint.get(name))

    reason = f"finished: {method.chains} chains of {method.warmup} + {method.draws} sweeps"
    with progress_bar(label, "sweeps", method.chains * (method.warmup + method.draws), at_once=True) as bar:
        bar.update(sum(len(run.statistics) for run in runs.values()))
        try:
            if executor is None:
                _on_threads(runs, checkpoint, bar)
            else:
                _on_executor(runs, checkpoint, bar, executor)
        except KeyboardInterrupt:
            reason = INTERRUPTED
    return _gather(list(runs.values()), method, reason)


class _ChainRun:
    """One chain's way through its sweeps, and what it has gathered. `saved` is an earlier run's `snapshot`."""

    def __init__(
        self, target: Target, method: Gibbs, start: Start, seed: np.random.SeedSequence, saved: dict[str, Any] | None
    ) -> None:
        self.target = target
        self.method = method
        self.start = start
        self.seed = seed
        self.saved = saved or {}
        self.statistics = list(self.saved.get("statistics", ()))  # a row for each sweep
        self.kept = list(self.saved.get("kept", ()))
        self.latest = self.saved.get("latest")  # the assignments after the last whole sweep
        self._rng = np.random.default_rng(seed)
        self._experts: Experts | None = None

    @property
    def remaining(self) -> int:
        return self.method.warmup + self.method.draws - len(self.statistics)

    def sweeps(self, stop: np.ndarray) -> Iterator[None]:
        """Go on to the end, or until `stop[0]` is set. Yields after each sweep."""
        if stop[0] or not self.remaining:
            return
        method = self.method
        temperatures = np.concatenate([method.annealing.temperatures(method.warmup), np.ones(method.draws)])
        to_keep = set(kept_sweeps(method, len(self.target.text.tokens)).tolist())
        uses_alias = resolve_sampler(method.sampler, self.target.n_topics) == "alias"
        chain = self._resume() if self.saved else Chain(self.target, self.start(self._rng))
        chain.stop = stop
        for i in range(len(self.statistics), len(temperatures)):
            # Tables that followed the chain would bias it, correction or not, so they freeze with the first draw.
            if uses_alias and i <= method.warmup:
                self._experts = chain.experts()
            info = chain.sweep(temperatures[i], self._rng, self._experts, method.proposals)
            if stop[0]:
                return
            self.statistics.append((*info, temperatures[i]))
            self.latest = chain.assignments.astype(np.uint16)
            if i in to_keep:
                self.kept.append(self.latest)
            if not self.remaining:
                self._experts = None
            yield

    def snapshot(self) -> dict[str, Any]:
        return {
            "statistics": np.array(self.statistics),
            "kept": list(self.kept),
            "latest": self.latest,
            "rng": self._rng.bit_generator.state,
            "experts": jax.tree.leaves(self._experts),
        }

    def _resume(self) -> Chain:
        chain = Chain(self.target, self.saved["latest"])
        chain.log_joint = float(self.statistics[-1][0])  # counting it anew would round differently
        self._rng.bit_generator.state = self.saved["rng"]
        if self.saved["experts"]:
            self._experts = jax.tree.unflatten(jax.tree.structure(chain.experts()), self.saved["experts"])
        return chain


def _on_threads(runs: dict[str, _ChainRun], checkpoint: Checkpoint, bar: tqdm) -> None:
    stop = np.zeros(1, np.uint8)

    def follow(name: str) -> None:
        for _ in runs[name].sweeps(stop):
            if checkpoint.is_active:
                checkpoint.put(name, runs[name].snapshot())
            bar.update()

    with ThreadPoolExecutor(min(len(runs), usable_cores())) as pool:
        try:
            run_all([partial(follow, name) for name in runs], pool)
        finally:
            stop[0] = 1


def _on_executor(runs: dict[str, _ChainRun], checkpoint: Checkpoint, bar: tqdm, executor: Executor) -> None:
    """Only whole chains come back, so only those reach the checkpoint."""
    jobs = {
        name: partial(_run_to_end, run.target, run.method, run.start, run.seed, run.saved)
        for name, run in runs.items()
        if run.remaining
    }
    for name, snapshot in as_finished(jobs, executor):
        before = runs[name]
        runs[name] = _ChainRun(before.target, before.method, before.start, before.seed, snapshot)
        checkpoint.put(name, snapshot)
        bar.update(before.remaining)


def _run_to_end(
    target: Target, method: Gibbs, start: Start, seed: np.random.SeedSequence, saved: dict[str, Any]
) -> dict[str, Any]:
    run = _ChainRun(target, method, start, seed, saved)
    for _ in run.sweeps(stop=np.zeros(1, np.uint8)):
        pass
    return run.snapshot()


def _gather(runs: list[_ChainRun], method: Gibbs, reason: str) -> Samples:
    """The chains that finished. If Ctrl-C let none finish, each chain's latest sweep stands as its only draw."""
    finished = [run for run in runs if not run.remaining]
    begun = [run for run in runs if run.statistics]
    if finished:
        method = replace(method, chains=len(finished))
        kept = [run.kept for run in finished]
        statistics = [run.statistics for run in finished]
    elif begun:
        sweeps = min(len(run.statistics) for run in begun)
        method = replace(method, chains=len(begun), warmup=sweeps - 1, draws=1)
        kept = [[run.latest] for run in begun]
        statistics = [run.statistics[-sweeps:] for run in begun]
    else:
        raise KeyboardInterrupt
    by_statistic = np.moveaxis(np.array(statistics), -1, 0)
    return Samples(method, reason, np.array(kept), dict(zip(_STATISTICS, by_statistic, strict=True)))


def kept_sweeps(method: Gibbs, n_tokens: int) -> np.ndarray:
    """The sweeps whose assignments are kept, counting from the first of the warm-up."""
    return method.warmup + evenly_spaced(method.draws, method.keep or _KEPT_ASSIGNMENTS // n_tokens)


def evenly_spaced(total: int, wanted: int) -> np.ndarray:
    """Up to `wanted` numbers of `range(total)`, ascending, and always with the last."""
    n = min(max(wanted, 1), total)
    before_last = np.arange(n) * total // n
    return (total - 1 - before_last)[::-1]
