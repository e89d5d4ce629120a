"""The checks on the topic model's chains."""

from itertools import combinations

import numpy as np
import pandas as pd

from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Finding
from ppl_models.core.labels import largest
from ppl_models.mmsg.chains import TopicChains
from ppl_models.mmsg.export import invariants
from ppl_models.mmsg.queries import Queries

_COMPARED_WORDS = 100
_LEAST_OVERLAP = 0.7
_DIFFERENT_MODES = (
    "On real text, chains usually settle in different modes and never meet. Topic numbers and intervals then hold "
    "only within a chain, while predictions, which average the chains, gain from it. See below for what agrees."
)


def chain_findings(chains: TopicChains, word_counts: pd.Series) -> dict[str, Finding]:
    after_warm_up = {name: values[:, chains.method.warmup :] for name, values in chains.trace.items()}
    frequency = word_counts.to_numpy()
    draws = invariants(chains, word_counts.index, largest(frequency, 5)).groups["posterior"]
    findings = {
        "warm-up": _warm_up(after_warm_up["log_joint"]),
        "movement": _movement(after_warm_up["move_rate"], chains.n_topics),
        "mixing": diagnosis.chain_mixing(draws, _DIFFERENT_MODES),
    }
    if len(chains) > 1:
        words = largest(frequency, _COMPARED_WORDS)
        findings["predictions"] = _predictions(chains, word_counts.index, words)
        runs = [chains.root_counts(chain)[words].toarray() for chain in range(len(chains))]
        findings["similarities"] = diagnosis.agreement(runs, frequency[words], "chains", "Run more `chains`.")
    return findings


def _predictions(chains: TopicChains, vocabulary: pd.Index, words: np.ndarray) -> Finding:
    queries = Queries.from_labels(vocabulary, vocabulary[words], None)
    tables = [chains.mixture(chain).predict(queries, 1) for chain in range(len(chains))]
    overlap = min(np.minimum(a, b).sum(axis=1).mean() for a, b in combinations(tables, 2))
    figure = f"For the {len(words)} most frequent words, any two chains' predictions overlap by {overlap:.0%} or more."
    if overlap >= _LEAST_OVERLAP:
        return Finding(True, figure)
    return Finding(False, f"{figure} Run more `chains`.")


def _warm_up(log_joint: np.ndarray) -> Finding:
    """A chain in equilibrium wanders. One that is still climbing gains far more than its steps' own noise."""
    if log_joint.shape[1] < 4:
        return Finding(None, "A trend takes at least 4 draws to see.")
    first, *_, last = np.array_split(log_joint, 2 if log_joint.shape[1] < 8 else 4, axis=1)
    rise, steps = last.mean(axis=1) - first.mean(axis=1), np.diff(log_joint, axis=1)
    late = steps[:, steps.shape[1] // 2 :]
    noise = np.maximum(1.5 * np.median(np.abs(late - np.median(late, axis=1, keepdims=True)), axis=1), 1)
    if np.median(rise / noise) > 3:
        return Finding(
            False,
            f"The log joint rose by {np.median(rise):,.0f} during the draws. Raise `warmup`, to hundreds on real text, "
            "before reading them as a posterior. Predictions need far less, and the default is meant for those.",
        )
    return Finding(True, "The log joint has no upward trend over the draws.")


def _movement(move_rate: np.ndarray, n_topics: int) -> Finding:
    rates = move_rate.mean(axis=1)
    stuck = np.flatnonzero((rates <= 0.1 * np.median(rates)) & (n_topics > 1))
    if len(stuck):
        return Finding(
            False,
            f"Chain {', '.join(map(str, stuck))} is stuck: its tokens hardly change topic. "
            "Use larger priors, or `sampler='exact'`.",
        )
    return Finding(True, f"In a sweep, {rates.min():.1%} to {rates.max():.1%} of tokens change topic.")
