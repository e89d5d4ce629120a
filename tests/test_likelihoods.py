"""Ratings, amounts, links, and the likelihood that is chosen by default."""

import warnings
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import expit

import ppl_models as ppl

P = {"concentration": jnp.array([0.7]), "level_gaps": jnp.array([1.0, 0.5])}


def ordinal(eta):
    at_least = np.r_[1, expit(eta - np.array([0, 1, 1.5])), 0]
    return stats.rv_discrete(values=(range(4), -np.diff(at_least)))


@pytest.mark.parametrize("eta", [-2.0, 1.0, 6.0])
@pytest.mark.parametrize(
    ("part", "oracle"),
    [
        (ppl.Poisson("log"), lambda eta: stats.poisson(np.exp(eta))),
        (ppl.NegativeBinomial("log"), lambda eta: stats.nbinom(0.7, 0.7 / (0.7 + np.exp(eta)))),
        (ppl.Binomial(5), lambda eta: stats.binom(5, expit(eta))),
        (ppl.Ordinal(3), ordinal),
    ],
    ids=["poisson", "negative binomial", "binomial", "ordinal"],
)
def test_probabilities_means_and_draws_match_scipy(part, oracle, eta):
    @jax.jit
    def run(eta):
        few, many = (part.distribution(jnp.full(n, eta), jnp.zeros(n, int), P) for n in (4, 20_000))
        return few.log_prob(jnp.arange(4)), few.mean, many.sample(jax.random.key(0))

    log_probs, mean, draws = run(eta)
    truth = oracle(eta)
    np.testing.assert_allclose(log_probs, truth.logpmf(np.arange(4)), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(mean, truth.mean(), rtol=1e-4)
    values = np.unique(draws)
    seen = np.searchsorted(np.sort(draws), values, "right") / len(draws)
    assert np.abs(seen - truth.cdf(values)).max() < 1.95 / np.sqrt(len(draws))  # Kolmogorov's bound at 0.001


class Truncated(dist.Distribution):
    support = dist.constraints.positive_integer

    def __init__(self, rate):
        self.rate = rate
        super().__init__(jnp.shape(rate))

    def log_prob(self, value):
        return dist.Poisson(self.rate).log_prob(value) - jnp.log(-jnp.expm1(-self.rate))


class WithMassAtZero(dist.Distribution):
    support = dist.constraints.nonnegative

    def __init__(self, mean):
        self.amounts = dist.Gamma(2.0, 2 / mean)
        super().__init__(jnp.shape(mean))

    @property
    def mean(self):
        return 0.4 * self.amounts.mean

    def log_prob(self, value):
        return jnp.where(
            value == 0, np.log(0.6), np.log(0.4) + self.amounts.log_prob(jnp.where(value == 0, 1.0, value))
        )


class Own:
    params: ClassVar = {}

    def __init__(self, make):
        self.make = make

    def distribution(self, eta, item, p):
        return self.make(eta)


RNG = np.random.default_rng(0)
IS_THERE = RNG.random((1500, 3)) < 0.4
AMOUNTS = IS_THERE * RNG.gamma(2, [0.5, 1, 2], IS_THERE.shape)
RATINGS = np.sum(RNG.logistic([0, 1, 2], 1, IS_THERE.shape)[..., None] > [0, 1, 1.5], axis=-1)
POSITIVE_COUNTS = IS_THERE * RNG.choice([x for x in RNG.poisson(1.5, 9000) if x], IS_THERE.shape)


@pytest.mark.parametrize(
    ("likelihood", "exposure", "method", "values"),
    [
        (ppl.HurdleGamma(), ppl.PerItem(), ppl.MAP(), 1000 * AMOUNTS),
        (ppl.HurdleGamma(), ppl.PerItem(), ppl.EM(), AMOUNTS),
        (ppl.Ordinal(3), ppl.Always(), ppl.MAP(), RATINGS),
        (Own(lambda eta: dist.OrderedLogistic(eta, jnp.array([0, 1, 1.5]))), ppl.Always(), ppl.MAP(), RATINGS),
        (Own(lambda eta: Truncated(jnp.exp(eta))), ppl.PerItem(), ppl.MAP(), POSITIVE_COUNTS),
        (Own(lambda eta: WithMassAtZero(jnp.exp(eta))), ppl.Always(), ppl.MAP(), AMOUNTS),
    ],
    ids=["hurdle", "hurdle by EM", "ordinal", "own ordinal", "own truncated", "own hurdle"],
)
@pytest.mark.slow
def test_ratings_and_amounts_are_fitted(likelihood, exposure, method, values):
    data = ppl.Interactions(values)
    fit = ppl.ZIE(1, likelihood, exposure).fit(data, method)
    np.testing.assert_allclose(fit.expected(data).mean(), values.mean(axis=0), rtol=0.1)
    np.testing.assert_allclose(fit.predict(data).mean(), np.mean(values > 0, axis=0), atol=0.04)
    assert ppl.compare({"fit": fit}, data).loc["fit", "difference"] > -0.01


def test_the_score_of_a_hurdle_is_its_density_and_it_needs_an_exposure_model():
    data = ppl.Interactions(AMOUNTS)
    fit = ppl.ZIE(0, ppl.HurdleGamma(), ppl.PerItem()).fit(data)
    sites = "concentration", "intercept", "exposure_intercept"
    shape, mean, share = (np.array([draw[x] for draw in fit.predictive_draws])[:, None] for x in sites)
    density = stats.gamma.pdf(AMOUNTS, shape, scale=np.exp(mean) / shape)
    expected = np.where(IS_THERE, expit(share) * density, expit(-share)).mean(axis=0)
    np.testing.assert_allclose(fit.log_prob(data), np.log(expected), atol=1e-4)
    np.testing.assert_allclose(fit.params["concentration"], 2, rtol=0.2)
    with pytest.raises(ValueError, match=r"`Always\(\)` allows no zeros"):
        ppl.ZIE(0, ppl.HurdleGamma(), ppl.Always()).fit(data)
    with pytest.raises(ppl.DataError, match=r"`HurdleGamma\(\)` for amounts"):
        ppl.ZIE().fit(data)


def test_the_default_is_negative_binomial_only_for_overdispersed_counts():
    rng = np.random.default_rng(0)
    with pytest.warns(ppl.DataWarning, match="so the likelihood is `NegativeBinomial"):
        model, *_ = ppl.ZIE()._bind(ppl.Interactions(IS_THERE * rng.negative_binomial(1, 0.2, IS_THERE.shape)))
    assert model.likelihood == ppl.NegativeBinomial()
    with warnings.catch_warnings(action="error"):
        counts = IS_THERE * rng.poisson([0.3, 3, 30], IS_THERE.shape)
        assert ppl.ZIE()._bind(ppl.Interactions(counts))[0].likelihood == ppl.Poisson()
        assert ppl.ZIE()._bind(ppl.Interactions(IS_THERE))[0].likelihood == ppl.Bernoulli()
