"""One chain of the collapsed Gibbs sampler, on the host: its target, its tables and its transition."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppl_inference.gibbs.alias import Experts, Proposer, build_experts
from ppl_inference.gibbs.counts import MAX_COUNT, MAX_PRIOR, MIN_POWER, MIN_PRIOR, Counts, add_text, empty_counts
from ppl_inference.gibbs.envelope import MAX_RADIUS, Envelope, envelope_for
from ppl_inference.gibbs.sweeps import exact_sweep, metropolis_sweep
from ppl_inference.windows import Windows

MAX_TOPICS = 2**16 - 1
MAX_TABLE_CELLS = 1_000_000_000
_CELL_GB = 12e-9  # two counts and their logarithms
_MOST_EXACT_TOPICS = 5000  # an exact sweep is slower than an alias sweep, but achieves far more
_KEPT_OUT = 1.001 * MIN_PRIOR  # which allows for float32's rounding
_PROPOSED_AT_ONCE = 8192  # tokens


def check_size(n_words: int, n_topics: int) -> None:
    if n_words * n_topics > MAX_TABLE_CELLS or n_topics > MAX_TOPICS:
        raise ValueError(
            f"{n_words:,} words by {n_topics:,} topics would take {n_words * n_topics * _CELL_GB:.1f} GB for each "
            f"running chain. The limits are {MAX_TABLE_CELLS * _CELL_GB:g} GB and {MAX_TOPICS:,} topics: "
            "lower `topics`, or raise the corpus's `min_count`."
        )


def resolve_sampler(sampler: str, n_topics: int) -> str:
    """Either "exact" or "alias". Both sample the same posterior."""
    if sampler == "auto":
        return "exact" if n_topics <= _MOST_EXACT_TOPICS else "alias"
    return sampler


@dataclass(frozen=True, eq=False)
class Target:
    """The posterior to sample: a text, with Dirichlet priors on memberships (alpha) and topics (beta)."""

    text: Windows
    alpha: np.ndarray  # (n_topics,), or (rows, n_topics) where words differ
    beta: np.ndarray  # (n_words,)
    power: float = 1.0  # on the likelihood of the contexts
    prior_of: np.ndarray | None = None  # (n_words,) each word's row of `alpha`

    def __post_init__(self) -> None:
        for prior in (self.alpha, self.beta):
            if not np.all((prior >= MIN_PRIOR) & (prior <= MAX_PRIOR)):
                raise ValueError(f"Dirichlet concentrations must lie between {MIN_PRIOR:g} and {MAX_PRIOR:g}.")
        if not MIN_POWER <= self.power <= 1:
            raise ValueError(f"The `power` must lie between {MIN_POWER:g} and 1, not {self.power:g}.")
        if self.text.radius > MAX_RADIUS:
            raise ValueError(f"The sampler takes a `window` of at most {MAX_RADIUS}, not {self.text.radius}. Lower it.")
        check_size(len(self.beta), self.n_topics)

    @property
    def n_topics(self) -> int:
        return self.alpha.shape[-1]

    @property
    def alpha_by_word(self) -> np.ndarray:
        """It broadcasts against (n_words, n_topics)."""
        return self.alpha if self.prior_of is None else self.alpha[self.prior_of]

    @property
    def common_alpha(self) -> np.ndarray:
        """(n_topics,): the least prior that any word has for each topic, unless it is kept out of that."""
        rows = np.atleast_2d(self.alpha)
        return np.where(rows > _KEPT_OUT, rows, rows.max(axis=0)).min(axis=0)

    @property
    def keywords(self) -> sparse.csr_array:
        """(n_words, n_topics): how far a word's prior for a topic exceeds `common_alpha`."""
        return self._by_word(np.maximum(np.atleast_2d(self.alpha) - self.common_alpha, 0))

    @property
    def kept_out(self) -> sparse.csr_array:
        """(n_words, n_topics): whether a word has the least prior that there is, where others have more."""
        return self._by_word(np.atleast_2d(self.alpha) < self.common_alpha)

    def _by_word(self, rows: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(rows)[np.zeros(len(self.beta), int) if self.prior_of is None else self.prior_of]

    def empty_counts(self) -> Counts:
        prior_of = np.zeros(len(self.beta)) if self.prior_of is None else self.prior_of
        priors = np.atleast_2d(self.alpha)
        return empty_counts(self.common_alpha, priors, prior_of.astype(np.uint32), self.beta, float(self.power))

    @cached_property
    def proposer(self) -> Proposer:
        return Proposer(self.text, self.common_alpha)

    @cached_property
    def may_overflow(self) -> bool:
        """Whether the most frequent word's contexts could reach `MAX_COUNT`, if they were all in one topic."""
        return bool(np.bincount(self.text.tokens).max() * 2 * self.text.radius >= MAX_COUNT)


class SweepInfo(NamedTuple):
    log_joint: float  # log p(assignments, context words | input words), with theta and phi integrated out
    acceptance_rate: float
    move_rate: float
    topics_in_use: int


class Chain:
    """Topic assignments, and the count tables that follow from them."""

    def __init__(self, target: Target, assignments: np.ndarray) -> None:
        self.target = target
        self.assignments = np.array(assignments, np.uint32)
        self.stop = np.zeros(1, np.uint8)  # another thread sets this to end a sweep early
        self.counts = target.empty_counts()
        self.envelope: Envelope | None = None
        self.log_joint = add_text(*self._tables_and_text())
        self._check_counts()

    def experts(self) -> Experts:
        """Alias tables of the counts as they are now."""
        return build_experts(self.counts)

    def sweep(
        self, temperature: float, rng: np.random.Generator, experts: Experts | None = None, proposals: int = 2
    ) -> SweepInfo:
        """Redraw every token: by Metropolis-Hastings-Walker if `experts` are given, else exactly."""
        if experts is None:
            change, moves = self._exact_sweep(float(temperature), rng)
            acceptance_rate = 1.0
        else:
            change, moves, acceptance_rate = self._alias_sweep(float(temperature), rng, experts, proposals)
        self._check_counts()
        self.log_joint += change
        topics_in_use = int(np.count_nonzero(np.bincount(self.assignments)))
        return SweepInfo(self.log_joint, acceptance_rate, moves / len(self.assignments), topics_in_use)

    def _exact_sweep(self, temperature: float, rng: np.random.Generator) -> tuple[float, int]:
        if self.envelope is None:
            self.envelope = envelope_for(self.counts, self.target.text.radius)
        return exact_sweep(*self._tables_and_text(), temperature, rng, self.stop, self.envelope)

    def _alias_sweep(
        self, temperature: float, rng: np.random.Generator, experts: Experts, proposals: int
    ) -> tuple[float, int, float]:
        self.envelope = None  # only the exact sweep keeps it up to date
        n_tokens = len(self.assignments)
        totals = np.zeros(3)
        for start in range(0, n_tokens, _PROPOSED_AT_ONCE):
            if self.stop[0]:
                break
            positions = np.arange(start, min(start + _PROPOSED_AT_ONCE, n_tokens))
            sources, proposed = self.target.proposer(positions, proposals, experts, rng)
            totals += metropolis_sweep(*self._tables_and_text(), temperature, rng, experts, start, sources, proposed)
        change, moves, accepted = totals
        return change, int(moves), accepted / (proposals * n_tokens)

    def _tables_and_text(self) -> tuple[Counts, np.ndarray, np.ndarray, int, np.ndarray]:
        """The first arguments of every compiled pass over the text."""
        text = self.target.text
        return self.counts, text.tokens.view(np.uint32), text.offsets, text.radius, self.assignments

    def _check_counts(self) -> None:
        """float32 stops counting at MAX_COUNT. A count that did so and fell back no longer adds up to its total."""
        if not self.target.may_overflow:
            return
        inputs = self.counts.inputs
        contexts = self.counts.contexts
        totals = self.counts.totals
        is_at_limit = max(inputs.max(), contexts.max()) >= MAX_COUNT
        has_lost_counts = (contexts.sum(axis=0, dtype=float)[: len(totals)] != totals).any()
        if is_at_limit or has_lost_counts:
            raise OverflowError(f"A word is in one topic {MAX_COUNT:,} times. Drop stop words, or add topics.")
