"""From a corpus and the topic model's settings to the sampler's target, and its chains."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_inference.gibbs.chain import Target, check_size
from ppl_inference.gibbs.run import Samples, run_chains
from ppl_inference.methods import Gibbs
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import check_executor
from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError
from ppl_models.data.corpus import Corpus, require_corpus, windows
from ppl_models.mmsg.priors import as_vector
from ppl_models.mmsg.topic_settings import TopicSettings, choose_settings, weight_for_chains


def training_text(corpus: Corpus, window: int) -> Windows:
    require_corpus(corpus)
    text = windows(corpus, window)
    if np.diff(text.offsets).max(initial=0) < 2:
        raise DataError(
            "There is nothing to train on: no document has two words, so nothing occurs together. "
            "Make each document a whole sentence or text, and not one word of it."
        )
    return text


def target_for(corpus: Corpus, n_topics: int, window: int, settings: TopicSettings) -> Target:
    """A prior that is still to be chosen takes its first guess."""
    text = training_text(corpus, window)
    check_size(text.n_words, n_topics)
    settings = settings.or_first_guess()
    alpha = as_vector("membership_prior", settings.membership_prior, pd.RangeIndex(n_topics))
    return Target(text, alpha, as_vector("word_prior", settings.word_prior, corpus.vocabulary))


def sample_topics(
    corpus: Corpus,
    n_topics: int,
    window: int,
    given: TopicSettings,
    method: Gibbs,
    seed: int,
    checkpoint: Checkpoint,
    executor: Executor | None,
) -> tuple[TopicSettings, Samples]:
    """Choose the settings that were not given, run the chains at them, and suit the context weight to the chains."""
    check_executor(executor)
    first_target = target_for(corpus, n_topics, window, given)  # refuses bad sizes before the pilot chain runs
    if not isinstance(given.word_prior, float | None):
        given = given._replace(word_prior=first_target.beta)
    pilot_seed, chain_seed = np.random.SeedSequence(seed).spawn(2)
    settings = choose_settings(first_target.text, n_topics, given, method, pilot_seed, checkpoint)
    target = target_for(corpus, n_topics, window, settings)
    method = replace(method, sampler=target.resolve(method.sampler))
    samples = run_chains(target, method, chain_seed, checkpoint, executor)
    if given.context_weight is None:
        try:
            weight = weight_for_chains(target, samples.assignments[:, -1], settings.context_weight, pilot_seed)
        except KeyboardInterrupt:
            return settings, samples._replace(stop_reason=INTERRUPTED)
        settings = settings._replace(context_weight=weight)
    return settings, samples
