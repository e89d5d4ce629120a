"""Sphinx settings for `make docs`."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

project = "ppl-models"
release = metadata.version("ppl-models")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "manual_pages", "manual_reference"]
exclude_patterns = ["site"]

# The pages are Markdown as a Git host reads it: dollar signs around maths, and links to headings by their slugs.
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
myst_dmath_allow_digits = False  # so that prices are not maths

default_role = "literal"  # docstrings put code between single backticks
highlight_language = "python"
add_module_names = False
autodoc_default_options = {"members": True, "inherited-members": "object, tuple, BaseException, MCMCKernel"}
autodoc_typehints = "none"
napoleon_numpy_docstring = False
napoleon_use_param = False  # one entry may explain several arguments
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_math_renderer = "mathml"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = False
html_show_copyright = False
