"""Passages as the page quotes them, each with a line that says where it is from."""

import re
from collections.abc import Hashable
from functools import cache, partial

from ppl_models.data.corpus import Corpus, original_text
from ppl_models.explorer.columns import GroupedColumn
from ppl_models.explorer.plain import clipped, label

LONGEST_SIDE = 400  # characters of a passage, before its marked word and after it
_MARKED = re.compile(r"(?=\*\*(.+?)\*\*)")  # looks ahead, so that it also finds pairs that overlap


class Quoter:
    """Quotes a corpus's passages, with their documents' values in these columns."""

    def __init__(self, corpus: Corpus, columns: list[GroupedColumn]) -> None:
        self.corpus = corpus
        self._citation = cache(partial(_citation, corpus, columns))

    def __call__(self, document: Hashable, passage: str, word: Hashable) -> list[str]:
        """The citation, and then the passage before its marked word, at it and after it. "…" shows a cut."""
        before, marked, after = _parts(passage, word)
        text = original_text(self.corpus, document)
        n_words = passage.count(" ") + 1
        opening = " ".join(text[: 9 * LONGEST_SIDE].split(None, n_words)[:n_words])
        ending = " ".join(text[-9 * LONGEST_SIDE :].rsplit(None, n_words)[-n_words:])
        before = before if opening.startswith(before + marked) else "…" + before.removeprefix("…")
        after = after if ending.endswith(marked + after) else after.removesuffix("…") + "…"
        return [self._citation(document), before, marked, after]


def _citation(corpus: Corpus, columns: list[GroupedColumn], document: Hashable) -> str:
    """The document's id, and those of its values in the page's columns that the id does not already give."""
    position = corpus.ids.get_loc(document)
    values = [column.value_of(position) for column in columns]
    name = label(document)
    if not any(map(str.isalpha, name)):
        has_own_id = bool(columns) and columns[0].is_id and values[0] is not None
        return " · ".join(filter(None, values if has_own_id else [f"Document {name}", *values]))
    others = [value for value in values if value and f" {value} " not in f" {name} "]
    return " · ".join([name, *others])


def _parts(passage: str, word: Hashable) -> list[str]:
    """The text can have double asterisks of its own. The mark is the pair around `word` that is nearest the middle."""

    def doubt(match: re.Match[str]) -> tuple[bool, float]:
        is_another_word = match[1].casefold().replace(" ", "_") != str(word).casefold()
        return is_another_word, abs(match.start() - len(passage) / 2)

    mark = min(_MARKED.finditer(passage), key=doubt, default=None)
    if mark is None:
        return [clipped(passage, 2 * LONGEST_SIDE), "", ""]
    before = passage[: mark.start()]
    after = passage[mark.end(1) + len("**") :]
    if len(before) > LONGEST_SIDE:
        before = "…" + before[-LONGEST_SIDE:]
    return [before, label(mark[1]), clipped(after, LONGEST_SIDE)]
