"""The methods of a fitted zero-inflated embedding that are about rows: scores, predictions and recommendations."""

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count, check_flag, check_seed
from ppl_models.core.scores import Score
from ppl_models.data.interactions import Interactions
from ppl_models.fitting.summaries import require_data
from ppl_models.zie import single_cells
from ppl_models.zie.answers import exposure_tables, ranking, unknown_cells
from ppl_models.zie.answers.recommend import allowed_items, recommend
from ppl_models.zie.evaluate import as_frame, log_mean, log_nonzero, log_observed
from ppl_models.zie.fit_base import Data, FitBase


class PredictionMethods(FitBase):
    """A part of `ZIEFit`."""

    def log_prob(self, data: Data) -> pd.DataFrame | pd.Series:
        """log p(x | the row's other items, covariates) for each cell.

        Args:
            data: rows or documents, whose items are matched with the fit's by label.

        Returns:
            For a matrix, a table of rows by items, with NaN where a cell is masked. For a corpus, each document's sum
            over its positions, with zeros weighted as in training.
        """
        if not self.estimate.schema.layout.zeros_are_data:
            return self.score(data).by_row["all"].rename("log_prob")
        rows = self.evaluator.read(data)
        return as_frame(rows, self.evaluator.whole_table(self.predictive_draws, rows, (log_observed,), np.asarray))

    def predict(self, data: Data) -> pd.DataFrame:
        """P(x > 0 | the row's other known cells, covariates) for each cell, masked ones included.

        Args:
            data: rows or documents, whose items are matched with the fit's by label. Mask the cells that are unknown.
                For a site that was not surveyed, mask them all.

        Returns:
            A table of rows by items. A corpus has a row for each token.
        """
        return unknown_cells.predictions(self.evaluator, self.predictive_draws, data, log_nonzero)

    def expected(self, data: Interactions) -> pd.DataFrame:
        """The expected value of each cell, given its row's other known cells and its covariates.

        Args:
            data: as for `predict`.

        Returns:
            A table of rows by items.
        """
        self.estimate.schema.require_matrix("`expected`")
        return unknown_cells.predictions(self.evaluator, self.predictive_draws, data, log_mean)

    def simulate(self, rows: Any, seed: int = 0) -> Interactions:
        """Draw whole new rows, by Gibbs sweeps over the items.

        Args:
            rows: a table of their covariates. Or `Interactions`, whose counts are not read, or a number of rows for a
                model without covariates.
            seed: the same seed gives the same rows. After `SVI` or `NUTS`, it also picks one draw of the parameters.

        Returns:
            The rows, with their labels and covariates, over the fit's items. They are independent of one another.
        """
        self.estimate.schema.require_matrix("`simulate`")
        check_count("seed", seed, least=0)
        return unknown_cells.simulate(self.evaluator, self.predictive_draws, rows, seed)

    def row_vectors(self, data: Interactions | None = None) -> pd.DataFrame:
        """Each row's pooled context, which places like rows together. `plots.ordination` draws them.

        If the context is centred, they show what the covariates leave unexplained, and a wholly unknown row is at 0.

        Args:
            data: the default is the training data.

        Returns:
            A table of rows by dimensions.
        """
        self.estimate.schema.require_matrix("`row_vectors`")
        self.estimate.require_vectors()
        rows = self.evaluator.read(self._given_or_own(data))
        pooling = self.assembly.program.pooling
        context_vectors = self.estimate.vector_tables["context"]
        contexts = single_cells.pool(
            pooling, rows.fully_centred(), np.arange(len(rows)), context_vectors, self.method.progress
        )
        return pd.DataFrame(np.asarray(pooling.divide(contexts.pooled, contexts.size[:, None])), rows.labels)

    def score(self, data: Data) -> Score:
        """How well the fit predicts each cell from the rest of its row. No dense table of the data is built.

        Args:
            data: held-out rows or documents.

        Returns:
            Mean log-likelihoods with their standard errors.
        """
        return self.evaluator.score(self.predictive_draws, self.evaluator.read(data))

    def recommend(
        self,
        basket: Any,
        n: int = 10,
        covariates: Any = None,
        *,
        candidates: Iterable[Hashable] | None = None,
        exclude: Iterable[Hashable] | None = None,
        lift: bool = False,
    ) -> pd.Series:
        """The items that a basket lacks with the highest P(x > 0). A masked item is never offered.

        Args:
            basket: a list of labels, or a dict of label -> count. For many rows, a list of baskets or `Interactions`.
            n: how many items to give for each basket.
            covariates: a dict for one basket, or a table for many. `Interactions` bring their own.
                A covariate that is not given takes its training mean.
            candidates: offer only these items.
            exclude: offer none of these.
            lift: rank by how many times likelier the basket makes an item than an empty basket does, at the same
                covariates. That favours what goes with this basket over what everybody buys.

        Returns:
            The probabilities or lifts, highest first. For many baskets they are indexed by (row, item).
        """
        check_count("n", n)
        check_flag("lift", lift)
        is_allowed = allowed_items(self.estimate.schema.items, candidates, exclude)
        return recommend(self.evaluator, self.predictive_draws, basket, n, covariates, is_allowed, bool(lift))

    def score_ranking(
        self,
        data: Interactions,
        n: int = 10,
        hide: float = 0.2,
        *,
        candidates: Iterable[Hashable] | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """How well the top `n` recommendations find items that were hidden from held-out rows.

        Args:
            data: held-out rows. Those with one item are not scored.
            n: the length of each list.
            hide: the share of each row's items to hide. At least one is hidden, and at least one is left.
            candidates: hide and offer only these items.
            seed: decides which are hidden. Fits with the same items get the same ones.

        Returns:
            For the fit and for "popularity": `hit_rate`, `precision`, `recall` and `ndcg`, their standard errors, and
            the `n_rows` that were scored.
        """
        self.estimate.schema.require_matrix("`score_ranking`")
        check_count("n", n)
        check_seed(seed)
        if not isinstance(hide, Real) or not 0 <= hide <= 1:
            raise ValueError(f"`hide` is a share of each row's items, from 0 to 1, not {hide!r}.")
        is_allowed = allowed_items(self.estimate.schema.items, candidates, None)
        return ranking.score_ranking(self.evaluator, self.predictive_draws, data, n, hide, is_allowed, seed)

    def exposure(self, data: Data) -> pd.DataFrame:
        """P(exposed | x, the row's other items, covariates) for each cell.

        Args:
            data: rows or documents, whose items are matched with the fit's by label.

        Returns:
            A table of rows by items. It is 1 where x > 0, and NaN where a cell is masked.
        """
        return exposure_tables.by_cell(self.evaluator, self.predictive_draws, data)

    def why_zero(self, data: Interactions, row: Hashable) -> pd.DataFrame:
        """Explain one row's zeros.

        Exposure is not occupancy. It is whatever explains zeros that the likelihood cannot, so an item that was
        "never exposed" may have been there and missed. Telling those apart takes an occupancy model.

        Args:
            data: a matrix that has the row.
            row: its label.

        Returns:
            For each item that the row lacks: the probability that it was `never_exposed`, and that it would have been
            `nonzero_if_exposed`. The table is sorted by the second, highest first.
        """
        return exposure_tables.why_zero(self.evaluator, self.predictive_draws, data, row)

    def exposure_by_item(self, data: Data | None = None) -> pd.DataFrame:
        """How often each item is seen, and how often it is exposed.

        Args:
            data: the rows to average over. The default is the training data.

        Returns:
            By item: its `frequency`, the share of rows that hold it, and its mean probability of `exposure`.
        """
        return exposure_tables.by_item(self.evaluator, self.predictive_draws, self._given_or_own(data))

    def _given_or_own(self, data: Data | None) -> Data:
        return require_data(self.trained_on, "Or pass other rows as `data`.") if data is None else data
