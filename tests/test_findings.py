"""`diagnose()` for the mixed membership models: it passes what can be relied on, and its advice helps."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import ppl_models as ppl
from ppl_models.mmsg.answers.findings import sense_finding

AT_RANDOM = {"start": "random", "annealing": ppl.Annealing(2)}


def percentages(finding):
    return [int(x) for x in re.findall(r"(\d+)%", finding.message)]


@pytest.fixture(scope="module")
def noise():
    """Words in random order, in which no chain can find what another does."""
    return ppl.Corpus(np.random.default_rng(0).choice([f"w{i}" for i in range(150)], (100, 100)))


SURPLUS = pytest.mark.xfail(strict=True, reason="chains divide a true topic differently, and intervals leave that out")


@pytest.mark.parametrize("n_topics", [4, pytest.param(10, marks=SURPLUS)])
def test_a_default_fit_passes(text, n_topics):
    topics = ppl.MMSGTopicModel(n_topics).fit(text.corpus)
    for fit in (topics, ppl.MMSG(dim=8).fit(text.corpus, topic_fit=topics)):
        diagnosis = fit.diagnose()
        assert diagnosis.flagged == []
        assert all(diagnosis.findings[name].ok for name in ("predictions", "similarities", "neighbours", "senses"))


def test_chains_disagree_on_the_shares_of_topics_that_are_noise(noise):
    finding = ppl.MMSGTopicModel(10).fit(noise).diagnose().findings["mixing"]
    assert finding.ok is False
    assert "fewer topics" in finding.message


def test_chains_on_one_sharp_posterior_are_not_stuck():
    corpus = ppl.Corpus([list(pair) * 200 for pair in ("ab", "cd")])
    fit = ppl.MMSGTopicModel(2, 2, 0.01, 0.01, 1).fit(corpus, ppl.Gibbs(100, 8, 4))
    assert fit.history["move_rate"].iloc[-1] == 0
    findings = fit.diagnose().findings
    assert findings["movement"].ok
    assert "too few documents" in findings["mixing"].message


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


def test_one_chain_shows_nothing(text):
    assert ppl.MMSGTopicModel(10, 3, 0.1, 0.1, 1).fit(text.corpus, ppl.Gibbs(20, 8, 1)).diagnose().flagged == ["mixing"]


def test_chains_in_different_modes_are_told_apart_from_what_they_agree_on(text):
    model = ppl.MMSGTopicModel(12, 3, 0.1, 0.1, 1, power=1)
    diagnosis = model.fit(text.corpus, ppl.Gibbs(100, 30, 3, **AT_RANDOM)).diagnose()
    assert "start='shared'" in diagnosis.findings["mixing"].message
    assert diagnosis.flagged == ["mixing"]


def test_neighbours_that_are_chance_are_flagged_and_more_chains_help(noise):
    model = ppl.MMSGTopicModel(20, 2, 0.1, 0.1, 1)
    few, many = (model.fit(noise, ppl.Gibbs(10, 1, chains)).diagnose() for chains in (2, 16))
    assert {"similarities", "neighbours"} <= set(few.flagged)
    assert "more `chains`" in few.findings["neighbours"].message
    for name in ("neighbours", "predictions"):
        assert percentages(many.findings[name])[0] > percentages(few.findings[name])[0]


def test_the_other_checks_of_chance_can_fail(noise):
    topics = ppl.MMSGTopicModel(400, 1, 0.01, 0.001, 1).fit(noise.select(range(12)), ppl.Gibbs(10, 1, 2))
    assert "predictions" in topics.diagnose().flagged
    topics = ppl.MMSGTopicModel(20, 2, 0.1, 0.1, 1).fit(noise, ppl.Gibbs(10, 1, 2))
    assert "vectors" in ppl.MMSG(dim=8).fit(noise, topic_fit=topics).diagnose().flagged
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


def test_unstable_topics_are_flagged(noise):
    assert "topics" in ppl.MMSGTopicModel(10).fit(noise).diagnose().flagged


def test_senses_get_no_verdict_where_no_word_is_frequent():
    fit = ppl.MMSGTopicModel(2).fit(ppl.simulate_corpus(4, 25).corpus)
    assert fit.diagnose().findings["senses"].ok is None
