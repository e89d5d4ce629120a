"""What a fit has learnt, where its draws came from the user's own sampler."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from ppl_inference.posterior import Posterior
from ppl_inference.svi.loop import Scales
from ppl_models.core.errors import DataError, report
from ppl_models.core.priors import Hyperparameter, find_hyperparameters
from ppl_models.fitting.given_draws import DrawsReader
from ppl_models.zie.answers.learnt import Learnt
from ppl_models.zie.regressions.margins import Margins
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.layouts.rows import Rows
from ppl_models.zie.training.vectors import with_aligned_point

_LEAST_SCALE = 1e-3
_TABLES_ARE_APART = (
    "These draws give `params` and the predictions of known cells. The tables of effects have a posterior of their "
    "own, since this model has a row size, a `zero_weight` or `margins_first=False`. For your draws to reach those, "
    "sample `fit.margins.program()`, and call `fit.margins.model.from_draws`."
)


def learnt_from(reader: DrawsReader, bound: BoundModel, rows: Rows, margins: Margins | None) -> Learnt:
    """`margins` are those that the model reads, if any. Where they are the whole model, the draws become theirs."""
    if margins and bound.is_own_margins:
        given = _read(reader, bound, find_hyperparameters(margins.priors, margins.shapes))
        margins.stored = margins.with_given_draws(given)
    else:
        given = _read(reader, bound, bound.hyperparameters)
        if bound.encoder.layout.zeros_are_data and not bound.settings.dim:
            report(_TABLES_ARE_APART)
    whole = replace(given, point=given.point | bound.program.empty_sites)
    posterior, vectors = with_aligned_point(bound.parts.bound_structure, whole)
    return replace(Learnt.of(bound, rows, posterior, vectors, margins), further=reader.rest())


def scales_of(posterior: Posterior, bound: BoundModel) -> Scales:
    """Each scale that `fit` would have chosen, as the root mean square of the draws that it governs."""
    squares = defaultdict(list)
    for site, name in bound.priors.scale_names.items():
        if site in posterior.draws:
            squares[name].append(np.mean(posterior.draws[site] ** 2, axis=(0, 1)).ravel())
    return {name: max(float(np.sqrt(np.concatenate(x).mean())), _LEAST_SCALE) for name, x in squares.items()}


def _read(reader: DrawsReader, bound: BoundModel, hyperparameters: dict[str, Hyperparameter]) -> Posterior:
    """The sites that the likelihood reads, and any of the model's hyperparameters that the draws have."""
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
    for site, hyperparameter in hyperparameters.items():
        if reader.has(site, hyperparameter.shape):
            draws[site] = reader.take(site, {f"axis {i}": pd.RangeIndex(n) for i, n in enumerate(hyperparameter.shape)})
    flat = {site: np.concatenate(values).astype(np.float32) for site, values in draws.items()}
    return replace(Posterior.of_draws(flat, reader.shape), stats=reader.stats)
