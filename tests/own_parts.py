"""Parts as a user would write them."""

from typing import ClassVar

import numpyro
import numpyro.distributions as dist

import ppl_models as ppl


class Geometric:
    params: ClassVar = {"shift": ppl.Param(dist.Normal(0, 1), dims=("item",))}

    def distribution(self, eta, item, p):
        return dist.Geometric(logits=-(eta + p["shift"][item]))


class SharedEffort:
    params: ClassVar = {
        "base": ppl.Param(dist.Normal(0, 2), dims=("item",)),
        "slope": ppl.Param(dist.Normal(0, 1), dims=("covariate",)),
    }

    def logits(self, item, covariates, p):
        return p["base"][item] + covariates @ p["slope"]


def shrinking():
    return dist.Normal(0, numpyro.sample("scale", dist.HalfNormal(1)))


def horseshoe(shape):
    overall = numpyro.sample("overall", dist.HalfCauchy(0.1))
    local = numpyro.sample("local", dist.HalfCauchy(1).expand(shape))
    return dist.Normal(0, overall * local)


class Trend:
    params: ClassVar = {"trend": ppl.Param(dist.Normal(0, 1), dims=("item",))}
    columns: ClassVar = ["year"]

    def eta(self, item, covariates, p):
        return p["trend"][item] * covariates[..., 0]


class ByGroup:
    """One of the two sets of vectors, or both, differs by group."""

    by = "group"

    def __init__(self, *varying):
        self.varying = varying or ("context",)
        self.params = {site: ppl.Param(dims=("item", "dim")) for site in ("embedding", "context")}
        self.params |= {f"{site}_shift": ppl.Param(dims=("group", "item", "dim")) for site in self.varying}

    def vectors(self, p):
        return tuple(p[site] + p.get(f"{site}_shift", 0) for site in ("embedding", "context"))
