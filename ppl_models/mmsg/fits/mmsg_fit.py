"""A fit of the mixed membership skip-gram."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from ppl_inference.methods import MAP
from ppl_inference.posterior import Sites
from ppl_inference.runtime.progress import tracked
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Diagnosis
from ppl_models.core.errors import require_whole
from ppl_models.core.vectors import Vectors, unit_length
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.fitting.base import with_settings
from ppl_models.fitting.summaries import CorpusSummary
from ppl_models.mmsg.answers import export
from ppl_models.mmsg.answers.chains import TopicChains
from ppl_models.mmsg.answers.evaluate import context_weight_for
from ppl_models.mmsg.answers.findings import vector_findings
from ppl_models.mmsg.fits.mixed_fit import MixedFit
from ppl_models.mmsg.fits.topic_fit import MMSGTopicModelFit, topic_findings
from ppl_models.mmsg.mixture import Mixture
from ppl_models.mmsg.programs import BoundProgram
from ppl_models.mmsg.queries import Queries
from ppl_models.mmsg.training.topics import mmsg_program
from ppl_models.mmsg.training.vectors import fitted_priors
from ppl_models.storage.records import saved_as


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

    def program(self) -> BoundProgram:
        priors = fitted_priors(self.model.priors, self.prior_scale, self.method)
        return mmsg_program(self.chains.target(self.chains.text), self.topic_fit.own_priors, self.model.dim, priors)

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
            for rows, counts in self._mixture(chain).document_counts(text, self.context_weight):
                sums[rows] += counts @ self._params["input"][chain]
        sums[np.diff(text.offsets) == 0] = np.nan
        return pd.DataFrame(unit_length(sums), corpus.ids)

    def diagnose(self) -> Diagnosis:
        """Say in plain words which results can be relied on: topics, predictions, similarities, neighbours and senses.

        Returns:
            The finding of each check.
        """
        word_counts = self.evaluator.word_counts
        findings = {"convergence": diagnosis.convergence(self.stop_reason)} | topic_findings(self.topic_fit)
        findings |= vector_findings(self._vectors_of, len(self.chains), word_counts)
        by_chain = [self._vectors_of([chain]) for chain in range(len(self.chains))]
        findings["vectors"] = diagnosis.agreement(by_chain, word_counts.to_numpy(), "chains", "Use fewer dimensions.")
        return Diagnosis(findings)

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

    def _inputs(self, chain: int | None) -> np.ndarray:
        return self._params["input"].mean(axis=0) if chain is None else self._params["input"][chain]

    def _mixture(self, chain: int | None) -> Mixture:
        logits = self._params["output"] @ self._inputs(chain).T + self._params["bias"][:, None]
        return Mixture(
            self.chains.counts(chain).inputs + self.chains.added, self.chains.alpha, log_softmax(logits, axis=0)
        )

    def _mixtures(self) -> Iterator[Mixture]:
        return map(self._mixture, range(len(self.chains)))

    def _word_vectors(self) -> np.ndarray:
        return self._vectors_of(range(len(self.chains)))

    def _vectors_of(self, chains: Sequence[int]) -> np.ndarray:
        alpha = self.chains.alpha
        by_chain = []
        for chain in chains:
            counts = self.chains.counts(chain).inputs + self.chains.added
            topics = self._params["input"][chain]
            by_chain.append((counts @ topics + alpha @ topics) / (counts.sum(axis=1) + alpha.sum())[:, None])
        return np.mean(by_chain, axis=0).astype(np.float32)

    def _fit_again(self, corpus: Corpus, seed: int) -> "MMSGFit":
        require_whole(self.method)
        # The topic fit has these settings.
        model = with_settings(self.model, membership_prior=None, word_prior=None, power=None, keywords=None)
        return model.fit(corpus, self.method, seed, topic_fit=self.topic_fit._fit_again(corpus, seed))
