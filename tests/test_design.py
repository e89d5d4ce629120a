"""One design for counts and for topics: what its columns span, what its effects mean, and which it leaves open."""

import datetime

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl_models as ppl
from ppl_models.core.errors import quietly
from ppl_models.data.design import Design
from ppl_models.data.formulas import parse
from ppl_models.data.identification import Identification
from ppl_models.mmsg.answers.topic_effects import effect_table, formula_groups

pytestmark = pytest.mark.filterwarnings("ignore:Under (5|13)")
N = 400
NUMBERS = {  # each gives a column, and the plain numbers that it stands for
    "float": lambda rng: [rng.uniform(0, 10, N)] * 2,
    "year": lambda rng: [rng.integers(1990, 2020, N)] * 2,
    "nullable": lambda rng: (pd.array(x := rng.integers(-3, 9, N), "Int64"), x),
    "date": lambda rng: (pd.to_datetime(x := rng.integers(18_000, 19_000, N), unit="D"), x),
    "duration": lambda rng: (pd.to_timedelta(x := rng.uniform(0, 2, N), "D"), x),
}
CATEGORIES = {
    "text": lambda rng: rng.choice(["wood", "bog", "Cooper's"], N),
    "bool": lambda rng: rng.random(N) < 0.5,
    "nullable bool": lambda rng: pd.array(rng.random(N) < 0.5, "boolean"),
    "bool objects": lambda rng: (rng.random(N) < 0.5).astype(object),
    "categorical": lambda rng: pd.Categorical(rng.choice([3, 1, 2], N), [3, 9, 2, 1]),
    "ordered": lambda rng: pd.Categorical(rng.choice(["low", "high"], N), ["low", "high"], ordered=True),
}


@st.composite
def formulas(draw, names="abcd"):
    """Sums of products, of which some are crossed."""
    factors = st.lists(st.sampled_from(names), min_size=1, max_size=3, unique=True)
    terms = st.builds(str.join, st.sampled_from([":", ":", "*"]), factors)
    return " + ".join(draw(st.lists(terms, min_size=1, max_size=4)))


def orthonormal(columns):
    """A basis of what the columns span with an intercept."""
    centred = columns - columns.mean(axis=0)
    directions, lengths, _ = np.linalg.svd(centred / np.linalg.norm(centred, axis=0).clip(1e-9), full_matrices=False)
    return directions[:, lengths > 1e-11 * lengths.max()]


@settings(max_examples=300)
@given(formulas(), st.lists(st.sampled_from([*NUMBERS, *CATEGORIES]), min_size=4, max_size=4), st.integers(0, 99))
def test_the_columns_span_what_patsys_do_and_none_is_redundant(formula, kinds, seed):
    rng, ours, plain = np.random.default_rng(seed), {}, {}
    for name, kind in zip("abcd", kinds, strict=True):
        if kind in NUMBERS:
            ours[name], plain[name] = NUMBERS[kind](rng)
        else:
            ours[name] = CATEGORIES[kind](rng)
            plain[name] = np.array([str(level) for level in ours[name]], object)
    table = pd.DataFrame(ours)
    design = Design.learn(parse(f"~ {formula}"), table, fill_gaps=False)
    found, expected = orthonormal(design.encode(table, float)), orthonormal(np.asarray(patsy.dmatrix(formula, plain)))
    assert len(design.names) == found.shape[1] == expected.shape[1]
    np.testing.assert_allclose(found @ (found.T @ expected), expected, atol=1e-5)


@given(st.lists(st.sampled_from([*NUMBERS, *CATEGORIES]), min_size=4, max_size=4), st.integers(0, 99))
def test_a_list_of_columns_is_coded_as_pandas_would_code_it(kinds, seed):
    rng = np.random.default_rng(seed)
    given_columns = {}
    expected = {}
    for name, kind in zip(["a", 7, ("b", 1), "c d"], kinds, strict=True):
        is_gap = rng.random(N) < rng.choice([0, 0.1])
        if kind in NUMBERS:
            values, plain = NUMBERS[kind](rng)
            plain = pd.Series(plain).mask(is_gap)
            expected[name] = ((plain - plain.mean()) / plain.std(ddof=0)).fillna(0).to_frame(str(name))
        else:
            values = CATEGORIES[kind](rng)
            levels = values.categories if kind == "ordered" else sorted(set(map(str, values)))
            labels = pd.Series(pd.Categorical(list(map(str, values)), levels)).mask(is_gap)
            expected[name] = pd.get_dummies(labels, str(name), "=", dtype=float)
        if is_gap.any():
            expected[name][f"{name} is missing"] = is_gap.astype(float)
        given_columns[name] = pd.Series(values).mask(is_gap)
    table = pd.DataFrame(given_columns)
    design = Design.of_columns(table, fill_gaps=True)
    whole = pd.concat(expected.values(), axis=1)
    assert design.names == list(whole)
    np.testing.assert_allclose(design.encode(table), whole, atol=1e-5)
    at_its_means = whole.assign(**expected["a"].mean())
    np.testing.assert_allclose(design.encode_partly(table.drop(columns="a")), at_its_means, atol=1e-5)


def test_a_listed_level_is_set_against_the_mean_of_the_common_levels():
    table = pd.DataFrame({"x": np.tile([0.0, 6.0], 50), "soil": np.repeat(["clay", "peat", "sand"], [60, 2, 38])})
    design = Design.of_columns(table, fill_gaps=False)
    contrasts = design.contrasts(design.encode(table).mean(axis=0))
    np.testing.assert_allclose(contrasts @ [5, 1, 10, 3], [5, -1, 8, 1])
    np.testing.assert_allclose(design.unit_scales, [3, 1, 1, 1])


@given(formulas("abc"), st.integers(0, 99))
def test_an_effect_is_left_open_just_where_least_squares_cannot_find_it(formula, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.choice(list("pqr"), 16), "b": rng.choice(list("st"), 16), "c": rng.normal(size=16)})
    design, unit = Design.learn(parse(f"~ {formula}"), table, fill_gaps=False), np.arange(16) // 2
    encoded = design.encode(table, float)
    contrasts = np.pad(design.contrasts(None), [(0, 0), (1, 0)])

    def aliased(rows):
        x = np.column_stack([np.ones(16), encoded])[rows]
        rank = np.linalg.matrix_rank(x, tol=1e-8)
        return {
            n for n, c in zip(design.names, contrasts, strict=True) if np.linalg.matrix_rank([*x, c], tol=1e-8) > rank
        }

    found = Identification.of(design, table, encoded, unit)
    assert set(found.aliased) == aliased(slice(None))
    assert set(found.of_one_unit) == set().union(*(aliased(unit != u) for u in range(8))) - set(found.aliased)


def places(n_rows=1500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 10, n_rows), "year": rng.integers(1990, 2020, n_rows)})
    flags = {name: rng.random(n_rows) < 0.5 for name in ("after", "burnt")}
    return table.assign(habitat=rng.choice(["bog", "wood"], n_rows), **flags)


def fit_counts(columns, table, eta, dim=0, unit=None):
    counts = np.random.default_rng(1).poisson(np.exp(np.asarray(eta, float))[:, None], (len(table), 6))
    model = ppl.ZIE(dim, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects(columns)])
    return model.fit(ppl.Interactions(counts, covariates=table, unit=unit))


def of_counts(formula, table, eta, unit=None):
    return fit_counts(formula, table, eta, unit=unit).effects(per_unit=True).loc[0]


def of_topics(formula, table, eta, unit=None):
    shares = pd.DataFrame(np.asarray(eta, float) + np.random.default_rng(1).normal(0, 0.1, len(table)))
    return effect_table(shares, None, formula, table, [np.arange(len(table)) if unit is None else unit], 0.9).loc[0]


both_families = pytest.mark.parametrize("effects", [of_counts, of_topics])


@both_families
def test_slopes_without_a_main_effect_meet_at_zero(effects):
    table = places()
    found = effects("~ habitat:x", table, 1 + 0.2 * table["x"] * (table["habitat"] == "wood"))
    assert found["effect"].to_dict() == pytest.approx({"habitat=bog:x": 0, "habitat=wood:x": 0.2}, abs=0.008)


@pytest.mark.parametrize("dim", [0, 2])
def test_they_do_so_however_far_away_zero_is(dim):
    table = places()
    slope = np.where(table["habitat"] == "wood", 0.0303, 0.03)
    eta = slope * table["year"].to_numpy() - 59
    fit = fit_counts("~ habitat:year", table, eta, dim)
    np.testing.assert_allclose(fit.effects(per_unit=True).loc[0, "effect"], [0.03, 0.0303], atol=0.003)
    assert np.abs(np.log(fit.expected(fit.data)[0]) - eta).mean() < 0.04


@both_families
def test_a_main_effect_is_that_at_the_mean_of_its_partner(effects):
    table = places()
    found = effects("~ burnt * year", table, 1 + table["burnt"] * (0.5 + 0.03 * (table["year"] - table["year"].mean())))
    truth = {"burnt=True": 0.5, "year": 0, "burnt=True:year": 0.03}
    assert found["effect"].to_dict() == pytest.approx(truth, rel=0.1, abs=0.004)


@both_families
@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_true_and_false_are_levels_as_they_are_in_text(effects, dtype):
    table = places()
    eta = 1 + (table["after"] & table["burnt"])
    found, as_text = (effects("~ after * burnt", table.astype({"after": x, "burnt": x}), eta) for x in (dtype, str))
    pd.testing.assert_frame_equal(found, as_text)
    np.testing.assert_allclose(found["effect"], [0, 0, 1], atol=0.08)


def test_so_are_they_in_a_list_of_columns_and_in_new_rows():
    table = places()
    fit, as_text = (fit_counts(["burnt"], table.astype({"burnt": x}), 1 + table["burnt"]) for x in (bool, str))
    pd.testing.assert_frame_equal(fit.effects(), as_text.effects())
    expected = fit.expected(covariates={"burnt": [False, True]})
    for either, levels in ((fit, ["FALSE", "True"]), (fit, [0, 1]), (as_text, [False, True])):
        pd.testing.assert_frame_equal(either.expected(covariates={"burnt": levels}), expected)


@both_families
def test_crossed_categories_alone_are_set_against_the_reference_cell(effects):
    table = places()
    found = effects("~ habitat:burnt", table, 1 + 0.5 * (table["habitat"] == "wood") + 0.3 * table["burnt"])
    truth = {"habitat=bog:burnt=True": 0.3, "habitat=wood:burnt=False": 0.5, "habitat=wood:burnt=True": 0.8}
    assert found["effect"].to_dict() == pytest.approx(truth, abs=0.07)


@pytest.mark.parametrize(
    ("formula", "levels", "reference"),
    [
        ("C(x, ref=-1)", [-2, -1, 0], -1),
        ("C(x, ref=-0.5)", [-1.5, -0.5, 1.5], -0.5),
        ("C(x, ref=True)", [False, True], True),
        ('C(x, ref="Cooper\'s")', ["Cooper's", "Barn"], "Cooper's"),
        ("C(x, ref='6\" (net)')", ["4", '6" (net)'], '6" (net)'),
    ],
)
def test_any_level_can_be_the_reference(formula, levels, reference):
    design = Design.learn(parse(f"~ {formula}"), pd.DataFrame({"x": levels * 5}), fill_gaps=False)
    assert set(design.names) == {f"x={level}" for level in levels if level != reference}


@pytest.mark.parametrize("formula", ["~ -1 + a", "~ a + -1", "~ a - 1", "~ 0 + a", "~ a + 0", "~ -1"])
def test_taking_out_the_intercept_is_refused_by_name(formula):
    with pytest.raises(ValueError, match="The intercept cannot be taken out"):
        ppl.Effects(formula)


@both_families
@pytest.mark.parametrize(
    ("after", "burnt", "left"), [(True, True, ["after=True", "burnt=True", "x"]), (True, False, ["burnt=True", "x"])]
)
def test_an_empty_cell_is_named_and_what_it_leaves_open_is_nan(effects, after, burnt, left):
    table = places().query(f"after != {after} or burnt != {burnt}").reset_index(drop=True)
    with pytest.warns(ppl.DataWarning, match=f"Nothing in the data has 'after={after}:burnt={burnt}'"):
        found = effects("~ after * burnt + x", table, 1 + 0.5 * table["burnt"])
    assert list(found.dropna(how="all").index) == list(found.dropna().index) == left
    assert found.loc["burnt=True", "effect"] == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("columns", [["x", "twice", "year"], "~ x + twice + year"])
def test_covariates_that_follow_from_one_another_are_nan_in_tables_files_and_draws(columns, tmp_path):
    table = places().eval("twice = 2 * x + 1")
    with pytest.warns(ppl.DataWarning, match="'x', 'twice' follow from one another"):
        fit = fit_counts(columns, table, 0.1 * table["x"])
    fit.save(tmp_path / "fit.npz", data=False)
    with pytest.warns(ppl.DataWarning, match="follow from one another"):
        found = ppl.load(tmp_path / "fit.npz").effects().loc[0]
    assert list(found.dropna(how="all").index) == ["year"]
    assert fit.to_arviz(draws=2).posterior["effect"].sel(covariate="x").isnull().all()


@pytest.mark.parametrize("dtype", [bool, float])
def test_so_are_traits_that_are_dummies_for_every_level(dtype):
    traits = pd.get_dummies(np.resize(["seeds", "flies", "fish"], 24), dtype=dtype).assign(mass=np.arange(24.0))
    data = ppl.Interactions(np.random.default_rng(0).poisson(2, (99, 24)), covariates=places(99), item_features=traits)
    model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects(["x"], traits=list(traits))])
    with pytest.warns(ppl.DataWarning, match="'fish.*follow from one another"):
        found = model.fit(data).trait_effects()
    assert list(found.dropna(how="all").index) == [("mass", "x")]


@both_families
@pytest.mark.parametrize(
    ("formula", "without_interval"),
    [
        ("~ party + x", ["party=green"]),
        ("~ C(party, ref='green') + x", ["party=left", "party=right"]),
        ("~ dose + x", ["dose"]),
        ("~ party + x + (1|speaker)", ["party=green"]),
    ],
)
@pytest.mark.filterwarnings("ignore:The intervals rest")
def test_a_term_that_one_unit_decides_has_no_interval(effects, formula, without_interval):
    speaker = np.arange(600) // 60
    party = np.where(speaker == 9, "green", np.where(speaker % 2, "left", "right"))
    table = places(600).assign(speaker=speaker, party=party, dose=3.0 * (speaker == 4))
    formula = formula.replace("~ party", "~ C(party, ref='left')")
    with pytest.warns(ppl.DataWarning, match="Under two independent units decide"):
        found = effects(formula, table, np.ones(600), speaker)
    assert list(found.index[found.drop(columns="effect").isna().all(axis=1)]) == without_interval
    assert found["effect"].notna().all()
    assert found.drop(without_interval).notna().all(axis=None)


def test_each_group_of_a_formula_counts_as_units_for_that():
    speaker, session = np.arange(600) // 60, np.arange(600) % 4
    table = pd.DataFrame({"speaker": speaker, "session": session, "party": np.where(speaker == 9, "green", "left")})
    shares = pd.DataFrame(np.random.default_rng(0).random(600))
    formula = "~ party + (1|speaker) + (1|session)"
    with pytest.warns(ppl.DataWarning, match="Under two independent units decide"):
        found = effect_table(shares, None, formula, table, formula_groups(formula, table), 0.9)
    assert found.drop(columns="effect").isna().all(axis=None)


@pytest.mark.filterwarnings("ignore:The intervals rest", "ignore:Under 13 rows")
@pytest.mark.parametrize(("n_sites_seen", "n_blank"), [(0, 3), (1, 2), (2, 0)])
def test_an_items_own_cells_decide_what_its_effects_can_tell(n_sites_seen, n_blank, tmp_path):
    site = np.arange(400) // 10
    mask = np.zeros((400, 4), bool)
    mask[site >= 20 + n_sites_seen, 0] = True
    counts = np.random.default_rng(0).poisson(3, mask.shape) * ~mask
    data = ppl.Interactions(counts, covariates={"north": site >= 20}, mask=mask, unit=site)
    fit = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects("~ north")]).fit(data)
    fit.save(tmp_path / "fit.npz", data=False)
    for again in (fit, ppl.load(tmp_path / "fit.npz")):
        with quietly() as messages:
            assert again.effects().isna().sum(axis=1).tolist() == [n_blank, 0, 0, 0]
        assert any("(0, 'north=True')" in message for message in messages) == bool(n_blank)
    assert fit.to_arviz(draws=2).posterior["effect"].isnull().any() == (n_blank == 3)


def test_so_do_its_cell_covariates():
    rng, store = np.random.default_rng(0), np.arange(400) // 10
    price, size = rng.uniform(1, 3, (2, 400, 4))
    cells = {"price": price, "with tax": 1.2 * price, "size": size, "offer": np.tile(store[:, None] == 0, 4) * 1.0}
    data = ppl.Interactions(rng.poisson(3, (400, 4)), unit=store, cell_covariates=cells)
    with quietly():
        found = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects(list(cells))]).fit(data).effects()
    assert found.isna().sum(axis=1).tolist() == [3, 3, 0, 2] * 4


@pytest.mark.filterwarnings("ignore:The intervals rest", "ignore:Under 13 rows")
@pytest.mark.parametrize("shape", ["skewed", "two clusters"])
def test_a_smooth_follows_the_bulk_of_the_rows(shape):
    rng = np.random.default_rng(0)
    if shape == "skewed":
        table = pd.DataFrame({"x": rng.lognormal(0, 2, 1500)})
        formula, eta = "~ s(x)", 1 + np.sin(table["x"].clip(upper=6))
    else:
        within = rng.uniform(0, 10, (1500, 2))
        table = pd.DataFrame(within + 200 * (np.arange(1500) % 2)[:, None], columns=["east", "north"])
        formula, eta = "~ s(east, north)", 1 + np.sin(within[:, 0] / 1.6) * np.cos(within[:, 1] / 3)
    error = np.log(fit_counts(formula, table, eta).expected(covariates=table)[0]) - eta
    assert error.std() < np.std(eta) / 4


@pytest.mark.parametrize("day", ["2020-01-03", datetime.date(2020, 1, 3), np.datetime64("2020-01-03")], ids=repr)
def test_a_date_is_its_level_in_any_type(day):
    table = pd.DataFrame({"day": pd.to_datetime("2020-01-01") + pd.to_timedelta(np.arange(300) % 3, "D")})
    fit = fit_counts("~ (1|day)", table, np.arange(300) % 3)
    assert fit.expected(covariates={"day": [day]}).mean(axis=None) == pytest.approx(np.exp(2), rel=0.1)
