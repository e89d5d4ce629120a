"""Everything that touches ArviZ, on 0.23 and on 1.x."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_ROUNDING = 1e-6
_FEWEST_LOO_DRAWS = 25  # it fits a Pareto tail to the largest fifth of them, and wants five there


@dataclass
class Export:
    """Variables on their way to ArviZ.

    Attributes:
        groups: by group and name, arrays that begin (chains, draws, ...). Observed data has no such axes.
        coords: the labels along each axis.
        dims: the names of each variable's further axes.
        own_coords: for a group whose axes have other labels than those, its own.
    """

    groups: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    coords: dict[str, Any] = field(default_factory=dict)
    dims: dict[str, list[str]] = field(default_factory=dict)
    own_coords: dict[str, dict[str, Any]] = field(default_factory=dict)

    def add(self, group: str, name: str, values: np.ndarray, /, **axes: Any) -> None:
        """Add a variable, with the labels of each of its further axes in turn."""
        self.groups.setdefault(group, {})[name] = values
        self.coords.update(axes)
        if axes:
            self.dims[name] = list(axes)

    def to_arviz(self, **attrs: str) -> Any:
        """An `InferenceData` on ArviZ 0.23, and a `DataTree` on 1.x."""
        arviz = _arviz()
        groups = {name: variables for name, variables in self.groups.items() if variables}
        log_prior = groups.pop("log_prior", None)  # summed over each site, so it lacks the axes that its names have
        apart = {name: groups.pop(name) for name in self.own_coords}
        data = _from_dict(groups, self.coords, self.dims)
        others = {name: _from_dict({name: x}, self.own_coords[name], self.dims)[name] for name, x in apart.items()}
        if log_prior:
            others["log_prior"] = _from_dict({"posterior": log_prior}, {}, {})["posterior"]
        for name, group in others.items():
            if arviz.__version__.startswith("0."):
                data.add_groups({name: group})
            else:
                data[name] = group.to_dataset()
        data["posterior"].attrs.update(attrs)
        return data


def _from_dict(groups: dict[str, Any], coords: dict[str, Any], dims: dict[str, list[str]]) -> Any:
    arviz = _arviz()
    options = {
        "coords": {name: _coordinate(labels) for name, labels in coords.items()},
        "dims": dims,
        "save_warmup": any(name.startswith("warmup_") for name in groups),
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*[Mm]ore chains|.*chain dimension")  # the axes are not swapped
        is_old = arviz.__version__.startswith("0.")
        return arviz.from_dict(**groups, **options) if is_old else arviz.from_dict(groups, **options)


def warn_if_too_few_for_loo(n_draws: int, advice: str) -> None:
    if n_draws < _FEWEST_LOO_DRAWS:
        message = f"`az.loo` and `az.compare` need at least {_FEWEST_LOO_DRAWS} draws, and this fit has {n_draws}."
        warnings.warn(f"{message} {advice}", stacklevel=4)


def mixing(draws: Mapping[str, np.ndarray]) -> dict[str, tuple[float, float]]:
    """For each (chains, draws, ...) array, its largest R-hat and smallest bulk effective sample size.

    A value that changes only by rounding has nothing to mix, and an array of those is left out. One that is constant
    in each chain, but not among them, has.
    """
    arviz = _arviz()
    table = {}
    for name, values in draws.items():
        flat = values.reshape(*values.shape[:2], -1).astype(float)
        flat = flat[..., np.ptp(flat, axis=(0, 1)) > _ROUNDING * np.abs(flat).max(axis=(0, 1))]
        if not flat.size:
            continue
        data = Export({"posterior": {"x": flat}}).to_arviz()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            r_hat, ess = (np.asarray(statistic(data)["x"]) for statistic in (arviz.rhat, arviz.ess))
        largest_r_hat = np.where(np.isnan(r_hat), np.inf, r_hat).max()
        smallest_ess = np.nan_to_num(ess).min()
        table[name] = float(largest_r_hat), float(smallest_ess)
    return table


def _arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.x on import
        import arviz  # takes seconds, so not before it is needed
    return arviz


def _coordinate(labels: Any) -> list[Any]:
    """Labels that netCDF can hold: all integers, or else all text."""
    labels = list(labels)
    return labels if all(isinstance(x, int | np.integer) for x in labels) else [str(x) for x in labels]
