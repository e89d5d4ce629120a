"""The page, as a user holds it."""

from dataclasses import dataclass

from ppl_models.core.paths import PathLike, as_path
from ppl_models.storage.writing import replacing

# A frame takes its light or dark theme from its `color-scheme`, so this passes the notebook's on without a script.
_FRAME_STYLE = """
iframe.ppl-explorer { width: 100%; height: 780px; box-sizing: border-box; border: 1px solid #8885; border-radius: 6px }
[data-jp-theme-light="true"] iframe.ppl-explorer, .vscode-light iframe.ppl-explorer { color-scheme: light }
[data-jp-theme-light="false"] iframe.ppl-explorer, .vscode-dark iframe.ppl-explorer { color-scheme: dark }
iframe.ppl-explorer + p { display: none }
"""
# Jupyter removes the frame from a notebook that is not trusted, and only then does this show.
_WITHOUT_FRAME = "To see the explorer, trust this notebook or run the cell again."


@dataclass(frozen=True, repr=False)
class Page:
    """What `fit.explore` returns. It shows itself in Jupyter, and needs no server and no network.

    Attributes:
        html: the whole page.
        left_out: what the page lacks and how to get it, in the sentences that it shows under "About".
    """

    html: str
    left_out: tuple[str, ...]

    def save(self, path: PathLike) -> None:
        """Write the page as one file, which a browser opens without Python. It quotes passages of the text.

        Args:
            path: the file to write, such as "corpus.html". An earlier one is kept until the new one is whole.
        """
        with replacing(as_path(path)) as file:
            file.write(self.html.encode())

    def __repr__(self) -> str:
        return f'Page({len(self.html) / 1e6:.1f} MB). Show it in Jupyter, or call .save("corpus.html") and open that.'

    def _repr_html_(self) -> str:
        """In a frame of its own, the page can touch neither the notebook nor another page."""
        source = self.html.replace("&", "&amp;").replace('"', "&quot;").replace("<", "&lt;")
        frame = f'<iframe class="ppl-explorer" title="Topics and words" sandbox="allow-scripts" srcdoc="{source}">'
        return f"<style>{_FRAME_STYLE}</style>{frame}</iframe><p>{_WITHOUT_FRAME}</p>"
