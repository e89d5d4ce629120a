"""Plots. Each takes `ax`, returns it, and uses colours that colour-blind readers can tell apart."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_inference.arguments import check_choice
from ppl_inference.methods import NUTS, Gibbs
from ppl_models.core.labels import locate
from ppl_models.core.scores import central_interval
from ppl_models.core.vectors import Vectors, unit_length
from ppl_models.meaning.shares import SenseComparison
from ppl_models.zie.fit import ZIEFit
from ppl_models.zie.replicates import PredictiveCheck

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "comparison",
    "exposure_effects",
    "exposure_frequency",
    "predictive_check",
    "sense_shares",
    "senses",
    "trace",
    "vector_map",
]

# Okabe and Ito's palette. Series differ by marker too.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX"


def trace(fit: Any, *, ax: "Axes | None" = None) -> "Axes":
    """A sampler's log joint by sweep, with a line for each chain, or an optimiser's score by step.

    Args:
        fit: any fit that has a `history`.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if not hasattr(fit, "history"):
        raise TypeError(f"A {type(fit).__name__} has no run to trace.")
    ax = _axes(ax)
    if isinstance(fit.method, NUTS):
        _chain_lines(ax, fit.estimate.posterior.stats["lp"], "draw")
    elif isinstance(fit.method, Gibbs):
        _chain_lines(ax, fit.history["log_joint"].unstack().to_numpy(), "sweep")
        if fit.method.warmup:
            ax.axvspan(-0.5, fit.method.warmup - 0.5, color="0.93", label="warm-up", zorder=0)
    else:
        column = "validation" if fit.history["validation"].notna().any() else "loss"
        for i, (phase, part) in enumerate(fit.history.dropna(subset=column).groupby("phase", sort=False)):
            ax.plot(part["step"], part[column], linestyle="none", label=phase, **_style(i))
        ax.set(xlabel="step", ylabel="validation log-likelihood" if column == "validation" else "training loss")
    return _legend(ax)


def _chain_lines(ax: "Axes", log_joints: np.ndarray, step: str) -> None:
    for chain, values in enumerate(log_joints):
        ax.plot(values, label=f"chain {chain}", linewidth=1, markevery=max(len(values) // 12, 1), **_style(chain))
    ax.set(xlabel=step, ylabel="log joint")


def vector_map(vectors: Vectors, labels: Iterable[Hashable] | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Labelled vectors, on the two principal components of their directions.

    Args:
        vectors: such as `fit.vectors`.
        labels: those to show. The default is the first 30.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    chosen = np.arange(min(len(vectors), 30)) if labels is None else locate(vectors.labels, labels, "label")
    directions = unit_length(vectors.values[chosen])
    left, sizes, _ = np.linalg.svd(directions - directions.mean(axis=0), full_matrices=False)
    points = np.pad(left * sizes, ((0, 0), (0, 2)))[:, :2]
    ax = _axes(ax, height=5.5)
    ax.scatter(points[:, 0], points[:, 1], s=14, color=_COLOURS[0])
    ax.set(xticks=[], yticks=[], xlabel="first principal component", ylabel="second principal component")
    return _annotate(ax, points, vectors.labels[chosen])


def exposure_frequency(fit: ZIEFit, n_labels: int = 6, *, ax: "Axes | None" = None) -> "Axes":
    """Each item's mean exposure against how often it is seen.

    Args:
        fit: a fit of `ZIE`.
        n_labels: how many items to name. They are those most often exposed and yet not seen.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    ax, table = _axes(ax), fit.exposure_by_item().query("frequency > 0")
    ax.scatter(table["frequency"], table["exposure"], s=12, color=_COLOURS[0], alpha=0.6, linewidths=0)
    line = np.geomspace(table["frequency"].min(), table["frequency"].max())
    ax.plot(line, line, color="0.5", linestyle="--", linewidth=1, label="seen whenever\nexposed")
    scale = "log" if line[-1] > 30 * line[0] else "linear"
    ax.set(xscale=scale, xlabel="share of rows that hold the item", ylabel="probability of exposure")
    named = table.loc[(table["exposure"] / table["frequency"]).nlargest(n_labels).index]
    return _annotate(_legend(ax), named.to_numpy(), named.index)


def exposure_effects(fit: ZIEFit, covariate: str, n: int = 16, *, ax: "Axes | None" = None) -> "Axes":
    """The strongest effects of one covariate on exposure, with 90% intervals where the fit has draws.

    Args:
        fit: a fit of `ZIE` with `Covariates`.
        covariate: one of `fit.covariates`.
        n: how many items to show.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    locate(pd.Index(fit.covariates), [covariate], "covariate")
    table = fit.exposure_effects().xs(covariate, level="covariate")
    table = table.loc[table["effect"].abs().nlargest(n).index].sort_values("effect")
    ax, rows = _axes(ax, height=1 + 0.22 * len(table)), np.arange(len(table))
    ax.axvline(0, color="0.8", linewidth=1)
    if "lower" in table:
        ax.hlines(rows, table["lower"], table["upper"], color=_COLOURS[0])
    ax.plot(table["effect"], rows, linestyle="none", **_style(0))
    ax.set_yticks(rows, map(_text, table.index))
    ax.set_xlabel(f"effect of {_text(covariate)} on the log-odds of exposure")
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
    check_choice("statistic", statistic, check.observed)
    ax, name = _axes(ax), statistic.replace("_", " ")
    seen, drawn = check.observed[statistic], check.replicated[statistic]
    if seen.ndim == 0:
        ax.hist(drawn, color=_COLOURS[5], label="replicated")
        ax.axvline(float(seen), color=_COLOURS[6], label="observed")
        ax.set(xlabel=name, ylabel="replicates")
    else:
        ranks, bounds = np.arange(len(seen)), central_interval(np.sort(drawn, axis=1), 0.9)
        ax.fill_between(ranks, bounds[0], bounds[1], color=_COLOURS[5], label="replicated, 90%")
        ax.plot(ranks, np.sort(seen), color=_COLOURS[6], linewidth=1, label="observed")
        ax.set(xlabel="rank", ylabel=name)
    ax.set_title(f"{check.kind.capitalize()} predictive check (conditional)")
    return _legend(ax)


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
    ax, rows = _axes(ax, height=1 + 0.45 * len(table)), np.arange(len(table))
    ax.barh(rows, table["share"], height=0.6, color=[_style(i)["color"] for i in range(len(table))])
    ax.set_yticks(rows, [_text(", ".join(map(str, words[:4]))) for words in table["words"]])
    ax.set(xlabel="share of the word's tokens", ylim=(len(table) - 0.5, -0.5))
    return ax


def comparison(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Each fit's gap to the best, with two paired standard errors.

    Args:
        table: from `ppl.compare` or `ppl.cross_validate`.
        ax: the Matplotlib axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    ax, rows = _axes(ax, height=1 + 0.4 * len(table)), np.arange(len(table))
    ax.axvline(0, color="0.8", linewidth=1)
    ax.errorbar(table["difference"], rows, xerr=2 * table["difference_se"], fmt="o", color=_COLOURS[0], capsize=3)
    ax.set_yticks(rows, map(_text, table.index))
    ax.set(xlabel="held-out log-likelihood, less the best", ylim=(len(table) - 0.5, -0.5))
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
    ax, groups = _axes(ax), result.shares.index.unique(0)
    ordered = pd.api.types.is_numeric_dtype(groups)
    x = groups.to_numpy() if ordered else np.arange(len(groups))
    for sense, words in result.senses["words"].items():
        shares = result.shares.xs(sense, level="sense")
        style: dict[str, Any] = _style(sense) | {"label": _text(", ".join(map(str, words[:3])))}
        if ordered:
            ax.fill_between(x, shares["lower"], shares["upper"], color=style["color"], alpha=0.15, linewidth=0)
            ax.plot(x, shares["share"], **style)
        else:
            at = x + 0.6 * ((sense + 0.5) / len(result.senses) - 0.5)
            ax.vlines(at, shares["lower"], shares["upper"], color=style["color"])
            ax.plot(at, shares["share"], linestyle="none", **style)
    if not ordered:
        ax.set_xticks(x, map(_text, groups), rotation=30 if len(x) > 3 else 0, ha="right" if len(x) > 3 else "center")
    ax.set(xlabel=_text(groups.name), ylabel="share of the word's tokens", ylim=(-0.02, 1.02))
    return _legend(ax)


def _legend(ax: "Axes") -> "Axes":
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _annotate(ax: "Axes", points: np.ndarray, labels: Iterable[Hashable]) -> "Axes":
    """Put each label at the nearest place that is inside the axes and clear of other labels and their points."""
    from matplotlib.transforms import Bbox

    ax.margins(0.12)
    ax.figure.canvas.draw()  # settles the layout, so that distances on the page are known
    pixel = 72 / ax.figure.dpi  # in points
    centres = ax.transData.transform(points)
    taken = [Bbox([centre - 3, centre + 3]) for centre in centres]
    spiral = [r * np.array([np.cos(a), np.sin(a)]) for r in range(0, 400, 8) for a in np.arange(12) * np.pi / 6]
    for point, centre, label in zip(points, centres, labels, strict=True):
        text = ax.annotate(_text(label), point, (0, 0), textcoords="offset points", ha="center", va="center", size=8)
        box, offset = text.get_window_extent().padded(1.5), spiral[0]
        for offset in spiral:
            moved = box.translated(*offset)
            if ax.bbox.contains(*moved.min) and ax.bbox.contains(*moved.max) and not moved.count_overlaps(taken):
                break
        text.set(position=offset * pixel, in_layout=False)
        taken.append(moved)
        edge = np.clip(centre, moved.min, moved.max)
        if np.linalg.norm(edge - centre) > 8:
            line = np.array([point, ax.transData.inverted().transform(edge)]).T
            ax.plot(*line, color="0.75", linewidth=0.5, zorder=0, scalex=False, scaley=False)
    ax.set_autoscale_on(False)
    return ax


def _axes(ax: "Axes | None", height: float = 4) -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(7.5, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _style(i: int) -> dict[str, Any]:
    return {"color": _COLOURS[i % len(_COLOURS)], "marker": _MARKERS[i % len(_MARKERS)], "markersize": 4}


def _text(label: object) -> str:
    """Matplotlib would read a label between dollar signs as mathematics."""
    return str(label).replace("$", r"\$")
