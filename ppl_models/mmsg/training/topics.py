"""Fit the topic model: fill in the settings that were not given, and run the chains or SVI."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_inference.gibbs.chain import Target, check_size
from ppl_inference.gibbs.counts import MAX_PRIOR, MIN_PRIOR
from ppl_inference.gibbs.run import run_chains
from ppl_inference.gibbs.start import starter
from ppl_inference.methods import SVI, Gibbs
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import check_executor
from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError, require_whole
from ppl_models.core.priors import Prior, check_priors
from ppl_models.data.corpus import Corpus, require_corpus, windows
from ppl_models.mmsg import programs
from ppl_models.mmsg.training.defaults import default_power, with_defaults
from ppl_models.mmsg.training.keywords import keyword_prior, unrelated_words
from ppl_models.mmsg.training.priors import as_vector, is_own
from ppl_models.mmsg.training.search import choose_priors, weight_for_chains
from ppl_models.mmsg.training.variational import SITES, Variational, fit_topics

_REFIT_DRAWS = 4


class TopicSettings(NamedTuple):
    """The topic model's settings that can be chosen from the text. One that is still to be chosen is None."""

    membership_prior: Any
    word_prior: Any
    context_weight: Any
    power: Any

    @property
    def own_priors(self) -> dict[str, Prior]:
        """By site, those that are no Dirichlets."""
        return {site: getattr(self, name) for name, site in SITES.items() if is_own(getattr(self, name))}


class FittedTopics(NamedTuple):
    settings: TopicSettings
    method: Gibbs | SVI  # as it was run
    stop_reason: str
    assignments: np.ndarray  # (chains, kept draws, n_tokens)
    trace: dict[str, np.ndarray]  # the sampler's statistics, as (chains, sweeps)
    variational: Variational | None
    unrelated: np.ndarray | None


def training_text(corpus: Corpus, window: int) -> Windows:
    require_corpus(corpus)
    text = windows(corpus, window)
    if np.diff(text.offsets).max(initial=0) < 2:
        raise DataError(
            "There is nothing to train on: no document has two words, so nothing occurs together. "
            "Make each document a whole sentence or text, and not one word of it."
        )
    return text


def choose_settings(
    text: Windows, vocabulary: pd.Index, n_topics: int, given: TopicSettings, seed: int, checkpoint: Checkpoint
) -> TopicSettings:
    """A number or a vector for each setting. For a prior that is no Dirichlet, it is the one that stands in for it."""
    check_size(text.n_words, n_topics)
    known = {name: value for name, value in given._asdict().items() if value is not None and not is_own(value)}
    if "membership_prior" in known:
        as_vector("membership_prior", given.membership_prior, pd.RangeIndex(n_topics))  # refuses before the pilot
    if not isinstance(known.get("word_prior"), float | None):
        known["word_prior"] = as_vector("word_prior", given.word_prior, vocabulary)
    if "power" not in known:
        known["power"] = default_power(text, n_topics)
    if len(known) < len(given):
        pilot_seed, _ = _seeds(seed)
        known = choose_priors(text, n_topics, known["power"], pilot_seed, checkpoint)._asdict() | known
    return TopicSettings(**known)


def kept_out_words(text: Windows, n_topics: int, keywords: Sequence[np.ndarray]) -> np.ndarray | None:
    """See `unrelated_words`. Where every topic is named, a word that is related to none may have any."""
    if not keywords:
        return None
    is_unrelated = unrelated_words(text, list(keywords))
    return is_unrelated & (is_unrelated.sum(axis=1, keepdims=True) < n_topics)


def target_for(
    text: Windows, n_topics: int, settings: TopicSettings, keywords: Sequence[np.ndarray], unrelated: np.ndarray | None
) -> Target:
    """`settings` are from `choose_settings`, `keywords` has each named topic's positions, and `unrelated` is theirs."""
    alpha = np.full(n_topics, settings.membership_prior, float)
    beta = np.full(text.n_words, settings.word_prior, float)
    if not keywords:
        return Target(text, alpha, beta, settings.power)
    added = keyword_prior(list(keywords), np.bincount(text.tokens, minlength=text.n_words), len(keywords))
    of_named = np.minimum(alpha[: len(keywords)] + added.toarray(), MAX_PRIOR)
    if unrelated is not None:
        of_named[unrelated] = MIN_PRIOR
    rows, prior_of = np.unique(of_named, axis=0, return_inverse=True)
    of_free = np.tile(alpha[len(keywords) :], (len(rows), 1))
    return Target(text, np.hstack([rows, of_free]), beta, settings.power, prior_of)


def topic_program(target: Target, own_priors: Mapping[str, Prior]) -> programs.BoundProgram:
    settings = {"alpha": target.alpha_by_word, "beta": target.beta, "power": target.power}
    return programs.bound(programs.mmsg_topic_model, target.text, own_priors, **settings)


def mmsg_program(
    target: Target, own_priors: Mapping[str, Prior], dim: int, of_vectors: Mapping[str, Prior]
) -> programs.BoundProgram:
    settings = {"alpha": target.alpha_by_word, "dim": dim, "priors": of_vectors, "power": target.power}
    of_membership = {site: prior for site, prior in own_priors.items() if site == "membership"}
    return programs.bound(programs.mmsg, target.text, of_membership, **settings)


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
) -> FittedTopics:
    """Choose the settings that were not given, fit at them, and tune the context weight again."""
    check_executor(executor)
    text = training_text(corpus, window)
    settings = choose_settings(text, corpus.vocabulary, n_topics, given, seed, checkpoint)
    unrelated = kept_out_words(text, n_topics, keywords)
    target = target_for(text, n_topics, settings, keywords, unrelated)
    pilot_seed, chain_seed = _seeds(seed)

    if isinstance(method, SVI):
        variational, stop_reason, topics = _by_svi(target, given.own_priors, method, seed, checkpoint)
        own = {name: prior for name, prior in given._asdict().items() if is_own(prior)}
        return FittedTopics(settings._replace(**own), method, stop_reason, topics, {}, variational, unrelated)

    method = with_defaults(method, len(text.tokens), n_topics)
    samples = run_chains(target, method, chain_seed, checkpoint, executor)
    stop_reason = samples.stop_reason
    if given.context_weight is None and method.start == "random":  # chains that share a start are much alike
        try:
            weight = weight_for_chains(target, samples.assignments[:, -1], settings.context_weight, pilot_seed)
            settings = settings._replace(context_weight=weight)
        except KeyboardInterrupt:
            stop_reason = INTERRUPTED
    return FittedTopics(settings, samples.method, stop_reason, samples.assignments, samples.trace, None, unrelated)


def refit_topics(
    n_topics: int,
    settings: TopicSettings,
    own_priors: Mapping[str, Prior],
    keywords: Sequence[np.ndarray],
    method: Gibbs | SVI,
    text: Windows,
    seed: int,
) -> np.ndarray:
    """(draws, tokens): the topics of other text, from its own start and one chain, at settings that were chosen."""
    target = target_for(text, n_topics, settings, keywords, kept_out_words(text, n_topics, keywords))
    if isinstance(method, SVI):
        require_whole(method)
        check_priors(own_priors, list(SITES.values()))
        _, stop_reason, topics = _by_svi(target, own_priors, method, seed, Checkpoint())
    else:
        one_chain = replace(method, chains=1, keep=_REFIT_DRAWS)
        _, stop_reason, topics, _ = run_chains(target, one_chain, _seeds(seed)[1], Checkpoint())
    if stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    return topics[0, -_REFIT_DRAWS:]


def _by_svi(
    target: Target, own_priors: Mapping[str, Prior], method: SVI, seed: int, checkpoint: Checkpoint
) -> tuple[Variational, str, np.ndarray]:
    first = starter(target, "shared")(np.random.default_rng(_seeds(seed)[1]))
    return fit_topics(target, own_priors, first, method, seed, checkpoint)


def _seeds(seed: int) -> list[np.random.SeedSequence]:
    """The pilot's and the chains'. They are apart, so the chains are the same whether or not a pilot ran."""
    return np.random.SeedSequence(seed).spawn(2)
