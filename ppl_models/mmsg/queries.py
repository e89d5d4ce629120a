"""Questions of the form "given this word, and these around it, which other word is near?"."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import as_index, locate
from ppl_models.data.labelled import require_columns

_FEWEST_DOCUMENTS = 30
_PASSAGE = 200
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
        contexts = [()] * len(known) if contexts is None else list(contexts)
        if len(contexts) != len(known) or any(isinstance(c, str) or not isinstance(c, Iterable) for c in contexts):
            raise DataError(
                f"`contexts` needs one list of words for each of the {len(known)} input words, "
                "as in `predict(['bank', 'bill'], contexts=[['river'], ['veto', 'senate']])`."
            )
        contexts = [list(context) for context in contexts]
        flat = as_index(word for context in contexts for word in context)
        query = np.repeat(np.arange(len(known)), [len(context) for context in contexts])
        found = vocabulary.get_indexer(flat)
        if (found < 0).any():
            report(f"Context words that the fit has not seen are left out: {preview(flat[found < 0].unique())}.")
        return cls(known, _counts(query[found >= 0], found[found >= 0], (len(known), len(vocabulary))))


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
    targets = vocabulary.get_indexer(table["target"])
    lines = np.flatnonzero((targets >= 0) & table["word"].isin(vocabulary))
    if len(lines) < len(table):
        report(f"{len(table) - len(lines):,} queries have a word or target unknown to the fit, and are left out.")
    contexts = [c.split() if isinstance(c, str) else c for c in table["context"].iloc[lines]]
    return Queries.from_labels(vocabulary, table["word"].iloc[lines], contexts), targets[lines], lines


def hold_out(text: Windows, share: float, rng: np.random.Generator) -> tuple[Windows, Windows, np.ndarray]:
    """Split whole documents, or passages where documents are few: (train, held out, which tokens train)."""
    offsets = text.offsets
    if len(offsets) <= _FEWEST_DOCUMENTS:
        offsets = np.union1d(offsets, np.arange(0, offsets[-1], _PASSAGE))
    lengths = np.diff(offsets)
    is_training = rng.permutation(len(lengths)) >= max(round(share * len(lengths)), 1)

    def part(chosen: np.ndarray) -> Windows:
        tokens = text.tokens[np.repeat(chosen, lengths)]
        return Windows(tokens, np.r_[0, np.cumsum(lengths[chosen])], text.radius, text.n_words)

    return part(is_training), part(~is_training), np.repeat(is_training, lengths)


def token_queries(text: Windows) -> Iterator[tuple[np.ndarray, Queries]]:
    """Every token with its whole context, some thousands at a time: (positions, queries)."""
    for start in range(0, len(text.tokens), _TOKENS_AT_ONCE):
        positions = np.arange(start, min(start + _TOKENS_AT_ONCE, len(text.tokens)))
        yield positions, Queries.from_slots(text.tokens[positions], text.contexts(positions), text.n_words)
