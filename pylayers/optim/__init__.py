"""Optimisers with Torch7's options, schedules for their learning rates, and gradient clipping."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from .. import _hints, _names
from ._adaptive import *
from ._clipping import *
from ._descent import *
from ._lbfgs import *
from ._optimizer import *
from ._schedules import *

__all__ = _names.publish(__name__)

if not _TYPE_CHECKING:  # a type checker would take every misspelt name for one that this provides

    def __getattr__(name: str) -> object:
        _hints.refuse_name(__name__, name, __all__)
