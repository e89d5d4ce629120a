"""A fit of the mixed membership skip-gram."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax

from ppl_inference.methods import MAP
from ppl_inference.posterior import Sites
from ppl_inference.runtime.progress import tracked
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Finding
from ppl_models.core.errors import require_whole
from ppl_models.core.vectors import Vectors, unit_length
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.fitting.base import with_settings
from ppl_models.fitting.summaries import CorpusSummary
from ppl_models.mmsg.answers import export
from ppl_models.mmsg.answers.chains import TopicChains
from ppl_models.mmsg.answers.evaluate import context_weight_for
from ppl_models.mmsg.answers.refits import Remembered
from ppl_models.mmsg.answers.topic_refits import TopicRefits
from ppl_models.mmsg.fits.mixed_fit import MixedFit
from ppl_models.mmsg.fits.topic_fit import MMSGTopicModelFit
from ppl_models.mmsg.mixture import Mixture
from ppl_models.mmsg.programs import BoundProgram
from ppl_models.mmsg.queries import Queries
from ppl_models.mmsg.training.topics import mmsg_program
from ppl_models.mmsg.training.vectors import fitted_priors, refit_vectors
from ppl_models.storage.records import saved_as

_DOCUMENTS_AT_ONCE = 2**15


@saved_as("mmsg fit", params="_params", coherence="kept_coherence")
@dataclass(frozen=True, eq=False, repr=False)
class MMSGFit(MixedFit):
    """What `MMSG.fit` returns. Every chain's topics have vectors, all in one space.

    A word's entry in `vectors` is its topics' vectors, weighted by its membership and averaged over the chains.

    Attributes:
        model, method, seed: what the vectors were fitted with.
        topic_fit: the topic model whose assignments they were fitted to.
        history: the loss after each epoch.
        stop_reason: why the run ended.
        kept_coherence: internal. See `MixedFit`.
        prior_scale: that of the vectors' priors, where they were not given. An older file has None.
    """

    model: Any
    method: MAP
    seed: int
    topic_fit: MMSGTopicModelFit
    history: pd.DataFrame
    stop_reason: str
    _params: Sites  # "input" is (chains, topics, dim), centred on 0
    kept_coherence: np.ndarray | None = None
    prior_scale: float | None = None

    def __repr__(self) -> str:
        return f"MMSGFit(dim {self.model.dim}, {self.topic_fit!r}; {self.stop_reason})"

    @property
    def trained_on(self) -> Corpus | CorpusSummary:
        """Internal: the training `corpus`, or a summary of it."""
        return self.topic_fit.trained_on

    @property
    def context_weight(self) -> float:  # type: ignore[override]
        """The power on a context's likelihood when the topic of new text is inferred."""
        return self.topic_fit.context_weight if self.model.context_weight is None else self.model.context_weight

    @property
    def chains(self) -> TopicChains:
        """Internal: the sampled topics."""
        return self.topic_fit.chains

    @property
    def refits(self) -> TopicRefits:
        """Internal: those of the topics."""
        return self.topic_fit.refits

    def run_findings(self) -> dict[str, Finding]:
        """Internal: the checks of the two runs themselves."""
        return {"convergence": diagnosis.convergence(self.stop_reason)} | self.topic_fit.run_findings()

    def program(self) -> BoundProgram:
        priors = fitted_priors(self.model.priors, self.prior_scale, self.method)
        return mmsg_program(self.chains.target, self.topic_fit.own_priors, self.model.dim, priors)

    def topic_vectors(self, *, chain: int | None = None) -> Vectors:
        """The vectors that the words share.

        Args:
            chain: as for `topic_table`.

        Returns:
            A vector for each topic.
        """
        return Vectors(self.chains.topic_index, self._inputs(self.chains.checked(chain)))

    def vector(self, word: Hashable, context: Any = None, *, context_weight: float | None = None) -> np.ndarray:
        """The vector of one use of a word.

        Args:
            word: one of the vocabulary.
            context: a list of the words around it, if there are any.
            context_weight: overrides the fit's own.

        Returns:
            The mean topic vector under p(topic | word, context).
        """
        weight = context_weight_for(context_weight, self.context_weight)
        query = Queries.of_one(self.vocabulary, word, context)
        by_chain = zip(self._mixtures(), self._params["input"], strict=True)
        return np.mean([mixture.posterior(query, weight)[0] @ topics for mixture, topics in by_chain], axis=0)

    def document_vectors(self, corpus: Corpus) -> pd.DataFrame:
        """Each document's token vectors, summed and scaled to length 1.

        Args:
            corpus: the documents. Words that the fit has not seen are reported and left out.

        Returns:
            A row for each document. It is NaN where the document has no known word.
        """
        text = windows(known_words(corpus, self.vocabulary), self.window)
        sums = np.zeros((len(corpus), self.model.dim))
        for chain in tracked(range(len(self.chains)), "Document vectors", "chains"):
            mixture = self._mixture(chain)
            for first in range(0, len(corpus), _DOCUMENTS_AT_ONCE):
                part = replace(text, offsets=text.offsets[first : first + _DOCUMENTS_AT_ONCE + 1])
                counts = mixture.expected_counts(part, self.context_weight, part.offsets)
                sums[first : first + len(counts)] += counts @ self._params["input"][chain]
        sums[np.diff(text.offsets) == 0] = np.nan
        return pd.DataFrame(unit_length(sums), corpus.ids)

    def to_arviz(self, words: Iterable[Hashable] | None = None) -> Any:
        """The `similarity` of pairs of words as a single draw, and the sampler's statistics.

        For the sampler's draws, use `topic_fit.to_arviz()`.

        Args:
            words: the default is the five most frequent.

        Returns:
            An `InferenceData` on ArviZ 0.23, and a `DataTree` on 1.x.
        """
        exported = export.similarities(self.vectors.values, self.evaluator.word_counts, words)
        export.add_sampler_stats(exported, self.chains)
        return exported.to_arviz()

    def _without_text(self, kept_coherence: np.ndarray | None) -> Self:
        return replace(self, topic_fit=self.topic_fit.without_data(), kept_coherence=kept_coherence)

    def _with_data(self) -> Self:
        return replace(self, topic_fit=self.topic_fit._with_data())

    def _inputs(self, chain: int | None) -> np.ndarray:
        return self._params["input"][self.chains.pooled if chain is None else [chain]].mean(axis=0)

    def _mixture(self, chain: int | None) -> Mixture:
        logits = self._params["output"] @ self._inputs(chain).T + self._params["bias"][:, None]
        return Mixture(
            self.chains.counts(chain).inputs + self.chains.added, self.chains.alpha, log_softmax(logits, axis=0)
        )

    def _mixtures(self) -> Iterator[Mixture]:
        return map(self._mixture, range(len(self.chains)))

    def _word_vectors(self) -> np.ndarray:
        chains = self.chains
        by_chain = [
            _mixed(chains.counts(chain).inputs + chains.added, chains.alpha, topics)
            for chain, topics in enumerate(self._params["input"])
        ]
        return np.mean(by_chain, axis=0).astype(np.float32)

    def refitted_vectors(self, n_refits: int, executor: Executor | None) -> Iterator[np.ndarray]:
        counts = self.refits.counts(n_refits, executor)
        for of_half, topics in zip(counts, self._topic_vectors_of_halves.first(len(counts), executor), strict=True):
            yield _mixed(of_half.inputs, self.chains.alpha, topics - topics.mean(axis=0))

    @cached_property
    def _topic_vectors_of_halves(self) -> Remembered[np.ndarray]:
        def job_for(number: int) -> Callable[[], np.ndarray]:
            text, draws = self.refits.first(number + 1, None)[number]
            settings = self.model.vector_settings, self.chains.n_topics, self.chains.power, self.method
            return partial(refit_vectors, *settings, text, draws[-1], self.halves.seed_of(number))

        return Remembered(job_for, on_threads=False)

    def _fit_again(self, corpus: Corpus, seed: int) -> "MMSGFit":
        require_whole(self.method)
        # The topic fit has these settings.
        model = with_settings(self.model, membership_prior=None, word_prior=None, power=None, keywords=None)
        return model.fit(corpus, self.method, seed, topic_fit=self.topic_fit._fit_again(corpus, seed))


def _mixed(counts: sparse.csr_array, alpha: np.ndarray, topics: np.ndarray) -> np.ndarray:
    """Each word's mean of the topics' vectors, by its membership."""
    return (counts @ topics + alpha @ topics) / (counts.sum(axis=1) + alpha.sum())[:, None]
