"""Short text and HTML views. In HTML, users' labels are always escaped."""

from dataclasses import MISSING, fields
from html import escape
from typing import Any

import numpy as np
import numpyro.distributions as dist


class Viewable:
    def _facts(self) -> dict[str, object]:
        """The rows of the HTML view."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'
        rows = (cell.format("th", escape(k)) + cell.format("td", escape(str(v))) for k, v in self._facts().items())
        return f"<table><caption>{type(self).__name__}</caption>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


class Model(Viewable):
    """A frozen dataclass that describes a model. Its `repr` leaves out the defaults."""

    def _facts(self) -> dict[str, object]:
        return {name: "chosen when fitted" if value is None else brief(value) for name, value in vars(self).items()}

    def __repr__(self) -> str:
        shown = []
        for field in fields(self):  # type: ignore[arg-type]
            default = field.default if field.default_factory is MISSING else field.default_factory()
            if (text := brief(getattr(self, field.name))) != brief(default):
                shown.append(f"{field.name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"


def brief(value: Any) -> str:
    if isinstance(value, dist.Distribution):
        arguments = (brief(getattr(value, name, None)) for name in value.arg_constraints)
        return f"{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, dict) and len(value) <= 10:
        return "{" + ", ".join(f"{key!r}: {brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, dict) or (hasattr(value, "shape") and value.shape):
        return f"<{len(value):,} values>"
    if isinstance(value, float) or hasattr(value, "shape"):
        return f"{np.asarray(value).item():.3g}"
    if type(value).__repr__ is object.__repr__:
        return f"{type(value).__name__}()"
    return getattr(value, "__name__", None) or repr(value)
