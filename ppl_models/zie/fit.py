"""A fitted zero-inflated embedding."""

from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from ppl_inference.arguments import check_choice, check_count
from ppl_inference.methods import EM, MAP, NUTS, SVI
from ppl_inference.posterior import Sites
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Diagnosis, Finding, Gains
from ppl_models.core.labels import locate
from ppl_models.core.missing import MissingPart, require_whole
from ppl_models.core.scores import Score
from ppl_models.core.vectors import Vectors
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions
from ppl_models.fitting.base import Fit, run_facts, with_settings
from ppl_models.fitting.refits import Refit, Refits
from ppl_models.storage.records import saved_as
from ppl_models.zie import export, exposure_tables, replicates, thinning
from ppl_models.zie.assembly import Assembly
from ppl_models.zie.evaluate import Evaluator, log_nonzero, log_observed
from ppl_models.zie.parts.contracts import Structure, check_part
from ppl_models.zie.parts.structures import FreeVectors
from ppl_models.zie.posterior import Estimate
from ppl_models.zie.recommend import recommend
from ppl_models.zie.replicates import PredictiveCheck, predictive_check

Data = Interactions | Corpus
_PREDICTIVE_DRAWS = 32


@saved_as("zie fit")
@dataclass(frozen=True, eq=False, repr=False)
class ZIEFit(Fit):
    """What `ZIE.fit` returns. After `SVI` or `NUTS`, probabilities are averaged over 32 draws.

    Attributes:
        model, method, seed: what it was fitted with. `model.fit` is how it refits.
        data: the training data, with only the covariates that were used.
        history: the loss, and the validation log-likelihood per row, after each epoch.
        stop_reason: why the fit ended. It starts with "converged", "max_steps" or "finished".
        prior_scales: by site, the scales of the normal priors that were not given and had to be chosen.
        estimate: internal. The values that the methods here read.
    """

    model: Any
    method: MAP | EM | SVI | NUTS
    seed: int
    data: Data
    history: pd.DataFrame
    stop_reason: str
    prior_scales: dict[str, float]
    estimate: Estimate

    def __repr__(self) -> str:
        facts = [f"{len(self.items):,} items, dim {self.model.dim}, {self.method!r}", self.stop_reason]
        if self.prior_scales:
            facts.append("prior scales: " + ", ".join(f"{site} {x:.2g}" for site, x in self.prior_scales.items()))
        return f"ZIEFit({'; '.join(facts)})"

    @property
    def items(self) -> pd.Index:
        """The labels of the training data's items or words."""
        return self.estimate.schema.items

    @property
    def covariates(self) -> list[str]:
        """The names of the exposure model's encoded covariates."""
        return self.estimate.schema.covariates["exposure"].names

    @property
    def params(self) -> dict[str, Any]:
        """Each site's point estimate, with its labels: a number, a Series, a DataFrame, or an xarray `DataArray`."""
        return {site: self.estimate.labelled(site) for site in self.estimate.posterior.point}

    @cached_property
    def vectors(self) -> Vectors:
        """The items' context vectors, which the paper uses for similarity. With groups, their mean."""
        values = self.estimate.over_groups(self.estimate.vector_tables["context"])
        return Vectors(self.items, values, self._refits.vector_replicates)

    @cached_property
    def evaluator(self) -> Evaluator:
        """Internal: reads new data, and evaluates the program on it."""
        return Assembly(self.model, self.estimate.schema).evaluator

    def group_vectors(self, group: Hashable, which: str | None = None) -> Vectors:
        """The items' vectors in one group, for a structure that has `by`.

        Args:
            group: a value of the column that `by` names.
            which: "context" or "embedding". The default is the context vectors, unless only the embeddings differ.

        Returns:
            Vectors in the space that all groups share, so one group's can be compared with another's.
        """
        groups, tables = self.estimate.schema.groups, self.estimate.vector_tables
        if groups is None:
            raise ValueError("This fit's vectors are the same in every row: use `vectors`, or a structure with `by`.")
        if which is None:
            which = "embedding" if tables["embedding"].ndim > tables["context"].ndim else "context"
        check_choice("which", which, ("context", "embedding"))
        (position,) = locate(groups.levels, [group], "group")
        return Vectors(self.items, tables[which][position] if tables[which].ndim == 3 else tables[which])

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
        return self.evaluator.frame(self._draws, rows, (log_observed,), np.asarray).mask(rows.mask.toarray() != 0)

    def predict(self, data: Data) -> pd.DataFrame:
        """P(x > 0 | the row's other items, covariates) for each cell.

        Args:
            data: rows or documents, whose items are matched with the fit's by label.

        Returns:
            A table of rows by items. A corpus has a row for each token.
        """
        return self.evaluator.frame(self._draws, self.evaluator.read(data), (log_nonzero,), np.exp)

    def score(self, data: Data) -> Score:
        """How well the fit predicts each cell from the rest of its row. No dense table of the data is built.

        Args:
            data: held-out rows or documents.

        Returns:
            Mean log-likelihoods with their standard errors.
        """
        return self.evaluator.score(self._draws, self.evaluator.read(data))

    def recommend(self, basket: Any, n: int = 10, covariates: Any = None) -> pd.Series:
        """The items that a basket lacks with the highest P(x > 0).

        Args:
            basket: a list of labels, or a dict of label -> count. For many rows, a list of baskets or `Interactions`.
            n: how many items to give for each basket.
            covariates: a dict for one basket, or a table for many. `Interactions` bring their own.
                A covariate that is not given takes its training mean.

        Returns:
            The probabilities, highest first. For many baskets they are indexed by (row, item).
        """
        return recommend(self.evaluator, self._draws, basket, n, covariates)

    def exposure(self, data: Data) -> pd.DataFrame:
        """P(exposed | x, the row's other items, covariates) for each cell.

        Args:
            data: rows or documents, whose items are matched with the fit's by label.

        Returns:
            A table of rows by items. It is 1 where x > 0, and NaN where a cell is masked.
        """
        return exposure_tables.by_cell(self.evaluator, self._draws, data)

    def why_zero(self, data: Interactions, row: Hashable) -> pd.DataFrame:
        """Explain one row's zeros.

        Args:
            data: a matrix that has the row.
            row: its label.

        Returns:
            For each item that the row lacks: the probability that it was `never_exposed`, and that it would have been
            `nonzero_if_exposed`. The table is sorted by the second, highest first.
        """
        return exposure_tables.why_zero(self.evaluator, self._draws, data.select([row]))

    def exposure_effects(self, prob: float = 0.9) -> pd.DataFrame:
        """How each covariate changes each item's log-odds of exposure, for one standard deviation or level.

        Args:
            prob: the probability of the central interval, which a fit with draws gives. The objective is a
                pseudo-likelihood, so it does not have the usual calibration.

        Returns:
            By (item, covariate): the `effect`, and with draws, `lower` and `upper`.
        """
        return exposure_tables.effects(self.estimate, prob)

    def exposure_by_item(self, data: Data | None = None) -> pd.DataFrame:
        """How often each item is seen, and how often it is exposed.

        Args:
            data: the rows to average over. The default is the training data.

        Returns:
            By item: its `frequency`, the share of rows that hold it, and its mean probability of `exposure`.
        """
        return exposure_tables.by_item(self.evaluator, self._draws, self.data if data is None else data)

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
        self.estimate.schema.require_matrix("Thinning")
        require_whole(self.method)

        def refitted(data: Interactions) -> thinning.Companions:
            return self.model.fit(data, self.method, self.seed)._companions(item)

        return thinning.stability(self.data, item, keep, seed, partial(self._companions, item), refitted)  # type: ignore[arg-type]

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
        draws = islice(cycle(self.estimate.posterior.thinned(replicates)), replicates)
        checked: Any = self.data if data is None else data
        return predictive_check("posterior", self.evaluator, checked, draws, seed)

    def diagnose(self, restarts: int = 2, *, executor: Executor | None = None) -> Diagnosis:
        """Say in plain words whether to trust the fit, and what to do next.

        Chains are judged by R-hat and effective sample size, and any other fit by refits on four fifths of the data.

        Args:
            restarts: how many refits. Each takes about as long as the fit did, and 0 skips them.
            executor: runs the refits.

        Returns:
            The finding of each check.
        """
        if isinstance(self.method, NUTS):
            findings = self._sampler_findings()
        else:
            findings = {"convergence": diagnosis.convergence(self.stop_reason)}
            findings |= self._refits.findings(restarts, self.estimate.schema.counts.frequency, executor)
        if self.estimate.schema.layout.zeros_are_data:
            try:
                findings["likelihood"] = replicates.likelihood_finding(self.predictive_check(replicates=20))
            except (MissingPart, NotImplementedError) as error:
                findings["likelihood"] = Finding(None, str(error) or "The likelihood has no `sample` method.")
        return Diagnosis(findings)

    def to_arviz(
        self,
        items: Iterable[Hashable] | None = None,
        *,
        log_likelihood: bool = False,
        predictive: bool = False,
        raw: bool = False,
    ) -> Any:
        """The draws of what a rotation of the vectors leaves alone: every other site, and the items' `similarity`.

        The objective is a pseudo-likelihood, so intervals and LOO lack their usual calibration.

        Args:
            items: those whose pairs get a similarity. The default is the five most frequent.
            log_likelihood: add that of each training row or document, for `az.loo` and `az.compare`.
            predictive: add the statistics of `predictive_check`, observed and for each draw.
            raw: add the vectors, rotated to match across draws and chains.

        Returns:
            An `InferenceData` on ArviZ 0.23, and a `DataTree` on 1.x. A point estimate is one draw.
        """
        estimate = self.estimate
        export.check_size(estimate, log_likelihood * len(self.data))
        exported = export.invariants(estimate, self._structure, items)
        if raw:
            export.add_vectors(exported, estimate, self._structure)
        if log_likelihood:
            export.add_log_likelihood(exported, estimate, self.evaluator, self.data)
        if predictive:
            check = self.predictive_check(replicates=estimate.posterior.n_draws, seed=self.seed)
            export.add_replicates(exported, estimate, check)
        note = "pseudo-likelihood; replicates are conditional"
        return exported.to_arviz(method=type(self.method).__name__, note=note)

    def _facts(self) -> dict[str, object]:
        scales = {f"prior scale of {site}": f"{scale:.2g}" for site, scale in self.prior_scales.items()}
        return run_facts(self) | {"trained on": self.data} | scales

    @property
    def _draws(self) -> list[Sites]:
        return list(self.estimate.posterior.thinned(_PREDICTIVE_DRAWS))

    @property
    def _structure(self) -> Structure:
        """Of all the user's parts, the draws of the vectors need only this one."""
        if self.model.structure is None:
            return FreeVectors()
        check_part("structure", self.model.structure)
        return self.model.structure

    @cached_property
    def _refits(self) -> Refits:
        return Refits(self._refit, self.data, self.seed, self._vector_draws)

    def _vector_draws(self) -> Iterator[np.ndarray] | None:
        return None if self.estimate.posterior.n_draws == 1 else self.estimate.context_draws(self._structure)

    def _refit(self, data: Data, seed: int) -> Refit:
        require_whole(self.method)
        chosen = {site: dist.Normal(0.0, scale) for site, scale in self.prior_scales.items()}
        fit = with_settings(self.model, priors={**self.model.priors, **chosen}).fit(data, self.method, seed)
        return Refit(fit.vectors.values, fit._gains)

    def _gains(self, data: Data) -> Gains | None:
        baseline = self.evaluator.baselines(data).get("popularity")
        return None if baseline is None else Gains.between(self.score(data).by_row, baseline)

    def _companions(self, item: Hashable) -> thinning.Companions:
        return thinning.companions(self.evaluator, self.estimate.posterior.point, item)

    def _sampler_findings(self) -> dict[str, Finding]:
        exported = export.invariants(self.estimate, self._structure, None)
        stats = exported.groups["sample_stats"]
        # Dimensions can trade places between chains, and with them any hyperparameter that runs along them.
        draws = {
            name: x for name, x in exported.groups["posterior"].items() if "dim" not in exported.dims.get(name, ())
        }
        advice = "Raise `warmup` and `draws`, or use fewer dimensions."
        return {
            "mixing": diagnosis.chain_mixing(draws | {"lp": stats["lp"]}, advice),
            "divergences": diagnosis.divergences(int(stats["diverging"].sum())),
        }
