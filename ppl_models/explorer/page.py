"""The page, as one HTML file that holds everything.

The records and Plotly are in it as gzipped base64. That halves the file, and no character of a user's text is then in
the HTML itself. The page's policy lets only these scripts run, and lets nothing be fetched.
"""

import gzip
import hashlib
import json
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from string import Template
from typing import Any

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
# In order of need.
_SCRIPTS = "dom", "address", "charts", "saving", "shares", "search", "map", "topics", "words", "main"
_GZIP_LEVEL = 6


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
        sandbox = "allow-scripts allow-downloads"
        frame = f'<iframe class="ppl-explorer" title="Topics and words" sandbox="{sandbox}" srcdoc="{source}">'
        return f"<style>{_FRAME_STYLE}</style>{frame}</iframe><p>{_WITHOUT_FRAME}</p>"


def pack(value: Any) -> str:
    """JSON, as the page holds it."""
    return _compressed(json.dumps(value, separators=(",", ":"), allow_nan=False))


def assemble(content: Any) -> str:
    """The page that shows `content`."""
    script = "\n".join(_static(f"{name}.js") for name in _SCRIPTS)
    plotly, plotly_hash = _plotly()
    return Template(_static("page.html")).substitute(
        hashes=f"'{_hash(script)}' '{plotly_hash}'",
        style=_static("page.css"),
        content=pack(content),
        plotly=plotly,
        script=script,
    )


def plotly_notice() -> str:
    """Plotly's licence, which asks to go with every copy. The script has those of its own parts at its end."""
    files = metadata.files("plotly") or []
    licences = [file.read_text("utf-8") for file in files if file.name == "LICENSE.txt" and "dist-info" in str(file)]
    return "".join(licences) or "Copyright Plotly, Inc. Licensed under the MIT license."


@cache
def _plotly() -> tuple[str, str]:
    """plotly.js from its makers' Python package, compressed, and its hash."""
    try:
        from plotly.offline import get_plotlyjs
    except ImportError as error:
        raise ImportError("The page draws its charts with Plotly: `pip install plotly`.") from error
    script = get_plotlyjs()
    return _compressed(script), _hash(script)


def _static(name: str) -> str:
    return (resources.files("ppl_models.explorer") / "static" / name).read_text(encoding="utf-8")


def _compressed(text: str) -> str:
    return b64encode(gzip.compress(text.encode(), _GZIP_LEVEL, mtime=0)).decode()


def _hash(script: str) -> str:
    return "sha256-" + b64encode(hashlib.sha256(script.encode()).digest()).decode()
