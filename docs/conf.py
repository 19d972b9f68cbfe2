"""The manual's site. `ci/docs` builds it."""

import ast
from pathlib import Path

import fastpca

project, release = "fastpca", fastpca.__version__
extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
]
html_theme, html_title, html_show_copyright = "furo", f"fastpca {release}", False
templates_path = ["_templates"]
default_role = "py:obj"
myst_heading_anchors = 3

autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator, tuple"}
numpydoc_show_class_members = False
plot_formats, plot_html_show_formats, plot_html_show_source_link = [("png", 100)], False, False

EXAMPLE = """
## {name}

{summary}

```{{eval-rst}}
.. plot:: ../examples/{name}
```

```{{literalinclude}} ../examples/{name}
:lines: 3-
```
"""


def add_examples(app, page, source):
    """Run each script that the page lists, and show its picture and its code."""
    if page == "examples":
        for path in sorted(Path(app.srcdir).parent.glob("examples/*.py")):
            if f"`{path.name}`" in source[0]:
                summary = ast.get_docstring(ast.parse(path.read_text()))
                source[0] += EXAMPLE.format(name=path.name, summary=summary)


def skip_inherited(app, what, name, member, skip, options):
    """scikit-learn documents its own methods."""
    is_theirs = str(getattr(member, "__module__", "")).startswith("sklearn")
    return skip or (is_theirs and name != "fit_transform")


def setup(app):
    app.connect("source-read", add_examples)
    app.connect("autodoc-skip-member", skip_inherited)
