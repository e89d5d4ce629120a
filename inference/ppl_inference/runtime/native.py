"""Numba helpers: cached compilation without the GIL, and two machine instructions that it does not offer."""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

import numba
import numba.extending
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile

_REORDERING = {"reassoc", "contract", "arcp", "nsz"}
_FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def intrinsic(in_python: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function by the LLVM code that it emits.

    `in_python` says what that code does, and runs in its place under `NUMBA_DISABLE_JIT=1`.
    """

    def decorate(definition: Callable[..., Any]) -> Any:
        return in_python if getattr(numba.config, "DISABLE_JIT", False) else numba.extending.intrinsic(definition)

    return decorate


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function`, with a disk cache wherever one can be written."""
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # neither the package's folder nor the home folder is writable
        compiled._cache = _DiskCache(function)
    return compiled


class _DiskCache(FunctionCache):
    """Numba's cache, stamped with all the source that a function can compile in. Numba stamps only its own file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _source_digest(sys.modules[function.__module__])
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """None makes Numba compile the function, and write its files again."""
        try:
            return super().load_overload(sig, target_context)
        except (pickle.UnpicklingError, EOFError):  # a file was cut short, as by a full disk
            self.flush()
            return None


@cache
def _source_digest(module: ModuleType) -> str:
    """A hash of a module's source, and in turn of each module that it imports from its own package or this one."""
    source = module.__loader__.get_source(module.__name__) or ""  # type: ignore[union-attr]
    names = set()
    for origin, members in _FROM_IMPORT.findall(source):
        if origin.startswith((module.__name__.partition(".")[0], "ppl_inference")):
            names |= {origin, *(f"{origin}.{member}" for member in re.findall(r"\w+", members))}
    imported = [sys.modules[name] for name in sorted(names) if name in sys.modules]
    digests = [_source_digest(other) for other in imported if not hasattr(other, "__path__")]  # not the packages
    return hashlib.sha256("".join([source, *digests]).encode()).hexdigest()


def inner(function: Callable[..., Any]) -> Any:
    """Like `jit`, for the body of a hot loop. It may not allocate, and so need not count references."""
    return jit(function, _nrt=False, forceinline=True)


def arithmetic(function: Callable[..., Any]) -> Any:
    """Like `jit`, for loops over floats. Sums may be reordered so that they vectorise, and NaN stays NaN."""
    return jit(function, fastmath=_REORDERING, no_cfunc_wrapper=True)


def section(function: Callable[..., Any]) -> Any:
    """A part of an `arithmetic` function, written apart. Numba would optimise a real callee again in each caller."""
    return numba.njit(inline="always")(function)


def in_place(function: Callable[..., Any], **options: Any) -> Any:
    """A loop that allocates nothing, and is called only by compiled code. Counting references would slow it down."""
    options |= {"no_cfunc_wrapper": True, "no_cpython_wrapper": True, "_nrt": False}
    return numba.njit(fastmath=_REORDERING, error_model="numpy", **options)(function)


def formula(function: Callable[..., Any]) -> Any:
    """Like `in_place`, for a small function that a loop calls. A loop with a real call in it is never vectorised."""
    return in_place(function, forceinline=True)


def address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """In an intrinsic whose arguments begin (array, tuple of indices), a pointer to that cell."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    typed_indices = zip(cgutils.unpack_tuple(builder, args[1]), index_types, strict=True)
    index = [context.cast(builder, value, index_type, types.intp) for value, index_type in typed_indices]
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def call(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    """Call one of LLVM's built-in functions, which it has for every processor."""
    signature = ir.FunctionType(result, [argument.type for argument in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, args, **options)


@intrinsic(in_python=lambda array, index: None)
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to bring `array[index]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(address(context, builder, signature, args), cgutils.voidptr_t)
        for_reading, in_every_cache, is_data = map(cgutils.int32_t, (0, 3, 1))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, in_every_cache, is_data)

    return types.void(array, index), emit


@intrinsic(in_python=lambda bits: (int(bits) % 2**64).bit_count())
def count_ones(typing_context: Any, bits: Any) -> Any:
    """How many of an int64's bits are set."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])
