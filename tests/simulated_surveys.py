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
