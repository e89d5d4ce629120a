"""Slips in the skip-gram models' arguments, labelled arguments, and the quick forms that large data takes."""

import gzip
from dataclasses import replace
from itertools import combinations

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import ppl_models as ppl
from ppl_inference.runtime import progress as bars
from ppl_models.core.vectors import Vectors
from ppl_models.mmsg.answers import evaluate, ranks
from ppl_models.storage import files
from ppl_models.words import effect

MODELS = [ppl.MMSGTopicModel, ppl.MMSG, ppl.SkipGram, ppl.SkipGramTopicModel]
SLIPS = [
    (lambda fit: ppl.MMSGTopicModel(word_prior="auto"), "`word_prior`.*Leave it out"),
    (lambda fit: ppl.MMSGTopicModel(word_prior={"bank": "high"}), "`word_prior` must be"),
    (lambda fit: ppl.MMSGTopicModel(word_prior=pd.Series([1, 2], ["a", "a"])), "repeat 'a'"),
    (lambda fit: ppl.MMSGTopicModel(2, membership_prior={1: 1.0, 2: 1.0}), "no value for 0"),
    (lambda fit: ppl.MMSG(context_weight="0.5"), "`context_weight`"),
    (lambda fit: ppl.SkipGram(priors=dist.Normal()), "`priors` must be a dict"),
    (lambda fit: ppl.MMSG().fit(fit.corpus, topic_fit="fit.npz"), "`topic_fit`.*ppl.load"),
    (lambda fit: ppl.MMSG().fit(fit.corpus, topic_fit=fit, executor=4), "`executor`"),
    (lambda fit: ppl.Annealing(decay="fast"), "`decay`"),
    (lambda fit: ppl.Annealing(floor=None), "`floor`"),
    (lambda fit: ppl.CollapsedGibbs(fit.model), "`model` must be a program"),
    (lambda fit: ppl.Blend(fit, fit), "`fits`"),
    (lambda fit: ppl.Blend([fit, fit], "product"), "`weights`"),
    (lambda fit: ppl.Blend([fit, fit], pd.Series({"a": 1, "b": 2})), "name the fits"),
    (lambda fit: fit.predict(None), "`words`"),
    (lambda fit: fit.predict({"bank": ["t0w0"]}), "go in `contexts`"),
    (lambda fit: fit.predict("bank", [["t0w0"]]), "`contexts`"),
    (lambda fit: fit.predict(["bank", "t0w0"], {"bank": []}), "nothing for 't0w0'"),
    (lambda fit: fit.score(fit.corpus, "no"), "`context`"),
    (lambda fit: fit.score(fit.corpus, seed=-1), "`seed`"),
    (lambda fit: fit.top_words(0, "distinctiveness"), "`n`"),
    (lambda fit: fit.topics_of("bank", ["t0w0"]), "`n`"),
    (lambda fit: fit.topics_of("bank", context="t0w0 t0w1"), "`context` must be a list"),
    (lambda fit: fit.coherence(2.5), "`n`"),
    (lambda fit: fit.to_arviz(raw="no"), "`raw`"),
    (lambda fit: fit.to_arviz([]), "`words`"),
    (lambda fit: fit.changes(["group"]), "Name one column"),
    (lambda fit: fit.changes(np.ones((len(fit.corpus), 2))), "not 2 columns"),
    (lambda fit: fit.axis([["bank"]], ["t0w0"]), "Expected one word"),
    (lambda fit: fit.vectors.most_similar(["bank", "t0w0"]), "Expected one label"),
    (lambda fit: fit.vectors.most_similar("bank", "t0w0"), "`n`"),
    (lambda fit: fit.vectors.most_similar("bank", prob=95), "`prob`"),
    (lambda fit: fit.vectors.correlate("men.csv"), "`pairs`.*read_csv"),
    (lambda fit: fit.vectors.correlate([(1.0, "bank", "t0w0")]), "third column"),
    (lambda fit: fit.vectors.save_word2vec(1), "`path`"),
    (lambda fit: ppl.plots.senses(fit), "`table`"),
]


@pytest.mark.parametrize(("slip", "message"), SLIPS)
def test_a_slip_is_named(topic_fit, slip, message):
    with pytest.raises((TypeError, ValueError), match=message):
        slip(topic_fit)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_refuses_alike_before_it_fits(model, text, monkeypatch):
    with pytest.raises(ValueError, match="`window` of at most 100"):
        model(window=101)
    with pytest.raises(ppl.DataError, match="nothing occurs together"):
        model().fit(ppl.Corpus([["a"], ["b"], ["a"]]))
    monkeypatch.setattr(files, "check_storable", refuse_to_store)
    with pytest.raises(ppl.DataError, match="cannot be stored"):
        model().fit(text.corpus)


def refuse_to_store(corpus):
    raise ppl.DataError("It cannot be stored.")


def test_a_refit_does_not_encode_the_corpus_again(topic_fit, monkeypatch):
    monkeypatch.setattr(files, "check_storable", refuse_to_store)
    assert topic_fit.evaluator.refit(topic_fit.corpus, 1).vocabulary.equals(topic_fit.vocabulary)


def test_priors_are_joined_by_label(text):
    assert ppl.MMSGTopicModel(3, membership_prior=pd.Series({2: 3, 0: 1, 1: 2})).membership_prior.tolist() == [1, 2, 3]
    prior = text.corpus.counts.astype(float)
    for given in (prior[::-1], prior[::-1].to_frame(), {"unused": 1, **prior[::-1]}):
        assert ppl.SkipGramTopicModel(word_prior=given).fit(text.corpus).word_prior.equals(prior)


def test_weights_are_joined_by_label(grid):
    fits = {name: grid[name] for name in ("MMSG", "SkipGram")}
    assert ppl.Blend(fits, {"SkipGram": 3, "MMSG": 1}).weights == (0.25, 0.75)
    assert ppl.Blend(list(fits.values()), pd.Series({1: 3, 0: 1})).weights == (0.25, 0.75)


def test_contexts_are_joined_by_label(topic_fit):
    table = pd.DataFrame({"word": ["bank", "t0w0"], "context": [["t1w0"], ["t2w0"]]}, [7, 3])
    expected = topic_fit.predict(list(table["word"]), list(table["context"]))
    for words, contexts in [
        (table["word"], table["context"][::-1]),
        (list(table["word"]), table["context"]),
        (list(table["word"]), table.set_index("word")["context"][::-1]),
        (table["word"], {"t0w0": ["t2w0"], "bank": ["t1w0"]}),
    ]:
        pd.testing.assert_frame_equal(topic_fit.predict(words, contexts), expected)


def test_an_empty_cell_is_a_query_without_context(topic_fit):
    queries = {"word": ["bank", "bank"], "target": ["t0w0", "t1w0"], "context": [np.nan, "t1w1"]}
    assert topic_fit.score(queries) == topic_fit.score(pd.DataFrame(queries | {"context": [[], ["t1w1"]]}))


def test_groups_are_joined_by_label(topic_fit):
    groups = topic_fit.corpus.metadata["group"][::-1]
    expected = topic_fit.neighbours("bank", "group", n=2)
    for by in (groups, groups.to_frame(), groups.to_dict()):
        pd.testing.assert_frame_equal(topic_fit.neighbours("bank", by, n=2), expected)


def test_rated_pairs_may_be_in_the_index(topic_fit):
    pairs = pd.DataFrame([("bank", f"t{k}w0", k) for k in range(4)], columns=["a", "b", "rating"])
    ratings = pairs.set_index(["a", "b"])["rating"]
    for given in (ratings, ratings.to_dict(), pairs.set_index("a")):
        assert topic_fit.vectors.correlate(given) == topic_fit.vectors.correlate(pairs)


def test_a_phrase_is_exported_to_gzip_and_suggested(tmp_path):
    vectors = Vectors(pd.Index(["health_care", "tax"]), np.eye(2))
    vectors.save_word2vec(tmp_path / "v.txt.gz")
    assert gzip.decompress((tmp_path / "v.txt.gz").read_bytes()) == b"2 2\nhealth_care 1.0 0.0\ntax 0.0 1.0\n"
    with pytest.raises(KeyError, match="Did you mean 'health_care'"):
        vectors.most_similar("health care")


@pytest.mark.parametrize("name", ["MMSGTopicModel", "MMSG"])
def test_batches_and_bounds_change_no_prediction_or_rank(grid, text_split, name, monkeypatch):
    fit = grid[name]
    whole_score, whole_table = fit.score(text_split[1], n_queries=300), fit.predict(fit.vocabulary)
    monkeypatch.setattr(evaluate, "_FEW_WORDS", 0)
    monkeypatch.setattr(evaluate, "_CELLS_AT_ONCE", 1000)
    monkeypatch.setattr(ranks, "_WORDS_AT_ONCE", 4)
    monkeypatch.setattr(ranks, "_CELLS_AT_ONCE", 2000)
    pd.testing.assert_frame_equal(fit.score(text_split[1], n_queries=300).by_row, whole_score.by_row)
    pd.testing.assert_frame_equal(fit.predict(fit.vocabulary), whole_table)


def test_words_with_the_same_counts_are_tied_without_a_whole_table(monkeypatch):
    monkeypatch.setattr(evaluate, "_FEW_WORDS", 0)
    fit = ppl.MMSGTopicModel(1).fit(ppl.Corpus([["a", "b", "c"]]))
    assert fit.score(fit.corpus).mrr == 0.5


def test_the_jackknife_over_many_groups_leaves_out_each_unit(monkeypatch):
    monkeypatch.setattr(effect, "_CELLS_AT_ONCE", 100)
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(7), 4)
    units = np.concatenate([rng.choice(9, 4, replace=False) for _ in range(7)])
    uses = rng.normal(2, 1, (7, 5))[groups] + rng.normal(0, 0.3, (28, 5))

    def by_brute_force(cells):
        products = pd.DataFrame(
            (*sorted(groups[[i, j]]), uses[i] @ uses[j]) for i, j in combinations(cells, 2) if units[i] != units[j]
        )
        means = products.groupby([0, 1], as_index=False).mean()
        within, across = means[2][means[0] == means[1]].mean(), means[2][means[0] != means[1]].mean()
        return (within - across) / (within + across)

    left_out = [by_brute_force(np.flatnonzero(units != unit)) for unit in np.unique(units)]
    error = np.sqrt((len(left_out) - 1) * np.var(left_out))
    reach = 2.353363 * error  # Student's, with 3 degrees of freedom
    expected = [*(by_brute_force(range(28)) + np.array([0, -reach, reach])), error]
    np.testing.assert_allclose(effect.effect(uses, units, groups, np.ones(28), 0.9), expected, atol=1e-6)


@pytest.mark.parametrize("progress", [True, False])
def test_long_calls_follow_the_methods_progress(topic_fit, progress, monkeypatch, capsys):
    monkeypatch.setattr(bars, "DELAY", 0)
    fit = replace(topic_fit, method=replace(topic_fit.method, progress=progress))
    fit.changes("group", words=["bank"])
    fit.predict(["bank"])
    shown = capsys.readouterr().err
    assert [label in shown for label in ("Drift", "Changes", "shuffles", "Predicting")] == [progress] * 4
