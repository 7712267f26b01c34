"""Layers, containers and criteria, under their Torch7 and BigDL names."""

from ._activations import *
from ._class_criteria import *
from ._containers import *
from ._criterion import *
from ._dropout import *
from ._graph import *
from ._linear import *
from ._module import *
from ._node import *
from ._pointwise_criteria import *
from ._reductions import *
from ._shapes import *
from ._softmax import *
from ._table_arithmetic import *

__all__ = [name for name in dir() if not name.startswith("_")]
