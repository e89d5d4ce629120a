"""Documents as compact arrays of word numbers, with their text and metadata."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import accumulate, count, pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import as_index, locate, unique_labels
from ppl_models.core.views import Viewable
from ppl_models.data.alignment import token_end, token_starts
from ppl_models.data.interactions import Interactions
from ppl_models.data.labelled import join_table
from ppl_models.data.splits import split_positions
from ppl_models.data.tokenize import spelling, tokenize
from ppl_models.storage.records import saved_as

START_TAG = "<start>"
C = TypeVar("C", bound="Corpus")


class _Document(NamedTuple):
    id: Hashable
    words: Sequence[Hashable]
    text: str
    starts: Iterable[int]


@saved_as(
    "corpus",
    tokens="_tokens",
    offsets="_offsets",
    texts="_texts",
    lengths_read="_lengths_read",
    starts="_starts",
    token_covariates="_token_covariates",
)
class Corpus(Viewable):
    """Tokenised documents. Words that are dropped close up, and a window never crosses documents.

    Args:
        documents: lists of tokens, as a list, a generator, or a dict or Series of id -> tokens.
        metadata: a DataFrame indexed by document id, or columns with one value for each document.
        min_count: words seen fewer times than this are dropped.
        stop_words: words to drop.
        tags: a tag, such as the part of speech, for each token, laid out as `documents` is. The tag of the
            word before, taken before any word is dropped, becomes each token's covariate.

    Example:
        >>> ppl.Corpus({"a": ["tax", "tea"], "b": ["tea"]}, metadata={"year": [1790, 1800]})
        Corpus(2 documents, 3 tokens, 2 words)
    """

    ids: pd.Index
    vocabulary: pd.Index
    metadata: pd.DataFrame
    _tokens: np.ndarray  # positions in the vocabulary, one document after another
    _offsets: np.ndarray  # document d is _tokens[_offsets[d]:_offsets[d + 1]]
    _texts: list[str]
    _lengths_read: np.ndarray  # each document's tokens before any was dropped
    _starts: np.ndarray  # where each token begins in its document's text
    _token_covariates: pd.DataFrame

    def __init__(
        self,
        documents: Any,
        metadata: Any = None,
        min_count: int = 1,
        *,
        stop_words: Iterable[Hashable] | None = None,
        tags: Any = None,
    ) -> None:
        documents = (_from_tokens(*pair) for pair in _by_id(documents))
        self._read(documents, metadata, min_count, _word_list(stop_words), tags)

    @classmethod
    def from_texts(
        cls,
        texts: Any,
        metadata: Any = None,
        min_count: int = 5,
        stop_words: Iterable[str] | None = None,
        tokenizer: Callable[[str], Iterable[str]] | None = None,
    ) -> Self:
        """Tokenise raw text.

        Args:
            texts: strings, as a list, a generator, or a dict or Series of id -> text.
            metadata, min_count: as for `Corpus`.
            stop_words: words to drop. Nothing is a stop word unless it is listed.
            tokenizer: a function from a text to its words. The default lowers case, and keeps "don't", "U.S." and
                "9/11" whole.

        Returns:
            A document for each text.

        Example:
            >>> list(ppl.Corpus.from_texts(["The U.S. doesn't tax tea."], min_count=1, stop_words=["the"]))
            [['u.s.', "doesn't", 'tax', 'tea']]
        """
        stop = _word_list(stop_words)

        def document(name: Hashable, text: str) -> _Document:
            if not isinstance(text, str):
                raise DataError(
                    f"Document {name!r} is {text!r:.40}, not a string. Use '' for a missing text, "
                    "and `Corpus(...)` for lists of tokens."
                )
            if tokenizer is not None:
                tokens = _from_tokens(name, tokenizer(text)).words
                return _Document(name, tokens, text, token_starts(text, tokens))
            words, starts = tokenize(text)
            return _Document(name, words, text, starts)

        corpus = cls.__new__(cls)
        documents = (document(*pair) for pair in _by_id(texts))
        corpus._read(documents, metadata, min_count, stop if tokenizer else map(spelling, stop), None)
        return corpus

    @property
    def n_tokens(self) -> int:
        """The length of all the documents together."""
        return len(self._tokens)

    @property
    def counts(self) -> pd.Series:
        """How often each word occurs."""
        return pd.Series(np.bincount(self._tokens, minlength=len(self.vocabulary)), self.vocabulary, name="count")

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[list[Any]]:
        """Each document's tokens."""
        words = self.vocabulary.to_numpy()
        return (words[self._tokens[start:stop]].tolist() for start, stop in pairwise(self._offsets))

    def __repr__(self) -> str:
        return f"Corpus({len(self):,} documents, {self.n_tokens:,} tokens, {len(self.vocabulary):,} words)"

    def select(self, ids: Iterable[Hashable]) -> Self:
        """Take some documents.

        Args:
            ids: their ids, in the order wanted.

        Returns:
            A corpus of those documents, and of the words that occur in them.
        """
        chosen = locate(self.ids, ids, "document")
        part = take_documents(self, chosen, unique_labels(self.ids[chosen], "documents"))
        return restrict(part, part.vocabulary[part.counts.to_numpy() > 0])

    def split(self, test: float = 0.1, seed: int = 0) -> tuple[Self, Self]:
        """Split the documents at random into training and test text.

        Args:
            test: the share of documents to hold out.
            seed: the same seed gives the same split.

        Returns:
            The training corpus and the test corpus.
        """
        train, held_out = split_positions(len(self), test, seed, "documents")
        return self.select(self.ids[train]), self.select(self.ids[held_out])

    def to_interactions(self) -> Interactions:
        """Count each word in each document.

        Returns:
            A row for each document and an item for each word, with the metadata as covariates.
        """
        parts = np.ones(self.n_tokens), self._tokens.copy(), self._offsets.copy()
        matrix = sparse.csr_array(parts, shape=(len(self), len(self.vocabulary)))
        matrix.sum_duplicates()
        return Interactions(matrix, self.ids, self.vocabulary, self.metadata)

    def summary(self) -> pd.Series:
        """What to know before a fit.

        Returns:
            The corpus's size, how many tokens were dropped, its odd documents, and its metadata.
        """
        lengths = np.diff(self._offsets)
        gaps = self.metadata.isna().sum()
        facts = {
            "documents": len(self),
            "tokens": self.n_tokens,
            "words": len(self.vocabulary),
            "tokens dropped": int(self._lengths_read.sum()) - self.n_tokens,
            "empty documents": int(np.sum(lengths == 0)),
            "one-word documents": int(np.sum(lengths == 1)),
            "longest document": int(lengths.max(initial=0)),
            "metadata": list(self.metadata),
            "missing metadata": gaps[gaps > 0].to_dict(),
        }
        return pd.Series(facts, dtype=object)

    def _facts(self) -> dict[str, object]:
        return {**self.summary(), "most frequent": preview(self.counts.nlargest(10).index, 10)}

    def _read(
        self, documents: Iterable[_Document], metadata: Any, min_count: int, stop: Iterable[str], tags: Any
    ) -> None:
        numbers: dict[Hashable, int] = defaultdict(count().__next__)
        ids, offsets = [], [0]
        tokens, starts = array("i"), array("i")  # four bytes for each number, where a list takes eight or more
        self._texts = []
        for document in documents:
            ids.append(document.id)
            self._texts.append(document.text)
            tokens.extend(map(numbers.__getitem__, document.words))
            starts.extend(document.starts)
            offsets.append(len(tokens))
        self.ids = unique_labels(ids, "documents")
        self.vocabulary = unique_labels(numbers, "words")
        self.metadata = join_table(metadata, self.ids, "metadata")
        self._tokens, self._starts, self._offsets = np.asarray(tokens), np.asarray(starts), np.array(offsets)
        self._lengths_read = np.diff(offsets)
        self._token_covariates = pd.DataFrame(index=pd.RangeIndex(len(tokens)))
        if tags is not None:
            self._token_covariates["previous_tag"] = _previous_tags(tags, self.ids, self._lengths_read)

        counts = self.counts
        counts = counts[(counts >= min_count) & ~counts.index.isin(list(stop))]
        if tokens and counts.empty:
            raise DataError(f"No word is left with min_count={min_count}. Lower it, or add more text.")
        most_frequent_first = counts.sort_values(ascending=False, kind="stable").index
        vars(self).update(vars(restrict(self, most_frequent_first)))
        empty = self.ids[np.diff(self._offsets) == 0]
        if len(empty):
            report(f"These documents have no word left, and their results will be NaN: {preview(empty)}.")


def restrict(corpus: C, vocabulary: pd.Index) -> C:
    """The same documents, numbered by `vocabulary` and without the words that it lacks."""
    numbers = vocabulary.get_indexer(corpus.vocabulary).astype(np.int32)
    positions = np.flatnonzero((numbers >= 0)[corpus._tokens])
    part = _take_tokens(corpus, positions, np.searchsorted(positions, corpus._offsets))
    part._tokens = numbers[part._tokens]
    part.vocabulary = vocabulary
    return part


def take_documents(corpus: C, chosen: np.ndarray, ids: pd.Index) -> C:
    """The documents at these positions, which may repeat, under new ids and with the whole vocabulary."""
    lengths = np.diff(corpus._offsets)[chosen]
    offsets = np.r_[0, np.cumsum(lengths)]
    shifts = corpus._offsets[chosen] - offsets[:-1]  # from a document's new place to its old one
    part = _take_tokens(corpus, np.arange(offsets[-1]) + np.repeat(shifts, lengths), offsets)
    part.ids = ids
    part.metadata = corpus.metadata.iloc[chosen].set_axis(ids)
    part._texts = [corpus._texts[d] for d in chosen]
    part._lengths_read = corpus._lengths_read[chosen]
    return part


def _take_tokens(corpus: C, positions: np.ndarray, offsets: np.ndarray) -> C:
    part = copy(corpus)
    part._tokens = corpus._tokens[positions]
    part._starts = corpus._starts[positions]
    part._offsets = offsets
    columns = {name: column.array[positions] for name, column in corpus._token_covariates.items()}
    part._token_covariates = pd.DataFrame(columns, pd.RangeIndex(len(positions)))
    return part


def known_words(corpus: Corpus, vocabulary: pd.Index) -> Corpus:
    """New text in a fit's vocabulary. What is left out is reported."""
    require_corpus(corpus)
    known = restrict(corpus, vocabulary)
    if lost := corpus.n_tokens - known.n_tokens:
        words = corpus.vocabulary[~corpus.vocabulary.isin(vocabulary)]
        report(f"{lost:,} of {corpus.n_tokens:,} tokens are unknown to the fit, and left out: {preview(words)}.")
    return known


def require_corpus(corpus: object) -> None:
    if not isinstance(corpus, Corpus):
        raise DataError(
            f"Expected a Corpus, not {type(corpus).__name__}. "
            "Build one with `Corpus(token_lists)` or `Corpus.from_texts(texts)`."
        )


def windows(corpus: Corpus, radius: int) -> Windows:
    """The corpus as the engines take it."""
    return Windows(corpus._tokens, corpus._offsets, radius, len(corpus.vocabulary))


def token_covariates(corpus: Corpus, metadata: Iterable[Hashable]) -> pd.DataFrame:
    """A line for each token, indexed by its document: its own covariates and these metadata columns."""
    documents = np.repeat(np.arange(len(corpus)), np.diff(corpus._offsets))
    table = corpus.metadata[list(metadata)].iloc[documents]
    return table.assign(**{name: column.array for name, column in corpus._token_covariates.items()})


def passage(corpus: Corpus, position: int, radius: int) -> tuple[Hashable, str]:
    """The document that a token is in, and the user's own text around it, with the token between double asterisks."""
    d = int(np.searchsorted(corpus._offsets, position, side="right")) - 1
    text = corpus._texts[d]

    def start_of(token: int) -> int:
        return int(corpus._starts[token]) if token < corpus._offsets[d + 1] else len(text)

    first = start_of(position - radius) if position - radius > corpus._offsets[d] else 0
    start = start_of(position)
    end = token_end(text, start, corpus.vocabulary[corpus._tokens[position]], start_of(position + 1))
    marked = f"{text[first:start]}**{text[start:end]}**{text[end : start_of(position + radius + 1)]}"
    return corpus.ids[d], " ".join(marked.split())


def _by_id(documents: Any) -> Iterable[tuple[Hashable, Any]]:
    if isinstance(documents, str | bytes | pd.DataFrame) or not isinstance(documents, Iterable):
        raise DataError(
            f"Expected a collection of documents, not one {type(documents).__name__}. "
            "For raw text, use `Corpus.from_texts([text, ...])`."
        )
    return documents.items() if isinstance(documents, Mapping | pd.Series) else enumerate(documents)


def _word_list(stop_words: Iterable[Any] | None) -> list[Any]:
    if isinstance(stop_words, str):
        raise DataError(f"`stop_words` must be a list of words, not the string {stop_words!r}.")
    return [] if stop_words is None else list(stop_words)


def _from_tokens(name: Hashable, tokens: Any) -> _Document:
    if isinstance(tokens, str | bytes | set | frozenset) or not isinstance(tokens, Iterable):
        raise DataError(
            f"Document {name!r} is {tokens!r:.40}, not a list of tokens. For raw text, use `Corpus.from_texts`."
        )
    words = list(tokens)
    spelt = [str(word) for word in words]
    starts = list(accumulate((len(word) + 1 for word in spelt), initial=0))[:-1]
    return _Document(name, words, " ".join(spelt), starts)


def _previous_tags(tags: Any, ids: pd.Index, lengths: np.ndarray) -> pd.Categorical:
    given = {name: _from_tokens(name, sequence).words for name, sequence in _by_id(tags)}
    keys = ids if isinstance(tags, Mapping | pd.Series) else range(len(ids))
    if len(given) != len(ids):
        raise DataError(f"`tags` has {len(given):,} documents, and the corpus {len(ids):,}. They must match.")
    previous = []
    for name, key, length in zip(ids, keys, lengths, strict=True):
        sequence = given.get(key, ())
        if len(sequence) != length:
            raise DataError(f"Document {name!r} has {length} tokens but {len(sequence)} tags. Give one to each.")
        previous += [START_TAG, *sequence][:-1]
    return pd.Categorical(as_index(previous))
