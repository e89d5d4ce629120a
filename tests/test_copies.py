"""Documents that stand twice in a corpus must not pass for a replication of each other."""

import numpy as np
import pytest

import ppl_models as ppl
from ppl_models.data.corpus import windows
from ppl_models.data.resampling import bootstrap, split_keeping_items
from ppl_models.mmsg.training.splits import hold_out
from ppl_models.zie.training.layouts.loader import DataLoader


def doubled(n_documents, length, n_words=400):
    """Noise, in which each document stands twice."""
    words = np.random.default_rng(0).integers(n_words, size=(n_documents, length)).astype(str).tolist()
    return ppl.Corpus(words + words[::-1])


def texts(corpus):
    return [" ".join(words) for words in corpus]


def test_the_summary_counts_copies_and_no_empty_document():
    with pytest.warns(ppl.DataWarning, match="no word left"):
        corpus = ppl.Corpus.from_texts(["Tax tea.", "tax  TEA", "tea tax", "", "", "tax tea"], min_count=1)
    assert corpus.summary()["repeated documents"] == 2


def test_splits_and_the_bootstrap_keep_copies_together():
    corpus = doubled(40, 10)
    for train, test in (corpus.split(0.25, seed=1), split_keeping_items(corpus, 0.25)):
        assert len(test) == 20
        assert set(texts(train)).isdisjoint(texts(test))
    _, times = np.unique(texts(bootstrap(corpus, np.random.default_rng(0))), return_counts=True)
    assert (times % 2 == 0).all()


@pytest.mark.parametrize(("n_documents", "length"), [(60, 50), (5, 730)])
def test_so_does_the_text_that_a_fit_holds_out(n_documents, length):
    corpus = doubled(n_documents, length)
    _, held_out, is_training = hold_out(windows(corpus, 2), 0.3, np.random.default_rng(0))
    by_document = is_training.reshape(-1, length)
    assert len(held_out.tokens)
    np.testing.assert_array_equal(by_document, by_document[::-1])


def test_so_does_the_validation_of_a_zero_inflated_embedding(monkeypatch):
    loaders = []
    monkeypatch.setattr(DataLoader, "training_batches", lambda self: loaders.append(self) or self.all_batches())
    ppl.ZIE(1).fit(doubled(50, 100), ppl.MAP(max_steps=1))
    by_document = np.isin(np.arange(10_000), loaders[0]._training_rows[0]).reshape(100, 100)
    assert not by_document.all()
    np.testing.assert_array_equal(by_document, by_document[::-1])


def test_copies_of_noise_make_no_stable_topic_and_no_good_score():
    corpus = doubled(60, 100)
    assert ppl.MMSGTopicModel(20).fit(corpus).topic_table()["stability"].max() < 0.5
    table = ppl.cross_validate({"counts": ppl.SkipGramTopicModel()}, corpus)["log_likelihood"]
    assert table["counts"] < table["frequency"] + 0.02


@pytest.mark.parametrize("seed", range(8))
def test_a_split_holds_out_its_share_however_many_copies_one_document_has(seed):
    corpus = ppl.Corpus([["no", "comment"]] * 80 + [["answer", str(i)] for i in range(30)])
    assert [len(part) for part in corpus.split(0.2, seed)] == [88, 22]
