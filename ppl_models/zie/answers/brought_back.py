"""What a fit has learnt, where its draws came from the user's own sampler."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from ppl_inference.posterior import Posterior, Sites
from ppl_inference.svi.loop import Scales
from ppl_models.core.errors import DataError
from ppl_models.core.priors import find_hyperparameters
from ppl_models.fitting.given_draws import DrawsReader
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.vectors import with_aligned_point

_LEAST_SCALE = 1e-3


def learnt_from(reader: DrawsReader, bound: BoundModel, rows: Rows, margins: Margins | None) -> Learnt:
    """`margins` are those that the model reads. If they are the whole model, the draws become theirs."""
    whole = margins if bound.is_own_margins else None
    draws = _read_sites(reader, bound)
    hyperparameters = find_hyperparameters(whole.priors, whole.shapes) if whole else bound.hyperparameters
    for site, hyperparameter in hyperparameters.items():
        if reader.has(site, hyperparameter.shape):  # the user's own priors need not have it
            draws[site] = reader.take(site, {f"axis {i}": pd.RangeIndex(n) for i, n in enumerate(hyperparameter.shape)})

    flat = {site: np.concatenate(values).astype(np.float32) for site, values in draws.items()}
    posterior = replace(Posterior.of_draws(flat, reader.shape), stats=reader.stats)
    of_margins = None
    if margins:
        of_margins = margins.with_given_draws(posterior) if whole else margins.fitted
    posterior = replace(posterior, point=posterior.point | bound.program.empty_sites)
    posterior, vectors = with_aligned_point(bound.parts.bound_structure, posterior)
    learnt = Learnt.of(bound, rows, posterior, vectors, of_margins)
    dims, coords = whole.labels if whole else ({}, {})
    dims = {site: axes for site, axes in (learnt.dims | dims).items() if site in posterior.point}
    return replace(learnt, dims=dims, coords=learnt.coords | coords, further=reader.rest())


def scales_of(posterior: Posterior, bound: BoundModel) -> Scales:
    """Each scale that `fit` would have chosen, as the root mean square of the draws that it governs."""
    squares = defaultdict(list)
    for site, name in bound.priors.scale_names.items():
        if site in posterior.draws:
            squares[name].append(np.mean(posterior.draws[site] ** 2, axis=(0, 1)).ravel())
    return {name: max(float(np.sqrt(np.concatenate(x).mean())), _LEAST_SCALE) for name, x in squares.items()}


def _read_sites(reader: DrawsReader, bound: BoundModel) -> Sites:
    """Those that the likelihood reads."""
    sites = [site for site, shape in bound.shapes.items() if 0 not in shape]
    reader.require(sites)
    draws = {site: reader.take(site, {axis: bound.coords[axis] for axis in bound.dims[site]}) for site in sites}
    for site, values in draws.items():
        declared: Any = bound.sites[site].param.prior
        is_declared = isinstance(declared, dist.Distribution) and site not in bound.settings.priors
        if is_declared and not np.all(declared.support(values)):
            raise DataError(
                f"Some draws of {site!r} lie outside its range, {declared.support}. "
                "Pass the parameter's own values, and not their logarithms or another transform."
            )
    return draws
