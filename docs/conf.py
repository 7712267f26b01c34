import inspect
import sys
from pathlib import Path
from typing import Any

import pylayers
from pylayers import _names, ops

sys.path.append(str(Path(__file__).parent / "_extensions"))

project = "pylayers"
release = pylayers.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.doctest", "sphinx.ext.mathjax", "onnx_operators", "overview"]
html_theme = "furo"
html_title = f"pylayers {release}"
html_static_path = ["_static"]
html_css_files = ["wide.css"]
html_show_copyright = False
exclude_patterns = ["_build"]
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
# A class shows what it inherits from private bases, but not the protocols of these.
protocols = "Module,Layer,Container,Criterion,Optimizer,BaseEstimator,ClassifierMixin,RegressorMixin,dict,tuple"
autodoc_default_options = {"members": True, "inherited-members": protocols}
# Each page's examples run in an empty folder, where they may write files.
doctest_global_setup = """
import contextlib, tempfile
_afterwards = contextlib.ExitStack()
_afterwards.enter_context(contextlib.chdir(_afterwards.enter_context(tempfile.TemporaryDirectory())))
import numpy as np
import pylayers
from pylayers import nn, ops, optim
pylayers.manual_seed(0)
"""
doctest_global_cleanup = "_afterwards.close()"


def add_schema(app: Any, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Follow each operator's docstring with what its schema says."""
    for schema in ops.schemas():
        if value is getattr(ops, schema.name):
            pairs = ", ".join(f"`{output}` over `{input}`" for input, output in schema.inplace)
            lines += ["", f":In place: {pairs or 'never'}"]
            if schema.gradient:
                lines += [f":Gradient: :func:`{schema.gradient}`, which needs the {schema.gradient_needs}"]


def constructor_signature(app: Any, what: str, name: str, value: Any, options: Any, found: str, returns: Any) -> Any:
    """Autodoc prefers the signature of `__new__`, which only records the arguments."""
    if what != "class" or found != "(*args, **kwargs)":
        return None
    if value.__init__ is object.__init__:
        return "()", None
    _, *parameters = inspect.signature(value.__init__).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])), None


def setup(app: Any) -> None:
    # Autodoc finds the comments and the order of a class's members through its `__module__`.
    for name in dir(pylayers):
        getattr(pylayers, name)
    for value, module in _names.defined_in.items():
        value.__module__ = module
    app.connect("autodoc-process-signature", constructor_signature)
    app.connect("autodoc-process-docstring", add_schema)
