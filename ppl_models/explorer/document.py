"""One HTML file that holds everything.

The records and Plotly are in it as gzipped base64. That halves the file, and no character of a user's text is then in
the HTML itself. The page's policy lets only these scripts run, and lets nothing be fetched.
"""

import gzip
import hashlib
import json
from base64 import b64encode
from functools import cache
from importlib import metadata, resources
from string import Template
from typing import Any

_SCRIPTS = "dom.js", "charts.js", "shares.js", "map.js", "topics.js", "words.js", "main.js"  # in order of need
_GZIP_LEVEL = 6


def pack(value: Any) -> str:
    """JSON, as the page holds it."""
    return _compressed(json.dumps(value, separators=(",", ":"), allow_nan=False))


def assemble(content: Any) -> str:
    """The page that shows `content`."""
    script = "\n".join(map(_static, _SCRIPTS))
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
