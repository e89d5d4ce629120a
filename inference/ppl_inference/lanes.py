"""`WIDTH` floats or integers as one Numba value, so that a loop over topics is made of vector instructions.

Lanes take `+`, `-`, `*` and `larger`, with other lanes or with a scalar, and LLVM fits them to the processor's own
registers. Left to vectorise a loop itself, it adds checks and remainders that cost as much as the work.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ppl_inference.native import address, call, intrinsic

WIDTH = 64
LINE = 64  # bytes in a cache line


def padded_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros whose rows begin on a cache line, and can be read to their ends in whole lanes.

    Half a lane more keeps a row's length from being a power of two, at which all rows would compete for the same
    few places in the cache.
    """
    shape = (*shape[:-1], -(-shape[-1] // WIDTH) * WIDTH + WIDTH // 2)
    flat: np.ndarray = np.zeros(math.prod(shape) + LINE, dtype)
    return flat[-flat.ctypes.data % LINE // flat.itemsize :][: math.prod(shape)].reshape(shape)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


FLOATS, INTS = Lanes(types.float32), Lanes(types.int32)


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _spread(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    """`value` as lanes, if it is a scalar."""
    if given == lanes:
        return value
    empty, scalar = context.get_value_type(lanes)(None), context.cast(builder, value, given, lanes.dtype)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, context.get_value_type(INTS)(None))


def larger(a: Any, b: Any) -> Any:
    """The maximum, lane by lane."""
    return np.maximum(a, b)


def _define(function: Any, on_floats: Any, on_ints: Any) -> None:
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
_define(
    larger,
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b),
    lambda builder, a, b: builder.select(builder.icmp_signed(">", a, b), a, b),
)


@intrinsic
def full(typing_context: Any, value: Any) -> Any:
    lanes = FLOATS if isinstance(value, types.Float) else INTS
    return lanes(value), lambda context, builder, signature, args: _spread(context, builder, args[0], value, lanes)


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """The lanes that begin at `array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(builder.bitcast(address(context, builder, signature, args), pointer), align=2)

    return Lanes(array.dtype)(array, index), emit


@intrinsic
def store(typing_context: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, signature, args), args[2].type.as_pointer())
        builder.store(args[2], pointer, align=4)

    return types.void(array, index, Lanes(array.dtype)), emit


@intrinsic
def widen(typing_context: Any, shorts: Any) -> Any:
    return INTS(shorts), lambda context, builder, signature, args: builder.sext(args[0], context.get_value_type(INTS))


@intrinsic
def largest(typing_context: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call(builder, f"llvm.vector.reduce.smax.v{WIDTH}i32", ir.IntType(32), args[0])

    return types.int32(INTS), emit


@intrinsic
def total(typing_context: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{WIDTH}f32", ir.FloatType()(0)
        return call(builder, name, zero.type, zero, args[0], fastmath=("reassoc",))

    return types.float32(FLOATS), emit


ONE = 1 << 16  # the unit of the fixed-point logarithms below
ROUGH_ERROR = 0.0862  # the peak of log2(1 + t) - t on [0, 1], plus rounding


@intrinsic
def rough_log2(typing_context: Any, x: Any) -> Any:
    """log2(x) * ONE, too low by at most ROUGH_ERROR, for lanes or a float64 that are positive and normal.

    Read as an integer, a float's bits are its log2, interpolated linearly between powers of two.
    """
    signature, fraction, bias = (INTS(FLOATS), 23, 127) if x == FLOATS else (types.int64(types.float64), 52, 1023)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ints = context.get_value_type(signature.return_type)
        return builder.sub(builder.lshr(builder.bitcast(args[0], ints), ints(fraction - 16)), ints(bias * ONE))

    return signature, emit


@intrinsic
def rough_exp2(typing_context: Any, x: Any, power: Any) -> Any:
    """2 ** (power * x / ONE), never too low, while the exponent is between -126 and 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats, ints = context.get_value_type(FLOATS), context.get_value_type(INTS)
        factor = builder.fmul(_spread(context, builder, args[1], power, FLOATS), floats(128.0))
        exponent = builder.fptosi(builder.fmul(builder.sitofp(args[0], floats), factor), ints)
        return builder.bitcast(builder.add(exponent, ints(127 << 23)), floats)

    return FLOATS(INTS, power), emit
