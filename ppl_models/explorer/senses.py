"""The words whose senses the page has, and what it says of those."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd

from ppl_inference.runtime.executors import one_blas_thread, usable_cores
from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError, quietly
from ppl_models.core.labels import largest
from ppl_models.data.text.stop_words import function_words
from ppl_models.explorer.columns import GroupedColumn
from ppl_models.explorer.plain import Record, number, series
from ppl_models.explorer.quotations import Quoter
from ppl_models.explorer.source import FitResults
from ppl_models.words.concordance import describe
from ppl_models.words.groups import Grouping
from ppl_models.words.senses import Senses
from ppl_models.words.shares import UsesBySense

_MOST_SENSES = 5  # the default of `fit.senses`
_MOST_WORDS = 700  # by default
_ENOUGH_USES = 20  # for a word to have senses by default
_MOST_THREADS = 2  # half of the work holds the GIL


def choose_words(source: FitResults, asked: list[int], n: int | None) -> list[int]:
    """The most frequent words besides those `asked`. Stop words and numbers come last."""
    counts = source.space.word_counts
    words = source.corpus.vocabulary
    frequent = largest(np.where(counts > 0, counts, -np.inf), len(counts))
    has_letters = np.array([any(map(str.isalpha, str(word))) for word in words])
    is_content = ~words.isin(function_words(words[frequent])) & (has_letters | ~has_letters.any())
    is_content[asked] = False
    ranked = frequent[np.argsort(~is_content[frequent], kind="stable")]
    if n is None:
        n = min(int(np.sum(is_content & (counts >= _ENOUGH_USES))), _MOST_WORDS)
    return ranked[~np.isin(ranked, asked)][:n].tolist()


@contextmanager
def sense_records(
    source: FitResults, spellings: list[str], words: list[int], quote: Quoter, compared: list[GroupedColumn]
) -> Iterator[Iterable[Record]]:
    """For each word, its senses, with their shares by the columns `compared`. They are found while the caller works."""
    record = partial(_record, source, spellings, quote, compared)
    pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
    try:
        with one_blas_thread():
            yield tracked(pool.map(record, words), "Senses", "words", len(words))
    finally:
        pool.shutdown(cancel_futures=True)


def _record(
    source: FitResults, spellings: list[str], quote: Quoter, compared: list[GroupedColumn], word: int
) -> Record:
    vocabulary = source.corpus.vocabulary
    found = source.find_senses(word, _MOST_SENSES)
    senses = [
        {
            "share": number(sense["share"]),
            "tokens": sense["tokens"],
            "stability": number(sense["stability"]),
            "words": [spellings[vocabulary.get_loc(near)] for near in sense["words"]],
            "passages": [quote(document, passage, vocabulary[word]) for document, passage in sense["examples"]],
        }
        for sense in describe(found, source.space, source.corpus, source.token_topics)
    ]
    shares = [_shares(source, found, column.grouping) for column in compared if len(senses) > 1]
    return {"word": spellings[word], "senses": senses, "shares": shares}


def _shares(source: FitResults, senses: Senses, grouping: Grouping) -> list[Record] | None:
    """For each sense, what `senses(word, by).shares` has. None if the word is not in two groups."""
    try:
        uses = UsesBySense.count(source.space, grouping, senses.word, senses.labels, pd.RangeIndex(len(senses)))
    except DataError:
        return None
    with quietly():  # the page marks a group that has no interval
        return series(uses.shares(), grouping.labels)
