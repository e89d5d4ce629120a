"""The words whose senses the page has. A word's senses take up to a few seconds to find, so those words are few."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import pandas as pd

from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError, quietly
from ppl_models.core.labels import largest
from ppl_models.explorer.columns import Column
from ppl_models.explorer.plain import Record, number, series
from ppl_models.explorer.quotations import quotation
from ppl_models.explorer.source import Source
from ppl_models.meaning.concordance import sense_labels
from ppl_models.meaning.groups import Grouping
from ppl_models.meaning.shares import UsesBySense

_MOST_SENSES = 5  # the default of `fit.senses`
# The time that a word takes is counted in uses: one for each that is clustered, and some for what does not vary.
_BUDGET, _MOST_CLUSTERED, _OVERHEAD = 30_000, 2000, 60
_USES_FOR_ONE_CLUSTERED = 30  # that take as long to label
_PART_OF_VOCABULARY, _FEWEST_WORDS = 0.1, 5
_ENOUGH_USES = 60
_FREQUENCY_POWER = 0.2  # how much a frequent word is preferred
_MOST_CANDIDATES = 5000
_MAIN_TOPICS = 20


def choose_words(source: Source, asked: list[int], n: int | None) -> list[int]:
    """Words, besides those `asked`, that are likely to have several senses: `n`, or as many as the budget allows."""
    if n == 0:
        return []
    counts = source.space.word_counts
    is_candidate = counts > 0
    is_candidate[asked] = False
    candidates = largest(np.where(is_candidate, counts, -np.inf), max(_MOST_CANDIDATES, n or 0))
    promise = np.array([_division(source, word) for word in candidates]) * counts[candidates] ** _FREQUENCY_POWER
    is_rare = counts[candidates] < _ENOUGH_USES
    is_figure = np.array([not any(map(str.isalpha, str(word))) for word in source.corpus.vocabulary[candidates]], bool)
    ranked = candidates[np.lexsort((-promise, is_figure, is_rare))]
    if n is None:
        costs = _OVERHEAD + np.minimum(counts[ranked], _MOST_CLUSTERED) + counts[ranked] / _USES_FOR_ONE_CLUSTERED
        affordable = int(np.searchsorted(np.cumsum(costs), _BUDGET))
        n = min(affordable, max(int(_PART_OF_VOCABULARY * len(counts)), _FEWEST_WORDS))
    return ranked[:n].tolist()


def _division(source: Source, word: int) -> float:
    """The variance of a word's topics along their main axis. It is high if they fall into two camps, far apart.

    A vague word's topics are far apart too, but in many directions.
    """
    row = slice(*source.word_topics.indptr[word : word + 2])
    topics, tokens = source.word_topics.indices[row], source.word_topics.data[row]
    main = largest(tokens, _MAIN_TOPICS)
    shares = tokens[main] / tokens.sum()
    directions = source.topic_directions[topics[main]]
    departures = np.sqrt(shares)[:, None] * (directions - np.average(directions, axis=0, weights=shares))
    return float(np.linalg.eigvalsh(departures @ departures.T)[-1])


def sense_records(
    source: Source, spellings: list[str], words: list[int], cited: list[Column], compared: list[Column]
) -> list[Record]:
    """For each word, its senses. Their passages name the columns `cited`, and their shares are by those `compared`."""
    vocabulary = source.corpus.vocabulary
    quote = partial(quotation, source.corpus, cited)
    records = []
    for position in tracked(words, "Senses", "words"):
        word = vocabulary[position]
        table = source.senses(word, n=_MOST_SENSES)
        senses = [
            {
                "share": number(sense.share),
                "tokens": sense.tokens,
                "stability": number(sense.stability),
                "words": [spellings[near] for near in vocabulary.get_indexer(sense.words)],
                "passages": [quote(document, passage, word) for document, passage in sense.examples],
            }
            for sense in table.itertuples()
        ]
        shares = [_shares(source, word, table, column.grouping) for column in compared] if len(table) > 1 else []
        records.append({"word": spellings[position], "senses": senses, "shares": shares})
    return records


def _shares(source: Source, word: Hashable, table: pd.DataFrame, grouping: Grouping) -> list[Record] | None:
    """For each sense, what `senses(word, by).shares` has. None if the word is not in two groups."""
    space = source.space
    senses = source.find_senses(source.corpus.vocabulary.get_loc(word), _MOST_SENSES)
    try:
        uses = UsesBySense.count(space, grouping, senses.word, sense_labels(senses, space), table.index)
    except DataError:
        return None
    with quietly():  # the page marks a group that has no interval
        shares = uses.shares()
    return [series(shares.xs(sense, level=1).reindex(grouping.labels)) for sense in table.index]
