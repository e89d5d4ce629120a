"""A word's senses, and whether groups of documents use them differently."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import betaincinv

from ppl_inference.arguments import check_count, check_positive
from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import largest
from ppl_models.core.scores import central_interval
from ppl_models.core.vectors import unit_length
from ppl_models.data.corpus import Corpus, passage
from ppl_models.data.tables import join_table, require_columns
from ppl_models.meaning.words import rank_words

_MOST_TOPICS = 300  # a word's rarer topics join the sense nearest to them
_DUPLICATE = 0.6  # the cosine above which two senses are one
_SMALLEST_SHARE = 0.02
_RESAMPLES, _BLOCK = 2000, 200
_PROB = 0.9


class Senses(NamedTuple):
    table: pd.DataFrame
    documents: np.ndarray  # for each token of the word
    senses: np.ndarray  # likewise


@dataclass(frozen=True, eq=False)
class SenseComparison:
    """A word's senses in each group of documents.

    Attributes:
        senses: the table that `senses(word)` gives.
        shares: by (group, sense), the share of the group's tokens, with a 90% interval from resampling its
            documents. The senses are held fixed, so the interval leaves out their own uncertainty.
        p_value: how often shuffling the groups' labels gives a difference at least as large.
    """

    senses: pd.DataFrame
    shares: pd.DataFrame
    p_value: float

    def __repr__(self) -> str:
        wide = self.shares["share"].unstack().round(2)
        wide["tokens"] = self.shares["tokens"].groupby(level=0, observed=True).sum()
        return f"{self.senses[['share', 'words']]}\n\n{wide}\n\nLabel-shuffle p-value: {self.p_value:.3g}"


def find(
    corpus: Corpus, text: Windows, word: int, assignments: np.ndarray, topic_words: sparse.csr_array, n: int
) -> Senses:
    check_count("n", n)
    positions = np.flatnonzero(text.tokens == word)
    topics, topic_of_token, sizes = np.unique(assignments[positions], return_inverse=True, return_counts=True)

    # A topic's profile is how it departs from the corpus, on the square-root scale of Hellinger's distance.
    frequencies, emitted = corpus.counts, topic_words[topics].toarray()
    profiles = np.sqrt(emitted / np.maximum(emitted.sum(axis=1, keepdims=True), 1))
    background = np.sqrt(frequencies.to_numpy() / frequencies.sum()).astype(np.float32)
    sense_of_topic = group_topics(unit_length(profiles - np.outer(profiles @ background, background)), sizes, n)
    senses, documents = sense_of_topic[topic_of_token], text.documents(positions)

    slots = text.contexts(positions)
    use, slot = np.nonzero(slots >= 0)
    contexts = sparse.csr_array((np.ones(len(use), np.float32), (use, slots[use, slot])), (len(slots), text.n_words))
    rows, around = [], contexts.sum(axis=0, dtype=float)
    for sense in range(senses.max() + 1):
        tokens, members = np.flatnonzero(senses == sense), np.flatnonzero(sense_of_topic == sense)
        near = contexts[tokens].sum(axis=0, dtype=float)
        others = around - near  # a word that every sense has nearby does not tell them apart
        near[word], usual = 0, frequencies + others * frequencies.sum() / max(others.sum(), 1)
        words = rank_words(near / max(near.sum(), 1), usual, 8, "distinctiveness")
        typical = (contexts[tokens] > 0) @ np.log1p(near / frequencies.to_numpy() * np.sqrt(near))
        ranked = tokens[largest(typical, len(tokens))]
        examples = ranked[np.sort(np.unique(documents[ranked], return_index=True)[1])[:3]]  # one to a document
        rows.append(
            {
                "share": len(tokens) / len(positions),
                "tokens": len(tokens),
                "words": list(words.index[words > 0]),
                "examples": [passage(corpus, positions[i], text.radius + 2) for i in examples],
                "topics": topics[members[largest(sizes[members], len(members))]].tolist(),
            }
        )
    return Senses(pd.DataFrame(rows).rename_axis("sense"), documents, senses)


def group_topics(profiles: np.ndarray, sizes: np.ndarray, n: int) -> np.ndarray:
    """Ward's clustering of weighted unit vectors, which SciPy's cannot weigh. Group 0 is the largest.

    Merging goes on while there are more than `n` groups, or one is tiny, or two are near duplicates.
    """
    main = largest(sizes, _MOST_TOPICS)
    gram, weights = (profiles[main] @ profiles[main].T).astype(float), sizes[main] / sizes[main].sum()
    means = np.eye(len(main))  # each group's centre, as a mixture of the main topics
    while len(weights) > 1:
        squares = np.diag(gram)
        cost = (squares[:, None] + squares - 2 * gram) / (1 / weights[:, None] + 1 / weights)
        allowed = ~np.eye(len(weights), dtype=bool)
        if len(weights) <= n:
            alike = gram > _DUPLICATE * np.sqrt(np.outer(squares, squares))
            allowed &= alike | (weights < _SMALLEST_SHARE)
        if not allowed.any():
            break
        a, b = np.unravel_index(np.argmin(np.where(allowed, cost, np.inf)), cost.shape)
        share = weights[b] / (weights[a] + weights[b])
        for table in (gram, gram.T, means):
            table[a] += share * (table[b] - table[a])
        weights[a] += weights[b]
        gram, means, weights = (np.delete(np.delete(gram, b, 0), b, 1), np.delete(means, b, 0), np.delete(weights, b))
    groups = np.argmax(profiles @ unit_length(means @ profiles[main]).T, axis=1)
    groups[main] = means.argmax(axis=0)
    return np.argsort(np.argsort(-np.bincount(groups, sizes), kind="stable"))[groups]


def compare(
    found: Senses, corpus: Corpus, by: Any, period: int | None, unit: Any, rng: np.random.Generator
) -> SenseComparison:
    labels, n_senses = _group_labels(corpus, by, period), len(found.table)
    units = pd.Series(corpus.ids, corpus.ids) if unit is None else _by_document(corpus, unit, "unit")
    tokens = pd.DataFrame({"group": labels.iloc[found.documents], "unit": units.iloc[found.documents]})
    gaps = tokens.isna().any(axis=1).to_numpy()
    if gaps.any():
        report(f"Documents without a group or unit are left out: {preview(tokens.index[gaps].unique())}.")
    (group, groups), (member, members) = (
        pd.factorize(tokens["group"][~gaps], sort=True),
        pd.factorize(tokens["unit"][~gaps]),
    )
    if len(groups) < 2:
        raise DataError(f"The word occurs in {len(groups)} group of {labels.name!r}, and a comparison needs two.")
    group_of = np.zeros(len(members), int)
    group_of[member] = group
    if (split := group_of[member] != group).any():
        raise DataError(f"The unit {preview(members[member[split]].unique())} lies in several groups. Use a finer one.")
    counts = np.zeros((len(members), n_senses))
    np.add.at(counts, (member, found.senses[~gaps]), 1)

    index = pd.MultiIndex.from_product([groups, range(n_senses)], names=[labels.name, "sense"])
    shares = pd.concat([_shares(counts[group_of == g], rng) for g in range(len(groups))]).set_axis(index)
    return SenseComparison(found.table, shares, shuffle_test(counts, group_of, rng))


def shuffle_test(counts: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> float:
    """The permutation p-value of Pearson's statistic. Rows of `counts` are units, and columns senses."""
    counts = counts[:, counts.any(axis=0)]
    overall = counts.sum(axis=0) / counts.sum()

    def statistics(labels: np.ndarray) -> np.ndarray:
        """One for each row of labels."""
        table = np.stack([(labels == group) @ counts for group in np.unique(groups)], axis=1)
        expected = table.sum(axis=2, keepdims=True) * overall
        return np.sum((table - expected) ** 2 / expected, axis=(1, 2))

    shuffled = _in_blocks(lambda size: statistics(rng.permuted(np.tile(groups, (size, 1)), axis=1)))
    return float((1 + np.sum(shuffled >= statistics(groups[None]) - 1e-9)) / (1 + len(shuffled)))


def _in_blocks(draw: Callable[[int], np.ndarray]) -> np.ndarray:
    return np.concatenate([draw(_BLOCK) for _ in range(_RESAMPLES // _BLOCK)])


def _shares(counts: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    n = len(counts)
    resampled = _in_blocks(lambda size: rng.multinomial(n, np.full(n, 1 / n), size) @ counts)
    bounds = central_interval(resampled / resampled.sum(axis=1, keepdims=True), _PROB)
    totals = counts.sum(axis=0)
    # A few units can agree by chance, so the interval is at least Jeffreys's for independent tokens.
    least = betaincinv(totals + 0.5, totals.sum() - totals + 0.5, [[(1 - _PROB) / 2], [(1 + _PROB) / 2]])
    lower, upper = np.minimum(bounds[0], least[0]), np.maximum(bounds[1], least[1])
    if n == 1:  # one unit says nothing of the spread
        lower = upper = np.nan
    return pd.DataFrame(
        {"share": totals / totals.sum(), "lower": lower, "upper": upper, "tokens": totals.astype(int), "units": n}
    )


def _by_document(corpus: Corpus, given: Any, argument: str) -> pd.Series:
    if isinstance(given, pd.DataFrame | dict):
        raise TypeError(f"`{argument}` must be a metadata column's name, a Series by id, or a list in order.")
    if not isinstance(given, Hashable):
        return join_table(given, corpus.ids, argument).iloc[:, 0].rename(getattr(given, "name", None) or "group")
    require_columns(corpus.metadata, [given], "the metadata")
    return corpus.metadata[given]


def _group_labels(corpus: Corpus, by: Any, period: int | None) -> pd.Series:
    labels = _by_document(corpus, by, "by")
    if period is None:
        return labels
    check_positive("period", period)
    if labels.dtype.kind == "M":
        labels = labels.dt.year
    if not pd.api.types.is_numeric_dtype(labels):
        raise DataError(f"`period` needs numbers or dates, and {labels.name!r} holds {preview(labels.unique(), 3)}.")
    return labels // period * period
