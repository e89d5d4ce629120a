"""What the explorer's page holds. tests/test_explorer_browser.py checks what it shows."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl
from explorer_fits import IMAGE, MARKUP, content_of, markup_fit, speeches_fit
from ppl_models.explorer import content as gathering
from ppl_models.explorer.quotations import Quoter
from ppl_models.explorer.topics import place

BOUNDS = ["share", "lower", "upper"]


def close(expected):
    """The page keeps five digits."""
    return pytest.approx(np.asarray(expected, float), rel=1e-3, abs=1e-6, nan_ok=True)


def bounds(series):
    return np.array([series[name] for name in BOUNDS], float).T


def marked(quotations):
    return [f"{before}**{word}**{after}".strip("…") for _, before, word, after in quotations]


def columns_of(fit, *args, **kwargs):
    return content_of(fit.explore(*args, senses=0, **kwargs))["columns"]


@pytest.fixture(scope="module")
def fit():
    return speeches_fit()


@pytest.fixture(scope="module")
def page(fit):
    return fit.explore(["party", "year"], period=20, unit="speaker", words=["bank"], senses=1, title="Talk", chain=1)


@pytest.fixture(scope="module")
def content(page):
    return content_of(page)


def test_topics_are_those_of_the_calls(fit, content):
    table = fit.topic_table(12, chain=1)
    used = table[table["share"] > 0].sort_values("share", ascending=False, kind="stable")
    assert [topic["id"] for topic in content["topics"]] == used.index.tolist()
    for topic in content["topics"]:
        names = ["share", "coherence", "stability"]
        assert [topic[name] for name in names] == close(table.loc[topic["id"], names])
        assert topic["words"] == table.loc[topic["id"], "words"]
        assert marked(topic["passages"]) == fit.passages(topic["id"], chain=1)["passage"].tolist()


@pytest.mark.parametrize(("column", "by", "period"), [(0, "party", None), (1, "year", 20)])
def test_shares_are_those_of_the_calls(fit, content, column, by, period):
    prevalence = fit.prevalence(by, period=period, unit="speaker", chain=1)
    for topic in content["topics"]:
        assert bounds(topic["prevalence"][column]) == close(prevalence.xs(topic["id"], level="topic")[BOUNDS])
    shares = fit.senses("bank", by, period=period, unit="speaker").shares
    first, second = content["senses"][0]["shares"][column]
    assert bounds(first) == close(shares.xs(0, level="sense")[BOUNDS])
    assert bounds(second) == close(shares.xs(1, level="sense")[BOUNDS])


def test_senses_are_those_of_the_call(fit, content):
    bank, _chosen = content["senses"]
    for sense, row in zip(bank["senses"], fit.senses("bank").itertuples(), strict=True):
        assert [sense["share"], sense["tokens"], sense["stability"]] == close([row.share, row.tokens, row.stability])
        assert sense["words"] == row.words
        assert marked(sense["passages"]) == [passage for _, passage in row.examples]


def test_a_words_topics_have_their_shares_of_its_uses_and_its_neighbours_are_those_of_the_call(fit):
    words = content_of(fit.explore([], senses=0, chain=1))["words"]
    assert {entry["word"]: entry["tokens"] for entry in words} == fit.corpus.counts.to_dict()
    topics = pd.Series(fit.chains.assignments[1, -1], np.concatenate(list(fit.corpus)))
    for entry in words[::6]:
        shares = topics[entry["word"]].value_counts(normalize=True)
        assert entry["shares"] == close(shares[entry["topics"]])
        assert entry["shares"][0] == close(shares.max())
        nearest = fit.neighbours(entry["word"], ["all"] * 80, n=48)["cosine"]["all"]  # which weighs documents alike
        assert entry["cosines"] == pytest.approx(nearest[entry["neighbours"]].tolist(), abs=0.05)
        assert entry["cosines"] == pytest.approx(nearest[:12].tolist(), abs=0.05)


@pytest.mark.parametrize(
    ("kind", "period", "names"),
    [
        ("year", 10, ["1900s", "1910s"]),
        ("year", 1, ["1905", "1906"]),
        ("year", 20, ["1905 to 1919", "1920 to 1939"]),
        ("date", 0.25, ["2020 Q1", "2020 Q2"]),
        ("date", 1 / 12, ["Jan 2020", "Feb 2020"]),
        ("date", 1, ["2020", "2021"]),
    ],
)
def test_a_period_is_named_as_the_calendar_does(fit, kind, period, names):
    by = "year" if kind == "year" else pd.Series(pd.date_range("2020-01-09", periods=80, freq="9D"), name="date")
    assert columns_of(fit, by, period=period)[0]["periods"][:2] == names


def test_the_page_lists_no_stop_word_of_the_users_own():
    corpus = ppl.Corpus.from_texts(["the tax on tea, said Smithers"] * 6, stop_words=["the", "smithers"])
    assert content_of(ppl.MMSGTopicModel(2).fit(corpus).explore(senses=0))["stopWords"] == ["the"]


def test_the_default_page_chooses_columns_and_words_and_says_what_it_left_out(fit):
    page = fit.explore()
    content = content_of(page)
    assert [column["name"] for column in content["columns"]] == ["year", "party"]  # a speaker has under five
    assert [entry["word"] for entry in content["senses"]] == fit.corpus.vocabulary.tolist()
    assert [entry["word"] for entry in content["senses"] if len(entry["senses"]) > 1] == ["bank"]
    assert list(page.left_out) == content["leftOut"]
    for phrase in ("“file” is left out", "“country” is left out", "only by “year”"):
        assert phrase in " ".join(page.left_out)


def test_senses_go_to_frequent_content_words():
    words = np.repeat(["the", "1990", "bank", "party", "herewith"], [500, 300, 100, 40, 10])
    corpus = ppl.Corpus(np.random.default_rng(0).permutation(words).reshape(19, -1).tolist())
    fit = ppl.MMSGTopicModel(2).fit(corpus)
    page = fit.explore()
    assert [entry["word"] for entry in content_of(page)["senses"]] == ["bank", "party"]
    assert "senses for 2 of the 5 words" in page.left_out[0]
    chosen = content_of(fit.explore(words="party", senses=3))["senses"]
    assert [entry["word"] for entry in chosen] == ["party", "bank", "herewith", "the"]


def test_a_period_is_named_and_placed_by_the_years_that_it_has(content):
    year = content["columns"][1]
    assert (year["labels"][0], year["x"][0]) == ("1905 to 1919", 1912)
    assert (year["labels"][-1], year["x"][-1]) == ("1980 to 1984", 1982)
    assert (content["title"], content["unit"]) == ("Talk", "speaker")


DAYS = pd.date_range("2020-01-01", periods=80, freq="3D")


@pytest.mark.parametrize(
    ("values", "kind", "first", "missing"),
    [
        (DAYS, "date", "2020-01-01 to 2020-01-31", 0),
        (DAYS.tz_localize("Asia/Tokyo"), "date", "2020-01-01 to 2020-01-31", 0),
        (DAYS.strftime("%Y-%m-%d"), "date", "2020-01-01 to 2020-01-31", 0),
        (pd.date_range("2020-01-01", periods=80, freq="h"), "date", "2020-01-01", 0),
        (pd.date_range("2020-01-01", periods=80, freq="500ms"), "date", "2020-01-01 00:00:00", 0),
        (DAYS.to_period("Q"), "date", "2020-01-01", 0),
        (pd.array([2001, 2002, None, 2003] * 20, "Int64"), "number", "2001", 20),
        (np.arange(80) / 128, "number", "0 to 0.046875", 0),
        ([True, False] * 40, "category", "False", 0),
        ([1, "1", None, "b"] * 20, "category", "1", 20),
        (pd.Categorical(["high", "low"] * 40, ["low", "unused", "high"]), "category", "low", 0),
    ],
)
@pytest.mark.filterwarnings("ignore:Documents without a group")
def test_a_column_can_be_of_any_kind(fit, values, kind, first, missing):
    (column,) = columns_of(fit, pd.Series(values, name="when"))
    assert (column["name"], column["kind"], column["labels"][0], column["missing"]) == ("when", kind, first, missing)
    assert len(set(column["labels"])) == len(column["labels"])


def test_a_period_can_be_given_by_column(fit):
    age = pd.Series(np.arange(80), name="age")
    columns = columns_of(fit, ["year", age], period={"age": 40, "year": 50})
    assert [column["labels"] for column in columns] == [["1905 to 1949", "1950 to 1984"], ["0 to 39", "40 to 79"]]


def test_a_column_whose_groups_are_single_units_is_not_chosen(fit):
    assert [column["name"] for column in columns_of(fit, unit="speaker")] == ["year", "party"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "yeer"}, "yeer"),
        ({"by": "country"}, "a comparison needs two"),
        ({"by": "year", "period": 5000}, "Shorten `period`"),
        ({"by": "party", "period": 10}, "needs numbers or dates"),
        ({"period": {"party": 10}}, "names 'party'"),
        ({"by": DAYS, "period": 0.01}, "whole months"),
        ({"period": 0}, "period"),
        ({"by": [], "unit": "speaker"}, "`unit` is for comparing"),
        ({"unit": "author"}, "author"),
        ({"words": ["bnak"]}, "bnak"),
        ({"senses": -1}, "senses"),
        ({"senses": True}, "senses"),
        ({"title": 3}, "title"),
        ({"chain": 9}, "chain"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(fit, arguments, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        fit.explore(**arguments)


def test_a_large_page_is_cut_to_size_but_keeps_what_was_asked_for(fit, monkeypatch):
    rarest = fit.corpus.counts.idxmin()
    arguments = {"by": "speaker", "words": [rarest], "senses": 0}
    whole = fit.explore(**arguments)
    limit = len(whole.html) - 3000
    monkeypatch.setattr(gathering, "MOST_BYTES", limit)
    page = fit.explore(**arguments)
    content = content_of(page)
    assert len(page.html) <= limit
    assert rarest in [entry["word"] for entry in content["words"]]
    assert f"the {49 - len(content['words'])} rarest words" in " ".join(page.left_out)
    assert "smallest topics" in " ".join(page.left_out)
    assert "rarest" not in " ".join(whole.left_out)

    monkeypatch.setattr(gathering, "MOST_BYTES", 1_000_000)
    with pytest.raises(ppl.DataError, match="Ask for fewer"):
        fit.explore(**arguments)


def test_a_passage_is_cited_by_its_unit_and_the_pages_columns_alone(fit, content):
    topic = content["topics"][0]
    document = fit.passages(topic["id"], chain=1)["document"][0]
    party, year = fit.corpus.metadata.loc[document, ["party", "year"]]
    assert topic["passages"][0][0] == f"Document {document} · s{document // 4} · {party} · {year}"


def test_a_paragraphs_document_number_is_not_taken_for_a_quantity(fit):
    texts = [" ".join(words[:50]) + "\n\n" + " ".join(words[50:]) for words in fit.corpus]
    corpus = ppl.Corpus.from_texts(texts, fit.corpus.metadata[["year"]], paragraphs=True)
    paragraphs = fit.model.fit(corpus, fit.method)
    assert [column["name"] for column in columns_of(paragraphs)] == ["year"]


def test_passages_have_their_own_ids_and_do_not_repeat_and_a_surname_is_no_speaker(fit):
    speakers = np.arange(80) % 10
    metadata = {"id": 500 + np.arange(80), "speaker": list("abcdefghij") * 8, "surname": speakers.clip(1).astype(str)}
    corpus = ppl.Corpus([words[:20] for words in list(fit.corpus)[:40]] * 2, metadata)
    refit = fit.model.fit(corpus, fit.method)
    assert [column["name"] for column in content_of(refit.explore(senses=0))["columns"]] == ["speaker"]
    passages = content_of(refit.explore(by="speaker", unit="id", senses=0))["topics"][0]["passages"]
    assert all(re.fullmatch(r"5\d\d · [a-j]", cited) for cited, *_ in passages)
    assert len({"".join(parts) for _, *parts in passages}) == len(passages) == 5


def test_a_passages_own_asterisks_are_not_taken_for_the_mark(fit):
    parts = Quoter(fit.corpus, [])(0, "a **big** old **Bank** with 2**3", "bank")
    assert parts == ["Document 0", "…a **big** old ", "Bank", " with 2**3…"]


def test_no_text_of_the_users_is_in_the_html():
    page = markup_fit().explore(senses=0, title=IMAGE)
    content = content_of(page)
    assert set(MARKUP) <= {entry["word"] for entry in content["words"]}
    assert content["title"] == IMAGE
    assert "onerror" not in page.html


def test_the_file_and_the_notebook_get_the_same_page(page, tmp_path):
    page.save(tmp_path / "corpus.html")
    assert (tmp_path / "corpus.html").read_bytes().decode() == page.html
    assert html.unescape(re.search('srcdoc="([^"]*)"', page._repr_html_())[1]) == page.html
    assert len(repr(page)) < 200


def test_a_fit_of_one_topic_one_chain_and_one_document_has_a_page():
    corpus = ppl.Corpus([[1, 2, 3, 1, 2]])
    fit = ppl.MMSGTopicModel(topics=1, window=3).fit(corpus, ppl.Gibbs(2, 1, 1))
    content = content_of(fit.explore())
    (topic,) = content["topics"]
    assert (topic["share"], topic["stability"], content["columns"]) == (1, None, [])


def test_progress_follows_the_method(fit, capsys):
    for progress in (True, False):
        method = ppl.Gibbs(2, 1, 1, progress=progress)
        brief = fit.model.fit(fit.corpus, method)
        capsys.readouterr()
        brief.explore([], senses=0)
        assert ("Topic table" in capsys.readouterr().err) == progress


def test_the_map_keeps_like_topics_together():
    rng = np.random.default_rng(0)
    family = np.repeat(np.arange(6), 10)
    vectors = rng.normal(size=(6, 30))[family] + 0.5 * rng.normal(size=(60, 30))
    places = place(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    nearest = np.argsort(distances, axis=1)[:, 1:6]
    assert np.all(family[nearest] == family[:, None])


@pytest.fixture(scope="module")
def patients(fit):
    """Two notes on each of 40 patients. One has a rare diagnosis, and one a salary far above the others'."""
    rng, patient = np.random.default_rng(0), np.arange(80) // 2
    metadata = {
        "diagnosis": np.where(patient == 7, "SECRET rare", np.where(patient % 2, "flu", "gout")),
        "speaker": [f"SECRET patient {i}" for i in patient],
        "id": [f"SECRET note {i}" for i in range(80)],
        "salary": np.r_[rng.integers(2000, 6000, 39) * 10 + 3, 91_233][patient],
        "seen": pd.Timestamp("2020-01-03") + pd.to_timedelta(7 * patient * 9, "D"),
    }
    return fit.model.fit(ppl.Corpus(list(fit.corpus), metadata), fit.method)


def citations(content):
    senses = [sense for word in content["senses"] for sense in word["senses"]]
    return {cited for entry in content["topics"] + senses for cited, *_ in entry["passages"]}


def test_a_page_without_arguments_gives_no_documents_value_away(patients):
    page = patients.explore(senses=2)
    content, metadata = content_of(page), patients.corpus.metadata
    assert all(re.fullmatch(r"Document \d+", cited) for cited in citations(content))
    assert "SECRET" not in json.dumps(content)
    labels = {column["name"]: column["labels"] for column in content["columns"]}
    assert labels["diagnosis"] == ["flu", "gout"]
    assert all(re.fullmatch(r"\d\d000 to \d\d999", label) for label in labels["salary"])
    assert all(re.fullmatch(r"\d{4}-01-01 to \d{4}-12-31", label) for label in labels["seen"])
    assert not any(str(salary) in json.dumps(content["columns"]) for salary in metadata["salary"])
    assert "The charts by “diagnosis” leave out 2 documents" in " ".join(page.left_out)


def test_a_page_cites_the_columns_that_were_named_and_no_other(patients):
    for options, cited in (
        ({"by": "diagnosis"}, r"Document \d+ · (flu|gout|SECRET rare)"),
        ({"unit": "speaker"}, r"Document \d+ · SECRET patient \d+"),
        ({"period": 2}, r"Document \d+"),
        ({"period": {"salary": 10_000}}, r"Document \d+ · salary \d+"),
    ):
        assert all(re.fullmatch(cited, x) for x in citations(content_of(patients.explore(senses=0, **options))))


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")
@pytest.mark.parametrize("padding", ["paragraphs", "empty documents"])
def test_neither_paragraphs_nor_empty_documents_make_a_group_of_one_text(fit, padding):
    documents, is_rare = list(fit.corpus), np.arange(len(fit.corpus)) < 6
    metadata = {"diagnosis": np.where(is_rare, "rare", np.resize(["flu", "gout"], len(documents)))}
    if padding == "paragraphs":
        metadata["document"] = np.where(is_rare, 0, np.arange(len(documents)))
    else:
        documents[1:6] = [[]] * 5
    (column,) = content_of(fit.model.fit(ppl.Corpus(documents, metadata), fit.method).explore(senses=0))["columns"]
    assert column["labels"] == ["flu", "gout"]
