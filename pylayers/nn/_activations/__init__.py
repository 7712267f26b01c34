"""Functions of each element, and the softmax."""

from .arithmetic import *
from .gates import *
from .gradient_only import *
from .rectifiers import *
from .shrinking import *
from .softmax import *
from .squashing import *
