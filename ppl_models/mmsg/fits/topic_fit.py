"""A fit of the mixed membership topic model."""

from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_flag
from ppl_inference.methods import SVI, Gibbs, GivenDraws
from ppl_inference.posterior import Sites
from ppl_inference.runtime.checkpoints import INTERRUPTED
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Finding
from ppl_models.core.errors import check_dense
from ppl_models.core.priors import Prior
from ppl_models.core.vectors import chosen_positions, unit_length
from ppl_models.core.views import brief
from ppl_models.data.corpus import Corpus, windows
from ppl_models.fitting.base import with_settings
from ppl_models.fitting.given_draws import report_left_out
from ppl_models.fitting.summaries import CorpusSummary
from ppl_models.mmsg.answers import export
from ppl_models.mmsg.answers.chains import AssignedDraws, CountedDraws, TopicChains
from ppl_models.mmsg.answers.findings import chain_findings, settings_finding
from ppl_models.mmsg.answers.topic_refits import TopicRefit, TopicRefits
from ppl_models.mmsg.fits.mixed_fit import MixedFit
from ppl_models.mmsg.mixture import Mixture
from ppl_models.mmsg.programs import BoundProgram
from ppl_models.mmsg.training.defaults import defaults_for, with_defaults
from ppl_models.mmsg.training.keywords import Keywords, added_prior, keyword_positions
from ppl_models.mmsg.training.priors import as_vector
from ppl_models.mmsg.training.search import GRIDS
from ppl_models.mmsg.training.topics import TopicSettings, refit_topics, topic_program
from ppl_models.mmsg.training.variational import Variational
from ppl_models.storage.records import saved_as

_MOST_VECTOR_CELLS = 5 * 10**8


@saved_as(
    "mmsg topic model fit",
    corpus="trained_on",
    assignments="_assignments",
    trace="_trace",
    variational="_variational",
    counts="_counts",
    coherence="kept_coherence",
    unrelated="_unrelated",
    refits="_refits",
    pools_all="_pools_all",
)
@dataclass(frozen=True, eq=False, repr=False)
class MMSGTopicModelFit(MixedFit):
    """What `MMSGTopicModel.fit` and `from_draws` return.

    Its `vectors` are the square roots of each word's shares by topic, with the chains side by side. A cosine is then
    the Bhattacharyya overlap of two words' topics, averaged over the chains.

    Attributes:
        model, method, seed: what it was fitted with.
        membership_prior, word_prior, context_weight, power: as they were given, or chosen.
        keywords: internal. For each named topic, the words of the vocabulary that its keywords matched.
        stop_reason: why the run ended.
        trained_on: internal. The training `corpus`, or a summary of it.
        kept_coherence: internal. See `MixedFit`.
        further: internal. The draws of the sites that `from_draws` was given beside those that it needs.
    """

    model: Any
    seed: int
    trained_on: Corpus | CorpusSummary
    membership_prior: Any
    word_prior: Any
    context_weight: float
    power: float
    method: Gibbs | SVI | GivenDraws
    stop_reason: str
    _assignments: Any  # (chains, kept draws, tokens), or None
    _trace: dict[str, np.ndarray]
    _variational: Variational | None
    keywords: Keywords
    _counts: CountedDraws | None = None  # in place of the assignments, where there is no corpus
    kept_coherence: np.ndarray | None = None
    further: Sites = field(default_factory=dict)
    _unrelated: np.ndarray | None = None  # see `unrelated_words`
    _refits: tuple[TopicRefit, ...] = ()  # those that a file has kept
    _pools_all: bool = False  # see `TopicChains`

    def __repr__(self) -> str:
        chosen = "".join(f", {name} {brief(value)}" for name, value in self._settings.items())
        return f"MMSGTopicModelFit({self.model.topics:,} topics, {self.trained_on!r}, {self.method!r}{chosen})"

    @cached_property
    def chains(self) -> TopicChains:
        """Internal: the sampled topics."""
        n_topics = self.model.topics
        vocabulary = self.trained_on.vocabulary
        if self._variational:
            alpha = self._variational.alpha
            beta = self._variational.beta
        else:
            alpha = as_vector("membership_prior", self.membership_prior, pd.RangeIndex(n_topics))
            beta = as_vector("word_prior", self.word_prior, vocabulary)
        draws = self._counts or AssignedDraws(windows(self.corpus, self.model.window), self._assignments, n_topics)

        positions = keyword_positions(self.keywords, vocabulary)
        keywords = dict(zip(self.keywords, positions, strict=True))
        added = added_prior(positions, self.trained_on.counts.to_numpy(), self._unrelated, alpha)

        warmup = self.method.warmup if isinstance(self.method, Gibbs) else 0
        are_aligned = self.method.start == "shared" if isinstance(self.method, Gibbs) else draws.shape[0] == 1
        return TopicChains(
            draws,
            alpha,
            beta,
            self.power,
            keywords,
            self._unrelated,
            added,
            warmup,
            are_aligned,
            self._trace,
            self._pools_all,
        )

    @cached_property
    def refits(self) -> TopicRefits:
        """Internal: by this fit's method, at its priors."""
        chains = self.chains
        method = self._method_again
        settings = chains.n_topics, chains.settings, self.own_priors, list(chains.keywords.values()), method
        return TopicRefits(
            chains, self.halves, partial(refit_topics, *settings), isinstance(method, Gibbs), self._refits
        )

    @property
    def own_priors(self) -> dict[str, Prior]:
        """Internal: by site, those that are no Dirichlets."""
        return TopicSettings(self.model.membership_prior, self.model.word_prior, None, None).own_priors

    def program(self) -> BoundProgram:
        return topic_program(self.chains.target, self.own_priors)

    @property
    def history(self) -> pd.DataFrame:
        """Each chain's statistics after each sweep, warm-up included. After `SVI`, the loss after each epoch."""
        if self._variational:
            return self._variational.history.copy()
        index = pd.MultiIndex.from_product(map(range, self._trace["log_joint"].shape), names=["chain", "sweep"])
        return pd.DataFrame({name: values.ravel() for name, values in self._trace.items()}, index, copy=True)

    @property
    def _method_again(self) -> Gibbs | SVI:
        """The fit's own, unless its draws were another sampler's."""
        if isinstance(self.method, GivenDraws):
            return with_defaults(Gibbs(progress=self.method.progress), self.corpus.n_tokens, self.model.topics)
        return self.method

    def to_arviz(
        self,
        words: Iterable[Hashable] | None = None,
        *,
        log_likelihood: bool = False,
        predictive: bool = False,
        raw: bool = False,
    ) -> Any:
        """The kept draws of what renumbering the topics leaves alone, with the sampler's statistics.

        That is `log_joint`, `topics_in_use`, and the `probability` of each of `words` in the context of each.
        After `SVI`, the draws are the guide's, with any hyperparameters.

        Args:
            words: the default is the five most frequent.
            log_likelihood: true is refused, since `az.loo` cannot choose between topic models. Use `ppl.compare`.
            predictive: add how often each word is in a context, observed and replicated given the assignments.
            raw: add `topic_share`, and the words' `membership` and `topic_words`, numbered as in chain 0.

        Returns:
            An `InferenceData` on ArviZ 0.23, and a `DataTree` on 1.x. A draw is the same sweep in every group.
        """
        check_flag("log_likelihood", log_likelihood)
        check_flag("predictive", predictive)
        check_flag("raw", raw)
        chains = self.chains
        chosen = chosen_positions(self.vocabulary, self.evaluator.word_counts.to_numpy(), words)
        if log_likelihood:
            raise ValueError(
                "A topic model has no log-likelihood that `az.loo` could use. A document's own tokens shaped the "
                "topics that would score it, so those fit even shuffled text. Use `ppl.compare` on held-out text."
            )
        if self._variational:
            if predictive:
                raise ValueError("Replicates are for a fit by `Gibbs`. Leave `predictive` out.")
            exported = export.variational_draws(self._variational.posterior, self.vocabulary, chosen, raw)
            return exported.to_arviz(method="SVI")
        exported = export.invariants(chains, self.vocabulary, chosen, raw)
        export.add_sampler_stats(exported, chains)
        if predictive:
            export.add_replicates(exported, chains, self.vocabulary, np.random.default_rng(self.seed))
        exported.groups["posterior"] = self.further | exported.groups["posterior"]
        return exported.to_arviz(
            method=type(self.method).__name__, note="replicates are conditional on the assignments"
        )

    @property
    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in TopicSettings._fields}

    def _facts(self) -> dict[str, object]:
        settings = {name: brief(value) for name, value in self._settings.items()}
        return super()._facts() | settings

    def _without_text(self, kept_coherence: np.ndarray | None) -> Self:
        report_left_out(self.further)
        return replace(
            self,
            further={},
            trained_on=CorpusSummary.of(self.corpus),
            _assignments=None,
            _counts=CountedDraws.of(self.chains, np.array(list(map(self.topic_stability, self.chains.numberings)))),
            _refits=(),
            kept_coherence=kept_coherence,
        )

    def _with_data(self) -> Self:
        return replace(self, _refits=self.refits.remembered.made) if "refits" in vars(self) else self

    def _mixture(self, chain: int | None) -> Mixture:
        return self._variational.mixture if self._variational else self.chains.mixture(chain)

    def _mixtures(self) -> Iterator[Mixture]:
        chains = self.chains
        if self._variational:
            return iter([self._variational.mixture])
        return (chains.mixture(chain, draw) for chain in range(len(chains)) for draw in chains.draws.for_predictions)

    def _word_vectors(self) -> np.ndarray:
        shape = len(self.vocabulary), self.model.topics * len(self.chains)
        check_dense(shape, "Use `MMSG`.", cell_bytes=4, most=_MOST_VECTOR_CELLS)
        return unit_length(sparse.hstack(list(map(self.chains.root_counts, range(len(self.chains))))).toarray())

    def refitted_vectors(self, n_refits: int, executor: Executor | None) -> Iterator[np.ndarray]:
        return (counts.inputs.sqrt().toarray() for counts in self.refits.counts(n_refits, executor))

    def _vector_draws(self) -> Iterator[np.ndarray] | None:
        chains = self.chains
        draws = [(chain, draw) for chain in range(len(chains)) for draw in chains.draws.for_vectors]
        return (chains.root_counts(*draw).toarray() for draw in draws) if len(draws) > 1 else None

    def _fit_again(self, corpus: Corpus, seed: int) -> "MMSGTopicModelFit":
        return with_settings(self.model, **self._settings, keywords=self.keywords).fit(corpus, self._method_again, seed)

    def run_findings(self) -> dict[str, Finding]:
        """Internal: the checks of the run itself."""
        findings = chain_findings(self.chains) if self.chains.trace else {}
        chosen = {name: getattr(self, name) for name in GRIDS if getattr(self.model, name) is None}
        if chosen and defaults_for(self.model.topics).searches_priors:
            findings["priors"] = settings_finding(chosen, self.power, self.corpus.n_tokens)
        if self.stop_reason == INTERRUPTED or isinstance(self.method, SVI):
            findings["convergence"] = diagnosis.convergence(self.stop_reason)
        return findings
