"""Sphinx's settings for the manual. `make docs` builds it."""

import re
from importlib.metadata import version as installed_version

project = "lightning-symnoise"
release = installed_version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3  # links to sections are written as in plain Markdown

default_role = "py:obj"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False  # which keeps Lightning's hooks out of the reference
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # the annotations name private aliases
napoleon_use_ivar = True
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False


def _end_literals(app, what, name, obj, options, lines):
    """reStructuredText needs an escaped space between code and its plural s."""
    lines[:] = [re.sub(r"(?<=\w)``s\b", r"``\\ s", line) for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", _end_literals)
