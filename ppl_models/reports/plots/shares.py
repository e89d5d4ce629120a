"""Shares over time or by group, with their intervals. The plots of senses and of topics both draw these."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.reports.plots.style import add_legend, as_text, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEW_GROUPS = 12  # whose names fit at a gentle slant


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
        _draw_series(ax, x, own, series_style(i) | {"label": as_text(name)}, is_ordered)

    for i, x in enumerate(places[groups["lower"].isna()]):
        label = "one unit: no interval" if i == 0 else None
        ax.axvline(x, color="0.6", linestyle=":", linewidth=1, zorder=0, label=label)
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
