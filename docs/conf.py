"""Sphinx's settings. Its directives are added here, so that the pages stay plain Markdown."""

import re
from importlib import import_module
from inspect import isclass

import coalesce

project, release = "torch-coalesce", coalesce.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "benchmarks/*.md"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
html_theme = "furo"
html_show_copyright = False


def _navigation(readme):
    """Return a table of contents for each table of pages."""
    text = ""
    for caption, rows in re.findall(r"^\| (.+?) \|.*\n\|---.*\n((?:\| \[.*\n)+)", readme, re.M):
        pages = "\n".join(re.findall(r"^\| \[.*?\]\((.*?)\)", rows, re.M))
        text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"
    return text


def _docstrings(reference):
    """Return a section for each module in the table, with the names that it defines."""
    modules = [import_module(name) for name in re.findall(r"^\| `(.*?)`", reference, re.M)]
    text = ""
    for module in modules:
        text += f"\n## {module.__name__}\n\n```{{eval-rst}}\n.. module:: {module.__name__}\n"
        for name in [*{"install"} & vars(module).keys(), *module.__all__]:
            value = getattr(module, name)
            if isclass(value) and value.__module__ == module.__name__:
                options = "   :members:\n   :inherited-members: Dataset, DataLoader, Sampler\n"
                text += f".. autoclass:: {name}\n{options}"
            elif callable(value) and value.__module__ == module.__name__:
                text += f".. autofunction:: {name}\n"
        text += "```\n"
    return text


def _add_directives(_app, page, source):
    if make := {"README": _navigation, "docs/reference": _docstrings}.get(page):
        source[0] += make(source[0])


def setup(app):
    app.connect("source-read", _add_directives)
