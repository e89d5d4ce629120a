"""Where a text's paragraphs end."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_BLANK_LINE = re.compile(r"\n\s*\n")
_INDENT = re.compile(r"\n(?=[ \t])")
_PAGE_WIDTHS = range(40, 121)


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
    is_broken = [
        len(line) + len(after.split()[0]) >= 0.85 * width and not line.endswith((".", "!", "?"))
        for line, after in pairwise(lines)
    ]
    return bool(np.mean(is_broken) > 0.4) and any(re.search(r"[.,;] ", line) for line in lines)
