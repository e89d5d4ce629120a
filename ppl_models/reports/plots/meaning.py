"""Plots of a word's senses."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ppl_models.meaning.shares import SenseComparison
from ppl_models.reports.plots.shares import draw_shares
from ppl_models.reports.plots.style import as_text, new_axes, series_style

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

    A period is drawn in the middle of the time that its documents span. A group of one unit has no interval, and is
    drawn hollow on a dotted line.

    Args:
        result: from `fit.senses(word, by=...)`.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if not isinstance(result, SenseComparison):
        raise TypeError("`sense_shares` takes `fit.senses(word, by=...)`. Without `by`, plot it with `senses`.")
    names = {sense: ", ".join(map(str, words[:3])) for sense, words in result.senses["words"].items()}
    ax = new_axes(ax)
    ax.set(ylabel="share of the word's tokens", ylim=(-0.02, 1.02))
    return draw_shares(ax, result.shares, names)
