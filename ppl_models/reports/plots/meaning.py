"""Plots of a word's senses."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.meaning.shares import SenseComparison
from ppl_models.reports.plots.style import add_legend, as_text, new_axes, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def senses(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Each sense's share of a word's tokens, beside its words.

    Args:
        table: from `fit.senses(word)`.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if isinstance(table, SenseComparison):
        raise TypeError("This compares groups, so plot it with `sense_shares`, or pass its `.senses`.")
    if not isinstance(table, pd.DataFrame) or not {"share", "words"} <= set(table):
        raise TypeError(f"`table` must come from `fit.senses(word)`, not be {table!r:.60}.")
    ax, rows = new_axes(ax, height=1 + 0.45 * len(table)), np.arange(len(table))
    ax.barh(rows, table["share"], height=0.6, color=[series_style(i)["color"] for i in range(len(table))])
    ax.set_yticks(rows, [as_text(", ".join(map(str, words[:4]))) for words in table["words"]])
    ax.set(xlabel="share of the word's tokens", ylim=(len(table) - 0.5, -0.5))
    return ax


def sense_shares(result: SenseComparison, *, ax: "Axes | None" = None) -> "Axes":
    """Each sense's share by period or group, with its interval.

    Args:
        result: from `fit.senses(word, by=...)`.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if not isinstance(result, SenseComparison):
        raise TypeError("`sense_shares` takes `fit.senses(word, by=...)`. Without `by`, plot it with `senses`.")
    ax, groups = new_axes(ax), result.shares.index.unique(0)
    ordered = pd.api.types.is_numeric_dtype(groups)
    x = groups.to_numpy() if ordered else np.arange(len(groups))
    for sense, words in result.senses["words"].items():
        shares = result.shares.xs(sense, level="sense")
        style: dict[str, Any] = series_style(sense) | {"label": as_text(", ".join(map(str, words[:3])))}
        if ordered:
            ax.fill_between(x, shares["lower"], shares["upper"], color=style["color"], alpha=0.15, linewidth=0)
            ax.plot(x, shares["share"], **style)
        else:
            at = x + 0.6 * ((sense + 0.5) / len(result.senses) - 0.5)
            ax.vlines(at, shares["lower"], shares["upper"], color=style["color"])
            ax.plot(at, shares["share"], linestyle="none", **style)
    if not ordered:
        ax.set_xticks(x, map(as_text, groups), rotation=30 if len(x) > 3 else 0, ha="right" if len(x) > 3 else "center")
    ax.set(xlabel=as_text(groups.name), ylabel="share of the word's tokens", ylim=(-0.02, 1.02))
    return add_legend(ax)
