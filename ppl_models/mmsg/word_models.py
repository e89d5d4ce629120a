"""Descriptions of the two models that give each word one topic of its own."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count, check_method
from ppl_inference.methods import MAP
from ppl_inference.runtime.shards import Devices, Shards
from ppl_inference.windows import Windows
from ppl_models.core.priors import Prior
from ppl_models.data.corpus import Corpus
from ppl_models.fitting import hosts
from ppl_models.fitting.base import Model, with_settings
from ppl_models.fitting.checkpoints import CheckpointPath, long_run, unless_interrupted
from ppl_models.mmsg import programs
from ppl_models.mmsg.checks import check_training_corpus, check_window
from ppl_models.mmsg.estimate_topics import training_text
from ppl_models.mmsg.estimate_vectors import SITES, VectorSettings, as_site_priors, fit_vectors, vector_priors
from ppl_models.mmsg.priors import Concentration, as_concentration, as_vector, choose_smoothing
from ppl_models.mmsg.word_fits import SkipGramFit, SkipGramTopicModelFit
from ppl_models.storage.records import saved_as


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
        object.__setattr__(self, "priors", as_site_priors(self.priors))
        self._vector_settings.check()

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
        shards = Shards.over(devices)
        hosts.require_same_call(shards, checkpoint, method, model=self, seed=seed)
        corpus = hosts.with_every_item(corpus, shards)
        text = training_text(corpus, self.window)
        self._vector_settings.check_size(text.n_words, text.n_words)
        model = with_settings(self, priors=self._priors_for(corpus))

        topics = text.tokens[None]  # one "chain", in which a token's topic is its word
        gather = partial(hosts.gather, shards)
        with long_run(checkpoint, method, model, corpus, seed, len(shards)) as states:
            method, run = fit_vectors(
                model._vector_settings, text, topics, text.n_words, method, seed, states, shards, gather=gather
            )
        params = {site: run.posterior.point[site] for site in SITES}
        history = pd.DataFrame(run.history)
        return unless_interrupted(SkipGramFit(model, int(seed), corpus, method, history, run.stop_reason, params))

    def program(self, corpus: Corpus) -> tuple[Callable[..., None], tuple[Windows]]:
        """The plain NumPyro program.

        Args:
            corpus: the text.

        Returns:
            The program and its arguments.
        """
        text = training_text(corpus, self.window)
        return partial(programs.skip_gram, dim=self.dim, priors=vector_priors(self._priors_for(corpus))), (text,)

    def _priors_for(self, corpus: Corpus) -> dict[str, Prior]:
        return self._vector_settings.priors_in_order(corpus.vocabulary, corpus.vocabulary)

    @property
    def _vector_settings(self) -> VectorSettings:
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

    def program(self, corpus: Corpus) -> tuple[Callable[..., None], tuple[Windows]]:
        """The plain NumPyro program, at the prior that `fit` takes with seed 0.

        Args:
            corpus: the text.

        Returns:
            The program and its arguments.
        """
        program = partial(programs.skip_gram_topic_model, beta=self._beta(corpus, 0))
        return program, (training_text(corpus, self.window),)

    def _beta(self, corpus: Corpus, seed: int) -> np.ndarray:
        text = training_text(corpus, self.window)
        if self.word_prior is None:
            return choose_smoothing(text, seed)
        return as_vector("word_prior", self.word_prior, corpus.vocabulary)
