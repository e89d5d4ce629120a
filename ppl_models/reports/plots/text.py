"""Plots of a corpus's topics and a word's senses, with their shares over time or by group."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count
from ppl_models.core.errors import preview
from ppl_models.core.labels import locate, one_or_many
from ppl_models.reports.plots.style import COLOURS, add_legend, as_text, new_axes, series_style
from ppl_models.words.reliability import STABLE, UNSTABLE
from ppl_models.words.shares import SenseComparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_TOPICS = 5
_HEADROOM = 2.5  # times the highest share, so that one very wide interval does not flatten the rest
_FEW_GROUPS = 12  # whose names fit at a gentle slant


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
    ax = new_axes(ax, height=1.4 + 0.27 * len(shown), width=8.5)
    rows = np.arange(len(shown))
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
            to your own names; or a list of numbers or keyword topics' names. The default is all of a few, or the five
            largest of many.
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
    names = _names(topics, 3, table.attrs.get("topic_names", ()))
    locate(present, names, "topic")
    if not 1 <= len(names) <= len(COLOURS):
        raise ValueError(f"`topics` must name 1 to {len(COLOURS)}, not {len(names)}. Draw more on several axes.")

    ax = draw_shares(new_axes(ax, width=8.5), table, names)
    ax.set_ylabel("share of the tokens")
    ax.set_ylim(0, min(ax.get_ylim()[1], _ceiling(table[table.index.isin(list(names), level=1)])))
    if is_cut:
        ax.set_title(f"The {len(names)} largest of {len(present):,} topics")
    return ax


def topic_effects(
    table: pd.DataFrame, term: str | None = None, topics: Any = None, n: int = 20, *, ax: "Axes | None" = None
) -> "Axes":
    """One term's effect on each topic's share, with its interval. A dot is filled where the q-value is below 0.05.

    Args:
        table: from `fit.topic_effects(...)`.
        term: the one to draw. It can be left out if there is only one.
        topics: those to choose from, given as for `prevalence`. Rows of `fit.topic_table()` name them by their words.
        n: the most topics to show. They are those with the largest effects.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    from matplotlib.ticker import PercentFormatter

    if not isinstance(table, pd.DataFrame) or table.index.names != ["topic", "term"] or table.empty:
        raise TypeError(f"`table` must come from `fit.topic_effects(...)`, not be {table!r:.60}.")
    check_count("n", n)
    terms = table.index.unique("term")
    if term is None and len(terms) > 1:
        raise ValueError(f"Pass the `term` to draw, which is one of {preview(terms, 10)}.")
    (term,) = terms if term is None else terms[locate(terms, [term], "term")]
    effects = table.xs(term, level="term")
    names = _names(effects.index if topics is None else topics, 4, table.attrs.get("topic_names", ()))
    effects = effects.iloc[locate(effects.index, names, "topic")]
    shown = effects.loc[effects["effect"].abs().nlargest(n).index].sort_values("effect")
    ax = new_axes(ax, height=1.2 + 0.27 * len(shown), width=8.5)
    rows = np.arange(len(shown))
    ax.axvline(0, color="0.8", linewidth=1)
    ax.hlines(rows, shown["lower"], shown["upper"], color=COLOURS[0])
    faces = np.where(shown["q_value"] < 0.05, COLOURS[0], "white")
    ax.scatter(shown["effect"], rows, 25, faces, edgecolors=COLOURS[0], zorder=3)
    ax.set_yticks(rows, [as_text(names[topic]) for topic in shown.index])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel=f"effect of {as_text(term)} on a document's share", ylim=(-0.5, len(shown) - 0.5))
    if len(shown) < len(effects):
        ax.set_title(f"The {len(shown)} largest effects, of {len(effects):,} topics")
    return ax


def _ceiling(table: pd.DataFrame) -> float:
    """A height that holds every share, and the interval of every group of more than two units."""
    upper = table["upper"].where(table["units"] > 2).fillna(0)
    return max(_HEADROOM * table["share"].max(), 1.05 * upper.max()) or 1


def _names(topics: Any, n_words: int, topic_names: Iterable[str] = ()) -> dict[Hashable, str]:
    """From each topic's number to its label. `topic_names` are those of the keyword topics, which come first."""
    if isinstance(topics, pd.DataFrame):
        if "words" not in topics:
            raise TypeError("A table of `topics` must hold rows of `fit.topic_table()`.")
        names = topics["name"].dropna() if "name" in topics else {}
        return {k: f"{names.get(k, k)}: {', '.join(map(str, words[:n_words]))}" for k, words in topics["words"].items()}
    named: dict[Hashable, str] = dict(enumerate(topic_names))
    numbers: dict[Hashable, Hashable] = {name: number for number, name in named.items()}
    if isinstance(topics, Mapping):
        return {numbers.get(topic, topic): str(name) for topic, name in topics.items()}
    chosen = [numbers.get(topic, topic) for topic in one_or_many(topics)]
    return {topic: named.get(topic, f"topic {topic}") for topic in chosen}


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
    ax = new_axes(ax, height=1 + 0.45 * len(table))
    rows = np.arange(len(table))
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


def draw_shares(ax: "Axes", shares: pd.DataFrame, names: Mapping[Hashable, str]) -> "Axes":
    """`shares` is by (group, series), and `names` has the legend's label for each series to draw."""
    from matplotlib.ticker import PercentFormatter

    groups = shares.groupby(level=0, sort=False, observed=True).first()
    is_ordered = groups.index.dtype.kind in "iufM"
    places = _place_on_scale(ax, groups) if is_ordered else _place_side_by_side(ax, groups.index)
    for i, (series, name) in enumerate(names.items()):
        own = shares.xs(series, level=1)
        x = places[own.index].to_numpy()
        if not is_ordered:
            x = x + 0.6 * ((i + 0.5) / len(names) - 0.5)
        is_unfound = own["lower"].isna().all() and (own["units"] > 1).any()
        label = as_text(name) + (" (too unsure for intervals)" if is_unfound else "")
        _draw_series(ax, x, own, series_style(i) | {"label": label}, is_ordered)

    for i, x in enumerate(places[groups["units"] < 2]):
        key = "one unit: no interval" if i == 0 else None
        ax.axvline(x, color="0.6", linestyle=":", linewidth=1, zorder=0, label=key)
    ax.set_xlabel(as_text(groups.index.name))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return add_legend(ax)


def _draw_series(ax: "Axes", x: np.ndarray, shares: pd.DataFrame, style: dict[str, Any], is_ordered: bool) -> None:
    """A group without an interval is hollow, and the line passes it by, so that it does not look the surest."""
    order = np.argsort(x)
    x = x[order]
    share, lower, upper = shares[["share", "lower", "upper"]].to_numpy(float)[order].T
    has_interval = ~np.isnan(lower)
    if is_ordered and has_interval.sum() > 1:
        band = x[has_interval], lower[has_interval], upper[has_interval]
        ax.fill_between(*band, color=style["color"], alpha=0.15, linewidth=0)
    else:
        ax.vlines(x[has_interval], lower[has_interval], upper[has_interval], color=style["color"])
    ax.plot(x[has_interval], share[has_interval], linestyle="-" if is_ordered else "none", **style)
    if not has_interval.all():
        hollow: dict[str, Any] = style | {"label": None, "markerfacecolor": "none", "alpha": 0.6}
        ax.plot(x[~has_interval], share[~has_interval], linestyle="none", **hollow)


def _place_on_scale(ax: "Axes", groups: pd.DataFrame) -> pd.Series:
    """A period is drawn in the middle of the time that its documents span."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.ticker import MaxNLocator, ScalarFormatter

    if groups.index.dtype.kind == "M":
        dates = AutoDateLocator()
        ax.xaxis.set(major_locator=dates, major_formatter=ConciseDateFormatter(dates))
        return groups.index.to_series().dt.tz_localize(None)

    is_whole = bool((groups.index.to_numpy(float) % 1 == 0).all())
    locator = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1)
    ax.xaxis.set(major_locator=locator, major_formatter=ScalarFormatter(useOffset=False))
    if "first" not in groups:
        return groups.index.to_series().astype(float)
    return (groups["first"] + groups["last"]).astype(float) / 2


def _place_side_by_side(ax: "Axes", groups: pd.Index) -> pd.Series:
    places = pd.Series(np.arange(len(groups), dtype=float), groups)
    slanted: dict[str, Any] = {
        "rotation": 30 if len(groups) <= _FEW_GROUPS else 70,
        "ha": "right",
        "rotation_mode": "anchor",
    }
    ax.set_xticks(places, map(as_text, groups), **(slanted if len(groups) > 3 else {}))
    ax.set_xlim(-0.5, len(groups) - 0.5)
    return places
