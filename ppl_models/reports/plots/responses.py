"""Plots of how the items respond to the covariates."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count
from ppl_models.core.labels import item_positions, largest, locate
from ppl_models.data.quantities import as_dates, is_quantity
from ppl_models.reports.plots.counts import check_fit
from ppl_models.reports.plots.style import (
    COLOURS,
    add_legend,
    as_text,
    new_axes,
    series_style,
)
from ppl_models.zie.answers.effects import Slopes
from ppl_models.zie.answers.responses import effect_curves
from ppl_models.zie.fit import ZIEFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DOTS = 16
_CURVES = 7
_HATCHES = ("", "//", "..", "xx")


def response_curve(fit: ZIEFit, item: Hashable, along: Any, *, of: str = "counts", ax: "Axes | None" = None) -> "Axes":
    """An item's expected value, or its chance of occupancy, along one covariate, with a 90% band. See `fit.response`.

    Args:
        fit: a fit of `ZIE` to a matrix.
        item: its label. Calls for several items can share one `ax`.
        along: the name of a number or a date, which is taken over its training range with the others at their means.
            Every term of a formula that uses it moves. Or pass a table, whose first column is the horizontal axis.
        of: "counts", or under `Occupancy` "occupancy".
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    check_fit(fit)
    fit.learnt.encoder.require_matrix("A response curve")
    table = fit.response(item, along if pd.api.types.is_list_like(along) else _training_range(fit, item, along), of=of)
    if (dates := as_dates(table.iloc[:, 0])) is not None:
        table[table.columns[0]] = dates
    table = table.sort_values(table.columns[0])
    ax = new_axes(ax)
    x = table.iloc[:, 0]
    _band(ax, x, table["expected"], table["lower"], table["upper"], item, len(ax.lines))
    ax.set(xlabel=as_text(x.name), ylabel="expected value" if of == "counts" else "probability of occupancy")
    return add_legend(ax)


def _training_range(fit: Any, item: Hashable, name: Hashable) -> pd.DataFrame:
    locate(pd.Index(fit.learnt.encoder.columns), [name], "covariate")
    locate(fit.items, [item], "item")
    values = fit.data.cell_covariates[name][item] if name in fit.data.cell_covariates else fit.data.covariates[name]
    if is_quantity(values) and (dates := as_dates(values)) is not None:
        return pd.DataFrame({name: pd.date_range(dates.min(), dates.max(), periods=50)})
    columns = (column for part in fit.learnt.encoder.covariates.values() for column in part.encoding.columns)
    has_levels = [column.levels is not None for column in columns if column.name == name]
    if any(has_levels) and not all(has_levels):  # as in "~ year + (1|year)"
        return pd.DataFrame({name: np.sort(values.dropna().unique())})
    if not pd.api.types.is_numeric_dtype(values) or any(has_levels):
        raise ValueError(
            f"{name!r} is a category, and not a number. Pass a table of the values to draw, or read `fit.response`."
        )
    return pd.DataFrame({name: np.linspace(values.min(), values.max())})


def effects(
    fit: ZIEFit,
    covariate: Hashable = None,
    n: int | None = None,
    *,
    items: Iterable[Hashable] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The strongest effects on eta, with their 90% intervals. See `fit.effects`.

    Args:
        fit: a fit of `ZIE` with `Effects`.
        covariate: one of the table's, or a category. The default is all that have a straight effect. A number that
            enters as a smooth or a polynomial is drawn as whole curves, with the others at their means.
        n: how many items to show. The default is 16, or 7 curves, or all of `items`.
        items: choose among only these.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    check_fit(fit)
    return _effects(fit, fit.slopes_of("effect"), covariate, n, items, ax)


def exposure_effects(
    fit: ZIEFit,
    covariate: Hashable = None,
    n: int | None = None,
    *,
    items: Iterable[Hashable] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The strongest effects on the log-odds of exposure, with their 90% intervals. See `fit.exposure_effects`.

    Args:
        fit: a fit of `ZIE` with `Covariates` or `Occupancy`.
        covariate, n, items, ax: as for `effects`.

    Returns:
        The axes.
    """
    check_fit(fit)
    return _effects(fit, fit.slopes_of("exposure_effect"), covariate, n, items, ax)


def _effects(fit: ZIEFit, slopes: Slopes, covariate: Hashable, n: int | None, items: Any, ax: "Axes | None") -> "Axes":
    chosen = item_positions(fit.items, items, "items")
    if not len(chosen):
        raise ValueError("`items` is empty. Name some, or leave it out.")
    if n is not None:
        check_count("n", n)
    elif items is not None:
        n = len(chosen)
    part = slopes.covariates
    term_of = dict(zip(part.encoding.names, part.encoding.written_terms, strict=True))
    curves = [x for x in part.encoding.bases if x.kind in ("smooth", "poly")]
    of_curves = [name for name, term in term_of.items() if any(x.name in term for x in curves)]
    straight = [name for name in part.slope_names() if name not in of_curves]
    curved = list(dict.fromkeys(x.variables[0][0] for x in curves if len(x.variables) == 1))
    if covariate is None and not straight and len(curved) == 1:
        covariate = curved[0]
    if covariate in curved:
        return _curves(fit, slopes, covariate, chosen, n or _CURVES, ax)
    if covariate in (*part.straight_parts, *part.group_sources) or (covariate is None and not straight):
        raise ValueError(
            f"{'Every term' if covariate is None else repr(covariate)} is a smooth or a group, or a part of one, which "
            "no one number describes. Name a covariate that has a curve of its own, draw `plots.response_curve` along "
            "a table of values, or map a surface with `plots.site_map`."
        )
    shown = straight if covariate is None else _named(covariate, part.slope_names(), term_of, curved)
    table = (fit.exposure_effects if slopes.role == "exposure" else fit.effects)(items=fit.items[chosen])
    ax = _dots(table[table.index.isin(shown, "covariate")], n or _DOTS, ax)
    of_what = f"of {as_text(shown[0])} " if len(shown) == 1 else ""
    ax.set_xlabel(f"effect {of_what}on {_scale(fit, slopes)}")
    if covariate is None and curves:
        ax.set_title(f"Not shown: {as_text(', '.join(dict.fromkeys(x.name for x in curves)))}", size="medium")
    return ax


def _named(covariate: Hashable, slopes: list[str], term_of: dict[str, str], curved: list[Hashable]) -> list[Hashable]:
    """One slope, or the levels of a category."""
    shown: list[Hashable] = [name for name in slopes if str(covariate) in (name, term_of.get(name))]
    if not shown:
        locate(pd.Index([*slopes, *curved]), [covariate], "covariate")
    return shown


def _scale(fit: ZIEFit, slopes: Slopes) -> str:
    if slopes.role != "exposure":
        return "eta"
    return f"the log-odds of {'occupancy' if fit.bound.parts.has_occupancy else 'exposure'}"


def _dots(table: pd.DataFrame, n: int, ax: "Axes | None") -> "Axes":
    """A line for each of the items with the largest effects, and on it a dot for each covariate."""
    by_covariate = [(name, x.droplevel("covariate")) for name, x in table.groupby(level="covariate", sort=False)]
    estimates = pd.DataFrame({k: part["effect"] for k, (_, part) in enumerate(by_covariate)})
    items = estimates.loc[estimates.abs().max(axis=1).nlargest(n).index].sort_values(0).index
    ax = new_axes(ax, height=1 + len(items) * (0.12 + 0.1 * len(by_covariate)))
    ax.axvline(0, color="0.8", linewidth=1)
    for k, (name, part) in enumerate(by_covariate):
        part = part.loc[items]
        rows = np.arange(len(items)) + 0.4 - 0.8 * (k + 0.5) / len(by_covariate)
        style = series_style(k)
        if "lower" in part:
            ax.hlines(rows, part["lower"], part["upper"], color=style["color"])
        ax.plot(part["effect"], rows, linestyle="none", label=as_text(name), **style)
    ax.set_yticks(range(len(items)), map(as_text, items))
    return add_legend(ax) if len(by_covariate) > 1 else ax


def _curves(fit: ZIEFit, slopes: Slopes, covariate: Hashable, chosen: np.ndarray, n: int, ax: "Axes | None") -> "Axes":
    fit.learnt.encoder.require_matrix("The curve of a smooth or a polynomial")
    along = _training_range(fit, fit.items[0], covariate)
    curves, lower, upper = effect_curves(fit.models, slopes, along, chosen, 0.9)
    ax = new_axes(ax)
    ax.axhline(0, color="0.8", linewidth=1)
    for k, j in enumerate(largest(curves.std(axis=0), n)):
        _band(ax, along[covariate], curves[:, j], lower[:, j], upper[:, j], fit.items[chosen[j]], k)
    ax.set(xlabel=as_text(covariate), ylabel=f"effect on {_scale(fit, slopes)}")
    return add_legend(ax)


def _band(ax: "Axes", x: Any, line: Any, lower: Any, upper: Any, label: Hashable, number: int) -> None:
    style = series_style(number)
    ax.fill_between(x, lower, upper, color=style["color"], alpha=0.15, linewidth=0)
    if pd.api.types.is_datetime64_any_dtype(x):
        ax.tick_params("x", labelrotation=30)
    ax.plot(x, line, label=as_text(label), markevery=max(len(x) // 8, 1), **style)


def variance_partition(fit: ZIEFit, n: int = 40, *, ax: "Axes | None" = None) -> "Axes":
    """A bar for each item, divided among the terms. See `fit.variance_partition`.

    Args:
        fit: a fit of `ZIE` to a matrix.
        n: how many items to show. They are the most frequent, in the order of the largest term's share.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes, whose legend has each term's mean share over all the items.
    """
    check_fit(fit)
    check_count("n", n)
    table = fit.variance_partition()
    means = table.mean().sort_values(ascending=False)
    shown = table.iloc[largest(fit.learnt.encoder.counts.frequency, n)].sort_values(means.index[0])
    ax = new_axes(ax, height=1.2 + 0.18 * len(shown))
    left = np.zeros(len(shown))
    for k, (term, mean) in enumerate(means.items()):
        style: Any = {"color": COLOURS[k % len(COLOURS)], "hatch": _HATCHES[k // len(COLOURS) % len(_HATCHES)]}
        bars = ax.barh(range(len(shown)), shown[term], left=left, edgecolor="white", linewidth=0.5, **style)
        bars[0].set_label(f"{as_text(term)} ({mean:.0%})")
        left = left + shown[term].to_numpy()
    ax.set_yticks(range(len(shown)), map(as_text, shown.index), size=8)
    ax.set(xlabel="share of the variance that the terms explain", xlim=(0, 1), ylim=(-0.6, len(shown) - 0.4))
    return add_legend(ax)
