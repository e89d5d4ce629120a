"""The description of a zero-inflated embedding."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import numpyro.distributions as dist
import pandas as pd
from numpyro import handlers

from ppl_inference.arguments import check_choice, check_count, check_flag, check_method, check_positive
from ppl_inference.methods import EM, MAP, NUTS, SVI
from ppl_inference.runtime.executors import check_executor, thread_safe
from ppl_inference.runtime.shards import Devices
from ppl_models.core.errors import DataError, quietly, report
from ppl_models.core.priors import check_priors, is_same_prior, priors_by_site, sample_sites
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions
from ppl_models.fitting import hosts
from ppl_models.fitting.base import Model, require_storable, with_settings
from ppl_models.fitting.checkpoints import CheckpointPath, long_run, unless_interrupted
from ppl_models.storage.records import saved_as
from ppl_models.zie import estimate, occupancy
from ppl_models.zie.answers import without_rows
from ppl_models.zie.assembly import Assembly, Settings, learn_schema, parts_of
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.layouts.cells import POOLING_POWERS
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.margins import Margins
from ppl_models.zie.parts.exposure import Covariates
from ppl_models.zie.parts.likelihoods import Multinomial
from ppl_models.zie.parts.terms import Effects
from ppl_models.zie.replicates import PredictiveCheck, predictive_check
from ppl_models.zie.schema import Schema, layout_for
from ppl_models.zie.sites import Site, declared_sites
from ppl_models.zie.start import EarlierFit


@saved_as("zie")
@dataclass(frozen=True, repr=False)
class ZIE(Settings, Model):
    """A zero-inflated embedding: each item's value given the rest of its row, if it was exposed at all.

        eta[i, j] = intercept[j] + terms + embedding[j] . pool(context vectors of the row's other items)
        exposed[i, j] ~ Bernoulli(exposure model)
        x[i, j] ~ likelihood(eta[i, j]) if exposed[i, j], else 0

    The terms, the structure, the likelihood and the exposure model can each be your own: see docs/extending.md.

    Args:
        dim: length of the vectors. 0 is the model without an embedding: a regression for each item.
        likelihood: for a matrix, the default is `Poisson()`, or `NegativeBinomial()` where the counts are
            overdispersed. It has a log link if there are `Effects` or an `Offset`, or if the non-zero counts average
            over 20. For a matrix of 0s and 1s, and for a corpus, it is `Bernoulli()`.
        exposure: `Covariates()`, `PerItem()`, `Occupancy()` or `Always()`.
        priors: by site name. The scales of the vectors, "exposure_weights" and "effect_deviations" are learnt from the
            data, unless their priors are given here. A Series or a DataFrame in a prior, as in
            `dist.Normal(means, 1)`, is joined by its labels.
        zero_weight: the weight of a zero in training. The default is 1 for a matrix. For a corpus it is
            5 / vocabulary size, and applies to the score as well.
        terms: a list of parts that each add something to eta, such as `Effects()` and `Offset(...)`.
        structure: a part that says where the vectors come from, such as `ItemFeatures()`. By default each item has
            its own two.
        pooling: the sum of context vectors is divided by 1 ("sum"), by their number ("mean"), or by its
            square root ("sqrt").
        log_counts: weigh a context item by log2(1 + x) and not by x.
        intercept: give each item an intercept in eta.
        window: for a corpus, the context words on each side.
        zero_samples: how many items' zeros a training batch uses. The default for a matrix is all of up to 2,000
            items, or else 256, and for a corpus all of up to 128 words, or else 32. The objective stays unbiased.
        centre: for a matrix, weigh a context item by how far it lies from what the covariates lead one to expect.
            The vectors then describe what the covariates leave unexplained. By default, a model with `Effects` does.
    """

    def __post_init__(self) -> None:
        check_count("dim", self.dim, least=0)
        check_count("window", self.window)
        check_choice("pooling", self.pooling, POOLING_POWERS)
        check_flag("log_counts", self.log_counts)
        check_flag("intercept", self.intercept)
        if self.zero_weight is not None:
            check_positive("zero_weight", self.zero_weight)
        if self.zero_samples is not None:
            check_count("zero_samples", self.zero_samples)
        if isinstance(self.likelihood, Multinomial):
            if self.zero_weight is not None:
                raise ValueError("`Multinomial()` has no zeros to weigh. Leave `zero_weight` out.")
            if self.zero_samples is not None:
                report("`zero_samples` has no effect on `Multinomial()`. Set its `candidates` instead.")
        if self.terms is not None and (isinstance(self.terms, str | Mapping) or not isinstance(self.terms, Iterable)):
            raise TypeError(f"`terms` must be a list of terms, as in `terms=[Trend()]`, not {self.terms!r}.")
        if isinstance(self.priors, list | tuple) and any(hasattr(x, "eta") for x in self.priors):
            raise TypeError("The fourth argument is `priors`. Pass terms by name, as in `terms=[ppl.Effects()]`.")
        object.__setattr__(self, "terms", () if self.terms is None else tuple(self.terms))
        object.__setattr__(self, "priors", priors_by_site(self.priors))
        if not isinstance(self.centre, Hashable) or self.centre not in (None, True, False):
            raise TypeError(f"`centre` must be True or False, not {self.centre!r}.")
        if sum(isinstance(term, Effects) for term in self.terms) > 1:
            raise ValueError("A model takes one `Effects`. Name all the covariates in it.")
        if parts_of(self).has_occupancy and self.zero_weight not in (None, 1):
            raise ValueError("`Occupancy` reads each zero as a visit that found nothing. Leave `zero_weight` out.")
        sites = declared_sites(parts_of(self), self.intercept)
        check_priors(self.priors, list(sites))
        if self.dim == 0:
            self._check_without_vectors(sites)

    def _check_without_vectors(self, sites: Mapping[str, Site]) -> None:
        if self.structure is not None or any(sites[name].role == "structure" for name in self.priors):
            raise ValueError("With `dim=0` there are no vectors. Leave out their `structure` and their priors.")
        if all(site.role == "structure" for site in sites.values()):
            raise ValueError("With `dim=0`, this model has nothing to learn. Keep its `intercept`.")

    @classmethod
    def paper(cls, dim: int, likelihood: Any, exposure: Any, zero_weight: float | None = None) -> Self:
        """Liu and Blei's settings.

        Args:
            dim, likelihood, exposure, zero_weight: as for `ZIE`.

        Returns:
            A model with unit priors, mean pooling of raw counts, no intercept in eta, and a window of 1.
        """
        if isinstance(exposure, Covariates):
            exposure = replace(exposure, row_size=False)
        model = cls(dim, likelihood, exposure, {}, zero_weight, pooling="mean", log_counts=False, intercept=False)
        sites = declared_sites(parts_of(model), model.intercept)
        priors = {name: dist.Normal(0.0, 1.0) for name, site in sites.items() if site.param.prior is None}
        return with_settings(model, priors=priors, window=1)

    def fit(
        self,
        data: Interactions | Corpus,
        method: MAP | EM | SVI | NUTS | None = None,
        seed: int = 0,
        *,
        init: ZIEFit | None = None,
        checkpoint: CheckpointPath = None,
        devices: Devices = None,
        executor: Executor | None = None,
    ) -> ZIEFit:
        """Learn the parameters.

        Args:
            data: a matrix of counts, or a corpus. A row that is wholly masked is left out, whatever its covariates.
            method: `MAP()`, which is the default, `EM()`, `SVI()` or `NUTS()`.
            seed: on one machine, the same seed gives the same fit.
            init: an earlier fit to start from, whose prior scales are kept. It may have had other items, covariates
                or parts.
            checkpoint: a file in which the run is kept as it goes. The same call then carries on from it, to the
                same result.
            devices: JAX devices that share each batch. If they are on several hosts, each passes only its own rows.
            executor: runs the chains of `NUTS`.

        Returns:
            The fit.

        Example:
            >>> train, test = ppl.simulate_interactions(500, 12, groups=2).data.split(test=0.2)
            >>> fit = ppl.ZIE(dim=2).fit(train)
            >>> list(ppl.compare({"ZIE": fit}, test).index)
            ['ZIE', 'popularity']
        """
        method = MAP() if method is None else method
        _check_fit_arguments(self, method, seed, init, checkpoint, devices, executor)
        earlier_values = None if init is None else init.estimate.posterior
        shards = hosts.checked_shards(devices, checkpoint, method, model=self, seed=seed, init=earlier_values)
        layout = layout_for(data, self.window)
        if layout.zeros_are_data and self.window not in (ZIE.window, 1):  # the default, and that of `paper`
            report("`window` is for a corpus, and has no effect on a matrix, whose context is the whole row.")

        with hosts.sharing_rows(layout.recorded(data), shards) as data:
            model, assembly, rows, margins = self._assemble(data, (method, seed, executor))
            check_method(model.likelihood, method, *assembly.evaluator.methods)  # not every likelihood takes all four
            # A fit should not carry what the user left out.
            data = layout.keep_columns(data, assembly.schema.columns, assembly.schema.feature_columns)
            require_storable(data)
            earlier = None if init is None else _earlier_fit(init, assembly)
            with long_run(checkpoint, method, model, data, seed, earlier_values, len(shards)) as states:
                values, run = estimate.fit(assembly, rows, margins, method, seed, earlier, states, shards, executor)
        scales = assembly.priors.site_scales(run.scales)
        fit = ZIEFit(model, method, int(seed), data, pd.DataFrame(run.history), run.stop_reason, scales, values)
        return unless_interrupted(fit)

    def program(self, data: Interactions | Corpus) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """The plain NumPyro program, with its enumerated indicator. Scales that `fit` would choose are first guesses.

        Called with no argument it samples only the parameters, which is what an autoguide should be built on.
        Under `numpyro.infer.Predictive` it draws the site "replicate": a table of rows by items, in which each cell
        is drawn given the observed rest of its row. With `Occupancy`, the indicator "unit_exposed" is by unit and item.

        Args:
            data: a matrix of counts, or a corpus.

        Returns:
            The program, and its arguments for all of `data`.

        Example:
            >>> import jax, numpyro
            >>> program, args = ppl.ZIE(dim=2).program(ppl.simulate_interactions(30, 6).data)
            >>> numpyro.infer.Predictive(program, num_samples=4)(jax.random.key(0), *args)["replicate"].shape
            (4, 30, 6)
        """
        _, assembly, rows, _ = self._assemble(layout_for(data, self.window).recorded(data))
        priors, rows = assembly.priors.at(assembly.first_scales), assembly.evaluator.complete(rows)
        if not assembly.parts.has_occupancy:
            return partial(assembly.program, priors), (assembly.evaluator.whole_batch(rows),)
        batch = assembly.evaluator.whole_batch(occupancy.with_evidence(rows, 0))
        return partial(occupancy.program_by_unit, assembly.program, priors), (batch, rows.unit_codes, rows.first_rows)

    def predictive_check(self, data: Interactions, replicates: int = 50, seed: int = 0) -> PredictiveCheck:
        """What the priors expect of the data. Each cell is drawn given the observed rest of its row.

        Args:
            data: a matrix of counts.
            replicates: how many to draw, each from its own draw of the parameters.
            seed: the same seed gives the same replicates.

        Returns:
            Statistics of the data and of each replicate. `plots.predictive_check` draws them.
        """
        check_count("replicates", replicates)
        check_count("seed", seed, least=0)
        _, assembly, _, _ = self._assemble(layout_for(data, self.window).recorded(data))
        priors = assembly.priors.at(assembly.first_scales)
        draw = jax.jit(thread_safe(lambda key: handlers.seed(sample_sites, key)(priors, assembly.shapes)))
        draws = map(draw, jax.random.split(jax.random.key(seed), replicates))
        return predictive_check("prior", assembly.evaluator, data, draws, replicates, seed)

    def decided_on(self, data: Interactions | Corpus) -> Self:
        """Internal: with the likelihood that this data gives it, if it has none."""
        if self.likelihood is not None:
            return self
        parts = parts_of(self)
        link = "log" if parts.effects_role is not None or parts.offsets else "softplus"
        return with_settings(self, likelihood=layout_for(data, self.window).default_likelihood(data, link))

    def disclosures(self, data: Interactions | Corpus) -> list[str]:
        layout = layout_for(data, self.window)
        data = layout.recorded(data)
        with quietly():  # the fit reports on the data
            return without_rows.disclosures(Schema.learn(data, layout, parts_of(self)), data)

    def _assemble(self, data: Interactions | Corpus, run: Any = None) -> tuple[Self, Assembly, Rows, Margins | None]:
        """The model as a fit keeps it, with its defaults decided and its parts copied. Then its assembly and rows.

        Last come its margins, if the rows' expectations are theirs. `run` is as for `Margins`.
        """
        layout, parts = layout_for(data, self.window), parts_of(self)
        has_effects = parts.effects_role is not None
        if self.centre and not layout.zeros_are_data:
            raise DataError("A centred context is for a matrix. For text, leave `centre` out.")
        if parts.offsets and getattr(self.likelihood, "link", None) == "softplus":
            report('An `Offset` scales the mean only under a log link. Give the likelihood `link="log"`.')
        model = with_settings(
            self,
            likelihood=copy(self.decided_on(data).likelihood),
            exposure=copy(self.exposure),
            terms=[copy(term) for term in self.terms],
            structure=copy(self.structure),
            centre=True if self.centre is None and has_effects and layout.zeros_are_data else self.centre,
        )
        schema, rows = learn_schema(model, data, layout)
        margins = None if schema.ceilings is None else Margins(model, schema, data, run=run)
        assembly = Assembly(model, schema, margins)
        vars(model)["priors"] = assembly.in_order(model.priors)  # a file keeps their numbers, and not their labels
        return model, assembly, rows, margins


def _check_fit_arguments(
    model: ZIE, method: object, seed: int, init: object, checkpoint: object, devices: object, executor: object
) -> None:
    check_method(model, method, MAP, EM, SVI, NUTS)
    check_count("seed", seed, least=0)
    check_executor(executor)
    if not isinstance(method, NUTS) and executor is not None:
        raise ValueError(f"{type(method).__name__} is a single job, so it takes `devices`, and no `executor`.")
    if isinstance(method, NUTS) and (checkpoint is not None or devices is not None):
        raise ValueError("NUTS is for small problems, and has no checkpoints or devices. Leave them out.")
    if init is None:
        return
    if not isinstance(init, ZIEFit):
        raise TypeError(f"`init` must be a fit of `ZIE`, not {init!r:.40}. Open a file with `ppl.load` first.")
    if init.model.dim != model.dim:
        raise ValueError(f"`init` has dim {init.model.dim}, and this model has {model.dim}. They must be equal.")


def _earlier_fit(init: ZIEFit, assembly: Assembly) -> EarlierFit:
    old = init.model
    old_priors: dict[str, Any] = {}
    for part in (old.structure, old.likelihood, old.exposure, *old.terms):
        old_priors |= {site: param.prior for site, param in getattr(part, "params", {}).items()}
    old_priors |= old.priors
    new_priors = assembly.priors.by_site
    same = [site for site, prior in new_priors.items() if prior is None or is_same_prior(prior, old_priors.get(site))]
    return EarlierFit(init.estimate, init.prior_scales, same)
