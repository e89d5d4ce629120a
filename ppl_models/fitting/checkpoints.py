"""The `checkpoint=` file of a long fit, and the way out of one on Ctrl-C."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

from ppl_inference.arguments import check_type
from ppl_inference.methods import Method
from ppl_inference.runtime.checkpoints import INTERRUPTED, Checkpoint, Interrupted
from ppl_inference.runtime.progress import showing
from ppl_models.core.errors import DataError
from ppl_models.core.paths import as_path
from ppl_models.storage import files
from ppl_models.storage.writing import remove_leftovers

CheckpointPath = str | os.PathLike[str] | None
F = TypeVar("F")
_WRITE_INTERVAL = 20  # wait this many times as long as a write took, so that writing stays a small part of the run


class _CheckpointFile(Checkpoint):
    is_active = True

    def __init__(self, path: Path, fingerprint: str) -> None:
        self._path = path
        self._fingerprint = fingerprint
        self._states: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._next_write = 0.0
        self._has_changed = not path.exists()
        remove_leftovers(path.resolve(), time.time())
        if path.exists():
            saved = files.read(path)
            if not isinstance(saved, dict) or saved.get("fingerprint") != fingerprint:
                raise self._mismatch("")
            self._states = saved["states"]
        self.flush()  # an unwritable path should fail now

    def get(self, name: str) -> Any:
        return self._states.get(name)

    def put(self, name: str, state: Any) -> None:
        with self._lock:
            self._states[name] = state
            self._has_changed = True
            if time.monotonic() >= self._next_write:
                self.flush()

    def require_same(self, name: str, fingerprint: str) -> None:
        if name not in self._states:
            self.put(name, fingerprint)
        elif self._states[name] != fingerprint:
            raise self._mismatch(": a part, prior, guide or optimiser has changed, or JAX or NumPyro has")

    def flush(self) -> None:
        if not self._has_changed:
            return
        start = time.monotonic()
        files.write({"fingerprint": self._fingerprint, "states": self._states}, self._path, compress=False)
        self._next_write = start + _WRITE_INTERVAL * (time.monotonic() - start)
        self._has_changed = False

    def _mismatch(self, detail: str) -> DataError:
        return DataError(
            f"{self._path} is not a checkpoint of this data, model, method and seed{detail}. "
            "Use the same ones, or give `checkpoint=` another path."
        )


def without_progress(method: Method | None) -> Method | None:
    """The method with its one setting that cannot change the result put back to the default."""
    if method is None:
        return None
    method = copy(method)
    vars(method)["progress"] = None
    return method


@contextmanager
def long_run(path: CheckpointPath, method: Method | None, *inputs: object) -> Iterator[Checkpoint]:
    """Around a fit. Whatever ends it, the checkpoint is brought up to date, and Ctrl-C becomes `Interrupted`.

    It shows progress as `method` asks. An earlier checkpoint is taken up only if it had the same `method` and `inputs`.
    """
    file = None
    if path is not None:
        check_type("checkpoint", path, str | os.PathLike, 'the name of a file, such as "run.npz"')
        file = _CheckpointFile(as_path(path), files.fingerprint([without_progress(method), *inputs]))
    try:
        with showing(None if method is None else method.progress):
            yield file or Checkpoint()
    except Interrupted:
        raise
    except KeyboardInterrupt as error:
        error.__traceback__ = None  # it leads through JAX, and says nothing of use
        raise Interrupted from None
    finally:
        if file is not None:
            file.flush()


def unless_interrupted(fit: F) -> F:
    """Return the fit, or raise `Interrupted` with it, so that a loop around the call stops too."""
    if getattr(fit, "stop_reason", None) == INTERRUPTED:
        raise Interrupted(fit)
    return fit
