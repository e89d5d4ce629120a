"""Everything that touches ArviZ, on 0.23 and on 1.x."""

import warnings
from typing import Any

import numpy as np


def to_arviz(
    groups: dict[str, dict[str, np.ndarray]], coords: dict[str, Any], dims: dict[str, list[str]], attrs: dict[str, str]
) -> Any:
    """An `InferenceData` (ArviZ 0.23) or a `DataTree` (1.x) from (chain, draw, ...) arrays by group."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.x on import
        import arviz  # takes seconds, so not before it is needed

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


def _coordinate(labels: Any) -> list[Any]:
    """Labels that netCDF can hold: all integers, or else all text."""
    labels = list(labels)
    return labels if all(isinstance(x, int | np.integer) for x in labels) else [str(x) for x in labels]
