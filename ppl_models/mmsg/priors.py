"""The Dirichlet priors and the context weight: as the user gave them, or chosen on held-out text."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from ppl_inference.annealing import Annealing
from ppl_inference.gibbs.chain import Target
from ppl_inference.gibbs.counts import MAX_PRIOR, MIN_PRIOR
from ppl_inference.gibbs.run import run_chains
from ppl_inference.methods import Gibbs
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.windows import Windows
from ppl_models.core.diagnosis import Finding
from ppl_models.core.errors import DataError, preview
from ppl_models.core.labels import as_index, unique_labels
from ppl_models.data.labelled import as_pandas, as_table, join_table
from ppl_models.mmsg.mixture import Mixture, TopicCounts
from ppl_models.mmsg.queries import hold_out, sample_queries

Concentration = Any  # a number, a vector, a dict by word, or a NumPyro Dirichlet

_FEWEST_TOKENS = 2000  # with less, a held-out score is mostly noise
_QUERIES = 4000
_PILOT_SWEEPS = 6
_LEAST_GAIN = 5e-4  # in log-likelihood per word. Without it, noise would walk a flat score to the grid's edge.


class TopicSettings(NamedTuple):
    """The topic model's settings that can be chosen from the text. One that is still to be chosen is None."""

    membership_prior: Any
    word_prior: Any
    context_weight: Any

    def or_first_guess(self) -> "TopicSettings":
        return TopicSettings(*(guess if x is None else x for x, guess in zip(self, _FIRST_GUESS, strict=True)))


_FIRST_GUESS = TopicSettings(0.1, 0.1, 1.0)
_GRIDS = TopicSettings(0.1 * 2.0 ** np.arange(-8, 11), 0.1 * 1.5 ** np.arange(-12, 13), np.arange(1, 11) / 10)
_SEARCH_FROM = TopicSettings(0.05, 0.045, 0.6)
_FIRST_STRENGTH, _STRENGTHS = 10, 2.0 ** np.arange(14)  # of the counting model's prior


def as_concentration(name: str, prior: Concentration) -> Concentration:
    """Check a prior, and return it as None, a float, a read-only vector or a dict by word."""
    if prior is None:
        return None
    if isinstance(prior, dist.Dirichlet):
        prior = prior.concentration
    if callable(prior):
        raise TypeError(
            f"`{name}` must be a Dirichlet or its concentration, not {type(prior).__name__}: the sampler "
            "integrates the probabilities out, which only a Dirichlet allows."
        )
    by_label = _by_label(name, as_pandas(prior))
    if by_label is None:
        return _checked_values(name, prior)
    if name == "word_prior":
        return dict(zip(by_label, _checked_values(name, list(by_label.values())).tolist(), strict=True))
    _checked_values(name, list(by_label.values()))
    return _checked_values(name, as_vector(name, by_label, pd.RangeIndex(len(by_label))))


def _by_label(name: str, prior: Concentration) -> dict[Hashable, Any] | None:
    """None for a prior that has no labels."""
    if not isinstance(prior, Mapping | pd.Series | pd.DataFrame):
        return None
    table, _ = as_table(prior, name)
    if table.shape[1] != 1:
        raise DataError(f"`{name}` needs one number for each label. Pass a dict, or a single column as a Series.")
    return dict(zip(unique_labels(table.index, f"labels of `{name}`"), table.iloc[:, 0], strict=True))


def _checked_values(name: str, prior: Concentration) -> Any:
    """A float, or a read-only vector."""
    problem = f"`{name}` must be a number or a vector, from {MIN_PRIOR:g} to {MAX_PRIOR:g}"
    if isinstance(prior, str | bool):
        raise TypeError(f"{problem}, not {prior!r}. Leave it out to have it chosen.")
    try:
        values = np.array(prior, float)
    except (TypeError, ValueError):
        raise TypeError(f"{problem}, not {prior!r:.60}.") from None
    if values.ndim > 1 or not np.all((values >= MIN_PRIOR) & (values <= MAX_PRIOR)):
        raise ValueError(f"{problem}.")
    values.flags.writeable = False
    return values if values.ndim else float(values)


def as_vector(name: str, prior: Concentration, labels: pd.Index) -> np.ndarray:
    """A value for each of the words or topics. A dict may hold others too, as one prior can serve many corpora."""
    if isinstance(prior, dict):
        given = pd.Series(list(prior.values()), as_index(prior))
        lacking = labels[~labels.isin(given.index)]
        if len(lacking):
            kind = "word" if name == "word_prior" else "topic"
            raise DataError(f"`{name}` has no value for {preview(lacking)}. Give one for every {kind}.")
        prior = join_table(given[given.index.isin(labels)], labels, name).iloc[:, 0].to_numpy()
    if np.ndim(prior) and len(prior) != len(labels):
        raise ValueError(f"`{name}` has {len(prior):,} values and needs {len(labels):,}, or a single number.")
    return np.full(len(labels), prior, float)


def choose_settings(
    text: Windows,
    n_topics: int,
    given: TopicSettings,
    method: Gibbs,
    seed: np.random.SeedSequence,
    checkpoint: Checkpoint,
) -> TopicSettings:
    """Fill in the settings that are None.

    A short pilot chain runs on nine tenths of the text. Its counts are then held fixed, while the settings
    are searched for the best log-likelihood of context words in the other tenth.
    """
    first = given.or_first_guess()
    if all(value is not None for value in given) or len(text.tokens) < _FEWEST_TOKENS:
        return first
    rng = np.random.default_rng(seed)
    train, held_out, _ = hold_out(text, 0.1, rng)
    queries, targets, _ = sample_queries(held_out, _QUERIES, rng)
    if not len(queries) or not len(train.tokens):
        return first
    target = Target(train, np.full(n_topics, first.membership_prior), np.full(text.n_words, first.word_prior))
    pilot = replace(method, warmup=_PILOT_SWEEPS - 1, draws=1, chains=1, annealing=Annealing())
    samples = run_chains(target, pilot, seed, checkpoint, label="Choosing priors")
    if samples.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    counts = TopicCounts.of(train, samples.assignments[0, -1], n_topics)
    grids = TopicSettings(*(grid if value is None else [value] for value, grid in zip(given, _GRIDS, strict=True)))

    @lru_cache(maxsize=2)
    def log_topics(position: int) -> np.ndarray:
        return counts.log_topics(np.full(text.n_words, grids.word_prior[position]))

    def score(at: tuple[int, ...]) -> float:
        membership_at, word_at, weight_at = at
        mixture = Mixture(counts.inputs, np.full(n_topics, grids.membership_prior[membership_at]), log_topics(word_at))
        posterior = mixture.posterior(queries, grids.context_weight[weight_at])
        return float(np.log(np.sum(posterior * np.exp(mixture.log_topics[targets]), axis=1)).mean())

    start = [
        0 if len(grid) == 1 else int(np.argmin(abs(grid - x))) for grid, x in zip(grids, _SEARCH_FROM, strict=True)
    ]
    best = climb(score, [len(grid) for grid in grids], tuple(start))
    chosen = [grid[i] for grid, i in zip(grids, best, strict=True)]
    return TopicSettings(*(value if np.ndim(value) else float(value) for value in chosen))


def settings_finding(chosen: dict[str, float], n_tokens: int) -> Finding:
    """Was any setting chosen at the edge of its grid? A context weight of 1 is the textbook's, and no edge."""
    if n_tokens < _FEWEST_TOKENS:
        return Finding(None, f"Under {_FEWEST_TOKENS:,} tokens, the priors are first guesses, and were not chosen.")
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


def choose_smoothing(text: Windows, seed: int) -> np.ndarray:
    """The per-word topic model's prior: word frequencies, at the strength that best predicts held-out text."""
    frequencies = _frequencies(text)
    if len(text.tokens) < _FEWEST_TOKENS:
        return frequencies * _FIRST_STRENGTH
    rng = np.random.default_rng(seed)
    train, held_out, _ = hold_out(text, 0.1, rng)
    queries, targets, _ = sample_queries(held_out, _QUERIES, rng)
    if not len(queries):
        return frequencies * _FIRST_STRENGTH
    table = train.context_counts(train.tokens, text.n_words)
    cues = queries.cues().tocoo()
    counts = table[cues.col, targets[cues.row]]
    totals = table.sum(axis=1)[cues.col]
    base = _frequencies(train)[targets[cues.row]]

    def score(at: tuple[int, ...]) -> float:
        strength = _STRENGTHS[at[0]]
        by_cue = (counts + strength * base) / (totals + strength)
        return float(np.log(np.bincount(cues.row, cues.data * by_cue)).mean())

    (best,) = climb(score, [len(_STRENGTHS)], (len(_STRENGTHS) // 2,))
    return frequencies * _STRENGTHS[best]


def _frequencies(text: Windows) -> np.ndarray:
    counts = np.bincount(text.tokens, minlength=text.n_words) + 0.5
    return counts / counts.sum()


def climb(score: Callable[[tuple[int, ...]], float], sizes: list[int], here: tuple[int, ...]) -> tuple[int, ...]:
    """From `here` on a grid, step along one axis at a time for as long as the score rises."""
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
