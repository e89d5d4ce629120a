"""Draws for an older file that has no data to sample from. It holds a normal approximation in their place."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl_inference import log_posterior
from ppl_inference.arrowhead import Vector
from ppl_inference.frame import Position
from ppl_inference.posterior import Posterior
from ppl_models.core.errors import MissingPart
from ppl_models.zie.fit import ZIEFit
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
        if learnt.given_context and not learnt.given_context.draws:
            learnt = replace(learnt, given_context=_drawn(fit.models.given_context, learnt.given_context))
    return replace(fit, learnt=learnt)


def _drawn(regressions: SampledRegressions, old: RegressionFit) -> RegressionFit:
    mode = old.approximation
    if mode is None:  # it was given new items, and kept only what it predicts with
        return replace(old, draws=old.chains or Posterior(old.mode))
    assert old.sandwich is not None
    if old.chains is None:
        position = _from_the_normal(old)
    else:
        flat = {site: np.concatenate(old.chains.stack(site)) for site in old.mode}
        n_items = len(mode.local)
        free, hyper = log_posterior.unconstrained(
            regressions.program, regressions.prior_arguments, mode.layout, flat, n_items
        )
        by_chain = Position(*(x.reshape(*old.chains.shape, *x.shape[1:]) for x in (*free, hyper)))
        position = stretched(by_chain, mode.curvature, old.sandwich)
    return replace(old, draws=regressions.as_posterior(mode, position), chains=None, sandwich=None)


def _from_the_normal(old: RegressionFit) -> Position:
    """One chain of antithetic pairs."""
    mode = old.approximation
    assert mode is not None
    assert old.sandwich is not None
    n_draws = int(np.clip(_DRAWN_NUMBERS // max(mode.local.size, 1), *_DRAWS)) // 2 * 2
    pairs = np.random.default_rng(0).standard_normal((n_draws // 2, mode.local.size + mode.shared.size))
    local, shared = np.hsplit(np.stack([pairs, -pairs], axis=1).reshape(n_draws, -1), [mode.local.size])
    draws = mode.mode.plus(old.sandwich.colour(Vector(local.reshape(n_draws, *mode.local.shape), shared)))
    return Position(draws.local[None], draws.shared[None], np.tile(mode.hyper, (1, n_draws, 1)))
