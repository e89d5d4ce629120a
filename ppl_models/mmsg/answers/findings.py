"""Which results of a mixed membership fit can be relied on.

Of each, the question is whether other documents would give the same, which the refits answer.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl_inference.runtime.progress import tracked
from ppl_models.core.diagnosis import Finding
from ppl_models.core.vectors import unit_length
from ppl_models.mmsg.answers.chains import TopicChains
from ppl_models.mmsg.training.search import GRIDS
from ppl_models.mmsg.training.splits import FEWEST_TOKENS
from ppl_models.words.reliability import STABLE, UNSTABLE

_COMPARED_WORDS = 100
_MOST_LATE_GAIN = 0.25  # the share of the log joint's whole climb that may come after the first draw
_BAND_FLOORS = (1000, 100, 20, 1)  # uses
_NEIGHBOURS = 10
_SHORTLIST = 30
_LEAST_SHARED = 0.25
_SENSE_WORDS = 10
_FEWEST_SENSE_USES = 50


def chain_findings(chains: TopicChains) -> dict[str, Finding]:
    return {"warm-up": _warm_up(chains.trace["log_joint"], chains.warmup), "movement": _movement(chains)}


def sense_finding(chains: TopicChains, word_counts: pd.Series) -> Finding:
    """From words that are spread evenly over the ranks of the frequent ones."""
    frequent = word_counts[word_counts >= _FEWEST_SENSE_USES].sort_values(ascending=False, kind="stable").index
    if not len(frequent):
        return Finding(None, f"No word has {_FEWEST_SENSE_USES} uses, so any senses rest on very little.")
    words = frequent[np.unique(np.linspace(0, len(frequent) - 1, _SENSE_WORDS).astype(int))]
    senses = [chains.senses(word_counts.index.get_loc(word), 5) for word in tracked(words, "Checking senses", "words")]
    stability = np.concatenate([found.stability for found in senses])
    n_stable = int(np.sum(stability >= STABLE))
    figure = (
        f"Of the {len(stability)} senses of {len(words)} words with {_FEWEST_SENSE_USES} or more uses, {n_stable} have "
        f"a `stability` of {STABLE} or more. Rely on a sense only where it has."
    )
    if n_stable >= len(stability) / 3:
        return Finding(True, figure)
    return Finding(False, f"{figure} Ask for fewer with `n=2`, or add more text.")


def _warm_up(log_joint: np.ndarray, warmup: int) -> Finding:
    """On real text the log joint creeps up for hundreds of sweeps. It matters only while that is much of its climb."""
    draws = log_joint[:, warmup:]
    if draws.shape[1] < 4:
        return Finding(None, "A trend takes at least 4 draws to see.")
    steps = np.diff(draws, axis=1)[:, (draws.shape[1] - 1) // 2 :]
    noise = np.maximum(1.5 * np.median(np.abs(steps - np.median(steps, axis=1, keepdims=True)), axis=1), 1)
    quarter = draws.shape[1] // 4
    end = draws[:, -quarter:].mean(axis=1)
    rise = end - draws[:, :quarter].mean(axis=1)
    if np.median(rise / noise) <= 3:
        return Finding(True, "The log joint has no upward trend over the draws.")
    late_gain = np.median(rise / np.maximum(end - log_joint.min(axis=1), 1))
    figure = f"The log joint made {late_gain:.0%} of its climb during the draws."
    if late_gain > _MOST_LATE_GAIN:
        return Finding(False, f"{figure} The first draws are still far from fitted: raise `warmup`.")
    return Finding(True, f"{figure} That is usual, and little enough for every result that averages the chains.")


def _movement(chains: TopicChains) -> Finding:
    """On a sharp posterior no chain moves, and none should. A stuck chain is still while the others are not."""
    rates = chains.trace["move_rate"][:, chains.warmup :].mean(axis=1)
    log_joints = chains.trace["log_joint"][:, -1]
    is_still = rates < 0.1 * np.median(rates)
    is_behind = log_joints < np.median(log_joints) - 1
    stuck = np.flatnonzero(is_still & is_behind)
    if len(stuck):
        return Finding(
            False,
            f"Chain {', '.join(map(str, stuck))} is stuck: its tokens hardly change topic, and it fits worse than the "
            "others. Use larger priors, or `sampler='exact'`.",
        )
    return Finding(True, f"In a sweep, {rates.min():.1%} to {rates.max():.1%} of tokens change topic.")


def topic_finding(stability: np.ndarray, shares: np.ndarray) -> Finding:
    is_used = ~np.isnan(stability)
    if not is_used.any():
        return Finding(None, "The text is too short to halve, so no topic has a stability.")
    is_stable = stability >= STABLE
    reportable = shares[stability >= UNSTABLE].sum()
    figure = (
        f"Of {is_used.sum():,} topics, {is_stable.sum():,} have a `stability` of {STABLE} or more, and hold "
        f"{shares[is_stable].sum():.0%} of the text. Those from {UNSTABLE}, which can be reported, hold "
        f"{reportable:.0%}."
    )
    if reportable >= 0.5 and is_stable.any():
        return Finding(True, figure)
    return Finding(
        False,
        f"{figure} Try twice and half as many `topics`: too few merge themes by chance, and too many split them. If "
        "neither helps, the text is too short to settle its topics. Add more, or measure your concepts by `keywords`.",
    )


def settings_finding(chosen: dict[str, float], power: float, n_tokens: int) -> Finding:
    """Was any setting chosen at the edge of its grid? A context weight of 1 is the textbook's, and no edge."""
    if n_tokens < FEWEST_TOKENS:
        return Finding(None, f"Under {FEWEST_TOKENS:,} tokens, the priors are first guesses, and were not chosen.")
    for name, value in chosen.items():
        grid = GRIDS[name] * (power if name == "word_prior" else 1)
        is_lowest = np.isclose(value, grid[0])
        if is_lowest or (np.isclose(value, grid[-1]) and name != "context_weight"):
            further = value / 4 if is_lowest else value * 4
            return Finding(
                False,
                f"`{name}` was chosen at the edge of its grid, {value:.3g}, so a better one may lie beyond. "
                f"Fit with `{name}={further:.2g}` too, and `compare` the two on held-out text.",
            )
    values = ", ".join(f"{name} {value:.3g}" for name, value in chosen.items())
    return Finding(True, f"None was chosen at an open edge of its grid: {values}.")


def neighbour_finding(pair: Sequence[np.ndarray], frequency: np.ndarray) -> Finding:
    """By band of frequency: how many of a word's nearest in one half of the text are near in the other half too."""
    if len(frequency) <= _SHORTLIST + 1 or not pair:
        return Finding(None, "There are too few words or documents to compare lists of neighbours.")
    halves = [unit_length(vectors) for vectors in pair]
    shared = {}
    for floor, limit in zip(_BAND_FLOORS, (np.inf, *_BAND_FLOORS), strict=False):
        band = np.flatnonzero((frequency >= floor) & (frequency < limit))
        if len(band):
            shared[floor] = _shared_neighbours(halves, band[:: 1 + len(band) // _COMPARED_WORDS])
    chance = _SHORTLIST / (len(frequency) - 1)
    shared = {floor: max((share - chance) / (1 - chance), 0) for floor, share in shared.items()}
    figures = ", ".join(f"{share:.0%} from {floor:,}" for floor, share in shared.items())
    figure = (
        f"Of a word's {_NEIGHBOURS} nearest in one half of the text, the share among the other half's {_SHORTLIST} "
        f"nearest is, beyond chance and by its number of uses: {figures}."
    )
    reliable = [floor for floor in shared if all(shared[x] >= _LEAST_SHARED for x in shared if x >= floor)]
    if not reliable:
        return Finding(
            False, f"{figure} Other documents would give other lists, so report only what has a high `p_top`."
        )
    if len(reliable) == len(shared):
        return Finding(True, figure)
    return Finding(True, f"{figure} Rely on lists only for words with {min(reliable):,} uses.")


def _shared_neighbours(halves: list[np.ndarray], words: np.ndarray) -> float:
    ranked = []
    for vectors in halves:
        cosines = vectors[words] @ vectors.T
        cosines[np.arange(len(words)), words] = -np.inf
        ranked.append(np.argsort(-cosines, axis=1, kind="stable"))
    nearest = ranked[0][:, :_NEIGHBOURS]
    shortlist = ranked[1][:, :_SHORTLIST]
    return float(np.mean((nearest[:, :, None] == shortlist[:, None, :]).any(axis=2)))
