"""What a fit remembers of its training data, so that new data is read in the same way."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ppl_models.data.corpus import Corpus, known_words, token_covariates, windows
from ppl_models.data.covariates import Encoding, Gather
from ppl_models.data.interactions import Interactions
from ppl_models.data.tables import require_columns
from ppl_models.errors import DataError, report, some
from ppl_models.labels import locate
from ppl_models.storage import storable
from ppl_models.zie.batches import Rows

ROW_SIZE = "log row size"


@storable
@dataclass(frozen=True, eq=False)
class Schema:
    items: pd.Index
    frequency: np.ndarray  # the share of training rows in which each item is non-zero
    value_counts: dict[float, int]  # how often each non-zero value occurs
    encoding: Encoding
    typical: np.ndarray  # the training mean of the encoded covariates
    mean_size: float  # items in a context, on average
    size_centre: float | None  # a typical log(1 + row size), where that is a covariate
    window: int | None  # None for a matrix

    @classmethod
    def learn(cls, data: Interactions | Corpus, exposure: Any, window: int, gather: Gather) -> Self:
        """From the rows of all hosts, which have the same items."""

        def total(value: Any) -> Any:
            return np.sum(gather(value), axis=0)

        columns = getattr(exposure, "columns", None)
        if isinstance(data, Corpus):
            table = token_covariates(data, [name for name in columns or () if name in data.metadata])
            items, counts, n_rows = data.vocabulary, total(data.counts.to_numpy()), total(data.n_tokens)
            mean_size, centre, values = 2.0 * window, None, {1.0: int(n_rows)}
        elif isinstance(data, Interactions):
            table, items = data.covariates, data.items
            counts = total(np.bincount(data.matrix.indices, minlength=len(items)))
            n_rows = np.maximum(total(len(data) - np.bincount(data.mask.indices, minlength=len(items))), 1)
            values = dict(sum(map(Counter, gather(pd.Series(data.matrix.data).value_counts().to_dict())), Counter()))
            mean_size = float(counts.sum() / max(total(len(data)), 1))
            # Rounded because it is compiled in: the folds of one data set should not each compile anew.
            centre = round(2 * float(np.log1p(mean_size))) / 2 if getattr(exposure, "row_size", False) else None
        else:
            raise DataError(
                f"Expected Interactions or a Corpus, not {type(data).__name__}. "
                "Wrap a matrix or a wide table in `ppl.Interactions(...)`."
            )
        if np.count_nonzero(counts) < 2:
            raise DataError("There is nothing to train on: at least two items need a non-zero value.")
        if columns is not None:
            require_columns(table, columns, "the covariates")
            table = table[list(columns)]
        encoding = Encoding.learn(table, getattr(exposure, "missing", None) == "indicator", gather)
        typical = total(encoding.encode(table).sum(axis=0, dtype=float)) / total(len(table))
        is_text = isinstance(data, Corpus)
        return cls(items, counts / n_rows, values, encoding, typical, mean_size, centre, window if is_text else None)

    @property
    def covariates(self) -> list[str]:
        return self.encoding.names + [ROW_SIZE] * (self.size_centre is not None)

    def read(self, data: Interactions | Corpus) -> Rows:
        """Number the data's items as the training data's were. Unknown ones are reported and left out."""
        if self.window is None:
            if not isinstance(data, Interactions):
                raise DataError(f"This model was fitted to Interactions, and cannot read {type(data).__name__}.")
            return self.align(data, self.encoding.encode(data.covariates))
        corpus = known_words(data, self.items)  # type: ignore[arg-type]
        text, shape = windows(corpus, self.window), (corpus.n_tokens, len(self.items))
        one_hot = sparse.csr_array((np.ones(shape[0], np.float32), text.tokens, np.arange(shape[0] + 1)), shape)
        table = token_covariates(corpus, [name for name in self.encoding.sources if name in corpus.metadata])
        return Rows(one_hot, sparse.csr_array(shape), self.encoding.encode(table), text)

    def read_baskets(self, basket: Any, covariates: Any) -> tuple[Interactions, bool]:
        """The arguments of `recommend` as rows, and whether they were given as many."""
        if isinstance(basket, Interactions):
            if covariates is not None:
                basket = Interactions(basket.matrix, basket.rows, basket.items, covariates, mask=basket.mask)
            return basket, True
        if isinstance(basket, str | pd.DataFrame) or not isinstance(basket, Iterable):
            raise TypeError(f"`basket` must be a list of labels, a list of such lists or Interactions: {basket!r:.40}.")
        basket = basket if isinstance(basket, Mapping | Set) else list(basket)
        members = basket.values() if isinstance(basket, Mapping) else basket
        many = any(isinstance(member, list | Set | Mapping | np.ndarray) for member in members)
        if not many and covariates is not None:
            is_table = isinstance(covariates, pd.DataFrame)
            covariates = covariates.reset_index(drop=True) if is_table else pd.DataFrame([dict(covariates)])
            require_columns(pd.DataFrame(columns=self.encoding.sources), covariates, "the fit's covariates")
        data = Interactions.from_baskets(basket if many else [basket], covariates)
        locate(self.items, data.items, "item")
        return data, many

    def align(self, data: Interactions, covariates: np.ndarray) -> Rows:
        position = self.items.get_indexer(data.items)
        known = np.flatnonzero(position >= 0)
        if len(data.items) and not len(known):
            raise DataError(f"None of the items {some(data.items)} is among the fit's: {some(self.items)}.")
        if len(known) < len(position):
            report(f"Items that the fit has not seen are left out: {some(data.items[position < 0])}.")
        reorder = sparse.csr_array((np.ones(len(known)), (known, position[known])), (len(position), len(self.items)))
        return Rows(data.matrix @ reorder, data.mask @ reorder, covariates)

    def encode_partly(self, table: pd.DataFrame) -> np.ndarray:
        """Encode the covariates that `table` has. The others take their training means."""
        encoded, names = (np.tile(self.typical, (len(table), 1)).astype(np.float32), pd.Index(self.encoding.names))
        given = Encoding(tuple(c for c in self.encoding.columns if c.name in table), self.encoding.fill_gaps)
        encoded[:, names.isin(given.names)] = given.encode(table)
        return encoded


def row_labels(data: Interactions | Corpus) -> pd.Index:
    return data.ids if isinstance(data, Corpus) else data.rows
