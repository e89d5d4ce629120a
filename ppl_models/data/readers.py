"""Count tables and corpora from files."""

import io
import json
from collections.abc import Callable, Hashable, Iterable, Sized
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.io import mmread

from ppl_models.data import cells
from ppl_models.data.corpus import Corpus
from ppl_models.data.files import PathLike, key, read_bytes, read_lines, read_table, read_text, suffix
from ppl_models.data.interactions import Interactions
from ppl_models.data.tokenize import spelling
from ppl_models.errors import DataError, report, some

_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".parquet")
_TEXTS = (".txt", ".text", ".md", "")


def read_interactions(
    path: PathLike,
    row: str | None = None,
    item: str | None = None,
    value: str | None = None,
    covariates: PathLike | pd.DataFrame | None = None,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Interactions:
    """Read delimited text, Excel, Parquet or Matrix Market, gzipped or not.

    Args:
        row, item, value: the columns of a long table. Without `value`, each line counts 1. Without `item`,
            the table is wide: `row`, by default the first column, holds the ids, and an empty cell is 0.
        covariates: a DataFrame indexed by row id, or a file with the column `row`.
        sep, decimal, encoding: found from the file unless given. They apply to both files.
    """
    if (item is None and value is not None) or (item is not None and row is None):
        raise ValueError("A long table needs both `row` and `item`. For a wide one, leave out `item` and `value`.")
    if suffix(path) == ".mtx":
        return _read_matrix_market(path, covariates, sep, decimal, encoding)
    table = read_table(path, [name for name in (row, item, value) if name is not None], sep=sep, encoding=encoding)
    if table.empty:
        raise DataError(f"{path} has a header and no data.")
    id_column = table.columns[0] if row is None else row
    ids = cells.labels(table[id_column], path)
    ids, side_table = _with_covariates(ids, covariates, row, sep, decimal, encoding)
    values = table.drop(columns=id_column) if item is None else table[[] if value is None else [value]]
    point = cells.decimal_mark(values, path, table.attrs["sep"], decimal)

    if item is not None:
        long = pd.DataFrame({row: ids, item: cells.integers_if_all(cells.labels(table[item], path))[0]})
        if value is not None:
            long[value] = cells.numbers(table[value], path, point)
        return Interactions.from_frame(long, row, item, value, side_table)
    try:
        wide = pd.DataFrame({name: cells.numbers(column, path, point, blank=0) for name, column in values.items()})
    except DataError as error:
        raise DataError(f"{error} For a long table, name its columns with `row=`, `item=` and `value=`.") from None
    (items,) = cells.integers_if_all(cells.labels(pd.Series(wide.columns, name="header"), path))
    return Interactions(wide, pd.Index(ids, name=id_column or None), items.tolist(), side_table)


def _with_covariates(
    ids: pd.Series, covariates: Any, row: str | None, sep: str | None, decimal: str | None, encoding: str | None
) -> tuple[pd.Series, pd.DataFrame | None]:
    """The ids and the covariate table, with ids of one type in both."""
    if covariates is None:
        return cells.integers_if_all(ids)[0], None
    if isinstance(covariates, pd.DataFrame):
        table, theirs = covariates, cells.labels(covariates.index.to_series(), "`covariates`")
    else:
        table = read_table(covariates, [] if row is None else [row], sep=sep, encoding=encoding)
        id_column = table.columns[0] if row is None else row
        theirs = cells.labels(table[id_column], covariates)
        table = cells.variables(table.drop(columns=id_column), covariates, decimal)
    ids, theirs = cells.integers_if_all(ids, theirs)
    return ids, table.set_axis(pd.Index(theirs))


def _read_matrix_market(path: PathLike, covariates: Any, *options: str | None) -> Interactions:
    try:
        matrix = mmread(io.BytesIO(read_bytes(path)), spmatrix=False)
    except ValueError as error:
        raise DataError(f"{path} is not valid Matrix Market ({error}). Write it again.") from error
    ids, table = _with_covariates(pd.Series(range(matrix.shape[0])).astype(str), covariates, None, *options)
    return Interactions(matrix, ids.tolist(), covariates=table)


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

    `metadata` is as for `Corpus`, and is for the layouts that have none of their own.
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
        report(f"Files in {folder} that are not plain text (.txt, .md) are left out: {some(skipped)}.")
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
                f"{path}, line {number}, has no text under {some(columns)}. Its keys are {some(list(record))}."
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
