"""Numba helpers: cached compilation without the GIL, and a logarithm made of integer instructions."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

f32, i32 = np.float32, np.int32

ONE = 1 << 16  # the unit of the fixed-point logarithms
ROUGH_ERROR = 0.0862  # the peak of log2(1 + t) - t on [0, 1], plus rounding


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function`, with a disk cache wherever one can be written."""
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the home folder is writable
        return numba.njit(**options)(function)


def inner(function: Callable[..., Any], **options: Any) -> Any:
    """Like `jit`, for the body of a hot loop. It may not allocate, and so need not count references."""
    return jit(function, _nrt=False, forceinline=True, **options)


def vectorised(function: Callable[..., Any]) -> Any:
    """Like `inner`, for arithmetic on finite floats that may be reordered."""
    return inner(function, fastmath=True)


_intrinsic: Callable[..., Any] = intrinsic


def _bitcast(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@_intrinsic
def _bits(typing_context: Any, x: Any) -> Any:
    return types.int32(types.float32), _bitcast


@_intrinsic
def _from_bits(typing_context: Any, x: Any) -> Any:
    return types.float32(types.int32), _bitcast


@vectorised
def rough_log2(x: np.float32) -> np.int32:
    """log2(x) * ONE, too low by at most ROUGH_ERROR, for a positive and normal x.

    Read as an integer, a float's bits are its log2, interpolated linearly between powers of two.
    """
    return i32(i32(_bits(x) - i32(127 << 23)) >> i32(7))


@vectorised
def rough_exp2(x: np.float32) -> np.float32:
    """2 ** (x / ONE) for x <= 0, never too low. It stops at 2 ** -100, clear of slow subnormals."""
    return _from_bits(i32(i32(max(x, f32(-100 * ONE)) * f32(1 << 7)) + i32(127 << 23)))
