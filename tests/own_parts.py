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
