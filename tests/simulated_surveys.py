"""Simulated surveys with a known truth, made without the library's own model."""

import numpy as np
import pandas as pd
from scipy.special import expit

import ppl_models as ppl

MODEL = ppl.ZIE(2, ppl.NegativeBinomial("log"), ppl.Covariates(["effort"]), terms=[ppl.Effects(["height", "wet"])])


def survey(seed, rows=600, species=12, visits=1, sharing=0, curved=0.0):
    """The data, and the true effects. A site's visits share its habitat, and each species' luck there."""
    rng = np.random.default_rng(seed)
    site = np.arange(rows) // visits
    habitat, effort = rng.standard_normal((rows, 2))[site], rng.standard_normal((rows, 1))
    truth = pd.DataFrame(rng.normal(0, [0.5, 0.5, 1], (species, 3)), columns=["height", "wet", "effort"])
    eta = 1.5 + habitat @ truth[["height", "wet"]].to_numpy().T - curved * habitat[:, :1] ** 2
    eta[:, :sharing] += rng.normal(0, 0.8, (rows, 1))
    is_exposed = rng.random(eta.shape) < expit(1 + effort * truth["effort"].to_numpy())
    counts = is_exposed * rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, eta.shape)[site])
    covariates = pd.DataFrame(np.hstack([habitat, effort]), columns=truth.columns)
    return ppl.Interactions(counts, covariates=covariates, unit=site if visits > 1 else None), truth.stack()


def unknown(data):
    return ppl.Interactions(np.zeros(data.shape), data.rows, data.items, data.covariates, mask=np.ones(data.shape))


def occupied_sites(seed, sites=150, species=12, visits=3, missed=0.0, trials=None):
    """Counts on repeat visits, in no order, and the truth: by species, and whether it is at each row's site.

    The counts are Poisson, or binomial of some `trials`, with the same chance of a zero.
    """
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.arange(sites).repeat(visits))
    site = site[rng.random(len(site)) >= missed]
    forest, effort = rng.standard_normal(sites), rng.standard_normal(len(site))
    truth = pd.DataFrame(rng.normal([0.5, 0.5], [0.8, 0.3], (species, 2)), columns=["forest", "effort"])
    psi = expit(rng.normal(0, 0.8, species) + np.outer(forest, truth["forest"]))
    rate = np.exp(rng.normal(-0.4, 0.4, species) + np.outer(effort, truth["effort"]))
    is_occupied = (rng.random(psi.shape) < psi)[site]
    covariates = {"site": [f"s{i}" for i in site], "forest": forest[site], "effort": effort}
    truth = truth.assign(occupancy=psi[np.unique(site)].mean(axis=0), detection=-np.expm1(-rate).mean(axis=0))
    counts = rng.poisson(rate) if trials is None else rng.binomial(trials, -np.expm1(-rate / trials))
    return ppl.Interactions(is_occupied * counts, covariates=covariates, unit="site"), truth, is_occupied


def assert_same_table(first, second):
    """Within the Monte Carlo error of two runs, which is about 6% of an interval's width for a bound."""
    pd.testing.assert_index_equal(first.index, second.index, exact=False)
    pd.testing.assert_frame_equal(first.isna(), second.isna(), check_index_type=False)
    errors = (first - second.to_numpy()).div(first["upper"] - first["lower"], axis=0).abs()
    assert errors.max(axis=None) < 0.3
    assert errors.mean(axis=None) < 0.1


def with_everything():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=70), "area": rng.normal(size=70), "kind": rng.choice(list("abcdefghijkl"), 70)}
    mask = rng.random((70, 5)) < 0.1
    return ppl.Interactions(
        rng.binomial(4, 0.3, mask.shape) * ~mask,
        covariates=table,
        mask=mask,
        unit=rng.permutation(np.arange(70) // 3),
        cell_covariates={"price": rng.normal(size=mask.shape)},
        item_features={"size": rng.normal(size=5)},
    )
