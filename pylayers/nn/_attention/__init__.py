"""Attention and transformers."""

from .attention import *
from .transformer import *
