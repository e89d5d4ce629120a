"""Chains of the collapsed Gibbs sampler on the host: one transition, and a driver for several on threads."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

from ppl_inference.alias import Experts, build_experts
from ppl_inference.counts import MAX_COUNT, MAX_PRIOR, MIN_PRIOR, add_text, empty_counts
from ppl_inference.envelope import MAX_RADIUS, Envelope, envelope_for
from ppl_inference.methods import Gibbs
from ppl_inference.progress import progress_bar
from ppl_inference.proposals import Proposer
from ppl_inference.resuming import Checkpoint
from ppl_inference.sweeps import exact_sweep, metropolis_sweep
from ppl_inference.training import INTERRUPTED
from ppl_inference.windows import Windows

MAX_TOPICS = 2**16 - 1
MAX_TABLE_CELLS = 1_000_000_000
_MOST_EXACT_TOPICS = 5000  # an exact sweep is slower than an alias sweep, but achieves far more
_PROPOSED_AT_ONCE = 8192  # tokens
_MOST_KEPT_BYTES = 8e9
_KEPT_ASSIGNMENTS = 25_000_000  # in each chain, by default


def check_size(n_words: int, n_topics: int) -> None:
    if n_words * n_topics > MAX_TABLE_CELLS or n_topics > MAX_TOPICS:
        raise ValueError(
            f"{n_words:,} words by {n_topics:,} topics would take {n_words * n_topics * 8 / 1e9:.1f} GB for each "
            f"running chain. The limits are {MAX_TABLE_CELLS * 8 / 1e9:g} GB and {MAX_TOPICS:,} topics: "
            "lower `topics`, or raise the corpus's `min_count`."
        )


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior to sample: a text, with Dirichlet priors on memberships (alpha) and topics (beta)."""

    text: Windows
    alpha: np.ndarray  # (n_topics,)
    beta: np.ndarray  # (n_words,)

    def __post_init__(self) -> None:
        for prior in (self.alpha, self.beta):
            if not np.all((prior >= MIN_PRIOR) & (prior <= MAX_PRIOR)):
                raise ValueError(f"Dirichlet concentrations must lie between {MIN_PRIOR:g} and {MAX_PRIOR:g}.")
        if self.text.radius > MAX_RADIUS:
            raise ValueError(f"The sampler takes a `window` of at most {MAX_RADIUS}, not {self.text.radius}. Lower it.")
        check_size(len(self.beta), len(self.alpha))

    @cached_property
    def proposer(self) -> Proposer:
        return Proposer(self.text, self.alpha)

    def resolve(self, sampler: str) -> str:
        if sampler == "auto":
            return "exact" if len(self.alpha) <= _MOST_EXACT_TOPICS else "alias"
        return sampler


class SweepInfo(NamedTuple):
    log_joint: float  # log p(assignments, context words | input words), with theta and phi integrated out
    acceptance_rate: float
    move_rate: float
    topics_in_use: int


class Chain:
    """Topic assignments, and the count tables that follow from them."""

    def __init__(self, target: Target, assignments: np.ndarray) -> None:
        self.target, self.assignments = target, np.array(assignments, np.uint32)
        self.stop = np.zeros(1, np.uint8)
        self._envelope: Envelope | None = None
        self.counts, text = empty_counts(target.alpha, target.beta), target.text
        self.log_joint = add_text(self.counts, text.tokens.view(np.uint32), text.offsets, text.radius, self.assignments)

    def experts(self) -> Experts:
        return build_experts(self.counts)

    def sweep(
        self, temperature: float, rng: np.random.Generator, experts: Experts | None = None, proposals: int = 2
    ) -> SweepInfo:
        """Redraw every token: by Metropolis-Hastings-Walker if `experts` are given, else exactly."""
        text, z = self.target.text, self.assignments
        shared = self.counts, text.tokens.view(np.uint32), text.offsets, text.radius, z, float(temperature), rng
        if experts is None:
            self._envelope = self._envelope or envelope_for(self.counts, text.radius)
            (change, moves), accepted = exact_sweep(*shared, self.stop, self._envelope), 1.0
        else:
            self._envelope, tally = None, np.zeros(3)  # only the exact sweep keeps the envelope up to date
            for start in range(0, len(z), _PROPOSED_AT_ONCE):
                if self.stop[0]:
                    break
                plan = self.target.proposer(
                    np.arange(start, min(start + _PROPOSED_AT_ONCE, len(z))), proposals, experts, rng
                )
                tally += metropolis_sweep(*shared, experts, start, *plan)
            change, moves, accepted = tally / (1, 1, proposals * len(z))
        if self.counts.totals.max() >= MAX_COUNT and self.counts.contexts.max() >= MAX_COUNT:
            raise OverflowError(f"A word is in one topic {MAX_COUNT:,} times. Drop stop words, or add topics.")
        self.log_joint += change
        return SweepInfo(self.log_joint, accepted, moves / len(z), int(np.count_nonzero(np.bincount(z))))


class Samples(NamedTuple):
    method: Gibbs  # as it was run, which after Ctrl-C is less than was asked for
    stop_reason: str
    assignments: np.ndarray  # (chains, kept, n_tokens) uint16
    trace: dict[str, np.ndarray]  # (chains, warmup + draws): `SweepInfo`'s fields and the temperature


def run_chains(
    target: Target, method: Gibbs, seed: np.random.SeedSequence, checkpoint: Checkpoint, label: str = "Gibbs"
) -> Samples:
    """The result does not depend on the number of threads: each chain has its own stream of numbers."""
    size = 2 * method.chains * len(kept_sweeps(method, len(target.text.tokens))) * len(target.text.tokens)
    if size > _MOST_KEPT_BYTES:
        raise ValueError(f"The kept draws would take {size / 1e9:.1f} GB. Lower `keep` or `chains`.")
    stop, reason = np.zeros(1, np.uint8), f"finished: {method.chains} chains of {method.warmup} + {method.draws} sweeps"
    runs = [
        _Run(target, method, np.random.default_rng(stream), checkpoint, f"{label} {i}")
        for i, stream in enumerate(seed.spawn(method.chains))
    ]
    bar = progress_bar(label, "sweeps", method.chains * (method.warmup + method.draws), method.progress)
    with bar, ThreadPoolExecutor(min(method.chains, _usable_cores())) as pool:
        try:
            for future in [pool.submit(run.go, stop, bar) for run in runs]:
                future.result()
        except KeyboardInterrupt:
            reason = INTERRUPTED
        finally:
            stop[0] = 1

    if whole := [run for run in runs if len(run.rows) == method.warmup + method.draws]:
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

    def __init__(
        self, target: Target, method: Gibbs, rng: np.random.Generator, checkpoint: Checkpoint, name: str
    ) -> None:
        self.target, self.method, self.rng, self.checkpoint, self.name = target, method, rng, checkpoint, name
        self.saved: dict[str, Any] = checkpoint.get(name) or {}
        self.rows, self.kept = list(self.saved.get("rows", ())), list(self.saved.get("kept", ()))
        self.latest = self.saved.get("latest")

    def go(self, stop: np.ndarray, bar: tqdm) -> None:
        target, method = self.target, self.method
        temperatures = np.r_[method.annealing.temperatures(method.warmup), np.ones(method.draws)]
        wanted = set(kept_sweeps(method, len(target.text.tokens)).tolist())
        bar.update(len(self.rows))
        if stop[0] or len(self.rows) == len(temperatures):
            return
        chain, experts = self._restore()
        chain.stop = stop
        for i in range(len(self.rows), len(temperatures)):
            # Tables that followed the chain would bias it, correction or not, so they freeze with the first draw.
            if target.resolve(method.sampler) == "alias" and i <= method.warmup:
                experts = chain.experts()
            info = chain.sweep(temperatures[i], self.rng, experts, method.proposals)
            if stop[0]:
                return
            self.rows.append((*info, temperatures[i]))
            self.latest = chain.assignments.astype(np.uint16)
            if i in wanted:
                self.kept.append(self.latest)
            if self.checkpoint.is_active:
                self.checkpoint.put(self.name, self._snapshot(chain, experts))
            bar.update()

    def _snapshot(self, chain: Chain, experts: Experts | None) -> dict[str, Any]:
        return {
            "rows": np.array(self.rows),
            "kept": list(self.kept),
            "latest": self.latest,
            "rng": self.rng.bit_generator.state,
            "experts": jax.tree.leaves(experts),
        }

    def _restore(self) -> tuple[Chain, Experts | None]:
        if not self.saved:
            return Chain(
                self.target, self.rng.integers(len(self.target.alpha), size=len(self.target.text.tokens))
            ), None
        chain, tables = Chain(self.target, self.saved["latest"]), self.saved["experts"]
        self.rng.bit_generator.state, chain.log_joint = self.saved["rng"], float(self.rows[-1][0])
        return chain, jax.tree.unflatten(jax.tree.structure(chain.experts()), tables) if tables else None


def kept_sweeps(method: Gibbs, n_tokens: int) -> np.ndarray:
    """The sweeps whose assignments are kept, counting from the first of the warm-up."""
    return method.warmup + spaced(method.draws, method.keep or _KEPT_ASSIGNMENTS // n_tokens)


def spaced(total: int, wanted: int) -> np.ndarray:
    """Up to `wanted` of `range(total)`, evenly spaced, and always with the last."""
    n = min(max(wanted, 1), total)
    return (total - 1 - np.arange(n) * total // n)[::-1]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
