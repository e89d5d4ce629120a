"""ZIE's default objective for ratings as a plain JAX loop: dense batches, Adam, and nothing else."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax.nn import log_sigmoid

import ppl_models as ppl

_BATCH, _STEPS = 128, 20


def log_prob(p: dict[str, Any], x: Any, covariates: Any, centre: float) -> jax.Array:
    weights, others = jnp.log2(1 + x), (x > 0).sum(axis=1, keepdims=True) - (x > 0)
    dots = weights @ p["context"] @ p["embedding"].T - weights * (p["context"] * p["embedding"]).sum(axis=1)
    eta = p["intercept"] + dots / jnp.sqrt(jnp.maximum(others, 1))
    effects = p["exposure_weights"]
    logits = p["exposure_intercept"] + covariates @ effects[:, :-1].T + effects[:, -1] * (jnp.log1p(others) - centre)
    binomial = jnp.where((x == 1) | (x == 2), np.log(3), 0) + x * eta - 3 * jax.nn.softplus(eta)
    return jnp.where(x > 0, binomial, jnp.logaddexp(binomial, -logits)) + log_sigmoid(logits)


def scores(train: ppl.Interactions, test: ppl.Interactions, dim: int, scale: float) -> Iterator[tuple[float, float]]:
    """After every few steps: the seconds so far, and the held-out score of all cells, which is not timed."""
    start, rng = time.perf_counter(), np.random.default_rng(0)
    table = pd.concat([train.covariates, test.covariates])
    numbers = table.select_dtypes("number")
    table = pd.get_dummies(table.assign(**((numbers - numbers.mean()) / numbers.std())))
    covariates, test_covariates = np.split(table.to_numpy(np.float32), [len(train)])
    x, x_test = (data.matrix.toarray().astype(np.float32) for data in (train, test))
    n_items, model = x.shape[1], partial(log_prob, centre=float(np.log1p((x > 0).sum(axis=1).mean())))
    shapes = {"embedding": (n_items, dim), "context": (n_items, dim), "exposure_weights": (n_items, table.shape[1] + 1)}
    scales = dict.fromkeys(shapes, scale) | {"intercept": 3, "exposure_intercept": 3}
    p = {site: rng.normal(0, 0.05, shapes.get(site, n_items)).astype(np.float32) for site in scales}
    optimiser = optax.adam(0.03)

    def loss(p: dict[str, Any], batch: tuple[Any, Any]) -> jax.Array:
        prior = sum(jnp.sum((p[site] / scales[site]) ** 2) for site in p) / 2
        return prior - model(p, *batch).sum() * len(x) / _BATCH

    @jax.jit
    def step(p: Any, state: Any, batch: tuple[Any, Any]) -> tuple[Any, Any]:
        updates, state = optimiser.update(jax.grad(loss)(p, batch), state)
        return optax.apply_updates(p, updates), state

    @jax.jit
    def score(p: dict[str, Any]) -> Any:
        return model(p, x_test, test_covariates).mean()

    state, seconds = optimiser.init(p), 0.0
    while True:
        for rows in rng.integers(len(x), size=(_STEPS, _BATCH)):
            p, state = step(p, state, (x[rows], covariates[rows]))
        jax.block_until_ready(p)
        seconds += time.perf_counter() - start
        yield seconds, float(score(p))
        start = time.perf_counter()
