import numpy as np
import pytest
from scipy.special import expit, softmax

import ppl_models as ppl


@pytest.fixture(scope="module")
def tagged():
    """Even words follow the tag "E" and odd ones the tag "O". The words before say nothing of that."""
    rng = np.random.default_rng(0)
    documents = [rng.integers(8, size=60) + 8 * (d % 2) for d in range(100)]
    tags = [["EO"[word % 2] for word in np.roll(words, -1)] for words in documents]
    return ppl.Corpus([[f"w{w}" for w in words] for words in documents], tags=tags).split(0.2)


@pytest.fixture(scope="module")
def fit(tagged):
    return ppl.ZIE(3, window=1).fit(tagged[0])


def test_tags_help(fit, tagged):
    plain = ppl.ZIE(3, exposure=ppl.Always(), window=1, zero_samples=6).fit(tagged[0])
    table = ppl.compare({"tags": fit, "plain": plain}, tagged[1])
    assert list(table.index) == ["tags", "plain", "popularity"]
    assert table.loc["plain", "difference"] < -4 * table.loc["plain", "difference_se"]
    assert all(int(word[1:]) < 8 for word in fit.vectors.most_similar("w0", 7).index)
    assert all(int(word[1:]) >= 8 for word in fit.recommend(["w8", "w9"], 6).index)


def test_a_documents_log_prob_by_hand(fit):
    words, p, expected = ["w0", "w3", "w3"], fit.params, 0.0
    for i, (near, tag) in enumerate([(["w3"], "<start>"), (["w0", "w3"], "O"), (["w3"], "O")]):
        eta = p["intercept"] + p["embedding"] @ p["context"].loc[near].sum() / np.sqrt(len(near))
        present = expit(eta) * expit(p["exposure_intercept"] + p["exposure_weights"][f"previous_tag={tag}"])
        expected += np.log(present[words[i]]) + 5 / 16 * np.log1p(-present.drop(words[i])).sum()
    corpus = ppl.Corpus({"d": words, "unknown": ["zz"]}, tags=[["O"] * 3, ["E"]])
    with pytest.warns(ppl.DataWarning, match="1 of 4 tokens"):
        log_prob, score = fit.log_prob(corpus), fit.score(corpus)
    assert log_prob["d"] == pytest.approx(expected, rel=1e-4)
    assert np.isnan(log_prob["unknown"])
    assert (score.all, score.n_scored, score.n_unknown) == (log_prob["d"], 3, 1)


@pytest.mark.parametrize("method", [ppl.MAP(batch_size=700), ppl.SVI(draws=1)], ids=["MAP", "SVI"])
def test_the_multinomial_learns_the_topics(tagged, method):
    fit = ppl.ZIE(3, ppl.Multinomial(2), ppl.PerItem(), window=1).fit(tagged[0], method)
    assert all(int(word[1:]) < 8 for word in fit.vectors.most_similar("w0", 7).index)
    if isinstance(method, ppl.MAP):
        p, holds = fit.params, []
        for words in tagged[1]:
            for i, word in enumerate(words):
                near = words[max(i - 1, 0) : i] + words[i + 1 : i + 2]
                eta = p["intercept"] + p["embedding"] @ p["context"].loc[near].sum() / np.sqrt(len(near))
                holds.append(softmax(eta)[fit.items.get_loc(word)] >= 2 / 16)
        assert fit.score(tagged[1]).bound_holds == pytest.approx(np.mean(holds), abs=0.005)
    with pytest.raises(ValueError, match="no probability for each word"):
        fit.predict(tagged[1])


@pytest.mark.parametrize("method", [ppl.MAP(max_steps=100), ppl.SVI(max_steps=100, draws=4)], ids=["MAP", "SVI"])
def test_a_corpus_without_tags_needs_no_settings(text_split, method):
    fit = ppl.ZIE(4).fit(text_split[0], method)
    assert fit.covariates == []
    assert all(word.startswith("t2") for word in fit.vectors.most_similar("t2w0", 5).index)
    assert set(fit.to_arviz()["posterior"].data_vars) == {"intercept", "exposure_intercept", "similarity"}
