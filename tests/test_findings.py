"""`diagnose()` for the mixed membership models: it passes what can be relied on, and its advice helps."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import ppl_models as ppl
from ppl_models.mmsg.answers.findings import sense_finding, topic_finding

AT_RANDOM = {"start": "random", "annealing": ppl.Annealing(2)}


@pytest.fixture(scope="module")
def noise():
    """Words in random order, in which no chain can find what another does."""
    return ppl.Corpus(np.random.default_rng(0).choice([f"w{i}" for i in range(150)], (100, 100)))


@pytest.mark.parametrize("n_topics", [4, 10])
def test_a_default_fit_passes(text, n_topics):
    topics = ppl.MMSGTopicModel(n_topics).fit(text.corpus)
    for fit in (topics, ppl.MMSG(dim=8).fit(text.corpus, topic_fit=topics)):
        diagnosis = fit.diagnose()
        assert diagnosis.flagged == []
        assert all(diagnosis.findings[name].ok for name in ("topics", "neighbours", "senses"))


def test_chains_on_one_sharp_posterior_are_not_stuck():
    corpus = ppl.Corpus([list(pair) * 200 for pair in ("ab", "cd")])
    fit = ppl.MMSGTopicModel(2, 2, 0.01, 0.01, 1).fit(corpus, ppl.Gibbs(100, 8, 4))
    assert fit.history["move_rate"].iloc[-1] == 0
    assert fit.diagnose().findings["movement"].ok


def test_a_chain_that_is_still_and_behind_is_stuck(topic_fit):
    fit = topic_fit.model.fit(topic_fit.corpus, ppl.Gibbs(5, 4, 3))
    trace = {name: x.copy() for name, x in fit._trace.items()}
    trace["log_joint"][1], trace["move_rate"][1] = trace["log_joint"].min(), 0
    assert fit.diagnose().findings["movement"].ok
    assert "Chain 1 is stuck" in replace(fit, _trace=trace).diagnose().findings["movement"].message


def test_too_short_a_warm_up_is_flagged_and_a_longer_one_mends_it(text):
    model = ppl.MMSGTopicModel(10, 3, 0.1, 0.1, 1, power=1)
    assert "warm-up" in model.fit(text.corpus, ppl.Gibbs(0, 8, 2, **AT_RANDOM)).diagnose().flagged
    assert "warm-up" not in model.fit(text.corpus, ppl.Gibbs(20, 8, 2, **AT_RANDOM)).diagnose().flagged


def test_neighbours_that_are_chance_are_flagged_however_well_the_chains_agree(noise):
    assert "neighbours" in ppl.MMSGTopicModel(20, 2).fit(noise, ppl.Gibbs(10, 4, 8)).diagnose().flagged


def test_senses_that_are_chance_are_flagged(noise):
    shaky = SimpleNamespace(senses=lambda word, n: SimpleNamespace(stability=np.array([0.9, 0.4, 0.3, 0.2])))
    assert sense_finding(shaky, noise.counts).ok is False


def test_a_prior_at_the_edge_of_its_grid_is_reported_and_going_beyond_it_helps(noise):
    train, test = noise.split(test=0.2)
    brief = ppl.Gibbs(10, 4, 2)
    fit = ppl.MMSGTopicModel(201, 10, membership_prior=0.01, context_weight=1).fit(train, brief)
    finding = fit.diagnose().findings["priors"]
    assert not finding.ok
    advised = float(re.search(r"`word_prior=([\d.]+)`", finding.message)[1])
    beyond = replace(fit.model, word_prior=advised).fit(train, brief)
    assert beyond.score(test).log_likelihood > fit.score(test).log_likelihood
    assert "priors" not in beyond.diagnose().findings  # nothing was left to choose


@pytest.mark.parametrize("n_topics", [2, 6])
def test_unstable_topics_are_flagged(noise, n_topics):
    assert "topics" in ppl.MMSGTopicModel(n_topics).fit(noise).diagnose().flagged


@pytest.mark.parametrize(
    ("stability", "is_ok"), [([0.9, 0.6, 0.3], True), ([0.9, 0.3, 0.3], False), ([0.7, 0.7, 0.7], False)]
)
def test_half_of_the_text_must_be_in_topics_that_can_be_reported_and_one_must_be_stable(stability, is_ok):
    assert topic_finding(np.array(stability), np.array([0.3, 0.3, 0.4])).ok is is_ok


def test_too_few_topics_are_flagged_and_the_advice_to_double_them_works():
    corpus = ppl.simulate_corpus(300, 60, topics=12, words_per_topic=12).corpus
    assert "`topics`" in ppl.MMSGTopicModel(3).fit(corpus).diagnose().findings["topics"].message
    assert ppl.MMSGTopicModel(12).fit(corpus).diagnose().findings["topics"].ok


def test_senses_get_no_verdict_where_no_word_is_frequent():
    fit = ppl.MMSGTopicModel(2).fit(ppl.simulate_corpus(4, 25).corpus)
    assert fit.diagnose().findings["senses"].ok is None
