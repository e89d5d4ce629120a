"""A Sphinx extension for the manual's pages: the README as the home page, and equations that need no network."""

import posixpath
import re
from pathlib import Path
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

_RELATIVE_LINK = re.compile(r"(?<=\]\()(?![a-z]+:|#)[^)\s]+")


def put_readme_on_home_page(app: Sphinx, page: str, source: list[str]) -> None:
    """The home page's own file holds only the navigation. The README's links are made relative to docs/."""
    if page != app.config.root_doc:
        return
    readme = Path(app.srcdir).parent / "README.md"
    app.env.note_dependency(readme)
    text = _RELATIVE_LINK.sub(lambda link: posixpath.relpath(link[0], "docs"), readme.read_text(encoding="utf-8"))
    source[0] = f"{text}\n{source[0]}"


def to_mathml(latex: str, display: str) -> str:
    """latex2mathml leaves no space around a tilde, or between a logarithm and its argument."""
    mathml = convert(latex, display=display).replace("<mi>&#x0007E;</mi>", "<mo>&#x0223C;</mo>")
    return mathml.replace("<mi>log</mi><mi>", '<mi>log</mi><mspace width="0.167em"></mspace><mi>')


def write_inline_math(writer: HTML5Translator, node: nodes.math) -> None:
    writer.body.append(to_mathml(node.astext(), "inline"))
    raise nodes.SkipNode


def write_block_math(writer: HTML5Translator, node: nodes.math_block) -> None:
    writer.body.append(f'<div class="equation">{to_mathml(node.astext(), "block")}</div>')
    raise nodes.SkipNode


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("source-read", put_readme_on_home_page)
    # Browsers draw MathML themselves, whereas Sphinx's default fetches MathJax.
    app.add_html_math_renderer("mathml", (write_inline_math, None), (write_block_math, None))
    return {"parallel_read_safe": True}
