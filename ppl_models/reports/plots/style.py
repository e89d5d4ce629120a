"""What the plots share: axes, colours, legends and labels."""

import re
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_inference.arguments import check_type
from ppl_models.core.errors import report

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette. Series differ by marker too.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX"
_UNLABELLED = re.compile(r"|_nolegend_|_child\d+")  # what Matplotlib calls an artist that was given no label


def new_axes(ax: "Axes | None", height: float = 4, width: float = 7.5) -> "Axes":
    from matplotlib.axes import Axes

    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=(width, height), layout="constrained")
    check_type("ax", ax, Axes, "one Matplotlib axes, such as the second result of `plt.subplots()`")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def series_style(i: int) -> dict[str, Any]:
    """Each time the colours come round again, they take other markers."""
    n_rounds, colour = divmod(i, len(COLOURS))
    return {"color": COLOURS[colour], "marker": _MARKERS[(colour + n_rounds) % len(_MARKERS)], "markersize": 4}


def as_text(label: object) -> str:
    """Matplotlib would read a label between dollar signs as mathematics."""
    if not str(label).isascii():
        _check_font(str(label))
    return str(label).replace("$", r"\$")


def _check_font(text: str) -> None:
    from matplotlib import font_manager, rcParams

    paths = [font_manager.findfont(font_manager.FontProperties(family=[family])) for family in rcParams["font.family"]]
    fonts = [font_manager.get_font(path) for path in paths]
    if not all(any(font.get_char_index(ord(x)) for font in fonts) for x in text if x.isalpha()):
        report(
            "Matplotlib's font lacks some letters of these labels, and will draw boxes. Install a font for their "
            "script, and name it before you plot: `plt.rcParams['font.family'] = ['DejaVu Sans', 'Noto Sans CJK SC']`."
        )


def add_legend(ax: "Axes") -> "Axes":
    """Matplotlib would leave out a label that starts with an underscore, so the labels are put in afterwards."""
    artists = [*ax.lines, *ax.patches, *ax.collections]
    labelled = [artist for artist in artists if not _UNLABELLED.fullmatch(str(artist.get_label() or ""))]
    legend = ax.legend(labelled, [" "] * len(labelled), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text, artist in zip(legend.get_texts(), labelled, strict=True):
        text.set_text(artist.get_label())
    return ax


def principal_plane(ax: "Axes", values: np.ndarray) -> np.ndarray:
    """The rows' first two principal components. The axes are named after them."""
    left, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    first, second = np.pad(sizes**2 / max(np.sum(sizes**2), 1e-30), (0, 2))[:2]
    ax.set(xticks=[], xlabel=f"first principal component ({first:.0%} of the variance)")
    ax.set(yticks=[], ylabel=f"second principal component ({second:.0%})")
    return np.pad(left * sizes, ((0, 0), (0, 2)))[:, :2]


def annotate_points(ax: "Axes", points: np.ndarray, labels: Iterable[Hashable]) -> "Axes":
    """Put each label at the nearest place that is inside the axes and clear of other labels and their points."""
    from matplotlib.transforms import Bbox

    ax.margins(0.12)
    ax.figure.canvas.draw()  # settles the layout, so that distances on the page are known
    pixel = 72 / ax.figure.dpi  # in points
    centres = ax.transData.transform(points)
    taken = [Bbox([centre - 3, centre + 3]) for centre in centres]
    spiral = [r * np.array([np.cos(a), np.sin(a)]) for r in range(0, 400, 8) for a in np.arange(12) * np.pi / 6]
    for point, centre, label in zip(points, centres, labels, strict=True):
        text = ax.annotate(as_text(label), point, (0, 0), textcoords="offset points", ha="center", va="center", size=8)
        box = text.get_window_extent().padded(1.5)
        offset = spiral[0]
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
