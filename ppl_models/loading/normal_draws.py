"""Draws for an older file that has no data to sample from. It holds a normal approximation in their place."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl_inference.arrowhead import Vector
from ppl_inference.frame import Position
from ppl_inference.laplace import Approximation
from ppl_inference.posterior import Posterior
from ppl_models.core.errors import MissingPart
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.parts.exposure import Occupancy
from ppl_models.zie.regressions.by_item import RegressionFit
from ppl_models.zie.regressions.sampled import SampledRegressions, stretched

_DRAWN_NUMBERS = 2**23
_DRAWS = (400, 4000)


def with_draws(fit: ZIEFit) -> ZIEFit:
    """It waits for a later `load` if the user's own parts or priors have not been handed back."""
    if fit.has_data:
        return fit
    learnt = fit.learnt
    with suppress(MissingPart):
        if learnt.margins and not learnt.margins.draws:
            learnt = replace(learnt, margins=_drawn(fit.models.margins, learnt.margins))
            if fit.model.centre or isinstance(fit.model.exposure, Occupancy):
                learnt = replace(learnt, has_only_margins=True)
        if learnt.given_context and not learnt.given_context.draws:
            learnt = replace(learnt, given_context=_drawn(fit.models.given_context, learnt.given_context))
    return replace(fit, learnt=learnt)


def _drawn(regressions: SampledRegressions, old: RegressionFit) -> RegressionFit:
    mode = old.approximation
    if mode is None:  # it was given new items, and kept only what it predicts with
        return replace(old, draws=old.chains or Posterior(old.mode), chains=None)
    if old.chains is None:
        position = _from_the_normal(mode)
    else:  # those of `NUTS`
        position = stretched(regressions.as_position(mode, old.chains), mode)
    return replace(old, draws=regressions.as_posterior(mode, position), chains=None)


def _from_the_normal(mode: Approximation) -> Position:
    """One chain of antithetic pairs."""
    n_pairs = int(np.clip(_DRAWN_NUMBERS // max(mode.local.size, 1), *_DRAWS)) // 2
    half = np.random.default_rng(0).standard_normal((n_pairs, mode.local.size + mode.shared.size))
    local, shared = np.hsplit(np.stack([half, -half], axis=1).reshape(2 * n_pairs, -1), [mode.local.size])
    draws = mode.mode.plus(mode.robust_spread.colour(Vector(local.reshape(2 * n_pairs, *mode.local.shape), shared)))
    return Position(draws.local[None], draws.shared[None], np.tile(mode.hyper, (1, 2 * n_pairs, 1)))
