import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl_models as ppl
from ppl_models.meaning.senses import group_topics, shuffle_test


def test_duplicate_topics_make_one_sense(topic_fit):
    senses = topic_fit.senses("bank")
    main = senses[senses["share"] > 0.15]
    assert sorted({word[:2] for word in words[:5]} for words in main["words"]) in ([{"t0"}, {"t1"}], [{"t1"}, {"t0"}])
    assert main["share"].sum() > 0.85
    assert senses["tokens"].sum() == topic_fit.corpus.counts["bank"]
    assert topic_fit.senses("t2w0")["share"][0] > 0.8
    texts = dict(zip(topic_fit.corpus.ids, map(" ".join, topic_fit.corpus), strict=True))
    assert all("bank" in passage and passage in texts[name] for name, passage in senses["examples"].sum())


def test_grouping():
    profiles = np.array([[1, 0, 0], [0.99, 0.14, 0], [0, 0, 1], [0, 1, 0]])
    assert group_topics(profiles, np.array([10, 10, 50, 15]), 5).tolist() == [1, 1, 0, 2]
    assert group_topics(profiles, np.array([10, 10, 50, 15]), 2).tolist() == [1, 1, 0, 1]


def test_finds_a_planted_difference(topic_fit):
    result = topic_fit.senses("bank", by="group")
    assert result.p_value < 0.001
    sense = next(k for k, words in result.senses["words"].items() if words[0].startswith("t0"))
    a, b = result.shares.loc["a", sense], result.shares.loc["b", sense]
    assert a["lower"] > b["upper"]
    assert (a["share"], b["share"]) == (pytest.approx(0.8, abs=0.17), pytest.approx(0.2, abs=0.17))


def test_keeps_its_false_positive_rate_where_a_token_level_test_does_not(topic_fit):
    rng, ids = np.random.default_rng(0), topic_fit.corpus.ids
    results = [topic_fit.senses("bank", by=pd.Series(rng.integers(2, size=len(ids)), ids), n=2) for _ in range(100)]
    limit = stats.binom.ppf(0.999, 100, 0.1)
    assert sum(result.p_value <= 0.1 for result in results) <= limit
    assert stats.kstest([result.p_value for result in results], "uniform").pvalue > 0.001
    assert sum(stats.chi2_contingency(r.shares["tokens"].unstack()).pvalue <= 0.1 for r in results) > limit


def test_the_shuffle_test_matches_the_exact_one():
    counts = np.array([[3, 0]] * 3 + [[0, 3]] * 3)
    p = shuffle_test(counts, np.repeat([0, 1], 3), np.random.default_rng(0))
    assert p == pytest.approx(2 / 20, abs=4 * np.sqrt(0.09 / 2000))


def test_periods_and_units(text):
    years = np.arange(200) + 1800
    corpus = ppl.Corpus(list(text.corpus), {"year": years, "author": years // 10})
    fit = ppl.MMSGTopicModel(4, 2, 0.1, 0.1, 1).fit(corpus, ppl.Gibbs(5, 1, 1))
    shares = fit.senses("bank", by="year", period=50, unit="author").shares
    assert list(shares.index.unique("year")) == [1800, 1850, 1900, 1950]
    assert set(shares["units"]) == {5}
    with pytest.raises(ppl.DataError, match="several groups"):
        fit.senses("bank", by="year", period=5, unit="author")
    with pytest.raises(ppl.DataError, match="No column 'party'"):
        fit.senses("bank", by="party")


def test_groups_and_units_may_be_lists_and_a_few_tokens_give_a_wide_interval(topic_fit):
    n = len(topic_fit.corpus)
    shares = topic_fit.senses("t2w0", by=["few"] * 12 + ["many"] * (n - 12), unit=np.arange(n) // 2, n=1).shares
    tokens = shares.loc["few", 0]["tokens"]
    assert shares.loc["few", 0]["lower"] == pytest.approx(stats.beta.ppf(0.05, tokens + 0.5, 0.5))
