"""Hand an assembled model and its rows to the engines, and label what comes back."""

import math
from concurrent.futures import Executor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ppl_inference import nuts
from ppl_inference.methods import EM, MAP, NUTS, Minibatch
from ppl_inference.posterior import Posterior, Sites, Start
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import thread_safe
from ppl_inference.runtime.shards import ONE_SHARD, Shards
from ppl_inference.svi.loop import HistoryRow, Problem, Scales
from ppl_inference.svi.native import NativeMAP, can_run
from ppl_inference.svi.schedule import TrainingResult, train
from ppl_models.core.diagnosis import BELOW_BASELINE
from ppl_models.core.errors import MAX_WORKING_CELLS, DataError, check_dense, preview, report
from ppl_models.core.priors import as_arguments
from ppl_models.data.all_hosts import gather, total
from ppl_models.data.matrices import outliers
from ppl_models.fitting.checkpoints import without_progress
from ppl_models.zie.assembly import Assembly
from ppl_models.zie.distribution import observe_expected, observe_marginal
from ppl_models.zie.evaluate import popularity
from ppl_models.zie.kernel.likelihood import Kernel, has_kernel
from ppl_models.zie.layouts.loader import DataLoader
from ppl_models.zie.layouts.rows import Rows
from ppl_models.zie.margins import Margins
from ppl_models.zie.parts.likelihoods import NegativeBinomial, Poisson
from ppl_models.zie.posterior import Estimate, aligned_draws, rotating_sites, vector_draws
from ppl_models.zie.program import Program
from ppl_models.zie.sites import Dims, hyperparameter_dims
from ppl_models.zie.start import EarlierFit, cold_start, kept_scales, warm_start

_MOST_NUTS_CELLS = 2_000_000
_SCATTER = 0.1  # of NUTS's chains around the mode
_MARGIN = 0.015  # of the baseline's score, or of 1 if that is more. A fit has priors, and the baseline has none.
_WIDE_MARGIN = 0.1  # where a small shortfall is to be expected
_STANDARD_ERRORS = 2


def fit(
    assembly: Assembly,
    rows: Rows,
    margins: Margins | None,
    method: Minibatch | NUTS,
    seed: int,
    earlier: EarlierFit | None,
    checkpoint: Checkpoint,
    shards: Shards,
    executor: Executor | None,
) -> tuple[Estimate, TrainingResult]:
    """The margins first, if training needs them, and then the conditional model. Where the two are one, once."""
    _check_data(assembly, rows)
    if isinstance(method, NUTS):
        _check_nuts(assembly, rows, method)
    margins = margins if assembly.needs_margins(rows) else None
    # The margins and an earlier fit have seen the validation rows, which could not choose these scales fairly.
    kept = {} if margins is None else kept_scales(margins.prior_scales, assembly)
    kept |= {} if earlier is None else kept_scales(earlier.prior_scales, assembly)
    if margins and assembly.is_marginal and earlier is None and not shards.devices and _asks_for_no_steps(method):
        values, result = _from_margins(assembly, rows, margins, kept)
    elif isinstance(method, NUTS):
        values, result = _sample(assembly, assembly.evaluator.complete(rows), method, seed, earlier, kept, executor)
    else:
        rows = assembly.evaluator.complete(rows)
        values, result = _optimise(assembly, rows, method, seed, earlier, kept, checkpoint, shards)
    return replace(values, margins=margins.complete if margins else None), result


def _asks_for_no_steps(method: Minibatch | NUTS) -> bool:
    """Whether it leaves the way to the mode open. Newton's method needs no validation rows."""
    return isinstance(method, NUTS) or without_progress(method) in (MAP(), EM(), MAP(validation=0), EM(validation=0))


def _from_margins(assembly: Assembly, rows: Rows, margins: Margins, scales: Scales) -> tuple[Estimate, TrainingResult]:
    """The fit of a model that is its own margins. `params` has the sites that the user knows."""
    whole, known = margins.chains or Posterior(margins.fitted.mode), [*assembly.sites, *assembly.hyperparameters]
    point, draws = ({site: x for site, x in sites.items() if site in known} for sites in (whole.point, whole.draws))
    posterior = replace(whole, point=point | assembly.program.empty_sites, draws=draws)
    approximation = margins.fitted.approximation
    assert approximation is not None
    history = [HistoryRow(step, "fit", loss, math.nan) for step, loss in enumerate(approximation.losses, 1)]
    reason = f"converged: Newton's method reached the mode in {len(history)} steps"
    if not approximation.has_converged:
        reason = f"max_steps: Newton's method had not reached the mode after {len(history)} steps; use narrower priors"
    scores = TrainingScores.of(assembly, rows, np.arange(len(rows)), approximation.log_likelihood)
    reason = judged_reason(reason, scores, assembly)
    result = TrainingResult(posterior, scales, history, _finished(posterior) if posterior.stats else reason)
    return _estimate(assembly, rows, posterior, _all_dims(assembly), {}), result


def _check_data(assembly: Assembly, rows: Rows) -> None:
    if not assembly.program.support.is_continuous:
        _report_outliers(rows)
    if assembly.settings.dim and not any(gather(rows.has_pairs)):
        report(
            "Nothing occurs together: no row holds two items, and no document two words. So the vectors can learn "
            "nothing about which go together. Merge rows that belong together, such as a customer's, or use `dim=0`."
        )


def _optimise(
    assembly: Assembly,
    rows: Rows,
    method: Minibatch,
    seed: int,
    earlier: EarlierFit | None,
    kept: Scales,
    checkpoint: Checkpoint,
    shards: Shards = ONE_SHARD,
) -> tuple[Estimate, TrainingResult]:
    """Fit by MAP, EM or SVI. Validation rows choose the prior scales that are not `kept`."""
    dims = _all_dims(assembly)
    program = replace(assembly.program, observe=observe_expected if isinstance(method, EM) else observe_marginal)
    start = cold_start(assembly, seed)
    if earlier is not None:
        start = warm_start(start, earlier, assembly, dims)

    priors = assembly.priors.at(assembly.first_scales | kept)
    first_priors = as_arguments(priors, assembly.shapes)
    loader = DataLoader(rows, program.zero_sampler, method, assembly.settings.zero_samples, seed, shards)
    engine = _native_engine(program, rows, method, priors, shards)
    log_likelihood = partial(engine.log_likelihood, first_priors) if engine else _compiled_log_likelihood(program)
    problem = Problem(
        program,
        priors=lambda scales: first_priors | as_arguments(assembly.priors.normals(scales), assembly.shapes),
        start=start,
        batches=loader.training_batches(),
        steps_per_pass=loader.steps_per_pass,
        validate=partial(loader.validate, log_likelihood) if loader.n_held_out else None,
        n_validation_rows=loader.n_held_out,
        scales={name: scale for name, scale in assembly.first_scales.items() if name not in kept},
        refit_batches=loader.all_batches() if loader.n_held_out and method.refit else None,
        shards=shards,
        is_costly=loader.samples_zeros,
        chooses_scales_early=loader.samples_zeros and assembly.schema.layout.zeros_are_data,
        engine=engine,
    )
    result = train(problem, method, seed, checkpoint)
    if assembly.evaluator.has_baseline and result.stop_reason != INTERRUPTED:
        at_result = partial(log_likelihood, result.posterior.point)
        scores = TrainingScores.of(assembly, rows, *loader.score_sample(at_result))
        result = result._replace(stop_reason=judged_reason(result.stop_reason, scores, assembly))
    posterior = replace(result.posterior, point=result.posterior.point | program.empty_sites)
    (vectors,) = vector_draws(assembly.parts.bound_structure, Posterior(posterior.point))
    return _estimate(assembly, rows, posterior, dims, vectors), result._replace(scales=result.scales | kept)


def _sample(
    assembly: Assembly,
    rows: Rows,
    method: NUTS,
    seed: int,
    earlier: EarlierFit | None,
    kept: Scales,
    executor: Executor | None,
) -> tuple[Estimate, TrainingResult]:
    """Fit by NUTS, from around a MAP fit. The history and the prior scales are that fit's."""
    mode, result = _optimise(assembly, rows, MAP(), seed, earlier, kept, Checkpoint())
    if result.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt

    structure = assembly.parts.bound_structure
    program = replace(assembly.program, observe=observe_marginal)
    density = partial(program, assembly.priors.at(result.scales), assembly.evaluator.whole_batch(rows))
    rng = np.random.default_rng(seed)
    starts = [_scattered(mode.posterior.point, rotating_sites(structure), rng) for _ in range(method.chains)]
    posterior = nuts.sample(density, method, starts, seed, executor)
    posterior = replace(posterior, point=posterior.point | program.empty_sites)

    # A plain mean would blur vectors that have turned between the draws.
    vectors, sites = jax.tree.map(lambda draws: draws.mean(axis=(0, 1)), aligned_draws(structure, posterior))
    posterior = replace(posterior, point=posterior.point | sites)
    return _estimate(assembly, rows, posterior, mode.dims, vectors), result._replace(stop_reason=_finished(posterior))


def _finished(chains: Posterior) -> str:
    reason = f"finished: {chains.shape[0]} chains of {chains.shape[1]:,} draws"
    if divergences := chains.stats["diverging"].sum():
        reason += f", of which {divergences:,} diverged; raise `target_accept_prob`"
    return reason


def _estimate(assembly: Assembly, rows: Rows, posterior: Posterior, dims: Dims, vectors: Sites) -> Estimate:
    own_vectors = None if assembly.parts.bound_structure.is_free else vectors
    signatures = {probe.role: probe.signature(posterior.point) for probe in assembly.probes(rows)}
    return Estimate(assembly.schema, posterior, dims, assembly.coords, own_vectors, signatures)


def _all_dims(assembly: Assembly) -> Dims:
    """The axes of the declared sites, and of each hyperparameter that runs along its site's."""
    dims = dict(assembly.dims)
    for name, hyperparameter in assembly.hyperparameters.items():
        axes = hyperparameter_dims(hyperparameter.shape, assembly.dims[hyperparameter.site], assembly.coords)
        if axes is not None:
            dims[name] = axes
    return dims


def _native_engine(
    program: Program, rows: Rows, method: Minibatch, priors: dict[str, Any], shards: Shards
) -> NativeMAP | None:
    """The hand-written kernel, where it computes what the program would, and JAX has no accelerator to offer."""
    if shards.devices or jax.default_backend() != "cpu" or not has_kernel(program, rows):
        return None
    return NativeMAP(Kernel(program)) if can_run(method, priors, {"concentration"} & set(priors)) else None


@lru_cache(maxsize=8)
def _compiled_log_likelihood(program: Program) -> Any:
    return jax.jit(thread_safe(program.log_likelihood))


def _check_nuts(assembly: Assembly, rows: Rows, method: NUTS) -> None:
    if len(rows) * rows.n_items > _MOST_NUTS_CELLS:
        raise DataError(
            f"NUTS reads all {len(rows):,} x {rows.n_items:,} cells for each gradient, and is limited to "
            f"{_MOST_NUTS_CELLS:,}. Use `SVI()`, or take fewer rows or items with `select`."
        )
    n_parameters = sum(math.prod(shape) for shape in assembly.shapes.values())
    advice = "That is NUTS's draws by their parameters: lower `draws` or `dim`."
    check_dense((method.chains * method.draws, n_parameters), advice, most=MAX_WORKING_CELLS)
    if fixed := [name for name, hyperparameter in assembly.hyperparameters.items() if not hyperparameter.is_sampled]:
        raise ValueError(f"NUTS cannot learn the `numpyro.param` {preview(fixed)}. Sample it from a prior instead.")


def _scattered(mode: Sites, vector_sites: list[str], rng: np.random.Generator) -> Start:
    """Near the mode. A factor keeps a positive site positive, and a shift moves a vector that has shrunk to 0."""
    noise = {site: rng.normal(0, _SCATTER, value.shape).astype(np.float32) for site, value in mode.items()}
    values = {site: value * np.exp(noise[site]) for site, value in mode.items()}
    for site in vector_sites:
        values[site] += noise[site]
    return Start(values, noise)


def _report_outliers(rows: Rows) -> None:
    is_huge = outliers(rows.values)
    if is_huge.any():
        report(
            f"The counts of {preview(rows.items[is_huge])} reach {rows.values.max():,.0f}, over 1,000 times those of "
            "most items. They will dominate the fit: cap them, or use `NegativeBinomial()`."
        )


class TrainingScores(NamedTuple):
    """Means for each row, with the zeros weighted as in training."""

    fit: float
    baseline: float
    baseline_error: float

    @classmethod
    def of(cls, assembly: Assembly, rows: Rows, chosen: np.ndarray, summed: float) -> Self:
        """From the fit's total log-likelihood on some of each host's rows."""
        values, mask = rows.values[chosen], rows.mask[chosen]
        if rows.recording is not None:  # as in training
            thinned = values * rows.is_thinned[chosen, None]
            values = values - thinned
            mask = mask + (thinned > 0)
        by_row, _ = popularity(assembly.schema, values, mask, assembly.program.zero_weight, is_training=True)
        sums = np.array([len(chosen), summed, by_row.sum(), np.sum(by_row**2)])
        n_rows, *totals = total(sums)
        fit, baseline, mean_square = np.array(totals) / n_rows
        return cls(fit, baseline, np.sqrt(max(mean_square - baseline**2, 0) / n_rows))

    def fall_short(self, margin: float) -> bool:
        allowance = margin * max(abs(self.baseline), 1) + _STANDARD_ERRORS * self.baseline_error
        return self.fit < self.baseline - allowance


def judged_reason(stop_reason: str, scores: TrainingScores, assembly: Assembly) -> str:
    """The run's own reason, unless it ended clearly below the popularity baseline on its own training rows."""
    has_converged = stop_reason.startswith("converged")
    takes_presence_for_counts = _takes_presence_for_counts(assembly)
    if not scores.fall_short(_MARGIN if has_converged and not takes_presence_for_counts else _WIDE_MARGIN):
        return stop_reason
    likelihood = "use `Bernoulli()` for 0s and 1s" if takes_presence_for_counts else "try another likelihood or priors"
    detail = (
        f"the fit scores {scores.fit:.4g} for each training row, and the popularity baseline {scores.baseline:.4g}; "
        f"lower `learning_rate` if you raised it, or else {likelihood}"
    )
    reason = f"{BELOW_BASELINE}: {detail}" if has_converged else f"{stop_reason}; {detail}"
    report(f"This fit is worse than predicting each item by its frequency ({reason}).")
    return reason


def _takes_presence_for_counts(assembly: Assembly) -> bool:
    """Such a likelihood keeps some probability for values above 1, which the baseline does not."""
    is_binary = set(assembly.schema.counts.value_counts) == {1}
    return is_binary and isinstance(assembly.parts.likelihood, Poisson | NegativeBinomial)
