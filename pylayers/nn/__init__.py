"""Layers, containers and criteria, under their Torch7 and BigDL names."""

from . import init as init
from ._activations import *
from ._attention import *
from ._batch_normalization import *
from ._cell import *
from ._cells import *
from ._class_criteria import *
from ._combined_criteria import *
from ._concatenation import *
from ._connection_maps import *
from ._constants import *
from ._containers import *
from ._conv_lstm import *
from ._convolution import *
from ._criterion import *
from ._distances import *
from ._dropout import *
from ._feature_norms import *
from ._full_convolution import *
from ._graph import *
from ._joining import *
from ._linear import *
from ._local_convolution import *
from ._local_normalization import *
from ._lookup import *
from ._max_pooling_variants import *
from ._module import *
from ._node import *
from ._pair_criteria import *
from ._pointwise_criteria import *
from ._pooling import *
from ._products import *
from ._recurrent import *
from ._reductions import *
from ._resampling import *
from ._sample_criteria import *
from ._scaling import *
from ._separable_convolution import *
from ._shapes import *
from ._slices import *
from ._softmax import *
from ._sparse import *
from ._stochastic_gradient import *
from ._sum_pooling import *
from ._table_arithmetic import *
from ._tables import *
from ._time_distributed import *
from ._weight_norm import *

__all__ = [name for name in dir() if not name.startswith("_")]
