"""Descriptions of the four skip-gram models.

|                              | topics as softmaxes of vectors | topics as Dirichlet draws |
|------------------------------|--------------------------------|---------------------------|
| one topic for each word      | SkipGram                       | SkipGramTopicModel        |
| topics shared among words    | MMSG                           | MMSGTopicModel            |
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.chains import Target, check_size
from ppl_inference.jobs import check_executor
from ppl_inference.methods import MAP, Gibbs
from ppl_inference.resuming import Checkpoint, Interrupted
from ppl_inference.runs import run_chains
from ppl_inference.settings import check_choice, check_count, check_method
from ppl_inference.shards import Devices
from ppl_inference.windows import Windows
from ppl_models import hosts
from ppl_models.checkpoints import Where, finished, long_run
from ppl_models.data.corpus import Corpus, require_corpus, windows
from ppl_models.errors import DataError
from ppl_models.mmsg import embedding, programs
from ppl_models.mmsg.mixed_fits import MMSGFit, MMSGTopicModelFit
from ppl_models.mmsg.predictor import check_weight
from ppl_models.mmsg.priors import (
    Concentration,
    Settings,
    as_concentration,
    as_vector,
    choose_settings,
    choose_smoothing,
)
from ppl_models.mmsg.word_fits import SkipGramFit, SkipGramTopicModelFit
from ppl_models.params import Prior, check_parameters, check_priors
from ppl_models.storage import storable
from ppl_models.views import Model

Program = tuple[Callable[..., None], tuple[Windows]]
_WINDOW = 5


@storable
@dataclass(frozen=True, repr=False)
class MMSGTopicModel(Model):
    """Each token draws a topic from its word's membership, and the topic emits the words around it.

    Args:
        topics: how many topics the words share.
        window: context words on each side.
        membership_prior: the Dirichlet concentration of a word's topics: a number, or one for each topic.
        word_prior: that of a topic's words: a number, a dict or Series by word, or a vector in the
            vocabulary's order.
        context_weight: the power on the context's likelihood when the topic of new text is inferred.
            1 gives the textbook posterior. It never enters sampling.

    Whichever of the last three is not given is chosen on held-out training text.
    """

    topics: int = 100
    window: int = _WINDOW
    membership_prior: Concentration = None
    word_prior: Concentration = None
    context_weight: float | None = None

    def __post_init__(self) -> None:
        check_count("topics", self.topics)
        check_count("window", self.window)
        check_weight(self.context_weight)
        for name in ("membership_prior", "word_prior"):
            object.__setattr__(self, name, as_concentration(name, getattr(self, name)))

    def fit(
        self,
        corpus: Corpus,
        method: Gibbs | None = None,
        seed: int = 0,
        *,
        checkpoint: Where = None,
        executor: Executor | None = None,
    ) -> MMSGTopicModelFit:
        """Fit by collapsed Gibbs sampling. `method` defaults to `Gibbs()`.

        `checkpoint` is a file in which the run is kept as it goes: the same call then carries on from it, to the
        same result. `executor` runs the chains, in place of this process's threads.
        """
        method = Gibbs() if method is None else method
        check_method(self, method, Gibbs)
        with long_run(checkpoint, method, self, corpus, seed) as states:
            return self._sample(corpus, method, seed, states, executor)

    def _sample(
        self, corpus: Corpus, method: Gibbs, seed: int, checkpoint: Checkpoint, executor: Executor | None
    ) -> MMSGTopicModelFit:
        check_executor(executor)
        text = _training_text(corpus, self.window, seed)
        pilot_seed, chain_seed = np.random.SeedSequence(seed).spawn(2)
        word_prior = self.word_prior
        if word_prior is not None and not isinstance(word_prior, float):
            word_prior = as_vector("word_prior", word_prior, corpus.vocabulary)
        given = Settings(self.membership_prior, word_prior, self.context_weight)
        self._target(corpus, given)  # refuses bad sizes before the pilot chain runs
        alpha, beta, weight = settings = choose_settings(text, self.topics, given, method, pilot_seed, checkpoint)
        target = self._target(corpus, settings)
        method = replace(method, sampler=target.resolve(method.sampler))
        samples = run_chains(target, method, chain_seed, checkpoint, executor)
        return finished(MMSGTopicModelFit(self, int(seed), corpus, alpha, beta, weight, *samples))

    def program(self, corpus: Corpus) -> Program:
        """The NumPyro program and its arguments. A prior that `fit` would choose is 0.1."""
        target = self._target(corpus, Settings(self.membership_prior, self.word_prior, None))
        return partial(programs.mmsg_topic_model, alpha=target.alpha, beta=target.beta), (target.text,)

    def _target(self, corpus: Corpus, settings: Settings) -> Target:
        text, (alpha, beta, _) = _training_text(corpus, self.window), settings.or_first_guess()
        check_size(text.n_words, self.topics)
        alpha = as_vector("membership_prior", alpha, pd.RangeIndex(self.topics))
        return Target(text, alpha, as_vector("word_prior", beta, corpus.vocabulary))


@storable
@dataclass(frozen=True, repr=False)
class MMSG(Model):
    """The mixed membership skip-gram: words share topics, and a topic is a softmax of vectors.

    Args:
        topics, window, membership_prior, word_prior, context_weight: as for `MMSGTopicModel`, which gives
            each token its topic. With a `topic_fit`, those left out are that fit's.
        dim: length of the vectors.
        priors: by site: "input" (the topics' vectors), "output" (the context words') and "bias".
        objective: "softmax", "nce", or "auto" for whichever is cheaper.
        noise_words: for NCE, noise words to each true one.
    """

    topics: int | None = None
    dim: int = 128
    window: int | None = None
    priors: Mapping[str, Prior] = field(default_factory=dict)
    _: KW_ONLY
    membership_prior: Concentration = None
    word_prior: Concentration = None
    context_weight: float | None = None
    objective: str = "auto"
    noise_words: int = 64

    def __post_init__(self) -> None:
        _check_vector_settings(self)
        for name in ("membership_prior", "word_prior"):
            object.__setattr__(self, name, getattr(self._topic_model, name))

    def fit(
        self,
        corpus: Corpus,
        method: Gibbs | MAP | None = None,
        seed: int = 0,
        *,
        topic_fit: MMSGTopicModelFit | None = None,
        checkpoint: Where = None,
        devices: Devices = None,
        executor: Executor | None = None,
    ) -> MMSGFit:
        """Fit vectors to the topics of `topic_fit`, or of a topic model that is fitted first.

        A `Gibbs` method is for that topic model, and a `MAP` method for the vectors. For `checkpoint` and
        `executor`, see `MMSGTopicModel.fit`. If Ctrl-C comes before there are vectors, the work so far is the topic
        model's fit. `devices` share each batch of the vectors' fit. A chain needs the whole text, so if they are on
        several hosts, each passes the same corpus.
        """
        if method is not None:
            check_method(self, method, *((Gibbs, MAP) if topic_fit is None else (MAP,)))
        sampler, optimiser = (method, None) if isinstance(method, Gibbs) else (None, method)
        progress = None if method is None else method.progress
        _check_size(self, corpus, self._topic_model.topics * (sampler or Gibbs).chains)
        shards = hosts.agree(devices, checkpoint, method, model=self, corpus=corpus, seed=seed, topic_fit=topic_fit)
        with long_run(checkpoint, method, self, corpus, seed, topic_fit, len(shards)) as states:
            if topic_fit is None:
                topic_fit = self._topic_model._sample(
                    corpus, sampler or Gibbs(progress=progress), seed, states, executor
                )
            self._check_topic_fit(topic_fit, corpus)
            n_topics, last = topic_fit.model.topics, topic_fit._assignments[:, -1]
            model, text = (
                replace(self, topics=n_topics, window=topic_fit.window),
                _training_text(corpus, topic_fit.window, seed),
            )
            try:
                method, result = embedding.fit_vectors(
                    model, text, last, n_topics, optimiser, seed, states, shards, progress
                )
            except KeyboardInterrupt:
                raise Interrupted(topic_fit) from None

        # Moving the topics' mean into the bias changes no probability, and keeps it out of every cosine.
        p = result.posterior.point
        centre = p["input"].mean(axis=0)
        inputs = (p["input"] - centre).reshape(len(last), -1, self.dim)
        params = {"input": inputs, "output": p["output"], "bias": p["bias"] + p["output"] @ centre}
        return finished(
            MMSGFit(model, method, int(seed), topic_fit, pd.DataFrame(result.history), result.stop_reason, params)
        )

    def program(self, corpus: Corpus) -> Program:
        """The NumPyro program and its arguments."""
        target = self._topic_model._target(corpus, Settings(self.membership_prior, None, None))
        priors = embedding.vector_priors(self.priors)
        return partial(programs.mmsg, alpha=target.alpha, dim=self.dim, priors=priors), (target.text,)

    @property
    def _topic_model(self) -> MMSGTopicModel:
        return MMSGTopicModel(**{name: value for name in _SHARED if (value := getattr(self, name)) is not None})

    def _check_topic_fit(self, fit: MMSGTopicModelFit, corpus: Corpus) -> None:
        if not isinstance(fit, MMSGTopicModelFit):
            raise TypeError(f"`topic_fit` must come from `MMSGTopicModel(...).fit`, not be a {type(fit).__name__}.")
        for name in _SHARED[:-1]:
            mine, theirs = getattr(self, name), getattr(fit.model, name)
            if mine is not None and not np.array_equal(mine, theirs):
                raise ValueError(f"This model has {name}={mine}, and `topic_fit` {theirs}. Leave `{name}` out.")
        ours, trained = _training_text(corpus, fit.window), fit._text
        same = np.array_equal(ours.tokens, trained.tokens) and np.array_equal(ours.offsets, trained.offsets)
        if not same or not corpus.vocabulary.equals(fit.vocabulary):
            raise DataError("`topic_fit` was fitted to another corpus. Pass `topic_fit.corpus`, or leave it out.")


_SHARED = ("topics", "window", "membership_prior", "word_prior", "context_weight")


@storable
@dataclass(frozen=True, repr=False)
class SkipGram(Model):
    """word2vec's skip-gram as a probability model: each word's topic is a softmax of its own vector.

    See `MMSG` for the arguments. Here the "input" site holds the words' vectors.
    """

    dim: int = 128
    window: int = _WINDOW
    priors: Mapping[str, Prior] = field(default_factory=dict)
    _: KW_ONLY
    objective: str = "auto"
    noise_words: int = 64

    def __post_init__(self) -> None:
        check_count("window", self.window)
        _check_vector_settings(self)

    def fit(
        self,
        corpus: Corpus,
        method: MAP | None = None,
        seed: int = 0,
        *,
        checkpoint: Where = None,
        devices: Devices = None,
    ) -> SkipGramFit:
        """`devices` share each batch among them. If they are on several hosts, each passes only its own documents."""
        if method is not None:
            check_method(self, method, MAP)
        shards = hosts.agree(devices, checkpoint, method, model=self, seed=seed)
        corpus, pool = hosts.with_every_item(corpus, shards), partial(hosts.gather, shards)
        text = _training_text(corpus, self.window, seed)
        _check_size(self, corpus, text.n_words)
        with long_run(checkpoint, method, self, corpus, seed, len(shards)) as states:
            method, result = embedding.fit_vectors(
                self, text, text.tokens[None], text.n_words, method, seed, states, shards, pool=pool
            )
        params = {site: result.posterior.point[site] for site in embedding.SITES}
        return finished(
            SkipGramFit(self, int(seed), corpus, method, pd.DataFrame(result.history), result.stop_reason, params)
        )

    def program(self, corpus: Corpus) -> Program:
        """The NumPyro program and its arguments."""
        priors = embedding.vector_priors(self.priors)
        return partial(programs.skip_gram, dim=self.dim, priors=priors), (_training_text(corpus, self.window),)


@storable
@dataclass(frozen=True, repr=False)
class SkipGramTopicModel(Model):
    """Each word has its own Dirichlet-drawn topic, so fitting is counting.

    Args:
        window: context words on each side.
        word_prior: as for `MMSGTopicModel`. The default follows the words' frequencies, at a strength
            chosen on held-out training text.
    """

    window: int = _WINDOW
    word_prior: Concentration = None

    def __post_init__(self) -> None:
        check_count("window", self.window)
        object.__setattr__(self, "word_prior", as_concentration("word_prior", self.word_prior))

    def fit(self, corpus: Corpus, method: None = None, seed: int = 0) -> SkipGramTopicModelFit:
        if method is not None:
            raise TypeError("SkipGramTopicModel has a closed form, and takes no method.")
        text = _training_text(corpus, self.window, seed)
        return SkipGramTopicModelFit(self, int(seed), corpus, self._beta(corpus, text, seed))

    def program(self, corpus: Corpus) -> Program:
        """The NumPyro program and its arguments."""
        text = _training_text(corpus, self.window)
        return partial(programs.skip_gram_topic_model, beta=self._beta(corpus, text, 0)), (text,)

    def _beta(self, corpus: Corpus, text: Windows, seed: int) -> np.ndarray:
        if self.word_prior is None:
            return choose_smoothing(text, seed)
        return as_vector("word_prior", self.word_prior, corpus.vocabulary)


def _check_vector_settings(model: Any) -> None:
    check_count("dim", model.dim)
    check_count("noise_words", model.noise_words)
    check_choice("objective", model.objective, embedding.OBJECTIVES)
    object.__setattr__(model, "priors", dict(model.priors or {}))
    check_priors(model.priors, embedding.SITES)


def _check_size(model: MMSG | SkipGram, corpus: Corpus, n_inputs: int) -> None:
    require_corpus(corpus)
    shapes = programs.vector_shapes(n_inputs, len(corpus.vocabulary), model.dim)
    check_parameters(shapes, "Lower `dim`, or raise the corpus's `min_count`.")


def _training_text(corpus: Corpus, window: int, seed: int = 0) -> Windows:
    require_corpus(corpus)
    check_count("seed", seed, least=0)
    text = windows(corpus, window)
    if np.diff(text.offsets).max(initial=0) < 2:
        raise DataError("There is nothing to train on: no document has two words.")
    return text
