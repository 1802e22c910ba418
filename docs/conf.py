"""Sphinx's settings. The source folder is the repository, so links work in plain files too."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

project = "memefuse"
extensions = [
    "myst_parser",
    "settings_tables",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_click",
    "sphinx_external_toc",
]
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**.md"]
include_patterns += ["features/*/shipped/README.md"]
exclude_patterns = [".*", "runs", "site"]
external_toc_path = "docs/contents.yml"
myst_heading_anchors = 3
smartquotes = False  # It would turn --flag into a dash.

default_role = "literal"  # Docstrings put code in single backticks.
autodoc_default_options = {"exclude-members": "model_config, model_post_init"}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
napoleon_use_ivar = True
napoleon_attr_annotations = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = "memefuse"
html_extra_path = ["index.html"]
html_show_copyright = False
html_copy_source = False
