"""Modules that hold other modules."""

from .branching import *
from .concatenation import *
from .container import *
from .debugging import *
from .decorators import *
from .graph import *
from .map_table import *
from .sequential import *
