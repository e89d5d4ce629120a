"""Parts and bootstrap samples of the data that keep all its items or words, so that refits share their axes."""

from typing import TypeVar

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError
from ppl_models.data.corpus import Corpus, held_out_documents, independent_documents, take_documents
from ppl_models.data.interactions import Interactions, held_out_rows, take_rows

D = TypeVar("D", Interactions, Corpus)


def row_labels(data: Interactions | Corpus) -> pd.Index:
    """The labels of the rows or documents."""
    return data.ids if isinstance(data, Corpus) else data.rows


def unit_codes(data: Interactions | Corpus) -> np.ndarray:
    """For each row or document, the number of its unit. Without units, each is its own, but for copies."""
    if isinstance(data, Corpus):
        return independent_documents(data)
    return np.arange(len(data)) if data.unit is None else pd.factorize(data.unit)[0]


def split_keeping_items(data: D, test: float) -> tuple[D, D]:
    """The rows or documents of `data.split(test)`."""
    is_test = held_out_documents(data, test, 0) if isinstance(data, Corpus) else held_out_rows(data, test, 0)
    labels = row_labels(data)
    train = _take(data, np.flatnonzero(~is_test), labels[~is_test])
    return train, _take(data, np.flatnonzero(is_test), labels[is_test])


def bootstrap(data: D, rng: np.random.Generator) -> D:
    """As many units as the data has, drawn with replacement."""
    codes = unit_codes(data)
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    if len(members) < 2:
        raise DataError("A bootstrap resamples rows, documents or units, and there is only one. Cut it into several.")
    positions = np.concatenate([members[unit] for unit in rng.integers(len(members), size=len(members))])
    return _take(data, positions, pd.RangeIndex(len(positions)))


def _take(data: D, positions: np.ndarray, labels: pd.Index) -> D:
    if isinstance(data, Corpus):
        return take_documents(data, positions, labels)
    return take_rows(data, positions, labels)
