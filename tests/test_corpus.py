import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_models as ppl
from ppl_models.data.corpus import passage, token_covariates, windows
from ppl_models.data.resampling import split_keeping_items
from ppl_models.data.splits import held_out
from ppl_models.data.text.tokenize import tokenize

DOCUMENTS = st.lists(st.lists(st.sampled_from("abcde"), min_size=1, max_size=9), min_size=2, max_size=5)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=30), st.floats(0.05, 0.95), st.integers(0, 99))
def test_groups_are_held_out_one_by_one_while_they_fit(sizes, share, seed):
    room = np.clip(round(sum(sizes) * share), min(sizes), sum(sizes) - 1)
    expected = []
    for group in np.random.default_rng(seed).permutation(len(sizes)):
        if sizes[group] <= room:
            expected.append(group)
            room -= sizes[group]
    assert np.flatnonzero(held_out(np.array(sizes), share, seed, "groups")).tolist() == sorted(expected)


def test_a_refit_holds_out_its_share_of_the_documents_however_many_are_copies():
    corpus = ppl.Corpus([["spam", "spam"]] * 15 + [["word", f"w{i}"] for i in range(15)])
    _, test = split_keeping_items(corpus, 0.2)
    assert len(test) == 6
    assert test.ids.equals(corpus.split(0.2)[1].ids)


@given(DOCUMENTS)
def test_tokens_come_back_and_split_by_whole_documents(documents):
    corpus = ppl.Corpus((d for d in documents), metadata={"length": [len(d) for d in documents]})
    assert list(corpus) == documents
    if len({tuple(words) or i for i, words in enumerate(documents)}) == 1:
        with pytest.raises(ppl.DataError, match="2 distinct documents"):
            corpus.split(0.3)
        return
    train, test = corpus.split(0.3)
    assert not any(words in list(train) for words in test if words)
    assert sorted([*train.ids, *test.ids]) == list(range(len(documents)))
    assert list(test) == [documents[i] for i in test.ids]
    assert test.metadata["length"].tolist() == [len(d) for d in test]
    assert set(train.vocabulary) == {word for d in train for word in d}
    assert corpus.to_interactions().to_frame().sum().to_dict() == Counter(word for d in documents for word in d)


@given(DOCUMENTS, st.integers(1, 4))
def test_windows_end_with_their_document(documents, radius):
    corpus = ppl.Corpus(documents)
    text = windows(corpus, radius)
    expected = [d[max(i - radius, 0) : i] + d[i + 1 : i + radius + 1] for d in documents for i in range(len(d))]
    assert [list(corpus.vocabulary[slots[slots >= 0]]) for slots in text.contexts()] == expected
    pairs = Counter((corpus.vocabulary[w], c) for w, near in zip(text.tokens, expected, strict=True) for c in near)
    table = text.context_counts(text.tokens, text.n_words).toarray()
    np.testing.assert_array_equal(table, [[pairs[w, c] for c in corpus.vocabulary] for w in corpus.vocabulary])


def test_long_documents_are_whole():
    assert ppl.Corpus([["a", "b"] * 6000 + ["y", "z"] * 20]).n_tokens == 12_040


@pytest.mark.parametrize("documents", [["tax cut", "tax bill"], "tax cut"])
def test_strings_are_never_read_as_letters(documents):
    with pytest.raises(ppl.DataError, match="from_texts"):
        ppl.Corpus(documents)


def test_emptied_documents_keep_their_place():
    with pytest.warns(ppl.DataWarning, match="'q', 'r'"):
        corpus = ppl.Corpus({"p": ["a", "b"], "q": [], "r": ["rare"], "s": ["b", "a"]}, min_count=2)
    assert dict(zip(corpus.ids, corpus, strict=True)) == {"p": ["a", "b"], "q": [], "r": [], "s": ["b", "a"]}
    assert corpus.summary()[["tokens", "tokens dropped", "empty documents"]].tolist() == [4, 1, 2]


def test_the_tag_before_is_taken_before_words_are_dropped():
    corpus = ppl.Corpus([["a", "rare", "a"], ["a"]], min_count=2, tags=[["X", "Y", "Z"], ["W"]])
    assert token_covariates(corpus, [])["previous_tag"].tolist() == ["<start>", "Y", "<start>"]
    with pytest.raises(ppl.DataError, match="2 tokens but 1 tags"):
        ppl.Corpus([["a", "b"]], tags=[["X"]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don\u2019t, don't!", ["don't", "don't"]),
        ("The U.S. after 9/11, up 3.5%.", ["the", "u.s.", "after", "9/11", "up", "3.5"]),
        ("cr\u00e8me cre\u0300me", ["crème", "crème"]),
        ("Привет, мир", ["привет", "мир"]),
        ("हिन्दी भाषा।", ["हिन्दी", "भाषा"]),
    ],
)
def test_tokeniser(text, words):
    assert tokenize(text)[0] == words


@given(st.text(st.characters(max_codepoint=0x24F)))
def test_tokens_have_one_spelling(text):
    composed, decomposed = (tokenize(unicodedata.normalize(form, text))[0] for form in ("NFC", "NFD"))
    assert composed == decomposed
    assert all(word.split() == [word] for word in composed)


def test_unspaced_scripts_need_a_tokeniser():
    with pytest.raises(ppl.DataError, match="tokenizer="):
        ppl.Corpus.from_texts(["我喜欢吃苹果"])
    assert ppl.Corpus.from_texts(["我喜欢"], min_count=1, tokenizer=list).n_tokens == 3


def test_passages_are_the_users_own_text():
    corpus = ppl.Corpus.from_texts({"d": "One two. The River bank, flooded! Six"}, min_count=1, stop_words=["The"])
    assert passage(corpus, 3, 1) == ("d", "River **bank**, flooded!")
    assert passage(corpus, 2, 1) == ("d", "two. The **River** bank,")


@pytest.mark.parametrize(
    ("text", "tokenizer", "position", "marked"),
    [
        ("The Bank, the  bank.", str.split, 1, "The **Bank,** the bank."),
        ("An embankment by a bank", lambda _: ["an", "bank"], 1, "An embankment by a **bank**"),
        (
            "Banks were lending money",
            lambda text: [w[:4].lower() for w in text.split()],
            2,
            "Banks were **lending** money",
        ),
        ("The mice went home.", lambda _: ["the", "mouse", "go", "home"], 2, "The mice **went** home."),
        ("Dogs bark", lambda _: ["dog_NOUN", "bark_VERB"], 1, "Dogs **bark**"),
        ("我去银行取钱", lambda _: ["我", "去", "银行", "取钱"], 2, "我去**银行**取钱"),
        ("İstanbul'da bank var", lambda text: text.lower().split(), 1, "İstanbul'da **bank** var"),
    ],
)
def test_passages_are_the_users_own_text_whatever_the_tokeniser(text, tokenizer, position, marked):
    corpus = ppl.Corpus.from_texts([text], min_count=1, tokenizer=tokenizer)
    assert passage(corpus, position, 9) == (0, marked)


@given(st.text("aB.' İ银", min_size=1, max_size=20), st.lists(st.text("ab.银", min_size=1, max_size=3), min_size=1))
def test_any_tokens_leave_the_text_whole(text, tokens):
    corpus = ppl.Corpus.from_texts([f"{text}a"], min_count=1, tokenizer=lambda _: tokens)
    for position in range(len(tokens)):
        assert passage(corpus, position, len(tokens))[1].replace("**", "").split() == f"{text}a".split()


@given(st.text("aB1.',/: -_\n", max_size=30))
def test_ascii_text_is_tokenised_like_any_other(text):
    words, starts = tokenize(f"{text} é")
    assert tokenize(text) == (words[:-1], starts[:-1])


@pytest.mark.slow
def test_the_example_speeches_tell_presidents_of_one_surname_apart():
    speakers = ppl.datasets.state_of_the_union().metadata.groupby("president")["speaker"].nunique()
    assert list(speakers.index[speakers > 1]) == ["Adams", "Bush", "Johnson", "Roosevelt"]
