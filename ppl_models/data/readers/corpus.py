"""A corpus from a file or a folder."""

import json
from collections.abc import Callable, Hashable, Iterable, Sized
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.corpus import Corpus
from ppl_models.data.readers import cells
from ppl_models.data.readers.files import PathLike, key, read_lines, read_table, read_text, suffix
from ppl_models.data.tokenize import spelling

_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet")
_TEXTS = (".txt", ".text", ".md", "")


def read_corpus(
    path: PathLike,
    min_count: int = 5,
    *,
    text: str = "text",
    id: str | None = None,
    metadata: Any = None,
    stop_words: Iterable[str] | None = None,
    tokenizer: Callable[[str], Iterable[str]] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Corpus:
    """Read a corpus, gzipped or not, in the layout that the path's extension names.

    - A folder: each text file below it is a document, with its relative path as id.
    - .csv, .tsv, .xlsx, .parquet, .jsonl: the column `text` holds the documents, and the column `id`, if it is
      given, their ids. The other columns are the metadata.
    - .conllu: the treebank's own words, in lower case and without punctuation, with their parts of speech.
    - Anything else: each line that is not blank is a document. Those lines are numbered from 0.

    Args:
        path: the file or folder.
        min_count, stop_words, tokenizer: as for `Corpus.from_texts`.
        text, id: in a table, the columns of the documents and of their ids.
        metadata: as for `Corpus`. It is for the layouts that have none of their own.
        sep, decimal, encoding: found from the file unless given.

    Returns:
        The tokenised documents.
    """
    kind = suffix(path)
    texts: Any
    if Path(path).is_dir():
        texts = _read_folder(Path(path), encoding)
    elif kind == ".conllu":
        if tokenizer is not None:
            raise ValueError("A CoNLL-U file is tokenised already. Leave `tokenizer` out.")
        return _read_conllu(path, metadata, min_count, stop_words or (), encoding)
    elif kind in (*_TABLES, ".jsonl", ".ndjson"):
        if metadata is not None:
            raise ValueError(f"The other columns of {path} are its metadata. Leave `metadata` out.")
        columns = [text] if id is None else [text, id]
        if kind in _TABLES:
            table = read_table(path, columns, sep=sep, encoding=encoding)
            metadata = cells.variables(table.drop(columns=columns), path, decimal)
        else:
            table = _read_json_lines(path, columns, encoding)
            metadata = table.drop(columns=columns)
        ids = (
            pd.RangeIndex(len(table)) if id is None else pd.Index(*cells.integers_if_all(cells.labels(table[id], path)))
        )
        texts, metadata = table[text].fillna("").map(str).set_axis(ids), metadata.set_axis(ids)
    else:
        lines = (line for line in read_lines(path, encoding) if line.strip())
        texts = chain([first], lines) if (first := next(lines, None)) else []
    if isinstance(texts, Sized) and not len(texts):
        raise DataError(f"{path} holds no document.")
    return Corpus.from_texts(texts, metadata, min_count, stop_words, tokenizer)


def _read_folder(folder: Path, encoding: str | None) -> dict[str, str]:
    names = sorted(file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    if skipped := [name.as_posix() for name in names if suffix(name) not in _TEXTS]:
        report(f"Files in {folder} that are not plain text (.txt, .md) are left out: {preview(skipped)}.")
    return {name.as_posix(): read_text(folder / name, encoding) for name in names if suffix(name) in _TEXTS}


def _read_json_lines(path: PathLike, columns: list[str], encoding: str | None) -> pd.DataFrame:
    records, asked = {}, {key(name): name for name in columns}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            records[number] = {asked.get(key(name), name): value for name, value in record.items()}
        except (ValueError, AttributeError):
            raise DataError(f"{path}, line {number}, is not a JSON object. JSON Lines has one on each line.") from None
        if not isinstance(records[number].get(columns[0], 0), str | None) or not set(columns) <= set(records[number]):
            raise DataError(
                f"{path}, line {number}, has no text under {preview(columns)}. Its keys are {preview(list(record))}."
            )
    return pd.DataFrame(list(records.values()), list(records), None if records else columns)


def _read_conllu(
    path: PathLike, metadata: Any, min_count: int, stop_words: Iterable[str], encoding: str | None
) -> Corpus:
    """Documents begin at "# newdoc". In a file that has none, each sentence is one."""
    content = read_text(path, encoding)
    by_sentence = "# newdoc" not in content
    words: dict[Hashable, list[str]] = {}
    tags: dict[Hashable, list[str]] = {}
    name: Hashable = None
    punctuation = set()
    for number, line in enumerate(content.split("\n"), 1):
        if line.startswith("# newdoc"):
            name = line.partition("=")[2].strip() or len(words)
            if name in words:
                raise DataError(f"{path}, line {number}: the document id {name!r} is used twice. Rename one.")
        elif not line.strip():
            name = None if by_sentence else name
        elif not line.startswith("#"):
            fields = line.split("\t")
            if len(fields) < 4:
                raise DataError(f"{path}, line {number}, has {len(fields)} fields. CoNLL-U has 10, between tabs.")
            if fields[0].strip().isdecimal():  # not a range such as 1-2, nor an empty node such as 8.1
                name = len(words) if name is None else name
                words.setdefault(name, []).append(word := spelling(fields[1].strip()))
                tags.setdefault(name, []).append(fields[3].strip())
                if not any(map(str.isalnum, word)):
                    punctuation.add(word)
    if not words:
        raise DataError(f"{path} holds no word.")
    return Corpus(words, metadata, min_count, tags=tags, stop_words=punctuation | set(map(spelling, stop_words)))
