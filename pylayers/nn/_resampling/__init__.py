"""Padding, cropping and resizing."""

from .padding import *
from .resizing import *
