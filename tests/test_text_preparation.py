"""Spelling, phrases, stop lists and paragraphs, and the files that texts come in."""

import json
import textwrap
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_models as ppl
from ppl_models.data.corpus import known_words, passage, token_covariates

pytestmark = pytest.mark.filterwarnings("error::ppl_models.DataWarning")


def words(text, **options):
    (document,) = ppl.Corpus.from_texts([text], min_count=1, **options)
    return document


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("health_care is _good_", ["health_care", "is", "good"]),
        ("\ufb01eld fi\u00adeld \uff26ield", ["field"] * 3),
        ("see https://t.co/x, (www.a.org/b) or a.b@c.org", ["see", "or"]),
        ("tea &amp; jam &amp;amp; don&#39;t caf&eacute;<br />R&D;", ["tea", "jam", "don't", "café", "r", "d"]),
        ("if 0<p and x=1 then y>0", ["if", "0", "p", "and", "x", "1", "then", "y", "0"]),
        ("<li>see pic.twitter.com/Ab1 bit.ly/x</li> meet@5.30 AT&amp;T;", ["see", "meet", "5.30", "at", "t"]),
        ("a<b and c>d @home", ["a", "b", "and", "c", "d", "home"]),
    ],
)
def test_one_word_has_one_spelling_and_links_have_none(text, expected):
    assert words(text) == expected


def test_passages_keep_entities_and_mark_a_whole_phrase():
    text = "Tea &amp; jam, &quot;Health  care&quot; now"
    corpus = ppl.Corpus.from_texts([text], min_count=1, phrases=["health care"])
    assert passage(corpus, 2, 5)[1] == "Tea &amp; jam, &quot;**Health care**&quot; now"


def test_listed_phrases_join_before_stop_words_go_and_never_across_punctuation():
    text = "The Secretary of State, U.S. health-care reform. Good health. Care for health care"
    phrases = ["secretary of state", "Health care", ("health", "care", "reform")]
    expected = ["secretary_of_state", "u.s.", "health_care_reform", "good", "health", "care", "health_care"]
    assert words(text, phrases=phrases, stop_words="english") == expected
    with pytest.warns(ppl.DataWarning, match="'new_york' occur fewer"):
        words(text, phrases=["new york"])


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=8), min_size=1, max_size=4))
def test_joining_loses_no_token_and_leaves_no_pair(documents):
    documents = [*documents, list("ab")]
    corpus = ppl.Corpus(documents, phrases=["a b"], tags=documents)
    assert [" ".join(tokens) for tokens in corpus] == [" ".join(x).replace("a b", "a_b") for x in documents]
    before = [tag for tokens in corpus for tag in ["<start>", *(token[-1] for token in tokens[:-1])]]
    assert token_covariates(corpus, [])["previous_tag"].tolist() == before


@pytest.mark.parametrize("seed", [0, 1])
def test_planted_phrases_are_found_and_none_in_shuffled_text(seed):
    rng = np.random.default_rng(seed)
    units = [f"w{i}" for i in range(300)] + ["health care", "health", "care", "new york city"]
    weights = np.r_[1 / np.arange(1, 301), [0.03] * 4]
    documents = [" ".join(rng.choice(units, 100, p=weights / weights.sum())).split() for _ in range(100)]
    corpus = ppl.Corpus(documents, phrases=True)
    assert set(corpus.phrases) == {"health care", "new york city"}
    assert list(ppl.Corpus(documents, phrases=corpus.phrases)) == list(corpus)
    assert ppl.Corpus([rng.permutation(tokens) for tokens in documents], phrases=True).phrases == []
    with pytest.warns(ppl.DataWarning) as caught:
        known_words(ppl.Corpus(documents), corpus.vocabulary)
    assert "the same `phrases=`" in str(caught[-1].message)


def test_stop_lists_by_language_and_only_when_asked_for():
    text = "We're sure that the world won, and they didn't work"
    assert words(text, stop_words="English") == ["sure", "world", "won", "work"]
    assert words("Der Hund und die Katze", stop_words="de") == ["hund", "katze"]
    corpus = ppl.Corpus.from_texts([text], min_count=1)
    assert corpus.n_tokens == 10
    assert "`stop_words='english'`" in corpus.summary()["stop words"]
    assert "stop words" not in ppl.Corpus.from_texts([text], None, 1, "english").summary()
    with pytest.raises(ppl.DataError, match="The languages are"):
        words(text, stop_words="the")


def test_a_stop_word_of_two_words_is_named_unless_it_is_a_phrase():
    with pytest.warns(ppl.DataWarning, match="'United States' are several words"):
        words("the United States", stop_words=["United States"])
    assert words("the United States", stop_words=["United States"], phrases=["united states"]) == ["the"]


def test_paragraphs_keep_their_texts_metadata():
    texts = pd.Series({"b": "One\nline.\n\nTwo.", "a": "Three.\nFour."})
    corpus = ppl.Corpus.from_texts(texts, {"year": pd.Series({"a": 1, "b": 2})}, 1, paragraphs=True)
    assert list(corpus) == [["one", "line"], ["two"], ["three"], ["four"]]
    assert list(corpus.ids) == [("b", 0), ("b", 1), ("a", 0), ("a", 1)]
    assert corpus.metadata.to_dict("list") == {"year": [2, 2, 1, 1], "document": ["b", "b", "a", "a"]}


def test_a_hard_wrapped_book_is_named(tmp_path):
    sentence = "It was a long day on the river, and nobody aboard had much to say. "
    (path := tmp_path / "book.txt").write_text("\n\n".join(textwrap.fill(sentence * n, 72) for n in range(3, 9)))
    with pytest.warns(ppl.DataWarning, match="`paragraphs=True`"):
        ppl.read_corpus(path)
    assert [len(tokens) for tokens in ppl.read_corpus(path, paragraphs=True)] == [15 * n for n in range(3, 9)]
    assert len(ppl.read_corpus(path, paragraphs=False)) > 30
    path.write_text(f"{sentence}\n" * 30)
    assert len(ppl.read_corpus(path)) == 30


POSTS = pd.DataFrame({"body": ["Tax; cut", "tax, bill"], "year": [1990, 2000]})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", POSTS.to_json(orient="records", indent=2)),
        ("a.json", POSTS.to_json()),
        ("a.json", POSTS.to_json(orient="index")),
        ("a.json", POSTS.to_json(orient="records", lines=True)),
        ("a.json", json.dumps({"posts": POSTS.to_dict("records"), "next": None})),
        ("a.txt", POSTS.to_json(orient="records", lines=True)),
        ("a.txt", POSTS.to_csv(sep="\t", index=False)),
        ("a.dat", POSTS.to_csv()),
    ],
)
def test_text_names_a_column_whatever_the_extension(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    corpus = ppl.read_corpus(tmp_path / name, 1, text="body")
    assert list(corpus) == [["tax", "cut"], ["tax", "bill"]]
    assert corpus.metadata.to_dict("list") == {"year": [1990, 2000]}


def test_an_argument_that_a_layout_cannot_use_is_refused(tmp_path):
    (path := tmp_path / "a.txt").write_text(POSTS.to_csv(sep="\t", index=False))
    with pytest.warns(ppl.DataWarning, match="looks like a table"):
        ppl.read_corpus(path, 1)
    for source, options in (
        (path, {"decimal": ","}),
        (tmp_path, {"text": "body"}),
        (tmp_path / "a.json", {"sep": ";"}),
    ):
        with pytest.raises(ValueError, match=f"no use for `{next(iter(options))}=`"):
            ppl.read_corpus(source, 1, **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text\ntax; cut\ntax; bill\n"),
        ("a.csv", 'text\n"tax, cut"\ntax; | bill\n'),
        ("a.tsv", 'text\tn\n"tax\n\tcut"\t1\ntax bill\t2\n'),
        ("a.jsonl", '{"text": "tax cut \\ud83d", "by": "\\ud83d"}\n{"text": "tax bill", "by": "x"}\n'),
        ("a.txt", "tax \x7f\x7f\x7f cut\x0c\n\x7f\x01tax bill\n"),
    ],
)
def test_ordinary_files_are_read(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert list(ppl.read_corpus(tmp_path / name, 1)) == [["tax", "cut"], ["tax", "bill"]]


def test_one_unspaced_document_does_not_stop_the_rest():
    with pytest.warns(ppl.DataWarning, match="documents 2 are in a script"):
        assert len(ppl.Corpus.from_texts(["a b", "a c", "我喜欢吃苹果"], min_count=1)) == 3


def test_a_folder_gives_one_warning(tmp_path):
    for i in range(3):
        (tmp_path / f"{i}.txt").write_bytes("Un café très léger, à côté de la fenêtre.".encode("cp1252"))
    with pytest.warns(ppl.DataWarning, match="'0.txt', '1.txt', '2.txt' in") as caught:
        assert "côté" in ppl.read_corpus(tmp_path, 1).vocabulary
    assert len(caught) == 1


def test_a_treebank_is_judged_by_its_tags(tmp_path):
    tokens = [("R", "NOUN"), ("&", "CCONJ"), ("-LRB-", "PUNCT"), ("%", "SYM"), ("-", "PUNCT"), ("-", "SYM"), ("!", "_")]
    content = "".join(f"{i}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for i, (word, tag) in enumerate(tokens, 1))
    for name in ("dev.conll", "train.conllu", "README.md", "train.txt"):
        (tmp_path / name).write_text(content)
    assert list(ppl.read_corpus(tmp_path / "dev.conll", 1)) == [["r", "&", "%", "-"]]
    with pytest.warns(ppl.DataWarning, match="README"):
        assert list(ppl.read_corpus(tmp_path, 1)) == [["r", "&", "%", "-"]] * 2


def test_an_open_tag_takes_no_time():
    began = time.process_time()
    assert len(words("<a " + "x=1 " * 20_000)) == 40_001
    assert time.process_time() - began < 3


@pytest.mark.parametrize(
    "write",
    [
        lambda table, path: table.to_csv(path / "a.tsv", sep="\t"),
        lambda table, path: table.to_parquet(path / "a.parquet"),
        lambda table, path: table.assign(text=table["text"].str.split()).to_parquet(path / "a.parquet"),
        lambda table, path: table.to_excel(path / "a.xlsx"),
        lambda table, path: table.to_json(path / "a.json", date_format="iso"),
        lambda table, path: table.to_json(path / "a.json", orient="split", date_format="iso"),
    ],
)
def test_a_frame_of_texts_keeps_its_lines_its_ids_and_its_dates(tmp_path, write):
    table = pd.DataFrame({"text": ["a b\nc", "d"], "day": pd.to_datetime(["2020-01-02", "2021-03-04"])}, ["p", "q"])
    write(table, tmp_path)
    corpus = ppl.read_corpus(next(tmp_path.iterdir()), 1)
    assert list(corpus) == [["a", "b", "c"], ["d"]]
    assert corpus.metadata.to_dict() == table[["day"]].to_dict()
    assert corpus.metadata["day"].dtype.kind == "M"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text\na\tb\nc; d\n"),
        ("a.csv", 'text,year\n"a\nb" ,1\nc d,2\n'),
        ("a.csv", "title,text\nOne,a b\nTotal,c d\n"),
        ("a.txt", '"text"\n"1" "a b"\n"2" "c d"\n'),
        ("a.csv", '"A title"\n"id","text"\n1,a b\n2,c d\n'),
        ("a.json", '{"users": [{"n": 1}], "posts": [{"text": "a b"}, {"text": "c d"}]}'),
    ],
)
def test_odd_tables_of_texts(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert list(ppl.read_corpus(tmp_path / name, 1, text="text")) == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.json", '{"title": "a", "body": "b"}', {"text": "bdy"}, "none under 'bdy'"),
        ("a.conll", "EU\tNNP\tB-NP\tB-ORG\n", {}, "line 1.*not CoNLL-U"),
    ],
)
def test_keys_and_tags_never_become_documents(tmp_path, name, content, options, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(ppl.DataError, match=message):
        ppl.read_corpus(tmp_path / name, 1, **options)


def test_headlines_are_no_wrapped_book(tmp_path):
    (tmp_path / "a.txt").write_text("Council approves the new budget, and the mayor objects\n" * 5)
    assert len(ppl.read_corpus(tmp_path / "a.txt", 1)) == 5
