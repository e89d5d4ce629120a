"""Fits of the two mixed membership models."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax

from ppl_inference.diagnostics import to_arviz
from ppl_inference.methods import MAP, Gibbs
from ppl_inference.posterior import Sites
from ppl_inference.windows import Windows
from ppl_models.data.corpus import Corpus, known_words, windows
from ppl_models.data.interactions import check_dense
from ppl_models.labels import largest, locate
from ppl_models.mmsg import senses
from ppl_models.mmsg.mixture import Mixture, TopicCounts
from ppl_models.mmsg.predictor import Predictor, check_weight, rank_words
from ppl_models.mmsg.priors import as_vector
from ppl_models.mmsg.queries import Queries
from ppl_models.storage import storable
from ppl_models.vectors import Vectors, similarity_draws, unit

if TYPE_CHECKING:
    from ppl_models.mmsg.models import MMSG, MMSGTopicModel

_TOKENS_AT_ONCE = 8192


class _MixedFit(Predictor):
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

    @cached_property
    def _word_counts(self) -> pd.Series:
        return self._topics.corpus.counts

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
        for positions, queries in _token_queries(text):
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
        unit: Hashable | None = None,
        chain: int = 0,
        seed: int = 0,
    ) -> pd.DataFrame | senses.SenseComparison:
        """How `word` is used in the training text: its topics, grouped into at most `n` senses.

        Without `by`, a table of each sense's share, tokens, words, example passages and topics.

        Args:
            by: a metadata column, or a Series by document id. Returns a `SenseComparison` of its groups.
            period: bin a numeric `by`, or the years of a date, into periods of this length.
            unit: a metadata column, such as the author, whose documents are resampled and shuffled together.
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
        return self.context_weight if context_weight is None else context_weight  # type: ignore[attr-defined]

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
        membership_prior, word_prior, context_weight: as they were given, or chosen.
    """

    model: "MMSGTopicModel"
    method: Gibbs
    seed: int
    corpus: Corpus
    membership_prior: Any
    word_prior: Any
    context_weight: float
    _assignments: np.ndarray  # (chains, kept draws, n_tokens)
    _trace: dict[str, np.ndarray]  # (chains, sweeps)

    def __repr__(self) -> str:
        names = ("membership_prior", "word_prior", "context_weight")
        chosen = "".join(f", {name} {value:.2g}" for name in names if isinstance(value := getattr(self, name), float))
        return f"MMSGTopicModelFit({self.model.topics:,} topics, {self.corpus!r}, {self.method!r}{chosen})"

    @property
    def history(self) -> pd.DataFrame:
        """Each chain's statistics after each sweep, warm-up included."""
        index = pd.MultiIndex.from_product(map(range, self._trace["log_joint"].shape), names=["chain", "sweep"])
        return pd.DataFrame({name: values.ravel() for name, values in self._trace.items()}, index, copy=True)

    @property
    def stop_reason(self) -> str:
        return f"finished: {self.method.chains} chains of {self.method.warmup} + {self.method.draws} sweeps"

    @cached_property
    def vectors(self) -> Vectors:
        """The square roots of each word's shares by topic, with the chains side by side.

        A cosine is then the Bhattacharyya overlap of two words' topics, averaged over the chains.
        """
        shares = sparse.hstack([self._counts(chain).inputs for chain in range(self.method.chains)])
        return Vectors(self.vocabulary, unit(np.sqrt(shares.toarray())))

    def to_arviz(self) -> Any:
        """Statistics that don't depend on how topics are numbered. Warm-up has groups of its own."""
        return to_arviz(self._groups(), {}, {}, {"method": "Gibbs"})

    def _groups(self) -> dict[str, dict[str, np.ndarray]]:
        groups = {}
        for prefix, part in (("", slice(self.method.warmup, None)), ("warmup_", slice(self.method.warmup))):
            trace = {name: values[:, part].copy() for name, values in self._trace.items() if values[:, part].size}
            groups[f"{prefix}posterior"] = {name: trace[name] for name in ("log_joint", "topics_in_use") if trace}
            groups[f"{prefix}sample_stats"] = {name: x for name, x in trace.items() if name != "topics_in_use"}
        return groups

    @property
    def _topics(self) -> "MMSGTopicModelFit":
        return self

    @property
    def _text(self) -> Windows:
        return windows(self.corpus, self.window)

    @cached_property
    def _alpha(self) -> np.ndarray:
        return as_vector("membership_prior", self.membership_prior, self._topic_index)

    @cached_property
    def _counted(self) -> dict[tuple[int, int], TopicCounts]:
        return {}

    def _counts(self, chain: int, draw: int = -1) -> TopicCounts:
        key = chain, draw % self._assignments.shape[1]
        if key not in self._counted:
            self._counted[key] = TopicCounts.of(self._text, self._assignments[key], self.model.topics)
        return self._counted[key]

    def _mixture(self, chain: int, draw: int = -1) -> Mixture:
        counts = self._counts(chain, draw)
        beta = as_vector("word_prior", self.word_prior, self.vocabulary)
        return Mixture(counts.inputs, self._alpha, counts.log_topics(beta))

    def _mixtures(self) -> Iterator[Mixture]:
        return (self._mixture(chain, draw) for chain, draw in np.ndindex(self._assignments.shape[:2]))


@storable
@dataclass(frozen=True, eq=False, repr=False)
class MMSGFit(_MixedFit):
    """What `MMSG.fit` returns. Every chain's topics have vectors, all in one space.

    Attributes:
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

    @cached_property
    def vectors(self) -> Vectors:
        """Each word's topic vectors, weighted by its membership and averaged over the chains."""
        alpha, means = self.topic_fit._alpha, []
        for chain, topics in enumerate(self._params["input"]):
            counts = self.topic_fit._counts(chain).inputs
            means.append((counts @ topics + alpha @ topics) / (counts.sum(axis=1) + alpha.sum())[:, None])
        return Vectors(self.vocabulary, np.mean(means, axis=0).astype(np.float32))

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
            for positions, queries in _token_queries(text):
                documents, starts = np.unique(text.documents(positions), return_index=True)
                sums[documents] += np.add.reduceat(mixture.posterior(queries, self.context_weight), starts) @ topics
        sums[np.diff(text.offsets) == 0] = np.nan
        return pd.DataFrame(unit(sums), corpus.ids)

    def to_arviz(self, words: Iterable[Hashable] | None = None) -> Any:
        """The `similarity` of pairs of `words` as a single draw, and the topic model's sampler statistics.

        The words default to the five most frequent.
        """
        chosen = largest(self._word_counts.to_numpy(), 5) if words is None else locate(self.vocabulary, words, "word")
        pairs, cosines = similarity_draws([self.vectors.values], self.vocabulary, chosen)
        groups = {"posterior": {"similarity": cosines[None]}, "sample_stats": self.topic_fit._groups()["sample_stats"]}
        return to_arviz(groups, {"pair": pairs}, {"similarity": ["pair"]}, {"method": "MAP"})

    @property
    def _topics(self) -> MMSGTopicModelFit:
        return self.topic_fit

    def _mixture(self, chain: int) -> Mixture:
        logits = self._params["output"] @ self._params["input"][chain].T + self._params["bias"][:, None]
        return Mixture(self.topic_fit._counts(chain).inputs, self.topic_fit._alpha, log_softmax(logits, axis=0))


def _token_queries(text: Windows) -> Iterator[tuple[np.ndarray, Queries]]:
    for start in range(0, len(text.tokens), _TOKENS_AT_ONCE):
        positions = np.arange(start, min(start + _TOKENS_AT_ONCE, len(text.tokens)))
        yield positions, Queries.from_slots(text.tokens[positions], text.contexts(positions), text.n_words)
