"""Plots for the zero-inflated embedding."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_choice, check_count, check_probability, check_type
from ppl_models.core.errors import quietly, report
from ppl_models.core.labels import locate
from ppl_models.core.scores import central_interval
from ppl_models.data.labelled import join_table
from ppl_models.data.quantities import as_dates, is_quantity
from ppl_models.reports.plots.style import (
    COLOURS,
    add_legend,
    annotate_points,
    as_text,
    new_axes,
    principal_plane,
    series_style,
)
from ppl_models.zie.answers.replicates import PredictiveCheck
from ppl_models.zie.fit import ZIEFit

_BINS = 25

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def response_curve(fit: ZIEFit, item: Hashable, along: Any, *, ax: "Axes | None" = None) -> "Axes":
    """An item's expected value along one covariate, with a 90% band. See `fit.response`.

    Args:
        fit: a fit of `ZIE` to a matrix.
        item: its label. Calls for several items can share one `ax`.
        along: the name of a number or a date, which is taken over its training range with the others at their means.
            Every term of a formula that uses it moves. Or pass a table, whose first column is the horizontal axis.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    _check_fit(fit)
    fit.learnt.encoder.require_matrix("A response curve")
    table = fit.response(item, along if pd.api.types.is_list_like(along) else _training_range(fit, item, along))
    if (dates := as_dates(table.iloc[:, 0])) is not None:
        table[table.columns[0]] = dates
    table = table.sort_values(table.columns[0])
    ax = new_axes(ax)
    x = table.iloc[:, 0]
    style = series_style(len(ax.lines))
    ax.fill_between(x, table["lower"], table["upper"], color=style["color"], alpha=0.15, linewidth=0)
    ax.plot(x, table["expected"], label=as_text(item), markevery=max(len(x) // 8, 1), **style)
    ax.set(xlabel=as_text(x.name), ylabel="expected value")
    return add_legend(ax)


def _check_fit(fit: object) -> None:
    check_type("fit", fit, ZIEFit, "a fit of `ZIE`, from its `fit` or from `ppl.load`")


def _training_range(fit: Any, item: Hashable, name: Hashable) -> pd.DataFrame:
    locate(pd.Index(fit.learnt.encoder.columns), [name], "covariate")
    locate(fit.items, [item], "item")
    values = fit.data.cell_covariates[name][item] if name in fit.data.cell_covariates else fit.data.covariates[name]
    if is_quantity(values) and (dates := as_dates(values)) is not None:
        return pd.DataFrame({name: pd.date_range(dates.min(), dates.max(), periods=50)})
    columns = (column for part in fit.learnt.encoder.covariates.values() for column in part.encoding.columns)
    if not pd.api.types.is_numeric_dtype(values) or any(x.name == name and x.levels is not None for x in columns):
        raise ValueError(
            f"{name!r} is a category, and not a number. Pass a table of the values to draw, or read `fit.response`."
        )
    return pd.DataFrame({name: np.linspace(values.min(), values.max())})


def site_map(values: Any, coordinates: Any, *, ax: "Axes | None" = None) -> "Axes":
    """A map of one number for each row. A regular grid is drawn as tiles, and any other places as dots.

    Args:
        values: a Series by row, such as an item's column of `fit.predict(covariates=grid)`. Or the table of
            `fit.richness(grid)`.
        coordinates: a table of two columns, east and then north, with the same row labels.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    values = values["richness"] if isinstance(values, pd.DataFrame) and "richness" in values else values
    check_type("values", values, pd.Series, "one item's column of a prediction, or the table of `fit.richness`")
    with quietly():  # it may well describe other rows too
        places = join_table(coordinates, values.index, "coordinates")
    if places.shape[1] != 2 or not _holds_numbers(places):
        raise ValueError('`coordinates` must be two columns of numbers without gaps, as in `grid[["east", "north"]]`.')
    if n_repeats := int(places.duplicated().sum()):
        report(f"{n_repeats:,} rows are at the place of another. The map shows the mean at each place.")
    by_place = values.astype(float).groupby([places.iloc[:, 1].to_numpy(), places.iloc[:, 0].to_numpy()]).mean()
    north, east = (by_place.index.unique(level).sort_values() for level in (0, 1))
    ax = new_axes(ax, height=5)
    if min(len(east), len(north)) > 1 and all(np.allclose(np.diff(x), np.diff(x).min(), 0.01) for x in (east, north)):
        drawn: Any = ax.pcolormesh(east, north, by_place.unstack().to_numpy(), shading="nearest")
    else:
        y, x = map(by_place.index.get_level_values, (0, 1))
        drawn = ax.scatter(x, y, c=by_place, s=min(1e4 / len(by_place), 60))
    ax.figure.colorbar(drawn, ax=ax, shrink=0.7, label="" if values.name is None else as_text(values.name))
    ax.set(aspect="equal", xlabel=as_text(places.columns[0]), ylabel=as_text(places.columns[1]))
    return ax


def associations(table: pd.DataFrame, n: int = 30, q: float = 0.05, *, ax: "Axes | None" = None) -> "Axes":
    """A matrix of the pairs that go together or avoid each other, ordered so that like items are side by side.

    Args:
        table: from `fit.associations()`.
        n: how many items to show. They are those with the most discoveries.
        q: a pair whose q-value is above this is left blank.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    from scipy.cluster.hierarchy import leaves_list, linkage

    if not isinstance(table, pd.DataFrame) or list(table.index.names) != ["item", "other"]:
        raise TypeError("`associations` takes the table of `fit.associations()`.")
    check_count("n", n, least=2)
    check_probability("q", q)
    is_found = table["q_value"] <= q
    items = is_found.groupby(level="item", sort=False).sum().nlargest(n).index
    effects = table["effect"].where(is_found).unstack(sort=False).reindex(index=items, columns=items).to_numpy()
    order = leaves_list(linkage(np.sign(np.nan_to_num(effects)) + np.eye(len(items)), "ward", optimal_ordering=True))

    side = 2.5 + 0.17 * len(items)
    ax = new_axes(ax, height=side, width=side + 1)
    limit = np.nanquantile(np.abs(effects), 0.95) if np.isfinite(effects).any() else 1
    image = ax.imshow(effects[np.ix_(order, order)], cmap="RdBu_r", vmin=-limit, vmax=limit)
    names = [as_text(label) for label in items[order]]
    ax.set_xticks(range(len(names)), names, rotation=90, size=8)
    ax.set_yticks(range(len(names)), names, size=8)
    ax.figure.colorbar(image, ax=ax, shrink=0.6, extend="both", label=f"effect of column on row, where q ≤ {q:g}")
    return ax


def ordination(row_vectors: pd.DataFrame, colour: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Rows on the two principal components of their vectors.

    Args:
        row_vectors: from `fit.row_vectors()`.
        colour: a number or a category for each row, as a Series by row label or a list in the rows' order.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if not isinstance(row_vectors, pd.DataFrame) or not _holds_numbers(row_vectors):
        raise TypeError("`ordination` takes the table of `fit.row_vectors()`.")
    ax = new_axes(ax, height=5.5)
    x, y = principal_plane(ax, row_vectors.to_numpy()).T
    if colour is None:
        ax.scatter(x, y, s=12, color=COLOURS[0], alpha=0.6, linewidths=0)
        return ax
    with quietly():  # it may well describe other rows too
        table = join_table(colour, row_vectors.index, "colour")
    if table.shape[1] != 1:
        raise ValueError(f"`colour` has {table.shape[1]} columns. Pass the one to colour by.")
    values = table.iloc[:, 0]
    if values.isna().any():
        ax.scatter(x[values.isna()], y[values.isna()], s=12, color="0.8", linewidths=0, label="missing")
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        dots = ax.scatter(x, y, s=12, c=values.to_numpy(float, na_value=np.nan), linewidths=0)
        ax.figure.colorbar(dots, ax=ax, shrink=0.6, label=as_text(values.name or ""))
        return ax
    for i, (level, positions) in enumerate(values.groupby(values, observed=True).indices.items()):
        ax.plot(x[positions], y[positions], linestyle="none", alpha=0.6, label=as_text(level), **series_style(i))
    return add_legend(ax)


def _holds_numbers(table: pd.DataFrame) -> bool:
    return table.size > 0 and all(map(pd.api.types.is_numeric_dtype, table.dtypes)) and table.notna().all(axis=None)


def exposure_frequency(fit: ZIEFit, n_labels: int = 6, *, ax: "Axes | None" = None) -> "Axes":
    """Each item's mean exposure against how often it is seen.

    Args:
        fit: a fit of `ZIE`.
        n_labels: how many items to name. They are those most often exposed and yet not seen.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    _check_fit(fit)
    check_count("n_labels", n_labels, least=0)
    ax = new_axes(ax)
    table = fit.exposure_by_item(prob=None).query("frequency > 0")
    ax.scatter(table["frequency"], table["exposure"], s=12, color=COLOURS[0], alpha=0.6, linewidths=0)
    line = np.geomspace(table["frequency"].min(), table["frequency"].max())
    ax.plot(line, line, color="0.5", linestyle="--", linewidth=1, label="seen whenever\nexposed")
    scale = "log" if line[-1] > 30 * line[0] else "linear"
    ax.set(xscale=scale, xlabel="share of rows that hold the item", ylabel="probability of exposure")
    named = table.loc[(table["exposure"] / table["frequency"]).nlargest(n_labels).index]
    return annotate_points(add_legend(ax), named.to_numpy(), named.index)


def exposure_effects(fit: ZIEFit, covariate: str, n: int = 16, *, ax: "Axes | None" = None) -> "Axes":
    """The strongest effects of one covariate on exposure, with their 90% intervals.

    Args:
        fit: a fit of `ZIE` with `Covariates` or `Occupancy`.
        covariate: one of `fit.covariates`.
        n: how many items to show.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    _check_fit(fit)
    check_count("n", n)
    locate(pd.Index(fit.learnt.encoder.covariates["exposure"].slope_names()), [covariate], "covariate")
    table = fit.exposure_effects().xs(covariate, level="covariate")
    table = table.loc[table["effect"].abs().nlargest(n).index].sort_values("effect")
    ax = new_axes(ax, height=1 + 0.22 * len(table))
    rows = np.arange(len(table))
    ax.axvline(0, color="0.8", linewidth=1)
    if "lower" in table:
        ax.hlines(rows, table["lower"], table["upper"], color=COLOURS[0])
    ax.plot(table["effect"], rows, linestyle="none", **series_style(0))
    ax.set_yticks(rows, map(as_text, table.index))
    ax.set_xlabel(f"effect of {as_text(covariate)} on the log-odds of exposure")
    return ax


def predictive_check(check: PredictiveCheck, statistic: str = "zero_share", *, ax: "Axes | None" = None) -> "Axes":
    """One statistic of a predictive check, observed and replicated.

    Args:
        check: from a fit's or a model's `predictive_check`.
        statistic: "zero_share", "nonzero_mean", "nonzero_sd", "item_frequency" or "row_total".
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    check_type("check", check, PredictiveCheck, "the result of a fit's or a model's `predictive_check()`")
    check_choice("statistic", statistic, check.observed)
    ax = new_axes(ax)
    name = statistic.replace("_", " ")
    seen = check.observed[statistic]
    drawn = check.replicated[statistic]
    if seen.ndim == 0:
        # The bins span the observed value too, so that replicates which are all alike still make a visible bar.
        values = np.append(drawn, seen)
        bins = np.histogram_bin_edges(values[np.isfinite(values)], _BINS)
        ax.hist(drawn, bins.tolist(), color=COLOURS[5], label="replicated")
        ax.axvline(float(seen), color=COLOURS[6], label="observed")
        ax.set(xlabel=name, ylabel="replicates")
    else:
        ranks = np.arange(len(seen))
        bounds = central_interval(np.sort(drawn, axis=1), 0.9)
        ax.fill_between(ranks, bounds[0], bounds[1], color=COLOURS[5], label="replicated, 90%")
        ax.plot(ranks, np.sort(seen), color=COLOURS[6], linewidth=1, label="observed")
        ax.set(xlabel="rank", ylabel=name)
    ax.set_title(f"{check.kind.capitalize()} predictive check (conditional)")
    return add_legend(ax)
