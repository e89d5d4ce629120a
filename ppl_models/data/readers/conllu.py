"""A corpus from a treebank."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from ppl_models.core.errors import DataError
from ppl_models.data.corpus import Corpus, from_documents
from ppl_models.data.readers.files import read_text
from ppl_models.data.text.documents import Document, Preparation, from_tokens
from ppl_models.data.text.tokenize import spelling

_UNIVERSAL_TAG = re.compile("ADJ|ADP|ADV|AUX|CCONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SCONJ|SYM|VERB|X")
_ID = re.compile(r"\d+([-.]\d+)?")
_BRACKETS = ("-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-")
Tagged = dict[Hashable, list[tuple[str, str]]]  # for each document, its (word, part of speech)


def read_conllu(
    files: list[Path], encoding: str | None, metadata: Any, min_count: int, stop_words: Any, phrases: Any, extra: Any
) -> Corpus:
    preparation = Preparation.checked(min_count, stop_words, phrases, lambda text: spelling(text).split(), True, extra)
    documents: Tagged = {}
    for file in files:
        _add_documents(file, encoding, documents)
    if not documents:
        raise DataError(f"{files[0]} holds no word.")
    tags = {name: [tag for _, tag in tokens] for name, tokens in documents.items()}
    return from_documents((_document(*pair) for pair in documents.items()), metadata, preparation, tags)


def _add_documents(path: Path, encoding: str | None, documents: Tagged) -> None:
    """Documents begin at "# newdoc". In a file that has none, each sentence is one."""
    lines = read_text(path, encoding)
    by_sentence = not any(line.startswith("# newdoc") for line in lines)
    of_other_files = set(documents)
    name: Hashable = None
    for number, line in enumerate(lines, 1):
        if line.startswith("# newdoc"):
            name = line.partition("=")[2].strip() or len(documents)
            name = f"{path.name}: {name}" if name in of_other_files else name
            if name in documents:
                raise DataError(f"{path}, line {number}: the document id {name!r} is used twice. Rename one.")
        elif not line.strip():
            name = None if by_sentence else name
        elif not line.startswith("#"):
            fields = line.split("\t")
            if len(fields) < 4:
                raise DataError(f"{path}, line {number}, has {len(fields)} fields. CoNLL-U has 10, between tabs.")
            if not _ID.fullmatch(fields[0].strip()):
                raise DataError(f"{path}, line {number}, does not begin with a word's number, so it is not CoNLL-U.")
            if fields[0].strip().isdecimal():  # not a range such as 1-2, nor an empty node such as 8.1
                name = len(documents) if name is None else name
                documents.setdefault(name, []).append((spelling(fields[1].strip()), fields[3].strip()))


def _document(name: Hashable, tokens: list[tuple[str, str]]) -> Document:
    punctuation = [i for i, (word, tag) in enumerate(tokens) if _is_punctuation(word, tag)]
    return from_tokens(name, [word for word, _ in tokens])._replace(punctuation=punctuation)


def _is_punctuation(word: str, tag: str) -> bool:
    """By the universal tag. Only where a token has none is it judged by its spelling."""
    if _UNIVERSAL_TAG.fullmatch(tag):
        return tag == "PUNCT"
    return word in _BRACKETS or not any(map(str.isalnum, word))
