"""Turn a model and its data into a task for the engines, and run it."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import numpyro.distributions as dist
from scipy.special import logit

from ppl_inference import nuts
from ppl_inference.jobs import alone
from ppl_inference.legs import Scales, Task
from ppl_inference.methods import EM, MAP, NUTS, Minibatch
from ppl_inference.resuming import Checkpoint
from ppl_inference.shards import ONE_SHARD, Shards
from ppl_inference.svi import Start
from ppl_inference.training import INTERRUPTED, Result, train
from ppl_models.data.interactions import check_dense, outliers
from ppl_models.errors import DataError, report, some
from ppl_models.params import as_arguments, near_priors
from ppl_models.zie.assembly import VECTORS, assemble, sites
from ppl_models.zie.batches import Batch, Batcher, Rows
from ppl_models.zie.exposure import Always, Covariates
from ppl_models.zie.feed import Feed
from ppl_models.zie.likelihoods import Multinomial
from ppl_models.zie.programs import Program, expected, marginal
from ppl_models.zie.schema import Schema

if TYPE_CHECKING:
    from ppl_models.zie.fit import ZIEFit
    from ppl_models.zie.model import ZIE

_MOST_NUTS_CELLS = 2_000_000
_STARTED = (*VECTORS, "intercept", "exposure_intercept", "exposure_weights")


def free_sites(model: "ZIE") -> dict[str, tuple[str, ...]]:
    """The sites whose prior scales are chosen from the data, in groups that share a scale."""
    groups: dict[str, tuple[str, ...]] = {"vectors": VECTORS}
    if isinstance(model.exposure, Covariates):
        groups["exposure"] = ("exposure_weights",)
    groups = {name: tuple(site for site in group if site not in model.priors) for name, group in groups.items()}
    return {name: group for name, group in groups.items() if group}


def site_scales(model: "ZIE", scales: Scales) -> Scales:
    return {site: scales[name] for name, group in free_sites(model).items() for site in group if name in scales}


def first_scales(model: "ZIE", program: Program, schema: Schema) -> Scales:
    """Where the search starts. A pooling that divides by more needs longer vectors for the same eta."""
    guesses = {"vectors": 0.3 * max(schema.mean_size, 1) ** ((program.context.power - 0.5) / 2), "exposure": 0.5}
    return {name: guesses[name] for name in free_sites(model) if name == "vectors" or schema.covariates}


def priors_at(model: "ZIE", scales: Scales) -> dict[str, Any]:
    defaults = {name: param.prior for name, param in sites(model).items()}
    return defaults | _normals(site_scales(model, scales)) | dict(model.priors)


def whole_batch(program: Program, rows: Rows, seed: int = 0) -> Batch:
    if not isinstance(program.likelihood, Multinomial):
        check_dense(rows.values.shape, "Take fewer rows with `select`.")
    batcher = Batcher.exact(rows, len(rows), rows.values.nnz, n_rivals(program))
    return batcher.build(np.arange(len(rows)), np.random.default_rng(seed))


def n_rivals(program: Program) -> int:
    return program.likelihood.candidates - 1 if isinstance(program.likelihood, Multinomial) else 0


def optimise(
    model: "ZIE",
    schema: Schema,
    rows: Rows,
    method: Minibatch,
    seed: int,
    init: "ZIEFit | None",
    checkpoint: Checkpoint,
    shards: Shards = ONE_SHARD,
) -> Result:
    _report_outliers(rows, schema)
    program = replace(assemble(model, schema), observe=expected if isinstance(method, EM) else marginal)
    scales, start = first_scales(model, program, schema), _cold_start(program, schema, np.random.default_rng(seed))
    start = near_priors(start, _normals(site_scales(model, scales)) | _firm_priors(model))
    kept: Scales = {}
    if init is not None:  # it has seen the validation rows, so they could not choose its scales fairly
        start = _warm_start(start, init, schema, model)
        groups = free_sites(model)
        kept = {name: init.prior_scales[groups[name][0]] for name in scales if groups[name][0] in init.prior_scales}
    fixed = as_arguments(priors_at(model, scales | kept))

    feed = Feed(rows, method, model.zero_samples, n_rivals(program), seed, shards)
    task = Task(
        program,
        priors=lambda scales: fixed | as_arguments(_normals(site_scales(model, scales))),
        start=start,
        batches=feed.training(),
        steps_per_pass=feed.steps_per_pass,
        validate=partial(feed.validate, _compiled(program)) if feed.n_held_out else None,
        scales={name: scale for name, scale in scales.items() if name not in kept},
        all_batches=feed.everything() if feed.n_held_out and method.refit else None,
        shards=shards,
    )
    result = train(task, method, seed, checkpoint)
    return _with_empty_sites(result._replace(scales=result.scales | kept), program)


def sample(
    model: "ZIE", schema: Schema, rows: Rows, method: NUTS, seed: int, init: "ZIEFit | None", executor: Executor | None
) -> Result:
    program = replace(assemble(model, schema), observe=marginal)
    if len(rows) * len(schema.items) > _MOST_NUTS_CELLS:
        raise DataError(
            f"NUTS reads all {len(rows):,} x {len(schema.items):,} cells for each gradient, and is limited to "
            f"{_MOST_NUTS_CELLS:,}. Use `SVI()`, or take fewer rows or items with `select`."
        )
    draws = method.chains * method.draws, sum(math.prod(shape) for _, shape in program.shapes)
    check_dense(draws, "That is NUTS's draws by their parameters: lower `draws` or `dim`.")
    mode = optimise(model, schema, rows, MAP(progress=method.progress), seed, init, Checkpoint())
    if mode.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    rng, point = np.random.default_rng(seed), mode.posterior.point

    def scattered() -> Start:
        noise = {site: rng.normal(0, 0.1, value.shape).astype(np.float32) for site, value in point.items()}
        return Start(
            {site: point[site] * np.exp(noise[site]) + noise[site] * (site in VECTORS) for site in point}, noise
        )

    density = partial(program, priors_at(model, mode.scales), whole_batch(program, rows))
    posterior = nuts.sample(density, method, [scattered() for _ in range(method.chains)], seed, VECTORS, executor)
    reason = f"finished: {method.chains} chains of {method.draws:,} draws"
    if divergences := posterior.stats["diverging"].sum():
        reason += f", of which {divergences:,} diverged; raise `target_accept_prob`"
    return _with_empty_sites(mode._replace(posterior=posterior, stop_reason=reason), program)


@lru_cache(maxsize=8)
def _compiled(program: Program) -> Any:
    return jax.jit(alone(program.log_likelihood))


def _firm_priors(model: "ZIE") -> dict[str, Any]:
    """Those of the parts' own parameters and those that were given. The others start from the data."""
    own = {site: param.prior for site, param in sites(model).items() if site not in _STARTED}
    return own | dict(model.priors)


def _normals(scales: Scales) -> dict[str, dist.Normal]:
    return {site: dist.Normal(0.0, scale) for site, scale in scales.items()}


def _with_empty_sites(result: Result, program: Program) -> Result:
    return result._replace(posterior=replace(result.posterior, point=result.posterior.point | program.empty_sites))


def _cold_start(program: Program, schema: Schema, rng: np.random.Generator) -> Start:
    """Small random values, with the intercepts near each item's frequency."""
    noise = {site: rng.normal(0, 0.05, shape).astype(np.float32) for site, shape in program.shapes}
    share = np.clip(schema.frequency, 1e-7, 0.9)
    if n_rivals(program):
        values = {"intercept": np.log(share * len(share)), "exposure_intercept": np.full(len(share), 2.0)}
    else:
        share = np.maximum(share / (share + (1 - share) * program.zero_weight), 1e-4)
        part = share if isinstance(program.exposure, Always) else np.sqrt(share)
        values = {"intercept": logit(part), "exposure_intercept": logit(part)}
    values = {
        site: x.astype(np.float32) for site, x in values.items() if site in noise and noise[site].shape == x.shape
    }
    return Start(values, noise)


def _warm_start(cold: Start, init: "ZIEFit", schema: Schema, model: "ZIE") -> Start:
    """The earlier fit's values, matched by label. New items and covariates start as they would have."""
    if init.model.dim != model.dim:
        raise ValueError(f"`init` has dim {init.model.dim}, and this model has {model.dim}. They must be equal.")
    positions = {
        "item": init.items.get_indexer(schema.items),
        "covariate": np.array([_find(init.covariates, name) for name in schema.covariates], int),
        "dim": np.arange(model.dim),
    }
    values = dict(cold.values)
    for site, param in sites(model).items():
        if init._dims.get(site) == param.dims:
            old, where = init._posterior.point[site], [positions[dim] for dim in param.dims]
            new = np.array(cold.values.get(site, cold.noise[site] if (old <= 0).any() else np.exp(cold.noise[site])))
            new[np.ix_(*(np.flatnonzero(at >= 0) for at in where))] = old[np.ix_(*(at[at >= 0] for at in where))]
            values[site] = new
    return Start(values, cold.noise)


def _find(names: list[str], name: str) -> int:
    return names.index(name) if name in names else -1


def _report_outliers(rows: Rows, schema: Schema) -> None:
    if (huge := outliers(rows.values)).any():
        report(
            f"The counts of {some(schema.items[huge])} reach {rows.values.max():,.0f}, over 1,000 times those of most "
            "items. They will dominate the fit: cap them, or use `NegativeBinomial()`."
        )
