"""Optimisers with Torch7's options, schedules for their learning rates, and gradient clipping."""

from .. import _names
from ._adaptive import *
from ._clipping import *
from ._descent import *
from ._lbfgs import *
from ._optimizer import *
from ._schedules import *

__all__ = _names.publish(__name__)
