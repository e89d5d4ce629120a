"""The program against the paper's equations, written out cell by cell."""

import itertools
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy import stats
from numpyro.infer import Trace_ELBO, TraceEnum_ELBO
from scipy.special import expit, logsumexp

import ppl_models as ppl
from ppl_inference.svi.step import negative_elbo
from ppl_models.zie.parts.distribution import ZeroInflated, observe_expected, observe_marginal
from ppl_models.zie.parts.logistic import logaddexp, softplus
from ppl_models.zie.training.layouts.batches import Batcher, whole_batch
from ppl_models.zie.training.layouts.text import window_sum
from ppl_models.zie.training.multinomial import multinomial_bound

X = np.array([[0, 0, 0, 0], [2, 0, 0, 0], [1, 3, 0, 1], [0, 1, 2, 0]])
V = np.array([[1.0], [-1], [1], [-1]])  # already standardised
LOG_PMF = {
    ppl.Poisson(): lambda x, eta, r: stats.poisson.logpmf(x, jax.nn.softplus(eta)),
    ppl.Binomial(3): lambda x, eta, r: stats.binom.logpmf(x, 3, jax.nn.sigmoid(eta)),
    ppl.Bernoulli(): lambda x, eta, r: stats.bernoulli.logpmf(x, jax.nn.sigmoid(eta)),
    ppl.NegativeBinomial(): lambda x, eta, r: stats.nbinom.logpmf(x, r, r / (r + jax.nn.softplus(eta))),
}


def program_and_rows(model, data):
    _, bound, _, _ = model._bind(data)
    return bound.program, bound.evaluator.read(data)


def batcher_for(program, rows, n_training, height, zero_samples):
    return Batcher.for_training(rows, program.zero_sampler, [(np.arange(len(rows)), n_training)], height, zero_samples)


def random_params(program, scale=0.5):
    rng = np.random.default_rng(0)
    p = {site: rng.normal(0, scale, shape).astype(np.float32) for site, shape in program.shapes}
    return {site: jnp.exp(x) if site == "concentration" else jnp.asarray(x) for site, x in p.items()}


def equation_13(p, x, model):
    total, centre = 0.0, 1.0  # log(1 + mean row size), to the nearest half
    for i, j in np.ndindex(x.shape):
        others = np.where(np.arange(x.shape[1]) == j, 0, x[i])
        n = np.count_nonzero(others)
        pooled = (np.log2(1 + others) if model.log_counts else others) @ p["context"]
        divisor = {"sum": 1, "sqrt": np.sqrt(max(n, 1)), "mean": max(n, 1)}[model.pooling]
        eta = p["intercept"][j] + p["embedding"][j] @ pooled / divisor
        u = jax.nn.sigmoid(p["exposure_intercept"][j] + p["exposure_weights"][j] @ np.r_[V[i], np.log1p(n) - centre])
        base = jnp.exp(LOG_PMF[model.likelihood](x[i, j], eta, p.get("concentration", np.ones(4))[j]))
        total += jnp.log(u * base) if x[i, j] else (model.zero_weight or 1) * jnp.log(u * base + 1 - u)
    return total


def through_numpyro(program, batch, observe):
    """The log-likelihood as NumPyro's own ELBO sees it."""

    def log_likelihood(p):
        model = replace(program, observe=observe).observe_batch
        return -Trace_ELBO().loss(jax.random.key(0), {}, lambda: model(p, batch), lambda: None)

    return log_likelihood


def assert_same_value_and_gradient(first, second, p, atol=2e-5):
    results = [jax.jit(jax.value_and_grad(function))(p) for function in (first, second)]
    for a, b in zip(*map(jax.tree.leaves, results), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=atol, equal_nan=False)


@pytest.mark.parametrize(
    ("likelihood", "settings"),
    [
        (ppl.Poisson(), {}),
        (ppl.Binomial(3), {"pooling": "mean", "log_counts": False}),
        (ppl.Bernoulli(), {"pooling": "sum", "zero_weight": 0.1}),
        (ppl.NegativeBinomial(), {}),
    ],
)
def test_every_form_of_the_program_is_equation_13(likelihood, settings):
    x = X.clip(0, 1) if likelihood == ppl.Bernoulli() else X
    model = ppl.ZIE(2, likelihood, **settings)
    program, rows = program_and_rows(model, ppl.Interactions(x, covariates=V))
    oracle = jax.jit(jax.value_and_grad(lambda p: equation_13(p, x, model)))
    batch = whole_batch(rows, program.zero_sampler)
    plain, args = model.program(ppl.Interactions(x, covariates=V))

    def enumerated(p):
        given = numpyro.handlers.block(numpyro.handlers.substitute(plain, p), hide=list(p))
        return -TraceEnum_ELBO(max_plate_nesting=2).loss(jax.random.key(0), {}, given, lambda _: None, *args)

    for form in (enumerated, *(through_numpyro(program, batch, x) for x in (observe_marginal, observe_expected))):
        ours = jax.jit(jax.value_and_grad(form))
        for p in (random_params(program), random_params(program, scale=0)):  # then every logit is exactly 0
            for a, b in zip(jax.tree.leaves(ours(p)), jax.tree.leaves(oracle(p)), strict=True):
                np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5, equal_nan=False)


def test_the_indicator_is_marked_for_enumeration_and_always_has_none():
    def enumerated_sites(exposure):
        program, args = ppl.ZIE(2, exposure=exposure).program(ppl.Interactions(X))
        trace = numpyro.handlers.trace(numpyro.handlers.seed(program, 0)).get_trace(*args)
        return [name for name, site in trace.items() if site.get("infer", {}).get("enumerate") == "parallel"]

    assert enumerated_sites(ppl.PerItem()) == ["exposed"]
    assert enumerated_sites(ppl.Always()) == []


@pytest.mark.parametrize("likelihood", list(LOG_PMF))
def test_extreme_logits_stay_finite(likelihood):
    def log_p(eta, logit, x):
        return ZeroInflated(likelihood.distribution(eta, 0, {"concentration": jnp.ones(1)}), logit).log_prob(x)

    grid = np.array(list(itertools.product([-200.0, 0, 200], [-200.0, 0, 200], [0, 1]))).T
    assert np.isfinite(jax.tree.leaves(jax.jit(jax.vmap(jax.value_and_grad(log_p, (0, 1))))(*grid))).all()


@pytest.mark.parametrize(("zero_samples", "height"), [(None, 3), (1, 3), (4, 7), (5, 2)])
def test_batches_and_sampled_zeros_are_unbiased(zero_samples, height):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.4, (7, 11))
    data = ppl.Interactions(
        counts, covariates=rng.normal(size=(7, 1)), mask=(rng.random((7, 11)) < 0.2) & (counts == 0)
    )
    program, rows = program_and_rows(ppl.ZIE(2), data)
    p, evaluate = random_params(program), jax.jit(program.log_likelihood)
    stream = batcher_for(program, rows, 7, height, zero_samples).passes(np.arange(7), rng)
    passes = np.reshape([evaluate(p, batch) for batch in itertools.islice(stream, 1200)], (-1, -(-7 // height)))
    estimates = passes.mean(axis=1)
    error = 4 * estimates.std() / np.sqrt(len(estimates)) + 1e-4
    assert estimates.mean() == pytest.approx(float(evaluate(p, whole_batch(rows, program.zero_sampler))), abs=error)


@given(st.lists(st.integers(0, 6), min_size=3, max_size=30), st.integers(1, 40), st.integers(0, 5))
def test_a_pass_deals_every_row_once(sizes, height, seed):
    counts = np.arange(6) < np.array([2, *sizes])[:, None]
    program, rows = program_and_rows(ppl.ZIE(2), ppl.Interactions(counts))
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(len(rows))[2:]
    batcher = batcher_for(program, rows, len(chosen), height, None)
    hands = batcher.split(chosen, rng)
    assert sorted(np.concatenate(hands)) == sorted(chosen)
    assert sum(batcher.build(hand, rng).nonzero.value.sum() for hand in hands) == counts[chosen].sum()


def test_the_multinomial_bound_is_equation_20():
    eta, logits = np.random.default_rng(0).normal(size=(2, 5))
    terms = []
    for b in map(np.array, itertools.product([0, 1], repeat=5)):
        if b[0] and b.sum() >= 4:
            terms.append(np.log(np.where(b, expit(logits), expit(-logits))).sum() + eta[0] - np.log(b @ np.exp(eta)))
    assert multinomial_bound(eta, logits, 100) == pytest.approx(np.log(5 / 100) + logsumexp(terms), rel=1e-5)
    assert multinomial_bound(eta, None, 5) == pytest.approx(eta[0] - logsumexp(eta), rel=1e-5)


def test_negatives_are_distinct_and_uniform():
    program, rows = program_and_rows(ppl.ZIE(2, ppl.Multinomial(3)), ppl.Corpus([["a"] * 4000 + list("bcde")]))
    negatives = whole_batch(rows, program.zero_sampler).zeros[:4000]
    assert (negatives[:, 0] != negatives[:, 1]).all()
    np.testing.assert_allclose(np.bincount(negatives.ravel()), [0, 2000, 2000, 2000, 2000], atol=4 * np.sqrt(1000))


def test_softplus_is_right_to_float32_in_value_and_slope():
    x = np.r_[np.linspace(-80, 80, 2001), 0].astype(np.float32)
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(softplus)))(x)
    np.testing.assert_allclose(value, np.logaddexp(0, x.astype(float)), rtol=1e-6)
    np.testing.assert_allclose(slope, expit(x.astype(float)), rtol=1e-6)


def test_a_windows_sum_has_the_gradient_of_a_plain_one():
    rng = np.random.default_rng(0)
    words, vectors = jnp.asarray(rng.integers(-1, 5, (4, 9))), rng.normal(size=(5, 3))
    assert_same_value_and_gradient(
        lambda v: jnp.sin(window_sum(v, words)).sum(),
        lambda v: jnp.sin(jax.nn.one_hot(words, 5).sum(axis=0) @ v).sum(),
        vectors,
    )


def test_the_engines_elbo_is_numpyros():
    program, args = ppl.ZIE(2, exposure=ppl.Always()).program(ppl.Interactions(X))
    guide = numpyro.infer.autoguide.AutoNormal(program)
    numpyro.handlers.seed(guide, 0)()
    ours = jax.jit(lambda batch: negative_elbo(jax.random.key(1), {}, partial(program, batch), guide))
    numpyros = jax.jit(partial(Trace_ELBO().loss, jax.random.key(1), {}, program, lambda _: guide()))
    np.testing.assert_allclose(ours(*args), numpyros(*args), rtol=1e-5)


def test_logaddexp_is_numpys_at_ties_and_infinities():
    a, b = np.array(list(itertools.product([-np.inf, -200, -1.5, 0, 3], repeat=2)), np.float32).T
    np.testing.assert_allclose(logaddexp(a, b), np.logaddexp(a, b), rtol=1e-6, equal_nan=False)
    assert np.isfinite(jax.vmap(jax.grad(logaddexp, (0, 1)))(a, b)).all()


@pytest.mark.parametrize("likelihood", list(LOG_PMF))
def test_a_built_in_likelihood_is_exact_for_the_rarest_items(likelihood):
    eta = np.array([-200, -60, -25, -16, -14, -5, 0, 4], np.float32)
    mean = np.logaddexp(0, eta.astype(float))
    log_zero = {ppl.Poisson: -mean, ppl.Bernoulli: -mean, ppl.Binomial: -3 * mean}.get(type(likelihood))
    if log_zero is None:
        log_zero = -0.3 * np.log1p(mean / 0.3)
    cell = ZeroInflated(likelihood.distribution(jnp.asarray(eta), 0, {"concentration": jnp.array([0.3])}), None)
    np.testing.assert_allclose(cell.log_prob_nonzero(), np.log(-np.expm1(log_zero)), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("make", [dist.Poisson, lambda mean: dist.NegativeBinomial2(mean, 2.0)])
def test_a_users_likelihood_has_no_floor_either(make):
    mean = np.exp([-40.0, -20, -14, -8, -6, -3, 0])
    cell = ZeroInflated(make(jnp.asarray(mean)), None)
    log_zero = -mean if make is dist.Poisson else -2 * np.log1p(mean / 2)
    np.testing.assert_allclose(cell.log_prob_nonzero(), np.log(-np.expm1(log_zero)), atol=2e-3)


def test_predictive_draws_replicates_from_the_fits_conditionals(zie, survey_split):
    train, n = survey_split[0], 40
    program, args = zie.model.program(train)
    draws = {site: np.repeat(np.asarray(value)[None], n, axis=0) for site, value in zie.params.items()}
    drawn = numpyro.infer.Predictive(program, draws)(jax.random.key(0), *args)
    is_nonzero, p = np.asarray(drawn["replicate"]) > 0, zie.predict(train).to_numpy()
    for cells in (train.matrix.toarray() > 0, train.matrix.toarray() == 0):
        error = np.sqrt((p * (1 - p))[cells].sum() / n) / cells.sum()
        assert is_nonzero[:, cells].mean() == pytest.approx(p[cells].mean(), abs=4 * error)
    assert np.corrcoef(is_nonzero.mean(axis=0).ravel(), p.ravel())[0, 1] > 0.9
    assert np.array_equal(drawn["counts"], drawn["replicate"])


def test_predictive_can_still_infer_the_indicator():
    program, args = ppl.ZIE(1, exposure=ppl.PerItem()).program(ppl.Interactions(X))
    draws = numpyro.infer.Predictive(program, num_samples=2)(jax.random.key(0))
    drawn = numpyro.infer.Predictive(program, draws, infer_discrete=True)(jax.random.key(1), *args)
    assert drawn["exposed"][:, X > 0].all()


def test_predictive_draws_one_word_for_each_position_of_the_multinomial():
    program, args = ppl.ZIE(2, ppl.Multinomial(2), ppl.PerItem()).program(ppl.Corpus([list("abc") * 400]))
    p = {"embedding": np.zeros((3, 2)), "context": np.zeros((3, 2)), "intercept": np.log([1.0, 3, 5])}
    p["exposure_intercept"] = np.array([30.0, 30, -30])
    drawn = numpyro.infer.Predictive(program, {site: x[None] for site, x in p.items()})(jax.random.key(0), *args)
    np.testing.assert_allclose(drawn["replicate"][0].mean(axis=0), [0.25, 0.75, 0], atol=4 * np.sqrt(3 / 16 / 1200))
