"""Topics' prevalence: a planted difference, none, a confounded one, and the intervals against plain refits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import ppl_models as ppl
from ppl_models.mmsg.answers import prevalence
from ppl_models.words.groups import Grouping
from ppl_models.words.proportions import GroupedCounts


def table_of(counts, group, unit, covariates=None):
    grouping = Grouping(pd.RangeIndex(group.max() + 1, name="group"), group, unit)
    topics = pd.RangeIndex(counts.shape[1], name="topic")
    return prevalence.prevalence_table(sparse.csr_array(counts, dtype=float), topics, grouping, covariates, 0.9)


def coverage(table, truth):
    return np.mean((table["lower"] <= truth) & (truth <= table["upper"]))


def are_apart(table):
    a, b = table.loc["a"], table.loc["b"]
    return (a["lower"] > b["upper"]) | (b["lower"] > a["upper"])


@pytest.mark.parametrize("seed", [0, 1])
def test_a_planted_difference_is_found_and_random_groups_show_none(seed):
    corpus = ppl.simulate_corpus(300, topics=4, words_per_topic=12, shift=0.6, seed=2).corpus
    fit = ppl.MMSGTopicModel(topics=8, window=3).fit(corpus, seed=seed)
    names = fit.topic_table()["words"].map(lambda words: next(word[:2] for word in words if word != "bank"))
    table = fit.prevalence(by="group", refits=0)  # since other documents would split each true topic elsewhere
    shares = table["share"].unstack().T.groupby(names).sum()
    truth = np.array([[1.6, 0.4], [0.4, 1.6], [1, 1], [1, 1]]) / 4
    np.testing.assert_allclose(shares, truth, atol=0.07)  # a share's standard error is about 0.024
    is_main = fit.topic_table()["share"] > 0.05  # the small topics are where two true ones meet, and differ with them
    assert set(names[is_main & are_apart(table)]) == {"t0", "t1"}

    rng = np.random.default_rng(seed)
    by_chance = [are_apart(fit.prevalence(by=rng.choice(["a", "b"], len(corpus)), refits=0)) for _ in range(30)]
    assert np.mean(by_chance) < 0.06


def test_intervals_cover_when_units_are_named_and_not_otherwise():
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(40 * 15), 8)
    shares = rng.dirichlet(np.full(20, 0.5), unit.max() + 1)[unit]
    counts = rng.multinomial(rng.integers(50, 400, len(unit)), shares)
    assert 0.87 < coverage(table_of(counts, unit // 15, unit), 1 / 20) < 0.96  # the standard error is 0.01
    assert coverage(table_of(counts, unit // 15, np.arange(len(unit))), 1 / 20) < 0.6


def test_adjusting_removes_a_difference_that_is_due_to_the_years():
    rng = np.random.default_rng(0)
    plain, adjusted = [], []
    for _ in range(100):
        group = np.arange(120) % 2
        year = rng.random(120) + 0.7 * group
        counts = np.array([rng.multinomial(200, rng.dirichlet(20 * np.array([p, 1 - p]))) for p in 0.1 + 0.3 * year])
        truth = 0.1 + 0.3 * year.mean()
        for results, covariates in ((plain, None), (adjusted, pd.DataFrame({"year": year}))):
            results.append(coverage(table_of(counts, group, np.arange(120), covariates).xs(0, level=1), truth))
    assert np.mean(plain) < 0.05
    assert 0.84 < np.mean(adjusted) < 0.97  # the standard error is 0.02


@given(st.integers(0, 1000))
def test_the_variance_is_that_of_refitting_without_each_unit(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 30, (24, 3)).astype(float)
    lengths, group, unit = counts.sum(axis=1), np.arange(24) % 2, np.r_[np.arange(18) // 3, 6:12]
    design = np.column_stack([np.eye(2)[group], rng.normal(size=24)])

    def fitted(rows):
        root = np.sqrt(lengths[rows, None])
        return np.linalg.lstsq(design[rows] * root, counts[rows] / root)[0][:2]

    whole = fitted(unit >= 0)
    variance = 11 / 12 * sum((fitted(unit != u) - whole) ** 2 for u in range(12))
    documents = GroupedCounts(sparse.csr_array(counts), lengths, group, unit)
    estimates = prevalence._regress(documents, design, np.eye(3, 2))
    np.testing.assert_allclose(estimates.share, whole)
    np.testing.assert_allclose(estimates.variance, variance, rtol=1e-6)


@given(st.integers(0, 1000), st.booleans())
def test_an_interval_holds_its_share_and_is_never_a_point(seed, is_adjusted):
    rng = np.random.default_rng(seed)
    counts = rng.poisson([30, 0.1, 0], (9, 3)) + np.array([1, 0, 0])
    covariates = pd.DataFrame({"x": rng.normal(size=9)}) if is_adjusted else None
    table = table_of(counts, np.arange(9) // 4, np.arange(9), covariates)
    assert table.loc[2, ["lower", "upper"]].isna().all(axis=None)
    assert len(table.query("0 <= lower <= share <= upper <= 1 and lower < upper")) == 6


def test_periods_say_what_they_span_and_missing_groups_are_reported(topic_fit):
    years = pd.Series(np.resize([1790, 1799, 1805, None], len(topic_fit.corpus)), topic_fit.corpus.ids, "Int64")
    with pytest.warns(ppl.DataWarning, match="left out"):
        table = topic_fit.prevalence(by=years, period=30, topics=[2, 0])
    assert table.index.tolist() == [(1770, 2), (1770, 0), (1800, 2), (1800, 0)]
    assert table.loc[(1770, 0), ["first", "last", "units", "tokens"]].tolist() == [1790, 1799, 80, 8000]


def test_adjusting_takes_categories_and_tables_by_label(topic_fit):
    other = pd.Series(np.resize(list("xyz"), len(topic_fit.corpus)), topic_fit.corpus.ids, name="other")
    table = topic_fit.prevalence(by="group", adjust=other)
    pd.testing.assert_frame_equal(table, topic_fit.prevalence(by="group", adjust=other[::-1].to_frame()))
    np.testing.assert_allclose(table["share"].groupby(level=0).sum(), 1, atol=1e-3)
    assert not np.allclose(table["share"], topic_fit.prevalence(by="group")["share"])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"adjust": "group"}, ppl.DataError, "cannot be told apart"),
        ({"adjust": "gruop"}, (KeyError, ppl.DataError), "gruop"),
        ({"adjust": []}, ValueError, "`adjust` is empty"),
        ({"topics": [99]}, KeyError, "Unknown topic"),
        ({"topics": []}, ValueError, "`topics` is empty"),
        ({"period": 10}, ppl.DataError, "needs numbers or dates"),
        ({"prob": 90}, ValueError, "prob"),
    ],
)
def test_slips_are_named(topic_fit, arguments, error, message):
    with pytest.raises(error, match=message):
        topic_fit.prevalence(by="group", **arguments)


def test_a_gap_in_what_is_adjusted_for_is_refused(topic_fit):
    age = pd.Series(np.r_[np.nan, 1 : len(topic_fit.corpus)], topic_fit.corpus.ids, name="age")
    with pytest.raises(ppl.DataError, match="Cannot adjust for 'age'"):
        topic_fit.prevalence(by="group", adjust=age)


def test_a_topic_of_later_periods_does_not_widen_the_earlier_ones():
    rng = np.random.default_rng(0)
    period = np.repeat(np.arange(6), 5)
    topic = np.where(period >= 4, rng.exponential(1000, 30).round(), 0)
    upper = table_of(np.column_stack([topic, 10_000 - topic]), period, np.arange(30))["upper"].xs(0, level="topic")
    assert upper[:3].max() < 0.001 < upper[3]


def test_two_small_groups_are_covered_where_topics_come_in_bursts():
    rng = np.random.default_rng(0)
    group, unit = np.repeat([0, 1], 6), np.arange(12)
    draws = (rng.multinomial(2000, rng.dirichlet(np.full(20, 0.3), 12)) for _ in range(50))
    assert 0.87 < np.mean([coverage(table_of(counts, group, unit), 1 / 20) for counts in draws]) < 0.97
