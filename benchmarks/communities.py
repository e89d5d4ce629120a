"""Simulated surveys and baskets, made without the library's own model. Their covariates have a known effect."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import ppl_models as ppl

HABITAT, EFFORT = ["elevation", "forest"], ["duration"]
SURVEY_MODEL = ppl.ZIE(4, ppl.NegativeBinomial("log"), ppl.Covariates(EFFORT), terms=[ppl.Effects(HABITAT)])


class Community(NamedTuple):
    data: ppl.Interactions
    effects: pd.Series  # by (item, covariate), for one of the covariate's units
    exposure_effects: pd.Series
    exposure: np.ndarray  # each species' mean chance of detection
    means: np.ndarray  # of each cell, given all that its row's counts depend on


def community(
    rows: int, seed: int, species: int = 20, visits: int = 1, sharing: int = 0, misfit: bool = False
) -> Community:
    """Negative binomial counts under a log link, of which detection hides some.

    With repeat `visits`, the gamma that makes a count overdispersed is that of its species and site. With `misfit`,
    each has a normal effect of sd 0.6 too, so the counts are not negative binomial. The first `sharing` species share
    a factor of sd 0.8. Otherwise the species are independent given the covariates.
    """
    rng = np.random.default_rng(seed)
    site = np.arange(rows) // visits
    habitat, effort = rng.standard_normal((rows, 2))[site], rng.standard_normal((rows, 1))
    effects, exposure_effects = rng.normal(0, 0.5, (species, 2)), rng.normal(0, 1, (species, 1))
    eta = rng.normal(1, 0.5, species) + habitat @ effects.T
    eta += misfit * rng.normal(0, 0.6, (rows, species))[site]
    eta[:, :sharing] += rng.normal(0, 0.8, (rows, 1))
    luck = rng.random(eta.shape)
    exposure = expit(rng.normal(0.7, 0.5, species) + effort @ exposure_effects.T)
    counts = (luck < exposure) * rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, eta.shape)[site])
    covariates = pd.DataFrame(np.hstack([habitat, effort]), columns=HABITAT + EFFORT)
    data = ppl.Interactions(counts, covariates=covariates, unit=site if visits > 1 else None)
    return Community(
        data,
        pd.DataFrame(effects, columns=HABITAT).stack(),
        pd.DataFrame(exposure_effects, columns=EFFORT).stack(),
        exposure.mean(axis=0),
        exposure * np.exp(eta),
    )


def priced_baskets(rows: int, seed: int, items: int = 30) -> tuple[ppl.Interactions, pd.Series]:
    """Poisson quantities, and each item's slope on its log price. Shoppers differ in two tastes."""
    rng = np.random.default_rng(seed)
    slopes = rng.uniform(-1.5, -0.2, items)
    discounts = rng.normal(0, 0.3, (rows, items))
    tastes = rng.standard_normal((rows, 2)) @ rng.normal(0, 0.4, (2, items))
    quantities = rng.poisson(np.exp(rng.normal(-1.5, 0.5, items) + slopes * discounts + tastes))
    log_prices = rng.normal(1, 0.7, items) + discounts
    return ppl.Interactions(quantities, cell_covariates={"log price": log_prices}), pd.Series(slopes)
