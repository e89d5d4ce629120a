"""Checks for the arguments that users pass. Each error names the argument and what it takes."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, cast

import numpy as np


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def check_least(name: str, value: object) -> None:
    """For a least number of occurrences. A share, as some libraries take there, would keep everything."""
    if isinstance(value, bool) or not isinstance(value, Real) or not (value == 0 or 1 <= float(value) < math.inf):
        raise ValueError(f"`{name}` must be a count, such as 5, and not a share or {value!r}.")


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a finite number above 0, not {value!r}.")


def check_probability(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"`{name}` must lie between 0 and 1, not {value!r}.")


def check_seed(seed: object) -> None:
    """Whatever NumPy can seed a generator from."""
    try:
        np.random.default_rng(cast(Any, seed))
    except (TypeError, ValueError):
        raise ValueError(f"`seed` must be a whole number of at least 0, not {seed!r}.") from None


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise ValueError(f"`{name}` must be True or False, not {value!r}.")


def check_type(name: str, value: object, kind: Any, wanted: str) -> None:
    """`wanted` says in words what the argument takes, such as "a fit"."""
    if not isinstance(value, kind):
        raise TypeError(f"`{name}` must be {wanted}, not {value!r:.60}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_method(model: object, method: object, *allowed: type) -> None:
    if not isinstance(method, allowed):
        names = " or ".join(f"{kind.__name__}()" for kind in allowed)
        raise TypeError(f"{type(model).__name__} is fitted by {names}, not by {method!r}.")
