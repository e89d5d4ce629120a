"""Swapping likelihoods, exposure models, priors and methods."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.infer.autoguide import AutoDelta, AutoLowRankMultivariateNormal

import ppl_models as ppl
from own_parts import Geometric, SharedEffort, shrinking

FIXED = dict.fromkeys(["embedding", "context"], dist.Normal(0, 0.5))


@pytest.fixture(scope="module")
def effort():
    """Geometric counts, exposed with log-odds 1.5 x."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 1))
    exposed = rng.random((500, 6)) < 1 / (1 + np.exp(-1.5 * x))
    return ppl.Interactions(exposed * (rng.geometric(0.2, (500, 6)) - 1), covariates={"effort": x[:, 0]})


@pytest.mark.parametrize(
    ("method", "zero_samples"),
    [
        (ppl.MAP(), 3),
        (ppl.EM(optimizer=optax.adagrad(0.3)), None),
        pytest.param(ppl.SVI(guide=AutoLowRankMultivariateNormal), 3, marks=pytest.mark.slow),
        pytest.param(ppl.NUTS(60, 60, 1, max_tree_depth=4), None, marks=pytest.mark.slow),
    ],
    ids=["MAP", "EM", "SVI", "NUTS"],
)
def test_own_parts_recover_their_truth_under_every_method(effort, method, zero_samples):
    tight = dict.fromkeys(FIXED, dist.Normal(0, 0.1))
    fit = ppl.ZIE(1, Geometric(), SharedEffort(), tight, zero_samples=zero_samples).fit(effort, method)
    assert fit.params["slope"]["effort"] == pytest.approx(1.5, abs=0.4)  # its standard error is about 0.1
    draws = fit.to_arviz()["posterior"]["slope"]
    assert list(draws["covariate"]) == ["effort"]
    if isinstance(method, ppl.SVI | ppl.NUTS):
        assert 0.03 < draws.std() < 0.3
    assert -1.7 < fit.score(effort).all < -1.3


@pytest.mark.parametrize("method", [ppl.MAP(), ppl.SVI()], ids=["MAP", "SVI"])
def test_hierarchical_and_constrained_priors(survey_split, method):
    priors = {"embedding": shrinking, "context": shrinking, "exposure_intercept": dist.HalfNormal(1)}
    fit = ppl.ZIE(4, exposure=ppl.PerItem(), priors=priors).fit(survey_split[0], method)
    assert 0.1 < fit.params["scale"] < 1.5
    assert (fit.params["exposure_intercept"] > 0).all()
    assert (fit.to_arviz()["posterior"]["exposure_intercept"] > 0).all()
    assert fit.prior_scales == {}


def test_a_given_prior_is_left_as_given(effort):
    priors = {"exposure_weights": dist.Laplace(0.7, 1e-4), **FIXED}
    fit = ppl.ZIE(1, ppl.NegativeBinomial(), priors=priors).fit(effort)
    np.testing.assert_allclose(fit.params["exposure_weights"], 0.7, atol=0.02)
    assert fit.params["concentration"].median() == pytest.approx(1, abs=0.4)  # a geometric's is 1


@pytest.mark.slow
def test_the_plain_program_runs_under_numpyros_own_svi(effort):
    program, args = ppl.ZIE(1, Geometric(), SharedEffort(), FIXED).program(effort)
    guide = AutoDelta(program)
    svi = numpyro.infer.SVI(program, lambda batch: guide(), optax.adam(0.05), numpyro.infer.TraceEnum_ELBO())
    result = svi.run(jax.random.key(0), 400, *args, progress_bar=False)
    assert guide.median(result.params)["slope"][0] == pytest.approx(1.5, abs=0.4)


def test_the_papers_settings():
    model = ppl.ZIE.paper(8, ppl.Binomial(3), ppl.Covariates())
    assert {site: prior.scale for site, prior in model.priors.items()} == dict.fromkeys([*FIXED, "exposure_weights"], 1)
    assert (model.pooling, model.log_counts, model.intercept, model.exposure.row_size) == ("mean", False, False, False)


def test_a_misspelt_site_lists_the_right_ones():
    with pytest.raises(ValueError, match=r"'embeding'.*'embedding', 'context', 'intercept', 'shift'"):
        ppl.ZIE(2, Geometric(), priors={"embeding": dist.Normal()})


def test_a_prior_of_the_wrong_shape_is_refused(effort):
    with pytest.raises(ValueError, match=r"'embedding' has shape \(3,\).*\(6, 2\)"):
        ppl.ZIE(2, priors={"embedding": dist.Normal(jnp.zeros(3))}).fit(effort)


def test_a_continuous_likelihood_is_refused(effort):
    class Gaussian:
        params: ClassVar = {}

        def distribution(self, eta, item, p):
            return dist.Normal(eta, 1)

    with pytest.raises(ValueError, match="continuous, and cannot be zero-inflated"):
        ppl.ZIE(2, Gaussian()).fit(effort)


def test_a_nan_gradient_under_a_finite_loss_is_named(effort):
    class Kinked(Geometric):
        def distribution(self, eta, item, p):
            return dist.Geometric(logits=-eta + jnp.sqrt(p["shift"][item] * 0))

    with pytest.raises(FloatingPointError, match="step 1: 'shift' became"):
        ppl.ZIE(2, Kinked()).fit(effort)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ppl.ZIE(-1), "`dim` must be"),
        (lambda: ppl.ZIE(likelihood=ppl.Poisson), r"write `Poisson\(\)`"),
        (lambda: ppl.ZIE(likelihood=dist.Poisson(1.0)), "`distribution` method"),
        (lambda: ppl.ZIE(exposure=ppl.Multinomial()), "`logits` method"),
        (lambda: ppl.ZIE(pooling="max"), "'sum', 'sqrt', 'mean'"),
        (lambda: ppl.ZIE(priors={"context": 1.0}), "NumPyro distribution"),
        (lambda: ppl.ZIE().fit(ppl.Interactions(np.eye(2)), ppl.Gibbs()), r"MAP\(\) or EM"),
        (lambda: ppl.ZIE().fit(np.eye(2)), "ppl.Interactions"),
        (lambda: ppl.ZIE(2, ppl.Multinomial()).fit(ppl.Interactions(np.eye(2))), "is for a Corpus"),
        (lambda: ppl.ZIE(exposure=ppl.Covariates(["hour"])).fit(ppl.Interactions(np.eye(2))), "No column 'hour'"),
        (lambda: ppl.ZIE().fit(ppl.Interactions(np.eye(1500)), ppl.NUTS()), r"Use `SVI\(\)`"),
        (lambda: ppl.MAP(validation=1), "share of the rows"),
    ],
)
def test_bad_settings_say_what_to_do(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
