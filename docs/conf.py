"""Settings for Sphinx. The README is the site's first page, and its table of pages is the site's menu."""

import re
import shutil
from pathlib import Path

project = html_title = "truefold"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*", "build"]

myst_heading_anchors = 3
smartquotes = False  # it would turn --drop into a dash
default_role = "literal"  # docstrings use backticks as Markdown does
add_module_names = False
autodoc_default_options = {"exclude-members": "details"}  # only the report reads it
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_copy_source = html_show_copyright = html_use_index = False
html_show_search_summary = False  # a page that is opened as a file cannot fetch the others


def add_menu(app, name, source):
    if name == root_doc:
        table = source[0].partition("\n## Documentation\n")[2]
        for part, links in re.findall(r"^\| (\w+) \| (\[.*) \|$", table, re.M):
            pages = "".join(f"{title} <{path}>\n" for title, path in re.findall(r"\[(.+?)\]\((.+?)\)", links))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {part}\n\n{pages}```\n"


def add_index(app, failure):
    if not failure:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_menu)
    app.connect("build-finished", add_index)
