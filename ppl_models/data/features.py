"""The features or traits of the items, as numbers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.core.labels import as_index, match_labels
from ppl_models.data.design import Design
from ppl_models.data.labelled import require_columns
from ppl_models.storage.records import saved_as


@saved_as("item features")
@dataclass(frozen=True, eq=False)
class Features:
    """A number is standardised, and a category has an indicator for each level. A gap gets a flag."""

    encoding: Design
    values: np.ndarray  # (items, features)

    @classmethod
    def learn(cls, table: pd.DataFrame | None, columns: Sequence[Hashable] | None) -> Self:
        if table is None or table.shape[1] == 0:
            raise DataError(
                "The model takes features of the items, and the data has none. "
                "Pass `item_features=` to `Interactions`: a table with a line for each item."
            )
        if columns is not None:
            require_columns(table, columns, "the item features")
            table = table[list(columns)]
        if len(with_gaps := table.index[table.isna().any(axis=1)]):
            report(f"The items {preview(with_gaps)} have gaps in their features, which count as a kind of their own.")
        encoding = Design.of_columns(table, fill_gaps=True)
        return cls(encoding, encoding.encode(table))

    def with_items(self, table: pd.DataFrame) -> Self:
        """With these items after the others. A category that none of the others has tells nothing."""
        require_columns(table, self.encoding.sources, "the new items' features")
        table = table.copy()
        for column in self.encoding.columns:
            values = table[column.name]
            is_unknown = values.isna() if column.levels is None else match_labels(as_index(column.levels), values) < 0
            if is_unknown.any():
                report(
                    f"The new items {preview(table.index[is_unknown])} have a {column.name!r} that is missing, or that "
                    "no item of the fit has. They are placed by their other features."
                )
                table[column.name] = values.astype(object).mask(is_unknown)
        return replace(self, values=np.vstack([self.values, self.encoding.encode(table)]))
