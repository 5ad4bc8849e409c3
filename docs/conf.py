"""Sphinx's settings for the manual. `make docs` builds it."""

import re
from importlib.metadata import version as installed_version

project = "lightning-symnoise"
release = installed_version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3  # links to sections are written as in plain Markdown

default_role = "py:obj"
autodoc_default_options = {
    "members": True,
    "exclude-members": "configure_gradient_clipping, get_extra_state",  # only Lightning calls these
}
autodoc_inherit_docstrings = False  # which keeps Lightning's hooks out of the reference
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # the annotations name private aliases
napoleon_use_ivar = True
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = False
html_copy_source = False


def _as_restructured_text(app, what, name, obj, options, lines):
    # Code needs an escaped space before a plural s.
    lines[:] = [re.sub(r"(?<=\w)``s\b", r"``\\ s", line) for line in lines]
    if what == "property" and lines:
        # Napoleon takes what stands before a colon in the first line for the type.
        lines[:0] = ["..", ""]


def setup(app):
    app.connect("autodoc-process-docstring", _as_restructured_text, priority=400)  # before Napoleon
