"""Find each token in the text that it came from, whatever the tokeniser did to it."""

from collections.abc import Hashable, Sequence

import regex
from rapidfuzz.distance import Levenshtein

from ppl_models.data.text.tokenize import TOKEN, UNSPACED, spelling

_PIECE = regex.compile(rf"{UNSPACED.pattern}|[\w\p{{M}}]+|[^\w\s]")
_REST_OF_WORD = regex.compile(rf"(?:(?!{UNSPACED.pattern})[\w\p{{M}}])*")
_SPELLING_KEPT = 4  # a stem or a lemma usually begins as its word does, for this many characters


def token_starts(text: str, tokens: Sequence[Hashable]) -> list[int]:
    """The character at which each token starts."""
    words = [str(token).lower() for token in tokens]
    lowered = text.lower()
    starts = _find_in_order(lowered, words) if len(lowered) == len(text) else None
    return _align_by_edits(text, words) if starts is None else starts


def token_end(text: str, start: int, token: Hashable, limit: int) -> int:
    """Where the token that begins at `start` ends. The next one begins at `limit`."""
    word = str(token)
    if text[start : start + len(word)].lower() == word.lower():
        rest = _REST_OF_WORD.match(text, start + len(word), max(limit, start + len(word)))  # a stem's ending
        is_spaced = not UNSPACED.match(word[-1:]) and word[-1:].isalnum()
        return rest.end() if rest and is_spaced else start + len(word)
    as_phrase = regex.compile(r"[\W_]+".join(map(regex.escape, word.split("_"))), regex.IGNORECASE)
    match = ("_" in word and as_phrase.match(text, start)) or TOKEN.match(text, start) or _PIECE.match(text, start)
    return match.end() if match else start


def _find_in_order(text: str, words: list[str]) -> list[int] | None:
    """For a tokeniser that only splits, drops and lowers case. None if some token is not in the text."""
    starts = []
    cursor = 0
    for word in words:
        start = text.find(word, cursor)
        while start >= 0 and not _stands_alone(text, start, start + len(word), cursor):
            start = text.find(word, start + 1)
        if start < 0:
            return None
        starts.append(start)
        cursor = start + len(word)
    return starts


def _stands_alone(text: str, start: int, end: int, cursor: int) -> bool:
    """A match inside a longer word counts only where it is the very next thing in the text, as a subword is."""
    if not text[cursor:start].strip() or UNSPACED.match(text, start):
        return True
    return not text[start - 1].isalnum() and not text[end : end + 1].isalnum()


def _align_by_edits(text: str, words: list[str]) -> list[int]:
    """For one that stems, lemmatises or rewrites: the fewest edits from the text's words to the tokens."""
    has_punctuation = any(not any(map(str.isalnum, word)) for word in words)
    pieces = [piece for piece in _PIECE.finditer(text) if has_punctuation or piece[0][0].isalnum()]
    if not pieces:
        return [0] * len(words)
    starts = []
    for edit in Levenshtein.opcodes([_key(piece[0]) for piece in pieces], [_key(word) for word in words]):
        for i in range(edit.dest_end - edit.dest_start):
            nearest = edit.src_start if edit.tag == "insert" else edit.src_start + i
            starts.append(pieces[min(nearest, len(pieces) - 1)].start())
    return starts


def _key(word: str) -> str:
    first = _PIECE.search(spelling(word))
    return first[0][:_SPELLING_KEPT] if first else ""
