"""Independent jobs, run here or on any `concurrent.futures.Executor`."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

K = TypeVar("K")
T = TypeVar("T")
_HANDLER_STACK_LOCK = threading.RLock()
_BLAS_LOCK = threading.Lock()
_blas_limits: list[ExitStack] = []
_LONGEST_WAIT = 0.1  # seconds


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For Dask, pass `client.get_executor()`."
        )


def as_finished(jobs: Mapping[K, Callable[[], T]], executor: Executor | None) -> Generator[tuple[K, T], None, None]:
    """Each job's key and result. A job depends only on what it holds, so it can be run anywhere, or run again."""
    check_executor(executor)
    if executor is None:
        for key, job in jobs.items():
            yield key, job()
        return
    futures = {executor.submit(job): key for key, job in jobs.items()}
    try:
        for future in completed(futures):
            yield futures[future], future.result()
    finally:
        for future in futures:
            future.cancel()


def completed(futures: Iterable[Future[T]]) -> Iterator[Future[T]]:
    """`as_completed` in short waits. On Windows, Ctrl-C is not heard until a wait ends."""
    pending = set(futures)
    while pending:
        done, pending = wait(pending, _LONGEST_WAIT, FIRST_COMPLETED)
        yield from done


def run_all(jobs: Sequence[Callable[[], T]], executor: Executor | None) -> list[T]:
    """The jobs' results, in order."""
    results = dict(as_finished(dict(enumerate(jobs)), executor))
    return [results[i] for i in range(len(jobs))]


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS rounds a product differently for each number of threads, so a result would depend on the cores.

    The limit is the whole process's. Of callers that overlap, the first sets it and the last lifts it.
    """
    with _BLAS_LOCK:
        limit = ExitStack()  # threadpoolctl obeys no other thread until this one has left it as a context manager
        limit.enter_context(threadpool_limits(1, "blas"))
        _blas_limits.append(limit)
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _blas_limits.pop().close()


def thread_safe(function: Callable[..., T]) -> Callable[..., T]:
    """Make threads take turns in a function that runs a NumPyro program, as they all share one stack of handlers.

    Under `jax.jit` they wait only while it is traced. The compiled code runs side by side.
    """

    @wraps(function)
    def in_turn(*args: Any, **kwargs: Any) -> T:
        with _HANDLER_STACK_LOCK:
            return function(*args, **kwargs)

    return in_turn
