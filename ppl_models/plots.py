"""Plots. Each takes `ax`, returns it, and uses colours that colour-blind readers can tell apart."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.mmsg.senses import SenseComparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette. Series differ by marker too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX"


def comparison(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """The table from `ppl.compare`: each fit's gap to the best, with two paired standard errors."""
    ax, rows = _axes(ax), np.arange(len(table))
    ax.axvline(0, color="0.8", linewidth=1)
    ax.errorbar(table["difference"], rows, xerr=2 * table["difference_se"], fmt="o", color=COLOURS[0], capsize=3)
    ax.set_yticks(rows, map(_text, table.index))
    ax.set(xlabel="held-out log-likelihood, less the best", ylim=(len(table) - 0.5, -0.5))
    return ax


def sense_shares(result: SenseComparison, *, ax: "Axes | None" = None) -> "Axes":
    """`fit.senses(word, by=...)`: each sense's share by period or group, with its interval."""
    ax, groups = _axes(ax), result.shares.index.unique(0)
    ordered = pd.api.types.is_numeric_dtype(groups)
    x = groups.to_numpy() if ordered else np.arange(len(groups))
    for sense, words in result.senses["words"].items():
        shares = result.shares.xs(sense, level="sense")
        style = _style(sense) | {"label": _text(", ".join(map(str, words[:3])))}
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
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, title="sense", alignment="left")
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(7.5, 4), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _style(i: int) -> dict[str, Any]:
    return {"color": COLOURS[i % len(COLOURS)], "marker": _MARKERS[i % len(_MARKERS)], "markersize": 4}


def _text(label: object) -> str:
    """Matplotlib would read a label between dollar signs as mathematics."""
    return str(label).replace("$", r"\$")
