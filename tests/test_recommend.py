"""Recommendations, their metrics, and new items."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ppl_models as ppl


def test_candidates_exclusions_and_lift(zie):
    basket, chosen = ["item0", "item3"], ["item1", "item3", "item6", "item9"]
    posterior, frequency = zie.learnt.posterior, (zie.data.to_frame() > 0).mean()
    average = np.tile(np.average(posterior.point["context"], axis=0, weights=frequency), (len(frequency), 1))
    all_alike = replace(zie.learnt, posterior=replace(posterior, point=posterior.point | {"context": average}))
    everything, usual = zie.recommend(basket, 24), replace(zie, learnt=all_alike).recommend(basket, 24)
    some = zie.recommend(basket, candidates=chosen, exclude=["item9"])
    pd.testing.assert_series_equal(some, everything[everything.index.isin(["item1", "item6"])])
    lift = zie.recommend(basket, 5, lift=True)
    pd.testing.assert_series_equal(lift, (everything / usual).nlargest(5), check_names=False, rtol=1e-4)
    with pytest.raises(TypeError, match="`exclude` must be a list"):
        zie.recommend(basket, exclude="item9")


def test_ranking_metrics_match_the_lists_that_recommend_gives(zie, survey_split):
    test, candidates = survey_split[1].select(survey_split[1].rows[:60]), list(zie.items[:12])
    counts = test.to_frame()
    counts = counts[(counts[candidates] > 0).any(axis=1) & (counts.drop(columns=candidates) > 0).any(axis=1)]
    covariates = test.covariates.loc[counts.index]
    table = zie.score_ranking(ppl.Interactions(counts, covariates=covariates), 3, hide=1, candidates=candidates)

    given = ppl.Interactions(counts.drop(columns=candidates), covariates=covariates)
    top = zie.recommend(given, 3, candidates=candidates).index
    hits = np.array([counts.loc[cell] > 0 for cell in top]).reshape(-1, 3)
    wanted, discounts = (counts[candidates] > 0).sum(axis=1).to_numpy(), 1 / np.log2([2, 3, 4])
    ndcg = [row @ discounts / discounts[:n].sum() for row, n in zip(hits, wanted, strict=True)]
    expected = [hits.any(axis=1).mean(), hits.mean(), np.mean(hits.sum(axis=1) / wanted), np.mean(ndcg)]
    np.testing.assert_allclose(table.loc["ZIE", ["hit_rate", "precision", "recall", "ndcg"]], expected)
    assert table.loc["ZIE", "ndcg"] > table.loc["popularity", "ndcg"]


@pytest.mark.slow
def test_new_items_are_placed_by_their_features(survey_split, tmp_path):
    train, test = survey_split
    features = pd.DataFrame({"group": np.resize(["a", "b", "c"], 24)}, train.items)
    old, new = train.items[:21], train.items[21:]
    data = ppl.Interactions(train.matrix, train.rows, train.items, train.covariates, item_features=features)
    fit = ppl.ZIE(3, ppl.Poisson(), structure=ppl.ItemFeatures()).fit(data.select(items=old))
    fit.with_items(features.loc[new]).save(tmp_path / "fit.npz")
    extended = ppl.load(tmp_path / "fit.npz")

    given = test.select(items=old)
    expected = extended.expected(given)
    pd.testing.assert_frame_equal(expected[old], fit.expected(given), rtol=1e-4)
    for item in new:
        correlations = expected[new].corrwith(test.to_frame()[item])
        assert correlations.idxmax() == item
        assert set(features["group"][extended.vectors.most_similar(item, 5).index]) == {features["group"][item]}
    with pytest.warns(ppl.DataWarning, match="no item of the fit has"):
        fit.with_items(pd.DataFrame({"group": ["z"]}, ["odd"]))
    assert extended.associations(items=[old[0], old[1], new[0]]).loc[new[0]].isna().all(axis=None)
    with pytest.raises(ppl.DataError, match="with `set_index`"):
        fit.with_items(features.loc[new].reset_index())
    with pytest.raises(ppl.DataError, match="already has 'item0'"):
        fit.with_items(features)


def test_a_fit_without_features_cannot_place_an_item(zie):
    with pytest.raises(ValueError, match="ItemFeatures"):
        zie.with_items(pd.DataFrame({"group": ["a"]}, ["new"]))
