"""What a fit keeps in place of its training data, once it is saved with `data=False`.

A summary has the `repr` of the data that it stands for, so a fit shows itself alike with or without that data.
"""

from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from ppl_models.core.errors import MissingData, preview
from ppl_models.data.corpus import Corpus, reading_of
from ppl_models.data.interactions import Interactions
from ppl_models.data.text.documents import Reading
from ppl_models.data.text.stop_words import built_in_part
from ppl_models.storage.records import saved_as

D = TypeVar("D", bound=Interactions | Corpus)


class Summary:
    """Totals of some data."""

    disclosures: tuple[str, ...] = ()  # see `Fit.disclosures`. They are those that the user has not yet accepted.


@saved_as("corpus summary")
@dataclass(frozen=True, eq=False, repr=False)
class CorpusSummary(Summary):
    """It has a corpus's `vocabulary`, `counts` and `n_tokens`."""

    n_documents: int
    vocabulary: pd.Index
    uses: np.ndarray  # of each word
    reading: Reading

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        reading = reading_of(corpus)
        stop_words = built_in_part(reading.stop_words)  # the user's own may be names that must not appear
        return cls(len(corpus), corpus.vocabulary, corpus.counts.to_numpy(), replace(reading, stop_words=stop_words))

    @property
    def counts(self) -> pd.Series:
        return pd.Series(self.uses, self.vocabulary, name="count")

    @property
    def n_tokens(self) -> int:
        return int(self.uses.sum())

    def __repr__(self) -> str:
        return f"Corpus({self.n_documents:,} documents, {self.n_tokens:,} tokens, {len(self.vocabulary):,} words)"


@saved_as("matrix summary")
@dataclass(frozen=True, repr=False)
class MatrixSummary(Summary):
    """The size of a matrix, and the facts about it that decide how a fit answers.

    Attributes:
        unit: None if its rows were independent, as for `Interactions`. Or else their unit's `name`, with no labels.
        has_signal: whether its items went together enough for the fit's vectors to mean something.
    """

    n_rows: int
    n_items: int
    n_nonzeros: int
    n_covariates: int
    unit: pd.Index | None
    has_signal: bool
    units_are_new = False  # a file does not keep this. It is what the user has told `load` of the rows to come.

    @classmethod
    def of(cls, data: Interactions, has_signal: bool) -> Self:
        n_rows, n_items = data.shape
        unit = None if data.unit is None else pd.Index([], name=data.unit.name)
        return cls(n_rows, n_items, data.matrix.nnz, data.covariates.shape[1], unit, has_signal)

    def __repr__(self) -> str:
        return (
            f"Interactions({self.n_rows:,} rows x {self.n_items:,} items, "
            f"{self.n_nonzeros:,} non-zeros, {self.n_covariates} covariates)"
        )


def single_words(corpus: Corpus) -> list[str]:
    """The disclosure of any words that are used once."""
    uses = corpus.counts
    if not len(single := uses.index[uses == 1]):
        return []
    return [
        f"{len(single):,} of the {len(uses):,} words are used only once, such as {preview(single, 3)}, and the file "
        "can show which words were near them. To prevent that, read the training text with a higher `min_count`."
    ]


def training_reading(trained_on: Corpus | CorpusSummary) -> Reading:
    return reading_of(trained_on) if isinstance(trained_on, Corpus) else trained_on.reading


def require_data(trained_on: D | Summary, alternative: str = "") -> D:
    """A fit's training data, if it has more than a summary. `alternative` is as for `MissingData.saying`."""
    if isinstance(trained_on, Summary):
        raise MissingData.saying(alternative)
    return trained_on
