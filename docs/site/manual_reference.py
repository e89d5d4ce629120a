"""A Sphinx extension for the reference: it fits our docstrings to autodoc, and prints the command's help."""

import inspect
import io
import os
import re
from contextlib import redirect_stdout, suppress
from itertools import product
from typing import Any
from unittest.mock import patch

from docutils import nodes
from sphinx.addnodes import desc_parameter, desc_signature, pending_xref
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

import ppl_models as ppl
from ppl_models.cli.commands import main

_INTERNAL_ATTRIBUTE = re.compile(r" +[\w, ]+: internal\b", re.IGNORECASE)
_NAME_OR_CALL = re.compile(r"(?:ppl\.)?(?P<name>[\w.]+)(\(.*\))?")
_STARRED_WORD = re.compile(r"\*\*\w+\*\*")
_INNER_MODULES = re.compile(r"^ppl_models\.([a-z_]+\.)+(?=[A-Z])")
_BEFORE_NAPOLEON = 400


def skip_internal(app: Sphinx, kind: str, name: str, member: Any, skip: bool, options: Any) -> bool | None:
    """A member whose docstring starts with "Internal" is not public."""
    return True if (inspect.getdoc(member) or "").startswith("Internal") else None


def hide_constructor(app: Sphinx, kind: str, name: str, member: Any, *_: Any) -> tuple[str, None] | None:
    """Users are handed fits and results, and never construct them."""
    return ("", None) if kind == "class" and member.__name__ not in ppl.__all__ else None


def adapt_docstring(app: Sphinx, kind: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """Docstrings are written for `help()`, so add the markup that reStructuredText needs."""
    adapted: list[str] = []
    paragraph = ""  # the latest line that was not indented
    for before, line in zip(["", *lines], lines, strict=False):
        if _INTERNAL_ATTRIBUTE.match(line):
            continue
        if line.startswith(" ") and not before and not paragraph.endswith(":"):
            adapted += ["::", ""]  # an indented block outside any section is shown as it is
        if line.lstrip().startswith("- ") and before.endswith(":"):
            adapted.append("")
        if before == "Returns:":
            line = f"    : {line.lstrip()}"  # Napoleon would take the words before a colon for a type
        if line[:1].strip():
            paragraph = line
        adapted.append(_STARRED_WORD.sub(r"`\g<0>`", line))  # passages hold these stars, so they must show
    if kind in ("property", "attribute") and adapted:
        adapted[0] = f": {adapted[0]}"  # likewise
    lines[:] = adapted


def link_public_names(app: Sphinx, tree: nodes.document) -> None:
    """In the list of public names and in the reference, code such as `ZIE(dim)` links to its entry."""
    page = app.env.docname
    if page != "api" and not page.startswith("reference/"):
        return
    for code in list(tree.findall(nodes.literal)):
        match = _NAME_OR_CALL.fullmatch(code.astext())
        is_linked = isinstance(code.parent, pending_xref | nodes.reference)
        if match and match["name"].partition(".")[0] in ppl.__all__ and not is_linked:
            target = f"ppl_models.{match['name']}"
            link = pending_xref(refdomain="py", reftype="obj", reftarget=target, refdoc=page, refwarn=page == "api")
            link += code.deepcopy()
            code.parent.replace(code, link)


def index_arguments(app: Sphinx, tree: nodes.document) -> None:
    """A search for an argument then leads first to the calls that define it."""
    domain: Any = app.env.get_domain("py")
    for signature in tree.findall(desc_signature):
        for call, parameter in product(signature["ids"][:1], signature.findall(desc_parameter)):
            name = f"{call}.{parameter.astext().partition('=')[0].strip()}"
            if name.rpartition(".")[2].isidentifier() and name not in domain.objects:
                domain.note_object(name, "attribute", call)


def drop_inner_modules(app: Sphinx, env: Any) -> None:
    """A search then lists `MMSGFit.senses.by`. Users never import such a class, so its module means nothing to them."""
    objects = env.get_domain("py").objects
    for name in [name for name, entry in objects.items() if not entry.aliased]:
        objects[_INNER_MODULES.sub("", name)] = objects.pop(name)


class CommandHelp(SphinxDirective):
    """`.. command-help:: zie` shows what `ppl-models zie --help` prints."""

    optional_arguments = 1

    def run(self) -> list[nodes.Node]:
        printed = io.StringIO()
        with patch.dict(os.environ, COLUMNS="92", NO_COLOR="1"), redirect_stdout(printed), suppress(SystemExit):
            main([*self.arguments, "--help"])
        if not printed.getvalue():
            raise self.error(f"ppl-models has no command {self.arguments}.")
        return [nodes.literal_block(printed.getvalue(), printed.getvalue(), language="text")]


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("autodoc-skip-member", skip_internal)
    app.connect("autodoc-process-signature", hide_constructor)
    app.connect("autodoc-process-docstring", adapt_docstring, priority=_BEFORE_NAPOLEON)
    app.connect("doctree-read", link_public_names)
    app.connect("doctree-read", index_arguments)
    app.connect("env-check-consistency", drop_inner_modules)
    app.add_directive("command-help", CommandHelp)
    return {"parallel_read_safe": True}
