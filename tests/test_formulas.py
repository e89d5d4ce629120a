"""Formulas, from their text to the curves that they fit, and traits."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from formulae import design_matrices
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import make_smoothing_spline
from scipy.special import expit, logit

import ppl_models as ppl
from ppl_models.data.design import Design
from ppl_models.data.formulas import parse

pytestmark = pytest.mark.filterwarnings("ignore:This fit is worse")


def sites(seed, rows=600):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(1, 3, (rows, 2)), columns=["x", "y"])
    kinds = {"habitat": ["wood", "bog", "field"], "year": [2019, 2020], "observer": range(15)}
    return table.assign(**{name: rng.choice(levels, rows) for name, levels in kinds.items()})


def fit_to(formula, table, eta, seed=0, dim=0, **more):
    counts = np.random.default_rng(seed).poisson(np.exp(eta))
    model = ppl.ZIE(dim, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects(formula)], **more)
    return model.fit(ppl.Interactions(counts, covariates=table))


@pytest.mark.parametrize(
    "formula",
    [
        "x * y",
        "habitat * x + C(year)",
        "habitat + habitat:x",
        "poly(x, 3) * habitat",
        "log(x) + habitat * C(year) * y",
        "(x + y) * habitat - y:habitat",
    ],
)
def test_a_design_spans_what_bambis_does(formula):
    table = sites(0)
    ours = np.column_stack([np.ones(len(table)), Design.learn(parse(f"~ {formula}"), table, False).encode(table)])
    theirs = np.asarray(design_matrices(formula, table, extra_namespace={"log": np.log}).common)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-4)


def test_a_ridge_on_the_smooths_basis_is_the_smoothing_spline():
    x = np.linspace(0, 1, 40)
    y = np.sin(6 * x) + np.random.default_rng(0).normal(0, 0.3, 40)
    table = pd.DataFrame({"x": x})
    basis = np.column_stack([np.ones(40), Design.learn(parse("~ s(x, k=40)"), table, False).encode(table)])
    penalty, spline = np.diag(np.r_[0, 0, np.ones(basis.shape[1] - 2)]), make_smoothing_spline(x, y, lam=1e-3)(x)
    fits = [basis @ np.linalg.solve(basis.T @ basis + a * penalty, basis.T @ y) for a in np.geomspace(1e-3, 10, 400)]
    assert min(np.abs(fitted - spline).max() for fitted in fits) < 0.003


@given(st.integers(0, 100), st.floats(1e-3, 1e6), st.floats(-1e6, 1e6))
def test_a_rows_columns_depend_on_no_other_row_and_no_unit_of_measurement(seed, scale, shift):
    table, terms = sites(seed, 80), parse("~ s(x, y) + poly(x, 2) * habitat + (1|observer)")
    design, moved = Design.learn(terms, table, False), table.assign(x=table["x"] * scale + shift)
    whole = design.encode(table)
    np.testing.assert_allclose(design.encode(table.iloc[7:4:-1]), whole[7:4:-1], atol=1e-5)
    other = Design.learn(terms, moved, False).encode(moved)
    np.testing.assert_allclose(other @ other.T, whole @ whole.T, atol=0.02)  # a basis function's sign is arbitrary


@pytest.mark.parametrize(
    ("formula", "marked", "words"),
    [
        ("~ x y", "y", "Join terms"),
        ("~ x + y)", ")", "pair the brackets"),
        ("~ s(x + * y)", "* y)", "missing here"),
        ("~ x^2", "^2", "poly"),
        ("~ x**2", "**2", "poly"),
        ("~ x + `a b", "`a b", "Close"),
        ("~ x + exp(y)", "exp(y)", "no function 'exp'"),
        ("~ os.system('ls')", "os.system('ls')", "no function"),
        ("~ s(np.log(x))", "np.log(x))", "no function"),
        ("~ log(x + 1)", "+ 1)", "column of its own"),
        ("~ x + {y}", None, "no function"),
        ("~ poly(x)", "poly(x)", "degree"),
        ("~ s(x, y, z)", "s(x, y, z)", "s\\(x, y\\)"),
        ("~ s(x, bs='cc')", "s(x, bs='cc')", "k=20"),
        ("~ (x|observer)", "|observer)", "slope by group"),
        ("~ x + 1|observer", "|observer", "in brackets"),
        ("~ x - 1", "- 1", "intercept"),
        ("~ 0 + x", "0 + x", "intercept"),
        ("~ x - y", "- y", "comes earlier"),
        ("~ habitat[bog]", "habitat[bog]", "name"),
        ("~ x ~ y", "~ y", "operators"),
    ],
)
def test_a_broken_formula_is_pointed_at(formula, marked, words):
    with pytest.raises(ValueError, match=words) as error:
        ppl.Effects(formula)
    *_, shown, mark = str(error.value).splitlines()
    assert marked in (None, shown[mark.index("^") :])


@given(st.lists(st.sampled_from([*"xy+-*:|(),1~ `'=[{.", "s(", "log(", "C(", "poly(", "k="]), max_size=8).map("".join))
def test_any_text_is_read_or_refused_with_a_mark(text):
    try:
        found = all(parse(f"~ {text}"))
    except ValueError as error:
        found = str(error).endswith("^")
    assert found


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("~ x + s(habitta)", "Did you mean 'habitat'"),
        ("x + y", "starts with ~"),
        ("~ s(habitat)", "is a category"),
        ("~ poly(year, 2)", "more than the 2"),
        ("~ log(observer)", "above 0, and row"),
        ("~ C(habitat, ref='sea')", "no level"),
        ("~ habitat + C(habitat)", "twice"),
        ("~ x + gappy", "missing for row 0"),
        ("~ log(price)", "covariate of cells"),
    ],
)
def test_a_formula_that_the_data_cannot_meet_is_refused(formula, words):
    table = sites(0, 50).assign(gappy=lambda x: x["y"].shift())
    data = ppl.Interactions(np.ones((50, 3)), covariates=table, cell_covariates={"price": np.ones((50, 3))})
    with pytest.raises(ppl.DataError, match=words):
        ppl.ZIE(0, exposure=ppl.Always(), terms=[ppl.Effects(formula)]).fit(data)


def test_levels_interactions_prices_and_gaps_have_their_true_effects(tmp_path):
    table, rng = sites(0, 1500), np.random.default_rng(0)
    price, x, y = rng.normal(0, 0.5, (1500, 8)), table["x"] - 2, table["y"] - table["y"].mean()
    eta = (table["habitat"] == "bog") * (0.5 + 0.6 * x) - 0.3 * x + 0.4 * y**2 + 1
    table.loc[:40, "x"] = np.nan
    counts = rng.poisson(np.exp(eta.to_numpy()[:, None] - 0.7 * price))
    data = ppl.Interactions(counts, covariates=table, cell_covariates={"price": price})
    effects = ppl.Effects("~ C(habitat, ref='wood') * x + price + poly(y, 2)", missing="indicator")
    fit = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[effects]).fit(data)
    found = fit.effects(per_unit=True)["effect"].groupby("covariate").mean()
    truth = {"habitat=bog": 0.5, "habitat=field": 0, "x": -0.3, "habitat=bog:x": 0.6, "habitat=field:x": 0}
    truth |= {"price": -0.7, "poly(y, 2)[1]": 0, "poly(y, 2)[2]": 0.4}
    assert found.drop("x is missing").to_dict() == pytest.approx(truth, abs=0.05)  # the largest error is 0.017

    fit.save(tmp_path / "fit.npz", data=False)
    pd.testing.assert_frame_equal(ppl.load(tmp_path / "fit.npz").effects(), fit.effects())


@pytest.mark.parametrize("dim", [0, 2])
def test_smooths_and_groups_are_learnt_and_shrink_away_without_a_signal(dim, tmp_path):
    table, rng = sites(0), np.random.default_rng(1)
    phase, luck = rng.uniform(0, 6, 10), rng.normal(0, 0.5, (15, 10))

    def eta(table, strength):
        x = table["x"].to_numpy()[:, None]
        return 1 + 0.3 * x + strength * (np.sin(4 * x + phase) + luck[table["observer"]])

    grid = pd.DataFrame({"x": np.linspace(1.05, 2.95, 45), "observer": np.arange(45) % 15})
    for strength, most in ((0, 0.045), (1, 0.12)):  # a straight line has an error of 0.03, and no shrinkage 0.1
        fit = fit_to("~ s(x) + (1|observer)", table, eta(table, strength), dim=dim)
        assert np.std(np.log(fit.expected(covariates=grid).to_numpy()) - eta(grid, strength)) < most
        given_others = np.log(fit.expected(fit.data).to_numpy())
        assert np.std(given_others - eta(table, strength)) < most + 0.02
        scales = fit.margins.params["effect_deviations_scale"]
        assert scales["(1|observer)"] == pytest.approx(0.5 * strength, abs=0.07)
        assert (scales["s(x)"] > 0.3) if strength else (scales["s(x)"] < 0.06)

    newcomer = fit.expected(covariates=grid.assign(observer="new"))
    np.testing.assert_allclose(fit.response(3, grid[["x"]])["expected"], newcomer[3], rtol=1e-4)
    assert list(fit.effects().index.unique("covariate")) == ["x"]
    fit.save(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(ppl.load(tmp_path / "fit.npz").predict(fit.data), fit.predict(fit.data))


def test_a_response_curve_moves_every_term_of_its_column():
    table = sites(0)
    fit = fit_to("~ poly(x, 2) * y", table, np.tile(2 - 3 * (table[["x"]] - 2) ** 2, 6))
    x, curve = ppl.plots.response_curve(fit, 0, "x").lines[0].get_data()
    np.testing.assert_allclose(np.log(curve), 2 - 3 * (x - 2) ** 2, atol=0.2)
    at_the_mean = fit.expected(covariates={"x": x, "y": np.full(len(x), table["y"].mean())})[0]
    np.testing.assert_allclose(curve, at_the_mean, rtol=1e-4)


def test_a_smooth_takes_dates():
    days = np.arange(300)
    table = pd.DataFrame({"date": pd.Timestamp("2020-03-01") + pd.to_timedelta(days, "D")})
    fit = fit_to("~ s(date)", table, np.tile(2 + np.sin(days / 50)[:, None], 6))
    curve = ppl.plots.response_curve(fit, 0, "date").lines[0].get_ydata()
    np.testing.assert_allclose(np.log(curve), 2 + np.sin(np.linspace(0, 299) / 50), atol=0.15)


def test_a_smooth_of_two_columns_in_the_exposure_model_maps_a_hill():
    table, rng = sites(0, 1000), np.random.default_rng(0)

    def exposure(table):
        return expit(2 - 5 * np.hypot(table["x"] - 1.8, table["y"] - 2.2) ** 2).to_numpy()[:, None]

    data = ppl.Interactions((rng.random((1000, 8)) < exposure(table)) * rng.poisson(4, (1000, 8)), covariates=table)
    fit = ppl.ZIE(2, ppl.Poisson(), ppl.Covariates("~ s(x, y)")).fit(data)
    grid = pd.merge(*(pd.DataFrame({name: np.linspace(1.1, 2.9, 9)}) for name in "xy"), how="cross")
    assert np.abs(fit.predict(covariates=grid) - exposure(grid)).mean(axis=None) < 0.03
    assert np.abs(fit.predict(data) - exposure(table)).mean(axis=None) < 0.03
    assert list(fit.exposure_effects().index.unique("covariate")) == ["x", "y", "log row size"]

    richness = fit.richness(grid)
    tiles = ppl.plots.site_map(richness, grid[::-1]).collections[0].get_array()
    np.testing.assert_allclose(tiles, richness["richness"].to_numpy().reshape(9, 9).T)
    dots = ppl.plots.site_map(table["x"], table[["x", "y"]]).collections[0]
    np.testing.assert_allclose(dots.get_array(), dots.get_offsets()[:, 0])
    with pytest.raises(ValueError, match="two columns"):
        ppl.plots.site_map(richness, grid[["x"]])


def test_text_takes_a_formula_of_its_metadata():
    corpus = ppl.simulate_corpus(40).corpus
    corpus.metadata["year"] = np.arange(40)
    with pytest.warns(ppl.DataWarning, match="share the other covariates"):
        fit = ppl.ZIE(2, exposure=ppl.Covariates("~ s(year, k=4)")).fit(corpus, ppl.MAP(max_steps=5))
    assert fit.covariates == ["year", "s(year)[1]", "s(year)[2]"]


def species_with_traits(seed, effect, species=30):
    rng, table = np.random.default_rng(seed), sites(seed, 150)
    traits = pd.DataFrame({"mass": rng.normal(size=species), "diet": np.resize(["seeds", "flies"], species)})
    slopes = effect * traits["mass"].to_numpy() / traits["mass"].std(ddof=0) + rng.normal(0, 0.3, species)
    is_seen = rng.random((150, species)) < expit(np.outer((table["x"] - 2) / table["x"].std(), slopes))
    return ppl.Interactions(is_seen, covariates=table, item_features=traits)


def with_traits(columns, dim=0, **more):
    return ppl.ZIE(dim, ppl.Bernoulli(), ppl.Always(), terms=[ppl.Effects(columns, traits=["mass", "diet"])], **more)


@pytest.mark.parametrize(("dim", "columns"), [(0, ["x", "habitat"]), (2, "~ s(x) + habitat")])
def test_a_planted_trait_is_found_and_gives_a_new_item_its_slope(dim, columns, tmp_path):
    data = species_with_traits(0, 0.6)
    fit = with_traits(columns, dim).fit(data)
    table = fit.trait_effects(prob=0.99)
    assert table.index.names == ["trait", "covariate"]
    assert 0 < table.loc[("mass", "x"), "lower"] < 0.6 < table.loc[("mass", "x"), "upper"]
    assert table.loc["diet=seeds", "lower"].max() < 0 < table.loc["diet=seeds", "upper"].min()

    fit.save(tmp_path / "fit.npz")
    mass = data.item_features["mass"]
    new = pd.DataFrame({"mass": mass.mean() + mass.std(ddof=0) * np.array([-2, 2]), "diet": "flies"}, [100, 101])
    extended = ppl.load(tmp_path / "fit.npz").with_items(new)
    ends = {"x": 2 + data.covariates["x"].std() * np.array([-1, 1]), "habitat": ["bog"] * 2}
    slopes = logit(extended.predict(covariates=ends)[[100, 101]]).diff().iloc[1] / 2
    assert slopes[101] - slopes[100] == pytest.approx(4 * table.loc[("mass", "x"), "effect"], rel=0.06)  # of 100 draws
    np.testing.assert_allclose(extended.effects().xs("x", level=1)["effect"][[100, 101]], slopes, atol=0.08)


def test_a_trait_has_a_prior_that_can_be_swapped_and_needs_its_table():
    data = species_with_traits(0, 0.6)
    fit = with_traits(["x"], priors={"trait_effects": dist.Normal(0, 0.001)}).fit(data)
    assert fit.trait_effects()["effect"].abs().max() < 0.01
    with pytest.raises(ppl.DataError, match="item_features="):
        with_traits(["x"]).fit(ppl.Interactions(data.matrix, covariates=data.covariates))
    with pytest.raises(ValueError, match="no traits"):
        fit_to("~ x", sites(0, 50), np.zeros((50, 3))).trait_effects()


@pytest.mark.slow
def test_shuffled_traits_of_the_beetles_are_found_at_the_nominal_rate(real_data):
    paths = (real_data / "beetles" / f"{name}.csv" for name in ("counts", "sites", "traits"))
    counts, habitat, traits = (pd.read_csv(path, index_col=0) for path in paths)
    counts = counts.iloc[:, ::2]
    traits = traits.loc[counts.columns]
    effects = ppl.Effects("~ pH + Moist + Management + Elevation", traits=["LTL"])
    model, found = ppl.ZIE(0, ppl.NegativeBinomial("log"), ppl.Always(), terms=[effects]), []
    for seed in range(25):
        shuffled = counts.sample(frac=1, axis=1, random_state=seed).set_axis(counts.columns, axis=1)
        table = model.fit(ppl.Interactions(shuffled, covariates=habitat, item_features=traits)).trait_effects()
        found.extend(table["lower"] * table["upper"] > 0)
    assert np.mean(found) == pytest.approx(0.1, abs=0.07)  # one error is 0.03
