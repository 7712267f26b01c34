"""Recurrent cells, and the containers that run them through time."""

from .batch_norm import *
from .cells import *
from .containers import *
from .conv_lstm import *
from .protocol import *
from .time_distributed import *
