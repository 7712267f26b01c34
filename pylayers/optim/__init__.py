"""Optimisers with Torch7's options."""

from ._first_order import *
from ._optimizer import *

__all__ = [name for name in dir() if not name.startswith("_")]
