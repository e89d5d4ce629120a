"""The methods of a fitted zero-inflated embedding that a paper would cite: effects and associations."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import pandas as pd

from ppl_inference.arguments import check_flag, check_probability
from ppl_inference.methods import NUTS
from ppl_models.core.errors import report
from ppl_models.core.labels import item_positions
from ppl_models.core.missing import MissingPart
from ppl_models.fitting.summaries import MatrixSummary
from ppl_models.zie.answers import effects
from ppl_models.zie.answers.associations import associations
from ppl_models.zie.answers.effects import EffectTables, NoCurvature, Slopes
from ppl_models.zie.fit_base import FitBase
from ppl_models.zie.parts.terms import Effects


class EffectMethods(FitBase):
    """A part of `ZIEFit`."""

    def effects(
        self, prob: float = 0.9, *, items: Iterable[Hashable] | None = None, per_unit: bool = False
    ) -> pd.DataFrame:
        """How each covariate of `Effects` changes each item's eta, for one standard deviation or level.

        An effect is that among exposed cells, with the other covariates fixed. If the context is centred, the other
        items follow the covariate as they usually do, and if it is not, they are fixed too. A level of a category is
        set against the mean of the levels.

        Each item is fitted again with the context vectors held fixed, under a Normal(0, 2) prior on its effects unless
        you gave one. So the effects are not shrunk as those in `params` are. Only the slopes on a cell covariate are
        then shrunk to a shared one, by as much as their spread warrants. The intervals take the data's units to be
        independent, or else its rows. After `NUTS`, without units or centring, they are the posterior's.

        Args:
            prob: the probability of the intervals.
            items: the default is all. Name some where the data is large. Up to 200 others are then solved too, if
                there are slopes on a cell covariate to pool.
            per_unit: give the effect of one of the covariate's own units, and not of a standard deviation.

        Returns:
            By (item, covariate): the `effect`, with `lower` and `upper`.
        """
        role = next((f"term {i}" for i, term in enumerate(self.model.terms) if isinstance(term, Effects)), None)
        if role is None:
            raise ValueError("This model has no effects in eta. Fit it with `terms=[ppl.Effects()]`.")
        return self._slopes(Slopes(role, "effect_deviations", "shared_effects"), prob, items, per_unit)

    def exposure_effects(
        self, prob: float = 0.9, *, items: Iterable[Hashable] | None = None, per_unit: bool = False
    ) -> pd.DataFrame:
        """How each covariate changes each item's log-odds of exposure, for one standard deviation or level.

        An effect is that with the other covariates fixed, the row's size among them unless `row_size` is false. It is
        found as for `effects`. A fit to text gives its own values, and warns that they are shrunk.

        Args:
            prob, items, per_unit: as for `effects`.

        Returns:
            By (item, covariate): the `effect`, with `lower` and `upper`.
        """
        dims = self.estimate.dims.get("exposure_weights", ())
        if len(dims) != 2 or dims[0] != "item" or not dims[1].endswith("covariate"):
            raise ValueError("Exposure effects need `exposure=Covariates()`. Other parameters are in `params`.")
        return self._slopes(Slopes("exposure", "exposure_weights"), prob, items, per_unit)

    def response(self, item: Hashable, covariates: Any, prob: float = 0.9) -> pd.DataFrame:
        """An item's expected value at given covariates, with the other items at their expected values there.

        Args:
            item: its label.
            covariates: a table, or a dict of columns. A covariate that it lacks takes its training mean.
            prob: the probability of the band, which is found as for `effects`.

        Returns:
            That table, with the columns `expected`, `lower` and `upper` added.
        """
        try:
            return self._effect_tables.response(item, covariates, prob)
        except NoCurvature as reason:
            raise ValueError(f"There is no response curve without intervals, and {reason}.") from None

    def associations(
        self, prob: float = 0.9, *, items: Iterable[Hashable] | None = None, row_size: bool = True
    ) -> pd.DataFrame:
        """Which items go together, or avoid each other, beyond what the model's covariates explain.

        Each pair is tested on the training data, without the vectors, so no seed changes the result. The data's units
        are taken to be independent, or else its rows. A covariate that was not measured can cause an association.

        Args:
            prob: the probability of the intervals.
            items: test only the pairs of these. The default is all.
            row_size: compare rows that hold as many items beside the pair. Otherwise nearly all pairs go together,
                as large baskets and rich sites hold more of everything.

        Returns:
            By (item, other), in both orders. `effect` is the change in the log of the item's mean weight log2(1 + x)
            for 1 more of the other's. For presence and absence, that is the log of how many times likelier the item is
            beside the other. It has `lower` and `upper`, and a `p_value`. In a search, read `q_value`, which controls
            the share of false discoveries.
        """
        check_probability("prob", prob)
        check_flag("row_size", row_size)
        self.estimate.schema.require_matrix("`associations`")
        chosen = item_positions(self.estimate.schema.items, items, "items")
        rows = self.evaluator.read(self.data)
        return associations(self.assembly.program.pooling, rows, chosen, prob, row_size, self.method.progress)

    @cached_property
    def _effect_tables(self) -> EffectTables:
        return EffectTables(self.assembly, self.estimate, self.trained_on, self.prior_scales, self.method.progress)

    @property
    def _has_units(self) -> bool:
        if isinstance(self.trained_on, MatrixSummary):
            return self.trained_on.has_units
        return getattr(self.trained_on, "unit", None) is not None

    def _slopes(self, slopes: Slopes, prob: float, items: Iterable[Hashable] | None, per_unit: bool) -> pd.DataFrame:
        check_probability("prob", prob)
        check_flag("per_unit", per_unit)
        chosen = item_positions(self.estimate.schema.items, items, "items")
        covariates = self.estimate.schema.covariates[slopes.role]
        has_true_posterior = isinstance(self.method, NUTS) and not self._has_units and not self.model.centre
        if has_true_posterior or not covariates.names or not len(chosen):
            table = effects.as_fitted(self.estimate, slopes, chosen, prob)
        else:
            try:
                table = self._effect_tables.table(slopes, chosen, prob)
            except (NoCurvature, MissingPart) as reason:
                table = effects.as_fitted(self.estimate, slopes, chosen, prob)
                intervals = "their intervals are too narrow" if "lower" in table else "they have no intervals"
                report(
                    f"These effects are shrunk for prediction, and {intervals}. Calibrated ones cannot be had: {reason}"
                )
        return effects.per_unit(table, covariates) if per_unit else table
