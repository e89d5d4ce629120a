"""Documents as compact arrays of word numbers, with their text and metadata."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from copy import copy
from itertools import pairwise
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from ppl_inference.arguments import check_flag, check_type
from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError, preview, quietly, report
from ppl_models.core.labels import as_index, report_alike, stable_order, unique_labels
from ppl_models.core.views import Facts, Viewable
from ppl_models.data.interactions import Interactions
from ppl_models.data.labelled import check_order, chosen_positions, join_table, require_columns
from ppl_models.data.quantities import how_read
from ppl_models.data.side_tables import given_units
from ppl_models.data.splits import held_out
from ppl_models.data.text import documents as reading
from ppl_models.data.text.alignment import token_end
from ppl_models.data.text.documents import Document, Preparation, Reading
from ppl_models.data.text.paragraphs import as_paragraphs
from ppl_models.data.text.phrases import JOINER
from ppl_models.data.text.stop_words import MOST_FREQUENT, stop_words_among
from ppl_models.storage.records import saved_as

C = TypeVar("C", bound="Corpus")


@saved_as(
    "corpus",
    tokens="_tokens",
    offsets="_offsets",
    texts="_texts",
    lengths_read="_lengths_read",
    starts="_starts",
    token_covariates="_token_covariates",
    reading="_reading",
    units="_units",
)
class Corpus(Viewable):
    """Tokenised documents. Words that are dropped close up, and a window never crosses documents.

    Args:
        documents: lists of tokens, as a list, a generator, or a dict or Series of id -> tokens.
        metadata: a DataFrame indexed by document id, or columns with one value for each document.
        min_count: words seen fewer times than this are dropped.
        stop_words, extra_stop_words, phrases: as for `from_texts`. They must be spelt as the tokens are.
        tags: a tag, such as the part of speech, for each token, laid out as `documents` is. The tag of the
            word before, taken before any word is dropped, becomes each token's covariate.
        unit: something, such as the speaker, whose documents belong together. It is a metadata column's name, a Series
            or dict by id, or a list in order. Intervals, splits and refits then keep a unit's documents together.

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
    _reading: Reading
    _units: pd.Index | None = None
    # A file keeps neither of these
    _is_unlabelled = False  # whether the ids are only positions
    _uncut = cast("Corpus | None", None)  # with the words under `min_count`, which a fit to other text may know

    def __init__(
        self,
        documents: Any,
        metadata: Any = None,
        min_count: int = 1,
        *,
        stop_words: Iterable[Hashable] | str | None = None,
        phrases: Iterable[str] | bool | None = None,
        tags: Any = None,
        extra_stop_words: Iterable[Hashable] | None = None,
        unit: Any = None,
    ) -> None:
        preparation = Preparation.checked(min_count, stop_words, phrases, str.split, False, extra_stop_words)
        self._is_unlabelled = not isinstance(documents, pd.Series | Mapping)
        metadata = _by_index_name(metadata, documents)
        documents = (reading.from_tokens(*pair) for pair in reading.each_document(documents))
        self._read(documents, metadata, preparation, tags)
        self._reading = Reading("tokens", stable_order(preparation.stop_words))
        self._units = _read_units(self, unit)

    @classmethod
    def from_texts(
        cls,
        texts: Any,
        metadata: Any = None,
        min_count: int = 5,
        stop_words: Iterable[str] | str | None = None,
        tokenizer: Callable[[str], Iterable[str]] | None = None,
        *,
        phrases: Iterable[str] | bool | None = None,
        paragraphs: bool = False,
        extra_stop_words: Iterable[str] | None = None,
        unit: Any = None,
    ) -> Self:
        """Tokenise raw text.

        Args:
            texts: strings, as a list, a generator, or a dict or Series of id -> text.
            metadata, min_count: as for `Corpus`.
            stop_words: words to drop, or a language, such as "english", for its usual list. The default drops none.
            extra_stop_words: words to drop besides a language's list.
            tokenizer: a function from a text to its words. The default lowers case, and keeps "don't", "U.S." and
                "9/11" whole.
            phrases: a list such as ["health care"], each of which becomes one word, "health_care". True finds them
                in the text. Give new text the training corpus's `phrases`.
            paragraphs: make each paragraph a document. Its id is (the text's id, a number from 0), and its metadata
                are the text's, with that id as "document".
            unit: as for `Corpus`, with one for each text. The default for the paragraphs of several texts is their
                text, and False makes them independent.

        Returns:
            A document for each text or paragraph.

        Example:
            >>> list(ppl.Corpus.from_texts(["The U.S. doesn't tax tea."], min_count=1, stop_words=["the"]))
            [['u.s.', "doesn't", 'tax', 'tea']]
        """
        check_type("tokenizer", tokenizer, Callable | None, "a function from a text to its words")
        check_flag("paragraphs", paragraphs)
        split = tokenizer or reading.default_split
        preparation = Preparation.checked(min_count, stop_words, phrases, split, tokenizer is None, extra_stop_words)
        metadata = _by_index_name(metadata, texts)
        corpus = cls.__new__(cls)
        corpus._is_unlabelled = not isinstance(texts, pd.Series | Mapping)
        texts = reading.each_document(texts)
        if paragraphs:
            texts = list(texts)
            if corpus._is_unlabelled:
                check_order(len(texts), metadata=metadata, unit=unit)
            ids = unique_labels([name for name, _ in texts], "documents")
            texts, metadata = as_paragraphs(texts, metadata)
            if is_list_like(unit):
                unit = given_units(unit, ids).reindex(as_index(metadata["document"])).set_axis(metadata.index)
            elif unit is None and len(ids) > 1:
                unit = "document"
        corpus._read(reading.from_texts(texts, tokenizer, preparation.stop_words), metadata, preparation, None)
        corpus._reading = Reading("own" if tokenizer else "default", stable_order(preparation.stop_words), tokenizer)
        corpus._units = _read_units(corpus, unit)
        return corpus

    @property
    def unit(self) -> pd.Series | None:
        """Each document's unit, or None where the documents are independent."""
        return None if self._units is None else self._units.to_series(self.ids)

    @property
    def phrases(self) -> list[str]:
        """The phrases in the vocabulary, most frequent first, as the argument `phrases` takes them."""
        return _phrases_in(self.vocabulary)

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
            ids: one id, a list of them in the order wanted, or true or false for each document.

        Returns:
            A corpus of those documents, and of the words that occur in them.
        """
        chosen = chosen_positions(self.ids, ids, "document")
        part = take_documents(self, chosen, unique_labels(self.ids[chosen], "documents"))
        return restrict(part, part.vocabulary[part.counts.to_numpy() > 0])

    def split(self, test: float = 0.1, seed: int = 0) -> tuple[Self, Self]:
        """Split the documents at random into training and test text.

        The documents of a `unit` stay together, or else the copies of a document do, so that the test text is new.

        Args:
            test: the share of documents to hold out, or of the units where there are any.
            seed: the same seed gives the same split.

        Returns:
            The training corpus and the test corpus.
        """
        is_test = held_out_documents(self, test, seed)
        return self.select(self.ids[~is_test]), self.select(self.ids[is_test])

    def to_interactions(self) -> Interactions:
        """Count each word in each document.

        Returns:
            A row for each document and an item for each word, with the metadata as covariates, and any unit.
        """
        parts = np.ones(self.n_tokens), self._tokens.copy(), self._offsets.copy()
        matrix = sparse.csr_array(parts, shape=(len(self), len(self.vocabulary)))
        matrix.sum_duplicates()
        return Interactions(matrix, self.ids, self.vocabulary, self.metadata, unit=self.unit)

    def summary(self) -> pd.Series:
        """What to know before a fit.

        Returns:
            The corpus's size, how many tokens were dropped, its odd or repeated documents, how its metadata were read,
            and any stop words among its most frequent words.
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
            "repeated documents": len(self) - copies(self).nunique(),
            "longest document": int(lengths.max(initial=0)),
            "metadata": list(self.metadata),
            "missing metadata": gaps[gaps > 0].to_dict(),
            "metadata read as": how_read(self.metadata),
        }
        if self._units is not None:
            facts["units"] = self._units.nunique()
        if found := stop_words_among(self.counts.nlargest(MOST_FREQUENT).index):
            language, words = found
            facts["stop words"] = (
                f"{preview(words)} are among the most frequent words. `stop_words={language!r}` drops them."
            )
        return Facts(facts, dtype=object)

    def _facts(self) -> dict[str, object]:
        return {**self.summary(), "most frequent": preview(self.counts.nlargest(10).index, 10)}

    def _read(self, documents: Iterable[Document], metadata: Any, preparation: Preparation, tags: Any) -> None:
        text = reading.number(documents, tags)
        text = reading.without_elisions(text, preparation)
        text = reading.with_phrases(text, preparation)
        reading.check_word_order(text)
        self.ids = text.ids
        self.vocabulary = unique_labels(text.words, "words")
        self.metadata = join_to_documents(self, metadata, "metadata")
        self._texts = text.texts
        self._tokens = text.tokens
        self._starts = text.starts
        self._offsets = text.offsets
        self._lengths_read = np.diff(text.offsets)
        self._token_covariates = pd.DataFrame(index=pd.RangeIndex(len(text.tokens)))
        if text.previous_tags is not None:
            self._token_covariates["previous_tag"] = text.previous_tags
        if not text.is_word.all():
            words = np.flatnonzero(text.is_word)
            vars(self).update(vars(_take_tokens(self, words, np.searchsorted(words, text.offsets))))

        counts = self.counts
        counts = counts[(counts > 0) & ~counts.index.isin(preparation.stop_words)]
        if (counts < preparation.min_count).any():
            self._uncut = restrict(self, counts.index)
            self._uncut.metadata = self.metadata[[]]
        counts = counts[counts >= preparation.min_count]
        if len(text.tokens) and counts.empty and not preparation.may_be_empty:
            raise DataError(
                f"No word is left with min_count={preparation.min_count}. Lower it, or add more text. "
                "A fit's `document_topics` also takes raw texts, and keeps every word that it knows."
            )
        most_frequent_first = counts.sort_values(ascending=False, kind="stable").index
        vars(self).update(vars(restrict(self, most_frequent_first)))
        empty = self.ids[np.diff(self._offsets) == 0]
        if len(empty):
            report(f"These documents have no word left, and their results will be NaN: {preview(empty)}.")


def from_documents(documents: Iterable[Document], metadata: Any, preparation: Preparation, tags: Any) -> Corpus:
    """For a reader whose file has its own tokens."""
    corpus = Corpus.__new__(Corpus)
    corpus._read(documents, metadata, preparation, tags)
    corpus._reading = Reading("default", stable_order(preparation.stop_words))
    return corpus


def _read_units(corpus: Corpus, unit: Any) -> pd.Index | None:
    if unit is None or unit is False:
        return None
    if is_list_like(unit):
        if corpus._is_unlabelled and corpus.ids.equals(pd.RangeIndex(len(corpus))):
            check_order(len(corpus), unit=unit)
        values = given_units(unit, corpus.ids)
    else:
        require_columns(corpus.metadata, [unit], "the metadata, where `unit` is looked for")
        values = corpus.metadata[unit]
    if values.isna().any():
        without = preview(values.index[values.isna()])
        raise DataError(f"`unit` is missing for document {without}. Give each one, even if it is alone in it.")
    report_alike(pd.Index(values.unique()), "`unit`")
    return as_index(pd.Index(values))


def with_unit(corpus: C, unit: Any) -> C:
    changed = copy(corpus)
    changed._units = _read_units(corpus, unit)
    return changed


def _by_index_name(metadata: Any, documents: Any) -> Any:
    """A corpus's ids have no name, so metadata that have them as a column are joined while they still do."""
    if not isinstance(documents, pd.Series) or documents.index.name is None:
        return metadata
    return join_table(metadata, unique_labels(documents.index, "documents"), "metadata")


def join_to_documents(corpus: Corpus, table: Any, name: str) -> pd.DataFrame:
    """A line of `table` for each document, with a warning where position and label disagree."""
    if corpus._is_unlabelled and corpus.ids.equals(pd.RangeIndex(len(corpus))):
        check_order(len(corpus), **{name: table})
    return join_table(table, corpus.ids, name)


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
    part._units = None if corpus._units is None else corpus._units[chosen]
    part._uncut = None if corpus._uncut is None else take_documents(corpus._uncut, chosen, ids)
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
    """New text with every word that a fit knows, even those under its own `min_count`. The others are reported."""
    require_corpus(corpus)
    known = restrict(uncut(corpus), vocabulary)
    known.metadata = corpus.metadata
    known._units = corpus._units
    if lost := n_unknown(corpus, vocabulary):
        words = corpus.vocabulary[~corpus.vocabulary.isin(vocabulary)]
        report(f"{lost:,} of {known.n_tokens + lost:,} tokens are unknown to the fit, and left out: {preview(words)}.")
    if apart := _phrases_left_apart(corpus, vocabulary):
        report(f"The fit has phrases such as {preview(apart)}, and this text none. Read it with the same `phrases=`.")
    return known


def uncut(corpus: Corpus) -> Corpus:
    """With the words that `min_count` dropped, and maybe without the metadata."""
    return corpus if corpus._uncut is None else corpus._uncut


def n_unknown(corpus: Corpus, vocabulary: pd.Index) -> int:
    return int(corpus.counts[~corpus.vocabulary.isin(vocabulary)].sum())


def reading_of(corpus: Corpus) -> Reading:
    return corpus._reading


def read_alike(texts: Any, vocabulary: pd.Index, how: Reading) -> Corpus:
    """Raw texts, or lists of tokens, with the tokeniser, stop words and phrases of a training text."""
    texts = dict(reading.each_document([texts] if isinstance(texts, str) else texts))
    is_raw = any(isinstance(text, str) for text in texts.values())
    if how.splitter == "own" and not callable(how.tokenizer) and is_raw:
        raise DataError("The training text had your own tokenizer, which a file does not hold. Pass a `Corpus`.")
    phrases = [tuple(phrase.split(" ")) for phrase in _phrases_in(vocabulary)]
    preparation = Preparation(1, frozenset(how.stop_words), phrases, may_be_empty=True)
    if is_raw:
        tokenizer = str.split if how.splitter == "tokens" else how.tokenizer
        documents = reading.from_texts(texts.items(), tokenizer, preparation.stop_words)
    else:
        documents = (reading.from_tokens(*pair) for pair in texts.items())
    with quietly():  # the caller reports the documents that have no word
        return from_documents(documents, None, preparation, None)


def _phrases_in(vocabulary: pd.Index) -> list[str]:
    parts = (word.split(JOINER) for word in vocabulary if isinstance(word, str))
    return [" ".join(words) for words in parts if len(words) > 1 and all(words)]


def _phrases_left_apart(corpus: Corpus, vocabulary: pd.Index) -> list[str]:
    """The vocabulary's phrases of two words that the corpus has side by side, if it has joined none."""
    phrases = [word.split(JOINER) for word in vocabulary.tolist() if isinstance(word, str) and word.count(JOINER) == 1]
    if not phrases or corpus.phrases:
        return []
    size = len(corpus.vocabulary)
    first, second = (corpus.vocabulary.get_indexer(list(words)) for words in zip(*phrases, strict=True))
    neighbours = corpus._tokens[:-1].astype(np.int64) * size + corpus._tokens[1:]
    occurs = (first >= 0) & (second >= 0) & np.isin(first * size + second, neighbours)
    return [" ".join(phrases[i]) for i in np.flatnonzero(occurs)]


def require_corpus(corpus: object) -> None:
    if not isinstance(corpus, Corpus):
        raise DataError(
            f"Expected a Corpus, not {type(corpus).__name__}. "
            "Build one with `Corpus(token_lists)` or `Corpus.from_texts(texts)`."
        )


def windows(corpus: Corpus, radius: int) -> Windows:
    """The corpus as the engines take it."""
    return Windows(corpus._tokens, corpus._offsets, radius, len(corpus.vocabulary))


def copies(corpus: Corpus) -> pd.Series:
    """A number for each document, which those that have the same words in the same order share."""
    return pd.Series(windows(corpus, 0).originals())


def independent_documents(corpus: Corpus) -> np.ndarray:
    """A number for each document, from 0, which those of a unit share. Without units, copies share one."""
    return pd.factorize(copies(corpus) if corpus.unit is None else corpus.unit)[0]


def held_out_documents(corpus: Corpus, test: float, seed: int) -> np.ndarray:
    """For each document, whether `split` makes it test text."""
    number = independent_documents(corpus)
    if corpus.unit is None:
        return held_out(np.bincount(number), test, seed, "distinct documents")[number]
    return held_out(np.ones(number.max(initial=-1) + 1, int), test, seed, "units")[number]


def source_texts(corpus: Corpus) -> np.ndarray:
    """A number for each document, which the paragraphs of one text share."""
    return pd.factorize(corpus.metadata.get("document", corpus.ids))[0]


def token_covariates(corpus: Corpus, metadata: Iterable[Hashable]) -> pd.DataFrame:
    """A line for each token, indexed by its document: its own covariates and these metadata columns."""
    documents = np.repeat(np.arange(len(corpus)), np.diff(corpus._offsets))
    table = corpus.metadata[list(metadata)].iloc[documents]
    return table.assign(**{name: column.array for name, column in corpus._token_covariates.items()})


def original_text(corpus: Corpus, document: Hashable) -> str:
    return corpus._texts[corpus.ids.get_loc(document)]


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
