"""What lets a long run stop early without losing its work."""

from typing import Any

INTERRUPTED = "interrupted: stopped by Ctrl-C; fit again, with `checkpoint=` to keep the work between runs"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a fit. At a prompt or in a notebook, the exception that was last shown is `sys.last_value`.

    Args:
        fit: the work so far, or None if there was none yet. It is kept as the attribute `fit`.
    """

    def __init__(self, fit: Any = None) -> None:
        kept = "The work so far is this exception's `fit`: `import sys; fit = sys.last_value.fit`."
        super().__init__("Stopped before there was anything to keep." if fit is None else kept)
        self.fit = fit

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"Interrupted: {self}"]


class Checkpoint:
    """Named states of a run, made of numbers, arrays, lists and dicts. This base class keeps nothing."""

    is_active = False

    def get(self, name: str) -> Any:
        """The state that an earlier run left under this name, or None."""
        return None

    def put(self, name: str, state: Any) -> None:
        """The caller may not change `state` afterwards. Several threads may call at once."""

    def require_same(self, name: str, fingerprint: str) -> None:
        """Keep `fingerprint` under this name, and raise an error if an earlier run left another."""


class InMemory(Checkpoint):
    """It lasts as long as the process, so a call that Ctrl-C stopped can be made again."""

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        return self._states.get(name)

    def put(self, name: str, state: Any) -> None:
        self._states[name] = state
