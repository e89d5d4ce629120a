"""The topic model under `SVI`, with priors that the collapsed sampler cannot take."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.funsor import config_enumerate, enum
from numpyro.contrib.funsor import log_density as enumerated_density
from numpyro.infer.util import compute_log_probs

import ppl_models as ppl
from ppl_models.mmsg.training.variational import SummedProgram

LOGISTIC_NORMAL = dist.TransformedDistribution(
    dist.Normal(jnp.zeros(3), 2.0).to_event(1), dist.transforms.StickBreakingTransform()
)


def with_hyperprior(site, shape):
    concentration = numpyro.sample(f"{site}_concentration", dist.LogNormal(-1.0, 1.0))
    return dist.Dirichlet(jnp.full(shape[-1], concentration))


@pytest.fixture(scope="module", params=[None, LOGISTIC_NORMAL, with_hyperprior], ids=["dirichlet", "normal", "own"])
def fit(request, text_split):
    model = ppl.MMSGTopicModel(4, 3, membership_prior=request.param, keywords={"rivers": ["t1w3"]})
    return model.fit(text_split[0], ppl.SVI())


def test_the_summed_program_is_the_enumerated_one():
    corpus, rng = ppl.Corpus([list("abaab"), list("cac")]), np.random.default_rng(0)
    program, (text,) = ppl.MMSGTopicModel(4, 2, LOGISTIC_NORMAL, 0.5, power=0.4).program(corpus)
    logits = {"membership": rng.normal(size=(3, 4)), "topic_words": rng.normal(size=(4, 3))}
    point = {site: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True) for site, x in logits.items()}
    joint, _ = enumerated_density(enum(config_enumerate(program), -3), (text,), {}, point)
    terms, _ = compute_log_probs(program, (text,), {}, {**point, "assignment": np.zeros(8, int)})
    summed = SummedProgram(3, 4, 8, 0.4).log_likelihoods(logits, text.tokens, text.contexts()).sum()
    assert summed == pytest.approx(float(joint - terms["membership"] - terms["topic_words"]), abs=1e-3)


def test_it_finds_the_true_topics_and_predicts_as_the_sampler_does(fit, text_split):
    found = [{word[:2] for word in fit.top_words(k, 8, "distinctiveness").index} - {"ba"} for k in range(4)]
    assert found[0] == {"t1"}
    assert sorted(map(list, found)) == [["t0"], ["t1"], ["t2"], ["t3"]]
    sampled = replace(fit.model, membership_prior=None).fit(text_split[0])
    scores = [x.score(text_split[1]).log_likelihood for x in (fit, sampled)]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


@pytest.mark.parametrize("fit", [with_hyperprior], ids=["own"], indirect=True)
def test_every_answer_works_and_a_saved_fit_gives_them_without_the_users_code(fit, tmp_path):
    assert fit.topic_table()["stability"].min() > 0.9
    assert fit.topic_effects("~ group").loc[0, "lower"].item() > 0.1
    assert len(fit.senses("bank")) == 2
    assert fit.diagnose().flagged == []
    assert "rivers" in set(fit.topic_table()["name"])
    assert len(fit.passages(0, n=2)) == 2
    assert fit.to_arviz().posterior.sizes["chain"] == 1
    fit.explore().save(tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size > 10_000

    fit.save(tmp_path / "fit.npz")
    opened = ppl.load(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(opened.topic_table(), fit.topic_table())
    pd.testing.assert_frame_equal(opened.predict(["bank"]), fit.predict(["bank"]))


def test_the_prior_is_honoured(text):
    even = dist.TransformedDistribution(
        dist.Normal(jnp.zeros(3), 0.01).to_event(1), dist.transforms.StickBreakingTransform()
    )
    fit = ppl.MMSGTopicModel(4, 3, membership_prior=even).fit(text.corpus, ppl.SVI())
    np.testing.assert_allclose(fit.topics_of("t0w11")["probability"], 0.25, atol=0.03)


def test_the_samplers_error_points_to_svi(text):
    with pytest.raises(TypeError, match=r"ppl\.SVI\(\)"):
        ppl.MMSGTopicModel(4, membership_prior=LOGISTIC_NORMAL).fit(text.corpus)
    with pytest.raises(ValueError, match="shape"):
        ppl.MMSGTopicModel(5, membership_prior=LOGISTIC_NORMAL).fit(text.corpus, ppl.SVI())
