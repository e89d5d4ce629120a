import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.infer.util import log_density
from scipy import stats
from scipy.special import softmax

import ppl_models as ppl
from ppl_inference.gibbs.chain import Target
from ppl_models.mmsg.training import search

NAMES = ["MMSGTopicModel", "MMSG", "SkipGram", "SkipGramTopicModel"]


def mass(row, topic):
    return row[row.index.str.startswith(f"t{topic}")].sum()


def test_recovers_the_simulated_topics(text, topic_fit):
    words = text.topics.columns
    found = np.array([topic_fit.top_words(k, len(words))[words] for k in range(10)])
    distances = np.abs(text.topics.to_numpy()[:, None] - found).sum(axis=-1) / 2
    assert distances.min(axis=1).max() < 0.15  # windows that straddle two passages blur each topic a little


@pytest.mark.parametrize("name", NAMES)
def test_a_context_picks_the_sense(grid, name):
    table = grid[name].predict(["bank"] * 3, [["t0w0", "t0w1", "t0w2"], ["t1w0", "t1w1", "t1w2"], []])
    np.testing.assert_allclose(table.sum(axis=1), 1)
    assert mass(table.iloc[0], 0) > 0.7 < mass(table.iloc[1], 1)
    assert 0.3 < mass(table.iloc[2], 0) < 0.6
    np.testing.assert_allclose(table.iloc[2], grid[name].predict(["bank"]).iloc[0], rtol=1e-4)
    assert all(word.startswith("t2") for word in grid[name].vectors.most_similar("t2w0", 5).index)


@pytest.mark.parametrize("name", NAMES)
def test_scores_match_predictions_and_beat_frequency(grid, text_split, name):
    fit, test = grid[name], text_split[1]
    queries = pd.DataFrame([(d[5], d[6], " ".join(d[2:5])) for d in test], columns=["word", "target", "context"])
    table = fit.predict(queries["word"], queries["context"].str.split()).to_numpy()
    at = np.arange(len(table)), fit.vocabulary.get_indexer(queries["target"])
    score = fit.score(queries)
    assert score.log_likelihood == pytest.approx(np.log(table[at]).mean(), rel=1e-4)
    assert score.mrr == pytest.approx(np.mean(1 / stats.rankdata(-table, axis=1)[at]))
    gap = ppl.compare({"fit": fit}, test, context=False).loc["frequency"]
    assert gap["difference"] < -4 * gap["difference_se"]


def test_ties_take_the_middle_rank():
    fit = ppl.SkipGramTopicModel(1, 1.0).fit(ppl.Corpus([list("ab"), list("ac"), list("ad")]))
    assert fit.score(pd.DataFrame({"word": ["a"], "target": ["c"], "context": [[]]})).mrr == 1 / 2


def test_the_counting_model_is_its_programs_posterior_mean():
    corpus, model = ppl.Corpus([list("abaac")]), ppl.SkipGramTopicModel(1, {"a": 1, "b": 2, "c": 3})
    concentration = np.array([[2, 2, 1], [2, 0, 0], [1, 0, 0]]) + np.array([1.0, 2, 3])
    mean = concentration / concentration.sum(axis=1, keepdims=True)
    fit = model.fit(corpus)
    np.testing.assert_allclose(fit.predict(list("abc")), mean, rtol=1e-6)
    np.testing.assert_allclose(fit.predict(["a"], [["b", "c"]]).iloc[0], mean.mean(axis=0), rtol=1e-6)
    program, args = model.program(corpus)
    gaps = [
        log_density(program, args, {}, {"topic_words": phi})[0] - dist.Dirichlet(concentration).log_prob(phi).sum()
        for phi in np.random.default_rng(0).dirichlet(np.ones(3), (2, 3))
    ]
    assert gaps[0] == pytest.approx(float(gaps[1]), abs=1e-3)


def test_topics_and_vectors_follow_bayes_rule(text_split):
    fit = ppl.MMSG(6, 4, window=3).fit(text_split[0], ppl.Gibbs(5, 1, 1))
    context, words = ["t0w0", "t0w0", "t1w3"], len(fit.vocabulary)
    prior = fit.topics_of("bank", 6)["probability"].sort_index().to_numpy()
    topics = pd.DataFrame([fit.top_words(k, words) for k in range(6)])[fit.vocabulary]
    posterior = softmax(np.log(prior) + fit.context_weight * np.log(topics[context]).sum(axis=1).to_numpy())
    vectors = fit.topic_vectors().values

    np.testing.assert_allclose(
        fit.topics_of("bank", 6, context=context)["probability"].sort_index(), posterior, atol=1e-5
    )
    np.testing.assert_allclose(fit.predict(["bank"], [context]).iloc[0], posterior @ topics, atol=1e-5)
    np.testing.assert_allclose(fit.vectors["bank"], prior @ vectors, atol=1e-5)
    np.testing.assert_allclose(fit.vector("bank", context), posterior @ vectors, atol=1e-5)
    textbook = softmax(np.log(prior) + np.log(topics[context]).sum(axis=1).to_numpy())
    np.testing.assert_allclose(fit.predict(["bank"], [context], context_weight=1).iloc[0], textbook @ topics, atol=1e-5)

    corpus = ppl.Corpus({"d": ["bank", *context], "unknown": ["zz"]})
    with pytest.warns(ppl.DataWarning, match="'zz'"):
        tokens, documents = fit.token_topics(corpus), fit.document_vectors(corpus)
    np.testing.assert_allclose(tokens.iloc[0], posterior, atol=1e-5)
    total = tokens.sum().to_numpy() @ vectors
    np.testing.assert_allclose(documents.loc["d"], total / np.linalg.norm(total), atol=1e-5)
    assert documents.loc["unknown"].isna().all()


def test_a_long_context_does_not_underflow(topic_fit):
    assert mass(topic_fit.predict(["bank"], [["t1w5"] * 5000], context_weight=1).iloc[0], 1) > 0.5


def test_the_same_seed_gives_the_same_fit(text_split, topic_fit, grid):
    again = topic_fit.model.fit(text_split[0], topic_fit.method)
    pd.testing.assert_frame_equal(again.history, topic_fit.history, check_exact=True)
    np.testing.assert_array_equal(
        ppl.MMSG(dim=8).fit(text_split[0], topic_fit=again).vectors.values, grid["MMSG"].vectors.values
    )
    assert not topic_fit.model.fit(text_split[0], topic_fit.method, seed=1).history.equals(topic_fit.history)


def test_chosen_priors_beat_the_authors_on_sparse_text_and_given_ones_stay():
    train, test = ppl.simulate_corpus(100, 100, topics=10, words_per_topic=150).corpus.split(0.2)
    word_prior = dist.Dirichlet(np.full(len(train.vocabulary), 0.001))
    given, chosen = ppl.MMSGTopicModel(40, 5, 0.01, word_prior, 1.0).fit(train), ppl.MMSGTopicModel(40).fit(train)
    assert (given.membership_prior, given.word_prior[0], given.context_weight) == (0.01, pytest.approx(0.001), 1)
    with pytest.warns(ppl.DataWarning, match="unknown to the fit"):
        gap = ppl.compare({"given": given, "chosen": chosen}, test).loc["given"]
    assert gap["difference"] < -4 * gap["difference_se"]
    assert ppl.MMSGTopicModel(4, membership_prior=0.123).fit(train, ppl.Gibbs(1, 1, 1)).membership_prior == 0.123


@pytest.mark.parametrize(("chains", "expected"), [(1, 0.1), (4, 0.2), (9, 0.2)])
def test_too_low_a_context_weight_rises_as_far_as_the_chains_allow(topic_fit, chains, expected):
    sampled = topic_fit.chains
    target, topics = Target(sampled.text, sampled.alpha, sampled.beta), sampled.assignments[np.arange(chains) % 2, -1]
    assert search.weight_for_chains(target, topics, 0.1, np.random.SeedSequence(0)) == expected


def test_a_long_texts_pilot_keeps_the_tokens_of_each_topic(text, monkeypatch):
    targets, run_chains = [], search.run_chains
    monkeypatch.setattr(search, "_PILOT_TOKENS", 4500)
    monkeypatch.setattr(search, "_FEWEST_PILOT_TOPICS", 2)
    monkeypatch.setattr(search, "run_chains", lambda *a, **k: targets.append(a[0]) or run_chains(*a, **k))
    for membership_prior in (None, np.ones(204)):
        ppl.MMSGTopicModel(204, 2, membership_prior).fit(text.corpus, ppl.Gibbs(0, 1, 1))
    assert [(len(target.text.tokens), len(target.alpha)) for target in targets] == [(4500, 51)] * 2


def test_vector_priors_swap_by_name_and_validation_can_choose_them(text_split, topic_fit, grid):
    tight = ppl.MMSG(dim=8, priors={"output": dist.Laplace(0, 1e-5)}).fit(text_split[0], topic_fit=topic_fit)
    assert mass(tight.predict(["t2w0"]).iloc[0], 2) < 0.35
    validated = ppl.MMSG(dim=8).fit(text_split[0], ppl.MAP(), topic_fit=topic_fit)
    assert set(validated.history["phase"]) == {"fit", "choose scales", "settle", "refit"}
    assert mass(validated.predict(["t2w0"]).iloc[0], 2) > 0.7


@pytest.mark.parametrize("name", ["MMSG", "SkipGram"])
def test_a_vector_prior_is_joined_by_word(text_split, topic_fit, tmp_path, name):
    train, method = text_split[0], ppl.MAP(validation=0, max_steps=2)
    means = pd.Series(np.linspace(-3, 3, len(train.vocabulary)), train.vocabulary)
    given = {"topic_fit": topic_fit} if name == "MMSG" else {}

    def fit(means):
        return getattr(ppl, name)(dim=2, priors={"bias": dist.Normal(means, 0.01)}).fit(train, method, **given)

    by_word, in_order = fit(means[::-1]), fit(means.to_numpy())
    np.testing.assert_array_equal(by_word.predict(["bank"]), in_order.predict(["bank"]))
    by_word.save(tmp_path / "fit.npz")
    np.testing.assert_allclose(ppl.load(tmp_path / "fit.npz").model.priors["bias"].loc, means, rtol=1e-6)
    with pytest.raises(ppl.DataError, match="lack 'bank'"):
        fit(means.drop("bank"))


def test_coherence_by_hand():
    corpus = ppl.Corpus([list("ab")] * 3 + [list("cd")] * 2)
    fit = ppl.MMSGTopicModel(1, 1).fit(corpus, ppl.Gibbs(0, 1, 1))
    assert fit.coherence(2)[0] == pytest.approx(np.log(0.3 / 0.3**2) / -np.log(0.3))
    assert fit.coherence(4)[0] == pytest.approx((1 + 1 - 4) / 6)  # two pairs always meet, and four never do


def test_distinctive_words_outrank_merely_frequent_ones():
    corpus = ppl.Corpus([["x", "the"]] * 3 + [["x", "y"]] * 2 + [["the"] * 50])
    fit = ppl.SkipGramTopicModel(1, 0.01).fit(corpus)
    assert [fit.top_words("x", 1, by).index[0] for by in ("probability", "distinctiveness")] == ["the", "y"]


def test_a_blend_is_the_weighted_mean(grid):
    fits = grid["MMSG"], grid["SkipGramTopicModel"]
    a, b = (fit.predict(["bank"], [["t0w0"]]) for fit in fits)
    np.testing.assert_allclose(ppl.Blend(fits, [1, 3]).predict(["bank"], [["t0w0"]]), (a + 3 * b) / 4, rtol=1e-4)


def test_unknown_words(topic_fit):
    with pytest.raises(KeyError, match="Did you mean 'bank'"):
        topic_fit.predict(["bnak"])
    with pytest.warns(ppl.DataWarning, match="'zz'"):
        score = topic_fit.score(ppl.Corpus([["bank", "zz", "t0w0"], ["zz"]]))
    assert (score.n_scored, score.n_unknown) == (2, 2)
    assert score.by_row["log_likelihood"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda fit: ppl.MMSGTopicModel(word_prior=dist.Gamma(1.0)), "must be on the simplex"),
        (lambda fit: ppl.MMSGTopicModel(membership_prior=0), "from 1e-07"),
        (lambda fit: ppl.MMSGTopicModel(3, membership_prior=[1, 2]).fit(fit.corpus), "2 values and needs 3"),
        (lambda fit: ppl.MMSGTopicModel(10**8).fit(fit.corpus), "GB.*lower `topics`"),
        (lambda fit: ppl.MMSGTopicModel().fit(ppl.Corpus([["a"], ["b"]])), "nothing to train on"),
        (lambda fit: ppl.MMSGTopicModel().fit([["a", "b"]]), "Expected a Corpus"),
        (lambda fit: ppl.MMSG(priors={"inputs": dist.Normal()}), "'input', 'output', 'bias'"),
        (lambda fit: ppl.MMSG(topics=3).fit(fit.corpus, topic_fit=fit), "topics=3"),
        (lambda fit: ppl.MMSG().fit(fit.corpus.split()[0], topic_fit=fit), "another corpus"),
        (lambda fit: ppl.Gibbs(sampler="fast"), "'auto', 'exact', 'alias'"),
        (lambda fit: fit.predict(["bank"], ["t0w0"]), "one list of words for each"),
        (lambda fit: fit.top_words(-1), "Unknown topic -1"),
    ],
)
def test_bad_settings_say_what_to_do(topic_fit, make, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        make(topic_fit)
