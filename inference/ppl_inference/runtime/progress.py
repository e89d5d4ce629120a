"""One progress bar for terminals and notebooks."""

import sys

from tqdm import tqdm


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _is_wanted(show: bool | None) -> bool:
    """With `show=None`, a bar appears only where a person is watching."""
    return show if show is not None else _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def progress_bar(description: str, unit: str, total: int | None, show: bool | None, delay: float = 0) -> tqdm:
    """The bar appears after `delay` seconds, so work that is often quick need show none."""
    # A text bar needs no widget extension. Jupyter paints stderr red, so there it goes to stdout.
    stream = sys.stdout if _in_notebook() else sys.stderr
    return tqdm(desc=description, unit=f" {unit}", total=total, disable=not _is_wanted(show), file=stream, delay=delay)
