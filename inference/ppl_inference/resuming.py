"""What lets a long run stop early without losing its work."""

from typing import Any


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a fit. `fit` is the work so far, or None if there was none yet.

    At a prompt or in a notebook, the exception that was last shown is `sys.last_value`.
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
