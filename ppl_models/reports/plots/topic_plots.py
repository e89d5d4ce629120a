"""Plots of a corpus's topics."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count
from ppl_models.core.labels import locate, one_or_many
from ppl_models.meaning.topics import STABLE, UNSTABLE
from ppl_models.reports.plots.shares import draw_shares
from ppl_models.reports.plots.style import COLOURS, as_text, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_TOPICS = 5
_HEADROOM = 2.5  # times the highest share, so that one very wide interval does not flatten the rest


def topics(table: pd.DataFrame, n: int = 20, *, ax: "Axes | None" = None) -> "Axes":
    """The largest topics at a glance: each one's share of the text, beside its words, and shaded by its stability.

    Args:
        table: from `fit.topic_table()`, or some of its rows.
        n: the most topics to show.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    from matplotlib.ticker import PercentFormatter

    if not isinstance(table, pd.DataFrame) or not {"share", "words", "stability"} <= set(table) or table.empty:
        raise TypeError(f"`table` must hold rows of `fit.topic_table()`, not be {table!r:.60}.")
    check_count("n", n)
    shown = table.nlargest(n, "share")
    ax, rows = new_axes(ax, height=1.4 + 0.27 * len(shown), width=8.5), np.arange(len(shown))
    stability = shown["stability"].to_numpy()
    for label, colour, is_member in [
        (f"{STABLE} or more", COLOURS[0], stability >= STABLE),
        (f"{UNSTABLE} to {STABLE}", "#A6CEE8", (stability >= UNSTABLE) & (stability < STABLE)),
        (f"below {UNSTABLE}", "white", stability < UNSTABLE),
        ("unknown", "0.75", np.isnan(stability)),
    ]:
        if is_member.any():
            ax.barh(rows[is_member], shown["share"][is_member], 0.7, color=colour, edgecolor=COLOURS[0], label=label)
    ax.set_yticks(rows, map(as_text, _names(shown, 5).values()))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="share of the tokens", ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(table):
        ax.set_title(f"The {len(shown)} largest of {len(table):,} topics")
    ax.legend(title="stability", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def prevalence(table: pd.DataFrame, topics: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Some topics' shares over time or by group, with their intervals.

    A period is drawn in the middle of the time that its documents span. A group of one unit has no interval, and is
    drawn hollow on a dotted line. The interval of a group of two units may be so wide that it runs off the top.

    Args:
        table: from `fit.prevalence(by=...)`.
        topics: up to seven to draw: rows of `fit.topic_table()`, whose words then name them; a dict from their numbers
            to your own names; or a list of numbers. The default is all of a few, or the five largest of many.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    is_prevalence = isinstance(table, pd.DataFrame) and table.index.names[1:] == ["topic"]
    if not is_prevalence or not {"share", "lower", "upper", "units"} <= set(table):
        raise TypeError(f"`table` must come from `fit.prevalence(by=...)`, not be {table!r:.60}.")
    present = table.index.unique(1)
    is_cut = topics is None and len(present) > len(COLOURS)
    if topics is None:
        topics = table["share"].groupby(level=1).mean().nlargest(_DEFAULT_TOPICS).index if is_cut else present
    names = _names(topics, 3)
    locate(present, names, "topic")
    if not 1 <= len(names) <= len(COLOURS):
        raise ValueError(f"`topics` must name 1 to {len(COLOURS)}, not {len(names)}. Draw more on several axes.")

    ax = draw_shares(new_axes(ax, width=8.5), table, names)
    ax.set_ylabel("share of the tokens")
    ax.set_ylim(0, min(ax.get_ylim()[1], _ceiling(table[table.index.isin(list(names), level=1)])))
    if is_cut:
        ax.set_title(f"The {len(names)} largest of {len(present):,} topics")
    return ax


def _ceiling(table: pd.DataFrame) -> float:
    """A height that holds every share, and the interval of every group of more than two units."""
    upper = table["upper"].where(table["units"] > 2, 0)
    return max(_HEADROOM * table["share"].max(), 1.05 * upper.max()) or 1


def _names(topics: Any, n_words: int) -> dict[Hashable, str]:
    """From each topic's number to its label."""
    if isinstance(topics, pd.DataFrame):
        if "words" not in topics:
            raise TypeError("A table of `topics` must hold rows of `fit.topic_table()`.")
        return {topic: f"{topic}: {', '.join(map(str, words[:n_words]))}" for topic, words in topics["words"].items()}
    if isinstance(topics, Mapping):
        return {topic: str(name) for topic, name in topics.items()}
    return {topic: f"topic {topic}" for topic in one_or_many(topics)}
