"""One chain of the collapsed Gibbs sampler, on the host: its target, its tables and its transition."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppl_inference.alias import Experts, build_experts
from ppl_inference.counts import MAX_COUNT, MAX_PRIOR, MIN_PRIOR, add_text, empty_counts
from ppl_inference.envelope import MAX_RADIUS, Envelope, envelope_for
from ppl_inference.proposals import Proposer
from ppl_inference.sweeps import exact_sweep, metropolis_sweep
from ppl_inference.windows import Windows

MAX_TOPICS = 2**16 - 1
MAX_TABLE_CELLS = 1_000_000_000
_CELL_GB = 12e-9  # two counts and their logarithms
_MOST_EXACT_TOPICS = 5000  # an exact sweep is slower than an alias sweep, but achieves far more
_PROPOSED_AT_ONCE = 8192  # tokens


def check_size(n_words: int, n_topics: int) -> None:
    if n_words * n_topics > MAX_TABLE_CELLS or n_topics > MAX_TOPICS:
        raise ValueError(
            f"{n_words:,} words by {n_topics:,} topics would take {n_words * n_topics * _CELL_GB:.1f} GB for each "
            f"running chain. The limits are {MAX_TABLE_CELLS * _CELL_GB:g} GB and {MAX_TOPICS:,} topics: "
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

    @cached_property
    def may_overflow(self) -> bool:
        return bool(np.bincount(self.text.tokens).max() * 2 * self.text.radius >= MAX_COUNT)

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
        self._check_counts()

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
        self._check_counts()
        self.log_joint += change
        return SweepInfo(self.log_joint, accepted, moves / len(z), int(np.count_nonzero(np.bincount(z))))

    def _check_counts(self) -> None:
        """float32 stops counting at MAX_COUNT. A count that did so and fell back no longer adds up to its total."""
        if self.target.may_overflow:
            n, m, totals = self.counts[:3]
            if max(n.max(), m.max()) >= MAX_COUNT or (m.sum(axis=0, dtype=float)[: len(totals)] != totals).any():
                raise OverflowError(f"A word is in one topic {MAX_COUNT:,} times. Drop stop words, or add topics.")
