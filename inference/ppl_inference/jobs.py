"""Independent jobs, run here or on any `concurrent.futures.Executor`."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, as_completed
from functools import wraps
from typing import Any, TypeVar

K = TypeVar("K")
T = TypeVar("T")
_HANDLERS = threading.RLock()


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For Dask, pass `client.get_executor()`."
        )


def as_finished(jobs: Mapping[K, Callable[[], T]], executor: Executor | None) -> Iterator[tuple[K, T]]:
    """Each job's key and result. A job depends only on what it holds, so it can be run anywhere, or run again."""
    check_executor(executor)
    if executor is None:
        yield from ((key, job()) for key, job in jobs.items())
        return
    futures = {executor.submit(job): key for key, job in jobs.items()}
    try:
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        for future in futures:
            future.cancel()


def run_all(jobs: list[Callable[[], T]], executor: Executor | None) -> list[T]:
    results = dict(as_finished(dict(enumerate(jobs)), executor))
    return [results[i] for i in range(len(jobs))]


def alone(function: Callable[..., T]) -> Callable[..., T]:
    """For a function that runs a NumPyro program. All threads share one stack of handlers, so they take turns.

    Under `jax.jit` that is only while tracing: the compiled code runs side by side.
    """

    @wraps(function)
    def in_turn(*args: Any, **kwargs: Any) -> T:
        with _HANDLERS:
            return function(*args, **kwargs)

    return in_turn
