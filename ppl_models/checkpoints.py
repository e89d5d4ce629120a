"""The `checkpoint=` file of a long fit, and the way out of one on Ctrl-C."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from ppl_inference.resuming import Checkpoint, Interrupted
from ppl_inference.training import INTERRUPTED
from ppl_models import storage
from ppl_models.errors import DataError

Where = str | os.PathLike[str] | None
F = TypeVar("F")
_PATIENCE = 20  # wait this many times as long as a write took, so that writing stays a small part of the run


class _File(Checkpoint):
    is_active = True

    def __init__(self, path: Path, fingerprint: str) -> None:
        self._path, self._fingerprint = path, fingerprint
        self._states: dict[str, Any] = {}
        self._lock, self._due, self._is_stale = threading.Lock(), 0.0, True
        if path.exists():
            saved = storage.read(path)
            if not isinstance(saved, dict) or saved.get("fingerprint") != fingerprint:
                raise DataError(
                    f"{path} is not a checkpoint of this data, model, method and seed. "
                    "Use the same ones, or give `checkpoint=` another path."
                )
            self._states, self._is_stale = saved["states"], False
        self.flush()  # an unwritable path should fail now

    def get(self, name: str) -> Any:
        return self._states.get(name)

    def put(self, name: str, state: Any) -> None:
        with self._lock:
            self._states[name], self._is_stale = state, True
            if time.monotonic() >= self._due:
                self.flush()

    def flush(self) -> None:
        if self._is_stale:
            start = time.monotonic()
            storage.write({"fingerprint": self._fingerprint, "states": self._states}, self._path, compress=False)
            self._due, self._is_stale = start + _PATIENCE * (time.monotonic() - start), False


@contextmanager
def long_run(path: Where, method: Any, *inputs: object) -> Iterator[Checkpoint]:
    """Around a fit. Whatever ends it, the checkpoint is brought up to date, and Ctrl-C becomes `Interrupted`."""
    file = None
    if path is not None:
        file = _File(Path(path), storage.fingerprint([method and replace(method, progress=None), *inputs]))
    try:
        yield file or Checkpoint()
    except Interrupted:
        raise
    except KeyboardInterrupt as error:
        error.__traceback__ = None  # it leads through JAX, and says nothing of use
        raise Interrupted from None
    finally:
        if file is not None:
            file.flush()


def finished(fit: F) -> F:
    """The fit, unless it was cut off by Ctrl-C. A loop around the call should then stop too."""
    if getattr(fit, "stop_reason", None) == INTERRUPTED:
        raise Interrupted(fit)
    return fit
