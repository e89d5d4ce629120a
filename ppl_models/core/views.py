"""Short text and HTML views. In HTML, users' labels are always escaped."""

from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

_MOST_SHOWN = 10  # of a dict's items
_MOST_LINES = 30  # for one fact
_LEFT = 'style="text-align: left"'


class Viewable:
    """Shows itself in Jupyter as a table of facts."""

    def _facts(self) -> dict[str, object]:
        """The rows of the HTML view."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        rows = [
            f"<tr><th {_LEFT}>{escape(name)}</th><td {_LEFT}>{escape(str(value))}</td></tr>"
            for name, value in self._facts().items()
        ]
        return f"<table><caption>{type(self).__name__}</caption>{''.join(rows)}</table>"


class Facts(pd.Series):
    """A Series that prints each value whole, where pandas would cut it at 50 characters."""

    def __repr__(self) -> str:
        width = max(map(len, self.index), default=0) + 2
        margin = "\n" + " " * width
        return "\n".join(f"{name:<{width}}{margin.join(_lines(value))}" for name, value in self.items())


def _lines(value: object) -> list[str]:
    """A line for each of a dict's or a list's items, up to a number that fits on a screen."""
    if isinstance(value, dict):
        value = [f"{key}: {item}" for key, item in value.items()]
    if not isinstance(value, list):
        return [str(value)]
    left_out = [f"and {len(value) - _MOST_LINES:,} more"] if len(value) > _MOST_LINES else []
    return [*map(str, value[:_MOST_LINES]), *left_out] or ["none"]


def html_table(table: pd.DataFrame, caption: str) -> str:
    """With its index. The classes keep Jupyter from reading dollar signs in the cells as mathematics."""
    table = table.reset_index()
    rows = [_html_row("th", table.columns)] + [_html_row("td", row) for row in table.itertuples(index=False)]
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>{"".join(rows)}</table>'


def _html_row(tag: str, cells: Iterable[object]) -> str:
    return "<tr>" + "".join(f"<{tag} {_LEFT}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"


def brief(value: Any) -> str:
    """A short `repr` of a setting."""
    if isinstance(value, dist.Distribution):
        arguments = (brief(getattr(value, name, None)) for name in value.arg_constraints)
        return f"{type(value).__name__}({', '.join(arguments)})"
    if isinstance(value, dict) and len(value) <= _MOST_SHOWN:
        return "{" + ", ".join(f"{key!r}: {brief(item)}" for key, item in value.items()) + "}"
    if type(value) is tuple:
        return "[" + ", ".join(map(brief, value)) + "]"
    if isinstance(value, dict) or (hasattr(value, "shape") and value.shape):
        return f"<{len(value):,} values>"
    if isinstance(value, float) or hasattr(value, "shape"):
        return f"{np.asarray(value).item():.3g}"
    if type(value).__repr__ is object.__repr__:
        return f"{type(value).__name__}()"
    return getattr(value, "__name__", None) or repr(value)
