"""The hand-written kernel is the NumPyro program: in value, in gradient, and in the steps that Adam takes."""

from dataclasses import replace
from itertools import islice

import jax
import numba
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import ppl_models as ppl
from ppl_inference.runtime import elementary
from ppl_inference.runtime.shards import ONE_SHARD
from ppl_inference.svi.native import NativeMAP
from ppl_inference.svi.step import compile_svi
from ppl_models.core.priors import as_arguments
from ppl_models.zie.parts import contracts
from ppl_models.zie.parts.distribution import observe_marginal
from ppl_models.zie.training import run
from ppl_models.zie.training.kernel import likelihood
from ppl_models.zie.training.layouts.loader import DataLoader
from ppl_models.zie.training.start import cold_start

COUNTS = ppl.simulate_interactions(150, 300, groups=3).data
NARROW = COUNTS.select(items=COUNTS.items[:30])
TEXT = ppl.simulate_corpus(8, 30).corpus
CASES = {
    "default": (ppl.ZIE(3, ppl.Poisson()), COUNTS),
    "log link, no exposure": (ppl.ZIE(3, ppl.Poisson("log"), ppl.Always(), pooling="mean", intercept=False), COUNTS),
    "negative binomial": (ppl.ZIE(3, ppl.NegativeBinomial(), zero_samples=40, zero_weight=0.3), COUNTS),
    "its log link": (ppl.ZIE(2, ppl.NegativeBinomial("log"), ppl.PerItem(), log_counts=False), COUNTS.cap(30)),
    "binomial": (ppl.ZIE(3, ppl.Binomial(3), ppl.Covariates(row_size=False), pooling="sum"), COUNTS.cap(3)),
    "one sampled zero": (ppl.ZIE(3, ppl.Bernoulli(), zero_samples=1), COUNTS.binarize()),
    "centred": (ppl.ZIE(3, ppl.Poisson("log"), terms=[ppl.Effects()]), NARROW),
    "centred, sampled zeros": (
        ppl.ZIE(3, ppl.Bernoulli(), ppl.Always(), centre=True, zero_samples=8),
        NARROW.binarize(),
    ),
    "text": (ppl.ZIE(5, window=3, zero_samples=8), TEXT),
    "tagged text": (ppl.ZIE(2), ppl.Corpus(TEXT, tags=[[word[:2] for word in words] for words in TEXT])),
}


def prepare(model, data):
    _, bound, rows, _ = model._bind(data)
    rows = bound.evaluator.complete(rows)
    program = replace(bound.program, observe=observe_marginal)
    assert likelihood.has_kernel(program, rows)
    loader = DataLoader(rows, program.zero_sampler, ppl.MAP(batch_size=70), model.zero_samples, 0, ONE_SHARD)
    return bound, program, loader.training_batches()


@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient(case, monkeypatch):
    _, program, batches = prepare(*CASES[case])
    kernel, batch, rng = likelihood.Kernel(program), next(batches), np.random.default_rng(0)
    params = {site: rng.normal(0, 0.4, shape).astype(np.float32) for site, shape in kernel.shapes.items()}

    def by_program(params):
        constrained = {site: jax.numpy.exp(x) if site == "concentration" else x for site, x in params.items()}
        return program.log_likelihood(constrained, batch)

    expected, expected_gradient = jax.jit(jax.value_and_grad(by_program))(params)
    for n_pieces, threshold in ((1, np.inf), (2, 0)):
        monkeypatch.setattr(likelihood, "_WORTH_SHARING", threshold)
        gradient, pieces = jax.tree.map(np.zeros_like, params), kernel.pieces(batch)
        assert len(pieces) == (n_pieces if batch.centres is None else 1)
        assert sum(piece(params, gradient) for piece in pieces) == pytest.approx(float(expected), rel=2e-5)
        for site, values in expected_gradient.items():
            np.testing.assert_allclose(
                gradient[site], values, rtol=1e-3, atol=2e-5 * np.abs(values).max(), err_msg=site
            )


def test_the_same_steps_as_the_compiled_program(monkeypatch):
    monkeypatch.setattr(likelihood, "_WORTH_SHARING", 0)
    model = ppl.ZIE(3, ppl.NegativeBinomial(), priors={"intercept": dist.Normal(-1.0, 2.0)})
    bound, program, batches = prepare(model, NARROW)
    priors, batches = as_arguments(bound.priors.at(bound.first_scales), bound.shapes), list(islice(batches, 5))
    results = []
    for engine in (compile_svi(program, ppl.MAP(), ONE_SHARD), NativeMAP(likelihood.Kernel(program))):
        state = engine.init(0, priors, cold_start(bound, 0))
        for rate in (0.03, 0.01):
            state, info = engine.advance(engine.pack(batches, 5), state, priors, rate, 5)
        results.append((info.losses, engine.median(info.mean_params, priors)))
    (expected_losses, expected), (losses, point) = results
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-5)
    assert set(point) == set(expected)
    for site in expected:
        np.testing.assert_allclose(point[site], expected[site], atol=2e-4, err_msg=site)


class OwnPoisson(ppl.Poisson):
    pass


@pytest.mark.parametrize(
    ("model", "method", "is_native"),
    [
        (ppl.ZIE(2, ppl.Poisson()), ppl.MAP(), True),
        (ppl.ZIE(2, ppl.Poisson()), ppl.SVI(), False),
        (ppl.ZIE(2, OwnPoisson()), ppl.MAP(), False),
        (ppl.ZIE(2, ppl.Poisson(), priors={"embedding": dist.Laplace(0, 1)}), ppl.MAP(), False),
        (ppl.ZIE(2, ppl.Poisson(), priors={"intercept": dist.Normal(np.zeros(300), 1)}), ppl.MAP(), False),
        (ppl.ZIE(2, ppl.Poisson(), priors={"intercept": dist.LogNormal(0, 1)}), ppl.MAP(), False),
        (ppl.ZIE(2, ppl.Poisson(), centre=True), ppl.MAP(), True),
        (ppl.ZIE(2, ppl.Poisson("log"), terms=[ppl.Effects(["x0"]), ppl.Offset("x1")]), ppl.MAP(), False),
        (ppl.ZIE(2, ppl.Poisson(), terms=[ppl.Effects()], centre=False), ppl.MAP(), False),
    ],
)
def test_it_stands_in_only_for_what_it_computes(model, method, is_native):
    _, bound, rows, _ = model._bind(COUNTS)
    priors = bound.priors.at(bound.first_scales)
    assert (run._native_engine(bound.program, rows, method, priors, ONE_SHARD) is not None) == is_native


def test_a_new_built_in_part_or_a_mask_takes_the_program(monkeypatch):
    class Constant(ppl.PerItem):
        def logits(self, item, covariates, p):
            return 0 * item

    monkeypatch.setattr(contracts, "is_built_in", lambda part: True)
    masked = ppl.Interactions(COUNTS.matrix, mask=(COUNTS.matrix.toarray() == 0) & (np.arange(150) == 9)[:, None])
    for exposure, data in ((Constant(), COUNTS), (ppl.PerItem(), masked)):
        _, bound, rows, _ = ppl.ZIE(2, ppl.Poisson(), exposure)._bind(data)
        rows = bound.evaluator.complete(rows)
        assert not likelihood.has_kernel(bound.program, rows)


@numba.njit
def elementary_functions(x, positive):
    softplus, sigmoid = elementary.softplus_and_sigmoid(x)
    return elementary.exp(x), elementary.log1p(positive), softplus, sigmoid, elementary.digamma(np.exp(x / 6.0))


@given(st.floats(-60, 60, width=32))
def test_elementary_functions(x):
    *values, digamma = elementary_functions(np.float32(x), np.float32(np.exp(x)))
    np.testing.assert_allclose(values, [np.exp(x), np.logaddexp(0, x), np.logaddexp(0, x), special.expit(x)], rtol=5e-6)
    assert digamma == pytest.approx(special.digamma(np.exp(x / 6)), rel=1e-7, abs=1e-8)
