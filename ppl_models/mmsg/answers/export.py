"""The skip-gram family's results, as ArviZ groups."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from ppl_inference.arviz import Export
from ppl_inference.posterior import Posterior
from ppl_inference.runtime.progress import tracked
from ppl_inference.windows import group_by
from ppl_models.core.errors import check_dense
from ppl_models.core.vectors import chosen_positions, similarity_draws
from ppl_models.mmsg.answers.chains import TopicChains, renumbering
from ppl_models.mmsg.mixture import TopicCounts


def similarities(vectors: np.ndarray, word_counts: pd.Series, words: Iterable[Hashable] | None) -> Export:
    """The similarity of each pair of words, as a single draw."""
    chosen = chosen_positions(word_counts.index, word_counts.to_numpy(), words)
    pairs, cosines = similarity_draws([vectors], word_counts.index, chosen)
    export = Export()
    export.add("posterior", "similarity", cosines[None], pair=pairs)
    return export


def add_sampler_stats(export: Export, chains: TopicChains) -> None:
    """`sample_stats` has the kept sweeps, so a draw is the same sweep in every group. ArviZ calls the log joint lp."""
    if not chains.trace:  # after SVI
        return
    sweep_numbers = np.broadcast_to(np.arange(chains.trace["log_joint"].shape[1]), chains.trace["log_joint"].shape)
    statistics = chains.trace | {"lp": chains.trace["log_joint"], "sweep": sweep_numbers}
    for name, values in statistics.items():
        export.add("sample_stats", name, values[:, chains.kept_sweeps])
        if chains.warmup:
            export.add("warmup_sample_stats", name, values[:, : chains.warmup].copy())


def invariants(chains: TopicChains, vocabulary: pd.Index, chosen: np.ndarray, raw: bool = False) -> Export:
    """The kept draws of what renumbering the topics leaves alone. With `raw`, of the renumbered topics too."""
    if not len(chosen):
        raise ValueError("`words` needs at least one word.")
    shape = len(chains), chains.n_kept
    values_per_draw = len(chosen) * (len(chosen) + 2 * raw * chains.n_topics)
    check_dense((shape[0] * shape[1], values_per_draw), "Ask for fewer `words`.")
    text = chains.text
    n_topics = chains.n_topics
    by_word, starts = group_by(text.tokens, text.n_words)
    own_tokens = [by_word[starts[word] : starts[word + 1]].astype(np.int64) for word in chosen]
    nearby_tokens = [slots[slots >= 0] for slots in map(text.neighbours, own_tokens)]  # a window is symmetric
    context_sizes = text.context_sizes()
    alpha = np.maximum(chains.alpha + chains.added[chosen].toarray(), 0)
    beta = chains.beta / chains.power

    def of_one_draw(chain: int, draw: int) -> dict[str, np.ndarray]:
        z = chains.assignments[chain, draw]
        membership = np.array([np.bincount(z[tokens], minlength=n_topics) for tokens in own_tokens]) + alpha
        membership /= membership.sum(axis=1, keepdims=True)
        emitted = np.array([np.bincount(z[tokens], minlength=n_topics) for tokens in nearby_tokens])
        topic_totals = np.bincount(z, context_sizes, n_topics) + beta.sum()
        topic_words = ((emitted + beta[chosen, None]) / topic_totals).T
        values = {"probability": membership @ topic_words}
        if raw:
            reference = chains.assignments[chains.pooled[0], -1]
            order = (
                slice(None) if chains.are_aligned and chain in chains.pooled else renumbering(z, reference, n_topics)
            )
            values["topic_share"] = np.bincount(z, minlength=n_topics)[order] / len(z)
            values["membership"] = membership[:, order]
            values["topic_words"] = topic_words[order]
        return values

    export = Export()
    for name in ("log_joint", "topics_in_use"):
        export.add("posterior", name, chains.trace[name][:, chains.kept_sweeps])
    axes = _axes(vocabulary[chosen], chains.topic_index)
    draws = [of_one_draw(*index) for index in _kept_draws(chains)]
    for name, first in draws[0].items():
        export.add("posterior", name, np.reshape([draw[name] for draw in draws], shape + first.shape), **axes[name])
    return export


def variational_draws(posterior: Posterior, vocabulary: pd.Index, chosen: np.ndarray, raw: bool) -> Export:
    """The same from SVI's guide, with the hyperparameters."""
    if not len(chosen):
        raise ValueError("`words` needs at least one word.")
    values: dict[str, list[np.ndarray]] = defaultdict(list)
    for draw in tracked(posterior.thinned(), "Exporting", "draws", posterior.n_draws):
        logs = [log_softmax(draw[site], axis=-1) for site in ("membership", "topic_words")]
        membership = np.exp(logs[0][chosen])
        topic_words = np.exp(logs[1][:, chosen])
        draw |= {"membership": membership, "topic_words": topic_words, "probability": membership @ topic_words}
        for name in draw.keys() if raw else draw.keys() - {"membership", "topic_words"}:
            values[name].append(draw[name])

    export = Export()
    axes = _axes(vocabulary[chosen], pd.RangeIndex(len(topic_words), name="topic"))
    for name in sorted(values):
        export.add("posterior", name, np.array([values[name]]), **axes.get(name, {}))
    return export


def _axes(words: pd.Index, topics: pd.Index) -> dict[str, dict[str, pd.Index]]:
    return {
        "probability": {"word": words, "context_word": words},
        "topic_share": {"topic": topics},
        "membership": {"word": words, "topic": topics},
        "topic_words": {"topic": topics, "context_word": words},
    }


def add_replicates(export: Export, chains: TopicChains, vocabulary: pd.Index, rng: np.random.Generator) -> None:
    """How often each word is in a context: observed, and drawn again given each kept draw of the assignments."""
    shape = len(chains), chains.n_kept
    check_dense((shape[0] * shape[1], len(vocabulary)), "Lower `keep`.")
    replicates = []
    for index in _kept_draws(chains):
        emitted = TopicCounts.of(chains.text, chains.assignments[index], chains.n_topics).contexts
        topic_words = np.exp(_log_dirichlet(chains.power * emitted.toarray() + chains.beta, rng))
        replicates.append(rng.multinomial(emitted.sum(axis=1).astype(int), topic_words).sum(axis=0))
    export.add("posterior_predictive", "context_count", np.reshape(replicates, (*shape, -1)), vocabulary=vocabulary)
    export.add("observed_data", "context_count", emitted.sum(axis=0).astype(int), vocabulary=vocabulary)


def _kept_draws(chains: TopicChains) -> Iterator[tuple[int, ...]]:
    """The chain and the number of each."""
    return tracked(list(np.ndindex(len(chains), chains.n_kept)), "Exporting", "draws")


def _log_dirichlet(concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The log of a draw for each row. Gamma(a) underflows for small a, so it is taken as Gamma(a + 1) U ** (1 / a)."""
    log_gamma = np.log(rng.gamma(concentration + 1)) - rng.exponential(size=concentration.shape) / concentration
    return log_softmax(log_gamma, axis=1)
