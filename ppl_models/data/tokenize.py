"""The default tokeniser. It has no stop list."""

import re
import unicodedata

import regex

from ppl_models.core.errors import DataError

_WORD = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}\u200c\u200d]*"
TOKEN = regex.compile(
    r"(?:\p{L}\.){2,}"  # initials: U.S.
    rf"|{_WORD}(?:(?:['\u2019]|(?<=\d)[.,/:](?=\d)){_WORD})*"  # don't, 9/11, 3.5, 1,000
)
_ASCII_TOKEN = re.compile(r"(?:[a-z]\.){2,}|[a-z0-9]+(?:(?:'|(?<=\d)[.,/:](?=\d))[a-z0-9]+)*")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


def spelling(word: str) -> str:
    """One spelling for each word: lower case, composed accents, straight apostrophes."""
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", word.lower()).replace("\u2019", "'")


def tokenize(text: str) -> tuple[list[str], list[int]]:
    """The words of `text`, and the character at which each starts."""
    if not text.isascii() and len(UNSPACED.findall(text)) > len(text) / 2:
        raise DataError(
            f"The text {text[:20]!r} is in a script that puts no spaces between words. "
            "Pass a function that splits it as `tokenizer=`."
        )
    if text.isascii():  # the same rule, which the standard library runs faster
        found = list(_ASCII_TOKEN.finditer(text.lower()))
        return [match[0] for match in found], [match.start() for match in found]
    matches = list(TOKEN.finditer(text))
    return [spelling(match[0]) for match in matches], [match.start() for match in matches]
