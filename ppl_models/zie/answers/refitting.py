"""Fit a model again as it was fitted, for the checks and the intervals that compare refits."""

from functools import partial
from typing import Any

import numpyro.distributions as dist

from ppl_inference.methods import EM, MAP, NUTS, SVI, GivenDraws
from ppl_models.core.diagnosis import Gains
from ppl_models.core.errors import require_whole
from ppl_models.fitting.base import with_settings
from ppl_models.fitting.refits import Refit
from ppl_models.zie.answers.fitted_models import FittedModels

Method = MAP | EM | SVI | NUTS


def method_for(method: Method | GivenDraws) -> Method:
    """The fit's own, unless its draws were another sampler's."""
    require_whole(method)
    return MAP(progress=method.progress) if isinstance(method, GivenDraws) else method


def refit(models: FittedModels, method: Method | GivenDraws, data: Any, seed: int, with_vectors: bool = True) -> Refit:
    """At the prior scales that the fit chose."""
    model: Any = models.settings
    priors = {**model.priors, **{site: dist.Normal(0.0, scale) for site, scale in models.prior_scales.items()}}
    if with_vectors:
        model = with_settings(model, priors=priors)
    else:
        priors = {site: prior for site, prior in priors.items() if models.bound.sites[site].role != "structure"}
        # It is trained as the fit was, so that only the vectors set the two apart.
        had_margins = model.margins_first and models.margins.come_before(models.bound)
        model = with_settings(model, priors=priors, dim=0, structure=None, intercept=True, margins_first=had_margins)
    again = model.fit(data, method_for(method), seed).models
    return Refit(again.learnt.context_vectors, partial(_gains, again))


def _gains(models: FittedModels, data: Any) -> Gains | None:
    """At what the method itself gave, so that a refit without vectors is judged as one with them is."""
    evaluator = models.evaluator_of_method
    baseline = evaluator.baselines(data).get("popularity")
    if baseline is None:
        return None
    return Gains.between(evaluator.score(models.conditional_draws, evaluator.read_recorded(data)).by_row, baseline)
