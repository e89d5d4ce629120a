"""Fits of the two mixed membership models."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax

from ppl_inference.methods import MAP, Gibbs
from ppl_inference.posterior import Sites
from ppl_inference.runs import kept_sweeps, spaced
from ppl_inference.windows import Windows
from ppl_models import diagnosis
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.data.interactions import check_dense
from ppl_models.diagnosis import Diagnosis
from ppl_models.labels import largest, locate
from ppl_models.mmsg import draws, senses
from ppl_models.mmsg.mixture import Mixture, TopicCounts
from ppl_models.mmsg.predictor import CorpusFit, check_weight, rank_words
from ppl_models.mmsg.priors import Settings, as_vector
from ppl_models.mmsg.queries import Queries, token_queries
from ppl_models.storage import require_whole, storable
from ppl_models.vectors import Vectors, unit
from ppl_models.views import brief

if TYPE_CHECKING:
    from ppl_models.mmsg.models import MMSG, MMSGTopicModel

_PREDICTIVE_WORK = 2_000_000  # tokens, over a chain's draws, whose counts a prediction may take


class _MixedFit(CorpusFit):
    """Predictions average over all chains. Topic numbers only mean something within a chain, so whatever
    names a topic takes `chain`, and reads that chain's last draw.
    """

    @property
    @abstractmethod
    def _topics(self) -> "MMSGTopicModelFit": ...

    @abstractmethod
    def _mixture(self, chain: int) -> Mixture:
        """The chain's last draw."""

    def _mixtures(self) -> Iterator[Mixture]:
        return map(self._mixture, range(self._topics.method.chains))

    @property
    def _training_data(self) -> Corpus:
        return self._topics.corpus

    @property
    def window(self) -> int:
        return self._topics.model.window

    def top_words(self, topic: int, n: int = 10, by: str = "probability", *, chain: int = 0) -> pd.Series:
        """A topic's top words, by "probability" or by "distinctiveness": p log(p / corpus frequency)."""
        (position,) = locate(self._topic_index, [topic], "topic")
        probabilities = np.exp(self._mixture(self._chain(chain)).log_topics[:, position])
        return rank_words(probabilities, self._word_counts, n, by)

    def topics_of(self, word: Hashable, n: int = 5, *, context: Any = None, chain: int = 0) -> pd.DataFrame:
        """The word's `n` likeliest topics, given its context if there is one, and their top words."""
        mixture, counts = self._mixture(self._chain(chain)), self._word_counts
        query = Queries.from_labels(self.vocabulary, [word], None if context is None else [context])
        posterior = mixture.posterior(query, self._weight(None))[0]
        best = largest(posterior, n)
        words = [list(rank_words(np.exp(mixture.log_topics[:, k]), counts, 8, "distinctiveness").index) for k in best]
        return pd.DataFrame({"probability": posterior[best].astype(float), "words": words}, self._topic_index[best])

    def token_topics(self, corpus: Corpus, *, context_weight: float | None = None, chain: int = 0) -> pd.DataFrame:
        """p(topic | word, context) for each token of new text, indexed by (document, word)."""
        text, mixture = (windows(known_words(corpus, self.vocabulary), self.window), self._mixture(self._chain(chain)))
        check_dense((len(text.tokens), len(self._topic_index)), "Pass fewer documents, with `select`.")
        table = np.empty((len(text.tokens), len(self._topic_index)))
        for positions, queries in token_queries(text):
            table[positions] = mixture.posterior(queries, self._weight(check_weight(context_weight)))
        labels = [corpus.ids.repeat(np.diff(text.offsets)), self.vocabulary[text.tokens]]
        return pd.DataFrame(table, pd.MultiIndex.from_arrays(labels, names=["document", "word"]), self._topic_index)

    def coherence(self, n: int = 10, *, chain: int = 0) -> pd.Series:
        """Each topic's mean normalised PMI over pairs of its `n` most probable words, from -1 to 1.

        A pair is counted where one word is in the other's window, in the training text.
        """
        if not 2 <= n <= len(self.vocabulary):
            raise ValueError(f"`n` must be from 2 to the vocabulary's size, {len(self.vocabulary)}, not {n}.")
        text = self._topics._text
        table = text.context_counts(text.tokens, text.n_words).astype(float)
        table.sort_indices()
        table /= table.sum()
        top = np.argsort(-self._mixture(self._chain(chain)).log_topics, axis=0, kind="stable")[:n]
        a, b = (top[side].ravel() for side in np.triu_indices(n, 1))
        joint, alone = table[a, b], table.sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            npmi = np.where(joint > 0, np.log(alone[a] * alone[b]) / np.log(joint) - 1, -1)
        return pd.Series(npmi.reshape(-1, top.shape[1]).mean(axis=0), self._topic_index, name="coherence")

    def senses(
        self,
        word: Hashable,
        by: Any = None,
        *,
        n: int = 5,
        period: int | None = None,
        unit: Any = None,
        chain: int = 0,
        seed: int = 0,
    ) -> pd.DataFrame | senses.SenseComparison:
        """How `word` is used in the training text: its topics, grouped into at most `n` senses.

        Without `by`, a table of each sense's share, tokens, words, example passages and topics.

        Args:
            by: a metadata column, a Series by document id, or a list in order. Returns a `SenseComparison`.
            period: bin a numeric `by`, or the years of a date, into periods that begin at multiples of this.
            unit: given like `by`. Something, such as the author, whose documents are resampled and shuffled together.
            seed: for the resampling and the shuffles.
        """
        fit, chain = self._topics, self._chain(chain)
        (position,) = locate(self.vocabulary, [word], "word")
        found = senses.find(fit.corpus, fit._text, position, fit._assignments[chain, -1], fit._counts(chain), n)
        if by is None:
            if period is not None or unit is not None:
                raise ValueError("`period` and `unit` are for comparing groups. Pass `by` too.")
            return found.table
        return senses.compare(found, fit.corpus, by, period, unit, np.random.default_rng(seed))

    def _predict(self, queries: Queries, context_weight: float | None) -> np.ndarray:
        total, n = np.zeros((len(queries), len(self.vocabulary)), np.float32), 0
        for mixture in self._mixtures():
            total += mixture.predict(queries, self._weight(context_weight))
            n += 1
        total /= n
        return total

    def _weight(self, context_weight: float | None) -> float:
        return self._topics.context_weight if context_weight is None else context_weight

    def _chain(self, chain: int) -> int:
        return int(locate(pd.RangeIndex(self._topics.method.chains), [chain], "chain")[0])

    @property
    def _topic_index(self) -> pd.Index:
        return pd.RangeIndex(self._topics.model.topics, name="topic")


@storable
@dataclass(frozen=True, eq=False, repr=False)
class MMSGTopicModelFit(_MixedFit):
    """What `MMSGTopicModel.fit` returns.

    Attributes:
        vectors: the square roots of each word's shares by topic, with the chains side by side. A cosine is then the
            Bhattacharyya overlap of two words' topics, averaged over the chains.
        membership_prior, word_prior, context_weight: as they were given, or chosen.
    """

    model: "MMSGTopicModel"
    seed: int
    corpus: Corpus
    membership_prior: Any
    word_prior: Any
    context_weight: float
    method: Gibbs
    stop_reason: str
    _assignments: np.ndarray  # (chains, kept draws, n_tokens)
    _trace: dict[str, np.ndarray]  # (chains, sweeps)

    def __repr__(self) -> str:
        chosen = "".join(f", {name} {brief(getattr(self, name))}" for name in Settings._fields)
        return f"MMSGTopicModelFit({self.model.topics:,} topics, {self.corpus!r}, {self.method!r}{chosen})"

    @property
    def history(self) -> pd.DataFrame:
        """Each chain's statistics after each sweep, warm-up included."""
        index = pd.MultiIndex.from_product(map(range, self._trace["log_joint"].shape), names=["chain", "sweep"])
        return pd.DataFrame({name: values.ravel() for name, values in self._trace.items()}, index, copy=True)

    def diagnose(self) -> Diagnosis:
        """Say in plain words whether the chains have mixed, and which results they agree on if not."""
        return draws.diagnose(self)

    def to_arviz(
        self,
        words: Iterable[Hashable] | None = None,
        *,
        log_likelihood: bool = False,
        predictive: bool = False,
        raw: bool = False,
    ) -> Any:
        """The kept draws of what renumbering the topics leaves alone, and the statistics of every sweep.

        That is `log_joint`, `topics_in_use`, and the `probability` of each of `words` in the context of each.
        They default to the five most frequent.

        Args:
            log_likelihood: add that of each training document, for `az.loo` and `az.compare`.
            predictive: add how often each word is in a context, observed and replicated given the assignments.
            raw: add `topic_share`, and the words' `membership` and `topic_words`, numbered as in chain 0.
        """
        return draws.export(self, words, log_likelihood, predictive, raw)

    def _facts(self) -> dict[str, object]:
        return super()._facts() | {name: brief(getattr(self, name)) for name in Settings._fields}

    def _shares(self, chain: int, draw: int = -1) -> sparse.csr_array:
        return self._counts(chain, draw).inputs.sqrt()

    def _point_vectors(self) -> tuple[pd.Index, np.ndarray]:
        check_dense((len(self.vocabulary), self.model.topics * self.method.chains), "Use `MMSG`.", 4, most=5 * 10**8)
        return self.vocabulary, unit(sparse.hstack(list(map(self._shares, range(self.method.chains)))).toarray())

    def _vector_draws(self) -> Iterator[np.ndarray] | None:
        indices = [(chain, i) for chain in range(self.method.chains) for i in spaced(self._assignments.shape[1], 10)]
        return (self._shares(*index).toarray() for index in indices) if len(indices) > 1 else None

    def _refit(self, data: Corpus, seed: int) -> "MMSGTopicModelFit":
        model = replace(self.model, **{name: getattr(self, name) for name in Settings._fields})
        return model.fit(data, self.method, seed)

    @property
    def _kept_sweeps(self) -> np.ndarray:
        return kept_sweeps(replace(self.method, keep=self._assignments.shape[1]), self.corpus.n_tokens)

    @cached_property
    def _beta(self) -> np.ndarray:
        return as_vector("word_prior", self.word_prior, self.vocabulary)

    @property
    def _topics(self) -> "MMSGTopicModelFit":
        return self

    @property
    def _text(self) -> Windows:
        return windows(self.corpus, self.window)

    @cached_property
    def _alpha(self) -> np.ndarray:
        return as_vector("membership_prior", self.membership_prior, self._topic_index)

    def _counts(self, chain: int, draw: int = -1) -> TopicCounts:
        index = chain, draw % self._assignments.shape[1]
        if index not in self._memo:
            self._memo[index] = TopicCounts.of(self._text, self._assignments[index], self.model.topics)
        return self._memo[index]

    def _mixture(self, chain: int, draw: int = -1) -> Mixture:
        counts = self._counts(chain, draw)
        return Mixture(counts.inputs, self._alpha, counts.log_topics(self._beta))

    def _mixtures(self) -> Iterator[Mixture]:
        """Draws of one chain are much alike, so a large corpus makes do with a few."""
        work = max(self.corpus.n_tokens, self.model.topics * len(self.vocabulary) // 8)
        chosen = spaced(self._assignments.shape[1], min(_PREDICTIVE_WORK // work, 1000))
        return (self._mixture(chain, draw) for chain in range(self.method.chains) for draw in chosen)


@storable
@dataclass(frozen=True, eq=False, repr=False)
class MMSGFit(_MixedFit):
    """What `MMSG.fit` returns. Every chain's topics have vectors, all in one space.

    Attributes:
        vectors: each word's topic vectors, weighted by its membership and averaged over the chains.
        topic_fit: the topic model whose assignments the vectors were fitted to.
    """

    model: "MMSG"
    method: MAP
    seed: int
    topic_fit: MMSGTopicModelFit
    history: pd.DataFrame
    stop_reason: str
    _params: Sites  # "input" is (chains, topics, dim), centred on 0

    def __repr__(self) -> str:
        return f"MMSGFit(dim {self.model.dim}, {self.topic_fit!r}; {self.stop_reason})"

    @property
    def context_weight(self) -> float:
        return self.topic_fit.context_weight if self.model.context_weight is None else self.model.context_weight

    def topic_vectors(self, *, chain: int = 0) -> Vectors:
        return Vectors(self._topic_index, self._params["input"][self._chain(chain)])

    def vector(self, word: Hashable, context: Any = None, *, context_weight: float | None = None) -> np.ndarray:
        """The mean topic vector under p(topic | word, context)."""
        query = Queries.from_labels(self.vocabulary, [word], None if context is None else [context])
        weight = self._weight(check_weight(context_weight))
        pairs = zip(self._mixtures(), self._params["input"], strict=True)
        return np.mean([mixture.posterior(query, weight)[0] @ topics for mixture, topics in pairs], axis=0)

    def document_vectors(self, corpus: Corpus) -> pd.DataFrame:
        """Each document's token vectors, summed and scaled to length 1. NaN where it has no known word."""
        text = windows(known_words(corpus, self.vocabulary), self.window)
        sums = np.zeros((len(corpus), self.model.dim))
        for mixture, topics in zip(self._mixtures(), self._params["input"], strict=True):
            for positions, queries in token_queries(text):
                documents, starts = np.unique(text.documents(positions), return_index=True)
                sums[documents] += np.add.reduceat(mixture.posterior(queries, self.context_weight), starts) @ topics
        sums[np.diff(text.offsets) == 0] = np.nan
        return pd.DataFrame(unit(sums), corpus.ids)

    def diagnose(self) -> Diagnosis:
        """The topic model's diagnosis, with that of the vectors. Each chain's topics give a set of word vectors."""
        runs, frequency = list(self._chain_vectors()), self._word_counts.to_numpy()
        findings = {
            "convergence": diagnosis.convergence(self.stop_reason),
            "vectors": diagnosis.agreement(runs, frequency, "chains", "Run more `chains`, or use fewer dimensions."),
        }
        return Diagnosis(self.topic_fit.diagnose().findings | findings)

    def to_arviz(self, words: Iterable[Hashable] | None = None) -> Any:
        """The `similarity` of pairs of `words` as a single draw, and the sampler's statistics.

        The words default to the five most frequent. For the sampler's draws, use `topic_fit.to_arviz()`.
        """
        return self._similarity_export(words, **draws.sampler_groups(self.topic_fit))

    def _chain_vectors(self) -> Iterator[np.ndarray]:
        alpha = self.topic_fit._alpha
        for chain, topics in enumerate(self._params["input"]):
            counts = self.topic_fit._counts(chain).inputs
            yield (counts @ topics + alpha @ topics) / (counts.sum(axis=1) + alpha.sum())[:, None]

    def _point_vectors(self) -> tuple[pd.Index, np.ndarray]:
        return self.vocabulary, np.mean(list(self._chain_vectors()), axis=0).astype(np.float32)

    def _refit(self, data: Corpus, seed: int) -> "MMSGFit":
        require_whole(self.method)
        model = replace(self.model, membership_prior=None, word_prior=None)
        return model.fit(data, self.method, seed, topic_fit=self.topic_fit._refit(data, seed))

    def _weight(self, context_weight: float | None) -> float:
        return self.context_weight if context_weight is None else context_weight

    @property
    def _topics(self) -> MMSGTopicModelFit:
        return self.topic_fit

    def _mixture(self, chain: int) -> Mixture:
        logits = self._params["output"] @ self._params["input"][chain].T + self._params["bias"][:, None]
        return Mixture(self.topic_fit._counts(chain).inputs, self.topic_fit._alpha, log_softmax(logits, axis=0))
