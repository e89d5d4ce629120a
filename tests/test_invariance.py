"""No table depends on the order of the rows or items, on labels, on units of measure, or on rows that are masked."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ppl_models as ppl
from ppl_models.data.design import Design
from ppl_models.data.formulas import parse

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.DataWarning")

# Each site has three visits, so any stride of three through the rows would meet only the first.
N_SITES, N_ITEMS = 7000, 14
MODEL = ppl.ZIE(
    0,
    ppl.Poisson("log"),
    ppl.Covariates(["elevation"], row_size=False),
    terms=[ppl.Effects("~ s(day, k=6) + habitat * minutes")],
)


def survey(n_sites=N_SITES, n_items=N_ITEMS):
    rng, site, visit = np.random.default_rng(0), np.arange(n_sites).repeat(3), np.tile([0, 1, 2], n_sites)
    table = pd.DataFrame({"site": site, "visit": visit, "day": 30 * visit + rng.uniform(0, 30, len(site))})
    table["minutes"] = rng.uniform(5, 25, len(site))
    table["habitat"] = rng.choice(["bog", "wood"], n_sites)[site]
    table["elevation"] = rng.normal(size=n_sites)[site]
    eta = np.sin(table["day"] / 15) / 2 + 0.06 * (table["minutes"] - 15) + 0.3 * (table["habitat"] == "wood")
    luck = np.outer(rng.normal(size=len(site)), rng.normal(0, 0.3, n_items))
    is_there = rng.random((n_sites, n_items)) < expit(1 + table["elevation"].to_numpy()[::3, None])
    counts = rng.poisson(np.exp(eta.to_numpy()[:, None] + luck + rng.normal(0, 0.3, n_items))) * is_there[site]
    return pd.DataFrame(counts).add_prefix("bird "), table


def tables(counts, covariates, grid, item="bird 0"):
    fit = MODEL.fit(ppl.Interactions(counts, covariates=covariates, unit="site", mask=counts.isna()))
    return {
        "effects": fit.effects(),
        "exposure effects": fit.exposure_effects(),
        "exposure": fit.exposure_by_item(),
        "response": fit.response(item, grid)[["expected", "lower", "upper"]],
        "map": fit.predict(covariates=grid).T,
        "richness": fit.richness(grid),
        "associations": fit.associations(items=[item, item.replace("0", "1"), item.replace("0", "2")]),
    }


def with_masked_rows(counts, covariates):
    more = covariates.sample(5000, random_state=0).assign(minutes=np.resize([-9999, 0, np.nan], 5000), habitat="?")
    more = more.assign(site=more["site"] + np.resize([0, N_SITES], 5000)).set_axis(-1 - np.arange(5000))
    covariates = pd.concat([more, covariates])
    return counts.reindex(covariates.index), covariates


def in_other_terms(table):
    """With other labels and units of measure."""
    table = table.replace({"bog": "a", "wood": "b"})
    return table.assign(
        day=table["day"] / 365 + 2020, minutes=table["minutes"] * 60, elevation=table["elevation"] * 1e3
    )


def tables_after_every_change(counts, covariates, grid):
    """A fit of this size is slow, so the changes are made together. The tables get their old labels back."""
    counts, covariates = with_masked_rows(counts, covariates)
    counts = counts.sample(frac=1, random_state=1).iloc[:, ::-1]
    counts = counts.rename(index="visit {}".format, columns=str.upper)
    covariates = in_other_terms(covariates).assign(site=(N_SITES - covariates["site"]).map("site {}".format))
    found = tables(counts, covariates.rename("visit {}".format), in_other_terms(grid), "BIRD 0")
    return {
        name: table.rename(lambda x: x.lower().replace("=b", "=wood") if isinstance(x, str) else x)
        for name, table in found.items()
    }


@pytest.mark.slow
@pytest.mark.optimised
def test_no_table_of_a_large_survey_depends_on_order_labels_units_or_masked_rows():
    counts, covariates = survey()
    grid = covariates.drop(columns=["site", "visit"]).head(6)
    expected = tables(counts, covariates, grid)
    for name, found in tables_after_every_change(counts, covariates, grid).items():
        table = expected[name]
        gaps = (found.loc[table.index] - table).abs()
        if name == "richness":  # its bounds are whole numbers
            assert (gaps.max() <= [0.1, 1, 1]).all(), name
        elif name == "map":
            assert gaps.max(axis=None) < 0.02, name
        else:
            # These are two runs of the chains. At an effective sample size of 100, the difference of two means has an
            # error of 0.043 of the interval's width, and that of two 5% quantiles 0.09.
            shares = gaps.iloc[:, :4].div(table["upper"] - table["lower"], axis=0)
            estimates = shares.drop(columns=["lower", "upper", "p_value"], errors="ignore")
            assert estimates.max(axis=None) < (0.03 if "p_value" in table else 4 * 0.043), name
            assert shares[["lower", "upper"]].max(axis=None) < 4 * 0.09, name


@pytest.mark.parametrize("formula", ["~ s(day)", "~ poly(visit, 2)", "~ s(day, minutes)", "~ habitat:poly(day, 3)"])
def test_a_basis_is_learnt_from_all_the_rows_in_any_order(formula):
    _, table = survey(n_items=2)
    as_given, shuffled = (Design.learn(parse(formula), x, False) for x in (table, table.sample(frac=1, random_state=0)))
    first, second = (design.encode(table.head(300)) for design in (as_given, shuffled))
    np.testing.assert_allclose(first @ first.T, second @ second.T, atol=1e-3)  # a basis function's sign is arbitrary


def test_a_smooth_over_sorted_visits_finds_its_curve():
    counts, table = survey(n_items=2)
    fit = MODEL.fit(ppl.Interactions(counts, covariates=table, unit="site"))
    days = np.linspace(2, 88, 20)
    curve = np.log(fit.response("bird 0", {"day": days})["expected"])
    assert np.ptp(curve - np.sin(days / 15) / 2) < 0.12


@pytest.mark.parametrize("filler", [-9999, 0, np.nan])
@pytest.mark.parametrize("exposure", [ppl.Covariates(["minutes"]), ppl.Occupancy(["elevation"])], ids=["rows", "units"])
def test_a_fit_with_masked_visits_is_the_fit_without_them(filler, exposure):
    counts, table = survey(100, 4)
    is_missed = np.arange(300) % 4 == 0
    filled = table.assign(
        minutes=table["minutes"].mask(is_missed, filler), habitat=table["habitat"].mask(is_missed, "?")
    )
    mask = np.broadcast_to(is_missed[:, None], counts.shape)
    whole = ppl.Interactions(counts * ~mask, covariates=filled, mask=mask, unit="site")
    part = ppl.Interactions(counts[~is_missed], covariates=table[~is_missed], unit="site")
    model = ppl.ZIE(2, ppl.Poisson("log"), exposure, terms=[ppl.Effects("~ log(minutes) + habitat")])
    fit, expected = (model.fit(data, ppl.MAP(max_steps=50)) for data in (whole, part))

    pd.testing.assert_frame_equal(fit.effects(), expected.effects())
    pd.testing.assert_frame_equal(fit.exposure_by_item(whole), expected.exposure_by_item(part))
    pd.testing.assert_frame_equal(fit.log_prob(whole), expected.log_prob(part).reindex(whole.rows))
    pd.testing.assert_frame_equal(fit.exposure(whole), expected.exposure(part).reindex(whole.rows))
    pd.testing.assert_frame_equal(ppl.compare({"ZIE": fit}, whole), ppl.compare({"ZIE": expected}, part))
    pd.testing.assert_frame_equal(fit.score_ranking(whole, 2), expected.score_ranking(part, 2))
    pd.testing.assert_frame_equal(*(fit.predictive_check(data, 3).to_frame() for data in (whole, part)))
    pd.testing.assert_frame_equal(fit.why_zero(whole, 1), expected.why_zero(part, 1))
    assert "75 wholly masked rows left out" in fit.data.summary()["dropped or merged"]


def test_the_covariate_of_a_masked_cell_changes_nothing():
    rng = np.random.default_rng(0)
    price, mask = rng.uniform(1, 3, (300, 4)), rng.random((300, 4)) < 0.2
    counts = rng.poisson(np.exp(2 - 0.7 * price)) * ~mask
    found = []
    for filler in (np.nan, 0, -9999):
        data = ppl.Interactions(counts, mask=mask, cell_covariates={"price": np.where(mask, filler, price)})
        fit = ppl.ZIE(2, ppl.Poisson("log"), terms=[ppl.Effects(["price"])]).fit(data, ppl.MAP(max_steps=50))
        found.append((fit.effects(per_unit=True)["effect"].tolist(), fit.score(data)))
    assert found[0] == found[1] == found[2]
    np.testing.assert_allclose(found[0][0], -0.7, atol=0.12)  # a standard error is 0.07, before shrinkage


@pytest.mark.parametrize("formula", ["~ group * year", "~ group:year", "~ group + s(year)"])
def test_topic_effects_keep_to_their_labels_and_units_of_measure(formula):
    corpus = ppl.simulate_corpus(60, 30, topics=2, words_per_topic=6, shift=0.5).corpus
    corpus.metadata["year"] = 1950 + np.arange(60)
    fit = ppl.MMSGTopicModel(2, 2).fit(corpus, ppl.Gibbs(3, 4, 2))
    before = fit.topic_effects(formula)
    fit.corpus.metadata["year"] *= 12
    fit.corpus.metadata["group"] = fit.corpus.metadata["group"] == "b"
    after = fit.topic_effects(formula)
    per_year = np.where(after.index.get_level_values("term").str.contains("year"), 12, 1)
    np.testing.assert_allclose(after["effect"] * per_year, before["effect"], rtol=1e-5)
    np.testing.assert_allclose(after["p_value"], before["p_value"], rtol=1e-4)


@pytest.mark.parametrize(
    "exposure", [ppl.Covariates(["elevation"]), ppl.Occupancy(["elevation"])], ids=["rows", "units"]
)
def test_with_vectors_another_order_changes_no_more_than_another_seed(exposure):
    counts, table = survey(400, 8)
    shuffled = counts.sample(frac=1, random_state=0).iloc[:, ::-1]

    def answers(counts, seed):
        data = ppl.Interactions(counts, covariates=table[["site", "elevation"]], unit="site")
        fit = ppl.ZIE(2, ppl.Poisson("log"), exposure).fit(data, seed=seed)
        found = [
            fit.exposure_effects()["effect"],
            fit.exposure_by_item(prob=None)["exposure"],
            fit.predict(data).stack(),
        ]
        return [x.sort_index() for x in found]

    for first, reseeded, reordered in zip(answers(counts, 0), answers(counts, 1), answers(shuffled, 0), strict=True):
        assert (reordered - first).std() < 2 * (reseeded - first).std() + 0.002


def test_masked_rows_change_neither_the_folds_nor_the_names_of_levels():
    rng, is_masked = np.random.default_rng(0), np.arange(80) % 4 == 0
    counts, years = pd.DataFrame(rng.poisson(3, (80, 3))), pd.DataFrame({"year": rng.integers(2020, 2022, 80)})
    mask = np.tile(is_masked[:, None], 3)
    whole = ppl.Interactions(counts.mask(mask), covariates=years[~is_masked], mask=mask)
    recorded = ppl.Interactions(counts[~is_masked], covariates=years[~is_masked])
    model = ppl.ZIE(0, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects("~ C(year)")])
    for table in (lambda x: model.fit(x).effects(), lambda x: ppl.cross_validate({"model": model}, x, folds=2)):
        pd.testing.assert_frame_equal(table(whole), table(recorded), atol=1e-4)
