"""`Blend(pool="product")`, against its formula and against the fits that it pools."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import ppl_models as ppl
from ppl_models.data.corpus import known_words


@pytest.fixture(scope="module")
def fits(grid):
    return [grid["MMSGTopicModel"], grid["SkipGramTopicModel"]]


def test_given_weights_give_the_formula(fits):
    topics, counting = fits
    words = topics.vocabulary
    together = pd.DataFrame(0.0, words, words).to_dict()
    for document in topics.corpus:
        for i, cue in enumerate(document):
            for word in document[max(i - 3, 0) : i] + document[i + 1 : i + 4]:
                together[cue][word] += 1
    counts = topics.corpus.counts + 0.5
    frequency = counts / counts.sum()
    lifts = np.log1p(pd.DataFrame(together).div(1600 * frequency, axis=0))

    context = ["t0w1", "t0w2", "t0w2"]
    predicted = topics.predict(["bank"], [context]).iloc[0]
    logits = 0.3 * np.log(frequency) + 0.7 * np.log(predicted) + 0.2 * lifts[["bank", *context]].sum(axis=1)
    product = ppl.Blend([topics, counting], [0.7, 0.2], pool="product")
    np.testing.assert_allclose(product.predict(["bank"], [context]).iloc[0], softmax(logits), rtol=1e-3)


def test_learnt_powers_find_the_fit_that_is_right(text_split, topic_fit):
    """The other fit is to the same words in a random order, so it knows nothing."""
    train, test = text_split
    tokens = np.random.default_rng(0).permutation(np.concatenate(list(train)))
    shuffled = ppl.Corpus(np.split(tokens, len(train)))
    useless = ppl.SkipGramTopicModel(window=3).fit(known_words(shuffled, train.vocabulary))
    powers = ppl.Blend([topic_fit, useless], pool="product", validation=test).powers["with context"]
    assert powers["MMSGTopicModelFit"] == pytest.approx(1, abs=0.2)
    assert abs(powers["SkipGramTopicModelFit: each context word"]) < 0.15


def test_a_refit_keeps_the_counts_from_looking_better_than_they_are():
    """Words are independent, so held-out text can gain nothing from counts that fit the training text very well."""
    rng = np.random.default_rng(0)
    train, test = ppl.Corpus(rng.integers(300, size=(120, 60)).astype(str)).split(0.2)
    counting = ppl.SkipGramTopicModel(window=3).fit(train)
    product = ppl.Blend([counting], pool="product")
    assert product.score(test).log_likelihood == pytest.approx(-np.log(300), abs=0.03)
    on_seen_text = ppl.Blend([counting], pool="product", validation=train.select(train.ids[1:]))
    assert on_seen_text.score(test).log_likelihood < -np.log(300) - 0.1


def test_the_product_is_no_worse_than_its_fits_and_is_saved_whole(fits, text_split, tmp_path):
    test = text_split[1]
    product = ppl.Blend(fits, pool="product")
    for context in (True, False):
        table = ppl.compare({"product": product, "topics": fits[0], "counts": fits[1]}, test, context=context)
        assert table["difference"]["product"] >= -2 * table["difference_se"]["product"]
    product.save(tmp_path / "product.npz")
    loaded = ppl.load(tmp_path / "product.npz")
    pd.testing.assert_frame_equal(loaded.powers, product.powers)
    assert (loaded.pool, loaded.score(test)) == ("product", product.score(test))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda fits: ppl.Blend(fits, pool="sum"), "'mean'.*'product'"),
        (lambda fits: ppl.Blend(fits, validation=fits[0].corpus), "Leave it out"),
        (lambda fits: ppl.Blend(fits, [1, 1], "product", validation=fits[0].corpus), "Leave it out"),
        (lambda fits: ppl.Blend(fits, pool="product", validation=fits[0].corpus), "is the training text"),
        (lambda fits: ppl.Blend([ppl.Blend(fits)], pool="product"), "`validation=`"),
        (lambda fits: ppl.Blend(fits, [1, -1], "product"), "above 0"),
    ],
)
def test_a_slip_gets_a_message(fits, make, message):
    with pytest.raises(ValueError, match=message):
        make(fits)
