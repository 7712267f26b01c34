"""Layers that reduce a dimension."""

from .reductions import *
