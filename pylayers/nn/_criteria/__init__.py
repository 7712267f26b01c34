"""Loss functions."""

from .classification import *
from .combined import *
from .pairs import *
from .pointwise import *
from .samples import *
from .sequences import *
