"""Tables of sites and grids of places, as surveys have them: a line for each site, no observer, and the sea."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl_models as ppl

pytestmark = pytest.mark.filterwarnings("error::ppl_models.DataWarning")
SITES = pd.DataFrame({"site": ["1.1", "1.10", "2"], "elevation": [300, 100, 200]})
VISITS = pd.DataFrame({"visit": list("abcdef"), "site": ["1.10", "1.1", "2"] * 2, "wren": range(1, 7), "crow": 2})
LONG = VISITS.melt(["visit", "site"], var_name="bird", value_name="n")
COUNTS = VISITS.set_index("visit")[["wren", "crow"]]


def named(message):
    return pytest.warns(ppl.DataWarning, match=message)


def assert_joined_by_site(data):
    assert data.unit.tolist() == data.covariates["site"].tolist() == VISITS["site"].tolist()
    assert data.covariates["elevation"].tolist() == [100, 300, 200] * 2
    np.testing.assert_array_equal(data.to_frame(), COUNTS)


@pytest.mark.parametrize("sites", [SITES, SITES.set_index("site"), pl.from_pandas(SITES), SITES.to_dict("list")])
def test_covariates_with_a_line_for_each_site_are_joined_by_the_unit(sites):
    assert_joined_by_site(ppl.Interactions(VISITS.set_index(["site", "visit"]), covariates=sites, unit="site"))
    assert_joined_by_site(ppl.Interactions(COUNTS, covariates=sites, unit=VISITS.set_index("visit")["site"]))
    assert_joined_by_site(ppl.Interactions.from_frame(LONG, "visit", "bird", "n", sites, unit="site"))


@pytest.mark.parametrize("layout", ["long", "wide", "items", "no ids"])
@pytest.mark.parametrize("is_file", [True, False])
def test_so_are_they_by_the_readers(layout, is_file, tmp_path):
    table = LONG if layout == "long" else VISITS.drop(columns=["visit"] * (layout == "no ids"))
    table.to_csv(tmp_path / "counts.csv", index=False)
    SITES.to_csv(tmp_path / "sites.csv", index=False)
    options = {
        "long": {"row": "visit", "item": "bird", "value": "n"},
        "items": {"items": ["wren", "crow"]},
        "no ids": {"row": False},
    }.get(layout, {})
    sites = tmp_path / "sites.csv" if is_file else SITES
    assert_joined_by_site(ppl.read_interactions(tmp_path / "counts.csv", covariates=sites, unit="site", **options))


def test_a_level_of_the_rows_is_their_unit_and_a_table_of_rows_stays_one():
    counts = VISITS.set_index(["site", "visit"])
    data = ppl.Interactions(counts, covariates=counts[["wren"]].iloc[::-1], unit="site")
    assert (data.unit.tolist(), data.covariates["wren"].tolist()) == (VISITS["site"].tolist(), VISITS["wren"].tolist())
    numbered = ppl.Interactions(COUNTS.to_numpy(), covariates=pd.DataFrame({"x": range(5)}), unit=[0, 1, 2] * 2)
    np.testing.assert_array_equal(numbered.covariates["x"], [0, 1, 2, 3, 4, np.nan])
    with pytest.raises(ppl.DataError, match="shares no id"):
        ppl.Interactions(counts, covariates=SITES.set_index("site"))


@pytest.mark.parametrize("where", ["counts", "items", "covariates"])
def test_units_that_look_like_one_number_are_two(where, tmp_path):
    table = VISITS.rename(columns={"site": "point"})
    table.drop(columns=["point"] * (where == "covariates")).to_csv(tmp_path / "counts.csv", index=False)
    table[["visit", "point"]].to_csv(tmp_path / "visits.csv", index=False)
    options = {"items": {"items": ["wren", "crow"]}, "covariates": {"covariates": tmp_path / "visits.csv"}}
    data = ppl.read_interactions(tmp_path / "counts.csv", unit="point", **options.get(where, {}))
    assert data.unit.tolist() == VISITS["site"].tolist()


def test_so_are_the_labels_of_any_column_that_is_named_as_ids_are(tmp_path):
    VISITS.to_csv(path := tmp_path / "counts.csv", index=False)
    assert ppl.read_interactions(path, items=["wren", "crow"]).covariates["site"].nunique() == 3
    VISITS.rename(columns={"site": "depth"}).to_csv(path, index=False)
    with named("'1.10', '1.1', which are read as numbers"):
        assert ppl.read_interactions(path, items=["wren", "crow"]).covariates["depth"].nunique() == 2


@pytest.mark.parametrize("labels", [["Oak", "oak"], ["s0", "s0 "]])
def test_labels_that_differ_only_by_a_slip_are_kept_apart_and_named(labels):
    corpus = ppl.Corpus([["a", "b"], ["b", "a"]] * 3, {"speaker": labels * 3})
    fit = ppl.MMSGTopicModel(2, 1).fit(corpus, ppl.Gibbs(1, 1, 1))
    for call in (
        lambda: ppl.Interactions(COUNTS, unit=labels * 3).unit,
        lambda: ppl.Interactions(COUNTS, covariates={"site": labels * 3}, unit="site").unit,
        lambda: ppl.Interactions.from_frame(LONG.assign(bird=np.repeat(labels, 6)), "visit", "bird", "n").items,
        lambda: ppl.Interactions.from_baskets([labels]).items,
        lambda: fit.prevalence("speaker", refits=0).index.unique(0),
    ):
        with named(f"kept apart: {labels[0]!r}, {labels[1]!r}") as caught:
            assert set(call()) == set(labels)
        assert len(caught) == 1


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("survey") / "survey.csv"
    table = pd.DataFrame({"x": rng.normal(size=300), "observer": np.resize(["01", "02", "03"], 300)})
    counts = rng.poisson(np.exp(0.5 * table[["x"]].to_numpy() + np.resize([1, 0, -1], 300)[:, None]), (300, 4))
    table.join(pd.DataFrame(counts, columns=list("abcd"))).to_csv(path)
    data = ppl.read_interactions(path, items=list("abcd"))
    assert data.covariates["observer"].dtype == int
    return ppl.ZIE(2, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects("~ x + (1|observer)")]).fit(data)


def test_a_label_that_the_reader_made_a_number_is_still_that_level(fit):
    number, *as_text, new = fit.expected(covariates={"x": [0] * 4, "observer": [1, "01", "1", "x9"]}).to_numpy()
    np.testing.assert_array_equal(as_text, [number] * 2)
    np.testing.assert_allclose(np.log(number), 1, atol=0.25)
    assert (new < 0.8 * number).all()


def test_a_number_that_could_be_either_of_two_labels_is_refused():
    model = ppl.ZIE(0, exposure=ppl.Always(), terms=[ppl.Effects(["site"])])
    fit = model.fit(ppl.Interactions(COUNTS, covariates=VISITS.set_index("visit")[["site"]]))
    pd.testing.assert_frame_equal(*(fit.predict(covariates={"site": [x]}) for x in (2, "2")))
    with pytest.raises(ppl.DataError, match=r"could be '1\.1', '1\.10'"):
        fit.predict(covariates={"site": [1.1]})


def test_a_group_that_the_grid_lacks_stands_at_zero(fit):
    grid = pd.DataFrame({"x": [-1.0, 0, 1]})
    np.testing.assert_allclose(fit.expected(covariates=grid)["a"], fit.response("a", grid)["expected"], rtol=1e-5)
    for ask in (lambda x: fit.predict(covariates=x), fit.richness, lambda x: fit.simulate(x).to_frame()):
        pd.testing.assert_frame_equal(ask(grid), ask(grid.assign(observer="new")))
    with named("lacks 'observer'.*no covariate 'Observer'"):
        fit.predict(covariates=grid.assign(Observer=1))
    with pytest.raises(ppl.DataError, match="No column 'x'"):
        fit.predict(covariates={"observer": [1]})
    with pytest.raises(ppl.DataError, match="No column 'observer'"):
        fit.score(ppl.Interactions(fit.data.to_frame(), covariates=fit.data.covariates[["x"]]))


@pytest.mark.parametrize("x", [[0.5, np.nan, -1, None], [np.nan] * 4])
def test_a_place_with_a_gap_is_nan_and_the_others_are_as_they_were(fit, x):
    grid = pd.DataFrame({"x": x, "observer": 2}, list("pqrs"))
    land = grid.dropna()

    def masked(table):
        return ppl.Interactions(np.zeros((len(table), 4)), table.index, fit.items, table, mask=np.ones((len(table), 4)))

    for ask in (
        lambda table: fit.predict(covariates=table),
        lambda table: fit.expected(masked(table)),
        lambda table: fit.row_vectors(masked(table)),
        lambda table: fit.response("a", table)[["expected", "lower", "upper"]],
        lambda table: fit.simulate(table).to_frame(),
        fit.richness,
    ):
        with named("'x' is missing for row .*'q'.*NaN"):
            found = ask(grid)
        assert list(found.index) == list(grid.index)
        assert list(found.dropna(how="all").index) == list(land.index)
        if len(land):
            pd.testing.assert_frame_equal(found.dropna(), ask(land))


def test_a_value_far_outside_the_training_range_is_placed_by_its_row(fit):
    with named("far outside its training range in row 22"):
        fit.predict(covariates=pd.DataFrame({"x": [0, 99]}, [21, 22]))


@pytest.mark.parametrize(
    "form", [pd.DataFrame.swaplevel, pd.DataFrame.reset_index, lambda x: pl.from_pandas(x.reset_index())]
)
def test_the_levels_of_the_rows_are_joined_by_their_names(form):
    index = pd.MultiIndex.from_product([[1, 2], [1, 2]], names=["site", "visit"])
    minutes = pd.DataFrame({"minutes": [11, 12, 21, 22]}, index)
    data = ppl.Interactions(pd.DataFrame(1, index, ["a", "b"]), covariates=form(minutes.iloc[::-1]), unit="site")
    assert (data.covariates["minutes"].tolist(), data.unit.tolist()) == ([11, 12, 21, 22], [1, 1, 2, 2])
