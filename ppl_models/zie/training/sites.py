"""A model's sites: their priors, their axes, and the labels along those axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpyro.distributions as dist
import pandas as pd

from ppl_inference.svi.loop import Scales
from ppl_models.core.errors import preview
from ppl_models.core.labels import unique_labels
from ppl_models.core.priors import Param, Prior
from ppl_models.zie.parts.contracts import Parts, kind_of
from ppl_models.zie.parts.exposure import INTERCEPT
from ppl_models.zie.parts.structures import takes_features
from ppl_models.zie.training.layouts.encoder import Encoder

Dims = dict[str, tuple[str, ...]]  # as in ArviZ: the names of each site's axes
Coords = dict[str, pd.Index]  # and the labels along each axis

_BUILT_IN_AXES = ("item", "dim", "covariate")
_ARVIZ_AXES = ("chain", "draw", "pair", "row", "checked_row")
_SHARED_SCALES = {
    "embedding": "vectors",
    "context": "vectors",
    "feature_embedding": "vectors",
    "feature_context": "vectors",
}


class Site(NamedTuple):
    role: str  # of the part that declares it
    param: Param


# The log-odds of the share of the margins' variation that a centred context takes off. All of it predicts worse.
CENTRING = Site("structure", Param(dist.Normal(0.0, 2.0)))


def declared_sites(parts: Parts, intercept: bool) -> dict[str, Site]:
    """Every site but the hyperparameters."""
    sites: dict[str, Site] = {}
    axes = [*_BUILT_IN_AXES, *_own_axes(parts)]
    if parts.group_column is not None:
        axes.append(str(parts.group_column))
    if takes_features(parts.structure):
        axes.append("feature")
    if parts.trait_columns is not None:
        axes.append("trait")
    for role, part in parts.by_role.items():
        for name, param in part.params.items():
            subject = f"The {kind_of(role)}'s parameter {name!r}"
            if name in sites or name == "intercept":
                raise ValueError(f"{subject} has the name of another site. Rename it.")
            if name in axes[len(_BUILT_IN_AXES) :]:
                raise ValueError(f"{subject} has the name of an axis. Rename it.")
            if unknown := [axis for axis in param.dims if axis not in axes]:
                raise ValueError(
                    f"{subject} has {preview(unknown)} in its `dims`, but the axes are {preview(axes, len(axes))}. "
                    f"Declare one of your own as `axes = {{{unknown[0]!r}: [...labels...]}}`."
                )
            if isinstance(param.prior, dist.Distribution) and len(param.prior.event_shape) > len(param.dims):
                raise ValueError(
                    f"{subject} has a prior of shape {param.prior.shape()}. Declare its `axes` and `dims`."
                )
            sites[name] = Site(role, param)
        if role == "structure" and intercept:
            sites["intercept"] = Site("intercept", INTERCEPT)
    return sites


def _own_axes(parts: Parts) -> Coords:
    coords: Coords = {}
    taken = (*_BUILT_IN_AXES, *_ARVIZ_AXES, *(["trait"] if parts.trait_columns else []))
    if str(parts.group_column) in taken:
        raise ValueError(
            f"`by` names an axis after its column, and {parts.group_column!r} is taken. Rename the column."
        )
    for part in parts.by_role.values():
        axes = getattr(part, "axes", {})
        if not isinstance(axes, Mapping) or any(isinstance(labels, str | int) for labels in axes.values()):
            raise TypeError(f"{type(part).__name__}.axes must be a dict from a name to a list of labels, not {axes!r}.")
        for name, labels in axes.items():
            index = pd.Index(unique_labels(labels, f"labels of the axis {name!r}"), name=name)
            if name in (*taken, str(parts.group_column)) or not coords.setdefault(name, index).equals(index):
                raise ValueError(f"{type(part).__name__}'s axis {name!r} has the name of another axis. Rename it.")
    return coords


def label_sites(sites: Mapping[str, Site], parts: Parts, encoder: Encoder, dim: int) -> tuple[Dims, Coords]:
    """The axes of the sites, on this data.

    "covariate" means a part's own covariates. Where those are not the ones that an earlier site's axis of that name
    has, the axis is named after the site, as in "trend_covariate".
    """
    coords = {"item": encoder.items, "dim": pd.RangeIndex(dim), **_own_axes(parts)}
    if encoder.groups is not None:
        coords[str(encoder.groups.column)] = encoder.groups.levels
    if encoder.features is not None:
        coords["feature"] = pd.Index(encoder.features.encoding.names)
    if encoder.traits is not None:
        coords["trait"] = pd.Index(encoder.traits.encoding.names)
    dims: Dims = {}
    for name, (role, param) in sites.items():
        dims[name] = param.dims
        if "covariate" in param.dims:
            part = encoder.covariates.get(role, encoder.covariates["exposure"])
            labels = pd.Index(
                part.slope_names() if (role, name) == (parts.effects_role, "trait_effects") else part.names
            )
            axis = "covariate" if coords.setdefault("covariate", labels).equals(labels) else f"{name}_covariate"
            coords[axis] = labels
            dims[name] = tuple(axis if x == "covariate" else x for x in param.dims)
    return dims, coords


def hyperparameter_dims(shape: tuple[int, ...], site_dims: tuple[str, ...], coords: Coords) -> tuple[str, ...] | None:
    """The axes of its site that a hyperparameter of this shape runs along, if only one choice of them fits.

    An axis of length 1 that only serves to broadcast gets no name.
    """
    sizes = [len(coords[axis]) for axis in site_dims]
    if len(shape) == len(sizes) and all(have in (1, need) for have, need in zip(shape, sizes, strict=True)):
        return tuple(axis for axis, have, need in zip(site_dims, shape, sizes, strict=True) if have == need)
    fitting = [axes for axes in combinations(site_dims, len(shape)) if tuple(len(coords[x]) for x in axes) == shape]
    return fitting[0] if len(fitting) == 1 else None


@dataclass(frozen=True)
class Priors:
    """Each site's prior. Where that is None, it is normal at a scale that is chosen on validation rows."""

    by_site: dict[str, Prior | None]

    @property
    def scale_names(self) -> dict[str, str]:
        """For each site without a prior, the name of its scale."""
        free = [site for site, prior in self.by_site.items() if prior is None]
        return {site: _SHARED_SCALES.get(site, f"site {site}") for site in free}

    def site_scales(self, scales: Scales) -> dict[str, float]:
        return {site: scales[name] for site, name in self.scale_names.items() if name in scales}

    def normals(self, scales: Scales) -> dict[str, Any]:
        """The priors that these scales decide."""
        return {site: dist.Normal(0.0, scale) for site, scale in self.site_scales(scales).items()}

    def at(self, scales: Scales) -> dict[str, Any]:
        """Every site's prior. One of size 0 has no scale, and any prior will do for it."""
        fixed = {site: dist.Normal(0.0, 1.0) if prior is None else prior for site, prior in self.by_site.items()}
        return fixed | self.normals(scales)
