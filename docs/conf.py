"""The manual's site. `ci/docs` builds it."""

import ast
import re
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
autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseEstimator, tuple",
    "special-members": "__call__",
}
autosummary_filename_map = {"fastpca.diagnostics.Summary": "fastpca.diagnostics.Summary-class"}
smartquotes = False
numpydoc_show_class_members = False
plot_formats, plot_html_show_formats, plot_html_show_source_link = [("png", 100)], False, False

EXAMPLE = """
## {path.name}

{summary}

```{{eval-rst}}
.. plot:: ../examples/{path.name}
```

```{{literalinclude}} ../examples/{path.name}
:lines: 3-
```
"""


def add_examples(app, page, source):
    """Run each script that the page's table lists, and show its picture and its code."""
    if page == "examples":
        for name in re.findall(r"^\| `(\w+\.py)`", source[0], re.MULTILINE):
            path = Path(app.srcdir).parent / "examples" / name
            source[0] = source[0].replace(f"| `{name}`", f"| [{name}](#{name.replace('.', '')})")
            summary = ast.get_docstring(ast.parse(path.read_text()))
            source[0] += EXAMPLE.format(path=path, summary=summary)


def skip_inherited(app, what, name, member, skip, options):
    """scikit-learn documents its own methods, and a class its own fields."""
    is_theirs = str(getattr(member, "__module__", "")).startswith("sklearn")
    is_plumbing = name.startswith("onnx_") or str(member.__doc__).startswith("Alias for field")
    return skip or is_plumbing or (is_theirs and name != "fit_transform")


def setup(app):
    app.connect("source-read", add_examples)
    app.connect("autodoc-skip-member", skip_inherited)
