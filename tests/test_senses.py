"""Senses against known truth, on text that has none, and between two seeds."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

import ppl_models as ppl
from ppl_models.core.vectors import unit_length
from ppl_models.words import clusters
from ppl_models.words.clusters import adjusted_rand_index

MODEL, METHOD = ppl.MMSGTopicModel(10, 3, 0.1, 0.1, 1), ppl.Gibbs(15, 2, 2)


def true_senses(corpus, uses):
    """A simulated passage is 25 words from one topic, which the names of its words give away."""
    documents = dict(zip(corpus.ids, corpus, strict=True))
    passages = [documents[d][p - p % 25 :][:25] for d, p in zip(uses["document"], uses["position"], strict=True)]
    return np.array([int(next(word for word in words if word != "bank")[1]) for words in passages])


def test_the_two_senses_are_found_and_described(topic_fit):
    senses, uses = topic_fit.senses("bank"), topic_fit.uses("bank")
    truth = true_senses(topic_fit.corpus, uses)
    assert adjusted_rand_index(uses["sense"].to_numpy(), truth) > 0.85
    assert senses["tokens"].tolist() == uses["sense"].value_counts().tolist()
    assert (senses["stability"] > 0.9).all()
    for sense, row in senses.iterrows():
        topic = f"t{stats.mode(truth[uses['sense'] == sense]).mode}"
        assert {word[:2] for word in row["words"]} == {topic}
        assert len({document for document, _ in row["examples"]}) == 3
        assert all("**bank**" in passage and passage.count(topic) > 6 for _, passage in row["examples"])
        assert topic_fit.top_words(row["topics"][0], 2).index.str.startswith(topic).any()


def test_a_word_with_one_sense_gets_one(topic_fit):
    found = [len(topic_fit.senses(f"t{k}w{w}")) for k in range(4) for w in range(0, 12, 2)]
    assert found == [1] * 24


def test_shuffled_text_has_no_senses(text):
    """A split needs z > 2.5, but z is not standard normal here, so the rate is not that tail's 0.6%.

    The vectors were fitted to the same tokens, which correlates the two sides of a context even in shuffled text.
    Over eight shuffles, 13 of 392 words were split. The bound is the binomial's at that rate of 3%.
    """
    tokens = np.random.default_rng(0).permutation(np.concatenate(list(text.corpus)))
    fit = MODEL.fit(ppl.Corpus(np.split(tokens, 200)), METHOD)
    n_split = sum(len(fit.senses(word)) > 1 for word in fit.vocabulary)
    assert n_split <= stats.binom.ppf(0.999, len(fit.vocabulary), 0.03)


def test_the_number_of_senses_comes_from_the_data_and_n_caps_it(text):
    merged = {"t0w0", "t1w0", "t2w0"}
    fit = MODEL.fit(ppl.Corpus([["x" if w in merged else w for w in words] for words in text.corpus]), METHOD)
    assert [len(fit.senses("x", n=n)) for n in (1, 2, 3, 5, 50)] == [1, 2, 3, 3, 3]
    truth = pd.factorize(np.array([word for words in text.corpus for word in words if word in merged]))[0]
    assert adjusted_rand_index(fit.uses("x")["sense"].to_numpy(), truth) > 0.85


def test_two_seeds_agree_and_the_chain_only_numbers_the_topics(topic_fit, grid):
    other = topic_fit.model.fit(topic_fit.corpus, topic_fit.method, seed=1)
    assert adjusted_rand_index(*(fit.uses("bank")["sense"].to_numpy() for fit in (topic_fit, other))) > 0.95
    senses = topic_fit.senses("bank")
    pd.testing.assert_frame_equal(grid["MMSG"].senses("bank"), senses)
    in_chain_1 = topic_fit.senses("bank", chain=1)
    pd.testing.assert_frame_equal(in_chain_1.drop(columns="topics"), senses.drop(columns="topics"))
    assert in_chain_1["topics"].tolist() != senses["topics"].tolist()


def test_new_text_gets_the_senses_of_the_training_text(topic_fit, text_split):
    train, test = text_split
    uses = pd.concat([topic_fit.uses("bank"), topic_fit.uses("bank", test)])
    truth = np.r_[true_senses(train, topic_fit.uses("bank")), true_senses(test, topic_fit.uses("bank", test))]
    assert len(uses) == train.counts["bank"] + test.counts["bank"]
    is_right = uses["sense"] == (truth if np.mean(uses["sense"] == truth) > 0.5 else 1 - truth)
    assert is_right[-test.counts["bank"] :].mean() > 0.9
    assert uses["probability"][~is_right].mean() < uses["probability"][is_right].mean() - 0.05


def test_new_text_keeps_its_own_positions_and_words(topic_fit):
    texts = {"a": "Zebras! T0w1, t0w2 (Bank) t0w3", "b": "Bank.", "c": "t1w0 t1w1 bank t1w2", "d": "t1w0"}
    with pytest.warns(ppl.DataWarning, match="zebras"):
        uses = topic_fit.uses("bank", ppl.Corpus.from_texts(texts, min_count=1))
    assert uses[["document", "position"]].to_numpy().tolist() == [["a", 3], ["b", 0], ["c", 2]]
    assert uses["passage"][0] == "Zebras! T0w1, t0w2 (**Bank**) t0w3"
    assert uses["sense"][0] != uses["sense"][2]
    assert uses["probability"][1] == pytest.approx(topic_fit.senses("bank")["share"][0])
    assert topic_fit.uses("bank", ppl.Corpus([["t0w0", "t0w1"]])).columns.equals(uses.columns)


@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=2, max_size=30), min_size=1, max_size=6))
def test_any_corpus_gives_every_token_a_sense(documents):
    fit = ppl.MMSGTopicModel(3, 2, 0.1, 0.1, 1).fit(ppl.Corpus(documents), ppl.Gibbs(1, 1, 1))
    word = documents[0][0]
    uses, senses = fit.uses(word), fit.senses(word)
    places = [[d, p] for d, words in enumerate(documents) for p, x in enumerate(words) if x == word]
    assert uses[["document", "position"]].to_numpy().tolist() == places
    assert senses["tokens"].tolist() == np.bincount(uses["sense"]).tolist()
    assert uses["probability"].between(0.2, 1).all()
    assert senses["stability"].dropna().between(0, 1).all()
    assert len(places) >= 6 or senses["stability"].isna().all()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=2, max_size=20))
def test_the_rand_index_matches_a_count_of_pairs(labels):
    same = np.array([(a[0] == b[0], a[1] == b[1]) for a, b in combinations(labels, 2)])
    by_chance, most = same.sum(axis=0).prod() / len(same), same.sum() / 2
    expected = 1 if most == by_chance else (same.all(axis=1).sum() - by_chance) / (most - by_chance)
    assert adjusted_rand_index(*np.array(labels).T) == pytest.approx(expected)


@pytest.mark.parametrize(("k", "dim"), [(2, 3), (3, 8)])
def test_k_means_finds_the_best_of_all_partitions(k, dim):
    rng = np.random.default_rng(0)
    points, weights = unit_length(rng.normal(size=(8, dim))), rng.exponential(size=(3, 8))
    memberships = np.eye(k)[list(product(range(k), repeat=8))]
    for own, centres in zip(weights, clusters.k_means(points, weights, k, 300, rng), strict=True):
        best = np.linalg.norm(memberships.mT @ (own[:, None] * points), axis=-1).sum(axis=1).max()
        assert own @ (points @ centres.T).max(axis=1) == pytest.approx(best, rel=1e-5)


def test_the_silhouette_matches_all_pairs():
    points, labels = unit_length(np.random.default_rng(0).normal(size=(30, 4))), np.arange(30) % 3
    to_each = cdist(points, points, "cosine") @ np.eye(3)[labels]
    within = to_each[np.arange(30), labels] / 9
    nearest = np.where(np.eye(3)[labels], np.inf, to_each / 10).min(axis=1)
    expected = np.mean((nearest - within) / np.maximum(nearest, within))
    assert clusters.silhouette(points, labels) == pytest.approx(expected, abs=1e-6)


def test_a_planted_difference_in_shares_is_found_and_printed(topic_fit):
    result = topic_fit.senses("bank", by="group")
    assert result.p_value < 0.001
    assert result.percentile == 100
    sense = next(k for k, words in result.senses["words"].items() if words[0].startswith("t0"))
    a, b = result.shares.loc["a", sense], result.shares.loc["b", sense]
    assert a["lower"] > b["upper"]
    assert (a["share"], b["share"]) == (pytest.approx(0.8, abs=0.17), pytest.approx(0.2, abs=0.17))
    assert f"({a['lower']:.2f} to {a['upper']:.2f})" in repr(result)
    assert "100% of words of like frequency" in repr(result)
    assert result.change == pytest.approx(topic_fit.changes("group")["change"]["bank"], rel=1e-4)


@pytest.mark.slow
def test_keeps_its_false_positive_rate_where_a_token_level_test_does_not(topic_fit):
    rng, ids = np.random.default_rng(0), topic_fit.corpus.ids
    results = [topic_fit.senses("bank", by=pd.Series(rng.integers(2, size=len(ids)), ids), n=2) for _ in range(100)]
    limit = stats.binom.ppf(0.999, 100, 0.1)
    assert sum(result.p_value <= 0.1 for result in results) <= limit
    assert stats.kstest([result.p_value for result in results], "uniform").pvalue > 0.001
    assert sum(stats.chi2_contingency(r.shares["tokens"].unstack()).pvalue <= 0.1 for r in results) > limit


def test_periods_and_units(text):
    years = np.arange(200) + 1800
    fit = MODEL.fit(ppl.Corpus(list(text.corpus), {"year": years, "author": years // 10}), METHOD)
    shares = fit.senses("bank", by="year", period=50, unit="author").shares
    assert list(shares.index.unique("year")) == [1800, 1850, 1900, 1950]
    assert set(shares["units"]) == {5}
    one_author_each = fit.senses("bank", by="year", period=5, unit="author")
    assert one_author_each.shares["lower"].isna().all()
    assert "(one unit)" in repr(one_author_each)
    assert "too few units" in repr(one_author_each)


def test_groups_and_units_may_be_lists_and_a_few_tokens_give_a_wide_interval(topic_fit):
    n = len(topic_fit.corpus)
    result = topic_fit.senses("t2w0", by=["few"] * 12 + ["many"] * (n - 12), unit=np.arange(n) // 2, n=1)
    tokens = result.shares.loc["few", 0]["tokens"]
    assert 0.8 < result.shares.loc["few", 0]["lower"] <= stats.beta.ppf(0.05, tokens + 0.5, 0.5)  # Jeffreys's bound
    assert result.p_value == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.senses("bank", by="party"), "No column 'party'"),
        (lambda fit: fit.senses("bank", unit="group"), "Pass `by` too"),
        (lambda fit: fit.senses("bank", by="group", period=10), "needs numbers or dates"),
        (lambda fit: fit.senses("bank", by=["a"] * len(fit.corpus)), "needs two"),
        (lambda fit: fit.senses("bank", n=0), "`n`"),
        (lambda fit: fit.senses(["bank", "t0w0"]), "one at a time"),
        (lambda fit: fit.uses("bnak"), "bank"),
        (lambda fit: fit.uses("bank", "a river bank"), "Corpus"),
    ],
)
def test_a_slip_gets_a_message(topic_fit, call, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        call(topic_fit)


def test_a_word_with_senses_splits_more_clearly_than_its_peers(topic_fit):
    assert topic_fit.senses("bank")["percentile"].iloc[0] > 90
    assert np.median([topic_fit.senses(f"t2w{i}")["percentile"].iloc[0] for i in range(12)]) < 80


def test_a_word_used_once_has_no_stability(text):
    corpus = ppl.Corpus([*text.corpus, ["t0w0", "once", "t0w1"]])
    assert MODEL.fit(corpus, METHOD).senses("once")["stability"].isna().all()
