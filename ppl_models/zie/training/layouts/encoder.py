"""What a fit remembers of its training data, so that new data is read in the same way."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_models.core.errors import DataError, preview, report
from ppl_models.data.corpus import Corpus
from ppl_models.data.covariates import CellColumn, refuse_gaps
from ppl_models.data.features import Features
from ppl_models.data.identification import aliased_traits
from ppl_models.data.interactions import Interactions
from ppl_models.storage.records import saved_as
from ppl_models.zie.parts.contracts import Parts
from ppl_models.zie.parts.distribution import Support
from ppl_models.zie.parts.exposure import as_columns
from ppl_models.zie.parts.structures import takes_features
from ppl_models.zie.training.layouts.covariates import Groups, PartCovariates
from ppl_models.zie.training.layouts.empty_rows import EmptyRows
from ppl_models.zie.training.layouts.expectations import LinearExpectations, LinearMeans
from ppl_models.zie.training.layouts.matrix import MatrixLayout
from ppl_models.zie.training.layouts.rows import ItemCounts, Layout, Rows
from ppl_models.zie.training.layouts.surveys import require_repeat_visits, seasons_in, varying_within_surveys
from ppl_models.zie.training.layouts.text import TextLayout


def layout_for(data: object, window: int) -> Layout:
    """The one place that asks whether the data is a matrix or text."""
    if isinstance(data, Interactions):
        return MatrixLayout()
    if isinstance(data, Corpus):
        return TextLayout(window)
    raise DataError(
        f"Expected Interactions or a Corpus, not {type(data).__name__}. "
        "Wrap a matrix or a wide table in `ppl.Interactions(...)`."
    )


@saved_as("encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """The items and covariates of the training data, and what the model made of them.

    Attributes:
        covariates: by the part's role.
        features: the items', where the structure takes them.
        support: the likelihood's.
        means: for a matrix whose expectations are linear, and not its margins'.
        traits: the items', where `Effects` takes them.
        maxima: for a matrix. See `Expectations`.
        empty_rows: for a matrix that lacks most of those, how they were lost.
        season: the covariate that `Occupancy` takes for that.
    """

    layout: Layout
    counts: ItemCounts
    covariates: dict[str, PartCovariates]
    groups: Groups | None
    features: Features | None = None
    support: Support = field(default_factory=Support)
    means: LinearMeans | None = None
    maxima: np.ndarray | None = None
    traits: Features | None = None
    empty_rows: EmptyRows | None = None
    season: Hashable | None = None

    @classmethod
    def learn(cls, data: Interactions | Corpus, layout: Layout, parts: Parts) -> Self:
        """From the rows of all hosts, which have the same items."""
        counts = layout.count_items(data)
        if np.count_nonzero(counts.frequency) < 2:
            raise DataError("There is nothing to train on: at least two items need a non-zero value.")
        if parts.has_occupancy:
            require_repeat_visits(data, parts.season_column)
        covariates = {}
        mask = data.mask if isinstance(data, Interactions) else None
        for role, request in parts.requests.items():
            not_by_default = [layout.unit_name(data)]
            if role == parts.effects_role:
                not_by_default += [offset.column for offset in parts.offsets.values()]
            tables = layout.covariate_table(data, request.named), layout.cell_tables(data)
            if role == "exposure" and parts.has_occupancy:
                not_by_default += varying_within_surveys(data, parts.season_column, request.named)
            units = layout.unit_codes(data, tables[0])
            size_centre = layout.size_centre(counts)
            covariates[role] = PartCovariates.learn(*tables, request, not_by_default, size_centre, units, mask)
            as_numbers = [column.name for column in covariates[role].encoding.columns if column.levels is None]
            if (unit := not_by_default[0]) is not None and unit in as_numbers:
                report(
                    f"{unit!r} names the units, and as a number it gets a trend in their ids. "
                    f'Leave it out, or give each unit its own level with the formula "~ (1|{unit})".'
                )
        groups = features = traits = None
        if parts.group_column is not None:
            groups = Groups.learn(layout.covariate_table(data, [parts.group_column]), parts.group_column)
        if takes_features(parts.structure):
            features = Features.learn(layout.item_table(data), as_columns(getattr(parts.structure, "columns", None)))
        if parts.trait_columns is not None:
            traits = Features.learn(layout.item_table(data), parts.trait_columns)
            aliased_traits(traits, np.ones(len(counts.items), bool)).report_aliased()
        encoder = cls(layout, counts, covariates, groups, features, traits=traits, season=parts.season_column)
        encoder._check_terms(parts, list(layout.cell_tables(data)))
        return encoder

    @property
    def items(self) -> pd.Index:
        return self.counts.items

    @property
    def feature_values(self) -> np.ndarray | None:
        return None if self.features is None else self.features.values

    @property
    def trait_values(self) -> np.ndarray | None:
        return None if self.traits is None else self.traits.values

    @property
    def has_blocks(self) -> bool:
        """Whether a formula has a smooth or a group."""
        return any(any(part.blocks) for part in self.covariates.values())

    @property
    def cell_columns(self) -> list[CellColumn]:
        """The cell covariates of all the parts."""
        return [column for part in self.covariates.values() for column in part.cells]

    @property
    def columns(self) -> list[Hashable]:
        """The covariates, of rows or of cells, that any part takes."""
        names = [name for covariates in self.covariates.values() for name in covariates.encoding.sources]
        names += [column.name for column in self.cell_columns]
        if self.groups is not None:
            names.append(self.groups.column)
        return list(dict.fromkeys(names))

    @property
    def kept_columns(self) -> list[Hashable]:
        """With the season."""
        return self.columns + ([] if self.season in (None, *self.columns) else [self.season])

    @property
    def feature_columns(self) -> list[Hashable]:
        """The features of the items that the structure or the traits take."""
        return list(dict.fromkeys(name for x in (self.features, self.traits) if x for name in x.encoding.sources))

    @property
    def required_columns(self) -> list[Hashable]:
        """The covariates of rows that a place must have to be predicted."""
        return list(dict.fromkeys(name for part in self.covariates.values() for name in part.encoding.required))

    @property
    def gapless_columns(self) -> list[Hashable]:
        """The covariates in which a gap leaves a row undefined, as the model does not fill it in."""
        names = [x for part in self.covariates.values() if not part.encoding.fill_gaps for x in part.encoding.sources]
        names += [column.name for column in self.cell_columns]
        return list(dict.fromkeys(names + ([] if self.groups is None else [self.groups.column])))

    def read(self, data: Any) -> Rows:
        """Number the data's items as the training data's were, and encode its covariates likewise."""
        rows, table = self.layout.read(data, self.items, self.columns)
        covariates = {role: part.encoding.encode(table) for role, part in self.covariates.items()}
        cells = self._encode_cells(self.layout.cell_tables(data), rows, may_lack=False)
        return self._with_labels(replace(rows, covariates=covariates, cell_covariates=cells), table)

    def read_baskets(self, baskets: Interactions) -> Rows:
        """Like `read`, for a fit of either layout. A covariate that the baskets lack takes its training mean."""
        rows, table = MatrixLayout().read(baskets, self.items, self.columns)
        if rows.mask.nnz:
            self.require_matrix("A mask")
        covariates = {role: part.encoding.encode_partly(table) for role, part in self.covariates.items()}
        cells = self._encode_cells(baskets.cell_covariates, rows, may_lack=True)
        return self._with_labels(replace(rows, covariates=covariates, cell_covariates=cells), table)

    def complete(self, rows: Rows) -> Rows:
        """Give encoded rows their chances of being recorded, and their expectations if those are linear."""
        if self.empty_rows is not None:
            chances = self.empty_rows.chances(rows.mask, self.counts.frequency, rows.holds_unseen)
            rows = replace(rows, recording=chances)
        if self.means is None or self.maxima is None:
            return rows
        covariates = partial(self.all_covariates, rows)
        return replace(rows, expectations=LinearExpectations(self.means, self.maxima, len(rows), covariates))

    def require_matrix(self, what: str) -> None:
        if not self.layout.zeros_are_data:
            raise DataError(f"{what} is for a fit to a matrix. A model of text does not weigh its zeros as data.")

    @property
    def all_covariate_names(self) -> list[str]:
        names = [name for part in self.covariates.values() for name in part.encoding.names]
        return names + ([] if self.groups is None else [f"{self.groups.column}={x}" for x in self.groups.levels])

    def all_covariates(self, rows: Rows) -> np.ndarray:
        """Those of the rows, for all parts side by side, and then an indicator for each group."""
        columns = [rows.covariates[role] for role in self.covariates]
        if self.groups is not None and rows.groups is not None:
            columns.append(rows.groups[:, None] == np.arange(len(self.groups.levels)))
        return np.hstack(columns)

    def slope_covariates(self, rows: Rows) -> pd.DataFrame:
        """`all_covariates` by name, each once, without the columns of smooths and groups."""
        table = pd.DataFrame(self.all_covariates(rows), columns=self.all_covariate_names)
        shrunk = [x for part in self.covariates.values() for x in set(part.names) - set(part.slope_names())]
        return table.loc[:, ~table.columns.duplicated() & ~table.columns.isin(shrunk)]

    def _with_labels(self, rows: Rows, table: pd.DataFrame) -> Rows:
        """Complete, with their groups and seasons."""
        groups = None if self.groups is None else self.groups.encode(table)
        season = None if rows.unit is None or self.season is None else seasons_in(table, self.season)
        return self.complete(replace(rows, groups=groups, season=season))

    def _encode_cells(self, tables: dict[Hashable, pd.DataFrame], rows: Rows, may_lack: bool) -> dict[str, np.ndarray]:
        """An item that the data lacks, and a masked cell that has no value, take the item's training mean."""

        def values_of(name: Hashable) -> np.ndarray:
            if name not in tables:
                if not may_lack:
                    raise DataError(f"The model takes the cell covariate {name!r}. Pass it in `cell_covariates=`.")
                return np.full(rows.values.shape, np.nan)
            table = tables[name].reindex(columns=self.items)
            refuse_gaps(name, table, self.items.isin(tables[name].columns) & (rows.mask.toarray() == 0))
            return table.to_numpy()

        return {
            role: np.stack([column.encode(values_of(column.name)) for column in part.cells], axis=-1)
            for role, part in self.covariates.items()
            if part.cells
        }

    def _check_terms(self, parts: Parts, cell_covariates: list[Hashable]) -> None:
        for role, offset in parts.offsets.items():
            if any(column.levels is not None for column in self.covariates[role].encoding.columns):
                raise DataError(f"An offset is a number, and {offset.column!r} is a category. Give it to `Effects`.")
        if parts.effects_role is None:
            return
        if not self.covariates[parts.effects_role].names:
            raise DataError("`Effects` has no covariate to take. Name the columns, or give the data `covariates=`.")
        if self.traits is not None and not self.covariates[parts.effects_role].slope_names():
            raise DataError("Traits act on the items' slopes, and this `Effects` has only groups. Add a covariate.")
        unused = [name for name in cell_covariates if name not in self.columns]
        if unused and parts.requests[parts.effects_role].columns is None:
            report(f"`Effects()` takes only the covariates of rows. To use {preview(unused)}, name its columns.")
