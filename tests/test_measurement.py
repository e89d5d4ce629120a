"""Topics as measures: pooled draws, keywords, and their regression on metadata."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ppl_models as ppl
from ppl_inference.windows import Windows
from ppl_models.mmsg.answers.topic_effects import effect_table, formula_groups
from ppl_models.mmsg.mixture import TopicCounts, token_shares

KEYWORDS = {"rivers": ["t1w3", "t1w4"], "money": ["t0w5"]}


@pytest.fixture(scope="module")
def named(text):
    return ppl.MMSGTopicModel(4, 3, keywords=KEYWORDS).fit(text.corpus)


def effects(shares, formula, metadata, unit=None):
    unit = np.arange(len(shares)) if unit is None else unit
    return effect_table(pd.DataFrame(shares), None, formula, pd.DataFrame(metadata), [unit], 0.9)


@given(st.integers(0, 99), st.integers(1, 6), st.integers(1, 40))
def test_pooled_counts_are_the_mean_of_each_draws(seed, radius, n_draws):
    rng = np.random.default_rng(seed)
    text = Windows(rng.integers(5, size=20, dtype=np.int32), np.array([0, 1, 1, 12, 20]), radius, 5)
    draws = rng.integers(3, size=(n_draws, 20))
    pooled, each = TopicCounts.of_shares(text, token_shares(draws, 3)), [TopicCounts.of(text, z, 3) for z in draws]
    for name in ("inputs", "contexts"):
        mean = np.mean([getattr(counts, name).toarray() for counts in each], axis=0)
        np.testing.assert_allclose(getattr(pooled, name).toarray(), mean, atol=1e-4)


@pytest.mark.parametrize("documents", [20, 60, 300])
@pytest.mark.parametrize("topics", [3, 20])
def test_no_topic_of_shuffled_text_is_stable(documents, topics):
    frequency = 1 / np.arange(1, 401)
    words = np.random.default_rng(documents).choice(400, (documents, 40), p=frequency / frequency.sum())
    fit = ppl.MMSGTopicModel(topics).fit(ppl.Corpus(words.astype(str)))
    assert fit.topic_table()["stability"].max() < 0.5


@pytest.mark.parametrize("start", ["auto", "random"])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_keywords_name_and_number_their_topics(named, seed, start):
    fit = named.model.fit(named.corpus, ppl.Gibbs(start=start), seed=seed)
    assert list(fit.topic_table()["name"].iloc[:2]) == ["rivers", "money"]
    for name, prefix in (("rivers", "t1"), ("money", "t0")):
        assert {word[:2] for word in fit.top_words(name, 10).index} <= {prefix, "ba"}
    pd.testing.assert_frame_equal(fit.prevalence("group", topics="money"), fit.prevalence("group", topics=1))


@pytest.mark.parametrize("start", ["auto", "random"])
@pytest.mark.parametrize("seed", [0, 1])
def test_two_names_for_one_theme_both_stay_on_it_though_another_theme_then_lacks_a_topic(text, seed, start):
    keywords = {"streams": ["t1w0", "t1w1", "t1w2"], "shores": ["t1w3", "t1w4", "t1w5"]}
    fit = ppl.MMSGTopicModel(4, 3, keywords=keywords).fit(text.corpus, ppl.Gibbs(start=start), seed=seed)
    for name, own in keywords.items():
        for chain in (None, 0, 1):
            assert {word[:2] for word in fit.top_words(name, 6, chain=chain).index} <= {"t1", "ba"}
        assert all(fit.topics_of(word).index[0] == list(keywords).index(name) for word in own)


def test_plots_take_a_topics_name(named):
    shares, effects = named.prevalence("group"), named.topic_effects("~ group")
    assert [text.get_text() for text in ppl.plots.topic_effects(effects, topics=["money"]).get_yticklabels()] == [
        "money"
    ]
    by_name, by_number = (ppl.plots.prevalence(shares, topic).lines[0].get_ydata() for topic in ("money", 1))
    np.testing.assert_array_equal(by_name, by_number)
    with pytest.raises(KeyError, match="Unknown topic 'monet'"):
        ppl.plots.prevalence(shares, ["monet"])


def test_a_formulas_group_is_the_unit_by_default():
    rng, speaker = np.random.default_rng(0), np.arange(200) // 10
    shares = pd.DataFrame(rng.normal(size=(20, 400))[speaker] + rng.normal(size=(200, 400)))
    metadata = pd.DataFrame({"speaker": speaker, "treated": speaker % 2})
    formula = "~ treated + (1|speaker)"
    table = effect_table(shares, None, formula, metadata, [np.arange(200), *formula_groups(formula, metadata)], 0.9)
    assert (table["p_value"] < 0.1).mean() == pytest.approx(0.1, abs=0.045)  # three standard errors


def test_keywords_do_not_make_noise_stable():
    corpus = ppl.Corpus(np.random.default_rng(0).choice([f"w{i}" for i in range(150)], (100, 100)))
    fit = ppl.MMSGTopicModel(4, keywords={"any": ["w1", "w2", "w3"]}).fit(corpus)
    assert fit.topic_table()["stability"].max() < 0.5


def test_a_keyword_that_the_corpus_lacks_is_named(text):
    with pytest.warns(ppl.DataWarning, match="'zebra'.* of 'rivers'"):
        ppl.MMSGTopicModel(4, keywords={"rivers": ["T1W3", "zebra"]}).fit(text.corpus, ppl.Gibbs(1, 1, 1))
    with pytest.raises(ppl.DataError, match="no others"):
        ppl.MMSGTopicModel(4, keywords={"rivers": ["zebra"]}).fit(text.corpus)


@pytest.mark.parametrize("keywords", [["oil"], {"energy": []}, {0: ["oil"]}, dict.fromkeys("abc", ("oil",))])
def test_malformed_keywords_are_refused(keywords):
    with pytest.raises((TypeError, ValueError), match="`keywords`"):
        ppl.MMSGTopicModel(2, keywords=keywords)


def test_raw_text_is_read_as_the_training_text_was(text):
    corpus = ppl.Corpus.from_texts(map(" ".join, text.corpus))
    shares = (
        ppl.MMSGTopicModel(4, 3, keywords=KEYWORDS)
        .fit(corpus)
        .document_topics(["T1W0, t1w1; t1w2 t1w5.", "t0w0 t0w1 t0w2"])
    )
    assert list(shares.idxmax(axis=1)) == [0, 1]


def test_a_planted_effect_is_found_by_two_seeds(named):
    tables = [fit.topic_effects("~ group") for fit in (named, named.model.fit(named.corpus, seed=1))]
    for table in tables:
        table = table.droplevel("term")
        np.testing.assert_allclose(table["effect"], [0.3, -0.3, 0, 0], atol=0.09)  # a standard error is 0.03
        assert list(table["q_value"] < 0.01) == [True, True, False, False]
    np.testing.assert_allclose(tables[0]["effect"].iloc[:2], tables[1]["effect"].iloc[:2], atol=0.005)
    ax = ppl.plots.topic_effects(tables[0], topics=named.topic_table())
    assert any("rivers" in label.get_text() for label in ax.get_yticklabels())


def test_the_regression_is_least_squares_with_the_jackknifes_errors():
    rng = np.random.default_rng(0)
    x, unit, shares = rng.normal(50, 9, (60, 2)), np.arange(60) // 3, rng.dirichlet(np.ones(2), 60)
    centred = x - x.mean(axis=0)
    design = np.c_[centred, centred.prod(axis=1), np.ones(60)]
    slopes = np.linalg.lstsq(design, shares[:, 0])[0][:3]
    without = np.array([np.linalg.lstsq(design[unit != u], shares[unit != u, 0])[0][:3] for u in range(20)])
    errors = np.sqrt(19 / 20 * np.sum((without - slopes) ** 2, axis=0))
    table = effects(shares, "~ a * b", {"a": x[:, 0], "b": x[:, 1]}, unit).loc[0]
    np.testing.assert_allclose(table["effect"], slopes, rtol=1e-6)
    quantiles = (table["upper"] - table["effect"]) / errors
    assert quantiles.between(stats.t.ppf(0.95, 19), stats.t.ppf(0.95, 3)).all()  # Satterthwaite's are under 19


@pytest.mark.parametrize("formula", ["~ treated", "~ treated + s(year)", "~ treated + (1|site)"])
def test_a_treatment_without_an_effect_is_rejected_at_the_nominal_rate(formula):
    rng, unit = np.random.default_rng(0), np.arange(400) // 10
    year, site = rng.uniform(0, 6, 400), rng.integers(12, size=400)
    shares = rng.normal(size=(40, 1000))[unit] + rng.normal(size=(400, 1000))
    metadata = {"treated": unit % 2, "year": year, "site": site}
    by_unit, by_document = (effects(shares, formula, metadata, u).xs("treated", level="term") for u in (unit, None))
    assert 0.07 < np.mean(by_unit["p_value"] < 0.1) < 0.13  # the standard error is 0.01
    assert np.mean(by_document["p_value"] < 0.1) > 0.3


def test_a_smooth_removes_a_confounder_that_a_line_leaves():
    rng = np.random.default_rng(0)
    year = rng.uniform(-2, 2, 600)
    metadata = {"year": year, "treated": 1.0 * (rng.random(600) < 0.1 + year**2 / 5)}
    shares = (year**2 / 10 + rng.normal(0, 0.05, 600))[:, None]
    line, smooth = (effects(shares, f"~ treated + {x}", metadata).loc[0, "treated"] for x in ("year", "s(year)"))
    assert line["effect"] > 0.08 > 0.012 > abs(smooth["effect"])


def test_terms_that_the_data_cannot_tell_apart_are_refused():
    shares, x = np.random.default_rng(0).random((30, 2)), np.arange(30.0)
    with pytest.raises(ppl.DataError, match="follows from the other terms"):
        effects(shares, "~ x + twice", {"x": x, "twice": 2 * x})
    with pytest.warns(ppl.DataWarning, match="left out"):
        effects(shares, "~ x", {"x": np.r_[x[1:], np.nan]})
    with pytest.raises(ppl.DataError, match="three documents or units"):
        effects(shares, "~ x", {"x": x}, np.zeros(30, int))


def taxing_corpus(**options):
    text = "Tax taxes taxation and syntax, {}. Health care and caring for women or a woman"
    return ppl.Corpus.from_texts([text.format(i) for i in range(6)], **options)


def matched(keywords, corpus):
    fit = ppl.MMSGTopicModel(3, 2, keywords=keywords).fit(corpus, ppl.Gibbs(1, 1, 1))
    return set(corpus.vocabulary[fit.chains.keywords["a"]])


@pytest.mark.filterwarnings("error:The corpus lacks")
@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"a": ["tax*"]}, {"tax", "taxes", "taxation"}),
        ({"a": "*TAX"}, {"tax", "syntax"}),
        ({"a": ["wom?n", "Health c*"]}, {"woman", "women", "health_care"}),
        (pd.Series(["tax", "caring", "taxes"], ["a", "b", "a"]), {"tax", "taxes"}),
        (pd.Series([["tax"], ["taxes", "syntax"]], ["a", "a"]), {"tax", "taxes", "syntax"}),
    ],
)
def test_every_keyword_counts_and_every_word_that_one_matches(keywords, words):
    assert matched(keywords, taxing_corpus(phrases=["health care"])) == words


@pytest.mark.parametrize("words", [{"direct": ["tax"], "other": ["duty"]}, {"tax": 2}, pd.DataFrame({"tax": ["duty"]})])
def test_nested_keywords_and_stop_words_with_wildcards_are_refused(words):
    with pytest.raises(ppl.DataError, match="'a' has a table or a dict"):
        ppl.MMSGTopicModel(2, keywords={"a": words})
    with pytest.raises(ppl.DataError, match="no wildcards"):
        taxing_corpus(stop_words=["tax*"])


@pytest.mark.filterwarnings("error:The corpus lacks")
def test_keywords_go_through_the_corpuss_own_tokenizer_even_for_the_refits_of_a_saved_fit(tmp_path):
    corpus = taxing_corpus(tokenizer=lambda text: [word[:3].upper() for word in text.split()])
    assert matched({"a": ["taxation", "caring"]}, corpus) == {"TAX", "CAR"}
    fit = ppl.MMSG(3, 2, 2, keywords={"a": ["taxation"]}).fit(corpus, ppl.Gibbs(1, 1, 1))
    fit.save(tmp_path / "fit.npz")
    for again in (fit, ppl.load(tmp_path / "fit.npz")):
        pd.testing.assert_frame_equal(again.topics_of("TAX"), fit.topics_of("TAX"))
        assert len(again.vectors.most_similar("TAX", n=2, uncertainty="restarts", refits=2)) == 2


def test_a_vocabulary_of_one_word_is_named():
    with pytest.raises(ppl.DataError, match="vocabulary has only the word 'a'"):
        ppl.MMSGTopicModel(2, 1).fit(ppl.Corpus([["a"] * 4] * 3), ppl.Gibbs(1, 1, 2)).topic_table()
