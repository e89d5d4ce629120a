"""A fitted zero-inflated embedding."""

from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any, Self

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from ppl_inference.arguments import check_choice, check_count, check_flag, check_seed
from ppl_inference.methods import NUTS
from ppl_inference.runtime.executors import check_executor
from ppl_models.core import diagnosis
from ppl_models.core.diagnosis import Diagnosis, Finding, Gains
from ppl_models.core.labels import locate
from ppl_models.core.missing import MissingPart, require_whole
from ppl_models.core.vectors import Vectors
from ppl_models.core.views import brief
from ppl_models.data.interactions import Interactions
from ppl_models.fitting.base import run_facts, with_settings
from ppl_models.fitting.refits import Refit, Refits
from ppl_models.fitting.storable import never_saved
from ppl_models.fitting.summaries import CorpusSummary, MatrixSummary, require_data
from ppl_models.storage.records import saved_as
from ppl_models.zie.answers import export, findings, new_items, thinning
from ppl_models.zie.answers.associations import any_association
from ppl_models.zie.answers.without_rows import shareable_estimate
from ppl_models.zie.assembly import pooling_for, schema_with_means
from ppl_models.zie.fit_base import Data
from ppl_models.zie.fit_effects import EffectMethods
from ppl_models.zie.fit_predictions import PredictionMethods
from ppl_models.zie.parts.contracts import check_part
from ppl_models.zie.parts.structures import BoundStructure, FreeVectors
from ppl_models.zie.replicates import PredictiveCheck, affordable_replicates, predictive_check

_LEAST_PRODUCT = 0.005  # vectors whose inner products are smaller change no prediction


@saved_as("zie fit", data="trained_on")
@dataclass(frozen=True, eq=False, repr=False)
class ZIEFit(PredictionMethods, EffectMethods):
    """What `ZIE.fit` returns. After `SVI` or `NUTS`, probabilities are averaged over 32 draws.

    Attributes:
        model, method, seed: what it was fitted with. `model.fit` is how it refits.
        trained_on: internal. The training `data`, or a summary of it.
        history: the loss, and the validation log-likelihood per row, after each epoch.
        stop_reason: why the fit ended. It starts with "converged", "max_steps" or "finished", or with
            "below baseline" if the fit predicts its own training rows clearly worse than popularity does.
        prior_scales: by site, the scales of the normal priors that were not given and had to be chosen.
        estimate: internal. The values that the methods here read.
    """

    def __repr__(self) -> str:
        facts = [
            f"{len(self.items):,} items, dim {self.model.dim}, {brief(self.model.likelihood)}, {self.method!r}",
            self.stop_reason,
        ]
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
        self.estimate.require_vectors()
        frequency = self.estimate.schema.counts.frequency
        return Vectors(self.items, self._context_vectors, self._refits.vector_replicates, frequency, self._caveat)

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
        values = tables[which][position] if tables[which].ndim == 3 else tables[which]
        return Vectors(self.items, values, frequency=self.estimate.schema.counts.frequency)

    def with_items(self, features: Any) -> Self:
        """Add items that the training data lacked, from their features alone. Nothing is fitted again.

        Args:
            features: a table with a line for each new item, indexed by its label, and the columns that `ItemFeatures`
                took. If the model has a cell covariate, a column of that name gives the item's usual value, such
                as its price.

        Returns:
            A fit that also scores, predicts and recommends these items. In its `data` they are masked.
        """
        features = new_items.checked_features(self.estimate.schema, features)
        estimate = new_items.with_new_items(self.assembly, self.estimate, features)
        items = estimate.schema.items
        if isinstance(self.trained_on, MatrixSummary):
            return replace(self, trained_on=replace(self.trained_on, n_items=len(items)), estimate=estimate)
        data = new_items.with_unknown_items(self.data, features, items)  # type: ignore[arg-type]
        return replace(self, trained_on=data, estimate=estimate)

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
        self.estimate.schema.require_matrix("Thinning")
        self.estimate.require_vectors()
        require_whole(self.method)

        def refitted(data: Interactions) -> thinning.Companions:
            with never_saved():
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
        check_seed(seed)
        draws = islice(cycle(self.estimate.posterior.thinned(replicates)), replicates)
        checked: Any = require_data(self.trained_on, "Or pass other rows as `data`.") if data is None else data
        return predictive_check("posterior", self.evaluator, checked, draws, replicates, seed)

    def diagnose(self, restarts: int = 2, *, executor: Executor | None = None) -> Diagnosis:
        """Say in plain words whether to trust the fit, and what to do next.

        Chains are judged by R-hat and effective sample size, and any other fit by refits on four fifths of the data.

        Args:
            restarts: how many refits. Each takes about as long as the fit did, and 0 skips them. For a matrix there
                is one more, with `dim=0`.
            executor: runs the refits.

        Returns:
            The finding of each check.
        """
        check_count("restarts", restarts, least=0)
        check_executor(executor)
        schema = self.estimate.schema
        if isinstance(self.method, NUTS):
            found = self._sampler_findings()
        else:
            found = {"convergence": findings.convergence(self.stop_reason)}
            found |= self._refits.findings(
                restarts if self.model.dim else min(restarts, 1), schema.counts.frequency, executor
            )
            if self.model.dim == 0:
                del found["restarts"]  # which compares vectors
        if schema.layout.zeros_are_data:
            data: Any = self.data
            try:
                check = self.predictive_check(replicates=affordable_replicates(*data.shape))
                found["likelihood"] = findings.likelihood(check, self.assembly.program.support.is_continuous)
                found["row totals"] = findings.row_totals(check)
            except (MissingPart, NotImplementedError) as error:
                found["likelihood"] = Finding(None, str(error) or "The likelihood has no `sample` method.")
            found["choices"] = findings.choices(data, schema.counts.frequency)
        return Diagnosis(found)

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
        check_flag("log_likelihood", log_likelihood)
        check_flag("predictive", predictive)
        check_flag("raw", raw)
        estimate = self.estimate
        export.check_size(estimate, len(self.data) if log_likelihood else 0)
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
        return run_facts(self) | {"trained on": self.trained_on} | scales

    def without_data(self) -> Self:
        if not self.has_data:
            return self
        data = self.data
        estimate = shareable_estimate(self.model, self.estimate, data)
        if isinstance(data, Interactions):
            return replace(self, trained_on=MatrixSummary.of(data, self._has_signal), estimate=estimate)
        return replace(self, trained_on=CorpusSummary.of(data), estimate=estimate)

    @property
    def _structure(self) -> BoundStructure:
        """Of all the user's parts, the draws of the vectors need only this one."""
        structure = FreeVectors() if self.model.structure is None else self.model.structure
        check_part("structure", structure)
        return BoundStructure(structure, self.estimate.schema.feature_values)

    @property
    def _context_vectors(self) -> np.ndarray:
        return self.estimate.over_groups(self.estimate.vector_tables["context"])

    def _caveat(self) -> str | None:
        if self._has_signal:
            return None
        return (
            "These vectors carry no signal: nothing shows that items go together beyond what the covariates explain. "
            "Their neighbours are chance, or share a response to a covariate. See `associations()` and `diagnose()`."
        )

    @cached_property
    def _has_signal(self) -> bool:
        lengths = [
            np.linalg.norm(self.estimate.vector_tables[name], axis=-1).max() for name in ("embedding", "context")
        ]
        if np.prod(lengths) < _LEAST_PRODUCT:
            return False
        schema = self.estimate.schema
        if not schema.layout.zeros_are_data:
            return True
        if isinstance(self.trained_on, MatrixSummary):
            return self.trained_on.has_signal
        schema = schema_with_means(self.model, schema, self.data)
        return any_association(pooling_for(self.model, schema), schema.read(self.data), schema.counts.frequency)

    @cached_property
    def _refits(self) -> Refits:
        has_plain_form = self.model.dim > 0 and self.estimate.schema.layout.zeros_are_data
        plain = self._refit_without_vectors if has_plain_form else None
        return Refits(self._refit, self.trained_on, self.seed, self._vector_draws, plain)

    def _vector_draws(self) -> Iterator[np.ndarray] | None:
        return None if self.estimate.posterior.n_draws == 1 else self.estimate.context_draws(self._structure)

    def _refit(self, data: Data, seed: int) -> Refit:
        return self._refit_with(data, seed, priors=self._chosen_priors())

    def _refit_without_vectors(self, data: Data, seed: int) -> Refit:
        sites = self.assembly.sites
        priors = {site: prior for site, prior in self._chosen_priors().items() if sites[site].role != "structure"}
        return self._refit_with(data, seed, priors=priors, dim=0, structure=None, intercept=True)

    def _chosen_priors(self) -> dict[str, Any]:
        return {**self.model.priors, **{site: dist.Normal(0.0, scale) for site, scale in self.prior_scales.items()}}

    def _refit_with(self, data: Data, seed: int, **settings: Any) -> Refit:
        require_whole(self.method)
        fit = with_settings(self.model, **settings).fit(data, self.method, seed)
        return Refit(fit._context_vectors, fit._gains)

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
