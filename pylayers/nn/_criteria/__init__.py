"""Loss functions."""

from .classification import *
from .combined import *
from .ctc import *
from .pairs import *
from .pointwise import *
from .samples import *
from .scores import *
from .sequences import *
