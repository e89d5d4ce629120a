"""Plots that check a zero-inflated embedding's account of the zeros and the counts."""

from typing import TYPE_CHECKING

import numpy as np

from ppl_inference.arguments import check_choice, check_count, check_type
from ppl_models.core.scores import central_interval
from ppl_models.reports.plots.style import (
    COLOURS,
    add_legend,
    annotate_points,
    new_axes,
)
from ppl_models.zie.answers.replicates import PredictiveCheck
from ppl_models.zie.fit import ZIEFit

_BINS = 25

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def check_fit(fit: object) -> None:
    check_type("fit", fit, ZIEFit, "a fit of `ZIE`, from its `fit` or from `ppl.load`")


def exposure_frequency(fit: ZIEFit, n_labels: int = 6, *, ax: "Axes | None" = None) -> "Axes":
    """Each item's mean exposure against how often it is seen.

    Args:
        fit: a fit of `ZIE`.
        n_labels: how many items to name. They are those most often exposed and yet not seen.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    check_fit(fit)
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
