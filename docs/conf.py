import pylayers

project = "pylayers"
release = pylayers.__version__
extensions = ["sphinx.ext.autodoc", "sphinx.ext.doctest", "sphinx.ext.mathjax"]
html_theme = "furo"
html_show_copyright = False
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
