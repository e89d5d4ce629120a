"""On simulated counts: how often a 90% interval holds the truth, and which associations and price slopes are found."""

import argparse
import warnings
from typing import Any

import numpy as np
import pandas as pd

import ppl_models as ppl
from common import QUICK, show
from communities import EFFORT, HABITAT, community, priced_baskets

SIMULATIONS = 1 if QUICK else 10
SURVEY_MODEL = ppl.ZIE(4, ppl.NegativeBinomial("log"), ppl.Covariates(EFFORT), terms=[ppl.Effects(HABITAT)])


def coverage(table: pd.DataFrame, truth: pd.Series) -> float:
    table = table.loc[truth.index.tolist()]
    return np.mean((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy()))


def survey_coverage(seed: int, **design: Any) -> dict[str, float]:
    truth = community(seed=seed, **design)
    fit = SURVEY_MODEL.fit(truth.data)
    return {
        "effects": coverage(fit.effects(per_unit=True), truth.effects),
        "exposure effects": coverage(fit.exposure_effects(per_unit=True), truth.exposure_effects),
    }


def own_model_coverage(seed: int, rows: int, method: Any) -> dict[str, float]:
    truth = ppl.simulate_interactions(rows, 12, groups=3, seed=seed)
    effects = ppl.ZIE(3).fit(truth.data, method).exposure_effects(per_unit=True)
    return {"exposure effects": coverage(effects, truth.exposure_effects.stack())}


def coverages() -> pd.DataFrame:
    cases: dict[tuple[str, int], list[dict[str, float]]] = {}
    seeds = range(SIMULATIONS)
    for rows in (200,) if QUICK else (500, 5000):
        cases["independent species", rows] = [survey_coverage(seed, rows=rows) for seed in seeds]
        if not QUICK:
            cases["four visits to a site", rows] = [survey_coverage(seed, rows=rows, visits=4) for seed in seeds]
            cases["the same, not negative binomial", rows] = [
                survey_coverage(seed, rows=rows, visits=4, misfit=True) for seed in seeds
            ]
            cases["a shared factor", rows] = [survey_coverage(seed, rows=rows, sharing=20) for seed in seeds]
        cases["simulate_interactions", rows] = [own_model_coverage(seed, rows, ppl.MAP()) for seed in seeds]
    if not QUICK:
        cases["the same, by SVI", 500] = [own_model_coverage(seed, 500, ppl.SVI()) for seed in seeds]
    tables = {case: pd.DataFrame(results) for case, results in cases.items()}
    return pd.DataFrame({case: {**x.mean(), **x.sem().add_suffix(" se")} for case, x in tables.items()}).T


def associations(**design: Any) -> dict[str, float]:
    """They do not depend on the fit's values, so one step is enough."""
    warnings.filterwarnings("ignore", "This fit is worse.*reached 1 steps")
    found, any_false, null_p_values = [], [], []
    for seed in range(1 if QUICK else 40):
        table = SURVEY_MODEL.fit(community(1000, seed, **design).data, ppl.MAP(max_steps=1)).associations()
        is_true = table.index.map(max) < design.get("sharing", 0)
        found.append((table["q_value"][is_true] < 0.05).mean())
        any_false.append((table["q_value"][~is_true] < 0.05).any())
        null_p_values.append(table["p_value"][~is_true])
    return {
        "true pairs found": np.mean(found),
        "data sets with a false pair": np.mean(any_false),
        "other pairs with p < 0.1": np.mean(pd.concat(null_p_values) < 0.1),
    }


def price_slopes(seed: int) -> dict[str, float]:
    data, truth = priced_baskets(300 if QUICK else 5000, seed)
    fit = ppl.ZIE(4, ppl.Poisson("log"), ppl.Always(), terms=[ppl.Effects(["log price"])]).fit(data)
    table = fit.effects(per_unit=True).droplevel("covariate")
    errors = table["effect"] - truth
    return {"correlation": table["effect"].corr(truth), "bias": errors.mean(), "coverage": coverage(table, truth)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    everything = ["coverage", "associations", "prices"]
    parser.add_argument("--only", nargs="+", choices=everything, default=everything, dest="parts")
    parts = parser.parse_args().parts
    if "associations" in parts:
        designs = {"independent": {}, "independent, four visits": {"visits": 4}, "three share a factor": {"sharing": 3}}
        show("Associations", pd.DataFrame({name: associations(**design) for name, design in designs.items()}).T)
    if "prices" in parts:
        show("Price slopes", pd.DataFrame([price_slopes(seed) for seed in range(SIMULATIONS)]).agg(["mean", "sem"]))
    if "coverage" in parts:
        show("Coverage", coverages().rename_axis(["data", "rows"]))
