"""A float32 matrix product on the calling thread alone.

BLAS shares a product among as many threads as there are cores, and rounds differently for each number of them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ppl_inference.runtime.native import address, call, inner, intrinsic, jit

_HEIGHT, _WIDTH = 6, 16  # of a tile, whose sums fill twelve of AVX2's sixteen registers
_DEPTH = 192  # so that a panel stays in the first cache
_BAND = 32 * _HEIGHT  # rows, which stay in the second


@jit
def add_product(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """`total += left @ right`. The rows of `total` and `right` are contiguous, and `left` may be transposed."""
    panel = np.zeros((_DEPTH, _WIDTH), np.float32)
    tile = np.empty((_HEIGHT, _WIDTH), np.float32)
    for k in range(0, len(right), _DEPTH):
        for top in range(0, len(total), _BAND):
            band = left[top : top + _BAND, k : k + _DEPTH]
            for j in range(0, total.shape[1], _WIDTH):
                _fill_panel(panel, right, k, j)
                for i in range(0, len(band), _HEIGHT):
                    _multiply_tile(tile, band[i : i + _HEIGHT], panel)
                    _add_tile(total, top + i, j, tile)


@inner
def _fill_panel(panel: np.ndarray, right: np.ndarray, top: int, first: int) -> None:
    width = min(_WIDTH, right.shape[1] - first)
    for k in range(min(_DEPTH, len(right) - top)):
        if width == _WIDTH:
            _copy_line(panel, (k, 0), right, (top + k, first))
        else:
            for j in range(width):
                panel[k, j] = right[top + k, first + j]


@inner
def _add_tile(total: np.ndarray, top: int, first: int, tile: np.ndarray) -> None:
    width = min(_WIDTH, total.shape[1] - first)
    for i in range(min(_HEIGHT, len(total) - top)):
        if width == _WIDTH:
            _add_line(total, (top + i, first), tile, (i, 0))
        else:
            for j in range(width):
                total[top + i, first + j] += tile[i, j]


_LINE = ir.VectorType(ir.FloatType(), _WIDTH)
_INDEX = types.UniTuple(types.intp, 2)


def _cell(context: Any, builder: Any, array_type: Any, array: Any, row: Any, column: Any) -> Any:
    index = context.make_tuple(builder, _INDEX, [row, column])
    return address(context, builder, types.void(array_type, _INDEX), [array, index])


def _line(context: Any, builder: Any, array_type: Any, array: Any, row: Any, column: Any) -> Any:
    return builder.bitcast(_cell(context, builder, array_type, array, row, column), _LINE.as_pointer())


def _line_operation(combine: Any) -> Any:
    """Defines `operation(target, index, source, index)`, on the `_WIDTH` numbers from each index on."""

    def definition(typing_context: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            written = _line(context, builder, target, args[0], *cgutils.unpack_tuple(builder, args[1]))
            read = _line(context, builder, source, args[2], *cgutils.unpack_tuple(builder, args[3]))
            result = combine(builder, builder.load(written, align=4), builder.load(read, align=4))
            builder.store(result, written, align=4)

        return types.void(target, _INDEX, source, _INDEX), emit

    return definition


def _view(array: np.ndarray, index: tuple[int, int]) -> np.ndarray:
    return array[index[0], index[1] : index[1] + _WIDTH]


_copy_line = intrinsic(in_python=lambda a, i, b, j: np.copyto(_view(a, i), _view(b, j)))(
    _line_operation(lambda builder, old, new: new)
)
_add_line = intrinsic(in_python=lambda a, i, b, j: np.add(_view(a, i), _view(b, j), out=_view(a, i)))(
    _line_operation(ir.IRBuilder.fadd)
)


@intrinsic(in_python=lambda tile, left, panel: np.matmul(left, panel[: left.shape[1]], out=tile[: len(left)]))
def _multiply_tile(typing_context: Any, tile: Any, left: Any, panel: Any) -> Any:
    """`tile = left @ panel`, summed in registers. If `left` has too few rows, its last stands in for the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        height, depth = cgutils.unpack_tuple(builder, context.make_array(left)(context, builder, args[1]).shape)
        index = height.type
        last = builder.sub(height, index(1))
        rows = [builder.select(builder.icmp_signed("<", index(i), last), index(i), last) for i in range(_HEIGHT)]
        sums = [cgutils.alloca_once_value(builder, _LINE(None)) for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            line = builder.load(_line(context, builder, panel, args[2], loop.index, index(0)), align=4)
            for row, total in zip(rows, sums, strict=True):
                factor = _spread(builder, builder.load(_cell(context, builder, left, args[1], row, loop.index)))
                added = call(builder, f"llvm.fmuladd.v{_WIDTH}f32", _LINE, factor, line, builder.load(total))
                builder.store(added, total)
        for i, total in enumerate(sums):
            builder.store(builder.load(total), _line(context, builder, tile, args[0], index(i), index(0)), align=4)

    return types.void(tile, left, panel), emit


def _spread(builder: Any, number: Any) -> Any:
    in_first_place = builder.insert_element(_LINE(None), number, ir.IntType(32)(0))
    always_first_place = ir.VectorType(ir.IntType(32), _WIDTH)(None)
    return builder.shuffle_vector(in_first_place, in_first_place, always_first_place)
