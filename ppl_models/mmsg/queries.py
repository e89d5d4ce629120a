"""Questions of the form "given this word, and these around it, which other word is near?"."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable, is_list_like
from scipy import sparse

from ppl_inference.runtime.progress import tracked
from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import as_index, locate
from ppl_models.data.corpus import Corpus
from ppl_models.data.labelled import as_pandas, join_table, require_columns

_TOKENS_AT_ONCE = 8192


@dataclass(frozen=True)
class Queries:
    words: np.ndarray  # (n,)
    contexts: sparse.csr_array  # (n, n_words) counts

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, part: Any) -> Self:
        return type(self)(self.words[part], self.contexts[part])

    def without_context(self) -> Self:
        return type(self)(self.words, sparse.csr_array(self.contexts.shape, dtype=np.float32))

    def cues(self, context_weight: float | None = None) -> sparse.csr_array:
        """(n, n_words): 1 for the input word, plus `context_weight`, by default 1, for each context word."""
        own = _counts(np.arange(len(self)), self.words, self.contexts.shape)
        return own + np.float32(1 if context_weight is None else context_weight) * self.contexts

    @classmethod
    def from_slots(cls, words: np.ndarray, slots: np.ndarray, n_words: int) -> Self:
        """`slots` is (n, width), with -1 where there is no word."""
        query, slot = np.nonzero(slots >= 0)
        return cls(words, _counts(query, slots[query, slot], (len(words), n_words)))

    @classmethod
    def from_labels(cls, vocabulary: pd.Index, words: Iterable[Hashable], contexts: Any) -> Self:
        """An unknown input word is an error. Unknown context words are reported and left out."""
        known = locate(vocabulary, words, "word")
        contexts = [[]] * len(known) if contexts is None else _word_lists(contexts, len(known))
        flat = as_index(word for context in contexts for word in context)
        query = np.repeat(np.arange(len(known)), [len(context) for context in contexts])
        found = vocabulary.get_indexer(flat)
        if (found < 0).any():
            report(f"Context words that the fit has not seen are left out: {preview(flat[found < 0].unique())}.")
        return cls(known, _counts(query[found >= 0], found[found >= 0], (len(known), len(vocabulary))))

    @classmethod
    def of_one(cls, vocabulary: pd.Index, word: Hashable, context: Any) -> Self:
        """From the arguments `word` and `context`."""
        words = [] if context is None else _word_list(context)
        if words is None:
            raise DataError(f"`context` must be a list of words, as in `['river', 'shore']`, not {context!r:.60}.")
        return cls.from_labels(vocabulary, [word], [words])


def pair_with_contexts(words: Any, contexts: Any) -> tuple[pd.Index, Any]:
    """The arguments of `predict`, in one order."""
    words = as_pandas(words)
    contexts = as_pandas(contexts)
    if isinstance(words, str):
        words = [words]
        contexts = contexts if contexts is None or _holds_lists(contexts) else [contexts]
    if _holds_lists(words) or isinstance(words, pd.DataFrame | Corpus) or not isinstance(words, Iterable):
        raise TypeError(f"`words` must be a list of words, not {words!r:.60}. Their contexts go in `contexts`.")
    index = as_index(words)
    if isinstance(contexts, Mapping | pd.Series):
        contexts = _join_contexts(contexts, index, words.index if isinstance(words, pd.Series) else None)
    return index, contexts


def _holds_lists(given: Any) -> bool:
    return isinstance(given, Mapping) and any(map(is_list_like, given.values()))


def _join_contexts(contexts: Any, words: pd.Index, word_ids: pd.Index | None) -> pd.Series:
    """By the ids of the words where they have some, or by the words themselves."""
    is_column = isinstance(contexts, pd.Series)
    if not is_column:
        contexts = pd.Series(list(contexts.values()), as_index(contexts), dtype=object)
    has_words = not isinstance(contexts.index, pd.RangeIndex) and contexts.index.isin(words).any()
    if word_ids is not None and (contexts.index.isin(word_ids).any() or not has_words):
        ids = as_index(word_ids)
    elif has_words or not is_column:
        ids = words
    else:
        return contexts  # beside a plain list of words, which has no ids to join it by
    joined = contexts if as_index(contexts.index).equals(ids) else join_table(contexts, ids, "contexts").iloc[:, 0]
    if joined.isna().any():
        raise DataError(f"`contexts` has nothing for {preview(ids[joined.isna()])}. Give `[]` for no context.")
    return joined


def _word_list(context: Any) -> list[Hashable] | None:
    """None for what is not a list of words."""
    context = as_pandas(context)
    if not is_list_like(context) or isinstance(context, pd.DataFrame):
        return None
    words = list(context)
    return words if all(map(is_hashable, words)) else None


def _word_lists(contexts: Any, n_words: int) -> list[Any]:
    lists = [_word_list(context) for context in contexts] if is_list_like(contexts) else [None]
    if len(lists) != n_words or None in lists:
        raise DataError(
            f"`contexts` needs one list of words for each of the {n_words} input words, "
            "as in `predict(['bank', 'bill'], contexts=[['river'], ['veto', 'senate']])`."
        )
    return lists


def _counts(query: np.ndarray, word: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(query), np.float32), (query, word)), shape=shape)


def sample_queries(text: Windows, n: int, rng: np.random.Generator) -> tuple[Queries, np.ndarray, np.ndarray]:
    """Up to `n` tokens, each with one context word hidden: the queries, their targets and their documents."""
    lengths = np.diff(text.offsets)
    positions = np.flatnonzero(np.repeat(lengths > 1, lengths))
    positions = np.sort(rng.choice(positions, min(n, len(positions)), replace=False))
    slots = text.contexts(positions)
    queries = np.arange(len(positions))
    hidden = np.argmax(np.where(slots >= 0, rng.random(slots.shape), -1), axis=1)  # a random slot that has a word
    targets = slots[queries, hidden]
    slots[queries, hidden] = -1
    return Queries.from_slots(text.tokens[positions], slots, text.n_words), targets, text.documents(positions)


def read_queries(table: pd.DataFrame, vocabulary: pd.Index) -> tuple[Queries, np.ndarray, np.ndarray]:
    """From columns word, target and context: the queries that can be asked, their targets and their lines."""
    require_columns(table, ["word", "target", "context"], "the queries")
    for column in ("word", "target"):
        if not all(map(is_hashable, table[column])):
            raise DataError(f"The queries' column {column!r} needs one word in each line. Use `explode({column!r})`.")
    targets = vocabulary.get_indexer(table["target"])
    lines = np.flatnonzero((targets >= 0) & table["word"].isin(vocabulary))
    if len(lines) < len(table):
        report(f"{len(table) - len(lines):,} queries have a word or target unknown to the fit, and are left out.")
    contexts = [c.split() if isinstance(c, str) else c for c in table["context"].iloc[lines].astype(object).fillna("")]
    return Queries.from_labels(vocabulary, table["word"].iloc[lines], contexts), targets[lines], lines


def token_queries(text: Windows) -> Iterator[tuple[np.ndarray, Queries]]:
    """Every token with its whole context, some thousands at a time: (positions, queries)."""
    for start in tracked(range(0, len(text.tokens), _TOKENS_AT_ONCE), "Topics of tokens", "batches"):
        positions = np.arange(start, min(start + _TOKENS_AT_ONCE, len(text.tokens)))
        yield positions, Queries.from_slots(text.tokens[positions], text.contexts(positions), text.n_words)
