"""Senses as tables that a reader can check: every use with its passage, and each sense's words and examples."""

from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.runtime.progress import tracked
from ppl_inference.windows import Windows
from ppl_models.core.labels import largest
from ppl_models.data.corpus import Corpus, passage, uncut, windows
from ppl_models.words import clusters
from ppl_models.words.senses import Senses, nearby_words
from ppl_models.words.space import WordSpace

_PASSAGE_RADIUS = 7  # kept words on each side
_WORDS = 8
_EXAMPLES = 3
_NEAR = 0.17  # the weight of a word ten places away


def concordance(senses: Senses, corpus: Corpus, known: Corpus) -> pd.DataFrame:
    """The uses in `corpus`. `known` is the same text in the vocabulary of the senses."""
    corpus = corpus if known.vocabulary[senses.word] in corpus.vocabulary else uncut(corpus)
    text = windows(known, 0)
    own_text = windows(corpus, 0)
    probabilities = senses.probabilities(senses.uses(nearby_words(text, np.flatnonzero(text.tokens == senses.word))))
    own_number = corpus.vocabulary.get_indexer(known.vocabulary[[senses.word]])[0]
    positions = np.flatnonzero(own_text.tokens == own_number)
    documents = own_text.documents(positions)
    return pd.DataFrame(
        {
            "document": corpus.ids[documents],
            "position": positions - own_text.offsets[documents],
            "sense": probabilities.argmax(axis=1),
            "probability": probabilities.max(axis=1),
            "passage": [
                passage(corpus, position, _PASSAGE_RADIUS)[1]
                for position in tracked(positions.tolist(), "Passages", "uses")
            ],
        }
    )


def describe(senses: Senses, space: WordSpace, corpus: Corpus, token_topics: np.ndarray) -> list[dict[str, Any]]:
    """The rows of `senses`'s table."""
    positions = space.positions(senses.word)
    nearby = nearby_words(space.text, positions)
    labels = senses.labels
    uses = senses.uses(nearby)
    use, near = (nearby > _NEAR).nonzero()
    words, near = np.unique(near, return_inverse=True)
    frequencies = space.word_counts[words] / space.word_counts.sum()
    by_topic = clusters.overlap_table(labels, token_topics[positions].astype(int))
    rows = []
    for sense in range(len(senses)):
        is_member = labels == sense
        examples = _examples(space.text, positions[is_member], uses[is_member])
        rows.append(
            {
                "share": is_member.mean(),
                "tokens": int(is_member.sum()),
                "words": list(corpus.vocabulary[words[_describing_words(use, near, is_member, frequencies)]]),
                "examples": [passage(corpus, position, _PASSAGE_RADIUS) for position in examples],
                "topics": _main_topics(by_topic, sense),
                "stability": senses.stability[sense],
            }
        )
    return rows


def _describing_words(use: np.ndarray, near: np.ndarray, is_member: np.ndarray, frequencies: np.ndarray) -> list[int]:
    """Words that are near many of the sense's uses, and near few others. Each adds to the uses that are described.

    `use` and `near` list the pairs of a use and a word near it, which is a position in `frequencies`.
    """
    is_own = is_member[use]
    n_words = len(frequencies)
    n_members = is_member.sum()
    in_other_senses = np.bincount(near[~is_own], minlength=n_words) / max((~is_member).sum(), 1)
    use = use[is_own]
    near = near[is_own]
    share = np.bincount(near, minlength=n_words) / n_members
    by_chance = -np.expm1(-len(use) / n_members * frequencies)
    log_lift = np.log(np.maximum(share, 1e-12) / np.maximum((by_chance + in_other_senses) / 2, 1e-12))

    words: list[int] = []
    undescribed = np.ones(len(is_member))
    for _ in range(_WORDS):
        gains = np.bincount(near, undescribed[use], n_words) * log_lift
        gains[words] = 0
        if gains.max(initial=0) <= 0:
            break
        words.append(int(gains.argmax()))
        undescribed[use[near == words[-1]]] /= 2
    return words


def _examples(text: Windows, positions: np.ndarray, uses: np.ndarray) -> list[int]:
    """A typical use from each of the sense's main parts, largest first, and from different documents if possible."""
    k = min(_EXAMPLES, len(positions))
    centres = clusters.k_means(uses, np.ones(len(uses), np.float32), k, 2, np.random.default_rng(0))
    cosines = uses @ centres.T
    part_sizes = np.bincount(cosines.argmax(axis=1), minlength=k)
    typical = uses @ uses.mean(axis=0)
    documents = text.documents(positions)
    chosen: list[int] = []
    for part in largest(part_sizes, k):
        scores = cosines[:, part] + typical - 10 * np.isin(documents, documents[chosen])
        scores[chosen] = -np.inf
        chosen.append(int(scores.argmax()))
    return positions[chosen].tolist()


def _main_topics(by_topic: np.ndarray, sense: int) -> list[int]:
    """The topics whose tokens of the word are mostly in this sense, by their number. There is at least one."""
    own = by_topic[sense]
    is_mostly = (by_topic.argmax(axis=0) == sense) & (own > 0)
    is_mostly[own.argmax()] = True
    return largest(np.where(is_mostly, own, -np.inf), len(own)).tolist()
