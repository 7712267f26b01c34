"""Chooses named layers for the nodes, and the patterns of nodes, that mean the same as one. See `rules.py`."""

from . import activations, attention, dense, images, normalization, recurrent  # noqa: F401
from .rules import Recognizer as Recognizer
