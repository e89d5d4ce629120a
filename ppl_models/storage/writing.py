"""Replace a file so that no failure loses the earlier one."""

import glob
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. A link to it and its permissions are kept."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: create the folder {path.parent} first.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}, which is a folder. Name a file in it.")
    try:
        with path.open("wb") if path.exists() and not path.is_file() else _beside(path.resolve()) as file:
            yield file
    except OSError as error:
        raise type(error)(error.errno, f"Cannot save to {path}: {error.strerror or error}") from error


@contextmanager
def _beside(path: Path) -> Iterator[IO[bytes]]:
    began = time.time()
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    remove_leftovers(path, began - 1)  # first, since they may be what fills the disk
    try:
        with partial.open("wb") as file:
            _lock(file)
            if path.exists():
                with suppress(OSError):  # some file systems have no permissions
                    shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    remove_leftovers(path, began)


def remove_leftovers(path: Path, before: float) -> None:
    """Delete the partial files of writers that were killed. One that still runs holds a lock on its own."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.????????.partial"):
        with suppress(OSError):
            with partial.open("rb") as file:
                is_abandoned = _lock(file) and partial.stat().st_mtime <= before
            if is_abandoned:
                partial.unlink()


def _lock(file: IO[bytes]) -> bool:
    """False if another writer holds the lock. Windows needs none, as it deletes no open file."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True
