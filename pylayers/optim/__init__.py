"""Optimisers with Torch7's options, schedules for their learning rates, and gradient clipping."""

from ._adaptive import *
from ._clipping import *
from ._descent import *
from ._lbfgs import *
from ._optimizer import *
from ._schedules import *

__all__ = [name for name in dir() if not name.startswith("_")]
