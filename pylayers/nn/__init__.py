"""Layers, containers and criteria, under their Torch7 and BigDL names. Each family is a package of its own."""

import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from .. import _hints, _names
from . import _former_names
from . import init as init
from ._activations import *
from ._attention import *
from ._containers import *
from ._convolution import *
from ._core import *
from ._criteria import *
from ._dense import *
from ._dropout import *
from ._normalization import *
from ._pooling import *
from ._recurrent import *
from ._reductions import *
from ._resampling import *
from ._shape import *
from ._tables import *

__all__ = _names.publish(__name__)
_former_names.register(_sys.modules[__name__])

if not _TYPE_CHECKING:  # a type checker would take every misspelt name for one that this provides

    def __getattr__(name: str) -> object:
        _hints.refuse_name(__name__, name, __all__)
