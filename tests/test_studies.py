"""A whole study of occupancy or of a community: new places, seasons, the check of detections, correlations, shares."""

import re
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, ndtr

import ppl_models as ppl
from ppl_models.cli.commands import main
from ppl_models.data.design import Design
from ppl_models.data.formulas import parse
from ppl_models.zie.answers import detections
from ppl_models.zie.answers.summaries import summarise

N_SITES, N_SPECIES = 400, 12
MODEL = ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy("~ elev + forest"), terms=[ppl.Effects("~ effort")])
LOADINGS = np.zeros((N_SPECIES, 2))
LOADINGS[:6, 0] = [0.8, 0.8, 0.8, 0.8, -0.7, -0.7]
LOADINGS[6:9, 1] = 0.75
PAIRS = np.triu_indices(N_SPECIES, 1)
PLANTED = (LOADINGS @ LOADINGS.T)[PAIRS]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def uniforms(rng, n_rows, is_joined):
    loadings = LOADINGS * is_joined
    own = rng.standard_normal((n_rows, N_SPECIES)) * np.sqrt(1 - np.sum(loadings**2, axis=1))
    return ndtr(own + rng.standard_normal((n_rows, 2)) @ loadings.T)


class Study:
    """Occupancy rises with elevation, while effort and so detection fall. Half of the sites are never visited."""

    def __init__(self, seed, joined=None, n_uneven=0):
        rng = np.random.default_rng(seed)
        self.places = pd.DataFrame(rng.standard_normal((2 * N_SITES, 2)), columns=["elev", "forest"])
        self.slopes = rng.normal([[0.6], [0]], [[0.4], [0.8]], (2, N_SPECIES))
        self.psi = expit(rng.normal(0, 0.6, N_SPECIES) + self.places.to_numpy() @ self.slopes)
        self.psi[:, :n_uneven] = 0.8
        self.is_present = uniforms(rng, 2 * N_SITES, joined == "occupancy") < self.psi
        site = np.arange(N_SITES).repeat(4)
        visits = self.places.iloc[site].reset_index(drop=True).assign(site=site)
        visits["effort"] = rng.normal(-visits["elev"])
        chance = expit(rng.normal(0, 0.4, N_SPECIES) + 0.8 * visits[["effort"]].to_numpy())
        chance[:, :n_uneven] = rng.beta(0.6, 0.9, (N_SITES, n_uneven))[site]
        is_seen = self.is_present[site] & (uniforms(rng, len(site), joined == "visit") < chance)
        self.data = ppl.Interactions(is_seen, covariates=visits, unit="site")
        self.grid = self.places[N_SITES:]


@pytest.fixture(scope="module")
def study():
    return Study(0, joined="occupancy")


@pytest.fixture(scope="module")
def fit(study):
    return MODEL.fit(study.data)


# Occupancy at new places


def test_a_map_summarises_the_draws_from_the_covariates_of_occupancy_alone(fit, study):
    found = fit.occupancy(0.8, covariates=study.grid[:40])
    draws = fit.margins.to_arviz(draws=400)["posterior"]
    seen = study.data.covariates[["elev", "forest"]]
    x = ((study.grid[:40] - seen.mean()) / seen.std(ddof=0)).to_numpy()
    psi = expit(draws["exposure_intercept"].values[:, :, None] + x @ draws["exposure_weights"].values.mT)
    psi = psi.reshape(400, -1)
    np.testing.assert_allclose(found.T, [psi.mean(axis=0), *np.quantile(psi, [0.1, 0.9], axis=0)], atol=1e-4)
    assert found.index.names == ["row", "item"]
    assert found.index[13] == (N_SITES + 1, 1)

    curve = fit.response(3, study.grid[:40], 0.8, of="occupancy")
    np.testing.assert_allclose(curve[["expected", "lower", "upper"]], found.xs(3, level="item"), atol=1e-6)
    richness = fit.richness(study.grid[:40], of="occupancy")["richness"]
    np.testing.assert_allclose(richness, found["occupancy"].groupby("row").sum(), rtol=1e-5)


def test_true_richness_rises_where_detected_richness_falls(fit):
    along = pd.DataFrame({"elev": [0.5, 2.5], "forest": 0, "effort": [-0.5, -2.5]})
    assert fit.richness(along)["richness"].diff()[1] < -1
    assert fit.richness(along, of="occupancy")["richness"].diff()[1] > 1


def test_a_gap_leaves_only_its_own_place_unknown_and_none_in_detection_matters(fit, study, tmp_path):
    grid = study.grid[:3].assign(effort=np.nan, forest=[0, np.nan, 1])
    with pytest.warns(ppl.DataWarning, match="'forest' is missing for row 401"):
        found = fit.occupancy(covariates=grid)
    assert found["occupancy"].isna().groupby("row").mean().tolist() == [0, 1, 0]

    fit.save(tmp_path / "shared.npz", data=False)
    shared = ppl.load(tmp_path / "shared.npz")
    pd.testing.assert_frame_equal(shared.occupancy(covariates=grid[::2]), found.dropna())
    pd.testing.assert_frame_equal(*(x.richness(grid[::2], of="occupancy") for x in (fit, shared)))


def test_what_occupancy_cannot_answer_is_refused(fit, study, zie):
    with pytest.raises(ppl.DataError, match="forest"):
        fit.occupancy(covariates=study.grid[["elev"]])
    with pytest.raises(ppl.DataError, match=r"does not depend on 'effort'.*'elev', 'forest'"):
        ppl.plots.response_curve(fit, 0, "effort", of="occupancy")
    with pytest.raises(ValueError, match=r"`of`.*occupancy"):
        fit.richness(study.grid, of="presence")
    for ask in (zie.richness, lambda grid, of: zie.response("item0", grid, of=of)):
        with pytest.raises(ValueError, match="no occupancy"):
            ask({"x0": [0]}, of="occupancy")
    with pytest.raises(ValueError, match="no terms"):
        zie.variance_partition()


@given(st.integers(2, 9), st.floats(0.01, 0.99))
def test_an_interval_is_numpys_quantiles(fit, n_draws, prob):
    draws = np.random.default_rng(n_draws).normal(size=(2, n_draws, 3))
    bounds = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=(0, 1))
    np.testing.assert_allclose(summarise(fit.learnt.margins, draws, prob)[1:], bounds, atol=1e-12)


@pytest.mark.slow
def test_maps_cover_the_truth_and_the_true_model_passes_the_check_of_detections():
    covered = []
    verdicts = []
    for seed in range(10):
        study = Study(seed, joined="occupancy")
        fit = MODEL.fit(study.data)
        cells, richness = fit.occupancy(covariates=study.grid), fit.richness(study.grid, of="occupancy")
        truths = study.psi[N_SITES:].ravel(), study.is_present[N_SITES:].sum(axis=1)
        pairs = zip((cells, richness), truths, strict=True)
        covered.append([np.mean((x["lower"] <= truth) & (truth <= x["upper"])) for x, truth in pairs])
        verdicts.append(detections.finding(fit.models.margins).ok)
    of_cells, of_richness = np.mean(covered, axis=0)
    assert 0.85 < of_cells < 0.95  # one error is 0.016
    assert 0.9 < of_richness < 0.98  # its bounds are whole numbers, and each may hold a tenth of the mass
    assert verdicts.count(True) >= 9


# The check of detections


def test_detection_that_differs_between_sites_is_caught_and_its_items_are_named():
    found = MODEL.fit(Study(0, n_uneven=2).data).diagnose(restarts=0)
    assert "detections" in found.flagged
    message = found.findings["detections"].message
    assert float(re.search(r"c-hat of ([\d.]+),", message)[1]) > 2
    assert set(re.search(r"first: ([\d, ]+)\.", message)[1].split(", ")[:2]) == {"0", "1"}
    assert "deviation of 0," not in repr(found).replace("\n    ", " ")


@pytest.mark.brief_chains
def test_two_visits_say_nothing_of_that(study):
    twice = study.data.select(study.data.rows % 4 < 2)
    assert detections.finding(MODEL.fit(twice).models.margins).ok is None


# Correlations


def assert_planted(found, most_error):
    found = found.to_numpy()
    np.testing.assert_array_equal(np.diag(found), 1)
    np.testing.assert_allclose(found, found.T)
    assert found[PAIRS] @ PLANTED / (PLANTED @ PLANTED) == pytest.approx(1, abs=0.2)
    assert np.sqrt(np.mean((found[PAIRS] - PLANTED) ** 2)) < most_error


def test_correlations_of_occupancy_are_found(fit):
    assert_planted(fit.correlations(), 0.11)  # one pair alone has an error of about that


def test_being_found_on_the_same_visit_is_no_correlation_of_occupancy():
    study = Study(1, joined="visit")
    fit = MODEL.fit(study.data)
    assert np.abs(fit.correlations().to_numpy()[PAIRS]).max() < 0.15

    def together(data):  # the first two species: on one visit, and on two
        first, second = data.matrix.toarray()[:, :2].T
        return np.mean(first * second), np.mean(first[::4] * second[1::4] + first[2::4] * second[3::4]) / 2

    simulated = np.mean([together(fit.simulate(study.data, seed)) for seed in range(3)], axis=0)
    assert simulated[0] / simulated[1] == pytest.approx(np.divide(*together(study.data)), abs=0.15)
    assert simulated[0] / simulated[1] > 1.2


@pytest.mark.parametrize("kind", ["rare", "counts", "nothing", "nothing, in clusters"])
def test_correlations_beyond_a_covariate_that_all_the_items_follow(kind):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(1000)
    unit = np.arange(1000) // (5 if "clusters" in kind else 1)
    mean = np.exp(np.outer(x, rng.normal(0.8, 0.2, N_SPECIES)) - (2 if kind == "rare" else 0))
    counts = stats.geom.ppf(uniforms(rng, 1000, "nothing" not in kind)[unit], 1 / (1 + mean)) - 1
    likelihood = ppl.NegativeBinomial("log") if kind == "counts" else ppl.Bernoulli()
    data = ppl.Interactions(counts if kind == "counts" else counts > 0, covariates={"x": x}, unit=unit)
    found = ppl.ZIE(0, likelihood, ppl.Always(), terms=[ppl.Effects()]).fit(data).correlations()
    if "nothing" in kind:
        assert np.abs(found.to_numpy()[PAIRS]).max() < 0.15
    else:
        assert_planted(found, 0.08)


@pytest.mark.parametrize(("n_items", "n_together"), [(2, 2), (4, 4), (12, 2)])
def test_a_small_community_and_separate_pairs_keep_their_correlations(n_items, n_together):
    rng = np.random.default_rng(0)
    group = np.arange(n_items) // n_together
    latent = 0.6**0.5 * rng.normal(size=(500, n_items))[:, group] + 0.4**0.5 * rng.normal(size=(500, n_items))
    found = ppl.ZIE(0, ppl.Bernoulli(), ppl.Always()).fit(ppl.Interactions(latent > 0)).correlations()
    truth = np.where(np.eye(n_items), 1, 0.6 * (group[:, None] == group))
    np.testing.assert_allclose(found, truth, atol=0.2)  # a pair's error is 0.06


def test_a_table_of_visits_names_its_units(fit, study):
    visits = study.data.covariates
    pd.testing.assert_frame_equal(fit.simulate(visits).to_frame(), fit.simulate(study.data).to_frame())


@pytest.mark.slow
def test_two_halves_of_the_swiss_sites_agree(real_data):
    folder = real_data / "swiss-birds"
    birds = ppl.read_interactions(folder / "counts.csv", covariates=folder / "visits.csv", unit="site")
    model = replace(MODEL, exposure=ppl.Occupancy("~ poly(elev, 2) + forest"), terms=[ppl.Effects("~ date")])
    first, second = (model.fit(half) for half in birds.drop_rare(120).binarize().split(0.5))
    pairs = np.triu_indices(len(first.items), 1)
    assert np.corrcoef(*(half.correlations().to_numpy()[pairs] for half in (first, second)))[0, 1] > 0.3
    assert first.variance_partition()["forest"].corr(second.variance_partition()["forest"]) > 0.6
    assert min(half.correlations().loc["Goldcrest", "Firecrest"] for half in (first, second)) > 0.2


# Shares of variance


def test_shares_of_occupancy_are_those_of_the_true_slopes(fit, study):
    found = fit.variance_partition()
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)
    assert list(found) == ["elev", "forest"]
    assert np.abs(found["elev"] - study.slopes[0] ** 2 / np.sum(study.slopes**2, axis=0)).mean() < 0.15


@pytest.fixture(scope="module")
def humped():
    """The first item peaks at a middling elevation, so its straight part is 0. No item minds `noise`."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"elev": rng.uniform(-2, 2, 500), "noise": rng.normal(size=500), "year": rng.normal(5, 1, 500)}
    )
    table["kind"] = rng.choice(["a", "b"], 500)
    price = rng.normal(size=(500, 4))
    parts = {
        "s(elev)": np.column_stack([-0.6 * table["elev"] ** 2, np.outer(table["elev"], [0.3, 0, -0.2])]),
        "noise": np.zeros((500, 4)),
        "kind:year": np.outer(table["year"] * np.where(table["kind"] == "a", 1, 0.5), [0, 0.1, 0.2, 0.1]),
        "price": price * [0.2, 0.2, 0.2, 0.5],
    }
    data = ppl.Interactions(
        rng.poisson(np.exp(2 + sum(parts.values()))), covariates=table, cell_covariates={"price": price}
    )
    model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects("~ s(elev) + noise + kind:year + price")])
    return model.fit(data), pd.DataFrame({term: part.var(axis=0) for term, part in parts.items()})


def test_shares_of_eta_go_to_whole_terms(humped):
    fit, variances = humped
    found = fit.variance_partition()
    assert set(found) == set(variances)
    np.testing.assert_allclose(found[list(variances)], variances.div(variances.sum(axis=1), axis=0), atol=0.07)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("~ s(x, y) + a", {"s(x, y)", "a"}),
        ("~ s(x) * a + y", {"s(x)", "a", "s(x):a", "y"}),
        ("~ x + (1|a) + poly(y, 2)", {"x", "(1|a)", "poly(y, 2)"}),
        ("~ s(log(x)) + x:y", {"s(log(x))", "x:y"}),
    ],
)
def test_a_smooths_term_has_its_straight_part(formula, terms):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(1, 2, 60), "y": rng.normal(size=60), "a": rng.choice(["p", "q"], 60)})
    assert set(Design.learn(parse(formula), table, False).written_terms) == terms


# Plots


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_hump_is_drawn_whole_and_never_as_its_straight_part(humped):
    fit, _ = humped
    ax = ppl.plots.effects(fit, "elev", n=2)
    x, y = ax.lines[1].get_data()
    assert legend_of(ax) == ["0", "1"]
    np.testing.assert_allclose(y, -0.6 * (x**2 - np.mean(x**2)), atol=0.3)
    assert legend_of(ppl.plots.effects(fit, "elev", items=[3])) == ["3"]

    ax = ppl.plots.effects(fit)
    assert "elev" not in legend_of(ax)
    assert ax.get_title() == "Not shown: s(elev)"
    assert legend_of(ppl.plots.effects(fit, "kind:year")) == ["kind=a:year", "kind=b:year"]
    ax = ppl.plots.effects(fit, "price")
    items = [int(label.get_text()) for label in ax.get_yticklabels()]
    np.testing.assert_allclose(ax.lines[1].get_xdata(), fit.effects().xs("price", level=1).loc[items, "effect"])


@pytest.mark.brief_chains
def test_no_number_is_drawn_for_a_surface(study):
    fit = replace(MODEL, exposure=ppl.Occupancy("~ s(elev, forest, k=6)")).fit(study.data.select(range(200)))
    for covariate in (None, "elev"):
        with pytest.raises(ValueError, match="site_map"):
            ppl.plots.exposure_effects(fit, covariate)


def test_the_plots_show_their_tables(fit, study):
    table = fit.occupancy(covariates=study.grid)
    one = table.xs(2, level="item")
    for width, expected in {False: one["occupancy"], True: one["upper"] - one["lower"]}.items():
        drawn = ppl.plots.site_map(one, study.grid, width=width).collections[0].get_array()
        np.testing.assert_allclose(np.sort(drawn), np.sort(expected))
    with pytest.raises(ValueError, match=r"\.xs\(item"):
        ppl.plots.site_map(table, study.grid)
    with pytest.raises(ValueError, match="`width` needs"):
        ppl.plots.site_map(one["occupancy"], study.grid, width=True)

    x, y = ppl.plots.response_curve(fit, 2, "elev", of="occupancy").lines[0].get_data()
    np.testing.assert_allclose(y, fit.response(2, {"elev": x}, of="occupancy")["expected"], atol=1e-6)

    ax = ppl.plots.correlations(fit, n=9)
    items = [int(label.get_text()) for label in ax.get_yticklabels()]
    assert set(items) == set(range(9))
    np.testing.assert_allclose(ax.images[0].get_array().filled(1), fit.correlations().loc[items, items])

    ax = ppl.plots.variance_partition(fit)
    items = [int(label.get_text()) for label in ax.get_yticklabels()]
    first = fit.variance_partition().loc[items, legend_of(ax)[0].split()[0]]
    np.testing.assert_allclose([bar.get_width() for bar in ax.containers[0]], first)


def test_a_biplots_inner_products_are_the_best_that_a_plane_can_give(zie):
    rows = zie.row_vectors()
    ax = ppl.plots.biplot(zie)
    dots, arrows = ax.collections[0].get_offsets(), np.column_stack([ax.collections[1].U, ax.collections[1].V])
    left, sizes, right = np.linalg.svd((rows - rows.mean()).to_numpy() @ zie.params["embedding"].to_numpy().T, False)
    np.testing.assert_allclose(np.asarray(dots) @ arrows.T, left[:, :2] * sizes[:2] @ right[:2], atol=1e-3)
    assert len(ax.get_xticks()) > 2

    lines = ppl.plots.biplot(zie, np.resize(list("abcdefghi"), len(rows)), n=0).lines
    assert len({(line.get_color(), line.get_marker()) for line in lines}) == 9


# Several seasons

TREND = ppl.Occupancy("~ year + (1|year)", season="year")


def years(seed, trend=0.0, n_sites=50, n_years=8):
    """Each species has good and bad years, and its favourite sites. The rows are in no order."""
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([range(n_sites), range(n_years), range(3)], names=["site", "year", "visit"])
    table = index.to_frame(index=False).sample(frac=1, random_state=seed, ignore_index=True)
    of_years = rng.normal(0, 0.5, (n_years, N_SPECIES)) + trend * np.arange(n_years)[:, None]
    log_odds = rng.normal(0, 1.5, (n_sites, 1, N_SPECIES)) + of_years - of_years.mean()
    is_present = (rng.logistic(size=log_odds.shape) < log_odds)[table["site"], table["year"]]
    table["year"] += 2010
    return ppl.Interactions(is_present & (rng.random(is_present.shape) < 0.5), covariates=table, unit="site")


@pytest.fixture(scope="module")
def seasons():
    return ppl.ZIE(0, ppl.Bernoulli(), TREND).fit(years(0, trend=0.3))


def with_a_unit_for_each_year(data):
    unit = data.covariates["site"] * 10_000 + data.covariates["year"]
    return ppl.Interactions(data.to_frame(), covariates=data.covariates[["year"]], unit=unit.rename("survey"))


def test_seasons_have_the_likelihood_of_separate_units_and_the_intervals_of_whole_ones(seasons):
    data = years(0, trend=0.3)
    apart = ppl.ZIE(0, ppl.Bernoulli(), replace(TREND, season=None)).fit(with_a_unit_for_each_year(data))
    np.testing.assert_allclose(seasons.params["exposure_weights"], apart.params["exposure_weights"], atol=0.01)
    np.testing.assert_allclose(seasons.exposure(data), apart.exposure(with_a_unit_for_each_year(data)), atol=0.05)
    widths = [(table["upper"] - table["lower"]).mean() for table in (seasons.occupancy(), apart.occupancy())]
    assert widths[0] > 1.2 * widths[1]
    assert seasons.to_arviz(draws=4, log_likelihood=True).log_likelihood["row_values"].shape[-1] == 50
    assert (seasons.exposure_effects()["lower"] > 0).all()
    assert ppl.plots.response_curve(seasons, 0, "year", of="occupancy").lines[0].get_xdata().tolist()[:2] == [
        2010,
        2011,
    ]


def test_a_visit_is_given_only_its_own_seasons_others(seasons, tmp_path):
    data = seasons.data
    seasons.save(tmp_path / "fit.npz")
    fit = ppl.load(tmp_path / "fit.npz")
    np.testing.assert_allclose(fit.predict(data.select(range(30))), fit.predict(data)[:30], atol=1e-5)

    was_seen = data.to_frame()[(data.unit == 3) & (data.covariates["year"] == 2012)].any()
    known = fit.recommend([], 12, {"site": 3, "year": "2012"}).sort_index()
    assert ((known > fit.predict(covariates={"year": 2012}).iloc[0]) == was_seen).all()
    later = fit.recommend([], 12, {"site": 3, "year": 2018}).sort_index()
    np.testing.assert_allclose(later, fit.predict(covariates={"year": 2018}).iloc[0], atol=1e-5)
    with pytest.raises(ppl.DataError, match="season"):
        fit.recommend([], 12, {"site": 3})


@pytest.mark.slow
def test_noisy_years_without_a_trend_show_one_at_the_nominal_rate():
    tables = pd.concat(ppl.ZIE(0, ppl.Bernoulli(), TREND).fit(years(seed)).exposure_effects() for seed in range(6))
    assert np.mean((tables["lower"] > 0) | (tables["upper"] < 0)) < 0.1 + 3 * 0.035


@pytest.mark.brief_chains
def test_a_year_that_varies_within_a_unit_points_to_seasons(tmp_path, capsys):
    data = years(0, n_sites=12, n_years=2)
    with pytest.raises(ppl.DataError, match=r"'year' varies within the unit \d+,.*season=\"year\""):
        ppl.ZIE(0, exposure=ppl.Occupancy("~ year")).fit(data)
    with pytest.raises(ppl.DataError, match=r"'visit' varies within the unit \d+ in one 'year'"):
        ppl.ZIE(0, exposure=ppl.Occupancy("~ visit", season="year")).fit(data)
    with pytest.raises(ppl.DataError, match=r"'yaer'.*season"):
        ppl.ZIE(0, exposure=ppl.Occupancy(season="yaer")).fit(data)
    with pytest.raises(ppl.DataError, match="no unit has two rows that were recorded in one 'year'"):
        ppl.ZIE(0, exposure=TREND).fit(data.select(data.covariates["visit"] == 0))

    data.to_frame().add_prefix("bird ").to_csv(tmp_path / "counts.csv", index_label="id")
    data.covariates.to_csv(tmp_path / "visits.csv", index_label="id")
    files = [tmp_path / "counts.csv", "--covariates", tmp_path / "visits.csv", "--out", tmp_path / "fit.npz"]
    options = ["--unit", "site", "--dim", "0", "--exposure", "occupancy", "--season", "year", "--use", "~ 1"]
    assert main(["zie", *map(str, files), *options]) == 0
    assert ppl.load(tmp_path / "fit.npz").model.exposure.season == "year"
