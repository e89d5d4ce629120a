"""Phrases, such as "health care", that count as one word: how they are found, and how they are joined."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex
from scipy import special

JOINER = "_"
Phrase = tuple[Hashable, ...]
_BREAK = regex.compile(r"(?![-_'\u2010\u2011\u2019])[\p{P}\p{S}]|--|\s-\s|\n\s*\n")  # but a hyphen or an apostrophe
_LEAST_NPMI = 0.5
_LEAST_USES = 5
_FALSE_ALARMS = 0.05  # the chance, in a round, of finding any phrase in text whose words are independent
_ROUNDS = 2  # the second joins phrases of the first, up to four words


class Stream(NamedTuple):
    """All the tokens of a corpus, before any is dropped."""

    tokens: np.ndarray  # positions in `words`
    words: list[Hashable]
    runs_on: np.ndarray  # whether the next token follows in the same document, with no punctuation between


def runs_on(text: str, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For the tokens of one document, given where they start and how long they are."""
    follows = np.arange(len(starts)) < len(starts) - 1
    marks = np.array([match.start() for match in _BREAK.finditer(text)], int)
    before = np.searchsorted(starts, marks, side="right") - 1
    marks = marks[before >= 0]
    before = before[before >= 0]
    follows[before[marks >= starts[before] + lengths[before]]] = False  # the stops in "U.S." are its own
    return follows


def join(stream: Stream, phrases: Iterable[Phrase]) -> tuple[Stream, np.ndarray]:
    """From left to right, and the longest first. Also gives the position that each token of the result had."""
    numbers = {word: number for number, word in enumerate(stream.words)}
    joined = {}
    for phrase in phrases:
        if all(word in numbers for word in phrase):
            name = JOINER.join(map(str, phrase))
            joined[tuple(numbers[word] for word in phrase)] = numbers.setdefault(name, len(numbers))
    openings = [first * len(stream.words) + second for first, second, *_ in joined]
    lengths = sorted(set(map(len, joined)), reverse=True)

    tokens = stream.tokens.copy()
    follows = stream.runs_on.copy()
    is_kept = np.ones(len(stream.tokens), bool)
    for start in np.flatnonzero(np.isin(_pairs(stream), openings) & stream.runs_on[:-1]).tolist():
        for stop in (start + length for length in lengths if is_kept[start] and start + length <= len(tokens)):
            number = joined.get(tuple(stream.tokens[start:stop].tolist()))
            if number is not None and stream.runs_on[start : stop - 1].all():
                tokens[start] = number
                follows[start] = stream.runs_on[stop - 1]
                is_kept[start + 1 : stop] = False
                break
    return Stream(tokens[is_kept], list(numbers), follows[is_kept]), np.flatnonzero(is_kept)


def find(stream: Stream, stop_words: Collection[Hashable], min_count: float) -> list[Phrase]:
    """Words that stand side by side far more often than chance has it. A stop word or a number is in none."""
    found: list[Phrase] = []
    parts: dict[Hashable, Phrase] = {}
    for _ in range(_ROUNDS):
        pairs = _collocations(join(stream, found)[0], stop_words, max(min_count, _LEAST_USES))
        for first, second in pairs:
            phrase = parts.get(first, (first,)) + parts.get(second, (second,))
            parts[JOINER.join(map(str, phrase))] = phrase
            found.append(phrase)
    return found


def _collocations(stream: Stream, stop_words: Collection[Hashable], least: float) -> Sequence[Phrase]:
    """Pairs with a high normalised pointwise mutual information, whose count a Poisson test cannot put down to luck."""
    n_words = len(stream.words)
    n_tokens = len(stream.tokens)
    may_join = np.array([x not in stop_words and any(map(str.isalpha, str(x))) for x in stream.words], bool)
    pairs, counts = np.unique(_pairs(stream)[stream.runs_on[:-1]], return_counts=True)
    first, second = np.divmod(pairs, n_words)
    frequency = np.bincount(stream.tokens, minlength=n_words).astype(float)
    expected = frequency[first] * frequency[second] / n_tokens
    npmi = np.log(counts / expected) / np.log(n_tokens / counts)
    is_frequent = (counts >= least) & may_join[first] & may_join[second] & (first != second)
    is_beyond_chance = special.pdtrc(counts - 1, expected) < _FALSE_ALARMS / max(len(pairs), 1)
    chosen = is_frequent & is_beyond_chance & (npmi >= _LEAST_NPMI)
    return [(stream.words[i], stream.words[j]) for i, j in zip(first[chosen], second[chosen], strict=True)]


def _pairs(stream: Stream) -> np.ndarray:
    """One number for each token and the next."""
    return stream.tokens[:-1].astype(np.int64) * len(stream.words) + stream.tokens[1:]
