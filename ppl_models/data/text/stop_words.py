"""Stop lists by language. None is applied unless a user asks for it."""

import runpy
from collections.abc import Hashable, Iterable
from functools import cache
from importlib import metadata
from itertools import islice
from typing import Any

import pandas as pd

from ppl_models.core.errors import DataError
from ppl_models.data.labelled import as_pandas
from ppl_models.data.text.tokenize import spelling

_CODES = {
    "da": "danish",
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fr": "french",
    "it": "italian",
    "ko": "korean",
    "nl": "dutch",
    "no": "norwegian",
    "pt": "portuguese",
    "ru": "russian",
    "sv": "swedish",
    "tr": "turkish",
    "zh": "chinese",
}
_ELIDED = {
    "french": "c d j l m n s t qu jusqu lorsqu puisqu quoiqu",
    "italian": "c d l m s t v un all anch coll com cos dall dell dov nell quell quest senz sull",
}
MOST_FREQUENT = 20  # so many of a text's words tell its language
_FEWEST_TO_TELL = 3  # one or two of a language's stop words can be ordinary words of another


@cache
def _lists() -> dict[str, frozenset[str]]:
    """The lists that bm25s keeps. Importing that package would start JAX, so only their file is run."""
    found = runpy.run_path(str(metadata.distribution("bm25s").locate_file("bm25s/stopwords.py")))
    lists = {name: frozenset(found.get(f"STOPWORDS_{name.upper()}", ())) for name in _CODES.values()}
    english = {*found["STOPWORDS_EN_PLUS"]}
    # Its English list is for a tokeniser that splits at apostrophes. Ours keeps "we're", and "won" is a word.
    pieces = {word.partition("'")[0] for word in english if word.endswith("n't")} | {"ain", "ma"}
    pronouns = ["i", "you", "he", "she", "it", "we", "they", "that", "there", "here", "who", "what"]
    contractions = {f"{word}'{ending}" for word in pronouns for ending in ("s", "d", "ll", "ve", "re", "m")}
    lists["english"] = frozenset(english - pieces | contractions | {"can't", "cannot", "let's"})
    return lists | {name: lists[name] | {f"{x}'" for x in words.split()} for name, words in _ELIDED.items()}


def is_language_name(word: object) -> bool:
    return isinstance(word, str) and word.lower() in _CODES.values()


def stop_list(stop_words: Any) -> list[Any]:
    """The words that the argument `stop_words` stands for."""
    if stop_words is None:
        return []
    if isinstance(stop_words := as_pandas(stop_words), pd.DataFrame):
        if stop_words.shape[1] != 1:
            raise DataError(f"The stop words are a table of {stop_words.shape[1]} columns. Pass one column.")
        return stop_words.iloc[:, 0].dropna().tolist()
    if isinstance(stop_words, str) and (language := _CODES.get(stop_words.lower(), stop_words.lower())) in _lists():
        return sorted(_lists()[language])
    if isinstance(stop_words, str | bytes) or not isinstance(stop_words, Iterable):
        raise DataError(
            f"`stop_words` must be a list of words or a language, not {stop_words!r}. "
            f"The languages are {', '.join(sorted(_lists()))}."
        )
    return list(stop_words)


def built_in_part(stop_words: Iterable[Hashable]) -> list[Hashable]:
    """The words of any language whose whole list is among these."""
    given = set(stop_words)
    spelt = (set(map(spelling, listed)) for listed in _lists().values())
    return [*sorted(word for words in spelt if words <= given for word in words)]


def in_any_list(words: Iterable[Hashable]) -> list[str]:
    """Those that are stop words of some language."""
    return sorted({spelling(word) for listed in _lists().values() for word in listed}.intersection(words))


def function_words(most_frequent_first: Iterable[Hashable]) -> frozenset[Hashable]:
    """The stop list of a text's language, if the text has kept enough of those words to tell it."""
    found = stop_words_among(islice(most_frequent_first, MOST_FREQUENT))
    return frozenset(stop_list(found and found[0]))


def stop_words_among(words: Iterable[Hashable]) -> tuple[str, list[Hashable]] | None:
    """The language that has the most of these words in its stop list, and those words."""
    words = list(words)
    found = {name: [word for word in words if str(word).lower() in listed] for name, listed in _lists().items()}
    language = max(found, key=lambda name: (len(found[name]), name == "english"))
    is_clear = len(found[language]) >= (1 if language == "english" else _FEWEST_TO_TELL)
    return (language, found[language]) if is_clear else None
