"""The manual's site. `ci/docs` builds it."""

import contextlib
import doctest
import io
import re
import runpy
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
from sphinx.util import logging

import fastpca

project, release = "fastpca", fastpca.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme, html_title, html_show_copyright = "furo", f"fastpca {release}", False
html_theme_options = {"light_css_variables": {"code-font-size": "72%"}}  # 100 columns fit.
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

DOCS = Path(__file__).parent
TRANSCRIPT = re.compile(r"```console\n\$ python (examples/.*?)\n(.*?)```\n", re.DOTALL)


def run(script, arguments, picture):
    """Return what an example prints, and save the picture that it would show."""
    plt.switch_backend("agg")
    with (
        mock.patch.multiple(
            sys, argv=[script.name, *arguments], path=[str(script.parent), *sys.path]
        ),
        mock.patch.object(plt, "show", partial(plt.savefig, picture)),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        runpy.run_path(str(script))
    plt.close("all")
    return printed.getvalue()


def checked_example(transcript):
    """Warn if a transcript is stale, and follow it with the script's picture and code."""
    name, *arguments = transcript[1].split()
    script = DOCS.parent / name
    picture = Path("generated", f"{script.stem}.png")
    printed = run(script, arguments, DOCS / picture)
    if not doctest.OutputChecker().check_output(transcript[2], printed, doctest.ELLIPSIS):
        logging.getLogger(__name__).warning("Update examples.md. %s prints:\n%s", name, printed)
    image = f"![The picture of {script.name}]({picture})" if (DOCS / picture).exists() else ""
    return f"{transcript[0]}\n{image}\n\n```{{literalinclude}} ../{name}\n:lines: 3-\n```\n"


def add_examples(app, page, source):
    if page == "examples":
        source[0] = TRANSCRIPT.sub(checked_example, source[0])


def skip_inherited(app, what, name, member, skip, options):
    """scikit-learn documents its own methods, and a class its own fields."""
    is_theirs = str(getattr(member, "__module__", "")).startswith("sklearn")
    is_plumbing = name.startswith("onnx_") or str(member.__doc__).startswith("Alias for field")
    return skip or is_plumbing or (is_theirs and name != "fit_transform")


def setup(app):
    app.connect("source-read", add_examples)
    app.connect("autodoc-skip-member", skip_inherited)
