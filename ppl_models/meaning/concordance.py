"""Senses as tables that a reader can check: every use with its passage, and each sense's words and examples."""

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.runtime.progress import tracked
from ppl_inference.windows import Windows
from ppl_models.core.labels import largest
from ppl_models.data.corpus import Corpus, passage, uncut, windows
from ppl_models.meaning import clusters
from ppl_models.meaning.senses import Senses, nearby_words
from ppl_models.meaning.space import WordSpace

_PASSAGE_RADIUS = 7  # kept words on each side
_WORDS, _EXAMPLES = 8, 3
_NEAR = 0.17  # the weight of a word ten places away


def concordance(senses: Senses, corpus: Corpus, known: Corpus) -> pd.DataFrame:
    """The uses in `corpus`. `known` is the same text in the vocabulary of the senses."""
    corpus = corpus if known.vocabulary[senses.word] in corpus.vocabulary else uncut(corpus)
    text, own_text = windows(known, 0), windows(corpus, 0)
    probabilities = senses.probabilities(senses.uses(text, np.flatnonzero(text.tokens == senses.word)))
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


def sense_labels(senses: Senses, space: WordSpace) -> np.ndarray:
    """The sense of each of the word's tokens in the training text."""
    return senses.probabilities(senses.uses(space.text, space.positions(senses.word))).argmax(axis=1)


def sense_table(senses: Senses, space: WordSpace, corpus: Corpus, token_topics: np.ndarray) -> pd.DataFrame:
    positions = space.positions(senses.word)
    uses = senses.uses(space.text, positions)
    labels = senses.probabilities(uses).argmax(axis=1)
    is_near = sparse.csr_array(nearby_words(space.text, positions) > _NEAR, dtype=float)
    by_topic = clusters.overlap_table(labels, token_topics[positions].astype(int))
    rows = []
    for sense in range(len(senses)):
        is_member = labels == sense
        examples = _examples(space.text, positions[is_member], uses[is_member])
        rows.append(
            {
                "share": is_member.mean(),
                "tokens": int(is_member.sum()),
                "words": list(corpus.vocabulary[_describing_words(is_near, is_member, space.word_counts)]),
                "examples": [passage(corpus, position, _PASSAGE_RADIUS) for position in examples],
                "topics": _main_topics(by_topic, sense),
                "stability": senses.stability[sense],
            }
        )
    return pd.DataFrame(rows).rename_axis("sense")


def _describing_words(is_near: sparse.csr_array, is_member: np.ndarray, word_counts: np.ndarray) -> list[int]:
    """Words that are near many of the sense's uses, and near few others. Each adds to the uses that are described."""
    own = is_near[is_member]
    share = own.mean(axis=0)
    by_chance = -np.expm1(-own.nnz / own.shape[0] * word_counts / word_counts.sum())
    in_other_senses = is_near[~is_member].sum(axis=0) / max((~is_member).sum(), 1)
    log_lift = np.log(np.maximum(share, 1e-12) / np.maximum((by_chance + in_other_senses) / 2, 1e-12))

    words: list[int] = []
    undescribed = np.ones(own.shape[0])
    for _ in range(_WORDS):
        gains = (undescribed @ own) * log_lift
        gains[words] = 0
        if gains.max() <= 0:
            break
        words.append(int(gains.argmax()))
        undescribed[own[:, [words[-1]]].nonzero()[0]] /= 2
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
