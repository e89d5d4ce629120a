"""Everything that touches ArviZ, on 0.23 and on 1.x."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np


def to_arviz(
    groups: dict[str, dict[str, np.ndarray]], coords: dict[str, Any], dims: dict[str, list[str]], attrs: dict[str, str]
) -> Any:
    """An `InferenceData` (ArviZ 0.23) or a `DataTree` (1.x) from (chain, draw, ...) arrays by group."""
    arviz = _arviz()
    groups = {name: variables for name, variables in groups.items() if variables}
    coords = {name: _coordinate(labels) for name, labels in coords.items()}
    options = {"coords": coords, "dims": dims, "save_warmup": any(g.startswith("warmup_") for g in groups)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*[Mm]ore chains|.*chain dimension")  # the axes are not swapped
        if arviz.__version__.startswith("0."):
            data = arviz.from_dict(**groups, **options)
        else:
            data = arviz.from_dict(groups, **options)
    data["posterior"].attrs.update(attrs)
    return data


def mixing(draws: Mapping[str, np.ndarray]) -> dict[str, tuple[float, float]]:
    """For each (chains, draws, ...) array, its largest R-hat and smallest bulk effective sample size.

    A value that never changes has nothing to mix. One that is constant in each chain, but not among them, has.
    """
    arviz, table = _arviz(), {}
    for name, values in draws.items():
        flat = values.reshape(*values.shape[:2], -1).astype(float)
        flat = flat[..., np.ptp(flat, axis=(0, 1)) > 0]
        if not flat.size:
            table[name] = 1.0, float(values.shape[0] * values.shape[1])
            continue
        data = to_arviz({"posterior": {"x": flat}}, {}, {}, {})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            r_hat, ess = (np.asarray(statistic(data)["x"]) for statistic in (arviz.rhat, arviz.ess))
        table[name] = float(np.where(np.isnan(r_hat), np.inf, r_hat).max()), float(np.nan_to_num(ess).min())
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
