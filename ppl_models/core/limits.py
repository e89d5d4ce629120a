"""Limits on size, which are checked before the memory is spent."""

import math
from collections.abc import Mapping

from ppl_models.core.errors import DataError

MAX_DENSE_CELLS = 500_000_000  # of a result, which is held once
MAX_WORKING_CELLS = 150_000_000  # of a table that is worked on whole, and so is held several times over
MAX_PARAMETERS = 200_000_000
_BYTES_PER_PARAMETER = 80  # with the optimiser's state, and the few copies that early stopping keeps


def check_dense(shape: tuple[int, int], advice: str, cell_bytes: int = 8, most: int = MAX_DENSE_CELLS) -> None:
    if shape[0] * shape[1] > most:
        gigabytes = shape[0] * shape[1] * cell_bytes / 1e9
        raise DataError(f"A table of {shape[0]:,} x {shape[1]:,} would take {gigabytes:.1f} GB. {advice}")


def check_parameters(shapes: Mapping[str, tuple[int, ...]], advice: str) -> None:
    size = sum(math.prod(shape) for shape in shapes.values())
    if size > MAX_PARAMETERS:
        gigabytes = size * _BYTES_PER_PARAMETER / 1e9
        raise ValueError(f"{size:,} parameters would take about {gigabytes:.0f} GB to fit. {advice}")
