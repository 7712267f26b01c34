"""The protocols of modules and criteria, and the machinery that all families of layers share."""

from .criterion import *
from .module import *
from .node import *
from .stochastic_gradient import *
