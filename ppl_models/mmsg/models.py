"""Descriptions of the four skip-gram models."""

from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count, check_method, check_positive
from ppl_inference.gibbs.chain import Target
from ppl_inference.gibbs.counts import MIN_POWER
from ppl_inference.gibbs.envelope import MAX_RADIUS
from ppl_inference.methods import MAP, SVI, Gibbs
from ppl_inference.posterior import Sites
from ppl_inference.runtime.checkpoints import Checkpoint, Interrupted
from ppl_inference.runtime.executors import check_executor
from ppl_inference.runtime.shards import Devices
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.priors import Prior, priors_by_site
from ppl_models.data.corpus import Corpus, require_corpus
from ppl_models.fitting import hosts
from ppl_models.fitting.base import Model, require_storable, with_settings
from ppl_models.fitting.checkpoints import CheckpointPath, long_run, unless_interrupted
from ppl_models.fitting.given_draws import DrawsReader
from ppl_models.mmsg import programs
from ppl_models.mmsg.answers.evaluate import check_context_weight
from ppl_models.mmsg.fits.mmsg_fit import MMSGFit
from ppl_models.mmsg.fits.topic_fit import MMSGTopicModelFit
from ppl_models.mmsg.fits.word_fits import SkipGramFit, SkipGramTopicModelFit
from ppl_models.mmsg.training import brought_back
from ppl_models.mmsg.training.keywords import as_keywords, keyword_positions, keywords_in
from ppl_models.mmsg.training.priors import (
    Concentration,
    as_any_prior,
    as_concentration,
    as_vector,
    is_own,
    require_dirichlet,
)
from ppl_models.mmsg.training.search import choose_smoothing
from ppl_models.mmsg.training.topics import (
    TopicSettings,
    choose_settings,
    estimate_topics,
    kept_out_words,
    mmsg_program,
    target_for,
    topic_program,
    training_text,
)
from ppl_models.mmsg.training.vectors import SITES, VectorSettings, fit_vectors, scale_of, vector_priors
from ppl_models.storage.records import saved_as

_FEW_USES = 5
_SAMPLED_WITH = ("topics", "window", "membership_prior", "word_prior", "keywords", "power")


@saved_as("mmsg topic model")
@dataclass(frozen=True, repr=False)
class MMSGTopicModel(Model):
    """Each token draws a topic from its word's membership, and the topic emits the words around it.

    A prior or a context weight that is not given has a plain default, or with over 200 topics is chosen on held-out
    training text. That is whichever others are given, so a fit's own values, with its seed, give that fit again.

    Args:
        topics: how many topics the words share. Up to 200, the defaults suit topics that are to be read. Beyond, they
            suit prediction.
        window: context words on each side.
        membership_prior: the Dirichlet concentration of a word's topics: a number, or one for each topic, in order
            or by the topic's number. With `SVI`, either prior can be any distribution on the simplex, or a function
            that returns one and may sample its hyperparameters.
        word_prior: that of a topic's words: a number, a dict or Series by word, or a vector in the
            vocabulary's order.
        context_weight: the power on the context's likelihood when the topic of new text is inferred.
            1 gives the textbook posterior. It never enters sampling.
        keywords: topics to name and steer, as in `{"energy": ["oil", "gas"]}`. They are numbered first, in this order.
            A keyword is prepared as the text was. In one, `*` stands for any letters and `?` for one, as in "tax*".
            Five times a keyword's count is added to the prior of its membership in its topic. Words that keep
            other company are kept out of that topic.
        power: the exponent on the contexts' likelihood in the fit, at most 1, which is the paper's model. Each word is
            in many contexts, so the default is 3.5 over their mean size. With over 200 topics, it is 1. A word
            prior that is left out is in proportion to it, as the counts are.
    """

    topics: int = 100
    window: int = 5
    membership_prior: Concentration = None
    word_prior: Concentration = None
    context_weight: float | None = None
    _: KW_ONLY
    keywords: Mapping[str, Iterable[Hashable]] | None = None
    power: float | None = None

    def __post_init__(self) -> None:
        check_count("topics", self.topics)
        check_window(self.window)
        check_context_weight(self.context_weight)
        for name in ("membership_prior", "word_prior"):
            object.__setattr__(self, name, as_any_prior(name, getattr(self, name)))
        object.__setattr__(self, "keywords", as_keywords(self.keywords, self.topics))
        if self.power is not None:
            check_positive("power", self.power)
            if not MIN_POWER <= self.power <= 1:
                raise ValueError(f"`power` must be from {MIN_POWER:.2g} to 1, not {self.power!r}.")
            object.__setattr__(self, "power", float(self.power))

    def fit(
        self,
        corpus: Corpus,
        method: Gibbs | SVI | None = None,
        seed: int = 0,
        *,
        checkpoint: CheckpointPath = None,
        executor: Executor | None = None,
    ) -> MMSGTopicModelFit:
        """Sample every token's topic, by collapsed Gibbs sampling or from a variational fit.

        Args:
            corpus: the training text.
            method: `Gibbs()`, which is the default, or `SVI()`, which takes any priors.
            seed: on one machine, the same seed gives the same fit.
            checkpoint: a file in which the run is kept as it goes. The same call then carries on from it, to the
                same result.
            executor: runs the chains, in place of this process's threads.

        Returns:
            The fit.

        Example:
            >>> fit = ppl.MMSGTopicModel(topics=10).fit(ppl.simulate_corpus().corpus)
            >>> fit.predict(["bank"], contexts=[["t1w3", "t1w4"]]).iloc[0].idxmax()
            't1w0'
        """
        method = Gibbs() if method is None else method
        check_method(self, method, Gibbs, SVI)
        if isinstance(method, Gibbs):
            self._require_dirichlets()
        elif executor is not None:
            raise ValueError("SVI is a single job, so it takes no `executor`.")
        check_count("seed", seed, least=0)
        check_training_corpus(corpus)
        with long_run(checkpoint, method, self, corpus, seed) as states:
            return self._sample(corpus, method, seed, states, executor)

    def program(self, corpus: Corpus) -> programs.BoundProgram:
        """The plain NumPyro program, which `CollapsedGibbs` can sample if its priors are Dirichlets.

        Its priors and its power are those that `fit` takes with seed 0.

        Args:
            corpus: the text.

        Returns:
            The program and its arguments.
        """
        _, target = self._target(corpus)
        return topic_program(target, self._settings.own_priors)

    def from_draws(self, corpus: Corpus, draws: Any, seed: int = 0) -> MMSGTopicModelFit:
        """Make a fit from the draws of any sampler. It is like one from `Gibbs`.

        The fit keeps each draw's topic for every token. Its predictions count those, and smooth the counts by this
        model's Dirichlet priors. The refits are by our own sampler, with this model's settings. Several
        chains need not number their topics alike, so a table is of the first unless you name another.

        Args:
            corpus: the text that the draws were made from.
            draws: a NumPyro `MCMC` that has run, an ArviZ object, or a dict of (chain, draw, ...) arrays by site. It
                needs "assignment", or else "membership" and "topic_words", from which each token's topic is drawn.
                Those two are not kept. Any further site is, for `to_arviz`.
            seed: for the settings that were left out, which `program` takes with seed 0, and for any later draws.

        Returns:
            The fit.
        """
        check_count("seed", seed, least=0)
        check_training_corpus(corpus)
        reader = DrawsReader(draws)
        settings, target = self._target(corpus, seed)
        assignments = brought_back.assignments_from(reader, target, corpus.vocabulary, seed)
        words = keywords_in(corpus, self.keywords)
        return MMSGTopicModelFit(
            model=self,
            seed=int(seed),
            trained_on=corpus,
            **settings._asdict(),
            method=reader.method,
            stop_reason=reader.stop_reason,
            _assignments=assignments,
            _trace=brought_back.trace_of(assignments, target),
            _variational=None,
            keywords=words,
            further=reader.rest(),
            _unrelated=kept_out_words(target.text, self.topics, keyword_positions(words, corpus.vocabulary)),
        )

    def _target(self, corpus: Corpus, seed: int = 0) -> tuple[TopicSettings, Target]:
        text = training_text(corpus, self.window)
        keywords = keyword_positions(keywords_in(corpus, self.keywords), corpus.vocabulary)
        settings = choose_settings(text, corpus.vocabulary, self.topics, self._settings, seed, Checkpoint())
        unrelated = kept_out_words(text, self.topics, keywords)
        return settings, target_for(text, self.topics, settings, keywords, unrelated)

    def _require_dirichlets(self) -> None:
        require_dirichlet("membership_prior", self.membership_prior)
        require_dirichlet("word_prior", self.word_prior)

    @property
    def _settings(self) -> TopicSettings:
        return TopicSettings(self.membership_prior, self.word_prior, self.context_weight, self.power)

    def _sample(
        self, corpus: Corpus, method: Gibbs | SVI, seed: int, checkpoint: Checkpoint, executor: Executor | None
    ) -> MMSGTopicModelFit:
        words = keywords_in(corpus, self.keywords)
        keywords = keyword_positions(words, corpus.vocabulary)
        uses = corpus.counts.to_numpy()
        if rare := [name for name, own in zip(words, keywords, strict=True) if uses[own].sum() < _FEW_USES]:
            report(f"The keywords of {preview(rare)} occur under {_FEW_USES} times in all. Add commoner ones.")
        fitted = estimate_topics(
            corpus, self.topics, self.window, self._settings, keywords, method, seed, checkpoint, executor
        )
        fit = MMSGTopicModelFit(
            model=self,
            seed=int(seed),
            trained_on=corpus,
            **fitted.settings._asdict(),
            method=fitted.method,
            stop_reason=fitted.stop_reason,
            _assignments=fitted.assignments,
            _trace=fitted.trace,
            _variational=fitted.variational,
            keywords=words,
            _unrelated=fitted.unrelated,
        )
        return unless_interrupted(fit)


@saved_as("mmsg")
@dataclass(frozen=True, repr=False)
class MMSG(Model):
    """The mixed membership skip-gram: words share topics, and a topic is a softmax of vectors.

    Args:
        topics, window, membership_prior, word_prior, context_weight, keywords, power: as for `MMSGTopicModel`, which
            gives each token its topic. With a `topic_fit`, those left out are that fit's.
        dim: length of the vectors.
        priors: by site: "input" (the topics' vectors), "output" (the context words') and "bias". A Series or a
            DataFrame among the numbers of the last two is joined by word.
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
    keywords: Mapping[str, Iterable[Hashable]] | None = None
    power: float | None = None
    objective: str = "auto"
    noise_words: int = 64

    def __post_init__(self) -> None:
        object.__setattr__(self, "priors", priors_by_site(self.priors, "input"))
        self.vector_settings.check()
        self._topic_model._require_dirichlets()
        for name in ("membership_prior", "word_prior", "keywords", "power"):
            object.__setattr__(self, name, getattr(self._topic_model, name))  # which has checked it

    def fit(
        self,
        corpus: Corpus,
        method: Gibbs | MAP | None = None,
        seed: int = 0,
        *,
        topic_fit: MMSGTopicModelFit | None = None,
        checkpoint: CheckpointPath = None,
        devices: Devices = None,
        executor: Executor | None = None,
    ) -> MMSGFit:
        """Sample every token's topic, and then fit vectors to those topics.

        If Ctrl-C comes before there are vectors, the work so far is the topic model's fit.

        Args:
            corpus: the training text.
            method: a `Gibbs` method for the topics, or a `MAP` method for the vectors.
            seed: on one machine, the same seed gives the same fit.
            topic_fit: a fit of `MMSGTopicModel` to this corpus, whose topics are used in place of new ones.
            checkpoint: a file in which the run is kept as it goes. The same call then carries on from it, to the
                same result.
            devices: JAX devices that share each batch of the vectors' fit. A chain needs the whole text, so if they
                are on several hosts, each passes the same corpus.
            executor: runs the chains, in place of this process's threads.

        Returns:
            The fit.

        Example:
            >>> fit = ppl.MMSG(topics=10, dim=8).fit(ppl.simulate_corpus().corpus)
            >>> [word[:2] for word in fit.vectors.most_similar("t3w0", n=3).index]
            ['t3', 't3', 't3']
        """
        if topic_fit is None:
            method = Gibbs() if method is None else method
            check_method(self, method, Gibbs, MAP)
        elif method is not None:
            check_method(self, method, MAP)
        check_count("seed", seed, least=0)
        check_executor(executor)
        check_training_corpus(corpus)
        if topic_fit is not None:
            self._check_topic_fit(topic_fit, corpus)
        progress = None if method is None else method.progress
        sampler = method if isinstance(method, Gibbs) else Gibbs(progress=progress)
        optimiser = method if isinstance(method, MAP) else None
        n_topics = self._topic_model.topics if topic_fit is None else topic_fit.model.topics
        n_chains = sampler.chains if topic_fit is None else len(topic_fit.chains)
        self.vector_settings.check_size(n_topics * n_chains, len(corpus.vocabulary))
        model = with_settings(self, priors=self._priors_for(corpus, n_topics))
        shared = {"model": model, "corpus": corpus, "seed": seed, "topic_fit": topic_fit}
        shards = hosts.checked_shards(devices, checkpoint, method, **shared)

        with long_run(checkpoint, method, model, corpus, seed, topic_fit, len(shards)) as states:
            if topic_fit is None:
                topic_fit = self._topic_model._sample(corpus, sampler, seed, states, executor)
            chains = topic_fit.chains
            topics = chains.assignments[:, -1]
            try:
                optimiser, run = fit_vectors(
                    model.vector_settings, chains.text, topics, n_topics, chains.power, optimiser, seed, states, shards
                )
            except KeyboardInterrupt:
                raise Interrupted(topic_fit) from None

        if not isinstance(method, MAP):
            optimiser = replace(optimiser, progress=progress)  # for the fit's later calls
        model = model._with_settings_of(topic_fit.model)
        params = _centred(run.posterior.point, len(chains))
        history = pd.DataFrame(run.history)
        fit = MMSGFit(
            model, optimiser, int(seed), topic_fit, history, run.stop_reason, params, prior_scale=scale_of(run)
        )
        return unless_interrupted(fit)

    def program(self, corpus: Corpus) -> programs.BoundProgram:
        """The plain NumPyro program, at the membership prior and the power that `fit` takes with seed 0.

        Args:
            corpus: the text.

        Returns:
            The program and its arguments.
        """
        _, target = self._topic_model._target(corpus)
        return mmsg_program(target, {}, self.dim, vector_priors(self._priors_for(corpus, target.n_topics)))

    @property
    def vector_settings(self) -> VectorSettings:
        """Internal: what the vectors are fitted with."""
        return VectorSettings(self.dim, self.priors, self.objective, self.noise_words)

    @property
    def _topic_model(self) -> MMSGTopicModel:
        settings = {name: getattr(self, name) for name in (*_SAMPLED_WITH, "context_weight")}
        return MMSGTopicModel(**{name: value for name, value in settings.items() if value is not None})

    def _priors_for(self, corpus: Corpus, n_topics: int) -> dict[str, Prior]:
        return self.vector_settings.priors_in_order(pd.RangeIndex(n_topics), corpus.vocabulary)

    def _with_settings_of(self, topic_model: MMSGTopicModel) -> Self:
        """With that model's settings for those that were left out. A prior that is no Dirichlet cannot be taken."""
        left_out = {name: getattr(topic_model, name) for name in _SAMPLED_WITH if getattr(self, name) is None}
        return with_settings(self, **{name: value for name, value in left_out.items() if not is_own(value)})

    def _check_topic_fit(self, fit: MMSGTopicModelFit, corpus: Corpus) -> None:
        if not isinstance(fit, MMSGTopicModelFit):
            raise TypeError(
                f"`topic_fit` must come from `MMSGTopicModel(...).fit`, not be a {type(fit).__name__}. "
                "Open a saved one with `ppl.load(path)`. A fit of `MMSG` has its own as `.topic_fit`."
            )
        for name in _SAMPLED_WITH:
            ours = getattr(self, name)
            given = getattr(fit.model, name)
            used = getattr(fit, name, given)
            if ours is not None and not np.array_equal(ours, given) and not np.array_equal(ours, used):
                raise ValueError(f"This model has {name}={ours}, and `topic_fit` {used}. Leave `{name}` out.")
        text = training_text(corpus, fit.window)
        trained = fit.chains.text
        is_same_text = np.array_equal(text.tokens, trained.tokens) and np.array_equal(text.offsets, trained.offsets)
        if not is_same_text or not corpus.vocabulary.equals(fit.vocabulary):
            raise DataError("`topic_fit` was fitted to another corpus. Pass `topic_fit.corpus`, or leave it out.")


def _centred(p: Sites, n_chains: int) -> Sites:
    """Move the topics' mean into the bias. That changes no probability, and keeps the mean out of every cosine."""
    centre = p["input"].mean(axis=0)
    inputs = (p["input"] - centre).reshape(n_chains, -1, len(centre))
    return {"input": inputs, "output": p["output"], "bias": p["bias"] + p["output"] @ centre}


@saved_as("skip-gram")
@dataclass(frozen=True, repr=False)
class SkipGram(Model):
    """word2vec's skip-gram as a probability model: each word's topic is a softmax of its own vector.

    Args:
        dim: length of the vectors.
        window: context words on each side.
        priors: by site: "input" (the words' vectors), "output" (the context words') and "bias". A Series or a DataFrame
            among a prior's numbers is joined by word.
        objective: "softmax", "nce", or "auto" for whichever is cheaper.
        noise_words: for NCE, noise words to each true one.
    """

    dim: int = 128
    window: int = 5
    priors: Mapping[str, Prior] = field(default_factory=dict)
    _: KW_ONLY
    objective: str = "auto"
    noise_words: int = 64

    def __post_init__(self) -> None:
        check_window(self.window)
        object.__setattr__(self, "priors", priors_by_site(self.priors, "input"))
        self.vector_settings.check()

    def fit(
        self,
        corpus: Corpus,
        method: MAP | None = None,
        seed: int = 0,
        *,
        checkpoint: CheckpointPath = None,
        devices: Devices = None,
    ) -> SkipGramFit:
        """Learn the vectors.

        Args:
            corpus: the training text.
            method: by default nothing is held out. `MAP()` holds out documents, and chooses the vectors' prior scale.
            seed: on one machine, the same seed gives the same fit.
            checkpoint: a file in which the run is kept as it goes. The same call then carries on from it, to the
                same result.
            devices: JAX devices that share each batch. If they are on several hosts, each passes only its own text.

        Returns:
            The fit.
        """
        if method is not None:
            check_method(self, method, MAP)
        check_count("seed", seed, least=0)
        check_training_corpus(corpus)
        shards = hosts.checked_shards(devices, checkpoint, method, model=self, seed=seed)

        with hosts.sharing_rows(corpus, shards) as corpus:
            text = training_text(corpus, self.window)
            self.vector_settings.check_size(text.n_words, text.n_words)
            model = with_settings(self, priors=self._priors_for(corpus))
            topics = text.tokens[None]  # one "chain", in which a token's topic is its word
            with long_run(checkpoint, method, model, corpus, seed, len(shards)) as states:
                method, run = fit_vectors(
                    model.vector_settings, text, topics, text.n_words, 1.0, method, seed, states, shards
                )
        params = {site: run.posterior.point[site] for site in SITES}
        history = pd.DataFrame(run.history)
        fit = SkipGramFit(model, int(seed), corpus, method, history, run.stop_reason, params, scale_of(run))
        return unless_interrupted(fit)

    def program(self, corpus: Corpus) -> programs.BoundProgram:
        """The plain NumPyro program.

        Args:
            corpus: the text.

        Returns:
            The program and its arguments.
        """
        text = training_text(corpus, self.window)
        return programs.bound(programs.skip_gram, text, dim=self.dim, priors=vector_priors(self._priors_for(corpus)))

    def _priors_for(self, corpus: Corpus) -> dict[str, Prior]:
        return self.vector_settings.priors_in_order(corpus.vocabulary, corpus.vocabulary)

    @property
    def vector_settings(self) -> VectorSettings:
        """Internal: what the vectors are fitted with."""
        return VectorSettings(self.dim, self.priors, self.objective, self.noise_words)


@saved_as("skip-gram topic model")
@dataclass(frozen=True, repr=False)
class SkipGramTopicModel(Model):
    """Each word has its own Dirichlet-drawn topic, so fitting is counting.

    Args:
        window: context words on each side.
        word_prior: as for `MMSGTopicModel`. The default follows the words' frequencies, at a strength
            chosen on held-out training text.
    """

    window: int = 5
    word_prior: Concentration = None

    def __post_init__(self) -> None:
        check_window(self.window)
        object.__setattr__(self, "word_prior", as_concentration("word_prior", self.word_prior))

    def fit(self, corpus: Corpus, method: None = None, seed: int = 0) -> SkipGramTopicModelFit:
        """Count each word's contexts.

        Args:
            corpus: the training text.
            method: there is none to choose. The argument is here so that every model is fitted alike.
            seed: decides which text is held out to choose the prior's strength.

        Returns:
            The fit.
        """
        if method is not None:
            raise TypeError("SkipGramTopicModel has a closed form, and takes no method.")
        check_count("seed", seed, least=0)
        check_training_corpus(corpus)
        return SkipGramTopicModelFit(self, int(seed), corpus, self._beta(corpus, seed))

    def program(self, corpus: Corpus) -> programs.BoundProgram:
        """The plain NumPyro program, at the prior that `fit` takes with seed 0.

        Args:
            corpus: the text.

        Returns:
            The program and its arguments.
        """
        text = training_text(corpus, self.window)
        return programs.bound(programs.skip_gram_topic_model, text, beta=self._beta(corpus, 0))

    def _beta(self, corpus: Corpus, seed: int) -> np.ndarray:
        text = training_text(corpus, self.window)
        if self.word_prior is None:
            return choose_smoothing(text, seed)
        return as_vector("word_prior", self.word_prior, corpus.vocabulary)


def check_window(window: int) -> None:
    check_count("window", window)
    if window > MAX_RADIUS:
        raise ValueError(f"The models take a `window` of at most {MAX_RADIUS} on each side, not {window}. Lower it.")


def check_training_corpus(corpus: Corpus) -> None:
    """What a fit could not be saved with is refused before the work is done."""
    require_corpus(corpus)
    require_storable(corpus)
