"""Statistics over the rows of all the hosts of a fit. Outside `joined`, there is only this host.

Every host must make the same calls here, in the same order.
"""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np

from ppl_inference.runtime.shards import ONE_SHARD, Shards
from ppl_models.storage import files

_shards = ContextVar("shards", default=ONE_SHARD)


@contextmanager
def joined(shards: Shards) -> Iterator[None]:
    token = _shards.set(shards)
    try:
        yield
    finally:
        _shards.reset(token)


def gather(value: Any) -> list[Any]:
    """Every host's value, in order."""
    shards = _shards.get()
    if not shards.spans_hosts:
        return [value]
    raw = files.to_bytes(value)
    sizes = shards.gather(len(raw))
    padded = shards.gather(np.frombuffer(raw.ljust(sizes.max()), np.uint8))
    return [files.from_bytes(row[:size].tobytes()) for row, size in zip(padded, sizes, strict=True)]


def total(value: Any) -> Any:
    return reduce(operator.add, gather(value))
