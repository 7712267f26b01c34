"""Dropout and noise."""

from .dropout import *
from .noise import *
