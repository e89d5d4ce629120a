"""A zero-inflated embedding's draws, as ArviZ groups."""

import math
from collections.abc import Hashable, Iterable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro.infer.util import compute_log_probs

from ppl_inference.arguments import check_type
from ppl_inference.arviz import Export
from ppl_inference.posterior import Posterior, Sites
from ppl_inference.runtime.compilation import RUNS_BRIEFLY, traceable
from ppl_inference.runtime.executors import thread_safe
from ppl_inference.runtime.progress import tracked
from ppl_models.core.errors import MAX_WORKING_CELLS, Missing, check_dense, preview, report
from ppl_models.core.priors import find_hyperparameters, sample_sites
from ppl_models.core.vectors import chosen_positions, similarity_draws
from ppl_models.zie.answers.effects import Slopes
from ppl_models.zie.answers.fitted_models import FittedModels
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.answers.replicates import Replicator, prior_draws
from ppl_models.zie.parts.structures import BoundStructure
from ppl_models.zie.regressions.given_context import GivenContext
from ppl_models.zie.regressions.occupancy import unit_log_likelihoods
from ppl_models.zie.regressions.sampled import SampledRegressions
from ppl_models.zie.training.evaluate import log_observed
from ppl_models.zie.training.layouts.covariates import ROW_SIZE
from ppl_models.zie.training.sites import Dims
from ppl_models.zie.training.vectors import aligned_draws, rotating_sites


class ExportedDraws(NamedTuple):
    """Draws on their way to ArviZ, with the model that they are of.

    Attributes:
        constant: the sites that are the same in every draw.
        chosen: the sites whose prior scale was chosen on validation rows.
    """

    export: Export
    posterior: Posterior
    model: SampledRegressions | FittedModels
    constant: list[str]
    chosen: list[str]
    note: str

    def to_arviz(self, method: str) -> Any:
        held_fixed = ", ".join([*self.constant, *(f"the prior scale of {site}" for site in self.chosen)])
        return self.export.to_arviz(method=method, note=self.note, held_fixed=held_fixed or "nothing")


def check_size(n_draws: int, values_per_draw: int) -> None:
    advice = "Take fewer `draws`, or leave out `raw` and `log_likelihood`."
    check_dense((n_draws, values_per_draw), advice, most=MAX_WORKING_CELLS)


def invariants(learnt: Learnt, structure: BoundStructure, items: Iterable[Hashable] | None) -> Export:
    """Every site but the vectors, the similarity of each pair of items, and the sampler's statistics."""
    posterior = learnt.posterior
    encoder = learnt.encoder
    sites = [site for site, value in posterior.point.items() if site not in rotating_sites(structure) and value.size]
    check_size(learnt.posterior.n_draws, sum(posterior.point[site].size for site in sites))
    export = Export({"sample_stats": posterior.stats}, dict(learnt.coords))
    _add_sites(export, learnt.dims, {site: posterior.stack(site) for site in sites})

    if not len(learnt.coords["dim"]):
        if items is not None:
            raise ValueError("A model with `dim=0` has no vectors, so items have no similarity. Leave `items` out.")
        return export
    check_type("items", items, Iterable | None, "a list of labels")
    chosen = chosen_positions(encoder.items, encoder.counts.frequency, items)
    pairs, cosines = similarity_draws(learnt.context_draws(structure), encoder.items, chosen)
    export.add("posterior", "similarity", cosines.reshape(*posterior.shape, len(pairs)), pair=pairs)
    return export


def conditional_draws(
    models: FittedModels, structure: BoundStructure, items: Iterable[Hashable] | None, raw: bool
) -> ExportedDraws:
    """The `invariants`, and with `raw` the vectors."""
    learnt = models.learnt
    note = "pseudo-likelihood; replicates are conditional"
    export = invariants(learnt, structure, items)
    if raw:
        check_size(learnt.posterior.n_draws, sum(learnt.vector_tables[x].size for x in ("embedding", "context")))
        _add_sites(export, learnt.dims, aligned_draws(structure, learnt.posterior)[1])
    _add_further_sites(export, learnt, learnt.posterior.shape)
    return ExportedDraws(export, learnt.posterior, models, [], list(models.prior_scales), note)


def regression_draws(models: FittedModels, n_draws: int, slopes: dict[str, Slopes], is_robust: bool) -> ExportedDraws:
    """Those behind the tables."""
    regressions = models.of_effects
    check_size(n_draws, sum(map(math.prod, regressions.shapes.values())))
    posterior = regressions.exported(n_draws, is_robust)
    is_conditional = isinstance(regressions, GivenContext)
    constant = regressions.constant_sites
    chosen = [site for site in models.prior_scales if is_conditional and f"{site}_scale" not in posterior.point]
    model = "given the other items, by a pseudo-likelihood" if is_conditional else "of the margins"
    widths = "with the sandwich's spread, as in the tables" if is_robust else "with the posterior's own spread"
    export = Export({"sample_stats": posterior.stats}, dict(regressions.labels[1]))
    sources = {variable: models.of_role(of_part.role) for variable, of_part in slopes.items()}
    names = {variable: _slope_names(sources[variable], of_part) for variable, of_part in slopes.items()}
    export.coords["covariate"] = pd.Index(dict.fromkeys(chain.from_iterable(names.values())))
    for variable, source in sources.items():
        if names[variable] and source is regressions:
            _add_effects(export, variable, source, posterior, slopes[variable])
        elif names[variable]:
            _add_effects(export, variable, source, source.exported(n_draws, is_robust), slopes[variable])
            model += f", and {variable} " + ("of the margins" if is_conditional else "given the other items")
    _add_drawn_sites(export, regressions, posterior)
    if models.is_own_margins:
        _add_further_sites(export, models.learnt, posterior.shape)
    return ExportedDraws(export, posterior, regressions, constant, chosen, f"draws {model}; {widths}")


def _slope_names(regressions: SampledRegressions, slopes: Slopes) -> list[str]:
    return slopes.covariates.slope_names(regressions.bound.program.pooling.knows_size)


def _add_effects(
    export: Export, variable: str, regressions: SampledRegressions, posterior: Posterior, slopes: Slopes
) -> None:
    """As the tables have them.

    A data set has one axis of each name. So the effects share all their covariates, and are NaN at the others'.
    """
    covariates = export.coords["covariate"]
    knows_size = regressions.bound.program.pooling.knows_size
    values = np.full((*posterior.shape, len(regressions.items), len(covariates)), np.nan, np.float32)
    values[..., covariates.get_indexer(_slope_names(regressions, slopes))] = slopes.of(posterior.stack, knows_size)
    values[..., covariates.isin(slopes.covariates.idle_names)] = np.nan
    if not slopes.has_traits:
        values[..., slopes.covariates.left_open_for(regressions.items, covariates.tolist())[0]] = np.nan
    export.add("posterior", variable, values, item=export.coords["item"], covariate=covariates)


def _add_drawn_sites(export: Export, regressions: SampledRegressions, posterior: Posterior) -> None:
    """Those that are the same in every draw go to the group "constant_data"."""
    dims, coords = regressions.labels
    covariates = export.coords["covariate"]
    knows_size = regressions.bound.program.pooling.knows_size
    constant = regressions.constant_sites
    for site in posterior.draws:
        values = posterior.stack(site)
        axes = dims.get(site)
        if axes and "dim" in axes:  # the vectors
            continue
        if axes and axes[-1].endswith("covariate"):
            labels = coords[axes[-1]][: -1 if not knows_size and coords[axes[-1]][-1] == ROW_SIZE else None]
            axis = "covariate" if labels.equals(covariates) else f"{site}_covariate"
            values = values.reshape(*posterior.shape, *(len(coords[x]) for x in axes))[..., : len(labels)]
            export.coords[axis] = labels
            axes = (*axes[:-1], axis)
        if values.size:
            _add_sites(export, {} if axes is None else {site: axes}, {site: values}, site in constant)


def add_log_likelihood(source: ExportedDraws, data: Any) -> None:
    export = source.export
    posterior = source.posterior
    evaluator = source.model.evaluator
    rows = evaluator.read(data)
    by_row = evaluator.score([posterior.point], rows).by_row
    if evaluator.program.parts.has_occupancy:  # a unit's likelihood is no sum over its rows
        values = np.zeros((posterior.n_draws, len(rows)))
        values[:, rows.first_rows] = list(unit_log_likelihoods(evaluator, list(posterior.thinned()), rows))
    elif evaluator.encoder.layout.zeros_are_data:
        values = evaluator.sums(list(posterior.thinned()), rows, log_observed, by="row")
    else:
        draws = tracked(posterior.thinned(), "Log-likelihood", "draws", posterior.n_draws)
        values = np.array([evaluator.score([draw], rows).by_row["all"] for draw in draws])
    table = pd.DataFrame(values.T, by_row.index)
    n_cells = by_row["n_all"]
    if rows.unit is not None:  # LOO then leaves out a whole unit
        table, n_cells = (x.groupby(by_row["unit"], sort=False).sum() for x in (table, n_cells))
    table = table[n_cells > 0]  # `loo` refuses the constant of an empty row
    export.add("log_likelihood", "row_values", table.to_numpy().T.reshape(*posterior.shape, -1), row=table.index)


def add_log_prior(source: ExportedDraws) -> None:
    """That of the priors which depend on no other site. To scale a learnt one would read shrinkage as a conflict."""
    from numpyro.infer.inspect import get_model_relations  # slow to import

    export = source.export
    posterior = source.posterior
    model = source.model
    skipped = [*source.constant, *source.chosen]
    if isinstance(model, SampledRegressions):
        priors, shapes = model.priors, model.shapes
    else:
        priors, shapes = model.bound.priors.at({}), model.bound.shapes
        if model.bound.is_own_margins and model.settings.margins_first:
            skipped += [site for site in shapes if f"{site}_scale" in model.margins.fitted.mode]
    if any(isinstance(prior, Missing) for prior in priors.values()):
        report("The export has no `log_prior`, because a prior of your own was not saved. Pass `priors=` to `load`.")
        return
    if lacking := [site for site in find_hyperparameters(priors, shapes) if site not in posterior.point]:
        report(
            f"The export has no `log_prior`: the draws lack {preview(lacking)}, so their priors are not the model's."
        )
        return
    program = partial(sample_sites, priors, shapes)
    relations = thread_safe(get_model_relations)(program)
    parents = {site: [*others, *relations["sample_param"][site]] for site, others in relations["sample_sample"].items()}
    top_level = [site for site in posterior.point if parents.get(site) == [] and site not in skipped]

    def log_priors(draw: Sites) -> Sites:
        log_probs, _ = compute_log_probs(program, (), {}, draw)
        return {site: log_probs[site] for site in top_level}

    compiled = jax.jit(traceable(log_priors), compiler_options=RUNS_BRIEFLY)
    by_draw = jax.device_get([compiled(draw) for draw in posterior.thinned()])
    export.groups["log_prior"] = {site: np.reshape([x[site] for x in by_draw], posterior.shape) for site in top_level}


def add_replicates(source: ExportedDraws, data: Any, seed: int) -> None:
    """From the same draws without the sandwich, which would hide a misfit."""
    posterior = source.posterior
    if isinstance(source.model, SampledRegressions):
        posterior = source.model.exported(posterior.n_draws, is_robust=False)
    _add_counts(source, "posterior_predictive", posterior.thinned(), data, seed)


def add_prior(source: ExportedDraws, data: Any, seed: int) -> None:
    """As many draws as the posterior has. The group `prior` has the sites that `posterior` has."""
    model = source.model
    posterior = source.posterior
    shapes = model.shapes if isinstance(model, SampledRegressions) else model.bound.shapes
    draws = [posterior.point | draw for draw in prior_draws(model.priors, shapes, posterior.n_draws, seed)]
    sites = {*shapes, *find_hyperparameters(model.priors, shapes)} & {*posterior.point}
    for site, exported in source.export.groups["posterior"].items():
        if site in sites:
            values = np.reshape([draw[site] for draw in draws], (*exported.shape[:-1], -1))
            source.export.add("prior", site, values[..., : exported.shape[-1]])  # the margins have no row size
    if model.evaluator.encoder.layout.zeros_are_data:
        _add_counts(source, "prior_predictive", draws, data, seed)


def _add_counts(source: ExportedDraws, group: str, draws: Iterable[Sites], data: Any, seed: int) -> None:
    """Observed, and replicated for each draw. A cell that a predictive check leaves out is NaN."""
    export = source.export
    n_draws = source.posterior.n_draws
    replicator = Replicator(source.model.evaluator, data, seed, MAX_WORKING_CELLS // n_draws)
    check_size(n_draws, replicator.observed.size)
    axes = {"counts": ["row", "item"], "item_frequency": ["item"], "row_total": ["checked_row"]}

    def variables(table: np.ndarray) -> Sites:
        counts = table if replicator.is_checked.all() else np.where(replicator.is_checked, np.float32(table), np.nan)
        return replicator.statistics(table) | {"counts": counts}

    observed = variables(replicator.observed)
    replicated = [variables(table) for table in replicator.tables(draws, n_draws)]
    for name, names in axes.items():
        values = np.array([one[name] for one in replicated])
        export.add(group, name, values.reshape(source.posterior.shape + values.shape[1:]))
        export.add("observed_data", name, observed[name])
        export.dims[name] = names
    labels = {"row": replicator.rows, "checked_row": replicator.rows, "item": replicator.items}
    export.own_coords |= {group: labels, "observed_data": labels}  # a row of `log_likelihood` may be a unit


def _add_further_sites(export: Export, learnt: Learnt, shape: tuple[int, int]) -> None:
    """Those that `from_draws` was given beside the model's, in the same draws."""
    further = Posterior({}, learnt.posterior.shape, learnt.further).first_chains(shape[0]).evenly(math.prod(shape))
    for site, values in further.draws.items():
        export.groups["posterior"].setdefault(site, values)


def _add_sites(export: Export, dims: Dims, draws: Sites, is_constant: bool = False) -> None:
    for site, values in draws.items():
        if site in dims:
            export.dims[site] = list(dims[site])
            values = values.reshape(*values.shape[:2], *(len(export.coords[axis]) for axis in dims[site]))
        export.add("constant_data" if is_constant else "posterior", site, values[0, 0] if is_constant else values)
