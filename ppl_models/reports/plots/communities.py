"""Plots of where the items are, and of which go together."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_count, check_flag, check_probability, check_type
from ppl_models.core.errors import quietly, report
from ppl_models.core.labels import largest
from ppl_models.data.labelled import join_table
from ppl_models.reports.plots.counts import check_fit
from ppl_models.reports.plots.style import (
    COLOURS,
    add_legend,
    annotate_points,
    as_text,
    new_axes,
    principal_plane,
    series_style,
)
from ppl_models.zie.fit import ZIEFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def site_map(values: Any, coordinates: Any, *, width: bool = False, ax: "Axes | None" = None) -> "Axes":
    """A map of one number for each row. A regular grid is drawn as tiles, and any other places as dots.

    Args:
        values: a Series by row, such as an item's column of `fit.predict(covariates=grid)`. Or a table with an
            interval: `fit.richness(grid)`, or `fit.occupancy(covariates=grid).xs(item, level="item")`.
        coordinates: a table of two columns, east and then north, with the same row labels.
        width: show how unsure such a table is, by the width of its interval.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    values = _mapped_values(values, width)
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


def _mapped_values(values: Any, width: bool) -> pd.Series:
    check_flag("width", width)
    if isinstance(values, pd.DataFrame | pd.Series) and list(values.index.names) == ["row", "item"]:
        raise ValueError('`values` has a line for each row and item. Take one item\'s, with `.xs(item, level="item")`.')
    if isinstance(values, pd.DataFrame) and list(values.columns[-2:]) == ["lower", "upper"] and values.shape[1] > 2:
        estimate, lower, upper = (values.iloc[:, k] for k in (-3, -2, -1))
        return (upper - lower).rename(f"width of the interval for {estimate.name}") if width else estimate
    if width:
        raise ValueError("`width` needs a table with `lower` and `upper`, such as that of `fit.richness`.")
    check_type("values", values, pd.Series, "one item's column of a prediction, or a table with an interval")
    return values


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
    if not isinstance(table, pd.DataFrame) or list(table.index.names) != ["item", "other"]:
        raise TypeError("`associations` takes the table of `fit.associations()`.")
    check_count("n", n, least=2)
    check_probability("q", q)
    is_found = table["q_value"] <= q
    items = is_found.groupby(level="item", sort=False).sum().nlargest(n).index
    effects = table["effect"].where(is_found).unstack(sort=False).reindex(index=items, columns=items).to_numpy()
    limit = np.nanquantile(np.abs(effects), 0.95) if np.isfinite(effects).any() else 1
    profiles = np.sign(np.nan_to_num(effects)) + np.eye(len(items))
    return _matrix(ax, effects, items, profiles, limit, f"effect of column on row, where q ≤ {q:g}")


def correlations(fit: ZIEFit, n: int = 40, *, ax: "Axes | None" = None) -> "Axes":
    """The matrix of `fit.correlations()`, ordered so that like items are side by side.

    Args:
        fit: a fit of `ZIE` to a matrix.
        n: how many items to show. They are those with the strongest correlations.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    check_fit(fit)
    check_count("n", n, least=2)
    table = fit.correlations()
    chosen = largest(np.nansum(table.to_numpy() ** 2, axis=1), n)
    values = table.to_numpy()[np.ix_(chosen, chosen)]
    label = "correlation of occupancy" if fit.bound.parts.has_occupancy else "correlation"
    of_pairs = np.where(np.eye(len(chosen)), np.nan, values)
    return _matrix(ax, of_pairs, table.index[chosen], np.nan_to_num(values), 1, label)


def _matrix(
    ax: "Axes | None", values: np.ndarray, items: pd.Index, profiles: np.ndarray, limit: float, label: str
) -> "Axes":
    """Items by items. Those with like `profiles` are put side by side."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from scipy.spatial.distance import pdist

    tree = linkage(pdist(profiles), "ward", optimal_ordering=True)
    order = leaves_list(tree)
    side = 2.5 + 0.17 * max(len(items), 14)
    ax = new_axes(ax, height=side, width=side + 1)
    image = ax.imshow(values[np.ix_(order, order)], cmap="RdBu_r", vmin=-limit, vmax=limit)
    names = [as_text(item) for item in items[order]]
    ax.set_xticks(range(len(names)), names, rotation=90, size=8)
    ax.set_yticks(range(len(names)), names, size=8)
    extend = "both" if (np.abs(values) > limit).any() else "neither"
    ax.figure.colorbar(image, ax=ax, shrink=0.6, extend=extend, label=label)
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
    return _draw_rows(ax, principal_plane(ax, row_vectors.to_numpy()), row_vectors.index, colour)


def biplot(fit: ZIEFit, colour: Any = None, n: int = 12, *, ax: "Axes | None" = None) -> "Axes":
    """The training rows as dots, and the items as arrows, in one space.

    The inner product of a dot and an arrow is what the row's context adds to the item's eta, beside the average row's,
    as nearly as two axes allow. So a row has more of the items that point its way. Both axes have one scale.

    Args:
        fit: a fit of `ZIE` to a matrix, with `dim` above 0.
        colour: as for `ordination`.
        n: how many items to name. They are those with the longest arrows, and the others are grey.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes, whose labels give the share of the variance of those products that each explains.
    """
    check_fit(fit)
    check_count("n", n, least=0)
    rows = fit.row_vectors()
    embeddings = fit.learnt.over_groups(fit.learnt.vector_tables["embedding"])
    dots, arrows, shares = _joint_plane(rows.to_numpy(float), embeddings.astype(float))
    ax = _draw_rows(new_axes(ax, height=6), dots, rows.index, colour)
    named = largest(np.hypot(*arrows.T), len(arrows))[:n]
    colours = np.where(np.isin(np.arange(len(arrows)), named), "0.1", "0.7")
    ax.quiver(*0 * arrows.T, *arrows.T, color=colours, angles="xy", scale_units="xy", scale=1, width=0.003, zorder=3)
    points = np.vstack([dots, arrows])
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    reach = np.ptp(points, axis=0).max() / 2
    ax.update_datalim([centre - reach, centre + reach])  # a square, however little the second axis explains
    ax.set_aspect("equal")
    ax.set(xlabel=f"first axis ({shares[0]:.0%} of the variance)", ylabel=f"second axis ({shares[1]:.0%})")
    annotate_points(ax, arrows[named], fit.items[named])
    for text in ax.texts:
        text.set(zorder=4, bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1})
    return ax


def _joint_plane(rows: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two leading terms of the SVD of their products, scaled so that both spread alike, and those terms' shares."""
    row_basis, of_rows = np.linalg.qr(rows - rows.mean(axis=0))
    item_basis, of_items = np.linalg.qr(items)
    left, sizes, right = np.linalg.svd(of_rows @ of_items.T, full_matrices=False)
    balance = (len(rows) / len(items)) ** 0.25
    dots = row_basis @ left * np.sqrt(sizes) * balance
    arrows = item_basis @ right.T * np.sqrt(sizes) / balance
    shares = sizes**2 / max(np.sum(sizes**2), 1e-30)
    return np.pad(dots, ((0, 0), (0, 1)))[:, :2], np.pad(arrows, ((0, 0), (0, 1)))[:, :2], np.pad(shares, (0, 1))


def _draw_rows(ax: "Axes", points: np.ndarray, rows: pd.Index, colour: Any) -> "Axes":
    x, y = points.T
    if colour is None:
        ax.scatter(x, y, s=12, color=COLOURS[0], alpha=0.6, linewidths=0)
        return ax
    with quietly():  # it may well describe other rows too
        table = join_table(colour, rows, "colour")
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
