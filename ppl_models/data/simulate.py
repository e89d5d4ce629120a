"""Data with a known truth, for trying a method before trusting it."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from ppl_inference.arguments import check_count, check_seed
from ppl_models.core.vectors import Vectors, unit_length
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions

__all__ = ["simulate_corpus", "simulate_interactions"]

_SWEEPS = 40
_PASSAGE = 25


class SimulatedInteractions(NamedTuple):
    data: Interactions
    vectors: Vectors
    exposure_effects: pd.DataFrame  # items by covariates, for one standard deviation
    exposed: pd.DataFrame  # rows by items


class SimulatedCorpus(NamedTuple):
    corpus: Corpus
    topics: pd.DataFrame  # topics by words


def simulate_interactions(
    rows: int = 2000, items: int = 40, *, groups: int = 4, covariates: int = 2, seed: int = 0
) -> SimulatedInteractions:
    """Poisson counts from the conditionals of `ZIE`'s default model, by Gibbs sweeps over each row's items.

    Item j's vector lies near the centre of group j % `groups`, so a group's items go together. Whether a cell
    is exposed follows a logistic regression on standard normal covariates x0, x1, ...

    Args:
        rows, items: the matrix's size.
        groups: how many groups of items there are, which is also the length of the true vectors.
        covariates: how many the rows have.
        seed: the same seed gives the same data.

    Returns:
        The `data`, with its true `vectors`, `exposure_effects`, and which cells were `exposed`.
    """
    for name, value in (("rows", rows), ("items", items), ("groups", groups), ("covariates", covariates)):
        check_count(name, value)
    check_seed(seed)
    rng = np.random.default_rng(seed)
    centres = np.eye(groups) - 1 / (groups + 1)
    vectors = unit_length(centres[np.arange(items) % groups] + rng.normal(0, 0.15, (items, groups)))
    vectors *= 2 / items**0.25
    effects = rng.normal(0, 1, (items, covariates))
    x = rng.standard_normal((rows, covariates))
    chance = expit(rng.normal(0.5, 0.5, items) + x @ effects.T)

    counts = np.zeros((rows, items))
    exposed = np.zeros((rows, items), bool)
    total = np.zeros((rows, groups))  # each row's sum of context vectors
    size = np.zeros(rows)  # and how many there are

    def add(j: int, sign: int) -> None:
        """Put item j into every row's context, or take it out."""
        total[:] += sign * np.outer(np.log2(1 + counts[:, j]), vectors[j])
        size[:] += sign * (counts[:, j] > 0)

    for j in np.tile(np.arange(items), _SWEEPS):
        add(j, -1)
        eta = total @ vectors[j] / np.sqrt(np.maximum(size, 1)) + 0.5
        exposed[:, j] = rng.random(rows) < chance[:, j]
        counts[:, j] = exposed[:, j] * rng.poisson(np.logaddexp(0, eta))
        add(j, 1)

    labels = pd.Index([f"item{j}" for j in range(items)])
    names = [f"x{c}" for c in range(covariates)]
    data = Interactions(counts, items=labels, covariates=pd.DataFrame(x, columns=names))
    truth = pd.DataFrame(effects, labels, names), pd.DataFrame(exposed, columns=labels)
    return SimulatedInteractions(data, Vectors(labels, vectors), *truth)


def simulate_corpus(
    documents: int = 200,
    length: int = 100,
    *,
    topics: int = 5,
    words_per_topic: int = 20,
    shift: float = 0.0,
    seed: int = 0,
) -> SimulatedCorpus:
    """Documents made of passages of 25 words, each passage from one topic.

    Topic k has its own words, "t{k}w0", "t{k}w1", ... Topics 0 and 1 also share "bank", which so has two
    senses. The metadata's "group" is "a" or "b". Each document also has topic shares of its own, as real ones do.

    Args:
        documents: how many.
        length: tokens in each.
        topics: how many.
        words_per_topic: how many words only that topic has.
        shift: from 0 to below 1, how far group "a" favours topic 0 over topic 1, and "b" the reverse.
        seed: the same seed gives the same text.

    Returns:
        The `corpus`, and the true `topics` as a table of topics by words.
    """
    check_count("topics", topics, least=2)
    for name, value in (("documents", documents), ("length", length), ("words_per_topic", words_per_topic)):
        check_count(name, value)
    if not isinstance(shift, int | float | np.number) or not 0 <= shift < 1:
        raise ValueError(f"`shift` must be at least 0 and below 1, not {shift!r}.")
    check_seed(seed)
    rng = np.random.default_rng(seed)
    words = np.array([f"t{k}w{w}" for k in range(topics) for w in range(words_per_topic)] + ["bank"])
    own = np.kron(np.eye(topics), 1 / np.sqrt(np.arange(1, words_per_topic + 1)))
    table = np.column_stack([own, (np.arange(topics) < 2) * 0.6])
    table /= table.sum(axis=1, keepdims=True)

    groups = np.resize(["a", "b"], documents)
    texts = []
    for group in groups:
        lean = shift if group == "a" else -shift
        shares = rng.dirichlet(np.r_[1 + lean, 1 - lean, np.ones(topics - 2)])
        passage_topics = rng.choice(topics, math.ceil(length / _PASSAGE), p=shares)
        passages = [rng.choice(words, _PASSAGE, p=table[k]) for k in passage_topics]
        texts.append(np.concatenate(passages)[:length].tolist())
    return SimulatedCorpus(Corpus(texts, {"group": groups}), pd.DataFrame(table, columns=words))
