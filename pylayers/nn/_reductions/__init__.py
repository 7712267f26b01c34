"""Layers that reduce a dimension."""

from .padded import *
from .reductions import *
