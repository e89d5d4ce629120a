"""Change, neighbours by group and axes: against known truth, where nothing changed, and between two seeds."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ppl_models as ppl
from ppl_models.words import shuffles
from ppl_models.words.effect import effect

MODEL, METHOD = ppl.MMSGTopicModel(10, 3, 0.1, 0.1, 1), ppl.Gibbs(15, 2, 2)
SWAP = {"t2w3": "t3w3", "t3w3": "t2w3"}


def swapped(words):
    return [SWAP.get(word, word) for word in words]


@pytest.fixture(scope="module")
def plain():
    return list(ppl.simulate_corpus(240, topics=6, seed=2).corpus)


@pytest.fixture(scope="module")
def planted(plain):
    """In the late documents, two words have traded places."""
    documents = plain[:120] + [swapped(words) for words in plain[120:]]
    return MODEL.fit(ppl.Corpus(documents, {"era": ["early"] * 120 + ["late"] * 120}), METHOD)


def test_planted_changes_are_found_and_nothing_else(planted):
    table = planted.changes(by="era")
    assert list(table) == ["change", "lower", "upper", "percentile", "p_value", "q_value", "tokens"]
    assert set(table.index[:2]) == set(SWAP)
    assert table["change"].is_monotonic_decreasing
    assert (table["lower"][:2] > 0.5).all()
    assert (table["percentile"][:2] > 98).all()
    assert (table["q_value"][:2] < 0.01).all()
    assert table["change"][2:].abs().max() < 0.2
    assert table["tokens"].to_dict() == planted.corpus.counts[table.index].to_dict()

    other_seed = MODEL.fit(planted.corpus, METHOD, seed=1).changes(by="era")
    # A change is a ratio, so the seed's noise grows with it. Over six seeds, its standard deviation is 2.5% of the two
    # planted changes of about 1.8, and no other word moves by more than 0.01.
    np.testing.assert_allclose(other_seed["change"][table.index], table["change"], rtol=0.08, atol=0.02)


def test_the_words_are_those_with_enough_uses_or_those_asked_for(planted):
    counts = planted.corpus.to_interactions().to_frame().groupby(planted.corpus.metadata["era"]).sum().min()
    assert set(planted.changes("era", min_count=100).index) == set(counts.index[counts >= 100])
    whole, few = planted.changes("era"), planted.changes("era", words=["t2w3", "bank"])
    columns = ["change", "lower", "upper", "percentile"]
    pd.testing.assert_frame_equal(few[columns], whole.loc[["t2w3", "bank"], columns], rtol=1e-3, atol=1e-5)
    narrow = planted.changes("era", words=["t2w3"], prob=0.5).iloc[0]
    assert few["lower"].iloc[0] < narrow["lower"] < narrow["upper"] < few["upper"].iloc[0]


@pytest.mark.parametrize("one_in", [2, 6])
def test_random_labels_give_no_change_whatever_the_frequency_or_the_groups_size(planted, one_in):
    labels = [np.random.default_rng(seed).permutation(240) % one_in == 0 for seed in range(12)]
    runs = [planted.changes(by, min_count=10).drop(list(SWAP)) for by in labels]
    assert sum(run["q_value"].min() < 0.05 for run in runs) <= stats.binom.ppf(0.999, len(runs), 0.05)

    def by_run(measure):
        values = [measure(run) for run in runs]
        return np.mean(values), 4 * stats.sem(values)

    rate, error = by_run(lambda run: np.mean(run["p_value"] <= 0.1))
    assert 0.03 < rate < 0.1 + error  # a word must pass two tests, so fewer do than would pass either
    for is_chosen in (lambda tokens: tokens < tokens.median(), lambda tokens: tokens >= tokens.median()):
        bias, error = by_run(lambda run, is_chosen=is_chosen: run["change"][is_chosen(run["tokens"])].mean())
        assert abs(bias) < error + 0.002
    covered, error = by_run(lambda run: np.mean((run["lower"] < 0) & (run["upper"] > 0)))
    assert covered > 0.9 - error


def test_the_drift_of_all_words_is_taken_out(plain):
    """Late documents are full of new filler words, so every word's contexts differ, and only two words changed."""
    rng = np.random.default_rng(0)
    late = [
        np.insert(swapped(words), rng.integers(100, size=30), rng.choice(list("abcde"), 30)) for words in plain[120:]
    ]
    fit = MODEL.fit(ppl.Corpus(plain[:120] + late, {"late": np.arange(240) >= 120}), METHOD)
    table = fit.changes("late")
    assert set(table.query("q_value < 0.05").index) == set(SWAP)
    assert set(table.index[:2]) == set(SWAP)
    assert abs(table["change"][2:].median()) < 0.05 * table["change"].iloc[1]


def test_a_panel_is_shuffled_within_its_speakers(plain):
    """Half of the speakers always swap the two words, and they speak most in the second year."""
    speaker = np.arange(240) // 10
    has_habit = speaker % 2 == 1
    year = np.arange(240) % 10 < np.where(has_habit, 8, 2)
    documents = [swapped(words) if swaps else words for words, swaps in zip(plain, has_habit, strict=True)]
    fit = MODEL.fit(ppl.Corpus(documents, {"year": year, "speaker": speaker}), METHOD)
    assert (fit.changes("year", words=SWAP)["p_value"] < 0.001).all()
    assert (fit.changes("year", unit="speaker", words=SWAP)["p_value"] > 0.01).all()
    assert fit.senses("t2w3", by="year").p_value < 0.001 < fit.senses("t2w3", by="year", unit="speaker").p_value


def test_a_panel_finds_a_change_within_its_speakers(planted):
    table = planted.changes("era", unit=np.arange(240) % 30)
    assert set(table.index[:2]) == set(SWAP)
    assert (table["q_value"][:2] < 0.01).all()


@pytest.mark.parametrize("is_panel", [False, True])
def test_the_shuffles_match_the_exact_test(is_panel):
    groups = np.arange(10) % 2
    deviations = np.random.default_rng(1).normal(size=(10, 3)) + 0.8 * groups[:, None]
    deviations -= deviations.mean(axis=0)

    def statistic(labels):
        return sum(deviations[i] @ deviations[j] for i, j in combinations(range(10), 2) if labels[i] == labels[j])

    if is_panel:
        labellings = [np.ravel(x) for x in product([(0, 1), (1, 0)], repeat=5)]
    else:
        labellings = [np.isin(range(10), x) for x in combinations(range(10), 5)]
    exact = np.mean([statistic(x) >= statistic(groups) - 1e-9 for x in labellings])
    sample = shuffles.Sample(deviations.astype(np.float32), groups, np.arange(0, 11, 2 if is_panel else 10))
    estimates = shuffles.p_values(lambda _: sample, range(200), seed=0)
    assert 0 < exact < 0.5
    assert 1 / estimates.mean() == pytest.approx(1 / exact, rel=0.02 + 4 / np.sqrt(50 * 200))


def test_p_values_are_fine_enough_for_thousands_of_words():
    groups = np.arange(40) % 2
    noise = np.random.default_rng(0).normal(size=(2000, 40, 2)).astype(np.float32)
    noise[0] += 5 * groups[:, None]
    noise -= noise.mean(axis=1, keepdims=True)
    p_values = shuffles.p_values(lambda word: shuffles.Sample(noise[word], groups, np.array([0, 40])), range(2000), 0)
    assert stats.false_discovery_control(p_values)[0] < 0.02
    assert abs(np.mean(p_values[1:] < 0.1) - 0.1) < 4 * np.sqrt(0.09 / 2000)


def test_one_word_can_pass_where_all_differ_and_the_others_fail_the_other_test():
    groups = np.arange(40) % 2
    deviations = np.random.default_rng(0).normal(5 * groups[:, None] - 2.5, size=(40, 2))
    sample = shuffles.Sample(np.float32(deviations - deviations.mean(axis=0)), groups, np.array([0, 40]))
    other_test = np.r_[0, np.linspace(0.06, 1, 1999)]
    p_values = shuffles.p_values(lambda _: sample, range(2000), 0, at_least=other_test)
    assert stats.false_discovery_control(p_values)[0] < 0.02
    np.testing.assert_array_equal(p_values[1:], other_test[1:])


@pytest.mark.parametrize("sizes", [(40, 40), (15, 200)])
def test_the_effect_is_unbiased_and_its_interval_covers(sizes):
    rng = np.random.default_rng(0)
    means, groups = np.array([[1.0, 0.0, 0, 0, 0, 0], [0.5, 0.8, 0, 0, 0, 0]]), np.repeat([0, 1], sizes)
    truth = np.sum((means[0] - means[1]) ** 2) / np.sum(means.sum(axis=0) ** 2)
    units, tokens = np.arange(len(groups)), rng.integers(1, 5, len(groups))
    results = [effect(rng.normal(means[groups], 0.6), units, groups, tokens, 0.9)[:3] for _ in range(400)]
    change, lower, upper = np.array(results).T
    assert change.mean() == pytest.approx(truth, abs=4 * stats.sem(change))
    assert np.mean((lower < truth) & (truth < upper)) == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 400))


@given(st.integers(0, 100), st.integers(2, 4))
def test_the_effect_ignores_the_names_of_groups_and_the_order_of_units(seed, n_groups):
    rng = np.random.default_rng(seed)
    uses, groups, sizes = rng.normal(1, 1, (24, 3)), np.arange(24) % n_groups, rng.integers(1, 9, 24)
    order = rng.permutation(24)
    shuffled = effect(uses[order], np.arange(24), 10 - groups[order], sizes[order], 0.9)
    assert shuffled == pytest.approx(effect(uses, np.arange(24), groups, sizes, 0.9), abs=1e-5)


def test_neighbours_follow_the_word_from_group_to_group(planted):
    table = planted.neighbours("t2w3", by="era", n=5)
    assert table.index.names == ["era", "neighbour"]
    assert set(table.loc["early"].index.str[:2]) == {"t2"}
    assert set(table.loc["late"].index.str[:2]) == {"t3"}
    assert ((table["lower"] < table["cosine"]) & (table["cosine"] < table["upper"])).all()
    assert table["p_top"].mean() < 0.9  # a topic's twenty words are equally good neighbours
    assert planted.neighbours("t0w3", by="era", n=19)["p_top"].mean() > 0.9
    unchanged = planted.neighbours("t0w3", by=np.arange(240) < 30, n=5)
    assert set(unchanged.index.get_level_values(1).str[:2]) == {"t0"}
    widths = (unchanged["upper"] - unchanged["lower"]).groupby(level=0).mean()
    assert widths[True] > 2 * widths[False]


def test_an_axis_orders_the_words_and_its_intervals_cover(planted):
    ends = ["t0w0", "t0w1"], ["t1w0", "t1w1"]
    table = planted.axis(*ends, words=["t1w5", "t0w5", "t4w5"])
    assert (
        table["upper"]["t1w5"] < -0.5 < table["lower"]["t4w5"] < table["upper"]["t4w5"] < 0.5 < table["lower"]["t0w5"]
    )
    assert list(table.index) == ["t1w5", "t0w5", "t4w5"]
    np.testing.assert_allclose(planted.axis(*ends[::-1], words=table.index)["lower"], -table["upper"], atol=1e-5)

    whole = planted.axis(*ends)
    assert set(whole.index[:20].str[:2]) == {"t0"}
    alike = whole[whole.index.str.match("t[45]")]  # the words of a topic have the same true score
    truth = alike["score"].groupby(alike.index.str[:2]).transform("mean")
    assert truth.between(alike["lower"], alike["upper"]).sum() >= stats.binom.ppf(0.001, len(alike), 0.9)
    assert (alike["upper"] - alike["lower"]).mean() < 3 * 3.3 * (alike["score"] - truth).std()


def test_what_is_left_out_is_reported(planted):
    era = planted.corpus.metadata["era"].mask(np.arange(240) < 3)
    with pytest.warns(ppl.DataWarning, match="without a group"):
        table = planted.changes(era, words=["bank"])
    assert table["tokens"]["bank"] == planted.corpus.select(planted.corpus.ids[3:]).counts["bank"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.changes("era", unit="era"), "finer `unit`"),
        (lambda fit: fit.changes(None), "`by` must be"),
        (lambda fit: fit.changes(["a"] * 240), "needs two"),
        (lambda fit: fit.changes("era", min_count=10**6), "Lower `min_count`"),
        (lambda fit: fit.changes("era", words=[]), "at least one"),
        (lambda fit: fit.changes("era", words=["bnak"]), "bank"),
        (lambda fit: fit.changes("era", prob=90), "`prob`"),
        (lambda fit: fit.neighbours("bank", "era", min_count=10**6), "Lower `min_count`"),
        (lambda fit: fit.neighbours("bank", "era", prob=90), "`prob`"),
        (lambda fit: fit.axis(["bank"], ["bank", "t0w0"]), "both ends"),
        (lambda fit: fit.axis(["bank"], []), "at least one"),
    ],
)
def test_a_slip_gets_a_message(planted, call, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        call(planted)
