"""Layers on tables of arrays."""

from .arithmetic import *
from .joining import *
from .regrouping import *
