"""The description of a zero-inflated embedding."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpyro.distributions as dist
import pandas as pd

from ppl_inference.arguments import check_choice, check_count, check_flag, check_method, check_positive
from ppl_inference.methods import EM, MAP, NUTS, SVI, Minibatch
from ppl_inference.posterior import Posterior, Sites
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint, Interrupted
from ppl_inference.runtime.compilation import keep_on_disk
from ppl_inference.runtime.executors import check_executor
from ppl_inference.runtime.shards import Devices, Shards
from ppl_inference.svi.loop import HistoryRow
from ppl_inference.svi.schedule import TrainingResult
from ppl_models.core.errors import DataError, preview, quietly, report
from ppl_models.core.priors import check_priors, is_same_prior, priors_by_site
from ppl_models.data.corpus import Corpus
from ppl_models.data.interactions import Interactions
from ppl_models.fitting import hosts
from ppl_models.fitting.base import Model, require_storable, with_settings
from ppl_models.fitting.checkpoints import CheckpointPath, long_run, unless_interrupted
from ppl_models.fitting.given_draws import DrawsReader
from ppl_models.storage.records import saved_as
from ppl_models.zie.answers import brought_back, without_rows
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.answers.replicates import PredictiveCheck, predictive_check, prior_draws
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.parts.exposure import Covariates
from ppl_models.zie.parts.likelihoods import Multinomial
from ppl_models.zie.parts.terms import Effects
from ppl_models.zie.program import plain_program
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training import run
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.layouts.cells import POOLING_POWERS
from ppl_models.zie.training.layouts.encoder import Encoder, layout_for
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.reading import read_training_data, report_oddities
from ppl_models.zie.training.settings import ModelSettings, parts_of
from ppl_models.zie.training.sites import Site, declared_sites
from ppl_models.zie.training.start import EarlierFit, cold_start, kept_scales
from ppl_models.zie.training.vectors import vector_draws


@saved_as("zie")
@dataclass(frozen=True, repr=False)
class ZIE(ModelSettings, Model):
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
        margins_first: fit the margins before the vectors, where training reads them: for a centred context, a masked
            cell, a smooth or a group. They take every cell, so for a very large matrix pass False. Centres and masked
            cells then come from linear regressions, and validation rows choose every prior scale.
    """

    def __post_init__(self) -> None:
        check_count("dim", self.dim, least=0)
        check_count("window", self.window)
        check_choice("pooling", self.pooling, POOLING_POWERS)
        check_flag("log_counts", self.log_counts)
        check_flag("intercept", self.intercept)
        check_flag("margins_first", self.margins_first)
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
        if parts_of(self).has_occupancy and not self.margins_first:
            raise ValueError("Only the margins hold the likelihood of a unit's visits. Leave `margins_first` out.")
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
        earlier_values = None if init is None else init.learnt.posterior
        shards = hosts.checked_shards(devices, checkpoint, method, model=self, seed=seed, init=earlier_values)
        layout = layout_for(data, self.window)
        if layout.zeros_are_data and self.window not in (ZIE.window, 1):  # the default, and that of `paper`
            report("`window` is for a corpus, and has no effect on a matrix, whose context is the whole row.")

        with hosts.sharing_rows(layout.recorded(data), shards) as data:
            model, bound, rows, margins = self._bind(data, seed)
            check_method(model.likelihood, method, *bound.evaluator.methods)  # not every likelihood takes all four
            report_oddities(bound, rows)
            if isinstance(method, NUTS):
                run.check_nuts(bound, rows, method)
            # A fit should not carry what the user left out.
            data = layout.keep_columns(data, bound.encoder.kept_columns, bound.encoder.feature_columns)
            require_storable(data)
            earlier = None if init is None else _earlier_fit(init, bound)
            with long_run(checkpoint, method, model, data, seed, earlier_values, len(shards)) as states:
                result, vectors = _train(bound, rows, margins, method, seed, earlier, states, shards, executor)
                learnt = Learnt.of(bound, rows, result.posterior, vectors, margins)
        scales = bound.priors.site_scales(result.scales)
        fit = ZIEFit(model, method, int(seed), data, pd.DataFrame(result.history), result.stop_reason, scales, learnt)
        return unless_interrupted(fit)

    def program(self, data: Interactions | Corpus, *, enumerate: bool = True) -> tuple[Callable[..., None], tuple[Any]]:
        """The plain NumPyro program, which `inspect.getsource` shows and `numpyro.render_model` draws.

        It has the priors that `fit` would take, but a scale that needs validation rows is at its first guess.
        `fit.program()` has those too. docs/programs.md says how to bind an edited copy, by `program.keywords`.

        Called with no argument it samples only the parameters, which is what an autoguide should be built on.
        Under `numpyro.infer.Predictive` it draws its site "counts", and "replicate" has those as a table of rows by
        items. Each cell is drawn given the observed rest of its row.

        Args:
            data: a matrix of counts, or a corpus.
            enumerate: keep the exposure indicator as a site, for NumPyro to enumerate. False sums it out by hand,
                which is quicker under `NUTS`, and which `az.from_numpyro` needs.

        Returns:
            The program, and its arguments for all of `data`.

        Example:
            >>> import jax, numpyro
            >>> program, args = ppl.ZIE(dim=2).program(ppl.simulate_interactions(30, 6).data)
            >>> numpyro.infer.Predictive(program, num_samples=4)(jax.random.key(0), *args)["counts"].shape
            (4, 30, 6)
        """
        _, bound, rows, margins = self._bind(layout_for(data, self.window).recorded(data))
        rows = margins.rows if margins and bound.is_own_margins else bound.evaluator.complete(rows)
        return plain_program(bound, _first_priors(bound, margins), rows, enumerate)

    def from_draws(self, data: Interactions | Corpus, draws: Any, seed: int = 0) -> ZIEFit:
        """Make a fit from the draws of any sampler. It is like one from `NUTS`.

        The draws may be of another prior or parametrisation than `program` has. A change to the likelihood must go
        through a part, since every answer evaluates this model's.

        Whatever needs another posterior is fitted from this model, with its own priors: the refits of `stability`,
        and the tables of effects unless the model is its own margins, as `fit.margins.model` is. Those tables widen the
        draws by a sandwich, which keeps only to the bounds of this model's priors. So give it any bounded one of yours.

        Args:
            data: what the draws were made from.
            draws: a NumPyro `MCMC` that has run, an ArviZ object, or a dict of (chain, draw, ...) arrays by site. It
                needs each site that the likelihood reads. Any further site is kept for `to_arviz`.
            seed: for whatever is fitted or drawn later.

        Returns:
            The fit. Its `prior_scales` are the root mean squares of the draws.

        Example:
            >>> import numpy as np
            >>> data = ppl.Interactions(np.random.default_rng(0).poisson(3, (50, 2)))
            >>> draws = {"intercept": np.random.default_rng(0).normal(np.log(3), 0.08, (2, 100, 2))}
            >>> fit = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always()).from_draws(data, draws)
            >>> fit.expected(data).iloc[0].round().tolist()
            [3.0, 3.0]
        """
        check_count("seed", seed, least=0)
        reader = DrawsReader(draws)
        layout = layout_for(data, self.window)
        data = layout.recorded(data)
        model, bound, rows, margins = self._bind(data, seed)
        data = layout.keep_columns(data, bound.encoder.kept_columns, bound.encoder.feature_columns)
        require_storable(data)
        learnt = brought_back.learnt_from(reader, bound, rows, margins)
        scales = bound.priors.site_scales(brought_back.scales_of(learnt.posterior, bound))
        history = pd.DataFrame(columns=list(HistoryRow._fields), dtype=float)
        return ZIEFit(model, reader.method, int(seed), data, history, reader.stop_reason, scales, learnt)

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
        _, bound, _, margins = self._bind(layout_for(data, self.window).recorded(data))
        draws = prior_draws(_first_priors(bound, margins), bound.shapes, replicates, seed)
        return predictive_check("prior", bound.evaluator, data, draws, replicates, seed)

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
            return without_rows.disclosures(Encoder.learn(data, layout, parts_of(self)), data)

    def _bind(self, data: Interactions | Corpus, seed: int = 0) -> tuple[Self, BoundModel, Rows, Margins | None]:
        """Read the data into arrays, and give the model its shapes. Nothing after this reads the data again.

        Returns:
            The model as a fit keeps it, the same bound to the data, the data's rows, and the margins if they are to be
            fitted first.
        """
        keep_on_disk()
        model = self._as_kept(data)
        training = read_training_data(model, data)
        encoder = training.encoder
        margins = None
        if model.margins_first and encoder.layout.zeros_are_data:
            margins = Margins(model, training, None, seed)
        elif encoder.has_blocks:
            report("Only the margins learn a scale for each smooth and group. Here those share the other covariates'.")
        bound = BoundModel(model, encoder, margins)
        vars(model)["priors"] = bound.in_order(model.priors)  # a file keeps their numbers, and not their labels
        return model, bound, training.rows, margins if margins and margins.come_before(bound) else None

    def _as_kept(self, data: Interactions | Corpus) -> Self:
        """With its defaults decided, and its parts copied."""
        is_matrix = layout_for(data, self.window).zeros_are_data
        parts = parts_of(self)
        if self.centre and not is_matrix:
            raise DataError("A centred context is for a matrix. For text, leave `centre` out.")
        if parts.offsets and getattr(self.likelihood, "link", None) == "softplus":
            report('An `Offset` scales the mean only under a log link. Give the likelihood `link="log"`.')
        is_centred_by_default = self.centre is None and parts.effects_role is not None and is_matrix
        return with_settings(
            self,
            likelihood=copy(self.decided_on(data).likelihood),
            exposure=copy(self.exposure),
            terms=[copy(term) for term in self.terms],
            structure=copy(self.structure),
            centre=True if is_centred_by_default else self.centre,
        )


def _first_priors(bound: BoundModel, margins: Margins | None) -> dict[str, Any]:
    """Those with which `fit` would begin."""
    if margins and bound.is_own_margins:
        return margins.priors
    return bound.priors.at(bound.first_scales | (kept_scales(margins.prior_scales, bound) if margins else {}))


def _train(
    bound: BoundModel,
    rows: Rows,
    margins: Margins | None,
    method: Minibatch | NUTS,
    seed: int,
    earlier: EarlierFit | None,
    checkpoint: Checkpoint,
    shards: Shards,
    executor: Executor | None,
) -> tuple[TrainingResult, Sites]:
    """The margins, if they come first, and then the conditional model with its vectors. Where the two are one, once."""
    if margins:
        try:
            margins.stored = margins.solve(checkpoint)
        except Interrupted as interruption:
            margins.stored = interruption.fit
            return _after_interruption(bound, margins, seed)
        if shards.spans_hosts:  # no host could do it alone
            margins.stored = margins.sampled
    # The margins and an earlier fit have seen the validation rows, which could not choose these scales fairly.
    kept = kept_scales(margins.prior_scales, bound) if margins else {}
    if margins and bound.is_own_margins:
        if not isinstance(method, SVI):
            if isinstance(method, NUTS):
                margins.stored = margins.sample_by_nuts(method, executor)
            result = margins.as_result(bound, kept)
            _report_idle_settings(bound, method, len(result.history), earlier, shards)
            return result, {}
        bound = bound.with_priors(margins.learnt_priors)
    elif earlier:
        kept |= kept_scales(earlier.prior_scales, bound)
    _ = bound.hyperparameters  # finding them refuses a discrete or misnamed one, before the start is drawn
    rows = bound.evaluator.complete(rows)
    if isinstance(method, NUTS):
        return run.sample(bound, rows, method, seed, earlier, kept, executor)
    return run.optimise(bound, rows, method, seed, earlier, kept, checkpoint, shards)


def _after_interruption(bound: BoundModel, margins: Margins, seed: int) -> tuple[TrainingResult, Sites]:
    """The margins as far as they got, and the vectors where they would have begun."""
    scales = bound.first_scales | kept_scales(margins.prior_scales, bound)
    start = cold_start(bound, seed)
    of_margins = {site: values for site, values in margins.fitted.mode.items() if site in bound.all_dims}
    posterior = Posterior(start.noise | start.values | of_margins | bound.program.empty_sites)
    (vectors,) = vector_draws(bound.parts.bound_structure, posterior)
    return TrainingResult(posterior, scales, margins.progress[0], INTERRUPTED), vectors


def _report_idle_settings(
    bound: BoundModel,
    method: Minibatch | NUTS,
    n_steps: int,
    earlier: EarlierFit | None,
    shards: Shards,
) -> None:
    """Those that would have steered gradient steps, where Newton's method has found the mode."""
    is_idle = {
        "init": earlier is not None,
        "devices": len(shards.own) > 1,
        "zero_samples": bound.settings.zero_samples is not None,
    }
    if isinstance(method, Minibatch):
        for name in ("optimizer", "learning_rate", "batch_size", "patience", "refit"):
            is_idle[name] = getattr(method, name) != getattr(Minibatch, name)
        is_idle["validation"] = method.validation not in (0, Minibatch.validation)
        is_idle["max_steps"] = method.max_steps < n_steps
    if names := [name for name, idle in is_idle.items() if idle]:
        report(
            "This model is a regression for each item, whose mode Newton's method finds from all the cells at once. "
            f"So {preview(names, len(names))} had no effect. For gradient steps, use `ZIE(..., margins_first=False)`."
        )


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


def _earlier_fit(init: ZIEFit, bound: BoundModel) -> EarlierFit:
    old = init.model
    old_priors: dict[str, Any] = {}
    for part in (old.structure, old.likelihood, old.exposure, *old.terms):
        old_priors |= {site: param.prior for site, param in getattr(part, "params", {}).items()}
    old_priors |= old.priors
    new_priors = bound.priors.by_site
    same = [site for site, prior in new_priors.items() if prior is None or is_same_prior(prior, old_priors.get(site))]
    return EarlierFit(init.learnt.posterior.point, init.learnt.dims, init.learnt.coords, init.prior_scales, same)
