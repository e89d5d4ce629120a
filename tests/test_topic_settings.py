"""No setting of the topic models changes another, and passing a default back changes nothing."""

from dataclasses import fields, replace

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import log_density
from scipy import optimize
from scipy.special import softmax

import ppl_models as ppl
from ppl_inference.gibbs import run

CHOSEN = ("membership_prior", "word_prior", "context_weight", "power")
SHORT = ppl.Gibbs(3, 2, 2)


def chosen(fit):
    return {name: getattr(fit, name) for name in CHOSEN}


def assert_same_fit(first, second):
    assert chosen(first) == chosen(second)
    assert first.method == second.method
    pd.testing.assert_frame_equal(first.history, second.history, check_exact=True)
    np.testing.assert_array_equal(first.chains.assignments, second.chains.assignments)


@pytest.fixture(scope="module")
def corpus():
    """Just long enough for the priors to be searched for."""
    return ppl.simulate_corpus(30, 100, topics=4, words_per_topic=12).corpus


@pytest.fixture(scope="module")
def fit(corpus):
    return ppl.MMSGTopicModel(6).fit(corpus, SHORT, seed=3)


@pytest.mark.parametrize("names", [CHOSEN, CHOSEN[:2], *zip(CHOSEN, strict=True)], ids="+".join)
def test_a_fits_own_settings_give_it_again(corpus, fit, names):
    assert (fit.power, fit.method.start) == (0.36, "shared")
    given = {name: getattr(fit, name) for name in names}
    assert_same_fit(ppl.MMSGTopicModel(6, **given).fit(corpus, SHORT, seed=3), fit)


def test_mmsg_takes_its_own_settings_back(corpus, fit):
    first, again = (ppl.MMSG(6, 2, **given).fit(corpus, SHORT, seed=3) for given in ({}, chosen(fit)))
    assert_same_fit(again.topic_fit, fit)
    np.testing.assert_array_equal(again.vectors.values, first.vectors.values)
    from_topics = again.model.fit(corpus, first.method, seed=3, topic_fit=fit)
    np.testing.assert_array_equal(from_topics.vectors.values, first.vectors.values)


@pytest.mark.parametrize("given", [{"membership_prior": 20.0}, {"word_prior": 1e-4}, {"keywords": {"a": ["t0w0"]}}])
def test_another_prior_leaves_the_other_settings_alone(corpus, fit, given):
    other = ppl.MMSGTopicModel(6, **given).fit(corpus, SHORT, seed=3)
    assert other.method == fit.method
    assert [getattr(other, name) for name in CHOSEN if name not in given] == [
        getattr(fit, name) for name in CHOSEN if name not in given
    ]


def test_keywords_do_not_choose_the_start_or_the_power():
    corpus = ppl.simulate_corpus(210, 9, topics=4, words_per_topic=200).corpus  # more passages and words than topics
    plain = ppl.MMSGTopicModel(201, context_weight=1).fit(corpus, SHORT)
    named = ppl.MMSGTopicModel(201, context_weight=1, keywords={"a": ["t0w0"]}).fit(corpus, SHORT)
    assert (named.method, chosen(named)) == (plain.method, chosen(plain))
    assert (plain.method.start, plain.power) == ("random", 1)


def test_a_short_text_does_not_choose_the_start_or_the_power(corpus):
    short = ppl.MMSGTopicModel(20).fit(corpus.select(corpus.ids[:3]), SHORT)  # which has six passages
    assert (short.method.start, short.power) == ("shared", 0.36)


@pytest.mark.parametrize(
    "change",
    [
        {"warmup": 2},
        {"draws": 2},
        {"chains": 1},
        {"sampler": "alias"},
        {"start": "random"},
        {"annealing": ppl.Annealing(4)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_one_setting_of_the_sampler_changes_no_other(change):
    corpus, model = ppl.simulate_corpus(4, 25).corpus, ppl.MMSGTopicModel(2)
    default, changed = model.fit(corpus, ppl.Gibbs()), model.fit(corpus, ppl.Gibbs(**change))
    assert changed.method == replace(default.method, **change)
    assert chosen(changed) == chosen(default)


def test_the_sampler_does_not_choose_the_priors(corpus, fit):
    other = fit.model.fit(corpus, replace(SHORT, sampler="alias", start="random"), seed=3)
    assert (other.membership_prior, other.word_prior, other.power) == (fit.membership_prior, fit.word_prior, fit.power)


def test_a_method_is_what_its_fields_and_its_repr_say(tmp_path):
    corpus, model, bare = ppl.simulate_corpus(4, 25).corpus, ppl.MMSGTopicModel(2), ppl.Gibbs()
    assert bare != ppl.Gibbs(3, 4, annealing=ppl.Annealing(2))
    assert ppl.Gibbs(None, None) == bare
    first = model.fit(corpus, checkpoint=tmp_path / "run.npz")
    spelt_out = ppl.Gibbs(**{field.name: getattr(bare, field.name) for field in fields(bare)})
    assert_same_fit(model.fit(corpus, spelt_out, checkpoint=tmp_path / "run.npz"), first)
    assert_same_fit(model.fit(corpus, first.method), first)
    for method in (bare, ppl.Gibbs(3), first.method):
        assert eval(repr(method), vars(ppl)) == method


@pytest.mark.parametrize("model", [ppl.MMSGTopicModel, ppl.MMSG])
def test_the_program_is_at_the_settings_of_the_fit(corpus, model):
    fit = ppl.MMSGTopicModel(6).fit(corpus, ppl.Gibbs(0, 1, 1))
    settings = model(6).program(corpus)[0].keywords
    assert settings["power"] == fit.power
    np.testing.assert_array_equal(settings["alpha"], fit.membership_prior)
    np.testing.assert_array_equal(settings.get("beta", fit.word_prior), fit.word_prior)


def test_mmsgs_vectors_are_at_the_mode_of_its_program():
    """The priors are firm, so the mode at a power of 1 is far from this one."""
    corpus = ppl.simulate_corpus(4, 25, topics=2, words_per_topic=4).corpus
    topics = ppl.MMSGTopicModel(2, 2, power=0.2).fit(corpus, ppl.Gibbs(5, 1, 1))
    priors = dict.fromkeys(["input", "output", "bias"], dist.Normal(0, 0.5))
    fit = ppl.MMSG(dim=2, priors=priors, power=0.2).fit(corpus, ppl.MAP(validation=0), topic_fit=topics)

    program, args = fit.model.program(corpus)
    n_words, rng = len(fit.vocabulary), np.random.default_rng(0)
    given = {"assignment": topics.chains.assignments[0, -1].astype(int), "membership": np.full((n_words, 2), 0.5)}
    shapes = {"input": (2, 2), "output": (n_words, 2), "bias": (n_words,)}
    start, unravel = ravel_pytree({site: rng.normal(0, 0.3, shape) for site, shape in shapes.items()})
    loss = jax.jit(jax.value_and_grad(lambda x: -log_density(program, args, {}, unravel(x) | given)[0]))
    mode = unravel(optimize.minimize(lambda x: jax.tree.map(np.float64, loss(x)), start, jac=True).x)

    expected = softmax(mode["input"] @ mode["output"].T + mode["bias"], axis=1)
    found = [fit.top_words(topic, n_words)[fit.vocabulary] for topic in range(2)]
    np.testing.assert_allclose(found, expected, atol=0.005)


def test_the_power_weighs_noise_contrastive_estimation_too(topic_fit):
    """Under flat priors the loss is the likelihood's alone, and a step too short to matter leaves it at the start's."""
    flat = dict.fromkeys(["input", "output", "bias"], dist.Normal(0, 1e3))
    model, method = (
        ppl.MMSG(dim=2, priors=flat, objective="nce"),
        ppl.MAP(validation=0, max_steps=1, learning_rate=1e-9),
    )
    losses = [
        model.fit(topic_fit.corpus, method, topic_fit=replace(topic_fit, power=power)).history["loss"].iloc[0]
        for power in (0.25, 1.0)
    ]
    assert losses[0] / losses[1] == pytest.approx(0.25, abs=0.02)


def test_showing_and_saving_a_fit_run_no_chain(topic_fit, grid, tmp_path, monkeypatch):
    topics = replace(topic_fit)  # a copy that remembers nothing
    monkeypatch.setattr(run, "starter", lambda *_: pytest.fail("a chain was started"))
    for fit in (topics, replace(grid["MMSG"], topic_fit=topics)):
        assert type(fit).__name__ in repr(fit)
        assert "t0w0" in fit._repr_html_()
        fit.save(tmp_path / "fit.npz")
    with pytest.raises(pytest.fail.Exception):
        topics.topic_table()


def test_the_vectors_default_prior_can_be_passed_back(corpus, fit):
    default = dist.Normal(0.0, 0.2)
    models = (ppl.MMSG(fit.model.topics, 4, priors=priors) for priors in ({}, {"input": default, "output": default}))
    left_out, given = (model.fit(corpus, topic_fit=fit) for model in models)
    np.testing.assert_array_equal(given.vectors.values, left_out.vectors.values)


@pytest.mark.filterwarnings("error::ppl_models.DataWarning")
def test_many_topics_take_keywords_from_their_default_start(corpus):
    fit = ppl.MMSGTopicModel(201, keywords={"rivers": ["t1w0", "t1w1"]}).fit(corpus, SHORT)
    assert fit.method.start == "random"
    assert {word[:2] for word in fit.top_words("rivers", 5).index} <= {"t1", "ba"}  # "bank" is in two topics
