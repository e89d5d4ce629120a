"""Fit input and output vectors to the context words of given topics."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import sparse

from ppl_inference.arguments import check_choice, check_count
from ppl_inference.methods import MAP
from ppl_inference.posterior import Sites, Start
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint
from ppl_inference.runtime.executors import one_blas_thread
from ppl_inference.runtime.shards import Shards
from ppl_inference.softmax import nce
from ppl_inference.softmax.exact import RowBatch, row_batches
from ppl_inference.softmax.kernel import SoftmaxKernel
from ppl_inference.svd import spectral_start
from ppl_inference.svi.loop import Problem
from ppl_inference.svi.native import NativeMAP, can_run
from ppl_inference.svi.schedule import TrainingResult, train
from ppl_inference.windows import Windows
from ppl_models.core.errors import DataError, check_parameters, require_whole
from ppl_models.core.priors import Prior, as_arguments, check_priors, in_order, unlabelled
from ppl_models.data.all_hosts import total
from ppl_models.fitting.start import near_priors
from ppl_models.mmsg.programs import TableProgram, vector_shapes
from ppl_models.mmsg.training.splits import hold_out

SITES = ["input", "output", "bias"]
_SCALE = 0.2
_VALIDATION_INPUTS = 1000
_CELLS_PER_CALL = 2**22
_MOST_STEPS_PER_CALL = 20


class VectorSettings(NamedTuple):
    """The arguments of `MMSG` and `SkipGram` that concern the vectors."""

    dim: int
    priors: Mapping[str, Prior]
    objective: str
    noise_words: int

    def check(self) -> None:
        check_count("dim", self.dim)
        check_count("noise_words", self.noise_words)
        check_choice("objective", self.objective, ("auto", "softmax", "nce"))
        check_priors(self.priors, SITES)

    def check_size(self, n_inputs: int, n_words: int) -> None:
        check_parameters(vector_shapes(n_inputs, n_words, self.dim), "Lower `dim`, or raise the corpus's `min_count`.")

    def priors_in_order(self, inputs: pd.Index, words: pd.Index) -> dict[str, Prior]:
        """The priors, with those that have labels joined to their sites' axes."""
        dims = pd.RangeIndex(self.dim)
        axes = {"input": [inputs, dims], "output": [words, dims], "bias": [words]}
        return {site: in_order(site, prior, axes[site]) for site, prior in self.priors.items()}


def vector_priors(given: Mapping[str, Prior], scale: float = _SCALE) -> dict[str, Any]:
    vectors = dist.Normal(0.0, scale)
    return {"input": vectors, "output": vectors, "bias": dist.Normal(0.0, 10.0), **_without_labels(given)}


def scale_of(run: TrainingResult) -> float:
    """That of the vectors' priors, where they were not given."""
    return float(run.scales.get("vectors", _SCALE))


def fitted_priors(given: Mapping[str, Prior], scale: float | None, method: MAP) -> dict[str, Any]:
    """Those of a fit. An older file does not hold its `scale`."""
    check_priors(given, SITES)
    if scale is None and method.validation and not {"input", "output"} <= set(given):
        raise DataError("This file does not hold the prior scale that its fit chose. Fit the model again.")
    return vector_priors(given, scale or _SCALE)


def _without_labels(priors: Mapping[str, Prior]) -> dict[str, Prior]:
    return {site: unlabelled(prior) for site, prior in priors.items()}


def refit_vectors(
    settings: VectorSettings, n_topics: int, power: float, method: MAP, text: Windows, topics: np.ndarray, seed: int
) -> np.ndarray:
    """The (topics, dim) input vectors of other text, whose tokens have these topics."""
    require_whole(method)
    settings.check()  # a file may have lacked a prior
    _, run = fit_vectors(settings, text, topics[None], n_topics, power, method, seed, Checkpoint(), Shards())
    if run.stop_reason == INTERRUPTED:
        raise KeyboardInterrupt
    return run.posterior.point["input"]


def fit_vectors(
    settings: VectorSettings,
    text: Windows,
    topics: np.ndarray,
    n_topics: int,
    power: float,
    method: MAP | None,
    seed: int,
    checkpoint: Checkpoint,
    shards: Shards,
) -> tuple[MAP, TrainingResult]:
    """The method that was used, and its result.

    `topics` is (chains, n_tokens). The chains' topics are stacked as inputs, and share the outputs. The
    likelihood is raised to `power`, which the batches carry as a weight on every count.
    """

    def count(part: Windows, is_in_part: Any) -> sparse.csr_array:
        by_chain = [part.context_counts(chain[is_in_part].astype(np.int32), n_topics) for chain in topics]
        return total(sparse.vstack(by_chain, "csr"))

    rng = np.random.default_rng(seed)
    whole = count(text, slice(None))
    exact = settings.objective == "softmax" or (settings.objective == "auto" and not nce.is_cheaper_than_softmax(whole))
    if method is None:
        learning_rate = 0.05 if exact else 0.01  # NCE's gradients are far noisier
        method = MAP(validation=0, learning_rate=learning_rate, patience=2)

    training = whole
    validate = None
    if method.validation:
        train_text, held_out_text, is_training = hold_out(text, method.validation, rng.spawn(1)[0])
        kept = count(train_text, is_training)
        held_out = count(held_out_text, ~is_training)
        if kept.nnz and held_out.nnz:
            training = kept
            validate = partial(_validate, _validation_batch(held_out, rng))

    is_native = exact and _suits_kernel(method, settings.priors, shards)

    def batches(table: sparse.csr_array) -> tuple[Iterator[Any], int]:
        if is_native:
            return row_batches(table * np.float32(power), method.batch_size, rng)
        return _device_batches(table, power, exact, method.batch_size, settings.noise_words, rng, shards)

    stream, steps_per_pass = batches(training)
    given = _without_labels(settings.priors)
    has_free_scale = not {"input", "output"} <= set(settings.priors)
    first_values = spectral_start(training, settings.dim, rng)
    shapes = vector_shapes(whole.shape[0], text.n_words, settings.dim)
    given_priors = as_arguments(given, shapes)
    problem = Problem(
        TableProgram(whole.shape[0], text.n_words, settings.dim, exact),
        priors=lambda scales: as_arguments(vector_priors({}, scales.get("vectors", _SCALE)), shapes) | given_priors,
        start=near_priors(Start(first_values, first_values), vector_priors(given)),
        batches=stream,
        steps_per_pass=steps_per_pass,
        validate=validate,
        scales={"vectors": _SCALE} if has_free_scale else {},
        refit_batches=batches(whole)[0] if validate and method.refit else None,
        steps_per_call=_steps_per_call(whole, steps_per_pass, exact, is_native),
        shards=shards,
        is_costly=exact and validate is None and math.prod(whole.shape) > _CELLS_PER_CALL,
        engine=NativeMAP(SoftmaxKernel(shapes)) if is_native else None,
    )
    with one_blas_thread():
        return method, train(problem, method, seed, checkpoint)


def _suits_kernel(method: MAP, given: Mapping[str, Prior], shards: Shards) -> bool:
    """Whether the hand-written kernel would take the program's steps, and JAX has no accelerator to offer."""
    return not shards.devices and jax.default_backend() == "cpu" and can_run(method, vector_priors(given), ())


def _steps_per_call(table: sparse.csr_array, steps_per_pass: int, exact: bool, is_native: bool) -> int:
    if not exact:
        return _MOST_STEPS_PER_CALL
    steps = int(np.clip(_CELLS_PER_CALL // np.prod(table.shape), 1, _MOST_STEPS_PER_CALL))
    if is_native:  # its batches are sparse, so a call has room for a whole epoch
        return steps * math.ceil(steps_per_pass / steps)
    return steps


def _device_batches(
    table: sparse.csr_array,
    power: float,
    exact: bool,
    size: int | None,
    noise_words: int,
    rng: np.random.Generator,
    shards: Shards,
) -> tuple[Iterator[Any], int]:
    """Endless batches for this host's shards, and the number in a pass."""
    stream: Iterator[Any]
    if exact:
        sparse_stream, steps = row_batches(table * np.float32(power), size, rng, len(shards))
        stream = map(RowBatch.densified, sparse_stream)
    else:
        pairs, steps = nce.pair_batches(table, size, noise_words, rng, len(shards))
        stream = (batch._replace(weight=batch.weight * np.float32(power)) for batch in pairs)
    if len(shards) == 1:  # splitting it into one part would only copy it
        return (shards.join([batch]) for batch in stream), steps
    return (shards.join([batch.shard(i, len(shards)) for i in shards.own]) for batch in stream), steps


def _validation_batch(held_out: sparse.csr_array, rng: np.random.Generator) -> RowBatch:
    """A sample of the inputs, weighted so that its objective is the log-likelihood per held-out pair."""
    seen = np.flatnonzero(np.diff(held_out.indptr))
    inputs = rng.choice(seen, min(len(seen), _VALIDATION_INPUTS), replace=False)
    return jax.device_put(RowBatch(inputs, held_out[inputs].toarray() / held_out[inputs].sum()))


def _validate(batch: RowBatch, point: Sites) -> float:
    return float(_exact_objective(batch, point))


_exact_objective = jax.jit(RowBatch.objective)
