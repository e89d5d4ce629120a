"""Where a text's paragraphs end, and how each becomes a document."""

import re
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError
from ppl_models.core.labels import as_index, unique_labels
from ppl_models.data.labelled import join_table
from ppl_models.data.text.documents import checked_text

_BLANK_LINE = re.compile(r"\n\s*\n")
_INDENT = re.compile(r"\n(?=[ \t])")
_PAGE_WIDTHS = range(40, 121)


def as_paragraphs(texts: list[tuple[Hashable, Any]], metadata: Any) -> tuple[list[tuple[Hashable, str]], pd.DataFrame]:
    """The paragraphs with their ids, and their metadata."""
    ids = unique_labels([name for name, _ in texts], "documents")
    table = join_table(metadata, ids, "metadata")
    if "document" in table:
        raise DataError("With `paragraphs=True`, the metadata get a column 'document'. Rename the one that they have.")
    split = [split_paragraphs(checked_text(name, text)) for name, text in texts]
    paragraphs: list[tuple[Hashable, str]] = [
        ((name, i), x) for name, own in zip(ids, split, strict=True) for i, x in enumerate(own)
    ]
    table = table.assign(document=ids).iloc[np.repeat(np.arange(len(ids)), list(map(len, split)))]
    return paragraphs, table.set_axis(as_index(name for name, _ in paragraphs))


def split_paragraphs(text: str) -> list[str]:
    """At blank lines. A text with none is split at each line, or if it is hard-wrapped, at each indented one."""
    text = text.replace("\r\n", "\n").strip()
    if _BLANK_LINE.search(text):
        pieces = _BLANK_LINE.split(text)
    else:
        lines = text.split("\n")
        pieces = _INDENT.split(text) if is_hard_wrapped(lines) else lines
    return [piece.strip() for piece in pieces]


def is_hard_wrapped(lines: Sequence[str]) -> bool:
    """Whether these are lines of prose that mostly end in mid-sentence, where the next word would not have fitted."""
    lines = [line.rstrip() for line in lines if line.strip()]
    if len(lines) < 3 or (width := int(np.quantile([len(line) for line in lines], 0.95))) not in _PAGE_WIDTHS:
        return False
    after_breaks = [
        after.lstrip()
        for line, after in pairwise(lines)
        if len(line) + len(after.split()[0]) >= 0.85 * width and not line.endswith((".", "!", "?"))
    ]
    if len(after_breaks) <= 0.4 * (len(lines) - 1):
        return False
    are_headlines = np.mean([line[0].isupper() and not line.isupper() for line in after_breaks]) > 0.8
    return not are_headlines and any(re.search(r"[.,;] ", line) for line in lines)
