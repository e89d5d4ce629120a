"""Fit the topic model: choose the hyperparameters that were not given, and run the chains.

The two priors and the context weight are chosen by a coordinate search on a grid, for the log-likelihood of held-out
context words. The topic assignments of a short pilot chain are held fixed meanwhile. Its predictions depend on
the word prior only in proportion to the power, so the power is set first, from the size of the contexts.
"""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_inference.gibbs.chain import Target, check_size
from ppl_inference.gibbs.counts import MAX_PRIOR
from ppl_inference.gibbs.run import Samples, run_chains
from ppl_inference.gibbs.start import most_shared_topics, starter
from ppl_inference.methods import ANNEALING, SVI, Gibbs, left_open
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import check_executor, run_all, usable_cores
from ppl_inference.windows import Windows
from ppl_models.core.diagnosis import Finding
from ppl_models.core.errors import DataError, report
from ppl_models.data.corpus import Corpus, require_corpus, windows
from ppl_models.mmsg.mixture import Mixture, TopicCounts
from ppl_models.mmsg.queries import Queries, hold_out, in_passages, sample_queries
from ppl_models.mmsg.training.keywords import keyword_prior
from ppl_models.mmsg.training.priors import FEWEST_TOKENS, QUERIES, as_vector, climb, is_own
from ppl_models.mmsg.training.variational import SITES, Variational, fit_topics

_PILOT_WARMUP = 3
_PILOT_TOKENS = 200_000
_FEWEST_PILOT_TOPICS = 100
_MOST_SCORED_CHAINS = 4
_MOST_SHARED_TOPICS = 200  # by default. Beyond, the start is slow, and topics serve mostly to predict
_EFFECTIVE_CONTEXT = 3.5  # words. A power that leaves fewer than about 3 melts the topics.
_WORK = 1_500_000  # tokens times sweeps, in each chain of a default run
_FEWEST_SWEEPS = {"shared": 12, "random": 7}
_MOST_SWEEPS = 200
_FEWEST_DRAWS = 4
_NO_CONTEXT_WEIGHT = 0.1  # of the log-likelihood given the word alone, which breaks ties between priors


class TopicSettings(NamedTuple):
    """The topic model's settings that can be chosen from the text. One that is still to be chosen is None."""

    membership_prior: Any
    word_prior: Any
    context_weight: Any
    power: Any = None

    def or_first_guess(self) -> "TopicSettings":
        return TopicSettings(*(guess if x is None else x for x, guess in zip(self, _FIRST_GUESS, strict=True)))


_FIRST_GUESS = TopicSettings(0.1, 0.1, 1.0, 1.0)
_GRIDS = TopicSettings(0.1 * 2.0 ** np.arange(-8, 11), 0.1 * 1.5 ** np.arange(-12, 13), np.arange(1, 11) / 10, [1.0])
# Where the topics are faint, the priors that predict best are so large that a shared start would melt away.
_SHARED_GRIDS = _GRIDS._replace(membership_prior=_GRIDS.membership_prior[:11], word_prior=_GRIDS.word_prior[:15])
_SEARCH_FROM = TopicSettings(0.4, 0.15, 0.4, 1.0)


class _Split(NamedTuple):
    """A training text, and validation queries from the tenth that was held out of it."""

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
    """Fill in the settings that are None. The context weight suits one chain, and `weight_for_chains` may raise it."""
    power = given.power or _power_for(text, method.start)
    rng = np.random.default_rng(seed)
    split = None if all(value is not None for value in given[:3]) else _split(text, rng)
    if split is None:
        return given._replace(power=power).or_first_guess()
    word_prior = given.word_prior
    given = given._replace(
        word_prior=None if word_prior is None else np.minimum(word_prior / power, MAX_PRIOR), power=1
    )
    first = given.or_first_guess()
    train = split.train
    if not np.ndim(first.membership_prior):  # one for each topic would not suit fewer topics
        train, n_topics = _scaled_down(train, n_topics, rng)
    target = Target(train, np.full(n_topics, first.membership_prior), np.full(text.n_words, first.word_prior))
    pilot = replace(method, warmup=_PILOT_WARMUP, draws=1, chains=1, start="random", annealing=ANNEALING["random"])
    samples = run_chains(target, pilot, seed, checkpoint, label="Choosing priors")
    if samples.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    best = _search(TopicCounts.of(train, samples.assignments[0, -1], n_topics), given, split, method.start)
    return best._replace(word_prior=best.word_prior * power if word_prior is None else word_prior, power=power)


def _power_for(text: Windows, start: str) -> float:
    """Every word is counted in as many contexts as it has neighbours, which makes the plain posterior far too sharp."""
    if start == "random":  # such chains are for predicting, and do that best where each keeps to its own sharp mode
        return 1.0
    return min(round(_EFFECTIVE_CONTEXT / float(text.context_sizes().mean()), 2), 1.0)


def _scaled_down(text: Windows, n_topics: int, rng: np.random.Generator) -> tuple[Windows, int]:
    """Subsample a long text and the topics in proportion. Tokens per topic, which decide the best priors, are kept."""
    share = max(_PILOT_TOKENS / len(text.tokens), _FEWEST_PILOT_TOPICS / n_topics)
    if share >= 1:
        return text, n_topics
    _, part, _ = hold_out(in_passages(text), share, rng)
    return part, round(share * n_topics)


def _search(counts: TopicCounts, given: TopicSettings, split: _Split, start: str) -> TopicSettings:
    n_words, n_topics = counts.inputs.shape
    grids = _SHARED_GRIDS if start == "shared" else _GRIDS
    grids = TopicSettings(*(grid if value is None else [value] for value, grid in zip(given, grids, strict=True)))

    @lru_cache(maxsize=2)
    def log_topics(position: int) -> np.ndarray:
        return counts.log_topics(np.full(n_words, grids.word_prior[position]))

    def score(at: tuple[int, ...]) -> float:
        membership_at, word_at, weight_at, _ = at
        mixture = Mixture(counts.inputs, np.full(n_topics, grids.membership_prior[membership_at]), log_topics(word_at))
        probabilities = mixture.probabilities_of(split.targets, split.queries, [grids.context_weight[weight_at], 0])
        with_context, alone = np.log(probabilities).mean(axis=1)
        return float(with_context + _NO_CONTEXT_WEIGHT * alone)

    first = [
        0 if len(grid) == 1 else int(np.argmin(abs(grid - x))) for grid, x in zip(grids, _SEARCH_FROM, strict=True)
    ]
    best = climb(score, [len(grid) for grid in grids], tuple(first))
    chosen = [grid[i] for grid, i in zip(grids, best, strict=True)]
    return TopicSettings(*(value if np.ndim(value) else float(value) for value in chosen))


def weight_for_chains(target: Target, topics: np.ndarray, of_pilot: float, seed: np.random.SeedSequence) -> float:
    """The context weight for the mean prediction of the chains, whose `topics` are (chains, n_tokens).

    Averaging chains lowers the variance, so a higher weight is best. The held-out documents are left out of the counts,
    but the chains have seen them, which biases the choice upward. So it is at most sqrt(chains) times the pilot's.
    """
    topics = topics[:_MOST_SCORED_CHAINS]
    grid = _GRIDS.context_weight
    weights = grid[(grid >= of_pilot) & (grid <= of_pilot * np.sqrt(len(topics)))]
    split = _split(target.text, np.random.default_rng(seed))
    if split is None or len(weights) == 1:
        return of_pilot

    def probabilities(chain: np.ndarray) -> np.ndarray:
        counts = TopicCounts.of(split.train, chain[split.is_training], target.n_topics)
        alpha = np.atleast_2d(target.alpha).min(axis=0)
        log_topics = counts.log_topics(target.beta / target.power)
        mixture = Mixture(counts.inputs + target.keywords.astype(np.float32), alpha, log_topics)
        return mixture.probabilities_of(split.targets, split.queries, weights)

    with ThreadPoolExecutor(usable_cores()) as pool:
        total = np.sum(run_all([partial(probabilities, chain) for chain in topics], pool), axis=0)
    return float(weights[np.log(total).mean(axis=1).argmax()])


def settings_finding(chosen: dict[str, float], power: float, n_tokens: int) -> Finding:
    """Was any setting chosen at the edge of its grid? A context weight of 1 is the textbook's, and no edge."""
    if n_tokens < FEWEST_TOKENS:
        return Finding(None, f"Under {FEWEST_TOKENS:,} tokens, the priors are first guesses, and were not chosen.")
    for name, value in chosen.items():
        grid = getattr(_GRIDS, name) * (power if name == "word_prior" else 1)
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


def training_text(corpus: Corpus, window: int) -> Windows:
    require_corpus(corpus)
    text = windows(corpus, window)
    if np.diff(text.offsets).max(initial=0) < 2:
        raise DataError(
            "There is nothing to train on: no document has two words, so nothing occurs together. "
            "Make each document a whole sentence or text, and not one word of it."
        )
    return text


def target_for(
    text: Windows, vocabulary: pd.Index, n_topics: int, settings: TopicSettings, keywords: Sequence[np.ndarray] = ()
) -> Target:
    """A setting that is still to be chosen takes its first guess. `keywords` has each named topic's positions."""
    check_size(text.n_words, n_topics)
    settings = settings.or_first_guess()
    alpha = as_vector("membership_prior", settings.membership_prior, pd.RangeIndex(n_topics))
    beta = as_vector("word_prior", settings.word_prior, vocabulary)
    if not keywords:
        return Target(text, alpha, beta, settings.power)
    words = np.unique(np.concatenate(keywords))
    prior_of = np.zeros(text.n_words, int)
    prior_of[words] = 1 + np.arange(len(words))
    added = keyword_prior(list(keywords), np.bincount(text.tokens, minlength=text.n_words), n_topics)[words]
    return Target(
        text, np.vstack([alpha, np.minimum(alpha + added.toarray(), MAX_PRIOR)]), beta, settings.power, prior_of
    )


def decided(method: Gibbs, target: Target, has_both_priors: bool) -> Gibbs:
    """The method, with all that it left open."""
    method = left_open(method)
    start = method.start
    most = most_shared_topics(target.text)
    if start == "shared" and target.n_topics > most:
        raise DataError(f"A shared start needs a passage and a word for each topic. Lower `topics` to {most:,}.")
    if start == "auto":
        is_wanted = target.prior_of is not None or (target.n_topics <= _MOST_SHARED_TOPICS and not has_both_priors)
        start = "shared" if is_wanted and target.n_topics <= most else "random"
    sweeps = int(np.clip(_WORK // len(target.text.tokens), _FEWEST_SWEEPS[start], _MOST_SWEEPS))
    draws = max(sweeps // 4, _FEWEST_DRAWS)
    warmup = sweeps - draws if method.warmup is None else method.warmup
    method = replace(method, annealing=method.annealing or ANNEALING[start])
    return replace(
        method, warmup=warmup, draws=method.draws or draws, sampler=target.resolve(method.sampler), start=start
    )


def estimate_topics(
    corpus: Corpus,
    n_topics: int,
    window: int,
    given: TopicSettings,
    keywords: Sequence[np.ndarray],
    method: Gibbs | SVI,
    seed: int,
    checkpoint: Checkpoint,
    executor: Executor | None,
) -> tuple[TopicSettings, Samples, Variational | None]:
    """Choose the settings that were not given, fit at them, and tune the context weight again."""
    check_executor(executor)
    own = {name: prior for name, prior in given._asdict().items() if is_own(prior)}
    text = training_text(corpus, window)
    has_both_priors = all(x is not None for x in given[:2])
    given = given._replace(**dict.fromkeys(own), power=given.power or (1.0 if has_both_priors else None))
    first_target = target_for(text, corpus.vocabulary, n_topics, given, keywords)  # refuses bad sizes before the pilot
    sampler = method if isinstance(method, Gibbs) else Gibbs(progress=method.progress)
    sampler = decided(sampler, first_target, has_both_priors)
    if keywords and sampler.start == "random":
        report(
            "After a random start, a named topic may drift away from its keywords. Read its words, or use "
            "`start='shared'`, which needs more passages than topics."
        )
    if not isinstance(given.word_prior, float | None):
        given = given._replace(word_prior=first_target.beta)
    pilot_seed, chain_seed = np.random.SeedSequence(seed).spawn(2)
    settings = choose_settings(text, n_topics, given, sampler, pilot_seed, checkpoint)
    target = target_for(text, corpus.vocabulary, n_topics, settings, keywords)

    if isinstance(method, SVI):
        start = starter(target, "shared" if n_topics <= most_shared_topics(text) else "random")
        first = start(np.random.default_rng(chain_seed))
        by_site = {SITES[name]: own[name] for name in own}
        variational, reason, topics = fit_topics(target, by_site, first, method, seed, checkpoint)
        return settings._replace(**own), Samples(method, reason, topics, {}), variational  # type: ignore[arg-type]
    samples = run_chains(target, sampler, chain_seed, checkpoint, executor)
    if given.context_weight is None and sampler.start == "random":  # chains that share a start are much alike
        try:
            weight = weight_for_chains(target, samples.assignments[:, -1], settings.context_weight, pilot_seed)
        except KeyboardInterrupt:
            return settings, samples._replace(stop_reason=INTERRUPTED), None
        settings = settings._replace(context_weight=weight)
    return settings, samples, None
