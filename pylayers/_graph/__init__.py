"""The operator graph: the one description of what a model computes. docs/architecture.rst has the whole picture."""

from .graph import Graph as Graph
from .graph import Node as Node
from .value import Value as Value
from .value import concat as concat
from .value import stack as stack
