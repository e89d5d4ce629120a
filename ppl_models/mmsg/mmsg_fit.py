"""A fit of the mixed membership skip-gram."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from ppl_inference.methods import MAP
from ppl_inference.posterior import Sites
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Diagnosis
from ppl_models.core.missing import require_whole
from ppl_models.core.tracking import tracked
from ppl_models.core.vectors import Vectors, unit_length
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.fitting.base import run_facts, with_settings
from ppl_models.fitting.refits import Refit, Refits
from ppl_models.fitting.storable import never_saved
from ppl_models.fitting.summaries import CorpusSummary
from ppl_models.meaning.lexicon import Lexicon
from ppl_models.mmsg import export
from ppl_models.mmsg.chains import TopicChains
from ppl_models.mmsg.checks import check_context_weight
from ppl_models.mmsg.evaluate import WordEvaluator
from ppl_models.mmsg.findings import vector_findings
from ppl_models.mmsg.mixed_fit import MixedFit
from ppl_models.mmsg.mixture import Mixture, mean_prediction
from ppl_models.mmsg.queries import Queries, token_queries
from ppl_models.mmsg.ranks import judge_mixtures
from ppl_models.mmsg.topic_fit import MMSGTopicModelFit, refit_topics, topic_findings
from ppl_models.storage.records import saved_as


@saved_as("mmsg fit", params="_params", coherence="kept_coherence")
@dataclass(frozen=True, eq=False, repr=False)
class MMSGFit(MixedFit):
    """What `MMSG.fit` returns. Every chain's topics have vectors, all in one space.

    Attributes:
        model, method, seed: what the vectors were fitted with.
        topic_fit: the topic model whose assignments they were fitted to.
        history: the loss after each epoch.
        stop_reason: why the run ended.
        kept_coherence: internal. See `MixedFit`.
    """

    model: Any
    method: MAP
    seed: int
    topic_fit: MMSGTopicModelFit
    history: pd.DataFrame
    stop_reason: str
    _params: Sites  # "input" is (chains, topics, dim), centred on 0
    kept_coherence: np.ndarray | None = None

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
    def lexicon(self) -> Lexicon:
        """Internal: answers the questions about meaning."""
        return self.topic_fit.lexicon

    @cached_property
    def evaluator(self) -> WordEvaluator:
        """Internal: makes the predictions and scores them."""
        return WordEvaluator(
            self.trained_on.counts,
            self.topic_fit.window,
            self._probabilities,
            self._refit_evaluator,
            judge=self._judge,
            progress=self.method.progress,
        )

    @cached_property
    def vectors(self) -> Vectors:
        """Each word's topic vectors, weighted by its membership and averaged over the chains."""
        values = self._vectors_of(range(len(self.chains)))
        refits = Refits(self._refit, self.trained_on, self.seed)
        return Vectors(
            self.vocabulary,
            values,
            refits.vector_replicates,
            self.trained_on.counts.to_numpy(),
            progress=self.method.progress,
        )

    def topic_vectors(self, *, chain: int = 0) -> Vectors:
        """The vectors that the words share.

        Args:
            chain: the one that numbers the topics.

        Returns:
            A vector for each topic.
        """
        return Vectors(self.chains.topic_index, self._params["input"][self.chains.checked(chain)])

    def vector(self, word: Hashable, context: Any = None, *, context_weight: float | None = None) -> np.ndarray:
        """The vector of one use of a word.

        Args:
            word: one of the vocabulary.
            context: a list of the words around it, if there are any.
            context_weight: overrides the fit's own.

        Returns:
            The mean topic vector under p(topic | word, context).
        """
        check_context_weight(context_weight)
        weight = self.context_weight if context_weight is None else context_weight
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
        for chain in tracked(range(len(self.chains)), "Document vectors", "chains", self.method.progress):
            mixture, topics = self._mixture(chain), self._params["input"][chain]
            for positions, queries in token_queries(text):
                documents, starts = np.unique(text.documents(positions), return_index=True)
                topic_counts = np.add.reduceat(mixture.posterior(queries, self.context_weight), starts)
                sums[documents] += topic_counts @ topics
        sums[np.diff(text.offsets) == 0] = np.nan
        return pd.DataFrame(unit_length(sums), corpus.ids)

    def diagnose(self) -> Diagnosis:
        """Say in plain words which results can be relied on: predictions, similarities, neighbours and senses.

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

    def _facts(self) -> dict[str, object]:
        return run_facts(self) | {"trained on": self.trained_on}

    def _without_text(self, kept_coherence: np.ndarray | None) -> Self:
        return replace(self, topic_fit=self.topic_fit.without_data(), kept_coherence=kept_coherence)

    def _mixture(self, chain: int) -> Mixture:
        logits = self._params["output"] @ self._params["input"][chain].T + self._params["bias"][:, None]
        return Mixture(self.chains.counts(chain).inputs, self.chains.alpha, log_softmax(logits, axis=0))

    def _mixtures(self) -> Iterator[Mixture]:
        return map(self._mixture, range(len(self.chains)))

    def _probabilities(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        weight = self.context_weight if context_weight is None else context_weight
        return mean_prediction(self._mixtures(), queries, weight)

    def _judge(self, queries: Queries, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return judge_mixtures(self._mixtures(), queries, targets, self.context_weight, self.method.progress)

    def _vectors_of(self, chains: Sequence[int]) -> np.ndarray:
        alpha = self.chains.alpha
        by_chain = []
        for chain in chains:
            counts, topics = self.chains.counts(chain).inputs, self._params["input"][chain]
            by_chain.append((counts @ topics + alpha @ topics) / (counts.sum(axis=1) + alpha.sum())[:, None])
        return np.mean(by_chain, axis=0).astype(np.float32)

    def _fit_again(self, corpus: Corpus, seed: int) -> "MMSGFit":
        require_whole(self.method)
        model = with_settings(self.model, membership_prior=None, word_prior=None)  # the topic fit has them
        with never_saved():
            return model.fit(corpus, self.method, seed, topic_fit=refit_topics(self.topic_fit, corpus, seed))

    def _refit_evaluator(self, corpus: Corpus, seed: int) -> WordEvaluator:
        return self._fit_again(corpus, seed).evaluator

    def _refit(self, corpus: Corpus, seed: int) -> Refit:
        fit = self._fit_again(corpus, seed)
        return Refit(fit.vectors.values, fit.evaluator.gains)
