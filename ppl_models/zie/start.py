"""Where a fit begins: from the data's frequencies, or from an earlier fit."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_inference.posterior import Start
from ppl_inference.svi.loop import Scales
from ppl_models.fitting.start import near_priors
from ppl_models.zie.assembly import Assembly
from ppl_models.zie.parts.exposure import INTERCEPT
from ppl_models.zie.posterior import Estimate
from ppl_models.zie.sites import Dims

_NOISE = 0.05


class EarlierFit(NamedTuple):
    """What a warm start takes from the fit given as `init`."""

    estimate: Estimate
    prior_scales: dict[str, float]
    same_priors: Collection[str]  # the sites whose prior it shares with the new model


def cold_start(assembly: Assembly, seed: int) -> Start:
    """Small random values, with the intercepts near each item's frequency."""
    rng = np.random.default_rng(seed)
    noise = {site: rng.normal(0, _NOISE, shape).astype(np.float32) for site, shape in assembly.shapes.items()}
    counts = assembly.schema.counts
    intercepts = assembly.program.first_intercepts(np.clip(counts.frequency, 1e-7, 0.9), counts.log_mean)
    for role in assembly.parts.offsets:
        offset = assembly.schema.covariates[role]
        intercepts["intercept"] = intercepts["intercept"] - (offset.cells[0].means if offset.cells else offset.typical)
    values = {site: x.astype(np.float32) for site, x in intercepts.items() if assembly.shapes.get(site) == x.shape}
    return near_priors(Start(values, noise), _firm_priors(assembly))


def warm_start(cold: Start, earlier: EarlierFit, assembly: Assembly, dims: Dims) -> Start:
    """The earlier fit's values, matched by label. New items and covariates start as they would have."""
    estimate, coords = earlier.estimate, assembly.coords
    values = dict(cold.values)
    for name, hyperparameter in assembly.hyperparameters.items():
        old = estimate.posterior.point.get(name)
        if old is not None and old.shape == hyperparameter.shape:
            values[name] = old  # any that has labels is matched by them below
    for site, new_dims in dims.items():
        old_dims = estimate.dims.get(site)
        if old_dims is None or len(old_dims) != len(new_dims):
            continue
        start = cold.values.get(site, values.get(site, cold.noise.get(site)))
        if start is None:
            continue
        old = estimate.posterior.point[site].reshape([len(estimate.coords[axis]) for axis in old_dims])
        new = np.array(start).reshape([len(coords[axis]) for axis in new_dims])
        matches = [_match(estimate.coords[a], coords[b]) for a, b in zip(old_dims, new_dims, strict=True)]
        new[np.ix_(*(at_new for _, at_new in matches))] = old[np.ix_(*(at_old for at_old, _ in matches))]
        values[site] = new.reshape(np.shape(start))
    changed = {site: prior for site, prior in _firm_priors(assembly).items() if site not in earlier.same_priors}
    return near_priors(Start(values, cold.noise), changed)


def kept_scales(prior_scales: dict[str, float], assembly: Assembly) -> Scales:
    """Those of this model's scales that another fit has learnt, under the names by which they are searched for."""
    names = assembly.priors.scale_names
    kept = {names[site]: scale for site, scale in prior_scales.items() if site in names}
    return {name: scale for name, scale in kept.items() if name in assembly.first_scales}


def _firm_priors(assembly: Assembly) -> dict[str, Any]:
    """All but the intercepts' default, which is wide enough to let them start from the data."""
    priors = assembly.priors.at(assembly.first_scales)
    return {site: prior for site, prior in priors.items() if prior is not INTERCEPT.prior}


def _match(old: pd.Index, new: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the labels that both have: in `old`, and in `new`."""
    position = {label: i for i, label in enumerate(old)}
    at_new = np.array([i for i, label in enumerate(new) if label in position], int)
    return np.array([position[label] for label in new[at_new]], int), at_new
