"""What a fit keeps in place of its training data, once it is saved with `data=False`.

A summary has the `repr` of the data that it stands for, so a fit shows itself alike with or without that data.
"""

from collections.abc import Hashable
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
    reading: Reading | None = None

    @classmethod
    def of(cls, corpus: Corpus) -> Self:
        reading = reading_of(corpus)
        if reading is not None:  # the user's own stop words may be names that must not appear
            reading = replace(reading, stop_words=built_in_part(reading.stop_words))
        return cls(len(corpus), corpus.vocabulary, corpus.counts.to_numpy(), reading)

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
        has_units: whether its rows belonged to units.
        has_signal: whether its items went together enough for the fit's vectors to mean something.
        unit_column: the name of the covariate by which a new row may give its unit.
    """

    n_rows: int
    n_items: int
    n_nonzeros: int
    n_covariates: int
    has_units: bool
    has_signal: bool
    unit_column: Hashable | None = None
    units_are_new = False  # a file does not keep this. It is what the user has told `load` of the rows to come.

    @classmethod
    def of(cls, data: Interactions, has_signal: bool) -> Self:
        n_rows, n_items = data.shape
        sizes = n_rows, n_items, data.matrix.nnz, data.covariates.shape[1]
        return cls(*sizes, data.unit is not None, has_signal, getattr(data.unit, "name", None))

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


def training_reading(trained_on: Corpus | CorpusSummary) -> Reading | None:
    return reading_of(trained_on) if isinstance(trained_on, Corpus) else trained_on.reading


def require_data(trained_on: D | Summary, alternative: str = "") -> D:
    """A fit's training data, if it has more than a summary. `alternative` is as for `MissingData.saying`."""
    if isinstance(trained_on, Summary):
        raise MissingData.saying(alternative)
    return trained_on
