"""Parts and bootstrap samples of the data that keep all its items or words, so that refits share their axes."""

from typing import TypeVar

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError
from ppl_models.data.corpus import Corpus, take_documents
from ppl_models.data.interactions import Interactions, take_rows
from ppl_models.data.tables import split_positions

D = TypeVar("D", Interactions, Corpus)


def row_labels(data: Interactions | Corpus) -> pd.Index:
    """The labels of the independent units: rows or documents."""
    return data.ids if isinstance(data, Corpus) else data.rows


def split_keeping_items(data: D, test: float) -> tuple[D, D]:
    labels = row_labels(data)
    train, held_out = split_positions(len(data), test, 0, "rows or documents")
    return _take(data, train, labels[train]), _take(data, held_out, labels[held_out])


def bootstrap(data: D, rng: np.random.Generator) -> D:
    if len(data) < 2:
        raise DataError("A bootstrap resamples rows or documents, and there is only one. Cut it into several.")
    return _take(data, rng.integers(len(data), size=len(data)), pd.RangeIndex(len(data)))


def _take(data: D, positions: np.ndarray, labels: pd.Index) -> D:
    if isinstance(data, Corpus):
        return take_documents(data, positions, labels)
    return take_rows(data, positions, labels)
