"""A corpus from a file or a folder."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_inference.arguments import check_flag, check_type
from ppl_models.core.errors import DataError, preview, quietly, report
from ppl_models.core.paths import PathLike, as_path
from ppl_models.data.corpus import Corpus, with_unit
from ppl_models.data.readers import cells
from ppl_models.data.readers.conllu import read_conllu
from ppl_models.data.readers.files import (
    Format,
    is_binary,
    is_comment,
    read_text,
    refuse_unused,
    report_notes,
    suffix,
    without_fences,
)
from ppl_models.data.readers.json_texts import is_json, read_json
from ppl_models.data.readers.side_tables import without_footer
from ppl_models.data.readers.tables import key, read_table, report_if_cut
from ppl_models.data.text.paragraphs import is_hard_wrapped, split_paragraphs

_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet")
_JSON = (".json", ".jsonl", ".ndjson")
_TREEBANKS = (".conllu", ".conll", ".conllx")
_TEXTS = (".txt", ".text", ".md", "")
_ABOUT_A_FOLDER = ("readme", "license", "licence", "contributing")


def read_corpus(
    path: PathLike,
    min_count: int = 5,
    *,
    text: str | None = None,
    id: str | None = None,
    metadata: Any = None,
    stop_words: Iterable[str] | str | None = None,
    phrases: Iterable[str] | bool | None = None,
    paragraphs: bool | None = None,
    tokenizer: Callable[[str], Iterable[str]] | None = None,
    names: Sequence[str] | None = None,
    sheet: str | None = None,
    skip_lines: Iterable[int] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    extra_stop_words: Iterable[str] | None = None,
    unit: Any = None,
) -> Corpus:
    """Read a corpus, gzipped or not, in the layout that the path's extension names.

    - A folder: each text file below it is a document, with its relative path as id.
    - .csv, .tsv, .xlsx, .parquet, .json, .jsonl, or any file if `text`, `id` or `sep` is given: a table, with a
      document in each line. Its other columns are the metadata.
    - .conllu, .conll, or a treebank's folder: its own words, in lower case and without punctuation, with their parts
      of speech.
    - Anything else: each line that is not blank is a document. Those lines are numbered from 0.

    Args:
        path: the file or folder.
        min_count, stop_words, extra_stop_words, phrases, tokenizer, unit: as for `Corpus.from_texts`.
        text, id: in a table, the columns of the documents and of their ids. The default for the first is "text".
        metadata: as for `Corpus`. It is for the layouts that have none of their own.
        paragraphs: make each paragraph a document, as `Corpus.from_texts` does. Those of a single text file, such as
            a book, are numbered from 0.
        names, sheet, skip_lines, sep, decimal, dayfirst, encoding: as for `read_interactions`.

    Returns:
        The tokenised documents.
    """
    path = as_path(path)
    form = Format(sep, decimal, encoding, dayfirst, sheet, names, skip_lines)
    check_flag("paragraphs", False if paragraphs is None else paragraphs)
    for name, column in {"text": text, "id": id}.items():
        check_type(name, column, str | int | None, "the name of a column")
    cell_options = {"names": names, "sheet": sheet, "skip_lines": skip_lines, "sep": sep, "decimal": decimal}
    table_options = {"text": text, "id": id, "dayfirst": dayfirst, **cell_options}
    kind = suffix(path)
    texts: Any
    if treebank := _treebank_files(path):
        refuse_unused(path, "CoNLL-U", tokenizer=tokenizer, paragraphs=paragraphs or None, **table_options)
        corpus = read_conllu(treebank, encoding, metadata, min_count, stop_words, phrases, extra_stop_words)
        return with_unit(corpus, unit)
    if path.is_dir():
        refuse_unused(path, "a folder of texts", **table_options)
        texts = _read_folder(path, encoding)
    elif kind in (*_TABLES, *_JSON) or any(option is not None for option in (text, id, sep, names)):
        if kind in _JSON or (kind not in _TABLES and is_json(path)):
            refuse_unused(path, "JSON", **cell_options)
            kind = ".json"
        elif is_binary(path):
            refuse_unused(path, "no text file", sep=sep, encoding=encoding)
        texts, own = _read_columns(path, "text" if text is None else text, id, unit, form, kind == ".json")
        if metadata is not None and own.shape[1]:
            raise ValueError(f"The other columns of {path} are its metadata. Leave `metadata` out.")
        metadata = own if metadata is None else metadata
    else:
        refuse_unused(path, "read as a document on each line", **table_options)
        texts = _read_lines(path, paragraphs, encoding)
        paragraphs = False  # it is cut into those already
    if not len(texts):
        raise DataError(f"{path} holds no document.")
    by_name: dict[str, Any] = {"phrases": phrases, "paragraphs": bool(paragraphs), "extra_stop_words": extra_stop_words}
    return Corpus.from_texts(texts, metadata, min_count, stop_words, tokenizer, unit=unit, **by_name)


def _read_columns(
    path: Path, text: str, id: str | None, unit: Any, form: Format, is_json: bool
) -> tuple[pd.Series, pd.DataFrame]:
    """The texts and their metadata, by id."""
    columns = [text] if id is None else [text, id]
    if is_json:
        table, ids = read_json(path, columns, form.encoding)
        metadata = table.drop(columns=columns).infer_objects()
        with_text = [name for name, column in metadata.items() if any(isinstance(cell, str) for cell in column)]
        metadata = metadata.assign(**cells.variables(metadata[with_text], path, replace(form, decimal="."), unit))
    else:
        table = read_table(path, form, columns, if_missing="`text=` names the one with the documents.")
        ids = None
        if table[text].tail(1).astype(str).eq("").any():  # a line with a text is a document, whatever it begins with
            table = without_footer(table, path)
        if id is None and "" in table and table[""].is_unique and pd.to_numeric(table[""], "coerce").isna().all():
            id = ""  # an index of names, as pandas and R write it
        metadata = cells.variables(table.drop(columns=columns), path, form, unit)
        report_if_cut(table, path)
    if id is not None:
        ids = pd.Index(*cells.integers_if_all(cells.labels(table[id], path))).rename(id or None)
    index = pd.RangeIndex(len(table)) if ids is None else ids
    return pd.Series(list(map(_as_text, table[text])), index, object), metadata.set_axis(index)


def _as_text(cell: Any) -> str:
    """Parquet may hold a list of sentences or of words."""
    if pd.api.types.is_list_like(cell):
        return " ".join(map(_as_text, cell))
    return "" if pd.isna(cell) else str(cell)


def _read_lines(path: Path, paragraphs: bool | None, encoding: str | None) -> list[str]:
    records = ((number, [line]) for number, line in enumerate(read_text(path, encoding), 1))
    lines = _without_top_comments({number: line for number, (line,) in without_fences(records, path)}, path)
    if paragraphs:
        return [paragraph for paragraph in split_paragraphs("".join(lines)) if paragraph]
    lines = [line.removesuffix("\n") for line in lines if line.strip()]
    top = lines[:1000]
    tabs = {line.strip().count("\t") for line in top}
    header = [key(name).strip('"') for name in re.split("[\t;,|]", top[0])] if top else []
    is_table = (len(top) > 1 and len(tabs) == 1 and tabs != {0}) or (len(header) > 1 and "text" in header)
    if is_table or (top and is_json(path)):
        report(
            f"{path} looks like a table or JSON from line 1, and each whole line was read as a document. "
            "Name the column of text with `text=`."
        )
    elif paragraphs is None and is_hard_wrapped(lines[:: max(1, len(lines) // 10_000)]):
        report(
            f"The lines of {path} end in mid-sentence, as a book's do, and each was read as a document. "
            "Pass `paragraphs=True` to join them, or `paragraphs=False` to keep them."
        )
    return lines


def _without_top_comments(lines: dict[int, str], path: Path) -> list[str]:
    """Where such lines also come further down, they are headings, and a part of the text."""
    comments = [number for number, line in lines.items() if is_comment(line)]
    first = next((number for number, line in lines.items() if line.strip() and not is_comment(line)), 0)
    if suffix(path) == ".md" or any(number > first for number in comments):
        comments = []
    report_notes(path, comments)
    return [line for number, line in lines.items() if number not in comments]


def _visible_files(folder: Path) -> list[Path]:
    names = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return [name for name in names if not any(part.startswith(".") for part in name.parts)]


def _treebank_files(path: Path) -> list[Path]:
    """A treebank's folder has no text of its own but a README, a licence, and the same sentences unparsed."""
    if not path.is_dir():
        return [path] if suffix(path) in _TREEBANKS else []
    names = _visible_files(path)
    parsed = [name for name in names if suffix(name) in _TREEBANKS]
    known = {*_ABOUT_A_FOLDER, *(name.name.lower().partition(".")[0] for name in parsed)}
    texts = {name.name.lower().partition(".")[0] for name in names if suffix(name) in _TEXTS}
    if not parsed or len(texts - known) > len(parsed):
        return []
    if others := [name.as_posix() for name in names if name not in parsed]:
        report(f"{path} is read as a treebank, so its files that are not CoNLL-U are left out: {preview(others)}.")
    return [path / name for name in parsed]


def _read_folder(folder: Path, encoding: str | None) -> dict[str, str]:
    names = _visible_files(folder)
    if skipped := [name.as_posix() for name in names if suffix(name) not in _TEXTS]:
        report(f"Files in {folder} that are not plain text (.txt, .md) are left out: {preview(skipped)}.")
    with quietly():
        files = {x.as_posix(): read_text(folder / x, encoding) for x in names if suffix(x) in _TEXTS}
    for guess in dict.fromkeys(file.encoding for file in files.values() if file.is_guessed):
        own = [name for name, file in files.items() if file.is_guessed and file.encoding == guess]
        report(
            f"{preview(own)} in {folder} is not UTF-8, and was read as {guess}. If it looks wrong, pass `encoding=`."
        )
    return {name: "".join(file) for name, file in files.items()}
