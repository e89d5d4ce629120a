"""The topic model's priors and context weight, chosen by the log-likelihood of held-out context words."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ppl_inference.gibbs.chain import Target
from ppl_inference.gibbs.run import run_chains
from ppl_inference.methods import Gibbs
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import usable_cores
from ppl_inference.windows import Windows
from ppl_models.core.diagnosis import Finding
from ppl_models.mmsg.mixture import Mixture, TopicCounts
from ppl_models.mmsg.priors import FEWEST_TOKENS, QUERIES, climb
from ppl_models.mmsg.queries import Queries, hold_out, in_passages, sample_queries

_PILOT_WARMUP = 3
_PILOT_TOKENS, _FEWEST_PILOT_TOPICS = 200_000, 100
_MOST_SCORED_CHAINS = 4
_ALONE = 0.1  # the say of predictions from the word alone, which parts priors that are level with a context


class TopicSettings(NamedTuple):
    """The topic model's settings that can be chosen from the text. One that is still to be chosen is None."""

    membership_prior: Any
    word_prior: Any
    context_weight: Any

    def or_first_guess(self) -> "TopicSettings":
        return TopicSettings(*(guess if x is None else x for x, guess in zip(self, _FIRST_GUESS, strict=True)))


_FIRST_GUESS = TopicSettings(0.1, 0.1, 1.0)
_GRIDS = TopicSettings(0.1 * 2.0 ** np.arange(-8, 11), 0.1 * 1.5 ** np.arange(-12, 13), np.arange(1, 11) / 10)
_SEARCH_FROM = TopicSettings(0.4, 0.15, 0.4)


class _Split(NamedTuple):
    """Nine tenths of a text, and queries from the rest."""

    train: Windows
    is_training: np.ndarray
    queries: Queries
    targets: np.ndarray


def _split(text: Windows, rng: np.random.Generator) -> _Split | None:
    """None if the text is too short to choose anything on."""
    if len(text.tokens) < FEWEST_TOKENS:
        return None
    train, held_out, is_training = hold_out(text, 0.1, rng)
    queries, targets, _ = sample_queries(held_out, QUERIES, rng)
    return _Split(train, is_training, queries, targets) if len(queries) and len(train.tokens) else None


def choose_settings(
    text: Windows,
    n_topics: int,
    given: TopicSettings,
    method: Gibbs,
    seed: np.random.SeedSequence,
    checkpoint: Checkpoint,
) -> TopicSettings:
    """Fill in the settings that are None. The context weight is one chain's, for `weight_for_chains` to raise.

    A short pilot chain runs on part of the text. Its counts are then held fixed, while the settings are searched.
    """
    first = given.or_first_guess()
    rng = np.random.default_rng(seed)
    is_complete = all(value is not None for value in given)
    split = None if is_complete else _split(text, rng)
    if split is None:
        return first
    train = split.train
    if not np.ndim(first.membership_prior):  # one for each topic would not suit fewer topics
        train, n_topics = _scaled_down(train, n_topics, rng)
    target = Target(train, np.full(n_topics, first.membership_prior), np.full(text.n_words, first.word_prior))
    pilot = replace(method, warmup=_PILOT_WARMUP, draws=1, chains=1, annealing=Gibbs.annealing)
    samples = run_chains(target, pilot, seed, checkpoint, label="Choosing priors")
    if samples.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    return _search(TopicCounts.of(train, samples.assignments[0, -1], n_topics), given, split)


def _scaled_down(text: Windows, n_topics: int, rng: np.random.Generator) -> tuple[Windows, int]:
    """A share of a long text, and the same share of the topics. A topic has as many tokens, so like priors suit it."""
    share = max(_PILOT_TOKENS / len(text.tokens), _FEWEST_PILOT_TOPICS / n_topics)
    if share >= 1:
        return text, n_topics
    _, part, _ = hold_out(in_passages(text), share, rng)
    return part, round(share * n_topics)


def _search(counts: TopicCounts, given: TopicSettings, split: _Split) -> TopicSettings:
    n_words, n_topics = counts.inputs.shape
    grids = TopicSettings(*(grid if value is None else [value] for value, grid in zip(given, _GRIDS, strict=True)))

    @lru_cache(maxsize=2)
    def log_topics(position: int) -> np.ndarray:
        return counts.log_topics(np.full(n_words, grids.word_prior[position]))

    def score(at: tuple[int, ...]) -> float:
        membership_at, word_at, weight_at = at
        mixture = Mixture(counts.inputs, np.full(n_topics, grids.membership_prior[membership_at]), log_topics(word_at))
        probabilities = mixture.probabilities_of(split.targets, split.queries, [grids.context_weight[weight_at], 0])
        with_context, alone = np.log(probabilities).mean(axis=1)
        return float(with_context + _ALONE * alone)

    start = [
        0 if len(grid) == 1 else int(np.argmin(abs(grid - x))) for grid, x in zip(grids, _SEARCH_FROM, strict=True)
    ]
    best = climb(score, [len(grid) for grid in grids], tuple(start))
    chosen = [grid[i] for grid, i in zip(grids, best, strict=True)]
    return TopicSettings(*(value if np.ndim(value) else float(value) for value in chosen))


def weight_for_chains(target: Target, topics: np.ndarray, of_pilot: float, seed: np.random.SeedSequence) -> float:
    """The context weight for the mean prediction of the chains, whose `topics` are (chains, n_tokens).

    A mean of chains is steadier than the pilot, and bears a higher weight. The queries' documents are left out of the
    counts, but they have shaped the topics, which flatters high weights. So the rise is limited to sqrt(chains).
    """
    topics = topics[:_MOST_SCORED_CHAINS]
    grid = _GRIDS.context_weight
    weights = grid[(grid >= of_pilot) & (grid <= of_pilot * np.sqrt(len(topics)))]
    split = _split(target.text, np.random.default_rng(seed))
    if split is None or len(weights) == 1:
        return of_pilot

    def probabilities(chain: np.ndarray) -> np.ndarray:
        counts = TopicCounts.of(split.train, chain[split.is_training], len(target.alpha))
        mixture = Mixture(counts.inputs, target.alpha, counts.log_topics(target.beta))
        return mixture.probabilities_of(split.targets, split.queries, weights)

    with ThreadPoolExecutor(usable_cores()) as pool:
        total = np.sum(list(pool.map(probabilities, topics)), axis=0)
    return float(weights[np.log(total).mean(axis=1).argmax()])


def settings_finding(chosen: dict[str, float], n_tokens: int) -> Finding:
    """Was any setting chosen at the edge of its grid? A context weight of 1 is the textbook's, and no edge."""
    if n_tokens < FEWEST_TOKENS:
        return Finding(None, f"Under {FEWEST_TOKENS:,} tokens, the priors are first guesses, and were not chosen.")
    for name, value in chosen.items():
        grid = getattr(_GRIDS, name)
        is_lowest = np.isclose(value, grid[0])
        if is_lowest or (np.isclose(value, grid[-1]) and name != "context_weight"):
            further = value / 4 if is_lowest else value * 4
            return Finding(
                False,
                f"`{name}` was chosen at the edge of its grid, {value:.3g}, so a better one may lie beyond. "
                f"Fit with `{name}={further:.2g}` too, and `compare` the two on held-out text.",
            )
    values = ", ".join(f"{name} {value:.3g}" for name, value in chosen.items())
    return Finding(True, f"Each was chosen inside its grid: {values}.")
