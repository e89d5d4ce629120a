"""The topic table, documents' topics and passages: against the truth, on shuffled text, and between seeds."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import ppl_models as ppl
from ppl_models.core.labels import largest
from ppl_models.mmsg.answers.stability import similarities


def true_topic(words):
    """A simulated word is "t2w5", of topic 2."""
    return next(word[:2] for word in words if word != "bank")


def shuffled(corpus):
    documents = list(corpus)
    words = np.random.default_rng(0).permutation(np.concatenate(documents))
    return ppl.Corpus([part.tolist() for part in np.split(words, np.cumsum([len(d) for d in documents])[:-1])])


@pytest.mark.parametrize("model", ["MMSGTopicModel", "MMSG"])
@pytest.mark.parametrize("chain", [0, 1])
def test_the_tables_agree_with_each_other(grid, model, chain):
    fit = grid[model]
    table = fit.topic_table(4, chain=chain)
    assert list(table) == ["share", "words", "coherence", "stability", "name"]
    assert table.loc[3, "words"] == list(fit.top_words(3, 4, "distinctiveness", chain=chain).index)
    pd.testing.assert_series_equal(table["coherence"], fit.coherence(chain=chain))
    by_document = fit.document_topics(chain=chain)
    np.testing.assert_allclose(by_document.sum(axis=1), 1)
    np.testing.assert_allclose(by_document.mean(), table["share"])  # the documents are equally long
    np.testing.assert_allclose(fit.prevalence(by=[0] * len(fit.corpus), chain=chain)["share"], table["share"])


def test_true_topics_are_found_and_stable(topic_fit):
    table = topic_fit.topic_table(5).query("share > 0.05")
    assert {true_topic(words) for words in table["words"]} == {"t0", "t1", "t2", "t3"}
    assert table["stability"].median() > 0.9


def test_topics_of_shuffled_text_are_unstable(text):
    fit = ppl.MMSGTopicModel(topics=10, window=3).fit(shuffled(text.corpus))
    assert fit.topic_table()["stability"].max() < 0.5


def test_one_chain_has_a_stability_and_one_short_document_has_none(text):
    fit = ppl.MMSGTopicModel(topics=4, window=3).fit(text.corpus, ppl.Gibbs(2, 1, 1))
    assert fit.topic_table()["stability"].min() > 0.9
    fit = ppl.MMSGTopicModel(topics=2, window=3).fit(text.corpus.select(text.corpus.ids[:1]))
    assert fit.topic_table()["stability"].isna().all()
    assert "<table" in fit._repr_html_()


@given(st.integers(0, 1000))
def test_similarity_is_the_cosine_of_pearson_residuals(seed):
    rng = np.random.default_rng(seed)
    totals = rng.integers(20, 60, 9)
    own, other = (np.array([rng.multinomial(n, rng.dirichlet(np.ones(4))) for n in totals]).T for _ in range(2))
    frequency = totals / totals.sum()
    a, b = ((x / x.sum(axis=1, keepdims=True) - frequency) / np.sqrt(frequency) for x in (own, other))
    cosines = a @ b.T / np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
    np.testing.assert_allclose(similarities(sparse.csr_array(own), sparse.csr_array(other), totals), cosines, atol=1e-9)


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, np.nan, -np.inf, np.inf]), max_size=12), st.integers(1, 14))
def test_the_largest_are_those_of_a_stable_sort(scores, n):
    expected = sorted((i for i, score in enumerate(scores) if score > -np.inf), key=lambda i: -scores[i])
    assert largest(np.array(scores), n).tolist() == expected[:n]


@pytest.mark.parametrize("model", ["MMSGTopicModel", "MMSG"])
def test_new_documents_get_the_mean_of_their_tokens_topics(grid, text_split, model):
    expected = grid[model].token_topics(text_split[1]).groupby(level="document", sort=False).mean()
    np.testing.assert_allclose(grid[model].document_topics(text_split[1]), expected, atol=1e-6)


def test_documents_shares_are_those_of_their_true_topics(topic_fit):
    names = topic_fit.topic_table()["words"].map(true_topic)
    found = topic_fit.document_topics().T.groupby(names).sum().T
    true = [[np.mean([word.startswith(name) for word in words]) for name in found] for words in topic_fit.corpus]
    assert np.corrcoef(found.to_numpy().ravel(), np.ravel(true))[0, 1] > 0.97


def test_a_document_without_known_words_is_reported(topic_fit):
    with pytest.warns(ppl.DataWarning) as warnings:
        table = topic_fit.document_topics(ppl.Corpus({"known": ["bank", "t0w0"], "strange": ["zebra"]}))
    assert any("get NaN: 'strange'" in str(warning.message) for warning in warnings)
    assert table.sum(axis=1, skipna=False).tolist() == pytest.approx([1, np.nan], nan_ok=True)


def test_passages_quote_the_topic_from_different_documents(topic_fit):
    table = topic_fit.topic_table()
    topic = table["share"].idxmax()
    passages = topic_fit.passages(topic=topic, n=4)
    assert passages["document"].nunique() == 4
    words = dict(zip(topic_fit.corpus.ids, topic_fit.corpus, strict=True))
    for document, position, share, passage in passages.itertuples(index=False):
        assert passage.split("**")[1] == words[document][position]
        assert passage.count(true_topic(table.loc[topic, "words"])) >= 25
        assert 0.5 < share <= 1


def test_passages_never_overlap(topic_fit):
    passages = topic_fit.passages(topic_fit.topic_table()["share"].idxmax(), n=10_000)
    gaps = passages.sort_values("position").groupby("document")["position"].diff().dropna()
    assert len(gaps)
    assert gaps.min() > 30


def test_an_unused_topic_has_no_passages_and_no_stability():
    fit = ppl.MMSGTopicModel(topics=9, window=1).fit(ppl.Corpus([["a", "b", "a"], ["b", "c"]]), ppl.Gibbs(2, 1, 2))
    table = fit.topic_table()
    unused = table["share"].idxmin()
    assert np.isnan(table.loc[unused, "stability"])
    assert fit.passages(unused).empty


def test_no_table_of_tokens_by_topics_is_made():
    corpus = ppl.simulate_corpus(100, 1000).corpus
    fit = ppl.MMSGTopicModel(200, 2, 0.1, 0.1, 1.0).fit(corpus, ppl.Gibbs(1, 1, 2))
    fit.topic_table()  # loads the compiled kernels
    tracemalloc.start()
    fit.topic_table(), fit.document_topics(), fit.document_topics(corpus), fit.passages(0), fit.prevalence("group")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < corpus.n_tokens * 200 * 4 / 2


def test_the_html_view_shows_the_main_topics_as_text(grid):
    words = grid["MMSG"].topic_table().nlargest(1, "share")["words"].iloc[0]
    assert ", ".join(words) in grid["MMSG"]._repr_html_()
    fit = ppl.MMSGTopicModel(topics=2, window=1).fit(ppl.Corpus([["<b>", "x"] * 9] * 2), ppl.Gibbs(2, 1, 2))
    assert "&lt;b&gt;" in fit._repr_html_()
    assert "<b>" not in fit._repr_html_()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda fit: fit.passages(10), KeyError, "Unknown topic 10"),
        (lambda fit: fit.passages(1, n=0), ValueError, "`n`"),
        (lambda fit: fit.topic_table(chain=7), KeyError, "Unknown chain"),
        (lambda fit: fit.document_topics(3), ppl.DataError, "a collection of documents"),
    ],
)
def test_slips_are_named(topic_fit, call, error, message):
    with pytest.raises(error, match=message):
        call(topic_fit)


@pytest.mark.slow
def test_topics_of_real_debates_come_back_with_another_seed_and_differ_by_side(real_data):
    corpus = ppl.read_corpus(real_data / "irish-budgets.csv.gz", text="text", stop_words="english")
    first, second = (ppl.MMSGTopicModel(topics=50).fit(corpus, seed=seed) for seed in (0, 1))
    table, other_words = first.topic_table(10), second.topic_table(10)["words"]
    shared = table["words"].map(lambda words: max(len(set(words) & set(other)) for other in other_words))
    assert (table["stability"] >= 0.75).sum() >= 8
    assert np.mean(shared >= 5) >= 0.75

    for fit in (first, second):  # it is the opposition that talks about Fianna Fáil
        shares = fit.prevalence("side", unit="speaker", adjust="year", topics=fit.topics_of("fáil").index[0])
        assert shares.loc["opposition", "lower"].item() > shares.loc["government", "upper"].item()
