"""From the traits or categories of items to numbers, the same way for a fit's own items and for new ones."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.covariates import Encoding
from ppl_models.data.labelled import require_columns
from ppl_models.storage.records import saved_as


@saved_as("item features")
@dataclass(frozen=True, eq=False)
class Features:
    """A number is standardised, and a category has an indicator for each level. A gap gets a flag."""

    encoding: Encoding
    values: np.ndarray  # (items, features)

    @classmethod
    def learn(cls, table: pd.DataFrame | None, columns: Sequence[Hashable] | None) -> Self:
        if table is None or table.shape[1] == 0:
            raise DataError(
                "The structure takes features of the items, and the data has none. "
                "Pass `item_features=` to `Interactions`: a table with a line for each item."
            )
        if columns is not None:
            require_columns(table, columns, "the item features")
            table = table[list(columns)]
        if len(with_gaps := table.index[table.isna().any(axis=1)]):
            report(f"The items {preview(with_gaps)} have gaps in their features, which count as a kind of their own.")
        encoding = Encoding.learn(table, fill_gaps=True)
        return cls(encoding, encoding.encode(table))

    def with_items(self, table: pd.DataFrame) -> Self:
        """With these items after the others. A category that none of the others has tells nothing."""
        require_columns(table, self.encoding.sources, "the new items' features")
        table = table.copy()
        for column in self.encoding.columns:
            values = table[column.name]
            is_unknown = values.isna() if column.levels is None else ~values.isin(column.levels)
            if is_unknown.any():
                report(
                    f"The new items {preview(table.index[is_unknown])} have a {column.name!r} that is missing, or that "
                    "no item of the fit has. They are placed by their other features."
                )
                table[column.name] = values.astype(object).mask(is_unknown)
        return replace(self, values=np.vstack([self.values, self.encoding.encode(table)]))
