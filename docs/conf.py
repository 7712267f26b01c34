from typing import Any

import pylayers
from pylayers import ops

project = "pylayers"
release = pylayers.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.doctest", "sphinx.ext.mathjax"]
html_theme = "furo"
html_show_copyright = False
exclude_patterns = ["_build"]
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True}
doctest_global_setup = """
import numpy as np
import pylayers
from pylayers import nn, ops, optim
pylayers.manual_seed(0)
"""


def add_schema(app: Any, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Follow each operator's docstring with what its schema says."""
    for schema in ops.schemas():
        if value is getattr(ops, schema.name):
            pairs = ", ".join(f"`{output}` over `{input}`" for input, output in schema.inplace)
            lines += ["", f":In place: {pairs or 'never'}"]
            if schema.gradient:
                lines += [f":Gradient: :func:`{schema.gradient}`, which needs the {schema.gradient_needs}"]


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", add_schema)
