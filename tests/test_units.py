"""Rows that belong together, and the other tables that data can carry."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl_models as ppl
from ppl_inference.runtime.shards import ONE_SHARD
from ppl_models.data.resampling import bootstrap
from ppl_models.zie.training.layouts.loader import DataLoader

UNITS = st.lists(st.sampled_from("abcdefgh"), min_size=2, max_size=30).filter(lambda units: len(set(units)) > 1)


@given(UNITS, st.integers(0, 100))
def test_splits_and_the_bootstrap_keep_a_unit_whole(units, seed):
    data = ppl.Interactions(np.ones((len(units), 2)), unit=units)
    train, test = data.split(0.3, seed)
    assert set(train.unit).isdisjoint(test.unit)
    assert sorted([*train.rows, *test.rows]) == list(data.rows)
    copies = (bootstrap(data, np.random.default_rng(seed)).unit.value_counts() / data.unit.value_counts()).dropna()
    assert (copies % 1 == 0).all()
    assert copies.sum() == len(set(units))


def test_validation_folds_and_errors_go_by_unit():
    once = ppl.simulate_interactions(120, 6).data
    site = np.tile(np.arange(120), 4)
    copied = ppl.Interactions(once.matrix[site], items=once.items, covariates={"site": site}, unit="site")
    model = ppl.ZIE(0, ppl.Poisson())
    _, bound, rows, _ = model._bind(copied)
    rows = bound.evaluator.complete(rows)
    loader = DataLoader(rows, bound.program.zero_sampler, ppl.MAP(), None, 0, ONE_SHARD)
    assert loader.n_held_out == 48
    assert set(np.bincount(site[loader._training_rows[0]])) == {0, 4}

    fit = model.fit(copied)
    assert fit.covariates == ["log row size"]  # the unit is no covariate
    assert fit.score(copied).all_se == pytest.approx(fit.score(once).all_se, rel=1e-4)
    by_copies, by_sites = (ppl.compare({"fit": fit}, data)["difference_se"] for data in (copied, once))
    np.testing.assert_allclose(by_copies, by_sites, rtol=1e-3)
    with pytest.raises(ppl.DataError, match="there are 120"):
        ppl.cross_validate({"model": model}, copied, folds=121)


def test_side_tables_are_joined_by_label_and_follow_a_selection():
    wide = pd.DataFrame([[1, 0], [0, 2], [3, 4]], list("pqr"), ["tea", "jam"])
    prices = wide * 10.0 + 1
    data = ppl.Interactions(
        wide,
        unit=pd.Series({"r": "y", "q": "x", "p": "x"}),
        item_features=pd.DataFrame({"aisle": {"jam": 2, "tea": 1}}),
        cell_covariates={"price": prices.stack().iloc[::-1]},
    ).select(["r", "p"], ["jam", "tea"])
    assert list(data.unit) == ["y", "x"]
    assert list(data.item_features["aisle"]) == [2, 1]
    pd.testing.assert_frame_equal(data.cell_covariates["price"], prices.loc[["r", "p"], ["jam", "tea"]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"unit": "site"}, "No column 'site'"),
        ({"unit": pd.Series({0: "a"})}, "`unit` is missing for row 1"),
        ({"unit": ["a"]}, "1 lines for 2 ids"),
        ({"cell_covariates": {"price": np.ones((3, 2))}}, r"shape \(3, 2\)"),
        ({"cell_covariates": {"price": [["a", "b"]] * 2}}, "must hold numbers"),
        ({"cell_covariates": np.ones((2, 2))}, "must be a dict"),
        ({"item_features": pd.DataFrame({"mass": [1]}, ["wren"])}, "shares no id"),
    ],
)
def test_a_bad_side_table_is_named(arguments, message):
    with pytest.raises((ppl.DataError, TypeError), match=message):
        ppl.Interactions(np.eye(2), **arguments)


def test_the_readers_take_units_and_features(tmp_path):
    (tmp_path / "long.csv").write_text("basket,item,Shopper\n1,7,ann\n1,8,ann\n2,7,bob\n")
    (tmp_path / "items.csv").write_text("aisle,item\nfruit,8\ndairy,7\n")
    data = ppl.read_interactions(
        tmp_path / "long.csv", "basket", "item", unit="shopper", item_features=tmp_path / "items.csv"
    )
    assert data.unit.to_dict() == {1: "ann", 2: "bob"}
    assert data.item_features["aisle"].to_dict() == {7: "dairy", 8: "fruit"}
    (tmp_path / "long.csv").write_text("basket,item,shopper\n1,7,ann\n1,8,bob\n")
    with pytest.raises(ppl.DataError, match="Row 1 has more than one 'shopper'"):
        ppl.read_interactions(tmp_path / "long.csv", "basket", "item", unit="shopper")

    (tmp_path / "lists.txt").write_text(
        "SAMPLING EVENT IDENTIFIER\tALL SPECIES REPORTED\tLOCALITY ID\nS1\t1\tL5\nS2\t1\tL6\n"
    )
    (tmp_path / "seen.txt").write_text("SAMPLING EVENT IDENTIFIER\tOBSERVATION COUNT\tCOMMON NAME\nS2\t3\tWren\n")
    traits = pd.DataFrame({"mass": {"Wren": 9}})
    birds = ppl.read_ebird(tmp_path / "seen.txt", tmp_path / "lists.txt", unit="LOCALITY ID", item_features=traits)
    assert birds.unit.to_dict() == {"S1": "L5", "S2": "L6"}
    assert birds.item_features["mass"].to_dict() == {"Wren": 9}


@pytest.mark.parametrize("unit", [{2: "b", 0: "a", 1: "a"}, ["a", "a", "b"], pd.DataFrame({"x": ["a", "a", "b"]})])
def test_a_unit_in_any_form_is_known_as_the_covariate_that_it_repeats(unit):
    data = ppl.Interactions(np.eye(3), covariates={"site": ["a", "a", "b"]}, unit=unit)
    assert (data.unit.name, list(data.unit)) == ("site", ["a", "a", "b"])
