"""Layers that move elements without changing them."""

from .conversion import *
from .indexing import *
from .repeating import *
from .reshaping import *
from .slicing import *
