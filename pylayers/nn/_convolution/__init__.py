"""Convolutions."""

from .connection_maps import *
from .locally_connected import *
from .separable import *
from .standard import *
from .temporal import *
from .transposed import *
