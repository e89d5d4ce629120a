"""The engine behind the items' regressions, against dense linear algebra and closed forms."""

from collections import namedtuple
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, stats

from ppl_inference import laplace
from ppl_inference.arrowhead import Arrowhead, Gaussian, Vector
from ppl_inference.log_posterior import CoupledRegressions
from ppl_inference.posterior import Start
from ppl_models.zie.parts.logistic import log_negative_binomial


def covariance_of(gaussian):
    n_items, k, g = gaussian.slopes.shape
    unit = np.eye(n_items * k + g)
    draws = gaussian.colour(Vector(unit[:, : n_items * k].reshape(len(unit), n_items, k), unit[:, n_items * k :]))
    root = np.hstack([draws.local.reshape(len(unit), -1), draws.shared])
    return root.T @ root


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 3), st.integers(0, 3))
def test_an_arrowhead_gives_the_dense_inverse(seed, n_items, k, g):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(n_items, k + g, 2 * (k + g)))
    blocks = roots @ roots.mT + np.eye(k + g)
    precision = Arrowhead(blocks[:, :k, :k], blocks[:, :k, k:], blocks[:, k:, k:].sum(axis=0))
    cross = precision.cross.reshape(n_items * k, g)
    dense = np.block([[linalg.block_diag(*precision.local), cross], [cross.T, precision.shared]])
    gaussian = Gaussian.with_precision(precision)
    np.testing.assert_allclose(covariance_of(gaussian), np.linalg.inv(dense), atol=1e-9)
    noise = Vector(rng.normal(size=(n_items, k)), rng.normal(size=g))
    for found, expected in zip(gaussian.noise_of(gaussian.deviations(noise)), noise, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)
    for factor in (0.3, 4):  # a variance below the curvature is raised to it
        sandwich = gaussian.sandwich(Arrowhead(*(factor * x for x in precision.sheared(gaussian.slopes))))
        np.testing.assert_allclose(covariance_of(sandwich), max(factor, 1) * np.linalg.inv(dense), atol=1e-8)


Block = namedtuple("Block", "value unit survey")


@dataclass(frozen=True)
class Means:
    """Each item's values are normal around a mean of its own. With `sums_to_zero`, those means couple the items."""

    sums_to_zero: bool = False

    def sample(self, priors):
        scale = numpyro.sample("scale", dist.HalfNormal(2.0))
        numpyro.sample("shared", dist.Normal(0.0, 10.0))
        numpyro.sample("own", dist.Normal(0.0, scale).expand([12]).to_event())

    def predictors(self, p, block):
        return jnp.broadcast_to(p["shared"] + p["own"] - self.sums_to_zero * p["own"].mean(), (1, *block.value.shape))

    def log_probs(self, p, predictors, block):
        return dist.Normal(predictors, 1.0).log_prob(block.value)


def means_problem(program, values, units):
    blocks = list(map(Block, np.split(values.astype(np.float32), 4), np.split(units, 4), np.split(units, 4)))
    return CoupledRegressions(program, None, 12, units[-1] + 1, lambda: blocks)


def fit_means(problem):
    return laplace.fit(problem, Start({}, {}), ["own"], ["own", "shared"])


@pytest.mark.parametrize("sums_to_zero", [False, True])
def test_a_normal_model_gets_its_exact_posterior_and_the_best_scale(sums_to_zero):
    rng = np.random.default_rng(0)
    values = rng.normal(rng.normal(2, 0.3, 12), 1, (40, 12))
    found = fit_means(means_problem(Means(sums_to_zero), values, np.arange(40)))
    design = np.column_stack([np.eye(12) - sums_to_zero / 12, np.ones(12)])

    def prior_covariance(log_scale):
        return np.diag(np.r_[np.full(12, np.exp(2 * log_scale)), 100])

    def log_evidence(log_scale):
        marginal = stats.multivariate_normal(cov=design @ prior_covariance(log_scale) @ design.T + np.eye(12) / 40)
        return marginal.logpdf(values.mean(axis=0)) + stats.halfnorm(scale=2).logpdf(np.exp(log_scale)) + log_scale

    assert found.hyper[0] == pytest.approx(optimize.minimize_scalar(lambda x: -log_evidence(x)).x, abs=0.04)
    covariance = np.linalg.inv(40 * design.T @ design + np.linalg.inv(prior_covariance(found.hyper[0])))
    assert bool(found.layout.local) != sums_to_zero
    np.testing.assert_allclose(covariance_of(found.curvature), covariance, rtol=0.02, atol=2e-4)
    mode = np.r_[found.local.ravel(), found.shared]
    np.testing.assert_allclose(mode, covariance @ design.T @ values.sum(axis=0), atol=0.005)


def test_the_sandwich_sees_copies_in_a_unit_and_luck_that_items_share():
    rng = np.random.default_rng(0)
    once = rng.normal(rng.normal(0, 1, 12), 1, (400, 12)) + rng.normal(0, 1, (400, 1))
    problem = means_problem(Means(), once.repeat(3, axis=0)[:-4], np.arange(400).repeat(3)[:-4])  # across blocks
    found = fit_means(problem)
    totals = np.column_stack([np.eye(12), np.ones(12)])
    variances = np.diag(totals @ covariance_of(found.sandwich) @ totals.T)
    np.testing.assert_allclose(variances, once.var(axis=0) / 400, rtol=0.04)


@pytest.mark.parametrize("count", [1.0, 7.0, 1e5])
@pytest.mark.parametrize("ratio", [0.01, 1.003, 3.0])
def test_the_negative_binomial_and_its_derivatives_keep_their_digits(count, ratio):
    r, log_mean = np.geomspace(1e-4, 1e7, 100, dtype=np.float32), np.float32(np.log(count * ratio))
    a, mean = r.astype(float), np.exp(float(log_mean))
    factors = a[:, None] + np.arange(count)
    value = stats.nbinom.logpmf(count, a, a / (a + mean))
    np.testing.assert_allclose(log_negative_binomial(r, log_mean, count), value, rtol=2e-4, atol=2e-5)

    slope = np.sum(1 / factors, axis=1) - np.log1p(mean / a) + (mean - count) / (a + mean)
    curvature = -np.sum(factors**-2, axis=1) + mean / (a * (a + mean)) - (mean - count) / (a + mean) ** 2
    for power, derivative, expected in ((1, jax.grad, slope), (2, jax.hessian, curvature)):
        found = jax.vmap(derivative(log_negative_binomial), (0, None, None))(r, log_mean, count)
        np.testing.assert_allclose(found * a**power, expected * a**power, rtol=1e-3, atol=2e-4)  # by log(r), as fitted
