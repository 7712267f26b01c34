"""Pooling and unpooling."""

from .fractional import *
from .k_max import *
from .sums import *
from .unpooling import *
from .windows import *
