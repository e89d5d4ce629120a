"""Choose the topic models' priors and context weight on a grid, for the log-likelihood of held-out context words.

With many topics, the mixed membership model is scored at the assignments of a short pilot chain. Neither the pilot
nor the search sees what the user gave, so a setting that is left out comes out the same whichever others are given.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from ppl_inference.gibbs.chain import Target
from ppl_inference.gibbs.run import run_chains
from ppl_inference.methods import Annealing, Gibbs
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import run_all, usable_cores
from ppl_inference.windows import Windows
from ppl_models.mmsg.mixture import Mixture, TopicCounts
from ppl_models.mmsg.training.defaults import defaults_for, plain_priors
from ppl_models.mmsg.training.splits import ValidationSplit, hold_out, in_passages, validation_split


class Choice(NamedTuple):
    """A point of the search."""

    membership_prior: float
    word_prior: float
    context_weight: float


GRIDS = {
    "membership_prior": 0.1 * 2.0 ** np.arange(-8, 11),
    "word_prior": 0.1 * 1.5 ** np.arange(-12, 13),  # at a power of 1
    "context_weight": np.arange(1, 11) / 10,
}
_FIRST_GUESS = Choice(0.1, 0.1, 1.0)  # for the pilot, and for a text that is too short to search on
_SEARCH_FROM = Choice(0.4, 0.15, 0.4)
_LEAST_GAIN = 5e-4  # in log-likelihood per word. Without it, noise would walk a flat score to the grid's edge.
_NO_CONTEXT_WEIGHT = 0.1  # of the log-likelihood given the word alone, which breaks ties between priors

_PILOT = Gibbs(warmup=3, draws=1, chains=1, start="random", annealing=Annealing(2.0))
_PILOT_TOKENS = 200_000
_FEWEST_PILOT_TOPICS = 100
_MOST_SCORED_CHAINS = 4

_FIRST_STRENGTH = 10  # of the counting model's prior
_STRENGTHS = 2.0 ** np.arange(14)


def choose_priors(
    text: Windows, n_topics: int, power: float, seed: np.random.SeedSequence, checkpoint: Checkpoint
) -> Choice:
    """The context weight suits one chain, and `weight_for_chains` may raise it."""
    rng = np.random.default_rng(seed)
    if not defaults_for(n_topics).searches_priors:
        best = Choice(*plain_priors(text))
    elif (split := validation_split(text, rng)) is None:
        best = _FIRST_GUESS
    else:
        best = _best_on_grids(_pilot_counts(split.train, n_topics, rng, seed, checkpoint), split)
    return best._replace(word_prior=best.word_prior * power)  # the power scales the counts that this is added to


def _pilot_counts(
    text: Windows, n_topics: int, rng: np.random.Generator, seed: np.random.SeedSequence, checkpoint: Checkpoint
) -> TopicCounts:
    """A long text and its topics are subsampled in proportion. Tokens per topic, which decide the best priors, stay."""
    share = max(_PILOT_TOKENS / len(text.tokens), _FEWEST_PILOT_TOPICS / n_topics)
    if share < 1:
        _, text, _ = hold_out(in_passages(text), share, rng)
        n_topics = round(share * n_topics)
    alpha = np.full(n_topics, _FIRST_GUESS.membership_prior)
    beta = np.full(text.n_words, _FIRST_GUESS.word_prior)
    samples = run_chains(Target(text, alpha, beta), _PILOT, seed, checkpoint, label="Choosing priors")
    if samples.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    return TopicCounts.of(text, samples.assignments[0, -1], n_topics)


def _best_on_grids(counts: TopicCounts, split: ValidationSplit) -> Choice:
    grids = list(GRIDS.values())
    n_words, n_topics = counts.inputs.shape

    def choice_at(positions: tuple[int, ...]) -> Choice:
        return Choice(*(float(grid[i]) for grid, i in zip(grids, positions, strict=True)))

    @lru_cache(maxsize=2)
    def log_topics(word_prior: float) -> np.ndarray:
        return counts.log_topics(np.full(n_words, word_prior))

    def score(positions: tuple[int, ...]) -> float:
        choice = choice_at(positions)
        mixture = Mixture(counts.inputs, np.full(n_topics, choice.membership_prior), log_topics(choice.word_prior))
        probabilities = mixture.probabilities_of(split.targets, split.queries, [choice.context_weight, 0])
        with_context, alone = np.log(probabilities).mean(axis=1)
        return float(with_context + _NO_CONTEXT_WEIGHT * alone)

    first = tuple(int(np.argmin(abs(grid - value))) for grid, value in zip(grids, _SEARCH_FROM, strict=True))
    return choice_at(_climb(score, [len(grid) for grid in grids], first))


def weight_for_chains(target: Target, topics: np.ndarray, of_pilot: float, seed: np.random.SeedSequence) -> float:
    """The context weight for the mean prediction of the chains, whose `topics` are (chains, n_tokens).

    Averaging chains lowers the variance, so a higher weight is best. The held-out documents are left out of the counts,
    but the chains have seen them, which biases the choice upward. So it is at most sqrt(chains) times the pilot's.
    """
    topics = topics[:_MOST_SCORED_CHAINS]
    grid = GRIDS["context_weight"]
    weights = grid[(grid >= of_pilot) & (grid <= of_pilot * np.sqrt(len(topics)))]
    split = validation_split(target.text, np.random.default_rng(seed))
    if split is None or len(weights) <= 1:
        return of_pilot

    def probabilities(chain: np.ndarray) -> np.ndarray:
        counts = TopicCounts.of(split.train, chain[split.is_training], target.n_topics)
        inputs = counts.inputs + target.keywords.astype(np.float32)
        mixture = Mixture(inputs, target.common_alpha, counts.log_topics(target.beta / target.power))
        return mixture.probabilities_of(split.targets, split.queries, weights)

    with ThreadPoolExecutor(usable_cores()) as pool:
        total = np.sum(run_all([partial(probabilities, chain) for chain in topics], pool), axis=0)
    return float(weights[np.log(total).mean(axis=1).argmax()])


def choose_smoothing(text: Windows, seed: int) -> np.ndarray:
    """The counting model's prior: word frequencies, at the strength that best predicts held-out text."""
    split = validation_split(text, np.random.default_rng(seed))
    if split is None:
        return _frequencies(text) * _FIRST_STRENGTH
    table = split.train.context_counts(split.train.tokens, text.n_words)
    cues = split.queries.cues().tocoo()
    targets = split.targets[cues.row]
    counts = table[cues.col, targets]
    totals = table.sum(axis=1)[cues.col]
    base = _frequencies(split.train)[targets]

    def score(positions: tuple[int, ...]) -> float:
        strength = _STRENGTHS[positions[0]]
        by_cue = (counts + strength * base) / (totals + strength)
        return float(np.log(np.bincount(cues.row, cues.data * by_cue)).mean())

    (best,) = _climb(score, [len(_STRENGTHS)], (len(_STRENGTHS) // 2,))
    return _frequencies(text) * _STRENGTHS[best]


def _frequencies(text: Windows) -> np.ndarray:
    counts = np.bincount(text.tokens, minlength=text.n_words) + 0.5
    return counts / counts.sum()


def _climb(score: Callable[[tuple[int, ...]], float], sizes: list[int], here: tuple[int, ...]) -> tuple[int, ...]:
    """Coordinate ascent on a grid, from `here`: step along one axis at a time while the score rises."""
    score = cache(score)
    before = None
    while here != before:
        before = here
        for axis, size in enumerate(sizes):
            for step in (1, -1):
                while 0 <= here[axis] + step < size:
                    there = (*here[:axis], here[axis] + step, *here[axis + 1 :])
                    if score(there) <= score(here) + _LEAST_GAIN:
                        break
                    here = there
    return here
