"""Fit input and output vectors to the context words of given topics."""

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import sparse

from ppl_inference import nce
from ppl_inference.legs import Task
from ppl_inference.methods import MAP
from ppl_inference.posterior import Sites
from ppl_inference.resuming import Checkpoint
from ppl_inference.shards import Shards
from ppl_inference.svi import Start
from ppl_inference.training import Result, train
from ppl_inference.windows import Windows
from ppl_models.mmsg.programs import TableProgram
from ppl_models.mmsg.queries import hold_out
from ppl_models.params import Prior, as_arguments, near_priors

SITES = ["input", "output", "bias"]
OBJECTIVES = ("auto", "softmax", "nce")
_SCALE = 0.2
_VALIDATION_INPUTS = 1000


def vector_priors(given: Mapping[str, Prior], scale: float = _SCALE) -> dict[str, Any]:
    vectors = dist.Normal(0.0, scale)
    return {"input": vectors, "output": vectors, "bias": dist.Normal(0.0, 10.0), **given}


def fit_vectors(
    model: Any,
    text: Windows,
    topics: np.ndarray,
    n_topics: int,
    method: MAP | None,
    seed: int,
    checkpoint: Checkpoint,
    shards: Shards,
    progress: bool | None = None,
    pool: Callable[[Any], list[Any]] = lambda table: [table],
) -> tuple[MAP, Result]:
    """`topics` is (chains, n_tokens). The chains' topics are stacked as inputs, and share the outputs.

    Where each host has its own text, `pool` gathers their tables of counts.
    """

    def table(part: Windows, tokens: Any) -> sparse.csr_array:
        own = sparse.vstack([part.context_counts(z[tokens].astype(np.int32), n_topics) for z in topics], "csr")
        return reduce(operator.add, pool(own))

    rng, whole = np.random.default_rng(seed), table(text, slice(None))
    exact = model.objective == "softmax" or (model.objective == "auto" and nce.softmax_is_cheaper(whole))

    if method is None:  # NCE's gradients are far noisier, and need shorter steps
        method = MAP(validation=0, learning_rate=0.05 if exact else 0.01, patience=2, progress=progress)

    def batches(counts: sparse.csr_array) -> tuple[Iterator[Any], int]:
        stream: Iterator[Any]
        if exact:
            stream, steps = nce.row_batches(counts, method.batch_size, rng, len(shards))
        else:
            stream, steps = nce.pair_batches(counts, method.batch_size, model.noise_words, rng, len(shards))
        return (nce.own_parts(batch, shards) for batch in stream), steps

    training, validate = whole, None
    if method.validation:
        train_text, held_text, trains = hold_out(text, method.validation, rng.spawn(1)[0])
        kept, held = table(train_text, trains), table(held_text, ~trains)
        if kept.nnz and held.nnz:
            training, validate = kept, _validator(held, rng)

    given, (stream, steps) = as_arguments(model.priors), batches(training)
    free = not {"input", "output"} <= set(model.priors)
    task = Task(
        TableProgram(whole.shape[0], text.n_words, model.dim, exact),
        priors=lambda scales: as_arguments(vector_priors({}, scales.get("vectors", _SCALE))) | given,
        start=near_priors(Start(start := nce.spectral_start(training, model.dim, rng), start), model.priors),
        batches=stream,
        steps_per_pass=steps,
        validate=validate,
        scales={"vectors": _SCALE} if free else {},
        all_batches=batches(whole)[0] if validate and method.refit else None,
        steps_per_call=int(np.clip(2**22 // (whole.shape[0] * whole.shape[1]), 1, 20)) if exact else 20,
        shards=shards,
    )
    return method, train(task, method, seed, checkpoint)


def _validator(held: sparse.csr_array, rng: np.random.Generator) -> Any:
    """The exact log-likelihood per held-out pair, on a sample of the inputs."""
    seen = np.flatnonzero(np.diff(held.indptr))
    inputs = rng.choice(seen, min(len(seen), _VALIDATION_INPUTS), replace=False)
    batch = jax.device_put(nce.RowBatch(inputs, held[inputs].toarray() / held[inputs].sum()))

    def validate(point: Sites) -> float:
        return float(_softmax_objective(point, batch))

    return validate


_softmax_objective = jax.jit(nce.softmax_objective)
