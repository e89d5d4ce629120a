"""Train the conditional model on its rows: by MAP, EM or SVI in minibatches, or by NUTS."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from ppl_inference import nuts
from ppl_inference.methods import EM, MAP, NUTS, Minibatch
from ppl_inference.posterior import Posterior, Sites, Start
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import thread_safe
from ppl_inference.runtime.shards import ONE_SHARD, Shards
from ppl_inference.svi.loop import Problem, Scales
from ppl_inference.svi.native import NativeMAP, can_run
from ppl_inference.svi.schedule import TrainingResult, train
from ppl_models.core.errors import MAX_WORKING_CELLS, DataError, check_dense, preview
from ppl_models.core.priors import as_arguments
from ppl_models.zie.parts.distribution import observe_expected, observe_marginal
from ppl_models.zie.training.batched import BatchedProgram
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.kernel.likelihood import Kernel, has_kernel
from ppl_models.zie.training.layouts.loader import DataLoader
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.start import EarlierFit, cold_start, warm_start
from ppl_models.zie.training.stop_reason import TrainingScores, finished, judged_reason
from ppl_models.zie.training.vectors import rotating_sites, vector_draws, with_aligned_point

_MOST_NUTS_CELLS = 2_000_000
_SCATTER = 0.1  # of NUTS's chains around the mode


def optimise(
    bound: BoundModel,
    rows: Rows,
    method: Minibatch,
    seed: int,
    earlier: EarlierFit | None,
    kept: Scales,
    checkpoint: Checkpoint,
    shards: Shards = ONE_SHARD,
) -> tuple[TrainingResult, Sites]:
    """Fit by MAP, EM or SVI. Validation rows choose the prior scales that are not `kept`.

    The vectors come back beside the result.
    """
    program = replace(bound.program, observe=observe_expected if isinstance(method, EM) else observe_marginal)
    start = cold_start(bound, seed)
    if earlier is not None:
        start = warm_start(start, earlier, bound)

    priors = bound.priors.at(bound.first_scales | kept)
    first_priors = as_arguments(priors, bound.shapes)
    loader = DataLoader(rows, program.zero_sampler, method, bound.settings.zero_samples, seed, shards)
    engine = _native_engine(program, rows, method, priors, shards)
    log_likelihood = partial(engine.log_likelihood, first_priors) if engine else _compiled_log_likelihood(program)
    problem = Problem(
        program,
        priors=lambda scales: first_priors | as_arguments(bound.priors.normals(scales), bound.shapes),
        start=start,
        batches=loader.training_batches(),
        steps_per_pass=loader.steps_per_pass,
        validate=partial(loader.validate, log_likelihood) if loader.n_held_out else None,
        n_validation_rows=loader.n_held_out,
        scales={name: scale for name, scale in bound.first_scales.items() if name not in kept},
        refit_batches=loader.all_batches() if loader.n_held_out and method.refit else None,
        shards=shards,
        is_costly=loader.samples_zeros,
        chooses_scales_early=loader.samples_zeros and bound.encoder.layout.zeros_are_data,
        engine=engine,
    )
    result = train(problem, method, seed, checkpoint)
    if bound.evaluator.has_baseline and result.stop_reason != INTERRUPTED:
        at_result = partial(log_likelihood, result.posterior.point)
        scores = TrainingScores.of(bound, rows, *loader.score_sample(at_result))
        result = result._replace(stop_reason=judged_reason(result.stop_reason, scores, bound))
    posterior = replace(result.posterior, point=result.posterior.point | program.empty_sites)
    (vectors,) = vector_draws(bound.parts.bound_structure, Posterior(posterior.point))
    return result._replace(posterior=posterior, scales=result.scales | kept), vectors


def sample(
    bound: BoundModel,
    rows: Rows,
    method: NUTS,
    seed: int,
    earlier: EarlierFit | None,
    kept: Scales,
    executor: Executor | None,
) -> tuple[TrainingResult, Sites]:
    """Fit by NUTS, from around a MAP fit. The history and the prior scales are that fit's."""
    result, _ = optimise(bound, rows, MAP(), seed, earlier, kept, Checkpoint())
    if result.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt

    structure = bound.parts.bound_structure
    program = bound.program
    density = partial(program, bound.priors.at(result.scales), bound.evaluator.whole_batch(rows))
    rng = np.random.default_rng(seed)
    starts = [_scattered(result.posterior.point, rotating_sites(structure), rng) for _ in range(method.chains)]
    posterior = nuts.sample(density, method, starts, seed, executor)
    posterior = replace(posterior, point=posterior.point | program.empty_sites)
    posterior, vectors = with_aligned_point(structure, posterior)
    return result._replace(posterior=posterior, stop_reason=finished(posterior)), vectors


def _native_engine(
    program: BatchedProgram, rows: Rows, method: Minibatch, priors: dict[str, Any], shards: Shards
) -> NativeMAP | None:
    """The hand-written kernel, where it computes what the program would, and JAX has no accelerator to offer."""
    if shards.devices or jax.default_backend() != "cpu" or not has_kernel(program, rows):
        return None
    return NativeMAP(Kernel(program)) if can_run(method, priors, {"concentration"} & set(priors)) else None


@lru_cache(maxsize=8)
def _compiled_log_likelihood(program: BatchedProgram) -> Any:
    return jax.jit(thread_safe(program.log_likelihood))


def check_nuts(bound: BoundModel, rows: Rows, method: NUTS) -> None:
    """Refuse what it could not sample."""
    if len(rows) * rows.n_items > _MOST_NUTS_CELLS:
        raise DataError(
            f"NUTS reads all {len(rows):,} x {rows.n_items:,} cells for each gradient, and is limited to "
            f"{_MOST_NUTS_CELLS:,}. Use `SVI()`, or take fewer rows or items with `select`."
        )
    n_parameters = sum(math.prod(shape) for shape in bound.shapes.values())
    advice = "That is NUTS's draws by their parameters: lower `draws` or `dim`."
    check_dense((method.chains * method.draws, n_parameters), advice, most=MAX_WORKING_CELLS)
    if fixed := [name for name, hyperparameter in bound.hyperparameters.items() if not hyperparameter.is_sampled]:
        raise ValueError(f"NUTS cannot learn the `numpyro.param` {preview(fixed)}. Sample it from a prior instead.")


def _scattered(mode: Sites, vector_sites: list[str], rng: np.random.Generator) -> Start:
    """Near the mode. A factor keeps a positive site positive, and a shift moves a vector that has shrunk to 0."""
    noise = {site: rng.normal(0, _SCATTER, value.shape).astype(np.float32) for site, value in mode.items()}
    values = {site: value * np.exp(noise[site]) for site, value in mode.items()}
    for site in vector_sites:
        values[site] += noise[site]
    return Start(values, noise)
