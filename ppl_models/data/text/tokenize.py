"""The default tokeniser. It has no stop list."""

import html
import re
import unicodedata
from bisect import bisect_left

import regex

_LETTERS = r"[\p{L}\p{N}][\p{L}\p{M}\p{N}\u200c\u200d\u00ad\u2060\ufeff]*"
_LINK = r"(?:(?:https?|ftp)://|(?<![\w.-])(?:www\.|(?:[\w-]+\.)+(?:com|org|net|gov|edu|co|ly|be|io|gl)/))[^\s<>\"]+"
_ADDRESS = r"(?<![\w.+-])[\w.+-]+@(?:[\w-]+\.)+[a-z]{2,}\b"
_TAG_NAMES = "a|b|i|p|u|br|em|hr|h[1-6]|li|ol|ul|td|th|tr|div|img|pre|sub|sup|body|code|font|head|html|span|table|title"
_ATTRIBUTE = r"""\s+[\w:-]+=(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+)"""
_TAG = rf"</?(?:{_TAG_NAMES}|strong|blockquote)(?:{_ATTRIBUTE})*+\s*/?>"
TOKEN = regex.compile(
    r"(?:\p{L}\.){2,}"  # initials: U.S.
    rf"|{_LETTERS}(?:(?:['\u2019_]|(?<=\d)[.,/:](?=\d)){_LETTERS})*"  # don't, health_care, 9/11, 3.5, 1,000
)
_ASCII_TOKEN = re.compile(r"(?:[a-z]\.){2,}|[a-z0-9]+(?:(?:['_]|(?<=\d)[.,/:](?=\d))[a-z0-9]+)*")
_MARKUP = re.compile(f"{_ADDRESS}|{_LINK}|{_TAG}", re.IGNORECASE)
_MAY_HAVE_MARKUP = re.compile(r"://|www\.|\.[a-z]{2,3}/|[@<]", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:(?:amp;)+(?=(?:amp|lt|gt|quot|apos|nbsp|#\w+);))?(#?\w+;)")  # some are escaped twice
_VARIANTS = str.maketrans("\u2019\u02bc", "''", "\u00ad\u2060\ufeff")
_LONGEST_MEAN_WORD = 6  # characters, in such a script
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")


def spelling(word: str) -> str:
    """One spelling for each word: lower case, composed accents, straight apostrophes, no ligature or soft hyphen."""
    if word.isascii():
        return word.lower()
    plain = unicodedata.normalize("NFKC", word)
    plain = word if " " in plain else plain  # a few ligatures stand for several words
    return unicodedata.normalize("NFC", plain.lower().replace("i\u0307", "i").translate(_VARIANTS))  # as of Turkish İ


def is_unspaced(text: str) -> bool:
    """Whether most of the text is in a script that puts no spaces between words, and nobody has put them in."""
    if text.isascii() or len(UNSPACED.findall(text)) <= len(text) / 2:
        return False
    lengths = [len(piece) for piece in text.split()]
    return sum(lengths) / len(lengths) > (_LONGEST_MEAN_WORD if len(lengths) > 1 else _LONGEST_MEAN_WORD / 2)


def tokenize(text: str) -> tuple[list[str], list[int]]:
    """The words of `text`, and the character at which each starts. Links and HTML tags hold none."""
    if _MAY_HAVE_MARKUP.search(text):
        text = _MARKUP.sub(lambda match: " " * len(match[0]), text)
    if "&" not in text:
        return _split(text)
    ends = []  # where each entity ends once it is unescaped
    shifts = [0]  # how much shorter the text is by then

    def unescape(match: re.Match[str]) -> str:
        character = html.unescape(f"&{match[1]}")
        if character.endswith(";") and len(character) > 1:  # no entity, as in "R&D;"
            return match[0]
        shifts.append(shifts[-1] + len(match[0]) - len(character))
        ends.append(match.end() - shifts[-1])
        return character

    words, starts = _split(_ENTITY.sub(unescape, text))
    return words, [start + shifts[bisect_left(ends, start + 1)] for start in starts] if ends else starts


def _split(text: str) -> tuple[list[str], list[int]]:
    if text.isascii():  # the same rule, which the standard library runs faster
        found = list(_ASCII_TOKEN.finditer(text.lower()))
        return [match[0] for match in found], [match.start() for match in found]
    matches = list(TOKEN.finditer(text))
    return [spelling(match[0]) for match in matches], [match.start() for match in matches]
