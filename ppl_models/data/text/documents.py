"""From a user's texts or lists of tokens to arrays of word numbers."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, pairwise
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_least, check_type
from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import as_index, unique_labels
from ppl_models.data.labelled import as_pandas, by_id
from ppl_models.data.text import phrases as phrasing
from ppl_models.data.text.alignment import token_starts
from ppl_models.data.text.stop_words import function_words, is_language_name, stop_list
from ppl_models.data.text.tokenize import is_unspaced, spelling, tokenize
from ppl_models.storage.records import saved_as

START_TAG = "<start>"
_FEWEST_SORTED = 30  # so many steps up the alphabet, and none down, are no chance
Tokenizer = Callable[[str], Iterable[str]]


class Document(NamedTuple):
    id: Hashable
    words: Sequence[Hashable]
    text: str
    starts: Iterable[int]
    punctuation: Sequence[int] = ()  # the positions of tokens that are no words, whatever their spelling


@dataclass(frozen=True)
class Preparation:
    """Which words are joined, and which are dropped."""

    min_count: float
    stop_words: frozenset[Hashable]
    phrases: Sequence[phrasing.Phrase] | None  # None: find them
    may_be_empty: bool = False  # whether it is no error that no word is left

    @classmethod
    def checked(
        cls, min_count: Any, stop_words: Any, phrases: Any, split: Tokenizer, is_spelt: bool, extra: Any = None
    ) -> Self:
        """Stop words and phrases go through `split`, as the text does. With `is_spelt`, that gives the `spelling`."""
        check_least("min_count", min_count)
        is_language = isinstance(stop_words, str)
        extra = [extra] if isinstance(extra, str) else extra
        built_in = stop_list(stop_words) if is_language else []
        own = [*([] if is_language else stop_list(stop_words)), *stop_list(extra)]
        if not all(isinstance(word, str) if is_spelt else pd.api.types.is_hashable(word) for word in own):
            raise DataError(f"`stop_words` must be a flat list of words, not {own!r:.60}.")
        if any(isinstance(x, Mapping) and any(map(pd.api.types.is_list_like, x.values())) for x in (stop_words, extra)):
            raise DataError("`stop_words` must be a flat list of words, and not a dict of lists. Join the lists.")
        _refuse_wildcards("Stop words", own if is_spelt else [])
        if not is_language and (named := [word for word in own if is_language_name(word)]):
            report(
                f"In a list of stop words, {preview(named)} is only that word. For a language's list and more, pass "
                f"`stop_words={named[0]!r}, extra_stop_words=[...]`."
            )
        stop = {spelling(word.strip()) if is_spelt else word for word in [*built_in, *own]}

        def prepared(text: str) -> tuple[Hashable, ...]:
            return tuple(_bare(word, stop) for word in split(_cased(text, stop) if is_spelt else text))

        parts = {word: prepared(word) for word in own if isinstance(word, str)}
        stop |= {part[0] if len(part) == 1 else phrasing.JOINER.join(map(str, part)) for part in parts.values() if part}
        chosen = None if phrases is True else _listed_phrases(phrases, prepared)
        if is_spelt and (idle := [x for x, part in parts.items() if len(part) > 1 and part not in (chosen or ())]):
            report(
                f"The stop words {preview(idle)} are several words each, and match no single token. "
                "List them in `phrases=` too, or list their words one by one."
            )
        return cls(min_count, frozenset(stop), chosen)


@saved_as("reading")
@dataclass(frozen=True)
class Reading:
    """How a corpus was read, so that new text can be read alike. Neither a file nor a pickle holds the `tokenizer`."""

    splitter: str  # "default", "own", or "tokens" where the documents came as lists
    stop_words: list[Hashable]
    tokenizer: Tokenizer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Reading, (self.splitter, self.stop_words)


def _refuse_wildcards(what: str, words: Iterable[str]) -> None:
    """The tokeniser would drop the star, and leave one word."""
    if patterns := [word for word in words if re.search(r"\w\*$|^\*\w", word)]:
        raise DataError(f"{what} take no wildcards, as in {preview(patterns)}. List the words one by one.")


def _listed_phrases(phrases: Any, split: Callable[[str], Iterable[Any]]) -> list[phrasing.Phrase]:
    if phrases is None or phrases is False:
        return []
    if isinstance(phrases, str | Mapping) or not isinstance(phrases, Iterable):
        raise DataError(f"`phrases` must be a list such as ['health care'], or True to find them, not {phrases!r:.60}.")
    listed: list[phrasing.Phrase] = []
    for phrase in phrases:
        check_type("phrases", phrase, str | tuple | list, "a list of phrases such as 'health care'")
        text = (phrase if isinstance(phrase, str) else " ".join(phrase)).replace(phrasing.JOINER, " ")
        _refuse_wildcards("Phrases", text.split())
        words = tuple(word for word in split(text) if word != " ")
        if len(words) < 2:
            raise DataError(f"The phrase {phrase!r} is not two words or more. Take it out of `phrases`.")
        listed.append(words)
    return listed


def default_split(text: str) -> list[str]:
    return tokenize(text)[0]


def as_token(text: str, how: Reading) -> str:
    """A word or a phrase that a user typed, as it would be in a text that was read so."""
    stop_words = frozenset(how.stop_words)
    words = how.tokenizer(text) if callable(how.tokenizer) else default_split(_cased(text, stop_words))
    return phrasing.JOINER.join(str(_bare(word, stop_words)) for word in words)


def as_pattern(text: str, how: Reading) -> str:
    """Likewise for one with wildcards, which a tokeniser would drop. Only its case and its spaces change."""
    return phrasing.JOINER.join(spelling(_cased(text, how.stop_words)).split())


def _cased(text: str, stop_words: Collection[Hashable]) -> str:
    """In Turkish, which its stop words show, the lower case of I has no dot."""
    return re.sub("I(?!\u0307)", "\u0131", text) if "nas\u0131l" in stop_words else text


def each_document(documents: Any) -> Iterable[tuple[Hashable, Any]]:
    documents = as_pandas(documents)
    if isinstance(documents, pd.DataFrame):
        raise DataError(
            "Expected a collection of documents, not a table. Pass its column of text, and the rest as `metadata`."
        )
    if isinstance(documents, str | bytes | set | frozenset) or not isinstance(documents, Iterable):
        raise DataError(
            f"Expected a collection of documents, not one {type(documents).__name__}. "
            "For raw text, use `Corpus.from_texts([text, ...])`, and for a file, `read_corpus`."
        )
    return by_id(documents)


def from_tokens(name: Hashable, tokens: Any) -> Document:
    if isinstance(tokens, str | bytes | set | frozenset | Mapping) or not isinstance(tokens, Iterable):
        raise DataError(
            f"Document {name!r} is {tokens!r:.40}, not a list of tokens. For raw text, use `Corpus.from_texts`."
        )
    words = list(tokens)
    spelt = [str(word) for word in words]
    starts = list(accumulate((len(word) + 1 for word in spelt), initial=0))[:-1]
    return Document(name, words, " ".join(spelt), starts)


def checked_text(name: Hashable, text: object) -> str:
    if not isinstance(text, str):
        raise DataError(
            f"Document {name!r} is {text!r:.40}, not a string. Use '' for a missing text, "
            "and `Corpus(...)` for lists of tokens."
        )
    return whole_characters(text)


def whole_characters(text: str) -> str:
    """Half an emoji, as a cut post leaves it, becomes the replacement character. No table could hold it."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def from_texts(
    texts: Iterable[tuple[Hashable, Any]], tokenizer: Tokenizer | None, stop_words: Collection[Hashable]
) -> Iterator[Document]:
    unspaced = []
    n_documents = 0
    for name, given in texts:
        text = checked_text(name, given)
        n_documents += 1
        if tokenizer is not None:
            tokens = from_tokens(name, tokenizer(text)).words
            yield Document(name, tokens, text, token_starts(text, tokens))
            continue
        if is_unspaced(text):
            unspaced.append(name)
        words, starts = tokenize(_cased(text, stop_words))
        yield Document(name, words, text, starts)
    if unspaced:
        message = (
            f"The documents {preview(unspaced)} are in a script that puts no spaces between words, so a whole clause "
            "counts as one. Pass a function that splits it as `tokenizer=`."
        )
        if len(unspaced) > n_documents / 2:
            raise DataError(message)
        report(message)


@dataclass(frozen=True)
class Numbered:
    """Documents as arrays, with a number for each token."""

    ids: pd.Index
    texts: list[str]
    words: list[Hashable]
    tokens: np.ndarray  # positions in `words`, one document after another
    offsets: np.ndarray  # document d is tokens[offsets[d]:offsets[d + 1]]
    starts: np.ndarray  # where each token begins in its document's text
    is_word: np.ndarray
    previous_tags: pd.Categorical | None


def number(documents: Iterable[Document], tags: Any) -> Numbered:
    numbers: dict[Hashable, int] = defaultdict(count().__next__)
    ids = []
    texts = []
    offsets = [0]
    tokens = array("i")  # a list takes twice the memory or more
    starts = array("i")
    punctuation = array("q")
    for document in tracked(documents, "Tokenising", "documents"):
        ids.append(document.id)
        texts.append(document.text)
        punctuation.extend(len(tokens) + position for position in document.punctuation)
        try:
            tokens.extend(map(numbers.__getitem__, document.words))
        except TypeError:
            raise DataError(f"Document {document.id!r} holds lists, and not tokens. Join its sentences.") from None
        starts.extend(document.starts)
        offsets.append(len(tokens))
    index = unique_labels(ids, "documents")
    is_word = np.ones(len(tokens), bool)
    is_word[np.asarray(punctuation)] = False
    previous = None if tags is None else _previous_tags(tags, index, np.diff(offsets))
    return Numbered(
        index, texts, list(numbers), np.asarray(tokens), np.array(offsets), np.asarray(starts), is_word, previous
    )


def _bare(word: Any, stop_words: Collection[Hashable]) -> Hashable:
    """Without an elided stop word before it, such as the l' of l'eau."""
    if not isinstance(word, str):
        return word
    elided, apostrophe, rest = word.partition("'")
    return _bare(rest, stop_words) if rest and elided + apostrophe in stop_words else word


def without_elisions(text: Numbered, preparation: Preparation) -> Numbered:
    bare = [_bare(word, preparation.stop_words) for word in text.words]
    if bare == text.words:
        return text
    numbers, words = pd.factorize(as_index(bare))
    shifts = np.array([len(str(old)) - len(str(new)) for old, new in zip(text.words, bare, strict=True)], np.int32)
    tokens = numbers.astype(np.int32)[text.tokens]
    starts = text.starts + shifts[text.tokens]
    return replace(text, words=list(words), tokens=tokens, starts=starts)


def check_word_order(text: Numbered) -> None:
    """The models learn from the words that stand near each other."""
    advice = "The models need each document's words in their order. For counts of words, use `Interactions` and `ZIE`."
    pairs = (isinstance(x, tuple) and len(x) == 2 and isinstance(x[1], Real) for x in text.words)
    if text.words and all(pairs):
        report(f"The tokens are pairs such as {preview(text.words, 2)}, as in a bag of words. {advice}")
        return
    if 0 in text.words and np.mean(text.tokens == text.words.index(0)) > 0.5:
        report(f"Most of the tokens are 0, as in a matrix of documents by words. {advice}")
        return
    keys = [(0, word, "") if isinstance(word, Real) else (1, 0, str(word)) for word in text.words]
    ranks = np.argsort(sorted(range(len(keys)), key=keys.__getitem__)).astype(np.int32)
    starts = text.offsets[(text.offsets > 0) & (text.offsets < len(text.tokens))]
    steps = np.delete(np.diff(ranks[text.tokens]), starts - 1)
    if len(keys) >= _FEWEST_SORTED / 3 and np.sum(steps > 0) >= _FEWEST_SORTED + 50 * np.sum(steps < 0):
        report(f"The words of each document are sorted. {advice}")


def with_phrases(text: Numbered, preparation: Preparation) -> Numbered:
    """Each phrase as one token, which begins where its first word did."""
    if preparation.phrases == [] or not len(text.tokens):
        return text
    lengths = np.array([len(str(word)) for word in text.words])[text.tokens]
    spans = zip(text.texts, pairwise(text.offsets), strict=True)
    follows = np.concatenate([phrasing.runs_on(x, text.starts[a:b], lengths[a:b]) for x, (a, b) in spans])
    stream = phrasing.Stream(text.tokens, text.words, follows & text.is_word & np.roll(text.is_word, -1))
    by_frequency = (text.words[i] for i in np.argsort(-np.bincount(text.tokens)))
    unwanted = preparation.stop_words | function_words(by_frequency)  # even if they stay, "has been" is no phrase
    phrases = preparation.phrases or phrasing.find(stream, unwanted, preparation.min_count)
    joined, kept = phrasing.join(stream, phrases)

    counts = dict(zip(joined.words, np.bincount(joined.tokens, minlength=len(joined.words)), strict=True))
    names = [phrasing.JOINER.join(map(str, phrase)) for phrase in preparation.phrases or ()]
    if rare := [name for name in names if counts.get(name, 0) < max(preparation.min_count, 1)]:
        report(f"The phrases {preview(rare)} occur fewer than `min_count` times, and are not in the vocabulary.")
    return replace(
        text,
        words=joined.words,
        tokens=joined.tokens,
        offsets=np.searchsorted(kept, text.offsets),
        starts=text.starts[kept],
        is_word=text.is_word[kept],
        previous_tags=None if text.previous_tags is None else text.previous_tags[kept],
    )


def _previous_tags(tags: Any, ids: pd.Index, lengths: np.ndarray) -> pd.Categorical:
    given = {name: from_tokens(name, sequence).words for name, sequence in each_document(tags)}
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
