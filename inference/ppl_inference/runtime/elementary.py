"""exp, log1p and softplus as branch-free float32 polynomials, and digamma.

LLVM vectorises a loop over these, which it cannot do with calls to the C library. Each takes the usual two steps:
range reduction by a power of 2, which is read from or written to the exponent bits, and then a truncated series.
"""

import math
from typing import Any

import numpy as np

from ppl_inference.runtime.native import formula

ZERO = np.float32(0)
ONE = np.float32(1)
TWO = np.float32(2)
_LOG_2 = np.float32(math.log(2))
_HALF = np.float32(0.5)
_WIDEST_EXPONENT = np.float32(80)
_FRACTION_BITS, _BIAS = np.int32(23), np.int32(127)  # of IEEE 754 single precision
_E2, _E3, _E4, _E5, _E6 = (np.float32(1 / math.factorial(n)) for n in range(2, 7))  # exp's Taylor coefficients
_A3, _A5, _A7, _A9, _A11 = (np.float32(1 / n) for n in (3, 5, 7, 9, 11))  # artanh's
_ROOT_2 = np.float32(math.sqrt(2))


@formula
def _power_of_2(n: Any) -> Any:
    return np.int32((n + _BIAS) << _FRACTION_BITS).view(np.float32)


@formula
def exp(x: Any) -> Any:
    """exp(x) = 2^n exp(r), with |r| <= log(2) / 2 and Taylor's series to r^6. x is clipped so that 2^n is finite."""
    x = min(max(x, -_WIDEST_EXPONENT), _WIDEST_EXPONENT)
    n = np.floor(x / _LOG_2 + _HALF)
    r = x - n * _LOG_2
    return _power_of_2(np.int32(n)) * (ONE + r * (ONE + r * (_E2 + r * (_E3 + r * (_E4 + r * (_E5 + r * _E6))))))


@formula
def log1p(x: Any) -> Any:
    """For x >= 0: log(1 + x) = n log(2) + 2 artanh(s), with 1 + x = 2^n (1 + r) and s = r / (2 + r), to s^9."""
    n = np.int32((np.float32((ONE + x) * _ROOT_2).view(np.int32) >> _FRACTION_BITS) - _BIAS)
    r = x if n == 0 else (ONE + x) * _power_of_2(-n) - ONE
    s = r / (TWO + r)
    t = s * s
    return np.float32(n) * _LOG_2 + TWO * s * (ONE + t * (_A3 + t * (_A5 + t * (_A7 + t * _A9))))


@formula
def log1p_difference(x: Any, y: Any) -> Any:
    """log1p(x) - log1p(y), for both from 0 to 1. That needs no reduction, and one more term."""
    s = (x - y) / (TWO + x + y)
    t = s * s
    return TWO * s * (ONE + t * (_A3 + t * (_A5 + t * (_A7 + t * (_A9 + t * _A11)))))


@formula
def log1p_of_fraction(x: Any) -> Any:
    return log1p_difference(x, ZERO)


@formula
def tail_and_sigmoid(x: Any) -> tuple[Any, Any]:
    """exp(-|x|), and the logistic function of x."""
    tail = exp(-abs(x))
    return tail, (ONE if x >= ZERO else tail) / (ONE + tail)


@formula
def softplus_and_sigmoid(x: Any) -> tuple[Any, Any]:
    """log(1 + exp(x)), and its derivative."""
    tail, sigmoid = tail_and_sigmoid(x)
    return max(x, ZERO) + log1p_of_fraction(tail), sigmoid


@formula
def digamma(x: float) -> float:
    """In float64: the recurrence psi(x) = psi(x + 1) - 1 / x up to x = 6, and then the asymptotic series."""
    total = 0.0
    while x < 6:
        total -= 1 / x
        x += 1
    t = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - t * (1 / 12 - t * (1 / 120 - t / 252))
