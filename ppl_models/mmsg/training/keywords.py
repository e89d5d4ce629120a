"""Keywords: from what the user wrote to words of the vocabulary, and from those to a prior."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.gibbs.counts import MAX_PRIOR
from ppl_inference.gibbs.start import passages
from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import as_index, one_or_many
from ppl_models.data.corpus import Corpus, reading_of
from ppl_models.data.labelled import as_pandas
from ppl_models.data.text.documents import Reading, as_pattern, as_token
from ppl_models.data.text.phrases import JOINER

Keywords = dict[str, tuple[Hashable, ...]]  # by the topic's name

_WEIGHT = 5  # times a keyword's count
_PASSAGE = 20  # tokens
_WILDCARDS = {"*": ".*", "?": "."}


def as_keywords(keywords: Any, n_topics: int) -> Keywords | None:
    """Check the argument `keywords`. A Series may have a line for each word, under a name that repeats."""
    if keywords is None:
        return None
    wanted = "`keywords` must be a dict from a topic's name to a list of words, as in `{'energy': ['oil', 'gas']}`"
    if not isinstance(keywords, Mapping | pd.Series) or not all(isinstance(name, str) for name in keywords.keys()):  # noqa: SIM118
        raise TypeError(f"{wanted}, not {keywords!r:.60}.")
    lists: dict[str, list[Any]] = {}
    for name, words in keywords.items():
        if isinstance(as_pandas(words), Mapping | pd.DataFrame):
            raise DataError(
                f"{wanted}, and {name!r} has a table or a dict. Put its words in one list, or name its parts."
            )
        lists.setdefault(str(name), []).extend(one_or_many(as_pandas(words)))
    if bad := [name for name, words in lists.items() if not words or not all(map(pd.api.types.is_hashable, words))]:
        raise ValueError(f"{wanted}. See {preview(bad)}.")
    if len(lists) > n_topics:
        raise ValueError(f"`keywords` names {len(lists)} topics, and the model has {n_topics}. Raise `topics`.")
    return {name: tuple(dict.fromkeys(words)) for name, words in lists.items()} or None


def keywords_in(corpus: Corpus, keywords: Mapping[str, Any] | None) -> Keywords:
    """For each named topic, the words of the vocabulary that its keywords stand for."""
    found = {}
    for name, given in (keywords or {}).items():
        matches = {keyword: _matches(keyword, corpus.vocabulary, reading_of(corpus)) for keyword in given}
        found[name] = tuple(dict.fromkeys(word for words in matches.values() for word in words))
        if unmatched := [keyword for keyword, words in matches.items() if not words]:
            lacking = f"The corpus lacks the keywords {preview(unmatched, 20)} of {name!r}"
            advice = "Look at its `vocabulary`, its `min_count` and its `phrases`."
            if not found[name]:
                raise DataError(f"{lacking}, which has no others. {advice}")
            report(f"{lacking}, so they are left out. {advice}")
    return found


def _matches(keyword: Hashable, vocabulary: pd.Index, how: Reading) -> list[Hashable]:
    """The keyword as it is written, or else every word that its wildcards allow, or else as the text was prepared."""
    if keyword in vocabulary:
        return [keyword]
    if not isinstance(keyword, str):
        return []
    if _WILDCARDS.keys() & set(keyword):
        pattern = re.compile(
            "".join(_WILDCARDS.get(x) or re.escape(x) for x in as_pattern(keyword, how)), re.IGNORECASE
        )
        return [word for word in vocabulary if pattern.fullmatch(str(word))]
    by_default = as_token(keyword, Reading("default", []))
    spellings: tuple[Hashable, ...] = as_token(keyword, how), JOINER.join(keyword.split()), by_default
    return [word for word in spellings if word in vocabulary][:1]


def keyword_positions(words: Keywords, vocabulary: pd.Index) -> list[np.ndarray]:
    """For each named topic, where its words are."""
    return [np.unique(vocabulary.get_indexer(as_index(own))) for own in words.values()]


def keyword_prior(positions: list[np.ndarray], word_counts: np.ndarray, n_topics: int) -> sparse.csr_array:
    """(words, topics): what keywords add to the prior of their memberships."""
    words = np.concatenate([np.empty(0, int), *positions])
    topics = np.repeat(np.arange(len(positions)), list(map(len, positions)))
    values = np.minimum(_WEIGHT * word_counts[words], MAX_PRIOR / 2).astype(np.float32)
    return sparse.csr_array((values, (words, topics)), shape=(len(word_counts), n_topics))


def added_prior(
    positions: list[np.ndarray], word_counts: np.ndarray, unrelated: np.ndarray | None, alpha: np.ndarray
) -> sparse.csr_array:
    """(words, topics): `keyword_prior`, less all of `alpha` where a word is kept out of a topic."""
    added = keyword_prior(positions, word_counts, len(alpha))
    if unrelated is None:
        return added
    word, topic = np.nonzero(unrelated)
    return added - sparse.csr_array((alpha[topic].astype(np.float32), (word, topic)), added.shape)


def unrelated_words(text: Windows, positions: list[np.ndarray]) -> np.ndarray:
    """(words, named topics): whether a word's passages are less like those of the keywords than the average passage is.

    Such a word is kept out of that topic. Keywords alone would not hold it: they are a few tokens, and a whole theme
    that lacked a topic would outweigh them.
    """
    offsets = passages(text, _PASSAGE).offsets
    lengths = np.diff(offsets)
    parts = np.ones(len(text.tokens), np.float32), text.tokens, offsets
    counts = sparse.csr_array(parts, shape=(len(lengths), text.n_words))
    uses = np.bincount(text.tokens, minlength=text.n_words)
    frequency = np.maximum(uses, 1) / len(text.tokens)
    is_unrelated = np.zeros((text.n_words, len(positions)), bool)
    for k, keywords in enumerate(positions):
        beside_keywords = counts.T @ (counts @ np.isin(np.arange(text.n_words), keywords))
        excess = np.maximum(beside_keywords / max(beside_keywords.sum(), 1) - frequency, 0) / np.sqrt(frequency)
        likeness = counts @ excess / lengths
        is_unrelated[:, k] = counts.T @ likeness < uses * np.average(likeness, weights=lengths)
        is_unrelated[keywords, k] = False
    return is_unrelated
