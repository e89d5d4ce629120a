"""Plots for fits of either family."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_type
from ppl_inference.methods import NUTS, GivenDraws
from ppl_models.core.labels import item_positions, largest
from ppl_models.core.vectors import Vectors, unit_length
from ppl_models.reports.plots.style import (
    COLOURS,
    add_legend,
    annotate_points,
    as_text,
    new_axes,
    principal_plane,
    series_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_LABELS = 30


def trace(fit: Any, *, ax: "Axes | None" = None) -> "Axes":
    """A sampler's log joint by sweep, with a line for each chain, or an optimiser's score by step.

    Args:
        fit: any fit that has a `history`.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if not hasattr(fit, "history"):
        raise TypeError(f"A {type(fit).__name__} has no run to trace. `fit` must be a fit that has a `history`.")
    ax = new_axes(ax)
    if "log_joint" in fit.history:
        _chain_lines(ax, fit.history["log_joint"].unstack().to_numpy(), "sweep")
        if fit.chains.warmup:
            ax.axvspan(-0.5, fit.chains.warmup - 0.5, color="0.93", label="warm-up", zorder=0)
    elif isinstance(fit.method, NUTS | GivenDraws):
        stats = fit.learnt.posterior.stats
        _chain_lines(ax, stats["lp"] if "lp" in stats else fit.scores_by_draw(), "draw")
        if "lp" not in stats:
            ax.set(ylabel="mean log-likelihood")
    else:
        column = "validation" if fit.history["validation"].notna().any() else "loss"
        for i, (phase, part) in enumerate(fit.history.dropna(subset=column).groupby("phase", sort=False)):
            ax.plot(part["step"], part[column], linestyle="none", label=phase, **series_style(i))
        ax.set(xlabel="step", ylabel="validation log-likelihood" if column == "validation" else "training loss")
    return add_legend(ax)


def _chain_lines(ax: "Axes", log_joints: np.ndarray, step: str) -> None:
    for chain, values in enumerate(log_joints):
        ax.plot(values, label=f"chain {chain}", linewidth=1, markevery=max(len(values) // 12, 1), **series_style(chain))
    ax.set(xlabel=step, ylabel="log joint")


def vector_map(vectors: Vectors, labels: Iterable[Hashable] | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Labelled vectors, on the two principal components of their directions.

    Args:
        vectors: such as `fit.vectors`.
        labels: those to show. The default is the 30 most frequent. A new figure grows to make room for more.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes, whose labels give the share of the variance that each component explains.
    """
    check_type("vectors", vectors, Vectors, "a fit's `vectors`")
    if labels is not None:
        chosen = item_positions(vectors.labels, labels, "labels")
    else:
        chosen = largest(np.zeros(len(vectors)) if vectors.frequency is None else vectors.frequency, _DEFAULT_LABELS)
    if not len(chosen):
        raise ValueError("`labels` is empty. Name some, or leave it out.")
    growth = min(max(len(chosen) / _DEFAULT_LABELS, 1) ** 0.5, 2.5)
    ax = new_axes(ax, height=5.5 * growth, width=7.5 * growth)
    points = principal_plane(ax, unit_length(vectors.values[chosen]))
    ax.scatter(points[:, 0], points[:, 1], s=14, color=COLOURS[0])
    return annotate_points(ax, points, vectors.labels[chosen])


def comparison(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Each fit's gap to the best, with two paired standard errors.

    Args:
        table: from `ppl.compare` or `ppl.cross_validate`.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if not isinstance(table, pd.DataFrame) or not {"difference", "difference_se"} <= set(table):
        raise TypeError("`table` must be the result of `ppl.compare` or `ppl.cross_validate`.")
    ax = new_axes(ax, height=1 + 0.4 * len(table))
    rows = np.arange(len(table))
    ax.axvline(0, color="0.8", linewidth=1)
    ax.errorbar(table["difference"], rows, xerr=2 * table["difference_se"], fmt="o", color=COLOURS[0], capsize=3)
    ax.set_yticks(rows, map(as_text, table.index))
    ax.set(xlabel="held-out log-likelihood, less the best", ylim=(len(table) - 0.5, -0.5))
    return ax
