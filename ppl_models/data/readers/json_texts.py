"""A table of documents from JSON or JSON Lines."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_models.core.errors import DataError, preview
from ppl_models.data.readers.cells import integers_if_all
from ppl_models.data.readers.files import read_bytes, read_text
from ppl_models.data.readers.tables import key
from ppl_models.data.text.documents import whole_characters


def is_json(path: Path) -> bool:
    """For a file whose name does not say. A pipe cannot be looked into."""
    return path.is_file() and bool(re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', read_bytes(path)))


def read_json(path: Path, columns: list[str], encoding: str | None) -> tuple[pd.DataFrame, pd.Index | None]:
    """The table by line or record number, and the records' keys if the file is an object of them."""
    lines = read_text(path, encoding)
    try:
        whole = json.loads("".join(lines))
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise DataError(f"{path} is empty.") from None
        if error.msg == "Extra data":  # after the first record
            return _as_table(_json_lines(lines, path), columns, f"{path}, line"), None
        raise DataError(f"{path}, line {error.lineno}, is not valid JSON ({error.msg}). Mend it.") from None
    try:
        records, keys = _records(whole, columns[0])
    except ValueError as error:
        raise DataError(f"{path} holds columns that do not make a table ({error}). Write a list of records.") from None
    if records and all(isinstance(record, str) for record in records):
        if columns != ["text"]:
            raise DataError(f"{path} holds bare texts, and none under {preview(columns)}. Leave `text=` and `id=` out.")
        records = [{"text": record} for record in records]
    ids = None if keys is None else pd.Index(*integers_if_all(pd.Series(keys, dtype=object).map(str)))
    return _as_table(enumerate(records, 1), columns, f"{path}, record"), ids


def _json_lines(lines: Iterable[str], path: Path) -> Iterable[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        try:
            yield from [(number, json.loads(line))] if line.strip() else []
        except ValueError:
            raise DataError(f"{path}, line {number}, is not a JSON object. JSON Lines has one on each line.") from None


def _records(whole: Any, text: str) -> tuple[list[Any], list[Any] | None]:
    """With any ids. They may be a list, an object that wraps one, an object of columns, or one of id -> record."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole], None
    if {"columns", "data"} <= set(whole) <= {"columns", "data", "index"}:  # pandas's `orient="split"`
        return [dict(zip(whole["columns"], line, strict=True)) for line in whole["data"]], whole.get("index")
    if texts := [value for name, value in whole.items() if key(name) == key(text)]:
        if not isinstance(texts[0], list | dict):
            return [whole], None
        table = pd.DataFrame(whole, dtype=object)
        return table.where(table.notna(), None).to_dict("records"), list(table.index)
    wrapped = [value for value in whole.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    wrapped = [records for records in wrapped if key(text) in map(key, records[0])] or wrapped
    return (wrapped[0], None) if len(wrapped) == 1 else (list(whole.values()), list(whole))


def _as_table(records: Iterable[tuple[int, Any]], columns: list[str], where: str) -> pd.DataFrame:
    asked = {key(name): name for name in columns}
    lines = {}
    for number, record in records:
        if not isinstance(record, dict):
            raise DataError(f"{where} {number}, is not a JSON object. Each document needs one.")
        values = [whole_characters(value) if isinstance(value, str) else value for value in record.values()]
        line = dict(zip([asked.get(key(name), name) for name in record], values, strict=True))
        if not isinstance(line.get(columns[0], 0), str | None) or not set(columns) <= set(line):
            raise DataError(
                f"{where} {number}, has no text under {preview(columns)}. Its keys are {preview(list(record))}: "
                "name the right one with `text=`."
            )
        lines[number] = line
    return pd.DataFrame(list(lines.values()), list(lines), None if lines else columns)
