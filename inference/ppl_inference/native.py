"""Numba helpers: cached compilation without the GIL, and two machine instructions that it does not offer."""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending
from llvmlite import ir
from numba import types
from numba.core import cgutils

intrinsic: Callable[..., Any] = numba.extending.intrinsic


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function`, with a disk cache wherever one can be written."""
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the home folder is writable
        return numba.njit(**options)(function)


def inner(function: Callable[..., Any]) -> Any:
    """Like `jit`, for the body of a hot loop. It may not allocate, and so need not count references."""
    return jit(function, _nrt=False, forceinline=True)


def address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """In an intrinsic whose arguments begin (array, tuple of indices), a pointer to that cell."""
    array, kinds = context.make_array(signature.args[0])(context, builder, args[0]), signature.args[1]
    pairs = zip(cgutils.unpack_tuple(builder, args[1]), kinds, strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in pairs]
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, index)


def call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    """Call one of LLVM's built-in functions, which it has for every processor."""
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [x.type for x in args]), name)
    return builder.call(function, args, **options)


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, signature, args), cgutils.voidptr_t)
        read, keep, data = map(cgutils.int32_t, (0, 3, 1))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep, data)

    return types.void(array, index), emit


@intrinsic
def count_ones(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])
