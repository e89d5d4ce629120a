"""Know a user's code by what it computes, so that it is compiled again only if it has changed.

An object's identity would not do: its attributes, its closure or a global that it reads may have changed.
"""

import hashlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import numpyro
import platformdirs

from ppl_inference.runtime.executors import thread_safe

# JAX 0.10 still has an older code generator, which compiles in two thirds of the time.
OLD_GENERATOR: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
RUNS_BRIEFLY = OLD_GENERATOR | {"xla_backend_optimization_level": 0}  # optimising would take longer than it saves
QUICK_COMPILE = OLD_GENERATOR | {"xla_backend_optimization_level": 1}  # where compiling is most of the wait
RUNS_OFTEN = {"xla_backend_optimization_level": 2}  # even in a process that optimises nothing else
_CACHE_BYTES = 2**29


def keep_on_disk() -> None:
    """Turn on JAX's own cache of compiled code, in the user's cache folder, unless they have given it a folder."""
    config: Any = jax.config
    if config.jax_compilation_cache_dir is not None or not config.jax_enable_compilation_cache:
        return
    with suppress(OSError):  # the home folder is not writable
        folder = platformdirs.user_cache_path("ppl-models", ensure_exists=True) / "jax"
        folder.mkdir(mode=0o700, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.03)


def traceable(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that runs a NumPyro program, ready for `jax.jit`. Its data is checked beforehand, on the host."""
    return thread_safe(numpyro.validation_enabled(False)(function))


@dataclass(frozen=True)
class Traced:
    """A function at some shapes of arguments. Two are equal if they compute the same, constants included."""

    fingerprint: Hashable
    lowered: Any = field(compare=False)


def trace(function: Callable[..., Any], *args: Any) -> Traced:
    lowered = jax.jit(lambda *args: function(*args), keep_unused=True).lower(*args)  # JAX caches by the function
    if "callback" in lowered.as_text():  # then the text does not say what is called
        return Traced(object(), lowered)
    return Traced((code_digest(lowered), str(lowered.in_tree), str(lowered.out_tree)), lowered)


def code_digest(lowered: Any) -> str:
    """A hash of a lowered function's code and constants. From JAX 0.12, its text leaves out the large constants."""
    return digest(lowered.as_text(), lowered._lowering.const_args)


def digest(text: str, arrays: Any) -> str:
    """A hash of some text and a tree of arrays."""
    result = hashlib.sha256(text.encode())
    for array in jax.tree.leaves(arrays):
        result.update(np.asarray(array).tobytes())
    return result.hexdigest()


def run(function: Callable[..., Any], *args: Any) -> Any:
    """`jax.jit(function)(*args)`, for brief work, with any earlier compilation of the same computation."""
    return _compile(trace(function, *args))(*args)


@lru_cache(maxsize=32)
def _compile(traced: Traced) -> Any:
    return traced.lowered.compile(RUNS_BRIEFLY)
