"""What every model and every fit has, whichever family it belongs to."""

import os
from copy import copy
from dataclasses import MISSING, fields
from typing import Any, TypeVar

from ppl_inference.arguments import check_type
from ppl_models.core.views import Viewable, brief
from ppl_models.storage import files

M = TypeVar("M", bound="Model")


class Model(Viewable):
    """A frozen dataclass that describes a model. Its `repr` leaves out the defaults."""

    def __post_init__(self) -> None:
        """Check the settings."""

    def _facts(self) -> dict[str, object]:
        return {name: "the default" if value is None else brief(value) for name, value in vars(self).items()}

    def __repr__(self) -> str:
        shown = []
        for field in fields(self):  # type: ignore[arg-type]
            default = field.default if field.default_factory is MISSING else field.default_factory()
            text = brief(getattr(self, field.name))
            if text != brief(default):
                shown.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"


def with_settings(model: M, **changes: Any) -> M:
    """A checked copy of a model. Unlike `dataclasses.replace`, it suits a subclass with an `__init__` of its own."""
    changed = copy(model)
    vars(changed).update(changes)
    changed.__post_init__()
    return changed


class Saveable:
    """A frozen dataclass that `load` can give back."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `ppl.load` opens. It holds the training data too, the text of a corpus included.

        Args:
            path: the file's exact name. An earlier file there stays whole until the new one is.
        """
        check_type("path", path, str | os.PathLike, "the name of a file")
        files.write(self, path)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out what the fit has cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


class Fit(Saveable, Viewable):
    """A fitted model."""

    def _facts(self) -> dict[str, object]:
        return run_facts(self)


def run_facts(fit: Fit) -> dict[str, object]:
    """The first rows of a fit's HTML view."""
    names = [name for name in ("model", "method", "seed", "stop_reason") if hasattr(fit, name)]
    return {name.replace("_", " "): getattr(fit, name) for name in names}
