"""`WIDTH` floats or integers as one Numba value, so that a loop over topics is made of vector instructions.

Lanes take `+`, `-`, `*`, `>>` and `larger`, with other lanes or with a scalar, and LLVM fits them to the processor's
own registers. Left to vectorise a loop itself, it adds checks and remainders that cost as much as the work.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ppl_inference.runtime.native import address, call, intrinsic

WIDTH = 64
LINE = 64  # bytes in a cache line


def padded_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros whose rows begin on a cache line, and can be read to their ends in whole lanes.

    Half a lane more keeps a row's length from being a power of two, at which all rows would compete for the same
    few places in the cache.
    """
    row_length = math.ceil(shape[-1] / WIDTH) * WIDTH + WIDTH // 2
    shape = (*shape[:-1], row_length)
    size = math.prod(shape)
    flat: np.ndarray = np.zeros(size + LINE, dtype)
    first_aligned = (-flat.ctypes.data % LINE) // flat.itemsize
    return flat[first_aligned : first_aligned + size].reshape(shape)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


FLOATS, INTS = Lanes(types.float32), Lanes(types.int32)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _spread(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    """`value` as lanes, if it is a scalar."""
    if given == lanes:
        return value
    zeros = context.get_value_type(lanes)(None)
    scalar = context.cast(builder, value, given, lanes.dtype)
    in_first_lane = builder.insert_element(zeros, scalar, ir.IntType(32)(0))
    always_first_lane = context.get_value_type(INTS)(None)
    return builder.shuffle_vector(in_first_lane, zeros, always_first_lane)


def larger(a: Any, b: Any) -> Any:
    """The maximum, lane by lane."""
    return np.maximum(a, b)


def _define(function: Any, on_floats: Any, on_ints: Any) -> None:
    """Teach Numba `function(lanes, other)`, by the LLVM instruction for each type of lanes."""

    @type_callable(function)
    def result_type(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Lanes) and (a == b or isinstance(b, types.Number)) else None

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, other = signature.args
        operation = on_floats if lanes == FLOATS else on_ints
        return operation(builder, args[0], _spread(context, builder, args[1], other, lanes))


_define(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.fsub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.fmul, ir.IRBuilder.mul)
_define(operator.rshift, None, ir.IRBuilder.ashr)
_define(
    larger,
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
    lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b),
)


def _view(array: np.ndarray, index: tuple[int, ...]) -> np.ndarray:
    """In Python, lanes are a NumPy array."""
    return array[index[:-1]][index[-1] : index[-1] + WIDTH]


@intrinsic(in_python=lambda value: np.full(WIDTH, value, np.float32 if isinstance(value, float) else np.int32))
def full(typing_context: Any, value: Any) -> Any:
    """`value` in every lane."""
    lanes = FLOATS if isinstance(value, types.Float) else INTS
    return lanes(value), lambda context, builder, signature, args: _spread(context, builder, args[0], value, lanes)


@intrinsic(in_python=lambda array, index: _view(array, index).copy())
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """The lanes that begin at `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(address(context, builder, signature, args), pointer), align=2)

    return Lanes(array.dtype)(array, index), emit


@intrinsic(in_python=lambda array, index, lanes: np.copyto(_view(array, index), lanes))
def store(typing_context: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write lanes into `array`, from `index` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, signature, args), args[2].type.as_pointer())
        builder.store(args[2], pointer, align=4)

    return types.void(array, index, Lanes(array.dtype)), emit


@intrinsic(in_python=lambda shorts: shorts.astype(np.int32))
def widen(typing_context: Any, shorts: Any) -> Any:
    """Lanes of int16 as lanes of int32."""
    return INTS(shorts), lambda context, builder, signature, args: builder.sext(args[0], context.get_value_type(INTS))


@intrinsic(in_python=lambda lanes: int(lanes.max()))
def largest(typing_context: Any, lanes: Any) -> Any:
    """The largest of integer lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, f"llvm.vector.reduce.smax.v{WIDTH}i32", ir.IntType(32), args[0])

    return types.int32(INTS), emit


@intrinsic(in_python=lambda lanes: float(lanes.sum()))
def total(typing_context: Any, lanes: Any) -> Any:
    """The sum of float lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.FloatType()(0)
        return call(builder, f"llvm.vector.reduce.fadd.v{WIDTH}f32", zero.type, zero, args[0], fastmath=("reassoc",))

    return types.float32(FLOATS), emit


FRACTION_BITS = 16
ONE = 1 << FRACTION_BITS  # the unit of the fixed-point logarithms below
ROUGH_ERROR = 0.0862  # the peak of log2(1 + t) - t on [0, 1], plus rounding
_FLOAT32_FRACTION = 23  # bits
_FLOAT32_BIAS = 127  # added to the exponent
_FLOAT64_FRACTION = 52
_FLOAT64_BIAS = 1023


def _rough_log2_in_python(x: Any) -> Any:
    mantissa, exponent = np.frexp(x)  # x = mantissa * 2 ** exponent, with the mantissa from 0.5 to 1
    rough = (exponent - 1) * ONE + np.floor((2 * mantissa - 1) * ONE).astype(np.int32)
    return rough if np.ndim(x) else int(rough)


def _rough_exp2_in_python(x: np.ndarray, power: float) -> np.ndarray:
    exponent = x * power / ONE
    whole = np.floor(exponent)
    return ((1 + exponent - whole) * 2**whole).astype(np.float32)


@intrinsic(in_python=_rough_log2_in_python)
def rough_log2(typing_context: Any, x: Any) -> Any:
    """log2(x) * ONE, too low by at most ROUGH_ERROR, for lanes or a float64 that are positive and normal.

    Read as an integer, a float's bits are its log2, interpolated linearly between powers of two.
    """
    if x == FLOATS:
        signature = INTS(FLOATS)
        fraction = _FLOAT32_FRACTION
        bias = _FLOAT32_BIAS
    else:
        signature = types.int64(types.float64)
        fraction = _FLOAT64_FRACTION
        bias = _FLOAT64_BIAS

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ints = context.get_value_type(signature.return_type)
        bits = builder.bitcast(args[0], ints)
        fixed_point = builder.lshr(bits, ints(fraction - FRACTION_BITS))
        return builder.sub(fixed_point, ints(bias * ONE))

    return signature, emit


@intrinsic(in_python=_rough_exp2_in_python)
def rough_exp2(typing_context: Any, x: Any, power: Any) -> Any:
    """2 ** (power * x / ONE), never too low, while the exponent is between -126 and 0. It inverts `rough_log2`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = context.get_value_type(FLOATS)
        ints = context.get_value_type(INTS)
        powers = _spread(context, builder, args[1], power, FLOATS)
        to_bits = builder.fmul(powers, floats(2.0 ** (_FLOAT32_FRACTION - FRACTION_BITS)))
        exponent = builder.fptosi(builder.fmul(builder.sitofp(args[0], floats), to_bits), ints)
        bits = builder.add(exponent, ints(_FLOAT32_BIAS << _FLOAT32_FRACTION))
        return builder.bitcast(bits, floats)

    return FLOATS(INTS, power), emit
