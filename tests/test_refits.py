"""The refits to halves of a text, the intervals that they give, and what a text's order and units do to a fit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.decomposition import non_negative_factorization

import ppl_models as ppl
from ppl_inference.gibbs import start
from ppl_models.mmsg.answers.refits import Halves

MODEL = ppl.MMSGTopicModel(4, 3)
BRIEF = ppl.Gibbs(8, 4, 2)


class Counting(ThreadPoolExecutor):
    jobs = 0

    def submit(self, *args):
        self.jobs += 1
        return super().submit(*args)


def test_refits_are_made_once_when_needed_anywhere_and_are_saved(text, tmp_path):
    fit, twin = (MODEL.fit(text.corpus, BRIEF) for _ in range(2))
    fit.prevalence("group", refits=0)
    fit.top_words(0)
    with Counting(2) as pool:
        table = fit.topic_effects("~ group", executor=pool)
        assert pool.jobs == 8
        fit.prevalence("group", executor=pool)
        fit.topic_table(executor=pool)
        fit.diagnose(executor=pool)
        fit.vectors.most_similar("bank", uncertainty=True, executor=pool)
        fit.save(tmp_path / "fit.npz")
        loaded = ppl.load(tmp_path / "fit.npz").topic_effects("~ group", executor=pool)
        assert pool.jobs == 8
        fit.topic_effects("~ group", refits=12, executor=pool)
        assert pool.jobs == 12
    pd.testing.assert_frame_equal(loaded, table, check_exact=True)
    pd.testing.assert_frame_equal(twin.topic_effects("~ group"), table, check_exact=True)


@pytest.mark.parametrize("refits", [2, 5, -2, 4.0, True])
def test_refits_come_in_pairs(topic_fit, refits):
    with pytest.raises((TypeError, ValueError), match="`refits`"):
        topic_fit.prevalence("group", refits=refits)


def test_the_topics_own_uncertainty_only_widens_and_the_p_values_agree(topic_fit):
    table, fixed = (topic_fit.topic_effects("~ group", refits=n).dropna() for n in (8, 0))
    fixed = fixed.loc[table.index]
    pd.testing.assert_series_equal(table["effect"], fixed["effect"])
    ratio = (table["upper"] - table["lower"]) / (fixed["upper"] - fixed["lower"])
    assert ratio.min() > 0.999
    assert ratio.max() > 1.5  # ten topics divide four themes by chance
    assert ((table["lower"] * table["upper"] > 0) == (table["p_value"] < 0.1)).all()


def test_a_topic_of_noise_has_no_interval_and_its_plot_says_why():
    rng = np.random.default_rng(0)
    words = rng.choice([f"w{i}" for i in range(300)], (300, 60))
    fit = ppl.MMSGTopicModel(12).fit(ppl.Corpus(words, {"group": rng.choice(["a", "b"], 300)}), BRIEF)
    with pytest.warns(ppl.DataWarning, match="Too few refits"):
        table = fit.prevalence("group")
    assert table["lower"].isna().all()
    assert fit.prevalence("group", refits=0)["lower"].notna().all()
    ax = ppl.plots.prevalence(table, [0])
    assert ax.get_legend_handles_labels()[1] == ["topic 0 (too unsure for intervals)"]


@pytest.mark.slow
def test_effects_in_two_corpora_agree_as_often_as_their_intervals_say():
    """Six topics for four themes, so that where a theme is cut matters. Topics are paired by their words."""
    themes = {"topics": 4, "words_per_topic": 12, "shift": 0.6}
    is_apart = {8: [], 0: []}
    for seed in range(10):
        corpora = [ppl.simulate_corpus(120, 60, **themes, seed=2 * seed + k).corpus for k in range(2)]
        fits = [ppl.MMSGTopicModel(6, 3).fit(corpus, BRIEF) for corpus in corpora]
        words = [pd.DataFrame({k: fit.top_words(k, 49) for k in range(6)}).sort_index() for fit in fits]
        partner = (np.sqrt(words[0].T) @ np.sqrt(words[1])).idxmax(axis=1).to_numpy()
        for refits, found in is_apart.items():
            first, second = (fit.topic_effects("~ group", refits=refits) for fit in fits)
            first, second = first.to_numpy(), second.to_numpy()[partner]
            margin = np.hypot(first[:, 2] - first[:, 0], second[:, 2] - second[:, 0])
            found.extend((abs(first[:, 0] - second[:, 0]) > margin)[~np.isnan(margin)])
    assert len(is_apart[8]) > 50
    assert np.mean(is_apart[8]) < 0.1 + 3 * np.sqrt(0.09 / 60) < np.mean(is_apart[0])


def test_the_order_of_the_documents_leaves_the_topics_alone():
    documents = list(ppl.datasets.state_of_the_union())[200:225]
    fits = [ppl.MMSGTopicModel(15).fit(ppl.Corpus(x), BRIEF) for x in (documents, documents[::-1])]
    words = [fit.topic_table(10)["words"] for fit in fits]
    assert min(len(set(a) & set(b)) for a, b in zip(*words, strict=True)) >= 6


def test_the_starts_descent_is_scikit_learns():
    matrix = sparse.random_array((60, 40), density=0.2, dtype=np.float32, rng=0).tocsr()
    rows, columns = start._non_negative_factors(matrix, 5, 12)
    theirs = non_negative_factorization(matrix, n_components=5, init="nndsvd", max_iter=12, tol=0, random_state=0)
    np.testing.assert_allclose(rows @ columns.T, theirs[0] @ theirs[1], atol=1e-3)


def test_a_chain_that_swapped_two_topics_is_not_pooled(text):
    fit = MODEL.fit(text.corpus, ppl.Gibbs(8, 4, 3))
    assignments = fit.chains.assignments.copy()
    assignments[2] = np.array([1, 0, 2, 3])[assignments[2]]
    swapped = replace(fit, _assignments=assignments)
    np.testing.assert_allclose(swapped.document_topics(), fit.document_topics(), atol=0.05)


@given(st.integers(0, 99), st.integers(2, 12), st.integers(0, 3))
def test_a_pair_of_refits_shares_out_the_units(seed, n_units, pair):
    rng = np.random.default_rng(seed)
    unit = rng.permutation(np.arange(40) % n_units)
    halves = Halves.of(ppl.Corpus(rng.integers(9, size=(40, 7)).astype(str), unit=unit), 2, seed)
    first, second = halves.is_used(2 * pair), halves.is_used(2 * pair + 1)
    assert (first != second).all()
    assert 0 < first.mean() < 1
    assert (pd.Series(first).groupby(unit.repeat(7)).nunique() == 1).all()


def test_a_corpuss_unit_serves_its_intervals_its_splits_and_its_file(text, tmp_path):
    metadata = text.corpus.metadata.assign(speaker=np.arange(200) // 10)
    corpus = ppl.Corpus(list(text.corpus), metadata, unit="speaker")
    train, test = corpus.split(0.25)
    assert (test.unit.nunique(), len(test)) == (5, 50)
    assert not set(train.unit) & set(test.unit)

    MODEL.fit(corpus, BRIEF).save(tmp_path / "fit.npz")
    fit = ppl.load(tmp_path / "fit.npz")
    for call, argument in ((fit.prevalence, "group"), (fit.topic_effects, "~ group")):
        pd.testing.assert_frame_equal(call(argument), call(argument, unit="speaker"))
        assert not call(argument).equals(call(argument, unit=False))
    assert fit.prevalence("group")["units"].max() <= 20


def test_paragraphs_have_their_text_as_their_unit():
    texts = {"a": "tax tea\n\ntea ship", "b": "ship tax\n\nwar tea\n\nwar tax"}
    read = partial(ppl.Corpus.from_texts, texts, min_count=1)
    assert read(paragraphs=True).unit.tolist() == list("aabbb")
    assert read(paragraphs=True, unit={"b": 1, "a": 2}).unit.tolist() == [2, 2, 1, 1, 1]
    assert read(paragraphs=True, unit=False).unit is None
    with pytest.raises(ppl.DataError, match="`unit` is missing for document 'b'"):
        read({"who": ["x", None]}, unit="who")
