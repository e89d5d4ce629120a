"""A fitted zero-inflated embedding."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_choice, check_count, check_flag, check_probability, check_seed
from ppl_inference.methods import EM, MAP, NUTS, SVI, GivenDraws
from ppl_inference.posterior import Sites
from ppl_inference.runtime.executors import check_executor
from ppl_inference.runtime.progress import showing, tracked
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Diagnosis
from ppl_models.core.errors import report
from ppl_models.core.labels import item_positions, locate
from ppl_models.core.scores import Score
from ppl_models.core.vectors import Vectors
from ppl_models.core.views import brief
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions
from ppl_models.fitting.base import Fit, never_saved, with_settings
from ppl_models.fitting.refits import Refit, Refits
from ppl_models.fitting.summaries import CorpusSummary, MatrixSummary, require_data
from ppl_models.storage.records import saved_as
from ppl_models.zie.answers import (
    associations,
    community,
    effects,
    export,
    exposure_tables,
    findings,
    margins_fit,
    new_items,
    refitting,
    responses,
    thinning,
    unsurveyed,
)
from ppl_models.zie.answers.effects import Slopes
from ppl_models.zie.answers.fitted_models import FittedModels
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.answers.recommend import allowed_items, recommend, score_ranking
from ppl_models.zie.answers.replicates import PredictiveCheck, predictive_check
from ppl_models.zie.answers.without_rows import disclosures, shareable
from ppl_models.zie.parts.contracts import check_part
from ppl_models.zie.parts.structures import BoundStructure, FreeVectors
from ppl_models.zie.program import plain_program
from ppl_models.zie.training import single_cells
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.evaluate import Evaluator, as_frame, log_mean, log_nonzero, log_observed, with_every_row

Data = Interactions | Corpus

_MOST_MASKED = 20_000_000


@saved_as("zie fit", data="trained_on")
@dataclass(frozen=True, eq=False, repr=False)
class ZIEFit(Fit):
    """What `ZIE.fit` and `ZIE.from_draws` return. It holds the conditional model, and its margins.

    After `SVI` or `NUTS`, the conditional model's probabilities are averaged over 32 draws. The tables and the
    predictions from covariates summarise draws from the items' regressions, which are made when first needed.

    Attributes:
        model, method, seed: what it was fitted with. `model.fit` is how it refits.
        trained_on: internal. The training `data`, or a summary of it.
        history: the loss, and the validation log-likelihood per row, after each epoch.
        stop_reason: why the fit ended. It starts with "converged", "max_steps" or "finished", or with
            "below baseline" if the fit predicts its own training rows clearly worse than popularity does.
        prior_scales: by site, the scales of the normal priors that were not given and had to be chosen.
        learnt: internal. The values that the methods here read.
    """

    model: Any
    method: MAP | EM | SVI | NUTS | GivenDraws
    seed: int
    trained_on: Data | MatrixSummary | CorpusSummary
    history: pd.DataFrame
    stop_reason: str
    prior_scales: dict[str, float]
    learnt: Learnt

    def __repr__(self) -> str:
        facts = [
            f"{len(self.items):,} items, dim {self.model.dim}, {brief(self.model.likelihood)}, {self.method!r}",
            self.stop_reason,
        ]
        if self.prior_scales:
            facts.append("prior scales: " + ", ".join(f"{site} {x:.2g}" for site, x in self.prior_scales.items()))
        return f"ZIEFit({'; '.join(facts)})"

    # What it holds

    @property
    def data(self) -> Data:
        """The recorded training rows, with the covariates and features that were used. `data=False` saves none."""
        return require_data(self.trained_on)

    @property
    def items(self) -> pd.Index:
        """The labels of the training data's items or words."""
        return self.learnt.encoder.items

    @property
    def covariates(self) -> list[str]:
        """The names of the exposure model's encoded covariates."""
        return self.learnt.encoder.covariates["exposure"].names

    @property
    def params(self) -> dict[str, Any]:
        """Each site's point estimate, with its labels: a number, a Series, a DataFrame, or an xarray `DataArray`."""
        return {site: self.learnt.labelled(site) for site in self.learnt.posterior.point}

    @cached_property
    def vectors(self) -> Vectors:
        """The items' context vectors, which the paper uses for similarity. With groups, their mean."""
        self.learnt.require_vectors()
        frequency = self.learnt.encoder.counts.frequency
        replicates = self._refits.vector_replicates
        return Vectors(self.items, self.learnt.context_vectors, replicates, frequency, self._caveat, self.progress)

    @cached_property
    def margins(self) -> Self:
        """The model without the rest of the row, as a fit of its own, with the draws that this fit's answers read.

        Its `model` has `dim=0`, no row size, and the hierarchical priors written out. Its `params` are their mode.
        The draws are made now, if they have not been.
        """
        if isinstance(self.method, GivenDraws) and self.models.is_own_margins:
            return self
        with showing(self.progress):
            margins = margins_fit.on_their_own(self.models.margins)
        settings = vars(margins.bound.settings) | {"priors": margins.priors, "centre": None, "margins_first": True}
        history, reason = self.models.margins.progress
        return replace(
            self,
            model=with_settings(self.model, **settings),
            method=MAP(progress=self.progress),
            history=pd.DataFrame(history),
            stop_reason=reason,
            prior_scales={},
            learnt=margins_fit.as_learnt(margins, self.learnt),
        )

    def program(self, *, enumerate: bool = True) -> tuple[Callable[..., None], tuple[Any]]:
        """The plain NumPyro program that was fitted, with its priors at the scales that were chosen.

        It is the conditional model. That behind `effects` is `fit.margins.program()`. After `from_draws` it has the
        model's priors, whatever those of the draws were.

        Args:
            enumerate: as for `ZIE.program`.

        Returns:
            The program, and its arguments for the training data.
        """
        require_data(self.trained_on)
        return plain_program(self.bound, self.models.priors, self.models.rows, enumerate)

    def group_vectors(self, group: Hashable, which: str | None = None) -> Vectors:
        """The items' vectors in one group, for a structure that has `by`.

        Args:
            group: a value of the column that `by` names.
            which: "context" or "embedding". The default is the context vectors, unless only the embeddings differ.

        Returns:
            Vectors in the space that all groups share, so one group's can be compared with another's.
        """
        groups = self.learnt.encoder.groups
        tables = self.learnt.vector_tables
        if groups is None:
            raise ValueError("This fit's vectors are the same in every row: use `vectors`, or a structure with `by`.")
        if which is None:
            which = "embedding" if tables["embedding"].ndim > tables["context"].ndim else "context"
        check_choice("which", which, ("context", "embedding"))
        (position,) = locate(groups.levels, [group], "group")
        values = tables[which][position] if tables[which].ndim == 3 else tables[which]
        return Vectors(self.items, values, frequency=self.learnt.encoder.counts.frequency)

    def with_items(self, features: Any) -> Self:
        """Add items that the training data lacked, from their features alone. Nothing is fitted again.

        Args:
            features: a table with a line for each new item, indexed by its label, and the columns that `ItemFeatures`
                or `Effects(traits=...)` took. If the model has a cell covariate, a column of that name gives the
                item's usual value, such as its price.

        Returns:
            A fit that also scores, predicts and recommends these items. In its `data` they are masked. If that would
            take more than 20 million cells, it keeps no data.
        """
        features = new_items.checked_features(self.learnt.encoder, features)
        fit = self
        if self.has_data and len(self.data) * len(features) > _MOST_MASKED:
            report("So many new items cannot be masked in every training row, so the new fit keeps no training data.")
            fit = self.without_data()
        learnt = new_items.with_new_items(
            fit.bound, replace(fit.learnt, margins=fit.models.margins_to_keep()), features
        )
        items = learnt.encoder.items
        if isinstance(fit.trained_on, MatrixSummary):
            summary = copy(fit.trained_on)
            vars(summary).update(n_items=len(items), disclosures=tuple(self.disclosures()))
            return replace(fit, trained_on=summary, learnt=learnt)
        data = new_items.with_unknown_items(self.data, features, items)  # type: ignore[arg-type]
        return replace(self, trained_on=data, learnt=learnt)

    # Predictions for rows

    def log_prob(self, data: Data) -> pd.DataFrame | pd.Series:
        """log p(x | the row's other items, covariates) for each cell.

        Args:
            data: rows or documents, whose items are matched with the fit's by label.

        Returns:
            For a matrix, a table of rows by items, with NaN where a cell is masked. For a corpus, each document's sum
            over its positions, with zeros weighted as in training.
        """
        if not self.learnt.encoder.layout.zeros_are_data:
            return self.score(data).by_row["all"].rename("log_prob")
        rows = self.evaluator.read_recorded(data)
        table = self.evaluator.whole_table(self.predictive_draws, rows, (log_observed,), np.asarray)
        return with_every_row(as_frame(rows, table), data)

    def predict(self, data: Data | None = None, *, covariates: Any = None) -> pd.DataFrame:
        """P(x > 0 | the row's other known cells, covariates) for each cell, masked ones included.

        Under `Occupancy` it is also given the unit's other rows: those in `data`, and any more in the training data.

        Args:
            data: rows or documents, whose items are matched with the fit's by label. Mask the cells that are unknown.
            covariates: in place of `data`, a table of rows that nobody has surveyed. The margins predict those, as
                they do a row that is wholly masked. A cell covariate that it lacks takes each item's mean, and a group
                such as `(1|observer)` stands at 0.

        Returns:
            A table of rows by items. An unsurveyed row with a gap in its covariates is NaN. A corpus has a row for
            each token.
        """
        return unsurveyed.predictions(self.models, data, covariates, log_nonzero)

    def expected(self, data: Interactions | None = None, *, covariates: Any = None) -> pd.DataFrame:
        """The expected value of each cell, given its row's other known cells and its covariates.

        Args:
            data, covariates: as for `predict`.

        Returns:
            A table of rows by items.
        """
        self.learnt.encoder.require_matrix("`expected`")
        return unsurveyed.predictions(self.models, data, covariates, log_mean)

    def richness(self, covariates: Any, prob: float = 0.9, *, of: str = "counts") -> pd.DataFrame:
        """How many items a visit would find, or how many are present, in rows that nobody has surveyed.

        Args:
            covariates: a table with a line for each row, as for `predict`.
            prob: the probability of the interval. It allows for items going together, as they do in `simulate`, and
                for the uncertainty of the parameters.
            of: "counts" for the items that one visit would find. Under `Occupancy`, "occupancy" for those that are
                present, seen or not, which needs no covariate of detection. Only the fit's items are counted.

        Returns:
            By row: the expected `richness`, and the `lower` and `upper` bounds of the number in one such place.
        """
        check_probability("prob", prob)
        return unsurveyed.richness(self.models, covariates, prob, of)

    def simulate(self, rows: Any, seed: int = 0) -> Interactions:
        """Draw whole new rows. Each cell follows the margins, and a Gaussian copula makes items go together.

        Args:
            rows: a table of their covariates. Or `Interactions`, whose counts are not read, or a number of rows for a
                model without covariates.
            seed: the same seed gives the same rows. Each row, or unit under `Occupancy`, has its own draw of the
                parameters.

        Returns:
            The rows, with their labels and covariates, over the fit's items. They are independent of one another,
            but under `Occupancy` the rows of a unit share its indicators. A table names the units as the data did.
        """
        self.learnt.encoder.require_matrix("`simulate`")
        check_count("seed", seed, least=0)
        return unsurveyed.simulate(self.models, rows, seed)

    def row_vectors(self, data: Interactions | None = None) -> pd.DataFrame:
        """Each row's pooled context, which places like rows together. `plots.ordination` draws them.

        If the context is centred, they show what the covariates leave unexplained, and a wholly unknown row is at 0.

        Args:
            data: the default is the training data.

        Returns:
            A table of rows by dimensions.
        """
        self.learnt.encoder.require_matrix("`row_vectors`")
        self.learnt.require_vectors()
        data = self._given_or_own(data)
        rows = self.evaluator.read(unsurveyed.predictable_rows(self.learnt.encoder, data))
        rows = replace(rows, expectations=rows.expected.dense())
        pooling = self.bound.program.pooling
        contexts = single_cells.contexts_of(pooling, rows, self.learnt.vector_tables["context"], {})
        vectors = np.asarray(pooling.divide(contexts.pooled, contexts.size[:, None]))
        return with_every_row(pd.DataFrame(vectors, rows.labels), data)

    def score(self, data: Data, *, given: str = "others") -> Score:
        """How well the fit predicts each cell from the rest of its row. No dense table of the data is built.

        Args:
            data: held-out rows or documents.
            given: "others" predicts a cell from the rest of its row and its covariates, and under `Occupancy` from its
                unit's other rows too. "covariates" predicts it from those alone, by the margins, as if nobody had
                surveyed the unit.

        Returns:
            Mean log-likelihoods with their standard errors.
        """
        check_choice("given", given, ("others", "covariates"))
        source = self.models.margins if given == "covariates" else self
        rows = source.evaluator.read_recorded(data)
        conditions = {"others": "the rest of the row", "covariates": "the covariates alone"}[given]
        if given == "others" and self.bound.parts.has_occupancy and rows.unit is not None:
            conditions += " and the unit's other rows"
        return replace(source.evaluator.score(source.predictive_draws, rows), given=conditions)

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
                A covariate that is not given takes its training mean. Under `Occupancy`, name the unit here, as in
                `{"customer": 17}`, to use what is known of it.
            candidates: offer only these items.
            exclude: offer none of these.
            lift: rank by how many times likelier the basket makes an item than it usually is, in a basket of that
                size and at the same covariates. That favours what goes with this basket over what everybody buys.

        Returns:
            The probabilities or lifts, highest first. For many baskets they are indexed by (row, item).
        """
        check_count("n", n)
        check_flag("lift", lift)
        is_allowed = allowed_items(self.learnt.encoder.items, candidates, exclude)
        return recommend(self.models, basket, n, covariates, is_allowed, bool(lift))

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
        self.learnt.encoder.require_matrix("`score_ranking`")
        check_count("n", n)
        check_seed(seed)
        if not isinstance(hide, Real) or not 0 <= hide <= 1:
            raise ValueError(f"`hide` is a share of each row's items, from 0 to 1, not {hide!r}.")
        is_allowed = allowed_items(self.learnt.encoder.items, candidates, None)
        return score_ranking(self.evaluator, self.predictive_draws, data, n, hide, is_allowed, seed)

    def exposure(self, data: Data) -> pd.DataFrame:
        """P(exposed | x, the row's other items, covariates) for each cell.

        Under `Occupancy`, that is the chance that the row's unit is occupied, given all its rows.

        Args:
            data: rows or documents, whose items are matched with the fit's by label.

        Returns:
            A table of rows by items. It is 1 where x > 0, and NaN where a cell is masked.
        """
        return exposure_tables.by_cell(self.evaluator, self.predictive_draws, data)

    def why_zero(self, data: Interactions, row: Hashable) -> pd.DataFrame:
        """Explain one row's zeros.

        Under `Occupancy`, "never exposed" means absent from the unit, given all its rows. Otherwise exposure is only
        whatever explains zeros that the likelihood cannot, so such an item may have been there and missed.

        Args:
            data: a matrix that has the row.
            row: its label.

        Returns:
            For each item that the row lacks: the probability that it was `never_exposed`, and that it would have been
            `nonzero_if_exposed`. The table is sorted by the second, highest first.
        """
        return exposure_tables.why_zero(self.evaluator, self.predictive_draws, data, row)

    def exposure_by_item(self, data: Data | None = None, prob: float | None = 0.9) -> pd.DataFrame:
        """How often each item is seen, and how often it is exposed.

        Args:
            data: the rows to average over, but for any that are wholly masked. The default is the training data.
            prob: the probability of the intervals, which come from the draws of `exposure_effects`. None
                leaves them out.

        Returns:
            By item: its `frequency`, the share of rows that hold it, and its mean probability of `exposure`. For a
            matrix, that has `lower` and `upper`.
        """
        if prob is not None:
            check_probability("prob", prob)
        return exposure_tables.by_item(self.models, self._given_or_own(data), prob)

    # Effects and associations

    def effects(
        self, prob: float = 0.9, *, items: Iterable[Hashable] | None = None, per_unit: bool = False
    ) -> pd.DataFrame:
        """How each covariate of `Effects` changes each item's eta, for one standard deviation or level.

        An effect is that among exposed cells, with the other covariates fixed. It is the margins', in which the other
        items follow the covariate as they usually do. With `centre=False`, those are fixed too. A level of a
        category is set against the mean of the levels, or in a formula against the reference level. Of a smooth, the
        table has only the straight part, and it leaves groups out. `response` gives the whole curve.

        The table has the mean and the quantiles of the posterior draws that `to_arviz(draws=...)` exports. Their spread
        is cluster-robust, so that only the data's units need be independent, or else its rows. The first table that
        is asked for makes the draws, which can take a while.

        Args:
            prob: the probability of the intervals.
            items: the default is all. Where all would take too long, name some. Up to 200 others are then fitted with
                them, to learn the priors.
            per_unit: give the effect of one of the covariate's own units, and not of a standard deviation. The unit
                of a date or a duration is a day, and that of a time of day an hour.

        Returns:
            By (item, covariate): the `effect`, with `lower` and `upper`.
        """
        return effects.table(self.models, self.slopes_of("effect"), prob, items, per_unit)

    def exposure_effects(
        self, prob: float = 0.9, *, items: Iterable[Hashable] | None = None, per_unit: bool = False
    ) -> pd.DataFrame:
        """How each covariate changes each item's log-odds of exposure, for one standard deviation or level.

        Exposure is what the embedding cannot explain, so this is each item's regression given the rest of its row.
        The row's size is among the covariates, unless `row_size` is false. Under `Occupancy` it is the margins'.
        A fit to text gives the values that it predicts with, and no intervals.

        Args:
            prob, items, per_unit: as for `effects`.

        Returns:
            By (item, covariate): the `effect`, with `lower` and `upper`.
        """
        return effects.table(self.models, self.slopes_of("exposure_effect"), prob, items, per_unit)

    def trait_effects(self, prob: float = 0.9) -> pd.DataFrame:
        """How the items' slopes depend on their traits, for a model with `Effects(traits=...)`.

        An effect is the change in a slope of `effects` for one standard deviation of the trait. A trait's level is set
        against the mean of its levels. It is judged against the spread that the items' slopes have beyond their traits.

        Args:
            prob: the probability of the intervals, which come from the draws of `effects`.

        Returns:
            By (trait, covariate): the `effect`, with `lower` and `upper`.
        """
        check_probability("prob", prob)
        if self.learnt.encoder.traits is None:
            raise ValueError("This model has no traits. Fit it with `terms=[ppl.Effects(traits=[...])]`.")
        return effects.trait_table(self.models.of_effects, self._slopes["effect"], prob)

    def occupancy(self, prob: float = 0.9, *, covariates: Any = None) -> pd.DataFrame:
        """How widespread each item is, and how easily it is found, for a model with `Occupancy`.

        `exposure_effects` says what occupancy depends on, and `exposure` whether a given unit is occupied.

        Args:
            prob: the probability of the intervals, which come from the draws of `effects`.
            covariates: for a map, a table with a line for each place. It needs only the covariates of `Occupancy`,
                and a group such as `(1|region)` stands at 0 without its own. A place with a gap is NaN.

        Returns:
            By item: `occupancy`, the mean over the training units of the chance of being occupied, with `lower` and
            `upper`. And `detection`, the mean over their recorded rows of the chance of a non-zero if occupied, with
            `detection_lower` and `detection_upper`. With `covariates`, it is by (row, item), and has the chance of
            `occupancy` there, with `lower` and `upper`.
        """
        if pd.api.types.is_list_like(prob):
            raise TypeError("The first argument is `prob`. Pass places by name: `occupancy(covariates=grid)`.")
        check_probability("prob", prob)
        unsurveyed.require_occupancy(self.models)
        if covariates is not None:
            return responses.occupancy_at(self.models, covariates, prob)
        return exposure_tables.occupancy(self.models.margins, prob)

    def response(self, item: Hashable, covariates: Any, prob: float = 0.9, *, of: str = "counts") -> pd.DataFrame:
        """An item's expected value, or its chance of occupancy, at given covariates, with a band.

        Args:
            item: its label.
            covariates: a table, or a dict of columns. A covariate that it lacks takes its training mean.
            prob: the probability of the band, which comes from the margins' draws.
            of: "counts" for what `expected(covariates=...)` gives, or "occupancy" for what `occupancy` does.

        Returns:
            That table, with the columns `expected`, `lower` and `upper` added.
        """
        return responses.response(self.models, item, covariates, prob, of)

    def variance_partition(self) -> pd.DataFrame:
        """How much each term of the formula matters to each item.

        A term's share is the variance of its part of eta over the training rows, over the sum of those of all the
        terms of `Effects`, averaged over the draws. Under `Occupancy`, it divides the log-odds of occupancy over the
        units instead. The shares say nothing of how much the terms explain together, which may be little.

        Returns:
            By item, a column for each term. A smooth's includes its straight part. Each row sums to 1.
        """
        self.learnt.encoder.require_matrix("`variance_partition`")
        has_occupancy = self.bound.parts.has_occupancy
        slopes = self._slopes.get("exposure_effect" if has_occupancy else "effect")
        if slopes is None or not slopes.covariates.names:
            part = "`Occupancy`" if has_occupancy else "`terms=[ppl.Effects(...)]`"
            raise ValueError(f"This model has no terms to share the variance among. Give covariates to {part}.")
        return community.variance_partition(self.models, slopes)

    def correlations(self) -> pd.DataFrame:
        """How strongly each pair of items goes together, beyond what the model's covariates explain.

        They are the correlations of the copula's latent normals, as in a joint species distribution model with a
        probit link. Under `Occupancy` they are those of occupancy, and not of being found on the same visit. They are
        shrunk towards 0 where the data is thin. `associations` tests the pairs.

        Returns:
            A symmetric table of items by items.
        """
        self.learnt.encoder.require_matrix("`correlations`")
        return community.correlations(self.models)

    def associations(
        self, prob: float = 0.9, *, items: Iterable[Hashable] | None = None, row_size: bool = True
    ) -> pd.DataFrame:
        """Which items go together, or avoid each other, beyond what the model's covariates explain.

        Each pair is tested by its residuals under the margins, so no seed changes the result. The data's units are
        taken to be independent, or else its rows. A covariate that was not measured can cause an association. So can
        one whose shape the model has wrong, and a warning names any on which the residuals still depend.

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
        encoder = self.learnt.encoder
        encoder.require_matrix("`associations`")
        chosen = item_positions(encoder.items, items, "items")
        associations.check_pairs(len(chosen), len(self.data))
        margins = self.models.margins
        if margins.stored is None:
            margins = margins.for_items(chosen, at_any_cost=True)
        return associations.associations(margins, encoder, self.models.training.rows, chosen, prob, row_size)

    # Checks and export

    def stability(self, item: Hashable, keep: Iterable[float] = (0.01, 0.1), seed: int = 0) -> pd.DataFrame:
        """Refit with most of one item's non-zeros removed, and see how far its vector moves.

        The vector is judged by what it predicts of each other item.

        Args:
            item: its label.
            keep: the shares of its non-zeros to keep, with one refit for each.
            seed: decides which are kept.

        Returns:
            By share: the `nonzeros` kept, the mean symmetric KL divergence of the other items' presence
            (`presence_kl`), and the `mean_change` in their expected counts.
        """
        check_seed(seed)
        self.learnt.encoder.require_matrix("Thinning")
        self.learnt.require_vectors()
        method = refitting.method_for(self.method)

        def companions(data: Interactions | None) -> thinning.Companions:
            with never_saved():
                fit = self if data is None else self.model.fit(data, method, self.seed)
            return thinning.companions(fit.evaluator, fit.learnt.posterior.point, item)

        return thinning.stability(self.data, item, keep, seed, companions)  # type: ignore[arg-type]

    def predictive_check(
        self, data: Interactions | None = None, replicates: int = 50, seed: int = 0
    ) -> PredictiveCheck:
        """Compare the data with replicates, in which each cell is drawn given the observed rest of its row.

        Args:
            data: the default is the training data.
            replicates: how many to draw.
            seed: the same seed gives the same replicates.

        Returns:
            Statistics of the data and of each replicate. `plots.predictive_check` draws them.
        """
        check_count("replicates", replicates)
        check_seed(seed)
        posterior = self.models.margins.own_draws if self.models.is_own_margins else self.learnt.posterior
        draws = islice(cycle(posterior.thinned(replicates)), replicates)
        return predictive_check("posterior", self.evaluator, self._given_or_own(data), draws, replicates, seed)

    def diagnose(self, restarts: int = 2, *, executor: Executor | None = None) -> Diagnosis:
        """Say in plain words whether to trust the fit, and what to do next.

        Chains are judged by R-hat and effective sample size, and any other fit by refits on four fifths of the data.
        The chains behind a matrix's tables are judged too, after any method.

        Args:
            restarts: how many refits. Each takes about as long as the fit did, and 0 skips them. For a matrix there
                is one more, with `dim=0`.
            executor: runs the refits.

        Returns:
            The finding of each check.
        """
        check_count("restarts", restarts, least=0)
        check_executor(executor)
        encoder = self.learnt.encoder
        if isinstance(self.method, NUTS | GivenDraws):
            found = findings.sampler(export.invariants(self.learnt, self._structure, None), self.learnt.further)
        else:
            found = {"convergence": diagnosis.convergence(self.stop_reason)}
            found |= self._refits.findings(
                restarts if self.model.dim else min(restarts, 1), encoder.counts.frequency, executor
            )
            if self.model.dim == 0:
                del found["restarts"]  # which compares vectors
        if encoder.layout.zeros_are_data:
            data: Any = self.data
            found |= findings.of_a_matrix(self.models, self._slopes, data, partial(self.predictive_check, None))
        return Diagnosis(found)

    def to_arviz(
        self,
        items: Iterable[Hashable] | None = None,
        *,
        log_likelihood: bool = False,
        predictive: bool = False,
        prior: bool = False,
        raw: bool = False,
        draws: int | None = None,
    ) -> Any:
        """Export draws to ArviZ: those that the tables summarise, or else the conditional model's own.

        The conditional model exports what a rotation of the vectors leaves alone: every other site, and the items'
        `similarity`. Its objective is a pseudo-likelihood, so its intervals and LOO lack their usual calibration.

        Args:
            items: those whose pairs get a similarity. The default is the five most frequent.
            log_likelihood: add that of each training row, unit or document, for `az.loo` and `az.compare`. The group
                `log_prior` comes with it, for prior sensitivity. `draws` then lack the tables' sandwich.
            predictive: add `counts` by row and item, with their `item_frequency` and `row_total`: observed, and
                replicated for each draw as in `predictive_check`.
            prior: add as many draws from the priors, in the group `prior`, and for a matrix their replicates.
            raw: add the vectors, rotated to match across draws and chains.
            draws: how many to take of the draws behind `effects`, after any method. They have the variables `effect`
                and `exposure_effect`, and no vectors. There are four chains if four divides it, and they run on if
                they have too few. Where `NUTS` made these draws, there are at most as many as it made.

        Returns:
            An `InferenceData` on ArviZ 0.23, and a `DataTree` on 1.x. Without `draws`, a point estimate is one draw.
            The posterior's attribute `held_fixed` names the parameters that the draws take as known.
        """
        check_flag("log_likelihood", log_likelihood)
        check_flag("predictive", predictive)
        check_flag("prior", prior)
        check_flag("raw", raw)
        if draws is not None:
            check_count("draws", draws)
        export.check_size(draws or self.learnt.posterior.n_draws, len(self.data) if log_likelihood else 0)
        if draws is not None and (items is not None or raw):
            raise ValueError("These `draws` have no vectors. Leave out `items` and `raw`, or leave out `draws`.")
        if draws is None:
            source = export.conditional_draws(self.models, self._structure, items, raw)
        else:
            source = export.regression_draws(self.models, draws, self._slopes, is_robust=not log_likelihood)
        if log_likelihood:
            export.add_log_likelihood(source, self.data)
            export.add_log_prior(source)
        if predictive:
            export.add_replicates(source, self._given_or_own(None), self.seed)
        if isinstance(self.method, GivenDraws) and (prior or "log_prior" in source.export.groups):
            report("The priors in this export are the model's. If your draws had others, give the model those too.")
        if prior:
            export.add_prior(source, self._given_or_own(None), self.seed)
        return source.to_arviz(type(self.method).__name__)

    def disclosures(self) -> list[str]:
        return disclosures(self.learnt.encoder, self.data) if self.has_data else super().disclosures()

    def without_data(self) -> Self:
        if not self.has_data:
            return self
        data = self.data
        if isinstance(data, Interactions):
            learnt = shareable(self.model, self.models.without_data())
            return replace(self, trained_on=MatrixSummary.of(data, self.models.has_signal), learnt=learnt)
        return replace(self, trained_on=CorpusSummary.of(data), learnt=shareable(self.model, self.learnt))

    # Steps that the calls above share

    @property
    def bound(self) -> BoundModel:
        """Internal: the model, with the shapes that the training data gave it. It needs the user's own parts."""
        return self.models.bound

    @property
    def evaluator(self) -> Evaluator:
        """Internal: reads new data, and evaluates the program on it."""
        return self.bound.evaluator

    @property
    def predictive_draws(self) -> list[Sites]:
        """Internal: the values of the parameters that predictions are averaged over."""
        return self.models.predictive_draws

    def scores_by_draw(self) -> np.ndarray:
        """Internal: (chains, draws), the training data's score at each of the method's draws."""
        posterior = self.learnt.posterior
        evaluator = self.models.evaluator_of_method
        rows = evaluator.read(self.data)
        draws = tracked(posterior.thinned(), "Scoring", "draws", posterior.n_draws)
        return np.reshape([evaluator.score([draw], rows).all for draw in draws], posterior.shape)

    def _with_data(self) -> Self:
        return replace(self, learnt=self.models.to_save())

    def _facts(self) -> dict[str, object]:
        scales = {f"prior scale of {site}": f"{scale:.2g}" for site, scale in self.prior_scales.items()}
        return super()._facts() | scales

    def _given_or_own(self, data: Data | None) -> Any:
        return require_data(self.trained_on, "Or pass other rows as `data`.") if data is None else data

    def slopes_of(self, table: str) -> Slopes:
        """Internal: those of "effect" or of "exposure_effect"."""
        if table in self._slopes:
            return self._slopes[table]
        if table == "effect":
            raise ValueError("This model has no effects in eta. Fit it with `terms=[ppl.Effects()]`.")
        raise ValueError("Exposure effects need `exposure=Covariates()`. Other parameters are in `params`.")

    @property
    def _slopes(self) -> dict[str, Slopes]:
        return effects.slopes_of(self.model.terms, self.learnt)

    @cached_property
    def models(self) -> FittedModels:
        """Internal: the conditional model, the margins, and the regressions given the context."""
        return FittedModels(self.model, self.learnt, self.trained_on, self.prior_scales, self.seed)

    @property
    def _structure(self) -> BoundStructure:
        """Of all the user's parts, the draws of the vectors need only this one."""
        structure = FreeVectors() if self.model.structure is None else self.model.structure
        check_part("structure", structure)
        return BoundStructure(structure, self.learnt.encoder.feature_values)

    def _caveat(self) -> str | None:
        if self.models.has_signal:
            return None
        return (
            "These vectors carry no signal: nothing shows that items go together beyond what the covariates explain. "
            "Their neighbours are chance, or share a response to a covariate. See `associations()` and `diagnose()`."
        )

    @cached_property
    def _refits(self) -> Refits:
        has_plain_form = self.model.dim > 0 and self.learnt.encoder.layout.zeros_are_data
        plain = partial(self._refit, with_vectors=False) if has_plain_form else None
        return Refits(self._refit, self.trained_on, self.seed, self._vector_draws, plain)

    def _refit(self, data: Data, seed: int, with_vectors: bool = True) -> Refit:
        """A method, so that an executor is sent the fit, which leaves its caches behind."""
        return refitting.refit(self.models, self.method, data, seed, with_vectors)

    def _vector_draws(self) -> Iterator[np.ndarray] | None:
        return None if self.learnt.posterior.n_draws == 1 else self.learnt.context_draws(self._structure)
