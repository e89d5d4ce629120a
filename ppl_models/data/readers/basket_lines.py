"""A file that lists the items of one basket on each line."""

import re
from itertools import islice
from pathlib import Path

import pandas as pd

from ppl_models.core.errors import DataError, report
from ppl_models.data.interactions import Interactions
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import (
    WORKBOOKS,
    Format,
    Record,
    Text,
    is_comment,
    is_fence,
    read_bytes,
    read_sheet,
    read_text,
    report_notes,
    split_lines,
)
from ppl_models.data.readers.side_tables import KEEP_TOTALS, SideTables, reads_as_a_note

_MARKED = re.compile(
    r"[#%*©†※]|(<!)?--|/[/*]|(source|note)s?:|(exported|generated|printed|downloaded)(:| on | by | from | \d)",
    re.IGNORECASE,
)


def read_baskets(path: Path, keep_notes: bool, sides: SideTables) -> Interactions:
    lines = _read_lines(path, sides.form)
    notes = [] if keep_notes else _notes(lines, path)
    report_notes(path, notes, KEEP_TOTALS)
    lines = _without_padding([line for line in lines if line[0] not in notes], path)
    entries = [(number, str(i), name) for i, (number, names) in enumerate(lines) for name in names]
    table = pd.DataFrame(entries, columns=["line", "row", "item"], dtype=object).set_index("line")
    ids, row_table = sides.join_numbered("covariates", table["row"])
    if notes and row_table is not None and len(row_table) == len(lines) + len(notes):
        raise DataError(
            f"{path}, line {notes[0]}, reads as a note, but the covariates have a line for it. "
            "If it is a basket, pass `keep_totals=True`."
        )
    items, item_table = sides.join("item_features", cells.as_labels(table["item"], path))
    listed = items.groupby(ids.to_numpy(), sort=False).agg(list)
    return Interactions.from_baskets(listed, row_table, item_features=item_table, **sides.others)


def _read_lines(path: Path, form: Format) -> list[Record]:
    """Each line's number and its cells."""
    raw = read_bytes(path)
    if raw.startswith(b"PAR1"):
        raise DataError(f"{path} is Parquet. Read it with pandas, and pass its baskets to `Interactions.from_baskets`.")
    if form.sheet is not None or raw.startswith(WORKBOOKS):
        records = read_sheet(raw, path, form.sheet)
    else:
        text = read_text(path, form.encoding, raw)
        records = split_lines(text, form.sep or _separator(text))
    return [(number, names) for number, names in records if number not in form.skip_lines and names[0] != "sep="]


def _without_padding(lines: list[Record], path: Path) -> list[Record]:
    if not lines:
        raise DataError(f"{path} is empty.")
    if len({len(names) for _, names in lines}) == 1:  # a table, which may have a header, and which R pads with NA
        _check_header(lines, path)
        for _, names in lines:
            while len(names) > 1 and cells.is_gap(names[-1]):
                names.pop()
    return [(number, [name for name in names if name != ""]) for number, names in lines]


def _notes(lines: list[Record], path: Path) -> list[int]:
    """Comments and code fences, and lines at either end that are marked as notes where no basket is.

    A title with no mark could as well be a product's name, so it stays, and is reported.
    """
    notes = [number for number, names in lines if is_comment(names[0]) or is_fence(names[0])]
    others = {number: names for number, names in lines if number not in notes}
    unmarked = [number for number, names in others.items() if not _MARKED.match(str(names[0]))]
    if not unmarked:
        return notes
    baskets = {number: names for number, names in others.items() if unmarked[0] <= number <= unmarked[-1]}
    items = {str(name) for names in baskets.values() for name in names}
    if not any(map(_MARKED.match, items)):
        notes += others.keys() - baskets.keys()
    if len(sentences := list(filter(reads_as_a_note, items))) <= 2:
        for number in sorted({unmarked[0], unmarked[-1]}):
            if others[number][0] in sentences:
                report(f"{path}, line {number}, was read as a basket. If it is a note, pass `skip_lines=[{number}]`.")
    return sorted(notes)


def _separator(text: Text) -> str:
    """The one that most lines hold. A name may hold a space, so only numbers are split at spaces."""
    top = [line.strip() for line in islice(text, 1000)]
    top = [line for line in top if line and not is_comment(line) and not is_fence(line)]
    of_words = [line for line in top if not all(map(str.isdecimal, line.split()))]
    are_numbers = len(of_words) < len(top) and all(_MARKED.match(x) or reads_as_a_note(x) for x in of_words)
    sep = max("\t;,| " if are_numbers else "\t;,|", key=lambda sep: sum(sep in line for line in top))
    if not any(sep in line for line in top) and any(" " in line for line in top):
        report(f"Each whole line of {text.path} was taken for one item. If spaces part the items, pass `sep=' '`.")
    return sep


def _check_header(lines: list[Record], path: Path) -> None:
    """Columns that a program numbered, such as V1 or "Item 1", which no basket holds."""
    (number, first), *others = lines
    are_numbered = len(first) > 1 and all(re.fullmatch(r"\D*\d\d?", str(name)) for name in first[1:])
    if are_numbered and len(others) > 1 and all(set(first).isdisjoint(names) for _, names in others):
        report(f"{path}, line {number}, was read as a basket. If it is a header, pass `skip_lines=[{number}]`.")
