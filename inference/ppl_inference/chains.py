"""Chains of the collapsed Gibbs sampler on the host: one transition, and a driver for several on threads."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_inference.alias import Experts, build_alias, build_experts
from ppl_inference.counts import MAX_COUNT, MAX_PRIOR, MIN_PRIOR, add_text, empty_counts
from ppl_inference.methods import Gibbs
from ppl_inference.progress import progress_bar
from ppl_inference.sweeps import alias_sweep, exact_sweep
from ppl_inference.windows import Windows, group_by

MAX_TOPICS = 2**16 - 1
MAX_TABLE_CELLS = 1_000_000_000
_MOST_EXACT_TOPICS = 5000  # an exact sweep is slower than an alias sweep, but achieves far more
_KEPT_ASSIGNMENTS = 25_000_000  # in each chain, by default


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
        cells = len(self.alpha) * len(self.beta)
        if cells > MAX_TABLE_CELLS or len(self.alpha) > MAX_TOPICS:
            raise ValueError(
                f"{len(self.beta):,} words by {len(self.alpha):,} topics would take {cells * 8 / 1e9:.1f} GB for "
                f"each running chain. The limits are {MAX_TABLE_CELLS * 8 / 1e9:g} GB and {MAX_TOPICS:,} topics: "
                "lower `topics`, or raise the corpus's `min_count`."
            )

    @cached_property
    def by_word(self) -> tuple[np.ndarray, np.ndarray]:
        return group_by(self.text.tokens, self.text.n_words)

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
        self.target, self.assignments = target, np.array(assignments, np.int32)
        self.counts, text = empty_counts(target.alpha, target.beta), target.text
        self.log_joint = add_text(self.counts, text.tokens, text.offsets, text.radius, self.assignments)

    def experts(self) -> Experts:
        return build_experts(self.counts)

    def sweep(
        self, temperature: float, rng: np.random.Generator, experts: Experts | None = None, proposals: int = 2
    ) -> SweepInfo:
        """Redraw every token: by Metropolis-Hastings-Walker if `experts` are given, else exactly."""
        target, text, z = self.target, self.target.text, self.assignments
        shared = self.counts, text.tokens, text.offsets, text.radius, z, float(temperature), rng
        if experts is None:
            change, moves, accepted = exact_sweep(*shared)
        else:
            change, moves, accepted = alias_sweep(
                *shared, experts, build_alias(target.alpha), target.by_word, proposals
            )
        if self.counts.totals.max() >= MAX_COUNT and self.counts.contexts.max() >= MAX_COUNT:
            raise OverflowError(f"A word is in one topic {MAX_COUNT:,} times. Drop stop words, or add topics.")
        self.log_joint += change
        return SweepInfo(self.log_joint, accepted, moves / len(z), int(np.count_nonzero(np.bincount(z))))


class Samples(NamedTuple):
    assignments: np.ndarray  # (chains, kept, n_tokens) uint16
    trace: dict[str, np.ndarray]  # (chains, warmup + draws): `SweepInfo`'s fields and the temperature


def run_chains(target: Target, method: Gibbs, seed: np.random.SeedSequence, label: str = "Gibbs") -> Samples:
    """The result does not depend on the number of threads: each chain has its own stream of numbers."""
    temperatures = np.r_[method.annealing.temperatures(method.warmup), np.ones(method.draws)]
    stop, lock = threading.Event(), threading.Lock()
    with progress_bar(label, "sweeps", method.chains * len(temperatures), method.progress) as bar:

        def carry_on() -> bool:
            with lock:
                bar.update()
            return not stop.is_set()

        def run(stream: np.random.SeedSequence) -> tuple[list[np.ndarray], list[SweepInfo]]:
            return _run_chain(target, method, temperatures, np.random.default_rng(stream), carry_on)

        with ThreadPoolExecutor(min(method.chains, _usable_cores())) as pool:
            try:
                kept, infos = zip(*pool.map(run, seed.spawn(method.chains)), strict=True)
            finally:
                stop.set()
    trace = dict(zip(SweepInfo._fields, np.moveaxis(np.array(infos), -1, 0), strict=True))
    return Samples(np.array(kept), trace | {"temperature": np.tile(temperatures, (method.chains, 1))})


def _run_chain(
    target: Target, method: Gibbs, temperatures: np.ndarray, rng: np.random.Generator, carry_on: Callable[[], bool]
) -> tuple[list[np.ndarray], list[SweepInfo]]:
    n_tokens, n_topics = len(target.text.tokens), len(target.alpha)
    wanted = set(kept_sweeps(method, n_tokens).tolist())
    chain, experts, kept, infos = Chain(target, rng.integers(n_topics, size=n_tokens)), None, [], []
    for i, temperature in enumerate(temperatures):
        # Tables that followed the chain would bias it, correction or not, so they freeze with the first draw.
        if target.resolve(method.sampler) == "alias" and i <= method.warmup:
            experts = chain.experts()
        infos.append(chain.sweep(temperature, rng, experts, method.proposals))
        if i in wanted:
            kept.append(chain.assignments.astype(np.uint16))
        if not carry_on():
            break
    return kept, infos


def kept_sweeps(method: Gibbs, n_tokens: int) -> np.ndarray:
    """The sweeps whose assignments are kept, counting from the first of the warm-up."""
    return method.warmup + spaced(method.draws, method.keep or _KEPT_ASSIGNMENTS // n_tokens)


def spaced(total: int, wanted: int) -> np.ndarray:
    """Up to `wanted` of `range(total)`, evenly spaced, and always with the last."""
    n = min(max(wanted, 1), total)
    return (total - 1 - np.arange(n) * total // n)[::-1]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
