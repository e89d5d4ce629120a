"""Checks for the arguments that users pass. Each error names the argument and what it takes."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a finite number above 0, not {value!r}.")


def check_probability(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"`{name}` must lie between 0 and 1, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_method(model: object, method: object, *allowed: type) -> None:
    if not isinstance(method, allowed):
        names = " or ".join(f"{kind.__name__}()" for kind in allowed)
        raise TypeError(f"{type(model).__name__} is fitted by {names}, not by {method!r}.")
