"""How often each 90% interval about counts holds the truth, how wide it is, and whether the sampler is calibrated."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import ppl_models as ppl
from common import QUICK, show
from communities import EFFORT, HABITAT, SURVEY_MODEL, community, priced_baskets

Intervals = Iterator[tuple[str, pd.DataFrame, Any]]  # what they are of; their estimate, lower and upper; the truth
BRIEF = ppl.MAP(max_steps=1)  # where no answer reads the vectors
warnings.filterwarnings("ignore", "This fit is worse.*reached 1 steps|.*never seen|The chains still disagreed")


def survey(seed: int, **design: Any) -> Intervals:
    truth = community(seed=seed, **design)
    fit = SURVEY_MODEL.fit(truth.data)
    yield "effects", fit.effects(per_unit=True).loc[truth.effects.index.tolist()], truth.effects
    found = fit.exposure_effects(per_unit=True).loc[truth.exposure_effects.index.tolist()]
    yield "exposure effects", found, truth.exposure_effects
    yield "mean exposure", fit.exposure_by_item().drop(columns="frequency"), truth.exposure


def own_simulator(seed: int, rows: int) -> Intervals:
    truth = ppl.simulate_interactions(rows, 12, groups=3, seed=seed)
    effects = truth.exposure_effects.stack()
    yield "exposure effects", ppl.ZIE(3).fit(truth.data).exposure_effects(per_unit=True).loc[effects.index], effects


def prices(seed: int) -> Intervals:
    data, slopes = priced_baskets(5000, seed)
    fit = ppl.ZIE(4, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects(["log price"])]).fit(data, BRIEF)
    yield "effects", fit.effects(per_unit=True), slopes


def sparse_counts(seed: int, exposure: float) -> Intervals:
    """Like the beetles': 68 species at 87 sites, very overdispersed."""
    rng = np.random.default_rng(seed)
    habitat = rng.standard_normal((87, 3))
    mean = np.exp(rng.normal(0, 2, 68) + habitat @ rng.normal(0, 0.8, (3, 68)))
    concentration = rng.lognormal(-1.6, 0.6, 68)
    counts = rng.negative_binomial(concentration, concentration / (concentration + mean))
    data = ppl.Interactions(counts * (rng.random(counts.shape) < exposure), covariates=pd.DataFrame(habitat))
    fit = ppl.ZIE(0, ppl.NegativeBinomial("log"), ppl.PerItem(), terms=[ppl.Effects()]).fit(data)
    yield "mean exposure", fit.exposure_by_item().drop(columns="frequency"), np.full(68, exposure)


def visits(seed: int, sites: int, revisited: int, detection: tuple[float, float], field: float = 0) -> Intervals:
    """Twelve species. The first `revisited` sites have three visits, or two if few. `field` is a spatial sd.

    There are 200 more sites, which nobody visits.
    """
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1.7, 1.7, (sites + 200, 3)), columns=["forest", "east", "north"])
    waves = np.sin(table[["east", "north"]].to_numpy() @ rng.normal(0, 1, (2, 12)) + rng.uniform(0, 6, 12))
    slopes = rng.normal(0, 0.8, 12)
    occupancy = expit(rng.normal(0, 0.8, 12) + np.outer(table["forest"], slopes) + field * np.sqrt(2) * waves)
    site = np.r_[np.arange(sites), np.arange(revisited).repeat(2 if revisited == sites else 1)]
    chance = rng.uniform(*detection, 12)
    is_present = rng.random(occupancy.shape) < occupancy
    is_seen = is_present[site] & (rng.random((len(site), 12)) < chance)
    data = ppl.Interactions(is_seen, covariates=table.iloc[site].reset_index(drop=True), unit=site)
    fit = ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy("~ forest + s(east, north)" if field else "~ forest")).fit(data)
    found = fit.occupancy()
    yield "occupancy", found.iloc[:, :3], occupancy[:sites].mean(axis=0)
    yield "detection", found.iloc[:, 3:], chance
    yield "exposure effects", fit.exposure_effects(per_unit=True).xs("forest", level="covariate"), slopes
    yield "occupancy at new places", fit.occupancy(covariates=table[sites:]), occupancy[sites:].ravel()
    yield "true richness", fit.richness(table[sites:], of="occupancy"), is_present[sites:].sum(axis=1)


def seasons(seed: int, sites: int = 80, years: int = 9) -> Intervals:
    """No species has a trend. Each has good and bad years, in occupancy and in detection, and its favourite sites."""
    rng = np.random.default_rng(seed)
    table = pd.MultiIndex.from_product([range(sites), range(years), range(3)], names=["site", "year", "visit"])
    table = table.to_frame(index=False)
    of_years = rng.normal(0, 0.3, (2, years, 1)) + rng.normal(0, 0.4, (2, years, 12))
    log_odds = rng.normal(0, 0.8, 12) + rng.normal(0, 1.5, (sites, 1, 12)) + of_years[0]
    is_present = (rng.logistic(size=log_odds.shape) < log_odds)[table["site"], table["year"]]
    is_seen = is_present & (rng.logistic(size=is_present.shape) < of_years[1][table["year"]])
    occupancy = ppl.Occupancy("~ year + (1|year)", season="year")
    model = ppl.ZIE(0, ppl.Bernoulli(), occupancy, terms=[ppl.Effects("~ (1|year)")])
    fit = model.fit(ppl.Interactions(is_seen, covariates=table, unit="site"))
    yield "trend", fit.exposure_effects(), np.zeros(12)


def unsurveyed(seed: int) -> Intervals:
    truth = community(2500, seed, sharing=20)
    fit = SURVEY_MODEL.fit(truth.data.select(range(500)), BRIEF)
    new = truth.data.select(range(500, 2500))
    yield "richness", fit.richness(new.covariates), (new.to_frame() > 0).sum(axis=1)
    truth = community(500, seed)
    fit = SURVEY_MODEL.fit(truth.data, BRIEF)
    rows = truth.data.covariates[HABITAT + EFFORT][:10]
    curves = pd.concat([fit.response(item, rows).iloc[:, -3:] for item in fit.items])
    yield "response", curves, truth.means[:10].T.ravel()


def cases() -> dict[str, Callable[[int], Intervals]]:
    if QUICK:
        return {
            "independent species, 100 rows": partial(survey, rows=100, species=4),
            "occupancy, 60 sites": partial(visits, sites=60, revisited=60, detection=(0.3, 0.7)),
        }
    return {
        "independent species, 500 rows": partial(survey, rows=500),
        "four visits to a site, 500 rows": partial(survey, rows=500, visits=4),
        "the same, not negative binomial": partial(survey, rows=500, visits=4, misfit=True),
        "a shared factor, 500 rows": partial(survey, rows=500, sharing=20),
        "a shared factor, 5,000 rows": partial(survey, rows=5000, sharing=20),
        "simulate_interactions, 500 rows": partial(own_simulator, rows=500),
        "prices in 5,000 baskets": prices,
        "unsurveyed rows": unsurveyed,
        "sparse counts, all exposed": partial(sparse_counts, exposure=1.0),
        "sparse counts, 0.7 exposed": partial(sparse_counts, exposure=0.7),
        "occupancy, 150 sites": partial(visits, sites=150, revisited=150, detection=(0.3, 0.7)),
        "detection of 0.1 to 0.2, and a smooth": partial(
            visits, sites=373, revisited=373, detection=(0.1, 0.2), field=1
        ),
        "10 revisits among 1,000 sites": partial(visits, sites=1000, revisited=10, detection=(0.3, 0.7)),
        "nine noisy years without a trend": seasons,
    }


def measured(case: str, seed: int) -> list[dict[str, Any]]:
    found = []
    for interval, table, truth in cases()[case](seed):
        is_given = table.notna().all(axis=1).to_numpy()
        estimate, lower, upper = table.to_numpy()[is_given].T
        truth = np.asarray(truth)[is_given]
        coverage = np.mean((lower <= truth) & (truth <= upper))
        figures = {"coverage": coverage, "width": np.mean(upper - lower), "bias": np.mean(estimate - truth)}
        found.append({"data": case, "interval": interval} | figures | {"NaN": 1 - is_given.mean()})
    return found


def coverages(chosen: list[str], n_simulations: int, run: Callable[..., Any]) -> Iterator[pd.DataFrame]:
    """The standard error is that between the simulations, since the intervals of one are not independent."""
    for case in chosen:
        lines = pd.DataFrame([line for lines in run(partial(measured, case), range(n_simulations)) for line in lines])
        grouped = lines.groupby(["data", "interval"], sort=False)
        table = grouped.mean()
        table.insert(1, "se", grouped["coverage"].sem())
        yield table


def ranks(seed: int, n_items: int = 6, n_rows: int = 40) -> dict[str, float]:
    """Talts and others' check: where a draw from the prior lies among the draws given data that it has made."""
    rng = np.random.default_rng(seed)
    truth: dict[str, Any] = {"shared_effects": rng.normal(0, 2, 1)}
    for site in ("intercept", "exposure_intercept", "effect_deviations"):
        truth[f"{site}_scale"] = abs(rng.normal(0, 2))
        if site != "effect_deviations":
            truth[f"{site}_mean"] = rng.normal(0, 3)
        truth[site] = rng.normal(truth.get(f"{site}_mean", 0), truth[f"{site}_scale"], n_items)
    x = stats.zscore(rng.standard_normal(n_rows))
    eta = truth["intercept"] + np.outer(x, truth["shared_effects"] + truth["effect_deviations"])
    counts = rng.binomial(5, expit(eta)) * (rng.random(eta.shape) < expit(truth["exposure_intercept"]))
    if counts.any(axis=0).sum() < 2:  # such data is refused, and leaving it out moves no rank
        return {}
    model = ppl.ZIE(0, ppl.Binomial(5), ppl.PerItem(), terms=[ppl.Effects()])
    with warnings.catch_warnings(action="ignore", category=ppl.DataWarning):
        fit = model.fit(ppl.Interactions(counts, covariates={"x": x}), seed=seed)
        draws = fit.to_arviz(draws=400, log_likelihood=True)["posterior"]
    return {site: np.mean(draws[site].values.reshape(400, -1)[:, 0] < np.ravel(x)[0]) for site, x in truth.items()}


def uniformity(n_simulations: int, run: Callable[..., Any]) -> pd.DataFrame:
    table = pd.DataFrame([found for found in run(ranks, range(n_simulations)) if found])
    p_values = table.apply(lambda column: stats.kstest(column, "uniform").pvalue)
    return pd.DataFrame({"mean rank": table.mean(), "within 90%": (abs(table - 0.5) < 0.45).mean(), "p": p_values})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["ranks", ""], help='"ranks", or words from the names of cases')
    parser.add_argument("--simulations", type=int, default=2 if QUICK else 16)
    args = parser.parse_args()
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        run = map if QUICK else pool.map
        chosen = [case for case in cases() if any(words in case for words in args.only)]
        for table in coverages(chosen, args.simulations, run):
            show("Coverage of 90% intervals", table)
        if "ranks" in args.only:
            show("Ranks of the truth", uniformity(args.simulations * (1 if QUICK else 10), run))
