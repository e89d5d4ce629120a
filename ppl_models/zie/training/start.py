"""Where a fit begins: from the data's frequencies, or from an earlier fit."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_inference.posterior import Sites, Start
from ppl_inference.svi.loop import Scales
from ppl_models.core.priors import is_same_prior
from ppl_models.fitting.start import near_priors
from ppl_models.zie.parts.exposure import INTERCEPT
from ppl_models.zie.training.bound_model import BoundModel
from ppl_models.zie.training.sites import Coords, Dims

_NOISE = 0.05


class EarlierFit(NamedTuple):
    """What a warm start takes from the fit given as `init`."""

    point: Sites
    dims: Dims
    coords: Coords
    prior_scales: dict[str, float]
    same_priors: Collection[str]  # the sites whose prior it shares with the new model


def cold_start(bound: BoundModel, seed: int) -> Start:
    """Small random values, with the intercepts near each item's frequency."""
    rng = np.random.default_rng(seed)
    noise = {site: rng.normal(0, _NOISE, shape).astype(np.float32) for site, shape in bound.shapes.items()}
    counts = bound.encoder.counts
    intercepts = bound.program.first_intercepts(np.clip(counts.frequency, 1e-7, 0.9), counts.log_mean)
    for role in bound.parts.offsets:
        offset = bound.encoder.covariates[role]
        intercepts["intercept"] = intercepts["intercept"] - (offset.cells[0].means if offset.cells else offset.typical)
    values = {site: x.astype(np.float32) for site, x in intercepts.items() if bound.shapes.get(site) == x.shape}
    return near_priors(Start(values, noise), _firm_priors(bound))


def warm_start(cold: Start, earlier: EarlierFit, bound: BoundModel) -> Start:
    """The earlier fit's values, matched by label. New items and covariates start as they would have."""
    coords = bound.coords
    values = dict(cold.values)
    for name, hyperparameter in bound.hyperparameters.items():
        old = earlier.point.get(name)
        if old is not None and old.shape == hyperparameter.shape:
            values[name] = old  # any that has labels is matched by them below
    for site, new_dims in bound.all_dims.items():
        old_dims = earlier.dims.get(site)
        if old_dims is None or len(old_dims) != len(new_dims):
            continue
        start = cold.values.get(site, values.get(site, cold.noise.get(site)))
        if start is None:
            continue
        old = earlier.point[site].reshape([len(earlier.coords[axis]) for axis in old_dims])
        new = np.array(start).reshape([len(coords[axis]) for axis in new_dims])
        matches = [_match(earlier.coords[a], coords[b]) for a, b in zip(old_dims, new_dims, strict=True)]
        new[np.ix_(*(at_new for _, at_new in matches))] = old[np.ix_(*(at_old for at_old, _ in matches))]
        values[site] = new.reshape(np.shape(start))
    changed = {site: prior for site, prior in _firm_priors(bound).items() if site not in earlier.same_priors}
    return near_priors(Start(values, cold.noise), changed)


def kept_scales(prior_scales: dict[str, float], bound: BoundModel) -> Scales:
    """Those of this model's scales that another fit has learnt, under the names by which they are searched for."""
    names = bound.priors.scale_names
    kept = {names[site]: scale for site, scale in prior_scales.items() if site in names}
    return {name: scale for name, scale in kept.items() if name in bound.first_scales}


def _firm_priors(bound: BoundModel) -> dict[str, Any]:
    """All but the intercepts' default, which is wide enough to let them start from the data."""
    priors = bound.priors.at(bound.first_scales)
    return {site: prior for site, prior in priors.items() if not is_same_prior(prior, INTERCEPT.prior)}


def _match(old: pd.Index, new: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the labels that both have: in `old`, and in `new`."""
    position = {label: i for i, label in enumerate(old)}
    at_new = np.array([i for i, label in enumerate(new) if label in position], int)
    return np.array([position[label] for label in new[at_new]], int), at_new
